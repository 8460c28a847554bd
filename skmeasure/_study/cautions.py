"""Warn of a sub-study that is too small to be trusted, and of suspect true levels."""

import numpy as np

from .._input.model_spec import OUTCOME
from .._thresholds import FEW_SUBSTUDY_ROWS
from .study import Study
from .two_phase import TwoPhaseStudy

#: A majority among fewer rows than this could be an accident.
_MIN_ROWS = 20


def substudy_cautions(study: Study) -> list[str]:
    return _filled_true_levels(study) + _few_rows(study)


def _filled_true_levels(study: Study) -> list[str]:
    """Note true levels with no gaps, where most rows recorded otherwise hold the commonest one."""
    spec = study.builder.spec
    cautions = []
    for j, error in spec.misclassified.items():
        recorded, true = study.readings.pairs[j]
        recorded = study.outcome.whole if j == OUTCOME else recorded
        if not error.is_internal or np.isnan(true).any():
            continue
        mode = int(np.bincount(true.astype(int)).argmax())
        others = true[recorded != mode]
        n_at_mode = np.sum(others == mode)
        if len(others) >= _MIN_ROWS and n_at_mode > len(others) / 2:
            cautions.append(
                f"The true levels of {spec.validated_predictors[j].name!r} have no gaps, and read "
                f"{error.labels[mode]!r} in {n_at_mode:,} of the {len(others):,} rows recorded "
                "otherwise. If gaps were filled with that level, the estimates are wrong: leave "
                "NaN in the rows that were not validated."
            )
    return cautions


def _few_rows(study: Study) -> list[str]:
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
