"""The sizes past which a method would take more than minutes for 10,000 rows."""

import math

import numpy as np

from .._decision import Decision
from .._input.column import label_text
from .._model.comparisons import Comparisons
from .._model.model import MAX_NOISY, MAX_NOISY_FOR_LASSO
from .._model.problem import Problem
from .._model.proposal import censoring_nodes, count_error_components
from .._model.risk_sets import FollowUp
from .._numerics.batched import Array
from .._numerics.normal_integral import integral_dimension
from .._numerics.quadrature import MAX_PRODUCT_DIMENSION
from .._refusal import Refusal

#: Time is linear in the rows, which have no limit. Fewer than this leave room for a larger model.
COUNTED_ROWS = 10_000
#: Each noisy column in a square or a product adds an axis of integration.
MAX_CURVED = 30
#: The limit on rows × nodes × about the square of the number of nonlinear terms.
MAX_INTEGRAL = 3e9
#: The limit on the entries of calibration's derivatives, which must fit in memory.
MAX_DERIVATIVES = 3e7
#: The limit on a matched set's rows × the lesser of its numbers of cases and controls.
MAX_SET_SIZE = 2_000_000
#: The limits on a stack of comparisons: its coefficients, and its rows × those coefficients.
MAX_STACKED_COEFFICIENTS = 1500
MAX_STACK_ENTRIES = 6e7
#: The usual number of quadrature nodes in 0, 1, 2, and 3 or more dimensions.
_USUAL_NODES = (1, 12, 400, 1728)


def counted_rows(problem: Problem) -> int:
    return min(len(problem), COUNTED_ROWS)


def integration_decision(problem: Problem) -> Decision:
    """Record how ``solve_integral`` averages a score over noise added to the readings."""
    dimension = integral_dimension(problem.model.basis)
    return Decision(
        subject="the added noise",
        question="How is the score averaged over it?",
        answer="By Monte-Carlo draws" if dimension > MAX_PRODUCT_DIMENSION else "By quadrature",
        test="dimension of the integral",
        statistic=dimension,
        threshold=MAX_PRODUCT_DIMENSION,
    )


def refuse_many_noisy(count: int) -> None:
    """Limit a fit without an L1 penalty, which estimates a coefficient for every column."""
    if count > MAX_NOISY:
        raise ValueError(
            f"{count:,} columns are noisy; the limit is {MAX_NOISY}. Select fewer columns, or let "
            f"an L1 penalty select among up to {MAX_NOISY_FOR_LASSO:,}: set l1_ratio and alpha."
        )


def refuse_large_stack(problem: Problem, comparisons: Comparisons | None) -> None:
    """Limit a model of several classes, whose comparisons must all fit in memory."""
    if comparisons is None or comparisons.layout(problem.n_terms).is_single:
        return
    n_coef = len(comparisons.layout(problem.n_terms).term_of)
    states = problem.groups[0].states
    n_true_classes = states.indicators.shape[1] if states else 1
    entries = len(problem) * comparisons.n_slots * n_true_classes * n_coef
    if n_coef > MAX_STACKED_COEFFICIENTS or entries > MAX_STACK_ENTRIES:
        raise ValueError(
            f"{len(comparisons.classes)} classes and {problem.n_terms:,} terms give {n_coef:,} "
            f"coefficients, and {entries:.3g} entries in the comparisons of {len(problem):,} rows. "
            f"The limits are {MAX_STACKED_COEFFICIENTS:,} and {MAX_STACK_ENTRIES:.0e}. Merge "
            "classes, use fewer terms or rows, or wrap the model in OneVsOneClassifier."
        )


def refuse_many_curved(problem: Problem) -> None:
    count = problem.model.basis.n_curved
    if count > MAX_CURVED:
        raise Refusal(
            f"{count} noisy columns are squared or multiplied together; this method's limit is "
            f"{MAX_CURVED}.",
            "Keep fewer.",
        )


def refuse_large_integral(
    problem: Problem, with_latent_classes: bool = False, rank: int = 1
) -> None:
    """Limit a method that integrates over the noisy columns in every pass through the rows.

    The integral may be repeated for each misclassified state and each component of the error.
    """
    basis = problem.model.basis
    nodes = (
        _USUAL_NODES[min(integral_dimension(basis, rank), len(_USUAL_NODES) - 1)] * basis.n_pieces
    )
    if with_latent_classes:
        block = problem.groups[0]
        n_states = math.prod(block.states.indicators.shape[:2]) if block.states else 1
        nodes *= n_states * count_error_components(problem.model, block)
        n_censored = len(problem.model.measurement.censored)
        if n_censored > MAX_PRODUCT_DIMENSION:
            raise Refusal(
                f"{n_censored} noisy columns are censored; the likelihood's limit is "
                f"{MAX_PRODUCT_DIMENSION}."
            )
        nodes *= len(censoring_nodes(n_censored).weights)
    # Both the cost of a pass and the number of passes grow with the nonlinear terms.
    n_nonlinear = len(basis) - 1 - basis.n_noisy
    size = counted_rows(problem) * nodes * (n_nonlinear + 1) * (n_nonlinear + 4)
    if size > MAX_INTEGRAL:
        raise Refusal(
            f"The integral over the noisy columns has the size {size:.2g}; the limit is "
            f"{MAX_INTEGRAL:.0e}. It has about {nodes:,} nodes a row, and {n_nonlinear} terms "
            "that are not linear.",
            "Use fewer curves, knots, bands or squares.",
        )


def refuse_many_derivatives(problem: Problem) -> None:
    """Limit calibration, which differentiates each score in every parameter of X's distribution."""
    n_noisy = problem.model.basis.n_noisy
    if problem.n_terms**2 * n_noisy > MAX_DERIVATIVES and not problem.penalty.has_lasso:
        raise Refusal(
            f"Calibration has {problem.n_terms:,} terms and {n_noisy} noisy columns; its limit is "
            f"{MAX_DERIVATIVES:,.0f} for terms² × noisy columns.",
            "Select fewer.",
        )


def refuse_large_sets(follow_up: FollowUp, cases: Array) -> None:
    """Limit the exact likelihood of matched sets. Every method needs it, so none is offered."""
    n_rows = np.bincount(follow_up.groups)
    n_cases = np.bincount(follow_up.groups[cases], minlength=len(n_rows))
    sizes = n_rows * np.minimum(n_cases, n_rows - n_cases)
    largest = sizes.argmax()
    if n_cases.max() > 1 and sizes[largest] > MAX_SET_SIZE:
        raise ValueError(
            f"Set {label_text(follow_up.labels[largest])!r} has {n_rows[largest]:,} rows, of which "
            f"{n_cases[largest]:,} are cases. Its rows × the lesser of its cases and controls is "
            f"{sizes[largest]:,}; the limit is {MAX_SET_SIZE:,}. If every set is large, use "
            "MeasurementErrorClassifier with the set as a text column. Otherwise split the large "
            "sets at random into sets of a few hundred rows, which loses almost no precision."
        )
