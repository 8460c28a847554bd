"""The error statement for a category that is recorded wrongly with known probabilities."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._docstrings import documented
from ._text import level_key
from ._thresholds import MIN_SINGULAR_VALUE

#: A published matrix is rounded to two digits, so its rows may miss 1 by this much.
_ROUNDING = 0.0101


@documented
@dataclass(frozen=True, init=False, repr=False)
class Misclassified:
    """A category, or the outcome, that is recorded wrongly with known probabilities.

    The probabilities are taken to be the same in every row. Where they may differ, or are
    uncertain, use :class:`Validation`.

    Parameters
    ----------
    matrix : data frame, optional
        A row for each true level and a column for each recorded one, labelled with the levels.
        Each row sums to one.
    sensitivity : float, optional
        For two levels, in place of a matrix: the probability that a true positive is recorded as
        one. The later level is the positive one.
    specificity : float, optional
        The same for a true negative.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficient is 1.

    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> smoker = rng.random((20_000, 1)) < 0.3
    >>> X = rng.random((20_000, 1)) < np.where(smoker, 0.8, 0.05)
    >>> error = {0: sm.Misclassified(sensitivity=0.8, specificity=0.95)}
    >>> y = rng.logistic(size=20_000) < smoker[:, 0] - 1
    >>> model = sm.LandweberFridmanClassifier(error_variance=error).fit(X, y)
    >>> model.coef_.round(2), model.naive_estimates_[1:].round(2)
    (array([[0.98]]), array([0.77]))
    """

    #: None if the sensitivity and specificity were given, as the column then gives the levels.
    levels: tuple[Hashable, ...] | None
    #: P(recorded level | true level), with a row for each true level.
    probabilities: tuple[tuple[float, ...], ...]

    def __init__(
        self,
        matrix: Any = None,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
    ) -> None:
        if matrix is None and sensitivity is not None and specificity is not None:
            levels = None
            probabilities = _two_levels(sensitivity, specificity)
        elif sensitivity is None and specificity is None and hasattr(matrix, "loc"):
            levels, probabilities = _labelled(matrix)
        else:
            raise ValueError(
                "Misclassified takes both sensitivity= and specificity=, or else a pandas data "
                "frame with the true levels as its index and the recorded ones as its columns."
            )
        if np.linalg.svd(probabilities, compute_uv=False)[-1] < MIN_SINGULAR_VALUE:
            raise ValueError(
                "The misclassification matrix is nearly singular: what is recorded hardly depends "
                "on the true level, so it cannot be corrected. For two levels, sensitivity + "
                "specificity must be well above 1. For more, merge those that are confused."
            )
        object.__setattr__(self, "levels", levels)
        object.__setattr__(self, "probabilities", tuple(map(tuple, probabilities.tolist())))

    @property
    def sensitivity(self) -> float | None:
        """The stated sensitivity, or None if a matrix was stated."""
        return None if self.levels else self.probabilities[1][1]

    @property
    def specificity(self) -> float | None:
        """The stated specificity, or None if a matrix was stated."""
        return None if self.levels else self.probabilities[0][0]

    def __repr__(self) -> str:
        if self.levels:
            return f"Misclassified(<matrix of {list(self.levels)}>)"
        return f"Misclassified(sensitivity={self.sensitivity}, specificity={self.specificity})"


def _two_levels(sensitivity: float, specificity: float) -> NDArray[np.float64]:
    for name, value in (("sensitivity", sensitivity), ("specificity", specificity)):
        if not (isinstance(value, Real) and 0 <= value <= 1):
            raise ValueError(f"{name} must lie in [0, 1]; got {value!r}. Write 80% as 0.8.")
    if sensitivity + specificity <= 1 - MIN_SINGULAR_VALUE:
        raise ValueError(
            f"A sensitivity of {sensitivity} and a specificity of {specificity} are worse than "
            "chance. Give the probabilities of a correct record, not those of an error."
        )
    return np.array([[specificity, 1 - specificity], [1 - sensitivity, sensitivity]], dtype=float)


def _labelled(matrix: Any) -> tuple[tuple[Hashable, ...], NDArray[np.float64]]:
    """Return a data frame's levels, and its probabilities with the columns in the rows' order."""
    true = [level_key(level) for level in getattr(matrix, "index", ())]
    recorded = [level_key(level) for level in getattr(matrix, "columns", ())]
    if sorted(true) != sorted(recorded) or len(true) < 2 or len(set(true)) < len(true):
        raise ValueError(
            "A misclassification matrix needs the same two or more levels, once each, as its index "
            f"and its columns; got {true} and {recorded}."
        )
    probabilities = np.asarray(matrix, dtype=float)[:, [recorded.index(level) for level in true]]
    if not (probabilities >= 0).all():
        raise ValueError("The misclassification matrix holds NaN or a negative number.")
    sums = probabilities.sum(axis=1)
    wrong = np.abs(sums - 1) > _ROUNDING
    if wrong.any():
        advice = "Divide each true level's row by its total."
        if (np.abs(probabilities.sum(axis=0) - 1) <= _ROUNDING).all():
            advice = (
                "Its columns do, so it looks transposed: pass matrix.T, with a row for each true "
                "level."
            )
        raise ValueError(
            "Each row of the misclassification matrix must sum to one, but that of "
            f"{true[wrong.argmax()]!r} sums to {sums[wrong][0]:.4g}. {advice}"
        )
    return tuple(matrix.index), probabilities / sums[:, None]
