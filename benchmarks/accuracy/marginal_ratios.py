"""The coverage of marginal_curve's ratios, for a skewed noisy exposure or confounder."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import Bunch

import skmeasure as sm

from ..common.designs import draw
from ..common.harness import fit, option
from ..common.tables import markdown, publish

KINDS = (
    "known error",
    "replicates in a fifth",
    "survey, replicates",
    "misclassified treatment",
    "counts",
    "three classes",
    "Cox",
)
ERROR = 0.5
TIME = 1.0
#: Each is a column, a value, its reference and a contrast.
TARGETS = {
    "ratio of X": ("x", 1.5, 0, "ratio"),
    "ratio of treatment": ("a", 1, 0, "ratio"),
    "difference of treatment": ("a", 1, 0, "difference"),
}


def _people(generator, n):
    z = generator.standard_normal(n)
    x = draw(generator, "skewed", n) + 0.3 * z
    return {"x": x, "a": 1 * (generator.logistic(size=n) < x), "z": z}


def _eta(people):
    return 0.8 * people["x"] + 0.5 * people["a"] + 0.3 * people["z"] - 1.5


def _hazard(people):
    return np.exp(0.6 * _eta(people))


def _means(kind, people):
    """The mean of y, or the risk by TIME. Three classes have a row each, the one reported last."""
    eta = _eta(people)
    if kind == "three classes":
        return special.softmax([0 * eta, 0.3 * people["x"] - 0.5 + 0 * eta, eta], axis=0)
    if kind == "Cox":
        return -np.expm1(-TIME * _hazard(people))
    return np.exp(0.5 * eta) if kind == "counts" else special.expit(eta)


def truth(kind, column, value, reference, contrast):
    people = _people(np.random.default_rng(0), 1_000_000)
    compared, base = (
        np.atleast_2d(_means(kind, people | {column: each}))[-1].mean()
        for each in (value, reference)
    )
    return compared / base if contrast == "ratio" else compared - base


def study(kind, n, seed):
    generator = np.random.default_rng(seed + 1)
    people = _people(generator, n)
    means = _means(kind, people)
    y = np.sum(generator.random(n) > np.atleast_2d(means).cumsum(axis=0), axis=0)
    result = Bunch(method=sm.MeasurementErrorClassifier, params={}, fit_params={}, options={})
    if kind == "three classes":
        result.options["outcome"] = 2
    elif kind == "counts":
        y = generator.poisson(means)
        result.method = sm.MeasurementErrorRegressor
        result.params["family"] = "poisson"
    elif kind == "Cox":
        times = generator.exponential(size=n) / _hazard(people)
        ends = generator.uniform(0.5, 2, n)
        y = np.rec.fromarrays([times < ends, np.minimum(times, ends)], names="event,time")
        result.method = sm.CoxRegressor
        result.options["time"] = TIME
    else:
        y = 1 - y
    X = pd.DataFrame(people)
    X["x"], again = generator.normal(people["x"], ERROR**0.5, (2, n))
    error = {"x": ERROR}
    if "replicates" in kind:
        X["again"] = np.where(np.arange(n) % 5, np.nan, again)
        error["x"] = sm.Replicates(["x", "again"], exchangeable=True)
    if kind == "misclassified treatment":
        X["a"] = 1 * (generator.random(n) < np.where(people["a"], 0.85, 0.1))
        error["a"] = sm.Misclassified(sensitivity=0.85, specificity=0.9)
    if "survey" in kind:
        # A cluster's rows have alike z, and so alike risks.
        ranks = np.argsort(np.argsort(people["z"] + generator.normal(0, 3, n)))
        units = generator.permutation(60)[ranks * 60 // n]
        weights = generator.lognormal(generator.normal(0, 0.3, 60)[units], 0.4)
        result.fit_params = {"sample_weight": weights, "clusters": units, "strata": units // 2}
    result.params["error_variance"] = error
    result.update(X=X, y=y)
    return result


def interval(model, own, column, value, reference, contrast):
    options = {"reference": reference, "contrast": contrast, **own.options, **own.fit_params}
    curve = sm.marginal_curve(model, own.X, column, value, **options)
    return [curve[name][0] for name in ("estimate", "lower", "upper")]


def one_run(kind, seed):
    """An estimate and its limits for each target, and last for the fit that ignores the error."""
    own = study(kind, 1500, seed)
    result = np.full((len(TARGETS) + 1, 3), np.nan)
    try:
        model = fit(own.method, own)
        result[:-1] = [interval(model, own, *target) for target in TARGETS.values()]
    except ValueError:
        return result
    if kind == KINDS[0]:
        naive = sm.NaiveClassifier().fit(own.X, own.y)
        result[-1] = interval(naive, own, *TARGETS["ratio of treatment"])
    return result


def main():
    runs = option(__doc__, "runs", 500)
    rows = []
    for kind in KINDS:
        truths = [truth(kind, *target) for target in TARGETS.values()]
        truths.append(truths[1])
        estimates, lower, upper = np.transpose([one_run(kind, s) for s in range(runs)], (2, 0, 1))
        *coverage, ignored = ((lower < truths) & (truths < upper)).mean(axis=0)
        rows.append(
            {
                "design": kind,
                **dict(zip(TARGETS, coverage, strict=True)),
                "treatment's true ratio": truths[1],
                "its median estimate": np.nanmedian(estimates[:, 1]),
                "ignored": ignored if kind == KINDS[0] else np.nan,
                "failed": np.isnan(estimates[:, 0]).mean(),
            }
        )
    publish("marginal_ratios", markdown(f"{runs:,} runs a row.", rows))


if __name__ == "__main__":
    main()
