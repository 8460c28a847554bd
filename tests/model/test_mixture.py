"""The normal mixture's density, against SciPy's."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from skmeasure._numerics.mixture import NormalMixture, univariate_scores


@pytest.mark.parametrize("n_readings", [1, 3])
def test_the_density_of_noisy_linear_readings(n_readings):
    rng = np.random.default_rng(0)
    logits, means, roots = rng.normal(size=(3, 4))
    loadings = rng.normal(size=(n_readings, 1))
    noise = 0.3 * np.eye(n_readings)
    values = rng.normal(size=(n_readings, 20))
    mixture = NormalMixture.univariate(np.array([logits, means, roots]), min_sd=0.1)
    densities = [
        stats.multivariate_normal(
            mean * loadings[:, 0], variance * loadings @ loadings.T + noise
        ).pdf(values.T)
        for mean, variance in zip(means, roots**2 + 0.01, strict=True)
    ]
    expected = np.log(special.softmax(logits) @ densities) + n_readings / 2 * np.log(2 * np.pi)
    np.testing.assert_allclose(mixture.transformed(loadings, noise).log_density(values), expected)


def test_the_scores_of_a_mixture_seen_through_noise_are_its_derivatives():
    rng = np.random.default_rng(0)
    table, values = rng.normal(size=(3, 2)), rng.normal(size=(2, 5))
    loadings, noise = np.array([0.8, 1.0]), np.diag([0.3, 0.0])

    def log_densities(point):
        mixture = NormalMixture.univariate(point.reshape(3, 2), 0.1)
        return mixture.transformed(loadings[:, None], noise).log_density(values)

    expected = optimize.approx_fprime(table.ravel(), log_densities).T
    scores = univariate_scores(table, 0.1, values, loadings, noise)
    np.testing.assert_allclose(scores.reshape(6, 5), expected, atol=1e-4)
