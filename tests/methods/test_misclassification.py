"""Misclassified columns and outcomes, against closed forms, another likelihood and the truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import skmeasure as sm
from benchmarks.common.category_designs import MISCLASSIFIED, THREE, TWO, misclassified, record
from benchmarks.common.harness import fit
from benchmarks.speed import wilms

from ..support import CONSISTENT, Feature, assert_same_fit, estimates, takes, z_scores

LF = sm.LandweberFridmanClassifier
STATED = sm.Misclassified(sensitivity=0.8, specificity=0.95)


def from_counts(counts):
    """Rows with these counts in each cell: one column for each axis."""
    cells = np.repeat(np.arange(np.size(counts)), np.ravel(counts))
    return np.column_stack(np.unravel_index(cells, np.shape(counts))).astype(float)


def delta_method(statistic, counts):
    """A function of a table's counts, and its standard errors if they are Poisson."""
    counts = np.asarray(counts, dtype=float)
    flat = optimize.approx_fprime(
        counts.ravel(), lambda c: statistic(c.reshape(counts.shape)), 1e-4
    )
    return statistic(counts), np.sqrt(flat**2 @ counts.ravel())


def saturated(true):
    """The coefficients from a table of true levels by true outcomes."""
    logits = np.log(true[:, 1] / true[:, 0])
    return np.append(logits[0], logits[1:] - logits[0])


@pytest.mark.parametrize("cls", CONSISTENT)
@pytest.mark.parametrize(
    ("column", "outcome"), [(TWO, None), (THREE, None), (None, TWO), (THREE, TWO)]
)
def test_a_saturated_model_gives_the_matrix_method(cls, column, outcome):
    counts = np.array([[700, 200], [260, 190], [300, 90]])[: 3 if column is THREE else 2]
    left, right = (np.eye(2) if each is None else np.linalg.inv(each) for each in (column, outcome))
    expected, errors = delta_method(lambda table: saturated(left.T @ table @ right), counts)
    rows = from_counts(counts)
    model = cls(
        error_variance=None if column is None else {0: sm.Misclassified(pd.DataFrame(column))},
        outcome_error=None if outcome is None else STATED,
    ).fit(rows[:, :1], rows[:, 1])
    np.testing.assert_allclose(estimates(model), expected, atol=2e-4)
    np.testing.assert_allclose(model.standard_errors_, errors, rtol=2e-3)
    np.testing.assert_allclose(model.naive_estimates_, saturated(counts), atol=1e-6)


@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier, sm.TwoPhaseClassifier])
def test_differential_validation_gives_the_predictive_value_method(cls):
    # By the recorded level, y, and the true level or none. Recorded positives were favoured.
    counts = 20 * np.array([[[80, 6, 700], [30, 9, 200]], [[20, 70, 90], [25, 120, 60]]])

    def statistic(table):
        seen = table[..., :2]
        true = seen * (table.sum(axis=2) / seen.sum(axis=2))[..., None]
        return saturated(true.sum(axis=0).T)

    rows = from_counts(counts)
    X = np.column_stack([rows[:, 0], np.where(rows[:, 2] < 2, rows[:, 2], np.nan)])
    model = cls(error_variance={0: sm.Validation(1, differential=True)}).fit(X, rows[:, 1])
    expected, errors = delta_method(statistic, counts)
    # The matrix's prior row moves it a little.
    assert z_scores(model, expected).max() < 0.1
    np.testing.assert_allclose(model.standard_errors_, errors, rtol=0.01)


def test_another_samples_error_is_in_the_standard_errors():
    counts = np.array([[[7000, 2000], [2600, 1900]], [[1900, 100], [200, 800]]])

    def statistic(tables):
        matrix = (tables[1] + 0.5) / (tables[1] + 0.5).sum(axis=1, keepdims=True)
        return saturated(np.linalg.inv(matrix).T @ tables[0])

    rows, other = (
        from_counts(counts[0]),
        pd.DataFrame(from_counts(counts[1]), columns=["gold", "c"]),
    )
    model = LF(error_variance={"c": sm.Validation("gold", data=other)})
    model.fit(pd.DataFrame({"c": rows[:, 0]}), rows[:, 1])
    expected, errors = delta_method(statistic, counts)
    np.testing.assert_allclose(estimates(model), expected, atol=1e-6)
    np.testing.assert_allclose(model.standard_errors_, errors, rtol=2e-3)
    shown = model.error_model_.to_frame().loc["c"]
    np.testing.assert_allclose(shown.estimate, [0.95, 0.8], atol=1e-3)
    np.testing.assert_allclose(shown.se, np.sqrt([0.95 * 0.05 / 2000, 0.16 / 1000]), rtol=0.01)


def test_carrying_the_calibration_undoes_a_choice_by_the_recorded_level():
    study, rng = misclassified("10% validated", 40_000, 0, noisy=False), np.random.default_rng(0)
    other = misclassified("10% validated", 80_000, 1).X.dropna()
    other = other[(other.c == "b") | (rng.random(len(other)) < 0.25)]
    for transport, right in (("calibration", True), ("error", False)):
        error = {"c": sm.Validation("gold", data=other, transport=transport)}
        try:
            model = LF(error_variance=error).fit(study.X.drop(columns="gold"), study.y)
        except sm.NoSolutionError:
            assert not right
        else:
            assert (z_scores(model, study.coef).max() < 3.5) == right


def test_the_likelihood_matches_a_direct_maximisation():
    study = misclassified("category and outcome", 3000, 0, noisy=False)
    exact, seen = np.column_stack([np.ones(3000), study.X.x, study.X.z]), 1 * (study.X.c == "b")

    def loss(point):
        total, positive = 0, special.expit(exact @ point[4:])
        for level in (0, 1):
            risk = special.expit(exact @ point[[0, 2, 3]] + level * point[1])
            outcome = risk * TWO[1, study.y] + (1 - risk) * TWO[0, study.y]
            total += (positive if level else 1 - positive) * TWO[level, seen] * outcome
        return -np.log(total).sum()

    best, model = optimize.minimize(loss, np.zeros(7)), fit(sm.LikelihoodClassifier, study)
    np.testing.assert_allclose(estimates(model), best.x[:4], atol=1e-4)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-4)
    assert model.likelihood_ratio_test(study.X, study.y, "c[b]").p_value < 1e-6


def assert_calibrated(model, new):
    probabilities = model.predict_proba(new.X)[:, 1]
    bands = np.digitize(probabilities, np.quantile(probabilities, [0.2, 0.4, 0.6, 0.8]))
    gaps = np.bincount(bands, probabilities - new.true_y) / np.bincount(bands)
    # The noise of the new outcomes, and twice as much again for the fit's.
    assert np.abs(gaps).max() < 3.5 * np.sqrt(3 * 0.25 / np.bincount(bands).min())


@pytest.mark.slow
@pytest.mark.parametrize("kind", MISCLASSIFIED)
def test_landweber_fridman_finds_the_truth_and_predicts_it(kind):
    study = misclassified(kind, 40_000, 3)
    model = fit(LF, study)
    assert z_scores(model, study.coef).max() < 3.5
    assert (np.abs(model.naive_estimates_ - study.coef) / model.standard_errors_).max() > 6
    assert_calibrated(model, misclassified(kind, 40_000, 4))


@pytest.mark.parametrize("kind", ["three levels", "errors follow the outcome", "outcome"])
def test_each_method_takes_it_or_names_those_that_do(correcting, kind):
    study = misclassified(kind, 8000, 0)
    if takes(correcting, Feature.MISCLASSIFICATION):
        model = fit(correcting, study)
        assert z_scores(model, study.coef).max() < 3.5
        assert_calibrated(model, misclassified(kind, 8000, 1))
    else:
        with pytest.raises(
            ValueError, match=r"misclassification.*Use LandweberFridman.*Likelihood"
        ):
            fit(correcting, study)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "terms", "coef"),
    [
        (LF, {"interactions": [("c", "x"), ("c", "z")]}, [0, 0]),
        (LF, {"quadratic": ["x"]}, [0]),
        (LF, {"quadratic": ["x"], "interactions": [("c", "x^2")]}, [0, 0, 0]),
        (sm.AugmentedScoreClassifier, {"quadratic": ["x"]}, [0]),
        (sm.LikelihoodClassifier, {"interactions": [("c", "x")], "n_components": 3}, [0]),
    ],
)
def test_beside_squares_and_in_interactions(cls, terms, coef):
    study = misclassified("category and outcome", 10_000, 0)
    assert z_scores(fit(cls, study, **terms), [*study.coef, *coef]).max() < 3.5


@pytest.mark.slow
def test_beside_a_spline_on_a_sample_of_many_rows():
    study = misclassified("two levels", 60_000, 0)
    model = fit(LF, study, curves={"x": sm.Spline(3)})
    assert z_scores(model, [-1, 1, 0.7, 0, 0.5]).max() < 3.5


def test_the_naive_fit_ignores_it():
    study = misclassified("category and outcome", 2000, 0)
    assert_same_fit(fit(sm.NaiveClassifier, study), sm.NaiveClassifier().fit(study.X, study.y))


@pytest.mark.slow
def test_errors_that_follow_an_auxiliary_column():
    study = misclassified("10% validated", 30_000, 0, noisy=False)
    rng = np.random.default_rng(1)
    site, true = rng.random(30_000) < 0.5, rng.random(30_000)
    level = 1 * (true < 0.2 + 0.4 * site)
    y = rng.logistic(size=30_000) < level - 1 + study.X.z
    seen = np.where(site, record(rng, level, np.array([[0.7, 0.3], [0.4, 0.6]])), level)
    X = pd.DataFrame({"c": seen, "z": study.X.z, "site": site, "gold": level})
    X.loc[3000:, "gold"] = np.nan
    for cls in (LF, sm.LikelihoodClassifier):
        model = cls(error_variance={"c": sm.Validation("gold")}, auxiliary=["site"]).fit(X, y)
        assert z_scores(model, [-1, 1, 1]).max() < 3.5
        assert "recorded as 1, by site" in str(model.summary())


@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier])
def test_an_empty_cell_leaves_its_uncertainty(cls):
    study = misclassified("10% validated", 2000, 0, noisy=False)
    study.X.loc[(study.X.gold == "a") & (study.X.c == "b"), "gold"] = None
    part = fit(cls, study).error_model_.to_frame().loc["c"].loc["specificity"]
    # Jeffreys's prior: half an error, and about the square root of that as its SD.
    assert 0.3 < (1 - part.estimate) * part.rows < 0.8
    assert 0.4 < part.se * part.rows < 1.2


@pytest.mark.slow
@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    order=st.permutations("abc"),
    cls=st.sampled_from([LF, sm.LikelihoodClassifier]),
)
def test_the_order_of_the_levels_does_not_matter(seed, order, cls):
    study = misclassified("three levels", 1500, seed, noisy=False)
    probabilities = fit(cls, study).predict_proba(study.X)
    study.X["c"] = pd.Categorical(study.X.c, order)
    np.testing.assert_allclose(fit(cls, study).predict_proba(study.X), probabilities, atol=2e-3)


def test_weights_are_repeated_rows_and_clusters_undo_them(consistent):
    study = misclassified(
        "category and outcome", 1500, 0, noisy=consistent is not sm.LikelihoodClassifier
    )
    model, X, y = consistent(**study.params), study.X, study.y
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    rows = X.index.repeat(counts)
    weighted = consistent(**study.params).fit(X, y, sample_weight=counts)
    assert_same_fit(weighted, model.fit(X.loc[rows], y[rows], clusters=rows), 0.01)


def test_the_corrected_loss_estimates_that_of_the_true_states():
    study, new = (misclassified("outcome", 100_000, seed, noisy=False) for seed in (0, 1))
    model = fit(LF, study)
    eta = special.logit(model.predict_proba_exact(new.X)[:, 1])
    true = np.exp((0.5 - new.true_y) * eta).mean()
    assert model.corrected_loss(new.X, new.y) == pytest.approx(true, abs=0.006)
    assert np.exp((0.5 - new.y) * eta).mean() > true + 0.03


def test_wilms_tumour(shared_csv):
    """Against an independent full likelihood, and R's survey package 4.5."""
    table = shared_csv("data/nwtco.csv")
    X = wilms.study(table, table.subcohort == 1)
    model = sm.LikelihoodClassifier(**wilms.ERROR).fit(X, table.rel)
    assert z_scores(model, [-3.0742, 1.9010, 0.6490, 0.6475, 0.9323, 0.009225]).max() < 0.1
    assert model.standard_errors_[1] == pytest.approx(0.1640, rel=0.02)
    both = wilms.study(table, (table.subcohort == 1) | (table.rel == 1))
    model = sm.TwoPhaseClassifier(**wilms.ERROR).fit(both, table.rel)
    assert model.standard_errors_[1] == pytest.approx(0.16067, rel=0.02)
    assert abs(model.coef_[0, 0] - 1.6816) < 0.25 * 0.16067
    # As the outcome, its specificity falls with the stage.
    truth = sm.NaiveClassifier().fit(X[["stage", "age"]], table.histol)
    for cls in (LF, sm.LikelihoodClassifier, sm.TwoPhaseClassifier):
        model = cls(outcome_error=sm.Validation("central")).fit(
            X.drop(columns="histology"), table.instit
        )
        assert z_scores(model, estimates(truth)).max() < 2
