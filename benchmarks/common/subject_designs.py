"""Simulated tables with several rows a subject. The tests use them too."""

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.utils import Bunch

import skmeasure as sm

COEF = np.array([1.0, 0.5])
VARIANCE = 0.3
#: The ways of stating the error that ``stated_cohort`` takes, and the Cox methods that take each.
STATEMENTS = {
    "variance": ("conditional_score", "calibration", "simex"),
    "covariance matrix": ("conditional_score",),
    "reliability": ("conditional_score", "calibration", "simex"),
    "error bars": ("conditional_score", "calibration"),
    "replicates": ("conditional_score", "calibration", "simex"),
    "replicates of the cases": ("conditional_score",),
    "replicates chosen by the reading": ("calibration",),
    "external replicates": ("conditional_score",),
    "validation": ("conditional_score", "calibration"),
    "reference": ("conditional_score", "calibration"),
    "Berkson": ("calibration",),
    "missing readings": ("calibration",),
    "censored": ("calibration", "landweber_fridman"),
    "multiplicative": ("calibration", "landweber_fridman", "simex"),
    "not normal": ("landweber_fridman",),
    "variance, with a square": ("landweber_fridman",),
    "replicates, with a spline": ("landweber_fridman",),
    "stated misclassification": ("landweber_fridman",),
    "validated misclassification": ("landweber_fridman",),
}


def _study(X, y, coef=COEF, **params):
    return Bunch(X=X, y=y, coef=coef, params=params, fit_params={})


def _readings(statement, generator, x, events):
    """Return the columns that measure x, and the statement of their error."""
    n = len(x)
    first, second, third = generator.normal(x, VARIANCE**0.5, (3, n))
    in_substudy = np.arange(n) % 3 == 0
    replicates = sm.Replicates(["x", "again"])
    biased = 0.3 + 0.8 * first

    def some(values, rows=in_substudy):
        return np.where(rows, values, np.nan)

    bars = generator.uniform(0.1, 0.5, n)
    logs = 0.4 * first
    outside = generator.normal(generator.normal(size=(100, 1)), VARIANCE**0.5, (100, 2))
    outside = pd.DataFrame(outside, columns=["x", "again"])
    laplace = stats.laplace(0, (VARIANCE / 2) ** 0.5)
    is_high = x > 0
    flag = 1 * (is_high ^ (generator.random(n) < 0.1))
    return {
        "variance": ({"x": first}, VARIANCE),
        "covariance matrix": ({"x": first}, VARIANCE),
        "reliability": ({"x": first}, sm.Reliability(0.78, se=0.02)),
        "error bars": ({"x": generator.normal(x, bars**0.5), "bar": bars}, sm.PerRow("bar")),
        "replicates": ({"x": first, "again": some(second)}, replicates),
        "replicates of the cases": (
            {"x": first, "again": some(second, events | (np.arange(n) % 9 == 0))},
            replicates,
        ),
        "replicates chosen by the reading": (
            {"x": first, "again": some(second, first > 0.5)},
            replicates,
        ),
        "external replicates": ({"x": first}, sm.Replicates(["x", "again"], data=outside)),
        "validation": ({"x": biased, "true": some(x)}, sm.Validation("true")),
        "reference": ({"x": biased, "a": some(second), "b": some(third)}, sm.Reference(["a", "b"])),
        "Berkson": ({"x": x}, sm.Berkson(0.1)),
        "missing readings": ({"x": some(first, np.arange(n) % 5 > 0)}, sm.Reliability(0.78)),
        "censored": ({"x": first.clip(-1)}, sm.Censored(sm.Reliability(0.78), below=-1)),
        "multiplicative": ({"x": np.exp(logs)}, sm.Multiplicative(sm.Reliability(0.78))),
        "not normal": ({"x": x + laplace.rvs(n, generator)}, laplace),
        "stated misclassification": (
            {"x": flag},
            sm.Misclassified(sensitivity=0.9, specificity=0.9),
        ),
        "validated misclassification": ({"x": flag, "true": some(is_high)}, sm.Validation("true")),
    }[statement]


def stated_cohort(statement, n, seed):
    """One row a person. The hazard is 0.1 exp(x + 0.5 z), and follow-up ends by time 10."""
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    x = generator.standard_normal(n) + 0.3 * z
    times = generator.exponential(10 * np.exp(-x - 0.5 * z))
    ends = generator.uniform(2, 10, n)
    statement, _, curve = statement.partition(", with a ")
    terms = {"square": {"quadratic": ["x"]}, "spline": {"curves": {"x": sm.Spline(3)}}, "": {}}
    columns, error = _readings(statement, generator, x, times < ends)
    X = pd.DataFrame({**columns, "z": z})
    error_variance = {"x": error}
    if statement == "covariance matrix":
        error_variance = pd.DataFrame([[VARIANCE, 0.05], [0.05, 0.1]], X.columns, X.columns)
    y = np.c_[np.minimum(times, ends), times < ends]
    return _study(X, y, error_variance=error_variance, **terms[curve])


def split(study, step=1.0):
    """Cut each person's follow-up into rows of this length, which copy the readings."""
    times, events = study.y.T
    counts = np.ceil(times / step).astype(int)
    persons = np.repeat(np.arange(len(times)), counts)
    starts = step * (np.arange(len(persons)) - np.repeat(counts.cumsum() - counts, counts))
    stops = np.minimum(starts + step, times[persons])
    X = study.X.iloc[persons].assign(start=starts, id=persons).reset_index(drop=True)
    y = np.c_[stops, events[persons] * (stops == times[persons])]
    return _study(X, y, study.coef, **study.params, entry="start", subjects="id")


def _visits(generator, n, n_visits, replicated):
    """Return a table with a row a visit, the true x, and the error. x drifts and z does not."""
    z = np.repeat(generator.standard_normal(n), n_visits)
    persons = np.repeat(np.arange(n), n_visits)
    x = 0.3 * z + 0.8 * generator.standard_normal(n)[persons] + generator.normal(0, 0.6, len(z))
    X = pd.DataFrame({"x": generator.normal(x, VARIANCE**0.5), "z": z, "id": persons})
    if not replicated:
        return X, x, VARIANCE
    X["again"] = np.where(persons % 4, np.nan, generator.normal(x, VARIANCE**0.5))
    return X, x, sm.Replicates(["x", "again"], exchangeable=True)


def time_updated(n, seed, replicated=False, z_is_noisy=False):
    """x is read at four visits two years apart, and z once. The hazard is 0.05 exp(x + 0.5 z)."""
    generator = np.random.default_rng(seed)
    X, x, error = _visits(generator, n, 4, replicated)
    X["start"] = np.tile(2.0 * np.arange(4), n)
    waits = generator.exponential(20 * np.exp(-x - 0.5 * X.z))
    events = waits < 2
    at_risk = (events.reshape(n, 4).cumsum(axis=1).ravel() - events) == 0
    errors = {"x": error}
    if z_is_noisy:
        X["z"] += np.repeat(generator.normal(0, VARIANCE**0.5, n), 4)
        errors["z"] = sm.Reliability(1 / (1 + VARIANCE))
    y = np.c_[X.start + np.minimum(waits, 2), events]
    return _study(X[at_risk], y[at_risk], error_variance=errors, entry="start", subjects="id")


def repeated_outcomes(family, n, seed, copied=False):
    """Three correlated outcomes a subject, whose marginal linear predictor is x + 0.5 z.

    x is replicated in a quarter of the subjects. It is read at each visit, or else ``copied``.
    """
    generator = np.random.default_rng(seed)
    X, x, error = _visits(generator, n, 3, replicated=True)
    if copied:
        first_rows = 3 * X.id.to_numpy()
        X = X.iloc[first_rows].reset_index(drop=True)
        x = x[first_rows]
    residuals = (generator.standard_normal(n)[X.id] + generator.standard_normal(len(X))) / 2**0.5
    eta = x + 0.5 * X.z.to_numpy()
    y = eta + residuals if family == "gaussian" else special.ndtr(residuals) < special.expit(eta)
    return _study(X, y, np.append(0, COEF), error_variance={"x": error}, subjects="id")


def nested_case_control(n, seed):
    """Draw four controls for each case from its risk set, so that many people are drawn again."""
    cohort = stated_cohort("variance", n, seed)
    generator = np.random.default_rng([seed, 1])
    times, events = cohort.y.T
    order = np.argsort(-times)
    sets = [
        order[[place, *generator.choice(place, 4, replace=False)]]
        for place in np.flatnonzero(events[order])
        if place >= 4
    ]
    persons = np.concatenate(sets)
    X = cohort.X.iloc[persons].assign(set=np.arange(len(persons)) // 5, id=persons)
    return _study(X, np.arange(len(X)) % 5 == 0, **cohort.params, sets="set", subjects="id")
