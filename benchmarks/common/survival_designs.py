"""Simulated cohorts and matched sets. The tests use them too."""

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.utils import Bunch

import skmeasure as sm
from skmeasure.datasets import _draw_cases

from .designs import draw

COEF = np.array([1.0, 0.5])


def _people(generator, shape, n, replicated, shared=0):
    z = generator.standard_normal(n)
    x = draw(generator, shape, n) + 0.3 * z + shared
    X, error = pd.DataFrame({"x": generator.normal(x, 0.3**0.5), "z": z}), 0.3
    if replicated:
        X["again"] = np.where(np.arange(n) % 4, np.nan, generator.normal(x, 0.3**0.5))
        error = sm.Replicates(["x", "again"], exchangeable=True)
    return Bunch(X=X, exact=x, coef=COEF, params={"error_variance": {"x": error}}, fit_params={})


def cohort(shape, n, seed, replicated=False, periods=None):
    """The hazard is 0.1 exp(x + 0.5 z). With ``periods``, people are seen only that many times."""
    generator = np.random.default_rng(seed)
    study = _people(generator, shape, n, replicated)
    times = generator.exponential(10 * np.exp(-study.exact - 0.5 * study.X.z))
    ends = generator.uniform(0, 10, n)
    if periods:
        times, ends = (np.ceil(each * periods / 10) * 10 / periods for each in (times, ends))
    study.y = pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})
    return study


#: What the conditional score does not take.
BEYOND_LINES = (
    "a square",
    "a U-shaped square",
    "a spline",
    "a misclassified flag",
    "a flag alone",
    "a detection limit",
    "multiplicative error",
    "skewed error",
)
KNOTS = np.array([-1.2, -0.4, 0.3, 1.8])


def _restricted_cubics(x):
    """Harrell's basis, written out so that it does not rest on the library's."""
    *inner, second_last, last = KNOTS
    cubes = np.maximum(x - KNOTS[:, None], 0) ** 3
    shares = (last - np.array(inner)[:, None]) / (last - second_last)
    return (cubes[:2] - shares * cubes[2] + (shares - 1) * cubes[3]) / (last - KNOTS[0]) ** 2


def beyond_lines(kind, n, seed, set_size=None, n_cases=1, replicated=False):
    """A cohort with a skewed X and the hazard 0.1 exp(η), or else matched sets of this size."""
    generator = np.random.default_rng(seed)
    shared = 0
    if set_size:
        shared = np.repeat(0.5 * generator.standard_normal(n // set_size), set_size)
    study = _people(generator, "skewed", n, replicated, shared)
    x, X, errors = study.exact, study.X, study.params["error_variance"]
    z, flag, coef = X.z.to_numpy(), None, [0.7, 0.5]
    if "square" in kind:
        coef = [0.1, 0.5, 0.1] if "U" in kind else [0.7, 0.5, -0.15]
        study.params["quadratic"] = ["x"]
    elif kind == "a spline":
        coef = [-0.2, 1.5, -2, 0.5]
        study.params["curves"] = {"x": sm.Spline(KNOTS.tolist())}
    elif "flag" in kind:
        flag = generator.random(n) < special.expit(x / 2 - 1)
        X["flag"], coef = 1 * (generator.random(n) < np.where(flag, 0.85, 0.1)), [*coef, 0.6]
        errors["flag"] = sm.Misclassified(sensitivity=0.85, specificity=0.9)
        if kind == "a flag alone":
            X["x"] = x
            del errors["x"]
    elif kind == "a detection limit":
        X["x"], errors["x"] = np.maximum(X.x, -0.7), sm.Censored(0.3, below=-0.7)
    elif kind == "multiplicative error":
        logs = 0.2 * z + 0.5 * generator.standard_normal(n)
        X["x"], errors["x"] = np.exp(generator.normal(logs, 0.1**0.5)), sm.Multiplicative(0.1)
        x, coef = np.exp(logs), [0.5, 0.5]
    elif kind == "skewed error":
        errors["x"] = stats.gamma(2, loc=-2 * 0.15**0.5, scale=0.15**0.5)
        X["x"] = x + errors["x"].rvs(n, random_state=generator)

    def log_risks(x=x, z=z):
        x, z = np.broadcast_to(x, n), np.broadcast_to(z, n)
        terms = [x, *_restricted_cubics(x), z] if kind == "a spline" else [x, z]
        if "square" in kind:
            terms.append(x**2)
        return study.coef @ np.array(terms if flag is None else [*terms, flag])

    study.coef, study.log_risks = np.array(coef), log_risks
    eta = log_risks()
    if set_size:
        X["set"], study.params["sets"] = np.arange(n) // set_size, "set"
        study.y = _draw_cases(eta.reshape(-1, set_size), n_cases, generator).ravel()
    else:
        times, ends = generator.exponential(10 * np.exp(-eta)), generator.uniform(0, 15, n)
        study.y = pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})
    return study


def case_cohort(study, seed):
    """Keep the early cases and a fifth of the rest, with weights, and two baseline groups."""
    generator = np.random.default_rng([seed, 2])
    study.y = pd.DataFrame(
        {"time": study.y.time.clip(upper=1), "event": study.y.event & (study.y.time < 1)}
    )
    study.X["centre"], study.params["baseline"] = generator.integers(2, size=len(study.X)), "centre"
    kept = study.y.event | (generator.random(len(study.X)) < 0.2)
    study.X, study.y = study.X[kept], study.y[kept]
    study.fit_params["sample_weight"] = np.where(study.y.event, 1, 5)
    return study


def matched(shape, n, seed, replicated=False):
    """Triples, whose rows share a part of x."""
    generator, sets = np.random.default_rng(seed), np.arange(n) // 3
    study = _people(generator, shape, n, replicated, generator.standard_normal(n // 3)[sets])
    ranks = generator.gumbel(study.exact + 0.5 * study.X.z).reshape(-1, 3)
    study.X["set"], study.params["sets"] = sets, "set"
    study.y = (ranks == ranks.max(axis=1, keepdims=True)).ravel()
    return study


def several_cases(shape, n, seed, replicated=False, size=6, n_cases=2):
    """Sets of this size, whose rows share a part of x."""
    generator, sets = np.random.default_rng(seed), np.arange(n) // size
    study = _people(generator, shape, n, replicated, generator.standard_normal(n // size)[sets])
    log_odds = (study.exact + 0.5 * study.X.z.to_numpy()).reshape(-1, size)
    study.X["set"], study.params["sets"] = sets, "set"
    study.y = _draw_cases(log_odds, n_cases, generator).ravel()
    return study


def one_large_set(shape, n, seed, size):
    """One set that is half cases, among sets of two cases and four controls."""
    study = several_cases(shape, n - size, seed)
    large = several_cases(shape, size, [seed, 2], size=size, n_cases=size // 2)
    study.X = pd.concat([study.X, large.X.assign(set=-1)], ignore_index=True)
    study.y, study.exact = np.append(study.y, large.y), np.append(study.exact, large.exact)
    return study


def careful_cases(shape, n, seed, design=matched):
    """Sets whose cases have a quarter of their controls' error variance."""
    study = design(shape, n, seed)
    study.X["bar"] = np.where(study.y, 0.1, 0.4)
    study.X["x"] = np.random.default_rng([seed, 1]).normal(study.exact, study.X.bar**0.5)
    study.params["error_variance"] = {"x": sm.PerRow("bar")}
    return study


def by_periods(study):
    """The fit that the refusal of heavy ties leads to."""
    rows, events, persons = sm.person_periods(study.X, study.y)
    model = sm.LandweberFridmanClassifier(**study.params, link="cloglog")
    return model.fit(rows, events, clusters=persons)
