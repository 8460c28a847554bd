"""The snapshot's seeded samples. Each is a Bunch of X, y, params and fit_params."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils import Bunch

import skmeasure as sm

from ..common import category_designs
from ..common.designs import draw, outcomes

#: Each way to state the error of the columns a and b, with the further columns that it needs.
ERRORS = {
    "a variance": ("", {"a": 0.2}),
    "no error": ("", 0),
    "correlated errors": ("", pd.DataFrame([[0.2, 0.05], [0.05, 0.1]], list("ab"), list("ab"))),
    "a reliability": ("", {"a": sm.Reliability(0.85, se=0.02)}),
    "a scaled error": ("", sm.ScaledError({"a": 0.4, "b": sm.Reliability(0.8)}, 0.5)),
    "error bars": ("bar", {"a": sm.PerRow("bar")}),
    "replicates": ("a2", {"a": sm.Replicates(["a", "a2"])}),
    "replicates of two columns": (
        "a2 b2",
        {"a": sm.Replicates(["a", "a2"]), "b": sm.Replicates(["b", "b2"])},
    ),
    "validation": ("true_a", {"a": sm.Validation("true_a")}),
    "validation of two columns": (
        "true_a true_b",
        {"a": sm.Validation("true_a"), "b": sm.Validation("true_b")},
    ),
    "replicates and validation": (
        "a2 true_b",
        {"a": sm.Replicates(["a", "a2"]), "b": sm.Validation("true_b")},
    ),
    "replicates beside error bars": (
        "b2 bar",
        {"a": sm.PerRow("bar"), "b": sm.Replicates(["b", "b2"])},
    ),
    "Berkson error": ("", {"a": sm.Berkson(0.2), "b": 0.1}),
    "a stated non-normal error": ("", {"a": stats.laplace(scale=0.35)}),
    "missing readings": ("", {"a": 0.2}),
    "a misclassified column": (
        "flag",
        {"a": 0.2, "flag": sm.Misclassified(sensitivity=0.9, specificity=0.95)},
    ),
}

#: Settings of the estimator. "weights", "clusters" and "strata" go to its fit.
SETTINGS = {
    "linear": {},
    "square": {"quadratic": ["a"]},
    "square and interaction": {"quadratic": ["a"], "interactions": [("a", "site")]},
    "product of noisy columns": {"interactions": [("a", "b")]},
    "ridge, weights, clusters": {"quadratic": ["b"], "alpha": 0.01, "design": "weights clusters"},
    "ridge": {"alpha": 0.02},
    "ridge, square": {"alpha": 0.02, "quadratic": ["a"]},
    "weights": {"design": "weights"},
    "weights, clusters, strata": {"design": "weights clusters strata"},
    "linearized cov_type": {"cov_type": "linearized", "design": "weights clusters strata"},
    "frequency cov_type": {"cov_type": "frequency", "design": "counts"},
    "offset": {"offset": "exposure"},
    "probit": {"link": "probit"},
    "probit, square": {"link": "probit", "quadratic": ["a"]},
    "cloglog": {"link": "cloglog"},
    "spline curve": {"curves": {"a": sm.Spline(3)}},
    "steps curve": {"curves": {"a": sm.Steps([-0.3, 0.6])}},
    "function curve": {"curves": {"a": np.tanh}},
    "spline curve of an exact column": {"curves": {"b": sm.Spline(4)}},
    "entry, baseline groups": {"entry": "entry", "baseline": "site"},
}


def response(generator, outcome, eta):
    n = len(eta)
    if outcome == "gaussian":
        return eta + generator.standard_normal(n)
    if outcome == "Poisson":
        return generator.poisson(np.exp(0.5 * eta))
    if outcome == "matched sets":
        ranks = generator.gumbel(eta).reshape(-1, 3)
        return (ranks == ranks.max(axis=1, keepdims=True)).ravel()
    if outcome == "Cox":
        times, ends = generator.exponential(5 * np.exp(-0.7 * eta)), generator.uniform(0, 10, n)
        return pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})
    return outcomes(generator, eta)


def general(outcome, error, setting, n=450):
    """A skewed a, a normal b and a site, under one of ``ERRORS`` and one of ``SETTINGS``."""
    generator, row = np.random.default_rng(0), np.arange(n)
    a, b = draw(generator, "skewed", n), draw(generator, "normal", n)

    def read(truth, variance):
        return truth + np.sqrt(variance) * generator.standard_normal(n)

    table = pd.DataFrame(
        {
            "a": read(a, 0.2),
            "b": read(b, 0.1),
            "site": np.array(list("pqr"))[generator.integers(0, 3, n)],
            "bar": generator.uniform(0.1, 0.3, n),
            "a2": np.where(row % 4 == 0, read(a, 0.2), np.nan),
            "b2": np.where(row % 2 == 0, read(b, 0.1), np.nan),
            "true_a": np.where(row % 4 == 0, a, np.nan),
            "true_b": np.where(row % 2 == 0, b, np.nan),
            "flag": generator.integers(0, 2, n),
            "exposure": generator.normal(0, 0.3, n),
            "set": row // 3,
        }
    )
    # The design is the same within each three rows, as matched sets require.
    designs = {
        "weights": ("sample_weight", generator.uniform(0.5, 2, n)[row // 3]),
        "counts": ("sample_weight", generator.integers(1, 4, n)[row // 3]),
        "clusters": ("clusters", row // 9),
        "strata": ("strata", row // 90),
    }
    y = response(generator, outcome, 0.3 + a - 0.2 * a**2 + 0.4 * b)
    extra, stated = ERRORS[error]
    params = {"error_variance": stated, **SETTINGS[setting]}
    fit_params = dict(designs[name] for name in params.pop("design", "").split())
    if outcome == "Cox":
        table["entry"] = y.time * generator.uniform(0, 0.5, n) * (row % 2)
    elif outcome == "matched sets":
        params["sets"] = "set"
    elif outcome != "binary":
        params["family"] = outcome.lower()
    if error == "missing readings":
        table.loc[row % 7 == 3, "a"] = np.nan
    named = [params[key] for key in ("offset", "entry", "sets") if key in params]
    X = table[["a", "b", "site", *extra.split(), *named]]
    return Bunch(X=X, y=y, params=params, fit_params=fit_params)


def changed(study, X=None, y=None, fit_params=None, **params):
    """A copy of the study with some parts replaced."""
    return Bunch(
        X=study.X if X is None else X,
        y=study.y if y is None else y,
        params=study.params | params,
        fit_params=study.fit_params if fit_params is None else fit_params,
    )


def surveyed(study):
    """The study with weights, clusters and strata."""
    row = np.arange(len(study.X))
    weights = np.random.default_rng(1).uniform(0.5, 2, len(row))
    design = {"sample_weight": weights, "clusters": row // 10, "strata": row // 10 % 3}
    return changed(study, fit_params=design)


def separated(outcome):
    """A rare flag whose rows have no events, beside a column that repeats another."""
    study = general(outcome, "a variance", "linear")
    events = study.y.event if outcome == "Cox" else study.y
    rare = (np.asarray(events) == 0) & (np.arange(len(events)) % 12 == 0)
    return changed(study, study.X.assign(rare=1.0 * rare, twice=2 * study.X.b))


def wholly_separated():
    study = general("binary", "a variance", "linear", n=90)
    return changed(study, y=study.X.b > 0)


def few_events():
    """A group of eight rows with one event, under a survey's design."""
    study = general("binary", "a variance", "weights, clusters, strata")
    rows = np.r_[np.flatnonzero(study.y == 0)[:7], np.flatnonzero(study.y == 1)[0]]
    return changed(study, study.X.assign(rare=1.0 * study.X.index.isin(rows)))


def outlying(outcome):
    """One row whose exact column lies far from the rest."""
    study = general(outcome, "a variance", "linear")
    study.X.loc[0, "b"] = -150.0
    return changed(study, waive=["wild", "codes"])


def misclassified(kind):
    """The misclassified columns that ``category_designs.misclassified`` does not give."""
    if kind == "no noisy column":
        return category_designs.misclassified("10% validated", 1200, 0, noisy=False)
    study = category_designs.misclassified("validated elsewhere", 1200, 0)
    other = study.params["error_variance"]["c"].data
    error = sm.Validation("gold", data=other, transport="calibration")
    return changed(study, error_variance={"x": 0.3, "c": error})


def tied_times(setting):
    study = general("Cox", "a variance", setting)
    return changed(study, y=study.y.assign(time=np.ceil(study.y.time * 20) / 20))


def person_periods():
    study = general("Cox", "a variance", "linear", n=300)
    rows, events, persons = sm.person_periods(
        study.X, study.y.assign(time=np.ceil(study.y.time / 2.5))
    )
    return changed(study, rows, events, {"clusters": persons}, link="cloglog")


def substudy(kind, outcome="binary", n=1500, size=400):
    """Sub-studies that set off the choices which those of ``designs.substudy`` do not."""
    generator, some = np.random.default_rng(0), np.arange(n) < size
    z, batch = generator.standard_normal(n), generator.integers(0, 3, n)
    x = draw(generator, "skewed", n) + 0.3 * z
    y = response(generator, outcome, x - 0.5 + 0.3 * z)
    noise = 0.55 * generator.standard_normal((4, n))
    X, params = pd.DataFrame({"x": x + noise[0], "z": z}), {}
    if kind == "replicates whose variance follows the outcome":
        noise *= np.where(y > 0.5, 1.4, 0.7)
        X = X.assign(x=x + noise[0], again=np.where(some, x + noise[1], np.nan))
        error = sm.Replicates(["x", "again"])
    elif kind in ("replicates chosen by the reading", "replicates chosen by the outcome"):
        chosen = X.x > 0.5 if kind.endswith("reading") else (y > 0.5) | some
        X["again"] = np.where(chosen, x + noise[1], np.nan)
        error = sm.Replicates(["x", "again"])
    elif kind == "external replicates":
        other = pd.DataFrame({"x": x + noise[1], "again": x + noise[2]})[some]
        error = sm.Replicates(["x", "again"], data=other)
    elif kind == "transported calibration":
        other = pd.DataFrame({"x": x + noise[1], "true": x, "z": z})[some]
        error = sm.Validation("true", data=other, transport="calibration")
    elif kind == "error bars that follow the outcome":
        X["bar"] = np.where(y > 0.5, 0.1, 0.4) * generator.uniform(0.8, 1.2, n)
        X["x"] = generator.normal(x, np.sqrt(X.bar))
        error = sm.PerRow("bar")
    elif kind == "one reference":
        X["marker"] = np.where(some, x + noise[1], np.nan)
        error = sm.Reference(["marker"])
    elif kind == "two readings and two references":
        X["other"] = 1 + 0.7 * x + 0.4 * noise[0] + noise[1]
        X[["first", "second"]] = np.where(some, x + noise[2:], np.nan).T
        error = sm.Reference(["first", "second"], readings=["x", "other"])
    else:
        X["true"] = np.where(some, x, np.nan)
        error = sm.Validation("true", differential=kind == "a stated differential error")
    if kind == "bias and variance by an auxiliary batch":
        X["x"] = x + 0.4 * batch + noise[0] * np.array([0.5, 1, 1.6])[batch]
        X["batch"] = np.array(list("pqr"))[batch]
        params["auxiliary"] = ["batch"]
    elif kind == "a bias selected from many columns":
        X["x"] += 0.5 * z
        X["true"] = X["true"].where(np.arange(n) < 60)
        X[list("abcdefg")] = generator.standard_normal((n, 7))
    elif kind == "a skewed non-normal error, rounded":
        X["x"] = np.round(x + 0.7 * draw(generator, "lognormal", n), 1)
    if outcome in ("gaussian", "Poisson"):
        params["family"] = outcome.lower()
    return Bunch(X=X, y=y, params={"error_variance": {"x": error}, **params}, fit_params={})
