"""Landweber-Fridman for risk sets: curves, misclassification and the other kinds of error."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from statsmodels.duration.hazard_regression import PHReg

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.survival_designs import BEYOND_LINES, beyond_lines, cohort
from skmeasure._methods.cox.risk_estimates import CorrectedRisks
from skmeasure._methods.cox.risk_set_score import RiskSetEquation, SmallSets
from skmeasure._model.risk_sets import FollowUp, RiskSets
from skmeasure._solve.identifiability import identify


def worst_z(model, study):
    return (np.abs(model.coef_ - study.coef) / model.standard_errors_).max()


def estimate_of(model, study):
    """Return the problem that the model solves, and its solution."""
    table = model._read_table(study.X, None)
    problem = model._admit(model._input(table, model._spec(table), study.y))[0].problem
    return problem, model._method().fit(identify(problem, 1e-8, 100), model._control()).solution


@pytest.mark.parametrize("kind", BEYOND_LINES)
def test_the_default_is_consistent(kind):
    study = beyond_lines(kind, 12_000, 0)
    model = fit(sm.CoxRegressor, study)
    assert model.method_ == "landweber_fridman"
    assert worst_z(model, study) < 3.5
    bias = model.naive_estimates_ - study.coef
    assert bias @ np.linalg.solve(model.covariance_, bias) > 3.5**2


@pytest.mark.slow
@pytest.mark.parametrize("kind", BEYOND_LINES)
@pytest.mark.parametrize(("set_size", "n_cases"), [(2, 1), (6, 2)])
def test_it_is_consistent_in_small_sets(kind, set_size, n_cases):
    study = beyond_lines(kind, 60_000, 0, set_size, n_cases)
    assert worst_z(fit(sm.ConditionalLogit, study), study) < 3.5


def test_a_slight_error_gives_statsmodels_fit():
    study = beyond_lines("a square", 500, 0)
    generator = np.random.default_rng(0)
    X, y = study.X, study.y
    X["start"] = y.time * generator.random(500) * generator.integers(2, size=500)
    X["centre"] = generator.integers(3, size=500)
    model = sm.CoxRegressor(
        error_variance={"x": 1e-6}, quadratic=["x"], entry="start", baseline="centre"
    ).fit(X, y)
    terms = np.column_stack([X.x, X.z, X.x**2])
    reference = PHReg(y.time, terms, y.event, entry=X.start.to_numpy(), strata=X.centre.to_numpy())
    assert model.method_ == "landweber_fridman"
    np.testing.assert_allclose(model.coef_, reference.fit().params, atol=1e-4)
    naive = model.set_params(method="naive")
    np.testing.assert_allclose(model.standard_errors_, naive.fit(X, y).standard_errors_, 1e-3)


@pytest.mark.parametrize("kind", ["a spline", "a misclassified flag"])
@pytest.mark.parametrize("set_size", [None, 5])
def test_the_jacobian_and_the_influences_are_derivatives(kind, set_size):
    study = beyond_lines(kind, 1000, 1, set_size, 2)
    if not set_size:
        study.y["time"] = np.ceil(study.y.time * 20)
    cls = sm.ConditionalLogit if set_size else sm.CoxRegressor
    options = {"method": "landweber_fridman", "stabilize": False, "waive": ["ties"]}
    problem, solution = estimate_of(cls(**study.params, **options), study)
    coef, equation = solution.coef, solution.equation(problem)
    assert equation.small.cases.any() or not set_size
    _, jacobian, _ = equation.linearise(coef)
    steps = 1e-5 * np.eye(len(coef))
    differences = [equation.value(coef + step) - equation.value(coef - step) for step in steps]
    np.testing.assert_allclose(jacobian, np.transpose(differences) / 2e-5, atol=1e-5)

    # A row's influence is the derivative of the estimate in the logarithm of its weight.
    (block,) = problem.groups
    sets = problem.risk_sets
    for row in (*sets.cases[:2], *np.flatnonzero(~sets.events)[-2:]):
        weights = block.weights * np.where(np.arange(len(block)) == row, 1 + 1e-6, 1)
        moved = problem.with_groups(
            [replace(block, weights=weights)], risk_sets=replace(sets, weights=weights)
        )
        influence = solution.influence[1:, row]
        derivative = solution.response(moved) - solution.response(problem)
        # The weight also moves the grid's working density, which matters only to second order.
        typical = solution.influence[1:].std(axis=1)
        np.testing.assert_allclose(derivative[1:] / 1e-6 / typical, influence / typical, atol=0.02)


@pytest.mark.parametrize("n_cases", [1, 2])
def test_a_small_set_has_an_unbiased_score(n_cases):
    """Average over the choice of cases exactly, and over the errors by Gauss-Hermite quadrature."""
    study = cohort("normal", 100, 0)
    problem, _ = estimate_of(sm.CoxRegressor(**study.params, method="conditional_score"), study)
    coef, x, z = np.array([0, 0.8, 0.5]), np.array([-1, 0.2, 1.5]), np.array([0.3, -0.6, 0])
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    errors = np.stack(np.meshgrid(*[nodes] * 3), axis=-1).reshape(-1, 3)
    probabilities = np.prod(np.meshgrid(*[weights / weights.sum()] * 3), axis=0).ravel()
    (template,) = problem.groups
    readings = (x + errors * template.error[0, 0, 0] ** 0.5).ravel()
    n = len(readings)
    follow_up = FollowUp(np.zeros(n), np.ones(n), np.arange(n) // 3, np.arange(n // 3), True)
    scores = []
    for cases in map(list, combinations(range(3), n_cases)):
        y = np.tile(np.isin(range(3), cases), n // 3)
        sets = RiskSets.of(follow_up, y, np.repeat(probabilities, 3))
        block = replace(
            template[np.zeros(n, int)],
            y=1.0 * y,
            rows=np.arange(n),
            weights=sets.weights,
            readings=readings[None],
            factors=np.array([np.ones(n), np.ones(n), np.tile(z, n // 3)]),
        )
        small = SmallSets(np.ones(len(sets.cases), bool), problem.model.function_of == 0)
        in_sets = problem.with_groups([block], risk_sets=sets)
        odds = np.exp(coef[1:] @ [x, z])[cases].prod()
        scores.append(odds * RiskSetEquation(CorrectedRisks, small, in_sets).value(coef))
    assert np.abs(scores).max() > 0.1
    np.testing.assert_allclose(np.sum(scores, axis=0), 0, atol=1e-8)


def test_a_bootstrap_keeps_to_the_chosen_method():
    study = beyond_lines("a flag alone", 600, 0)
    model = fit(sm.CoxRegressor, study)
    result = sm.bootstrap(model, study.X, study.y, n_resamples=40, random_state=0)
    # An SD from 40 resamples is within 35% of its mean, at three standard errors.
    np.testing.assert_allclose(result.standard_errors, model.standard_errors_, rtol=0.35)
    curves = model.predict_survival_function(study.X[:50], return_array=True)
    assert (np.diff(curves) <= 0).all()
