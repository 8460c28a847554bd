"""Bias and coverage for classes, grades and trials, with Berkson error or gaps. One core."""

import warnings
from itertools import product

from ..common.class_designs import KINDS
from ..common.harness import option
from ..common.tables import markdown, publish
from .classes import coverage_row


def main():
    runs = option(__doc__, "runs", 400)
    warnings.simplefilter("ignore")
    rows = []
    for error, kind in product(("Berkson", "gaps"), KINDS):
        row = coverage_row(kind, "normal", False, runs, error)
        del row["X"], row["term"]
        rows.append({"error": error, **row})
    title = "The worst z-score in one sample of 40,000 rows, then coverage in runs of 2,000 rows."
    publish("class-likelihood", markdown(title, rows))


if __name__ == "__main__":
    main()
