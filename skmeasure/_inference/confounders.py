"""Quadrature over the true values of the variables that an intervention leaves as they are.

The nodes depend on neither the value that is set nor the time, so all of those share them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

from .._error_model.measurement import measure
from .._error_model.recorded import Recorded
from .._input.readings import Readings
from .._methods.calibration.scores import ApproximateRefinement, Calibration
from .._model.binomial import Logit
from .._model.block import BLOCK_ROWS, Block
from .._model.covariate_model import Posterior
from .._model.model import Model
from .._model.prediction import MEAN_STEEPNESS, LevelAverage, PosteriorAverage, PredictionRule
from .._model.proposal import Proposal, proposals
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.quadrature import FixedRule, Nodes
from .._study.terms import Terms
from .fit import Fit
from .true_moments import latent_variables

#: A direction in which the coefficients are this small, relative to the largest, is rounding.
_ROUNDING = 1e-10
#: A larger SD of η gets no more nodes.
_MAX_SD = 10.0
_LEAST_CURVED_RULE = FixedRule(6)


@dataclass(frozen=True)
class TrueNodes:
    """Some rows at one combination of true levels, with nodes for their noisy variables."""

    block: Block
    #: Shape (nodes, rows). A row's weights sum to one over all the ``TrueNodes`` that hold it.
    weights: Array
    #: Shape (basis functions, nodes, rows or 1).
    functions: Array
    #: Shape (2, noisy variables, rows): the sums of x and of x² over the nodes, with their weights.
    moments: Array
    #: Where refined calibration averages in closed form, as that of ``Symmetric``.
    normal_scale: float | None = None


@dataclass(frozen=True)
class Confounders:
    fit: Fit[Any]
    readings: Readings
    #: The positions of the variables that are set.
    variables: frozenset[int]

    @cached_property
    def are_latent(self) -> bool:
        """Whether the fit has a distribution for some of them, in place of their values."""
        fit = self.fit
        has_model = bool(fit.prediction_rule or fit.imputation)
        return has_model and not self.variables.issuperset(latent_variables(fit.builder))

    @cached_property
    def terms(self) -> Terms:
        """The fit's terms, where only the variables that need quadrature count as corrected."""
        builder = self.fit.builder
        terms = builder.terms
        corrected: tuple[int, ...] = ()
        if self.are_latent and self.fit.prediction_rule:
            # A heteroscedastic error weights the nodes by the true value, even if that is then set.
            if builder.model.measurement.error_curves:
                return terms
            corrected = tuple(j for j in terms.corrected if j not in self.variables)
        return replace(terms, corrected=corrected, treated_as_curved=())

    @cached_property
    def model(self) -> Model:
        terms = self.terms
        return replace(self.fit.builder.model, basis=terms.basis, function_of=terms.function_of)

    def nodes(self, coefs: Array) -> Iterator[TrueNodes]:
        """Yield nodes that serve each of these coefficient vectors, of shape (vectors, terms)."""
        rule = self.fit.prediction_rule
        if not (self.are_latent and rule):
            yield from self._as_given()
            return
        directions = self._directions(coefs)
        n_nodes = self._rule(np.zeros(len(directions))).weights.size * self.model.basis.n_pieces
        size = n_nodes * rule.covariate_model.components.n_components * len(self.model.basis)
        for probabilities, every_row in self._blocks:
            # Only the censored rows need the further integral over their readings.
            is_censored = every_row.censored.any(axis=0)
            for rows in map(np.flatnonzero, (is_censored, ~is_censored)):
                for block in every_row[rows].split(size):
                    yield from self._of_block(rule, block, probabilities[block.rows], directions)

    def moments(self, nodes: TrueNodes, variables: list[int]) -> Array:
        """Return ``nodes.moments`` for any latent variables, of shape (2, variables, rows)."""
        terms = self.terms
        result = np.empty((2, len(variables), len(nodes.block)))
        for k, j in enumerate(variables):
            if j in terms.noisy:
                result[:, k] = nodes.moments[:, terms.noisy.index(j)]
            else:
                values = nodes.block.factors[terms.products.index((j,))]
                result[:, k] = nodes.weights.sum(axis=0) * [values, values**2]
        return result

    def _as_given(self) -> Iterator[TrueNodes]:
        """Yield the rows as they were read or, in a two-phase fit, at each imputed value."""
        fit = self.fit
        values = measure(self.readings, fit.builder.parameters).values
        n_rows = values.shape[1]
        points: Any = [(np.ones(1), values)]
        if self.are_latent and fit.imputation:
            points = fit.imputation.quadrature(Recorded.of(self.readings, None), values)
        left_out = tuple(self.variables)
        offset = fit.with_offset(np.zeros(n_rows), self.readings.offset)
        for probabilities, point in points:
            weights = np.broadcast_to(probabilities, (1, n_rows))
            for rows in np.array_split(np.arange(n_rows), 1 + n_rows // BLOCK_ROWS):
                features = self.terms.standardised(point[:, rows], left_out)
                factors = self.terms.design(features, left_out)
                none = np.zeros((0, len(rows)))
                block = Block(
                    np.nan, rows, np.ones(len(rows)), none, none, factors, none, offset=offset[rows]
                )
                yield TrueNodes(block, weights[:, rows], np.ones((1, 1, 1)), none)

    @cached_property
    def _blocks(self) -> list[tuple[Array, Block]]:
        """Probabilities and rows: once or, if the error is differential, at each value of y."""
        fit = self.fit
        builder = fit.builder

        def block(y: float | None) -> Block:
            return builder.prediction_block(measure(self.readings, builder.parameters, y))

        if not fit.uses_bayes_rule:
            return [(np.ones(len(self.readings)), block(None))]
        probabilities = special.softmax(fit.outcome_log_densities(self.readings), axis=0)
        return list(zip(probabilities, map(block, fit.outcomes), strict=True))

    def _directions(self, coefs: Array) -> Array:
        """Span the vectors' slopes in the variables that are not curved, at their greatest size."""
        is_linear = self.model.linear_variable_of >= self.model.basis.n_curved
        left, sizes, right = np.linalg.svd(coefs * is_linear, full_matrices=False)
        kept = sizes > _ROUNDING * np.abs(coefs).max()
        return (np.abs(left).max(axis=0) * sizes)[kept, None] * right[kept]

    def _of_block(
        self, rule: PredictionRule, block: Block, probabilities: Array, directions: Array
    ) -> Iterator[TrueNodes]:
        if isinstance(rule, LevelAverage):
            levels = zip(special.softmax(rule.joint(block), axis=0), block.at_levels(), strict=True)
            for of_level, at_level in levels:
                yield from self._of_block(
                    rule.at_true_levels, at_level, probabilities * of_level, directions
                )
            return
        noisy = self.fit.builder.terms.noisy
        kept = np.array([noisy.index(j) for j in self.terms.noisy], int)
        shifts = rule.shifts(block) if isinstance(rule, PosteriorAverage) else 0.0
        parts = []
        log_densities = []
        for proposal in proposals(self.fit.builder.model, block):
            for full in proposal.posteriors(rule.covariate_model):
                covariance = full.covariance[:, kept[:, None], kept]
                posterior = replace(full, mean=(full.mean + shifts)[kept], covariance=covariance)
                log_densities.append(posterior.log_density)
                parts.append(self._of_component(rule, proposal, posterior, directions))
        shares = special.softmax(log_densities, axis=0)
        totals = np.sum(shares * [part.weights.sum(axis=0) for part in parts], axis=0)
        shares *= probabilities / totals
        pairs = list(zip(shares, parts, strict=True))
        yield TrueNodes(
            block,
            np.vstack([share * part.weights for share, part in pairs]),
            np.concatenate([part.functions for part in parts], axis=1),
            np.sum([share * part.weights.sum(axis=0) * part.moments for share, part in pairs], 0),
            self.model.link.normal_scale if isinstance(rule, ApproximateRefinement) else None,
        )

    def _of_component(
        self, rule: PredictionRule, proposal: Proposal, posterior: Posterior, directions: Array
    ) -> TrueNodes:
        block = proposal.observed
        basis = self.model.basis
        mean = posterior.mean
        moments = np.array([mean, mean**2 + posterior.covariance.diagonal(0, 1, 2).T])
        ones = np.ones((1, len(block)))
        if type(rule) is Calibration or not basis.n_noisy:
            # Regression calibration's coefficients are those of the calibrated terms.
            functions = basis.expected(mean, posterior.covariance)
            return TrueNodes(block, ones, functions[:, None], moments)

        curved = basis.n_curved
        factor = batched.cholesky(posterior.covariance)
        loadings = factor[:, :, :curved]
        sds = np.zeros(0)
        if len(directions):
            # Turn the other axes so that only the first few move η.
            slopes = np.array([self.model.eta(each, block).slopes for each in directions])
            linear = factor[:, :, curved:]
            gradients = linear.mT @ slopes.T  # Shape (rows or 1, linear variables, directions).
            if linear.shape[2] > 1:
                axes, gradients = np.linalg.qr(gradients)
                linear = linear @ axes
            sds = np.linalg.norm(gradients, axis=2).max(axis=0)
            loadings = np.broadcast_to(loadings, (len(linear), *loadings.shape[1:]))
            loadings = np.concatenate([loadings, linear], axis=2)
        loadings = loadings.transpose(1, 2, 0)
        nodes = self._rule(sds)
        if basis.curves:
            nodes, mass, _ = basis.curves.place(mean, factor, nodes)
            ones = ones * mass
        if self.model.measurement.error_curves:
            ones = ones * proposal.importance_ratios(nodes, mean, loadings)
        functions = basis.expected(nodes.placed(mean, loadings))
        return TrueNodes(block, nodes.weights[:, None] * ones, functions, moments)

    def _rule(self, sds: Array) -> Nodes:
        """Take an axis for each curved variable, and one for each of these SDs of η."""
        basis = self.model.basis
        rule = self.fit.prediction_rule
        rule = rule.at_true_levels if isinstance(rule, LevelAverage) else rule
        steepness = 1 if isinstance(self.model.family, Logit) else MEAN_STEEPNESS
        sds = np.minimum(steepness * sds[: basis.n_noisy - basis.n_curved], _MAX_SD)
        # These orders give the mean of an expit to about 1e-5.
        orders = np.ceil(2 + 3 * sds + 1.5 * sds**2).astype(int).tolist()
        if basis.n_curved:
            # A curved variable's axis also carries the part of the others that it predicts.
            fitted = getattr(rule, "rule", _LEAST_CURVED_RULE).order
            orders = [max(fitted, *orders, _LEAST_CURVED_RULE.order)] * basis.n_curved + orders
        return _product_rule(tuple(orders))


@cache
def _product_rule(orders: tuple[int, ...]) -> Nodes:
    """Multiply Gauss-Hermite rules of these orders, unless that gives more nodes than usual."""
    usual = FixedRule(max(orders, default=1)).fixed(len(orders))
    if math.prod(orders) >= len(usual.weights):
        return usual
    rules = [FixedRule(order).fixed(1) for order in orders]
    points = np.meshgrid(*(rule.points[0] for rule in rules))
    weights = np.prod(np.meshgrid(*(rule.weights for rule in rules)), axis=0)
    return Nodes(np.reshape(points, (len(orders), -1)), weights.ravel())
