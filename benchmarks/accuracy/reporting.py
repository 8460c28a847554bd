"""The size of wald_test, and the coverage of marginal_curve."""

from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special
from sklearn.utils import Bunch

import skmeasure as sm

from ..common.category_designs import record
from ..common.designs import draw
from ..common.harness import fit, option
from ..common.tables import markdown, publish

KINDS = ("noisy", "survey", "misclassified", "two phases")
MATRIX = np.array([[0.9, 0.1], [0.15, 0.85]])


def _people(generator, n):
    u, level = generator.standard_normal(n), generator.integers(0, 2, n)
    return {"x": draw(generator, "skewed", n) + 0.4 * u, "u": u, "g": np.array(["a", "b"])[level]}


def _eta(people):
    return people["x"] + 0.5 * people["u"] + 0.8 * (people["g"] == "b") - 1.5


def true_risk(column, value):
    return special.expit(
        _eta(_people(np.random.default_rng(0), 2_000_000) | {column: value})
    ).mean()


def study(kind, n, seed):
    """A skewed x with a straight effect, u and g beside it, and four sites with no effect."""
    generator = np.random.default_rng(seed)
    people, design = _people(generator, n), {}
    y = generator.logistic(size=n) < _eta(people)
    X = pd.DataFrame(people).assign(site=generator.choice(list("nsew"), n))
    X["x"], again = generator.normal(people["x"], 0.3**0.5, (2, n))
    if kind == "two phases":
        X["gold"] = np.where(generator.random(n) < 0.2 + 0.3 * y, people["x"], np.nan)
        X["x"] += 0.4 * y
        error = {"x": sm.Validation("gold")}
    else:
        X["again"] = np.where(np.arange(n) % 5, np.nan, again)
        error = {"x": sm.Replicates(["x", "again"], exchangeable=True)}
    if kind == "misclassified":
        X["g"] = np.array(["a", "b"])[record(generator, 1 * (people["g"] == "b"), MATRIX)]
        error["g"] = sm.Misclassified(sensitivity=0.85, specificity=0.9)
    if kind == "survey":
        units = np.arange(n) * 60 // n
        weights = np.exp(generator.normal(generator.normal(0, 0.3, 60)[units], 0.4))
        design = {"sample_weight": weights, "clusters": units, "strata": units // 2}
    return Bunch(X=X, y=y, params={"error_variance": error}, fit_params=design)


def one_run(kind, truths, seed):
    own = study(kind, 3000, seed)
    method = sm.TwoPhaseClassifier if kind == "two phases" else sm.LandweberFridmanClassifier
    try:
        line, spline = fit(method, own), fit(method, own, curves={"x": sm.Spline(4)})
    except ValueError:
        return np.full(4, np.nan)
    tests = sm.wald_test(line, "site"), sm.wald_test(spline, "x", nonlinear=True)
    covered = []
    for (column, value), truth in truths.items():
        curve = sm.marginal_curve(line, own.X, column, [value], **own.fit_params)
        covered.append(curve["lower"][0] < truth < curve["upper"][0])
    return np.array([*(test.p_value < 0.05 for test in tests), *covered], dtype=float)


def main():
    runs, rows = option(__doc__, "runs", 1000), []
    names = (
        "rejects: a category",
        "rejects: a bend",
        "covers: risk at x = 1",
        "covers: risk at a level",
    )
    truths = {pair: true_risk(*pair) for pair in (("x", 1.0), ("g", "b"))}
    for kind in KINDS:
        found = np.array(Parallel(-1)(map(delayed(partial(one_run, kind, truths)), range(runs))))
        shares = dict(zip(names, np.nanmean(found, axis=0), strict=True))
        rows.append({"design": kind, **shares, "failed": np.isnan(found[:, 0]).mean()})
    publish("reporting", markdown(f"{runs:,} runs a row.", rows))


if __name__ == "__main__":
    main()
