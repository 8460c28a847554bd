"""Checks of misclassified categories and their true levels."""

import numpy as np

from .._input.model_spec import OUTCOME
from .._text import reads_backwards
from .context import CheckContext, Finding

#: A majority among fewer rows than this could be an accident.
_MIN_ROWS = 20


def find_reversed_levels(context: CheckContext) -> Finding | None:
    """Find a sensitivity that would apply to a level such as "control", which sorts last."""
    for j, error in context.spec.misclassified.items():
        stated = error.stated
        if not stated or stated.sensitivity == stated.specificity:
            continue
        first, second = error.labels
        if reads_backwards(first, second):
            predictor = context.spec.validated_predictors[j]
            code = "y" if j == OUTCOME else context.first_column(predictor).code
            return Finding(
                f"The sensitivity of {predictor.name!r} is that of its later level, {second!r}, in "
                f"all {context.table.shape[0]:,} rows. That reads as the negative one.",
                "Say which is positive",
                f"{code} = {code} == {first!r}",
            )
    return None


def find_filled_true_levels(context: CheckContext) -> Finding | None:
    """Find true levels with no gaps, where most rows recorded otherwise hold the commonest one."""
    study = context.study
    for j, error in context.spec.misclassified.items():
        recorded, true = study.readings.pairs[j]
        recorded = context.outcome.y if j == OUTCOME else recorded
        if not error.is_internal or np.isnan(true).any():
            continue
        mode = int(np.bincount(true.astype(int)).argmax())
        others = true[recorded != mode]
        n_at_mode = np.sum(others == mode)
        if len(others) >= _MIN_ROWS and n_at_mode > len(others) / 2:
            predictor = context.spec.validated_predictors[j]
            code = f"X[{predictor.labels[-1]!r}]"
            return Finding(
                f"The true levels of {predictor.name!r} have no gaps, and read "
                f"{error.labels[mode]!r} in {n_at_mode:,} of the {len(others):,} rows recorded "
                "otherwise. The gaps seem to have been filled.",
                "Leave NaN wherever a mask, `validated`, is false",
                f"{code} = {code}.where(validated)",
            )
    return None


def find_dependent_errors(context: CheckContext) -> Finding | None:
    categories = context.study.estimation.categories
    if not (context.study.builder.has_states and categories and categories.links):
        return None
    j, other = categories.links[0]
    return Finding(
        f"In the validated rows, the errors of {context.spec.validated_predictors[j].name!r} "
        f"depend on {other}, which is misclassified too. This method takes the two as independent.",
        "With both validated in the same rows, assume nothing of them",
        context.two_phase_code,
    )
