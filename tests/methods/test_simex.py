"""SIMEX, against simulation and curves fitted here."""

import numpy as np
import pytest
import statsmodels.api as statsmodels

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit
from skmeasure._methods.simex import rational_weights

from ..support import estimates, sample, z_scores


def test_simex_path_is_what_simulation_gives():
    X, y = sample(1000)
    model = sm.SimexClassifier(error_variance={"w": 0.25}, quadratic=["w"]).fit(X, y)
    noise = np.random.default_rng(0).standard_normal(400 * len(y))
    w = np.tile(X.w, 400) + np.sqrt(2 * 0.25) * noise
    design = np.column_stack([w**0, w, np.tile(X.z, 400), w**2])
    simulated = statsmodels.Logit(np.tile(y, 400), design).fit(disp=0)
    assert (np.abs(model.path_[-1] - simulated.params) < 3.5 * simulated.bse).all()
    np.testing.assert_allclose(model.path_[0], model.naive_estimates_)


@pytest.mark.parametrize(("extrapolant", "degree"), [("linear", 1), ("quadratic", 2)])
def test_polynomial_extrapolants(extrapolant, degree):
    model = sm.SimexClassifier(error_variance={"w": 0.25}, extrapolant=extrapolant).fit(*sample())
    expected = np.polyval(np.polyfit(model.lambdas_, model.path_, degree), -1)
    np.testing.assert_allclose([estimates(model), model.curve_[0]], [expected] * 2)


def test_rational_extrapolant():
    lambdas, at = np.arange(5) / 2, np.array([-1.0])
    path = 0.2 + 3 / (2.5 + lambdas)
    assert rational_weights(lambdas, path, at) @ path == pytest.approx(2.2)
    assert rational_weights(lambdas, 1 / (0.5 + lambdas), at) is None
    X, y = sample(40_000, variance=0.5)
    model = sm.SimexClassifier(error_variance={"w": 0.5}, extrapolant="rational").fit(X, y)
    assert z_scores(model, [0, 1, 0.5]).max() < 3.5
    assert z_scores(model.set_params(extrapolant="quadratic").fit(X, y), [0, 1, 0.5])[1] > 3.5


@pytest.mark.slow
def test_many_squares_are_integrated_by_draws():
    study = designs.many_columns(2000, 0, squared=4, variance=0.1)
    first, second = (fit(sm.SimexClassifier, study, random_state=seed) for seed in (0, 1))
    gap = np.abs(estimates(first) - estimates(second))
    assert (gap < 4 * np.hypot(first.monte_carlo_error_, second.monte_carlo_error_)).all()
    first, second = (fit(sm.AugmentedScoreClassifier, study) for _ in range(2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
    assert z_scores(first, study.coef).max() < 3.5
