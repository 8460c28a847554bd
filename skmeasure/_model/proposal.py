"""Integrate over X given a reading whose error is not normal in x.

A wider normal error stands in for it, which keeps each posterior normal. The nodes' weights are
then multiplied by the true p(w | x) over the stand-in's.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._numerics.batched import Array
from .._numerics.quadrature import Nodes
from .problem import Block, Model

#: For each unit of the SD's slope, the stand-in moves up that slope and widens by these many SDs.
_SHIFT, _WIDENING = 1.0, 1.5
#: And its SD is at least this many of the row's average.
_FLOOR = 2.0


def least_order(model: Model) -> int:
    """Of a Gauss-Hermite rule for the weights: 30 for an error of 30%."""
    return max((round(9 + 70 * curve.slope) for curve in model.error_curves.values()), default=0)


@dataclass(frozen=True)
class Proposal:
    model: Model
    true: Block
    #: With the stand-in's readings and error.
    block: Block

    @classmethod
    def of(cls, model: Model, block: Block) -> "Proposal":
        if not model.error_curves:
            return cls(model, block, block)
        readings = block.readings.copy()
        error = np.broadcast_to(block.error, (len(block), *block.error.shape[1:])).copy()
        for j, curve in model.error_curves.items():
            w, level = block.readings[j], np.sqrt(error[:, j, j])
            below, above = (level * curve(w + side * level * curve(w)) for side in (-1, 1))
            sd = np.maximum(level * curve(w), (below + above) / 2)
            readings[j] += _SHIFT * (above - below) / 2
            # A low reading's small bar hides that it may come from a far higher value.
            sd = np.maximum(sd, level * min(1, _FLOOR * curve.slope))
            error[:, j, j] = (sd + _WIDENING * np.abs(above - below) / 2) ** 2
        return cls(model, block, replace(block, readings=readings, error=error))

    def mass(self, nodes: Nodes, centre: Array, loadings: Array) -> Array:
        """At the nodes of X = centre + loadings ξ, with shape (nodes, rows)."""
        curved, logs = self.model.basis.n_curved, np.zeros((1, 1))
        x = nodes.placed(centre[:curved], loadings[:curved, :curved])
        for j, curve in self.model.error_curves.items():
            noisy = self.true.error[:, j, j] > 0
            own = np.where(noisy, self.true.error[:, j, j] * curve(x[j]) ** 2, 1)
            other = np.where(noisy, self.block.error[:, j, j], 1)
            logs = logs + np.log(other / own) + (self.block.readings[j] - x[j]) ** 2 / other
            logs -= (self.true.readings[j] - x[j]) ** 2 / own
        return np.exp(np.clip(logs / 2, -100, 100))
