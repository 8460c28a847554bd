"""Readings that contradict the error model are refused, and similar valid ones are fitted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import skmeasure as sm
from benchmarks.common import designs

from ..support import z_scores
from .support import LF, mended, refused, run_line

REPLICATED = {"w": sm.Replicates(["a", "b"])}


def two_readings(n=20_000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    X = pd.DataFrame(rng.normal(x, 0.55, (2, n)).T, columns=["a", "b"])
    return X, rng.logistic(size=n) < x - 1, x


@pytest.mark.parametrize("digits", [1, 8])
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_copied_readings(share, digits):
    X, y, _ = two_readings()
    X = X.round(digits)
    copied = X.assign(b=X.b.mask(X.index < share * len(y), X.a))
    model = mended("copied", LF(error_variance=REPLICATED), copied, y, "'b' equals 'a'")
    assert z_scores(model, [-1, 1]).max() < 3.5


@pytest.mark.parametrize("step", [0.1, 0.5, 1])
def test_rounded_readings_fit(step):
    X, y, _ = two_readings()
    model = LF(error_variance=REPLICATED).fit((X / step).round() * step, y)
    assert z_scores(model, [-1, 1]).max() < 3.5


def test_rows_kept_by_their_true_value_fit():
    X, y, x = two_readings()
    assert z_scores(LF(error_variance=0.3).fit(X[["a"]][x > 0], y[x > 0]), [-1, 1]).max() < 3.5


@pytest.mark.parametrize(("scale", "says"), [(1.25, r"1\.2\d times"), (2.2, r"2\.\d\d times")])
def test_replicates_on_another_scale(scale, says):
    X, y, _ = two_readings()
    X["b"] *= scale
    model = mended("rescaled", LF(error_variance=REPLICATED), X, y, says)
    assert z_scores(model, [-1, 1]).max() < 3.5


@pytest.mark.parametrize("zeros", [0, 0.3])
def test_replicates_with_multiplicative_error(zeros):
    X, _, x = two_readings(5000)
    is_exposed = np.arange(len(x)) >= zeros * len(x)
    y = np.random.default_rng(1).logistic(size=len(x)) < is_exposed * np.exp(x) - 1
    X = np.exp(X).mul(is_exposed, axis=0)
    model = mended("growing", LF(error_variance=REPLICATED), X, y, "multiplicative")
    assert z_scores(model, [-1, 1]).max() < 3.5


def test_the_log_scale_is_not_offered_where_it_would_be_refused_too():
    X, _, x = two_readings(5000)
    rng = np.random.default_rng(1)
    X[:] = np.exp(x[:, None] / 2 + 0.3 * np.exp(x[:, None] / 2) * rng.normal(size=X.shape))
    y = np.column_stack([rng.exponential(np.exp(-x)), np.ones(len(x))])
    model = sm.CoxRegressor(error_variance=REPLICATED, quadratic=True, waive="wild")
    error = refused("growing", model, X, y)
    assert not error.mend
    assert "log" not in str(error)


def test_many_replicates_are_allowed_for():
    """Some of the 780 pairs of columns differ in spread, at the level of a single test."""
    model = sm.CorrectedScoreRegressor(error_variance={"x": sm.Replicates(range(40))})
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=200)
        assert model.fit(rng.normal(x[:, None], 1, (200, 40)), rng.normal(x, 0.3)).converged_


def test_exams_whose_variances_differ_by_a_little_are_replicates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    X = rng.normal(x[:, None], 0.55, (20_000, 3)) * np.sqrt([1, 1.07, 1.15])
    model = sm.CorrectedScoreRegressor(error_variance={"x": sm.Replicates([0, 1, 2])})
    # The slope is per unit of the exams' mean scale.
    assert model.fit(X, rng.normal(x)).coef_[0] == pytest.approx(1 / 1.036, abs=0.03)


def test_skewed_replicates():
    X, y, x = two_readings()
    X[:] = x[:, None] + 0.7 * np.random.default_rng(1).exponential(size=X.shape)
    refused("growing", LF(error_variance=REPLICATED, quadratic=True), X, y, "skewed")


def test_true_values_filled_from_the_reading():
    X, y, x = two_readings()
    X["b"] = np.where(X.index < 2000, x, X.a)
    model = mended("copied", LF(error_variance={"a": sm.Validation("b")}), X, y, "has no gaps")
    assert z_scores(model, [-1, 1]).max() < 3.5


@pytest.mark.parametrize(
    ("check", "change"),
    [
        ("copied", {"b": lambda X: X.a}),
        ("copied", {"b": lambda X: X.b.mask(X.index % 2 == 0, X.a)}),
        ("rescaled", {"b": lambda X: 1.5 * X.b}),
        (
            "growing",
            {"x": lambda X: X.x + np.exp(X.a.fillna(0).clip(upper=3) / 2) * np.cos(X.index)},
        ),
    ],
)
def test_references_get_the_same_checks(check, change):
    study = designs.substudy("reference", 8000, 0, size=3000)
    refused(check, LF(**study.params), study.X.assign(**change), study.y)


def test_another_sample_that_was_chosen_by_its_reading():
    X, y, x = two_readings()
    other = X.assign(true=x)[:3000].query("a > 0")
    model = LF(error_variance={"a": sm.Validation("true", data=other)})
    error = refused("cut_off", model, X[["a"]][3000:], y[3000:], "In data")
    model = run_line(error, model=model)["model"].fit(X[["a"]][3000:], y[3000:])
    assert z_scores(model, [-1, 1]).max() < 3.5


def test_a_small_error_that_grows_with_the_value_is_fitted_as_multiplicative():
    generator = np.random.default_rng(0)
    x = np.exp(generator.normal(4.9, 0.14, 3000))
    X = pd.DataFrame(x[:, None] * np.exp(generator.normal(0, 0.08, (3000, 2))), columns=["a", "b"])
    times = generator.exponential(np.exp(-0.04 * (x - 135)))
    y = np.c_[np.minimum(times, 1), times < 1]
    replicates = sm.Replicates(["a", "b"])
    model = sm.CoxRegressor(error_variance={"sbp": replicates}, quadratic=["sbp"]).fit(X, y)
    stated = clone(model).set_params(error_variance={"sbp": sm.Multiplicative(replicates)})
    np.testing.assert_allclose(model.coef_, stated.fit(X, y).coef_)
    assert "fitted as Multiplicative. To change that, pass waive=['growing']" in str(
        model.summary()
    )
    resampled = [sm.bootstrap(m, X, y, n_resamples=2, random_state=0) for m in (model, stated)]
    np.testing.assert_allclose(*(result.standard_errors for result in resampled))
