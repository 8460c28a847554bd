"""Joint tests, the table of effects, absolute risks and pooled fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from scipy import special, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skmeasure as sm
from benchmarks.accuracy import reporting
from benchmarks.common.category_designs import misclassified, two_phases
from benchmarks.common.harness import fit
from skmeasure._inference.rubin import combined
from skmeasure._numerics.intervals import Wald

from ..support import estimates

LF = sm.LandweberFridmanClassifier


def cohort(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"sbp": rng.normal(125, 15, n), "race": rng.choice(list("abc"), n)})
    X = X.assign(male=rng.integers(0, 2, n), age=rng.normal(50, 10, n))
    y = rng.logistic(size=n) < (X.sbp - 130) / 20 + 0.5 * (X.race == "b") + (X.age - 50) / 30
    return X.assign(sbp=rng.normal(X.sbp, 8)), y


def by_statsmodels(X, y, link=statsmodels.Logit):
    design = statsmodels.add_constant(pd.get_dummies(X, drop_first=True).astype(float))
    return link(y, design).fit(disp=0, cov_type="HC0")


def test_wald_test_matches_statsmodels():
    X, y = cohort()
    model = sm.NaiveClassifier(quadratic=["sbp"], interactions=[("sbp", "male")]).fit(X, y)
    reference = by_statsmodels(X.assign(square=X.sbp**2, cross=X.sbp * X.male), y)
    for terms, options, names in [
        ("race", {}, ["race_b", "race_c"]),
        ("sbp", {}, ["sbp", "square", "cross"]),
        ("sbp", {"nonlinear": True}, ["square"]),
        (["race[b]", "age"], {}, ["race_b", "age"]),
        (["race", "sbp:male"], {}, ["race_b", "race_c", "cross"]),
    ]:
        ours, theirs = (
            sm.wald_test(model, terms, **options),
            reference.wald_test(names, scalar=True),
        )
        assert (ours.df, ours.df_denominator) == (len(names), np.inf)
        np.testing.assert_allclose(
            [ours.statistic, ours.p_value], [theirs.statistic, theirs.pvalue], rtol=1e-4
        )
    with pytest.raises(ValueError, match="needs a Spline or a square of 'age'"):
        sm.wald_test(model, "age", nonlinear=True)
    with pytest.raises(ValueError, match="'bmi', which is not a column"):
        sm.wald_test(model, "bmi")


def test_nonlinear_terms_are_those_beyond_a_line():
    X, y = cohort()
    model = LF(
        error_variance={"sbp": 64}, curves={"sbp": sm.Spline(4)}, interactions=[("sbp", "male")]
    )
    test = sm.wald_test(model.fit(X, y), "sbp", nonlinear=True)
    assert test.terms == ["sbp'", "sbp''", "sbp':male", "sbp'':male"]


def test_the_table_scales_the_coefficients():
    X, y = cohort()
    model = LF(error_variance={"sbp": 64}).fit(X, y)
    report = sm.effect_table(model, per={"sbp": "sd", "age": 10}, level=0.9)
    table, steps = report.to_frame(), np.array([np.sqrt(X.sbp.var(ddof=0) - 64), 1, 1, 1, 10])
    assert list(table.index) == model.term_names_
    np.testing.assert_allclose(np.log(table.estimate), steps * model.coef_[0])
    np.testing.assert_allclose(
        np.log(table[["lower", "upper"]]), steps[:, None] * model.conf_int(0.9)[1:]
    )
    plain = by_statsmodels(X, y).conf_int(0.1).loc[["sbp", "race_b", "race_c", "male", "age"]]
    np.testing.assert_allclose(
        np.log(table[["naive_lower", "naive_upper"]]), steps[:, None] * plain, rtol=1e-5
    )
    shown = report.to_frame(formatted=True)
    assert shown.loc["race"].iloc[0].tolist() == ["a", "1 (reference)", "", "1 (reference)"]
    assert shown.loc["age", "odds ratio (90% CI)"] == "{:.2f} ({:.2f} to {:.2f})".format(
        *table.loc["age", "estimate":"upper"]
    )
    assert "1 (reference)" in report._repr_html_()


def test_curves_and_products_are_rows_of_odds_ratios():
    X, y = cohort()
    curves = {"sbp": sm.Spline(3), "age": sm.Steps([45, 60])}
    model = LF(error_variance={"sbp": 64}, curves=curves, interactions=[("sbp", "race")]).fit(X, y)
    table = sm.effect_table(model, per={"sbp": [120, 140]}).to_frame()
    within = {race: sm.odds_ratio(model, "sbp", 140, 120, at={"race": race}) for race in "ab"}
    np.testing.assert_allclose(
        table.loc["sbp[140]", "estimate":"upper"].tolist(), list(vars(within["a"]).values())
    )
    assert table.estimate["sbp[140]:race[b]"] == pytest.approx(
        within["b"].estimate / within["a"].estimate
    )
    assert table.estimate["age[45, 60)"] == pytest.approx(
        sm.odds_ratio(model, "age", 50, 30).estimate
    )
    moved = sm.effect_table(model, per={"sbp": [120, 140]}, at={"race": "b"}).to_frame()
    assert moved.estimate["sbp[140]"] == pytest.approx(within["b"].estimate)
    curve = sm.effect_curve(model, "sbp", [120, 140], reference=120, at={"race": "a"}).to_frame()
    np.testing.assert_allclose(curve, [[1, 1, 1], list(vars(within["a"]).values())])


@pytest.mark.parametrize(
    ("per", "says"),
    [
        ({"race": 2}, "is a category"),
        ({"sbp": 0}, "not zero"),
        ({"bmi": 1}, "not a column"),
        (10, "a dict"),
    ],
)
def test_a_step_that_means_nothing(per, says):
    with pytest.raises(ValueError, match=says):
        sm.effect_table(sm.NaiveClassifier().fit(*cohort(300)), per)


def test_a_column_in_small_units_points_to_per():
    X, y = cohort()
    model = sm.NaiveClassifier().fit(X.assign(sbp=X.sbp / 4000), y)
    text = str(model.summary())
    assert "e+" not in text
    assert "One unit of 'sbp'" in text
    assert "per={column: step}" in text
    assert "Choose one with per=" in str(sm.effect_table(model))


def test_names_stay_text():
    X, y = cohort(500)
    report = sm.effect_table(sm.NaiveClassifier().fit(X.rename(columns={"age": "<b>$a$"}), y))
    assert "&lt;b&gt;$a$" in report._repr_html_()
    ax = sm.ForestDisplay(report).plot().ax_
    assert ax.get_xscale() == "log"
    assert not any(label.get_parse_math() for label in ax.get_yticklabels())


def test_a_ratio_curve_has_a_log_axis_a_reference_and_a_rug():
    X, y = cohort()
    model = LF(error_variance={"sbp": 64}, quadratic=["sbp"]).fit(X, y)
    display = sm.EffectCurveDisplay.from_estimator(model, X, y, "sbp", reference=120)
    assert display.ax_.get_yscale() == "log"
    assert display.corrected.to_frame().loc[120].tolist() == [1, 1, 1]
    assert np.isin(display.rug, X.sbp).all()
    assert len(display.rug) > 300


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_marginal_risks_match_statsmodels(link):
    X, y = cohort()
    model = sm.NaiveClassifier(link=link).fit(X, y)
    reference = by_statsmodels(X, y, statsmodels.Logit if link == "logit" else statsmodels.Probit)
    margins = reference.get_margeff(dummy=True).summary_frame().loc["male"]
    row = sm.marginal_curve(model, X, "male", [1], reference=0).to_frame().loc[1]
    assert row.estimate == pytest.approx(margins["dy/dx"], rel=1e-5)
    assert (row.upper - row.lower) / 2 / 1.96 == pytest.approx(margins["Std. Err."], rel=1e-3)
    assert sm.marginal_curve(model, X, "race")["value"].tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("cls", "kind", "column"),
    [
        (LF, "noisy", "x"),
        (LF, "noisy", "u"),
        (LF, "noisy", "g"),
        (LF, "misclassified", "u"),
        (sm.TwoPhaseClassifier, "two phases", "x"),
        (sm.TwoPhaseClassifier, "two phases", "g"),
    ],
)
def test_marginal_risks_average_over_the_other_true_values(cls, kind, column):
    study = reporting.study(kind, 40_000, 0)
    values = ["a", "b"] if column == "g" else [-1, 1.5]
    found = sm.marginal_curve(fit(cls, study), study.X, column, values, level=0.9995)
    truth = [reporting.true_risk(column, value) for value in values]
    assert (found["lower"] < truth).all()
    assert (found["upper"] > truth).all()
    assert (found["upper"] - found["lower"] < 0.08).all()


def test_marginal_risks_with_a_full_set_of_dummies():
    X, y = cohort(1000)
    full, reduced = (
        sm.marginal_curve(LF(error_variance={"sbp": 64}).fit(table, y), table, "age", [40, 60])
        for table in (pd.get_dummies(X), X)
    )
    np.testing.assert_allclose(full.to_frame(), reduced.to_frame(), rtol=1e-6)


def test_a_weighted_fit_needs_its_weights_for_a_risk():
    X, y = cohort()
    weights = np.where(X.age > 50, 5.5, 1)
    model = sm.NaiveClassifier().fit(X, y, weights)
    with pytest.raises(ValueError, match="Pass sample_weight"):
        sm.marginal_curve(model, X, "male", [1])
    with pytest.raises(sm.FailedCheckError, match="another order"):
        sm.marginal_curve(model, X[::-1], "male", sample_weight=pd.Series(weights))
    assert sm.marginal_curve(model, X, "male", sample_weight=1)["value"].tolist() == [0, 1]
    found = sm.marginal_curve(model, X, "male", [1], sample_weight=weights)["estimate"]
    assert found == pytest.approx(
        np.average(model.predict_proba(X.assign(male=1))[:, 1], weights=weights)
    )


def test_a_risks_interval_allows_for_weights_that_follow_the_outcome():
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        X = pd.DataFrame(rng.normal(size=(600, 2)))
        y = rng.normal(X[1], 1)
        probabilities = np.where(y > 1, 1, 0.25)
        kept = rng.random(600) < probabilities
        X, y, weights = X[kept].rename(columns=str), y[kept], 1 / probabilities[kept]
        row = sm.marginal_curve(
            sm.NaiveRegressor().fit(X, y, weights), X, "0", [0], sample_weight=weights
        )
        found.append([row["estimate"][0], (row["upper"] - row["lower"])[0] / 3.94])
    estimate, error = np.transpose(found)
    assert error.mean() == pytest.approx(estimate.std(), rel=0.2)


def test_a_pipeline_reports_in_raw_units():
    X, y = cohort()
    model = LF(
        error_variance={"sbp": 64}, curves={"sbp": sm.Spline(3)}, interactions=[("race", "age")]
    )
    steps = make_column_transformer(
        (OneHotEncoder(drop="first"), ["race"]), (StandardScaler(), ["age", "male", "sbp"])
    )
    fits = clone(model).fit(X, y), sm.make_pipeline(steps, model).fit(X, y)
    for tool in (
        lambda m: (
            sm.effect_table(m, per={"age": "sd"}).to_frame().select_dtypes(float).sort_index()
        ),
        lambda m: sm.marginal_curve(m, X, "age", [40, 60]).to_frame(),
        lambda m: sm.marginal_curve(m, X, "race", reference="a").to_frame(),
        lambda m: sm.wald_test(m, "race").p_value,
        lambda m: sm.wald_test(m, "sbp", nonlinear=True).p_value,
    ):
        np.testing.assert_allclose(*map(tool, fits), rtol=5e-3, atol=1e-5)


def test_misclassified_and_two_phase_fits_are_reported():
    model = fit(LF, misclassified("three levels", 3000, 0))
    assert sm.wald_test(model, "c").terms == ["c[b]", "c[c]"]
    model = fit(sm.TwoPhaseClassifier, two_phases("everything in doubt", 3000, 0))
    table = sm.effect_table(model)
    np.testing.assert_allclose(np.log(table["lower"]), model.conf_int()[1:, 0])
    np.testing.assert_allclose(np.log(table["naive"]), model.naive_estimates_[1:])


@pytest.mark.parametrize(("complete", "df"), [(np.inf, 6.125), (20.0, 3.4497)])
def test_rubins_rules_by_hand(complete, df):
    """Ū = 1 and B = 1 with three tables, so T = 7/3, of which imputing gives 4/7."""
    none = np.zeros((1, 0)), np.zeros(0), np.array([complete])
    wald = combined(
        [Wald(np.array([q]), np.array([[u]]), *none) for q, u in [(1, 0.5), (2, 1), (3, 1.5)]]
    )
    observed = 3 / 7 * complete * (21 / 23 if complete == 20 else 1)
    assert 1 / (1 / (2 * (7 / 4) ** 2) + 1 / observed) == pytest.approx(wald.df[0])
    assert wald.df[0] == pytest.approx(df, abs=0.02)
    np.testing.assert_allclose(
        wald.interval(0.95), [stats.t.interval(0.95, wald.df[0], 2, (7 / 3) ** 0.5)]
    )


def imputed(count=5):
    X, y = cohort()
    rng, gaps = np.random.default_rng(0), np.arange(len(y)) % 3 == 0
    return [X.assign(age=X.age.mask(gaps, rng.normal(50, 10, len(y)))) for _ in range(count)], y


def test_a_pooled_model_serves_every_effect():
    tables, y = imputed()
    fits = [LF(error_variance={"sbp": 64}, quadratic=["sbp"]).fit(X, y) for X in tables]
    model, each = sm.pool(fits), np.array([estimates(own) for own in fits])
    within, between = (
        np.mean([own.standard_errors_**2 for own in fits], axis=0),
        1.2 * each.var(axis=0, ddof=1),
    )
    limits = stats.t.interval(
        0.95, 4 * (1 + within / between) ** 2, each.mean(axis=0), np.sqrt(within + between)
    )
    np.testing.assert_allclose(model.conf_int(), np.transpose(limits), rtol=1e-6)
    np.testing.assert_allclose(model.summary()["upper"], limits[1], rtol=1e-6)
    j = 1 + model.term_names_.index("age")
    assert np.log(sm.odds_ratio(model, "age", 60, 50).upper) == pytest.approx(10 * limits[1][j])
    assert np.log(sm.effect_table(model).to_frame().upper["age"]) == pytest.approx(limits[1][j])
    assert sm.wald_test(model, "age").p_value == pytest.approx(model.summary()["p_value"][j])
    assert sm.wald_test(model, "race").p_value == pytest.approx(
        sm.wald_test(fits[0], "race").p_value, abs=1e-3
    )
    risks = [
        sm.marginal_curve(own, X, "age", [60])["estimate"]
        for own, X in zip(fits, tables, strict=True)
    ]
    assert sm.marginal_curve(model, tables, "age", [60])["estimate"] == pytest.approx(
        np.mean(risks)
    )
    logits = [special.logit(sm.effect_curve(own, "age", [60])["probability"]) for own in fits]
    assert special.logit(sm.effect_curve(model, "age", [60])["probability"]) == pytest.approx(
        np.mean(logits)
    )
    assert sm.turning_point(model, "sbp").kind == sm.turning_point(fits[0], "sbp").kind
    assert sm.EffectCurveDisplay.from_estimator(model, tables[0], y, "age", reference=50).ax_.lines


def test_fits_that_cannot_be_pooled():
    (first, second), y = imputed(2)
    model = sm.NaiveClassifier(curves={"age": sm.Spline(3)})
    with pytest.raises(ValueError, match="separate fits"):
        sm.pool([model.fit(X, y) for X in (first, second)])
    with pytest.raises(ValueError, match=r"knots of 'age'.*Spline\(\["):
        sm.pool([clone(model).fit(X, y) for X in (first, second)])
    with pytest.raises(ValueError, match="numbers of rows"):
        sm.pool([model, clone(model).fit(first[1:], y[1:])])
    with pytest.raises(ValueError, match="differ in their terms"):
        sm.pool([model, sm.NaiveClassifier().fit(first, y)])


def test_fits_whose_error_is_a_frozen_distribution_are_pooled_if_it_is_the_same():
    data = sm.datasets.make_stoklosa(300, random_state=0)
    first, same, wider = (
        sm.NaiveClassifier(error_variance={0: error}).fit(data.data, data.target)
        for error in (stats.laplace(0, 0.3), stats.laplace(scale=0.3), stats.laplace(scale=0.4))
    )
    np.testing.assert_allclose(sm.pool([first, same]).coef_, first.coef_)
    with pytest.raises(ValueError, match="differ in their errors"):
        sm.pool([first, wider])
