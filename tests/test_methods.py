"""Calibration, SIMEX and the likelihood, against derivations written out here."""

import numpy as np
import pytest
import statsmodels.api as statsmodels
from scipy import stats
from scipy.special import expit
from sklearn.base import clone

import skmeasure as sm
from benchmarks import designs
from benchmarks.harness import fit
from skmeasure._methods.simex import rational_weights

from .support import Feature, estimates, sample, squares, takes, z_scores


def jackknife(model, X, y, weights):
    """The infinitesimal jackknife, which a complete sandwich must equal."""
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
        sm.WeightedCorrectedScoreClassifier(),
        sm.SimexClassifier(),
    ],
    ids=str,
)
@pytest.mark.parametrize("route", ["replicates", "validation"])
def test_standard_errors_include_everything_estimated(model, route):
    X, y = sample(90, variance=0.1)
    rng = np.random.default_rng(1)
    X["other"] = np.where(np.arange(90) < 25, X.w + 0.4 * rng.standard_normal(90), np.nan)
    error = sm.Replicates(["w", "other"]) if route == "replicates" else sm.Validation("other")
    model = clone(model).set_params(error_variance={"w": error}, quadratic=["w"])
    weights = rng.uniform(0.5, 1.5, 90)
    model.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.standard_errors_, jackknife(model, X, y, weights), rtol=2e-3)


@pytest.mark.parametrize(
    "cls", [sm.RegressionCalibrationClassifier, sm.RefinedCalibrationClassifier]
)
@pytest.mark.parametrize("other", [0.1, sm.Berkson(0.1)], ids=str)
def test_the_calibration_step_with_two_noisy_columns(cls, other):
    X, y = sample(100, variance=0.1)
    X["u"], X["v"] = np.random.default_rng(1).uniform(0, 0.3, (2, 100))
    error = {"w": sm.PerRow("v"), "z": other}
    model = cls(error_variance=error, quadratic=["w"], interactions=[("w", "z"), ("z", "u")])
    expected = jackknife(model, X, y, np.ones(100))
    np.testing.assert_allclose(model.fit(X, y).standard_errors_, expected, rtol=2e-3)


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


def test_conditional_score_refuses_a_noisy_square_but_takes_an_exact_one():
    X, y = sample()
    model = sm.ConditionalScoreClassifier(error_variance={"w": 0.25}, quadratic=["z"])
    assert model.fit(X, y).converged_
    with pytest.raises(ValueError, match=r"'w\^2'.*LandweberFridmanClassifier"):
        model.set_params(quadratic=True).fit(X, y)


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


def test_many_squares_are_integrated_by_draws():
    study = designs.many_columns(2000, 0, squared=4, variance=0.1)
    first, second = (fit(sm.SimexClassifier, study, random_state=seed) for seed in (0, 1))
    gap = np.abs(estimates(first) - estimates(second))
    assert (gap < 4 * np.hypot(first.monte_carlo_error_, second.monte_carlo_error_)).all()
    first, second = (fit(sm.AugmentedScoreClassifier, study) for _ in range(2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
    assert z_scores(first, study.coef).max() < 3.5


def test_log_likelihood_and_prediction_match_direct_integration():
    study = designs.body_mass(500, 0)
    model = fit(sm.LikelihoodClassifier, study, n_components=2)
    grid = np.linspace(0, 80, 4001)
    joint = model.true_density(study.X, "bmi", grid) * stats.norm.pdf(study.X, grid, 7.5**0.5)
    event = joint @ expit(estimates(model) @ [grid**0, grid, grid**2])
    density = np.where(study.y, event, joint.sum(axis=1) - event) * (grid[1] - grid[0])
    assert model.log_likelihood_ == pytest.approx(np.log(density).sum(), abs=0.01)
    np.testing.assert_allclose(
        model.predict_proba(study.X)[:, 1], event / joint.sum(axis=1), atol=1e-4
    )


@pytest.mark.parametrize("design", [designs.quadratic, designs.confounded])
def test_likelihood_recovers_a_skewed_exposure(design):
    study = design(30_000, 0)
    model = fit(sm.LikelihoodClassifier, study)
    assert model.n_components_ > 1
    assert z_scores(model, study.coef).max() < 3.5


def test_likelihood_ratio_test():
    X, y = sample()
    exact = sm.LikelihoodClassifier(error_variance=0, quadratic=["w"])
    full, null = (
        statsmodels.Logit(y, statsmodels.add_constant(columns)).fit(disp=0).llf
        for columns in (X.assign(square=X.w**2), X[["w"]])
    )
    test = exact.likelihood_ratio_test(X, y, ["w^2", "z"])
    assert (test.statistic, test.df) == (pytest.approx(2 * (full - null)), 2)
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * (full - null), 2))

    noisy = exact.set_params(error_variance={"w": 0.25})
    square, line = clone(noisy).fit(X, y), clone(noisy).set_params(quadratic=False).fit(X, y)
    gain = 2 * (square.log_likelihood_ - line.log_likelihood_)
    assert noisy.likelihood_ratio_test(X, y, "w^2").statistic == pytest.approx(gain, abs=1e-3)
    rows = X.index.repeat(3)
    tripled = noisy.likelihood_ratio_test(X.loc[rows], y[rows], "z", clusters=rows)
    assert tripled.statistic == pytest.approx(
        noisy.likelihood_ratio_test(X, y, "z").statistic, rel=0.2
    )
    with pytest.raises(ValueError, match="Drop it too"):
        noisy.likelihood_ratio_test(X, y, "w")


def test_berkson_mixed_with_classical_error():
    rng, n = np.random.default_rng(0), 30_000
    setting = rng.choice([-1.0, 0, 1, 2], n)
    dose, x = (
        setting + np.sqrt(0.5) * rng.standard_normal(n),
        0.4 * setting + rng.standard_normal(n),
    )
    y = rng.random(n) < expit(0.5 + 0.6 * x + dose - 0.3 * dose**2)
    X = np.column_stack([x + 0.5 * rng.standard_normal(n), setting])
    params, truth = (
        {"error_variance": [0.25, sm.Berkson(0.5)], "quadratic": [1]},
        [0.5, 0.6, 1, -0.3],
    )
    assert z_scores(sm.LikelihoodClassifier(**params).fit(X, y), truth).max() < 3.5
    naive, plain, refined = (
        np.abs(estimates(cls(**params).fit(X, y)) - truth).sum()
        for cls in (
            sm.NaiveClassifier,
            sm.RegressionCalibrationClassifier,
            sm.RefinedCalibrationClassifier,
        )
    )
    assert refined < plain < naive


def test_berkson_is_refused_by_name_where_it_does_not_apply(correcting):
    model = correcting(error_variance={"w": sm.Berkson(0.25)})
    if takes(correcting, Feature.BERKSON):
        assert "Berkson (truth" in str(model.fit(*sample()).summary())
    else:
        with pytest.raises(ValueError, match=r"Berkson error.*'w'\. Use LikelihoodClassifier"):
            model.fit(*sample())


def test_probit_is_fitted_or_refused(correcting):
    study = designs.quadratic(10_000, 0, "normal", variance=0.1, link="probit")
    study.params["quadratic"] = squares(correcting, "x")
    if not takes(correcting, Feature.PROBIT):
        with pytest.raises(ValueError, match=r"probit link.*Use LandweberFridman"):
            fit(correcting, study)
    else:
        naive = z_scores(fit(sm.NaiveClassifier, study), study.coef)[1]
        assert z_scores(fit(correcting, study), study.coef)[1] < 0.6 * naive
