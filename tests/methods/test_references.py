"""Figures computed elsewhere: by fine quadrature (exact.json) and by R (r_peers.json)."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import skmeasure as sm

from ..support import Feature, estimates, printed, squares, takes, z_scores

REFERENCE = Path(__file__).parents[1] / "reference"
EXACT = json.loads((REFERENCE / "exact.json").read_text(encoding="utf-8"))
PAPER = {"error_variance": 0.16, "quadratic": ["w1"], "working_model": "independent"}


def reference(name):
    table = pd.read_csv(REFERENCE / name)
    return table.drop(columns="y"), table.y, EXACT[name]


@pytest.mark.parametrize("t", [3, 4])
def test_quadrature_on_the_papers_sample(t):
    X, y, figures = reference("tsiatis_sample.csv")
    model, exact = sm.LandweberFridmanClassifier(t=t, **PAPER).fit(X, y), figures[f"t={t}"]
    np.testing.assert_allclose(estimates(model), exact["coef"], atol=2e-4)
    np.testing.assert_allclose(model.standard_errors_, exact["se"], atol=2e-4)


@pytest.mark.slow
def test_chains_on_the_papers_sample():
    X, y, figures = reference("tsiatis_sample.csv")
    model = sm.LandweberFridmanClassifier(t=4, solver="monte_carlo", random_state=0, **PAPER)
    model.fit(X, y)
    exact = figures["t=4"]
    assert (model.monte_carlo_error_ <= 0.05 * model.standard_errors_).all()
    assert (np.abs(estimates(model) - exact["coef"]) < 3.5 * model.monte_carlo_error_).all()
    # The slope's noise leaves about 3% in a standard error.
    np.testing.assert_allclose(model.standard_errors_, exact["se"], rtol=3.5 * 0.03)


@pytest.mark.parametrize(
    ("cls", "key", "tolerance"),
    [
        (sm.WeightedCorrectedScoreClassifier, "weighted corrected score", 1e-4),
        (sm.RegressionCalibrationClassifier, "regression calibration", 1e-3),
        (
            partial(sm.RefinedCalibrationClassifier, approximate=True),
            "refined calibration, design-weighted equation",
            1e-3,
        ),
    ],
)
def test_a_sample_from_stoklosas_design(cls, key, tolerance):
    X, y, figures = reference("stoklosa_sample.csv")
    model = cls(error_variance=0.3, quadratic=True, stabilize=False).fit(X, y)
    found = {"coef": estimates(model), "se": model.standard_errors_}
    for name, exact in figures[key].items():
        np.testing.assert_allclose(found[name], exact, atol=tolerance)


@pytest.mark.parametrize(
    ("model", "slope", "tolerance"),
    [
        (sm.NaiveClassifier(), 1.70713, 1e-5),
        (sm.LandweberFridmanClassifier(), 1.96, 0.06),
        (sm.ConditionalScoreClassifier(stabilize=False), 1.9428, 1e-4),
        (sm.SimexClassifier(random_state=0), 1.942, 0.03),
        (sm.LikelihoodClassifier(n_components=1), 1.987, 0.08),
    ],
)
def test_framingham_pressure_slope(shared_csv, model, slope, tolerance):
    X = shared_csv("data/framingham_refitme.csv")
    model.set_params(error_variance={"w1": 0.006295}).fit(X.drop(columns="Y"), X.Y)
    assert model.coef_[0, -1] == pytest.approx(slope, abs=tolerance)


def test_framingham_square_and_simex_seeds(shared_csv):
    X = shared_csv("data/framingham_refitme.csv")
    X, y, error = X.drop(columns="Y"), X.Y, {"w1": 0.006295}
    model = sm.LandweberFridmanClassifier(error_variance=error, quadratic=["w1"]).fit(X, y)
    assert (model.coef_[0, -1], model.standard_errors_[-1]) == pytest.approx((-3.3, 2.1), abs=0.05)
    fits = [sm.SimexClassifier(error_variance=error, random_state=s).fit(X, y) for s in range(3)]
    assert np.ptp([fit.coef_[0, -1] for fit in fits]) < 0.01
    # R's sandwich standard error, with 2,000 simulations.
    assert fits[0].standard_errors_[-1] == pytest.approx(0.4416, abs=0.005)


def test_calibration_on_framingham_replicates_matches_regcalreliab(shared_csv):
    data = shared_csv("data/framingham_replicates.csv")
    X = data[["AGE", "SMOKE"]].assign(
        s1=np.log((data.SBP21 + data.SBP22) / 2 - 50), s2=np.log((data.SBP31 + data.SBP32) / 2 - 50)
    )
    error = {"sbp": sm.Replicates(["s1", "s2"])}
    model = sm.RegressionCalibrationClassifier(error_variance=error)
    model.fit(X.assign(chol=data.CHOLEST3), data.FIRSTCHD)
    assert (model.coef_[0, 2], model.standard_errors_[3]) == pytest.approx(
        (2.010, 0.463), abs=0.005
    )
    model.set_params(error_variance={**error, "chol": sm.Replicates(["c1", "c2"])})
    model.fit(X.assign(c1=np.log(data.CHOLEST2), c2=np.log(data.CHOLEST3)), data.FIRSTCHD)
    np.testing.assert_allclose(model.coef_[0, 2:], [1.934, 3.203], rtol=0.02)
    np.testing.assert_allclose(model.standard_errors_[3:], [0.4695, 0.6476], rtol=0.02)


def test_corymbia_with_89_events(shared_csv):
    data = shared_csv("data/corymbia.csv")
    X, y = data[["MNT", "Rain"]].assign(road=np.sqrt(data["D.Main"])), data["Y.obs"]
    model = sm.WeightedCorrectedScoreClassifier(error_variance={"MNT": 0.1}, quadratic=True)
    assert model.fit(X, y).coef_[0, 0] == pytest.approx(8.96, abs=0.005)
    assert sm.LandweberFridmanClassifier(**model.get_params()).fit(X, y).converged_
    with pytest.raises(sm.NoSolutionError) as caught:
        model.set_params(error_variance={"MNT": 0.25}).fit(X, y)
    assert 0.20 < 0.25 * caught.value.bearable < 0.25


def test_nhanes_fits_as_it_is_read(shared_csv, correcting):
    data = shared_csv("data/nhanes_2009_2012_bp.csv")
    readings = ["BPSys1", "BPSys2", "BPSys3"]
    model = correcting(error_variance={"sbp": sm.Replicates(readings)}, quadratic=["BMI"]).fit(
        data[[*readings, "Age", "male", "Race1", "BMI"]],
        data.diabetes,
        sample_weight=data.WTMEC2YR,
        clusters=data.SDMVPSU,
        strata=data.SDMVSTRA,
    )
    assert model.converged_
    assert {"sbp", "Race1[White]", "BMI^2"} <= set(model.term_names_)
    assert 0.95 < model.reliability_["sbp"] < 1
    assert "62 clusters" in str(model.summary())


@pytest.mark.parametrize("replicated", [True, False])
def test_nhanes_diastolic_zeros_are_readings(shared_csv, replicated):
    readings = ["BPDia1", "BPDia2", "BPDia3"][: 3 if replicated else 1]
    data = shared_csv("data/nhanes_2009_2012_bp.csv").dropna(subset=readings, how="all")
    assert (data.BPDia1 == 0).sum() > 10
    error = {"dbp": sm.Replicates(readings)} if replicated else {"BPDia1": 25}
    model = sm.LandweberFridmanClassifier(error_variance=error)
    assert model.fit(data[[*readings, "Age", "male", "Race1", "BMI"]], data.diabetes).converged_


def test_nhanes3_has_rows_without_a_reading(shared_csv, correcting):
    data = shared_csv("data/nhanes3_sbp_cvd.csv").drop(columns="t").dropna(subset="smoke")
    X, y = data.drop(columns="d"), data.d
    model = correcting(error_variance={"sbp": sm.Replicates(["sbp1", "sbp2"])})
    keep = X[["sbp1", "sbp2"]].notna().any(axis=1)
    if takes(correcting, Feature.NO_READING):
        # RegCalReliab gives 0.0973 on the complete rows, with a standard error of 0.056.
        assert model.fit(X, y).coef_[0, 0] == pytest.approx(0.0973, abs=0.03)
    else:
        with pytest.raises(ValueError, match=f"'sbp' has no reading, only NaN, in {(~keep).sum()}"):
            model.fit(X, y)
    assert model.fit(X[keep], y[keep]).coef_[0, 0] == pytest.approx(0.0973, abs=0.03)


def test_self_reported_bmi_has_a_bias_by_sex(shared_csv):
    data = shared_csv("data/nhanes_2015_bmi_validation.csv").dropna()
    X = data[["bmi_selfreport", "age", "male"]].assign(measured=data.bmi_measured[::4])
    model = sm.LandweberFridmanClassifier(
        error_variance={"bmi_selfreport": sm.Validation("measured")}
    )
    y = data.waist_cm > 100
    assert "bias of bmi_selfreport by male " in printed(model.fit(X, y).summary())
    gold = sm.NaiveClassifier().fit(data[["bmi_measured", "age", "male"]], y)
    assert z_scores(model, estimates(gold)).max() < 3.5


def test_open_protein_by_both_recalls_and_both_biomarkers(shared_csv):
    data = shared_csv("data/open_protein.csv")
    X, markers = data.drop(columns=["id", "bmi"]), ["biomarker1", "biomarker2"]
    error = sm.Reference(markers, readings=["recall1", "recall2"])
    model = sm.LandweberFridmanClassifier(error_variance={"protein": error}).fit(X, data.bmi > 25)
    assert "correlation of the errors of recall1 and recall2" in str(model.summary())
    # Every row has both biomarkers, and the recalls add little to them.
    alone = clone(model).set_params(error_variance={"protein": sm.Replicates(markers)})
    alone.fit(X.drop(columns=["recall1", "recall2"]), data.bmi > 25)
    slope = model.coef_[0, model.term_names_.index("protein")]
    assert slope == pytest.approx(alone.coef_[0, -1], abs=alone.standard_errors_[-1])


@pytest.mark.parametrize("squared", [False, True])
def test_framinghams_four_raw_readings_fit_without_a_waiver(shared_csv, correcting, squared):
    data, readings = (
        shared_csv("data/framingham_replicates.csv"),
        ["SBP21", "SBP22", "SBP31", "SBP32"],
    )
    error = {"sbp": sm.Replicates(readings), "chol": sm.Replicates(["CHOLEST2", "CHOLEST3"])}
    model = correcting(error_variance=error, quadratic=squares(correcting, "sbp") * squared)
    assert model.fit(data.drop(columns=["OBS", "FIRSTCHD"]), data.FIRSTCHD).converged_
    assert "shift of SBP22 from SBP21 -" in printed(model.summary())
