"""The two-phase fit needs no model for the error, only a probability of validation in every row."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from sklearn.model_selection import cross_val_score

import skmeasure as sm
from benchmarks.accuracy.two_phases import validated_alone
from benchmarks.common import designs
from benchmarks.common.category_designs import TWO_PHASES, two_phases
from benchmarks.common.harness import fit

from ..support import assert_same_fit, estimates, z_scores
from .test_misclassification import assert_calibrated

TwoPhase = sm.TwoPhaseClassifier


@pytest.mark.parametrize("kind", TWO_PHASES)
def test_it_finds_the_truth(kind):
    study = two_phases(kind, 40_000, 5)
    model = fit(TwoPhase, study)
    assert z_scores(model, study.coef).max() < 3.5
    plain = sm.NaiveClassifier().fit(study.X[["x", "z", "c"]], study.y)
    np.testing.assert_allclose(model.naive_estimates_, estimates(plain), atol=1e-6)


def test_it_predicts_the_true_outcome_without_the_true_columns():
    model, new = (two_phases("everything in doubt", 40_000, seed) for seed in (0, 1))
    model, every = fit(TwoPhase, model), new.X
    new.X = every[["x", "z", "c"]]
    assert_calibrated(model, new)
    known = every[every["gold x"].notna()]
    np.testing.assert_allclose(model.predict_proba(known), model.predict_proba_exact(known))
    flipped = known.assign(**{"gold y": 1 - known["gold y"]})
    np.testing.assert_array_equal(model.predict_proba(flipped), model.predict_proba(known))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_with_every_row_validated_it_is_the_ordinary_fit(link):
    study = two_phases("by the outcome", 3000, 0)
    X = study.X.dropna()
    y = study.y[X.index]
    model = TwoPhase(link=link, **study.params).fit(X, y)
    kind = statsmodels.Logit if link == "logit" else statsmodels.Probit
    reference = kind(y, statsmodels.add_constant(X[["gold x", "z", "c"]])).fit(
        disp=0, cov_type="HC0"
    )
    np.testing.assert_allclose(estimates(model), reference.params, atol=1e-6)
    np.testing.assert_allclose(model.standard_errors_, reference.bse, rtol=1e-4)


def test_a_useless_reading_costs_nothing():
    ratios = [
        fit(TwoPhase, two_phases("useless reading", 8000, seed)).standard_errors_[1:]
        / fit(sm.NaiveClassifier, validated_alone("useless reading", seed, 8000)).standard_errors_[
            1:
        ]
        for seed in range(20)
    ]
    # Only ours allows for leverage: about 16 parameters in 1,600 rows.
    np.testing.assert_array_less(np.mean(ratios, axis=0), [1.015, 0.8, 0.8])


def test_curves_take_the_true_scale_whatever_the_readings_is():
    study = two_phases("by the outcome", 40_000, 0)
    model = fit(TwoPhase, study, curves={"x": sm.Spline(4)}, interactions=[("z", "c")])
    assert z_scores(model, [-2, 1, 0, 0, 0.5, 0.8, 0]).max() < 3.5
    probabilities = model.predict_proba(study.X)[:, 1]
    study.X["x"] = 100 - 7 * study.X.x
    other = fit(TwoPhase, study, curves={"x": sm.Spline(4)}, interactions=[("z", "c")])
    assert_same_fit(model, other)
    # The knots now fall at slightly other readings.
    np.testing.assert_allclose(other.predict_proba(study.X)[:, 1], probabilities, atol=0.01)


def test_a_score_may_stand_for_a_flag():
    study, rng = two_phases("everything in doubt", 20_000, 0), np.random.default_rng(0)
    study.X["c"] = rng.beta(1 + 3 * study.X.c, 3)
    assert z_scores(fit(TwoPhase, study), study.coef).max() < 3.5
    X = study.X[["c", "gold c"]]
    with pytest.raises(ValueError, match=r"two true values.*TwoPhaseClassifier"):
        sm.LikelihoodClassifier(error_variance={"c": sm.Validation("gold c")}).fit(X, study.y)


def test_weights_are_repeated_rows_and_clusters_undo_them():
    study = two_phases("known probabilities", 8000, 0)
    counts = np.random.default_rng(0).integers(0, 4, 8000)
    rows, model = study.X.index.repeat(counts), TwoPhase(**study.params)
    weighted = TwoPhase(**study.params).fit(study.X, study.y, sample_weight=counts)
    model.fit(study.X.loc[rows], study.y[rows], clusters=rows)
    assert z_scores(weighted, estimates(model)).max() < 0.1
    np.testing.assert_allclose(weighted.standard_errors_, model.standard_errors_, rtol=0.02)


@pytest.mark.slow
def test_the_bootstrap_agrees_with_the_standard_errors():
    study = two_phases("by the outcome", 4000, 0)
    model = TwoPhase(**study.params)
    result = sm.bootstrap(model, study.X, study.y, n_resamples=150, random_state=0)
    assert not result.n_failed
    # 3.5 times the relative error of an SD from 150 draws.
    np.testing.assert_allclose(
        result.standard_errors, fit(TwoPhase, study).standard_errors_, rtol=0.2
    )


def test_the_corrected_loss_uses_the_validated_rows():
    study = two_phases("by the outcome", 20_000, 0)
    scores = [
        cross_val_score(
            TwoPhase(alpha=alpha, **study.params),
            study.X,
            study.y,
            scoring=sm.corrected_loss_scorer,
            cv=2,
        ).mean()
        for alpha in (0, 1)
    ]
    assert scores[0] > scores[1] + 0.02


@pytest.mark.filterwarnings("ignore::skmeasure.MeasurementWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_few_validated_events_give_no_false_precision():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, z = rng.random(5000) < 0.3, rng.normal(size=5000)
        y = rng.logistic(size=5000) < x - 4.2
        X = pd.DataFrame({"c": x ^ (rng.random(5000) < 0.1), "z": z, "gold": 1.0 * x})
        X.loc[400:, "gold"] = np.nan
        model = TwoPhase(error_variance={"c": sm.Validation("gold")}).fit(X, y)
        assert z_scores(model, [-4.2, 1, 0]).max() < 4
        assert bool(model.notes_) >= (y[:400].sum() < 10)


def _blank(X, rows):
    return X.assign(**{"gold x": X["gold x"].mask(rows)})


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda X, y: _blank(X, y == 0), "Nothing was validated among.*the outcome is 0"),
        (lambda X, y: _blank(X, X.c == 1), "Nothing was validated among.*c is 1"),
        (lambda X, y: _blank(X, X.x < 0), "Nothing was validated in a group.*x > "),
        (lambda X, y: _blank(X, X.index > 20), "rows hold a true value in all of 'gold x'"),
        (lambda X, y: X.fillna(0), "'gold x' reads 0.*gaps that were filled"),
        (lambda X, y: X.fillna({"gold x": X.x}), "'gold x' equals 'x'.*filled from it"),
        (lambda X, y: X.fillna(-999), "'gold x' reads -999"),
    ],
)
def test_what_cannot_stand_for_all_the_rows_is_refused(change, says):
    study = two_phases("by the outcome", 4000, 0)
    with pytest.raises(ValueError, match=says):
        TwoPhase(**study.params).fit(change(study.X, study.y), study.y)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda p: 1 / p, "not above 0 and at most 1"),
        (lambda p: p.mask(p.index < 3), "not above 0 and at most 1"),
        (lambda p: p / 2, "would have validated about"),
        (lambda p: 0 * p + p.mean(), r"would have validated about [\d,]+ events"),
    ],
)
def test_probabilities_that_cannot_be_right_are_refused(change, says):
    study = two_phases("known probabilities", 4000, 0)
    with pytest.raises(ValueError, match=says):
        TwoPhase(**study.params).fit(
            study.X.assign(probability=change(study.X.probability)), study.y
        )


@pytest.mark.parametrize("error", [0.3, sm.Reliability(0.8), sm.Berkson(0.3)])
def test_an_error_without_validated_rows_is_refused(error):
    study = two_phases("by the outcome", 1000, 0)
    with pytest.raises(ValueError, match=r"TwoPhaseClassifier does not take.*'z'\. Use L"):
        TwoPhase(error_variance={"x": sm.Validation("gold x"), "z": error}).fit(study.X, study.y)


def test_refusals_name_it_only_where_it_applies():
    study = designs.substudy("mostly exact", 20_000, 0, size=2000)
    with pytest.raises(ValueError, match=r"not normal.*TwoPhaseClassifier"):
        fit(sm.SimexClassifier, study)
    assert z_scores(fit(TwoPhase, study), study.coef).max() < 3.5
    with pytest.raises(ValueError, match="not normal") as caught:
        fit(sm.SimexClassifier, designs.substudy("slips", 20_000, 0, size=20_000))
    assert "TwoPhase" not in str(caught.value)


def test_a_share_with_no_predictor_is_the_post_stratified_mean():
    rng = np.random.default_rng(0)
    true = rng.random(3000) < 0.3
    labels = 1 * (rng.random(3000) < np.where(true, 0.9, 0.15))
    X = pd.DataFrame({"checked": np.where(np.arange(3000) < 300, true, np.nan)})
    share = X.checked.groupby(labels).transform("mean").mean()
    regressor = sm.TwoPhaseRegressor(outcome_error=sm.Validation("checked")).fit(X, labels)
    classifier = sm.TwoPhaseClassifier(outcome_error=sm.Validation("checked")).fit(X, labels)
    assert regressor.intercept_ == pytest.approx(share, abs=1e-3)
    np.testing.assert_allclose(classifier.predict_proba(X[:2])[:, 1], share, atol=1e-3)
    with pytest.raises(ValueError, match="only an intercept"):
        sm.effect_table(regressor)


@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"]])
def test_probabilities_serve_as_the_recorded_outcome(classes):
    rng = np.random.default_rng(0)
    age = rng.normal(size=4000)
    true = rng.logistic(size=4000) < 0.7 * age - 0.8
    # None reaches a half, as with a rare class.
    probabilities = 0.4 / (1 + np.exp(-rng.normal(4 * true - 2 + 0.4 * age, 2)))
    checked = pd.Series(np.take(classes, 1 * true)).where(np.arange(4000) < 400)
    X = pd.DataFrame({"age": age, "checked": checked})
    settings = {"outcome_error": sm.Validation("checked")}
    model = sm.TwoPhaseClassifier(**settings).fit(X, probabilities)
    beside_a_cut = sm.TwoPhaseClassifier(**settings, auxiliary=["p"])
    beside_a_cut.fit(X.assign(p=probabilities), np.take(classes, 1 * (probabilities > 0.2)))
    assert model.classes_.tolist() == classes
    assert abs(model.coef_[0, 0] - 0.7) < 3 * model.standard_errors_[1]
    np.testing.assert_allclose(model.standard_errors_, beside_a_cut.standard_errors_, rtol=0.05)
    of_the_first_class = sm.TwoPhaseClassifier(**settings).fit(X, 1 - probabilities)
    np.testing.assert_allclose(of_the_first_class.naive_estimates_, model.naive_estimates_)
    with pytest.raises(ValueError, match="Score against classes"):
        model.score(X, probabilities)
    with pytest.raises(ValueError, match=r"probabilities as y.*Use TwoPhaseClassifier"):
        sm.LandweberFridmanClassifier(**settings).fit(X, probabilities)
