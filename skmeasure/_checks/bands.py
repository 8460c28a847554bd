"""Find bands of a noisy column within which the risk is not level.

A correction then sharpens a slope into steps, and overstates the bands' effects.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._methods import LandweberFridman, RefinedCalibration, RegressionCalibration
from .._methods.landweber.iteration_selector import ITERATION_COUNTS
from .._methods.method import Feature, Method
from .._model.penalty import Penalty
from .._model.problem import Problem
from .._solve.identifiability import identify
from .._solve.solution import Control
from .._thresholds import MATERIAL_BIAS, SLOPE_WITHIN_BANDS_Z
from ..curves import Steps
from .context import CheckContext, Finding

#: The z-scores of a slope within the bands from which it is tested in earnest, and believed.
_WORTH_TESTING = 2.0


def bands(context: CheckContext) -> Finding | None:
    study, terms = context.study, context.study.builder.terms
    for j, variable in enumerate(terms.noisy):
        if not (curve := terms.curves.get(variable)) or not isinstance(curve.stated, Steps):
            continue
        if (fit := context.whole_fit) is None:
            return None
        own = [[terms.parents[f] for f in product] == [variable] for product in terms.products]
        moves = (
            np.abs(fit.wald.estimates - fit.units.estimates(fit.naive)) / fit.wald.variances**0.5
        )
        if not (moves[own] > 2 * MATERIAL_BIAS).any():
            continue
        sloped = _with_slope(
            study.problem
            if study.problem.model.measurement.berkson.any()
            else study.problem.covariate_sample,
            j,
        )
        if _z(context, RegressionCalibration(), sloped) < _WORTH_TESTING:
            continue
        if (z := _z(context, _careful(context), sloped)) > SLOPE_WITHIN_BANDS_Z:
            return Finding(
                f"The risk is not level within the bands of {curve.key!r}: in "
                f"{len(study.problem):,} rows, a slope beside them has z = {z:.1f}. The correction "
                "would turn that slope into steps, and overstate the bands' effects.",
                "Fit a spline, and compare values with skmeasure.effect_table",
                f"curves = {{{curve.key!r}: skmeasure.Spline(4)}}",
            )
    return None


def _careful(context: CheckContext) -> Method[Any]:
    """The best method that takes the study. A skewed X would give calibration a false slope."""
    model = context.study.problem.model
    needed = [Feature.BERKSON] if model.measurement.berkson.any() else []
    better: list[Method[Any]] = [
        LandweberFridman(t=ITERATION_COUNTS[0], working_model="deconvolved"),
        RefinedCalibration(),
    ]
    able = (method for method in better if method.supports(type(model.family), needed))
    return next(able, RegressionCalibration())


def _with_slope(problem: Problem, j: int) -> Problem:
    """With a last term that is the j-th noisy variable itself."""
    model = replace(problem.model, function_of=np.append(problem.model.function_of, 1 + j))
    groups = (group.with_terms(np.append(range(problem.n_terms), 0)) for group in problem.groups)
    return problem.with_groups(groups, model=model, penalty=Penalty.none(len(model.function_of)))


def _z(context: CheckContext, method: Method[Any], problem: Problem) -> float:
    """Of the last term. It is zero if there is no such fit."""
    try:
        identified = identify(problem, 1e-8, 100)
        result = method.fit(identified, Control(100, 1e-4))
    except ValueError:
        return 0.0
    if identified.kept[-1] != problem.n_terms - 1:
        return 0.0
    solution, sampling = result.solution, context.study.sampling
    influence = np.bincount(identified.problem.rows, solution.influence[-1], len(sampling.weights))
    # In millions of rows, stopping at t leaves more slope than chance does.
    bias = method.known_bias(result)[-1]
    return float(
        abs(solution.coef[-1]) / np.hypot(np.linalg.norm(sampling.totals(influence)), bias)
    )
