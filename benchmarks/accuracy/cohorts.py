"""Cox models beyond a straight line, their absolute risks, and the test of proportional hazards."""

from functools import cache, partial

import numpy as np
from joblib import Parallel, delayed

import skmeasure as sm
from skmeasure._estimators.messages import quietly

from ..common.harness import fit, option
from ..common.survival_designs import BEYOND_LINES, beyond_lines, case_cohort
from ..common.tables import joined, markdown, publish

N = 2000
#: By name: the kind of model, the design, and the time of the risks.
DESIGNS = {
    "a line": ("a line", partial(beyond_lines, "a line"), 4),
    "a line, replicates in a quarter": (
        "a line",
        partial(beyond_lines, "a line", replicated=True),
        4,
    ),
    "a line, case-cohort": (
        "a line",
        lambda n, seed: case_cohort(beyond_lines("a line", 2 * n, seed), seed),
        0.8,
    ),
    **{kind: (kind, partial(beyond_lines, kind), 4) for kind in BEYOND_LINES},
}


@cache
def true_risks(kind, time):
    """The mean risks if x were 1, if z were 1, and their difference from z = 0."""
    log_risks = beyond_lines(kind, 1_000_000, 0).log_risks
    settings = ({"x": 1}, {"z": 1}, {"z": 0})
    at_x, at_z, at_zero = (
        np.mean(-np.expm1(-0.1 * time * np.exp(log_risks(**s)))) for s in settings
    )
    return np.array([at_x, at_z, at_z - at_zero])


def one_run(design, time, risks, seed):
    """Whether each interval covers, and whether each test rejects. It is None for a failed fit."""
    study = design(N, seed)
    try:
        with quietly():
            model = fit(sm.CoxRegressor, study)
            naive = fit(sm.CoxRegressor, study, method="naive")
    except ValueError:
        return None
    curve = partial(sm.marginal_curve, model, study.X, time=time, **study.fit_params)
    reports = [curve("x", 1), curve("z", 1), curve("z", 1, reference=0)]
    lower, upper = model.conf_int().T
    tests = [
        sm.proportional_hazards_test(m, study.X, study.y, **study.fit_params)
        for m in (model, naive)
    ]
    return (
        (lower < study.coef) & (study.coef < upper),
        [
            report["lower"][0] < risk < report["upper"][0]
            for report, risk in zip(reports, risks, strict=True)
        ],
        *(test["p_value"] < 0.05 for test in tests),
    )


def rows_of(name, runs):
    kind, design, time = DESIGNS[name]
    large = design(30_000, 0)
    model = fit(sm.CoxRegressor, large)
    run = partial(one_run, design, time, true_risks(kind, time))
    results = [r for r in Parallel(-1)(delayed(run)(seed) for seed in range(1, runs + 1)) if r]
    coverage, risks, tests, naive_tests = (
        np.mean(each, axis=0) for each in zip(*results, strict=True)
    )
    z = np.abs(model.coef_ - large.coef) / model.standard_errors_
    return (
        {
            "design": name,
            "worst z": f"{z.max():.1f}",
            "coverage": joined(coverage),
            "failed": runs - len(results),
        },
        {
            "design": name,
            "risks covered": joined(risks),
            "test rejects": joined(tests),
            "naive test of x": naive_tests[0],
        },
    )


def main():
    runs = option(__doc__, "runs", 600)
    fits, reports = zip(*(rows_of(name, runs) for name in DESIGNS), strict=True)
    publish(
        "cohorts",
        markdown(
            f"The worst z-score at 30,000 subjects, and each coefficient's coverage at {N:,}, "
            f"in {runs:,} runs.",
            list(fits),
        ),
        markdown(
            "The same runs: the coverage of three mean risks, and how often the test of "
            "proportional hazards rejects each term at 5%.",
            list(reports),
        ),
    )


if __name__ == "__main__":
    main()
