"""Integrate over X given a reading whose p(w | x) is not a normal density in x.

Each component of the error's mixture gives one proposal: a normal error, under which X's posterior
is normal. For a heteroscedastic error the proposal is only approximate, and is made wide. As in
importance sampling, the quadrature's weights are then multiplied by the true p(w | x) over the
proposal's.

A censored reading is integrated over the values beyond its limit, and each node of that integral
gives one more proposal.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import linalg

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.quadrature import MAX_PRODUCT_DIMENSION, FixedRule, Nodes
from .._refusal import Refusal
from .block import Block
from .covariate_model import CovariateModel, Posterior
from .error_curve import ErrorCurve
from .model import Model

#: For each unit of the error curve's slope, the proposal widens by this many SDs.
_WIDENING = 1.5
#: For each unit of that slope, its SD is at least this many times the row's average SD.
_MIN_SD_PER_SLOPE = 2.0
#: The nodes of the integral over one censored reading. With more of them, each has fewer.
_CENSORED_ORDER = 6
#: Every integral is repeated for each combination of the errors' components.
_MAX_ERROR_COMPONENTS = 100


def least_order(model: Model) -> int:
    """Return the Gauss-Hermite order that the importance ratios need: 30 for an error of 30%."""
    curves = model.measurement.error_curves.values()
    return max((round(9 + 70 * curve.slope) for curve in curves), default=2)


@dataclass(frozen=True)
class Proposal:
    model: Model
    observed: Block
    #: The same rows, with the proposal's readings and normal error.
    proposed: Block
    #: Of this component of the errors. Its means and SDs, in error SDs, are (variables, rows).
    log_probability: Array | float
    means: Array
    sds: Array
    #: The node at which the censored readings are placed, if there are any.
    node: Array | None = None

    def posteriors(self, covariate_model: CovariateModel) -> Iterator[Posterior]:
        for x in covariate_model.posteriors(self.proposed, self.node):
            yield Posterior(x.log_density + self.log_probability, x.mean, x.covariance)

    def importance_ratios(self, nodes: Nodes, centre: Array, loadings: Array) -> Array:
        """Evaluate them at the nodes ξ of X = centre + loadings ξ, with shape (nodes, rows)."""
        curved = self.model.basis.n_curved
        x = nodes.placed(centre[:curved], loadings[:curved, :curved])
        twice_log = np.zeros((len(nodes.weights), len(self.observed)))
        for j, curve in self.model.measurement.error_curves.items():
            row_sd = np.sqrt(self.observed.error[:, j, j])
            # A row without error has a ratio of 1, and only needs to avoid division by zero.
            sd = np.where(row_sd, row_sd * curve(x[j]), 1)
            proposed_variance = np.where(row_sd, self.proposed.error[:, j, j], 1)
            z = ((self.observed.readings[j] - x[j]) / sd - self.means[j]) / self.sds[j]
            proposed_z2 = (self.proposed.readings[j] - x[j]) ** 2 / proposed_variance
            log_variance_ratio = np.log(proposed_variance / (sd * self.sds[j]) ** 2)
            # A censored reading is given the error of one at its limit.
            is_seen = (row_sd > 0) & (self.observed.censored[j] == 0)
            twice_log += is_seen * (log_variance_ratio - z**2 + proposed_z2)
        return np.exp(np.clip(twice_log / 2, -100, 100))


def count_error_components(model: Model, block: Block) -> int:
    """Count the combinations of the errors' components, and refuse too many."""
    sizes = []
    for j, distribution in model.measurement.distributions.items():
        counts = np.unique(np.asarray(block.counts)[j]).tolist()
        sizes.append(max(distribution.of_mean(count).n_components for count in counts))
    total = math.prod(sizes)
    if total > _MAX_ERROR_COMPONENTS:
        raise Refusal(
            f"The errors of {len(sizes)} variables are far from normal, and their mixtures "
            f"combine in {total:,} ways; the limit is {_MAX_ERROR_COMPONENTS}.",
            "Transform some of them, as with a logarithm.",
        )
    return total


def censoring_nodes(n_censored: int) -> Nodes:
    """Return the rule for the integral over this many censored readings."""
    if n_censored <= MAX_PRODUCT_DIMENSION:
        return FixedRule(max(3, _CENSORED_ORDER + 2 - 2 * n_censored)).fixed(n_censored)
    # A two-level design with its mirror image is exact for cubics, which is enough for predictions.
    half = linalg.hadamard(2 ** (n_censored - 1).bit_length(), float)[:n_censored]
    return Nodes(np.hstack([half, -half]), np.full(2 * half.shape[1], 0.5 / half.shape[1]))


def proposals(model: Model, block: Block) -> Iterator[Proposal]:
    n_censored = 0 if block.limits is None else int(block.censored.any(axis=1).sum())
    for proposal in _by_error_component(model, block):
        if not n_censored:
            yield proposal
            continue
        nodes = censoring_nodes(n_censored)
        for node, weight in zip(nodes.points.T, nodes.weights, strict=True):
            log_probability = proposal.log_probability + np.log(weight)
            yield replace(proposal, log_probability=log_probability, node=node)


def _by_error_component(model: Model, block: Block) -> Iterator[Proposal]:
    measurement = model.measurement
    if measurement.is_normal:
        yield Proposal(model, block, block, 0.0, np.zeros(0), np.zeros(0))
        return
    counts = np.asarray(block.counts)
    at_limits = block.readings if block.limits is None else np.clip(block.readings, *block.limits)
    tables = {j: mixture.by_row(counts[j]) for j, mixture in measurement.distributions.items()}
    for components in product(*tables.values()):
        log_probability = np.zeros(len(block))
        means = np.zeros(block.readings.shape)
        sds = np.ones(block.readings.shape)
        for j, (probability, mean, sd) in zip(tables, components, strict=True):
            log_probability += np.log(probability + 1e-100)
            means[j] = mean
            sds[j] = sd
        # Correlated errors are the Cholesky factor times independent ones with these mixtures.
        factor = block.error_factor * sds.T[:, None]
        readings = block.readings - batched.apply(block.error_factor, means)
        error = factor @ factor.mT
        for j, curve in measurement.error_curves.items():
            row_sd = np.sqrt(block.error[:, j, j])
            sd = row_sd * curve(at_limits[j])
            w = block.readings[j] - means[j] * sd
            centre, variance = _normal_approximation(curve, w, row_sd * sds[j])
            readings[j] = np.where(block.censored[j], w, centre)
            error[:, j, j] = np.where(block.censored[j], (sd * sds[j]) ** 2, variance)
        limits = None if block.limits is None else block.limits - block.readings + readings
        proposed = replace(block, readings=readings, error=error, limits=limits)
        yield Proposal(model, block, proposed, log_probability, means, sds)


def _normal_approximation(curve: ErrorCurve, w: Array, row_sd: Array) -> tuple[Array, Array]:
    """Return the mean and variance of a normal density in x that covers p(w | x)."""
    sd = row_sd * curve(w)
    below = row_sd * curve(w - sd)
    above = row_sd * curve(w + sd)
    # p(w | x) is skewed towards the side on which the error is larger.
    shift = (above - below) / 2
    # A low reading's small bar hides that it may come from a far higher value.
    min_sd = row_sd * min(1, _MIN_SD_PER_SLOPE * curve.slope)
    sd = np.maximum(np.maximum(sd, (below + above) / 2), min_sd)
    return w + shift, (sd + _WIDENING * np.abs(shift)) ** 2
