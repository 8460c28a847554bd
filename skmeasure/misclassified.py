"""The error statement for a category that is recorded wrongly with known probabilities."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._docstrings import documented
from ._text import level_key, listing
from ._thresholds import IMPOSSIBLE_MASS, MIN_SINGULAR_VALUE
from ._uncertain import MASSES, Uncertain, is_distribution

#: A published matrix is rounded to two digits, so its rows may miss 1 by this much.
_ROUNDING = 0.0101
#: The probability of a correct record at the earlier true level, and at the later one.
FIGURE_NAMES = ("specificity", "sensitivity")

Figure = float | Uncertain
#: A figure for each class of y, or under the key None for all the rows.
Figures = tuple[tuple[Hashable, Figure], ...]


@documented
@dataclass(frozen=True, init=False, repr=False)
class Misclassified:
    """A category, or the outcome, that is recorded wrongly with known probabilities.

    The probabilities are taken to be the same in every row, or in every row of one outcome. Where
    some rows hold the true level, use :class:`Validation`.

    Parameters
    ----------
    matrix : data frame, optional
        A row for each true level and a column for each recorded one, labelled with the levels.
        Each row sums to one.
    sensitivity : float, SciPy distribution or dict, optional
        For two levels, in place of a matrix: the probability that a true positive is recorded as
        one. The later level is the positive one. An uncertain figure is a distribution, such as
        ``stats.beta(57, 3)``. The fit is then at its mean, its variance is in the standard errors,
        and :func:`bootstrap` draws from it. If a column's figure differs by a binary outcome, give
        a dict with one for each class of y. All the distributions are independent, even if they are
        one object.
    specificity : float, SciPy distribution or dict, optional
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

    Figures from a small validation study widen the standard error.

    >>> from scipy import stats
    >>> error = {0: sm.Misclassified(sensitivity=stats.beta(48, 12), specificity=stats.beta(57, 3))}
    >>> error
    {0: Misclassified(sensitivity=beta(48, 12), specificity=beta(57, 3))}
    >>> uncertain = sm.LandweberFridmanClassifier(error_variance=error).fit(X, y)
    >>> model.standard_errors_.round(2), uncertain.standard_errors_.round(2)
    (array([0.02, 0.04]), array([0.04, 0.1 ]))
    """

    #: None if the sensitivity and specificity were given, as the column then gives the levels.
    levels: tuple[Hashable, ...] | None
    #: P(recorded level | true level), with a row for each true level. It is averaged over any
    #: distributions, and over the classes of y.
    probabilities: tuple[tuple[float, ...], ...]
    #: The specificity and the sensitivity as they were stated. It is empty for a matrix.
    figures: tuple[Figures, ...]

    def __init__(
        self, matrix: Any = None, *, sensitivity: Any = None, specificity: Any = None
    ) -> None:
        figures: tuple[Figures, ...] = ()
        if matrix is None and sensitivity is not None and specificity is not None:
            levels = None
            figures = tuple(map(_read_figures, FIGURE_NAMES, (specificity, sensitivity)))
            probabilities = np.mean([_two_levels(*pair) for pair in _pairs(*figures)], axis=0)
        elif sensitivity is None and specificity is None and hasattr(matrix, "loc"):
            levels, probabilities = _labelled(matrix)
            _refuse_singular(probabilities)
        else:
            raise ValueError(
                "Misclassified takes both sensitivity= and specificity=, or else a pandas data "
                "frame with the true levels as its index and the recorded ones as its columns."
            )
        object.__setattr__(self, "levels", levels)
        object.__setattr__(self, "probabilities", tuple(map(tuple, probabilities.tolist())))
        object.__setattr__(self, "figures", figures)

    @property
    def sensitivity(self) -> Any:
        """The stated sensitivity, or None if a matrix was stated."""
        return None if self.levels else _as_stated(self.figures[1])

    @property
    def specificity(self) -> Any:
        """The stated specificity, or None if a matrix was stated."""
        return None if self.levels else _as_stated(self.figures[0])

    @property
    def is_differential(self) -> bool:
        """Whether a figure was stated for each class of y."""
        return any(len(figures) > 1 for figures in self.figures)

    @property
    def is_uncertain(self) -> bool:
        """Whether a figure was stated as a distribution."""
        return any(isinstance(f, Uncertain) for figures in self.figures for _, f in figures)

    def __repr__(self) -> str:
        if self.levels:
            return f"Misclassified(<matrix of {list(self.levels)}>)"
        return f"Misclassified(sensitivity={self.sensitivity}, specificity={self.specificity})"


def drawn(stated: Misclassified, generator: np.random.Generator) -> Misclassified:
    """Draw each uncertain figure. Raise a ``ValueError`` if the draws are no better than chance."""

    def draw(figure: Figure) -> float:
        return figure.ppf(generator.random()) if isinstance(figure, Uncertain) else figure

    specificity, sensitivity = (
        _as_stated(tuple((key, draw(figure)) for key, figure in figures))
        for figures in stated.figures
    )
    return Misclassified(sensitivity=sensitivity, specificity=specificity)


def _as_stated(figures: Figures) -> Any:
    return dict(figures) if len(figures) > 1 else figures[0][1]


def _read_figures(name: str, stated: Any) -> Figures:
    if not isinstance(stated, Mapping):
        return ((None, _read_figure(name, stated)),)
    if len(stated) != 2 or len(set(map(level_key, stated))) != 2:
        raise ValueError(
            f"A {name} that differs by the outcome needs one figure for each of two classes of y; "
            f"got {listing(stated) or 'none'}. With more classes, state one figure, or fit two "
            "classes at a time."
        )
    return tuple((key, _read_figure(name, stated[key])) for key in sorted(stated, key=level_key))


def _read_figure(name: str, stated: Any) -> Figure:
    if is_distribution(stated):
        stated = Uncertain.of(name, stated)
    if isinstance(stated, Uncertain):
        return stated if np.ptp(stated.quantiles) else stated.quantiles[0]
    if not (isinstance(stated, Real) and 0 <= float(stated) <= 1):
        raise ValueError(
            f"{name} must lie in [0, 1]; got {stated!r}. Write 80% as 0.8, and an uncertain "
            "figure as a SciPy distribution, such as stats.beta(57, 3)."
        )
    return float(stated)


def _pairs(specificities: Figures, sensitivities: Figures) -> Iterator[tuple[Figure, Figure]]:
    """Give the sensitivity and the specificity of each class of y, or of all the rows."""
    # The classes are sorted, and a figure for all the rows is both the first and the last.
    for position in (0, -1):
        one, specificity = specificities[position]
        other, sensitivity = sensitivities[position]
        if None not in (one, other) and level_key(one) != level_key(other):
            raise ValueError("The sensitivity and the specificity name different classes of y.")
        yield sensitivity, specificity


def _two_levels(sensitivity: Figure, specificity: Figure) -> NDArray[np.float64]:
    positive, negative = float(sensitivity), float(specificity)
    if positive + negative <= 1 - MIN_SINGULAR_VALUE:
        raise ValueError(
            f"A sensitivity of {sensitivity} and a specificity of {specificity} are worse than "
            "chance. Give the probabilities of a correct record, not those of an error."
        )
    probabilities = np.array([[negative, 1 - negative], [1 - positive, positive]])
    _refuse_singular(probabilities)
    if isinstance(sensitivity, Uncertain) or isinstance(specificity, Uncertain):
        first, second = (
            figure.quantiles if isinstance(figure, Uncertain) else np.full(len(MASSES), figure)
            for figure in (sensitivity, specificity)
        )
        mass = MASSES @ (np.add.outer(first, second) < 1 + MIN_SINGULAR_VALUE) @ MASSES
        if mass > IMPOSSIBLE_MASS:
            raise ValueError(
                f"With a probability of {mass:.0%}, a sensitivity of {sensitivity} and a "
                f"specificity of {specificity} sum to under {1 + MIN_SINGULAR_VALUE:g}. What is "
                "recorded would then be hardly better than chance, so no interval could bound the "
                "effect. Narrow the distributions, or try single values with skmeasure.sensitivity."
            )
    return probabilities


def _refuse_singular(probabilities: NDArray[np.float64]) -> None:
    if np.linalg.svd(probabilities, compute_uv=False)[-1] < MIN_SINGULAR_VALUE:
        raise ValueError(
            "The misclassification matrix is nearly singular: what is recorded hardly depends "
            "on the true level, so it cannot be corrected. For two levels, sensitivity + "
            "specificity must be well above 1. For more, merge those that are confused."
        )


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
