"""The distribution of X: its number of components, and a variance that differs by row."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from scipy.special import expit
from sklearn.metrics import log_loss

import skmeasure as sm
from benchmarks.common.designs import unequal_spread
from benchmarks.common.harness import fit
from skmeasure._input.table import read_table
from skmeasure._methods import Likelihood
from skmeasure._solve.identifiability import identify

from ..support import answers, sample, z_scores

LF = sm.LandweberFridmanClassifier
MIXTURE = "Do they need a mixture of normals?"
VARIANCE = "Does their variance depend on exact columns?"


@pytest.mark.parametrize("shape", ["normal", "skewed"])
@pytest.mark.parametrize("by", ["group", "age"])
def test_the_likelihood_finds_no_false_interaction(shape, by):
    study = unequal_spread(20_000, 0, shape, by)
    assert z_scores(fit(sm.LikelihoodClassifier, study), study.coef).max() < 3.5


@pytest.mark.parametrize("cls", [LF, sm.LikelihoodClassifier, sm.WeightedCorrectedScoreClassifier])
def test_predictions_are_calibrated_within_groups(cls):
    study, new = unequal_spread(20_000, 0, "normal"), unequal_spread(100_000, 1, "normal")
    study.params["interactions"] = None
    ours, naive = (fit(c, study).predict_proba(new.X)[:, 1] for c in (cls, sm.NaiveClassifier))
    assert log_loss(new.y, ours) < log_loss(new.y, naive)
    for group in (0, 1):
        rows = (new.X.z == group) & (new.X.x > 1)
        # The observed rate has an SE of 0.007 or less, and the fitted one about as much.
        assert ours[rows].mean() == pytest.approx(new.y[rows].mean(), abs=3.5 * 0.01)


def test_the_density_has_each_groups_own_variance():
    study = unequal_spread(20_000, 0, "skewed")
    model, grid = fit(LF, study), np.linspace(-12, 20, 2000)
    for group, rows in study.X.groupby("z"):
        density = model.true_density(rows, "x", grid)
        variance = integrate.trapezoid(density * (grid - rows.x.mean()) ** 2, grid)
        assert variance == pytest.approx(1.6**2 if group else 0.4**2, rel=0.2)


def test_a_constant_variance_is_left_constant():
    """Each sample has a probability of 0.014 to show a trend, so four in 40 have one of 0.002."""
    fits = (LF(error_variance={"w": 0.25}).fit(*sample(seed=seed)) for seed in range(40))
    assert sum(answers(model)[VARIANCE] != "No" for model in fits) < 4


@pytest.mark.parametrize(("shape", "answer"), [("normal", "No"), ("skewed", "Yes")])
def test_the_mixture_and_the_variance_function_are_decisions(shape, answer):
    decided = answers(fit(sm.LikelihoodClassifier, unequal_spread(4000, 0, shape)))
    assert decided[MIXTURE].startswith(answer)
    assert decided[VARIANCE] == "Yes, on 'z'"


def test_a_stated_number_of_components_is_no_decision():
    model = sm.LikelihoodClassifier(error_variance={"w": 0.25}, n_components=2).fit(*sample())
    assert MIXTURE not in answers(model)


@pytest.mark.parametrize(("modes", "answer"), [([-1, 1], "Yes"), ([-2, 0, 2], "No")])
def test_counts_get_a_third_component(modes, answer):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice(modes, 1000), 0.3)
    model = sm.LikelihoodRegressor(error_variance=0.04, family="poisson")
    model.fit(rng.normal(x, 0.2)[:, None], rng.poisson(np.exp(0.3 * x)))
    assert answers(model)["Is a third component added for a count outcome?"].startswith(answer)
    assert model.n_components_ == 3


def test_the_likelihoods_gradient_with_a_spread_two_variables_and_berkson_error():
    rng, n = np.random.default_rng(0), 1500
    z, setting = rng.standard_normal((2, n))
    x = np.exp([[0.4], [-0.3]] * z) * (rng.chisquare(3, (2, n)) - 3) / 2.4
    X = pd.DataFrame(np.vstack([rng.normal(x, 0.4), setting, z]).T)
    y = rng.random(n) < expit(x[0] - 0.5 * x[1] + 0.3 * setting)
    model = sm.LikelihoodClassifier(error_variance=[0.16, 0.16, sm.Berkson(0.1), 0], quadratic=[0])
    table = read_table(X)
    identified = identify(model._study(table, model._spec(table), y)[0].problem, 1e-8, 50)
    objective = Likelihood(2)._objective(
        identified.problem, np.zeros((0, 0)), identified.ordinary.start
    )
    assert objective.start.scale_slopes.size
    point = objective.start.flat()
    differences = [
        (objective.evaluate(point + step)[0] - objective.evaluate(point - step)[0]) / 2e-5
        for step in 1e-5 * np.eye(len(point))
    ]
    np.testing.assert_allclose(objective.evaluate(point)[1], differences, atol=2e-5)
