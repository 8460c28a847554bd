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


@pytest.mark.refits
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
        sm.LikelihoodClassifier(**study.params).fit(study.X, study.y)
