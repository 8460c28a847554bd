"""The bootstrap, and joblib's backends."""

import warnings

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit
from skmeasure._tools.refitting import try_estimates

from ..support import estimates, sample

LF = sm.LandweberFridmanClassifier
ERROR = {"w": 0.25}


@pytest.mark.parametrize("route", ["replicates", "clusters"])
@pytest.mark.slow
def test_bootstrap_agrees_with_the_sandwich(route):
    study = designs.stated_by(route, 6000, 0)
    study.params["quadratic"] = False
    model = fit(sm.RegressionCalibrationClassifier, study)
    result = sm.bootstrap(
        model, study.X, study.y, n_resamples=300, random_state=0, **study.fit_params
    )
    np.testing.assert_allclose(
        result.standard_errors, model.standard_errors_, rtol=3.5 / np.sqrt(600)
    )
    assert (0.7 * model.standard_errors_ > np.abs(result.conf_int() - model.conf_int()).T).all()


@pytest.mark.slow
def test_bootstrap_is_reproducible_and_counts_failures(capsys):
    X, y = sample(100, variance=0.6)
    model = sm.make_pipeline(StandardScaler(), LF(error_variance={"w": 0.6}, stabilize=False))
    results = []
    for n_jobs in (1, 2):
        options = {"n_resamples": 40, "random_state": 0, "n_jobs": n_jobs, "verbose": True}
        with pytest.warns(sm.MeasurementWarning, match="of 40 refits failed"):
            results.append(sm.bootstrap(model, X, y, **options))
    np.testing.assert_array_equal(results[0].samples, results[1].samples)
    assert results[0].n_failed == np.isnan(results[0].samples[:, 0]).sum() > 0
    assert f"{results[0].n_failed} failed: no solution" in str(results[0])
    assert "40/40" in capsys.readouterr().err


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_results():
    X, y = sample()
    model = LF(error_variance=ERROR, quadratic=["w"], random_state=0)
    drawn = {"solver": "monte_carlo", "monte_carlo_tol": 0.1}

    def results(n_jobs):
        search = GridSearchCV(model, {"t": [0, 4]}, scoring=sm.corrected_loss_scorer, n_jobs=n_jobs)
        return [
            *(
                estimates(clone(model).set_params(t=t, n_jobs=n_jobs, **drawn).fit(X, y))
                for t in (1, "auto")
            ),
            sm.bootstrap(model, X, y, n_resamples=6, random_state=0, n_jobs=n_jobs).samples,
            search.fit(X, y).cv_results_["mean_test_score"],
        ]

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            remote = results(-1)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(executed.values()) > 0
    for ours, theirs in zip(results(1), remote, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_bootstrap_keeps_the_other_terms_when_a_rare_dummy_separates():
    X, y = sample()
    X["rare"] = np.isin(np.arange(len(y)), [*np.flatnonzero(y)[:2], np.argmin(y)])
    with pytest.warns(sm.MeasurementWarning, match="refits failed"):
        result = sm.bootstrap(LF(error_variance=ERROR), X, y, n_resamples=20, random_state=0)
    assert np.isfinite(result.samples[:, :3]).all()
    assert np.isnan(result.samples[:, 3]).sum() == result.n_failed


def test_tools_work_under_metadata_routing_and_name_a_wrong_model():
    X, y = sample()
    model = sm.make_pipeline(StandardScaler(), LF(error_variance=ERROR))
    plain = sm.bootstrap(model, X, y, n_resamples=3, random_state=0)
    with config_context(enable_metadata_routing=True):
        routed = sm.bootstrap(model, X, y, n_resamples=3, random_state=0)
    np.testing.assert_array_equal(routed.samples, plain.samples)
    with pytest.raises(TypeError, match="best_estimator_"):
        sm.odds_ratio(GridSearchCV(model, {}), "w", 1, 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_other_backends_give_the_same_results_and_leave_warnings_alone(backend):
    X, y = sample(300)
    model = LF(error_variance=ERROR, t=1, random_state=0)

    def results(n_jobs):
        drawn = {"solver": "monte_carlo", "monte_carlo_tol": 0.3, "n_jobs": n_jobs}
        chains = clone(model).set_params(**drawn).fit(X, y)
        refits = sm.bootstrap(model, X, y, n_resamples=12, n_jobs=n_jobs, random_state=0)
        return np.vstack([estimates(chains), refits.samples])

    filters = list(warnings.filters)
    with joblib.parallel_config(backend=backend):
        found = results(2)
    # scikit-learn's own input check may leave its filter for complex numbers behind.
    assert [
        each for each in warnings.filters if each[2] is not np.exceptions.ComplexWarning
    ] == filters
    np.testing.assert_allclose(found, results(1), rtol=1e-9)


def test_failed_refits_count_as_beyond_either_limit():
    samples = np.tile(np.linspace(0, 1, 1001)[:, None], 4)
    samples[-10:, 1], samples[-30:, 2], samples[:, 3] = np.nan, np.nan, np.nan
    result = sm.BootstrapResult(list("abcd"), np.zeros(4), samples, {})
    expected = [[0.025, 0.975], [0.015, 0.975], [-np.inf, np.inf], [np.nan, np.nan]]
    np.testing.assert_allclose(result.conf_int(), expected, atol=1e-3)
    assert np.isfinite(result.standard_errors).tolist() == [True, True, False, False]


def test_few_clusters_widen_the_percentiles_to_students():
    samples = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)[:, None]
    result = sm.BootstrapResult(["a"], np.zeros(1), samples, {}, df=9)
    expected = stats.t.ppf(0.975, 9) * result.standard_errors[0]
    np.testing.assert_allclose(result.conf_int()[0], [-expected, expected], rtol=1e-3)


def test_a_resample_without_the_reference_level_has_no_contrast_with_it():
    X, y = sample()
    X["g"] = np.resize(["b", "c"], len(y))
    X.loc[[y.argmax(), y.argmin()], "g"] = "a"
    with pytest.warns(sm.MeasurementWarning, match="refits failed"):
        result = sm.bootstrap(LF(error_variance=ERROR), X, y, n_resamples=30, random_state=0)
    assert np.isfinite(result.samples[:, 1:3]).all()
    lost = np.isnan(result.samples[:, [0, 3, 4]])
    assert (lost == lost[:, :1]).all()
    assert lost.any()


DESIGNS = {
    "sample_weight": 1.0 + np.arange(600) % 3,
    "a subgroup": 1.0 * (np.arange(600) % 3 > 0),
    "clusters": np.arange(600) // 10,
    "strata": np.arange(600) // 100,
}
TOOLS = {
    "bootstrap": lambda m, X, y, **design: sm.bootstrap(m, X, y, n_resamples=2, **design),
    "sensitivity": lambda m, X, y, **design: sm.sensitivity(m, X, y, [1], **design),
    "compare": lambda m, X, y, **design: sm.compare([m], X, y, **design),
    "test": lambda m, X, y, **design: m.likelihood_ratio_test(X, y, "z", **design),
    "marginal_curve": lambda m, X, y, **design: sm.marginal_curve(m, X, "w", [0], **design),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_a_tool_needs_the_design_that_the_fit_had(name):
    X, y = sample()
    argument = "sample_weight" if name == "a subgroup" else name
    design = {argument: DESIGNS[name]}
    model = sm.LikelihoodClassifier(error_variance={"w": 0.25}).fit(X, y, **design)
    for tool in TOOLS.values():
        with pytest.raises(ValueError, match=f"Pass {argument} again"):
            tool(model, X, y)
        tool(model, X, y, **design)
    flagship = sm.LandweberFridmanClassifier(error_variance={"w": 0.25}).fit(X, y, **design)
    with pytest.raises(ValueError, match=f"Pass {argument} again"):
        sm.IterationDisplay.from_estimator(flagship, X, y)
    if argument == "sample_weight":
        with pytest.raises(ValueError, match="Pass sample_weight again"):
            model.true_density(X, "w", [0])
        with pytest.raises(ValueError, match="Pass sample_weight again"):
            sm.DeconvolutionDisplay.from_estimator(model, X, "w")


def test_a_design_may_be_left_out_on_purpose_or_where_it_changes_nothing():
    X, y = sample()
    design = {name: DESIGNS[name] for name in ("clusters", "strata")}
    model = sm.NaiveClassifier().fit(X, y, **design)
    plain = sm.compare([clone(model)], X, y)
    np.testing.assert_allclose(plain["se"], clone(model).fit(X, y).standard_errors_)
    independent = {"clusters": np.arange(len(X)), "strata": np.zeros(len(X))}
    risk = sm.marginal_curve(model, X, "w", [0], **independent)["estimate"]
    assert risk == pytest.approx(model.predict_proba(X.assign(w=0))[:, 1].mean())
    model.fit(X[["w"]], y, **design)
    with_it, without = (sm.marginal_curve(model, X[["w"]], "w", [0], **d) for d in (design, {}))
    np.testing.assert_allclose(without["upper"], with_it["upper"])


@pytest.mark.parametrize("name", ["intercept", "w^2"])
def test_a_column_may_have_the_name_of_another_term(name):
    X, y = sample()
    renamed = X.rename(columns={"z": name})
    model = sm.LikelihoodClassifier(error_variance={"w": 0.25}, quadratic=["w"], n_components=1)
    right, found = (sm.bootstrap(model, t, y, n_resamples=2, random_state=0) for t in (X, renamed))
    np.testing.assert_array_equal(found.samples, right.samples)
    if name == "intercept":
        test = model.likelihood_ratio_test
        assert test(renamed, y, name) == test(X, y, "z")
    else:
        with pytest.raises(ValueError, match="Rename that column"):
            model.likelihood_ratio_test(renamed, y, name)


@pytest.mark.parametrize("cls", [sm.MeasurementErrorClassifier, sm.LikelihoodClassifier])
def test_a_fit_that_stops_at_its_estimates_has_those_of_a_whole_fit(cls, monkeypatch):
    X, y = sample()
    X = X.assign(copy=X.z)
    model = sm.make_pipeline(StandardScaler(), cls(error_variance={"w": sm.Reliability(0.8, 0.02)}))
    whole = clone(model).fit(X, y)[-1]
    for unused in ("sandwich", "fit_prediction_rule"):
        monkeypatch.delattr(f"skmeasure._inference.solving.{unused}")
    values = try_estimates(model, X, y).values
    np.testing.assert_array_equal(values, [*estimates(whole)[:-1], np.nan])
