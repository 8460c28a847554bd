"""Coverage under each design of sub-study."""

import sys
from dataclasses import replace
from functools import partial

from skmeasure import Reference, Replicates, Validation

from ..common import designs
from ..common.harness import METHODS, option, simulate
from ..common.tables import markdown, publish

LF = "Landweber-Fridman"
#: Those that need no model for X take all but a sub-study chosen by the reading.
CASES = [
    *(
        (kind, "likelihood" if kind == "chosen by the reading" else LF)
        for kind in designs.SUBSTUDIES
    ),
    ("biased by sex", "likelihood"),
    *((kind, "WCS") for kind in ("biased by sex", "reference", "drift")),
]


def with_simple_model(kind, size, seed):
    """The design, with the statement that its error needs no precaution."""
    study = designs.substudy(kind, 2000, seed, size)
    errors = study.params["error_variance"]
    if isinstance(errors["x"], Replicates):
        errors["x"] = replace(errors["x"], exchangeable=True)
    elif isinstance(errors["x"], Validation | Reference):
        errors["x"] = replace(errors["x"], differential=False)
    return study


def main():
    runs, rows = option(__doc__, "runs", 1000), []
    for kind, name in CASES:
        row = {"design": kind, "method": name}
        for size in (100, 500):
            table = simulate(METHODS[name], partial(with_simple_model, kind, size), runs)
            cover = f"{table.coverage.min():.3f} to {table.coverage.max():.3f}"
            row[f"{size} rows: slope, SE"] = f"{table['mean'][1]:.3f}, {table.SE[1]:.3f}"
            row[f"{size}: coverage"], row[f"{size}: failed"] = cover, float(table.failed[0])
        rows.append(row)
        print(row, file=sys.stderr, flush=True)
    publish("substudies", markdown(f"{runs:,} runs a cell.", rows))


if __name__ == "__main__":
    main()
