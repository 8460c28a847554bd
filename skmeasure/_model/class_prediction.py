"""Predict several classes for noisy rows, by averaging their probabilities over the true values.

Each function takes ``coefs`` of shape (linear predictors, terms), and gives log probabilities of
shape (classes, rows).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from .._numerics import batched
from .._numerics.basis import Eta
from .._numerics.batched import Array
from .._numerics.quadrature import FixedRule
from .block import Block
from .comparisons import Comparisons, Ordinal
from .covariate_model import Posterior
from .family import Family
from .prediction import LevelAverage, PosteriorAverage, PredictionRule
from .proposal import Proposal, least_order, proposals

#: The most nodes on one axis, in two and in three dimensions. More would change no probability by
#: as much as 0.001 unless the error all but decides the class.
_MAX_ORDER = {2: 24, 3: 12}


def at_true_values(comparisons: Comparisons, link: Family, etas: Array) -> Array:
    """Evaluate the model at linear predictors of shape (predictors, rows)."""
    if isinstance(comparisons, Ordinal):
        return comparisons.log_probabilities(link.predict(etas))
    return special.log_softmax(etas, axis=0)


def given_readings(
    comparisons: Comparisons, rule: PredictionRule, coefs: Array, block: Block
) -> Array:
    if isinstance(comparisons, Ordinal):
        # The average of a difference is the difference of the binary averages.
        return comparisons.log_probabilities(np.array([rule.predict(c, block) for c in coefs]))
    totals = _softmax_totals(rule, coefs, block) + 1e-300
    return np.log(totals / totals.sum(axis=0))


def _softmax_totals(rule: PredictionRule, coefs: Array, block: Block) -> Array:
    """Return the classes' mean probabilities."""
    if isinstance(rule, LevelAverage):
        levels = zip(special.softmax(rule.joint(block), axis=0), block.at_levels(), strict=True)
        return np.sum([p * _softmax_totals(rule.at_true_levels, coefs, b) for p, b in levels], 0)
    assert isinstance(rule, PosteriorAverage)
    basis = rule.model.basis
    # The differences between the classes span no more than this many dimensions of X.
    dimension = min(basis.n_noisy, basis.n_curved + len(coefs) - 1)
    order = min(rule.rule.order, _MAX_ORDER.get(dimension, rule.rule.order))
    rule = replace(rule, rule=FixedRule(max(order, least_order(rule.model))))
    result = np.empty((len(coefs), len(block)))
    is_censored = block.censored.any(axis=0)
    size = max(1, 2**18 // (rule.rule.size(dimension) * basis.n_pieces * len(coefs)))
    # Only the censored rows need the further integral over their readings.
    for rows in map(np.flatnonzero, (is_censored, ~is_censored)):
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            log_densities, means = zip(
                *_components(rule, coefs, block[batch], dimension), strict=True
            )
            totals = np.sum(special.softmax(log_densities, axis=0)[:, None] * means, axis=0)
            result[:, batch] = totals / totals.sum(axis=0)
    return result


def _components(
    rule: PosteriorAverage, coefs: Array, block: Block, dimension: int
) -> Iterator[tuple[Array, Array]]:
    """Yield the log density of each normal component of X's posterior, and its mean softmax."""
    etas = [rule.model.eta(coef, block) for coef in coefs]
    for proposal in proposals(rule.model, block):
        for posterior in proposal.posteriors(rule.covariate_model):
            shifted = replace(posterior, mean=posterior.mean + rule.shifts(block))
            values, weights = _at_nodes(etas, proposal, shifted, rule.rule, dimension)
            values = np.exp(values - values.max(axis=0))
            means = np.einsum("kmn,mn->kn", values, weights / values.sum(axis=0))
            yield posterior.log_density, means


def _at_nodes(
    etas: list[Eta], proposal: Proposal, posterior: Posterior, rule: FixedRule, dimension: int
) -> tuple[Array, Array]:
    """Return each class's η, of shape (classes, nodes, rows), and weights (nodes, rows or 1)."""
    basis = etas[0].basis
    curved = basis.n_curved
    mean = posterior.mean
    factor = batched.cholesky(posterior.covariance)
    loadings = factor.transpose(1, 2, 0)
    nodes = rule.fixed(dimension)
    mass = np.ones((1, 1))
    if basis.curves:
        nodes, mass, higher = basis.curves.place(mean, factor, nodes)
    elif basis.pairs:
        x = nodes.placed(mean[:curved], loadings[:curved, :curved])
        higher = np.array([x[a] * x[b] for a, b in basis.pairs])
    if proposal.model.measurement.error_curves:
        mass = mass * proposal.importance_ratios(nodes, mean, loadings)

    # The slopes in standard normal coordinates have the shape (rows or 1, classes, variables).
    slopes = np.array([eta.slopes for eta in etas]).transpose(2, 0, 1) @ factor
    slopes = slopes - slopes.mean(axis=1, keepdims=True)
    if dimension < basis.n_noisy:
        # Turn the linear variables' axes so that only the first few move the classes apart.
        axes, lengths, _ = np.linalg.svd(slopes[:, :, curved:], full_matrices=False)
        principal = (axes * lengths[:, None])[:, :, : dimension - curved]
        slopes = np.concatenate([slopes[:, :, :curved], principal], axis=2)
    levels = np.array([eta.level + batched.dot(eta.slopes, mean) for eta in etas])
    if nodes.points.ndim == 3:
        spread = slopes @ nodes.points.transpose(2, 0, 1)
    else:
        spread = slopes @ nodes.points
    values = levels[:, None] + spread.transpose(1, 2, 0)
    if basis.curves or basis.pairs:
        values += np.array([np.sum(eta.higher[:, None] * higher, axis=0) for eta in etas])
    return values, nodes.weights[:, None] * mass
