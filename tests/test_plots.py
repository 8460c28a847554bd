"""Each display draws the numbers that it stands for, and keeps names as text."""

from itertools import product

import numpy as np
import pytest
from scipy import integrate
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common import designs
from skmeasure.plots.ratio_ticks import RatioLocator

from .support import sample

NAME = r"$\bad{$ <é>"


@pytest.fixture(params=["bare", "pipeline"])
def make(request):
    X, y = sample()
    X = (10 + 2 * X).set_axis([NAME, "z"], axis=1)

    def fitted(cls=sm.LandweberFridmanClassifier):
        model = cls(error_variance={NAME: 1.0})
        model = sm.make_pipeline(StandardScaler(), model) if request.param == "pipeline" else model
        return model.fit(X, y), X, y

    return fitted


def lines(display):
    # Drawing fails if the name is read as mathematics.
    display.figure_.canvas.draw()
    assert NAME in display.ax_.get_xlabel() + display.ax_.get_ylabel()
    return [line.get_xydata() for line in display.ax_.lines]


def test_effect_curve(make):
    model, X, y = make()
    naive, _, _, corrected = lines(sm.EffectCurveDisplay.from_estimator(model, X, y, NAME))
    points = X.iloc[:100].assign(**{NAME: corrected[:, 0], "z": X.z.mean()})
    np.testing.assert_allclose(corrected[:, 1], model.predict_proba_exact(points)[:, 1])
    np.testing.assert_allclose(
        naive[:, 1], sm.NaiveClassifier().fit(X, y).predict_proba(points)[:, 1]
    )


def test_comparison(make):
    model, X, y = make()
    models = {NAME: model, "impossible": sm.SimexClassifier(error_variance={NAME: 99})}
    display = sm.ComparisonDisplay.from_estimators(models, X, y)
    np.testing.assert_allclose(lines(display)[0][:, 0], [model.summary()["estimate"][1], np.nan])
    assert [text.get_text() for text in display.ax_.texts] == ["no solution"]


def test_sensitivity(make):
    model, X, y = make()
    display = sm.SensitivityDisplay.from_estimator(model, X, y, scales=[0, 1, 9])
    summary = model.summary()
    np.testing.assert_allclose(
        lines(display)[0][:, 1], [summary["naive"][1], summary["estimate"][1], np.nan]
    )
    assert [text.get_text() for text in display.ax_.texts] == ["no solution"]


def test_estimates_against_t(make):
    finite, limit = lines(sm.IterationDisplay.from_estimator(*make(), t=[0, 50]))
    assert finite[0, 1] != pytest.approx(limit[0, 1], rel=0.01)
    assert finite[1, 1] == pytest.approx(limit[0, 1], rel=0.01)


def test_simex_path(make):
    model = make(sm.SimexClassifier)[0]
    *_, naive, corrected = lines(sm.SimexPathDisplay.from_estimator(model))
    summary = model.summary()
    np.testing.assert_allclose(
        [*naive, *corrected], [[0, summary["naive"][1]], [-1, summary["estimate"][1]]]
    )


def test_deconvolution(make):
    model, X, _ = make()
    x, density = lines(sm.DeconvolutionDisplay.from_estimator(model, X, NAME))[0].T
    assert integrate.trapezoid(density, x) == pytest.approx(1, abs=0.005)
    variance = integrate.trapezoid(density * (x - X[NAME].mean()) ** 2, x)
    assert variance == pytest.approx(X[NAME].var() - 1, rel=0.03)


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    "kind", ["drift", "slips", "biased by sex", "growing", "reference", "external"]
)
def test_a_substudy_lies_within_its_fitted_limits(kind, piped):
    study = designs.substudy(kind, 6000, 0, size=2000)
    model = sm.LandweberFridmanClassifier(**study.params)
    model = sm.make_pipeline(StandardScaler(), model) if piped else model
    display = sm.SubstudyDisplay.from_estimator(model.fit(study.X, study.y), study.X, "x")
    (x, y), own = display.ax_.lines[0].get_xydata().T, display.agreement
    assert np.mean((own.lower < y) & (y < own.upper)) == pytest.approx(0.95, abs=3.5 * 0.005)
    assert np.abs(own.errors - own.fitted)[50:-50].max() < 0.2
    if kind == "drift":
        np.testing.assert_allclose(np.sort(y), np.sort((study.X.again - study.X.x).dropna()))
    if kind == "growing":
        np.testing.assert_allclose(x, np.sort(study.X.true.dropna()))


def test_a_substudy_display_needs_a_substudy(make):
    model, X, _ = make()
    with pytest.raises(ValueError, match="has no sub-study"):
        sm.SubstudyDisplay.from_estimator(model, X, NAME)


def test_an_effect_curve_needs_no_outcome():
    X, y = sample()
    model = sm.NaiveClassifier().fit(X, y)
    draw = sm.EffectCurveDisplay.from_estimator
    displays = draw(model, X, y, "z"), draw(model, X, "z"), draw(model, X, column="z")
    assert [display.name for display in displays] == ["z"] * 3
    with pytest.raises(TypeError, match="needs the column"):
        draw(model, X, y)


def ratio_ticks(low, high):
    """The labels of a forest plot's axis, once it is zoomed to these limits."""
    ax = sm.ForestDisplay.from_estimator(sm.NaiveClassifier().fit(*sample())).ax_
    ax.set_xlim(low, high)
    return [label.get_text() for label in ax.get_xticklabels(which="both")]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.95, 1.1, "0.96 0.98 1 1.02 1.04 1.06 1.08 1.1"),
        (0.4, 5, "0.5 1 2 4"),
        (0.01, 100, "0.01 0.1 1 10 100"),
        (1e-5, 1e2, "0.00001 0.0001 0.001 0.01 0.1 1 10 100"),
    ],
)
def test_a_ratio_axis_has_plain_ticks(low, high, expected):
    assert ratio_ticks(low, high) == expected.split()


def test_ratio_ticks_spread_over_any_range_and_hold_1():
    sizes = np.geomspace(1e-3, 40, 40)
    for below, above in product(sizes, sizes):
        ticks = np.log(RatioLocator().tick_values(np.exp(-below), np.exp(above)))
        assert 3 <= len(ticks) <= 9
        assert np.abs(ticks).min() < 1e-9
        assert np.diff([-below, *ticks, above]).max() < 0.45 * (below + above)


def test_sensitivity_of_an_effect(make):
    model, X, y = make()
    display = sm.SensitivityDisplay.from_estimator(
        model, X, y, scales=[1], per={NAME: 2}, effect=True
    )
    expected = sm.odds_ratio(model, NAME, 12, 10).estimate
    np.testing.assert_allclose(lines(display)[0], [[1, expected]])
    assert display.ax_.get_yscale() == "log"
