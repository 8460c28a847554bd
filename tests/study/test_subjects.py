"""Several rows a subject, whose copied readings count once."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common.harness import estimates, fit
from benchmarks.common.subject_designs import (
    STATEMENTS,
    nested_case_control,
    repeated_outcomes,
    split,
    stated_cohort,
    time_updated,
)

from ..support import printed

Cox = sm.CoxRegressor
Classifier = sm.MeasurementErrorClassifier


def assert_same_fit(found, expected, ses=0.01):
    errors = expected.standard_errors_
    assert np.abs((estimates(found) - estimates(expected)) / errors).max() < ses
    assert found.standard_errors_ == pytest.approx(errors, rel=ses)
    assert np.abs((found.conf_int() - expected.conf_int()) / errors[:, None]).max() < 3 * ses


def is_quick(statement, method):
    needs_grid = statement in ("not normal", "replicates, with a spline")
    return method == STATEMENTS[statement][0] and not needs_grid


@pytest.mark.parametrize(
    ("statement", "method"),
    [
        pytest.param(
            statement, method, marks=[] if is_quick(statement, method) else [pytest.mark.slow]
        )
        for statement, methods in STATEMENTS.items()
        for method in methods
    ],
)
def test_splitting_the_follow_up_changes_nothing(statement, method):
    study = stated_cohort(statement, 300, 0)
    rows = split(study, 2.0)
    found, expected = (fit(Cox, each, method=method) for each in (rows, study))
    assert_same_fit(found, expected)
    assert found.error_variance_ == pytest.approx(expected.error_variance_)
    assert found.reliability_ == pytest.approx(expected.reliability_)


@pytest.mark.parametrize(
    "params",
    [{"alpha": 0.05}, {"method": "calibration", "curves": {"x": sm.Spline(3), "z": sm.Spline(3)}}],
)
def test_nor_does_it_change_the_penalty_the_knots_or_the_predictions(params):
    study = stated_cohort("replicates", 400, 1)
    rows = split(study, 2.0)
    order = np.random.default_rng(0).permutation(len(rows.X))
    rows.X, rows.y = rows.X.iloc[order], rows.y[order]
    found, expected = (fit(Cox, each, **params) for each in (rows, study))
    assert_same_fit(found, expected)
    times = [1, 5]
    curves = (model.predict_survival_function(study.X[:1])[0](times) for model in (found, expected))
    assert next(curves) == pytest.approx(next(curves), abs=1e-5)
    assert found.score(rows.X, rows.y) == pytest.approx(expected.score(study.X, study.y), abs=1e-4)
    tables = (sm.effect_table(model, quantiles={"x": 3}) for model in (found, expected))
    assert next(tables)["estimate"] == pytest.approx(
        next(tables)["estimate"], rel=1e-3, nan_ok=True
    )


def test_nor_under_sampling_weights_and_strata():
    study = stated_cohort("validation", 400, 2)
    rows = split(study, 2.0)
    study.fit_params = {"sample_weight": 1.0 + np.arange(400) % 4, "strata": np.arange(400) % 5}
    rows.fit_params = {name: values[rows.X.id] for name, values in study.fit_params.items()}
    assert_same_fit(fit(Cox, rows), fit(Cox, study), ses=0.02)


@pytest.mark.slow
def test_clusters_that_name_the_people_give_the_same_estimates_and_refits():
    rows = split(stated_cohort("reliability", 300, 0), 2.0)
    named = fit(Cox, rows)
    X = rows.X.drop(columns="id")
    clustered = clone(named).set_params(subjects=None).fit(X, rows.y, clusters=rows.X.id)
    assert clustered.coef_ == pytest.approx(named.coef_)
    options = {"n_resamples": 3, "random_state": 0}
    expected = sm.bootstrap(clustered, X, rows.y, clusters=rows.X.id, **options).samples
    assert sm.bootstrap(named, rows.X, rows.y, **options).samples == pytest.approx(expected)


def test_the_bootstrap_resamples_subjects():
    study = stated_cohort("reliability", 300, 0)
    rows = split(study, 2.0)
    found, expected = (
        sm.bootstrap(Cox(**each.params), each.X, each.y, n_resamples=3, random_state=0).samples
        for each in (rows, study)
    )
    assert found == pytest.approx(expected, abs=2e-3)


def test_start_stop_rows_without_error_equal_statsmodels():
    study = time_updated(400, 0)
    stops = np.ceil(10 * study.y[:, 0]) / 10
    # statsmodels has a row at risk at its time of entry too.
    reference = statsmodels.PHReg(
        stops, study.X[["x", "z"]], study.y[:, 1], study.X.start + 0.01, ties="efron"
    ).fit()
    model = Cox(**study.params | {"error_variance": 0}).fit(study.X, np.c_[stops, study.y[:, 1]])
    assert model.coef_ == pytest.approx(reference.params, rel=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_repeated_outcomes_without_error_equal_gee(family):
    study = repeated_outcomes(family, 200, 0)
    X = study.X.drop(columns="again")
    is_binary = family == "binomial"
    reference = statsmodels.GEE(
        1.0 * study.y,
        statsmodels.add_constant(X[["x", "z"]]),
        X.id,
        family=statsmodels.families.Binomial() if is_binary else None,
    ).fit()
    naive = sm.NaiveClassifier if is_binary else sm.NaiveRegressor
    model = naive(subjects="id", cov_type="linearized").fit(X, study.y)
    assert estimates(model) == pytest.approx(reference.params, rel=1e-6)
    assert model.standard_errors_ == pytest.approx(reference.bse * (200 / 199) ** 0.5, rel=1e-6)


@pytest.mark.slow
def test_one_reading_may_be_updated_while_another_is_copied():
    study = time_updated(8000, 0, replicated=True, z_is_noisy=True)
    model = fit(Cox, study)
    assert np.abs((model.coef_ - study.coef) / model.standard_errors_).max() < 3
    people = study.X.drop_duplicates("id")
    assert model.error_variance_["z"] == pytest.approx(people.z.var(ddof=0) * 0.3 / 1.3)
    assert f" {study.X.again.count():,}\n" in printed(model.summary())


def test_errors_are_correlated_only_where_the_readings_were_taken_together():
    generator = np.random.default_rng(0)
    n = 20_000
    covariance = np.array([[0.4, 0.3], [0.3, 0.4]])
    errors = generator.multivariate_normal([0, 0], covariance, (n, 3))
    true = generator.standard_normal((n, 3, 2))
    true[:, :, 1] = true[:, :1, 1]
    errors[:, :, 1] = errors[:, :1, 1]
    X = pd.DataFrame((true + errors).reshape(-1, 2), columns=["x", "z"])
    y = generator.normal(true.reshape(-1, 2) @ [1, 0.5])
    stated = pd.DataFrame(covariance, X.columns, X.columns)
    model = sm.CorrectedScoreRegressor(error_variance=stated, subjects="id")
    model.fit(X.assign(id=np.arange(3 * n) // 3), y)
    assert np.abs((model.coef_ - [1, 0.5]) / model.standard_errors_[1:]).max() < 3


def test_a_bias_by_a_column_that_changes_is_that_at_the_reading():
    """Readings drift with age, which each row updates. The copies must not drift with it."""
    generator = np.random.default_rng(0)
    study = stated_cohort("validation", 3000, 0)
    age = generator.normal(0, 2, 3000)
    study.X = study.X.assign(x=study.X.x + 0.3 * age, age=age)
    study.params["auxiliary"] = ["age"]
    rows = split(study, 2.0)
    rows.X["age"] += rows.X.start
    assert_same_fit(fit(Cox, rows), fit(Cox, study))


def flagged(n, is_copied):
    """Return three rows a subject, with a flag that is validated in a third of the subjects."""
    generator = np.random.default_rng(0)
    persons = np.arange(3 * n) // 3
    true = (generator.random(n) < 0.4)[persons]
    is_wrong = generator.random(3 * n) < np.where(true, 0.2, 0.1)
    flag = true ^ (is_wrong[3 * persons] if is_copied else is_wrong)
    X = pd.DataFrame({"flag": 1 * flag, "true": np.where(persons % 3, np.nan, true), "id": persons})
    return X, generator.logistic(size=3 * n) < true - 1.0


@pytest.mark.parametrize("is_copied", [True, False])
def test_a_category_counts_once_a_subject_unless_it_ever_changes(is_copied):
    X, y = flagged(1500, is_copied)
    model = Classifier(error_variance={"flag": sm.Validation("true")}, subjects="id").fit(X, y)
    counted = (X.drop_duplicates("id") if is_copied else X).query("true == 1")
    sensitivity = pd.DataFrame(model.error_model_.columns).query("part == 'sensitivity'")
    assert sensitivity.rows.item() == len(counted)
    assert sensitivity.estimate.item() == pytest.approx(counted.flag.mean(), abs=0.01)


def test_censored_readings_at_different_visits_are_not_copies():
    study = repeated_outcomes("gaussian", 3000, 0)
    X = study.X.drop(columns="again")
    error = sm.Censored(sm.Reliability(0.78), below=0.0)
    model = sm.RegressionCalibrationRegressor(error_variance={"x": error}, subjects="id")
    model.fit(X.assign(x=X.x.clip(0)), study.y)
    assert model.error_variance_["x"] == pytest.approx(0.22 * X.x.var(), rel=0.04)


def test_a_two_phase_fit_validates_subjects_by_all_their_outcomes():
    generator = np.random.default_rng(0)
    persons = np.arange(24_000) // 4
    x = generator.standard_normal(6000)
    y = generator.logistic(size=len(persons)) < x[persons] - 3
    is_validated = generator.random(6000) < np.where(np.bincount(persons, y), 0.8, 0.1)
    people = pd.DataFrame({"w": generator.normal(x), "x": np.where(is_validated, x, np.nan)})
    model = sm.TwoPhaseClassifier(error_variance={"w": sm.Validation("x")}, subjects="id")
    model.fit(people.iloc[persons].assign(id=persons), y)
    assert np.abs((estimates(model) - [-3, 1]) / model.standard_errors_).max() < 3
    assert f"{is_validated.sum():,} of 6,000 subjects are validated" in str(model.summary())


def test_labels_are_text_and_new_rows_need_none():
    study = repeated_outcomes("binomial", 300, 0, copied=True)
    expected = fit(Classifier, study)
    # As numbers, "1.1" and "1.10" would be one subject.
    X = study.X.assign(id="1." + study.X.id.astype(str))
    model = Classifier(**study.params).fit(X, study.y)
    assert_same_fit(model, expected, ses=1e-6)
    assert "900 rows of 300 subjects" in str(model.summary())
    risks = expected.predict_proba(study.X)
    assert model.predict_proba(X.assign(id="new")) == pytest.approx(risks)
    assert model.predict_proba(X.drop(columns="id")) == pytest.approx(risks)


def test_a_pipeline_and_a_calibrator_take_subjects():
    rows = split(stated_cohort("reliability", 300, 0), 2.0)
    expected = fit(Cox, rows)
    pipeline = sm.make_pipeline(StandardScaler(), Cox(**rows.params)).fit(rows.X, rows.y)
    z_scores = pipeline[-1].coef_ / pipeline[-1].standard_errors_
    assert z_scores == pytest.approx(expected.coef_ / expected.standard_errors_)
    calibrator = sm.Calibrator(error_variance=rows.params["error_variance"], subjects="id")
    assert calibrator.fit(rows.X).error_variance_ == pytest.approx(expected.error_variance_)
    assert calibrator.transform(rows.X.assign(id="new")).shape == (len(rows.X), 3)


def test_sets_that_share_a_subject_are_one_unit_unless_they_chain():
    study = nested_case_control(600, 0)
    chained = fit(sm.ConditionalLogit, study)
    assert f"with {study.X.set.nunique()} sets" in str(chained.summary())
    # Each set is entered twice, which tells nothing new.
    X = study.X.assign(id=np.arange(len(study.X)))
    doubled = pd.concat([X, X.assign(set=-1 - X.set)])
    once = sm.ConditionalLogit(**study.params, stabilize=False).fit(X, study.y)
    assert_same_fit(clone(once).fit(doubled, np.tile(study.y, 2)), once)


def ring_of_pairs():
    """Each of a ring's pairs is entered twice. The two share one subject, and the next another."""
    generator = np.random.default_rng(0)
    w = np.repeat(generator.normal([0.5, 0], 1, (200, 2)), 2, axis=0)
    sets = np.arange(400)
    subjects = np.c_[sets // 2, 200 + (sets + 1) % 400 // 2]
    X = pd.DataFrame({"w": w.ravel(), "set": np.repeat(sets, 2), "id": subjects.ravel()})
    options = {"method": "naive", "cov_type": "linearized", "sets": "set", "subjects": "id"}
    y = np.tile([1, 0], 400)
    return sm.ConditionalLogit(**options).fit(X, y), X, y


def test_chained_sets_add_the_covariance_of_those_that_share_a_subject():
    model, X, y = ring_of_pairs()
    differences = X.w[y == 1].to_numpy() - X.w[y == 0].to_numpy()
    misses = 1 / (1 + np.exp(model.coef_[0] * differences))
    scores = differences * misses
    variance = (scores @ scores + 2 * scores @ np.roll(scores, 1)) * 400 / 399
    information = differences**2 @ (misses * (1 - misses))
    assert model.standard_errors_[0] == pytest.approx(variance**0.5 / information)


def test_the_bootstrap_keeps_the_covariance_of_chained_sets():
    """Independent sets would give 0.7 of the SE. The SD of 200 refits has an error of 5%."""
    model, X, y = ring_of_pairs()
    result = sm.bootstrap(model, X, y, n_resamples=200, random_state=0)
    assert result.standard_errors == pytest.approx(model.standard_errors_, rel=0.15)


def test_a_code_in_the_later_rows_of_an_exact_column_is_found():
    rows = split(stated_cohort("variance", 600, 0), 2.0)
    rows.X.loc[rows.X.index[rows.X.start > 0][:12], "z"] = 999
    with pytest.raises(sm.FailedCheckError, match="999"):
        fit(Cox, rows)


def test_recurrent_events_are_allowed_but_overlapping_rows_are_not():
    rows = split(stated_cohort("variance", 300, 0), 2.0)
    rows.y[::7, 1] = 1
    rows.y[:, 0] = np.maximum(rows.y[:, 0], rows.X.start + 1e-3)
    assert fit(Cox, rows, waive=["ties"]).converged_
    second_row = rows.X.index[rows.X.start > 0][0]
    rows.X.loc[second_row, "start"] = 1.5
    with pytest.raises(
        ValueError, match=f"Subject '{rows.X.id[second_row]}' of 'id' has rows that"
    ):
        fit(Cox, rows)
    with pytest.raises(ValueError, match="name that in entry"):
        Cox(**rows.params | {"entry": None}).fit(rows.X, rows.y)


@pytest.mark.parametrize("name", ["clusters", "strata"])
def test_a_subject_in_two_clusters_or_strata_is_refused(name):
    study = repeated_outcomes("binomial", 100, 0)
    study.fit_params = {name: np.arange(300) // 100}
    with pytest.raises(ValueError, match=f"Subject '33' of 'id' has rows in several {name}"):
        fit(Classifier, study)


@pytest.mark.parametrize(("size", "decimals"), [(2, 1), (4, 0), (200, 1)])
def test_rounded_readings_that_tie_in_a_family_or_a_district_all_count(size, decimals):
    generator = np.random.default_rng(0)
    clusters = np.arange(4000) // size
    x = generator.standard_normal(4000)[clusters] + generator.normal(0, 0.5, 4000)
    w = generator.normal(x, 0.4).round(decimals)
    model = Classifier(error_variance=sm.Reliability(0.85))
    model.fit(w[:, None], generator.logistic(size=4000) < x, clusters=clusters)
    assert model.error_variance_["x0"] == pytest.approx(0.15 * w.var())


def test_a_districts_one_reading_counts_once_and_its_people_are_the_population():
    generator = np.random.default_rng(0)
    districts = np.sort(generator.integers(0, 200, 3000) * generator.random(3000)).astype(int)
    x = generator.standard_normal(200)
    w = generator.normal(x, 0.5)
    y = generator.logistic(size=3000) < x[districts]
    model = Classifier(error_variance=sm.Reliability(0.8))
    model.fit(w[districts, None], y, clusters=districts)
    assert model.error_variance_["x0"] == pytest.approx(0.2 * w[np.unique(districts)].var())
    assert model.variable_means_[0] == pytest.approx(w[districts].mean())
