"""Tables of several fits."""

import numpy as np
import pytest

import skmeasure as sm

from ..support import estimates, sample

LF = sm.LandweberFridmanClassifier
ERROR = {"w": 0.25}


def test_compare_marks_a_method_without_a_solution():
    X, y = sample()
    models = [sm.NaiveClassifier(), LF(error_variance=ERROR), LF(error_variance={"w": 5})]
    report = sm.compare(models, X, y)
    table = report.to_frame()
    assert not hasattr(models[0], "coef_")
    np.testing.assert_allclose(
        table.loc["LandweberFridman 1"].estimate, estimates(models[1].fit(X, y))
    )
    assert table.status.tolist() == ["ok"] * 6 + ["no solution"] * 3
    assert "more than the data allow" in str(report)


def test_sensitivity_marks_where_the_solution_ends():
    X, y = sample()
    report = sm.sensitivity(LF(error_variance=ERROR), X, y, [0, 1, 2, 8])
    slopes = report.to_frame().xs("w", level="term")
    direct = [LF(error_variance={"w": v}).fit(X, y).coef_[0, 0] for v in (0, 0.25, 0.5)]
    np.testing.assert_allclose(slopes.estimate, [*direct, np.nan])
    assert slopes.status.iloc[-1] == "no solution"
    end = float(report.header[-1].split()[-1].rstrip("."))
    assert LF(error_variance={"w": 0.25 * 0.95 * end}).fit(X, y).converged_
    with pytest.raises(sm.NoSolutionError):
        LF(error_variance={"w": 0.25 * 1.05 * end}).fit(X, y)


def test_a_method_that_refuses_has_a_row_with_its_reason():
    X, y = sample()
    X.loc[:99, "w"] = np.nan
    able = sm.LikelihoodClassifier(error_variance={"w": 0.25})
    unable = sm.ConditionalScoreClassifier(error_variance={"w": 0.25})
    table = sm.compare([unable, able], X, y)
    assert table["status"].tolist() == ["refused"] * 3 + ["ok"] * 3
    np.testing.assert_allclose(table["estimate"][4:], able.fit(X, y).coef_[0])
    assert "method ConditionalScore: 'w' has no reading" in str(table)
    with pytest.raises(ValueError, match="has no reading"):
        sm.compare([unable], X, y)


@pytest.mark.parametrize("cls", [sm.LikelihoodClassifier, sm.RegressionCalibrationClassifier])
def test_with_missing_readings_the_path_starts_at_its_limit_of_no_error(cls):
    X, y = sample()
    X.loc[:99, "w"] = np.nan
    table = sm.sensitivity(cls(error_variance={"w": 0.25}), X, y, [0, 1e-6])
    assert set(table["status"]) == {"ok"}
    np.testing.assert_allclose(*table["estimate"].reshape(2, -1), atol=1e-4)
