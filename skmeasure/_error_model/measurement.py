"""Combine each row's readings into one unbiased reading a variable, with its error covariance.

Less their shifts, a row's readings are W = Λ (X − centres) + U, with Cov(U) = Σ. Generalised least
squares estimates X with the error covariance (Λᵀ Σ⁻¹ Λ)⁻¹, and loses nothing if U is normal.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from .._input.error_specs import Role
from .._input.model_spec import ModelSpec
from .._input.readings import Readings
from .._model.copies import Copies, is_source
from .._numerics.batched import Array
from .completion import first_held, first_reading
from .misclassification.true_levels import TrueLevels
from .parameters import ErrorParameters
from .substudies.rows import Rows

MAX_ERROR_BYTES = 2**30
#: An error variance under this fraction of the true value's variance is only rounding.
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Measurements:
    """All that the methods see of the table, in the user's units. It has k noisy variables."""

    #: Shape (variables, rows), with the exact variables too.
    values: Array
    #: Shape (rows, k, k), or (1, k, k) if the rows share one: the classical errors' covariances.
    error: Array
    #: Shape (k,): the variances of the Berkson errors.
    berkson: Array
    #: Shape (k, rows): how many readings were combined into each value.
    counts: Array | None = None
    #: Shape (k, rows): where there is no reading at all. The value is then the variable's centre.
    missing: Array | None = None
    #: The possible true levels of what is misclassified; ``values`` has the recorded ones. They are
    #: large, so they are not computed until the size limits have been checked.
    true_levels: Callable[[], TrueLevels] | None = None
    offset: Array | None = None

    # The keys of these are positions among the noisy variables.
    #: The logarithms of the readings that have a multiplicative error, which ``error`` describes.
    logs: dict[int, Array] = field(default_factory=dict)
    #: Masks of the true zeros. Their logarithms are fillers, as those of missing readings are.
    zeros: dict[int, Array] = field(default_factory=dict)
    #: The limits of each censored variable's values or logarithms, with shape (2, rows).
    limits: dict[int, Array] = field(default_factory=dict)

    @property
    def unmeasured(self) -> Array | None:
        """Shape (k, rows): where a reading is missing or a true zero, if any is."""
        if not self.zeros:
            return self.missing
        result = np.zeros((len(self.berkson), self.values.shape[1]), bool)
        result[list(self.zeros)] = list(self.zeros.values())
        return result if self.missing is None else result | self.missing

    @property
    def is_one_reading(self) -> bool:
        """Whether the rows differ in nothing but the value of a single variable."""
        by_row = (self.counts, self.missing, self.true_levels, self.offset)
        is_plain = all(each is None for each in by_row) and not (self.logs or self.limits)
        return is_plain and len(self.values) == len(self.error) == 1

    def on_error_scale(self, spec: ModelSpec) -> Array:
        """Return ``values``, with the logarithms in place of the multiplicative readings."""
        if not self.logs:
            return self.values
        values = self.values.copy()
        values[[spec.noisy_variables[j] for j in self.logs]] = list(self.logs.values())
        return values

    def as_recorded(self, readings: Readings) -> "Measurements":
        """Put back whatever stood in for the censored readings, as an ordinary fit takes them."""
        if not self.limits:
            return self
        spec = readings.spec
        values = self.values.copy()
        logs = dict(self.logs)
        for j in self.limits:
            variable = spec.noisy_variables[j]
            means = np.ma.masked_invalid(readings.recorded[j].as_recorded).mean(axis=0)
            values[variable] = np.where(means.mask, values[variable], means)
            if j in logs:
                recorded = spec.noisy[j].recording.to_error_scale(values[variable])
                logs[j] = np.where(np.isfinite(recorded), recorded, logs[j])
        return replace(self, values=values, logs=logs, limits={})


def _differs_by_row(readings: Readings) -> bool:
    """Whether each row needs a separate error covariance."""
    return any(noisy.error.has_bars or noisy.error.has_substudy for noisy in readings.spec.noisy)


def refuse_large_covariances(readings: Readings) -> None:
    n_noisy = len(readings.spec.noisy)
    if _differs_by_row(readings) and 8 * len(readings) * n_noisy**2 > MAX_ERROR_BYTES:
        raise ValueError(
            f"Row-by-row errors for {n_noisy} noisy columns and {len(readings):,} rows would "
            f"pass the limit of {MAX_ERROR_BYTES / 2**30:.0f} GB. Use fewer rows or noisy columns."
        )


def measure(
    readings: Readings,
    parameters: ErrorParameters,
    y: Array | float | None = None,
    first_only: tuple[int, ...] = (),
) -> Measurements:
    """Apply the error model to the readings. Only a differential error needs ``Outcome.whole``, y.

    ``first_only`` lists the noisy variables whose later measurements are to be left out.
    """
    return Measurer(readings, y, first_only)(parameters)


@dataclass
class Measurer:
    """``measure`` for one table at many values of the parameters, as the sandwich needs it.

    Most of those values differ only in a shift, which leaves the readings' weights as they were.
    """

    readings: Readings
    y: Array | float | None
    first_only: tuple[int, ...]
    _combination: "_Combination | None" = None

    def __call__(self, parameters: ErrorParameters) -> Measurements:
        readings = self.readings
        spec = readings.spec
        noisy = spec.noisy_variables
        pairs = zip(spec.predictors, readings.columns, strict=True)
        first = [columns[:1] if predictor.noisy else columns for predictor, columns in pairs]
        values = np.vstack([np.empty((0, len(readings))), *first])
        error = parameters.stated[None]
        if _differs_by_row(readings):
            refuse_large_covariances(readings)
            error = np.repeat(error, len(readings), axis=0)
        for j, (predictor, columns) in enumerate(readings.noisy):
            if predictor.error.mean:
                values[noisy[j]] -= predictor.error.mean
            if predictor.error.has_bars:
                error[:, j, j] *= np.nan_to_num(columns[-1])
        counts = None
        if len(parameters.shifts):
            combination = self._combination_at(parameters)
            joint = combination.joint
            values[np.array(noisy)[joint]] = combination.values(parameters)
            error[:, joint[:, None], joint] = combination.covariances
            rows = combination.rows
            counts = np.array([rows.count(rows.layout.columns(j)) for j in range(len(noisy))])
        limits = {j: self._limits(j, values[noisy[j]], error, parameters) for j in readings.limits}
        if readings.copies:
            sources = readings.copies.noisy
            values[noisy] = np.take_along_axis(values[noisy], sources, 1)
            limits = {j: each[:, sources[j]] for j, each in limits.items()}
            error = _as_taken(error, sources)
        missing = np.isnan(values[noisy])
        if missing.any():
            values[noisy] = np.where(missing, parameters.centres[:, None], values[noisy])
            error = error * ~(missing.T[:, :, None] | missing.T[:, None])
        logs = {}
        for j, predictor in enumerate(spec.noisy):
            if predictor.recording.is_multiplicative:
                zeros = readings.zeros.get(j, np.False_)
                logs[j] = values[noisy[j]].copy()
                values[noisy[j]] = predictor.recording.from_error_scale(
                    np.where(zeros, -np.inf, logs[j])
                )
                missing[j] &= ~zeros
        true_levels = cache(partial(TrueLevels.of, readings, parameters, self.y))
        return Measurements(
            values,
            spec.factor * (error[:1] if (error == error[0]).all() else error),
            spec.factor * np.array([predictor.error.berkson for predictor in spec.noisy]),
            counts,
            missing if missing.any() else None,
            true_levels if parameters.matrices else None,
            readings.offset,
            logs,
            readings.zeros,
            limits,
        )

    def _limits(self, j: int, values: Array, error: Array, parameters: ErrorParameters) -> Array:
        """Carry the limits from the first reading to its values, which are linear in it."""
        readings = self.readings
        stated = readings.spec.noisy[j].error
        margins = readings.limits[j] - first_reading(readings, j)
        combination = self._combination
        if combination and j in combination.joint:
            first = combination.rows.layout.columns(j)[list(stated.present)]
            first = first[first_held(readings.noisy[j][1][: stated.n_limited_columns])]
            gains = combination.gains[:, np.searchsorted(combination.joint, j)]
            gains = gains[np.arange(len(readings)), np.searchsorted(combination.columns, first)]
            # A validated row has its true value, whatever its reading.
            is_true = (error[:, j, j] == 0) & stated.is_internal
            margins = np.sort(np.where(is_true, np.nan, gains) * margins, axis=0)
            # A bias by the outcome would make the limits depend on y. The narrowest serve all rows.
            outcome = list(combination.rows.layout.outcome)
            biases = parameters.shifts[:, outcome] @ combination.rows.design(parameters, outcome)
            extremes = np.array([biases.min(axis=1), biases.max(axis=1)])[:, first]
            own = biases[first, np.arange(len(readings))]
            margins += np.sort(gains * (own - extremes), axis=0)[::-1]
        limits = values + margins
        return np.where(np.isnan(limits), [[-np.inf], [np.inf]], limits)

    def _combination_at(self, parameters: ErrorParameters) -> "_Combination":
        last = self._combination
        if last and last.serves(parameters):
            return last
        y = parameters.mean_outcome if self.y is None else self.readings.outcome_of_readings(self.y)
        rows = Rows.of(self.readings, y)
        # A mean of readings has no one limit, so the later ones serve only the error model.
        censored = [j for j in self.readings.limits if not rows.layout.noisy[j].error.is_internal]
        for j in (*self.first_only, *censored):
            columns = rows.layout.columns(j)
            is_later = np.isfinite(rows.values[columns]).cumsum(axis=0) > 1
            rows.values[columns] = np.where(is_later, np.nan, rows.values[columns])
        self._combination = _Combination(rows, parameters, self.readings.copies)
        return self._combination


def _as_taken(error: Array, sources: Array) -> Array:
    """Give each copy the error variance of its source. Errors from different rows are independent.

    ``error`` has shape (rows or 1, k, k), and ``sources`` has shape (k, rows).
    """
    k = len(sources)
    if len(error) == 1 and not error[0][~np.eye(k, dtype=bool)].any():
        return error
    rows = sources.T[:, :, None]
    at_source = error if len(error) == 1 else error[rows, np.arange(k)[:, None], np.arange(k)]
    return np.asarray(at_source * (rows == rows.mT))


class _Combination:
    """Each row's weights for its readings, which do not depend on the shifts."""

    def __init__(self, rows: Rows, parameters: ErrorParameters, copies: Copies | None) -> None:
        self.rows = rows
        self.parameters = parameters
        layout = rows.layout
        studied = np.isin(layout.variables, list(layout.studied))
        #: The variables that the sub-studies involve, and the columns that measure them.
        self.joint = joint = np.flatnonzero(parameters.loadings[studied].any(axis=0))
        self.columns = columns = np.flatnonzero(np.isin(layout.variables, joint) & parameters.used)
        variables = layout.variables[columns]
        measures = variables[:, None] == joint  # (columns, joint)

        # Put every column in SDs of its variable's true value.
        scales = parameters.scales[joint]
        own_scales = parameters.scales[variables, None]
        units = np.abs(parameters.loadings[columns, variables, None]) * own_scales
        loadings = parameters.loadings[np.ix_(columns, joint)] * scales / units
        slopes = rows.slopes(parameters, columns) * own_scales / units
        observed = np.isfinite(rows.values[columns])
        sds = np.where(observed, np.sqrt(rows.variances(parameters, columns)) / units, -1.0)

        # Rows with the same gaps, variances and slopes share a system. A scalar key sorts fastest.
        is_new = np.ones((0, len(rows))) if copies is None else is_source(copies.noisy[variables])
        keys = sum(row * np.log(2.0 + j) for j, row in enumerate([*sds, *slopes, *is_new]))
        _, examples, patterns = np.unique(keys, return_index=True, return_inverse=True)
        held = observed[:, examples].T  # (patterns, columns)
        unmeasured = ~(held @ measures)  # (patterns, joint)
        sds = np.maximum(sds[:, examples].T, 0)
        errors = sds[:, :, None] * sds[:, None] * parameters.correlations[np.ix_(columns, columns)]
        if copies:
            # A new reading's error is independent of that of one carried forward beside it.
            errors *= np.equal(is_new.T[examples, :, None], is_new.T[examples, None])
        slopes = np.broadcast_to(slopes, observed.shape)[:, examples].T  # (patterns, columns)
        by_pattern = np.where(measures, slopes[:, :, None], loadings)
        gains, covariances = _least_squares(errors, by_pattern, held, unmeasured)

        #: Their shapes are (rows, joint, columns) and (rows, joint, joint), in the user's units.
        self.gains = (gains * scales[:, None] / units.T)[patterns]
        self.covariances = (covariances * np.outer(scales, scales))[patterns]
        # A reading whose bias depends on another variable says little without a reading of that
        # one.
        needs = measures.T @ (loadings != 0)  # (joint, joint)
        self.unknown = (unmeasured @ needs.T)[patterns].T

    def serves(self, parameters: ErrorParameters) -> bool:
        arrays = ("stated", "loadings", "modifiers", "log_variances", "correlations")
        return all(getattr(parameters, name) is getattr(self.parameters, name) for name in arrays)

    def values(self, parameters: ErrorParameters) -> Array:
        """Return the combined readings, with shape (joint, rows) and NaN where there is none."""
        rows = self.rows
        layout = rows.layout
        centred = np.nan_to_num(rows.centred(parameters, self.columns))
        values = parameters.centres[self.joint, None] + np.einsum("nkm,mn->kn", self.gains, centred)
        values[self.unknown] = np.nan
        for column in self.columns[layout.roles[self.columns] == Role.TRUE]:
            known = np.isfinite(rows.values[column])
            place = np.searchsorted(self.joint, layout.variables[column])
            values[place, known] = rows.values[column, known]
        return values


def _least_squares(
    errors: Array, loadings: Array, held: Array, unmeasured: Array
) -> tuple[Array, Array]:
    """Return, for each pattern, the weights of the readings and the covariance of the estimate.

    Both are blocks of the inverse of [[Σ, Λ], [Λᵀ, 0]]. That exists even where Σ is singular, as it
    is in a row with a true value.
    """
    _, m, k = loadings.shape
    system = np.zeros((len(held), m + k, m + k))
    system[:, :m, :m] = errors
    system[:, :m, m:] = held[:, :, None] * loadings
    system[:, m:, :m] = system[:, :m, m:].mT
    # A missing column, or a variable that no column measures, would leave a row of zeros.
    diagonal = np.arange(m + k)
    system[:, diagonal, diagonal] += np.hstack([~held + _ROUNDING / 100, -1.0 * unmeasured])
    inverse = np.linalg.inv(system)[:, m:]
    covariances = -inverse[:, :, m:]
    symmetric = np.where(np.abs(covariances) > _ROUNDING, covariances + covariances.mT, 0) / 2
    return inverse[:, :, :m], symmetric
