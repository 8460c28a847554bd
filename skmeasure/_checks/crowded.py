"""Find a curve that is fitted among readings that lie closer together than their error allows.

A skewed positive quantity has a small error at its low end, whatever was stated for all its rows. A
straight line hardly depends on that. A curve does, since a consistent method then asks how the risk
changes among true values that the stated error leaves no room for.
"""

import numpy as np

from .._input.predictor import Predictor
from .._methods.method import Feature
from .._thresholds import CROWDED_DISTANCE
from . import lines
from .context import CheckContext, Finding
from .cut_off import FLOOR


def find_crowded_curve(context: CheckContext) -> Finding | None:
    solved = context.solved
    if not (solved and context.method.is_consistent()) or solved.study.problem.penalty:
        return None
    fit = solved.fit
    terms = fit.builder.terms
    crowded = {decision.subject for decision in fit.decisions if decision.question == FLOOR}
    for j, predictor in context.corrected_predictors():
        variable = context.spec.noisy_variables[j]
        if not (predictor.name in crowded and variable in terms.curves):
            continue
        # Calibration needs only the error's mean variance, so the crowding does not mislead it.
        other = context.full_fit
        if other is None or other.builder.terms.names != terms.names:
            continue
        own = np.isin(fit.units.layout.term_of, terms.holding(variable))
        gaps = np.abs(fit.wald.estimates - other.wald.estimates)[own]
        distance = np.nanmax(gaps / np.sqrt(other.wald.variances[own]), initial=0)
        if distance > CROWDED_DISTANCE:
            return _finding(context, j, predictor, distance)
    return None


def _finding(context: CheckContext, j: int, predictor: Predictor, distance: float) -> Finding:
    evidence = (
        f"The lowest readings of {predictor.name!r} lie closer together than the stated error "
        f"allows, and its fitted curve is {distance:.0f} standard errors from that of regression "
        "calibration. The error may grow with the value, or be overstated."
    )
    advice = "If it grows, state it as multiplicative, which keeps the curve in the raw units"
    study = context.study
    columns = study.readings.noisy[j][1]
    is_zero = np.isclose(columns, predictor.recording.intercept, rtol=0, atol=1e-12)
    is_contradictory = (is_zero.any(axis=0) & (np.isfinite(columns) & ~is_zero).any(axis=0)).any()
    takes_it = context.method.supports(type(study.builder.family), [Feature.MULTIPLICATIVE_ERROR])
    if predictor.error.has_units or is_contradictory or context.steps or not takes_it:
        return Finding(
            evidence, f"{advice}. skmeasure.Multiplicative takes the error of the logarithm"
        )
    statement = f"skmeasure.Multiplicative({lines.stated_error(context, predictor)})"
    stated = lines.error_variance(context, [(predictor, statement)])
    return Finding(evidence, advice, f"{context.model_code}.set_params(error_variance={stated})")
