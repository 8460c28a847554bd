"""The core takes any family, and each family's derivatives are those of its likelihood."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels

from skmeasure._data.formula import StatedTerms
from skmeasure._data.readings import read_predictors
from skmeasure._data.sampling import read_outcome, read_sampling
from skmeasure._data.statement import Aside, resolve
from skmeasure._data.study import prepare
from skmeasure._data.table import read_table
from skmeasure._estimators.support import worth_modelling
from skmeasure._inference.fit import fit_study
from skmeasure._methods import Likelihood, Naive, RegressionCalibration, Simex
from skmeasure._model.binomial import LINKS
from skmeasure._solve.solution import Control

from .poisson import Poisson


def counts(n, variance):
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, n))
    X = pd.DataFrame({"w": rng.normal(x, np.sqrt(variance)), "z": z})
    return X, rng.poisson(np.exp(0.5 + 0.6 * x + 0.3 * z - 0.2 * x**2))


def fit_counts(method, X, y, variance, quadratic=("w",)):
    table, sampling = read_table(X), read_sampling(len(y))
    readings = read_predictors(
        table, resolve(table, {"w": variance}, StatedTerms(quadratic), Aside())
    )
    outcome = read_outcome(y, Poisson(), sampling.weights)
    study = prepare(readings, outcome, sampling, Poisson(), worth=worth_modelling(method))
    fit = fit_study(study, method, Control(500, 1e-8))
    return fit, fit.predict(readings)


@pytest.mark.parametrize("variance", [0, 1e-9])
@pytest.mark.parametrize("method", [Naive, RegressionCalibration, Simex, Likelihood])
def test_poisson_matches_statsmodels_at_zero_error(method, variance):
    X, y = counts(600, 0)
    fit, predictions = fit_counts(method(), X, y, variance)
    design = statsmodels.add_constant(X.assign(square=X.w**2))
    reference = statsmodels.Poisson(y, design).fit(disp=0, cov_type="HC0")
    np.testing.assert_allclose(fit.wald.estimates, reference.params, atol=1e-5)
    np.testing.assert_allclose(np.sqrt(fit.wald.variances), reference.bse, rtol=1e-3)
    np.testing.assert_allclose(predictions, reference.predict(), rtol=1e-4)


def test_the_likelihood_corrects_poisson_counts():
    fit, _ = fit_counts(Likelihood(), *counts(20_000, 0.3), 0.3)
    errors = np.sqrt(fit.wald.variances)
    assert (np.abs(fit.wald.estimates - [0.5, 0.6, 0.3, -0.2]) < 3.5 * errors).all()


def test_a_group_of_zero_counts_is_separated():
    X, y = counts(600, 0.3)
    X["none"] = (y == 0) & (X.index < 40)
    assert fit_counts(Simex(), X, y, 0.3)[0].separation.terms == ["none"]


@pytest.mark.parametrize("family", [*LINKS.values(), Poisson()], ids=lambda family: family.name)
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_derivatives(family, y):
    eta, step = np.linspace(-4, 4, 17), 1e-4
    low, middle, high = (family.log_likelihood(y, eta + s) for s in (-step, 0, step))
    score, curvature = (high - low) / (2 * step), (2 * middle - high - low) / step**2
    close = {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_allclose(family.expansion(y, eta), [middle, score, curvature], **close)
    np.testing.assert_allclose(family.score(y, eta), score, **close)
    np.testing.assert_allclose(family.curvature(y, eta, score), curvature, **close)
    np.testing.assert_allclose(
        family.likelihood(y, eta), np.exp(middle) * [score**0, score], **close
    )
