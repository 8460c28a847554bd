"""A joint test that several coefficients are zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from .._docstrings import documented
from .._inference.rubin import combined, variance_parts
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import listing
from ..curves import Spline
from ..error_statements import Column
from .pooling import members
from .refitting import final_step
from .results import variables_of

#: Beyond this many degrees of freedom, a covariance counts as known.
_KNOWN = 1e6


@documented
@dataclass(frozen=True)
class WaldTest:
    """A test that some terms' coefficients are all zero.

    Parameters
    ----------
    statistic : float
        Chi-squared if ``df_denominator`` is infinite, and otherwise F.
    df : int
        The number of terms tested.
    df_denominator : float
        The degrees of freedom of their covariance.
    p_value : float
        The chance of a larger statistic if they are all zero.
    terms : list of str
        Their names.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> sm.wald_test(model.fit(data.data, data.target), 0).terms
    ['x0', 'x0^2']
    """

    statistic: float
    df: int
    df_denominator: float
    p_value: float
    terms: list[str]


@documented
def wald_test(model: Any, terms: Column | Sequence[Column], *, nonlinear: bool = False) -> WaldTest:
    """Test that all the terms of a column, or a list of terms, are zero.

    It uses the covariance and the degrees of freedom of the fit's intervals.

    Parameters
    ----------
    terms : column, or list of str
        A column stands for every term that holds it, with its interactions. In a list, a name from
        ``term_names_`` stands for that term alone.
    nonlinear : bool, default=False
        Whether to leave out the column's linear term, and that term's interactions. The test is
        then of a straight line against the spline or the square.

    Returns
    -------
    WaldTest
        The statistic, its degrees of freedom and its p-value.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, curves={0: sm.Spline(4)})
    >>> test = sm.wald_test(model.fit(data.data, data.target), 0, nonlinear=True)
    >>> test.df, test.p_value < 0.05
    (2, True)
    """
    fits = members(model)
    last, each = final_step(fits[0]), [final_step(fit)._fit.wald for fit in fits]
    names, variances = last._fit.builder.terms.names, combined(each).variances
    chosen = set[int]()
    listed = isinstance(terms, list | np.ndarray | set) or (
        isinstance(terms, tuple) and last._header.find(terms) is None
    )
    for term in terms if listed else [terms]:  # type: ignore[union-attr]
        is_column = not listed and term in (*last.variable_names_, *last.levels_)
        alone = term in names and not (is_column or nonlinear)
        chosen |= (
            {last._fit.builder.terms.position(term)}
            if alone
            else _holding(fits[0], term, nonlinear)
        )
    # A redundant term has no coefficient to test.
    tested = np.array([j for j in sorted(chosen) if not np.isnan(variances[j])], dtype=int)
    if not len(tested):
        raise ValueError(
            f"{terms!r} gives no term with an estimate. The terms are {listing(names, 40)}."
        )
    if np.isinf(variances[tested]).any():
        raise ValueError(
            f"{listing(names[j] for j in tested if np.isinf(variances[j]))} separates the classes, "
            "so it has no Wald test. Merge rare levels."
        )
    statistic, within, p_value = _test([wald[tested] for wald in each], last._fit.linearized)
    return WaldTest(statistic, len(tested), within, p_value, [names[j] for j in tested])


def _holding(model: Any, column: Any, nonlinear: bool) -> set[int]:
    terms, variables = final_step(model)._fit.builder.terms, variables_of(model, column)
    # A spline's first feature is the variable itself.
    lines = {
        terms.parents.index(j, len(terms.variables)) if j in terms.curves else j
        for j in variables
        if j not in terms.curves or isinstance(terms.curves[j].stated, Spline)
    }
    own = [[f for f in product if terms.parents[f] in variables] for product in terms.products]
    found = {
        j
        for j, part in enumerate(own)
        if part and not (nonlinear and len(part) == 1 and part[0] in lines)
    }
    if nonlinear and not (lines and found):
        raise ValueError(
            f"nonlinear=True needs a Spline or a square of {column!r}. For other curves, list the "
            "terms to test."
        )
    return found


def _test(each: list[Wald], linearized: bool) -> tuple[float, float, float]:
    """The statistic, the degrees of freedom of its denominator, and the p-value."""
    wald = combined(each)
    size, covariance = len(wald.estimates), wald.covariance
    inverse = float(np.mean([1 / own.df for own in each]))
    within, factor = 1 / max(inverse, 1e-300), 1.0
    if not linearized:
        # Hotelling's T², as the covariance is estimated in every direction at once.
        factor, within = max(within - size + 1, 1) / within, max(within - size + 1, 1)
    if size == 1:
        within = float(wald.df[0])
    elif len(each) > 1:
        covariance, imputed = _pooled_covariance(each)
        within = 1 / (1 / within + 1 / imputed)
    scaled, sds = wald.estimates / np.sqrt(wald.variances), np.sqrt(wald.variances)
    correlation = covariance / np.outer(sds, sds)
    if np.linalg.eigvalsh(correlation)[0] < 1e-13 or (
        not linearized and size - 1 > np.max(each[0].df)
    ):
        raise ValueError(f"The design has too few units to test {size} terms at once. Test fewer.")
    statistic = factor * float(scaled @ np.linalg.solve(correlation, scaled))
    # One term's interval may be skewed, and its test agrees with that.
    p_value = (
        wald.p_values()[0] if size == 1 else stats.f.sf(statistic / size, size, min(within, 1e10))
    )
    if within > _KNOWN:
        return statistic, np.inf, float(p_value)
    return statistic / size, within, float(p_value)


def _pooled_covariance(each: list[Wald]) -> tuple[Array, float]:
    """Li, Raghunathan and Rubin's: a few tables show only the mean rise of the variances."""
    within, added = variance_parts(each)
    rise = max(float(np.trace(np.linalg.solve(within, added))) / len(within), 1e-12)
    count = len(within) * (len(each) - 1)
    if count > 4:
        return (1 + rise) * within, 4 + (count - 4) * (1 + (1 - 2 / count) / rise) ** 2
    return (1 + rise) * within, count * (1 + 1 / len(within)) * (1 + 1 / rise) ** 2 / 2
