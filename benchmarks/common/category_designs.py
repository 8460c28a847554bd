"""Simulated studies with misclassification or a second phase. The tests use them too."""

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import Bunch

from skmeasure import Misclassified, Validation

from .designs import draw, outcomes

TWO = np.array([[0.95, 0.05], [0.2, 0.8]])
THREE = np.array([[0.9, 0.08, 0.02], [0.15, 0.75, 0.1], [0.05, 0.15, 0.8]])
LEVELS = np.array(["a", "b", "c"], dtype=object)
MISCLASSIFIED = (
    "two levels",
    "three levels",
    "10% validated",
    "validated elsewhere",
    "validated by the record",
    "errors follow a column",
    "errors follow the outcome",
    "outcome",
    "outcome, 15% validated",
    "outcome's errors follow a column",
    "category and outcome",
)
TWO_PHASES = (
    "by the outcome",
    "known probabilities",
    "by a cut-off",
    "everything in doubt",
    "useless reading",
)


def record(generator, true, matrix):
    """``matrix`` is one for all the rows, or one for each."""
    probabilities = matrix[true] if matrix.ndim == 2 else matrix[np.arange(len(true)), true]
    return (generator.random((len(true), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def _by_group(group, shift):
    """Positives are recorded more readily in the group, whether true or false."""
    positive = special.expit(special.logit(TWO[:, 1]) + shift * np.reshape(group, (-1, 1)))
    return np.stack([1 - positive, positive], axis=-1)


def misclassified(kind, n, seed, noisy=True):
    """A category that follows an exact flag z, beside a skewed x that follows the category."""
    generator, size = np.random.default_rng(seed), 3 if kind == "three levels" else 2

    def people(n):
        z = 1.0 * (generator.random(n) < 0.5)
        odds = np.exp(np.outer(0.6 * z - 0.8, [0, 1, 1.3][:size]))
        level = record(generator, np.arange(n), odds / odds.sum(axis=1, keepdims=True))
        x = draw(generator, "skewed", n) + 0.4 * (level > 0)
        return (
            z,
            level,
            x,
            outcomes(generator, -1 + np.array([0, 1, -0.5])[level] + 0.7 * x + 0.5 * z),
        )

    z, level, x, y = people(n)
    matrix = THREE if size == 3 else TWO
    if kind.startswith("errors follow"):
        matrix = _by_group(y if "outcome" in kind else z, 1.5)
    recorded = level if kind.startswith("outcome") else record(generator, level, matrix)
    X = pd.DataFrame({"c": LEVELS[recorded], "x": generator.normal(x, noisy * 0.3**0.5), "z": z})
    two = Misclassified(sensitivity=0.8, specificity=0.95)
    error, params = {"x": 0.3 * noisy}, {}
    if kind in ("two levels", "category and outcome"):
        error["c"] = two
    elif kind == "three levels":
        error["c"] = Misclassified(pd.DataFrame(THREE, LEVELS, LEVELS))
    elif kind == "validated elsewhere":
        true = generator.integers(0, 2, n // 5)
        other = pd.DataFrame({"c": LEVELS[record(generator, true, TWO)], "gold": LEVELS[true]})
        error["c"] = Validation("gold", data=other)
    elif not kind.startswith("outcome"):
        probability = 0.1 if kind == "10% validated" else 0.25
        probability = 0.1 + 0.4 * recorded if kind == "validated by the record" else probability
        X["gold"] = np.where(generator.random(n) < probability, LEVELS[level], None)
        error["c"] = Validation("gold", differential=kind == "errors follow the outcome")
    if kind in ("outcome", "category and outcome"):
        params["outcome_error"] = two
    elif kind.startswith("outcome"):
        X["gold"] = np.where(generator.random(n) < 0.15, y, np.nan)
        params["outcome_error"] = Validation("gold")
    seen = record(generator, y, _by_group(z, 0.7) if "'s" in kind else TWO) if params else y
    coef = np.array([-1, *[1, -0.5][: size - 1], 0.7, 0.5])
    params["error_variance"] = error
    return Bunch(X=X, y=seen, true_y=y, coef=coef, params=params, fit_params={})


def two_phases(kind, n, seed):
    """A skewed error, whose mean and size follow the outcome. A fifth of the rows are validated."""
    generator = np.random.default_rng(seed)
    z, level = generator.standard_normal(n), 1.0 * (generator.random(n) < 0.4)
    x = draw(generator, "skewed", n) + 0.3 * z
    y = seen = outcomes(generator, -2 + x + 0.5 * z + 0.8 * level)
    w = x + 0.4 * y + (0.5 + 0.3 * y) * draw(generator, "skewed", n)
    w = generator.standard_normal(n) if kind == "useless reading" else w
    X, true = pd.DataFrame({"x": w, "z": z, "c": level}), {"gold x": x}
    params = {"error_variance": {"x": Validation("gold x")}}
    if kind == "everything in doubt":
        X["c"] = record(generator, level.astype(int), _by_group(y, 1.0))
        seen = record(generator, y, _by_group(X.c.to_numpy(), 1.0))
        params["error_variance"]["c"], params["outcome_error"] = map(
            Validation, ["gold c", "gold y"]
        )
        true |= {"gold c": level, "gold y": y}
    probability = 0.12 + 0.35 * (w > 1 if kind == "by a cut-off" else seen)
    if kind == "known probabilities":
        X["probability"], params["probability"] = (
            (probability := probability * (0.5 + special.expit(2 * w))),
            "probability",
        )
    validated = generator.random(n) < probability
    X = X.assign(**{name: np.where(validated, values, np.nan) for name, values in true.items()})
    return Bunch(
        X=X, y=seen, true_y=y, coef=np.array([-2, 1, 0.5, 0.8]), params=params, fit_params={}
    )
