"""The summary's tables of the error model hold every figure, and stay short."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm
from benchmarks.common import category_designs, designs

from ..support import printed, sample

NAME = "<b>$blood pressure$: at rest"


def test_each_noisy_column_has_a_line_in_text_and_html():
    X, y = sample()
    X = X.rename(columns={"w": NAME})
    error = {NAME: sm.Reliability(0.8), "z": 0.1}
    summary = sm.CorrectedScoreRegressor(error_variance=error).fit(X, y).summary()
    (table,) = summary.details
    variances = np.array([0.2 * X[NAME].var(ddof=0), 0.1])
    assert table["variable"].tolist() == [NAME, "z"]
    assert table["source"].tolist() == ["from the stated reliability", "as stated"]
    assert table["rows"].tolist() == ["600", ""]
    np.testing.assert_allclose(table["error variance"].astype(float), variances, rtol=1e-3)
    np.testing.assert_allclose(
        table["reliability"].astype(float), 1 - variances / X.var(ddof=0), atol=1e-3
    )
    assert table.header[0].startswith("Error model: classical")
    assert str(table) in str(summary)
    html = summary._repr_html_()
    assert html.count("<table>") == 2
    assert html.count("&lt;b&gt;$blood") == 2
    assert "<b>" not in html


@pytest.mark.parametrize("kind", ["drift", "biased by sex", "reference"])
def test_every_estimated_part_is_printed(kind):
    study = designs.substudy(kind, 1500, 0, size=500)
    model = sm.CorrectedScoreRegressor(**study.params).fit(study.X, study.y)
    _, parts = model.summary().details
    estimated = model.error_model_
    assert parts["estimated for x"].tolist() == estimated["part"].tolist()
    np.testing.assert_array_equal(parts["estimate"], estimated["estimate"])
    np.testing.assert_allclose(parts["se"].astype(float), estimated["se"], rtol=0.05)
    assert set(parts["rows"]) == {"500"}


def test_stated_misclassification():
    X, y = sample()
    error = {"z": sm.Misclassified(sensitivity=0.85, specificity=0.95)}
    X["z"] = np.where(X.z > 0, "yes", "no")
    text = printed(sm.LandweberFridmanClassifier(error_variance=error).fit(X, y).summary())
    assert "level sensitivity specificity\nz as stated, alike in every row 'yes' 0.85 0.95" in text


def test_a_stated_matrix_is_printed():
    study = category_designs.misclassified("three levels", 1000, 0)
    model = sm.LandweberFridmanClassifier(**study.params).fit(study.X, study.y)
    matrix = model.summary().details[-1].to_frame()
    np.testing.assert_allclose(matrix, study.params["error_variance"]["c"].probabilities)


def test_a_wide_lasso_prints_the_terms_that_it_kept():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 150))).add_prefix("gene")
    y = 2 * X.gene7 + rng.normal(size=100)
    model = sm.CorrectedScoreRegressor(error_variance=0.05, alpha=0.5, l1_ratio=1).fit(X, y)
    summary = model.summary()
    kept = X.columns[model.coef_ != 0]
    assert list(summary.to_frame(formatted=True).index) == ["intercept", *kept]
    assert len(summary.to_frame()) == 151
    assert len(str(summary).splitlines()) < 25
    reliabilities = 1 - 0.05 / X.var(ddof=0)
    line = (
        f"gene0 and 149 more as stated 0.05 {reliabilities.min():.3f} to {reliabilities.max():.3f}"
    )
    assert line in printed(summary)
    assert f"not printed: {150 - len(kept)} of 151" in str(summary)


def test_what_many_columns_share_is_said_once():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(["a", "b"], size=(300, 30))).add_prefix("g")
    text = str(sm.NaiveRegressor().fit(X, rng.normal(size=300)).summary())
    assert "'g0', 'g1', 'g2' and 27 more: reference level 'a'." in text
    assert text.count("reference level") == 1


def test_an_empty_report_says_so():
    model = sm.NaiveClassifier().fit(*sample())
    assert repr(model.error_model_) == "No part of the error model was estimated."
