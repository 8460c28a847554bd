"""Continuous outcomes and counts, against statsmodels, R, closed forms and the truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.category_designs import TWO, record
from benchmarks.common.harness import fit
from benchmarks.common.regression_designs import OUTCOMES, curved, outcomes

from ..support import EVERY, REGRESSORS, assert_same_fit, estimates, sample, z_scores

CS, LF, ML = sm.CorrectedScoreRegressor, sm.LandweberFridmanRegressor, sm.LikelihoodRegressor
RC, TwoPhase = sm.RegressionCalibrationRegressor, sm.TwoPhaseRegressor
GLM = {"gaussian": statsmodels.families.Gaussian(), "poisson": statsmodels.families.Poisson()}
both = pytest.mark.parametrize("kind", ["normal", "Poisson"])


@both
@pytest.mark.parametrize("cls", REGRESSORS)
def test_with_no_error_they_are_statsmodels(cls, kind):
    study = curved(kind, "skewed", 500, 0, confounder=True)
    X, y, family = study.X.assign(o=np.linspace(-1, 1, 500)), 3 * study.y + 2, OUTCOMES[kind]
    model = cls(error_variance=0, quadratic=["x"], family=family, offset="o").fit(X, y)
    design = statsmodels.add_constant(study.X.assign(square=X.x**2))
    reference = statsmodels.GLM(y, design, GLM[family], offset=X.o).fit(cov_type="HC0")
    np.testing.assert_allclose(estimates(model), reference.params, atol=1e-5)
    np.testing.assert_allclose(model.standard_errors_, reference.bse, rtol=1e-4)
    for predict in (model.predict, model.predict_exact):
        np.testing.assert_allclose(predict(X), reference.predict(), atol=1e-3)
    assert model.coef_.shape == (3,)


@pytest.mark.parametrize("cls", [cls for cls in EVERY if cls is not sm.TwoPhaseClassifier])
def test_a_classifiers_offset_is_a_coefficient_of_one(cls):
    X, y = sample(8000)
    free = cls(error_variance={"w": 0.25}).fit(X, y)
    known = X.assign(z=X.z * free.coef_[0, 1])
    model = cls(error_variance={"w": 0.25}, offset="z").fit(known, y)
    assert z_scores(model, estimates(free)[:2]).max() < 0.25
    np.testing.assert_allclose(model.predict_proba(known), free.predict_proba(X), atol=0.01)
    with pytest.raises(ValueError, match="lacks the offset"):
        model.predict_proba_exact(X[["w"]])


@both
@pytest.mark.parametrize(
    ("cls", "shape"),
    [(CS, "normal"), (CS, "lognormal"), (LF, "skewed"), (LF, "bimodal"), (ML, "skewed")],
)
def test_the_consistent_methods_find_the_truth(cls, shape, kind):
    study = curved(kind, shape, 10_000 if cls is ML else 40_000, 0)
    model = fit(cls, study)
    assert z_scores(model, study.coef).max() < 3.5
    assert (np.abs(model.naive_estimates_ - study.coef) / model.standard_errors_).max() > 10
    if cls is LF:
        assert model.standard_errors_[1] < 0.97 * fit(CS, study).standard_errors_[1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", list(OUTCOMES)[2:])
def test_a_breach_of_the_distribution_gets_the_corrected_score_or_a_refusal(kind):
    study = curved(kind, "skewed", 10_000, 1)
    corrected = fit(CS, study)
    assert z_scores(corrected, study.coef).max() < 3.5
    assert_same_fit(fit(LF, study), corrected)
    with pytest.raises(ValueError, match=r"whole distribution of y.*CorrectedScoreRegressor"):
        fit(ML, study)
    with pytest.raises(ValueError, match=r"whole distribution of y.*CorrectedScoreRegressor"):
        fit(LF, study, t=63)


def test_corrected_least_squares_is_fullers_estimator():
    study = curved("normal", "skewed", 60, 0, confounder=True, squared=False)
    design = statsmodels.add_constant(study.X).to_numpy()
    # The intercept and the confounder take two degrees of freedom, and Fuller's constant four.
    moments = design.T @ design - (60 - 2 - 4) * np.diag([0, 0.3, 0])
    np.testing.assert_allclose(
        estimates(fit(CS, study)), np.linalg.solve(moments, design.T @ study.y), atol=1e-6
    )


def grouped(seed, n_groups=50):
    """A slope of 1 within groups of one to six rows."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), rng.integers(1, 7, n_groups))
    x = rng.normal(0.5 * rng.normal(size=n_groups)[g])
    y = rng.normal(x + rng.normal(size=n_groups)[g], 0.5)
    return pd.DataFrame({"w": rng.normal(x, 0.6), "g": pd.Categorical(g)}), y


@pytest.mark.parametrize("weighted", [False, True])
def test_group_effects_give_the_corrected_within_estimator(weighted):
    X, y = grouped(0)
    weights = np.linspace(1, 4, len(y)) if weighted else np.ones(len(y))
    shares = weights / np.bincount(X.g, weights)[X.g]
    within = X.w - np.bincount(X.g, shares * X.w)[X.g]
    slope = (weights * within) @ y / (weights @ (within**2 - 0.36 * (1 - shares)))
    design = {"sample_weight": weights} if weighted else {}
    calibrated = RC(error_variance={"w": 0.36}).fit(X, y, **design)
    assert calibrated.coef_[0] == pytest.approx(slope, rel=1e-6)
    # Fuller's modification and SIMEX's extrapolation each cost a little.
    for model in (CS(), LF(), sm.SimexRegressor(extrapolant="rational")):
        model.set_params(error_variance={"w": 0.36}).fit(X, y, **design)
        assert model.coef_[0] == pytest.approx(slope, rel=0.02)
    with pytest.raises(ValueError, match=r"group effects.*Use CorrectedScoreRegressor"):
        ML(error_variance={"w": 0.36}).fit(X, y, **design)


def test_group_effects_leave_the_slope_unbiased_and_its_standard_error_right():
    fits = [CS(error_variance={"w": 0.36}).fit(*grouped(seed)) for seed in range(50)]
    slopes, errors = np.transpose([(m.coef_[0], m.standard_errors_[1]) for m in fits])
    assert abs(slopes.mean() - 1) < 3.5 * stats.sem(slopes)
    assert errors.mean() == pytest.approx(slopes.std(), rel=3.5 / 100**0.5)


def test_uncorrected_fits_take_group_effects_and_biased_corrections_refuse_them():
    X, y = grouped(0)
    reference = statsmodels.OLS(y, pd.get_dummies(X, dtype=float)).fit()
    within = X.w - X.groupby("g", observed=True).w.transform("mean")
    left = np.maximum(1 - reference.get_influence().hat_matrix_diag, 1e-9)
    hc2 = np.sqrt(np.sum((within * reference.resid) ** 2 / left)) / (within @ within)
    naive = sm.NaiveRegressor().fit(X, y)
    assert naive.coef_[0] == pytest.approx(reference.params["w"])
    # The floor on the variances of the smallest groups adds a trace.
    assert naive.standard_errors_[1] == pytest.approx(hc2, rel=1e-3)
    counts = np.round(np.exp(2 + y / 3))
    assert sm.NaiveRegressor(family="poisson").fit(X, counts).converged_
    assert CS(error_variance={"w": 0.36}, quadratic=["w"]).fit(X, y).converged_
    for model in (CS(family="poisson"), RC(quadratic=["w"])):
        with pytest.raises(sm.FailedCheckError, match="CorrectedScoreRegressor allows for that if"):
            model.set_params(error_variance={"w": 0.36}).fit(X, counts)


@pytest.mark.slow
@both
def test_small_samples_give_no_wild_estimate(kind):
    found = []
    for seed in range(150):
        try:
            found.append(fit(CS, curved(kind, "normal", 40, seed, squared=False)).coef_[0])
        except sm.NoSolutionError:
            continue
    assert len(found) > 120
    assert np.abs(np.subtract(found, 0.5)).max() < 1.5


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_error_that_leaves_no_residual_is_refused(family):
    x = np.random.default_rng(0).normal(size=(2000, 1))
    with pytest.raises(sm.NoSolutionError, match="cannot bear"):
        CS(error_variance=0.9, family=family, quadratic=True).fit(
            x, np.exp(2 * np.sin(x[:, 0])).round()
        )


@settings(max_examples=8)
@given(
    scale=st.floats(1e-6, 1e6),
    shift=st.floats(-1e4, 1e4),
    cls=st.sampled_from([CS, LF, RC, sm.SimexRegressor]),
)
def test_the_units_of_y_do_not_matter(scale, shift, cls):
    study = curved("normal", "skewed", 800, 0)
    first = fit(cls, study)
    study.y = (shift - study.y) * scale
    second = fit(cls, study)
    np.testing.assert_allclose(second.coef_, -scale * first.coef_, rtol=1e-4)
    np.testing.assert_allclose(second.standard_errors_, scale * first.standard_errors_, rtol=1e-3)
    np.testing.assert_allclose(
        shift - second.predict(study.X) / scale, first.predict(study.X), atol=1e-3
    )


@both
def test_predictions_are_right_for_readings_and_for_true_values(kind):
    model, new = fit(CS, curved(kind, "skewed", 40_000, 0)), curved(kind, "skewed", 40_000, 1)
    for predictions in (model.predict(new.X), model.predict_exact(new.X.assign(x=new.exact))):
        gaps = pd.Series(new.y - predictions).groupby(pd.qcut(predictions, 5), observed=True)
        # The fit's own error is about as large again.
        assert (gaps.mean().abs() < 3.5 * 2 * gaps.sem()).all()


@both
@pytest.mark.parametrize("cls", [CS, LF, ML, RC])
def test_estimated_errors_categories_offsets_and_a_design_together(cls, kind):
    rng, n = np.random.default_rng(0), 3000
    offset, level = rng.normal(0, 0.5, n), rng.integers(0, 2, n)
    x = rng.normal(offset + 0.3 * level)
    y = outcomes(rng, kind, 0.3 * x + 0.5 * level + offset)
    X = pd.DataFrame({"a": rng.normal(x, 0.6), "b": rng.normal(x, 0.6), "o": offset})
    X.loc[1000:, "b"] = np.nan
    error = {"x": sm.Replicates(["a", "b"])}
    X["c"] = level if cls is RC else record(rng, level, TWO)
    error |= {} if cls is RC else {"c": sm.Misclassified(sensitivity=0.8, specificity=0.95)}
    design = {
        "sample_weight": rng.uniform(1, 2, n),
        "clusters": np.arange(n) % 60,
        "strata": np.arange(n) % 3,
    }
    model = cls(error_variance=error, family=OUTCOMES[kind], offset="o").fit(X, y, **design)
    assert z_scores(model, [0, 0.3, 0.5]).max() < 3.5
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.1)
    pipeline = sm.make_pipeline(StandardScaler(), clone(model)).fit(X, y, **design)
    np.testing.assert_allclose(pipeline.predict(X), model.predict(X), rtol=2e-3, atol=2e-3)
    assert not hasattr(pipeline, "predict_proba")


@both
def test_a_spline_and_an_error_that_is_not_normal(kind):
    rng = np.random.default_rng(0)
    x, spline = designs.draw(rng, "skewed", 10_000), sm.Spline([-1.1, -0.1, 1.3])
    y = outcomes(rng, kind, 0.5 + spline(x) @ [0.8, -1.0])
    X = x[:, None] + rng.laplace(0, 0.35, (10_000, 1))
    settings = {
        "error_variance": stats.laplace(scale=0.35),
        "curves": {0: spline},
        "family": OUTCOMES[kind],
    }
    assert z_scores(LF(**settings).fit(X, y), [0.5, 0.8, -1]).max() < 3.5
    with pytest.raises(ValueError, match=r"curves of noisy columns.*Use LandweberFridmanRegressor"):
        CS(**settings).fit(X, y)


def test_a_straight_line_needs_only_the_errors_variance():
    rng = np.random.default_rng(0)
    x = designs.draw(rng, "skewed", 20_000)
    X = x[:, None] + rng.standard_t(4, (20_000, 2)) * 0.3 * np.exp(0.3 * np.clip(x, -2, 2))[:, None]
    model = CS(error_variance={"x": sm.Replicates([0, 1])}).fit(X, rng.normal(x))
    assert z_scores(model, [0, 1]).max() < 3.5


@both
def test_a_bias_that_follows_the_outcome(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000)
    y = outcomes(rng, kind, 0.5 * x)
    X = np.column_stack([rng.normal(x + 0.3 * y, 0.5), np.where(np.arange(8000) < 1000, x, np.nan)])
    for cls in (CS, TwoPhase):
        model = cls(error_variance={0: sm.Validation(1)}, family=OUTCOMES[kind]).fit(X, y)
        assert z_scores(model, [0, 0.5]).max() < 3.5
        assert (
            model.score(X[:, :1], y)
            > sm.NaiveRegressor(family=OUTCOMES[kind]).fit(X[:, :1], y).score(X[:, :1], y) - 0.02
        )


@both
def test_a_validated_outcome_chosen_at_its_extremes(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    true = outcomes(rng, kind, 1 + 0.5 * x)
    y = true + rng.poisson(np.exp(0.5 * x))
    chosen = rng.random(20_000) < np.where(y > np.quantile(y, 0.8), 0.4, 0.08)
    X = pd.DataFrame({"x": x, "gold": np.where(chosen, true, np.nan)})
    settings = {"outcome_error": sm.Validation("gold"), "family": OUTCOMES[kind]}
    model = sm.make_pipeline(
        StandardScaler(with_mean=False, with_std=False), TwoPhase(**settings)
    ).fit(X, y)
    assert z_scores(model[-1], [1, 0.5]).max() < 3.5
    assert model.predict(X[["x"]]).mean() == pytest.approx(true.mean(), rel=0.03)
    with pytest.raises(ValueError, match="Use TwoPhaseRegressor"):
        CS(**settings).fit(X, y)


@both
def test_the_tools_report_differences_or_rate_ratios(kind):
    study = curved(kind, "skewed", 2000, 0, confounder=True)
    X, y, model = study.X, 10 * study.y, CS(**study.params)
    model.fit(X, y)
    to_effect = np.exp if kind == "Poisson" else np.array
    table = sm.effect_table(model, per={"z": 2})
    row, curve = table.to_frame().loc["z"], sm.effect_curve(model, "z", [2], reference=0)
    np.testing.assert_allclose([row.lower, row.upper], to_effect(2 * model.conf_int()[2]))
    np.testing.assert_allclose([curve["lower"][0], curve["upper"][0]], [row.lower, row.upper])
    name = "rate ratio" if kind == "Poisson" else "difference"
    assert sm.ForestDisplay(table).plot().ax_.get_xlabel() == f"{name} (95% CI)"
    assert (
        name in sm.EffectCurveDisplay.from_estimator(model, X, y, "x", reference=0).ax_.get_ylabel()
    )
    exact = model.predict_exact(X.assign(x=1.0))
    assert sm.marginal_curve(model, X, "x", [1.0])["estimate"] == pytest.approx(exact.mean())
    assert sm.effect_curve(model, "x", [1.0], at={"z": X.z[0]})["estimate"] == pytest.approx(
        exact[0]
    )
    assert sm.turning_point(model, "x").estimate == pytest.approx(
        -model.coef_[0] / model.coef_[2] / 2
    )
    assert sm.wald_test(model, "x", nonlinear=True).p_value < 0.001
    np.testing.assert_allclose(
        sm.sensitivity(model, X, y, scales=[0])["estimate"], model.naive_estimates_, atol=1e-6
    )
    result = sm.bootstrap(model, X, y, n_resamples=100, random_state=0)
    # 3.5 times the relative error of an SD from 100 draws.
    np.testing.assert_allclose(result.standard_errors, model.standard_errors_, rtol=0.25)
    with pytest.raises(TypeError, match="no odds"):
        sm.odds_ratio(model, "z", 1, 0)


@both
def test_the_corrected_loss_is_that_of_the_true_values(kind):
    study, new = curved(kind, "skewed", 3000, 0), curved(kind, "skewed", 200_000, 1)
    model = fit(CS, study)
    mean = model.predict_exact(new.X.assign(x=new.exact))
    losses = (new.y - mean) ** 2 if kind == "normal" else mean - special.xlogy(new.y, mean)
    assert model.corrected_loss(new.X, new.y) == pytest.approx(losses.mean(), abs=0.02)
    search = GridSearchCV(model, {"alpha": [0, 3]}, scoring=sm.corrected_loss_scorer, cv=2)
    assert search.fit(study.X, study.y).best_params_ == {"alpha": 0}


def test_the_likelihood_ratio_test_agrees_with_walds():
    study = curved("normal", "normal", 1500, 0, squared=False)
    study.params["quadratic"] = ["x"]
    model = fit(ML, study)
    test = model.likelihood_ratio_test(study.X, study.y, "x^2")
    assert test.statistic == pytest.approx(sm.wald_test(model, "x^2").statistic, rel=0.1, abs=0.02)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda y: y - 1, "y is negative"),
        (lambda y: np.where(y > 1, "many", "few"), "y must hold numbers"),
        (lambda y: np.where(y == 2, np.nan, y), "y contains NaN"),
        (lambda y: 0 * y + 3, "y is constant"),
    ],
)
def test_outcomes_that_are_no_counts(change, says):
    study = curved("Poisson", "normal", 200, 0)
    with pytest.raises(ValueError, match=says):
        CS(**study.params).fit(study.X, change(study.y))


def test_bad_offsets_and_a_group_of_zeros():
    study = curved("Poisson", "normal", 600, 0)
    with pytest.raises(ValueError, match="'o' holds NaN or infinity"):
        CS(**study.params, offset="o").fit(study.X.assign(o=np.r_[-np.inf, np.zeros(599)]), study.y)
    with pytest.raises(ValueError, match="offset names the column"):
        CS(**study.params, offset=np.zeros(600)).fit(study.X, study.y)
    with pytest.warns(match="'none' separates the zero counts"):
        CS(**study.params).fit(study.X.assign(none=(study.y == 0) & (study.X.index < 40)), study.y)


def test_the_checks_speak_of_regressors():
    study = curved("normal", "normal", 5000, 0)
    with pytest.raises(sm.FailedCheckError, match="999"):
        CS(**study.params).fit(study.X.mask(study.X.index.to_series() < 20, 999, axis=0), study.y)


def test_against_r(shared_csv):
    """mecor 1.0.0 and RegCalReliab 0.2.0: each slope, with its SE."""
    pressure, vat, protein = (
        shared_csv(f"data/{name}.csv")
        for name in ("mecor_bloodpressure", "mecor_vat", "open_protein")
    )
    exact, other = ["sex", "age", "tbf"], shared_csv("data/mecor_vat_ext.csv")
    for X, y, error, (slope, se) in [
        (pressure[["sbp30", "age"]], pressure.creatinine, {"sbp30": 25}, (0.16677, 0.0759)),
        (
            pressure[["sbp30", "sbp60", "sbp120", "age"]],
            pressure.creatinine,
            {"sbp": sm.Replicates(["sbp30", "sbp60", "sbp120"])},
            (0.19662, 0.0709),
        ),
        (vat[["wc", "vat", *exact]], vat.ir_ln, {"wc": sm.Validation("vat")}, (0.20373, 0.02155)),
        (
            vat[["wc", *exact]],
            vat.ir_ln,
            {"wc": sm.Validation("vat", data=other, transport="calibration")},
            (0.16976, 0.02975),
        ),
        (
            protein[["recall1", "biomarker1", "biomarker2", "age", "female"]],
            protein.bmi,
            {"recall1": sm.Reference(["biomarker1", "biomarker2"])},
            (8.8447, 3.46),
        ),
    ]:
        assert RC(error_variance=error).fit(X, y).coef_[0] == pytest.approx(slope, abs=se / 4)
    blood = shared_csv("data/mecor_haemoglobin.csv")
    model = TwoPhase(outcome_error=sm.Validation("venous")).fit(
        blood[["supplement", "venous"]], blood.capillary
    )
    assert model.coef_[0] == pytest.approx(6.0807, abs=1.719)
    assert model.standard_errors_[1] <= 1.719


def test_milan(shared_csv):
    """Against an independent solution of Nakamura's corrected score."""
    table = shared_csv("data/milan_mortality.csv")
    X = table[["mean.temp", "rel.humid"]].assign(
        year=table["day.num"] / 365.25, w=np.log(table.TSP)
    )
    settings = {
        "error_variance": {"w": 0.09154219},
        "quadratic": ["mean.temp"],
        "family": "poisson",
        "stabilize": False,
    }
    model = CS(**settings).fit(X, table["tot.mort"])
    np.testing.assert_allclose(
        [model.coef_[3], model.standard_errors_[4]], [0.0892066, 0.0110853], rtol=1e-4
    )
    assert_same_fit(LF(**settings).fit(X, table["tot.mort"]), model)


@both
def test_validating_both_tails_of_y(kind):
    study = curved(kind, "normal", 20_000, 0, squared=False)
    low, high = np.quantile(study.y, [0.1, 0.9])
    probability = np.where((study.y <= low) | (study.y > high), 0.5, 0.02)
    study.X["gold"] = np.where(
        np.random.default_rng(1).random(20_000) < probability, study.exact, np.nan
    )
    study.params["error_variance"] = {"x": sm.Validation("gold")}
    assert z_scores(fit(LF, study), study.coef).max() < 3.5
    assert z_scores(fit(RC, study), study.coef)[1] < 3.5


def test_an_offset_in_other_units():
    generator = np.random.default_rng(0)
    x = generator.standard_normal(20_000)
    days = np.exp(generator.normal(8 + 0.15 * x, 0.3))
    X = pd.DataFrame({"x": generator.normal(x, 0.7), "o": np.log(days)})
    y = generator.poisson(days * np.exp(0.5 * x - 8))
    model = CS(family="poisson", offset="o", error_variance={"x": sm.Reliability(1 / 1.49)})
    assert model.fit(X, y).predict(X.assign(o=0)) @ days == pytest.approx(y.sum(), rel=0.1)
    with pytest.raises(sm.FailedCheckError, match="logarithm") as caught:
        model.fit(X.assign(o=days), y)
    assert caught.value.mend == "X['o'] = np.log(X['o'])"
    with pytest.raises(sm.FailedCheckError, match="must keep its units"):
        make_pipeline(StandardScaler().set_output(transform="pandas"), model).fit(X, y)


def test_an_exact_fit_does_not_hide_an_impossible_error():
    X = curved("normal", "normal", 2000, 0).X
    with pytest.raises(sm.NoSolutionError):
        CS(error_variance=0.3).fit(X, 2 * X.x + 1)


def test_the_complementary_log_log_link():
    X, y = sample(2000)
    family = statsmodels.families.Binomial(statsmodels.families.links.CLogLog())
    reference = statsmodels.GLM(y, statsmodels.add_constant(X), family).fit(
        method="newton", cov_type="HC0"
    )
    model = sm.NaiveClassifier(link="cloglog").fit(X, y)
    np.testing.assert_allclose(estimates(model), reference.params, 1e-6)
    np.testing.assert_allclose(model.standard_errors_, reference.bse, 1e-5)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], reference.predict(), 1e-6)


@pytest.mark.parametrize("seed", [0, 1, 13])
def test_overdispersion_that_a_steeper_slope_would_hide(seed):
    study = curved("overdispersed", "skewed", 1000, seed)
    np.testing.assert_allclose(fit(LF, study).coef_, fit(CS, study).coef_)


@pytest.mark.parametrize(("n", "seed"), [(400, 27), (400, 28), (150, 1)])
def test_overdispersion_too_heavy_tailed_for_a_studentised_test(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    X = (x + rng.normal(0, 0.5, n))[:, None]
    means = np.exp(1 + x - 0.5 * x * x)
    y = rng.poisson(means * rng.gamma(1, 1, n))
    settings = {"error_variance": 0.25, "quadratic": True, "family": "poisson"}
    with pytest.raises(ValueError, match=r"more variance than Poisson.*Use CorrectedScore"):
        ML(**settings).fit(X, y)
    np.testing.assert_allclose(LF(**settings).fit(X, y).coef_, CS(**settings).fit(X, y).coef_)
    assert z_scores(ML(**settings).fit(X, rng.poisson(means)), [1, 1, -0.5]).max() < 3.5
