"""The stabilising penalty, and the intervals that invert the score test."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit

import skmeasure as sm
from benchmarks.common.weak_designs import columns, confounded, square
from skmeasure._numerics.score_interval import ScorePath

from ..support import answers, assert_same_fit, estimates, sample

INVERTS = "Do they invert the score test?"
SHARE = "What share of the error does it leave uncorrected?"


def fit(study, cls=sm.ConditionalScoreClassifier, **params):
    return cls(**study.params, **params).fit(study.X, study.y)


def conditional_score(coef, X, y, variance):
    """Stefanski and Carroll's score for each row, and its model-based weights."""
    delta = np.column_stack([np.ones(len(y)), X + np.outer(y - 0.5, variance * coef[1:])])
    p = expit(delta @ coef)
    return delta, y - p, p * (1 - p)


@pytest.fixture(scope="module")
def unbounded():
    study = confounded(100, 0.67, 4)
    return study, fit(study)


@pytest.mark.parametrize(
    ("n", "count", "is_capped"), [(200, 1, False), (200, 4, False), (80, 12, True)]
)
def test_the_logit_solves_the_penalised_conditional_score(n, count, is_capped):
    study = columns(n, 0.4, [1] + [0.1] * (count - 1), 0)
    naive = sm.NaiveClassifier().fit(study.X, study.y).predict_proba(study.X)[:, 1]
    cap = naive @ (1 - naive) / 2
    assert (cap < count) == is_capped
    coef = estimates(fit(study))
    delta, residuals, _ = conditional_score(coef, study.X, study.y, 0.4)
    penalty = min(count, cap) * 0.4 * np.append(0, coef[1:])
    np.testing.assert_allclose(delta.T @ residuals, penalty, atol=1e-5)


@pytest.mark.parametrize(("stabilize", "alpha"), [(True, 4), (False, 0)])
def test_least_squares_has_fullers_modification(stabilize, alpha):
    study = confounded(200, 0.3, 0, family="gaussian")
    design = np.column_stack([np.ones(200), study.X])
    # The intercept and z take two degrees of freedom.
    gram = design.T @ design - (200 - 2 - alpha) * np.diag([0, 0.3, 0])
    model = fit(study, sm.CorrectedScoreRegressor, stabilize=stabilize)
    np.testing.assert_allclose(estimates(model), np.linalg.solve(gram, design.T @ study.y))


def test_cox_solves_the_penalised_conditional_score():
    study = columns(120, 0.5, [0.7], 0, family="cox")
    (b,) = fit(study, sm.CoxRegressor).coef_
    w = study.X[:, 0]
    times, events = study.y.T
    score = 0
    for i in np.flatnonzero(events):
        at_risk = times >= times[i]
        delta = (w + 0.5 * b * (np.arange(120) == i))[at_risk]
        score += w[i] + 0.5 * b - np.average(delta, weights=np.exp(b * delta))
    # Four rows hold more information than one event.
    assert score == pytest.approx(4 * events.mean() * 0.5 * b, abs=1e-5)


def test_the_square_of_the_shift_is_in_the_covariance():
    study = columns(400, 0.3, [0.5], 0, family="gaussian")
    params = {"cls": sm.CorrectedScoreRegressor, "cov_type": "linearized"}
    model = fit(study, **params)
    w = study.X[:, 0] - study.X.mean()
    (b,) = model.coef_
    slope = w @ w - (400 - 1 - 4) * 0.3
    scores = w * (study.y - model.intercept_ - b * study.X[:, 0])
    sandwich = 400 * scores.var(ddof=1) / slope**2
    shift = 4 * 0.3 * b / slope
    assert model.covariance_[1, 1] - sandwich == pytest.approx(shift**2, rel=1e-3)


def test_nothing_changes_without_error(consistent):
    X, y = sample(200)
    plain = consistent(error_variance={"w": 0.0}, stabilize=False).fit(X, y)
    model = consistent(error_variance={"w": 0.0}).fit(X, y)
    np.testing.assert_array_equal(model.conf_int(), plain.conf_int())


def test_the_shift_falls_as_one_over_n(consistent):
    X, y = sample(300)

    def shift(copies):
        rows = np.tile(np.arange(300), copies)
        models = (consistent(error_variance={"w": 0.25}, stabilize=s) for s in (False, True))
        plain, stabilized = (
            m.set_params(waive=["persons"]).fit(X.iloc[rows], y[rows]) for m in models
        )
        return plain.coef_[0, 0] - stabilized.coef_[0, 0]

    assert shift(1) > 0
    assert shift(1) / shift(4) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    "model",
    [sm.LandweberFridmanClassifier(t=4), sm.RegressionCalibrationClassifier()],
    ids=["stated t", "calibration"],
)
def test_a_published_or_approximate_method_has_no_penalty(model):
    X, y = sample(200)
    first = model.set_params(error_variance={"w": 0.25}, stabilize=True).fit(X, y).conf_int()
    assert SHARE not in answers(model)
    np.testing.assert_array_equal(first, model.set_params(stabilize=False).fit(X, y).conf_int())


def test_the_penalty_and_the_limits_are_free_of_units(unbounded):
    study, model = unbounded
    rescaled = sm.ConditionalScoreClassifier(error_variance=[67, 0]).fit(10 * study.X, study.y)
    np.testing.assert_allclose(10 * rescaled.conf_int()[1:], model.conf_int()[1:], rtol=1e-5)
    weighted = sm.ConditionalScoreClassifier(**study.params)
    first = pickle.loads(pickle.dumps(weighted.fit(study.X, study.y, np.tile([1, 2], 50))))
    assert_same_fit(first, weighted.fit(study.X, study.y, np.tile([10, 20], 50)))


def test_samples_without_a_plain_root_get_an_estimate_that_does_not_look_precise():
    n_lost = 0
    for seed in range(40):
        study = confounded(100, 0.67, seed)
        try:
            fit(study, stabilize=False)
        except sm.NoSolutionError:
            n_lost += 1
            model = fit(study)
            assert np.isinf(model.conf_int()[1]).any()
            assert "The data bound the effect of 'x0'" in repr(model.summary())
    assert n_lost >= 3


def test_the_penalty_is_raised_until_a_root_exists():
    models = (
        fit(columns(100, 1, [0.7], s, "poisson"), sm.CorrectedScoreRegressor) for s in range(20)
    )
    raised = [m for m in models if "Must it be raised for a solution to exist?" in answers(m)]
    assert raised
    assert all(float(answers(m)[SHARE][:-1]) > 4 and m.converged_ for m in raised)


def test_the_limits_are_near_those_of_the_exact_score_test():
    """That test profiles out the intercept, and has the model-based variance."""

    def statistic(slope, study):
        def parts(intercept):
            return conditional_score(np.array([intercept, slope]), study.X, study.y, 1)

        delta, residuals, weights = parts(optimize.brentq(lambda a: parts(a)[1].sum(), -20, 20))
        centred = delta[:, 1] - np.average(delta[:, 1], weights=weights)
        return centred @ residuals / np.sqrt(weights @ centred**2)

    at_limits = []
    at_walds = []
    for seed in range(20):
        study = columns(200, 1, [1], seed)
        model = fit(study)
        walds = model.coef_[0, 0] + np.array([-1.96, 1.96]) * model.standard_errors_[1]
        at_limits.append([statistic(min(limit, 4), study) for limit in model.conf_int()[1]])
        at_walds.append([statistic(limit, study) for limit in walds])
    critical = np.array([1.96, -1.96])
    np.testing.assert_allclose(np.median(at_limits, axis=0), critical, atol=0.2)
    assert (np.abs(np.median(at_walds, axis=0) - critical) > 0.3).all()


def test_a_path_without_penalty_or_saturation_gives_fiellers_interval():
    numerator, denominator, variances = 3.0, 4.0, (1.0, 1.5)
    ratio = numerator / denominator
    variance = variances[0] + ratio**2 * variances[1]
    se = variance**0.5 / denominator
    zero = np.zeros(1)
    path = ScorePath(
        shift=zero,
        penalty_share=zero,
        variance_linear=zero + ratio * variances[1] * se / variance,
        variance_quadratic=zero + variances[1] * se**2 / variance,
        estimate=zero + ratio,
        slope=zero + se,
        saturation_linear=zero,
        saturation_quadratic=zero,
    )
    quadratic = [denominator**2 - 4 * variances[1], -2 * numerator * denominator, numerator**2 - 4]
    limits = [ratio + side * path.reach(zero + 2, side)[0] for side in (-1, 1)]
    np.testing.assert_allclose(limits, np.sort(np.roots(quadratic)))
    assert np.isinf(path.reach(zero + 3.3, 1)[0])  # The denominator's z-score is 3.27.


@pytest.mark.parametrize(
    ("cls", "study"),
    [
        (sm.LandweberFridmanClassifier, confounded(100, 0.67, 1)),
        (sm.LandweberFridmanClassifier, square(150, 0.5, 0)),
        (sm.CorrectedScoreRegressor, confounded(60, 0.67, 0, "gaussian")),
        (sm.CoxRegressor, confounded(100, 0.67, 0, "cox")),
    ],
)
def test_an_interval_ends_at_zero_at_its_p_value(cls, study):
    model = fit(study, cls)
    assert answers(model)[INVERTS].startswith("Yes")
    p_values = model.summary()["p_value"]
    for j in np.flatnonzero((p_values > 1e-9) & (p_values < 0.9)):
        assert np.prod(np.sign(model.conf_int(1 - 0.999 * p_values[j])[j])) < 0
        assert np.prod(np.sign(model.conf_int(1 - 1.001 * p_values[j])[j])) > 0


def test_the_reports_agree_on_an_unbounded_effect(unbounded):
    _, model = unbounded
    limits = model.conf_int()
    assert np.isfinite(limits[1, 0])
    assert limits[1, 1] == np.inf
    summary = model.summary()
    table = sm.effect_table(model, per={0: 2, 1: 2})
    np.testing.assert_allclose(
        np.column_stack([table["lower"], table["upper"]]), np.exp(2 * limits[1:])
    )
    np.testing.assert_allclose(table["p_value"], summary["p_value"][1:])
    assert sm.wald_test(model, 0).p_value == pytest.approx(summary["p_value"][1])
    assert summary["note"][1] == "unbounded"
    for report in (summary, table):
        assert "bound the effect of 'x0' only on one side, from below" in repr(report)
    assert "to ∞)" in repr(table)
    assert "stabilising penalty leaves" in repr(summary)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).conf_int(), limits)


def test_an_unbounded_effect_stays_so_when_pooled_or_drawn(unbounded):
    study, model = unbounded
    other = sm.ConditionalScoreClassifier(**study.params)
    other.fit(study.X + np.outer(np.cos(np.arange(100)), [0, 0.01]), study.y)
    assert sm.pool([model, other]).conf_int()[1, 1] == np.inf
    forest = sm.ForestDisplay(sm.effect_table(model)).plot().ax_
    assert ">" in [line.get_marker() for line in forest.lines]
    curve = sm.EffectCurveDisplay.from_estimator(model, study.X, column=0, reference=0).ax_
    assert curve.collections[0].get_paths()[0].vertices[:, 1].max() >= 0.999 * curve.get_ylim()[1]


def test_the_bootstrap_of_an_unbounded_effect_warns(unbounded):
    study, model = unbounded
    with pytest.warns(sm.MeasurementWarning, match="do not bound .*'x0'.* too short"):
        sm.bootstrap(model, study.X, study.y, n_resamples=3, random_state=0)


def test_no_effect_is_rejected_no_more_strongly_than_by_the_naive_fit():
    for seed in range(15):
        study = columns(100, 1, [1], seed)
        naive = sm.NaiveClassifier().fit(study.X, study.y).summary()["p_value"][1]
        least = min(naive, 2 * stats.norm.sf(2))
        assert fit(study).summary()["p_value"][1] >= 0.999 * least


@pytest.mark.parametrize(
    ("cls", "family"),
    [
        (sm.CoxRegressor, "cox"),
        (sm.LandweberFridmanRegressor, "poisson"),
        (sm.LikelihoodRegressor, "gaussian"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_no_effect_is_bounded_if_the_error_could_be_all_of_the_readings(cls, family):
    fitted = 0
    for seed in range(6):
        study = columns(300, 1, [0.7], seed, family)
        study.params["error_variance"] = 0.97 * study.X.var()
        with suppress(ValueError):
            assert fit(study, cls).conf_int()[-1, 1] == np.inf
            fitted += 1
    assert fitted >= 2


@pytest.mark.slow
def test_cox_covers_at_a_low_reliability():
    limits = [
        fit(confounded(300, 1.5, seed, "cox"), sm.CoxRegressor).conf_int()[0] for seed in range(80)
    ]
    covered = sum(lower < 1 < upper for lower, upper in limits)
    assert covered >= stats.binom.ppf(0.005, 80, 0.95)


def test_a_risk_difference_has_the_sign_of_its_odds_ratio_and_stays_in_range():
    study = columns(80, 1, [2], 0)
    model = fit(study)
    assert 0 < model.conf_int()[1, 0] < model.conf_int()[1, 1] == np.inf
    differences = sm.marginal_curve(model, study.X, 0, [-1, 2], reference=0)
    risk = sm.marginal_curve(model, study.X, 0, [2])
    assert differences["upper"][0] <= 0 <= differences["lower"][1] < risk["lower"][0]
    assert np.all(differences["lower"] < differences["estimate"])
    assert np.all(differences["upper"] > differences["estimate"])


def test_the_reference_differs_from_itself_by_nothing():
    study = confounded(100, 1, 0, "poisson")
    model = fit(study, sm.CorrectedScoreRegressor)
    assert answers(model)[INVERTS].startswith("Yes")
    differences = sm.marginal_curve(model, study.X, 0, [0, 1], reference=0)
    assert differences["lower"][0] == differences["upper"][0] == 0


@pytest.mark.parametrize("n_pairs", [300, 2000])
def test_good_matched_pairs_get_an_interval_about_as_long_as_walds(n_pairs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_pairs, 2))
    is_first = rng.random(n_pairs) < expit(x[:, 0] - x[:, 1])
    X = np.column_stack([rng.normal(x, 0.5).ravel(), np.arange(2 * n_pairs) // 2])
    model = sm.ConditionalLogit(error_variance={0: 0.25}, sets=1)
    model.fit(X, np.column_stack([is_first, ~is_first]).ravel())
    assert np.ptp(model.conf_int()) < 1.4 * 2 * 1.96 * model.standard_errors_[0]


def test_a_bias_by_the_outcome_keeps_walds_near_limit():
    # Its estimate is as uncertain where there is no effect, so the score's variance does not fall.
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    X = np.column_stack([rng.normal(x), np.where(np.arange(80) < 30, x, np.nan)])
    model = sm.CorrectedScoreRegressor(
        error_variance={0: sm.Validation(1, differential=True)}, family="poisson"
    ).fit(X, rng.poisson(np.exp(0.7 * x)))
    assert answers(model)[INVERTS] == "Yes"
    assert model.conf_int()[1, 0] <= model.coef_[0] - 1.96 * model.standard_errors_[1]


def test_one_terms_statistic_goes_with_its_p_value(unbounded):
    test = sm.wald_test(unbounded[1], 0)
    assert stats.chi2.sf(test.statistic, 1) == pytest.approx(test.p_value)


def test_sensitivity_marks_where_the_penalty_takes_up_the_error():
    study = columns(100, 0.3, [3], 0, "gaussian")
    model = sm.CorrectedScoreRegressor(**study.params)
    table = sm.sensitivity(model, study.X, study.y, scales=[0.5, 1.8, 2])
    assert table["status"][1::2].tolist() == ["ok", "partly corrected", "partly corrected"]
    assert "no sign that the error does not matter" in repr(table)
    legend = sm.SensitivityDisplay(table).plot().ax_.get_legend()
    assert [text.get_text() for text in legend.texts] == ["partly corrected"]


def test_strong_data_keep_walds_interval():
    X, y = sample(3000)
    model = sm.LandweberFridmanClassifier(error_variance={"w": 0.25}).fit(X, y)
    assert answers(model)[INVERTS] == "No"
    margins = np.outer(model.standard_errors_, stats.norm.ppf([0.025, 0.975]))
    np.testing.assert_allclose(model.conf_int(), estimates(model)[:, None] + margins)


def test_stabilize_is_a_flag():
    with pytest.raises(ValueError, match="stabilize must be True or False"):
        fit(columns(100, 1, [1], 0), stabilize="no")
