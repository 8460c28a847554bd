"""Turn measured rows into the standardised blocks that the methods take."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._decision import Decision
from .._error_model.measurement import Measurements
from .._error_model.parameters import HETEROSCEDASTIC_RANGE, ErrorParameters
from .._input.model_spec import ModelSpec
from .._model.block import Block, LatentClasses, no_limits, rows_in_block
from .._model.comparisons import Comparisons
from .._model.covariate_products import ProductRegressor
from .._model.error_bars import BarRegressor, examine_error_bars
from .._model.error_curve import ErrorCurve
from .._model.family import Family, Y
from .._model.layout import CoefficientLayout
from .._model.measurement_model import MISSING_READING_VARIANCE, MeasurementModel
from .._model.model import Model
from .._model.outcome import Outcome
from .._model.penalty import Penalty
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array
from .tapers import LEAST_WIDTH
from .terms import Terms


@dataclass(frozen=True)
class DesignBuilder:
    """All that is needed to read new rows as the training rows were read.

    A ``variable`` is a position among all the variables, and ``j`` one among a block's readings.
    """

    spec: ModelSpec
    parameters: ErrorParameters
    terms: Terms
    family: Family
    #: The regressors that come from error bars, each with its variable.
    bars: tuple[tuple[int, BarRegressor], ...] = ()
    #: By variable, where the error bars were computed from the readings.
    error_curves: dict[int, ErrorCurve] = field(default_factory=dict)
    #: Whether the blocks have latent classes, as they do if misclassification is corrected.
    has_states: bool = False
    #: The training offset's mean, SD, minimum and maximum, if there is an offset.
    offset: tuple[float, ...] = ()
    #: The squares and products of exact terms that were selected for X's mean.
    products: tuple[ProductRegressor, ...] = ()
    #: As in ``Model``.
    variance_regressors: dict[int, Array] = field(default_factory=dict)
    #: The variables whose true zeros may predict the other noisy variables.
    zero_regressors: tuple[int, ...] = ()
    #: By censored variable: the standardised widths of its taper, at its lower and upper limits.
    taper_widths: dict[int, Array] = field(default_factory=dict)
    #: As in ``Outcome``. ``family`` is then the link of each comparison.
    comparisons: Comparisons | None = None

    @cached_property
    def layout(self) -> CoefficientLayout:
        n_terms = len(self.terms.products)
        if self.comparisons is None:
            return CoefficientLayout.single(n_terms)
        return self.comparisons.layout(n_terms)

    def steepest(self, coef: Array) -> Array:
        """Give the terms' coefficients in the comparison that needs the finest quadrature."""
        if self.comparisons is None:
            return coef
        return self.comparisons.steepest(coef[self.layout.positions], self.terms.function_of)

    @property
    def class_weight_shift(self) -> Array:
        """What any class weights add to the standardised coefficients."""
        shift = np.zeros(len(self.layout.term_of))
        if self.comparisons and self.comparisons.class_weights is not None:
            shift[self.layout.positions[:, 0]] = self.comparisons.intercept_shifts()
        return shift

    @property
    def corrects(self) -> bool:
        return bool(self.terms.corrected) or self.has_states

    @cached_property
    def noisy_indices(self) -> Array:
        """For each of a block's readings, its position in ``spec.noisy``."""
        return np.searchsorted(self.spec.noisy_variables, self.terms.noisy).astype(int)

    @property
    def _exact_names(self) -> list[str]:
        return [self.terms.names[term] for term in np.flatnonzero(self.terms.function_of == 0)]

    @property
    def product_names(self) -> list[str]:
        names = self._exact_names
        pairs = (product.pair for product in self.products)
        return [f"{names[a]}^2" if a == b else f"{names[a]}:{names[b]}" for a, b in pairs]

    @cached_property
    def model(self) -> Model:
        terms = self.terms
        measurement = self._measurement_model()
        names = self._exact_names
        names += [f"error bars of {terms.variables[variable]}" for variable, _ in self.bars]
        if self.offset:
            names.append("offset")
        names += self.product_names
        names += [f"{terms.variables[variable]} = 0" for variable in self.zero_regressors]
        names += [terms.variables[terms.noisy[j]] for j in np.flatnonzero(measurement.berkson)]
        return Model(
            self.family,
            terms.basis,
            terms.function_of,
            measurement,
            tuple(names),
            self.variance_regressors,
        )

    def _measurement_model(self) -> MeasurementModel:
        terms = self.terms
        errors = [predictor.error for predictor in self.spec.noisy]
        berkson = self.spec.factor * np.array([errors[i].berkson for i in self.noisy_indices])
        curves = {terms.noisy.index(variable): c for variable, c in self.error_curves.items()}
        mixtures = self.parameters.distributions
        distributions = {}
        for j, index in enumerate(self.noisy_indices):
            if index in self.parameters.heteroscedastic:
                curves[j] = self._heteroscedastic_curve(terms.noisy[j], index)
            if index in mixtures:
                distributions[j] = mixtures[index]
        n_exact = int(np.sum(terms.function_of == 0))
        widths = [
            self.taper_widths.get(variable, np.full(2, LEAST_WIDTH)) for variable in terms.noisy
        ]
        return MeasurementModel(
            berkson / terms.reading_scale[terms.noisy] ** 2,
            curves,
            distributions,
            bars=tuple(range(n_exact, n_exact + len(self.bars))),
            error_may_rise=any(error.has_bars or error.is_internal for error in errors),
            multiplicative=tuple(j for j, v in enumerate(terms.noisy) if v in terms.multiplicative),
            censored=tuple(j for j, v in enumerate(terms.noisy) if v in terms.censored),
            taper_widths=np.reshape(widths, (-1, 2)).T[:, :, None],
        )

    def _heteroscedastic_curve(self, variable: int, index: int) -> ErrorCurve:
        """Tabulate the error curve that a sub-study estimated."""
        parameters = self.parameters
        in_sds = np.linspace(*HETEROSCEDASTIC_RANGE, 50)
        true = parameters.centres[index] + parameters.scales[index] * in_sds
        knots = (true - self.terms.reading_centre[variable]) / self.terms.reading_scale[variable]
        # The log SD has half the log variance's slope, and the SD is about half the readings'.
        slope = abs(parameters.log_variance_slope[index]) / 4
        return ErrorCurve(knots, np.sqrt(parameters.variance_multiplier(index, true)), slope)

    def block(
        self,
        measured: Measurements,
        rows: Array,
        weights: Array,
        y: Y = np.nan,
        like: Block | None = None,
    ) -> Block:
        """``like`` holds these rows under other error parameters, and lends its exact terms."""
        terms = self.terms
        indices = self.noisy_indices
        measurement = self.model.measurement
        centre = terms.reading_centre[terms.noisy, None]
        scale = terms.reading_scale[terms.noisy]
        readings = measured.on_error_scale(self.spec)[terms.noisy].take(rows, axis=1)
        readings = (readings - centre) / scale[:, None]
        if like and not set(self.spec.noisy_variables) <= set(terms.corrected):
            like = None  # A reading that is not corrected is among the exact terms.
        if like:
            factors = like.factors
        else:
            factors = self._factors(measured.values.take(rows, axis=1), self._zeros(measured, rows))
        error = batched.select(measured.error, rows)[:, indices[:, None], indices]
        error = error / np.outer(scale, scale)

        offset = None if measured.offset is None else measured.offset[rows] / self.family.scale
        if like and not (self.bars or measurement.berkson.any()):
            regressors = like.regressors
        else:
            regressors = self._regressors(measured, rows, factors, readings, error)

        missing = None if measured.unmeasured is None else measured.unmeasured[indices][:, rows]
        if self.error_curves or missing is not None:
            error = self._modelled_error(error, readings, missing)
        counts = None
        if measurement.distributions:
            counts = np.ones(readings.shape, int)
            if measured.counts is not None:
                counts = measured.counts[indices][:, rows]
        limits = None
        if measurement.censored:
            limits = no_limits(readings)
            for j in measurement.censored:
                if indices[j] in measured.limits:
                    limits[:, j] = (measured.limits[indices[j]][:, rows] - centre[j]) / scale[j]
        block = Block(
            y,
            rows,
            weights,
            readings,
            error,
            factors,
            regressors,
            counts,
            None,
            offset,
            limits,
        )
        return replace(block, states=self._states(measured, block)) if self.has_states else block

    def _regressors(
        self, measured: Measurements, rows: Array, factors: Array, readings: Array, error: Array
    ) -> Array:
        """Stack what predicts X, in the order that ``Block`` gives."""
        regressors = [factors[self.terms.function_of == 0]]
        regressors += [bar(self._stated_bars(error, v, len(rows))) for v, bar in self.bars]
        if measured.offset is not None:
            regressors.append(self._offset_regressor(measured.offset[rows]))
        regressors += [product(regressors[0]) for product in self.products]
        zeros = self._zeros(measured, rows)
        regressors += [
            zeros.get(variable, np.zeros(len(rows))) for variable in self.zero_regressors
        ]
        regressors.append(readings[self.model.measurement.berkson > 0])
        regressors = [each for each in regressors if each.size]
        return regressors[0] if len(regressors) == 1 else np.vstack(regressors)

    def _zeros(self, measured: Measurements, rows: Array) -> dict[int, Array]:
        """Return the masks of these rows' true zeros, by corrected variable."""
        terms = self.terms
        masks = {self.spec.noisy_variables[j]: mask[rows] for j, mask in measured.zeros.items()}
        for variable in masks.keys() & terms.curves.keys():
            # This refuses a curve that is not finite at zero.
            terms.curves[variable](np.full(2, terms.multiplicative[variable].intercept))
        return {variable: mask for variable, mask in masks.items() if variable in terms.corrected}

    def _factors(self, values: Array, zeros: dict[int, Array]) -> Array:
        terms = self.terms
        factors = terms.design(terms.standardised(values, terms.corrected), terms.corrected)
        for variable, mask in zeros.items():
            factors[terms.holding(variable)] *= ~mask
        return factors

    def _stated_bars(self, error: Array, variable: int, n_rows: int) -> Array:
        """Return each row's error variance, without the factor by which the user scaled it."""
        j = self.terms.noisy.index(variable)
        return np.broadcast_to(error[:, j, j], n_rows) / (self.spec.factor or 1.0)

    def _modelled_error(self, error: Array, readings: Array, missing: Array | None) -> Array:
        """Give the variances the meanings that ``MeasurementModel`` describes."""
        n_variables, n_rows = readings.shape
        result = np.broadcast_to(error, (n_rows, n_variables, n_variables)).copy()
        for variable, curve in self.error_curves.items():
            j = self.terms.noisy.index(variable)
            variances = curve.row_variances(readings[j], self._stated_bars(error, variable, n_rows))
            result[:, j, j] = (self.spec.factor or 1.0) * variances
        if missing is not None:
            variables, rows = np.nonzero(missing)
            result[rows, variables, variables] = MISSING_READING_VARIANCE
        return result[:1] if (result == result[0]).all() else result

    def _offset_regressor(self, offset: Array) -> Array:
        """Standardise the offset, as X may depend on it.

        One that is far outside the training range only sets a rate's unit, and counts as average.
        """
        mean, sd, low, high = self.offset
        return np.where((low - sd <= offset) & (offset <= high + sd), (offset - mean) / sd, 0)

    def _states(self, measured: Measurements, block: Block) -> LatentClasses:
        """Build the block's terms at each combination of true levels."""
        assert measured.true_levels
        terms = self.terms
        rows = block.rows
        levels = measured.true_levels()
        values = measured.values.take(rows, axis=1)
        factors = np.empty((len(levels.values), *block.factors.shape))
        for c, combination in enumerate(levels.values):
            values[levels.variables] = combination[:, None]
            factors[c] = self._factors(values, self._zeros(measured, rows))
        has_no_reading = terms.function_of == 0
        regressors = np.repeat(block.regressors[None], len(factors), axis=0)
        regressors[:, : has_no_reading.sum()] = factors[:, has_no_reading]
        first_product = has_no_reading.sum() + len(self.bars) + bool(self.offset)
        for position, product in enumerate(self.products, first_product):
            regressors[:, position] = [product(at_levels) for at_levels in regressors]
        misclassified = set(levels.variables)
        has_no_level = [
            misclassified.isdisjoint(terms.parents[f] for f in t) for t in terms.products
        ]
        exact = [block.factors[has_no_reading & has_no_level]]
        if block.offset is not None:
            exact.append(block.regressors[has_no_reading.sum() + len(self.bars)])
        return LatentClasses(
            factors,
            regressors,
            np.vstack([*exact, levels.auxiliary[:, rows]]),
            levels.indicators[..., rows],
            levels.log_probabilities[..., rows],
            levels.recorded[rows],
        )

    def with_error_bars(self, problem: Problem) -> tuple["DesignBuilder", tuple[Decision, ...]]:
        """Model how the problem's error bars depend on the value. Return itself if they do not."""
        bars, curves, decisions = [], {}, []
        for j, variable in enumerate(self.terms.noisy):
            predictor = self.spec.noisy[self.noisy_indices[j]]
            if problem.shares_error or not predictor.error.has_bars:
                continue
            block = problem.covariate_sample.at_visits.pilot.merged()
            if self.spec.outcome_bars and self.spec.outcome_bars.covariances:
                # A y that shares the readings' errors is no evidence about the true values.
                block = replace(block, y=np.zeros(len(block)))
            variances = self._stated_bars(block.error, variable, len(block))
            if not variances.any():
                continue
            curve, regressors, made = examine_error_bars(
                predictor.name, block, block.readings[j], variances, problem.design_effect
            )
            decisions += made
            if curve:
                curves[variable] = curve
            elif len(problem.covariate_sample.at_visits) == len(problem.at_visits):
                bars += [(variable, regressor) for regressor in regressors]
            elif regressors:
                decisions[-1] = replace(made[-1], answer="Yes, but unused: some rows have none")
        if not (bars or curves):
            return self, tuple(decisions)
        terms = replace(self.terms, treated_as_curved=(*self.terms.treated_as_curved, *curves))
        return replace(self, terms=terms, bars=tuple(bars), error_curves=curves), tuple(decisions)

    def prediction_block(self, measured: Measurements) -> Block:
        """Build a block of all the rows, with no outcome."""
        count = measured.values.shape[1]
        return self.block(measured, np.arange(count), np.ones(count))

    def prediction_blocks(self, measured: Measurements, nodes: int) -> Iterator[Block]:
        """Yield the rows in blocks that fit in the cache, with this many values for each row."""
        count = measured.values.shape[1]
        size = rows_in_block(nodes)
        for start in range(0, count, size):
            rows = np.arange(start, min(start + size, count))
            yield self.block(measured, rows, np.ones(len(rows)))

    def correcting_all(self) -> "DesignBuilder":
        """Return the builder that corrects every error as stated, even if the fit ignored it."""
        terms = replace(self.terms, corrected=tuple(self.spec.noisy_variables))
        has_states = bool(self.parameters.matrices)
        return DesignBuilder(
            self.spec,
            self.parameters,
            terms,
            self.family,
            has_states=has_states,
            offset=self.offset,
            taper_widths=self.taper_widths,
        )

    def problem(
        self, measured: Measurements, outcome: Outcome, weights: Array, like: Problem | None = None
    ) -> Problem:
        """``like`` is this problem under other error parameters, as in ``block``."""
        sets = outcome.risk_sets(weights)
        groups = (
            [(1.0 * sets.events, sets.rows)] if sets else self.family.groups(outcome.y, weights > 0)
        )
        groups = [(y, rows) for y, rows in groups if len(rows)]
        blocks = (
            self.block(measured, rows, weights[rows], y, like.groups[g] if like else None)
            for g, (y, rows) in enumerate(groups)
        )
        penalty = Penalty.none(len(self.terms.products))
        return Problem(self.model, tuple(blocks), penalty, risk_sets=sets)
