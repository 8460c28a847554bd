"""A few differences for all the straight variables must give the Jacobian of one for each."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm
from benchmarks.common import designs
from skmeasure._solve import jacobian

from ..support import estimates, z_scores

NAMES = [f"x{j}" for j in range(9)]
CORRELATED = pd.DataFrame(0.05 + 0.15 * np.eye(9), NAMES, NAMES)
SETTINGS = {
    "plain": {},
    "row by row": {"error_variance": dict.fromkeys(NAMES, 0.2) | {"x3": sm.PerRow("bar")}},
    "crossed": {"interactions": [("x2", "z")]},
    "correlated with a square": {"error_variance": CORRELATED, "quadratic": ["x0"]},
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("method", "params"),
    [
        (sm.LandweberFridmanClassifier, {}),
        (sm.AugmentedScoreClassifier, {}),
        (sm.WeightedCorrectedScoreClassifier, {}),
        (sm.RefinedCalibrationClassifier, {}),
        (sm.RefinedCalibrationClassifier, {"approximate": True}),
        (sm.SimexClassifier, {}),
        (sm.CorrectedScoreRegressor, {}),
        (sm.CorrectedScoreRegressor, {"family": "poisson"}),
    ],
)
def test_exactly_where_the_scores_are_moments(method, params, setting, monkeypatch):
    study, rng = (
        designs.many_columns(500, 0, 1, 8, variance=0.2, slope=0.2),
        np.random.default_rng(1),
    )
    X = pd.DataFrame(study.X + 0.4 * rng.normal(size=(500, 1)), columns=NAMES)
    X = X.assign(z=rng.normal(size=500), bar=rng.uniform(0.1, 0.3, 500))
    model = method(**{"error_variance": dict.fromkeys(NAMES, 0.2)} | SETTINGS[setting], **params)
    y = study.y + rng.poisson(1, 500) if "Regressor" in method.__name__ else study.y
    quick = model.fit(X, y).covariance_
    monkeypatch.setattr(jacobian, "_MIN_SAVING", np.inf)
    careful = model.fit(X, y).covariance_
    assert not np.array_equal(quick, careful)
    np.testing.assert_allclose(quick, careful, atol=1e-5 * careful.max())


def test_nearly_on_the_grid_whose_working_density_follows_the_slopes(monkeypatch):
    study = designs.many_columns(3000, 0, 0, 8, link="probit", slope=0.25)
    quick = sm.LandweberFridmanClassifier(**study.params).fit(study.X, study.y)
    monkeypatch.setattr(jacobian, "_MIN_SAVING", np.inf)
    careful = sm.LandweberFridmanClassifier(**study.params).fit(study.X, study.y)
    assert z_scores(quick, estimates(careful)).max() < 0.01
    assert quick.standard_errors_ == pytest.approx(careful.standard_errors_, rel=0.005)
