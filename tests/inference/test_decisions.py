"""The choices in misclassification, two-phase fits and standard errors each go both ways."""

import numpy as np
import pandas as pd
import pytest

import skmeasure as sm
from benchmarks.common.category_designs import misclassified, two_phases
from benchmarks.common.harness import fit

from .test_few_units import CROSSED, small_group, summed_counts


def answer(model, words):
    """The answer to the one question that holds these words."""
    table = model.decisions_
    (row,) = np.flatnonzero([words in question for question in table["question"]])
    return table["answer"][row]


@pytest.mark.parametrize(
    ("kind", "depends", "differential"),
    [
        ("10% validated", "No", "No"),
        ("errors follow a column", "Yes, on 'z'", "No"),
        ("errors follow the outcome", "No", "Yes"),
    ],
)
def test_what_misclassification_depends_on(kind, depends, differential):
    study = misclassified(kind, 6000, 0, noisy=False)
    study.params["error_variance"]["c"] = sm.Validation("gold", differential=False)
    model = fit(sm.LandweberFridmanClassifier, study)
    assert answer(model, "depend on other columns") == depends
    assert answer(model, "depend on the outcome") == differential


@pytest.mark.parametrize(("n_rows", "expected"), [(200, "No"), (6000, "Yes")])
def test_enough_validated_outcomes_let_their_errors_depend_on_every_column(n_rows, expected):
    study = misclassified("outcome, 15% validated", n_rows, 1, noisy=False)
    assert answer(fit(sm.LandweberFridmanClassifier, study), "every column") == expected


@pytest.mark.parametrize(
    ("kind", "start"), [("by the outcome", "No"), ("by a cut-off", "Yes, on 'x > ")]
)
def test_what_validation_depends_on(kind, start):
    model = fit(sm.TwoPhaseClassifier, two_phases(kind, 4000, 0))
    assert answer(model, "probability of validation").startswith(start)


@pytest.mark.parametrize(("n_rows", "expected"), [(150, "No"), (2000, "Yes")])
def test_enough_validated_rows_augment_a_two_phase_fit(n_rows, expected):
    model = fit(sm.TwoPhaseClassifier, two_phases("by the outcome", n_rows, 0))
    assert answer(model, "augmented") == expected


@pytest.mark.parametrize(("kind", "start"), [("by the outcome", "No"), ("useless reading", "Yes")])
def test_a_useless_reading_stabilises_the_weights(kind, start):
    model = fit(sm.TwoPhaseClassifier, two_phases(kind, 4000, 0))
    assert answer(model, "stabilised").startswith(start)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "expected"),
    [(20_000, 1, "No"), (200, 1, "Yes, by the jackknife"), (200, 20, "Yes, by HC2")],
)
def test_the_leverage_correction(n_rows, n_columns, expected):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    y = rng.normal(size=n_rows)
    model = sm.NaiveRegressor().fit(X, y, sample_weight=rng.uniform(1, 2, n_rows))
    assert answer(model, "leverage") == expected


def test_a_low_sandwich_is_raised_only_if_few_rows_decide_it():
    assert answer(sm.NaiveClassifier(**CROSSED).fit(*small_group(75, 8)), "far below") == "Yes"
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"quiet": np.arange(2000) < 500})
    y = rng.normal(0, np.where(X.quiet, 0.1, 1))
    assert answer(sm.NaiveRegressor().fit(X, y), "far below") == "No"


@pytest.mark.parametrize(("n_areas", "expected"), [(1, "Yes"), (40, "No")])
def test_few_counts_get_the_poisson_variance(n_areas, expected):
    X, y, _ = summed_counts(n_areas)
    model = sm.NaiveRegressor(family="poisson", offset="o").fit(X[["w", "o"]], y)
    assert answer(model, "Poisson") == expected
