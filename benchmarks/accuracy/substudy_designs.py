"""Coverage under each design of sub-study."""

from dataclasses import replace
from functools import partial

from skmeasure import Reference, Replicates, Validation

from ..common import designs
from ..common.harness import METHODS, option
from ..common.tables import markdown, publish
from .substudies import coverage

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


def with_simple_model(kind, seed, size):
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
        design = partial(with_simple_model, kind)
        rows.append(coverage({"design": kind, "method": name}, METHODS[name], design, runs, term=1))
    publish("substudies", markdown(f"{runs:,} runs a cell.", rows))


if __name__ == "__main__":
    main()
