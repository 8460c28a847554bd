"""Checks of misclassified categories and their true levels."""

import numpy as np

from .._input.model_spec import OUTCOME
from .._text import reads_backwards
from .context import TWO_PHASES, Case, Finding

_LEAST_ROWS = 20


def positive(case: Case) -> Finding | None:
    for j, error in case.statement.misclassified.items():
        stated = error.stated
        if not stated or stated.sensitivity == stated.specificity:
            continue
        first, second = error.labels
        if reads_backwards(first, second):
            source = case.statement.doubtful[j]
            code = "y" if j == OUTCOME else case.first(source).code
            return Finding(
                f"The sensitivity of {source.name!r} is that of its later level, {second!r}, in "
                f"all {case.table.shape[0]:,} rows. That reads as the negative one.",
                "Say which is positive",
                f"{code} = {code} == {first!r}",
            )
    return None


def unvalidated(case: Case) -> Finding | None:
    """A column of true levels with no gaps, in which one level has swallowed another's rows."""
    study = case.study
    for j, error in case.statement.misclassified.items():
        recorded, true = study.readings.pairs[j]
        recorded = case.outcome.y if j == OUTCOME else recorded
        if not error.is_internal or np.isnan(true).any():
            continue
        filler = int(np.bincount(true.astype(int)).argmax())
        others = recorded != filler
        if others.sum() >= _LEAST_ROWS and np.mean(true[others] == filler) > 0.5:
            name = case.statement.doubtful[j].labels[-1]
            return Finding(
                f"The true levels of {case.statement.doubtful[j].name!r} have no gaps, and read "
                f"{error.labels[filler]!r} in {np.sum(true[others] == filler):,} of the "
                f"{others.sum():,} rows recorded otherwise. The gaps seem to have been filled.",
                "Leave NaN wherever a mask, `validated`, is false",
                f"X[{name!r}] = X[{name!r}].where(validated)",
            )
    return None


def linked(case: Case) -> Finding | None:
    study = case.study
    if not (study.encoder.has_states and (found := study.estimation.categories) and found.links):
        return None
    owner, other = found.links[0]
    saw = (
        f"In the validated rows, the errors of {case.statement.doubtful[owner].name!r} follow "
        f"{other}, which is misclassified too. This method takes the two as independent."
    )
    return Finding(
        saw,
        "With both validated in the same rows, assume nothing of them; add your terms to this",
        TWO_PHASES,
    )
