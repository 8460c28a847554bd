"""What all the checks have in common."""

import itertools
import math
import pickle
from collections import Counter

import pytest

import skmeasure as sm
from benchmarks.accuracy import clean_samples
from skmeasure._checks import run_checks
from skmeasure._estimators import study_reader

from .support import ERROR, LF, survey


class ChecksPassed(Exception):
    """Stops a fit once its checks have run."""


def run_checks_and_stop(context):
    run_checks(context)
    raise ChecksPassed


@pytest.mark.slow
def test_clean_samples_pass(monkeypatch):
    """Wald's sequential test of the manual's refusal rate, 1 in 500, against five times that.

    It fails at most 1% of the time at the promised rate, and 95% of the time at the higher one. It
    needs about 370 samples if none is refused, and 200 more for each refusal.
    """
    promised = 1 / 500
    excessive = 5 / 500
    size = 0.01
    power = 0.95
    monkeypatch.setattr(study_reader, "run_checks", run_checks_and_stop)
    endings = Counter()
    log_ratio = 0.0
    studies = map(clean_samples.clean, itertools.count())
    for study in (study for study in studies if len(study.y) <= 3000):
        with pytest.raises((ChecksPassed, ValueError)) as caught:
            LF(**study.params).fit(study.X, study.y)
        ending = getattr(caught.value, "check", caught.typename)
        endings[ending] += 1
        # A sample that ends in any other way, such as a plain ValueError, counts as a refusal.
        if ending == "ChecksPassed":
            log_ratio += math.log((1 - excessive) / (1 - promised))
        else:
            log_ratio += math.log(excessive / promised)
        assert log_ratio < math.log(power / size), endings
        if log_ratio < math.log((1 - power) / (1 - size)):
            break


def test_a_waiver_turns_off_only_its_check(estimator):
    X, y = survey(600)
    X["g"] = ["a", "A", "b"] * 200
    X.loc[:9, "age"] = 999
    model = estimator(error_variance=ERROR)
    with pytest.raises(sm.FailedCheckError, match=r"(?s)spells.*waive=\['spelling', 'codes'\]"):
        model.fit(X, y)
    model.set_params(waive=["spelling"])
    with pytest.raises(sm.FailedCheckError, match=r"waive=\['spelling', 'codes'\]") as caught:
        model.fit(X, y)
    assert pickle.loads(pickle.dumps(caught.value)).mend == caught.value.mend
    summary = model.set_params(waive=["spelling", "codes"]).fit(X, y).summary()
    assert "Checks waived: 'spelling', 'codes'." in str(summary)
    for wrong in (["code"], True):
        with pytest.raises(ValueError, match=r"waive takes names of checks.*'codes'"):
            model.set_params(waive=wrong).fit(X, y)
