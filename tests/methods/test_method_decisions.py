"""Each choice that a score, SIMEX or the penalty makes from the data shows in ``decisions_``."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import answers, sample


def answer(model, words):
    """The answer to the one question that holds these words."""
    table = model.decisions_
    pairs = zip(table["question"], table["answer"], strict=True)
    (found,) = (answer for question, answer in pairs if words in question)
    return found


@pytest.mark.parametrize(("set_size", "is_pairwise"), [(2, True), (200, False)])
def test_small_sets_with_differential_error_take_the_pairwise_score(set_size, is_pairwise):
    rng = np.random.default_rng(0)
    rows = np.arange(200 * set_size)
    y = rows % set_size == 0
    bars = np.where(y, 0.1, 0.4)
    w = rng.normal(0.5 * y, np.sqrt(1 + bars))
    X = pd.DataFrame({"w": w, "bars": bars, "set": rows // set_size})
    model = sm.ConditionalLogit(error_variance={"w": sm.PerRow("bars")}, sets="set").fit(X, y)
    assert answer(model, "risk sets").startswith("Yes") == is_pairwise
    assert ("Pairwise corrected score" in str(model.summary())) == is_pairwise


@pytest.mark.parametrize(("variance", "expected"), [(0.25, "No"), (50.0, "Yes")])
def test_a_rational_extrapolant_with_a_pole_gives_way(variance, expected):
    # The path is about rational with κ = 1 − the reliability, so its pole nears λ = −1.
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50_000, 1))
    y = rng.logistic(1 + x[:, 0]) > 0
    model = sm.SimexClassifier(error_variance=variance, extrapolant="rational")
    assert answer(model.fit(rng.normal(x, variance**0.5), y), "pole").startswith(expected)


@pytest.mark.parametrize("cls", [sm.SimexClassifier, sm.AugmentedScoreClassifier])
@pytest.mark.parametrize(("squared", "expected"), [(1, "quadrature"), (4, "draws")])
def test_many_squares_are_averaged_over_draws(cls, squared, expected):
    model = fit(cls, designs.many_columns(300, 0, squared=squared, variance=0.05))
    assert answer(model, "averaged").endswith(expected)


@pytest.mark.parametrize(("variance", "expected"), [(0.1, "No"), (0.3, "Yes")])
def test_a_correction_that_leaves_no_residual_variance_is_cut(variance, expected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    model = sm.CorrectedScoreRegressor(error_variance=variance).fit(rng.normal(x, 0.5), x[:, 0])
    assert answer(model, "be raised") == expected


@pytest.mark.parametrize(("n", "expected"), [(600, "No"), (25, "Yes")])
def test_a_penalised_fit_to_few_rows_shrinks_the_correlations(n, expected):
    model = sm.RegressionCalibrationClassifier(error_variance={"w": 0.1}, alpha=0.1)
    assert answer(model.fit(*sample(n)), "shrunk").startswith(expected)


def square(curvature=0.0, n=1500):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(n, 1))
    return rng.normal(x, 0.6), rng.logistic(size=n) < x[:, 0] + curvature * (x[:, 0] ** 2 - 1)


@pytest.mark.parametrize(
    ("model", "curvature", "words"),
    [
        (sm.LandweberFridmanClassifier(), 0, "route"),
        (sm.LandweberFridmanClassifier(quadratic=True, random_state=0), 0.8, "route"),
        (sm.LikelihoodClassifier(), 0, "mixture"),
        (sm.CorrectedScoreRegressor(), 0, "leverage"),
    ],
)
def test_an_override_runs_as_it_is_written_and_changes_the_answer(model, curvature, words):
    X, y = square(curvature, 200 if words == "leverage" else 1500)
    rows = model.set_params(error_variance=0.36).fit(X, y).decisions_.to_frame().reset_index()
    (row,) = rows[rows.question.str.contains(words)].itertuples()
    arguments = row.override.removeprefix("pass ").partition(", which")[0]
    model.set_params(**eval(f"dict({arguments})")).fit(X, y)
    assert answers(model).get(row.question, "").split(",")[0] != row.answer.split(",")[0]


@pytest.mark.parametrize(
    ("cls", "is_for_predictions"),
    [
        (sm.ConditionalScoreClassifier, True),
        (sm.LandweberFridmanClassifier, True),
        (sm.LikelihoodClassifier, False),
    ],
)
def test_a_mixture_that_serves_only_predictions_says_so(cls, is_for_predictions):
    model = cls(error_variance=0.36).fit(*square())
    assert answer(model, "mixture") == "No"
    assert ("for predictions" in str(model.decisions_)) == is_for_predictions


@pytest.mark.parametrize(("n_levels", "expected"), [(5, "A category"), (6, "A quantity")])
def test_a_few_validated_numbers_are_a_category_or_a_quantity(n_levels, expected):
    rng = np.random.default_rng(0)
    true = rng.integers(0, n_levels, 1500)
    recorded = np.where(rng.random(1500) < 0.9, true, rng.integers(0, n_levels, 1500))
    X = pd.DataFrame({"k": recorded, "true": np.where(np.arange(1500) < 600, true, np.nan)})
    y = rng.normal(true)
    model = sm.CorrectedScoreRegressor(error_variance={"k": sm.Validation("true")})
    assert answer(model.fit(X, y), "category").startswith(expected)
    assert ("dtype 'category'" in str(model.decisions_)) == (expected == "A quantity")
    assert "k" in model.fit(X.astype("category"), y).misclassification_


@pytest.mark.parametrize("cls", [sm.LandweberFridmanClassifier, sm.ConditionalScoreClassifier])
def test_misclassification_alone_names_its_equation(cls):
    model = cls(outcome_error=sm.Misclassified(sensitivity=0.95, specificity=0.95)).fit(*square())
    assert model.summary().header[0].startswith("Ordinary score, weighted")
    assert "Solver" not in str(model.summary())
