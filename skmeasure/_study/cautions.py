"""Warn of a sub-study that is too small for its standard errors to be trusted."""

from .._thresholds import FEW_SUBSTUDY_ROWS
from .study import Study
from .two_phase import TwoPhaseStudy


def substudy_cautions(study: Study) -> list[str]:
    sizes, noisy = dict[int, int](), study.builder.spec.noisy
    for each in study.estimation.estimated:
        if each.entry.is_logarithm and noisy[j := each.entry.variable].error.has_substudy:
            sizes[j] = min(sizes.get(j, len(each.rows)), len(each.rows))
    rarer = min(map(len, study.problem.groups))
    if (
        isinstance(study, TwoPhaseStudy)
        and study.outcome.classes is not None
        and rarer < FEW_SUBSTUDY_ROWS
        and not study.first_phase.validated.all()
    ):
        return [
            f"Only {rarer} validated rows are of the rarer class, too few for a two-phase fit. The "
            "intervals may be far too short. Validate more of that class."
        ]
    return [
        f"The error of {noisy[j].name!r} rests on {size} of the rows, too few for its uncertainty "
        "to be estimated. The standard errors may be far too small."
        for j, size in sizes.items()
        if size < FEW_SUBSTUDY_ROWS and study.builder.terms.corrected
    ]
