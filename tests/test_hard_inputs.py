"""Inputs that give other tools wrong answers, data as people hold it, and clear refusals."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import skmeasure as sm

from .support import Feature, assert_same_fit, estimates, sample, squares, takes, z_scores

ERROR = {"w": 0.25}


def beside_a_close_confounder(n):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    z = 0.9 * x + np.sqrt(0.19) * rng.standard_normal(n)
    return pd.DataFrame({"w": x + 0.5 * rng.standard_normal(n), "z": z}), rng.random(n) < expit(x)


def test_a_null_confounder_stays_null(consistent):
    X, y = beside_a_close_confounder(40_000)
    model = consistent(error_variance=ERROR).fit(X, y)
    assert z_scores(model, [0, 1, 0]).max() < 3.5
    np.testing.assert_allclose(model.naive_estimates_[1:], [0.41, 0.51], atol=0.06)


@pytest.mark.parametrize(("columns", "variance", "limit"), [("w", 1.5, 1.25), ("wz", 0.5, 0.44)])
def test_an_impossible_error_names_the_column_and_its_limit(correcting, columns, variance, limit):
    X, y = beside_a_close_confounder(20_000)
    with pytest.raises(sm.NoSolutionError, match=r"'w'.*given the other columns") as caught:
        correcting(error_variance={"w": variance}).fit(X[list(columns)], y)
    assert caught.value.bearable * variance == pytest.approx(limit, rel=0.03)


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
        expected, model = followed(X.w.to_numpy(), y), cls(error_variance=1)
        outcomes.add(expected is None)
        if expected is None:
            with pytest.raises(sm.NoSolutionError, match="% of"):
                model.fit(X[["w"]], y)
        else:
            np.testing.assert_allclose(estimates(model.fit(X[["w"]], y)), expected, atol=1e-4)
    assert outcomes == {True, False}


def test_products_of_a_noisy_column_are_refused(correcting):
    X, y = sample()
    expanded = PolynomialFeatures(include_bias=False).fit_transform(X + 30)
    coarse = np.column_stack([X.w, X.w**2]).round(1)
    for table in (expanded, StandardScaler().fit_transform(expanded), expanded.round(3), coarse):
        with pytest.raises(ValueError, match=r"square of the noisy.*quadratic=\['x0'\]"):
            correcting(error_variance={0: 0.1}).fit(table, y)
    with pytest.raises(ValueError, match=r"interactions=\[\('w', 'sex'\)\]"):
        correcting(error_variance=ERROR).fit(X.assign(sex=X.z > 0, both=X.w * (X.z > 0)), y)
    with pytest.raises(ValueError, match="'both' follows the noisy column 'w' in some rows"):
        correcting(error_variance=ERROR).fit(X.assign(both=X.w * (X.z > 0)), y)
    assert correcting(error_variance=ERROR).fit(X.assign(square=X.z**2), y).converged_


@pytest.mark.parametrize("error", [0.1, {"sex": 0.1}, sm.Reliability(0.9)])
@pytest.mark.parametrize("coding", [[0, 1], [1, 2], ["f", "m"]])
def test_a_noisy_category_is_refused(estimator, error, coding):
    X, y = sample()
    with pytest.raises(ValueError, match=r"misclassification.*error_variance=\{'w'"):
        estimator(error_variance=error).fit(X.assign(sex=coding * 300), y)


def test_running_out_of_iterations(estimator):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = estimator(error_variance=ERROR, max_iter=1).fit(*sample())
    assert not model.converged_
    assert str(model.summary()).startswith("Not converged")


def test_separation_by_a_rare_dummy_spares_the_other_terms(estimator):
    X, y = sample()
    rare = np.isin(np.arange(len(y)), np.flatnonzero(y)[:5])
    with pytest.warns(ConvergenceWarning, match="'rare' separates"):
        model = estimator(error_variance=ERROR).fit(X.assign(rare=rare), y)
    rest = estimator(error_variance=ERROR).fit(X[~rare], y[~rare])
    assert not model.converged_
    assert model.standard_errors_[-1] == np.inf
    np.testing.assert_allclose(estimates(model)[:3], estimates(rest), atol=1e-4)
    np.testing.assert_allclose(model.standard_errors_[:3], rest.standard_errors_, rtol=1e-3)
    assert (model.predict_proba(X.assign(rare=rare))[rare, 1] > 0.999).all()


@pytest.mark.parametrize("column", ["w", "z"])
def test_complete_separation(estimator, column):
    X, _ = sample()
    y = X[column] > 0
    with pytest.warns(ConvergenceWarning, match=f"'{column}' separates"):
        model = estimator(error_variance=ERROR).fit(X, y)
    assert not np.isfinite(model.standard_errors_).any()
    assert model.score(X, y) == 1


def test_redundant_terms_are_marked(estimator):
    X, y = sample()
    dummies = pd.get_dummies(pd.Series(list("abc") * 200))
    full = pd.concat([X, dummies], axis=1).assign(constant=7.3, again=2 * X.z + 1)
    model = estimator(error_variance=ERROR).fit(full, y)
    plain = estimator(error_variance=ERROR).fit(full.iloc[:, :4], y)
    np.testing.assert_allclose(estimates(model), [*estimates(plain), 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(
        model.standard_errors_, [*plain.standard_errors_, *[np.nan] * 3], 1e-3
    )
    assert model.summary()["note"].tolist() == [""] * 5 + ["redundant"] * 3
    np.testing.assert_allclose(
        model.predict_proba(full), plain.predict_proba(full.iloc[:, :4]), atol=1e-4
    )


@pytest.mark.parametrize("error", [ERROR, {"w": 0.25, "again": 0.25}])
def test_a_repeated_noisy_column_is_refused(correcting, error):
    X, y = sample()
    with pytest.raises(ValueError, match="repeats"):
        correcting(error_variance=error).fit(X.assign(again=X.w), y)


@pytest.mark.parametrize("value", [56, 9999, -1e9])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_wild_reading_is_named(estimator, value, link):
    X, y = sample()
    X.loc[17, "w"] = value
    link = link if takes(estimator, Feature.PROBIT) else "logit"
    model = estimator(error_variance=ERROR, quadratic=squares(estimator, "w"), link=link)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            said = " ".join(model.fit(X, y).notes_)
            assert np.isfinite(model.predict_proba(X)).all()
        except sm.NoSolutionError as error:
            said = str(error)
    assert "Row 17 of 'w'" in said
    assert {w.category for w in caught} <= {sm.MeasurementWarning, ConvergenceWarning}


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
    ({"error_variance": {"w": sm.Replicates(["w", "u"])}}, _with(u=GAPS, w=GAPS), "no reading"),
    ({"error_variance": {"z": sm.Replicates(["w", "u"])}}, _with(u=1.0), "names both"),
    ({"error_variance": {"w": sm.Validation("u")}}, _with(u=np.nan), "at least 5"),
    ({"quadratic": ["v"]}, _with(), "quadratic refers to 'v'"),
    ({"interactions": ["w", "z"]}, _with(), "takes pairs"),
    ({"alpha": -1}, _with(), "alpha must be"),
    ({}, _with(z=GAPS), r"'z' holds NaN or infinity in 3 rows \(the first is row 7"),
    ({}, _with(w=np.inf), "'w' holds NaN or infinity in 600 rows"),
    ({}, _with(z=[".", *range(599)]), "mixes numbers with text such as '.'"),
    ({}, _with(z=["01", "02", "17"] * 200), "whole numbers as text"),
    ({}, _with(z=[None] + ["a"] * 599), "'z' is missing"),
    ({}, _with(z=[f"id{j}" for j in range(600)]), "600 levels"),
    ({}, _with(z=pd.date_range("2020", periods=600)), "dates"),
    ({}, _with(z=np.arange(600) * 1e200), "Rescale"),
    ({}, lambda X, y: (X, 0 * y, {}), "one class"),
    ({}, lambda X, y: (X, np.arange(600) % 3, {}), "Only binary"),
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
    with pytest.raises(ValueError, match="the limit is 500"):
        correcting(error_variance=0.1, alpha=1).fit(np.tile(X, 30), y)
