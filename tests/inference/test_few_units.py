"""Small groups and few clusters get honest intervals, or a refusal."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels

import skmeasure as sm
from benchmarks.accuracy.small_samples import null_z_scores, small_groups

from ..support import method_of

CROSSED = {"error_variance": {"w": 0.25}, "interactions": [("w", "g")]}


def small_group(seed, size):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=500)
    y = rng.logistic(size=500) < 0.5 * x
    return pd.DataFrame({"w": x + 0.5 * rng.normal(size=500), "g": np.arange(500) < size}), y


@pytest.mark.parametrize(("seed", "size"), [(7, 12), (143, 8), (54, 12), (27, 8), (75, 8)])
def test_a_null_interaction_in_a_small_group(estimator, seed, size):
    """In each of these samples, some equation has a root with a z-score beyond 5."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = estimator(**CROSSED).fit(*small_group(seed, size))
        except sm.NoSolutionError as error:
            refusal = str(error)
        else:
            refusal = None
    if refusal:
        assert "interactions with rare categories" in refusal
    else:
        lower, upper = model.conf_int()[-1]
        assert lower < 0 < upper


@pytest.mark.slow
def test_no_true_null_lies_far_out(consistent):
    found = [null_z_scores(method_of(consistent).label, seed) for seed in range(40)]
    solved = [z for z in found if z is not None]
    assert len(solved) >= 20
    assert np.concatenate(solved).max() < 5


def test_a_collapsed_sandwich_is_raised_towards_the_model_based_variance():
    X, y = small_group(75, 8)
    design = statsmodels.add_constant(X.assign(both=X.w * X.g).astype(float))
    plain, robust = (
        statsmodels.Logit(y, design).fit(disp=0, cov_type=kind).bse.iloc[-1]
        for kind in ("nonrobust", "HC0")
    )
    assert robust < 0.3 * plain
    ours = sm.NaiveClassifier(**CROSSED).fit(X, y).standard_errors_[-1]
    assert ours == pytest.approx(np.sqrt(plain**2 - robust**2), rel=0.02)


def test_a_likelihood_that_runs_away_in_a_small_group_is_refused():
    study = small_groups(4702)
    with pytest.raises(sm.NoSolutionError, match=r"'x:g\[rare\]' separates"):
        sm.LikelihoodClassifier(**study.params, stabilize=False).fit(study.X, study.y)


def summed_counts(n_areas):
    """The expected table for a rate ratio of e^0.3, sensitivity 0.9 and specificity 0.95."""
    people = 1e5 * np.array([[0.6 * 0.95, 0.4 * 0.1], [0.6 * 0.05, 0.4 * 0.9]])
    events = np.round(people @ (0.06 * np.exp([0, 0.3])))
    X = pd.DataFrame({"w": [0, 1] * n_areas, "o": np.tile(np.log(people.sum(axis=1)), n_areas)})
    if n_areas > 1:
        X["area"] = pd.Categorical(np.repeat(range(n_areas), 2))
    return X, np.tile(events, n_areas), people


@pytest.mark.parametrize("n_areas", [1, 4])
def test_summed_counts_are_corrected_and_get_the_poisson_standard_error(n_areas):
    X, y, people = summed_counts(n_areas)
    error = {"w": sm.Misclassified(sensitivity=0.9, specificity=0.95)}
    settings = {"error_variance": error, "family": "poisson", "offset": "o"}
    model = sm.CorrectedScoreRegressor(**settings).fit(X, y)
    # The matrix method gives the true rates, and the delta method the variance of their log ratio.
    inverse = np.linalg.inv(people)
    gradient = ([-1, 1] / (inverse @ y[:2])) @ inverse
    assert model.coef_[0] == pytest.approx(0.3, abs=1e-3)
    expected = np.sqrt(gradient**2 @ y[:2] / n_areas)
    assert model.standard_errors_[1] == pytest.approx(expected, rel=0.01)
    naive = sm.NaiveRegressor(**settings).fit(X, y)
    assert naive.standard_errors_[1] == pytest.approx(np.sqrt(np.sum(1 / y[:2]) / n_areas))
    with pytest.raises(ValueError, match=r"summed counts.*Use CorrectedScoreRegressor"):
        sm.LikelihoodRegressor(**settings).fit(X, y)


def test_three_counts_on_a_line_keep_the_variance_of_their_noisy_column():
    X = np.array([[-1.0], [0.0], [1.0]])
    y = np.array([500, 1000, 2000])
    model = sm.CorrectedScoreRegressor(error_variance=0.004, family="poisson").fit(X, y)
    design = statsmodels.add_constant(X)
    slopes = np.linalg.solve(design.T * y @ design, design.T)[1]
    variances = y + y**2 * np.log(2) ** 2 * 0.004
    assert model.standard_errors_[1] == pytest.approx(np.sqrt(slopes**2 @ variances), rel=0.03)
