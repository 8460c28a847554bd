"""Each choice about the error model is in ``decisions_``, whichever way it went."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import skmeasure as sm
from benchmarks.common import designs
from benchmarks.common.harness import fit

from ..support import sample

LF = sm.LandweberFridmanClassifier
RC = sm.RegressionCalibrationClassifier


def answer(model, question):
    """The answer to the one question that holds these words."""
    table = model.decisions_.columns
    (row,) = (j for j, asked in enumerate(table["question"]) if question in asked)
    return table["answer"][row]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "question", "without", "with_it", "expected"),
    [
        (RC, "bias of x depend on the outcome", "simple", "biased by the outcome", "Yes"),
        (RC, "reading depend on other", "drift", "unequal by sex", "Yes, on 'sex = 1'"),
        (LF, "depending on the true value", "simple", "growing", "Yes"),
        (LF, "modelled as non-normal", "simple", "mostly exact", "Yes, as a mixture"),
        (RC, "selected by the reading", "simple", "chosen by the reading", "Yes"),
    ],
)
def test_a_feature_is_found_only_where_it_is(method, question, without, with_it, expected):
    absent, present = (
        fit(method, designs.substudy(kind, 1500, 0, size=500)) for kind in (without, with_it)
    )
    assert answer(absent, question) == "No"
    assert answer(present, question).startswith(expected)


@pytest.mark.parametrize("bias", [0, 1])
def test_a_bias_is_selected_from_many_columns(bias):
    rng, n = np.random.default_rng(0), 1000
    x = rng.normal(size=n)
    X = pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("z")
    X = X.assign(x=rng.normal(x + bias * X.z3, 0.5), true=pd.Series(x[:100]))
    model = RC(error_variance={"x": sm.Validation("true")}).fit(X, rng.logistic(size=n) < x)
    assert ("'z3'" in answer(model, "bias of x depend on other columns")) == bool(bias)


def test_a_test_is_the_more_lenient_the_more_is_at_stake():
    """Only the main study grows. The same slight bias by z3 then comes to matter."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    X = pd.DataFrame(rng.normal(size=(20_000, 12))).add_prefix("z")
    X = X.assign(x=rng.normal(x + 0.08 * X.z3, 0.5), true=pd.Series(x[:100]))
    y = rng.logistic(size=20_000) < 0.5 * x
    model = RC(error_variance={"x": sm.Validation("true")})
    question = "bias of x depend on other columns"
    assert answer(model.fit(X[:300], y[:300]), question) == "No"
    assert "'z3'" in answer(model.fit(X, y), question)


@pytest.mark.parametrize(("by_z", "expected"), [(0, "Yes"), (1, "No, it is not a random sample")])
def test_only_a_random_substudy_is_raked(by_z, expected):
    rng, (X, y) = np.random.default_rng(1), sample(2000, variance=0)
    validated = rng.logistic(size=2000) < by_z * X.z - 1.5
    X = X.assign(true=X.w.where(validated), w=rng.normal(X.w, 0.5))
    model = RC(error_variance={"w": sm.Validation("true")}).fit(X, y)
    assert answer(model, "raked") == expected


@pytest.mark.parametrize(("excess", "expected"), [(0, "No"), (0.4, "Yes")])
def test_replicates_that_are_noisier_or_commoner_in_the_events(excess, expected):
    rng, (X, y) = np.random.default_rng(1), sample(2000, variance=0)
    noisier = rng.normal(X.w, 0.4 + excess * y, (2, 2000))
    commoner = rng.normal(X.w, 0.5, (2, 2000))
    commoner[1, rng.random(2000) > 0.3 + excess * y] = np.nan
    model = sm.LikelihoodClassifier(error_variance={"w": sm.Replicates([0, 1])}, n_components=1)
    assert answer(model.fit(noisier.T, y), "of one reading depend on the outcome") == expected
    assert answer(model.fit(commoner.T, y), "measured more often") == expected


@pytest.mark.parametrize(("scale", "expected"), [(0.05, "No"), (0.6, "Yes, as stated")])
def test_a_stated_distribution_is_kept_if_it_matters(scale, expected):
    X, y = sample(2000, variance=0)
    error = stats.expon(scale=scale)
    X["w"] += error.rvs(2000, random_state=1)
    model = LF(error_variance={"w": error}).fit(X, y)
    assert answer(model, "modelled as non-normal") == expected


def test_a_negligible_error_is_dropped_only_where_it_cannot_be_corrected():
    X, y = sample()
    X["flag"] = 1.0 * (X.z > 0)
    assert answer(RC(error_variance={"w": 1e-6}).fit(X, y), "negligible").startswith("No, as")
    assert answer(RC(error_variance={"flag": 1e-6}).fit(X, y), "negligible").startswith("Yes")
