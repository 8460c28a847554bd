"""Intervals that lean on a variance with few degrees of freedom."""

import numpy as np
from scipy import stats
from sklearn.base import clone

import skmeasure as sm

from ..support import sample


def test_an_interval_reaches_the_fit_at_the_chi_squared_limit_of_a_rough_variance():
    """With 60 pairs among 200,000 rows, nearly all the uncertainty is the error variance's."""
    X, y = sample(200_000, variance=0.05)
    rng = np.random.default_rng(1)
    gaps = np.sqrt(0.1) * rng.standard_normal(60)
    X["again"] = np.nan
    X.loc[:59, "again"] = X.w[:60] + gaps
    model = sm.RegressionCalibrationClassifier(error_variance={"w": sm.Replicates(["w", "again"])})
    lower, upper = model.fit(X, y).conf_int()[1] - model.coef_[0, 0]
    variance = np.mean(gaps**2) / 2
    degrees = 2 * variance**2 / (np.var(gaps**2 / 2) / 60)
    known = [
        clone(model).set_params(error_variance={"w": v}).fit(X[["w", "z"]], y)
        for v in variance * np.append(1, degrees / stats.chi2.ppf([0.975, 0.025], degrees))
    ]
    shifts = [each.coef_[0, 0] - known[0].coef_[0, 0] for each in known[1:]]
    expected = np.hypot(shifts, 1.96 * known[0].standard_errors_[1])
    np.testing.assert_allclose([-lower, upper], expected, rtol=0.04)
    assert upper > -1.3 * lower
    ratio = sm.odds_ratio(model, "w", 1, 0)
    np.testing.assert_allclose(np.log([ratio.lower, ratio.upper]), model.conf_int()[1])
    level = 1 - model.summary()["p_value"][0]
    assert np.abs(model.conf_int(level)[0]).min() < 1e-9
