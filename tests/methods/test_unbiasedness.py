"""The test that decides: E[ψ | X = x] = 0 at the true coefficients, by quadrature."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import roots_hermitenorm

from skmeasure._methods.augmented_score import augmented_scores
from skmeasure._methods.calibration.scores import Calibration
from skmeasure._methods.conditional_score import SufficiencyScores
from skmeasure._methods.landweber.grid import Grid
from skmeasure._methods.landweber.grid_rows import GridRows
from skmeasure._methods.landweber.working_model import NormalModel
from skmeasure._methods.weighted_corrected_score import weighted_corrected_scores
from skmeasure._model.binomial import LINKS
from skmeasure._model.block import Block
from skmeasure._model.covariate_fit import fit_normal
from skmeasure._model.measurement_model import MeasurementModel
from skmeasure._model.model import Model
from skmeasure._model.penalty import Penalty
from skmeasure._model.problem import Problem
from skmeasure._numerics.basis import Basis
from skmeasure._numerics.quadrature import FixedRule

CORRELATED = [[0.3, 0.12], [0.12, 0.2]]
#: The basis, their coefficients and the error covariance.
CASES = {
    "linear": (Basis(1, 0, ()), [0.5, 1], [[0.3]]),
    "concave": (Basis(1, 1, ((0, 0),)), [0.5, 1, -0.3], [[0.3]]),
    "convex": (Basis(1, 1, ((0, 0),)), [-1, 0.7, 0.7], [[0.16]]),
    "two linear": (Basis(2, 0, ()), [0.2, 1, -0.6], CORRELATED),
    "square and linear": (Basis(2, 1, ((0, 0),)), [0.2, 1, -0.6, -0.3], CORRELATED),
    "saddle": (
        Basis(2, 2, ((0, 0), (1, 1), (0, 1))),
        [0.2, 0.8, -0.6, -0.3, 0.25, 0.2],
        CORRELATED,
    ),
}


def conditional_bias(method, case, link="logit"):
    basis, coef, error = CASES[case]
    coef, error, size = np.array(coef, float), np.array(error), basis.n_noisy
    model = Model(LINKS[link], basis, np.arange(len(coef)), MeasurementModel(np.zeros(size)))

    def block(sign, readings):
        n = readings.shape[1]
        ones = np.ones((len(coef), n))
        return Block(
            (1 + sign) / 2, np.arange(n), ones[0] / (2 * n), readings, error[None], ones, ones[:1]
        )

    training = 1.6 * np.random.default_rng(0).standard_normal((size, 400))
    scores = method(
        Problem(model, (block(-1.0, training), block(1.0, training)), Penalty.none(len(coef)))
    )
    nodes, weights = roots_hermitenorm(40 if size == 1 else 24)
    index = np.indices((len(nodes),) * size).reshape(size, -1)
    weights = (weights / weights.sum())[index].prod(axis=0)
    noise = np.linalg.cholesky(error) @ nodes[index][:, weights > 1e-12]
    truths, means = np.array([[-1.5, 0.1, 1.3], [0.4, -1.0, 1.1]])[:size], 0.0
    for sign in (-1.0, 1.0):
        rows = block(sign, (truths[:, :, None] + noise[:, None]).reshape(size, -1))
        values = scores(model.eta(coef, rows), rows).reshape(len(coef), 3, -1)
        probabilities = model.link.cdf(sign * coef @ basis.expected(truths))
        means += probabilities * (values @ weights[weights > 1e-12])
    return np.abs(means).max()


EXACT = {
    "WCS": lambda problem: weighted_corrected_scores,
    "augmented": lambda problem: partial(augmented_scores, FixedRule(24)),
    "closed form and conditional score": partial(SufficiencyScores, FixedRule(24)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", EXACT)
def test_consistent_scores_are_conditionally_unbiased(name, case):
    assert conditional_bias(EXACT[name], case) < 1e-6


def on_grid(t):
    def method(problem):
        def scores(eta, rows):
            rows = replace(rows, y=np.full(len(rows), rows.y))
            grid = Grid(problem.model, NormalModel.fitted(problem, 2), eta.basis.n_curved, rows)
            return GridRows([grid], rows.rows, np.ones((1, len(rows)))).scores(eta, 0.99, [t])[0]

        return scores

    return method


@pytest.mark.slow
@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("case", CASES)
def test_the_grid_is_unbiased_in_the_limit_of_t(case, link):
    assert conditional_bias(on_grid(300_000), case, link) < 2e-4
    if CASES[case][0].pairs:
        assert conditional_bias(on_grid(0), case, link) > 1e-2


def test_the_check_catches_an_approximate_method():
    assert (
        conditional_bias(lambda problem: Calibration(problem.model, fit_normal(problem)), "concave")
        > 1e-2
    )
