"""Each row's risk if some of its variables had other true values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from .._error_model.measurement import measure
from .._error_model.recorded import Recorded
from .._input.model_spec import OUTCOME
from .._input.readings import Readings
from .._input.weights import systematic_sample
from .._numerics.batched import Array
from .fit import Fit

#: Where other columns must be integrated out, this many rows give the gradient.
_GRADIENT_ROWS, _DIFFERENCE_STEP = 1500, 1e-5


@dataclass(frozen=True)
class Intervention:
    fit: Fit[Any]
    readings: Readings
    weights: Array
    #: The positions of the variables that are set.
    variables: frozenset[int]

    @cached_property
    def _others_in_doubt(self) -> bool:
        spec = self.fit.builder.spec
        doubtful = (spec.variables_of(j) for j in spec.validated_predictors if j != OUTCOME)
        return bool({*self.fit.builder.terms.corrected}.union(*doubtful) - self.variables)

    def risks(self, settings: dict[int, float]) -> tuple[Array, Array]:
        """And the gradient of their weighted mean in the standardised coefficients."""
        fit = self.fit
        if self._others_in_doubt and fit.prediction_rule:
            return self._integrated(settings)
        risks, gradient, family = (
            np.zeros(len(self.weights)),
            np.zeros(len(fit.coef)),
            fit.builder.family,
        )
        for probability, values in self._versions:
            values[list(settings)] = np.array(list(settings.values()))[:, None]
            eta = fit.with_offset(fit.coef @ (design := fit.design(values)), self.readings.offset)
            slopes = (family.mean(eta + _DIFFERENCE_STEP) - family.mean(eta - _DIFFERENCE_STEP)) / (
                2 * _DIFFERENCE_STEP
            )
            risks += probability * family.mean(eta)
            gradient += design @ (self.weights * probability * slopes)
        return risks, gradient

    def shared_error(self, risks: Array, gradients: Array) -> Array:
        """The covariance of the coefficients' part of each mean with the rows' own part of each.

        It is nil unless the weights follow the outcome and these are the training rows. The rows'
        risks are taken as linear in their terms, for which the fit keeps that covariance.
        """
        fit, none = self.fit, np.zeros((len(risks),) * 2)
        if (training := fit.sandwich.training) is None:
            return none
        block, model = (
            fit.builder.prediction_block(measure(self.readings, fit.builder.parameters)),
            fit.builder.model,
        )
        design = model.per_term(model.basis.expected(block.readings), block.factors)[fit.units.kept]
        if not np.allclose(design @ self.weights, training[0], rtol=0, atol=1e-6):
            return none
        # The rows that weigh most carry the variance.
        slopes = np.linalg.lstsq((design * self.weights).T, (risks * self.weights).T)[0]
        return fit.units.scale * gradients[:, fit.units.kept] @ training[1] @ slopes

    @cached_property
    def _versions(self) -> list[tuple[Array, Array]]:
        values = measure(self.readings, self.fit.builder.parameters).values
        if self._others_in_doubt and self.fit.imputation:
            return list(self.fit.imputation.quadrature(Recorded.of(self.readings, None), values))
        return [(np.ones(1), values)]

    def _fixing(self, settings: dict[int, float]) -> Array:
        """Takes the coefficients to those of the other variables' terms, with these ones fixed."""
        terms = self.fit.builder.terms
        values = terms.centre[: len(terms.variables), None].copy()
        values[list(settings), 0] = list(settings.values())
        kept = tuple(j for j in terms.curves if j not in settings)
        features, place = (
            terms.standardised(values, kept)[:, 0],
            {tuple(sorted(t)): j for j, t in enumerate(terms.products)},
        )
        matrix = np.zeros((len(place),) * 2)
        for term, column in place.items():
            fixed = [f for f in term if terms.parents[f] in settings]
            matrix[place[tuple(f for f in term if f not in fixed)], column] = features[fixed].prod()
        return matrix

    @cached_property
    def _blocks(self) -> list[tuple[Array, Any]]:
        """The rows as read under each outcome, if that matters, each with its chance."""
        fit, parameters = self.fit, self.fit.builder.parameters
        if not parameters.depends_on_outcome:
            return [
                (
                    np.ones(len(self.weights)),
                    fit.builder.prediction_block(measure(self.readings, parameters)),
                )
            ]
        probabilities = special.softmax(fit.outcome_logs(self.readings), axis=0)
        return [
            (probability, fit.builder.prediction_block(measure(self.readings, parameters, y)))
            for y, probability in zip(fit.outcomes, probabilities, strict=True)
        ]

    def _risks(self, coef: Array, rows: slice | Array) -> Array:
        prediction_rule = self.fit.prediction_rule
        assert prediction_rule
        return np.sum(
            [
                probability[rows]
                * self.fit.builder.family.expected(
                    np.hstack(
                        [
                            prediction_rule.predict(coef, b)
                            for b in block[rows].split(prediction_rule.nodes)
                        ]
                    )
                )
                for probability, block in self._blocks
            ],
            axis=0,
        )

    def _integrated(self, settings: dict[int, float]) -> tuple[Array, Array]:
        fixing, gradient = self._fixing(settings), np.zeros(len(self.fit.coef))
        risks = self._risks(coef := fixing @ self.fit.coef, slice(None))
        order = np.argsort(risks)
        places, weights = systematic_sample(self.weights[order], _GRADIENT_ROWS)
        rows = order[places]
        for j in np.flatnonzero(fixing.any(axis=1)):
            # A one-sided difference is too coarse to cancel over a full set of dummies.
            step = _DIFFERENCE_STEP * (np.arange(len(coef)) == j)
            rise = self._risks(coef + step, rows) - self._risks(coef - step, rows)
            gradient[j] = weights @ rise / (2 * _DIFFERENCE_STEP)
        return risks, gradient @ fixing
