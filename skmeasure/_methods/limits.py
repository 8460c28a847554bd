"""The sizes past which a method would take more than minutes for 10,000 rows."""

import math

from .._model.problem import Problem
from .._model.proposal import count_error_components
from .._numerics.normal_integral import integral_dimension
from .._refusal import Refusal

#: Time is linear in the rows, which have no limit. Fewer than this leave room for a larger model.
COUNTED_ROWS = 10_000
MAX_CURVED, MAX_INTEGRAL, MAX_DERIVATIVES = 30, 3e9, 3e7
#: What a rule usually needs in no dimension, in one, in two, and in more.
_NODES = (1, 12, 400, 1728)


def counted_rows(problem: Problem) -> int:
    return min(len(problem), COUNTED_ROWS)


def refuse_many_curved(problem: Problem) -> None:
    """For a method with an axis of integration for each."""
    if (count := problem.model.basis.n_curved) > MAX_CURVED:
        raise Refusal(
            f"{count} noisy columns are squared or multiplied together; this method's limit is "
            f"{MAX_CURVED}.",
            "Keep fewer, or use {RegressionCalibration} or, with the logit link, "
            "{WeightedCorrectedScore}.",
        )


def refuse_large_integral(problem: Problem, with_latent_classes: bool = False) -> None:
    """For a method that integrates η over all the noisy columns in every pass.

    Both a pass and the number of passes grow with the terms that are not linear.
    """
    basis, first = problem.model.basis, problem.groups[0]
    nodes = _NODES[min(integral_dimension(basis), len(_NODES) - 1)] * basis.n_pieces
    if with_latent_classes:
        states = math.prod(first.states.indicators.shape[:2]) if first.states else 1
        nodes *= states * count_error_components(problem.model, first)
    higher = len(basis) - 1 - basis.n_noisy
    if (size := counted_rows(problem) * nodes * (higher + 1) * (higher + 4)) > MAX_INTEGRAL:
        raise Refusal(
            f"The integral over the noisy columns has the size {size:.2g}; the limit is "
            f"{MAX_INTEGRAL:.0e}. It has about {nodes:,} nodes a row, and {higher} terms that "
            "are not linear.",
            "Use fewer curves, knots, bands or squares, or {RegressionCalibration}.",
        )


def refuse_many_derivatives(problem: Problem) -> None:
    """For calibration, whose standard errors need each score's in every parameter of X's law."""
    terms, size = problem.n_terms, problem.model.basis.n_noisy
    if terms**2 * size > MAX_DERIVATIVES:
        raise ValueError(
            f"Calibration has {terms:,} terms and {size} noisy columns; its limit is "
            f"{MAX_DERIVATIVES:,.0f} for terms² × noisy columns. Select fewer, or use another "
            "method."
        )
