"""An outcome in another order than X, or with its classes in another order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..support import assert_same_fit
from .support import ERROR, LF, mended, refused, survey


@pytest.mark.parametrize("name", ["y", "sample_weight", "clusters"])
def test_misaligned_labels(name):
    X, y = survey(600)
    arguments = {"y": y, "sample_weight": 1.0 + X.index % 3, "clusters": X.index // 5}
    arguments = {key: pd.Series(values) for key, values in arguments.items()}
    model = LF(error_variance=ERROR)
    expected = clone(model).fit(X, **arguments)
    arguments[name] = arguments[name].sample(frac=1, random_state=0)
    assert_same_fit(mended("alignment", model, X, says=f"^{name} has", **arguments), expected, 1e-9)
    refused("alignment", sm.make_pipeline(StandardScaler(), model), X, **arguments)


def test_misaligned_folds():
    X, y = survey(600)
    with pytest.raises(sm.FailedCheckError, match="another order"):
        cross_val_score(
            LF(error_variance=ERROR), X.sort_values("age"), pd.Series(y), error_score="raise"
        )


def test_unrelated_indexes_are_paired_by_position():
    X, y = survey(600)
    rows = np.random.default_rng(0).permutation(600)[:450]
    model = LF(error_variance=ERROR)
    expected = clone(model).fit(X.iloc[rows], y[rows])
    for index in (None, rows, rows + 10_000, [f"p{j}" for j in rows]):
        assert_same_fit(model.fit(X.iloc[rows], pd.Series(y[rows], index)), expected, 1e-9)


def test_a_declared_order(estimator):
    X, y = survey(600)
    model, labels = estimator(error_variance=ERROR), np.where(y, "case", "control")
    declared = pd.Categorical(labels, ["control", "case"], ordered=True)
    for categorical in (declared, pd.Series(declared), pd.Series(declared).cat.as_unordered()):
        assert_same_fit(
            mended("event", model, X, categorical, "'case'.*'control'"), model.fit(X, y), 1e-9
        )
    refused("event", model, X, pl.Series(labels, dtype=pl.Enum(["control", "case"])))
    refused("event", model, X, pa.array(declared))
    waived = clone(model).set_params(waive="event").fit(X, declared)
    assert waived.classes_.tolist() == ["case", "control"]
    assert_same_fit(model.fit(X, pd.Categorical(labels)), waived, 1e-9)


def survival(name):
    data = sm.datasets.make_cohort(500, random_state=0)
    times, events = data.target.T
    return data.data, pd.DataFrame({"years": times, name: events})


@pytest.mark.parametrize("structured", [False, True])
@pytest.mark.parametrize("name", ["CNSR", "censored", "isCensored", "os_cnsr", "alive"])
def test_an_event_column_named_for_censoring_is_refused_with_a_line_that_flips_it(name, structured):
    X, right = survival(name)
    y = right.assign(**{name: right[name] == 0})
    scope = {"y": y.to_records(index=False) if structured else y, "np": np}
    model = sm.CoxRegressor(error_variance=[0.3, 0])
    with pytest.raises(sm.FailedCheckError, match=f"named '{name}'") as refusal:
        model.fit(X, scope["y"])
    with pytest.raises(sm.FailedCheckError, match=f"named '{name}'"):
        sm.person_periods(X, scope["y"])
    with pytest.raises(sm.FailedCheckError, match=f"named '{name}'"):
        model.fit(X, right.to_numpy()).score(X, scope["y"])
    exec(refusal.value.mend, scope)
    flipped = model.fit(X, scope["y"]).coef_
    np.testing.assert_array_equal(flipped, model.set_params(waive=["censored"]).fit(X, right).coef_)


@pytest.mark.parametrize("name", ["died", "uncensored", "not_censored", "cens"])
def test_the_summary_names_any_other_event_column(name):
    model = sm.CoxRegressor(error_variance=[0.3, 0]).fit(*survival(name))
    assert f"Event: {name} = 1. Time: years." in str(model.summary())
