"""The likelihood of (Y, W) given the exact columns, with X integrated out over a mixture.

In the shapes, k counts the classical variables, c the components and n the rows of a block.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np

from ..._model.block import Block
from ..._model.family import Family
from ..._model.prediction import posterior_integrals
from ..._model.problem import Problem
from ..._model.spread import Spread
from ..._model.true_values import Posterior, TrueValues
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.deconvolution import Components
from ..._numerics.multinomial import log_chances, log_total
from ..._numerics.normal_integral import NormalIntegral
from ..._numerics.quadrature import FixedRule


@dataclass(frozen=True)
class Parameters:
    """The model in unconstrained form. The means stand for the intercept of X's regression."""

    coef: Array
    slopes: Array
    #: Of each component's proportion against the first's.
    logits: Array
    means: Array
    #: Lower triangles of L, where a component's covariance is LLᵀ plus a floor.
    roots: Array
    #: The slopes of the logarithms of the scales.
    spread: Array
    #: Of the multinomial logit of the true levels, where some are misclassified.
    prevalence: Array

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in vars(self).values()])

    def like(self, flat: Array) -> "Parameters":
        parts = vars(self).values()
        pieces = np.split(flat, np.cumsum([part.size for part in parts])[:-1])
        return Parameters(*(p.reshape(part.shape) for p, part in zip(pieces, parts, strict=True)))


@dataclass(frozen=True)
class _Component:
    """The log-likelihood of the rows with one component, and its gradients."""

    log_likelihood: Array
    #: Shape (basis functions, n).
    by_function: Array
    #: Shape (k, n).
    by_mean: Array
    #: Shape (entries of the lower triangle, n).
    by_root: Array
    #: Shape (k, n).
    by_log_scale: Array


@dataclass(frozen=True)
class Density:
    problem: Problem
    rule: FixedRule
    #: The least covariance of a component. Without it, rows measured exactly could each take one.
    floor: Array
    #: Where the search starts. It fixes the regression's intercept, and the spread's regressors.
    start: TrueValues

    @cached_property
    def triangle(self) -> Array:
        return np.tri(len(self.floor), dtype=bool)

    def parameters(self, coef: Array, prevalence: Array) -> Parameters:
        classical, mixture = self.problem.model.classical, self.start.components
        slopes, spread = self.start.slopes[classical], self.start.spread.slopes[classical]
        covariances = mixture.covariances[:, classical[:, None], classical]
        # Starting on the floor would leave L at a stationary point.
        roots = np.linalg.cholesky(covariances - self.floor / 2)
        means = mixture.means[:, classical]
        logits = np.log(mixture.proportions[1:] / mixture.proportions[0])
        roots = roots[:, self.triangle]
        return Parameters(coef, slopes[:, 1:], logits, means, roots, spread, prevalence)

    def _roots(self, parameters: Parameters) -> Array:
        roots = np.zeros((len(parameters.means), *self.floor.shape))
        roots[:, self.triangle] = parameters.roots
        return roots

    def true_values(self, parameters: Parameters) -> TrueValues:
        logits, roots = np.append(0, parameters.logits), self._roots(parameters)
        odds = np.exp(logits - logits.max()) + 1e-200
        mixture = Components(odds / odds.sum(), parameters.means, roots @ roots.mT + self.floor)
        classical, first = self.problem.model.classical, self.start.spread
        slopes = np.hstack([self.start.slopes[classical, :1], parameters.slopes])
        spread = Spread(first.used, parameters.spread, first.offsets[classical])
        return TrueValues.of(self.problem, slopes, mixture, spread)

    def rows(
        self, parameters: Parameters, true_values: TrueValues, block: Block
    ) -> tuple[Array, Array]:
        """Each row's log-likelihood and its gradient, in the order of ``Parameters.flat``.

        The gradient is the complete data's, averaged over X given the row (Fisher's identity).
        """
        if not (states := block.states):
            return self._given_state(parameters, true_values, block)
        pairs = [self._given_state(parameters, true_values, each) for each in block.at_states()]
        prior = log_chances(parameters.prevalence, states.exact)  # (levels, n)
        joint = np.reshape([logs for logs, _ in pairs], states.log_chances.shape)
        joint += states.log_chances + prior[:, None]
        total = log_total(joint.reshape(len(pairs), -1))
        shares = np.exp(joint - total)
        each = zip(shares.reshape(len(pairs), -1), pairs, strict=True)
        gradient = sum(share * scores for share, (_, scores) in each)
        by_prevalence = (shares.sum(axis=1) - np.exp(prior))[1:, None] * states.exact
        return total, np.vstack([gradient, by_prevalence.reshape(-1, len(block))])

    def _given_state(
        self, parameters: Parameters, true_values: TrueValues, block: Block
    ) -> tuple[Array, Array]:
        model, mixture = self.problem.model, true_values.components
        eta = model.eta(parameters.coef, block)
        family = model.family.at(eta.log_dispersion)
        spread, classical = true_values.spread, model.classical
        fitted = (block.readings - true_values.residuals(block))[classical]
        scales = spread.scales(block.regressors)[classical]
        components = [
            self._component(family, block, *given_readings, fitted, scales, mean, root)
            for given_readings, (mean, root) in zip(
                posterior_integrals(model, true_values, eta, block, self.rule),
                cycle(zip(parameters.means, self._roots(parameters), strict=True)),
            )
        ]
        logs = np.array([each.log_likelihood for each in components])
        top = logs.max(axis=0)
        responsibilities = np.exp(logs - top)  # (c, n)
        total = responsibilities.sum(axis=0)
        responsibilities /= total

        def weighted(gradients: list[Array]) -> Array:
            """Summed over the error's components."""
            each = np.array(gradients) * responsibilities[:, None]
            size = len(parameters.means)
            return (
                each
                if len(each) == size
                else each.reshape(len(each) // size, size, *each.shape[1:]).sum(axis=0)
            )

        by_function = weighted([each.by_function for each in components]).sum(axis=0)
        by_means = weighted([each.by_mean for each in components])  # (c, k, n)
        by_log_scale = weighted([each.by_log_scale for each in components]).sum(axis=0)
        by_log_scale *= spread.is_free(block.regressors)[classical]
        shares = responsibilities.reshape(-1, len(parameters.means), len(block)).sum(axis=0)
        gradient = Parameters(
            coef=model.per_term(by_function, block.factors),
            slopes=(by_means.sum(axis=0) / scales)[:, None] * block.regressors[1:],
            logits=(shares - mixture.proportions[:, None])[1:],
            means=by_means,
            roots=weighted([each.by_root for each in components]),
            spread=by_log_scale[:, None] * spread.design(block.regressors),
            prevalence=np.zeros(0),
        )
        log_likelihood = top + np.log(total) - len(self.floor) / 2 * np.log(2 * np.pi)
        return log_likelihood, gradient.flat().reshape(-1, len(block))

    def _component(
        self,
        family: Family,
        block: Block,
        posterior: Posterior,
        integral: NormalIntegral,
        fitted: Array,
        scales: Array,
        mean: Array,
        root: Array,
    ) -> _Component:
        """``posterior`` is X given the readings alone, where X = fitted + scales × (mean + d)."""
        model, size = self.problem.model, len(root)
        classical = model.classical
        likelihood, slope = family.likelihood(block.y, eta := integral.eta())
        given_y = integral.moments(likelihood)
        per_likelihood = 1 / given_y.total

        # With P the precision of d, the mean's score is P E[d], and the covariance's is
        # ½ P (E[d dᵀ] − covariance) P. The readings move E[d] by offset, and then y by shift.
        covariance = root @ root.T + self.floor
        precision = np.linalg.inv(covariance)
        offset = (posterior.mean[classical] - fitted) / scales - mean[:, None]
        shift = given_y.shift[classical] * (per_likelihood / scales)
        excess = given_y.excess_covariance(classical) * per_likelihood  # (k, k, n)
        excess += posterior.covariance[:, classical[:, None], classical].T
        excess /= scales[:, None] * scales
        excess += offset[:, None] * (offset + shift) + shift[:, None] * offset
        excess -= covariance[:, :, None]
        # From the excess to the score of each entry of the root: (triangle, k, k).
        to_root = np.einsum("ia,bj->ijab", precision, precision @ root)[self.triangle]
        by_mean = batched.apply(precision[None], offset + shift)
        by_function = integral.times_basis(slope, posterior.covariance)
        for scores in family.dispersion_scores(block.y, eta) if model.has_dispersion else ():
            by_function = np.vstack([by_function, integral.mean(likelihood * scores)])
        return _Component(
            posterior.log_density + np.log(given_y.total),
            by_function * per_likelihood,
            by_mean,
            batched.apply(
                to_root.reshape(1, len(to_root), size**2), excess.reshape(size**2, len(block))
            ),
            mean[:, None] * by_mean + np.einsum("ab,abn->an", precision, excess),
        )
