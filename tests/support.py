"""The estimators, discovered so that a new one inherits the suite, and small samples."""

import inspect

import numpy as np
import pandas as pd
from scipy.special import expit

import skmeasure as sm
from skmeasure._methods.method import Consistency, Feature

CHOOSING = [sm.MeasurementErrorClassifier, sm.MeasurementErrorRegressor]
#: The classifiers and the regressors that name their method.
EVERY, REGRESSORS = (
    [
        cls
        for _, cls in inspect.getmembers(sm, inspect.isclass)
        if issubclass(cls, base) and cls is not base and not inspect.isabstract(cls)
    ]
    for base in CHOOSING
)


def method_of(cls):
    return type(cls()._method())


def takes(cls, feature):
    return feature in method_of(cls).features


#: Those that take a stated error.
ESTIMATORS = [cls for cls in EVERY if takes(cls, Feature.UNVALIDATED)]
CORRECTING = [cls for cls in ESTIMATORS if method_of(cls).corrects()]
CURVED = [cls for cls in ESTIMATORS if takes(cls, Feature.NOISY_PRODUCTS)]
CONSISTENT = [
    cls
    for cls in ESTIMATORS
    if method_of(cls).consistency in (Consistency.ALWAYS, Consistency.IF_X_FITS)
]


def estimates(model):
    return np.append(model.intercept_, model.coef_)


def answers(model):
    """A fit's decisions, by their questions."""
    return dict(zip(model.decisions_["question"], model.decisions_["answer"], strict=True))


def z_scores(model, truth):
    return np.abs(estimates(model) - truth) / model.standard_errors_


def sample(n=600, seed=0, variance=0.25):
    """A reading w of x, whose slope is 1, and an exact z, whose slope is 0.5."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal(n)
    x = 0.3 * z + np.sqrt(0.91) * rng.standard_normal(n)
    y = (rng.random(n) < expit(x + 0.5 * z)).astype(int)
    return pd.DataFrame({"w": x + np.sqrt(variance) * rng.standard_normal(n), "z": z}), y


def assert_same_fit(first, second, within=1e-4):
    """Estimates and standard errors agree to this share of a standard error."""
    np.testing.assert_array_less(z_scores(first, estimates(second)), within)
    np.testing.assert_allclose(first.standard_errors_, second.standard_errors_, rtol=10 * within)


def squares(cls, *columns):
    return list(columns) if cls in CURVED else []


def printed(report):
    """A report's text, with one space between the cells of its tables."""
    return "\n".join(" ".join(line.split()) for line in str(report).splitlines())
