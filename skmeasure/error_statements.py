"""Ways to state a measurement error. Each stands where a variance does in ``error_variance``."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._docstrings import documented
from ._text import level_key

Column = Hashable
#: The least singular value of a misclassification matrix. It is about sensitivity + specificity
#: − 1, and a correction multiplies the standard errors by about its reciprocal.
LEAST_SIGNAL = 0.1
#: A published matrix has two digits.
_ROUNDING = 0.0101


def _check_non_negative(value: Any, what: str) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{what} must be a finite number, zero or more; got {value!r}.")


def _columns(given: Any, least: int, needs: str) -> tuple[Column, ...]:
    columns = () if isinstance(given, str | int) else tuple(given)
    if len(columns) < least or len(set(columns)) < len(columns):
        raise ValueError(f"{needs} different columns; got {given!r}.")
    return columns


def _check_transport(data: Any, transport: Any, differential: bool = False) -> None:
    if differential and data is not None:
        raise ValueError(
            "Another sample has no outcome, so it cannot show a bias that follows it. Validate "
            "some of the study's own rows."
        )
    if transport not in ("error", "calibration"):
        raise ValueError(f"transport must be 'error' or 'calibration'; got {transport!r}.")
    if transport == "calibration" and data is None:
        raise ValueError("transport says what to carry over from another sample. Pass it as data.")


@documented
@dataclass(frozen=True)
class Reliability:
    """The fraction of a reading's variance that is real: Var(X) / Var(W).

    It survives any rescaling. Given alone, it applies to every column.

    Parameters
    ----------
    value : float
        Above 0 and at most 1, where 1 means exact.
    se : float, default=0
        The standard error of a published figure, which the intervals then include.

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=sm.Reliability(0.77))
    >>> model = model.fit(data.data, data.target)
    >>> round(model.error_variance_["x0"], 2)
    0.31
    """

    value: float
    se: float = 0.0

    def __post_init__(self) -> None:
        _check_non_negative(self.se, "The se of a Reliability")
        if not (isinstance(self.value, Real) and 0 < self.value <= 1):
            raise ValueError(
                f"A reliability must lie in (0, 1]; got {self.value!r}. It is Var(X) / Var(W), "
                "so write 80% as 0.8."
            )
        if self.se >= self.value / 2:
            raise ValueError(
                f"A reliability of {self.value!r} with se={self.se!r} could be zero. Give the "
                "standard error as a fraction too, such as 0.03."
            )


@documented
@dataclass(frozen=True)
class Replicates:
    """Repeated readings of one variable, NaN where not taken.

    The readings become one variable at the first reading's place, and on its scale: the later ones
    may be shifted. Their scatter estimates the error, which may differ by group, and each row gets
    the variance of its own mean.

    Parameters
    ----------
    columns : sequence of str or int
        Two or more columns of X.
    occasions : sequence, optional
        A label for the occasion of each reading. Readings of different variables with the same
        label may have correlated errors. By default, the variables' readings are
        paired in order.

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> again = np.random.default_rng(1).normal(data.exact, 0.3**0.5)
    >>> model = sm.LandweberFridmanClassifier(error_variance={"x": sm.Replicates([0, 1])})
    >>> model = model.fit(np.hstack([data.data, again]), data.target)
    >>> round(model.error_variance_["x"], 2)
    0.15
    """

    columns: Sequence[Column]
    occasions: Sequence[Hashable] | None = None
    data: Any = field(default=None, repr=False, compare=False, kw_only=True)
    transport: str = field(default="error", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _check_transport(self.data, self.transport)
        columns = _columns(self.columns, 2, "Replicates needs a list of two or more")
        object.__setattr__(self, "columns", columns)
        if self.occasions is not None:
            object.__setattr__(self, "occasions", tuple(self.occasions))
            if not len(self.occasions) == len(set(self.occasions)) == len(columns):
                raise ValueError(
                    "Give Replicates one distinct occasion for each of its columns. Readings "
                    "from one visit share that visit's error: average them first."
                )


@documented
@dataclass(frozen=True)
class PerRow:
    """Each row's error variance is in another column, which is not a predictor.

    Parameters
    ----------
    column : str or int
        A column of variances. Square a column of standard errors first.

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X = np.column_stack([data.data, np.full(2000, 0.3)])
    >>> model = sm.LandweberFridmanClassifier(error_variance={0: sm.PerRow(1)})
    >>> model = model.fit(X, data.target)
    >>> model.term_names_
    ['x0']
    """

    column: Column


@documented
@dataclass(frozen=True)
class Validation:
    """Another column holds the true value on some rows, and NaN on the rest.

    The reading may be shifted and scaled, and its bias may follow the exact columns and the other
    noisy variables. Its error may differ by group, grow with the value, and be far from normal.

    For a category, or as ``outcome_error``, it estimates the chances of misclassification. They
    follow the other columns where the validated rows show that.

    Parameters
    ----------
    column : str or int
        The column of true values. It is not a predictor of its own.

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X = np.hstack([2 + 0.9 * data.data, data.exact])
    >>> X[200:, 1] = np.nan
    >>> model = sm.LandweberFridmanClassifier(error_variance={0: sm.Validation(1)})
    >>> model = model.fit(X, data.target)
    >>> round(model.reliability_["x0"], 2)
    0.79
    """

    column: Column
    differential: bool = field(default=False, repr=False, kw_only=True)
    data: Any = field(default=None, repr=False, compare=False, kw_only=True)
    transport: str = field(default="error", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _check_transport(self.data, self.transport, self.differential)


@documented
@dataclass(frozen=True)
class Reference:
    """Unbiased but noisy measurements on some rows, beside a reading that may be biased.

    The reading is modelled as under :class:`Validation`. The references' errors are independent of
    each other and of the reading's. With only one reference column, only
    :class:`RegressionCalibrationClassifier` is identified, and is the instrumental-variable fit.

    Parameters
    ----------
    columns : sequence of str or int
        The references, such as biomarkers, with NaN where not taken.
    readings : sequence of str or int, optional
        Several biased readings, which may share a person's own bias. By default there is one: the
        column for which this is stated.

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> markers = np.random.default_rng(1).normal(data.exact, 0.5, (2000, 2))
    >>> markers[400:] = np.nan
    >>> model = sm.LandweberFridmanClassifier(error_variance={0: sm.Reference([1, 2])})
    >>> model.fit(np.hstack([2 + 0.5 * data.data, markers]), data.target).term_names_
    ['x0']
    """

    columns: Sequence[Column]
    readings: Sequence[Column] | None = None
    differential: bool = field(default=False, repr=False, kw_only=True)
    data: Any = field(default=None, repr=False, compare=False, kw_only=True)
    transport: str = field(default="error", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _check_transport(self.data, self.transport, self.differential)
        for name in ("columns", "readings"):
            if (given := getattr(self, name)) is not None:
                listed = [given] if isinstance(given, str | int) else given
                columns = _columns(listed, 1, f"Reference needs its {name} as a list of")
                object.__setattr__(self, name, columns)


@documented
@dataclass(frozen=True, init=False, repr=False)
class Misclassified:
    """A category, or the outcome, that is recorded wrongly with known chances.

    The chances are taken to be the same in every row. Where they may differ, or are uncertain, use
    :class:`Validation`.

    Parameters
    ----------
    matrix : data frame, optional
        A row for each true level and a column for each recorded one, labelled with the levels.
        Each row sums to one.
    sensitivity : float, optional
        For two levels, in place of a matrix: the chance that a true positive is recorded as one.
        The later level is the positive one.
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

    #: None for two levels in their own order.
    levels: tuple[Hashable, ...] | None
    chances: tuple[tuple[float, ...], ...]

    def __init__(
        self,
        matrix: Any = None,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
    ) -> None:
        if matrix is None and sensitivity is not None and specificity is not None:
            levels, chances = None, _two_levels(sensitivity, specificity)
        elif sensitivity is None and specificity is None and hasattr(matrix, "loc"):
            levels, chances = _labelled(matrix)
        else:
            raise ValueError(
                "Misclassified takes both sensitivity= and specificity=, or else a pandas data "
                "frame with the true levels as its index and the recorded ones as its columns."
            )
        if np.linalg.svd(chances, compute_uv=False)[-1] < LEAST_SIGNAL:
            raise ValueError(
                "The misclassification matrix is nearly singular: what is recorded hardly depends "
                "on the true level, so it cannot be corrected. For two levels, sensitivity + "
                "specificity must be well above 1. For more, merge those that are confused."
            )
        object.__setattr__(self, "levels", levels)
        object.__setattr__(self, "chances", tuple(map(tuple, chances.tolist())))

    @property
    def sensitivity(self) -> float | None:
        """As given; None for a matrix."""
        return None if self.levels else self.chances[1][1]

    @property
    def specificity(self) -> float | None:
        """As given; None for a matrix."""
        return None if self.levels else self.chances[0][0]

    def __repr__(self) -> str:
        if self.levels:
            return f"Misclassified(<matrix of {list(self.levels)}>)"
        return f"Misclassified(sensitivity={self.sensitivity}, specificity={self.specificity})"


def _two_levels(sensitivity: float, specificity: float) -> NDArray[np.float64]:
    for name, value in (("sensitivity", sensitivity), ("specificity", specificity)):
        if not (isinstance(value, Real) and 0 <= value <= 1):
            raise ValueError(f"{name} must lie in [0, 1]; got {value!r}. Write 80% as 0.8.")
    if sensitivity + specificity <= 1 - LEAST_SIGNAL:
        raise ValueError(
            f"A sensitivity of {sensitivity} and a specificity of {specificity} are worse than "
            "chance. Give the chances of a right record, not those of an error."
        )
    return np.array([[specificity, 1 - specificity], [1 - sensitivity, sensitivity]], dtype=float)


def _labelled(matrix: Any) -> tuple[tuple[Hashable, ...], NDArray[np.float64]]:
    true, recorded = (
        [level_key(each) for each in getattr(matrix, side, ())] for side in ("index", "columns")
    )
    if sorted(true) != sorted(recorded) or not 1 < len(set(true)) == len(true):
        raise ValueError(
            "A misclassification matrix needs the same two or more levels, once each, as its index "
            f"and its columns; got {true} and {recorded}."
        )
    chances = np.asarray(matrix, dtype=float)[:, [recorded.index(level) for level in true]]
    if not (chances >= 0).all():
        raise ValueError("The misclassification matrix holds NaN or a negative number.")
    sums = chances.sum(axis=1)
    if (wrong := np.abs(sums - 1) > _ROUNDING).any():
        transposed = (np.abs(chances.sum(axis=0) - 1) <= _ROUNDING).all()
        raise ValueError(
            "Each row of the misclassification matrix must sum to one, but that of "
            f"{true[wrong.argmax()]!r} sums to {sums[wrong][0]:.4g}. "
            + (
                "Its columns do, so it looks transposed: pass matrix.T, with a row for each true "
                "level."
                if transposed
                else "Divide each true level's row by its total."
            )
        )
    return tuple(matrix.index), chances / sums[:, None]


@documented
@dataclass(frozen=True)
class Berkson:
    """The truth scatters around the recorded value, as a dose does around its setting.

    The likelihood and both forms of calibration take it.

    Parameters
    ----------
    variance : float
        The variance of the truth given the recorded value.

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> setting = rng.choice([-1.0, 0.0, 1.0], (5000, 1))
    >>> y = rng.logistic(size=5000) < rng.normal(setting[:, 0], 0.5)
    >>> sm.LikelihoodClassifier(error_variance=sm.Berkson(0.25)).fit(setting, y).coef_.round(2)
    array([[0.96]])
    """

    variance: float

    def __post_init__(self) -> None:
        _check_non_negative(self.variance, "A Berkson variance")


@documented
@dataclass(frozen=True)
class ScaledError:
    """A whole ``error_variance`` with every variance and covariance multiplied by a factor.

    So is every chance of misclassification, the outcome's too.

    Parameters
    ----------
    error_variance : object
        Any value that ``error_variance`` takes.
    factor : float
        Zero or more.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=sm.ScaledError(0.3, 0.5))
    >>> model = model.fit(data.data, data.target)
    >>> round(model.error_variance_["x0"], 2)
    0.15
    """

    error_variance: Any
    factor: float

    def __post_init__(self) -> None:
        _check_non_negative(self.factor, "The factor of a ScaledError")
