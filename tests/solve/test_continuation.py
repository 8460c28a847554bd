"""Following a root up from zero error."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import skmeasure as sm

from ..support import estimates, sample

ERROR = {"w": 0.25}


@pytest.mark.slow
@pytest.mark.parametrize(
    "cls", [sm.ConditionalScoreClassifier, sm.WeightedCorrectedScoreClassifier]
)
def test_small_samples_give_the_continued_root_or_none(cls):
    """Against each equation written out, and followed in 200 small steps."""

    def equation(coef, w, y, variance):
        sign = 2 * y - 1
        shifted = w + sign / 2 * variance * coef[1]
        if cls is sm.ConditionalScoreClassifier:
            weight = y - expit(coef[0] + coef[1] * shifted)
        else:
            weight = sign * np.exp(
                -sign / 2 * (coef[0] + coef[1] * w) - variance * coef[1] ** 2 / 8
            )
        return np.array([weight.sum(), weight @ shifted])

    def followed(w, y):
        coef = np.zeros(2)
        for variance in np.repeat(np.linspace(0, 1, 201), 4):
            value = equation(coef, w, y, variance)
            slopes = [(equation(coef + h, w, y, variance) - value) / 1e-6 for h in 1e-6 * np.eye(2)]
            if np.linalg.det(slopes) <= 0 or abs(coef[1]) > 30:
                return None
            coef = coef - np.linalg.solve(np.transpose(slopes), value)
        return coef

    outcomes = set()
    for seed in range(30):
        X, y = sample(100, seed, variance=1)
        expected, model = followed(X.w.to_numpy(), y), cls(error_variance=1, stabilize=False)
        outcomes.add(expected is None)
        if expected is None:
            with pytest.raises(sm.NoSolutionError, match="% of"):
                model.fit(X[["w"]], y)
        else:
            np.testing.assert_allclose(estimates(model.fit(X[["w"]], y)), expected, atol=1e-4)
    assert outcomes == {True, False}


def test_running_out_of_iterations(estimator):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = estimator(error_variance=ERROR, max_iter=1).fit(*sample())
    assert not model.converged_
    assert str(model.summary()).startswith("Not converged")
