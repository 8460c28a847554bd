"""Nothing that a row without weight holds reaches a result."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import accuracy_score, r2_score

import skmeasure as sm

from ..support import assert_same_fit

N = 600
OUT = np.arange(N) % 7 == 0
WEIGHTS = np.where(OUT, 0, 1.5 + np.sin(np.arange(N)) / 2)
#: What such a row holds in a column of numbers, and in one of text.
JUNK = {
    "gaps": (np.nan, None),
    "sorts first": (-9.0, "A"),
    "sorts last": (9999.0, "zz"),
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
    return data.mask(OUT, JUNK[junk][data.dtype.kind != "f"])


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
