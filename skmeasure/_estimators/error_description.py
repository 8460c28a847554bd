"""The sentences in which a summary gives the error model's assumptions and their consequences."""

from typing import Any

import numpy as np

from .._checks.cut_off import FLOOR, SHARP_END
from .._checks.growing import AS_MULTIPLICATIVE
from .._error_model.completion import first_reading
from .._error_model.substudies.rows import Layout
from .._inference.fit import Fit
from .._input.error_specs import Role
from .._methods.method import Consistency, Method
from .._numerics.censored_regression import sides
from .._study.design_builder import DesignBuilder
from .._study.study import Study
from .._study.two_phase import TwoPhaseStudy
from .._text import listing

#: A standard error is listed if ``differential=False`` would leave under this share of it.
_NOTICEABLY_NARROWER = 0.95
#: A correction that multiplies a slope by more than this gets a sentence.
_LARGE_CORRECTION = 3


def reference_names(builder: DesignBuilder) -> dict[str, str]:
    """Map each reading that is the instrument of a single reference to that reference's name."""
    if not builder.corrects:
        return {}
    layout = Layout(builder.spec)
    names = {}
    for j in builder.parameters.single_reference:
        predictor = layout.noisy[j]
        reference = layout.labels[layout.columns(j, Role.UNBIASED)[0]]
        # A name that is not a column's was chosen by the user, and already means the true value.
        named_after_reading = predictor.name in predictor.labels
        # A pipeline puts the reference in the reading's units, and names it "reading (2)".
        renamed_by_pipeline = reference.startswith(f"{predictor.name} (")
        if named_after_reading and not renamed_by_pipeline:
            names[predictor.name] = reference
    return names


def error_sentences(
    study: Study,
    fit: Fit[Any],
    method: Method[Any],
    conditional: dict[str, float],
    nondifferential: Fit[Any] | None,
) -> list[str]:
    """Say what the tables of the error model cannot."""
    return [
        *_large_corrections(fit, conditional),
        *_error_model(study, method),
        *_if_nondifferential(fit, nondifferential),
    ]


def _misclassification(study: Study) -> list[str]:
    spec = study.builder.spec
    estimated = study.estimation.categories
    if estimated is None or not study.builder.has_states:
        return []
    lines = [f"{spec.validated_predictors[j].name}: {note}" for j, note in estimated.notes]
    if spec.outcome:
        lines.append("The coefficients and predictions are for the true outcome.")
    if spec.outcome and not spec.outcome.error.is_internal:
        lines.append(
            "If the rows were sampled by the recorded outcome, as cases and controls are, that "
            "needs their sampling weights."
        )
    return lines


def _large_corrections(fit: Fit[Any], conditional: dict[str, float]) -> list[str]:
    """Name the noisy columns whose slopes the correction more than triples."""
    if fit.has_lasso:  # It shrinks the naive slopes to zero sooner, so their ratios say nothing.
        return []
    terms = fit.builder.terms
    lines = []
    for j in np.sort(fit.builder.noisy_indices):
        predictor = fit.builder.spec.noisy[j]
        if predictor.name not in conditional:
            continue
        reliability = conditional[predictor.name]
        variable = fit.builder.spec.noisy_variables[j]
        own = [
            t
            for t, term in enumerate(fit.units.layout.term_of)
            if any(terms.parents[f] == variable for f in terms.products[term])
        ]
        is_unreliable = reliability < 1 / _LARGE_CORRECTION
        # A biased reading's naive slope is in other units, and a censored one's depends on what
        # stands in for the unseen readings. A curve has no one slope.
        is_comparable = not (
            Role.BIASED in predictor.error.roles or predictor.recording.is_censored
        )
        if len(own) == 1 and is_comparable:
            corrected = fit.wald.estimates[own[0]]
            naive = fit.as_naive.wald.estimates[own[0]]
            # Beside a reliable reading, a ratio of two slopes near zero is only noise.
            has_moved = abs(corrected - naive) > np.sqrt(fit.wald.variances[own[0]])
            is_tripled = abs(corrected) > _LARGE_CORRECTION * abs(naive) > 0
            if not (is_tripled and (is_unreliable or has_moved)):
                continue
            verb = (
                "multiplies its slope"
                if corrected * naive > 0
                else "reverses its slope and multiplies it"
            )
            text = f"{verb} by {abs(corrected / naive):.1f}, from {naive:.3g} to {corrected:.3g}"
        elif is_unreliable and reliability > 0:
            text = f"multiplies a straight line's slope by about {1 / reliability:.1f}"
        else:
            continue
        lines.append(
            f"{predictor.name}: the correction {text}. So large a correction depends heavily on "
            "the error variances; skmeasure.sensitivity shows how."
        )
    return lines


def _error_model(study: Study, method: Method[Any]) -> list[str]:
    spec = study.builder.spec
    lines = []
    for reading, reference in reference_names(study.builder).items():
        lines.append(
            f"{reference}: the estimate is per unit of true {reference}, with {reading} as its "
            f"instrument. The naive one is per unit of {reading}. Elsewhere the term is named "
            f"{reading!r}."
        )
    if spec.factor != 1:
        lines.append(f"Every stated error was multiplied by {spec.factor:g}.")
    lines += _misclassification(study)
    if method.corrects():
        lines += [f"{spec.noisy[j].name}: {note}" for j, note in study.estimation.notes]
        lines += _recordings(study, method)
    for j in study.estimation.by_reading:
        lines.append(
            f"{spec.noisy[j].name}: the sub-study is taken to be chosen by the first reading, "
            "so its error is estimated with a mixture of normals for the true values."
        )
    for j, mask in study.variables.missing.items():
        count = f"{mask.sum():,} rows have no reading, and are"
        if mask.sum() == 1:
            count = "1 row has no reading, and is"
        lines.append(f"{study.variables.names[j]}: {count} used.")
    for j in study.builder.error_curves:
        lines.append(
            f"{study.variables.names[j]}: the error bars were computed from the readings, so they "
            "are taken to show how the error variance depends on the true value."
        )
    return lines


def _recordings(study: Study, method: Method[Any]) -> list[str]:
    """Say what became of the multiplicative readings, the floors and the censored readings."""
    lines = []
    used = study.sampling.weights > 0
    readings = study.readings
    for j, predictor in enumerate(readings.spec.noisy):
        if predictor.recording.is_multiplicative:
            zeros = (
                f" {np.sum(readings.zeros[j] & used):,} rows are true zeros."
                if j in readings.zeros
                else ""
            )
            lines.append(
                f"{predictor.name}: the error is multiplicative, so that model is for the "
                f"logarithms. The terms are in the column's own units.{zeros}"
            )
        if j in readings.limits:
            count = np.sum(sides(first_reading(readings, j), readings.limits[j])[used] != 0)
            use = "They get no weight in the coefficients, and the rest are corrected for that"
            if method.consistency is Consistency.IF_X_FITS:
                use = "They enter through the fitted distribution of X beyond the limit"
            if count > 1:
                lines.append(f"{predictor.name}: {count:,} readings are censored. {use}.")
    for decision in study.decisions:
        if decision.question in (FLOOR, SHARP_END, AS_MULTIPLICATIVE):
            reason = decision.answer.partition(". ")[2]
            override = f" To change that, {decision.override}." if decision.override else ""
            lines.append(f"{decision.subject}: {reason}.{override}")
    return lines


def _if_nondifferential(fit: Fit[Any], nondifferential: Fit[Any] | None) -> list[str]:
    """Say what it costs to allow for a differential error that the sub-study does not show."""
    if nondifferential is None:
        return []
    ses = np.sqrt(fit.wald.variances)
    narrower = np.sqrt(nondifferential.wald.variances)
    terms = fit.units.terms
    spec = fit.builder.spec
    with_error = {j for j, predictor in enumerate(spec.predictors) if predictor.noisy}
    with_error |= spec.misclassified.keys()
    concerned = [
        t
        for t, features in enumerate(terms.products[j] for j in fit.units.layout.term_of)
        if np.isfinite(ses[t])
        and any(spec.owners[terms.parents[f]] in with_error for f in features)
    ]
    narrowed = [t for t in concerned if narrower[t] < _NOTICEABLY_NARROWER * ses[t]]
    listed = "; ".join(
        f"{narrower[t]:.2g} for {fit.units.names[t]} (now {ses[t]:.2g})"
        for t in narrowed or concerned[:1]
    )
    return [
        f"With differential=False, the SE would be {listed}. You may state that if the "
        "reading was taken before the outcome."
    ]


def error_assumptions(study: Study) -> list[str]:
    """Give the lines above the tables of the error model."""
    builder = study.builder
    if isinstance(study, TwoPhaseStudy):
        return ["Error model: none is assumed.", study.validation_summary]
    if not builder.corrects:
        return ["Error model: none; every column is taken as exact."]
    if not builder.terms.corrected:
        return []
    noisy = builder.spec.noisy
    measurement = builder.model.measurement
    is_berkson = measurement.berkson > 0
    kinds = []
    if not is_berkson.all():
        is_biased = any(Role.BIASED in predictor.error.roles for predictor in noisy)
        mean = "bias + scale × truth" if is_biased else "truth"
        kinds.append(f"classical (reading = {mean} + error)")
    if is_berkson.any():
        kinds.append("Berkson (truth = recorded value + error)")
    distribution = "taken as normal"
    if names := [noisy[builder.noisy_indices[j]].name for j in measurement.distributions]:
        distribution = f"a mixture of normals for {listing(names)}"
    dependence = "taken as unrelated to the outcome (nondifferential)"
    if study.differential_variables:
        dependence = "with more or better readings for some outcomes (differential precision)"
    if builder.parameters.is_differential:
        dependence = "allowed to depend on the outcome (differential)"
    if spec_bars := builder.spec.outcome_bars:
        dependence = "correlated with y's error" if spec_bars.covariances else dependence
    return [f"Error model: {' and '.join(kinds)}, {distribution}, {dependence}."]
