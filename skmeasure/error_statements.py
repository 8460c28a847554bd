"""Ways to state a continuous variable's error. Each can replace a number in ``error_variance``."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from ._docstrings import documented

Column = Hashable


def _check_non_negative(value: Any, what: str) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{what} must be a finite number, zero or more; got {value!r}.")


def _columns(given: Any, least: int, needs: str) -> tuple[Column, ...]:
    columns = () if isinstance(given, str | int) else tuple(given)
    if len(columns) < least or len(set(columns)) < len(columns):
        raise ValueError(f"{needs} different columns; got {given!r}.")
    return columns


def _differential(given: Any, data: Any) -> bool | Literal["auto"]:
    if given not in ("auto", True, False):
        raise ValueError(f"differential must be 'auto', True or False; got {given!r}.")
    if given == "auto":
        return "auto"
    if given and data is not None:
        raise ValueError(
            "Another sample has no outcome, so it cannot show a bias that depends on it. "
            "Validate some of the study's own rows."
        )
    return bool(given)


def _check_transport(data: Any, transport: Any) -> None:
    if transport not in ("error", "calibration"):
        raise ValueError(f"transport must be 'error' or 'calibration'; got {transport!r}.")
    if transport == "calibration" and data is None:
        raise ValueError("transport says what to carry over from another sample. Pass it as data.")


@documented
@dataclass(frozen=True)
class Reliability:
    """The reliability ratio Var(X) / Var(W): the true value's share of a reading's variance.

    It does not depend on the column's units. Given alone, it applies to every column.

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

    The readings become one variable at the first reading's place, and on its scale. A later one may
    drift from it, by an amount that depends on the exact columns and the outcome. The variation
    within rows estimates the error variance, which may depend on those and on the occasion.

    Parameters
    ----------
    columns : sequence of str or int
        Two or more columns of X.
    occasions : sequence, optional
        A label for the occasion of each reading. Readings of different variables with the same
        label may have correlated errors. By default, the variables' readings are paired in order.
    exchangeable : bool, default=False
        True states that a row's readings share one variance, and differ by a constant shift at
        most.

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
    exchangeable: bool = field(default=False, repr=False, kw_only=True)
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

    As a regressor's ``outcome_error``, it gives the error bars of a continuous y.

    Parameters
    ----------
    column : str, int or float
        A column of variances. Square a column of standard errors first. For y, a float is a
        variance that all the rows share.
    covariance : dict, optional
        Only for y: by noisy column, the covariance of its error with y's. Each is a column, or a
        float that all the rows share.
    weighted : "auto" or bool, default="auto"
        Only for y: whether the rows are weighted by their error bars. By default they are, unless
        the bars are related to the residuals, as they are if computed from the readings.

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
    covariance: Mapping[Column, Column] | None = field(default=None, hash=False, kw_only=True)
    weighted: bool | Literal["auto"] = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        covariance = {} if self.covariance is None else self.covariance
        if not isinstance(covariance, Mapping):
            raise ValueError(
                "covariance takes a dict from each noisy column to its covariance with y's error, "
                f"such as {{'x': 'xy_covariance'}} or {{'x': 0.1}}; got {covariance!r}."
            )
        if not all(isinstance(each, Hashable) for each in (self.column, *covariance.values())):
            raise ValueError("PerRow takes the name or position of a column. Put the values in X.")
        if self.weighted not in ("auto", True, False):
            raise ValueError(f"weighted must be 'auto', True or False; got {self.weighted!r}.")
        if self.weighted != "auto":
            object.__setattr__(self, "weighted", bool(self.weighted))

    def __repr__(self) -> str:
        covariance = f", covariance={self.covariance!r}" if self.covariance else ""
        weighted = "" if self.weighted == "auto" else f", weighted={self.weighted}"
        return f"PerRow(column={self.column!r}{covariance}{weighted})"


@documented
@dataclass(frozen=True)
class Validation:
    """Another column holds the true value on some rows, and NaN on the rest.

    Those rows are a validation sample. The reading may be shifted and scaled, and its bias may
    depend on the exact columns, the other noisy variables and the outcome. Its error need not be
    normal, and its variance may depend on the exact columns and on the true value.

    For a category, or as ``outcome_error``, it estimates the misclassification probabilities. They
    may depend on the outcome, and on the other columns where the validated rows show that.

    Parameters
    ----------
    column : str or int
        The column of true values. It does not become a predictor.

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
    differential: bool | Literal["auto"] = field(default="auto", repr=False, kw_only=True)
    data: Any = field(default=None, repr=False, compare=False, kw_only=True)
    transport: str = field(default="error", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _check_transport(self.data, self.transport)
        object.__setattr__(self, "differential", _differential(self.differential, self.data))


@documented
@dataclass(frozen=True)
class Reference:
    """Unbiased but noisy measurements on some rows, beside a reading that may be biased.

    The reading is modelled as under :class:`Validation`. The references' errors are independent of
    each other and of the reading's. With only one reference column, only regression calibration is
    identified. It is the instrumental-variable fit, and its slope is per unit of the reference.

    Parameters
    ----------
    columns : sequence of str or int
        The references, such as biomarkers, with NaN where not taken.
    readings : sequence of str or int, optional
        Several biased readings, which may share a person-specific bias. By default there is one:
        the column for which this is stated.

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
    differential: bool | Literal["auto"] = field(default="auto", repr=False, kw_only=True)
    data: Any = field(default=None, repr=False, compare=False, kw_only=True)
    transport: str = field(default="error", repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _check_transport(self.data, self.transport)
        object.__setattr__(self, "differential", _differential(self.differential, self.data))
        for name in ("columns", "readings"):
            if (given := getattr(self, name)) is not None:
                listed = [given] if isinstance(given, str | int) else given
                columns = _columns(listed, 1, f"Reference needs its {name} as a list of")
                object.__setattr__(self, name, columns)


@documented
@dataclass(frozen=True)
class Berkson:
    """Berkson error: the true value varies about the recorded one, as a dose about its setting.

    The likelihood and both forms of calibration take it.

    Parameters
    ----------
    variance : float
        The variance of the true value given the recorded value.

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


def _wrappers(stated: Any) -> list[Any]:
    """List a ``Censored`` or ``Multiplicative`` statement and those that it wraps."""
    is_wrapper = isinstance(stated, Censored | Multiplicative)
    return [stated, *_wrappers(stated.error)] if is_wrapper else []


def _check_wrapped(wrapper: "Censored | Multiplicative") -> None:
    wrappers = _wrappers(wrapper)
    name = type(wrapper).__name__
    if len(set(map(type, wrappers))) < len(wrappers):
        raise ValueError(f"{name} is stated twice for one column. State it once.")
    error = wrappers[-1].error
    if error is None or isinstance(error, str | Mapping | Sequence | ScaledError):
        raise ValueError(
            f"{name} wraps the error of one column, as in error_variance={{'crp': {name}("
            f"Reliability(0.8){', below=0.1' if isinstance(wrapper, Censored) else ''})}}; got "
            f"{error!r}."
        )
    limits = [x for w in wrappers if isinstance(w, Censored) for x in (w.below, w.above)]
    if len(wrappers) > 1 and any(isinstance(x, Real) and float(x) <= 0 for x in limits):
        raise ValueError(
            "The limits of a multiplicative reading are in its own units, not logarithms, so they "
            "must be positive. To take zeros as censored, give the detection limit."
        )


@documented
@dataclass(frozen=True)
class Censored:
    """A reading at or beyond a limit is known only to be so, whatever value stands in for it.

    That describes a detection limit, or a top-coded answer. The limits apply to readings and to
    replicates, and not to true values or references.

    Parameters
    ----------
    error : object
        Any statement of a numeric column's error. It describes the reading as it would be without
        the limits.
    below : float or str, optional
        The lower limit, in the column's own units, or the name of a column that holds each row's.
    above : float or str, optional
        The upper limit, likewise.

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> X = np.maximum(rng.normal(x, 0.5), -0.5)[:, None]
    >>> model = sm.CorrectedScoreRegressor(error_variance=sm.Censored(0.25, below=-0.5))
    >>> model.fit(X, rng.normal(2 * x)).coef_.round(1)
    array([2.])
    """

    error: Any
    below: float | str | None = None
    above: float | str | None = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.below, self.above) if limit is not None]
        numbers = [x for x in limits if isinstance(x, Real) and math.isfinite(x)]
        names = [x for x in limits if isinstance(x, str)]
        if not limits or len(numbers) + len(names) < len(limits):
            raise ValueError(
                "Censored needs a limit as below=, above= or both. Each is a finite number or the "
                f"name of a column; got below={self.below!r} and above={self.above!r}."
            )
        if len(numbers) == 2 and float(numbers[0]) >= float(numbers[1]):
            raise ValueError(
                f"below={self.below!r} and above={self.above!r} would censor every reading. below "
                "is the lower limit."
            )
        _check_wrapped(self)


@documented
@dataclass(frozen=True)
class Multiplicative:
    """The error multiplies the true value: log W = log X + U. A reading of zero is a true zero.

    The terms, the knots and all the results stay in the column's own units. For an effect that is
    linear in the logarithm, take logarithms of the column yourself, and state an ordinary error.

    Parameters
    ----------
    error : object
        Any statement of a numeric column's error. It describes the error of the natural logarithm,
        in the rows that are not zero. A coefficient of variation c gives the variance log(1 + c²).

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> x = rng.lognormal(0, 0.6, 5000) * (rng.random(5000) < 0.7)
    >>> X = (x * rng.lognormal(0, 0.4, 5000))[:, None]
    >>> model = sm.CorrectedScoreRegressor(error_variance=sm.Multiplicative(0.4**2))
    >>> model.fit(X, rng.normal(2 * x)).coef_.round(1)
    array([2.])
    """

    error: Any

    def __post_init__(self) -> None:
        _check_wrapped(self)


@documented
@dataclass(frozen=True)
class ScaledError:
    """A whole ``error_variance`` with every variance and covariance multiplied by a factor.

    Every misclassification probability is multiplied too, including the outcome's. The error bars
    of a continuous y keep their variances, and their correlations with the readings' errors.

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
