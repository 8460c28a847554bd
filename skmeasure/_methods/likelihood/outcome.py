"""The likelihood of y at the nodes of an integral over X, and the coefficients' scores.

Several classes do not go through their comparisons here. A pair of classes does not have the
sample's distribution of X, and a reading that is missing at random given y is not so given one cut
or one trial. So the whole outcome is put under the integral, in the table's own rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ..._model.block import Block
from ..._model.covariate_model import CovariateModel
from ..._model.measurement_model import MISSING_READING_VARIANCE
from ..._model.model import Model
from ..._model.prediction import quadrature_rule
from ..._model.problem import Problem
from ..._model.stack import StackedProblem
from ..._numerics.basis import Eta
from ..._numerics.batched import Array, sums_by
from ..._numerics.normal_integral import JointEta, NormalIntegral, integral_dimension
from ..._numerics.quadrature import FixedRule
from ..._refusal import Refusal

#: Adding this to a linear predictor makes its comparison certain.
_CERTAIN = 100.0
#: The beta-binomial's 1 / (a + b) is at least this, which keeps its gamma functions precise.
_LEAST_OVERDISPERSION = 1e-4


class OutcomeModel:
    """A y with one linear predictor. A ``point`` holds the coefficients, and then any ``extra``."""

    #: The starting values of y's further parameters.
    extra = np.zeros(0)

    @property
    def rank(self) -> int:
        """As in ``JointEta``."""
        return 1

    def positions(self, model: Model) -> Array:
        """Return each coefficient's position in a point, or −1, with shape (predictors, terms)."""
        return np.arange(len(model.function_of))[None]

    def eta(self, model: Model, coef: Array, block: Block) -> Eta | JointEta:
        return model.eta(coef, block)

    def likelihood(
        self, model: Model, point: Array, block: Block, integral: NormalIntegral, covariance: Array
    ) -> tuple[Array, Array]:
        """Return p(y | x) at the nodes, and its derivatives' integrals for ``per_parameter``."""
        family = model.family.with_log_dispersion(point[-1] if model.has_dispersion else 0.0)
        eta = integral.eta()
        likelihood, derivative = family.likelihood(block.y, eta)
        scores = integral.times_basis(derivative, covariance)
        if model.has_dispersion:
            for score in family.dispersion_scores(block.y, eta):
                scores = np.vstack([scores, integral.mean(likelihood * score)])
        return likelihood, scores

    def per_parameter(self, model: Model, scores: Array, block: Block) -> Array:
        """Turn the basis functions' scores into those of a point, of shape (parameters, rows)."""
        return model.per_term(scores, block.factors)

    def rule(self, covariate_model: CovariateModel, problem: Problem, point: Array) -> FixedRule:
        return quadrature_rule(covariate_model, problem, point)


@dataclass(frozen=True)
class WholeOutcome(OutcomeModel):
    """The outcome of a stack of comparisons, whose coefficients are those that were ``kept``."""

    stack: StackedProblem
    kept: Array

    @cached_property
    def _positions(self) -> Array:
        return self.stack.comparisons.layout(self.stack.table.n_terms).positions

    def positions(self, model: Model) -> Array:
        in_point = np.full(self._positions.max() + 1, -1)
        in_point[self.kept] = np.arange(len(self.kept))
        return in_point[self._positions]

    def unstacked(self, stack: Problem) -> Problem:
        """Return the table's rows that a stack holds, with their whole outcome as y."""
        assert isinstance(stack, StackedProblem)
        rows = stack.of_table()
        # The stabilizer stays on the stack's scale, which is a little under the likelihood's.
        ridge = stack.penalty.strengths * self._penalty_scale
        return replace(self._prepared(rows), penalty=replace(stack.penalty, strengths=ridge))

    def _prepared(self, problem: Problem) -> Problem:
        groups = [part for group in problem.groups for part in self._parts(group) if len(part)]
        marginal = problem.marginal and self._prepared(problem.marginal)
        return problem.with_groups(groups, marginal=marginal)

    def _parts(self, group: Block) -> list[Block]:
        """Split the rows by class, so that a pilot sample holds a rare one."""
        codes = np.asarray(self.stack.outcome.codes)[group.rows]
        return [replace(group, y=codes)[np.flatnonzero(codes == code)] for code in np.unique(codes)]

    @property
    def _penalty_scale(self) -> float:
        return 1 / self.stack.comparisons.penalty_share

    def for_table(self, covariate_model: CovariateModel) -> CovariateModel:
        """Express the fitted distribution of X in the regressors that a new row has."""
        return covariate_model


@dataclass(frozen=True)
class Classes(WholeOutcome):
    """Unordered classes or grades."""

    @property
    def rank(self) -> int:
        return self.stack.comparisons.rank

    @cached_property
    def _offsets(self) -> Array:
        """Shape (predictors, rows of the table): they win the comparisons that were separated."""
        stack = self.stack
        comparisons = stack.comparisons
        codes = np.asarray(stack.outcome.codes)
        sides = comparisons.sides[:, codes]  # (comparisons, rows)
        numbers = comparisons.slots[:, codes] * len(codes) + np.arange(len(codes))
        is_separated = (sides >= 0) & ~np.isin(numbers, stack.rows)
        offsets = _CERTAIN * comparisons.contrasts.T @ (is_separated * (2 * sides - 1))
        # Among unordered classes the rival is lowered, and the row's own is left as it is.
        return np.minimum(offsets, 0) if comparisons.layout(1).has_reference else offsets

    def _by_predictor(self, coef: Array) -> Array:
        return np.bincount(self.kept, coef, self._positions.max() + 1)[self._positions]

    def eta(self, model: Model, coef: Array, block: Block) -> JointEta:
        return self.stack.comparisons.joint_eta(model, self._by_predictor(coef), block)

    def likelihood(
        self, model: Model, point: Array, block: Block, integral: NormalIntegral, covariance: Array
    ) -> tuple[Array, Array]:
        etas = integral.eta() + self._offsets[:, None, block.rows]
        codes = np.broadcast_to(block.y, len(block)).astype(int)
        likelihood, derivatives = self.stack.comparisons.likelihood(model.family, codes, etas)
        return likelihood, np.array([integral.times_basis(d, covariance) for d in derivatives])

    def per_parameter(self, model: Model, scores: Array, block: Block) -> Array:
        result = np.zeros((self._positions.max() + 1, len(block)))
        for positions, of_predictor in zip(self._positions, scores, strict=True):
            result[positions] += model.per_term(of_predictor, block.factors)
        return result[self.kept]

    def rule(self, covariate_model: CovariateModel, problem: Problem, point: Array) -> FixedRule:
        steepest = self.stack.comparisons.steepest(
            self._by_predictor(point), problem.model.function_of
        )
        return quadrature_rule(covariate_model, problem, steepest)


@dataclass(frozen=True)
class Successes(WholeOutcome):
    """Successes out of trials, as a beta-binomial with 1 / (a + b) = the extra parameter squared.

    A binomial would take any overdispersion for variation in X. The number of trials may depend on
    X, so X's distribution has a quadratic in its logarithm.
    """

    extra = np.array([0.2])

    @cached_property
    def _trials(self) -> Array:
        return np.asarray(self.stack.outcome.counts).sum(axis=0)

    @property
    def _penalty_scale(self) -> float:
        table = self.stack.table
        return float(table.weights @ self._trials[table.rows])

    @cached_property
    def _regressors(self) -> Array:
        """Shape (up to 2, rows of the table): what log trials and its square add to the others.

        They have a variance of 1, and are uncorrelated with each other and with the rest.
        """
        rows = self.stack.table.merged()
        logs = np.log(self._trials[rows.rows])
        roots = np.sqrt(rows.weights)
        powers = np.array([logs, logs**2])
        fitted = np.linalg.lstsq((rows.regressors * roots).T, (powers * roots).T)[0]
        powers -= fitted.T @ rows.regressors
        added = np.zeros((0, len(rows)))
        for power in powers:
            power -= added @ (rows.weights * power) @ added
            if (variance := rows.weights @ power**2) > 1e-10:
                added = np.vstack([added, power / variance**0.5])
        return sums_by(rows.rows, added, len(self._trials))

    @property
    def _position(self) -> int:
        """The position of ``_regressors`` among the regressors of X's mean."""
        return self.stack.table.new_regressor_position

    def _prepared(self, problem: Problem) -> Problem:
        names = list(problem.model.regressor_names)
        added = ["log trials", "(log trials)^2"][: len(self._regressors)]
        names[self._position : self._position] = added
        model = replace(problem.model, regressor_names=tuple(names))
        return super()._prepared(replace(problem, model=model))

    def _parts(self, group: Block) -> list[Block]:
        """Set the rows with a gap apart, so that the quadrature resolves them however few."""
        places = np.full(len(self._regressors), self._position)
        add = partial(np.insert, obj=places, values=self._regressors[:, group.rows], axis=-2)
        states = group.states and replace(group.states, regressors=add(group.states.regressors))
        y = np.asarray(self.stack.outcome.counts)[1, group.rows] / self._trials[group.rows]
        group = replace(group, y=y, regressors=add(group.regressors), states=states)
        has_gap = (group.error == MISSING_READING_VARIANCE).any(axis=(1, 2))
        has_gap = np.broadcast_to(has_gap, len(group))
        return [group[np.flatnonzero(rows)] for rows in (~has_gap, has_gap)]

    def for_table(self, covariate_model: CovariateModel) -> CovariateModel:
        """Drop the trials' regressors, and add the variance that they explained to that of X."""
        added = self._position + np.arange(len(self._regressors))
        slopes = covariate_model.slopes[:, added]
        mixture = covariate_model.components
        function = covariate_model.variance_function
        is_kept = ~np.isin(function.used, added)
        used = function.used[is_kept]
        used -= len(added) * (used >= self._position)
        return replace(
            covariate_model,
            slopes=np.delete(covariate_model.slopes, added, axis=1),
            components=replace(mixture, covariances=mixture.covariances + slopes @ slopes.T),
            variance_function=replace(function, used=used, slopes=function.slopes[:, is_kept]),
        )

    def _of_terms(self, coef: Array) -> Array:
        return np.bincount(self.kept, coef[: len(self.kept)], self.stack.table.n_terms)

    def eta(self, model: Model, coef: Array, block: Block) -> Eta:
        return model.eta(self._of_terms(coef), block)

    def likelihood(
        self, model: Model, point: Array, block: Block, integral: NormalIntegral, covariance: Array
    ) -> tuple[Array, Array]:
        counts = np.asarray(self.stack.outcome.counts)[:, None, block.rows]
        trials = self._trials[block.rows]
        eta = np.clip(integral.eta(), -_CERTAIN, _CERTAIN)
        means = special.expit([-eta, eta])  # (failure or success, nodes, rows)
        total = 1 / (_LEAST_OVERDISPERSION + point[-1] ** 2)
        logs, slopes = _log_multiset(total * means, counts)
        log_total, slope_total = _log_multiset(total, trials)
        likelihood = np.exp(logs.sum(axis=0) - log_total) + 1e-300
        by_eta = total * means.prod(axis=0) * (slopes[1] - slopes[0])
        by_extra = -2 * point[-1] * total**2 * (np.sum(means * slopes, axis=0) - slope_total)
        scores = integral.times_basis(likelihood * by_eta, covariance)
        return likelihood, np.vstack([scores, integral.mean(likelihood * by_extra)])

    def per_parameter(self, model: Model, scores: Array, block: Block) -> Array:
        return np.vstack([model.per_term(scores, block.factors)[self.kept], scores[-1]])

    def rule(self, covariate_model: CovariateModel, problem: Problem, point: Array) -> FixedRule:
        trials = np.quantile(self._trials[problem.rows], 0.95)
        # So many independent trials would be as informative.
        effective = trials / (1 + (trials - 1) * point[-1] ** 2 / (1 + point[-1] ** 2))
        steepness = ((1 + effective) / 2) ** 0.5
        rule = quadrature_rule(covariate_model, problem, steepness * self._of_terms(point))
        if steepness > 1 and rule.is_out_of_reach(integral_dimension(problem.model.basis)):
            raise Refusal(
                "What a row records may depend on y, so the likelihood needs all its trials "
                f"together. But {trials:,.0f} trials say so much about the true values that the "
                "quadrature cannot follow them.",
                "If rows lack a reading, fit the rest, weighted by one over their probability.",
            )
        return rule


def _log_multiset(a: Array | float, count: Array) -> tuple[Array, Array]:
    """Return log Γ(a + count) / (Γ(a) count!), and its derivative in a."""
    logs = special.gammaln(a + count) - special.gammaln(a) - special.gammaln(count + 1)
    return logs, special.digamma(a + count) - special.digamma(a)
