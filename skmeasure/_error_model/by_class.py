"""Estimate the error model where y has several classes.

The error model has one term for y, and the codes of unordered classes are no number. So each class,
or each cut between grades, takes its turn as a binary y in the tests for a differential error. If
none shows one, the estimates do not depend on y at all. If any does, the study is refused. A
binomial y is tested in the same way, as whether its proportion is above the mean.
"""

from dataclasses import replace

import numpy as np

from .._decision import Decision
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .error_use import ErrorUse
from .estimation import Estimation, estimate_error, with_matrices


def leading_split(readings: Readings, outcome: Outcome, weights: Array) -> Outcome:
    """Take as y the split of the classes that is most correlated with a noisy column.

    Rules that ask how much a fault in the error model could move a slope then see the steepest.
    """
    splits = outcome.splits()
    if len(splits) == 1 or not readings.noisy:
        return outcome
    values = np.array([np.ma.masked_invalid(c[0]).anom().filled(0) for _, c in readings.noisy])
    values /= np.sqrt(values**2 @ weights)[:, None] + 1e-300

    def strength(split: Outcome) -> float:
        centred = split.y - weights @ split.y
        return float(
            np.abs(values @ (weights * centred)).max() / np.sqrt(weights @ centred**2 + 1e-300)
        )

    return max(splits, key=strength)


def estimate_by_class(
    readings: Readings, outcome: Outcome, sampling: Sampling, use: ErrorUse
) -> Estimation:
    """Estimate all the errors. Only several classes need more than one pass."""

    def estimate(split: Outcome, use: ErrorUse) -> Estimation:
        estimation = estimate_error(readings, split, sampling.weights, use)
        return with_matrices(estimation, readings, split, sampling, use)

    if not outcome.is_split:
        return estimate(outcome, use)
    use = replace(
        use,
        assumes_nondifferential=True,
        takes_differential_variance=False,
        refuses_differential=True,
    )
    result = estimate(outcome, use)
    has_substudy = any(p.error.has_substudy for p in readings.spec.noisy) or len(
        result.parameters.logits
    )
    if not (use.corrects and has_substudy):
        return result
    assert outcome.comparisons
    layout = outcome.comparisons.layout(1)
    for label, split in zip(layout.labels, outcome.splits(), strict=True):
        is_leading = np.array_equal(split.y, outcome.y)
        if (result if is_leading else estimate(split, use)).parameters.depends_on_outcome:
            where = f"y {layout.relation} {label!r}" if layout.relation else "y is high"
            raise ValueError(
                "An error that depends on the outcome (differential error) can be corrected for "
                f"two classes, but not for more or for trials. Here it differs where {where}, as "
                "a sub-study shows or differential=True states. Fit a binary y instead, such as "
                "two classes at a time."
            )
    question = "Does an error depend on it?"
    answer = "No, as a test for each class or cut allows. Only a binary y lets one do so by default"
    # The tests on the leading split are among those that this one decision reports.
    others = [each for each in result.decisions if "on the outcome" not in each.question]
    notes = [note for note in result.notes if "by the outcome" not in note[1]]
    return replace(
        result, decisions=(*others, Decision("the outcome", question, answer)), notes=notes
    )
