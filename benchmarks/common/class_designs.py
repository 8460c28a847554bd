"""Studies of several classes, grades and trials, with one noisy column x and one exact column z."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import Bunch

import skmeasure as sm

from .designs import draw

VARIANCE = 0.4
SPLINE = sm.Spline([-1.1, 0.0, 1.2])
#: The coefficients of the constant, x, the spline's bend and z: for each class but the first, and
#: for the one linear predictor of grades or trials.
CLASSES = np.array([[0.3, 1.0, -0.5, -0.5], [-0.2, -0.7, 0.4, 0.4]])
SHARED = np.array([-0.3, 1.0, -0.5, 0.5])
CUTS = np.array([1.0, -0.3, -1.5])
KINDS = ("multinomial", "ordinal", "binomial")


def class_study(kind, shape, n, seed, spline=False, variance=VARIANCE, error="classical"):
    """``coef`` is in the order of ``conf_int``, and ``probabilities`` are at the true values.

    ``error`` may also be "Berkson", or "gaps" for readings that are missing at random given y.
    """
    generator = np.random.default_rng(seed)
    x = draw(generator, shape, n)
    z = 0.3 * x + generator.standard_normal(n)
    readings = generator.normal(x, variance**0.5)
    if error == "Berkson":
        x, readings = readings, x
    used = [0, 1, 2, 3] if spline else [0, 1, 3]
    design = np.column_stack([np.ones(n), SPLINE(x), z])[:, used]
    X = pd.DataFrame({"x": readings, "z": z})
    stated = sm.Berkson(variance) if error == "Berkson" else variance
    params = {"error_variance": {"x": stated}, "curves": {"x": SPLINE} if spline else None}
    estimator = sm.MeasurementErrorClassifier
    if kind == "binomial":
        coef = SHARED[used]
        probabilities = special.expit(design @ coef)
        X["n"] = generator.integers(1, 11, n)
        y = generator.binomial(X["n"], probabilities)
        estimator = sm.MeasurementErrorRegressor
        params |= {"family": "binomial", "trials": "n"}
    else:
        if kind == "multinomial":
            coef = CLASSES[:, used].ravel()
            etas = np.column_stack([np.zeros(n), design @ CLASSES[:, used].T])
            probabilities = special.softmax(etas, axis=1)
        else:
            coef = np.append(CUTS, SHARED[used[1:]])
            above = special.expit((design[:, 1:] @ SHARED[used[1:]])[:, None] + CUTS)
            probabilities = -np.diff(above, prepend=1, append=0)
            params["ordinal"] = True
        y = (generator.random((n, 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    if error == "gaps":
        level = y / X["n"] if kind == "binomial" else y / y.max()
        X.loc[generator.random(n) < 0.1 + 0.5 * level**2, "x"] = np.nan
    return Bunch(X=X, y=y, x=x, coef=coef, probabilities=probabilities, model=estimator(**params))


def reported(model):
    return np.asarray(model.summary()["estimate"], dtype=float)
