"""What every estimator owes scikit-learn and its user."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import skops.io
import statsmodels.api as statsmodels
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimators_pickle, parametrize_with_checks

import skmeasure as sm
from skmeasure._estimators.support import estimator_kinds, estimator_name
from skmeasure._methods import METHODS
from skmeasure._methods.landweber.grid_equation import GridTooLarge
from skmeasure._solve.continuation import LostRoot

from ..support import (
    CHOOSING,
    EVERY,
    REGRESSORS,
    assert_same_fit,
    estimates,
    method_of,
    sample,
    squares,
    z_scores,
)


def test_each_method_has_the_estimators_that_its_refusals_name():
    assert {cls.__name__: method_of(cls) for cls in (*EVERY, *REGRESSORS)} == {
        estimator_name(method, kind): method
        for method in METHODS
        for kind in estimator_kinds(method)
        if kind != "Cox"
    }


# The checks fit separable and wide toy data, which rightly warns.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::skmeasure.MeasurementWarning")
@parametrize_with_checks([cls(error_variance=1e-8) for cls in (*CHOOSING, *EVERY, *REGRESSORS)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e3, 0), (-4e4, 4e4), (5, 2000)])
def test_estimates_transform_with_the_units(estimator, scale, shift):
    X, y = sample()
    terms = {"quadratic": squares(estimator, "w"), "interactions": [("w", "z")]}
    plain = estimator(error_variance={"w": 0.25}, **terms).fit(X, y)
    moved = X.assign(w=shift + scale * X.w)
    model = estimator(error_variance={"w": 0.25 * scale**2}, **terms).fit(moved, y)
    np.testing.assert_allclose(model.coef_[0, -1] * scale, plain.coef_[0, -1], rtol=1e-5)
    np.testing.assert_allclose(
        model.standard_errors_[-1] * abs(scale), plain.standard_errors_[-1], rtol=1e-4
    )
    np.testing.assert_allclose(model.predict_proba(moved), plain.predict_proba(X), atol=1e-5)
    columns = [moved.w**0, moved.w, moved.z, *[moved.w**2] * len(terms["quadratic"])]
    by_hand = np.column_stack([*columns, moved.w * moved.z]) @ estimates(model)
    np.testing.assert_allclose(
        1 / (1 + np.exp(-by_hand)), plain.predict_proba_exact(X)[:, 1], atol=1e-5
    )


def test_column_order_does_not_matter(estimator):
    X, y = sample()
    X["v"] = np.random.default_rng(1).standard_normal(len(y))
    model = estimator(error_variance={"w": 0.25, "v": 0.1}, quadratic=squares(estimator, "w", "v"))
    first, second = (clone(model).fit(table, y) for table in (X, X[["v", "z", "w"]]))
    order = [second.term_names_.index(name) for name in first.term_names_]
    np.testing.assert_allclose(second.coef_[0, order], first.coef_[0], atol=1e-4)
    np.testing.assert_allclose(
        second.standard_errors_[1:][order], first.standard_errors_[1:], rtol=1e-3
    )


@pytest.mark.parametrize("variance", [0, 1e-9])
def test_zero_error_gives_the_ordinary_fit(estimator, variance):
    X, y = sample()
    model = estimator(error_variance={"w": variance}).fit(X, y)
    design = statsmodels.add_constant(X).to_numpy()
    reference = statsmodels.Logit(y, design).fit(disp=0, cov_type="HC0")
    if estimator is sm.WeightedCorrectedScoreClassifier:
        # It minimises the exponential loss instead.
        gradient = ((2 * y - 1) * np.exp(-(y - 0.5) * (design @ estimates(model)))) @ design
        np.testing.assert_allclose(gradient, 0, atol=1e-4)
        assert z_scores(model, reference.params).max() < 1
    else:
        np.testing.assert_allclose(estimates(model), reference.params, atol=1e-5)
        np.testing.assert_allclose(model.standard_errors_, reference.bse, rtol=1e-3)


def test_naive_probit_with_clusters_matches_statsmodels():
    X, y = sample()
    groups = np.arange(len(y)) % 40
    model = sm.NaiveClassifier(link="probit", cov_type="linearized").fit(X, y, clusters=groups)
    reference = statsmodels.Probit(y, statsmodels.add_constant(X)).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
    )
    np.testing.assert_allclose(estimates(model), reference.params, atol=1e-7)
    np.testing.assert_allclose(model.standard_errors_, reference.bse * np.sqrt(40 / 39), rtol=1e-6)


def test_swapping_the_classes_flips_the_signs(estimator):
    X, y = sample()
    model = estimator(error_variance={"w": 0.25}, quadratic=squares(estimator, "w"))
    first, second = (clone(model).fit(X, labels) for labels in (y, 1 - y))
    assert z_scores(first, -estimates(second)).max() < 1e-3


def test_predictions_are_consistent_and_independent_of_other_rows(estimator):
    X, y = sample()
    model = estimator(error_variance={"w": 0.25}, quadratic=squares(estimator, "w")).fit(X, y)
    new = X.head(6).assign(w=[0, 1, -2, 60, -1e6, 1e12])
    probabilities = model.predict_proba(new)
    assert np.isfinite(model.decision_function(new)).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(new)), probabilities, atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(new.iloc[[1]]), probabilities[[1]], rtol=1e-12)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(new), probabilities
    )


def test_sampling_weights(estimator):
    X, y = sample()
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    model = estimator(error_variance={"w": sm.Reliability(0.8)}, quadratic=squares(estimator, "w"))
    weighted = clone(model).fit(X, y, sample_weight=counts)
    assert_same_fit(weighted, clone(model).fit(X, y, sample_weight=1000 * counts))
    # Repeated rows are a larger sample, which would get a weaker stabilising penalty.
    model.set_params(stabilize=False)
    repeated = clone(model).fit(X.loc[X.index.repeat(counts)], y.repeat(counts))
    assert z_scores(model.fit(X, y, sample_weight=counts), estimates(repeated)).max() < 1e-3


def test_clusters_undo_repeated_rows(estimator):
    X, y = sample(200)
    model = estimator(error_variance={"w": sm.Reliability(0.8)}, cov_type="linearized")
    model.set_params(stabilize=False)  # The penalty counts rows, and not clusters.
    rows = X.index.repeat(5)
    labels = [f"person {row}" for row in rows]
    assert_same_fit(clone(model).fit(X.loc[rows], y[rows], clusters=labels), model.fit(X, y), 1e-3)


def test_a_penalty_makes_wide_and_separated_data_usable(estimator):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 50))
    y = (X[:, 0] > 0).astype(int)
    model = estimator(error_variance={0: 0.05, 1: 0.05}, alpha=0.1).fit(X, y)
    assert model.converged_
    assert np.abs(model.coef_).argmax() == 0
    assert np.isfinite(model.standard_errors_).all()
    assert "cover the true values less often" in str(model.summary())


def test_the_penalty_is_ridge_on_standardised_terms():
    X, y = sample()
    model = sm.NaiveClassifier(quadratic=["w"], alpha=0.05).fit(X * 7, y)
    w, z = ((X - X.mean()) / X.std(ddof=0)).to_numpy().T
    terms = np.column_stack([w, z, w**2])
    terms = statsmodels.add_constant(terms / terms.std(axis=0))
    reference = statsmodels.GLM(y, terms, statsmodels.families.Binomial()).fit_regularized(
        alpha=np.array([0, 0.05, 0.05, 0.05]), L1_wt=0
    )
    np.testing.assert_allclose(
        model.predict_proba(X * 7)[:, 1], reference.predict(terms), atol=1e-4
    )


def test_a_failed_refit_leaves_no_stale_results(correcting):
    X, y = sample()
    model = correcting(error_variance={"w": 0.25}).fit(X, y)
    with pytest.raises(sm.NoSolutionError):
        model.fit(X / 10, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_fit_without_draws_leaves_the_generator_alone(estimator):
    generator = np.random.mtrand._rand
    before = pickle.dumps(generator.get_state())
    estimator(error_variance={"w": 0.25}, quadratic=squares(estimator, "w")).fit(*sample())
    assert pickle.dumps(generator.get_state()) == before


@pytest.mark.parametrize("n_jobs", ["x", 0, 1.5])
def test_n_jobs_is_checked_even_where_it_is_not_used(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        sm.SimexClassifier(error_variance=0.1, n_jobs=n_jobs).fit(*sample())


def test_results_keep_the_link_that_was_fitted():
    X, y = sample()
    model = sm.SimexClassifier(error_variance={"w": 0.25}).fit(X, y)

    def results():
        effects = sm.odds_ratio(model, "w", 1, 0), sm.effect_curve(model, "w"), model.summary()
        return *map(str, effects), model.corrected_loss(X, y)

    before = results()
    model.set_params(link="probit")
    assert results() == before


def test_every_exception_survives_pickling():
    for error in (
        sm.NoSolutionError("a", 0.5),
        sm.FailedCheckError("a", "codes", "pass"),
        LostRoot(0.5, 1.0),
        GridTooLarge.since("a cause"),
    ):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_importing_does_not_look_for_a_notebooks_widgets():
    code = "import sys, skmeasure; sys.exit('tqdm.autonotebook' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("cls", [sm.LikelihoodClassifier, sm.RegressionCalibrationRegressor])
def test_a_model_with_exact_columns_does_not_claim_to_take_nan(cls):
    check_estimators_pickle(cls.__name__, cls(error_variance={0: 1e-4}, alpha=0.1))
    assert get_tags(cls(error_variance=1e-4)).input_tags.allow_nan


@pytest.mark.parametrize("curves", [None, {"w": sm.Spline(3)}])
def test_a_model_saved_by_skops_predicts_as_before(curves):
    X, y = sample()
    X["again"] = X.w + np.random.default_rng(1).normal(0, 0.3, len(X))
    error = {"w": sm.Replicates(["w", "again"])}
    model = sm.LandweberFridmanClassifier(error_variance=error, curves=curves).fit(X, y)
    saved = skops.io.dumps(model)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert str(loaded.summary()) == str(model.summary())
