"""Every way of stating the error, in every estimator."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import CURVED, assert_same_fit, estimates, sample, z_scores


def test_the_plain_forms_agree(estimator):
    X, y = sample()
    labelled = pd.DataFrame(np.diag([0, 0.25]), ["z", "w"], ["z", "w"])
    first, *others = (
        estimator(error_variance=error).fit(X, y)
        for error in (
            {"w": 0.25},
            {0: np.float32(0.25), "z": 0},
            [0.25, 0],
            np.diag([0.25, 0]),
            pd.Series({"z": 0, "w": 0.25}),
            labelled,
            sm.ScaledError({"w": 0.5}, 0.5),
        )
    )
    for other in others:
        assert_same_fit(first, other, 1e-9)
    per_row = estimator(error_variance={"w": sm.PerRow("v")}).fit(X.assign(v=0.25), y)
    assert_same_fit(first, per_row, 1e-9)
    reliability = estimator(error_variance={"w": sm.Reliability(1 - 0.25 / X.w.var(ddof=0))})
    np.testing.assert_allclose(estimates(reliability.fit(X, y)), estimates(first), atol=1e-7)


@pytest.mark.parametrize("route", designs.ROUTES)
def test_each_route_recovers_the_model(consistent, route):
    study = designs.stated_by(route, 12_000, 3)
    if consistent not in CURVED:
        study.params["quadratic"] = False
        assert_same_fit(fit(consistent, study), fit(sm.LandweberFridmanClassifier, study))
    else:
        assert z_scores(fit(consistent, study), study.coef).max() < 3.5


def test_unbalanced_replicates_give_each_row_its_own_variance(consistent):
    rng, n = np.random.default_rng(0), 20_000
    x, counts = rng.standard_normal(n), rng.integers(1, 4, n)
    y = rng.random(n) < expit(x)
    readings = np.where(
        np.arange(3) < counts[:, None], x[:, None] + rng.standard_normal((n, 3)), np.nan
    )
    model = consistent(error_variance={"x": sm.Replicates([0, 1, 2])}).fit(readings, y)
    assert model.term_names_ == ["x"]
    assert z_scores(model, [0, 1]).max() < 3.5
    assert model.error_variance_["x"] == pytest.approx(np.mean(1 / counts), rel=0.04)
    once, thrice = model.predict_proba([[2, np.nan, np.nan], [2, 2, 2]])[:, 1]
    exact = model.predict_proba_exact([[2.0]])[0, 1]
    assert 0.5 < once < thrice < exact == model.predict_proba_exact([[2, 2, np.nan]])[0, 1]


def correlated_readings(n=20_000):
    rng, covariance = np.random.default_rng(0), np.array([[0.5, 0.4], [0.4, 0.5]])
    x = rng.standard_normal((n, 2))
    first, second = x + rng.multivariate_normal([0, 0], covariance, (2, n))
    return first, second, rng.random(n) < expit(x[:, 0]), covariance


def test_correlated_errors(consistent):
    readings, _, y, covariance = correlated_readings()
    assert z_scores(consistent(error_variance=covariance).fit(readings, y), [0, 1, 0]).max() < 3.5
    assert consistent(error_variance=0.5).fit(readings, y).coef_[0, 1] < -0.3


def test_readings_on_the_same_occasions_give_the_error_covariance():
    first, second, y, _ = correlated_readings()
    second[5000:, 0], second[:2000, 1], second[9000:, 1] = np.nan, np.nan, np.nan
    X, model = np.hstack([first, second]), sm.LandweberFridmanClassifier()
    # Otherwise the first column of each is the one from which the others drift.
    replicates = partial(sm.Replicates, exchangeable=True)
    model.set_params(error_variance={"a": replicates([0, 2]), "b": replicates([1, 3])})
    paired = estimates(model.fit(X, y))
    assert z_scores(model, [0, 1, 0]).max() < 3.5
    error = {"a": replicates([0, 2], "xy"), "b": replicates([3, 1], "yx")}
    np.testing.assert_allclose(
        model.set_params(error_variance=error).fit(X, y).coef_[0], paired[1:]
    )
    error["b"] = sm.Replicates([1, 3], "uv")
    assert z_scores(model.fit(X, y), [0, 1, 0])[2] > 3.5


def test_the_statements_mix_in_one_dict(correcting):
    rng, n = np.random.default_rng(0), 4000
    x = rng.standard_normal((5, n))
    y = rng.random(n) < expit(0.4 * x.sum(axis=0))
    variance = np.where(np.arange(n) % 4, rng.uniform(0, 0.4, n), 0)
    noisy = x + np.sqrt([variance, *[np.full(n, 0.2)] * 4]) * rng.standard_normal((5, n))
    X = pd.DataFrame(noisy.T, columns=list("abcde")).assign(
        v=variance,
        b2=x[1] + np.sqrt(0.2) * rng.standard_normal(n),
        c=3 + 2 * noisy[2],
        truth=np.where(np.arange(n) < 300, x[2], np.nan),
    )
    error = {
        "a": sm.PerRow("v"),
        "b": sm.Replicates(["b", "b2"]),
        "c": sm.Validation("truth"),
        "d": sm.Reliability(1 / 1.2),
        "e": 0.2,
    }
    model = correcting(error_variance=error).fit(X, y)
    assert model.term_names_ == list("abcde")
    assert z_scores(model, [0, 0.4, 0.4, 0.4, 0.4, 0.4]).max() < 3.5
    true_values = pd.DataFrame(x.T, columns=list("abcde"))[list("edcba")]
    expected = expit(estimates(model) @ np.vstack([np.ones(n), x]))
    np.testing.assert_allclose(model.predict_proba_exact(true_values)[:, 1], expected)


def test_a_row_without_error_is_predicted_exactly(correcting):
    X, y = sample()
    X["v"] = np.tile([0, 0.4], len(y) // 2)
    model = correcting(error_variance={"w": sm.PerRow("v")}).fit(X, y)
    gap = np.abs(model.predict_proba(X) - model.predict_proba_exact(X))[:, 1]
    assert gap[::2].max() < 1e-9
    assert gap[1::2].max() > 0.02


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sm.Reliability(0), r"\(0, 1\]"),
        (lambda: sm.Reliability(80), r"\(0, 1\]"),
        (lambda: sm.Replicates("w"), "two or more"),
        (lambda: sm.Replicates(["w", "w"]), "different"),
        (lambda: sm.Replicates(["a", "b"], [1]), "occasion"),
        (lambda: sm.Berkson(-1), "zero or more"),
    ],
)
def test_statements_check_themselves(make, message):
    with pytest.raises(ValueError, match=message):
        make()
