"""What the outcome model could mistake for an effect, the error model contains too."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common.departure_designs import DEPARTURES, departure
from benchmarks.common.harness import fit

from ..support import assert_same_fit, z_scores

LF, LS = sm.LandweberFridmanClassifier, sm.CorrectedScoreRegressor
CORRECTED = [kind for kind in DEPARTURES if "reading" not in kind]


def part(model, name):
    return model.error_model_.to_frame().droplevel(0).loc[name]


def with_statement(study, statement):
    return {**study.params, "error_variance": {"x": statement}}


@pytest.mark.parametrize("kind", CORRECTED)
@pytest.mark.parametrize(
    ("method", "family"), [(LF, "logit"), (LS, "gaussian"), (sm.LikelihoodClassifier, "probit")]
)
def test_each_departure_is_corrected(kind, method, family):
    n = 5000 if method is sm.LikelihoodClassifier else 20_000
    study = departure(kind, n, 1, size=n // 5, family=family)
    assert z_scores(fit(method, study), study.coef).max() < 3.5


@pytest.mark.parametrize("kind", ["drift in one arm", "unequal replicates"])
def test_exchangeable_replicates_get_no_drift_and_one_variance(kind):
    study = departure(kind, 40_000, 1, size=20_000, family="gaussian", exchangeable=True)
    model = fit(LS, study, waive=["rescaled"])
    assert len(model.error_model_["part"]) == 2
    assert z_scores(model, study.coef).max() > 3.5


@pytest.mark.slow
def test_a_skewed_reading_beside_references_is_corrected():
    study = departure("skewed reading, references", 12_000, 0, size=2000)
    assert z_scores(fit(LF, study), study.coef).max() < 3.5
    with pytest.raises(ValueError, match="an error that is not normal"):
        fit(sm.WeightedCorrectedScoreClassifier, study)


def test_a_skew_that_the_cumulants_show_is_modelled_though_the_references_blur_it():
    """In this sample of 100 references, a second component gains only 4.7 in log-likelihood."""
    study = departure("skewed reading, references", 2000, 6, size=100)
    model = fit(LF, study)
    assert any("as a mixture" in answer for answer in model.decisions_["answer"])
    assert z_scores(model, study.coef).max() < 2


def test_skewed_references_are_not_taken_for_a_skewed_or_a_curved_reading():
    rng, n = np.random.default_rng(0), 8000
    x = rng.normal(size=n)
    X = pd.DataFrame(x[:, None] + 0.7 * (rng.exponential(size=(n, 2)) - 1), columns=["a", "b"])
    X = X.mask(X.index.to_series() >= 3000).assign(x=rng.normal(x, 0.5))
    model = sm.WeightedCorrectedScoreClassifier(
        error_variance={"x": sm.Reference(["a", "b"])}, quadratic=["x"], waive=["growing"]
    )
    assert z_scores(model.fit(X, rng.logistic(size=n) < x), [0, 1, 0]).max() < 3.5


def test_the_measurement_regression_is_least_squares_with_the_outcome_models_products():
    study = departure("slope by group", 1500, 0, size=400)
    age = np.random.default_rng(0).normal(50, 10, 1500)
    rows = study.X.assign(age=age).dropna()
    model = LF(
        error_variance={"x": sm.Validation("true", data=rows)},
        interactions=[("x", "z"), ("z", "age")],
    ).fit(study.X.assign(age=age).drop(columns="true"), study.y)
    theirs = smf.ols("x ~ true * z + z * age", rows).fit(cov_type="HC3")
    ours = part(model, "change in the slope of x by z")
    assert ours.estimate == pytest.approx(theirs.params["true:z"], rel=1e-6)
    assert ours.se == pytest.approx(theirs.bse["true:z"], rel=1e-4)
    ours = part(model, "bias of x by z:age")
    assert ours.estimate == pytest.approx(theirs.params["z:age"], rel=1e-6)


def test_a_slope_by_group_allows_for_the_references_errors():
    rng, n = np.random.default_rng(0), 20_000
    x, z = rng.normal(size=n), rng.integers(0, 2, n)
    X = pd.DataFrame({"x": rng.normal(np.where(z, 0.6, 1) * x, 0.4), "z": z})
    X = X.assign(a=rng.normal(x, 0.7), b=rng.normal(x, 0.7))
    model = LS(error_variance={"x": sm.Reference(["a", "b"])}, interactions=[("x", "z")])
    change = part(model.fit(X, rng.normal(x)), "change in the slope of x by z")
    assert abs(change.estimate + 0.4) < 3.5 * change.se


def test_a_drift_is_the_regression_of_the_difference():
    study = departure("drift in one arm", 3000, 0, size=1000)
    ours = part(fit(LF, study), "shift of again from x, by z")
    theirs = smf.ols("I(again - x) ~ z", study.X).fit(cov_type="HC0")
    assert (ours.estimate, ours.se) == pytest.approx((theirs.params.z, theirs.bse.z), rel=1e-5)


def test_two_occasions_have_grubbss_variances():
    study = departure("unequal replicates", 6000, 0, size=3000)
    pairs = study.X[["x", "again"]].dropna()
    model = LF(error_variance={"x": sm.Replicates(["x", "again"], data=pairs)})
    model.fit(study.X[["x"]], study.y)
    first, second = pairs.var() - pairs.cov().iloc[0, 1]
    assert part(model, "error variance of one reading").estimate == pytest.approx(first, rel=1e-5)
    ratio = part(model, "ratio of the error variance of again to the other occasions'").estimate
    assert ratio == pytest.approx(second / first, rel=1e-5)


@pytest.mark.parametrize("noisier", [0, 2])
def test_one_of_three_occasions_is_separated(noisier):
    rng, n = np.random.default_rng(0), 4000
    x, sds = rng.normal(size=n), np.where(np.arange(3) == noisier, 0.8, 0.5)
    X = rng.normal(x[:, None], sds)
    X[1000:, 1:] = np.nan
    model = LS(error_variance={"x": sm.Replicates([0, 1, 2])}).fit(X, rng.normal(x))
    ratio = part(model, f"ratio of the error variance of x{noisier} to the other occasions'")
    assert abs(ratio.estimate - 0.64 / 0.25) < 3.5 * ratio.se
    assert z_scores(model, [0, 1]).max() < 3.5


@pytest.mark.parametrize("kind", ["variance by z", "slope by group", "bias by a square"])
def test_the_units_of_the_columns_do_not_matter(kind):
    study = departure(kind, 1500, 0, size=400, family="gaussian")
    model = fit(LS, study)
    moved = LS(**study.params).fit(study.X.assign(z=100 + 7 * study.X.z), study.y)
    new = study.X[:50]
    expected = model.predict(new)
    np.testing.assert_allclose(moved.predict(new.assign(z=100 + 7 * new.z)), expected, atol=1e-6)
    pipeline = sm.make_pipeline(StandardScaler(), LS(**study.params)).fit(study.X, study.y)
    np.testing.assert_allclose(pipeline.predict(new), expected, atol=1e-6)


@pytest.mark.parametrize("design", ["transported", "single reference"])
@pytest.mark.parametrize("slope", [0.5, 1])
def test_a_substudy_with_one_slope_is_tested_for_several(design, slope):
    rng, n = np.random.default_rng(0), 3000
    x, z = rng.normal(size=n), rng.integers(0, 2, n)
    X = pd.DataFrame({"x": rng.normal(np.where(z, slope, 1) * x, 0.2), "z": z, "true": x})
    error = sm.Reference(["true"])
    if design == "transported":
        error, X = sm.Validation("true", data=X[:1000], transport="calibration"), X[["x", "z"]]
    model = sm.RegressionCalibrationRegressor(
        error_variance={"x": error}, interactions=[("x", "z")]
    )
    if slope == 1:
        assert "taken not to depend on 'z'" in str(model.fit(X, rng.normal(x)).summary())
    else:
        with pytest.raises(ValueError, match="mistaken for their interaction"):
            model.fit(X, rng.normal(x))


def test_the_summary_names_a_reference_level_that_another_sample_lacks():
    study = departure("simple validation", 1500, 0)
    X = study.X.assign(site=np.resize(["a", "b", "c"], 1500))
    error = sm.Validation("true", data=X[X.site != "a"].dropna())
    model = LF(error_variance={"x": error}).fit(X.drop(columns="true"), study.y)
    assert "a bias of x by 'site[a]' is taken as zero" in str(model.summary())


def test_a_reading_that_says_nothing_in_one_group_is_refused():
    study = departure("slope by group", 3000, 0, size=1000)
    X = study.X.assign(x=study.X.x.where(study.X.z == 0, study.X.x.to_numpy()[::-1]))
    with pytest.raises(ValueError, match=r"next to nothing in some rows.*TwoPhaseClassifier"):
        LF(**study.params).fit(X, study.y)


@pytest.mark.parametrize("kind", ["mild recall bias", "mild recall bias, a category"])
def test_the_default_is_differential_and_says_what_that_costs(kind):
    default, stated, denied = (
        fit(LF, departure(kind, 8000, 0, size=200, differential=differential))
        for differential in ("auto", True, False)
    )
    assert_same_fit(default, stated)
    assert default.standard_errors_[1] > 1.5 * denied.standard_errors_[1]
    sentence = re.search(
        r"differential=False, the SE would be ([\d.]+) for x", str(default.summary())
    )
    assert float(sentence[1]) == pytest.approx(denied.standard_errors_[1], rel=0.05)
    assert "SE would be" not in str(stated.summary()) + str(denied.summary())


def test_calibration_and_survival_keep_the_test_and_matched_sets_do_not():
    study = departure("simple validation", 2000, 0)
    error = study.params["error_variance"]
    times = pd.DataFrame({"time": np.random.default_rng(0).random(2000), "event": study.y})
    cases, controls = (study.X[study.y == label][:500] for label in (1, 0))
    pairs = pd.concat([each.assign(set=np.arange(500)) for each in (cases, controls)])
    models = {
        False: [
            fit(sm.RegressionCalibrationClassifier, study),
            sm.CoxRegressor(error_variance=error).fit(study.X, times),
        ],
        True: [
            fit(sm.SimexClassifier, study),
            sm.ConditionalLogit(error_variance=error, sets="set").fit(pairs, np.arange(1000) < 500),
        ],
    }
    for expected, fitted in models.items():
        for model in fitted:
            assert ("bias of x by the outcome" in list(model.error_model_["part"])) == expected


def test_a_misclassified_outcome_keeps_the_test():
    study = departure("simple validation", 4000, 0)
    recorded = np.random.default_rng(0).random(4000) < np.where(study.y, 0.85, 0.05)
    model = LF(**study.params, outcome_error=sm.Misclassified(sensitivity=0.85, specificity=0.95))
    assert z_scores(model.fit(study.X, recorded), study.coef).max() < 3.5


def test_a_rare_outcome_gives_a_differential_bias_few_degrees_of_freedom():
    rng, n = np.random.default_rng(0), 20_000
    x = rng.normal(size=n)
    y = rng.logistic(size=n) < x - 4.5
    X = pd.DataFrame({"x": rng.normal(x, 0.5)}).assign(true=pd.Series(x[:600]))
    model = LF(error_variance={"x": sm.Validation("true")}).fit(X, y)
    assert 5 <= y[:600].sum() < 15
    assert model.degrees_of_freedom_[1] < 40


def test_differential_takes_three_values():
    with pytest.raises(ValueError, match="differential must be 'auto', True or False"):
        sm.Validation("true", differential="yes")
