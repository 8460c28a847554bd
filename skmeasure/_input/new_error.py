"""Match the error of new readings, as ``with_error`` takes it, to the predictors of a fit.

The new rows have the training columns, and then any that the new error names. A column that served
only a replaced error, such as a second replicate, stays in the header but need not be given.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np

from .._numerics.batched import Array
from .._text import listing
from ..error_statements import Reliability, ScaledError, Validation
from ..misclassified import Misclassified
from .error_specs import (
    EXACT,
    BerksonError,
    ErrorSpec,
    KnownDistribution,
    KnownReliability,
    NoError,
    RowVariances,
    Substudy,
    parse_error,
)
from .header import At, Header
from .levels import with_levels
from .model_spec import ModelSpec
from .predictor import Predictor
from .recording import Restated, unwrapped
from .resolve import stated_entries
from .table import Table, with_gaps
from .validated import Misclassification

#: A Berkson variance that stands for none. With zero, the variable would count as exact.
_NO_SCATTER = 1e-100
_NEGLIGIBLE = "Reliability(0.999999)"


@dataclass(frozen=True)
class NewError:
    """The predictors and the columns of new rows."""

    spec: ModelSpec
    header: Header
    #: The positions, in ``spec.predictors``, of those whose error is replaced.
    changed: tuple[int, ...] = ()
    #: Shape (changed, changed): the covariance of their errors, if a matrix stated it.
    covariance: Array | None = None

    def restated(self, stated: Any, ignored: Collection[int] = ()) -> Self:
        """Read a statement in any form that ``fit`` takes. ``ignored`` columns reach no model."""
        if isinstance(stated, ScaledError):
            raise ValueError("with_error does not take ScaledError. State the scaled variances.")
        entries, matrix = stated_entries(_without_rows(self.header), stated)
        if hasattr(stated, "columns") and hasattr(stated, "loc"):
            # As with a dict, a column that a labelled matrix leaves out keeps its error.
            listed = {self.header.position(label, "with_error") for label in stated.columns}
            entries = [entry for entry in entries if entry[0].position in listed]
        return self.with_entries(entries, matrix, ignored)

    def with_entries(
        self, entries: list[tuple[Any, Any]], matrix: Array | None, ignored: Collection[int] = ()
    ) -> Self:
        """Replace the errors of some columns. Any matrix has a row for each column of X."""
        predictors = list(self.spec.predictors)
        header = self.header
        changed = list[int]()
        for j, key, position, stated in self._located(entries):
            old = predictors[j]
            if j in changed:
                raise ValueError(f"with_error names {old.name!r} twice. Give it one error.")
            if position in ignored or _is_unchanged(old, key, stated, header):
                continue
            if key == old.name and header.labels and header.find(key) is None:
                header = _renamed(header, position, key)
            predictors[j], header = _with_statement(old, position, stated, header)
            changed.append(j)
        covariance = None
        if matrix is not None:
            positions = [predictors[j].positions[0] for j in changed]
            covariance = matrix[np.ix_(positions, positions)]
        spec = _with_unused(replace(self.spec, predictors=tuple(predictors)), self.spec, header)
        return type(self)(spec, header, tuple(changed), covariance)

    def _located(self, entries: list[tuple[Any, Any]]) -> Iterator[tuple[int, Any, int, Any]]:
        """Put before each statement its predictor, its key and the position of its reading."""
        predictors = self.spec.predictors
        names = {predictor.name: j for j, predictor in enumerate(predictors)}
        firsts = {predictor.positions[0]: j for j, predictor in enumerate(predictors)}
        owners = {p: j for j, predictor in enumerate(predictors) for p in predictor.readings}
        for key, stated in entries:
            if isinstance(key, At):
                # One error for all the columns applies only to those that have a coefficient.
                if key.position in firsts:
                    yield firsts[key.position], key, key.position, stated
            elif key in names:
                yield names[key], key, predictors[names[key]].positions[0], stated
            elif (position := self.header.position(key, "with_error")) in owners:
                yield owners[position], key, position, stated
            else:
                raise ValueError(f"with_error names {key!r}, which has no coefficient. Omit it.")

    @property
    def descriptions(self) -> dict[str, str]:
        """By predictor, each replaced error in words."""
        changed = (self.spec.predictors[j] for j in self.changed)
        is_correlated = self.covariance is not None and np.triu(self.covariance, 1).any()
        ending = ", from a covariance matrix" if is_correlated else ""
        return {predictor.name: _describe(predictor) + ending for predictor in changed}


def error_variance(error: ErrorSpec, true_variance: float) -> float:
    """Give a classical error's variance. A reliability is that of the new readings."""
    if not isinstance(error, KnownReliability):
        return error.variance
    return max(true_variance, 0) * (1 / error.reliability.value - 1)


def with_columns(X: Any, header: Header, optional: list[int]) -> Any:
    """Give X the header's columns, with NaN in the ``optional`` ones that it lacks.

    A frame is matched by label, as the user never chose a place for the columns that were added.
    """
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and header.labels:
        positions = {label: j for j, label in enumerate(frame.columns)}
        needed = (label for p, label in enumerate(header.labels) if p not in optional)
        if missing := [label for label in needed if label not in positions]:
            raise ValueError(
                f"X lacks {listing(missing)}, which this model reads. Add the columns."
            )
        X = frame[
            :, [positions[label] for label in header.labels if label in positions]
        ].to_native()
    return with_gaps(X, header, optional)


def _was_exact(name: str, negligible: str = _NEGLIGIBLE) -> ValueError:
    return ValueError(
        f"The fit took {name!r} as exact, so it has no distribution of its true values to average "
        f"over. If the new readings are noisy, fit with {negligible} as that column's error, which "
        "leaves the coefficients as they are. If they are exact, name only the noisy columns, in a "
        "dict."
    )


def _without_rows(header: Header) -> Table:
    return Table(header, tuple(np.zeros(0) for _ in header.names))


def _is_unchanged(old: Predictor, key: Any, stated: Any, header: Header) -> bool:
    """Whether it repeats the fit's sub-study, or leaves an exact column exact."""
    inner, recording = unwrapped(stated)
    error = parse_error(stated)
    if old.error == EXACT:
        return error is not None and not error.noisy
    if isinstance(old.error, Misclassification):
        is_validated = isinstance(inner, Validation) and inner.data is None
        return is_validated and old.error.gold == (inner.column,)
    if not (isinstance(error, Substudy) and isinstance(old.error, Substudy)):
        return False
    is_alike = error.roles == old.error.roles and recording == old.recording
    is_in_table = error.data is None and old.error.outside is None
    return is_alike and is_in_table and old.positions == _positions(error.columns(key), header)


def _positions(columns: Any, header: Header) -> tuple[int | None, ...]:
    is_array = header.labels is None
    return tuple(
        int(c) if is_array and isinstance(c, Integral) else header.find(c) for c in columns
    )


def _with_statement(
    old: Predictor, position: int, stated: Any, header: Header
) -> tuple[Predictor, Header]:
    """Give the predictor under its new error, and the header with any columns that it adds."""
    name = old.name
    inner, recording = unwrapped(stated)
    error = parse_error(stated)
    if isinstance(error, Substudy):
        raise ValueError(
            f"with_error sees no rows, so it cannot estimate the error of {name!r} from "
            f"{type(inner).__name__}. State the variance of the one column that new rows will "
            "hold. That of a mean of k replicates is one reading's over k."
        )
    if isinstance(old.error, Misclassification) or isinstance(inner, Misclassified):
        category = _misclassification(old, stated, error)
        label = header.names[position]
        return replace(old, positions=(position,), labels=(label,), error=category), header
    if error is None:
        raise ValueError(
            f"The new error of {name!r} is {stated!r}. Give a finite variance that is not "
            "negative, a frozen SciPy distribution, or a Reliability, PerRow, Berkson, Censored, "
            "Multiplicative or Misclassified."
        )
    if not old.noisy:
        raise _was_exact(name)
    error = error.bound(name, header)
    if error.noisy:
        _refuse_other_kind(old, error, recording.is_multiplicative, recording.is_censored)
    else:
        error = BerksonError(_NO_SCATTER) if old.error.berkson else NoError()
    if not isinstance(stated, Restated):
        recording = replace(old.recording, below=recording.below, above=recording.above)
    positions = [position]
    if isinstance(error, RowVariances):
        header, of_bars = _with_column(header, error.column, "PerRow")
        positions.append(of_bars)
    for column in recording.columns:
        header, _ = _with_column(header, column, "Censored")
    labels = tuple(header.names[p] for p in positions)
    return Predictor(name, tuple(positions), labels, error, recording=recording), header


def _misclassification(old: Predictor, stated: Any, error: ErrorSpec | None) -> Misclassification:
    if isinstance(stated, Misclassification):
        return stated
    if not isinstance(old.error, Misclassification):
        if old.noisy:
            raise ValueError(f"The fit took {old.name!r} as a quantity. State a variance for it.")
        raise _was_exact(old.name, "a Misclassified without errors")
    labels = old.error.labels
    if error is not None and not error.noisy:
        return Misclassification(
            labels=labels, dummies=old.error.dummies, matrix=np.eye(len(labels))
        )
    if not isinstance(stated, Misclassified):
        raise ValueError(
            f"The fit took {old.name!r} as a misclassified category. State its new error as "
            "Misclassified, or as 0, or leave it out of a dict to keep the fit's."
        )
    if stated.is_differential:
        raise ValueError(
            f"The figures of {old.name!r} differ by the outcome, which with_error does not take. "
            "State one sensitivity and one specificity."
        )
    return with_levels(Misclassification(stated=stated), repr(old.name), labels, old.error.dummies)


def _refuse_other_kind(
    old: Predictor, error: ErrorSpec, is_multiplicative: bool, is_censored: bool
) -> None:
    """Refuse an error that needs another distribution of the true values than the fit has."""
    name = old.name
    if old.error.berkson and (is_censored or is_multiplicative != old.recording.is_multiplicative):
        raise ValueError(f"The fit gave {name!r} a Berkson error. Change only its variance.")
    if bool(error.berkson) != bool(old.error.berkson):
        raise ValueError(
            f"One error of {name!r} is Berkson and the other classical, and the fit has the "
            "distribution of the true values only for its own kind. State that kind, or fit a "
            "model to readings of the new kind."
        )
    is_exact = isinstance(error, NoError)
    if old.recording.is_multiplicative and not (is_multiplicative or is_exact):
        raise ValueError(
            f"The fit has the distribution of the logarithm of {name!r}, so the new error must be "
            "Multiplicative too. Wrap it so, with the variance of the logarithm."
        )
    if is_multiplicative and not old.recording.is_multiplicative:
        raise ValueError(
            f"A multiplicative error needs the distribution of the logarithm of {name!r}, which "
            "the fit does not have. Fit with a Multiplicative error, such as "
            f"Multiplicative({_NEGLIGIBLE}) for true values."
        )


def _renamed(header: Header, position: int, label: str) -> Header:
    assert header.labels
    names = (*header.names[:position], label, *header.names[position + 1 :])
    return Header(names, (*header.labels[:position], label, *header.labels[position + 1 :]))


def _with_column(header: Header, column: Any, parameter: str) -> tuple[Header, int]:
    """Find a column, or append it. In an array, a new one has the next position."""
    width = len(header)
    if header.labels is None and column == width:
        return Header((*header.names, f"x{width}")), width
    is_new = isinstance(column, str) or column == width
    if header.labels and is_new and header.find(column) is None:
        return Header((*header.names, str(column)), (*header.labels, column)), width
    return header, header.position(column, parameter)


def _with_unused(spec: ModelSpec, fitted: ModelSpec, header: Header) -> ModelSpec:
    """Mark the columns that nothing reads any more, and refuse one that has two roles."""
    readings = {position for predictor in spec.predictors for position in predictor.readings}
    limits = {header.position(c, "Censored") for p in spec.noisy for c in p.recording.columns}
    bars = {predictor.positions[-1] for predictor in spec.noisy if predictor.error.has_bars}
    if shared := readings & (bars | limits):
        raise ValueError(
            f"with_error uses column {header.names[min(shared)]!r} twice. Give it one role."
        )
    errors = [predictor.error for predictor in (*spec.noisy, *spec.validated_predictors.values())]
    has_estimated_matrix = any(
        isinstance(e, Misclassification) and e.matrix is None for e in errors
    )
    if not (has_estimated_matrix or any(error.has_substudy for error in errors)):
        # Only an estimated error depends on the auxiliary columns.
        kept = [j for j in (fitted.offset, fitted.trials) if j is not None]
        offset, trials = (j if j is None else kept.index(j) for j in (fitted.offset, fitted.trials))
        auxiliary = tuple(fitted.auxiliary[j] for j in kept)
        spec = replace(spec, auxiliary=auxiliary, offset=offset, trials=trials)
    used = readings | bars | limits | {p for column in spec.special for p in column.positions}
    return replace(spec, unused=tuple(p for p in range(len(header)) if p not in used))


def _describe(predictor: Predictor) -> str:
    error = predictor.error
    recording = predictor.recording
    match error:
        case Misclassification():
            return "no error" if error.stated is None else "the stated misclassification"
        case KnownReliability(Reliability(value=reliability)):
            text = f"reliability {reliability:g}"
        case RowVariances():
            text = f"the variances in {predictor.labels[1]!r}"
        case KnownDistribution():
            text = f"a {error.distribution.dist.name} distribution of variance {error.variance:g}"
        case BerksonError() if error.scatter > _NO_SCATTER:
            text = f"Berkson variance {error.scatter:g}"
        case _:
            text = f"variance {error.variance:g}" if error.variance else "no error"
    if recording.is_multiplicative and text != "no error":
        text += " on the log scale"
    if predictor.labels[0] != predictor.name:
        text += f", read from {predictor.labels[0]!r}"
    limits = {"below": recording.below, "above": recording.above}
    return text + "".join(f", censored {side} {v!r}" for side, v in limits.items() if v is not None)
