"""An axis's error matrix, its quadrature and its interpolation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skmeasure._methods.landweber import operators
from skmeasure._numerics.lattice import Axis, chebyshev_stencil, interpolation_matrix

ENDS = np.array([-3.0, 3.0])


@given(st.floats(1e-4, 0.6), st.floats(-1, 1))
def test_an_error_of_any_size_keeps_its_mean_and_variance(sd, cut):
    axis = Axis.graded(ENDS, 1, lambda x: np.hypot(0.05, 0.05 * (x - cut)), np.array([cut]))
    error, inside = axis.normal_kernel(sd**2), axis.inside(sd)
    gaps = (axis.nodes - axis.nodes[:, None])[inside]
    np.testing.assert_allclose(error.sum(axis=1), 1, atol=1e-9)
    np.testing.assert_allclose((error[inside] * gaps).sum(axis=1), 0, atol=1e-3 * sd)
    np.testing.assert_allclose((error[inside] * gaps**2).sum(axis=1), sd**2, rtol=1e-2)


def test_an_integral_may_jump_at_a_cut():
    axis = Axis.graded(ENDS, 9, lambda x: 0.1 + 0 * x, np.array([0.33]))
    above = axis.weights @ (np.exp(-axis.nodes) * (axis.nodes > 0.33))
    assert above == pytest.approx(np.exp(-0.33) - np.exp(-12), rel=1e-5)


def test_a_far_value_adds_few_nodes_and_quintics_are_exact():
    values = np.append(np.linspace(-2, 2, 33), 1e4)
    axis = Axis.even(values, 1, 0.25)
    matrix = interpolation_matrix([axis.stencil(values + 0.1)])
    assert len(axis) < 40
    np.testing.assert_allclose(matrix @ axis.nodes**5, (values + 0.1) ** 5, rtol=1e-8)


@pytest.mark.parametrize("values", [[2.0, 2.0], [0.0, 1.0, 0.0], np.linspace(-3, 3, 50)])
def test_a_stencil_gives_a_smooth_function(values):
    nodes, weights = chebyshev_stencil(np.array(values), 1.0)
    assert len(nodes) <= min(9, len(set(values)))
    np.testing.assert_allclose(np.sin(nodes) @ weights, np.sin(values), atol=3e-4)


@pytest.mark.parametrize("costs", [(0, 1), (1, 0)])
def test_both_short_cuts_are_the_plain_iteration(costs, monkeypatch):
    axis = Axis.even(ENDS, 0, 0.3)
    x, error = axis.nodes, axis.normal_kernel(0.3)
    probabilities = 1 / (1 + np.exp(np.outer([1, -1], x)))
    full = (np.array([[0], [1]]) - probabilities[1]) * np.array([x**0, x > 0])[:, None]
    grid, ts = operators.Operators(probabilities, [error], np.exp(-(x**2))), [0, 5, 300]
    residual, expected = full, []
    for t in range(301):
        back = (probabilities * grid.average_over_readings(grid._posterior_mean(residual))).sum(
            axis=1, keepdims=True
        )
        residual = residual - 0.6 * back
        expected += [grid._posterior_mean(residual)] * (t in ts)
    monkeypatch.setattr(operators, "operation_counts", lambda *_: costs)
    np.testing.assert_allclose(grid.scores(full, 0.6, ts), expected, atol=1e-6)
