"""The normal mixture's density, against SciPy's."""

import numpy as np
import pytest
from scipy import special, stats

from skmeasure._numerics.mixture import NormalMixture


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
