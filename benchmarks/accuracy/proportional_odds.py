"""The level and the power of the test of proportional odds."""

import warnings
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from scipy import special

import skmeasure as sm

from ..common.class_designs import CUTS, class_study
from ..common.harness import option
from ..common.tables import markdown, publish

DESIGNS = {
    "line": {},
    "spline": {"spline": True},
    "Berkson error": {"error": "Berkson"},
    "gaps that follow y": {"error": "gaps"},
}
#: The slope of x at each cut, where the odds are not proportional.
UNEQUAL_SLOPES = np.array([1.2, 1.0, 0.7])


def p_values(design, n, seed, is_proportional):
    """Give the p-values of x and z, or NaN if a fit fails."""
    warnings.simplefilter("ignore")
    study = class_study("ordinal", "skewed", n, seed, **DESIGNS[design])
    y = study.y
    if not is_proportional:
        above = special.expit(CUTS + np.outer(study.x, UNEQUAL_SLOPES))
        y = (np.random.default_rng([seed, 1]).random((n, 1)) < above).sum(axis=1)
    try:
        return sm.proportional_odds_test(study.model.fit(study.X, y), study.X, y)["p_value"]
    except ValueError:
        return np.full(2, np.nan)


def row(design, n, runs, is_proportional=True):
    results = Parallel(-1)(delayed(p_values)(design, n, s, is_proportional) for s in range(runs))
    has_result = np.isfinite(results).all(axis=1)
    rejects = np.mean(np.array(results)[has_result] < 0.05, axis=0)
    return {
        "slopes of x": "equal" if is_proportional else ", ".join(map(str, UNEQUAL_SLOPES)),
        "design": design,
        "rows": f"{n:,}",
        "rejects for x": rejects[0],
        "rejects for z": rejects[1],
        "failed": 1 - has_result.mean(),
    }


def main():
    runs = option(__doc__, "runs", 400)
    rows = [row(design, n, runs) for design, n in product(DESIGNS, (300, 2000))]
    rows += [row("line", n, runs, is_proportional=False) for n in (300, 2000)]
    title = (
        f"The share of {runs} runs in which the test rejects at 5%, for four grades and skewed X."
    )
    publish("proportional_odds", markdown(title, rows))


if __name__ == "__main__":
    main()
