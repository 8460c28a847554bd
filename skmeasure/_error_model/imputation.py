"""A working model for each true value given what was recorded, fitted to the validated rows.

A category has a multinomial logit, and a continuous variable a linear regression. A two-phase fit
uses it to impute the scores, and is consistent even if this model is wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._input.model_spec import OUTCOME
from .._input.readings import Readings
from .._numerics.batched import Array, gram
from .._numerics.multinomial import Multinomial, log_probabilities
from .._numerics.regression import hat_values
from .._thresholds import ROWS_PER_IMPUTATION_TERM
from .recorded import Recorded, Regressor

#: The precision of a normal prior on a logit's slopes, which keeps them finite.
_RIDGE = 0.25


@dataclass(frozen=True)
class _CategoricalImputation:
    #: The positions of the predictor's variables, such as its dummies.
    variables: list[int]
    #: Shape (levels, variables): their values at each level.
    values: Array
    coef: Array

    def distribution(self, design: Array) -> tuple[Array, Array]:
        """Return points, of shape (points, variables, rows or 1), and their probabilities."""
        return self.values[:, :, None], np.exp(log_probabilities(self.coef, design))


@dataclass(frozen=True)
class _ContinuousImputation:
    variables: list[int]
    coef: Array
    sd: float
    #: The range of the validated true values.
    limits: tuple[float, float]

    def distribution(self, design: Array) -> tuple[Array, Array]:
        """Return two equally likely points that have the regression's mean and variance."""
        mean = self.coef @ design
        return np.clip([[mean - self.sd], [mean + self.sd]], *self.limits), np.full((2, 1), 0.5)


@dataclass(frozen=True)
class ImputationModel:
    regressors: list[Regressor]
    #: By the position of the validated predictor, or OUTCOME.
    regressions: dict[int, _CategoricalImputation | _ContinuousImputation]

    @classmethod
    def of(
        cls, readings: Readings, recorded: Recorded, rows: Array, weights: Array
    ) -> "ImputationModel":
        """Fit it to these validated rows. ``recorded`` and ``weights`` hold those rows alone."""
        spec = readings.spec
        model = cls(_regressors(readings, recorded), {})
        design = recorded.design(model.regressors)
        weights = weights / weights.mean()
        for j, pair in readings.pairs.items():
            true = pair[1, rows]
            variables = [] if j == OUTCOME else list(spec.variables_of(j))
            if error := spec.misclassified.get(j):
                levels = np.arange(len(error.labels))
                counts = weights * (true == levels[:, None])
                coef = Multinomial.of(design, counts, _logit_ridge(design)).coef
                values = error.variables(levels).T
                model.regressions[j] = _CategoricalImputation(variables, values, coef)
            else:
                centre = np.average(true, weights=weights)
                information = gram(design, weights) + _linear_ridge(design)
                coef = np.linalg.solve(information, design @ (weights * (true - centre)))
                coef[0] += centre
                sd = np.sqrt(np.average((true - coef @ design) ** 2, weights=weights))
                limits = true.min(), true.max()
                model.regressions[j] = _ContinuousImputation(variables, coef, sd, limits)
        return model

    def leverage(self, recorded: Recorded, weights: Array) -> Array:
        """Return the leverage of each of the rows that the model was fitted to."""
        design = recorded.design(self.regressors)
        return hat_values(design, weights / weights.mean(), _linear_ridge(design))

    def outcome_means(self, recorded: Recorded) -> Array:
        """Return each row's mean of the true outcome, which is y if that has no error."""
        if OUTCOME not in self.regressions:
            return recorded.values[-1]
        design = recorded.design(self.regressors)
        points, probabilities = self.regressions[OUTCOME].distribution(design)
        return np.sum(points[:, 0] * probabilities, axis=0)

    def quadrature(self, recorded: Recorded, values: Array) -> Iterator[tuple[Array, Array]]:
        """Yield weights and nodes for each row's expectation over its true predictors.

        A node is ``values``, of shape (variables, rows), with the validated variables imputed.
        With k validated predictors, the rule is E f ≈ (1 − k) f(means) + Σⱼ Eⱼ f, where Eⱼ varies
        the j-th alone about the means. So the number of nodes is linear in k.
        """
        design = recorded.design(self.regressors)
        distributions = [
            (regression.variables, *regression.distribution(design))
            for j, regression in self.regressions.items()
            if j != OUTCOME
        ]
        means = values.copy()
        for variables, points, probabilities in distributions:
            means[variables] = (points * probabilities[:, None]).sum(axis=0)
        if len(distributions) != 1:
            yield np.array([1.0 - len(distributions)]), means
        for variables, points, probabilities in distributions:
            for point, probability in zip(points, probabilities, strict=True):
                node = means.copy()
                node[variables] = point
                yield probability, node


def _logit_ridge(design: Array) -> Array:
    return np.append(1e-3, np.full(len(design) - 1, _RIDGE))


def _linear_ridge(design: Array) -> Array:
    """Return a weaker ridge, as a matrix, since a linear regression cannot be separated."""
    return np.diag(_logit_ridge(design)) / 10


def _regressors(readings: Readings, recorded: Recorded) -> list[Regressor]:
    """List every column and, with enough rows, each reading's square and its product with y."""
    columns = recorded.columns
    factors = recorded.factors(np.ones(len(recorded)))
    linear = [(), *((factor,) for j, factor in factors.items() if not columns[j].is_reference)]
    y = factors.pop(recorded.outcome[0], None)
    surrogates = [factor for j, factor in factors.items() if columns[j].owner in readings.pairs]
    products = [] if y is None else [(factor, y) for factor in surrogates]
    products += [(factor, factor) for factor in surrogates if not recorded.is_binary[factor.column]]
    if len(recorded) > ROWS_PER_IMPUTATION_TERM * (len(linear) + len(products)):
        return [*linear, *products]
    return [*linear]
