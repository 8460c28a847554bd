"""Several rows a subject: split follow-up, time-updated readings and repeated outcomes."""

from functools import partial

import numpy as np

import skmeasure as sm

from ..common.harness import coverage_row, estimates, fit, option, simulate
from ..common.subject_designs import (
    STATEMENTS,
    nested_case_control,
    repeated_outcomes,
    split,
    stated_cohort,
    time_updated,
)
from ..common.tables import markdown, publish

DESIGNS = {
    "Cox, x updated and replicated, z noisy and copied": (
        sm.CoxRegressor,
        partial(time_updated, replicated=True, z_is_noisy=True),
    ),
    "continuous y, x updated": (
        sm.MeasurementErrorRegressor,
        partial(repeated_outcomes, "gaussian"),
    ),
    "binary y, x copied": (
        sm.MeasurementErrorClassifier,
        partial(repeated_outcomes, "binomial", copied=True),
    ),
    "nested case-control, controls reused": (sm.ConditionalLogit, nested_case_control),
}


def changes(statement, method, n):
    """The largest change that splitting makes in an estimate, in SEs, and in an SE."""
    study = stated_cohort(statement, n, 0)
    whole, rows = (fit(sm.CoxRegressor, each, method=method) for each in (study, split(study, 2.0)))
    moved = np.abs((rows.coef_ - whole.coef_) / whole.standard_errors_).max()
    return moved, np.abs(rows.standard_errors_ / whole.standard_errors_ - 1).max()


def splitting(statement):
    row = {"error": statement, "methods": ", ".join(STATEMENTS[statement])}
    for n in (300, 5000):
        # SIMEX refits hundreds of times, so it takes only the smaller cohort.
        methods = [method for method in STATEMENTS[statement] if method != "simex" or n == 300]
        estimate, se = np.max([changes(statement, method, n) for method in methods], axis=0)
        row |= {f"{n:,}: estimate": estimate, f"{n:,}: SE": f"{se:.2%}"}
    return row


def accuracy(name, runs):
    cls, design = DESIGNS[name]
    study = design(30_000, 0)
    large = fit(cls, study)
    z = np.abs((estimates(large) - study.coef) / large.standard_errors_).max()
    table = simulate(cls, partial(design, 2000), runs)
    return {"design": name, "largest z-score at 30,000": f"{z:.1f}"} | coverage_row(table)


def main():
    runs = option(__doc__, "runs", 1000)
    publish(
        "subjects",
        markdown(
            "The largest change that splitting makes, among 300 people and among 5,000: in an "
            "estimate, in SEs, and in a standard error. SIMEX is run only among 300.",
            list(map(splitting, STATEMENTS)),
        ),
        markdown(
            f"The mean and the coverage are at 2,000 subjects, over {runs:,} runs.",
            [accuracy(name, runs) for name in DESIGNS],
        ),
    )


if __name__ == "__main__":
    main()
