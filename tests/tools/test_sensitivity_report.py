"""A sensitivity analysis prints a few effects, and keeps every figure."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

from ..support import printed, sample

LF = sm.LandweberFridmanClassifier
FLAG = sm.Misclassified(sensitivity=0.9, specificity=0.95)


def shown(table):
    return list(table.to_frame(formatted=True).index.unique("effect"))


def many_columns():
    X, y = sample()
    noise = np.random.default_rng(1).normal(size=(6, len(X)))
    return X.assign(**dict(zip("abcde", noise[1:], strict=True)), flag=1 * (noise[0] > 0)), y


def test_it_prints_the_odds_ratio_of_the_noisy_column():
    X, y = sample()
    table = sm.sensitivity(
        LF(error_variance={"w": 0.25}), X[["z", "w"]], y, [0, 1, 9], per={"w": 2}
    )
    theirs = statsmodels.Logit(y, statsmodels.add_constant(X)).fit(disp=0, cov_type="HC0")
    ratio, lower, upper = np.exp(2 * np.append(theirs.params.w, theirs.conf_int().loc["w"]))
    effects = table.effects
    assert effects["estimate"][0] == pytest.approx(ratio, rel=1e-6)
    assert [effects["lower"][0], effects["upper"][0]] == pytest.approx([lower, upper], rel=0.01)
    assert f"odds ratio (95% CI) status\nw: per 2 0 {ratio:.2f} (" in printed(table)
    assert "w: per 2 9 no solution" in printed(table)
    assert shown(table) == ["w: per 2"]
    assert table["term"].tolist() == 3 * ["intercept", "z", "w"]
    np.testing.assert_allclose(effects["estimate"][3:], np.exp(table["estimate"][1::3]))
    assert sm.SensitivityDisplay(table).plot().ax_.get_ylabel() == "coefficient of w"
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)


def test_a_linear_model_prints_its_slopes():
    X, _ = sample()
    model = sm.CorrectedScoreRegressor(error_variance={"w": 0.25})
    table = sm.sensitivity(model, X, X.w + np.sin(X.index), [0, 0.1])
    assert "difference (95% CI)" in str(table)
    np.testing.assert_allclose(table.effects["estimate"][:2], table["estimate"][1::3])


def test_a_curve_is_compared_at_the_same_values_in_every_fit():
    X, y = sample()
    model = LF(error_variance={"w": 0.25}, quadratic=["w"]).fit(X, y)
    effects = sm.sensitivity(model, X, y, [0, 1]).effects.to_frame().reset_index()
    assert set(effects.groupby("comparison").scale.nunique()) == {2}
    stated = effects[effects.scale == 1]
    np.testing.assert_allclose(stated.estimate, sm.effect_table(model)["estimate"])


def test_a_grid_prints_the_column_that_it_varies():
    model = LF(error_variance={"w": 0.25, "flag": FLAG})
    table = sm.sensitivity(model, *many_columns(), sensitivities=[0.8, 0.9], specificities=[0.9, 1])
    assert len(table.to_frame(formatted=True)) == 4
    assert table.effects["term"][:4].tolist() == 4 * ["flag"]
    assert len(table.to_frame()) == 4 * 9


def test_a_misclassified_outcome_concerns_as_many_terms_as_fit():
    model = LF(outcome_error=FLAG, error_variance={"c": 0.1})
    table = sm.sensitivity(model, *many_columns(), sensitivities=np.linspace(0.95, 1, 6))
    assert [effect[0] for effect in shown(table)] == list("cwzabd")
    assert "Not printed: 'e', 'flag'." in str(table)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [("z", ["z", "w × z"]), (["a", 0], ["a", "w", "w × z"]), (["w:z"], ["w × z"])],
)
def test_the_terms_can_be_chosen(terms, expected):
    model = sm.NaiveClassifier(error_variance={"w": 0.25}, interactions=[("w", "z")])
    table = sm.sensitivity(model, *many_columns(), [1], terms=terms)
    assert [effect.split(":")[0] for effect in shown(table)] == expected


@pytest.mark.parametrize("terms", ["nothing", "intercept", []])
def test_unknown_terms_are_refused(terms):
    with pytest.raises(ValueError, match="'w', 'z'"):
        sm.sensitivity(LF(error_variance={"w": 0.25}), *sample(), [1], terms=terms)


def test_each_class_has_its_effects():
    X, y = sample()
    table = sm.sensitivity(LF(error_variance={"w": 0.25}), X, y + (X.index % 2), [0, 1])
    ours = table.effects.to_frame().estimate.droplevel(["variable", "comparison"])
    np.testing.assert_allclose(ours, np.exp(table.to_frame().estimate[ours.index]))
    assert shown(table) == ["y = 1: w: per 1", "y = 2: w: per 1"]


def test_a_plain_pipeline_says_that_its_units_are_transformed():
    model = make_pipeline(StandardScaler(), LF(error_variance=[sm.Reliability(0.8), 0]))
    assert "units that the pipeline gives" in str(sm.sensitivity(model, *sample(), [1]))


def test_a_model_without_a_slope_prints_its_intercept():
    _, y = sample()
    table = sm.sensitivity(LF(outcome_error=FLAG), np.ones((len(y), 1)), y, [0, 1])
    assert f"1 intercept {table['estimate'][2]:.4g} " in printed(table)


def test_errors_that_could_explain_a_whole_cell_are_called_unstable():
    # Of 2,000 controls, 7.2% are recorded as exposed, with a standard error of 0.6%.
    counts = [1856, 144, 290, 110]
    X = pd.DataFrame({"x": np.repeat([0, 1, 0, 1], counts)})
    y = np.repeat([0, 0, 1, 1], counts)
    error = sm.Misclassified(sensitivity=0.7, specificity=0.93)
    model = sm.LandweberFridmanClassifier(error_variance={"x": error})
    with pytest.warns(sm.MeasurementWarning, match="7.2% of the rows with y = 0 .* unstable"):
        model.fit(X, y)
    table = sm.sensitivity(model, X, y, specificities=[0.93, 0.95, 1])
    assert table.formatted["status"] == ["unstable", "", ""]
    ax = sm.SensitivityDisplay(table, effect=True).plot().ax_
    assert ax.get_ylim()[1] < 100 < table.effects["upper"][0]
    assert [text.get_text() for text in ax.texts] == ["unstable"]
