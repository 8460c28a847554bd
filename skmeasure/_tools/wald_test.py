"""The Wald test that several coefficients b are all zero, by bᵀ V⁻¹ b with V their covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import stats

from .._docstrings import documented
from .._inference.rubin import combined, variance_parts
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import listing
from .._wording import hypothesis_in_words, statistic_in_words
from ..curves import Spline
from ..error_statements import Column
from .pooling import results_of
from .results import Results

#: Beyond this many degrees of freedom, F is as good as chi-squared and is reported as that.
_CHI_SQUARED_DF = 1e6
#: A correlation matrix with a smaller eigenvalue is singular but for rounding.
_SINGULAR = 1e-13


class TooFewUnitsError(ValueError):
    """The covariance of the tested coefficients is singular, or has too few degrees of freedom."""


@documented
@dataclass(frozen=True, repr=False)
class WaldTest:
    """A test that some terms' coefficients are all zero. It prints as a sentence.

    Parameters
    ----------
    statistic : float
        Chi-squared if ``df_denominator`` is infinite, and otherwise F.
    df : int
        The number of terms tested.
    df_denominator : float
        The degrees of freedom of their covariance.
    p_value : float
        The probability of a larger statistic if they are all zero.
    terms : list of str
        Their names.
    by_class : dict
        For unordered classes: the test of those terms for each class, against the reference.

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
    by_class: dict[Any, "WaldTest"] = field(default_factory=dict)

    def __repr__(self) -> str:
        def result(test: WaldTest) -> str:
            return statistic_in_words(test.statistic, test.df, test.p_value, test.df_denominator)

        lines = [f"Wald test that {hypothesis_in_words(self.terms)}: {result(self)}."]
        lines += [f"For y = {y} alone: {result(test)}." for y, test in self.by_class.items()]
        return "\n".join(lines)


@documented
def wald_test(model: Any, terms: Column | Sequence[Column], *, nonlinear: bool = False) -> WaldTest:
    """Test that all the terms of a column, or a list of terms, are zero.

    It uses the covariance and the degrees of freedom of the fit's intervals. With unordered
    classes, it tests the terms in all the classes at once, and ``by_class`` in each.

    Parameters
    ----------
    terms : column, or list of str
        A column stands for every term that holds it, with its interactions. In a list, a name from
        ``term_names_`` stands for that term alone. So does a formula's term, such as ``"a:b"`` or
        ``"C(k)"``, which may have several coefficients.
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
    fits = results_of(model)
    fits[0].require_standard_errors("wald_test")
    layout = fits[0].layout
    chosen = _chosen_terms(fits[0], terms, nonlinear)
    test = _test_of(fits, terms, np.unique(layout.positions[layout.reported_predictors][:, chosen]))
    by_class = {
        label: _test_of(fits, terms, layout.positions[layout.predictor_of(label), chosen])
        for label in fits[0].compared_classes
    }
    return replace(test, by_class=by_class)


def _test_of(fits: list[Results], terms: Any, positions: Array) -> WaldTest:
    """Test the coefficients at these positions, which the user's ``terms`` stand for."""
    names = fits[0].layout.names(fits[0].terms.names)
    variances = combined([fit.coefficients for fit in fits]).variances
    # A redundant term has no coefficient to test.
    tested = [j for j in positions.tolist() if not np.isnan(variances[j])]
    if not tested:
        raise ValueError(
            f"{terms!r} gives no term with an estimate. The terms are "
            f"{listing(fits[0].terms.names, 40)}."
        )
    if separating := [names[j] for j in tested if np.isinf(variances[j])]:
        raise ValueError(
            f"{listing(separating)} separates the classes, so it has no Wald test. Merge rare "
            "levels."
        )
    estimates = [fit.coefficients[np.array(tested)] for fit in fits]
    statistic, df, p_value = joint_test(estimates, fits[0].is_linearized)
    return WaldTest(statistic, len(tested), df, p_value, [names[j] for j in tested])


def _chosen_terms(fit: Results, terms: Any, nonlinear: bool) -> list[int]:
    """Return the positions of the terms that the user's argument stands for."""
    names = fit.as_list(terms)
    is_list = not any(name is terms for name in names)
    column_names = (*fit.estimator.variable_names_, *fit.estimator.levels_)
    chosen = set()
    for name in names:
        means_column = nonlinear or (not is_list and name in column_names)
        if name in fit.terms.names and not means_column:
            chosen.add(fit.terms.position(name))
        elif not nonlinear and (written := fit.written_terms(name)):
            chosen.update(written)
        else:
            chosen |= _terms_of_column(fit, fit.written.predictor(name) or name, nonlinear)
    return sorted(chosen)


def _terms_of_column(fit: Results, column: Column, nonlinear: bool) -> set[int]:
    """Return the terms that hold a column; if ``nonlinear``, only those not linear in it."""
    terms = fit.terms
    variables = fit.variables_of(column)
    # The features that are a variable itself. A spline's first feature is one.
    linear_features = {
        terms.parents.index(j, len(terms.variables)) if j in terms.curves else j
        for j in variables
        if j not in terms.curves or isinstance(terms.curves[j].stated, Spline)
    }
    chosen = set()
    for j, term in enumerate(terms.products):
        features = [feature for feature in term if terms.parents[feature] in variables]
        is_linear = len(features) == 1 and features[0] in linear_features
        if features and not (nonlinear and is_linear):
            chosen.add(j)
    if nonlinear and not (linear_features and chosen):
        raise ValueError(
            f"nonlinear=True needs a Spline or a square of {column!r}. For other curves, list the "
            "terms to test."
        )
    return chosen


def joint_test(by_table: list[Wald], linearized: bool) -> tuple[float, float, float]:
    """Return the statistic, its denominator's degrees of freedom, and the p-value.

    ``by_table`` has the tested coefficients of one fit, or of the fit to each imputed table.
    """
    wald = combined(by_table)
    n_terms = len(wald.estimates)
    covariance = wald.covariance
    df = 1 / max(float(np.mean([1 / table.df for table in by_table])), 1e-300)
    hotelling_factor = 1.0
    if not linearized:
        # The statistic is Hotelling's T², as the whole covariance matrix is estimated.
        hotelling_df = max(df - n_terms + 1, 1)
        hotelling_factor = hotelling_df / df
        df = hotelling_df
    if n_terms == 1:
        df = float(wald.df[0])
    elif len(by_table) > 1:
        covariance, imputation_df = _pooled_covariance(by_table)
        df = 1 / (1 / df + 1 / imputation_df)
    errors = np.sqrt(wald.variances)
    correlation = covariance / np.outer(errors, errors)
    lacks_df = not linearized and n_terms - 1 > np.max(by_table[0].df)
    if lacks_df or np.linalg.eigvalsh(correlation)[0] < _SINGULAR:
        raise TooFewUnitsError(
            f"The design has too few units to test {n_terms} terms at once. Test fewer."
        )
    z = wald.estimates / errors
    chi_squared = hotelling_factor * float(z @ np.linalg.solve(correlation, z))
    if n_terms == 1:
        # One term's interval may be skewed, and its test must agree with that.
        p_value = float(wald.p_values()[0])
        if wald.profiles:
            chi_squared = float(stats.t.isf(p_value / 2, min(df, 1e10)) ** 2)
    else:
        p_value = float(stats.f.sf(chi_squared / n_terms, n_terms, min(df, 1e10)))
    if df > _CHI_SQUARED_DF:
        return chi_squared, np.inf, p_value
    return chi_squared / n_terms, df, p_value


def _pooled_covariance(by_table: list[Wald]) -> tuple[Array, float]:
    """Return Li, Raghunathan and Rubin's covariance, and its degrees of freedom.

    A few tables cannot estimate the covariance between them. So the covariance within them is
    multiplied by 1 + r, where r is the mean relative increase in variance due to imputation.
    """
    within, between = variance_parts(by_table)
    n_terms = len(within)
    r = max(float(np.trace(np.linalg.solve(within, between))) / n_terms, 1e-12)
    t = n_terms * (len(by_table) - 1)
    if t > 4:
        return (1 + r) * within, 4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2
    return (1 + r) * within, t * (1 + 1 / n_terms) * (1 + 1 / r) ** 2 / 2
