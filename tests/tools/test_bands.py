"""effect_table(quantiles=), against formulas and against averages over the true values."""

from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from skmeasure._inference import true_distribution


def sample(n=4000, seed=0, noise=1.0):
    generator = np.random.default_rng(seed)
    z = generator.standard_normal(n)
    x = 0.6 * z + 0.8 * generator.standard_normal(n)
    X = pd.DataFrame({"x": generator.normal(x, 0.5), "z": z, "g": generator.choice(["a", "b"], n)})
    return X, generator.normal(x + 0.5 * z, noise), x


def band_rows(table, name):
    frame = table.to_frame()
    return frame[frame.index.str.fullmatch(rf"{name}\[Q\d+\]")]


def contrasts_of(effects, values, count):
    means = pd.Series(effects).groupby(pd.qcut(np.asarray(values), count), observed=True).mean()
    return (means - means.iloc[0]).to_numpy()[1:]


def normal_contrasts(count):
    means = -np.diff(stats.norm.pdf(stats.norm.ppf(np.linspace(0, 1, count + 1)))) * count
    return means[1:] - means[0]


@pytest.fixture(scope="module")
def line():
    X, y, _ = sample()
    return sm.CorrectedScoreRegressor(error_variance={"x": 0.25}).fit(X, y), X, y


@pytest.mark.parametrize("count", [2, 5, 7])
def test_a_line_on_a_normal_value_has_the_truncated_normal_means(count):
    X, y, _ = sample()
    model = sm.CorrectedScoreRegressor(error_variance=0.25).fit(X[["x"]], y)
    rows = band_rows(sm.effect_table(model, quantiles={"x": count}), "x")
    sd = np.sqrt(X.x.var() - 0.25)
    assert rows.estimate.to_numpy() == pytest.approx(
        model.coef_[0] * sd * normal_contrasts(count), rel=1e-3
    )
    limits = stats.norm.ppf(np.arange(1, count + 1) / count, X.x.mean(), sd)
    assert rows.band_lower.to_numpy() == pytest.approx(limits[:-1], abs=1e-3)
    assert rows.band_upper.to_numpy() == pytest.approx(limits[1:], abs=1e-3)


def test_the_trend_of_a_line_is_the_test_of_its_slope():
    X, y, _ = sample(300, noise=12)
    model = sm.CorrectedScoreRegressor(error_variance={"x": 0.25}).fit(X, y)
    rows = band_rows(sm.effect_table(model, quantiles={"x": 4}), "x")
    assert 0.001 < rows.p_trend.iloc[0] == pytest.approx(model.summary()["p_value"][1])


def test_a_symmetric_square_has_no_trend():
    x = np.linspace(-1, 1, 600)
    noise = np.random.default_rng(0).normal(0, 0.2, 300)
    y = x**2 + np.r_[noise, noise[::-1]]
    model = sm.NaiveRegressor(quadratic=True).fit(x[:, None], y)
    table = sm.effect_table(model, quantiles={0: 3})
    assert table["p_value"][0] < 1e-6
    assert table["p_trend"][0] > 0.9


def test_a_skewed_value_is_deconvolved():
    generator = np.random.default_rng(0)
    x = generator.gamma(2, 0.5**0.5, 30_000)
    X = pd.DataFrame({"x": generator.normal(x, 0.5)})
    model = sm.CorrectedScoreRegressor(error_variance=0.25, quadratic=True)
    model.fit(X, generator.normal(x**2 / 4))
    rows = band_rows(sm.effect_table(model, quantiles={"x": 5}), "x")
    assert rows.estimate.to_numpy() == pytest.approx(contrasts_of(x**2 / 4, x, 5), abs=0.06)
    # The readings' lowest quintile is 0.1 lower than the true one, and a normal's highest 0.13 up.
    assert rows.band_lower.to_numpy() == pytest.approx(
        np.quantile(x, [0.2, 0.4, 0.6, 0.8]), abs=0.06
    )


def test_the_bands_are_those_of_true_density(line):
    model, X, _ = line
    limits = band_rows(sm.effect_table(model, quantiles={"x": 4}), "x").band_lower
    for k, limit in enumerate(limits, 1):
        values = np.linspace(-7, limit, 200)
        below = np.trapezoid(model.true_density(X[:2000], "x", values), values) / 2
        below += np.trapezoid(model.true_density(X[2000:], "x", values), values) / 2
        assert below == pytest.approx(k / 4, abs=1e-3)


def test_an_exact_curve_is_averaged_over_the_sample():
    X, y, _ = sample(3000)
    model = sm.NaiveRegressor(curves={"z": sm.Spline(4)}).fit(X, y + X.z**2)
    rows = band_rows(sm.effect_table(model, quantiles={"z": 5}), "z")
    effects = sm.effect_curve(model, "z", X.z)["estimate"]
    assert rows.estimate.to_numpy() == pytest.approx(contrasts_of(effects, X.z, 5), abs=1e-4)
    assert list(rows.band_lower) == list(np.sort(X.z)[599:-1:600])


def test_the_naive_columns_are_the_naive_estimators_table(line):
    model, X, y = line
    table = sm.effect_table(model, quantiles={"x": 3})
    naive = sm.effect_table(sm.NaiveRegressor().fit(X, y), quantiles={"x": 3})
    # A third of these rows is not a whole number of them.
    assert table["naive"] == pytest.approx(naive["estimate"], rel=1 / len(X))
    assert table["naive_upper"] == pytest.approx(naive["upper"], rel=1e-3)


@pytest.mark.parametrize("estimator", [sm.CorrectedScoreRegressor, sm.NaiveRegressor])
def test_the_naive_bands_of_a_biased_reading_are_in_its_own_units(estimator):
    X, y, x = sample(1500)
    X = X.assign(x=3 + 2 * X.x, gold=pd.Series(x[:300]))
    model = estimator(error_variance={"x": sm.Validation("gold")}).fit(X, y)
    rows = band_rows(sm.effect_table(model, quantiles={"x": 3}), "x")
    assert rows.naive.to_numpy() == pytest.approx(
        model.naive_estimates_[1] * contrasts_of(X.x, X.x, 3)
    )


@pytest.mark.parametrize("column", ["x", "z"])
def test_weights_count_as_repeated_rows(column):
    X, y, _ = sample(1000)
    counts = np.where(X[column] > 0.5, 3, 1)
    model = sm.CorrectedScoreRegressor(error_variance={"x": 0.25})
    weighted = clone(model).fit(X, y, sample_weight=counts)
    repeated = model.fit(X.loc[X.index.repeat(counts)], np.repeat(y, counts))
    first, second = (
        band_rows(sm.effect_table(fit, quantiles={column: 3}), column)
        for fit in (weighted, repeated)
    )
    assert first.band_lower.to_numpy() == pytest.approx(second.band_lower.to_numpy(), abs=0.02)
    assert first.estimate.to_numpy() == pytest.approx(second.estimate.to_numpy(), rel=0.01)


def standard_error(table):
    return (table["upper"][0] - table["lower"][0]) / (2 * 1.96)


@pytest.fixture
def without_shape(monkeypatch):
    """Leave only the sampling error, which can be derived."""
    monkeypatch.setattr(true_distribution, "_SHAPE_SD", 1e-9)


@pytest.mark.usefixtures("without_shape")
@pytest.mark.parametrize(
    ("error", "variance"), [(0.0, 0.0), (0.3, 0.3), (sm.Reliability(1 / 1.3), 0.3)]
)
def test_the_standard_error_allows_for_the_distribution(error, variance):
    """The halves differ by 2 E|X| × the slope, and |x| ≈ √(2 / π) (1 + H₂ / 2 − H₄ / 24)."""
    n = 40_000
    generator = np.random.default_rng(0)
    x = generator.standard_normal(n)
    w = generator.normal(x, variance**0.5)
    y = generator.normal(x, 0.3)
    model = sm.CorrectedScoreRegressor(error_variance=error) if error else sm.NaiveRegressor()
    table = sm.effect_table(model.fit(w[:, None], y), quantiles={0: 2})
    factor = 2 * np.sqrt(2 / np.pi)
    if not error:
        influence = factor * x * (y - x) + 2 * np.abs(x)
    else:
        hermite = w**4 - 6 * 1.3 * w**2
        influence = factor * (w * y - w**2 / (2 if error == variance else 2 * 1.3) - hermite / 24)
    assert standard_error(table) == pytest.approx(influence.std() / np.sqrt(n), rel=0.03)


@pytest.mark.usefixtures("without_shape")
def test_an_estimated_error_variance_moves_the_bands_against_the_slope():
    """With few replicates, the contrast's relative error is half the slope's: it is ∝ 1 / SD(X)."""
    generator = np.random.default_rng(0)
    x = generator.standard_normal(60_000)
    X = pd.DataFrame(generator.normal(x, 0.5, (2, len(x))).T, columns=["a", "b"])
    X.loc[300:, "b"] = np.nan
    error = {"x": sm.Replicates(["a", "b"], exchangeable=True)}
    model = sm.CorrectedScoreRegressor(error_variance=error).fit(X, generator.normal(x, 0.3))
    bands = sm.effect_table(model, quantiles={"x": 2})
    slope = sm.effect_table(model)
    relative = [standard_error(table) / table["estimate"][0] for table in (bands, slope)]
    assert relative[0] / relative[1] == pytest.approx(0.5, abs=0.05)


def test_the_interval_allows_for_a_sharp_end_that_the_error_hides():
    """So precise a slope leaves the second quintile's contrast a bias of many sampling errors."""
    generator = np.random.default_rng(0)
    x = generator.gamma(1.5, 1.5**-0.5, 30_000)
    model = sm.CorrectedScoreRegressor(error_variance=0.3)
    model.fit(generator.normal(x, 0.3**0.5)[:, None], generator.normal(x, 0.5))
    table = sm.effect_table(model, quantiles={0: 5})
    truth = contrasts_of(x, x, 5)
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()
    assert (table["upper"] - table["lower"] < 0.3).all()


def test_interactions_hold_the_partner_at_its_reference_or_at_a_value():
    X, y, _ = sample()
    model = sm.NaiveRegressor(interactions=[("x", "g"), ("x", "z")]).fit(X, y + X.x * X.z)
    coef = dict(zip(model.term_names_, model.coef_, strict=True))
    gap_x, gap_z = (contrasts_of(X[name], X[name], 2)[0] for name in "xz")
    lowest_z = X.z[X.z <= X.z.median()].mean()
    quantiles = {"x": 2, "z": 2}
    found = sm.effect_table(model, quantiles=quantiles).to_frame().estimate
    assert found["x[Q2]"] == pytest.approx(gap_x * (coef["x"] + coef["x:z"] * lowest_z))
    assert found["x[Q2]:z[Q2]"] == pytest.approx(gap_x * gap_z * coef["x:z"])
    assert found["x[Q2]:g[b]"] == pytest.approx(gap_x * coef["x:g[b]"])
    held = sm.effect_table(model, quantiles=quantiles, at={"z": 1, "g": "b"}).to_frame().estimate
    assert held["x[Q2]"] == pytest.approx(gap_x * (coef["x"] + coef["x:z"] + coef["x:g[b]"]))


def test_a_pipeline_gives_raw_units():
    X, y, _ = sample()
    X = 50 + 10 * X[["x", "z"]]
    model = sm.CorrectedScoreRegressor(error_variance={"x": 25}, quadratic=True)
    piped = sm.make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    expected, found = (
        sm.effect_table(fit, quantiles={"x": 3, "z": 4}).to_frame()
        for fit in (model.fit(X, y), piped)
    )
    invariant = ["comparison", "estimate", "naive", "band_lower"]
    pd.testing.assert_frame_equal(found[invariant], expected[invariant], rtol=1e-6)
    # The degrees of freedom of a combination depend a little on the units.
    assert found.lower.to_numpy() == pytest.approx(expected.lower.to_numpy(), rel=1e-3)


def test_pooled_fits_average_their_contrasts(line):
    fits = [clone(line[0]).fit(*sample(500, seed)[:2]) for seed in range(3)]
    each = [band_rows(sm.effect_table(fit, quantiles={"x": 3}), "x") for fit in fits]
    pooled = band_rows(sm.effect_table(sm.pool(fits), quantiles={"x": 3}), "x")
    for column in ("estimate", "band_lower"):
        assert pooled[column].to_numpy() == pytest.approx(
            np.mean([t[column] for t in each], axis=0)
        )


def test_a_cox_model_gives_hazard_ratios():
    X, _, x = sample(1500)
    times = np.random.default_rng(1).exponential(np.exp(-0.5 * x))
    y = pd.DataFrame({"time": np.minimum(times, 2), "event": times < 2})
    model = sm.CoxRegressor(error_variance={"x": 0.25}).fit(X, y)
    rows = band_rows(sm.effect_table(model, quantiles={"x": 3}), "x")
    truth = np.exp(0.5 * normal_contrasts(3))
    assert ((rows.lower < truth) & (truth < rows.upper)).all()


def test_two_phases_weight_the_validated_rows():
    X, y, x = sample(6000)
    probability = np.where(X.x > 0, 0.6, 0.15)
    is_validated = np.random.default_rng(1).random(len(x)) < probability
    X = X.assign(gold=np.where(is_validated, x, np.nan), p=probability)
    error = {"x": sm.Validation("gold")}
    model = sm.TwoPhaseRegressor(error_variance=error, probability="p").fit(X, y)
    rows = band_rows(sm.effect_table(model, quantiles={"x": 3}), "x")
    assert rows.band_lower.to_numpy() == pytest.approx([-0.43, 0.43], abs=0.1)
    assert ((rows.lower < normal_contrasts(3)) & (normal_contrasts(3) < rows.upper)).all()
    slope = model.naive_estimates_[1]
    assert rows.naive.to_numpy() == pytest.approx(slope * contrasts_of(X.x, X.x, 3), rel=0.01)


def with_floor(share):
    dose = np.maximum(np.arange(1.0, 1001) - 1000 * share, 0)
    X = pd.DataFrame({"dose": dose, "capped": -dose[::-1]})
    return X, np.random.default_rng(0).normal(dose / 100)


def test_a_heap_is_one_band():
    X, y = with_floor(0.5)
    model = sm.NaiveRegressor().fit(X, y)
    table = sm.effect_table(model, quantiles={"dose": 5})
    assert table["reference"][0] == "Q1, 0"
    assert table["estimate"][:3] == pytest.approx(model.coef_[0] * np.array([50.5, 200.5, 400.5]))
    assert "the bands hold 50%, 10%, 20%, 20%" in repr(table)
    assert sm.effect_table(model, quantiles={"capped": 5})["comparison"][-1] == "Q4, 0"


def test_a_heap_that_leaves_two_bands_is_refused_with_advice_that_works():
    model = sm.NaiveRegressor().fit(*with_floor(0.85))
    with pytest.raises(ValueError, match=r"is 0 in 85% .* \{'dose': \[0.425, 0.925\]\}"):
        sm.effect_table(model, quantiles={"dose": 5})
    table = sm.effect_table(model, quantiles={"dose": [0.425, 0.925]})
    assert list(table["band_lower"][:2]) == [0, 75]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_limit_is_not_put_within_a_heap_of_noisy_readings(sign):
    X, y = with_floor(0.5)
    model = sm.CorrectedScoreRegressor(error_variance=50)
    model.fit(sign * X[["dose"]], y)
    with pytest.raises(ValueError, match="in 50% of the sample") as caught:
        sm.effect_table(model, quantiles={"dose": 5})
    advised = literal_eval(str(caught.value).split("quantiles=")[1].rstrip("."))
    assert len(sm.effect_table(model, quantiles=advised)["estimate"]) == 2


def test_a_limit_may_lie_among_censored_readings():
    X, y, x = sample()
    error = {"x": sm.Censored(0.25, below=-0.4)}
    model = sm.LikelihoodRegressor(error_variance=error)
    model.fit(X.assign(x=X.x.clip(-0.4)), y)
    rows = band_rows(sm.effect_table(model, quantiles={"x": 5}), "x")
    assert rows.band_lower.iloc[0] == pytest.approx(np.quantile(x, 0.2), abs=0.1)
    assert ((rows.lower < normal_contrasts(5)) & (normal_contrasts(5) < rows.upper)).all()


def test_true_zeros_are_the_lowest_band():
    X, _, x = sample()
    is_zero = X.index % 10 < 3
    dose = np.where(is_zero, 0, np.exp(x / 2))
    X["x"] = np.where(is_zero, 0, np.exp(X.x / 2))
    model = sm.MeasurementErrorRegressor(error_variance={"x": sm.Multiplicative(0.25 / 4)})
    model.fit(X, np.random.default_rng(1).normal(dose))
    rows = band_rows(sm.effect_table(model, quantiles={"x": 5}), "x")
    truth = np.array(
        [part.mean() for part in np.split(np.sort(dose), [1200, 1600, 2400, 3200])[1:]]
    )
    assert rows.reference.iloc[0] == "Q1, 0"
    assert ((rows.lower < truth) & (truth < rows.upper)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"quantiles": 5}, "quantiles is a dict"),
        ({"quantiles": {"g": 3}}, "is a category"),
        ({"quantiles": {"flag": 3}}, "no more than two values"),
        ({"quantiles": {"grade": 5}}, "only 3 distinct values"),
        ({"quantiles": {"x": 3}, "per": {"x": 2}}, "both per and quantiles"),
        *(
            ({"quantiles": {"x": stated}}, "number of bands from 2 to 20")
            for stated in (1, 21, 2.5, True, "5", None, [], [0.6, 0.3], [120, 140], [np.nan])
        ),
    ],
)
def test_bad_input_is_refused(arguments, message):
    X, y, _ = sample(90)
    model = sm.NaiveRegressor().fit(X.assign(flag=[0, 1] * 45, grade=[1, 2, 3] * 30), y)
    with pytest.raises(ValueError, match=message):
        sm.effect_table(model, **arguments)


def test_it_shows_as_text_html_and_a_forest(line):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    display = sm.ForestDisplay.from_estimator(line[0], quantiles={"x": 3})
    for text in (repr(display.report), display.report._repr_html_()):
        assert "p for trend" in text
        assert "Q3, over 0.4" in text
    assert display.ax_.get_yticklabels()[0].get_text().startswith("x: Q1, up to -0.4")
    assert [text.get_text() for text in display.ax_.texts] == ["p for trend <0.001"]
    pyplot.close(display.figure_)
