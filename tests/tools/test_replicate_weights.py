"""Standard errors from a survey's replicate weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import hadamard
from sklearn.preprocessing import StandardScaler

import skmeasure as sm

N_STRATA = 15


def survey(seed=0, per_unit=60):
    """Two units a stratum, which share part of the exposure and of the residual."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(2 * N_STRATA), per_unit)
    x = 0.7 * rng.normal(size=2 * N_STRATA)[unit] + 0.7 * rng.normal(size=len(unit))
    y = rng.normal(x + 0.5 * rng.normal(size=2 * N_STRATA)[unit])
    X = pd.DataFrame({"w": rng.normal(x, 0.3**0.5)})
    return X, y, rng.uniform(200, 900, len(unit)), unit


def scheme(name, unit):
    """Each row's factor in each replicate, and the scale."""
    stratum, side = unit // 2, 2 * (unit % 2) - 1
    if name == "paired jackknife":
        return 1 + np.eye(N_STRATA)[stratum] * side[:, None], 1
    if name == "stratified jackknife":
        pairs = np.kron(np.eye(N_STRATA), [[-1, 1], [1, -1]])
        return 1 + pairs[unit], np.full(2 * N_STRATA, 0.5)
    rho = {"half-samples": 0, "Fay": 0.3}[name]
    return 1 + (1 - rho) * hadamard(16)[1 + stratum] * side[:, None], 1 / (16 * (1 - rho) ** 2)


def replicated(model, name="Fay", **changes):
    X, y, weight, unit = survey()
    factors, scale = scheme(name, unit)
    given = {"sample_weight": weight, "replicate_weights": weight[:, None] * factors}
    return sm.bootstrap(model, X, y, **{**given, "scale": scale, **changes})


MODEL = sm.CorrectedScoreRegressor(error_variance=0.3)


@pytest.mark.parametrize(
    "name", ["half-samples", "Fay", "paired jackknife", "stratified jackknife"]
)
def test_each_scheme_gives_the_variance_of_the_hidden_design(name):
    X, y, weight, unit = survey()
    linearized = sm.CorrectedScoreRegressor(error_variance=0.3, cov_type="linearized")
    linearized.fit(X, y, sample_weight=weight, clusters=unit, strata=unit // 2)
    result = replicated(MODEL, name)
    # The two differ only by the estimate's curvature in the weights.
    np.testing.assert_allclose(result.standard_errors, linearized.standard_errors_, rtol=0.12)
    assert np.max(result.df) in (N_STRATA - 1, N_STRATA)


def test_without_error_it_is_the_textbook_formula_for_weighted_least_squares():
    X, y, weight, unit = survey()
    factors, scale = scheme("Fay", unit)
    main, *refits = (np.polyfit(X.w, y, 1, w=np.sqrt(weight * f))[::-1] for f in (1, *factors.T))
    errors = np.sqrt(scale * np.sum((refits - main) ** 2, axis=0))
    result = replicated(sm.CorrectedScoreRegressor(error_variance=0))
    np.testing.assert_allclose(result.standard_errors, errors, rtol=1e-6)
    limits = main[:, None] + np.outer(errors, stats.t.ppf([0.05, 0.95], 15))
    np.testing.assert_allclose(result.conf_int(0.9), limits, rtol=1e-6)
    assert "Replicate weights: 16 refits, of which 0 failed." in repr(result)


@pytest.mark.parametrize("name", ["Fay", "paired jackknife"])
def test_an_uncertain_reliability_adds_its_variance_once(name):
    def slope(se):
        model = sm.CorrectedScoreRegressor(error_variance=sm.Reliability(0.75, se=se))
        result = replicated(model, name, n_resamples=40, random_state=0)
        return result.estimates[1], result.standard_errors[1]

    estimate, known = slope(0)
    added = np.sqrt(slope(0.04)[1] ** 2 - known**2)
    # The slope is the naive one over the reliability. An SD of 40 draws has an error of 11%.
    assert added == pytest.approx(estimate * 0.04 / 0.75, rel=0.35)


def test_a_subgroup_needs_only_its_main_weight_changed():
    X, y, weight, unit = survey()
    factors, scale = scheme("Fay", unit)
    kept = np.arange(len(y)) % 3 > 0
    columns = pd.DataFrame(weight[:, None] * factors)
    alone = sm.bootstrap(
        MODEL,
        X[kept],
        y[kept],
        sample_weight=weight[kept],
        replicate_weights=columns[kept],
        scale=scale,
    )
    result = replicated(MODEL, sample_weight=weight * kept)
    np.testing.assert_allclose(result.standard_errors, alone.standard_errors)


def test_a_pipelines_units_are_the_same_in_every_refit():
    model = sm.CorrectedScoreRegressor(error_variance={"w": 0.3})
    plain = replicated(model, "half-samples")
    scaled = replicated(sm.make_pipeline(StandardScaler(), model), "half-samples")
    z = [result.estimates[1] / result.standard_errors[1] for result in (plain, scaled)]
    assert z[1] == pytest.approx(z[0], rel=1e-6)


def test_a_failed_refit_is_never_dropped_in_silence():
    X, y, weight, unit = survey()
    factors, scale = scheme("half-samples", unit)
    X = X.assign(rare=1.0 * (unit == 0))
    model = sm.CorrectedScoreRegressor(error_variance={"w": 0.3})
    design = {"sample_weight": weight, "replicate_weights": weight[:, None] * factors}
    with pytest.warns(sm.MeasurementWarning, match="8 of 16 refits failed"):
        result = sm.bootstrap(model, X, y, scale=scale, **design)
    assert np.isfinite(result.standard_errors).tolist() == [True, True, False]
    assert result.conf_int()[2].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda table: {"scale": None}, r"needs scale.*suggest about 0\.128"),
        (lambda table: {"scale": [1, 1]}, "one for each of the 16 replicates"),
        (lambda table: {"scale": "Fay"}, "scale must be a positive number"),
        (lambda table: {"replicate_weights": None}, "unless there are replicate_weights"),
        (lambda table: {"sample_weight": None}, "Pass the main weight"),
        (lambda table: {"replicate_weights": table / 500}, "If the table holds factors"),
        (lambda table: {"replicate_weights": table[::-1] * 1.2}, "same units and order"),
        (lambda table: {"replicate_weights": table * np.c_[np.arange(1800) % 10 > 0]}, "180 rows"),
        (lambda table: {"replicate_weights": table.T}, r"has shape \(16, 1800\)"),
        (lambda table: {"replicate_weights": table - 100}, "Column 0 of replicate_weights is neg"),
        (lambda table: {"sample_weight": table}, "replicate_weights="),
    ],
)
def test_what_is_not_a_scheme_of_replicates_is_refused(change, says):
    _, _, weight, unit = survey()
    with pytest.raises(ValueError, match=says):
        replicated(MODEL, **change(weight[:, None] * scheme("Fay", unit)[0]))


def test_a_scale_that_leaves_out_fays_factor_draws_a_warning():
    with pytest.warns(sm.MeasurementWarning, match=r"standard errors 0\.7 times"):
        replicated(MODEL, scale=1 / 16)
