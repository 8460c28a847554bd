"""Ordinary models on real tables are fitted, and not refused."""

import pytest

from benchmarks.accuracy.real_tables import CHECKED, FITTED, REFUSED, attempt, health_models


def test_only_two_models_of_the_health_studies_are_refused():
    builders = health_models()
    if builders is None:
        pytest.skip("../shared/ordinary is not redistributed with the project")
    attempts = [attempt(name, build) for name, build in builders.items()]
    failures = {result.name: result for result in attempts if result.outcome != FITTED}

    assert len(attempts) == 43
    outcomes = {name: result.outcome for name, result in failures.items()}
    assert outcomes == {"pima_raw_zeros": CHECKED, "virginia_bp_reps": REFUSED}
    # The Pima table has zeros for missing values, and Virginia's repeats only the high readings.
    assert failures["pima_raw_zeros"].cause == "codes"
    assert "sub-study chosen by the reading" in failures["virginia_bp_reps"].message
