"""An axis's error matrix, its quadrature and its interpolation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skmeasure._methods.landweber import operators
from skmeasure._numerics.lattice import Axis, NodeWeights, chebyshev_stencil, interpolate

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
    chunk = NodeWeights.of([], np.ones(len(values))), axis.stencil(values + 0.1)
    assert len(axis) < 40
    (interpolated,) = interpolate(axis.nodes[None, :, None] ** 5, [chunk])
    np.testing.assert_allclose(interpolated, (values + 0.1) ** 5, rtol=1e-8)


@pytest.mark.parametrize("n_points", [3, 3000])
@pytest.mark.parametrize("last_step", [0.1, 0.4])
def test_values_from_several_grids_are_added(n_points, last_step):
    u, v, share = np.random.default_rng(0).uniform(-3, 3, (3, n_points))
    first, second, last = (Axis.even(ENDS, 0, step) for step in (0.3, 0.5, last_step))
    parts = (
        NodeWeights.of([first.stencil(u)], share),
        NodeWeights.of([second.stencil(u)], 1 - share),
    )
    table = np.outer(np.append(first.nodes**2, second.nodes**3), last.nodes**4)[..., None]
    (values,) = interpolate(table, [(NodeWeights.summed(parts), last.stencil(v))])
    np.testing.assert_allclose(values, (share * u**2 + (1 - share) * u**3) * v**4, atol=1e-9)


@pytest.mark.parametrize("values", [[2.0, 2.0], [0.0, 1.0, 0.0], np.linspace(-3, 3, 50)])
def test_a_stencil_gives_a_smooth_function(values):
    nodes, weights = chebyshev_stencil(np.array(values), 1.0)
    assert len(nodes) <= min(9, len(set(values)))
    np.testing.assert_allclose(np.sin(nodes) @ weights, np.sin(values), atol=3e-4)


def plain_iteration(probabilities, error, density, full, ts):
    """Take the steps one at a time, with dense matrices over the flattened nodes."""
    joint = probabilities * density
    expected = []
    for t in range(ts[-1] + 1):
        given_x = ((joint * full) @ error / (joint @ error)) @ error.T
        full = full - 0.6 * (probabilities * given_x).sum(axis=1, keepdims=True)
        if t in ts:
            expected.append((joint * full) @ error / (joint @ error))
    return np.array(expected)


@pytest.mark.parametrize("costs", [(0, 1, 1), (1, 0, 1), (1, 1, 0)])
def test_each_short_cut_is_the_plain_iteration(costs, monkeypatch):
    axis = Axis.even(ENDS, 0, 0.3)
    x, error = axis.nodes, axis.normal_kernel(0.3)
    probabilities = 1 / (1 + np.exp(np.outer([1, -1], x)))
    full = (np.array([[0], [1]]) - probabilities[1]) * np.array([x**0, x > 0])[:, None]
    grid, ts = operators.Operators(probabilities, [error], np.exp(-(x**2))), [0, 5, 300]
    expected = plain_iteration(probabilities, error, grid.density, full, ts)
    monkeypatch.setattr(operators.Operators, "_costs", lambda *_: costs)
    every_node = operators.Strides((1,), (1,))
    np.testing.assert_allclose(grid.scores(full, 0.6, every_node, ts), expected, atol=1e-6)


@pytest.mark.parametrize(("slope", "stride_in_x"), [(1, 2), (12, 1)])
def test_the_sums_skip_only_the_nodes_that_they_do_not_need(slope, stride_in_x):
    axis = Axis.even(ENDS, 3, 0.2)
    x, error = axis.nodes, axis.normal_kernel(0.25)
    probabilities = 1 / (1 + np.exp(np.outer([slope, -slope], x)))
    score = np.array([[0], [1]]) - probabilities[1]
    full = score * np.array([x**0, x])[:, None]
    grid = operators.Operators(probabilities, [error], np.exp(-(x**2) / 2))
    strides = grid.resolving(score, operators.Strides((2,), (2,)))
    assert strides == operators.Strides((stride_in_x,), (2,))
    expected = plain_iteration(probabilities, error, grid.density, full, [63])
    errors = grid.scores(full, 0.6, strides, [63]) - expected
    assert np.abs(errors[..., np.abs(x) < 3]).max() < 1e-3 * np.abs(expected).max()


@pytest.mark.parametrize("stride_in_y", [1, 2])
def test_a_precise_outcome_needs_only_a_band_of_the_true_values(stride_in_y, monkeypatch):
    axis = Axis.even(ENDS, 0, 0.04)
    x, error = axis.nodes, axis.normal_kernel(0.25)
    residuals = (np.arange(-1, 10, 0.15)[:, None] - x**2) / 0.25
    probabilities = np.exp(-np.minimum(residuals**2 / 2, 200))
    probabilities /= probabilities.sum(axis=0)
    full = residuals * np.array([x**0, x])[:, None]
    grid = operators.Operators(probabilities, [error], np.exp(-(x**2) / 2))
    assert any(isinstance(nodes, np.ndarray) for _, nodes in grid._bands)
    monkeypatch.setattr(operators.Operators, "_costs", lambda *_: (1, 0, 1))
    expected = plain_iteration(probabilities, error, grid.density, full, [63])
    errors = grid.scores(full, 0.6, operators.Strides((1,), (1,), stride_in_y), [63]) - expected
    joint = probabilities * grid.density @ error
    relative = np.sqrt(np.sum(joint * errors**2) / np.sum(joint * expected**2))
    assert relative < (1e-5 if stride_in_y == 1 else 1e-3)
