"""What all the checks have in common."""

import pickle

import pytest

import skmeasure as sm
from benchmarks.accuracy import clean_samples
from skmeasure._checks import NAMES

from .support import ERROR, survey


def test_clean_samples_pass():
    """At the most that is allowed, 1 in 500, three refusals in 200 have a chance of 0.008."""
    studies = (clean_samples.clean(seed) for seed in range(230))
    seeds = [seed for seed, study in enumerate(studies) if len(study.y) <= 3000][:200]
    verdicts = [clean_samples.verdict(seed)[1] for seed in seeds]
    assert verdicts.count("fitted") > 150
    assert sum(verdict in NAMES for verdict in verdicts) <= 2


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
