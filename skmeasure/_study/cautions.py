"""Warn of a sub-study that is too small for its standard errors to be trusted."""

from .._thresholds import FEW_SUBSTUDY_ROWS
from .study import Study
from .two_phase import TwoPhaseStudy


def substudy_cautions(study: Study) -> list[str]:
    if isinstance(study, TwoPhaseStudy):
        rarer = min(map(len, study.problem.groups))
        has_few = study.outcome.classes is not None and rarer < FEW_SUBSTUDY_ROWS
        if has_few and not study.first_phase.validated.all():
            return [
                f"Only {rarer} validated rows are of the rarer class, too few for a two-phase fit. "
                "The intervals may be far too short. Validate more of that class."
            ]
    if not study.builder.terms.corrected:
        return []
    variances = [each for each in study.estimation.estimated if each.entry.is_logarithm]
    cautions = []
    for j, predictor in enumerate(study.builder.spec.noisy):
        sizes = [len(variance.rows) for variance in variances if variance.entry.variable == j]
        if sizes and min(sizes) < FEW_SUBSTUDY_ROWS:
            cautions.append(
                f"The error of {predictor.name!r} rests on {min(sizes)} of the rows, too few for "
                "its uncertainty to be estimated. The standard errors may be far too small."
            )
    return cautions
