"""What the rows' errors follow, where that decides which methods are valid."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from .._error_model.bias_sensitivity import last_slope
from .._model.problem import Problem
from .._numerics.batched import Array
from .._thresholds import (
    DIFFERENTIAL_DESIGN_SHARE,
    DIFFERENTIAL_DESIGN_Z,
    FEW_SUBSTUDY_ROWS,
    MATERIAL_BIAS,
)
from .study import Study
from .two_phase import TwoPhaseStudy

#: Taken as the variances, bars of a fraction c of the reading bias a slope by about this many
#: times c² Var(U) / Var(X) of itself: without a square, and with one. Measured at c = 0.15 and 0.3.
_BIAS_OF_BARS = (5, 25)


def exact_regressors(problem: Problem) -> Array:
    return np.delete(
        np.hstack([g.regressors for g in problem.groups]), problem.model.measurement.bars, axis=0
    )


def row_errors(study: Study, bars: bool) -> Iterator[tuple[str, int, Array]]:
    """For each variable whose error differs by row: its name, its place, and those variances.

    ``bars`` picks those with error bars, or else the rest. No reading counts as a poor one.
    """
    builder, problem = study.builder, study.problem
    for j, place in () if problem.shares_error else enumerate(builder.noisy_indices):
        predictor = builder.spec.noisy[place]
        error = np.hstack([np.broadcast_to(g.error[:, j, j], len(g)) for g in problem.groups])
        # Rows that were chosen by their reading seem to be chosen by y too.
        if (
            predictor.error.has_bars == bars
            and np.ptp(error)
            and place not in study.estimation.by_reading
        ):
            yield predictor.name, j, np.minimum(error, 1 if error.max() > 1e3 else np.inf)


def measured_by_outcome(study: Study) -> list[str]:
    """The variables whose rows have a smaller or larger error by their outcome, bars apart."""
    problem, found = study.problem, []
    for name, j, error in row_errors(study, bars=False):
        reading = np.concatenate([group.readings[j] for group in problem.groups])
        y = study.outcome.y[problem.rows]
        # The filler of a missing reading would give its row away.
        own = (
            [] if study.builder.terms.noisy[j] in study.variables.missing else [reading, reading**2]
        )
        design = np.vstack([exact_regressors(problem), *own, y])
        designs = [design]
        if problem.risk_sets:
            designs.append(np.vstack([design, problem.risk_sets.null_hazards]))
        elif study.outcome.classes is None:
            # Both tails of y may have been chosen.
            designs.append(np.vstack([design, np.abs(stats.rankdata(y) / len(y) - 0.5)]))
        for each in designs:
            effect, z, _ = last_slope(each, error, problem.weights)
            effect *= max(1 if each is design else 0, 2 * np.std(each[-1]))
            found += [name] * bool(
                abs(effect) > DIFFERENTIAL_DESIGN_SHARE
                and z > DIFFERENTIAL_DESIGN_Z
                and name not in found
            )
    return found


def biasing_curves(problem: Problem) -> list[int]:
    """The noisy variables whose error follows the value by enough to bias a corrected score."""
    found = []
    for j, curve in problem.model.measurement.error_curves.items():
        block, error = problem.merged(), problem.covariate_sample.mean_error[j, j]
        powers = (1, 2) if problem.model.basis.pairs else (1,)
        designs = (np.vstack([exact_regressors(problem), block.readings[j] ** p]) for p in powers)
        z = max(last_slope(design, np.asarray(block.y), block.weights)[1] for design in designs)
        bias = _BIAS_OF_BARS[len(powers) - 1] * curve.slope**2 * error * z
        found += [j] * bool(bias > MATERIAL_BIAS * (1 - error) or not curve.from_bars)
    return found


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
