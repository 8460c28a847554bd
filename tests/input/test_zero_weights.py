"""Nothing that a row without weight holds reaches a result."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skmeasure as sm

from ..support import assert_same_fit, estimates

N = 600
OUT = np.arange(N) % 7 == 0
WEIGHTS = np.where(OUT, 0, 1.5 + np.sin(np.arange(N)) / 2)
#: What such a row holds in a column of numbers, and in one of text.
JUNK = {
    "gaps": (np.nan, None),
    "sorts first": (-9.0, "A"),
    "sorts last": (9999.0, "zz"),
    "a dot": (".", "."),
    "another spelling": (np.inf, "B "),
}
ERRORS = {
    "variance": {"w": 0.25},
    "flag": {"flag": sm.Misclassified(sensitivity=0.9, specificity=0.9)},
    "validated flag": {"flag": sm.Validation("true flag")},
    "validated text": {"g": sm.Validation("true g")},
}


def study(error="variance"):
    rng = np.random.default_rng(0)
    x, flag, g = rng.normal(size=N), 1.0 * (rng.random(N) < 0.4), rng.choice(list("bcd"), N)
    wrong, validated = rng.random((2, N)) < 0.1, rng.random(N) < 0.5
    X = pd.DataFrame({"w": rng.normal(x, 0.5), "offset": rng.normal(0, 0.1, N)})
    X["flag"], X["g"] = np.abs(flag - wrong[0]), np.where(wrong[1], np.roll(g, 1), g)
    for name, true in ("flag", flag), ("g", g):
        if isinstance(ERRORS[error].get(name), sm.Validation):
            X[f"true {name}"] = pd.Series(true).where(validated)
    eta = 0.6 * x + 0.5 * flag + X.offset
    return X, {
        "classes": pd.Series(np.where(rng.random(N) < expit(eta), "yes", "no")),
        "gaussian": pd.Series(rng.normal(eta)),
        "poisson": pd.Series(1.0 * rng.poisson(np.exp(eta))),
    }


def spoilt(data, junk):
    if isinstance(data, pd.DataFrame):
        return data.apply(spoilt, junk=junk)
    value = JUNK[junk][data.dtype.kind != "f"]
    return (data.astype(object) if value == "." else data).mask(OUT, value)


def model_of(outcome, **params):
    if outcome == "classes":
        return sm.LandweberFridmanClassifier(**params)
    return sm.CorrectedScoreRegressor(family=outcome, **params)


@pytest.mark.parametrize("junk", JUNK)
@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("piped", [False, True])
def test_a_fit_ignores_them(piped, error, junk):
    X, outcomes = study(error)
    y, model = outcomes["classes"], model_of("classes", error_variance=ERRORS[error])
    clean = model.set_params(offset="offset").fit(X, y, WEIGHTS)
    whole = make_column_transformer(("passthrough", list(X)), verbose_feature_names_out=False)
    whole.set_output(transform="pandas")
    other = sm.make_pipeline(whole, clone(model)) if piped else clone(model)
    other.fit(spoilt(X, junk), spoilt(y, junk), sample_weight=WEIGHTS)
    assert_same_fit(other[-1] if piped else other, clean)


@pytest.mark.parametrize("junk", JUNK)
def test_a_two_phase_fit_ignores_them(junk):
    X, outcomes = study("validated text")
    model, y = sm.TwoPhaseClassifier(error_variance=ERRORS["validated text"]), outcomes["classes"]
    assert_same_fit(clone(model).fit(spoilt(X, junk), y, WEIGHTS), model.fit(X, y, WEIGHTS))


def imputing():
    steps = make_column_transformer(
        (StandardScaler(), ["w"]),
        (SimpleImputer(), ["offset"]),
        (OneHotEncoder(drop="first"), ["g"]),
    )
    return sm.make_pipeline(steps, model_of("classes", error_variance=ERRORS["variance"]))


@pytest.mark.parametrize("junk", JUNK)
@pytest.mark.parametrize("routed", [False, True])
def test_steps_do_not_see_them(routed, junk):
    X, outcomes = study()
    X.loc[::5, "offset"], y = np.nan, outcomes["classes"]
    dropped = imputing().fit(X[~OUT], y[~OUT], sample_weight=WEIGHTS[~OUT])
    with config_context(enable_metadata_routing=routed):
        whole = imputing()
        if routed:
            whole[0].transformers[0][1].set_fit_request(sample_weight=False)
            whole[-1].set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        whole.fit(spoilt(X, junk), y, sample_weight=WEIGHTS)
        score = whole.score(spoilt(X, junk), y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(estimates(whole[-1]), estimates(dropped[-1]), rtol=1e-6)
    assert score == pytest.approx(dropped.score(X[~OUT], y[~OUT], sample_weight=WEIGHTS[~OUT]))
    assert whole.corrected_loss(spoilt(X, junk), y, WEIGHTS) == pytest.approx(
        dropped.corrected_loss(X[~OUT], y[~OUT], WEIGHTS[~OUT])
    )


def test_resamples_keep_the_units_of_the_rows_with_weight():
    X, outcomes = study()
    model = model_of("classes", error_variance=ERRORS["variance"])
    bare, scaled = (
        sm.bootstrap(
            each,
            spoilt(X[["w"]], "sorts last"),
            outcomes["classes"],
            n_resamples=4,
            sample_weight=WEIGHTS,
            random_state=0,
        ).samples[:, 1]
        for each in (model, sm.make_pipeline(StandardScaler(), model))
    )
    np.testing.assert_allclose(scaled, bare * X.w[~OUT].std(ddof=0), rtol=1e-6)


def test_a_value_label_in_them_leaves_a_quantity():
    X, outcomes = study()
    ages = 20 + np.arange(N) % 41
    labelled = pd.Categorical(
        pd.Series(ages, dtype=object).mask(OUT, "refused"), [*range(20, 61), "refused"], True
    )
    model, y = model_of("classes", error_variance=ERRORS["variance"]), outcomes["classes"]
    assert_same_fit(
        clone(model).fit(X.assign(age=labelled), y, WEIGHTS),
        model.fit(X.assign(age=ages), y, WEIGHTS),
    )
    with pytest.raises(sm.FailedCheckError, match="the label 'refused'"):
        model.fit(X.assign(age=labelled), y)


def test_a_resample_may_lack_a_value_label():
    X, outcomes = study()
    scores = ["refused", *(np.arange(1, N) % 14).tolist()]
    X["score"] = pd.Categorical(scores, [*range(14), "refused"], ordered=True)
    model = sm.NaiveRegressor(waive=["value_labels"])
    with pytest.warns(sm.MeasurementWarning, match="refits failed"):
        result = sm.bootstrap(model, X, outcomes["gaussian"], n_resamples=10, random_state=0)
    assert np.isfinite(result.samples[:, 1]).all()
    assert np.isnan(result.samples[:, -1]).any()


@pytest.mark.parametrize("junk", JUNK)
@pytest.mark.parametrize("outcome", ["classes", "gaussian", "poisson"])
def test_scores_ignore_them(outcome, junk):
    X, outcomes = study()
    y = outcomes[outcome]
    model = model_of(outcome, error_variance=ERRORS["variance"]).fit(X, y)
    dirty, kept = (spoilt(X, junk), spoilt(y, junk), WEIGHTS), (X[~OUT], y[~OUT], WEIGHTS[~OUT])
    metric = accuracy_score if outcome == "classes" else r2_score
    assert model.score(*dirty) == pytest.approx(metric(y, model.predict(X), sample_weight=WEIGHTS))
    assert model.corrected_loss(*dirty) == pytest.approx(model.corrected_loss(*kept))


@pytest.mark.parametrize("method", ["score", "corrected_loss"])
@pytest.mark.parametrize(
    ("outcome", "junk", "says"),
    [
        ("classes", "gaps", "y contains NaN or infinity in 86 rows"),
        ("classes", "sorts last", r"each in \['no', 'yes'\]"),
        ("gaussian", "gaps", "y contains NaN or infinity in 86 rows"),
        ("poisson", "sorts first", "y is negative in 86 rows"),
    ],
)
def test_with_weight_they_get_no_score(method, outcome, junk, says):
    X, outcomes = study()
    model = model_of(outcome, error_variance=ERRORS["variance"]).fit(X, outcomes[outcome])
    with pytest.raises(ValueError, match=says):
        getattr(model, method)(X, spoilt(outcomes[outcome], junk))


def test_the_rug_leaves_them_out():
    X, outcomes = study()
    model = model_of("classes", error_variance=ERRORS["variance"]).fit(X, outcomes["classes"])
    display = sm.EffectCurveDisplay.from_estimator(
        model, spoilt(X, "gaps"), None, "w", reference=0, sample_weight=WEIGHTS
    )
    assert len(display.rug) > 200
    assert np.isin(display.rug, X.w[~OUT]).all()
    assert len(np.unique(display.rug)) == len(display.rug)


def test_a_density_is_that_of_the_weighted_rows():
    rng = np.random.default_rng(0)
    z = rng.normal(size=6000)
    x = rng.normal(z)
    X = pd.DataFrame({"w": rng.normal(x, 0.5), "z": z})
    weights, y = np.digitize(z, [0, 1]) ** 2.0, rng.logistic(size=6000) < x
    model = model_of("classes", error_variance=ERRORS["variance"]).fit(X, y, weights)
    display = sm.DeconvolutionDisplay.from_estimator(
        model, X.where(X.z >= 0, 999), "w", sample_weight=weights
    )
    # The readings' error moves their weighted mean by about 0.012.
    expected = pytest.approx(np.average(x, weights=weights), abs=0.04)
    assert np.average(display.values, weights=display.density) == expected
    bars = [(bar.get_center()[0], bar.get_height()) for bar in display.ax_.patches]
    assert np.average(np.array(bars)[:, 0], weights=np.array(bars)[:, 1]) == expected


def test_a_substudy_is_drawn_without_them():
    X, outcomes = study()
    X["true"] = (X.w + np.random.default_rng(1).normal(0, 0.3, N)).where(np.arange(N) % 2 == 0)
    X, y = spoilt(X, "sorts last"), spoilt(outcomes["classes"], "gaps")
    model = sm.LikelihoodClassifier(error_variance={"w": sm.Validation("true")}).fit(X, y, WEIGHTS)
    display = sm.SubstudyDisplay.from_estimator(model, X, "w", y=y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(display.agreement.x, np.sort(X["true"][~OUT].dropna()))


def test_a_weight_of_zero_is_advised_only_where_there_are_weights():
    X, outcomes = study()
    model = model_of("classes", error_variance=ERRORS["variance"])
    gaps = X.assign(flag=X.flag.mask(OUT))
    with pytest.raises(ValueError, match="those rows, or give them a weight of 0"):
        model.fit(gaps, outcomes["classes"])
    with pytest.raises(ValueError, match=r"those rows\. Impute"):
        model.fit(X, outcomes["classes"]).predict(gaps)


def test_steps_get_arrow_columns_without_them():
    X, outcomes = study()
    X, y = X[["w", "flag"]], outcomes["classes"]
    model = model_of("classes", error_variance=ERRORS["variance"])
    found, expected = (
        sm.make_pipeline(StandardScaler(), SelectKBest(k=2), clone(model)).fit(
            X, form(y), sample_weight=form(WEIGHTS), standardscaler__sample_weight=form(WEIGHTS)
        )
        for form in (pa.array, np.asarray)
    )
    assert_same_fit(found[-1], expected[-1])


@pytest.mark.parametrize("make", [sm.make_pipeline, make_pipeline])
def test_refits_keep_the_units_of_a_step_that_asks_for_weights(make):
    X, outcomes = study()
    X, y = X[["w"]], outcomes["classes"]
    weights, model = (
        WEIGHTS * np.exp(X.w.abs()),
        model_of("classes", error_variance=sm.Reliability(0.8)),
    )
    sd = np.sqrt(np.cov(X.w, aweights=weights, ddof=0))
    resample = partial(sm.bootstrap, X=X, y=y, sample_weight=weights, n_resamples=3, random_state=0)
    with config_context(enable_metadata_routing=True):
        piped = resample(make(StandardScaler().set_fit_request(sample_weight=True), model))
    bare = resample(model)
    assert piped.estimates[1] == pytest.approx(bare.estimates[1] * sd)
    np.testing.assert_allclose(piped.samples[:, 1], bare.samples[:, 1] * sd, rtol=1e-6)
