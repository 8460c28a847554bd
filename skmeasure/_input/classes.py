"""Read a classifier's y, with the order of its grades and the weights of its classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target

from .._model.binomial import LOGIT
from .._model.comparisons import Multinomial, Ordinal, TwoClasses
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._text import listing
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
    if (kind := type_of_target(classes[:MAX_CLASSES].repeat(3))) != "multiclass":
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
