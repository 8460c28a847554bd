"""The checks that hold the error model against true values and references."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common.departure_designs import departure
from benchmarks.common.harness import fit

from ..support import z_scores
from .support import run_line

LF, LS = sm.LandweberFridmanClassifier, sm.CorrectedScoreRegressor


def refusal(model, X, y):
    with pytest.raises(sm.FailedCheckError) as raised:
        model.fit(X, y)
    return raised.value


def mended(model, X, y, error):
    """Run the line of the message as a user would, and fit again."""
    names = run_line(error, model=model, X=X.copy())
    return names["model"].fit(names["X"], y)


@pytest.mark.parametrize(("method", "family"), [(LF, "probit"), (LS, "gaussian")])
def test_a_curved_reading_is_refused_with_a_line_that_keeps_the_model(method, family):
    study = departure("curved reading", 6000, 0, size=1000, family=family)
    model = method(**study.params)
    error = refusal(model, study.X, study.y)
    assert error.check == "curved"
    assert z_scores(mended(model, study.X, study.y, error), study.coef).max() < 3.5


def test_a_curved_reading_does_not_matter_to_a_least_squares_line():
    study = departure("curved reading", 20_000, 0, size=3000, family="gaussian")
    model = LS(error_variance=study.params["error_variance"]).fit(study.X, study.y)
    assert z_scores(model, study.coef[:3]).max() < 3.5


def test_a_reading_that_is_curved_in_its_references_is_refused():
    rng, n = np.random.default_rng(0), 4000
    x = rng.normal(6, 1, n)
    X = pd.DataFrame(
        {"x": rng.normal(x, 0.4) ** 2, "a": rng.normal(x, 0.5), "b": rng.normal(x, 0.5)}
    )
    y = rng.normal(x)
    model = LS(error_variance={"x": sm.Reference(["a", "b"])}, quadratic=["x"], waive=["growing"])
    error = refusal(model, X, y)
    assert error.check == "curved"
    assert z_scores(mended(model, X, y, error), [0, 1, 0]).max() < 3.5


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_line_for_a_curved_reading_straightens_another_sample_too(sign):
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000)
    X = pd.DataFrame({"x": sign * np.expm1(sign * 0.3 * rng.normal(x, 0.4)), "true": x})
    y = rng.normal(x[2000:])
    error = sm.Validation("true", data=X[:2000].copy())
    model = LS(error_variance={"x": error}, quadratic=["x"])
    X = X[2000:][["x"]]
    assert z_scores(mended(model, X, y, refusal(model, X, y)), [0, 1, 0]).max() < 3.5


def scrambled_levels(seed, n=6000):
    """A count from 0 to 7 that is right in 70% of the rows, and otherwise any of those values."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 8, n)
    reading = np.where(rng.random(n) < 0.7, x, rng.integers(0, 8, n))
    X = pd.DataFrame({"x": reading}).assign(true=pd.Series(x[:1500]))
    return X, rng.logistic(size=n) < 0.8 * (x - 3.5)


def test_an_error_that_no_part_of_the_model_describes_is_refused():
    X, y = scrambled_levels(0)
    model = LF(error_variance={"x": sm.Validation("true")})
    error = refusal(model, X, y)
    assert error.check == "two_phase"
    assert z_scores(mended(model, X, y, error), [-2.8, 0.8]).max() < 3.5
    model.set_params(waive=["two_phase"])
    assert z_scores(model.fit(X, y), [-2.8, 0.8]).max() > 3.5


@pytest.mark.parametrize("kind", ["simple validation", "mild recall bias, a category"])
def test_a_right_error_model_agrees_with_two_phases_in_any_design(kind):
    study = departure(kind, 3000, 0)
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 4, 3000)
    study.fit_params = {"sample_weight": weights, "clusters": np.arange(3000) // 10}
    assert z_scores(fit(LF, study), study.coef).max() < 3.5


def weights_table():
    rng = np.random.default_rng(0)
    true = rng.normal(70, 12, 300)
    X = pd.DataFrame({"reported": rng.normal(true, 2)}).assign(measured=pd.Series(true[:150]))
    return X, rng.normal(0.1 * true)


@pytest.mark.parametrize("rows", [[11], [11, 40]])
@pytest.mark.parametrize("is_external", [False, True])
def test_swapped_true_values_are_named(rows, is_external):
    X, y = weights_table()
    X.loc[rows, "measured"] = 135
    data = X[:150].copy() if is_external else None
    model = LS(error_variance={"reported": sm.Validation("measured", data=data)})
    X = X[["reported"]] if is_external else X
    error = refusal(model, X, y)
    assert error.check == "stray"
    assert f"counting from 0: {rows}" in str(error)
    assert mended(model, X, y, error).reliability_["reported"] > 0.96


def test_a_swapped_true_value_in_another_sample_is_mended_behind_a_pipeline():
    X, y = weights_table()
    X.loc[11, "measured"] = 135
    error = {"reported": sm.Validation("measured", data=X[:150].copy())}
    model, X = sm.make_pipeline(StandardScaler(), LS(error_variance=error)), X[["reported"]]
    assert mended(model, X, y, refusal(model, X, y))[-1].reliability_["reported"] > 0.96


def test_a_slip_in_a_reading_is_part_of_the_error():
    X, y = weights_table()
    X.loc[11, "reported"] += 40
    assert LS(error_variance={"reported": sm.Validation("measured")}).fit(X, y).converged_
