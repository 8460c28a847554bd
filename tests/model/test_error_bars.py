"""Error bars that follow the true value, or that were computed from the reading."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import log_loss

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import Feature, answers, takes, z_scores

LF = sm.LandweberFridmanClassifier
COMPUTED = "Were the error bars computed from the readings?"
PREDICT = "Do the error bars predict the true value?"


@pytest.mark.parametrize("of", ["truth", "reading"])
@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier])
def test_slopes_are_right_and_predictions_beat_the_naive_ones(cls, of):
    study, new = designs.error_bars(20_000, 0, of), designs.error_bars(100_000, 1, of)
    model = fit(cls, study)
    assert z_scores(model, study.coef).max() < 3.5
    assert ("computed from the readings" in str(model.summary())) == (of == "reading")
    decided = answers(model)
    expected = ("Yes", None) if of == "reading" else ("No", "Yes")
    assert (decided[COMPUTED], decided.get(PREDICT)) == expected
    ours, naive = (m.predict_proba(new.X)[:, 1] for m in (model, fit(sm.NaiveClassifier, study)))
    assert log_loss(new.y, ours) < log_loss(new.y, naive)
    top = new.X.x > new.X.x.quantile(0.9)
    assert ours[top].mean() == pytest.approx(new.y[top].mean(), abs=3.5 * 0.004)


def test_a_square_beside_a_confounder():
    study = designs.error_bars(30_000, 0, "reading", squared=True, confounder=True)
    assert z_scores(fit(LF, study), study.coef).max() < 3.5


def test_predictions_use_the_error_at_the_true_value():
    study, x = designs.error_bars(20_000, 0, "reading"), np.linspace(0.31, 25, 1000)
    rows = study.X[study.X.x > 1][:200]
    joint = stats.norm.pdf(rows[["x"]], x, 0.3 * x) * stats.gamma(3, 0.3).pdf(x)
    best = joint @ special.expit(x - 3) / joint.sum(axis=1)
    np.testing.assert_allclose(fit(LF, study).predict_proba(rows)[:, 1], best, atol=0.02)


def test_a_new_row_with_a_far_smaller_bar_is_believed():
    study = designs.error_bars(5000, 0, "reading")
    model, row = fit(LF, study), study.X[:1].assign(x=6.0, bar=1e-6)
    np.testing.assert_allclose(model.predict_proba(row), model.predict_proba_exact(row), atol=1e-3)


@pytest.mark.parametrize("kind", ["rounded", "two instruments", "counts", "tied", "own fraction"])
def test_other_bars_from_the_reading(kind):
    rng, n = np.random.default_rng(0), 20_000
    x = rng.gamma(3, 1, n) + 0.3
    fraction = rng.choice([0.15, 0.3], n) if kind == "two instruments" else 0.3
    fraction = rng.uniform(0.15, 0.35, n) if kind == "own fraction" else fraction
    power = 0.5 if kind == "counts" else 1
    w = x + fraction * x**power * rng.standard_normal(n)
    w = w.round(1) if kind == "tied" else w
    sd = fraction * np.abs(w) ** power
    X = np.column_stack([w, (np.round(sd, 1) if kind == "rounded" else sd) ** 2])
    model = LF(error_variance={0: sm.PerRow(1)}, curves={0: lambda x: x})
    model.fit(X, rng.logistic(size=n) < x - 3)
    assert "computed from the readings" in str(model.summary())
    assert z_scores(model, [-3, 1]).max() < 3.5


@pytest.mark.parametrize("digits", [1, 8])
def test_bars_of_the_truth_are_not_taken_for_those_of_the_reading(digits):
    for seed in range(10):
        study = designs.error_bars(1000, seed)
        study.X["x"] = study.X.x.round(digits)
        assert "from the readings" not in str(fit(LF, study).summary())


def _counts(n, mean):
    """Poisson readings beside their variances, η = −2 + 2 x / mean, and its coefficients."""
    rng = np.random.default_rng(0)
    x = rng.gamma(4, mean / 4, n)
    return rng, np.tile(rng.poisson(x), (2, 1)).T, 2 * x / mean - 2, [-2, 2 / mean]


def test_a_few_counts_are_known_for_what_they_are():
    rng, X, eta, coef = _counts(1000, 6)
    model = LF(error_variance={0: sm.PerRow(1)}).fit(X, rng.logistic(size=1000) < eta)
    assert "from the readings" in str(model.summary())
    assert z_scores(model, coef).max() < 3.5


@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier, sm.ConditionalScoreClassifier])
def test_small_counts_are_refused_for_a_method_that_fits_them(cls):
    rng, X, eta, coef = _counts(5000, 2)
    y = rng.logistic(size=5000) < eta
    error = {0: sm.PerRow(1)}
    with pytest.raises(ValueError, match=r"small counts.*'x0'.*% of.*RefinedCalibrationClassifier"):
        cls(error_variance=error).fit(X, y)
    model = sm.RefinedCalibrationClassifier(error_variance=error).fit(X, y)
    assert z_scores(model, coef).max() < 3


def test_small_counts_without_an_effect_are_fitted():
    rng, X, _, _ = _counts(500, 3)
    model = LF(error_variance={0: sm.PerRow(1)}).fit(X, rng.integers(2, size=500))
    assert z_scores(model, [0, 0]).max() < 3


@pytest.mark.parametrize("mean", [2, 30])
def test_corrected_least_squares_takes_counts_in_a_straight_line(mean):
    rng, X, eta, coef = _counts(20_000, mean)
    y = eta + rng.standard_normal(20_000)
    model = sm.CorrectedScoreRegressor(error_variance={0: sm.PerRow(1)}).fit(X, y)
    by_moments = np.cov(X[:, 0], y)[0, 1] / (X[:, 0].var(ddof=1) - X[:, 0].mean())
    assert abs(model.coef_[0] - by_moments) < 0.1 * model.standard_errors_[1]
    assert z_scores(model, coef).max() < 3
    with pytest.raises(ValueError, match="depends on the true value"):
        model.set_params(quadratic=True).fit(X, y)


def test_a_corrected_score_refuses_such_bars_only_where_they_matter(correcting):
    slight = designs.error_bars(5000, 0, "reading", fraction=0.1)
    assert z_scores(fit(correcting, slight), slight.coef).max() < 3.5
    if not takes(correcting, Feature.HETEROSCEDASTIC_ERROR):
        with pytest.raises(ValueError, match=r"'x' were computed from the readings.*Use Landweber"):
            fit(correcting, designs.error_bars(5000, 0, "reading"))


def test_unrelated_bars_are_left_out_of_the_model_for_x():
    for seed in range(30):
        model = fit(sm.RegressionCalibrationClassifier, designs.stated_by("per row", 300, seed))
        assert answers(model)[COMPUTED] == answers(model)[PREDICT] == "No"


@pytest.mark.parametrize("variance", [0, 1e-12])
def test_a_model_trained_without_error_averages_over_the_error_of_new_rows(variance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = rng.logistic(size=2000) < 3 * x - 2
    model = sm.LandweberFridmanClassifier(error_variance={"x": sm.PerRow("v")})
    model.fit(pd.DataFrame({"x": x, "v": variance}), y)
    new = pd.DataFrame({"x": 2.0, "v": [0, 1, 100.0]})
    reliability = x.var() / (x.var() + new.v.to_numpy())
    means, sds = x.mean() + reliability * (2 - x.mean()), np.sqrt(x.var() * (1 - reliability))
    true = means + np.outer(stats.norm.ppf((np.arange(4000) + 0.5) / 4000), sds)
    expected = special.expit(model.intercept_ + model.coef_[0] * true).mean(axis=0)
    np.testing.assert_allclose(model.predict_proba(new)[:, 1], expected, atol=2e-3)
