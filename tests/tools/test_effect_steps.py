"""The steps and the labels of the table of effects."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skmeasure as sm


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    n = 1500
    X = pd.DataFrame({"crp": rng.lognormal(1, 0.7, n), "bmi": rng.normal(27, 4, n)})
    X["dose"] = rng.choice([10, 25], n)
    return X, rng.logistic(size=n) < np.log(X.crp) + (X.bmi - 32) / 5


def first_row(model, step, column="crp"):
    return sm.effect_table(model, per={column: step}).to_frame().loc[column]


def with_step(function):
    logged = make_pipeline(FunctionTransformer(function), StandardScaler())
    steps = make_column_transformer((logged, ["crp"]), remainder="passthrough")
    return sm.make_pipeline(steps, sm.NaiveClassifier())


def test_every_way_to_hold_a_logarithm_gives_one_doubling(cohort):
    X, y = cohort

    def logged(function):
        return sm.NaiveClassifier().fit(X.assign(crp=function(X.crp)), y)

    multiplicative = sm.RegressionCalibrationClassifier(
        error_variance={"crp": sm.Multiplicative(1e-8)}, curves={"crp": np.log}
    )
    expected = 2 ** logged(np.log).coef_[0, 0]
    for model, step in [
        (logged(np.log), "ln doubling"),
        (logged(np.log), np.log(2)),
        (logged(np.log), 0.693),
        (logged(np.log10), "log10 doubling"),
        (logged(np.log10), np.log10(2)),
        (logged(np.log2), "log2 doubling"),
        (sm.NaiveClassifier(curves={"crp": lambda x: np.log10(x / 3)}).fit(X, y), "doubling"),
        (multiplicative.fit(X, y), "doubling"),
        (with_step(np.log2).fit(X, y), "doubling"),
        (with_step(np.log).fit(X, y), None),
    ]:
        row = first_row(model, step)
        assert row.comparison == "per doubling"
        assert row.estimate == pytest.approx(expected, rel=2e-3)
    table = sm.effect_table(with_step(np.log).fit(X, y), per={"crp": [1, 4]}).to_frame()
    assert table.estimate["crp[4]"] == pytest.approx(expected**2)


def test_a_doubling_that_depends_on_its_start_says_where(cohort):
    X, y = cohort
    model = sm.RegressionCalibrationClassifier(error_variance={"crp": sm.Multiplicative(0.05)})
    row = first_row(model.fit(X, y), "doubling")
    assert row.comparison == "per doubling from 2.7"
    assert row.estimate == pytest.approx(np.exp(2.7 * model.coef_[0, 0]))
    for step in ("ln doubling", np.log(2)):
        with pytest.raises(ValueError, match="holds raw values"):
            first_row(model, step)


def test_a_doubling_that_the_model_cannot_know_is_refused(cohort):
    X, y = cohort
    with pytest.raises(ValueError, match=r"per=\{'crp': 'ln doubling'\}"):
        first_row(sm.NaiveClassifier().fit(X, y), "doubling")
    with pytest.raises(ValueError, match="other than its logarithm"):
        first_row(with_step(np.log1p).fit(X, y), "doubling")
    with pytest.raises(ValueError, match="give it 'doubling'"):
        first_row(with_step(np.log).fit(X, y), np.log(2))


def test_the_iqr_is_that_of_the_true_values(cohort):
    X, y = cohort
    noisy = X.assign(bmi=np.random.default_rng(1).normal(X.bmi, 3))
    model = sm.ConditionalScoreClassifier(error_variance={"bmi": 9}).fit(noisy, y)
    row = first_row(model, "iqr", "bmi")
    step = np.log(row.estimate) / model.coef_[0, 1]
    assert step == pytest.approx(1.349 * 4, rel=0.08)  # The readings' is 1.349 × 5.
    assert row.comparison == f"per IQR ({step:.3g})"
    curved = sm.NaiveClassifier(curves={"crp": sm.Spline(3)}).fit(X, y)
    lower, upper = X.crp.quantile([0.25, 0.75])
    expected = sm.odds_ratio(curved, "crp", upper, lower).estimate
    assert first_row(curved, "iqr").estimate == pytest.approx(expected, rel=0.01)
    heaped = sm.NaiveClassifier().fit(X.assign(crp=np.maximum(X.crp, 6)), y)
    with pytest.raises(ValueError, match="IQR is zero"):
        first_row(heaped, "iqr")


def test_a_column_with_two_values_compares_them(cohort):
    X, y = cohort
    model = sm.NaiveClassifier().fit(X, y)
    scaled = sm.make_pipeline(StandardScaler(), sm.NaiveClassifier()).fit(X, y)
    for each in (model, scaled):
        row = first_row(each, None, "dose")
        assert row.comparison == "25 against 10"
        assert row.estimate == pytest.approx(np.exp(15 * model.coef_[0, 2]))
    assert first_row(model, 5, "dose").comparison == "per 5"


def test_labels_stay_text_in_the_table_and_its_plot(cohort):
    X, y = cohort
    model = sm.NaiveClassifier(interactions=[("bmi", "dose")]).fit(X, y)
    labels = {"bmi": "<b>BMI</b>, $kg/m^2$", 0: "CRP"}
    table = sm.effect_table(model, quantiles={"crp": 3}, labels=labels)
    assert "<b>BMI</b>, $kg/m^2$ × dose" in str(table)
    assert "crp" not in str(table)
    assert "bmi" not in str(table)
    assert "<b>" not in table._repr_html_()
    assert "&lt;b&gt;BMI" in table._repr_html_()
    assert "bmi" in table["term"]
    tick = sm.ForestDisplay.from_estimator(model, labels=labels).ax_.get_yticklabels()[1]
    assert (tick.get_text(), tick.get_parse_math()) == ("<b>BMI</b>, $kg/m^2$: per 1", False)
    with pytest.raises(ValueError, match="not a column"):
        sm.effect_table(model, labels={"BMI": "BMI"})
    with pytest.raises(ValueError, match="no row of that name"):
        sm.effect_table(with_step(np.log1p).fit(X, y), labels={"crp": "CRP"})
