"""A sensitivity and a specificity that are uncertain, or that differ by the outcome."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..support import assert_same_fit

LF = sm.LandweberFridmanClassifier
SENSITIVITY, SPECIFICITY = stats.beta(48, 12), stats.beta(57, 3)
UNCERTAIN = sm.Misclassified(sensitivity=SENSITIVITY, specificity=SPECIFICITY)
#: Counts by the recorded exposure, and then by the outcome.
COMMON = np.array([[2700, 1000], [750, 650]])
RARE = np.array([[3200, 1150], [290, 230]])
CELLS = np.array([[0.0], [0], [1], [1]]), np.array([0, 1, 0, 1])


def table_model(error, cls=LF):
    return cls(error_variance={0: error}, cov_type="frequency")


def fit_table(counts, error, cls=LF):
    return table_model(error, cls).fit(*CELLS, sample_weight=counts.ravel())


def log_odds_ratio(counts, sensitivity, specificity):
    """The textbook's correction of a 2 by 2 table. It is NaN where a cell is negative."""
    totals = counts.sum(axis=-2)
    exposed = (counts[..., 1, :] - (1 - specificity) * totals) / (sensitivity + specificity - 1)
    log_odds = special.logit(exposed / totals)
    return log_odds[..., 1] - log_odds[..., 0]


def monte_carlo(counts, draws=200_000):
    rng = np.random.default_rng(0)
    tables = rng.multinomial(counts.sum(), counts.ravel() / counts.sum(), draws).reshape(-1, 2, 2)
    figures = (each.rvs((draws, 1), random_state=rng) for each in (SENSITIVITY, SPECIFICITY))
    return log_odds_ratio(tables, *figures)


@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier])
@pytest.mark.parametrize("is_differential", [False, True])
def test_the_variance_is_the_delta_methods(cls, is_differential):
    figures = [SPECIFICITY, SENSITIVITY, *([stats.beta(54, 6)] if is_differential else [])]
    means = np.array([each.mean() for each in figures])

    def stated(specificity, *by_class):
        sensitivity = {1: by_class[1], 0: by_class[0]} if is_differential else by_class[0]
        return sm.Misclassified(sensitivity=sensitivity, specificity=specificity)

    def corrected(values):
        return log_odds_ratio(COMMON, values[1:], values[0])

    known, model = (fit_table(COMMON, stated(*each), cls) for each in (means, figures))
    added = optimize.approx_fprime(means, corrected) ** 2 @ [each.var() for each in figures]
    assert model.coef_[0, 0] == pytest.approx(corrected(means), abs=1e-4)
    assert model.covariance_[1, 1] - known.covariance_[1, 1] == pytest.approx(added, rel=2e-3)
    assert model.degrees_of_freedom_[1] == known.degrees_of_freedom_[1]


def test_the_interval_matches_a_monte_carlo_bias_analysis():
    model = fit_table(COMMON, UNCERTAIN)
    expected = np.nanquantile(monte_carlo(COMMON), [0.025, 0.975])
    se = model.standard_errors_[1]
    np.testing.assert_allclose(model.conf_int()[1], expected, atol=0.2 * se)
    assert expected[1] - (model.coef_[0, 0] + 1.96 * se) > se / 2  # Wald's limit is far too low.
    assert "beta(57, 3), mean 0.95" in str(model.summary())


def test_the_fit_counts_what_the_data_contradict():
    share = SPECIFICITY.cdf(1 - RARE[1, 0] / RARE[:, 0].sum())
    with pytest.warns(sm.MeasurementWarning, match=f"contradict about {share:.0%} of the specif"):
        model = fit_table(RARE, UNCERTAIN)
    draws = monte_carlo(RARE)
    lower, upper = model.conf_int()[1]
    draws = draws[np.isfinite(draws)]
    assert 0.01 < np.mean(draws > upper) < 0.04
    assert np.mean(draws < lower) < 0.04


@pytest.mark.slow
def test_the_bootstrap_is_a_monte_carlo_bias_analysis():
    n = 200
    with pytest.warns(sm.MeasurementWarning, match="contradict"):
        result = sm.bootstrap(
            table_model(UNCERTAIN),
            *CELLS,
            sample_weight=RARE.ravel(),
            n_resamples=n,
            random_state=0,
        )
    expected, found = monte_carlo(RARE), result.samples[:, 1]
    ((cause, count),) = result.failures.items()
    assert "contradict" in cause
    assert count == np.isnan(found).sum()
    assert stats.binomtest(count, n, np.isnan(expected).mean()).pvalue > 0.01
    assert stats.ks_2samp(found, expected, nan_policy="omit").pvalue > 0.01
    np.testing.assert_allclose(result.conf_int()[1], np.nanquantile(found, [0.025, 0.975]))
    assert result.standard_errors[1] == pytest.approx(np.nanstd(found, ddof=1))


def test_one_object_for_both_classes_is_two_draws():
    twice = sm.Misclassified(sensitivity={0: SENSITIVITY, 1: SENSITIVITY}, specificity=0.95)
    once = sm.Misclassified(sensitivity=SENSITIVITY, specificity=0.95)
    first, second = fit_table(COMMON, once), fit_table(COMMON, twice)
    np.testing.assert_allclose(first.coef_, second.coef_)
    assert second.standard_errors_[1] > 1.5 * first.standard_errors_[1]


def cohort(n=1000):
    rng = np.random.default_rng(0)
    true, age = rng.random(n) < 0.4, rng.normal(size=n)
    said = rng.random(n) < np.where(true, 0.8, 0.05)
    eta = true + age / 2
    outcomes = {
        "binary": 1 * (rng.logistic(size=n) < eta - 0.5),
        "continuous": eta + rng.normal(size=n),
        "classes": np.digitize(eta + rng.logistic(size=n), [0, 1.5]),
        "survival": pd.DataFrame({"time": rng.exponential(np.exp(-eta)), "event": True}),
    }
    return pd.DataFrame({"smoker": 1.0 * said, "age": age}), outcomes


SURVEY = {"sample_weight": 1 + np.arange(1000) % 3, "clusters": np.arange(1000) // 10}
USES = {
    "outcome": (lambda e: LF(outcome_error=e), "binary", {}),
    "survey": (lambda e: LF(error_variance={"smoker": e}), "binary", SURVEY),
    "beside a number": (lambda e: LF(error_variance={"smoker": e, "age": 0.1}), "binary", {}),
    "classes": (lambda e: LF(error_variance={"smoker": e}), "classes", {}),
    "regressor": (
        lambda e: sm.MeasurementErrorRegressor(error_variance={"smoker": e}),
        "continuous",
        {},
    ),
    "Cox": (lambda e: sm.CoxRegressor(error_variance={"smoker": e}), "survival", {}),
    "pipeline": (
        lambda e: sm.make_pipeline(StandardScaler(), LF(error_variance={"smoker": e})),
        "binary",
        {},
    ),
}


@pytest.mark.parametrize("use", USES)
def test_the_added_variance_is_that_of_refits(use):
    build, outcome, design = USES[use]
    X, outcomes = cohort()

    def fit(sensitivity):
        error = sm.Misclassified(sensitivity=sensitivity, specificity=0.95)
        model = build(error).fit(X, outcomes[outcome], **design)
        return model[-1] if use == "pipeline" else model

    known, moved, model = fit(0.85), fit(0.851), fit(stats.uniform(0.8, 0.1))
    np.testing.assert_allclose(model.coef_, known.coef_, atol=1e-6)
    slopes = ((moved.coef_ - known.coef_) / 0.001).ravel()[-2:]
    added = np.diag(model.covariance_ - known.covariance_)[-2:]
    np.testing.assert_allclose(added, slopes**2 * 0.1**2 / 12, atol=0.05 * added.max())


def test_a_grid_keeps_the_other_figure_uncertain():
    table = sm.sensitivity(
        table_model(UNCERTAIN), *CELLS, sensitivities=[0.9], sample_weight=COMMON.ravel()
    )
    expected = fit_table(COMMON, sm.Misclassified(sensitivity=0.9, specificity=SPECIFICITY))
    np.testing.assert_allclose(table["se"], expected.standard_errors_)
    np.testing.assert_allclose(table["specificity"], 0.95)


def test_replicate_weights_add_the_draws():
    X, outcomes = cohort(400)
    weights = np.random.default_rng(0).poisson(1, (400, 4))
    error = sm.Misclassified(sensitivity=stats.uniform(0.75, 0.1), specificity=0.95)
    result = sm.bootstrap(
        LF(error_variance={"smoker": error}),
        X,
        outcomes["binary"],
        replicate_weights=weights,
        scale=1 / 4,
        n_resamples=3,
        random_state=0,
    )
    assert len(np.unique(result.samples[4:, 1])) == 3


def logit_normal_moments():
    density = stats.norm(2, 0.5)
    mean = density.expect(special.expit)
    return mean, density.expect(lambda x: (special.expit(x) - mean) ** 2) ** 0.5


CUT = stats.truncnorm(-np.inf, 2.5, 0.95, 0.02)


@pytest.mark.parametrize(
    ("distribution", "label", "moments"),
    [
        (stats.beta(57, 3), "beta(57, 3)", None),
        (stats.uniform(loc=0.7, scale=0.3), "uniform(loc=0.7, scale=0.3)", None),
        (stats.triang(0.75, 0.7, 0.2), "triang(0.75, 0.7, 0.2)", None),
        (stats.trapezoid(0.25, 0.75, 0.7, 0.2), "trapezoid(0.25, 0.75, 0.7, 0.2)", None),
        (stats.johnsonsb(-4, 2), "johnsonsb(-4, 2)", logit_normal_moments()),
        (stats.norm(0.95, 0.02), "norm(0.95, 0.02)", (CUT.mean(), CUT.std())),
        (stats.Uniform(a=0.7, b=0.9), "Uniform(a=0.7, b=0.9)", (0.8, 0.2 / 12**0.5)),
        (stats.make_distribution(stats.beta)(a=57, b=3), "a=57", (0.95, SPECIFICITY.std())),
    ],
)
def test_a_statement_keeps_its_distribution(distribution, label, moments):
    error = sm.Misclassified(sensitivity=distribution, specificity=0.99)
    expected = moments or (distribution.mean(), distribution.std())
    assert (error.sensitivity.mean(), error.sensitivity.std()) == pytest.approx(expected, rel=1e-4)
    model = pickle.loads(pickle.dumps(clone(LF(outcome_error=error))))
    assert label in repr(model.outcome_error)
    assert {model.get_params()["outcome_error"]} == {error}
    assert error != sm.Misclassified(sensitivity=error.sensitivity.mean(), specificity=0.99)


def test_equal_figures_for_both_classes_are_one_figure():
    X, outcomes = cohort()
    y = np.where(outcomes["binary"], "ill", "well")
    first, second = (
        LF(error_variance={"smoker": sm.Misclassified(sensitivity=each, specificity=1)}).fit(X, y)
        for each in (0.8, {"well": 0.8, "ill": 0.8})
    )
    assert_same_fit(first, second)
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize(
    ("sensitivity", "specificity", "message"),
    [
        (stats.uniform(0.7, 0.9), 0.9, "67% of its mass outside .* the width"),
        (stats.beta, 0.9, "lacks its parameters"),
        (stats.beta(-1, 3), 0.9, "invalid parameters"),
        (stats.beta([57, 40], 3), 0.9, "one number"),
        (stats.beta(3, 57), 0.8, "worse than chance"),
        (stats.uniform(0.3, 0.7), stats.uniform(0.5, 0.5), "probability of 13%"),
        ({0: 0.8}, 0.9, "each of two classes"),
        ({0: 0.8, 1: 0.9}, {"a": 0.9, "b": 0.9}, "different classes"),
        ((0.7, 0.9), 0.9, "SciPy distribution"),
    ],
)
def test_impossible_figures_are_refused(sensitivity, specificity, message):
    with pytest.raises(ValueError, match=message):
        sm.Misclassified(sensitivity=sensitivity, specificity=specificity)


@pytest.mark.parametrize(
    ("use", "classes", "message"),
    [
        ("survey", (1, 2), "y holds 0, 1"),
        ("outcome", (0, 1), "itself misclassified"),
        ("Cox", (0, 1), "two classes"),
        ("classes", (0, 1), "two classes"),
    ],
)
def test_figures_by_outcome_need_a_binary_y(use, classes, message):
    build, outcome, _ = USES[use]
    X, outcomes = cohort()
    error = sm.Misclassified(sensitivity=dict.fromkeys(classes, 0.8), specificity=0.95)
    with pytest.raises(ValueError, match=message):
        build(error).fit(X, outcomes[outcome])
