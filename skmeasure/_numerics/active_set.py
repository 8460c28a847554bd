"""Newton's step under an L1 penalty, by an active-set method.

With a gradient g and an information H at a point p, the new point b has the scores
s = g − H (b − p). It must have sⱼ = strengthⱼ × sign(bⱼ) where bⱼ is not zero, and
|sⱼ| ≤ strengthⱼ where it is. H need not be symmetric, and has to be positive only among the entries
that are not zero, which are called active.
"""

import numpy as np

from .batched import Array

#: This share of the information's diagonal is added to it, so that an entry which repeats the
#: active ones displaces one of them. It shortens the step, and does not move the solution.
_DAMPING = 1e-10
#: A score must exceed its strength by this share of it, or else by rounding error, to enter.
_ENTRY_MARGIN = 1e-9
_ROUNDING = 1e-14
#: An eigenvalue may be below zero by this share of the diagonal, as those of copied columns are.
_SLACK = 1e-6
#: As many entries may enter at once as are active, or this many if that is more.
_MIN_ENTRANTS = 10
#: A matrix that is not symmetric could make the search cycle. It has so many rounds an entry.
_ROUNDS_PER_ENTRY = 10


def lasso_step(information: Array, gradient: Array, point: Array, strengths: Array) -> Array:
    """Return b − p, where the zeros of b are exact.

    Raise ``LinAlgError`` if the information is not positive among the entries that must be active.
    """
    new = point.copy()
    scores = gradient
    signs = np.sign(point)
    is_free = strengths == 0
    damping = _DAMPING * np.abs(np.diag(information))
    entrants = np.zeros(0, int)
    for _ in range(_ROUNDS_PER_ENTRY * (len(point) + 1)):
        active = np.flatnonzero(is_free | (signs != 0))
        matrix = information[np.ix_(active, active)] + np.diag(damping[active])
        if len(entrants) > 1 and not is_positive(matrix):
            # Some of them may not be needed once the strongest have entered.
            entrants, waiting = np.array_split(entrants, 2)
            signs[waiting] = 0
            continue
        if len(entrants) == 1 and not is_positive(matrix):
            break
        move = np.linalg.solve(matrix, (scores - strengths * signs)[active])

        # Stop where the first entry reaches zero, and drop it.
        crosses = ~is_free[active] & (signs[active] * (new[active] + move) < 0)
        fractions = -new[active][crosses] / move[crosses]
        fraction = fractions.min(initial=1.0)
        leaving = active[crosses][fractions == fraction]
        new[active] += fraction * move
        new[leaving] = 0
        signs[leaving] = 0
        moved = np.flatnonzero(new != point)
        scores = gradient - information[:, moved] @ (new - point)[moved]
        scores -= damping * (new - point)
        if len(leaving):
            was_stuck = len(entrants) == 1 and entrants[0] in leaving and fraction == 0
            if was_stuck:
                break
            entrants = entrants[(signs[entrants] != 0) & (new[entrants] == 0)]
            continue

        excess = np.abs(scores) - (1 + _ENTRY_MARGIN) * strengths
        excess[active] = 0
        n_entrants = min(np.count_nonzero(excess > _ROUNDING), max(len(active), _MIN_ENTRANTS))
        if not n_entrants:
            return new - point
        entrants = np.argsort(-excess, kind="stable")[:n_entrants]
        signs[entrants] = np.sign(scores[entrants])
    raise np.linalg.LinAlgError("The information is not positive among the active entries.")


def is_positive(matrix: Array, slack: float = _SLACK) -> bool:
    """Tell whether vᵀ matrix v is positive for every v, with this share of its diagonal added."""
    try:
        np.linalg.cholesky(matrix + matrix.T + np.diag(slack * np.abs(np.diag(matrix))))
    except np.linalg.LinAlgError:
        return False
    return True
