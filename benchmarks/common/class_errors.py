"""Studies of several classes, grades and trials whose errors involve the outcome.

Each function takes a study from ``class_study`` and a generator, and returns the study with another
error.
"""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

import skmeasure as sm

from .class_designs import VARIANCE, class_study

#: The share of the rows that a sub-study takes.
SUBSTUDY_SHARE = 0.25


def unusual(study):
    """Mark the second class, which no trend in the codes would find, or give the proportions."""
    return study.y / study.X["n"].to_numpy() if "n" in study.X else 1.0 * (study.y == 1)


def in_substudy(values, generator):
    return np.where(generator.random(len(values)) < SUBSTUDY_SHARE, values, np.nan)


def restated(study, X, y=None, **params):
    model = study.model.set_params(**params)
    return Bunch(**study | {"X": X, "y": study.y if y is None else y, "model": model})


def biased_by_y(study, generator, bias=0.5):
    X = study.X.assign(x=study.X.x + bias * unusual(study), true=in_substudy(study.x, generator))
    return restated(study, X, error_variance={"x": sm.Validation("true")})


def slightly_biased_by_y(study, generator):
    """This bias is about two of its standard errors at 2,000 rows, so a test would miss it."""
    return biased_by_y(study, generator, bias=0.12)


def noisier_by_y(study, generator):
    sds = np.sqrt(VARIANCE * (0.5 + 1.5 * unusual(study)))
    first, second = generator.normal(study.x, sds, (2, len(sds)))
    X = study.X.assign(x=first, again=in_substudy(second, generator))
    return restated(study, X, error_variance={"x": sm.Replicates(["x", "again"])})


def flag_recalled_by_y(study, generator):
    """A flag with no effect, which the unusual rows recall better. It is the last column."""
    true = generator.random(len(study.x)) < 0.4
    recorded = generator.random(len(true)) < np.where(true, 0.7 + 0.25 * unusual(study), 0.08)
    X = study.X.assign(flag=1 * recorded, true=in_substudy(true, generator))
    n_predictors = 2 if len(study.coef) == 6 else 1
    coef = np.column_stack([study.coef.reshape(n_predictors, -1), np.zeros(n_predictors)]).ravel()
    stated = study.model.error_variance | {"flag": sm.Validation("true")}
    return restated(Bunch(**study | {"coef": coef}), X, error_variance=stated)


def confusion(n_classes):
    """A class is right 80% of the time, and is mistaken most often for the next."""
    matrix = np.full((n_classes, n_classes), 0.06 / n_classes)
    return matrix + 0.8 * np.eye(n_classes) + 0.14 * np.roll(np.eye(n_classes), 1, axis=1)


def _misrecorded(study, generator):
    if "n" in study.X:
        return generator.binomial(study.y, 0.8) + generator.binomial(study.X["n"] - study.y, 0.05)
    cumulative = confusion(study.probabilities.shape[1]).cumsum(axis=1)[study.y, :-1]
    return (generator.random((len(study.y), 1)) > cumulative).sum(axis=1)


def misclassified_y(study, generator):
    stated = sm.Misclassified(sensitivity=0.8, specificity=0.95)
    if "n" not in study.X:
        stated = sm.Misclassified(pd.DataFrame(confusion(study.probabilities.shape[1])))
    return restated(study, study.X, _misrecorded(study, generator), outcome_error=stated)


def validated_y(study, generator):
    """Classes are validated in the study's rows, and single trials in another sample."""
    y = _misrecorded(study, generator)
    if "n" not in study.X:
        X = study.X.assign(true=in_substudy(study.y, generator))
        return restated(study, X, y, outcome_error=sm.Validation("true"))
    true = generator.random(len(y) // 2) < 0.5
    recorded = generator.random(len(true)) < np.where(true, 0.8, 0.05)
    sample = pd.DataFrame({"true": 1 * true, "recorded": 1 * recorded})
    return restated(study, study.X, y, outcome_error=sm.Validation("true", data=sample))


ERRORS = {
    "A bias by y, validated": biased_by_y,
    "A slight bias by y, validated": slightly_biased_by_y,
    "An error variance by y, replicated": noisier_by_y,
    "A flag misclassified by y, validated": flag_recalled_by_y,
    "A misclassified y, stated": misclassified_y,
    "A misclassified y, validated": validated_y,
}


def error_study(kind, error, n, seed, shape="skewed", spline=False):
    return error(class_study(kind, shape, n, seed, spline), np.random.default_rng([seed, 1]))
