"""Match what the user said about the error and the terms to the columns of a table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._text import listing
from ..error_statements import ScaledError, Validation
from .column import MOST_ORDINAL_LEVELS, Text
from .error_specs import EXACT, parse_error
from .formula import StatedTerms
from .header import At
from .levels import as_category, outcome_error
from .model_spec import ModelSpec
from .predictor import Predictor
from .table import MAX_LEVELS, Table
from .validated import Misclassification, Validated

MAX_NOISY = 300
_LONE = {
    "probability": "each row's chance of validation",
    "entry": "each row's time of entry",
    "baseline": "each row's group",
    "sets": "each row's matched set",
}


def allows_gaps(error_variance: Any, in_readings: bool) -> bool:
    """scikit-learn's ``allow_nan``, for a method that does or does not need a reading.

    An exact column may not hold NaN. So the tag is true only if every column is noisy, or if a
    sub-study cannot do without its gaps.
    """
    stated = _unscaled(error_variance)[0]
    errors = stated.values() if isinstance(stated, Mapping) else np.array(stated, object).ravel()
    models = [model for model in map(parse_error, errors) if model]
    names_columns = isinstance(stated, Mapping) or hasattr(stated, "loc")
    all_noisy = not names_columns and all(m.noisy and not m.berkson for m in models)
    return any(m.has_substudy for m in models) or (in_readings and all_noisy and bool(models))


@dataclass(frozen=True)
class SpecialColumns:
    """The parameters that name columns with no coefficient, as they came."""

    auxiliary: Any = None
    outcome_error: Any = None
    probability: Any = None
    offset: Any = None
    has_classes: bool = field(default=True, repr=False)
    entry: Any = None
    #: The second is the name that matched sets give the first.
    baseline: Any = None
    sets: Any = None
    has_intercept: bool = field(default=True, repr=False)

    @property
    def labels(self) -> list[Any]:
        """The columns that name groups of rows."""
        return [column for column in (self.baseline, self.sets) if column is not None]

    @property
    def references(self) -> list[Any]:
        outcome = self.outcome_error
        gold = outcome.column if isinstance(outcome, Validation) and outcome.data is None else None
        single = gold, self.probability, self.offset, self.entry, self.baseline, self.sets
        return [column for each in (self.auxiliary, *single) for column in _listed(each)]


def references(error_variance: Any, terms: StatedTerms, special: SpecialColumns) -> list[Any]:
    """The columns that the parameters single out. There are none if all are treated alike."""
    stated, found = _unscaled(error_variance)[0], list[Any]()
    if isinstance(stated, Mapping) or hasattr(stated, "loc"):
        for key, error in stated.items():
            found += (parse_error(error) or EXACT).columns(key)
    elif np.ndim(np.array(stated, object)):
        found += map(At, range(len(stated)))
    return found + terms.references + special.references


def _listed(columns: Any) -> list[Any]:
    return [] if columns is None else [columns] if np.isscalar(columns) else list(columns)


def _unscaled(stated: Any) -> tuple[Any, float]:
    factor = 1.0
    while isinstance(stated, ScaledError):
        stated, factor = stated.error_variance, factor * stated.factor
    return stated, factor


def resolve(
    table: Table, error_variance: Any, terms: StatedTerms, special: SpecialColumns
) -> ModelSpec:
    error_variance, factor = _unscaled(error_variance)
    entries, matrix = _entries(table, error_variance)
    auxiliary = {
        table.header.position(column, "auxiliary") for column in _listed(special.auxiliary)
    }
    outcome = _outcome(table, special)
    probability, entry, baseline, sets = (
        _lone(table, getattr(special, name), name, holds) for name, holds in _LONE.items()
    )
    groups = baseline or sets
    if (
        offset := _column(table, special.offset, "offset", "what is added to the linear predictor")
    ) is not None:
        table.numbers(offset)  # It refuses text and gaps by name.
        auxiliary.add(offset)
    own = [
        p
        for predictor in (outcome, probability, entry, groups)
        if predictor
        for p in predictor.positions
    ]
    apart = auxiliary.union(own)
    # One error for all the columns is for those that have a coefficient.
    entries = [e for e in entries if not (isinstance(e[0], At) and e[0].position in apart)]
    every = _predictors(table, entries, groups.positions if groups else ())
    predictors = tuple(
        predictor for predictor in every if not apart.intersection(predictor.positions)
    )
    free = {s.positions[0]: s for s in every if s.error == EXACT and s.positions[0] in apart}
    # A model of risk sets has no intercept, and so nothing to estimate without a predictor.
    if len(free) < len(auxiliary) + len(own) or not (predictors or special.has_intercept):
        named = " and ".join(
            f"{name}={v!r}" for name, v in vars(special).items() if not isinstance(v, bool | None)
        )
        raise ValueError(
            f"{named} must name exact columns that have no other role"
            + ("." if special.has_intercept else ", and must leave a predictor.")
        )
    others = tuple(predictor for position, predictor in free.items() if position in auxiliary)
    noisy = [predictor.positions[0] for predictor in predictors if predictor.noisy]
    if len(noisy) > MAX_NOISY:
        raise ValueError(
            f"{len(noisy)} columns are noisy; the limit is {MAX_NOISY}. Select fewer columns."
        )
    return ModelSpec(
        predictors,
        None if matrix is None else matrix[np.ix_(noisy, noisy)],
        factor,
        terms.resolve(table.header, predictors),
        others,
        outcome,
        probability,
        None if offset is None else [predictor.positions[0] for predictor in others].index(offset),
        entry,
        groups,
    )


def _outcome(table: Table, special: SpecialColumns) -> Predictor | None:
    if (stated := special.outcome_error) is None:
        return None
    error: Validated
    if special.has_classes:
        error = outcome_error(table, stated)
    elif isinstance(stated, Validation) and stated.data is None:
        error = Validated((stated.column,))
    elif type(stated) is Validated:
        error = stated
    else:
        raise ValueError(
            "For a regressor, outcome_error must be Validation('column of true outcomes'), in "
            f"the two-phase estimator; got {stated!r}. Unbiased noise in y needs no correction."
        )
    positions = tuple(table.header.position(column, "outcome_error") for column in error.gold)
    return Predictor("the outcome", positions, tuple(table.names[p] for p in positions), error)


def _column(table: Table, column: Any, parameter: str, holds: str) -> int | None:
    if column is not None and not isinstance(column, str | Integral | tuple):
        raise ValueError(f"{parameter} names the column of X that holds {holds}. Put it in one.")
    return None if column is None else table.header.position(column, parameter)


def _lone(table: Table, column: Any, parameter: str, holds: str) -> Predictor | None:
    position = _column(table, column, parameter, holds)
    return (
        None
        if position is None
        else Predictor(table.names[position], (position,), (table.names[position],))
    )


def misclassification_error(name: str, kind: str, others: Iterable[Any]) -> ValueError:
    example = next(iter(others), "column")
    return ValueError(
        f"Column {name!r} {kind}, yet is declared noisy. An error in a category is "
        "misclassification: state it as Misclassified or Validation. If it is exact, name only "
        f"the noisy columns, in a dict: error_variance={{{example!r}: variance}}."
    )


def _entries(table: Table, stated: Any) -> tuple[list[tuple[Any, Any]], Array | None]:
    """(column, error) pairs, and the full matrix if there is one."""
    width = len(table.names)
    if (model := parse_error(stated)) and len(model.columns(0)) > 1:
        raise ValueError(
            f"Say which variable {stated!r} belongs to: error_variance={{'name': {stated!r}}}."
        )
    if hasattr(stated, "columns") and hasattr(stated, "loc"):
        # A labelled matrix is matched by name, whatever its order.
        if set(stated.index) != set(stated.columns):
            raise ValueError("error_variance needs the same labels on its rows and its columns.")
        positions = [table.header.position(label, "error_variance") for label in stated.columns]
        labelled, stated = stated.loc[stated.columns], np.zeros((width, width))
        stated[np.ix_(positions, positions)] = labelled
    elif isinstance(stated, Mapping) or hasattr(stated, "loc"):
        return list(stated.items()), None
    array = np.asarray(stated, dtype=object)
    if array.ndim == 0:
        return [(At(j), array.item()) for j in range(width)], None
    if array.shape == (width,):
        return [(At(j), error) for j, error in enumerate(array)], None
    if array.shape != (width, width):
        raise ValueError(
            f"error_variance has shape {array.shape}, but X has {width} columns: "
            f"{listing(table.names, 40)}. Give one variance a column, a {width} × {width} "
            "covariance matrix, or a dict of the noisy columns."
        )
    matrix = _checked_covariance(array.astype(float))
    return [(At(j), variance) for j, variance in enumerate(np.diag(matrix))], matrix


def _checked_covariance(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        raise ValueError("The error covariance matrix holds NaN or infinity. Use 0 for no error.")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    # Judged as correlations, so that units do not matter.
    correlation = matrix / np.maximum(np.outer(sd, sd), 1e-150)
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
        raise ValueError("The error covariance matrix is not symmetric. Fill in both triangles.")
    if np.linalg.eigvalsh(correlation)[0] < -1e-6:
        raise ValueError(
            "The error covariance matrix is not positive semi-definite: it implies a negative "
            "variance or a correlation beyond ±1. Check its entries."
        )
    return (matrix + matrix.T) / 2


def _predictor(table: Table, key: Any, stated: Any) -> Predictor:
    error = as_category(table, key, stated) or parse_error(stated)
    error = error and error.bound(
        table.names[key.position] if isinstance(key, At) else key, table.header
    )
    columns = (error or EXACT).columns(key)
    positions = tuple(table.header.position(column, "error_variance") for column in columns)
    # A variable that is not one column, as a set of replicates is not, may take a new name.
    named = isinstance(key, str) and key not in columns
    name = key if named else table.names[table.header.position(key, "error_variance")]
    if error is None:
        raise ValueError(
            f"The error variance of {name!r} is {stated!r}. Give a finite number that is not "
            "negative, a frozen SciPy distribution, or a Reliability, Replicates, PerRow, "
            "Validation, Reference, Berkson or Misclassified."
        )
    levels = error.labels if isinstance(error, Misclassification) and error.dummies else None
    return Predictor(name, positions, tuple(table.names[p] for p in positions), error, levels)


def _predictors(
    table: Table, entries: list[tuple[Any, Any]], labels: tuple[int, ...]
) -> tuple[Predictor, ...]:
    """The columns of ``labels`` get no dummies."""
    stated = [_predictor(table, key, error) for key, error in entries]
    variance_columns = {
        p for predictor in stated for p in predictor.positions[len(predictor.readings) :]
    }
    owners: dict[int, Predictor] = {}
    for predictor in (s for s in stated if s.noisy or isinstance(s.error, Validated)):
        # Several variables may share one column of variances, but not a reading.
        for position in predictor.readings:
            if position in owners or position in variance_columns:
                raise ValueError(
                    f"error_variance uses column {table.names[position]!r} twice. "
                    "Give each column one role."
                )
            owners[position] = predictor
    predictors = []
    for position, (name, column) in enumerate(zip(table.names, table.columns, strict=True)):
        predictor = owners.get(position, Predictor(name, (position,), (name,)))
        if position in variance_columns or position != predictor.positions[0]:
            continue
        plain = len(predictor.positions) == 1 and not isinstance(predictor.error, Validated)
        if isinstance(column, Text) and column.levels and plain and position not in labels:
            # Only a quantity can have an error variance.
            numbers = len(column.levels) > MOST_ORDINAL_LEVELS and not column.words
            if not (predictor.noisy and numbers):
                _check_text(table, predictor, column)
                predictor = replace(predictor, levels=column.levels)
        predictors.append(predictor)
    names = [predictor.name for predictor in predictors]
    if len(set(names)) < len(names):
        clash = next(name for name in names if names.count(name) > 1)
        raise ValueError(
            f"{clash!r} names both a set of Replicates and another column of X. "
            "Drop that column, or give the replicated variable another name."
        )
    return tuple(predictors)


def _check_text(table: Table, predictor: Predictor, column: Text) -> None:
    if predictor.noisy:
        if len(column.levels) - len(column.words) > MOST_ORDINAL_LEVELS:
            table.numbers(predictor.positions[0])  # It names the label that is in the way.
        numeric = (j for j, other in enumerate(table.columns) if not isinstance(other, Text))
        raise misclassification_error(predictor.name, "holds text", map(table.header.key, numeric))
    if len(column.levels) > MAX_LEVELS:
        raise ValueError(
            f"Text column {predictor.name!r} has {len(column.levels)} levels, such as "
            f"{column.levels[0]!r}; the limit is {MAX_LEVELS}. Drop it if it is an identifier, "
            "convert it if it holds numbers, or merge its levels."
        )
