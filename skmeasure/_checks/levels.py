"""Checks of misclassified categories and their true levels."""

import numpy as np

from .._input.model_spec import OUTCOME
from .._text import reads_backwards
from .context import CheckContext, Finding

_LEAST_ROWS = 20


def positive(context: CheckContext) -> Finding | None:
    for j, error in context.spec.misclassified.items():
        stated = error.stated
        if not stated or stated.sensitivity == stated.specificity:
            continue
        first, second = error.labels
        if reads_backwards(first, second):
            predictor = context.spec.validated_predictors[j]
            code = "y" if j == OUTCOME else context.first(predictor).code
            return Finding(
                f"The sensitivity of {predictor.name!r} is that of its later level, {second!r}, in "
                f"all {context.table.shape[0]:,} rows. That reads as the negative one.",
                "Say which is positive",
                f"{code} = {code} == {first!r}",
            )
    return None


def unvalidated(context: CheckContext) -> Finding | None:
    """A column of true levels with no gaps, in which one level has swallowed another's rows."""
    study = context.study
    for j, error in context.spec.misclassified.items():
        recorded, true = study.readings.pairs[j]
        recorded = context.outcome.y if j == OUTCOME else recorded
        if not error.is_internal or np.isnan(true).any():
            continue
        filler = int(np.bincount(true.astype(int)).argmax())
        others = recorded != filler
        if others.sum() >= _LEAST_ROWS and np.mean(true[others] == filler) > 0.5:
            name = context.spec.validated_predictors[j].labels[-1]
            return Finding(
                f"The true levels of {context.spec.validated_predictors[j].name!r} have no gaps, "
                f"and read "
                f"{error.labels[filler]!r} in {np.sum(true[others] == filler):,} of the "
                f"{others.sum():,} rows recorded otherwise. The gaps seem to have been filled.",
                "Leave NaN wherever a mask, `validated`, is false",
                f"X[{name!r}] = X[{name!r}].where(validated)",
            )
    return None


def linked(context: CheckContext) -> Finding | None:
    study = context.study
    if not (study.builder.has_states and (found := study.estimation.categories) and found.links):
        return None
    owner, other = found.links[0]
    saw = (
        f"In the validated rows, the errors of {context.spec.validated_predictors[owner].name!r} "
        f"follow "
        f"{other}, which is misclassified too. This method takes the two as independent."
    )
    return Finding(
        saw,
        "With both validated in the same rows, assume nothing of them; add your terms to this",
        context.two_phase_line,
    )
