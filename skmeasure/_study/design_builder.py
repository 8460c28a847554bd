"""Turn measured rows into the standardised blocks that the methods take."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._error_model.measurement import Measurements
from .._error_model.parameters import HETEROSCEDASTIC_RANGE, ErrorParameters
from .._input.model_spec import ModelSpec
from .._model.block import Block, LatentClasses
from .._model.error_bars import (
    Bar,
    ErrorCurve,
    are_functions,
    error_curve,
    say_nothing_more,
    telling_bars,
)
from .._model.family import Family, Y
from .._model.measurement_model import MISSING_READING_VARIANCE, MeasurementModel
from .._model.model import Model
from .._model.outcome import Outcome
from .._model.penalty import Penalty
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array
from .terms import Terms


@dataclass(frozen=True)
class DesignBuilder:
    """All that is needed to read new rows as the training rows were read."""

    spec: ModelSpec
    parameters: ErrorParameters
    terms: Terms
    family: Family
    #: By variable: the regressors that its error bars give, or the curve that they trace.
    bars: tuple[tuple[int, Bar], ...] = ()
    error_curves: dict[int, ErrorCurve] = field(default_factory=dict)
    #: Whether the blocks have states, as they do if the method corrects misclassification.
    has_states: bool = False
    #: The offset's centre and scale, as a regressor of the noisy variables, and its range.
    offset: tuple[float, ...] = ()

    @property
    def corrects(self) -> bool:
        return bool(self.terms.corrected) or self.has_states

    @cached_property
    def noisy_indices(self) -> Array:
        """Of the corrected variables, in the methods' order, among the statement's noisy ones."""
        return np.searchsorted(self.spec.noisy_variables, self.terms.noisy).astype(int)

    @cached_property
    def model(self) -> Model:
        spec, terms, parameters, distributions = (
            self.spec,
            self.terms,
            self.parameters,
            self.parameters.distributions,
        )
        berkson = spec.factor * np.array([spec.noisy[j].error.berkson for j in self.noisy_indices])
        curves = {terms.noisy.index(variable): c for variable, c in self.error_curves.items()}
        own, first = list(enumerate(self.noisy_indices)), int(np.sum(terms.function_of == 0))
        curves |= {
            j: self._heteroscedastic_curve(j)
            for j, place in own
            if place in parameters.heteroscedastic
        }
        measurement = MeasurementModel(
            berkson / terms.scale[terms.noisy] ** 2,
            curves,
            {j: distributions[place] for j, place in own if place in distributions},
            tuple(range(first, first + len(self.bars))),
            any(
                predictor.error.has_bars or predictor.error.is_internal for predictor in spec.noisy
            ),
        )
        return Model(self.family, terms.basis, terms.function_of, measurement)

    def _heteroscedastic_curve(self, j: int) -> ErrorCurve:
        parameters, place, variable = self.parameters, self.noisy_indices[j], self.terms.noisy[j]
        true = parameters.centres[place] + parameters.scales[place] * np.linspace(
            *HETEROSCEDASTIC_RANGE, 50
        )
        values = (true - self.terms.centre[variable]) / self.terms.scale[variable]
        # With the error's SD at about half the readings'.
        slope = abs(parameters.log_variance_slope[place]) / 4
        return ErrorCurve(
            values, np.sqrt(parameters.variance_multiplier(place, true)), (0, 0), slope, False
        )

    def block(self, measured: Measurements, rows: Array, weights: Array, y: Y = np.nan) -> Block:
        terms, places = self.terms, self.noisy_indices
        # An error that was scaled to zero stays zero when that is undone.
        factor = self.spec.factor or 1.0
        standardised = terms.standardised(measured.values.take(rows, axis=1), terms.corrected)
        readings, scale = standardised[terms.noisy], terms.scale[terms.noisy]
        factors = terms.design(standardised, leave_out=terms.corrected)
        error = batched.select(measured.error, rows)[:, places[:, None], places]
        error = error / np.outer(scale, scale)

        def variances(variable: int) -> Array:
            j = terms.noisy.index(variable)
            return np.broadcast_to(error[:, j, j], len(rows)) / factor

        missing = (
            np.zeros((0, 0), bool)
            if measured.missing is None
            else measured.missing[places][:, rows]
        )
        bars = [bar(variances(variable)) for variable, bar in self.bars]
        if self.error_curves or missing.size:
            diagonal = np.array([variances(variable) for variable in terms.noisy])
            for variable, curve in self.error_curves.items():
                diagonal[terms.noisy.index(variable)] = curve.level(
                    standardised[variable], variances(variable)
                )
            error, own = (
                np.broadcast_to(error, (len(rows), *error.shape[1:])).copy(),
                range(len(scale)),
            )
            error[:, own, own] = np.where(
                missing if missing.size else False, MISSING_READING_VARIANCE, factor * diagonal
            ).T
            error = error[:1] if (error == error[0]).all() else error
        berkson = readings[self.model.measurement.berkson > 0]
        offset = None if measured.offset is None else measured.offset[rows]
        further = [] if offset is None else [self._as_regressor(offset)]
        regressors = np.vstack([factors[terms.function_of == 0], *bars, *further, berkson])
        offset = None if offset is None else offset / self.family.scale
        counts = None
        if self.model.measurement.distributions:
            counts = (
                np.ones(readings.shape, int)
                if measured.counts is None
                else measured.counts[places][:, rows]
            )
        block = Block(y, rows, weights, readings, error, factors, regressors, counts, None, offset)
        return replace(block, states=self._states(measured, block)) if self.has_states else block

    def _as_regressor(self, offset: Array) -> Array:
        """The true values may follow it. One that no row came near only sets a rate's unit."""
        centre, scale, low, high = self.offset
        return (offset - centre) / scale * ((low - scale <= offset) & (offset <= high + scale))

    def _states(self, measured: Measurements, block: Block) -> LatentClasses:
        assert measured.true_levels
        terms, rows, candidates = self.terms, block.rows, measured.true_levels()
        values, exact = measured.values.take(rows, axis=1), terms.function_of == 0
        factors = np.empty((len(candidates.values), *block.factors.shape))
        for own, setting in zip(factors, candidates.values, strict=True):
            values[candidates.variables] = setting[:, None]
            own[:] = terms.design(terms.standardised(values, terms.corrected), terms.corrected)
        regressors = np.repeat(block.regressors[None], len(factors), axis=0)
        regressors[:, : exact.sum()] = factors[:, exact]
        doubtful = set(candidates.variables)
        further = [] if block.offset is None else [block.regressors[exact.sum() + len(self.bars)]]
        certain = [doubtful.isdisjoint(terms.parents[f] for f in term) for term in terms.products]
        return LatentClasses(
            factors,
            regressors,
            np.vstack([block.factors[exact & certain], *further, candidates.auxiliary[:, rows]]),
            candidates.indicators[..., rows],
            candidates.log_probabilities[..., rows],
            candidates.recorded[rows],
        )

    def with_error_bars(self, problem: Problem) -> "DesignBuilder":
        """The encoder that knows how this problem's error bars follow the value, if they do."""
        spec, terms, bars, curves = self.spec, self.terms, [], {}
        for j, (variable, place) in enumerate(zip(terms.noisy, self.noisy_indices, strict=True)):
            if problem.shares_error or not spec.noisy[place].error.has_bars:
                continue
            block = problem.covariate_sample.pilot.merged()
            readings = block.readings[j]
            variances = np.broadcast_to(block.error[:, j, j], len(block))
            if not variances.any():
                continue
            variances = variances / spec.factor
            # A bar that y decides would seem to follow whatever y does.
            y, weights, found = np.asarray(block.y), block.weights, list[Bar]()
            if not (computed := are_functions(readings, variances)):
                beside = np.vstack([block.regressors, y])
                found = telling_bars(readings, variances, beside, weights, problem.design_effect)
            if found:
                own = np.array([bar(variances) for bar in found])
                computed = say_nothing_more(readings, own, variances, block.regressors, y, weights)
            if computed:
                curves[variable] = error_curve(readings, variances)
            # A row without a reading has no bar to regress on.
            elif len(problem.covariate_sample) == len(problem):
                bars += [(variable, bar) for bar in found]
        if not (bars or curves):
            return self
        terms = replace(terms, treated_as_curved=(*terms.treated_as_curved, *curves))
        return replace(self, terms=terms, bars=tuple(bars), error_curves=curves)

    def prediction_block(self, measured: Measurements) -> Block:
        count = measured.values.shape[1]
        return self.block(measured, np.arange(count), np.ones(count))

    def correcting_all(self) -> "DesignBuilder":
        """The encoder that corrects every error as it was stated, even if the fit ignored it."""
        terms = replace(self.terms, corrected=tuple(self.spec.noisy_variables))
        has_states = bool(self.parameters.matrices)
        return DesignBuilder(
            self.spec,
            self.parameters,
            terms,
            self.family,
            has_states=has_states,
            offset=self.offset,
        )

    def problem(self, measured: Measurements, outcome: Outcome, weights: Array) -> Problem:
        sets = outcome.risk_sets(weights)
        parts = (
            [(1.0 * sets.events, sets.rows)] if sets else self.family.groups(outcome.y, weights > 0)
        )
        groups = (self.block(measured, rows, weights[rows], y) for y, rows in parts if len(rows))
        penalty = Penalty.none(len(self.terms.products))
        return Problem(self.model, tuple(groups), penalty, risk_sets=sets)
