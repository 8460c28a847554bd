"""The Cox model and the conditional logit."""

import pickle
from functools import partial
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.duration.hazard_regression import PHReg

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.survival_designs import COEF, cohort, matched
from skmeasure import CoxRegressor as Cox

from ..checks.support import run_line

CORRECTING = ["conditional_score", "calibration", "simex"]


def worst_z(model, truth=COEF):
    return (np.abs(model.coef_ - truth) / model.standard_errors_).max()


def messy(n=400, seed=0):
    """With ties, delayed entry and three centres."""
    study, generator = cohort("normal", n, seed), np.random.default_rng([seed, 1])
    study.y["time"] = np.ceil(study.y.time * 20) / 20
    study.X["start"] = study.y.time * generator.random(n) * generator.integers(2, size=n)
    study.X["centre"] = generator.choice(list("abc"), n)
    study.params |= {"entry": "start", "baseline": "centre"}
    return study


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", [*CORRECTING, "naive"])
def test_a_slight_error_gives_statsmodels_fit(method, seed):
    X, y = (study := messy(seed=seed)).X, study.y
    model = Cox(**study.params | {"error_variance": {"x": 1e-9}}, method=method).fit(X, y)
    reference = PHReg(y.time, X[["x", "z"]], y.event, X.start, X.centre, ties="efron").fit()
    np.testing.assert_allclose(model.coef_, reference.params, 1e-5)
    assert model.covariance_.shape == model.conf_int().shape == (2, 2)


@pytest.mark.parametrize("method", CORRECTING)
def test_the_names_of_the_groups_do_not_matter(method):
    """They decide the order in which rows are held, which must not reach SIMEX's draws."""
    study = messy()
    renamed = study.X.assign(centre=study.X.centre.map({"a": "z", "b": "y", "c": "x"}))
    first, second = (Cox(**study.params, method=method).fit(X, study.y) for X in (study.X, renamed))
    np.testing.assert_allclose(second.coef_, first.coef_, 1e-6)
    np.testing.assert_allclose(second.standard_errors_, first.standard_errors_, 1e-6)


def test_hazards_that_span_many_powers_of_ten():
    generator = np.random.default_rng(0)
    x, groups = generator.uniform(0, 60, 300), generator.integers(3, size=300)
    times = generator.exponential(np.exp(-x))
    model = Cox(method="naive", baseline=1).fit(np.c_[x, groups], np.c_[times, np.ones(300)])
    risks = np.exp(model.coef_[0] * x) * ((times >= times[:, None]) & (groups == groups[:, None]))
    assert np.sum(x - risks @ x / risks.sum(axis=1)) == pytest.approx(0, abs=1e-5)


def test_matched_sets_without_error_are_statsmodels():
    study = matched("skewed", 600, 0)
    kept = np.random.default_rng(0).random(600) < 0.8
    X, y = study.X[kept], study.y[kept]
    with pytest.warns(match="Dropped"):
        reference = ConditionalLogit(y * 1, X[["x", "z"]], groups=X["set"]).fit(method="newton")
    labelled = X.assign(set="pair " + X["set"].astype(str))
    model = sm.ConditionalLogit(sets="set", method="naive").fit(labelled, y)
    np.testing.assert_allclose(model.coef_, reference.params, 1e-6)
    np.testing.assert_allclose(model.standard_errors_, reference.bse, 0.25)


def test_against_r(shared_csv):
    """survival 3.8, simex 1.8, and calibration by lme4."""
    table = shared_csv("data/nhanes3_sbp_cvd.csv").dropna(subset=["sbp1", "smoke"])
    X, y = table[["sbp1", "sex", "age", "smoke", "diabetes"]], table[["t", "d"]]
    naive = Cox(method="naive").fit(X, y)
    np.testing.assert_allclose(
        naive.coef_, [0.0879511, 0.494241, 0.919225, 0.27589, 0.521434], 1e-5
    )
    np.testing.assert_allclose(
        naive.standard_errors_, [0.0391654, 0.0940149, 0.0584573, 0.0981331, 0.112779], 1e-5
    )
    simex = Cox(error_variance={"sbp1": 0.326228}, method="simex").fit(X, y)
    assert simex.coef_[0] == pytest.approx(0.112337, abs=0.0445 / 4)
    X, error = X.assign(sbp2=table.sbp2), {"sbp": sm.Replicates(["sbp1", "sbp2"])}
    calibration = Cox(error_variance=error, method="calibration").fit(X, y)
    assert calibration.coef_[0] == pytest.approx(0.117122, abs=0.0494 / 4)
    default = Cox(error_variance=error).fit(X, y)
    assert default.coef_[0] == pytest.approx(0.111, abs=0.051 / 4)
    assert default.standard_errors_[0] == pytest.approx(0.051, abs=0.001)


@pytest.mark.parametrize("shape", ["normal", "skewed", "bimodal"])
@pytest.mark.parametrize(("cls", "design"), [(Cox, cohort), (sm.ConditionalLogit, matched)])
def test_the_default_finds_the_truth(cls, design, shape):
    model = fit(cls, design(shape, 30_000, 1, replicated=shape == "skewed"))
    assert worst_z(model) < 3.5
    assert 1 - model.naive_estimates_[0] > 6 * model.standard_errors_[0]


def test_an_error_that_follows_the_outcome_and_an_interaction():
    study, generator = cohort("skewed", 30_000, 2), np.random.default_rng(0)
    bars = np.where(study.y.event, 0.15, 0.45)
    X = study.X.assign(x=generator.normal(study.exact, bars**0.5), bars=bars)
    model = Cox(error_variance={"x": sm.PerRow("bars")}, interactions=[("x", "z")]).fit(X, study.y)
    assert worst_z(model, [1, 0.5, 0]) < 3.5


@pytest.mark.parametrize("method", ["conditional_score", "calibration"])
def test_the_sandwich_is_the_derivative_in_the_weights(method):
    """The reference is the delta method, by refits that estimate the error and X anew."""
    study = cohort("normal", 60, 0)
    study.params |= {"error_variance": {"x": 0.1}, "method": method, "cov_type": "linearized"}
    model = fit(Cox, study).set_params(tol=1e-12, stabilize=False)
    base, moves = model.fit(study.X, study.y).coef_, []
    for nudge in np.eye(60) * 1e-5:
        moves.append((clone(model).fit(study.X, study.y, 1 + nudge).coef_ - base) / 1e-5)
    np.testing.assert_allclose(model.covariance_, np.cov(moves, rowvar=False) * 60, 2e-3)


def test_calibration_allows_for_the_matching():
    """X's variance is 2.09 in all, and 1.09 within a set. A small effect leaves no other bias."""
    study = matched("normal", 60_000, 0)
    ranks = np.random.default_rng(1).gumbel(0.4 * study.exact).reshape(-1, 3)
    study.y = (ranks == ranks.max(axis=1, keepdims=True)).ravel()
    assert worst_z(fit(sm.ConditionalLogit, study, method="calibration"), [0.4, 0]) < 3.5


def test_survival_curves():
    """These many rows give a curve an SD of at most 0.003."""
    study = cohort("normal", 200_000, 0)
    model, times = pickle.loads(pickle.dumps(fit(Cox, study))), np.arange(1, 9)
    points = np.array([[-1, 0], [0, 0], [1, 0]])
    found = [each(times) for each in model.predict_survival_function_exact(points)]
    np.testing.assert_allclose(
        found, np.exp(-0.1 * np.outer(np.exp(points @ COEF), times)), atol=0.01
    )
    np.testing.assert_allclose(model.predict_exact(points), points @ model.coef_, atol=1e-9)
    # Given a reading of 2 and z = 0, X is normal.
    x = np.random.default_rng(0).normal(2 / 1.3, (0.3 / 1.3) ** 0.5, 100_000)
    row = pd.DataFrame({"x": [2.0], "z": [0.0]})
    (curve,) = model.predict_survival_function(row)
    np.testing.assert_allclose(
        curve(times), np.exp(-0.1 * np.outer(times, np.exp(x))).mean(axis=1), atol=0.015
    )
    np.testing.assert_array_equal(model.predict_survival_function(row, True)[0], curve.y)
    with pytest.raises(ValueError, match="within the follow-up"):
        curve(11)
    with pytest.raises(ValueError, match="2 GB"):
        model.predict_survival_function(study.X, return_array=True)


def test_each_group_has_its_own_baseline():
    study = cohort("normal", 20_000, 0)
    X = study.X.assign(site=np.tile(["slow", "usual"], 10_000))
    y = study.y.assign(time=study.y.time * np.tile([3, 1], 10_000))
    model = Cox(**study.params, baseline="site").fit(X, y)
    new = pd.DataFrame({"x": 0.0, "z": 0.0, "site": ["usual", "slow"]})
    found = [each(6) for each in model.predict_survival_function_exact(new)]
    np.testing.assert_allclose(found, np.exp([-0.6, -0.2]), atol=0.02)
    with pytest.raises(ValueError, match="no baseline hazard for 'new'"):
        model.predict_survival_function(new.assign(site="new"))
    np.testing.assert_array_equal(model.predict(X[["x", "z"]]), model.predict(X))


@pytest.mark.parametrize("seed", range(3))
def test_the_concordance_counts_the_pairs(seed):
    X, y = (study := messy(200, seed)).X, study.y
    X[["x", "z"]], weights = X[["x", "z"]].round(), np.random.default_rng(0).integers(3, size=200)
    model = Cox(entry="start", baseline="centre", method="naive").fit(X, y)
    risk, (time, event, start, centre) = (
        model.predict(X),
        map(np.asarray, (y.time, y.event, X.start, X.centre)),
    )
    later = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = event[:, None] & later & (start < time[:, None]) & (centre == centre[:, None])
    wins = (1 + np.sign(np.subtract.outer(risk, risk).round(9))) / 2
    expected = np.average(wins, weights=pairs * np.outer(weights, weights))
    assert model.score(X, y, weights) == pytest.approx(expected)


def test_heavy_ties_are_refused_with_lines_that_find_the_truth():
    study = cohort("skewed", 30_000, 0, periods=4)
    names = {"X": study.X, "y": study.y, "model": Cox(**study.params), "skmeasure": sm}
    with pytest.raises(sm.FailedCheckError, match="fall at 4 times") as caught:
        names["model"].fit(study.X, study.y)
    exec(caught.value.mend, names)
    model = names["model"]
    assert (np.abs(model.coef_[0, :2] - COEF) / model.standard_errors_[1:3]).max() < 3.5
    assert "hazard_ratio" in model.summary().columns
    assert worst_z(fit(Cox, study, waive=["ties"])) > 10


def test_light_ties_pass():
    assert worst_z(fit(Cox, cohort("normal", 5000, 0, periods=100))) < 3.5


def test_periods_with_entry_and_groups():
    X = pd.DataFrame({"w": [1.0, 2, 3, 4, 5], "in": [0, 1, 0, 0, 0], "g": list("aaabb")})
    y = [[1, 1], [2, 1], [2, 0], [1, 1], [2, 1]]
    rows, events, persons = sm.person_periods(X, y, entry="in", baseline="g")
    assert rows.to_dict("list") == {
        "w": [1, 2, 3, 3, 4, 5],
        "period": ["a to 1", "a to 2", "a to 1", "a to 2", "b to 1", "b to 1"],
    }
    assert (events.tolist(), persons.tolist()) == ([1, 1, 0, 0, 1, 0], [0, 1, 2, 2, 3, 4])


def test_the_forms_of_y_and_of_weights():
    X, y = (study := messy()).X, study.y
    model, counts = Cox(**study.params), np.random.default_rng(0).integers(3, size=len(y))
    expected = clone(model).fit(X, y).coef_
    for form in (
        y.to_numpy(float),
        y.to_numpy().tolist(),
        y[["event", "time"]].to_records(index=False),
    ):
        np.testing.assert_allclose(clone(model).fit(X, form).coef_, expected)
    rows = np.repeat(np.arange(len(y)), counts)
    repeated = clone(model).fit(X.iloc[rows], y.iloc[rows])
    counted = model.set_params(cov_type="frequency").fit(
        X, y.assign(time=y.time.where(counts > 0)), counts
    )
    np.testing.assert_allclose(counted.covariance_, repeated.covariance_)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda y: y[["event", "time"]], "swapped"),
        (lambda y: y.assign(time=y.time - 1), "time is negative"),
        (lambda y: y.assign(event=np.arange(len(y)) % 3), "event column holds 0.0, 1.0, 2.0"),
        (lambda y: y.assign(event=0), "no event"),
        (lambda y: y.assign(time=y.time / 3), "'start', is after the exit"),
        (lambda y: y.assign(time=y.time.where(y.event)), "The time or the event is missing"),
        (lambda y: y.time, "two columns"),
    ],
)
def test_bad_outcomes(change, says):
    study = messy()
    with pytest.raises(ValueError, match=says):
        Cox(**study.params).fit(study.X, change(study.y))


def test_bad_sets():
    X, y = (study := matched("normal", 900, 0)).X, study.y
    model = sm.ConditionalLogit(**study.params)
    with pytest.raises(sm.FailedCheckError, match="300 sets have several cases and one control"):
        model.fit(X, ~y)
    with pytest.raises(ValueError, match="No set of 'set' has both"):
        model.fit(X.assign(set=X.index), y)
    with pytest.raises(ValueError, match="sample_weight differs within a matched set"):
        model.fit(X, y, 1.0 + y)
    with pytest.raises(sm.FailedCheckError, match="ConditionalLogit"):
        sm.NaiveClassifier().fit(X.assign(set="s" + X["set"].astype(str))[:300], y[:300])


def test_redundant_and_separating_terms():
    study = matched("normal", 900, 0)
    model = sm.ConditionalLogit(**study.params).fit(study.X.assign(age=study.X["set"] % 7), study.y)
    assert model.summary()["note"].tolist() == ["", "", "redundant"]
    study = cohort("normal", 900, 0)
    study.params["stabilize"] = False
    safe = ~study.y.event & (study.X.index < 100)
    with pytest.warns(match="'safe' separates the events"):
        model = Cox(**study.params).fit(study.X.assign(safe=safe), study.y)
    rest = Cox(**study.params).fit(study.X[~safe], study.y[~safe])
    np.testing.assert_allclose(model.coef_[:2], rest.coef_, 1e-6)
    with pytest.warns(match="'leak' separates the events"):
        Cox(**study.params).fit(study.X.assign(leak=study.y.time.rank()), study.y)


def test_what_a_method_cannot_do():
    study = cohort("normal", 3000, 0)
    with pytest.raises(
        ValueError, match=r"curves of noisy columns.*Use method='landweber_fridman'"
    ):
        fit(Cox, study, curves={"x": sm.Spline(3)}, method="conditional_score")
    for method in CORRECTING:
        column = "z" if method == "conditional_score" else "x"
        model = fit(Cox, study, curves={column: sm.Spline(3)}, method=method)
        assert sm.wald_test(model, column).p_value < 1e-9
        assert 0.5 < model.predict_survival_function_exact([[0, 0]])[0](5) < 0.7
    with pytest.raises(ValueError, match=r"(?s)Use method='calibration' for an approx.*Berkson"):
        Cox(error_variance={"x": sm.Berkson(0.3)}).fit(study.X, study.y)
    with pytest.raises(sm.FailedCheckError, match="999"):
        Cox(**study.params).fit(study.X.assign(x=study.X.x.mask(study.X.index < 20, 999)), study.y)


def test_tools_and_pipelines():
    X, y = (study := messy(800)).X, study.y
    X["centre"] = X.centre.map({"a": 10, "b": 20, "c": 30})
    model = fit(Cox, study)
    piped = sm.make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    np.testing.assert_allclose(sm.effect_table(piped)["estimate"], np.exp(model.coef_), 1e-6)
    assert piped.score(X, y) == pytest.approx(model.score(X, y))
    np.testing.assert_allclose(
        *(m.predict_survival_function(X[:3], True) for m in (piped, model)), atol=1e-5
    )
    with pytest.raises(sm.FailedCheckError, match="'start' has been through StandardScaler"):
        make_pipeline(
            StandardScaler(with_mean=False).set_output(transform="pandas"), clone(model)
        ).fit(X, y.assign(time=y.time + 10))
    curve = sm.effect_curve(model, "x", [model.variable_means_[0] + 1])
    assert curve["estimate"][0] == pytest.approx(np.exp(model.coef_[0]))
    table = sm.compare([model, clone(model).set_params(method="naive")], X, y)
    assert table["method"].tolist() == ["conditional_score"] * 2 + ["naive"] * 2
    np.testing.assert_allclose(table["estimate"], [*model.coef_, *model.naive_estimates_])
    pooled = sm.pool([model, clone(model).fit(X, y)])
    assert pooled.summary()["term"].tolist() == ["x", "z"]
    np.testing.assert_allclose(pooled.standard_errors_, model.standard_errors_)
    with pytest.raises(TypeError, match="use its score"):
        sm.corrected_loss_scorer(model, X, y)
    search = GridSearchCV(model, {"interactions": [None, [("x", "z")]]}, cv=2, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.7


@pytest.mark.slow
def test_the_bootstrap_keeps_sets_whole():
    study = matched("normal", 1500, 0)
    model = fit(sm.ConditionalLogit, study)
    result = sm.bootstrap(model, study.X, study.y, n_resamples=60, random_state=0)
    np.testing.assert_allclose(result.standard_errors, model.standard_errors_, 3.5 / 120**0.5)
    assert "were not" not in str(result.summary())


@pytest.mark.parametrize("replicated", [False, True])
def test_matched_sets_whose_cases_are_measured_better(replicated):
    scores = []
    for seed in range(4):
        study, generator = matched("skewed", 15_000, seed), np.random.default_rng([seed, 1])
        if replicated:
            study.X["again"] = np.where(study.y, generator.normal(study.exact, 0.3**0.5), np.nan)
            error = sm.Replicates(["x", "again"])
        else:
            study.X["bars"], error = np.where(study.y, 0.1, 0.4), sm.PerRow("bars")
            study.X["x"] = generator.normal(study.exact, study.X.bars**0.5)
        model = sm.ConditionalLogit(error_variance={"x": error}, sets="set").fit(study.X, study.y)
        scores.append((model.coef_ - COEF) / model.standard_errors_)
    assert np.abs(np.sum(scores, axis=0) / 2).max() < 3.5
    assert "Pairwise corrected score" in str(model.summary())


def test_small_baseline_groups_are_the_independent_units():
    study = cohort("normal", 600, 0)
    X, model = study.X.assign(twins=np.arange(600) // 2), Cox(**study.params, baseline="twins")
    expected = clone(model).fit(X, study.y, clusters=X.twins).covariance_
    np.testing.assert_allclose(model.fit(X, study.y).covariance_, expected)


def test_labels_of_cases_and_of_many_sets():
    study = matched("normal", 1500, 0)
    model, X = fit(sm.ConditionalLogit, study), study.X.assign(set="s" + study.X["set"].astype(str))
    y = pd.Series(np.where(study.y, "case", "control"), dtype="category")
    scaler = make_column_transformer((StandardScaler(), ["x", "z"]))
    piped = sm.make_pipeline(scaler, clone(model)).fit(X, y)
    np.testing.assert_allclose(sm.effect_table(piped)["estimate"], np.exp(model.coef_), 1e-6)
    assert not sm.bootstrap(model, X, y, n_resamples=3, random_state=0).failures


def coarse_cohort(n=20_000, se=0.0, variance=30):
    """Its x has this error variance, stated as a reliability."""
    study = cohort("normal", n, 0, periods=4)
    X = study.X.assign(x=10 * study.X.x)
    return X, study.y, {"x": sm.Reliability(1 - variance / X.x.var(ddof=0), se=se)}


def follow(refused, **names):
    """The last step of the model after the line of the refusal that this call makes."""
    with pytest.raises(sm.FailedCheckError) as caught:
        refused()
    model = run_line(caught.value, **names)["model"]
    return model[-1] if hasattr(model, "steps") else model


@pytest.mark.parametrize("route", ["bare", "sensitivity"])
def test_the_line_for_ties_has_the_variance_among_people(route):
    X, y, error = coarse_cohort()
    model = Cox(error_variance=error)
    refused = model.fit if route == "bare" else partial(sm.sensitivity, model)
    mended = follow(partial(refused, X, y), model=model, X=X, y=y)
    assert mended.error_variance_["x"] == pytest.approx(30)
    with pytest.raises(sm.FailedCheckError, match="Efron"):
        Cox(error_variance=0).fit(X, y)


@pytest.mark.parametrize("layout", ["by reading", "by outcome", "counts", "shared"])
@pytest.mark.parametrize("level", [-4, -1])
def test_people_who_share_a_reading_are_not_taken_for_periods(layout, level):
    generator, place = (
        np.random.default_rng(0),
        np.arange(4000) // (50 if layout == "shared" else 1),
    )
    x, error = generator.standard_normal((2, 4000))[:, place]
    y = generator.exponential(size=4000) < np.exp(level + 0.7 * x)
    table = pd.DataFrame({"w": (x + 0.655 * error).round(1), "y": y})
    model = sm.LandweberFridmanClassifier(error_variance={"w": sm.Reliability(0.7)}, link="cloglog")
    design = {"clusters": place} if layout == "shared" else {}
    if layout == "counts":
        table = table.groupby(["w", "y"]).size().reset_index(name="n")
        design = {"sample_weight": table.n}
        model.set_params(cov_type="frequency")
    elif layout != "shared":
        table = table.sort_values(["w", "y"] if layout == "by reading" else ["y", "w"])
    assert model.fit(table[["w"]], table.y, **design).converged_


def test_families_that_share_a_reading_and_have_few_events_pass():
    generator = np.random.default_rng(0)
    families = np.sort(generator.integers(0, 150, 600))
    w = generator.standard_normal(150)[families]
    first = np.diff(families, prepend=-1) > 0
    y = first & (generator.logistic(size=600) < 0.5 * w - 2)
    assert abs(w[first].var() / w.var() - 1) > 0.02
    model = sm.LandweberFridmanClassifier(error_variance=sm.Reliability(0.7))
    assert model.fit(w[:, None], y, clusters=families).converged_


def test_a_code_among_the_values_is_found_in_matched_sets():
    data = sm.datasets.make_matched(700, random_state=0)
    X = pd.DataFrame(data.data, columns=["w", "age", "set"])
    X["age"] = (70 + 10 * X.age).round()
    model = sm.ConditionalLogit(error_variance={"w": 0.3}, sets="set")
    coded = X.assign(age=X.age.mask((X.age < 62) & (X.index % 2 == 0), 99))
    with pytest.raises(sm.FailedCheckError, match="'age' reads 99 in 191 rows"):
        model.fit(coded, data.target)
    # Here the rows that read 99 are truly that old.
    assert model.fit(X.assign(age=(X.age + 15).clip(upper=99)), data.target).converged_


@pytest.mark.parametrize("place", ["time", "z", "g"])
def test_a_refusal_counts_only_rows_with_weight(place):
    study, weights = cohort("normal", 500, 0), 1.0 * (np.arange(500) % 3 > 1)
    X, y = study.X.assign(g=np.arange(500) % 2.0), study.y.copy()
    (y if place == "time" else X).loc[2, place] = np.nan
    with pytest.raises(ValueError, match=r"in 1 row \(the first is row 2,"):
        Cox(baseline="g", **study.params).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("as_given", [pd.DataFrame, np.asarray])
def test_the_line_that_drops_rows_with_no_reading_runs(as_given):
    study = cohort("normal", 500, 0)
    study.X.loc[:9, "x"] = np.nan
    names = {"X": as_given(study.X), "y": as_given(study.y), "np": np}
    with pytest.raises(ValueError, match="no reading") as refusal:
        Cox(error_variance={0: 0.3}).fit(names["X"], names["y"])
    exec(str(refusal.value).splitlines()[-1].strip(), names)
    np.testing.assert_array_equal(names["X"], study.X[10:])


def test_entry_within_a_period_counts_from_the_next():
    X, y = (
        pd.DataFrame({"w": [1.0, 2, 3, 4], "in": [0, 0, 0.5, 0]}),
        [[1, 1], [2, 1], [2, 0], [2, 0]],
    )
    assert sm.person_periods(X, y, entry="in")[2].tolist() == [0, 1, 1, 2, 3, 3]


def test_a_second_reading_of_the_survivors():
    study = cohort("normal", 30_000, 0)
    again = np.random.default_rng(1).normal(study.exact, 0.3**0.5)
    X, error = (
        study.X.assign(again=np.where(study.y.time > 4, again, np.nan)),
        sm.Replicates(["x", "again"]),
    )
    assert worst_z(Cox(error_variance={"x": error}).fit(X, study.y)) < 3.5


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("dtype", [None, object, "category"])
@pytest.mark.parametrize(
    "labels",
    [("1.1", "1.10"), ("1", "01"), (10**17, 10**17 + 1), (UUID(int=1), UUID(int=2))],
    ids=str,
)
def test_each_baseline_label_has_its_own_curve(labels, dtype, in_pipeline):
    rng, group = np.random.default_rng(0), np.arange(200) % 2
    X = pd.DataFrame({"w": rng.normal(size=200)})
    y = np.column_stack([rng.exponential(size=200) / np.exp(2 * group), np.ones(200)])

    def curves(pair):
        rows = X.assign(centre=pd.Series([pair[j] for j in group], dtype=dtype))
        model = sm.CoxRegressor(method="naive", baseline="centre")
        if in_pipeline:
            model = sm.make_pipeline(make_column_transformer((StandardScaler(), ["w"])), model)
        model.fit(rows, y)
        methods = model.predict_survival_function, model.predict_survival_function_exact
        return [method(rows[:2], return_array=True) for method in methods]

    np.testing.assert_allclose(curves(labels), curves(("a", "b")), atol=1e-10)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda label: label + 10**17,
        lambda label: str(label + 10**17),
        lambda label: str(label) if label else "0b",
        lambda label: UUID(int=label),
    ],
)
def test_matched_sets_may_have_any_labels(relabel):
    data = sm.datasets.make_matched(300, random_state=0)
    X = pd.DataFrame(data.data, columns=["crp", "bmi", "set"])
    model = sm.ConditionalLogit(error_variance={"crp": 0.3}, sets="set")
    right = clone(model).fit(X, data.target)
    model.fit(X.assign(set=[relabel(int(label)) for label in X["set"]]), data.target)
    np.testing.assert_allclose(model.coef_, right.coef_)
    np.testing.assert_allclose(model.standard_errors_, right.standard_errors_)


def test_the_distinct_times_are_those_of_y():
    data = sm.datasets.make_cohort(300, random_state=0)
    for times in (np.ceil(1e5 * data.target[:, 0]), data.target[:, 0]):
        y = np.column_stack([times, data.target[:, 1]])
        model = sm.CoxRegressor(method="naive").fit(data.data, y)
        np.testing.assert_array_equal(model.unique_times_, np.unique(times))


def test_linearized_degrees_of_freedom_are_those_of_svycoxph():
    data, clusters = sm.datasets.make_cohort(600, random_state=0), np.arange(600) // 20
    model = sm.CoxRegressor(error_variance=[0.3, 0], cov_type="linearized")
    model.fit(data.data, data.target, clusters=clusters, strata=clusters // 3)
    np.testing.assert_array_equal(model.degrees_of_freedom_, 30 - 10 - 2 + 1)


@pytest.mark.parametrize(("n_groups", "answer"), [(4, "No"), (15, "No"), (100, "Yes")])
def test_many_small_baseline_groups_become_clusters(n_groups, answer):
    data = sm.datasets.make_cohort(600, random_state=0)
    groups = np.arange(600) % n_groups
    X = np.column_stack([data.data, groups])
    model = sm.CoxRegressor(error_variance={0: 0.1}, baseline=2)

    def answers():
        columns = model.decisions_.columns
        rows = zip(columns["answer"], columns["question"], strict=True)
        return [answer for answer, question in rows if "taken as clusters" in question]

    model.fit(X, data.target)
    assert answers() == [answer]
    assert ("100 sets" in str(model.summary())) == (answer == "Yes")
    assert "decisions_" in str(model.summary())
    assert ("pass clusters=X[:, 2] to fit" in model.decisions_["override"]) == (answer == "No")
    assert "Poisson" not in str(model.decisions_)
    model.fit(X, data.target, clusters=groups % 50)
    assert answers() == []


def test_advice_names_no_estimator_that_lacks_survival_times():
    data = sm.datasets.make_cohort(400, random_state=0)
    rng = np.random.default_rng(0)
    true = rng.integers(0, 2, 400).astype(float)
    X = np.column_stack([rng.normal(true, 0.3), np.where(np.arange(400) < 150, true, np.nan)])
    error = {0: sm.Validation(1)}
    with pytest.raises(ValueError, match=r"misclassification\. Cut the readings into the two"):
        sm.CoxRegressor(error_variance=error).fit(X, data.target)
    with pytest.raises(ValueError, match="Use TwoPhaseRegressor, or cut"):
        sm.CorrectedScoreRegressor(error_variance=error).fit(X, rng.normal(true))
