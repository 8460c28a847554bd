"""Curves of noisy columns, in the methods that take them and in the tools."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.accuracy.population import bound, true_bias
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import assert_same_fit, estimates, sample, z_scores

LF = sm.LandweberFridmanClassifier
SPLINE, SPLINE_COEF = designs.CURVES["4 knots"]


@pytest.mark.slow
@pytest.mark.parametrize("curve", [*designs.CURVES, "square by sex"])
@pytest.mark.parametrize(
    ("shape", "confounder"), [("normal", False), ("skewed", True), ("uniform", False)]
)
def test_the_default_is_unbiased_and_says_what_bias_is_left(curve, shape, confounder):
    study = designs.curved(40_000, 0, curve, shape, confounder)
    model = fit(LF, study)
    assert z_scores(model, study.coef).max() < 3.5
    if np.isfinite(model.t_):
        errors = model.standard_errors_
        true = np.abs(true_bias(model, study, curve, shape, confounder) / errors).max()
        reported = np.abs(model.truncation_bias_ / errors).max()
        assert true < (0.5 if curve == "two steps" else 0.25)
        assert reported > true / 2
        assert f"bias of up to {reported:.2f} SE" in str(model.summary())


def test_the_reported_bias_of_a_small_t_is_the_true_one():
    study = designs.curved(40_000, 0, "square", "skewed")
    model = fit(LF, study, t=1, working_model="independent")
    true = true_bias(model, study, "square", "skewed", False)
    assert abs(true[1]) > 3 * model.standard_errors_[1]
    assert 0.5 < model.truncation_bias_[1] / true[1] < 2


@pytest.mark.slow
def test_steps_in_a_gap_between_two_modes_keep_to_a_steady_root():
    """At a large t the slope vanishes at the truth, and false roots with small SEs appear."""
    for seed in (2, 4):
        rng, n = np.random.default_rng(seed), 60_000
        z = rng.normal(size=n)
        x = rng.choice([-0.93, 0.93], n) + 0.35 * rng.normal(size=n)
        y = rng.logistic(size=n) < 0.7 * (x >= -0.5) + 0.8 * (x >= 0.5) - 0.7 + 0.5 * z
        X = np.column_stack([x + 0.3**0.5 * rng.normal(size=n), z])
        model = LF(error_variance={0: 0.3}, curves={0: sm.Steps([-0.5, 0.5])}).fit(X, y)
        assert abs(model.coef_[0, 0] - 0.7) < 0.2
        assert "the standard errors include it" in str(model.summary())


@pytest.mark.slow
@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier, sm.SimexClassifier])
def test_bands_over_a_smooth_effect_are_refused(cls):
    X, y = sample(20_000)
    model = cls(error_variance={"w": 0.25}, curves={"w": sm.Steps([-0.67, 0, 0.67])})
    with pytest.raises(sm.FailedCheckError, match=r"not constant within the bands(.|\n)*Spline"):
        model.fit(X, y)
    assert model.set_params(error_variance={"w": 1e-5}).fit(X, y).converged_


@pytest.mark.slow
def test_level_bands_are_not_refused_for_the_bias_of_the_checks_own_fit():
    """With so large an error, that fit's finite t leaves a slope of over six SEs."""
    study = designs.curved(400_000, 0, "two steps", "bimodal", variance=2)
    assert fit(sm.RegressionCalibrationClassifier, study).converged_


def test_the_chosen_t_can_be_stated():
    study = designs.curved(2000, 0, "two steps")
    auto = fit(LF, study, stabilize=False)
    assert_same_fit(auto, fit(LF, study, t=auto.t_, working_model="deconvolved"))


@pytest.mark.parametrize(("shape", "variance"), [("skewed", 0.3), ("uniform", 0.3), ("skewed", 1)])
def test_a_square_is_at_the_efficiency_bound(shape, variance):
    model = fit(LF, designs.curved(400_000, 0, "square", shape, variance=variance))
    least = np.sqrt(np.diag(bound(shape, variance)) / 400_000)
    np.testing.assert_allclose(model.standard_errors_, least, rtol=0.03 if variance < 1 else 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("curve", ["4 knots", "two steps", "exp", "square by sex"])
@pytest.mark.parametrize("cls", [sm.LikelihoodClassifier, sm.RefinedCalibrationClassifier])
def test_a_right_model_for_x_is_unbiased(cls, curve):
    study = designs.curved(20_000, 0, curve, "normal", confounder=True)
    assert z_scores(fit(cls, study), study.coef).max() < 3.5


def test_every_method_takes_a_square_that_differs_by_sex(curved):
    """Crossing every term with sex is fitting each sex on its own."""
    study = designs.curved(6000, 0, "square by sex", "normal", variance=0.1)
    whole, women = fit(curved, study), study.X.sex == 0
    alone = curved(error_variance=0.1, quadratic=True).fit(study.X[women][["x"]], study.y[women])
    # The sexes still share their model for X.
    assert z_scores(alone, estimates(whole)[[0, 1, 3]]).max() < 0.2


@pytest.mark.parametrize(
    "cls",
    [
        sm.LikelihoodClassifier,
        sm.RegressionCalibrationClassifier,
        sm.RefinedCalibrationClassifier,
        sm.SimexClassifier,
    ],
)
def test_a_square_is_the_same_as_a_curve(cls):
    """The one has closed forms for what the other integrates and differences."""
    X, y = sample()
    X["z"] *= 2
    error = {"error_variance": [[0.25, 0.05], [0.05, 0.3]], "interactions": None}
    square = cls(quadratic=["w"], **error).fit(X, y)
    curve = cls(curves={"w": lambda x: np.c_[x, x**2]}, **error).fit(X, y)
    order = [0, 1, 3, 2]
    np.testing.assert_allclose(estimates(curve)[order], estimates(square), atol=1e-3)
    np.testing.assert_allclose(curve.standard_errors_[order], square.standard_errors_, rtol=2e-3)
    np.testing.assert_allclose(curve.predict_proba(X), square.predict_proba(X), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("curve", ["4 knots", "two steps"])
def test_predictions_average_the_curve_over_the_fitted_distribution(curve):
    study = designs.curved(3000, 0, curve)
    model, x = fit(LF, study), np.arange(-6, 9, 0.002) + 0.001
    readings = pd.DataFrame({"x": [-1.5, -0.3, 0.6, 3.0]})
    joint = model.true_density(study.X, "x", x) * stats.norm.pdf(readings, x, 0.3**0.5)
    probability = model.predict_proba_exact(pd.DataFrame({"x": x}))[:, 1]
    expected = integrate.trapezoid(joint * probability) / integrate.trapezoid(joint)
    np.testing.assert_allclose(model.predict_proba(readings)[:, 1], expected, atol=5e-4)


def beside_others(n, link, correlation):
    rng, slopes = np.random.default_rng(0), [-0.5, 0.4, -0.3, 0.5, 0.2]
    x, z = designs.draw(rng, "skewed", (n, 6)), rng.standard_normal(n)
    x[:, 1] += 0.5 * x[:, 0]
    error = 0.3 * (correlation + (1 - correlation) * np.eye(6))
    X = np.column_stack([x + rng.multivariate_normal(np.zeros(6), error, n), z])
    own, curves = (x[:, :1], None) if link == "probit" else (SPLINE(x[:, 0]), {0: SPLINE})
    coef = np.array([0.2, *([0.6] if link == "probit" else SPLINE_COEF), *slopes, 0.5])
    y = designs.outcomes(rng, np.column_stack([z**0, own, x[:, 1:], z]) @ coef, link)
    return LF(error_variance=np.pad(error, (0, 1)), curves=curves, link=link).fit(X, y), coef


@pytest.mark.slow
@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("correlation", [0, 0.4])
def test_linear_noisy_columns_stay_on_the_grid(link, correlation):
    model, coef = beside_others(20_000, link, correlation)
    assert model.solver_ == "quadrature"
    assert z_scores(model, coef).max() < 3.5


@pytest.mark.parametrize("seed", range(4))
def test_probit_on_a_lognormal_x(seed):
    rng = np.random.default_rng(seed)
    x = (rng.lognormal(0, 1, 20_000) - 1.6487) / 2.1612
    y, X = rng.normal(size=20_000) < x, rng.normal(x, 0.5**0.5)[:, None]
    assert z_scores(LF(error_variance=0.5, link="probit").fit(X, y), [0, 1]).max() < 3.5


@pytest.mark.slow
@pytest.mark.parametrize("curve", ["3 knots", "two steps"])
@pytest.mark.parametrize("route", ["per row", "validation", "tiny", "crossed"])
def test_rows_that_differ_in_their_error_or_their_curve(curve, route):
    study, rng = designs.curved(10_000, 0, curve, confounder=True), np.random.default_rng(1)
    x, X, coef = study.truth, study.X, study.coef
    if route == "per row":
        X["v"] = rng.uniform(0, 0.6, len(x))
        X["x"], error = rng.normal(x, np.sqrt(X.v)), sm.PerRow("v")
    elif route == "validation":
        X["v"], error = np.where(X.index < 1000, x, np.nan), sm.Validation("v")
    elif route == "tiny":
        X["x"], error = rng.normal(x, 0.02), 0.02**2
    else:
        error, coef = 0.3, np.append(coef, [0.4, -0.3])
        own = designs.CURVES[curve][0](x)
        terms = np.column_stack([x**0, own, X.z, own * X.z.to_numpy()[:, None]])
        study.y, study.params["interactions"] = designs.outcomes(rng, terms @ coef), [("x", "z")]
    study.params["error_variance"] = {"x": error}
    assert z_scores(fit(LF, study), coef).max() < 3.5


def test_two_curves_and_their_product():
    rng, (spline, own) = np.random.default_rng(0), designs.CURVES["3 knots"]
    x = designs.draw(rng, "skewed", (2, 20_000))
    terms = np.column_stack([x[0] ** 0, spline(x[0]), np.tanh(x[1])])
    coef = np.array([0.2, *own, 0.8, 0.4, -0.3])
    y = designs.outcomes(rng, np.column_stack([terms, terms[:, 1:3] * terms[:, 3:]]) @ coef)
    model = LF(error_variance=0.2, curves={0: spline, 1: np.tanh}, interactions=[(0, 1)])
    assert z_scores(model.fit(rng.normal(x, 0.2**0.5).T, y), coef).max() < 3.5


def test_an_error_that_multiplies():
    rng = np.random.default_rng(0)
    dose = rng.gamma(4, 0.5, 30_000)
    y, reading = rng.logistic(size=30_000) < dose - 2, dose * rng.lognormal(0, 0.35, 30_000)
    model = LF(error_variance=0.35**2, curves={0: np.exp}).fit(np.log(reading)[:, None], y)
    assert z_scores(model, [-2, 1]).max() < 3.5


def test_the_band_and_the_turning_point_hold_the_truth():
    study = designs.curved(40_000, 0, "4 knots", "normal")
    model, x = fit(LF, study), np.linspace(-2, 2, 4001)
    eta = -0.5 + SPLINE(x) @ SPLINE_COEF
    band, truth = sm.effect_curve(model, "x", x[::200], level=0.9995), special.expit(eta[::200])
    assert ((band["lower"] < truth) & (truth < band["upper"])).all()
    turn = sm.turning_point(model, "x", level=0.9995)
    assert turn.lower < x[eta.argmin()] < turn.upper < turn.lower + 0.6


def test_a_curves_turning_point_is_fiellers():
    X, y = sample(4000)
    y = np.random.default_rng(0).logistic(size=4000) < X.w - 0.4 * X.w**2
    square = sm.turning_point(sm.NaiveClassifier(quadratic=["w"]).fit(X, y), "w")
    model = sm.NaiveClassifier(curves={"w": lambda x: np.c_[x, x**2]}).fit(X, y)
    assert vars(sm.turning_point(model, "w")) == pytest.approx(vars(square), abs=1e-4)
    for curve, message in ((np.tanh, "does not turn"), (sm.Steps([0]), "no square or smooth")):
        with pytest.raises(ValueError, match=message):
            sm.turning_point(model.set_params(curves={"w": curve}).fit(X, y), "w")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("curve", [sm.Spline(3), sm.Steps([120, 140]), np.sqrt])
def test_a_pipeline_keeps_curves_in_raw_units(curve, dtype):
    X, y = sample(2000)
    X = pd.DataFrame({"sbp": 130 + 15 * X.w, "age": 50 + 10 * X.z}).round().astype(dtype)
    curves = {"sbp": curve, "age": sm.Steps([45, 60])}
    model = LF(error_variance={"sbp": 56}, curves=curves)
    pipeline = sm.make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    assert_same_fit(pipeline[-1], model.fit(X, y), 1e-3)
    np.testing.assert_allclose(pipeline.predict_proba(X), model.predict_proba(X), atol=1e-4)
    ratios = (vars(sm.odds_ratio(each, "sbp", 140, 120)) for each in (pipeline, model))
    assert next(ratios) == pytest.approx(next(ratios), rel=1e-3)


@pytest.mark.slow
def test_the_bootstrap_keeps_the_knots():
    X, y = sample(1500)
    model = LF(error_variance={"w": 0.25}, curves={"w": sm.Spline(3)}).fit(X[["w"]], y)
    placed = clone(model).set_params(curves={"w": sm.Spline(model.knots_["w"])})
    first, second = (
        sm.bootstrap(each, X[["w"]], y, n_resamples=30, random_state=0) for each in (model, placed)
    )
    np.testing.assert_array_equal(first.samples, second.samples)
    np.testing.assert_allclose(first.standard_errors, model.standard_errors_, rtol=3.5 / 60**0.5)


def test_what_needs_a_quadratic_refuses_a_curve():
    X, y = sample()
    params = {"error_variance": {"w": 0.25}, "curves": {"w": sm.Spline(3)}}
    with pytest.raises(ValueError, match="approximate=False"):
        sm.RefinedCalibrationClassifier(approximate=True, **params).fit(X, y)
    with pytest.raises(ValueError, match=r"curves of noisy.*neg_log_loss"):
        LF(**params).fit(X, y).corrected_loss(X, y)


@pytest.mark.slow
def test_nhanes_pressure_and_age(shared_csv):
    data, readings = shared_csv("data/nhanes_2009_2012_bp.csv"), ["BPSys1", "BPSys2", "BPSys3"]
    X, curves = data[[*readings, "Age", "male"]], {"sbp": sm.Spline(4), "Age": sm.Spline(4)}
    model = LF(error_variance={"sbp": sm.Replicates(readings)}, curves=curves)
    assert model.fit(X, data.diabetes).converged_
    drawn = sm.EffectCurveDisplay.from_estimator(model, X, data.diabetes, "sbp")
    # The reliability is over 0.95, so little is left to correct.
    np.testing.assert_allclose(
        drawn.corrected["probability"], drawn.naive["probability"], atol=0.02
    )
