"""What the fit makes of a heap or an abrupt end that the user did not state."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import skmeasure as sm
from benchmarks.common.harness import fit
from benchmarks.common.recording_designs import censored, multiplicative
from skmeasure._checks.cut_off import FLOOR, SHARP_END

from ..support import answers, assert_same_fit, z_scores
from .support import LF, run_line

CS = sm.CorrectedScoreRegressor


@pytest.mark.parametrize("statement", ["variance", "reliability", "replicates"])
@pytest.mark.parametrize("stand_in", [0, 0.35])
def test_a_heap_that_matters_is_fitted_as_censored(statement, stand_in):
    design = {"share": 0.35, "shape": "skewed", "statement": statement}
    study = censored(4000, 0, stand_in=stand_in, **design)
    model = fit(LF, study)
    assert answers(model)[SHARP_END].startswith("Yes")
    assert_same_fit(model, fit(LF, censored(4000, 0, **design)), within=0.02)
    assert "Censored(..., below=" in str(model.summary())
    assert "waive=['cut_off']" in str(model.summary())
    assert SHARP_END not in answers(fit(LF, study, waive=["cut_off"]))


def test_a_top_code_is_a_limit_too():
    study = censored(3000, 0, 0.2, outcome="continuous", stand_in=0)
    model = CS(**study.params).fit(study.X.assign(x=50 - study.X.x), study.y)
    assert "above=" in answers(model)[SHARP_END]
    assert abs(model.coef_[0] + 1) < 3.5 * model.standard_errors_[1]


def test_a_heap_that_does_not_matter_is_fitted_as_it_stands():
    study = censored(2000, 0, 0.07, "skewed", stand_in=0.35)
    model = fit(LF, study)
    assert answers(model)[SHARP_END].startswith("No")
    assert_same_fit(model, fit(LF, study, waive=["cut_off"]))


def test_the_estimated_bias_is_the_true_one():
    study = censored(100_000, 0, 0.15, outcome="continuous", stand_in=0)
    decisions = fit(CS, study).decisions_
    estimated = decisions["statistic"][list(decisions["question"]).index(SHARP_END)]
    naive = fit(sm.NaiveRegressor, study)
    relative = estimated * naive.standard_errors_[1] / naive.coef_[0]
    assert relative == pytest.approx(fit(CS, study, waive=["cut_off"]).coef_[0] - 1, rel=0.1)


@pytest.mark.parametrize("digits", [1, 8])
@pytest.mark.parametrize("kept", ["x > -1", "x > 0.5", "-1.5 < x < 1.5"])
def test_rows_kept_by_their_reading_are_corrected(kept, digits):
    study = censored(20_000, 0, 0.0, outcome="continuous", stand_in=0)
    X = study.X.round(digits).query(kept)
    assert z_scores(CS(**study.params).fit(X, study.y[X.index]), study.coef).max() < 3.5
    with pytest.raises(sm.FailedCheckError, match="stop abruptly"):
        sm.LikelihoodRegressor(**study.params).fit(X, study.y[X.index])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: sm.make_pipeline(StandardScaler(), model),
        lambda model: Pipeline(
            [("a", StandardScaler()), ("b", MinMaxScaler((1, 2))), ("m", model)]
        ),
    ],
)
def test_a_floor_at_zero_is_fitted_with_every_row(wrap):
    study = multiplicative(3000, 0)
    model = LF(error_variance={0: sm.Reliability(0.8)})
    fitted = wrap(model).fit(study.X, study.y)
    fitted = fitted[-1] if isinstance(fitted, Pipeline) else fitted
    assert FLOOR in answers(fitted)
    assert SHARP_END not in answers(fitted)
    assert all(name in str(fitted.summary()) for name in ("Censored", "Multiplicative"))


def test_a_pipeline_finds_the_same_limit_in_raw_units():
    study = censored(2000, 0, 0.3, stand_in=0.2)
    pipeline = sm.make_pipeline(StandardScaler(), LF(**study.params)).fit(study.X, study.y)
    model = fit(LF, study)
    assert answers(pipeline[-1])[SHARP_END] == answers(model)[SHARP_END]
    np.testing.assert_allclose(
        pipeline.predict_proba(study.X), model.predict_proba(study.X), atol=1e-6
    )
    with pytest.raises(sm.FailedCheckError, match="through scalers only"):
        sm.make_pipeline(PCA(), LF(**study.params)).fit(study.X, study.y)


def test_the_bootstrap_keeps_the_limit():
    study = censored(1000, 0, 0.35, outcome="continuous", stand_in=0)
    model = fit(CS, study)
    result = sm.bootstrap(model, study.X, study.y, n_resamples=10, random_state=0)
    assert abs(np.mean(result.samples[:, 1]) - model.coef_[0]) < 1.5 * model.standard_errors_[1]


def test_the_choosing_estimator_moves_on_to_a_method_that_can():
    study = censored(3000, 0, 0.3, outcome="count", curve="square", stand_in=0)
    with pytest.raises(sm.FailedCheckError, match="cannot allow for that"):
        fit(CS, study)
    model = fit(sm.MeasurementErrorRegressor, study)
    assert z_scores(model, study.coef).max() < 3.5


def test_a_cox_model_is_sent_to_the_method_that_takes_a_limit():
    study = censored(3000, 0, 0.3, stand_in=0)
    times = np.random.default_rng(0).exponential(np.exp(-0.5 * study.x))
    y = np.column_stack([np.minimum(times, 0.3), times < 0.3])
    model = sm.CoxRegressor(**study.params, method="conditional_score")
    with pytest.raises(sm.FailedCheckError, match="heaped at its lowest") as caught:
        model.fit(study.X, y)
    model = run_line(caught.value, model=model, X=study.X, y=y)["model"].fit(study.X, y)
    assert model.method_ == "landweber_fridman"
    assert abs(model.coef_[0] - 0.5) < 3.5 * model.standard_errors_[0]


def test_a_heap_just_above_zero_is_a_limit():
    study = censored(3000, 0, 0.35, outcome="continuous", stand_in=0)
    shifted = CS(**study.params).fit(study.X.assign(x=study.X.x - study.limit + 0.05), study.y)
    np.testing.assert_allclose(shifted.coef_, fit(CS, study).coef_)


@pytest.mark.parametrize("lowest", [0, 1])
@pytest.mark.parametrize("error", [0.3, sm.Multiplicative(0.05)])
def test_the_commonest_of_whole_numbers_is_no_limit(error, lowest):
    rng = np.random.default_rng(0)
    X = rng.geometric(0.4, (4000, 1)) - 1.0 + lowest
    assert SHARP_END not in answers(CS(error_variance=error).fit(X, rng.normal(X[:, 0])))


def test_a_limit_that_was_found_applies_to_another_sample_too():
    other = censored(6000, 1, 0.0, statement="replicates", stand_in=0).X[["x", "x2"]].dropna()
    study = censored(4000, 0, 0.35, outcome="continuous", stand_in=0)
    error = sm.Replicates(["x", "x2"], data=other.clip(study.limit))
    found, stated = (
        CS(error_variance={"x": each}).fit(study.X, study.y)
        for each in (error, sm.Censored(error, below=study.limit))
    )
    assert_same_fit(found, stated)


@pytest.mark.parametrize("is_stated", [False, True])
def test_a_second_heap_is_refused(is_stated):
    study = censored(3000, 0, 0.1, outcome="continuous", stand_in=None if is_stated else 0)
    X = study.X.assign(x=study.X.x.mask((study.X.index % 2 == 0) & (study.X.x < 0.4), 0.4))
    with pytest.raises(sm.FailedCheckError, match=r"reads 0\.4 in .* limit of some batches"):
        CS(**study.params).fit(X, study.y)


def test_readings_under_a_limit_that_were_marked_as_missing():
    study = censored(3000, 0, 0.3, outcome="continuous")
    X = study.X.replace(-9, np.nan)
    model = sm.MeasurementErrorRegressor(error_variance={"x": 1 / 3})
    with pytest.raises(sm.FailedCheckError, match="give them that value") as caught:
        model.fit(X, study.y)
    model.fit(run_line(caught.value, X=X)["X"], study.y)
    assert z_scores(model, study.coef).max() < 3.5
