"""Test a cumulative model's assumption that its slopes are the same at every cut."""

from contextlib import suppress
from typing import Any

import numpy as np

from .._docstrings import documented
from .._numerics.batched import Array
from .._wording import statistic_in_words
from ..report import Report
from .refitting import fit_with_separate_cuts
from .results import Results, require_design
from .wald_test import TooFewUnitsError, WaldTest, joint_test


@documented
def proportional_odds_test(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
) -> Report:
    """Test whether each column of a model of grades has the same effect at every cut.

    It is Brant's test, corrected for the error. The model is fitted again to X and y, by the same
    method, with separate slopes at each cut, and Wald tests compare them. Their covariance allows
    for the sampling design and for an estimated error.

    Parameters
    ----------
    model : classifier with ``ordinal=True``, or a pipeline that ends in one
        It must be fitted, to three grades or more.

    Returns
    -------
    Report
        With a row for each predictor, and the columns variable, df and p_value. A row
        tests all the terms that hold its predictor. ``details`` has the coefficients at each cut,
        and the footer has the test of all the terms.

    Examples
    --------
    >>> import numpy as np
    >>> import skmeasure as sm
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(2000, 1))
    >>> grade = np.digitize(x[:, 0] + rng.logistic(size=2000), [-1, 1])
    >>> w = rng.normal(x, 0.5)
    >>> model = sm.MeasurementErrorClassifier(error_variance=0.25, ordinal=True).fit(w, grade)
    >>> sm.proportional_odds_test(model, w, grade)["p_value"] > 0.05
    array([ True])
    """
    shared = Results(model)
    if shared.layout.is_single or shared.layout.has_reference:
        raise ValueError(
            "proportional_odds_test needs a classifier with ordinal=True, fitted to three grades "
            "or more. Other models have no cuts to compare."
        )
    shared.require_standard_errors("proportional_odds_test")
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    require_design(model, "The test refits the model, so it needs the fit's design.", **design)
    fit = Results(fit_with_separate_cuts(model, X, y, **design))
    if fit.layout.labels != shared.layout.labels:
        raise ValueError("y has other grades than the model had. Pass the rows of its fit.")
    tests = {}
    for j, predictor in enumerate(fit.spec.predictors):
        own = {term for v in fit.spec.variables_of(j) for term in fit.terms.holding(v)}
        tests[predictor.name] = _test_of(fit, sorted(own))
    columns = {
        "variable": list(tests),
        "df": [test.df for test in tests.values()],
        "p_value": [test.p_value for test in tests.values()],
    }
    header = ["Tests of proportional odds. A small p-value means that the effect differs by cut."]
    return Report(header, columns, _footer(fit), details=[_by_cut(fit)])


def _differences(fit: Results, terms: list[int]) -> Array:
    """Give the contrasts of these terms between neighbouring cuts, where they can be estimated."""
    positions = fit.layout.positions[:, terms]
    identity = np.eye(len(fit.layout.term_of))
    contrasts = identity[positions[1:].ravel()] - identity[positions[:-1].ravel()]
    contrasts = contrasts[fit.estimable(contrasts)]
    return contrasts[np.isfinite(fit.contrast_of_coefficients(contrasts).variances)]


def _test_of(fit: Results, terms: list[int]) -> WaldTest:
    """Test that these terms are the same at every cut. The p-value is NaN if it cannot be had."""
    contrasts = _differences(fit, terms)
    statistic, df_denominator, p_value = np.nan, np.inf, np.nan
    if len(contrasts):
        with suppress(TooFewUnitsError):
            differences = [fit.contrast_of_coefficients(contrasts)]
            statistic, df_denominator, p_value = joint_test(differences, fit.is_linearized)
    names = [fit.terms.names[term] for term in terms]
    return WaldTest(statistic, len(contrasts), df_denominator, p_value, names)


def _footer(fit: Results) -> list[str]:
    test = _test_of(fit, list(range(1, len(fit.terms.names))))
    result = "too few units for a joint test"
    if np.isfinite(test.p_value):
        result = statistic_in_words(test.statistic, test.df, test.p_value, test.df_denominator)
    return [f"All the terms: {result}.", *fit.estimator.notes_]


def _by_cut(fit: Results) -> Report:
    estimates = fit.coefficients.estimates[fit.layout.positions[:, 1:]]
    names = [f"{fit.outcome_name} > {label}" for label in fit.layout.labels]
    columns = {"term": fit.terms.names[1:], **dict(zip(names, estimates, strict=True))}
    return Report(["The coefficients at each cut:"], columns)
