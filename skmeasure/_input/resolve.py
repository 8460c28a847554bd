"""Match what the user said about the error and the terms to the columns of a table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from .._model.model import MAX_NOISY, MAX_NOISY_FOR_LASSO
from .._numerics.batched import Array
from .._text import listing
from ..error_statements import ScaledError, Validation
from ..misclassified import Misclassified
from .column import MOST_ORDINAL_LEVELS, Text
from .error_specs import EXACT, parse_error
from .formula import StatedTerms
from .header import At
from .levels import as_category, outcome_error
from .model_spec import ModelSpec
from .outcome_bars import StatedBars
from .predictor import Predictor
from .recording import Restated, unwrapped
from .table import MAX_LEVELS, Table
from .validated import Misclassification, Validated

#: The parameters that name one column with no coefficient, and what that column holds.
_SINGLE_COLUMNS = {
    "probability": "each row's probability of validation",
    "entry": "each row's time of entry",
    "baseline": "each row's group",
    "sets": "each row's matched set",
    "subjects": "each row's subject",
    "offset": "what is added to the linear predictor",
    "trials": "each row's number of trials",
}


@dataclass(frozen=True)
class SpecialColumns:
    """The parameters that name columns with no coefficient, as the user gave them."""

    auxiliary: Any = None
    outcome_error: Any = None
    probability: Any = None
    offset: Any = None
    trials: Any = None
    #: Whether y holds classes, and so may be misclassified.
    has_classes: bool = True
    entry: Any = None
    #: The groups within which rows are compared: a Cox model's, or a conditional logit's.
    baseline: Any = None
    sets: Any = None
    subjects: Any = None
    #: Without an intercept, a model needs a predictor.
    has_intercept: bool = True

    @property
    def labels(self) -> list[Any]:
        """The columns that name groups of rows."""
        columns = (self.baseline, self.sets, self.subjects)
        return [column for column in columns if column is not None]

    @property
    def outcome_bars(self) -> StatedBars | None:
        return None if self.has_classes else StatedBars.parse(self.outcome_error)

    @property
    def references(self) -> list[Any]:
        """All the columns of X that these parameters name."""
        parameters = [self.auxiliary, *(getattr(self, name) for name in _SINGLE_COLUMNS)]
        if isinstance(self.outcome_error, Validation) and self.outcome_error.data is None:
            parameters.append(self.outcome_error.column)
        if bars := self.outcome_bars:
            parameters += [bars.columns, [part.predictor for part in bars.covariances]]
        return [column for parameter in parameters for column in _listed(parameter)]


def allows_gaps(error_variance: Any, in_readings: bool) -> bool:
    """Give scikit-learn's ``allow_nan``, for a method that does or does not take missing readings.

    An exact column may not hold NaN. So the tag is true only if every column is noisy, or if there
    is a sub-study, whose columns are missing in most rows.
    """
    stated = unscaled(error_variance)[0]
    values = stated.values() if isinstance(stated, Mapping) else np.array(stated, object).ravel()
    errors = [error for error in map(parse_error, values) if error]
    if any(error.has_substudy for error in errors):
        return True
    covers_every_column = bool(errors) and not is_keyed(stated)
    return in_readings and covers_every_column and all(e.noisy and not e.berkson for e in errors)


def references(error_variance: Any, terms: StatedTerms, special: SpecialColumns) -> list[Any]:
    """List the columns that the parameters single out. It is empty if all are treated alike."""
    stated = unscaled(error_variance)[0]
    columns = list[Any]()
    if is_keyed(stated):
        for key, error in stated.items():
            columns += (parse_error(error) or EXACT).columns(key)
            columns += unwrapped(error)[1].columns
    elif np.ndim(np.array(stated, object)):
        columns += map(At, range(len(stated)))
    return columns + terms.references + special.references


def is_keyed(stated: Any) -> bool:
    """Whether it names its columns, as a dict or a pandas object does."""
    return isinstance(stated, Mapping) or hasattr(stated, "loc")


def _listed(columns: Any) -> list[Any]:
    if columns is None:
        return []
    return [columns] if np.isscalar(columns) else list(columns)


def unscaled(stated: Any) -> tuple[Any, float]:
    """Take the statement out of any ``ScaledError``, and give the product of their factors."""
    factor = 1.0
    while isinstance(stated, ScaledError):
        factor *= stated.factor
        stated = stated.error_variance
    return stated, factor


def resolve(
    table: Table, error_variance: Any, terms: StatedTerms, special: SpecialColumns
) -> ModelSpec:
    """Give every column of the table its role, and refuse parameters that conflict."""
    error_variance, factor = unscaled(error_variance)
    entries, matrix = stated_entries(table, error_variance)
    auxiliary = {table.header.position(c, "auxiliary") for c in _listed(special.auxiliary)}
    limits = (column for _, error in entries for column in unwrapped(error)[1].columns)
    auxiliary.update(table.header.position(column, "Censored") for column in limits)
    stated_bars = special.outcome_bars
    bars = stated_bars.with_columns(table) if stated_bars else None
    outcome = None if bars else _outcome(table, special)
    probability, entry, baseline, sets, subjects, offset, trials = (
        _single_column(table, special, parameter) for parameter in _SINGLE_COLUMNS
    )
    groups = baseline or sets
    for column in filter(None, (offset, trials)):
        table.numbers(column.positions[0])  # It refuses text and missing values by name.
        auxiliary.add(column.positions[0])
    reserved = [*auxiliary]
    for column in filter(None, (outcome, probability, entry)):
        reserved += column.positions
    if bars:
        reserved += {column.positions[0] for column in bars.columns}
    # One column may name both, as when each subject is compared only with itself.
    labels = {column.positions[0] for column in (groups, subjects) if column}
    reserved += labels

    # One error for all the columns applies only to those that have a coefficient.
    entries = [(c, e) for c, e in entries if not (isinstance(c, At) and c.position in reserved)]
    candidates = _predictors(table, entries, labels)
    predictors = tuple(p for p in candidates if set(reserved).isdisjoint(p.positions))
    exact = {p.positions[0]: p for p in candidates if p.error == EXACT}
    has_conflict = len(exact.keys() & reserved) < len(reserved)
    if has_conflict or not (predictors or special.has_intercept):
        raise _conflict(special)
    noisy = [predictor.positions[0] for predictor in predictors if predictor.noisy]
    if len(noisy) > MAX_NOISY_FOR_LASSO:
        raise ValueError(
            f"{len(noisy):,} columns are noisy; the limit is {MAX_NOISY}, or "
            f"{MAX_NOISY_FOR_LASSO:,} with an L1 penalty. Select fewer columns."
        )
    return ModelSpec(
        predictors,
        covariance=None if matrix is None else matrix[np.ix_(noisy, noisy)],
        factor=factor,
        formula=terms.resolve(table.header, predictors),
        auxiliary=tuple(exact[position] for position in sorted(auxiliary)),
        outcome=outcome,
        probability=probability,
        offset=sorted(auxiliary).index(offset.positions[0]) if offset else None,
        trials=sorted(auxiliary).index(trials.positions[0]) if trials else None,
        entry=entry,
        groups=groups,
        subjects=subjects,
        outcome_bars=bars.with_predictors(table.header, predictors) if bars else None,
    )


def _conflict(special: SpecialColumns) -> ValueError:
    given = {name: v for name, v in vars(special).items() if not isinstance(v, bool | None)}
    named = " and ".join(f"{name}={value!r}" for name, value in given.items())
    ending = "." if special.has_intercept else ", and must leave a predictor."
    return ValueError(f"{named} must name exact columns that have no other role{ending}")


def _outcome(table: Table, special: SpecialColumns) -> Predictor | None:
    """Read ``outcome_error``, which a pipeline may already have turned into a specification."""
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
            "the two-phase estimator, or the error bars of y: a variance, or PerRow('column of "
            f"variances'); got {stated!r}."
        )
    positions = tuple(table.header.position(column, "outcome_error") for column in error.gold)
    return Predictor("the outcome", positions, tuple(table.names[p] for p in positions), error)


def _single_column(table: Table, special: SpecialColumns, parameter: str) -> Predictor | None:
    if (column := getattr(special, parameter)) is None:
        return None
    if not isinstance(column, str | Integral | tuple):
        raise ValueError(
            f"{parameter} names the column of X that holds {_SINGLE_COLUMNS[parameter]}. Put it in "
            "one."
        )
    position = table.header.position(column, parameter)
    return Predictor(table.names[position], (position,), (table.names[position],))


def misclassification_error(name: str, kind: str, others: Iterable[Any]) -> ValueError:
    """Build the refusal of a variance for a category. ``others`` could have a variance."""
    example = next(iter(others), "column")
    return ValueError(
        f"Column {name!r} {kind}, yet is declared noisy. An error in a category is "
        "misclassification: state it as Misclassified or Validation. If it is exact, name only "
        f"the noisy columns, in a dict: error_variance={{{example!r}: variance}}."
    )


def stated_entries(table: Table, stated: Any) -> tuple[list[tuple[Any, Any]], Array | None]:
    """Turn any form of ``error_variance`` into (column, error) pairs, and any full matrix."""
    width = len(table.names)
    if (single := parse_error(stated)) and len(single.columns(0)) > 1:
        raise ValueError(
            f"Say which variable {stated!r} belongs to: error_variance={{'name': {stated!r}}}."
        )
    if hasattr(stated, "columns") and hasattr(stated, "loc"):
        # A labelled matrix is matched by name, whatever its order.
        if set(stated.index) != set(stated.columns):
            raise ValueError("error_variance needs the same labels on its rows and its columns.")
        positions = [table.header.position(label, "error_variance") for label in stated.columns]
        labelled = stated.loc[stated.columns]
        stated = np.zeros((width, width))
        stated[np.ix_(positions, positions)] = labelled
    elif is_keyed(stated):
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
    """Build the predictor of one entry of ``error_variance``."""
    inner, recording = unwrapped(stated)
    is_category = recording.is_plain or isinstance(inner, Misclassified)
    error = (as_category(table, key, inner) if is_category else None) or parse_error(stated)
    if error:
        error = error.bound(table.names[key.position] if isinstance(key, At) else key, table.header)
    columns = (error or EXACT).columns(key)
    positions = tuple(table.header.position(column, "error_variance") for column in columns)
    # A predictor of several columns, such as a set of replicates, may take a new name.
    named = isinstance(key, str) and key not in columns
    name = key if named else table.names[table.header.position(key, "error_variance")]
    if error is None:
        raise ValueError(
            f"The error variance of {name!r} is {stated!r}. Give a finite number that is not "
            "negative, a frozen SciPy distribution, or a Reliability, Replicates, PerRow, "
            "Validation, Reference, Berkson, Censored, Multiplicative or Misclassified."
        )
    labels = tuple(table.names[p] for p in positions)
    if isinstance(error, Misclassification):
        if not recording.is_plain:
            raise ValueError(
                f"{name!r} is a misclassified category, so it cannot be Censored or Multiplicative."
            )
        return Predictor(name, positions, labels, error, error.labels if error.dummies else None)
    if recording.is_censored and error.berkson:
        raise ValueError(
            f"{name!r} has a Berkson error, so its recorded value is taken as given and cannot be "
            "Censored. Under that error, selecting rows by the recorded value causes no bias: keep "
            "those within the limits, and state Berkson alone."
        )
    if not isinstance(stated, Restated):
        error = error.with_recording(name, recording)
    return Predictor(name, positions, labels, error, recording=recording)


def _predictors(
    table: Table, entries: list[tuple[Any, Any]], labels: set[int]
) -> tuple[Predictor, ...]:
    """Build the predictors in the table's order. A column with no stated error is exact.

    Text becomes a categorical predictor, except in the columns of group ``labels``.
    """
    stated = [_predictor(table, key, error) for key, error in entries]
    variance_columns = {p.positions[-1] for p in stated if p.error.has_bars}
    owners: dict[int, Predictor] = {}
    for predictor in (p for p in stated if p.noisy or isinstance(p.error, Validated)):
        # Several predictors may share one column of variances, but not a reading.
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
        is_single = len(predictor.positions) == 1 and not isinstance(predictor.error, Validated)
        if isinstance(column, Text) and column.levels and is_single and position not in labels:
            # A categorical of many numbers is taken as a quantity if it has an error variance.
            is_numeric = len(column.levels) > MOST_ORDINAL_LEVELS and not column.words
            if not (predictor.noisy and is_numeric):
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
    """Refuse text that has an error variance, or too many levels."""
    if predictor.noisy:
        if len(column.levels) - len(column.words) > MOST_ORDINAL_LEVELS:
            table.numbers(predictor.positions[0])  # It names the label that is in the way.
        numeric = (j for j, other in enumerate(table.columns) if not isinstance(other, Text))
        raise misclassification_error(predictor.name, "holds text", map(table.header.key, numeric))
    if len(column.levels) > MAX_LEVELS:
        raise ValueError(
            f"Text column {predictor.name!r} has {len(column.levels)} levels, such as "
            f"{column.levels[0]!r}; the limit is {MAX_LEVELS}. Drop it if it is an identifier, "
            "or name it in subjects= if a person has several rows. Convert it if it holds numbers, "
            "or merge its levels."
        )
