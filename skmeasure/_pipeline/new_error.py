"""Carry the error of new readings from a pipeline's raw columns to those of its model.

The steps get the training columns as before. What the new error adds to them, such as a column of
variances, goes round the steps.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from scipy import sparse

from .._error_model.parameters import ErrorParameters
from .._inference.new_error import stated_covariance
from .._input.column import as_array
from .._input.error_specs import KnownReliability, KnownVariance, NoError, RowVariances
from .._input.header import Header
from .._input.new_error import NewError, with_columns
from .._input.recording import Restated
from .._input.table import PipelineTable, Table, read_table
from .._input.validated import Misclassification
from .._numerics.batched import Array
from .translation import Translation


class Bypass(NamedTuple):
    """A column of the model's table that is intercept + slope × a raw column."""

    position: int
    intercept: float = 0.0
    slope: float = 1.0


@dataclass(frozen=True)
class RawError:
    """The error of a pipeline's new rows, and how those rows reach its model."""

    translation: Translation
    #: The raw training columns.
    trained: Header
    #: The raw columns of new rows, and their predictors.
    raw: NewError
    #: Only where the steps mix noisy columns: the raw errors' covariance, and the readings' SDs.
    parameters: ErrorParameters | None = None
    #: The error covariance that has replaced the one in ``parameters``, if any.
    covariance: Array | None = None
    #: By name in the model's table.
    bypasses: dict[str, Bypass] = field(default_factory=dict)

    def restated(self, stated: Any, model: NewError) -> tuple[Self, NewError]:
        """Read a statement about the raw columns, and restate it for the model's."""
        dropped = [p for p, route in self.translation.routes.items() if not route.outputs]
        kept = {p for r in self.translation.rescaled.values() for p in r.predictor.positions}
        result = replace(self, raw=self.raw.restated(stated, set(dropped) - kept))
        return result._mixed(model) if self.translation.mixed else result._rescaled(model)

    def _rescaled(self, model: NewError) -> tuple[Self, NewError]:
        bypasses = dict(self.bypasses)
        entries = list[tuple[Any, Any]]()
        positions, slopes = [], []
        for j in self.raw.changed:
            predictor = self.raw.spec.predictors[j]
            rescaled = self.translation.rescaled[j]
            name = self.translation.names[rescaled.output]
            positions.append(model.header.position(name, "with_error"))
            slopes.append(rescaled.error_scaling[1])
            if isinstance(predictor.error, Misclassification):
                entries.append((name, predictor.error))
                continue
            bypasses[name] = Bypass(predictor.positions[0], rescaled.intercept, rescaled.slope)
            labels = [name, f"{name} (variance)"]
            if isinstance(predictor.error, RowVariances):
                bypasses[labels[1]] = Bypass(predictor.positions[1], slope=slopes[-1] ** 2)
            for column in predictor.recording.columns:
                bypasses[column] = Bypass(self.raw.header.position(column, "Censored"))
            error = predictor.error.restated(*rescaled.error_scaling, labels)
            recording = predictor.recording.rescaled(rescaled.intercept, rescaled.slope)
            entries.append((name, Restated(error, recording)))
        matrix = None
        if self.raw.covariance is not None:
            matrix = np.zeros((len(model.header), len(model.header)))
            matrix[np.ix_(positions, positions)] = self.raw.covariance * np.outer(slopes, slopes)
        return replace(self, bypasses=bypasses), model.with_entries(entries, matrix)

    def _mixed(self, model: NewError) -> tuple[Self, NewError]:
        """Give the outputs the error covariance J Σ Jᵀ."""
        assert self.parameters
        spec = self.raw.spec
        fitted = self.parameters.stated
        variances = self.parameters.scales**2 - spec.factor * np.diag(fitted)
        true_variances = {}
        for j in self.raw.changed:
            predictor = spec.predictors[j]
            is_variance = isinstance(predictor.error, KnownVariance | KnownReliability | NoError)
            if not (is_variance and predictor.recording.is_plain):
                raise ValueError(
                    f"A step mixes or copies the noisy column {self.translation.mixed[0].name!r}, "
                    f"so the new error of {predictor.name!r} must be a variance, a covariance "
                    "matrix or a Reliability. For another, fit a pipeline of scalers only."
                )
            true_variances[j] = variances[spec.places[predictor.name]]
        current = fitted if self.covariance is None else self.covariance
        covariance = stated_covariance(self.raw, current, true_variances)
        selection = np.equal.outer(np.array(model.header.names), np.array(self.translation.names))
        jacobian = selection @ self.translation.jacobian()
        matrix = spec.factor * jacobian @ covariance @ jacobian.T
        entries = [(p.name, matrix[p.positions[0], p.positions[0]]) for p in model.spec.noisy]
        return replace(self, covariance=covariance), model.with_entries(entries, matrix)

    def split(self, X: Any, sample_weight: Any) -> tuple[Any, Table]:
        """Give new rows in the training columns, for the steps, and the table of all of theirs."""
        header = self.raw.header
        spec = self.raw.spec
        width = len(self.trained)
        routes = self.translation.routes
        needed = {p for column in (*spec.noisy, *spec.auxiliary) for p in column.positions}
        needed.update(bypass.position for bypass in self.bypasses.values())
        dropped = {p for p, route in routes.items() if not route.outputs} - needed
        # A frame may also lack a column that the steps drop.
        is_labelled = bool(header.labels) and hasattr(X, "columns")
        X = with_columns(X, header, sorted({*spec.optional, *(dropped if is_labelled else ())}))
        table = read_table(X, sample_weight, lenient=True, labels=spec.labels)
        if len(table.header) != len(header):
            raise ValueError(
                f"X has {len(table.header)} columns, but the new error needs {len(header)}: those "
                "of the fit, and then any that it names."
            )
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            rows = X.tocsr() if sparse.issparse(X) else as_array(X)
            return rows[:, :width], table
        frame = frame[:, :width]
        if self.trained.labels:
            frame = frame.rename(dict(zip(frame.columns, self.trained.labels, strict=True)))
        return frame.to_native(), table

    def completed(self, table: PipelineTable, raw: Table) -> PipelineTable:
        """Put the columns that go round the steps in the model's table."""
        columns = dict(zip(table.names, table.columns, strict=True))
        for name, (position, intercept, slope) in self.bypasses.items():
            columns[name] = intercept + slope * raw.numbers(position, gaps=True)
        names = tuple(columns)
        return replace(table, header=Header(names, names), columns=tuple(columns.values()))
