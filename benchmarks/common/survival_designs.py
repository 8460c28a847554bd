"""Simulated cohorts and matched sets. The tests use them too."""

import numpy as np
import pandas as pd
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
