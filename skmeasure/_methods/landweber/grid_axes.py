"""Place the nodes of a grid's axes, closely enough to resolve X given its reading.

Readings are standardised, so their SD is 1. ``grid`` defines the axes and the index.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._model.error_distribution import ErrorDistribution
from ..._model.model import Model
from ..._numerics.batched import Array
from ..._numerics.lattice import STENCIL_NODES, Axis, chebyshev_stencil

#: An axis extends this many SDs of the error beyond the readings.
_MARGIN = 4.0
#: The step in SDs of X given its reading, if one axis has an error.
_STEP = 0.5
#: The same if several have, as the cost is the product of their lengths.
_STEP_OF_SEVERAL = 0.6
#: The same beside a jump of a curve.
_STEP_AT_JUMP = 0.3
#: However small the error, a step is at least this many SDs of the readings.
_MIN_STEP = 0.1
_MIN_STEP_AT_JUMP = 0.004
#: Steps lengthen by this fraction of the distance from a jump.
_STEP_GROWTH = 0.1
#: The index's step in logits, if it has an error.
INDEX_STEP = 0.4
#: An exact index is only interpolated, so its step can be longer.
_EXACT_INDEX_STEP = 0.6
#: With this many steps beyond an exact index's values, each value is central in its stencil.
_INDEX_MARGIN = 2
#: That is needed only for the values within this many SDs of their mean.
_BULK = 1.5
#: Step multiplier for the coarse grid that screens for a root.
_SCREENING_FACTOR = 2.0
#: Scores are smooth over this step in log(1 + error variance / _VARIANCE_SCALE).
_VARIANCE_STEP = 0.7
_VARIANCE_SCALE = 0.02
#: The steps resolve every component of an error that is more probable than this.
_RARE_COMPONENT = 0.05
#: This many readings are enough for their quantiles.
_QUANTILE_ROWS = 50_000


def variance_stencil(variances: Array) -> tuple[Array, Array]:
    """Return a few variances, and weights (those, rows) that interpolate each row's from them."""
    nodes, weights = chebyshev_stencil(np.log1p(variances / _VARIANCE_SCALE), _VARIANCE_STEP)
    return _VARIANCE_SCALE * np.expm1(nodes), weights


def variable_axis(
    model: Model,
    readings: Array,
    distribution: ErrorDistribution,
    error_sd: Callable[[Array], Array],
    jumps: Array,
    n_noisy_axes: int,
) -> Axis:
    """Return one variable's axis, whose steps shorten towards the jumps of its curve."""
    # A long tail inflates the SD beyond the width of the bulk.
    deciles = np.quantile(readings[:: 1 + len(readings) // _QUANTILE_ROWS], [0.1, 0.9])
    min_step = _MIN_STEP * float(np.clip(np.ptp(deciles), 0.3, 1)) / (model.grid_refinement or 1)
    usual_step = _STEP if n_noisy_axes == 1 else _STEP_OF_SEVERAL
    usual_step *= _coarseness(model) / (model.grid_refinement or model.family.steepness**0.5)
    narrowest = min(1, distribution.sds[distribution.proportions > _RARE_COMPONENT].min())

    def step(x: Array) -> Array:
        sd = error_sd(x) * narrowest
        posterior_sd = sd / np.sqrt(1 + sd**2)
        near = np.maximum(_STEP_AT_JUMP / _STEP * usual_step * posterior_sd, _MIN_STEP_AT_JUMP)
        far = np.maximum(usual_step * posterior_sd, min_step)
        # The blend is smooth, as a large t would mistake a kink for information about the jump.
        closeness = (1 / (near**2 + (_STEP_GROWTH * (x - jumps[:, None])) ** 2)).sum(axis=0)
        return (far**-2 + closeness) ** -0.5

    values = _padded(readings, 1.0)
    ends = np.array([values.min(), values.max()])
    margin = (_MARGIN * distribution.tail_sd * error_sd(ends)).max()
    return Axis.graded(values, max(margin, STENCIL_NODES / 2 * _MIN_STEP), step, jumps)


def exact_index_axis(model: Model, values: Array) -> Axis:
    step = _EXACT_INDEX_STEP / _index_steepness(model)
    return Axis.even(values, _INDEX_MARGIN * step, step)


def trimmed(axis: Axis, values: Array, weights: Array) -> Axis:
    """Drop the outer nodes of an exact index's axis that only a few outlying values would use.

    Those values get one-sided stencils, which are a little less accurate.
    """
    mean = values @ weights / weights.sum()
    sd = np.sqrt((values - mean) ** 2 @ weights / weights.sum())
    bulk = mean + _BULK * sd * np.array([-1, 1])
    # The stencil of a value has half of its nodes on each side.
    first, stop = axis.nodes.searchsorted(bulk) + np.array([-1, 1]) * (STENCIL_NODES // 2)
    kept = slice(np.clip(first, 0, _INDEX_MARGIN), max(stop, len(axis) - _INDEX_MARGIN))
    return Axis(axis.nodes[kept], axis.widths[kept], axis.weights[kept])


def noisy_index_axes(model: Model, values: Array, sd: float, variances: Array) -> list[Axis]:
    """Return an axis for each error variance of an index whose values have about this SD."""
    step = INDEX_STEP / _index_steepness(model)
    values = _padded(values, sd)
    margins = (max(_MARGIN * math.sqrt(v), STENCIL_NODES / 2 * step) for v in variances)
    return [Axis.even(values, margin, step) for margin in margins]


def _coarseness(model: Model) -> float:
    return _SCREENING_FACTOR if model.is_screening else 1.0


def _index_steepness(model: Model) -> float:
    steepness = model.family.steepness
    if model.grid_refinement is not None:
        # A regressor's likelihood needs fewer nodes to interpolate it than to integrate over it.
        steepness = max(1.0, steepness / 2)
    return steepness / _coarseness(model)


def _padded(values: Array, sd: float) -> Array:
    """Add values about the mean. An axis that hugged a few readings would make M depend on them."""
    return np.append(values, values.mean() + sd * np.linspace(-2, 2, 9))
