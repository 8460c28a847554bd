"""Find ``Steps`` of a noisy column whose risk is not constant within the bands.

A correction would then sharpen the slope into steps, and overstate the bands' effects. The check
adds a linear term in that column to the model, and tests its coefficient.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._methods import LandweberFridman, RefinedCalibration, RegressionCalibration
from .._methods.landweber.iteration_selector import ITERATION_COUNTS
from .._methods.method import Feature, Method
from .._model.layout import CoefficientLayout
from .._model.penalty import Penalty
from .._model.problem import Problem
from .._numerics.batched import sums_by
from .._solve.identifiability import identify
from .._solve.solution import Control
from .._thresholds import SLOPE_WITHIN_BANDS_Z
from ..curves import Steps
from .context import CheckContext, Finding
from .materiality import critical_z

#: Calibration screens the slope at this z-score, before a slower and less biased method tests it.
_SCREENING_Z = 2.0


def find_slope_within_bands(context: CheckContext) -> Finding | None:
    study = context.study
    terms = study.builder.terms
    banded = {
        j: curve
        for j, curve in enumerate(map(terms.curves.get, terms.noisy))
        if curve and (isinstance(curve.stated, Steps) or getattr(curve.stated, "is_stepped", False))
    }
    for j, curve in banded.items():
        if context.full_fit is None or not context.correction_matters:
            return None
        has_berkson = study.problem.model.measurement.berkson.any()
        problem = _with_slope(study.problem if has_berkson else study.problem.covariate_sample, j)
        if _last_z_score(context, RegressionCalibration(), problem) < _SCREENING_Z:
            continue
        z = _last_z_score(context, _least_biased_method(context), problem)
        if z > critical_z(SLOPE_WITHIN_BANDS_Z, len(banded)):
            model = context.model_code
            curves = f"{{**{model}.curves, {curve.key!r}: skmeasure.Spline(4)}}"
            return Finding(
                f"The risk is not constant within the bands of {curve.key!r}: in "
                f"{len(study.problem):,} rows, an added slope has z = {z:.1f}. The correction "
                "would turn that slope into steps, and overstate the bands' effects.",
                "Fit a spline, after which "
                f"skmeasure.effect_table(model, quantiles={{{curve.key!r}: 5}}) compares bands of "
                "the true value",
                f"{model}.set_params(curves={curves})",
            )
    return None


def _least_biased_method(context: CheckContext) -> Method[Any]:
    """Avoid linear calibration if possible, as a skewed X gives it a spurious slope."""
    model = context.study.problem.model
    needed = [Feature.BERKSON] if model.measurement.berkson.any() else []
    preferred: list[Method[Any]] = [
        LandweberFridman(t=ITERATION_COUNTS[0], working_model="deconvolved"),
        RefinedCalibration(),
    ]
    supported = (method for method in preferred if method.supports(type(model.family), needed))
    return next(supported, RegressionCalibration())


def _with_slope(problem: Problem, j: int) -> Problem:
    """Append a term that is the j-th noisy variable itself."""
    model = replace(problem.model, function_of=np.append(problem.model.function_of, 1 + j))
    groups = (group.with_terms(np.append(range(problem.n_terms), 0)) for group in problem.groups)
    return problem.with_groups(groups, model=model, penalty=Penalty.none(len(model.function_of)))


def _last_z_score(context: CheckContext, method: Method[Any], problem: Problem) -> float:
    """Return the absolute z-score of the last term, or zero if it cannot be estimated.

    Unordered classes each have one, and the largest counts.
    """
    comparisons = context.study.outcome.comparisons
    layout = (comparisons.layout if comparisons else CoefficientLayout.single)(problem.n_terms)
    try:
        identified = identify(context.study.stacked(problem), 1e-8, 100)
        result = method.fit(identified, Control(100, 1e-4))
    except ValueError:
        return 0.0
    tested = np.flatnonzero(layout.term_of[identified.kept] == problem.n_terms - 1)
    solution = result.solution
    sampling = context.study.sampling
    influence, rows = identified.problem.by_table_row(solution.influence[tested])
    totals = sampling.totals(sums_by(rows, influence, len(sampling.weights)))
    # In millions of rows, the bias from stopping the iteration exceeds the standard error.
    errors = np.hypot(np.linalg.norm(totals, axis=1), method.known_bias(result)[tested])
    return float(np.max(np.abs(solution.coef[tested]) / errors, initial=0))
