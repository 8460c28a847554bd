"""Each choice that a score, SIMEX or the penalty makes from the data shows in ``decisions_``."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import sample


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
    assert answer(model, "be cut").startswith(expected)


@pytest.mark.parametrize(("n", "expected"), [(600, "No"), (25, "Yes")])
def test_a_penalised_fit_to_few_rows_shrinks_the_correlations(n, expected):
    model = sm.RegressionCalibrationClassifier(error_variance={"w": 0.1}, alpha=0.1)
    assert answer(model.fit(*sample(n)), "shrunk").startswith(expected)
