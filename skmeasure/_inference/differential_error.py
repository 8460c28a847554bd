"""Find errors whose size follows the outcome, which biases every score that conditions on it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import stats

from .._error_model.bias_sensitivity import last_slope
from .._methods import METHODS
from .._numerics.batched import Array
from .._solve.identifiability import identify
from .._solve.solution import Control
from .._study.heteroscedastic_error import exact_regressors
from .._study.study import Study
from .._thresholds import (
    CORRECTABLE_BIAS,
    DIFFERENTIAL_BARS_Z,
    DIFFERENTIAL_DESIGN_SHARE,
    DIFFERENTIAL_DESIGN_Z,
)


def with_differential_error(study: Study) -> Study:
    if not (tied := (*measured_by_outcome(study), *_bars_by_outcome(study))):
        return study
    return replace(
        study,
        differential_variables=tied,
        problem=replace(study.problem, has_differential_error=True),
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


def _bars_by_outcome(study: Study) -> list[str]:
    problem, found = study.problem, []

    @cache
    def influences() -> Array | None:
        """Of a fit whose scores have mean zero given X and the bars, if those are not tied."""
        try:
            identified = identify(problem, 1e-8, 100)
            method = next(m for m in METHODS if m.supports(type(problem.model.family)))()
            result = method.fit(identified, Control(100, 1e-4, monte_carlo_tol=0.3))
        except ValueError:
            return None
        return result.solution.influence if identified.rows is None else None

    for name, j, error in row_errors(study, bars=True):
        terms = np.hstack([design for _, design in problem.designs])
        sds, y = np.sqrt(error), study.outcome.y[problem.rows]
        z = last_slope(np.vstack([terms, y]), sds, problem.weights)[1]
        if z > 3 and any(v == study.builder.terms.noisy[j] for v, _ in study.builder.bars):
            # A bar that follows X predicts y through X too, which a corrected score takes out.
            if (scores := influences()) is not None:
                tested = scores[0] * (
                    np.minimum(sds, np.quantile(sds, 0.99)) - problem.weights @ sds
                )
                tested -= np.linalg.lstsq(scores.T, tested)[0] @ scores
                z = abs(tested.sum()) / np.linalg.norm(
                    study.sampling.totals(_placed(study, tested))
                )
            else:
                z = 0.0
        spread = np.sqrt(np.cov(error, aweights=problem.weights))
        found += [name] * bool(z > DIFFERENTIAL_BARS_Z and z * spread > CORRECTABLE_BIAS)
    return found


def _placed(study: Study, values: Array) -> Array:
    return np.bincount(study.problem.rows, values, len(study.sampling.weights))
