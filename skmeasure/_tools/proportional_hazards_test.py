"""Test a Cox model's assumption that its hazard ratios do not change with time."""

from typing import Any

import numpy as np
from scipy import stats

from .._docstrings import documented
from .._inference.proportional_hazards import Trends
from .._numerics.batched import Array
from .._wording import statistic_in_words
from ..report import Report
from .results import Results, require_design

#: An eigenvalue of a correlation matrix under this is rounding.
_SINGULAR = 1e-10


@documented
def proportional_hazards_test(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
) -> Report:
    """Test whether each coefficient of a Cox model changes with time.

    It is the score test of Grambsch and Therneau for a trend in the rank of the event times, on
    Schoenfeld residuals that are corrected for the error. Its variance is a sandwich, which allows
    for the sampling design and for an estimated error. The model is fitted again to X and y.

    Parameters
    ----------
    model : CoxRegressor, or a pipeline that ends in one
        It must be fitted.

    Returns
    -------
    Report
        With a row for each term, and the columns term, z and p_value. A positive z means that the
        coefficient rises with time. The footer has the joint tests.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_cohort(2000, random_state=0)
    >>> model = sm.CoxRegressor(error_variance=[0.3, 0]).fit(data.data, data.target)
    >>> sm.proportional_hazards_test(model, data.data, data.target)["p_value"] > 0.05
    array([ True,  True])
    """
    fit = Results(model)
    if not fit.has_baseline:
        raise TypeError(
            f"Only a CoxRegressor has hazards to test; got {type(fit.estimator).__name__}."
        )
    fit.require_standard_errors("proportional_hazards_test")
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    require_design(model, "The test refits the model, so it needs the fit's design.", **design)
    trends = fit.trends(X, y, design)
    names = fit.terms.names
    z = np.full(len(names), np.nan)
    variances = np.diag(trends.covariance)
    z[trends.terms] = trends.scores / np.sqrt(np.where(variances > 0, variances, np.nan))
    p_values = 2 * stats.t.sf(np.abs(z), trends.degrees)
    footer = []
    for j, predictor in enumerate(fit.spec.predictors):
        own = [
            term for variable in fit.spec.variables_of(j) for term in fit.terms.holding(variable)
        ]
        is_own = np.isin(trends.terms, own)
        if is_own.sum() > 1:
            footer.append(_joint_test(f"All the terms of {predictor.name}", trends, is_own))
    if len(trends.terms) > 1:
        footer.append(_joint_test("All the terms", trends, np.ones(len(trends.terms), bool)))
    if not trends.is_consistent:
        footer.append("These residuals are regression calibration's, so the tests are approximate.")
    header = [
        "Tests of proportional hazards. A positive z means that the coefficient rises with time."
    ]
    return Report(header, {"term": names[1:], "z": z[1:], "p_value": p_values[1:]}, footer)


def _joint_test(subject: str, trends: Trends, tested: Array) -> str:
    """Word Hotelling's test, whose variance has the design's degrees of freedom."""
    sds = np.sqrt(np.diag(trends.covariance)[tested]) + 1e-300
    correlations = trends.covariance[np.ix_(tested, tested)] / np.outer(sds, sds)
    variances, axes = np.linalg.eigh(correlations)
    varies = variances > _SINGULAR
    chi_squared = np.sum((trends.scores[tested] / sds @ axes[:, varies]) ** 2 / variances[varies])
    df = int(varies.sum())
    denominator = trends.degrees - df + 1
    if not (df == tested.sum() and denominator > 0):
        return f"{subject}: too few events or clusters for a joint test."
    p_value = stats.f.sf(chi_squared * denominator / (trends.degrees * df), df, denominator)
    return f"{subject}: {statistic_in_words(chi_squared, df, p_value)}."
