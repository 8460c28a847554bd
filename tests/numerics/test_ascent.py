import numpy as np
import pytest

from skmeasure._numerics.ascent import positive_inverse


@pytest.mark.parametrize("size", [3, 30])
@pytest.mark.parametrize(("least_eigenvalue", "taken_as"), [(0.5, 0.5), (0.01, 0.1), (-2, 2)])
def test_only_small_or_negative_eigenvalues_are_changed(size, least_eigenvalue, taken_as):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size))).Q
    others = np.arange(1.0, size)
    matrix = axes * np.append(least_eigenvalue, others) @ axes.T
    expected = axes / np.append(taken_as, others) @ axes.T
    np.testing.assert_allclose(positive_inverse(matrix, 0.1), expected, atol=1e-10)
