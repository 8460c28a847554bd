"""Read a y of classes, with their order and their weights, or of successes out of trials."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target

from .._model.binomial import LOGIT
from .._model.comparisons import Multinomial, Ordinal, Trials, TwoClasses
from .._model.gaussian import Gaussian
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._text import listing, refuse_rows
from .column import as_series, columns_of, declared_categories
from .outcome import checked_outcome, read_y

#: The comparisons of unordered classes grow as the square of their number.
MAX_CLASSES = 30


def read_classes(y: Any, weights: Array, is_ordinal: bool, class_weight: Any) -> Outcome:
    labels = read_y(y, LOGIT, weights)
    differs = labels != labels[0]
    if (differs & (labels != labels[differs.argmax()])).any():
        outcome = _several_classes(labels, _declared_order(y) if is_ordinal else None)
    else:
        outcome = checked_outcome(labels, LOGIT, weights)
    if class_weight is None:
        return outcome
    codes = outcome.y.astype(int) if outcome.codes is None else outcome.codes
    comparisons = outcome.comparisons or TwoClasses(np.asarray(outcome.classes))
    factors = _class_weights(class_weight, comparisons.classes, np.bincount(codes, weights))
    return replace(outcome, codes=codes, comparisons=replace(comparisons, class_weights=factors))


def _declared_order(y: Any) -> list[Any]:
    series = as_series(columns_of(y, "y")[0])
    return [] if series is None else declared_categories(series)[0]


def _several_classes(labels: Array, order: list[Any] | None) -> Outcome:
    """``order`` is None for unordered classes, and empty for grades in their sorted order."""
    classes, codes = np.unique(labels, return_inverse=True)
    # Grades may be any values that have an order, such as half points or intervals.
    if order is None and (kind := type_of_target(classes[:MAX_CLASSES].repeat(3))) != "multiclass":
        raise ValueError(
            f"Unknown label type: {kind}. y holds {listing(classes.tolist())}, which are not "
            "classes. For a quantity, use MeasurementErrorRegressor."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} distinct values, and a classifier takes {MAX_CLASSES} classes "
            "at most. If y is a quantity or a count, use MeasurementErrorRegressor. Otherwise "
            "merge the rare classes."
        )
    if order and set(order).issuperset(classes.tolist()):
        ranks = np.argsort([order.index(label) for label in classes.tolist()])
        classes = classes[ranks]
        codes = np.argsort(ranks)[codes]
    comparisons = Multinomial(classes) if order is None else Ordinal(classes)
    return Outcome(comparisons.splits[0][codes], classes, codes=codes, comparisons=comparisons)


def _class_weights(class_weight: Any, classes: Array, shares: Array) -> Array:
    """Follow scikit-learn: "balanced" gives the classes equal totals, and a dict defaults to 1."""
    if not isinstance(class_weight, Mapping):
        return 1 / (len(classes) * shares)
    labels = classes.tolist()
    unweighted = [label for label in labels if label not in class_weight]
    # A key that y lacks is harmless beside a full set, as in a fold without a rare class.
    if unweighted and not set(labels).issuperset(class_weight):
        raise ValueError(
            f"class_weight names {listing([key for key in class_weight if key not in labels])}, "
            f"but the classes of y are {listing(labels)}."
        )
    return np.array([float(class_weight.get(label, 1)) for label in labels])


def read_successes(y: Any, trials: Array | float, weights: Array) -> Array:
    """Return the counts of failures and of successes, with shape (2, rows)."""
    successes = np.asarray(read_y(y, Gaussian(), weights), dtype=float)
    trials = np.broadcast_to(trials, len(weights))
    used = weights > 0
    refuse_rows(
        used & ((trials < 1) | (trials % 1 != 0)),
        "The number of trials is not a positive whole number",
        "Drop the rows with no trial. Behind a scaler, use skmeasure.make_pipeline.",
    )
    refuse_rows(
        used & ((successes < 0) | (successes > trials) | (successes % 1 != 0)),
        "y is not a whole number from 0 to the number of trials",
        "With family='binomial', y counts the successes, and trials= names the column of X that "
        "holds the trials, which are otherwise 1. Multiply a proportion by its trials.",
    )
    return np.where(used, [trials - successes, successes], [[1], [0]])


def read_binomial(y: Any, trials: Array | float, weights: Array) -> Outcome:
    counts = read_successes(y, trials, weights)
    totals = counts @ weights
    if not totals.all():
        raise ValueError("y holds no success, or no failure. A fit needs some of each.")
    if (counts.sum(axis=0) == 1).all():
        return Outcome(counts[1] > 0, np.arange(2))
    is_high = counts[1] * totals[0] > counts[0] * totals[1]
    return Outcome(is_high, comparisons=Trials(np.arange(2)), counts=counts)
