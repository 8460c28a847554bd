"""The error model that a sub-study gives, against the truth and against plain regressions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from scipy import stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import Feature, assert_same_fit, estimates, printed, sample, takes, z_scores

LF, RC = sm.LandweberFridmanClassifier, sm.RegressionCalibrationClassifier
NEEDS = {
    "mostly exact": Feature.NON_NORMAL_ERROR,
    "slips": Feature.NON_NORMAL_ERROR,
    "growing": Feature.HETEROSCEDASTIC_ERROR,
    "chosen by the reading": Feature.SUBSTUDY_BY_READING,
}


def part(model, name):
    table = model.error_model_.to_frame().droplevel(0)
    return table.loc[next(each for each in table.index if each.startswith(name))]


@pytest.mark.slow
@pytest.mark.parametrize("kind", designs.SUBSTUDIES)
def test_each_design_is_right_or_refused(consistent, kind):
    study = designs.substudy(kind, 15_000, 0, size=3000)
    if kind in NEEDS and not takes(consistent, NEEDS[kind]):
        with pytest.raises(ValueError, match=f"does not take {NEEDS[kind].value}.*Likelihood"):
            fit(consistent, study)
    elif (kind, consistent) != ("growing", sm.LikelihoodClassifier):
        assert z_scores(fit(consistent, study), study.coef).max() < 3.5


def test_the_likelihood_takes_a_growing_error():
    study = designs.substudy("growing", 4000, 0, size=1000)
    model = fit(sm.LikelihoodClassifier, study)
    assert z_scores(model, study.coef).max() < 3.5
    rise = part(model, "rise in the log error variance")
    assert abs(rise.estimate - 0.7) < 3.5 * rise.se


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["biased by the outcome", "mostly exact", "slips", "reference"])
def test_predictions_are_calibrated_and_no_worse_than_the_naive_ones(kind):
    study = designs.substudy(kind, 20_000, 0, size=4000)
    new = designs.substudy(kind, 60_000, 1, size=0)
    ours = fit(LF, study).predict_proba(new.X)[:, 1]
    plain = sm.NaiveClassifier().fit(study.X[["x", "sex"]], study.y)
    assert log_loss(new.y, ours) < log_loss(new.y, plain.predict_proba(new.X[["x", "sex"]])) + 3e-4
    slope = statsmodels.Logit(new.y, statsmodels.add_constant(np.log(ours / (1 - ours)))).fit(
        disp=0
    )
    assert slope.params == pytest.approx([0, 1], abs=0.07)


def test_a_line_is_the_regression_of_the_reading_on_the_truth():
    study = designs.substudy("external", 1000, 0)
    model, rows = fit(LF, study), study.params["error_variance"]["x"].data
    theirs = statsmodels.OLS(rows.x, statsmodels.add_constant(rows[["true", "sex"]])).fit(
        cov_type="HC3"
    )
    for name, column in (("rise in x", "true"), ("bias of x by sex", "sex")):
        expected = (theirs.params[column], theirs.bse[column], 500)
        assert tuple(part(model, name)) == pytest.approx(expected, rel=1e-5)
    assert part(model, "error variance").estimate == pytest.approx(theirs.scale, rel=1e-5)
    assert "\nbias of x by sex -0." in printed(model.summary())


def test_a_declared_bias_by_outcome_is_modelled_however_slight():
    rng, n = np.random.default_rng(0), 4000
    x, y = rng.normal(size=n), rng.logistic(size=n) < -1
    X = pd.DataFrame({"x": rng.normal(1 + 0.8 * x + 0.1 * y, 0.6)}).assign(t=pd.Series(x[:300]))
    tested = LF(error_variance={"x": sm.Validation("t", differential=False)}).fit(X, y)
    declared = LF(error_variance={"x": sm.Validation("t", differential=True)}).fit(X, y)
    assert z_scores(declared, [-1, 0]).max() < 3.5
    bias = part(declared, "bias of x by the outcome").estimate
    assert f"estimated as {bias:.3g}" in str(tested.summary())


@pytest.mark.parametrize("recode", [lambda sex: sex + 1, lambda sex: sex.map({0: "F", 1: "M"})])
def test_another_sample_must_be_coded_alike(recode):
    study = designs.substudy("external", 1000, 0)
    other = study.params["error_variance"]["x"].data
    model = LF(
        error_variance={"x": sm.Validation("true", data=other.assign(sex=recode(other.sex)))}
    )
    as_text = study.X.assign(sex=study.X.sex.map({0: "f", 1: "m"}))
    with pytest.raises(ValueError, match="Code it alike"):
        model.fit(study.X if recode(other.sex).dtype.kind == "i" else as_text, study.y)
    for partial in (other[other.sex == 0], other.drop(columns="sex")):
        model.set_params(error_variance={"x": sm.Validation("true", data=partial)})
        assert "a bias of x by 'sex' is taken as zero" in str(model.fit(study.X, study.y).summary())


def test_a_shift_is_the_mean_difference():
    study = designs.substudy("drift", 1000, 0)
    model, gaps = fit(LF, study), (study.X.again - study.X.x).dropna()
    assert tuple(part(model, "shift of again from x")) == pytest.approx(
        (gaps.mean(), gaps.sem(ddof=0), 500)
    )
    assert part(model, "error variance").estimate == pytest.approx(gaps.var() / 2, rel=1e-5)


@pytest.mark.slow
def test_a_reading_may_follow_another_noisy_variable(consistent):
    rng, n = np.random.default_rng(0), 20_000
    x, energy = rng.normal(size=(2, n))
    some, y, noise = np.arange(n) < 3000, rng.logistic(size=n) < x, rng.normal(0, 0.5, (2, n))
    X = pd.DataFrame({"a": x + 0.4 * energy + noise[0], "b": energy + noise[1]})
    X = X.assign(true_a=np.where(some, x, np.nan), true_b=np.where(some, energy, np.nan))
    model = consistent(error_variance={"a": sm.Validation("true_a"), "b": sm.Validation("true_b")})
    assert z_scores(model.fit(X, y), [0, 1, 0]).max() < 3.5
    model.set_params(error_variance={"a": sm.Validation("true_a"), "b": 0.25})
    assert z_scores(model.fit(X.drop(columns="true_b"), y), [0, 1, 0]).max() < 3.5


def batches(n=12_000):
    rng = np.random.default_rng(0)
    batch = rng.choice(list("abc"), n)
    x, age = rng.normal(size=n) + 0.5 * (batch == "b"), rng.normal(50, 10, n)
    sd, shift = np.where(batch == "c", 0.9, 0.4), 0.8 * (batch == "b") + 0.02 * age
    site = rng.choice(["north", "south"], n)
    X = pd.DataFrame(
        {"x": 20 + 4 * rng.normal(x + shift, sd), "age": age, "site": site, "batch": batch}
    )
    return X.assign(true=np.where(X.index < 1500, 25 + 4 * x, np.nan)), rng.logistic(size=n) < x


def test_auxiliary_columns_serve_the_error_alone():
    X, y = batches()
    model = LF(error_variance={"x": sm.Validation("true")}, auxiliary=["batch"]).fit(X, y)
    assert model.term_names_ == ["x", "age", "site[south]"]
    assert z_scores(model, [-6.25, 0.25, 0, 0]).max() < 3.5
    ratio = part(model, "ratio of the error variance of x in batch[c]")
    assert abs(ratio.estimate - (0.9 / 0.4) ** 2) < 3.5 * ratio.se
    assert model.predict_proba_exact(X[["x", "age", "site"]]).shape == (len(y), 2)
    assert len(model.feature_importances_) == X.shape[1]


@pytest.mark.parametrize("external", [False, True])
def test_a_pipeline_carries_auxiliary_columns_and_another_sample(external):
    X, y = batches()
    error = sm.Validation("true", data=X[:1500] if external else None)
    X, y = (X[1500:].drop(columns="true"), y[1500:]) if external else (X, y)
    model = LF(error_variance={"x": error}, auxiliary=["batch"])
    steps = make_column_transformer(
        (StandardScaler(), ["x", "age"]), (OneHotEncoder(drop="first"), ["site", "batch"])
    )
    pipeline = sm.make_pipeline(steps, clone(model)).fit(X, y)
    model.fit(X, y)
    np.testing.assert_allclose(pipeline.predict_proba(X), model.predict_proba(X), atol=1e-6)
    ratios = (vars(sm.odds_ratio(each, "x", 30, 25)) for each in (pipeline, model))
    assert next(ratios) == pytest.approx(next(ratios), rel=1e-4)


def test_a_small_substudy_beside_many_columns():
    rng, (X, y) = np.random.default_rng(1), sample(4000, variance=0)
    X["true"], X["w"] = X.w[:40], rng.normal(X.w, 0.5)
    model = LF(error_variance={"w": sm.Validation("true")})
    few = clone(model).fit(X, y)
    many = X.join(pd.DataFrame(rng.normal(size=(4000, 60))).add_prefix("z"))
    assert model.fit(many, y).standard_errors_[1] < 1.2 * few.standard_errors_[1]
    assert z_scores(model, [0, 1, 0.5, *[0] * 60])[:3].max() < 3.5


def test_an_external_line_carries_over_only_when_asked():
    """There X is half as wide again, so its calibration line is not this population's."""
    study = designs.substudy("external", 30_000, 0, size=5000)
    other = study.params["error_variance"]["x"].data
    model = RC(error_variance={"x": sm.Validation("true", data=other, transport="calibration")})
    line = statsmodels.OLS(other.true, statsmodels.add_constant(other[["x", "sex"]])).fit()
    calibrated = study.X.assign(x=line.predict(statsmodels.add_constant(study.X)))
    by_hand = sm.NaiveClassifier().fit(calibrated, study.y)
    assert z_scores(model.fit(study.X, study.y), estimates(by_hand)).max() < 0.1
    assert model.coef_[0, 0] < fit(RC, study).coef_[0, 0] - 0.08


@pytest.mark.parametrize("name", ["x", "first"])
def test_replicates_in_another_sample(name):
    study = designs.substudy("drift", 10_000, 0, size=2000)
    other = study.X[:2000].rename(columns={"x": "first"})
    X = study.X[2000:].drop(columns="again").rename(columns={"x": name})
    model = LF(error_variance={"x": sm.Replicates(["first", "again"], data=other)})
    assert z_scores(model.fit(X, study.y[2000:]), study.coef).max() < 3.5
    assert pickle.loads(pickle.dumps(model)).predict_proba(X).shape == (8000, 2)


@pytest.mark.parametrize("kind", ["external", "published", "reference"])
@pytest.mark.slow
def test_the_bootstrap_has_what_the_sandwich_has(kind):
    study = designs.substudy(kind, 6000, 0, size=150)
    model = RC(**study.params).fit(study.X, study.y)
    known = RC(error_variance={"x": model.error_variance_["x"]})
    known.fit(pd.DataFrame(model.readings(study.X), columns=["x", "sex"]), study.y)
    assert model.standard_errors_[1] > 1.3 * known.standard_errors_[1]
    result = sm.bootstrap(model, study.X, study.y, n_resamples=100, random_state=0)
    np.testing.assert_allclose(result.standard_errors, model.standard_errors_, rtol=3.5 / 200**0.5)


def test_one_reference_gives_the_instrumental_variable_fit(correcting):
    study = designs.substudy("reference", 5000, 0, size=5000)
    X, model = study.X.drop(columns="b"), correcting(error_variance={"x": sm.Reference(["a"])})
    if not takes(correcting, Feature.ONE_REFERENCE):
        with pytest.raises(ValueError, match=r"single reference.*Use RegressionCalibration"):
            model.fit(X, study.y)
        return
    first = statsmodels.OLS(X.a, statsmodels.add_constant(X[["x", "sex"]])).fit()
    second = sm.NaiveClassifier().fit(np.column_stack([first.fittedvalues, X.sex]), study.y)
    assert z_scores(model.fit(X, study.y), estimates(second)).max() < 0.1
    with pytest.raises(ValueError, match="needs two references"):
        model.set_params(quadratic=["x"]).fit(X, study.y)


@pytest.mark.parametrize("count", [1, 2])
def test_single_references_give_two_stage_least_squares(count):
    """With weak instruments, a rare level, and an error whose size differs by group."""
    rng, n = np.random.default_rng(0), 900
    exact = np.column_stack([rng.normal(size=n), np.arange(n) % 2, np.arange(n) < 3])
    true = rng.normal(exact[:, :1] + rng.normal(size=(n, 1)), size=(n, count))
    readings = rng.normal(3 + 0.4 * true + exact[:, 1:2], 1 + exact[:, 1:2])
    references = rng.normal(true)
    y = rng.normal(true.sum(axis=1) + exact[:, 0])
    instruments, regressors = (np.c_[np.ones(n), each, exact] for each in (readings, references))
    projection = np.linalg.solve(instruments.T @ regressors, instruments.T)
    coef = projection @ y
    errors = np.sqrt(projection**2 @ (y - regressors @ coef) ** 2)

    ours, theirs = ["w1", "w2"][:count], ["t1", "t2"][:count]
    X = pd.DataFrame(np.c_[readings, references, exact], columns=[*ours, *theirs, *"abc"])
    error = {w: sm.Reference([t]) for w, t in zip(ours, theirs, strict=True)}
    model = sm.RegressionCalibrationRegressor(error_variance=error).fit(X, y)
    np.testing.assert_allclose(estimates(model), coef, atol=1e-3)
    np.testing.assert_allclose(model.standard_errors_[1:-3], errors[1:-3], rtol=0.01)
    np.testing.assert_allclose(np.ptp(model.conf_int()[1]), 2 * 1.96 * errors[1], rtol=0.05)
    assert list(model.summary().to_frame().index) == ["intercept", *theirs, *"abc"]
    assert model.term_names_ == [*ours, *"abc"]
    assert sm.effect_table(model)["comparison"][0] == "per 1 of true t1"


def test_recalls_that_share_a_persons_own_bias():
    rng, n = np.random.default_rng(0), 20_000
    x, own = rng.normal(size=n), rng.normal(0, 0.5, n)
    X = pd.DataFrame(rng.normal([0.6 * x + own] * 2 + [x] * 2, 0.5).T, columns=list("abcd"))
    X.loc[3000:, ["c", "d"]], X.loc[10_000:, "b"] = np.nan, np.nan
    model = LF(error_variance={"x": sm.Reference(["c", "d"], readings=["a", "b"])})
    assert z_scores(model.fit(X, rng.logistic(size=n) < x), [0, 1]).max() < 3.5
    shared = part(model, "correlation of the errors of a and b")
    assert abs(shared.estimate - 0.5) < 3.5 * shared.se


DISTRIBUTIONS = {
    "Laplace": stats.laplace(scale=0.6),
    "t": stats.t(3, scale=0.45),
    "skewed, with a mean": stats.gamma(2, scale=0.55),
    "uniform": stats.uniform(-1.4, 2.8),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_stated_distribution(distribution):
    study, error = designs.quadratic(30_000, 0, variance=0), DISTRIBUTIONS[distribution]
    study.X["x"] += error.rvs(30_000, random_state=1)
    study.params["error_variance"] = {"x": error}
    assert z_scores(fit(LF, study), study.coef).max() < 3.5
    with pytest.raises(ValueError, match=r"error that is not normal.*Use Landweber"):
        fit(sm.AugmentedScoreClassifier, study)


def test_a_stated_distribution_in_the_likelihood_and_in_a_pipeline():
    study, error = (
        designs.quadratic(6000, 0, "normal", variance=0),
        DISTRIBUTIONS["skewed, with a mean"],
    )
    X = 10 + 3 * (study.X + error.rvs((6000, 1), random_state=1))
    model = sm.LikelihoodClassifier(
        error_variance={"x": stats.gamma(2, scale=1.65)}, quadratic=True
    )
    pipeline = sm.make_pipeline(StandardScaler(), clone(model)).fit(X, study.y)
    ratio = sm.odds_ratio(model.fit(X, study.y), "x", 13, 10, level=0.9995)
    assert ratio.lower < np.exp(0.7) < ratio.upper
    assert sm.odds_ratio(pipeline, "x", 13, 10).estimate == pytest.approx(ratio.estimate, rel=1e-2)


def test_a_distribution_that_is_normal_or_does_not_matter_is_its_variance(correcting):
    X, y = sample()
    for distribution in (stats.norm(0, 0.5), stats.laplace(scale=0.1)):
        stated, plain = (
            correcting(error_variance={"w": e}).fit(X, y)
            for e in (distribution, distribution.var())
        )
        assert_same_fit(stated, plain, 1e-9)


def test_rows_without_a_reading(estimator):
    X, y = sample(10_000)
    gaps = np.random.default_rng(1).random(10_000) < expit(X.z - 1)
    X["w"], model = X.w.mask(gaps), estimator(error_variance={"w": 0.25})
    if not takes(estimator, Feature.NO_READING):
        with pytest.raises(ValueError, match=f"NaN, in {gaps.sum()} rows.*Likelihood") as caught:
            model.fit(X, y)
        names = {"X": X, "y": y}
        exec(str(caught.value).splitlines()[-1].strip(), names)
        assert model.fit(names["X"], names["y"]).converged_
        with pytest.raises(ValueError, match="has no reading"):
            model.predict(X)
        return
    complete = clone(model).fit(X[~gaps], y[~gaps])
    assert z_scores(model.fit(X, y), [0, 1, 0.5]).max() < 3.5
    assert model.standard_errors_[2] < 0.9 * complete.standard_errors_[2]
    assert model.reliability_["w"] == pytest.approx(complete.reliability_["w"], abs=0.002)
    assert model.predict_proba(X[gaps])[:, 1].mean() == pytest.approx(y[gaps].mean(), abs=0.02)
    assert np.isnan(model.readings(X)[:, 0]).sum() == gaps.sum()


def test_the_likelihood_takes_gaps_that_follow_the_outcome():
    X, y = sample(10_000)
    X["w"] = X.w.mask(np.random.default_rng(1).random(10_000) < 0.1 + 0.5 * y)
    model = sm.LikelihoodClassifier(error_variance={"w": 0.25}).fit(X, y)
    assert z_scores(model, [0, 1, 0.5]).max() < 3.5
    with pytest.raises(ValueError, match=r"depends on the outcome.*Use LikelihoodClassifier"):
        RC(error_variance={"w": 0.25}).fit(X, y)


def test_a_row_without_a_reading_adds_its_outcomes_log_likelihood():
    X, y = sample()
    model = sm.LikelihoodClassifier(error_variance={"w": 0.25}, n_components=1)
    without = clone(model).fit(X[1:], y[1:])
    model.fit(X.assign(w=X.w.mask(X.index == 0)), y)
    own = without.predict_log_proba(X[:1].assign(w=np.nan))[0, y[0]]
    assert model.log_likelihood_ - without.log_likelihood_ == pytest.approx(own, abs=0.02)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (lambda: {"error_variance": {"w": stats.cauchy()}}, "finite variance"),
        (lambda: {"error_variance": {"w": stats.poisson(2)}}, "continuous"),
        (lambda: {"error_variance": {"w": sm.Reliability(0.8, se=3)}}, "could be zero"),
        (lambda: {"error_variance": {"w": sm.Validation("u", transport="calibration")}}, "as data"),
        (lambda: {"error_variance": {"w": sm.Validation("u", data=sample()[0])}}, "column of data"),
        (lambda: {"error_variance": {"w": sm.Reference(["z"], readings=["z"])}}, "twice"),
        (lambda: {"error_variance": {"w": sm.Validation("flag")}}, "misclassification"),
        (lambda: {"error_variance": {"w": 0.2}, "auxiliary": ["w"]}, "no other role"),
        (lambda: {"error_variance": {"w": 0.2}, "auxiliary": ["v"]}, "auxiliary refers to 'v'"),
    ],
)
def test_bad_statements(params, message):
    X, y = sample()
    with pytest.raises(ValueError, match=message):
        LF(**params()).fit(X.assign(flag=1.0 * (X.w + X.z > 0)[:300]), y)
