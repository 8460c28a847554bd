"""Labels, types and containers as other libraries and file formats produce them."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.utils import get_tags

import skmeasure as sm

from ..support import assert_same_fit, estimates, sample

LF = sm.LandweberFridmanClassifier
ERROR = {"w": 0.25}
SAS_ZERO = 5.397605346934028e-79


def through_stata(X, labels):
    file = io.BytesIO()
    X.to_stata(file, write_index=False, value_labels=labels)
    return pd.read_stata(io.BytesIO(file.getvalue()))


def test_invented_names_match_no_reference(estimator):
    X, y = sample()
    for params in ({"error_variance": {"x1": 0.25}}, {"error_variance": 0, "quadratic": ["x0"]}):
        with pytest.raises(ValueError, match=r"arrived as an array.*make_pipeline"):
            estimator(**params).fit(X.to_numpy(), y)


@pytest.mark.parametrize("labels", [[2019, 2020], [("sbp", 1), ("age", 1)], [0.5, 1.5]], ids=str)
def test_labels_that_are_not_text(estimator, labels):
    X, y = sample()
    clean = estimator(error_variance=ERROR, quadratic=["z"], interactions=[("w", "z")]).fit(X, y)
    held = X.set_axis(pd.Index(labels), axis=1)
    terms = {"quadratic": [labels[1]], "interactions": [labels]}
    model = estimator(error_variance={labels[0]: 0.25}, **terms).fit(held, y)
    assert_same_fit(model, clean, 1e-9)
    assert sm.odds_ratio(model, labels[0], 1, 0) == sm.odds_ratio(clean, "w", 1, 0)
    swapped = held[labels[::-1]]
    with pytest.raises(ValueError, match="in that order"):
        model.predict(swapped)
    np.testing.assert_allclose(model.predict_proba_exact(swapped), clean.predict_proba_exact(X))


def test_pivoted_readings():
    X, y = sample()
    again = X.w + np.random.default_rng(1).normal(0, 0.5, len(y))
    long = pd.concat([X[["w"]].assign(visit=1), again.to_frame().assign(visit=2)])
    wide = long.pivot(columns="visit")
    fits = (LF(error_variance={"w": sm.Replicates(c)}).fit(wide, y) for c in (list(wide), [0, 1]))
    assert_same_fit(*fits, 1e-9)


@pytest.mark.parametrize("column", ["w", "z"])
def test_a_quantity_with_a_stata_label(estimator, column):
    X, y = sample()
    X = (50 + 10 * X).round().astype(int)
    model = estimator(error_variance={"w": 25})
    unused = through_stata(X, {column: {999: "refused"}})
    assert unused[column].dtype == "category"
    assert_same_fit(clone(model).fit(unused, y), model.fit(X, y), 1e-9)
    few = through_stata(X.head(3), {column: {999: "refused"}})
    np.testing.assert_allclose(model.predict_proba(few), model.predict_proba(X.head(3)))


def test_a_few_ordered_numbers_are_still_categories():
    X, y = sample()
    X["stage"] = pd.Categorical([1, 2, 4] * 200, ordered=True)
    assert LF(error_variance=ERROR).fit(X, y).term_names_[2:] == ["stage[2]", "stage[4]"]


def through_parquet(X):
    return pd.read_parquet(io.BytesIO(X.to_parquet()), dtype_backend="pyarrow")


@pytest.mark.parametrize("convert", [through_parquet, pa.Table.from_pandas])
@pytest.mark.parametrize(("ordered", "reference"), [(True, "mid"), (False, "hi")])
def test_arrow_categoricals(convert, ordered, reference):
    X, y = sample()
    X["g"] = pd.Categorical(["lo", "mid", "hi"] * 200, ["mid", "lo", "hi"], ordered=ordered)
    model, clean = (LF(error_variance=ERROR).fit(table, y) for table in (convert(X), X))
    assert model.levels_["g"][0] == reference
    np.testing.assert_allclose(model.predict_proba(convert(X)), clean.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: pd.Series(y, dtype=object),
        lambda y: pd.Series(y * 1.0, dtype=object),
        lambda y: np.where(y, 1, SAS_ZERO),
        lambda y: np.array([b"no", b"yes"], dtype=object)[y],
        lambda y: np.array([b"no", b"yes"])[y],
        lambda y: pl.Series(y),
        lambda y: pa.array(y),
    ],
)
def test_outcomes(convert):
    X, y = sample()
    model = LF(error_variance=ERROR)
    assert_same_fit(clone(model).fit(X, convert(y)), model.fit(X, y), 1e-9)


def test_bytes_nullable_arrays_and_underscores():
    X, y = sample()
    years = np.array(["2009_10", "2011_12", "2013_14"] * 200)
    held = X.assign(g=years.astype(bytes).astype(object))
    model = LF(error_variance=ERROR).fit(held, y)
    assert model.term_names_[2:] == ["g[2011_12]", "g[2013_14]"]
    X["again"] = X.w[:100] + np.random.default_rng(1).normal(0, 0.7, 100)
    model = LF(error_variance=[sm.Replicates([0, 2]), 0, 0])
    assert get_tags(model).input_tags.allow_nan
    nullable = X.convert_dtypes().to_numpy()
    assert_same_fit(clone(model).fit(nullable, y), model.fit(X.to_numpy(), y), 1e-9)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X.assign(d=datetime.date(2020, 1, 1)), "'d' holds dates"),
        (lambda X: X.assign(d=pd.Timedelta(days=1)), "'d' holds dates"),
        (lambda X: X.assign(d=pd.period_range("2020", periods=600)), "'d' (holds dates|must hold)"),
        (lambda X: pl.from_pandas(X).with_columns(d=datetime.time(1)), "'d' holds dates"),
        (lambda X: X.assign(d=[[1]] * 600), "'d' must hold numbers or text"),
        (lambda X: pl.from_pandas(X).lazy(), r"X\.collect\(\)"),
    ],
)
def test_what_cannot_be_read_is_named(spoil, message):
    X, y = sample()
    with pytest.raises((ValueError, TypeError), match=message):
        LF(error_variance=ERROR).fit(spoil(X), y)


PAIRS = pd.Series(np.arange(600) // 2)


@pytest.mark.parametrize(
    "clusters",
    [
        pd.DataFrame({"stratum": 1.0, "id": 10**17 + PAIRS}),
        pl.DataFrame({"stratum": np.ones(600), "id": 10**17 + PAIRS.to_numpy()}),
        [(1.0, 10**17 + pair) for pair in PAIRS],
        pd.to_datetime(PAIRS, unit="D"),
        (10**17 + PAIRS).astype("Int64"),
    ],
)
def test_labels_are_kept_apart(clusters):
    model, name = LF(error_variance=ERROR), "clusters" if np.ndim(clusters) == 1 else "strata"
    fits = (clone(model).fit(*sample(), **{name: each}) for each in (clusters, PAIRS))
    assert_same_fit(*fits, 1e-9)


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        (pd.to_datetime(PAIRS, unit="D").mask(PAIRS < 5), "missing.*10 rows"),
        (PAIRS.astype("Int64").mask(PAIRS < 5), "missing.*10 rows"),
        (PAIRS.astype(str).mask(PAIRS < 5, " "), "missing.*10 rows"),
        (PAIRS.astype("category").mask(PAIRS < 5), "missing.*10 rows"),
        (1e17 + PAIRS, "too long"),
        ((2e7 + PAIRS).astype("float32"), "too long"),
    ],
)
def test_cluster_labels_that_would_merge(clusters, message):
    with pytest.raises(ValueError, match=message):
        LF(error_variance=ERROR).fit(*sample(), clusters=clusters)


def test_a_level_without_weight_is_not_estimable(estimator):
    X, y = sample()
    X["g"] = list("abcd") * 150
    keep = X.g != "a"
    model = estimator(error_variance=ERROR).fit(X, y, sample_weight=keep)
    assert_same_fit(model, estimator(error_variance=ERROR).fit(X[keep], y[keep]))
    assert "reference level 'b'" in str(model.summary())
    with pytest.raises(ValueError, match="not estimable"):
        sm.odds_ratio(model, "g", "b", "a")
    with pytest.raises(ValueError, match="'a', which the fit did not see"):
        model.predict(X)
    coded = estimator(error_variance=ERROR)
    coded.fit(pd.get_dummies(X, drop_first=True), y, sample_weight=keep)
    with pytest.raises(ValueError, match="not estimable"):
        sm.odds_ratio(coded, "g_b", 1, 0)
    assert sm.odds_ratio(coded, "w", 1, 0).estimate == pytest.approx(np.exp(estimates(model)[1]))


GAPS = np.arange(600) < 30


def with_gaps(values):
    """One column with its first rows missing, in each container that can say so."""
    listed = [None if gap else value for gap, value in zip(GAPS, values.tolist(), strict=True)]
    return {
        "list": listed,
        "list with NaN": [np.nan if value is None else value for value in listed],
        "masked": np.ma.masked_array(values, GAPS),
        "list from a masked array": list(np.ma.masked_array(values, GAPS)),
        "pandas": pd.Series(listed).convert_dtypes(),
        "pandas array": pd.array(listed),
        "pandas categorical": pd.Categorical(listed),
        "one-column frame": pd.DataFrame({"v": listed}),
        "polars": pl.Series(listed),
        "arrow": pa.array(listed),
        "arrow dictionary": pa.array(listed).dictionary_encode(),
        "chunked arrow dictionary": pa.chunked_array([pa.array(listed).dictionary_encode()]),
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("container", with_gaps(np.ones(600)))
@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("argument", ["y", "sample_weight", "clusters", "strata"])
def test_a_gap_beside_X_is_missing_in_any_container(argument, as_text, container):
    X, y = sample()
    values = y if argument == "y" else 1 + np.arange(600) // 20
    given = {"y": y, argument: with_gaps(values.astype(str) if as_text else values)[container]}
    with pytest.raises(ValueError, match=f"{argument} .*NaN.* in 30 rows"):
        sm.NaiveClassifier().fit(X, **given)


@pytest.mark.parametrize("container", ["masked", "polars", "chunked arrow dictionary"])
def test_a_missing_outcome_may_have_no_weight(container):
    X, y = sample()
    model = sm.NaiveClassifier().fit(X, with_gaps(y)[container], sample_weight=~GAPS)
    assert model.classes_.tolist() == [0, 1]
    assert_same_fit(model, sm.NaiveClassifier().fit(X[~GAPS], y[~GAPS]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: pl.Series(values).cast(pl.Decimal(12, 2)),
        lambda values: [Decimal(str(value)) for value in values],
        lambda values: values.astype(np.dtypes.StringDType()),
        lambda values: pd.Series(values).astype(str),
        lambda values: pd.Categorical(values),
    ],
)
def test_numbers_beside_X_may_be_decimals_or_text(convert):
    X, y = sample()
    amounts, weights = (X.z + y).round(2).to_numpy(), 1.25 + np.arange(600) % 3
    model = sm.CorrectedScoreRegressor(error_variance=ERROR)
    clean = clone(model).fit(X, amounts, sample_weight=weights)
    assert_same_fit(model.fit(X, convert(amounts), sample_weight=convert(weights)), clean)
    assert model.score(X, convert(amounts)) == pytest.approx(clean.score(X, amounts))


def test_classes_may_be_decimals_or_numpy_strings():
    X, y = sample()
    clean = sm.NaiveClassifier().fit(X, y)
    words = np.array(["no", "yes"], dtype=np.dtypes.StringDType())[y]
    for labels in (words, [Decimal(int(value)) for value in y]):
        assert_same_fit(sm.NaiveClassifier().fit(X, labels), clean)


@pytest.mark.parametrize("weights", [["1,200.5"] * 600, ["-", *map(str, range(599))], "weight"])
def test_weights_that_are_not_numbers_are_refused_by_name(weights):
    with pytest.raises(ValueError, match=r"^sample_weight (must hold|mixes|takes)"):
        sm.NaiveClassifier().fit(*sample(), sample_weight=weights)
