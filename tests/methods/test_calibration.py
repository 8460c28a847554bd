"""Regression calibration, against its derivation."""

import numpy as np
import statsmodels.api as statsmodels

import skmeasure as sm

from ..support import estimates, sample


def test_regression_calibration_by_hand():
    X, y = sample()
    on_z = statsmodels.OLS(X.w, statsmodels.add_constant(X.z)).fit()
    reliability = 1 - 0.25 / np.var(on_z.resid)
    mean = on_z.fittedvalues + reliability * on_z.resid
    design = np.column_stack([mean**0, mean, X.z, mean**2 + 0.25 * reliability])
    reference = statsmodels.Logit(y, design).fit(disp=0)
    model = sm.RegressionCalibrationClassifier(error_variance={"w": 0.25}, quadratic=["w"])
    np.testing.assert_allclose(estimates(model.fit(X, y)), reference.params, atol=1e-7)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], reference.predict(), atol=1e-7)
