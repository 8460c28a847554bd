"""Integrate over X given a reading whose error is not normal in x.

Normal errors stand in for it, which keeps each posterior normal: one for each component of the
error's law. Where the error's SD follows x, the stand-in is wider, and the nodes' weights are
multiplied by the true p(w | x) over the stand-in's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.quadrature import Nodes
from .block import Block
from .covariate_model import CovariateModel, Posterior
from .model import Model

#: For each unit of the SD's slope, the stand-in moves up that slope and widens by these many SDs.
_SHIFT, _WIDENING = 1.0, 1.5
#: And its SD is at least this many of the row's average.
_FLOOR = 2.0
MAX_STAND_INS = 100


def least_order(model: Model) -> int:
    """Of a Gauss-Hermite rule for the weights: 30 for an error of 30%."""
    return max(
        (round(9 + 70 * curve.slope) for curve in model.measurement.error_curves.values()),
        default=2,
    )


@dataclass(frozen=True)
class Proposal:
    model: Model
    true: Block
    #: With the stand-in's readings and error.
    block: Block
    #: Of this component of the errors: its log probability, and each error's mean and SD in SDs.
    log_chance: Array | float
    means: Array
    sds: Array

    def posteriors(self, covariate_model: CovariateModel) -> Iterator[Posterior]:
        for each in covariate_model.posteriors(self.block):
            yield replace(each, log_density=each.log_density + self.log_chance)

    def mass(self, nodes: Nodes, centre: Array, loadings: Array) -> Array:
        """At the nodes of X = centre + loadings ξ, with shape (nodes, rows)."""
        curved, logs = self.model.basis.n_curved, np.zeros((len(nodes.weights), len(self.block)))
        x = nodes.placed(centre[:curved], loadings[:curved, :curved])
        for j, curve in self.model.measurement.error_curves.items():
            level = np.sqrt(self.true.error[:, j, j])
            sd = np.where(level, level * curve(x[j]), 1)
            own = ((self.true.readings[j] - x[j]) / sd - self.means[j]) / self.sds[j]
            other = np.where(level, self.block.error[:, j, j], 1)
            gap = np.log(other / (sd * self.sds[j]) ** 2) - own**2
            logs += (level > 0) * (gap + (self.block.readings[j] - x[j]) ** 2 / other)
        return np.exp(np.clip(logs / 2, -100, 100))


def count_error_components(model: Model, block: Block) -> int:
    """The combinations of the errors' components. Too many are refused."""
    counts = {
        j: np.unique(np.asarray(block.counts)[j]).tolist() for j in model.measurement.distributions
    }
    count = math.prod(
        max(len(law.of_mean(each).sds) for each in counts[j])
        for j, law in model.measurement.distributions.items()
    )
    if count > MAX_STAND_INS:
        raise ValueError(
            f"The errors of {len(counts)} variables are far from normal, and their mixtures "
            f"combine in {count:,} ways; the limit is {MAX_STAND_INS}. Transform some of them, as "
            "with a logarithm."
        )
    return count


def proposals(model: Model, block: Block) -> Iterator[Proposal]:
    if model.measurement.is_normal:
        yield Proposal(model, block, block, 0.0, np.zeros(0), np.zeros(0))
        return
    tables = {
        j: law.by_row(np.asarray(block.counts)[j])
        for j, law in model.measurement.distributions.items()
    }
    for choice in product(*tables.values()):
        log_chance, (means, sds) = np.zeros(len(block)), np.zeros((2, *block.readings.shape))
        sds += 1
        for j, (probability, mean, sd) in zip(tables, choice, strict=True):
            log_chance, means[j], sds[j] = log_chance + np.log(probability + 1e-100), mean, sd
        # Errors that are correlated have these laws on the axes where they are not.
        factor = block.error_factor * sds.T[:, None]
        readings = block.readings - batched.apply(block.error_factor, means)
        error = factor @ factor.mT
        for j, curve in model.measurement.error_curves.items():
            w, level = block.readings[j], np.sqrt(block.error[:, j, j])
            w, level = w - means[j] * level * curve(w), level * sds[j]
            below, above = (level * curve(w + side * level * curve(w)) for side in (-1, 1))
            readings[j], sd = w + _SHIFT * (above - below) / 2, (below + above) / 2
            # A low reading's small bar hides that it may come from a far higher value.
            sd = np.maximum(np.maximum(level * curve(w), sd), level * min(1, _FLOOR * curve.slope))
            error[:, j, j] = (sd + _WIDENING * np.abs(above - below) / 2) ** 2
        stand_in = replace(block, readings=readings, error=error)
        yield Proposal(model, block, stand_in, log_chance, means, sds)
