"""Find grades that are in the wrong order, as text is when it is sorted by the alphabet.

Under a cumulative model, the mean of η rises from each grade to the next. scikit-learn's ensembles
and ``cross_val_predict`` replace y by its sorted positions, and so lose a declared order too.
"""

import numpy as np

from .._model.comparisons import Ordinal
from .._numerics.batched import Array, relative_eigh
from .._study.study import Study
from .._text import listing
from .._thresholds import GRADE_ORDER_SHARE, GRADE_ORDER_Z
from .context import CheckContext, Finding


def find_misordered_grades(context: CheckContext) -> Finding | None:
    if not isinstance(context.outcome.comparisons, Ordinal):
        return None
    grades = np.asarray(context.outcome.classes)
    # An order that sorting would not give was chosen on purpose, and intervals have their own.
    if (np.sort(grades) != grades).any() or hasattr(grades[0], "left"):
        return None
    study = context.study
    problem = study.problem
    weights = study.outcome.memberships[:, problem.rows] * problem.weights  # (grades, rows)
    shares = weights.sum(axis=1)
    terms = problem.design - problem.gram[0, :, None]
    # The direction that best separates the grades is fitted in half of the rows and judged in the
    # other half, since with many terms some direction puts them in any order.
    fitting, judging = np.arange(len(problem)) % 2 == [[0], [1]]
    sums = (weights * fitting) @ terms.T
    total = problem.gram - np.outer(problem.gram[0], problem.gram[0])
    axes = relative_eigh(sums.T @ (sums / shares[:, None]), total)[1]
    weights = weights * judging
    if not (axes.size and weights.any(axis=1).all()):
        return None
    scores = axes[:, -1] @ terms
    weights /= weights.sum(axis=1, keepdims=True)
    means = weights @ scores
    per_row = np.sum(weights**2, axis=1) * problem.design_effect
    variances = (per_row + 1 / _rows_behind_biases(study)) * np.var(scores)
    # These have the shape (lower grade, higher grade).
    rises = np.triu(means - means[:, None])
    is_clear = np.abs(rises) > GRADE_ORDER_Z * np.sqrt(variances + variances[:, None])
    signs = np.sign(rises[is_clear & (np.abs(rises) > GRADE_ORDER_SHARE * np.ptp(means))])
    if len(set(signs)) < 2:
        return None
    order = grades[np.argsort(means)].tolist()
    return Finding(
        f"The grades are taken in the order {listing(grades.tolist(), 30)}, but the covariates put "
        f"them in the order {listing(order, 30)}, or its reverse.",
        "If the classes have no order, leave out ordinal=True. scikit-learn's wrappers lose the "
        "order of a categorical, so under them code y as 0, 1, 2 and so on beforehand. Otherwise "
        "list the grades from the lowest to the highest, reversing this list if need be",
        f"y = pd.Categorical(np.asarray(y), {order!r}, ordered=True)",
    )


def _rows_behind_biases(study: Study) -> Array | float:
    """Count each grade's rows in the smallest sub-study that gives the grades their own biases.

    Such a bias is subtracted from all of a grade's readings, and so is its sampling error.
    """
    parameters = study.estimation.parameters
    if not parameters.has_differential_bias:
        return np.inf
    by_outcome = range(parameters.shifts.shape[1])[parameters.of_outcome]
    substudies = [
        each.rows
        for each in study.estimation.estimated
        if each.entry.array == "shifts" and each.entry.index[1] in by_outcome
    ]
    return np.maximum(study.outcome.memberships[:, min(substudies, key=len)].sum(axis=1), 1)
