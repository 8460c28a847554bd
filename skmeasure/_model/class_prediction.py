"""Predict several classes for noisy rows, by averaging their probabilities over the true values.

Each function takes ``coefs`` of shape (linear predictors, terms), and gives log probabilities of
shape (classes, rows).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from .._numerics.batched import Array
from .._numerics.normal_integral import integral_dimension
from .._numerics.quadrature import FixedRule
from .block import Block
from .comparisons import Comparisons, Ordinal
from .family import Family
from .prediction import LevelAverage, PosteriorAverage, PredictionRule, posterior_integrals
from .proposal import least_order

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
    totals = _softmax_totals(comparisons, rule, coefs, block) + 1e-300
    return np.log(totals / totals.sum(axis=0))


def _softmax_totals(
    comparisons: Comparisons, rule: PredictionRule, coefs: Array, block: Block
) -> Array:
    """Return the classes' mean probabilities."""
    if isinstance(rule, LevelAverage):
        levels = zip(special.softmax(rule.joint(block), axis=0), block.at_levels(), strict=True)
        inner = rule.at_true_levels
        return np.sum([p * _softmax_totals(comparisons, inner, coefs, b) for p, b in levels], 0)
    if not isinstance(rule, PosteriorAverage):  # Calibration has one value for each η.
        return special.softmax([rule.predict(coef, block) for coef in coefs], axis=0)
    basis = rule.model.basis
    dimension = integral_dimension(basis, comparisons.rank)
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
                *_components(comparisons, rule, coefs, block[batch]), strict=True
            )
            totals = np.sum(special.softmax(log_densities, axis=0)[:, None] * means, axis=0)
            result[:, batch] = totals / totals.sum(axis=0)
    return result


def _components(
    comparisons: Comparisons, rule: PosteriorAverage, coefs: Array, block: Block
) -> Iterator[tuple[Array, Array]]:
    """Yield the log density of each normal component of X's posterior, and its mean softmax."""
    eta = comparisons.joint_eta(rule.model, coefs, block)
    for posterior, integral in posterior_integrals(
        rule.model, rule.covariate_model, eta, block, rule.rule, rule.shifts(block)
    ):
        yield posterior.log_density, integral.mean(special.softmax(integral.eta(), axis=0))
