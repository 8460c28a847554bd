"""Rows of one person, in a table that does not name the people."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.subject_designs import split, stated_cohort, time_updated

from .support import mended, refused, run_line


def unnamed(study, **changes):
    model = sm.CoxRegressor(**study.params).set_params(subjects=None, **changes)
    return model, study.X.drop(columns="id"), study.y


@pytest.mark.parametrize(("decimals", "is_shuffled"), [(12, False), (12, True), (1, False)])
def test_the_line_for_start_stop_rows_gives_the_fit_of_one_row_a_person(decimals, is_shuffled):
    study = stated_cohort("reliability", 500, 0)
    study.X = study.X.round(decimals)
    model, X, y = unnamed(split(study))
    order = np.random.default_rng(0).permutation(len(X)) if is_shuffled else np.arange(len(X))
    found = mended("persons", model, X.iloc[order], y[order], says="start where another")
    expected = fit(sm.CoxRegressor, study)
    assert found.coef_ == pytest.approx(expected.coef_)
    assert found.standard_errors_ == pytest.approx(expected.standard_errors_, rel=0.01)


def test_one_copied_reading_among_updated_ones_is_enough():
    study = time_updated(1000, 0, z_is_noisy=True)
    found = mended("persons", *unnamed(study))
    assert found.coef_ == pytest.approx(fit(sm.CoxRegressor, study).coef_)


def test_a_list_of_errors_gets_a_line_with_clusters():
    study = stated_cohort("variance", 500, 0)
    model, X, y = unnamed(split(study), error_variance=[0.3, 0, 0])
    found = run_line(refused("persons", model, X, y), model=model, X=X, y=y)["model"]
    assert found.coef_ == pytest.approx(fit(sm.CoxRegressor, study).coef_)


def test_rows_with_a_new_reading_each_need_no_label():
    """Their scores are martingale differences, so the rows serve as well as the subjects."""
    study = time_updated(10_000, 0)
    model, X, y = unnamed(study)
    expected = fit(sm.CoxRegressor, study).standard_errors_
    assert model.fit(X, y).standard_errors_ == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("sorted_by", [[], ["x", "age"], ["age", "x"]])
def test_whole_ages_and_rounded_readings_that_meet_by_chance_pass(sorted_by):
    generator = np.random.default_rng(0)
    age = generator.integers(40, 70, 3000)
    x = generator.normal((age - 55) / 15)
    years = generator.exponential(30 * np.exp(-0.7 * x))
    table = pd.DataFrame({"x": generator.normal(x, 0.55).round(1), "age": age})
    table = table.assign(end=age + np.minimum(years, 5), died=years < 5).sort_values(sorted_by)
    model = sm.CoxRegressor(error_variance={"x": 0.3}, entry="age")
    assert model.fit(table[["x", "age"]], table[["end", "died"]]).converged_


@pytest.fixture(scope="module")
def periods():
    study = stated_cohort("reliability", 6000, 0)
    y = np.c_[np.ceil(study.y[:, 0] / 2), study.y[:, 1]]
    return study.X.x.var(ddof=0), *sm.person_periods(study.X, y)


@pytest.mark.parametrize(
    ("outcome", "layout"), [("rates", "in order"), ("labels", "shuffled"), ("events", "rounded")]
)
def test_a_reliability_is_that_among_people(periods, outcome, layout):
    variance, rows, events, _ = periods
    model = sm.RegressionCalibrationClassifier(error_variance={"x": sm.Reliability(0.6)})
    if outcome == "rates":
        model = sm.CorrectedScoreRegressor(family="poisson", error_variance=model.error_variance)
    y = {"labels": np.where(events, "died", "lived"), "rates": events / 2}.get(outcome, events)
    if layout == "shuffled":
        order = np.random.default_rng(0).permutation(len(rows))
        rows, y = rows.iloc[order], y[order]
    rows = rows.round({"x": 1}) if layout == "rounded" else rows
    found = mended("persons", model, rows, y, says="later periods")
    # Neighbours with the same rounded reading are taken for one person.
    tolerance = 0.02 if layout == "rounded" else 1e-9
    assert found.error_variance_["x"] == pytest.approx(0.4 * variance, rel=tolerance)


@pytest.mark.parametrize("people_in_cluster", [1, 50])
def test_clusters_that_hold_the_people_need_no_other_label(periods, people_in_cluster):
    variance, rows, events, persons = periods
    model = sm.RegressionCalibrationClassifier(error_variance={"x": sm.Reliability(0.6)})
    found = clone(model).fit(rows, events, clusters=persons // people_in_cluster)
    assert found.error_variance_["x"] == pytest.approx(0.4 * variance)
    assert "Yes, so there are 6,000" in str(found.decisions_)


def test_rounded_rows_in_another_order_are_found_by_their_times():
    generator = np.random.default_rng(0)
    x = generator.normal(size=1500)
    visit = generator.uniform(1, 2, 1500)
    times = generator.exponential(8 * np.exp(-x))
    first = pd.DataFrame({"x": generator.normal(x, 0.5).round(1), "start": 0.0})
    X = pd.concat([first, first.assign(start=visit)[times > visit]])
    y = np.r_[
        np.c_[np.minimum(times, visit), times <= visit], np.c_[times, times > 0][times > visit]
    ]
    with pytest.raises(sm.FailedCheckError, match="name that in subjects"):
        sm.CoxRegressor(error_variance={"x": 0.25}, entry="start").fit(X, y)
