"""Curves, odds ratios and turning points."""

import numpy as np
import pytest
from scipy.special import expit, logit

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import estimates, sample

LF = sm.LandweberFridmanClassifier
ERROR = {"w": 0.25}


def test_effects_follow_from_the_coefficients():
    study = designs.body_mass(5000, 0)
    model = fit(LF, study)
    coef, covariance = estimates(model), model.covariance_

    def interval(contrast):
        return contrast @ coef + np.array([0, -1, 1]) * 1.959964 * np.sqrt(
            contrast @ covariance @ contrast
        )

    ratio = sm.odds_ratio(model, "bmi", 30, 25)
    np.testing.assert_allclose(list(vars(ratio).values()), np.exp(interval(np.array([0, 5, 275]))))
    curve = sm.effect_curve(model, 0, [30]).to_frame()
    np.testing.assert_allclose(curve.loc[30], expit(interval(np.array([1, 30, 900]))))
    peak = sm.turning_point(model, "bmi")
    assert peak.estimate == pytest.approx(-coef[1] / (2 * coef[2]))
    assert peak.lower < 27 + 5 / 0.6 < peak.upper
    # At each end of Fieller's interval, the slope's own interval just reaches zero.
    for end in (peak.lower, peak.upper):
        assert np.abs(interval(np.array([0, 1, 2 * end]))).min() < 1e-7


def test_a_flat_square_has_no_bounded_turning_point():
    model = LF(error_variance=ERROR, quadratic=["w"]).fit(*sample())
    assert model.summary()["p_value"][-1] > 0.05
    peak = sm.turning_point(model, "w")
    assert (peak.lower, peak.upper) == (-np.inf, np.inf)
    with pytest.raises(ValueError, match="no square"):
        sm.turning_point(model, "z")


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_effects_at_a_level_of_another_column(link):
    X, y = sample()
    X["g"] = list("abc") * 200
    model = sm.SimexClassifier(error_variance=ERROR, interactions=[("w", "g")], link=link).fit(X, y)
    probabilities = model.predict_proba_exact(X.head(2).assign(w=[1, 0], z=2, g="c"))[:, 1]
    ratio = sm.odds_ratio(model, "w", 1, 0, at={"g": "c", "z": 2})
    assert np.log(ratio.estimate) == pytest.approx(-np.diff(logit(probabilities))[0])
