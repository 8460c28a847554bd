"""Ways to state a measurement error. Each stands where a variance does in ``error_variance``."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ._docstrings import documented

Column = Hashable


def _check_non_negative(value: Any, what: str) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{what} must be a finite number, zero or more; got {value!r}.")


@documented
@dataclass(frozen=True)
class Reliability:
    """The fraction of a reading's variance that is real: Var(X) / Var(W).

    It survives any rescaling. Given alone, it applies to every column.

    Parameters
    ----------
    value : float
        Above 0 and at most 1, where 1 means exact.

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

    def __post_init__(self) -> None:
        if not (isinstance(self.value, Real) and 0 < self.value <= 1):
            raise ValueError(
                f"A reliability must lie in (0, 1]; got {self.value!r}. It is Var(X) / Var(W), "
                "so write 80% as 0.8."
            )


@documented
@dataclass(frozen=True)
class Replicates:
    """Repeated readings of one variable, NaN where not taken.

    The readings become one variable, their mean, at the first reading's place. Their scatter
    estimates the error variance, and each row gets the variance of its own mean. Which rows are
    repeated must not depend on their first reading.

    Parameters
    ----------
    columns : sequence of str or int
        Two or more columns of X.
    occasions : sequence, optional
        A label for the occasion of each reading. Readings of different variables with the same
        label may have correlated errors. By default, variables with equally many readings are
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

    def __post_init__(self) -> None:
        columns = () if isinstance(self.columns, str | int) else tuple(self.columns)
        if len(columns) < 2 or len(set(columns)) < len(columns):
            raise ValueError(
                f"Replicates needs a list of two or more different columns; got {self.columns!r}."
            )
        object.__setattr__(self, "columns", columns)
        if self.occasions is not None:
            object.__setattr__(self, "occasions", tuple(self.occasions))
            if not len(self.occasions) == len(set(self.occasions)) == len(columns):
                raise ValueError("Give Replicates one distinct occasion for each of its columns.")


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

    The reading may be shifted and scaled: reading = shift + scale × truth + error. Which rows are
    validated must not depend on the reading.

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
    0.8
    """

    column: Column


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
