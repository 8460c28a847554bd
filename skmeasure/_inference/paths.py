"""Find how the covariates of a Cox model change along its subjects' rows.

An absolute risk is for covariates that stay as they were at entry, and some cannot stay so.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._input.subjects import overlaps
from .._thresholds import CLOCK_SHARE
from .solving import Solved


@dataclass(frozen=True)
class Paths:
    #: Whether some subject has several rows, and whether the clusters name the subjects.
    has_later_rows: bool = False
    clusters_are_subjects: bool = False
    #: The variables that change within some subject, and those of them that move with time itself.
    changing: tuple[str, ...] = ()
    clocks: tuple[str, ...] = ()

    @classmethod
    def of(cls, solved: Solved[Any]) -> "Paths":
        study = solved.study
        sampling = study.sampling
        subjects = sampling.subjects_or_clusters
        if subjects is None or not study.builder.spec.entry:
            return cls()
        assert study.outcome.follow_up
        used = sampling.weights > 0
        subjects = subjects[used]
        follow_up = study.outcome.follow_up[used]
        if sampling.subjects is None and overlaps(subjects, follow_up).any():
            return cls()
        order = np.lexsort((follow_up.entry, subjects))
        starts = np.flatnonzero(np.diff(subjects[order], prepend=-1))
        ends = np.append(starts[1:], len(order)) - 1
        has_several = ends > starts
        if not has_several.any():
            return cls()
        values = study.variables.values
        directions = np.sign(
            values[:, order[ends[has_several]]] - values[:, order[starts[has_several]]]
        )
        terms = solved.fit.builder.terms
        # A term that is equal throughout each risk set, and yet changes, is a function of time.
        aliased = [terms.names[j] for j in solved.fit.units.aliased]
        names = np.array(study.variables.names)
        is_changing = directions.any(axis=1)
        is_clock = (np.abs(directions.mean(axis=1)) > CLOCK_SHARE) | np.isin(names, aliased)
        return cls(
            has_later_rows=True,
            clusters_are_subjects=sampling.subjects is None,
            changing=tuple(names[is_changing].tolist()),
            clocks=tuple(names[is_changing & is_clock].tolist()),
        )
