"""Decide whether a formula leaves out the rows that have no reading of a column with error.

The complete rows give a consistent fit unless the outcome predicts the gaps, given the covariates.
Keeping the other rows costs a model for X, so it is done only where the outcome does predict them.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._decision import Decision
from .._inference.differential_error import dependence_on_outcome
from .._input.error_specs import EXACT
from .._input.readings import read_predictors
from .._input.survey_design import unfold_counts
from .._methods import Naive
from .._numerics.batched import Array
from .._text import without_stand_ins
from .._thresholds import DIFFERENTIAL_DESIGN_Z, UNREAD_ROWS_SHARE

if TYPE_CHECKING:
    from .base import MeasurementErrorEstimator

_LEFT_OUT = "Yes"
_QUESTION = "Are the rows with no reading left out?"
_TO_KEEP = "name a method that takes such rows, such as the likelihood or calibration"


def decide_unread_rows(
    estimator: "MeasurementErrorEstimator",
    X: Any,
    y: Any,
    design: dict[str, Any],
    unread: dict[str, Array],
) -> list[Decision]:
    """Give a decision for each predictor in ``unread``, which marks its rows with no reading."""
    # The naive method reads every outcome, some of which a choice's first method would refuse.
    model = estimator._with_method(Naive)
    weights = design["sample_weight"]
    table = model._read_table(X, weights)
    spec = model._spec(table, weights)
    sampling = model._sampling(table, spec, **design)
    used = sampling.weights > 0
    with without_stand_ins(sampling.weights):
        outcome = model._outcome(y, sampling, table, spec)
        spec = spec.for_rows(table, used)
        exact = tuple(predictor for predictor in spec.predictors if predictor.error == EXACT)
        exact_spec = replace(spec, predictors=exact, outcome=None, outcome_bars=None)
        readings = read_predictors(table, exact_spec, used)
    offsets = [] if readings.offset is None else [readings.offset]
    regressors = np.vstack([np.ones(len(used)), *readings.columns, *offsets])
    rows = np.arange(len(used))
    if model.cov_type == "frequency" and weights is not None:
        rows, sampling = unfold_counts(sampling, weights)
    decisions = []
    for name, gaps in unread.items():
        if not (gaps & used).any():
            continue
        tests = [
            dependence_on_outcome(
                1.0 * gaps[rows],
                [regressors[:, rows]],
                split.y,
                split.time_at_risk(sampling.weights),
                split.classes is None,
                sampling.weights,
                UNREAD_ROWS_SHARE,
            )
            for split in outcome[rows].splits()
        ]
        z, is_kept = max([test for test in tests if test[1]] or tests)
        answer, override = _LEFT_OUT, _TO_KEEP
        if is_kept:
            answer = "No, as the outcome predicts which rows they are"
            override = "drop those rows from the table"
        elif z > DIFFERENTIAL_DESIGN_Z:
            answer += ", as the outcome predicts them too slightly to matter"
        test = "z-score of the outcome, given the exact columns"
        decisions.append(
            Decision(name, _QUESTION, answer, test, z, DIFFERENTIAL_DESIGN_Z, override)
        )
    return decisions


def is_left_out(decision: Decision) -> bool:
    return decision.answer.startswith(_LEFT_OUT)
