"""Each family's derivatives and moments are those of its likelihood."""

import numpy as np
import pytest

from skmeasure._model.binomial import LINKS
from skmeasure._model.gaussian import Gaussian
from skmeasure._model.poisson import Poisson

QUANTITIES = [Gaussian().with_log_dispersion(-0.5), Poisson()]


@pytest.mark.parametrize("family", [*LINKS.values(), *QUANTITIES], ids=lambda family: family.name)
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


@pytest.mark.parametrize("family", QUANTITIES, ids=lambda family: family.name)
@pytest.mark.parametrize("y", [[0, 5], [0, 60], [2000, 9000]])
def test_a_grids_outcomes_have_the_distributions_moments(family, y):
    means = np.linspace(y[0] + 0.1, y[1], 9)
    axis = family.support(np.array(y, float)).axis
    probabilities = family.tabulated(axis, means if family.is_least_squares else np.log(means))[0]
    variance, third, _ = family.cumulants(means)
    gaps = (axis.nodes[:, None] - means) / np.sqrt(variance)
    for power, expected in enumerate([0, 1, third / variance**1.5], 1):
        np.testing.assert_allclose(np.sum(probabilities * gaps**power, axis=0), expected, atol=2e-3)
