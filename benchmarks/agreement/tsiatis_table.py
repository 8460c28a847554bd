"""Reproduce Table 1 of Tsiatis: n = 500, two noisy covariates, one squared."""

import pandas as pd

from skmeasure import LandweberFridmanClassifier, NaiveClassifier
from skmeasure.datasets import make_tsiatis

from ..common.designs import from_paper
from ..common.harness import option, simulate
from ..common.tables import joined, markdown, publish

TERMS = ["intercept", "x1", "x1^2", "x2"]
#: Mean, SD, SE and coverage of each term, in the paper's order.
PUBLISHED = {
    "naive": [
        (-0.85, 0.17, 0.16, 0.83),
        (0.53, 0.19, 0.19, 0.83),
        (0.49, 0.08, 0.09, 0.31),
        (0.28, 0.12, 0.12, 0.55),
    ],
    "t = 3": [
        (-1.00, 0.23, 0.23, 0.95),
        (0.74, 0.29, 0.30, 0.94),
        (0.73, 0.13, 0.15, 0.96),
        (0.50, 0.19, 0.19, 0.94),
    ],
    "t = 4": [
        (-1.01, 0.23, 0.23, 0.94),
        (0.74, 0.30, 0.30, 0.94),
        (0.73, 0.14, 0.14, 0.95),
        (0.51, 0.19, 0.19, 0.95),
    ],
}


def design(seed):
    return from_paper(make_tsiatis(500, random_state=seed))


def main():
    runs, tables = option(__doc__, "runs", 1000), []
    for name, method, params in (
        ("naive", NaiveClassifier, {}),
        ("t = 3", LandweberFridmanClassifier, {"t": 3, "working_model": "independent"}),
        ("t = 4", LandweberFridmanClassifier, {"t": 4, "working_model": "independent"}),
        ("default", LandweberFridmanClassifier, {}),
    ):
        table = simulate(method, design, runs, **params).iloc[[0, 1, 3, 2]]
        table.insert(0, "term", TERMS)
        table.insert(0, "fit", name)
        published = PUBLISHED.get(name, [()] * 4)
        table["published"] = [joined(row, 2) for row in published]
        tables.append(table)
    publish(
        "tsiatis_table",
        markdown(f"{runs} runs. Published: mean, SD, SE, coverage.", pd.concat(tables)),
    )


if __name__ == "__main__":
    main()
