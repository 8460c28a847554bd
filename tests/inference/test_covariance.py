"""The sandwich against the infinitesimal jackknife."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

import skmeasure as sm
from skmeasure._checks import NAMES
from skmeasure._error_model import stack
from skmeasure._inference import few_units

from ..support import estimates, sample


@pytest.fixture(autouse=True)
def _the_sandwich_alone(monkeypatch):
    """Samples this small would bring in the guard and leverage, which have their own tests."""
    monkeypatch.setattr(few_units, "FEW_EFFECTIVE_UNITS", 0.5)
    monkeypatch.setattr(stack, "hat_values", lambda *_: 0)


def jackknife(model, X, y, weights):
    """The infinitesimal jackknife, which a complete sandwich must equal."""
    model = clone(model).set_params(waive=NAMES, cov_type="linearized")
    base = estimates(clone(model).fit(X, y, sample_weight=weights))
    changes = [
        (estimates(clone(model).fit(X, y, sample_weight=weights * (1 + 1e-3 * row))) - base) / 1e-3
        for row in np.eye(len(y))
    ]
    return np.linalg.norm(changes, axis=0)


@pytest.mark.parametrize(
    "model",
    [
        sm.RegressionCalibrationClassifier(),
        sm.RefinedCalibrationClassifier(link="probit"),
        sm.RefinedCalibrationClassifier(approximate=True),
        sm.WeightedCorrectedScoreClassifier(),
        sm.SimexClassifier(),
    ],
    ids=str,
)
@pytest.mark.parametrize("route", ["replicates", "validation"])
@pytest.mark.slow
def test_standard_errors_include_everything_estimated(model, route):
    X, y = sample(90, variance=0.1)
    rng = np.random.default_rng(1)
    X["other"] = np.where(np.arange(90) < 25, X.w + 0.4 * rng.standard_normal(90), np.nan)
    error = sm.Replicates(["w", "other"]) if route == "replicates" else sm.Validation("other")
    model = clone(model).set_params(
        error_variance={"w": error}, quadratic=["w"], cov_type="linearized"
    )
    weights = rng.uniform(0.5, 1.5, 90)
    model.fit(X, y, sample_weight=weights)
    expected = jackknife(model, X, y, weights) * np.sqrt(90 / 89)
    np.testing.assert_allclose(model.standard_errors_, expected, rtol=2e-3)


@pytest.mark.parametrize(
    "cls",
    [
        sm.RegressionCalibrationClassifier,
        sm.RefinedCalibrationClassifier,
        partial(sm.RefinedCalibrationClassifier, approximate=True),
    ],
)
@pytest.mark.parametrize("other", [0.1, sm.Berkson(0.1)], ids=str)
@pytest.mark.slow
def test_the_calibration_step_with_two_noisy_columns(cls, other):
    X, y = sample(100, variance=0.1)
    X["u"], X["v"] = np.random.default_rng(1).uniform(0, 0.3, (2, 100))
    error = {"w": sm.PerRow("v"), "z": other}
    model = cls(error_variance=error, quadratic=["w"], interactions=[("w", "z"), ("z", "u")])
    expected = jackknife(model, X, y, np.ones(100))
    np.testing.assert_allclose(model.fit(X, y).standard_errors_, expected, rtol=2e-3)
