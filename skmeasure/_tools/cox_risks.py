"""Choose the rows and the times for which a Cox model has an absolute risk, and refuse the rest."""

from typing import Any

import numpy as np

from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._numerics.batched import Array
from .._text import listing
from .._thresholds import UNOBSERVED_HAZARD
from .results import Results

#: A time may pass the follow-up's ends by this factor, which is rounding.
_SLACK = 1 + 1e-11


def read_times(fits: list[Results], time: Any) -> list[Any]:
    """List the times of a Cox model's risks. Any other model has the single time None."""
    if not fits[0].has_baseline:
        if not fits[0].family.has_intercept:
            raise TypeError(
                "Matched sets have only ratios, and no absolute risk: use effect_curve."
            )
        if time is not None:
            raise ValueError("time is only for a CoxRegressor. Leave it out.")
        return [None]
    if clocks := fits[0].baseline.paths.clocks:
        raise ValueError(
            f"{listing(clocks)} moves with time in the training rows, but an absolute risk holds "
            "each covariate at its first value. Fit a model in which every row has the subject's "
            "value at entry, or take age as the time scale. With an effect that changes over time, "
            "report the hazard ratios of effect_table."
        )
    first = max(fit.baseline.event_times.min() for fit in fits)
    last = min(fit.baseline.times[-1] for fit in fits)
    span = f"from the first event, at {first:g}, to the end of the follow-up, at {last:g}"
    if time is None:
        raise TypeError(
            f"A Cox model's risk is that by some time. Pass time=, {span}. For hazard ratios, use "
            "effect_curve."
        )
    times = np.atleast_1d(time)
    are_numbers = times.dtype.kind in "iuf" and times.ndim == 1 and len(times) > 0
    if not (are_numbers and first <= times.min() * _SLACK and times.max() <= last * _SLACK):
        raise ValueError(f"time must be one or more numbers, {span}; got {time!r}.")
    return times.tolist()


def refuse_unobserved(fit: Results, groups: Array, times: list[float]) -> None:
    """Refuse baseline groups that were not followed throughout, as their hazard is then unknown."""
    baseline = fit.baseline
    labels = {position: label for label, position in baseline.labels.items()}
    groups = np.unique(groups)
    starts, ends = baseline.spans[:, groups]
    if max(times) > ends.min() * _SLACK:
        short = listing(labels[j] for j in groups[max(times) > ends * _SLACK])
        raise ValueError(
            f"The follow-up of baseline group {short} ends before time {max(times):g}, so its risk "
            f"by then is unknown. Take a time up to {ends.min():g}, or leave those rows out of X."
        )
    # The other groups show how much of the hazard falls before the latest of the first entries.
    hazards = [
        baseline.increments[baseline.event_times <= t].sum() for t in (starts.max(), max(times))
    ]
    if hazards[0] > UNOBSERVED_HAZARD * hazards[1]:
        raise ValueError(
            f"Nobody in baseline group {labels[groups[starts.argmax()]]!r} was at risk until time "
            f"{starts.max():g}, so its risk from the common start is unknown. Fit the model with "
            "that column as a covariate, or fit each group separately."
        )


def without_later_rows(fit: Results, table: Table, sampling: Sampling) -> Sampling:
    """Keep each subject's earliest row. The later ones would overweight the survivors."""
    paths = fit.baseline.paths
    subjects = sampling.clusters if paths.clusters_are_subjects else None
    if (labels := fit.subjects_of(table)) is not None:
        subjects = read_sampling(table.shape[0], sampling.weights, labels).clusters
    entries = fit.entries(table)
    if subjects is None:
        if paths.has_later_rows and fit.spec.subjects and np.ptp(np.nan_to_num(entries)):
            raise ValueError(
                f"X lacks {fit.spec.subjects.name!r}, so its rows cannot be counted once a "
                "subject. Add that column. If each row is another person, leave out the entry "
                "times too."
            )
        return sampling
    order = np.lexsort((entries, sampling.weights == 0))
    first_rows = order[np.unique(subjects[order], return_index=True)[1]]
    return sampling.among(np.isin(np.arange(len(order)), first_rows))


def held_fixed(fit: Results) -> list[str]:
    """Give the note on the covariates that changed in training, if any did."""
    if not (fit.has_baseline and fit.baseline.paths.changing):
        return []
    changing = listing(fit.baseline.paths.changing)
    return [f"The risks are for subjects whose {changing} stayed as at entry."]


def baseline_levels(fit: Results, column: Any) -> dict[str, int] | None:
    """If a column is the one that names the baseline groups, return each group's position."""
    groups = fit.spec.groups
    if not (fit.has_baseline and groups):
        return None
    is_position = isinstance(column, int) and groups.name == f"x{column}"
    return fit.baseline.labels if is_position or column == groups.name else None
