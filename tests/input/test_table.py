"""Data as people hold it, and clear refusals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import skmeasure as sm

from ..support import assert_same_fit, sample

ERROR = {"w": 0.25}


@pytest.mark.parametrize(
    "labels", [(False, True), (-1, 1), (1.0, 2.0), ("case", "control")], ids=str
)
def test_labels(labels):
    X, y = sample()
    model = sm.LandweberFridmanClassifier(error_variance=ERROR)
    relabelled = clone(model).fit(X, pd.Series(np.array(labels)[y]).convert_dtypes())
    assert_same_fit(relabelled, model.fit(X, y))
    assert relabelled.classes_.tolist() == list(labels)
    assert f"Event: y = {relabelled.classes_.tolist()[1]!r}" in str(relabelled.summary())


def _read_only(table):
    array = table.to_numpy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype("Int64"),
        lambda X: X.astype("Float32").set_axis(np.arange(len(X))[::-1] // 2),
        lambda X: X.astype(object),
        lambda X: X.astype(str),
        lambda X: X.set_axis([0, 1], axis=1),
        lambda X: pl.DataFrame(X.to_dict("list")),
        lambda X: X.to_numpy().tolist(),
        lambda X: X.to_numpy(np.int16),
        lambda X: X.to_numpy(np.float32),
        _read_only,
    ],
)
def test_containers_give_the_same_fit(convert):
    X, y = sample()
    X = (100 * X).round()
    model = sm.LandweberFridmanClassifier(error_variance={0: 2500}, quadratic=True)
    held = convert(X)
    other = clone(model).fit(held, y)
    assert_same_fit(other, model.fit(X, y), 1e-9)
    np.testing.assert_allclose(other.predict_proba(held), model.predict_proba(X))
    np.testing.assert_array_equal(np.asarray(held, dtype=float), X)


@pytest.mark.parametrize(
    ("convert", "reference"),
    [
        (lambda X: X, "a"),
        (lambda X: X.astype({"g": object}), "a"),
        (lambda X: X.astype({"g": pd.CategoricalDtype(["c", "unused", "a", "b"])}), "c"),
        (lambda X: pl.DataFrame(X.to_dict("list")), "a"),
        (lambda X: pl.DataFrame(X.to_dict("list")).cast({"g": pl.Categorical}), "a"),
        (lambda X: pl.DataFrame(X.to_dict("list")).cast({"g": pl.Enum(list("bac"))}), "b"),
    ],
)
def test_text_becomes_dummies(convert, reference):
    X, y = sample()
    X["g"] = list("bca") * 200
    model = sm.LandweberFridmanClassifier(error_variance=ERROR, interactions=[("w", "g")])
    model.fit(convert(X), y)
    coded = pd.get_dummies(X, drop_first=True)
    by_hand = clone(model).set_params(interactions=[("w", "g_b"), ("w", "g_c")]).fit(coded, y)
    np.testing.assert_allclose(
        model.predict_proba(convert(X.head(2))), by_hand.predict_proba(coded)[:2], atol=1e-6
    )
    assert f"g: reference level '{reference}'" in str(model.summary())
    with pytest.raises(ValueError, match="'new', which the fit did not see"):
        model.predict(X.assign(g="new"))


def test_names_stay_text():
    X, y = sample()
    X.columns = ["<b>$x$", "âge"]
    summary = sm.LandweberFridmanClassifier(error_variance={"<b>$x$": 0.25}).fit(X, y).summary()
    assert "<b>" not in summary._repr_html_()
    assert "&lt;b&gt;$x$" in summary._repr_html_()
    assert summary.to_frame().index.tolist() == ["intercept", "<b>$x$", "âge"]


def _with(**columns):
    return lambda X, y: (X.assign(**columns), y, {})


def _fit_with(**params):
    return lambda X, y: (X, y, params)


GAPS = np.where(np.arange(600) % 200 == 7, np.nan, 1.0) * np.arange(600)
REFUSALS = [
    ({"error_variance": {"W": 1}}, _with(), "'W'.*The columns are 'w', 'z'"),
    ({"error_variance": [1, 0, 0]}, _with(), "2 columns: 'w', 'z'"),
    ({"error_variance": {"w": -1}}, _with(), "'w' is -1"),
    ({"error_variance": {"w": "0.3"}}, _with(), "finite number"),
    ({"error_variance": {"w": 0.1, 0: 0.2}}, _with(), "twice"),
    ({"error_variance": [[0.2, 0.1], [0, 0.2]]}, _with(), "not symmetric"),
    ({"error_variance": [[0.2, 0.3], [0.3, 0.2]]}, _with(), "not positive semi-definite"),
    ({"error_variance": sm.PerRow("z")}, _with(), "which variable"),
    ({"error_variance": {"w": sm.PerRow("z")}}, _with(), "negative variance"),
    ({"error_variance": {"w": sm.Replicates(["w", "u"])}}, _with(u=np.nan), "No row has two"),
    ({"error_variance": {"z": sm.Replicates(["w", "u"])}}, _with(u=1.0), "names both"),
    ({"error_variance": {"w": sm.Validation("u")}}, _with(u=np.nan), "at least 5"),
    ({"quadratic": ["v"]}, _with(), "quadratic refers to 'v'"),
    ({"interactions": ["w", "z"]}, _with(), "takes pairs"),
    ({"alpha": -1}, _with(), "alpha must be"),
    ({}, _with(z=GAPS), r"'z' holds NaN or infinity in 3 rows \(the first is row 7"),
    ({}, _with(w=np.inf), "'w' holds infinity in 600 rows"),
    ({}, _with(z=[".", *range(599)]), "mixes numbers with text such as '.'"),
    ({}, _with(z=["01", "02", "17"] * 200), "whole numbers as text"),
    ({}, _with(z=[None] + ["a"] * 599), "'z' is missing"),
    ({}, _with(z=[f"id{j}" for j in range(600)]), "600 levels"),
    ({}, _with(z=pd.date_range("2020", periods=600)), "dates"),
    ({}, _with(z=np.arange(600) * 1e200), "Rescale"),
    ({}, lambda X, y: (X, 0 * y, {}), "one class"),
    ({}, lambda X, y: (X, np.arange(600) % 31, {}), "30 classes"),
    ({}, lambda X, y: (X, y * GAPS**0 + 0 * GAPS, {}), "y contains NaN"),
    ({}, lambda X, y: (X, y[1:], {}), "one value a row"),
    ({}, _fit_with(sample_weight=np.arange(600) - 1), "negative"),
    ({}, _fit_with(clusters=np.zeros(600)), "one cluster"),
    ({}, _fit_with(clusters=GAPS), "clusters is missing"),
]


@pytest.mark.parametrize(("params", "spoil", "message"), REFUSALS)
def test_refusals(estimator, params, spoil, message):
    X, y, fit_params = spoil(*sample())
    with pytest.raises(ValueError, match=message):
        estimator(**{"error_variance": ERROR, **params}).fit(X, y, **fit_params)


def test_refusals_that_concern_a_correction(correcting):
    X, y = np.random.default_rng(0).standard_normal((10, 20)), np.arange(10) % 2
    with pytest.raises(ValueError, match="needs error_variance"):
        correcting().fit(X, y)
    with pytest.raises(ValueError, match=r"21 terms but only 10 rows\. Set alpha"):
        correcting(error_variance=0.1).fit(X, y)
    with pytest.raises(ValueError, match="the limit is 300"):
        correcting(error_variance=0.1, alpha=1).fit(np.tile(X, 30), y)
