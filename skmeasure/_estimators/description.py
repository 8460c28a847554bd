"""The sentences of a summary: the method, the data, the design and the error model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks.cut_off import FLOOR, SHARP_END
from .._checks.growing import AS_MULTIPLICATIVE
from .._error_model.completion import first_reading
from .._error_model.substudies.rows import Layout
from .._inference.fit import Fit
from .._inference.weak_data import WHAT_SHARE
from .._input.error_specs import Role
from .._methods.method import Consistency, Method
from .._model.risk_sets import RiskSets
from .._numerics.batched import Array
from .._numerics.censored_regression import sides
from .._study.design_builder import DesignBuilder
from .._study.study import Study
from .._study.two_phase import TwoPhaseStudy
from .._text import listing
from ..curves import Spline, Steps
from .error_reports import conditional_reliabilities

#: With this many degrees of freedom, t is too close to the normal distribution to mention.
NEARLY_NORMAL_DF = 200
#: A standard error is listed if ``differential=False`` would leave under this share of it.
_NOTICEABLY_NARROWER = 0.95
#: The stabilising penalty is mentioned if it moves an estimate by this many standard errors.
_NOTICEABLE_SHIFT = 0.05
#: A correction that multiplies a slope by more than this gets a sentence.
_LARGE_CORRECTION = 3
_NO_INTERVALS = "An L1 penalty selects the terms, so there are no standard errors or intervals."


@dataclass(frozen=True)
class Description:
    """The sentences above and below a summary's table. One that does not apply is empty."""

    #: The equation that was solved, and what it assumes.
    title: str
    #: The outcome, the number of rows and the family or link.
    outcome: str
    #: The kind of standard errors, and the sampling design.
    standard_errors: str
    degrees_of_freedom: str
    error_model: list[str]
    #: The reference levels, the knots and the bands.
    coding: list[str]
    #: The ridge penalty, and the stabilising penalty with the kind of intervals.
    penalty: str
    #: The waived checks, the estimates of the error model, the method's lines and the decisions.
    remarks: list[str]

    @property
    def header(self) -> list[str]:
        return [self.title, self.outcome, self.standard_errors]

    @property
    def footer(self) -> list[str]:
        lines = [self.degrees_of_freedom, *self.error_model, *self.coding, self.penalty]
        return [line for line in lines if line] + self.remarks


def describe(
    study: Study,
    fit: Fit[Any],
    method: Method[Any],
    alpha: float,
    waived: tuple[str, ...],
    remarks: list[str],
    nondifferential: Fit[Any] | None,
) -> Description:
    if waived:
        remarks = [f"Checks waived: {listing(waived, 40)}.", *remarks]
    if fit.decisions:
        remarks = [*remarks, "The choices that this fit made from the data are in decisions_."]
    conditional = conditional_reliabilities(study)
    return Description(
        title=_title(fit, method),
        outcome=_outcome(study),
        standard_errors=_NO_INTERVALS if fit.has_lasso else _standard_errors(study),
        degrees_of_freedom=_degrees_of_freedom(fit),
        error_model=[
            *_reliabilities(study, conditional),
            *_large_corrections(fit, conditional),
            *_error_model(study, method),
            *_if_nondifferential(fit, nondifferential),
        ],
        coding=_coding(study),
        penalty=" ".join(
            filter(
                None,
                [
                    _stated_penalty(alpha * fit.alpha_multiple, study.l1_ratio),
                    _stabilising_penalty(fit),
                ],
            )
        ),
        remarks=remarks,
    )


def _title(fit: Fit[Any], method: Method[Any]) -> str:
    if not method.corrects():
        assumptions = "the measurement error is ignored"
    elif method.assumes == "nothing":
        assumptions = "no assumption about X"
    else:
        assumptions = f"X {method.assumes} given the exact columns"
    if method.consistency is Consistency.APPROXIMATE:
        assumptions = f"approximate; {assumptions}"
    return f"{fit.equation} ({assumptions})"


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


def _misclassification(study: Study) -> list[str]:
    spec = study.builder.spec
    estimated = study.estimation.categories
    if estimated is None or not study.builder.has_states:
        return []
    lines = []
    for j, error in spec.misclassified.items():
        name = spec.validated_predictors[j].name
        is_binary = len(error.labels) == 2
        if is_binary and error.matrix is not None:
            specificity, sensitivity = np.diag(error.matrix)
            text = f"with sensitivity {sensitivity:.4g} and specificity {specificity:.4g} as stated"
        else:
            text = "as stated" if error.stated else "as the validated rows show"
        if error.stated:
            text += ", alike in every row"
        if is_binary:
            text += f"; the positive level is {error.labels[1]!r}"
        lines.append(f"{name}: misclassified, {text}.")
        lines += [f"{name}: {note}" for owner, note in estimated.notes if owner == j]
    if spec.outcome:
        lines.append("The coefficients and predictions are for the true outcome.")
    if spec.outcome and not spec.outcome.error.is_internal:
        lines.append(
            "If the rows were sampled by the recorded outcome, as cases and controls are, that "
            "needs their sampling weights."
        )
    return lines


def _outcome(study: Study) -> str:
    problem = study.full_problem
    sampling = study.full_sampling
    family = study.builder.family
    comparisons = study.outcome.comparisons
    counts = np.ones(len(sampling.weights)) if sampling.counts is None else sampling.counts
    unit = "rows" if sampling.counts is None else "subjects"
    total = f"{counts[problem.rows].sum():,.0f} {unit}"
    if sampling.subjects is not None:
        total += f" of {len(np.unique(sampling.subjects[problem.rows])):,} subjects"
    if problem.risk_sets and study.outcome.classes is None:
        text = _cohort(study, problem.risk_sets, counts[problem.rows], total)
    elif problem.risk_sets:
        text = _matched_sets(study, problem.risk_sets, total)
    elif comparisons and study.outcome.counts is not None:
        failures, successes = study.outcome.counts[:, problem.rows] @ counts[problem.rows]
        trials = f"{successes:,.0f} successes in {failures + successes:,.0f} trials"
        text = f"{comparisons.describe()}. {trials}, in {total}."
    elif study.outcome.classes is None:
        text = f"{total}. Family: {family.name}."
        if family.is_risk:
            text += " y is binary, so the ratios are risk ratios."
    elif comparisons and study.outcome.has_several_classes:
        sizes = np.bincount(np.asarray(study.outcome.codes)[problem.rows], counts[problem.rows])
        pairs = zip(comparisons.classes.tolist(), sizes, strict=True)
        listed = ", ".join(f"{label!r} in {size:,.0f}" for label, size in pairs)
        text = f"{comparisons.describe()}. y is {listed} of {total}. Link: {family.name}."
    else:
        other, event = study.outcome.classes.tolist()
        n_events = counts[problem.groups[1].rows].sum()
        text = (
            f"Event: y = {event!r} (against {other!r}), in {n_events:,.0f} of {total}. "
            f"Link: {family.name}."
        )
    if comparisons and comparisons.class_weights is not None:
        weights = ", ".join(f"{weight:.3g}" for weight in comparisons.class_weights)
        text += f" The classes are weighted by {weights}, which moves the intercepts."
    spec = study.builder.spec
    if spec.offset is not None:
        text += f" Offset: {spec.auxiliary[spec.offset].name}."
    return text


def _matched_sets(study: Study, sets: RiskSets, total: str) -> str:
    control, case = np.asarray(study.outcome.classes).tolist()
    n_sets = len(np.unique(sets.follow_up.groups))
    has_control = sets.over_cases(sets.outlasting > sets.weights.min() / 2) > 0
    return (
        f"Conditional logit. Case: y = {case!r} (against {control!r}). {total} in {n_sets:,} "
        f"sets, of which {has_control.sum():,} have a case and a control."
    )


def _cohort(study: Study, sets: RiskSets, counts: Array, total: str) -> str:
    spec = study.builder.spec
    text = f"Cox model. {counts[sets.cases].sum():,.0f} events in {total}."
    if study.outcome.names:
        time, event = study.outcome.names
        text += f" Event: {event} = 1. Time: {time}."
    if sets.n_tied.max() > 1:
        text += " Ties follow Efron's rule."
    if spec.entry:
        text += f" Entry: {spec.entry.name}."
    if spec.groups:
        n_groups = len(np.unique(sets.follow_up.groups))
        text += f" {n_groups:,} baseline hazards, by {spec.groups.name}."
    return text


def _standard_errors(study: Study) -> str:
    sampling = study.full_sampling
    if sampling.cov_type == "linearized":
        kind = "Linearized"
    else:
        kind = "Leverage-corrected sandwich" if study.needs_leverage else "Sandwich"
    design = ["sampling weights"] if sampling.weighted else []
    if sampling.n_clusters:
        design.append(f"{sampling.n_clusters:,} {sampling.cluster_kind}")
    if sampling.n_strata:
        design.append(f"{sampling.n_strata:,} strata")
    if not design:
        return f"{kind} standard errors."
    listed = " and ".join(filter(None, [", ".join(design[:-1]), design[-1]]))
    return f"{kind} standard errors, with {listed}."


def _degrees_of_freedom(fit: Fit[Any]) -> str:
    reported = fit.wald[fit.units.reported]
    df = reported.df[np.isfinite(reported.variances)]
    if not df.min(initial=np.inf) < NEARLY_NORMAL_DF:
        return ""
    ends = dict.fromkeys(
        f"{end:,.0f}" if end < 1e4 else "over 10,000" for end in (df.min(), df.max())
    )
    return f"Intervals and tests use t on {' to '.join(ends)} degrees of freedom."


def _reliabilities(study: Study, conditional: dict[str, float]) -> list[str]:
    spec = study.builder.spec
    lines = []
    for predictor, error, reliability in zip(
        spec.noisy, study.error_variances, study.reliabilities, strict=True
    ):
        of_logarithm = " of the logarithm" if predictor.recording.is_multiplicative else ""
        on_that_scale = " on that scale" if of_logarithm else ""
        text = (
            f"{predictor.name}: error variance{of_logarithm} {error:.4g} "
            f"({predictor.error.origin}), reliability{on_that_scale} {reliability:.3f}"
        )
        if predictor.name in conditional and len(spec.predictors) > 1:
            text += f", or {conditional[predictor.name]:.3f} given the other columns"
        lines.append(f"{text}.")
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
    if isinstance(study, TwoPhaseStudy):
        lines += ["Error model: none is assumed.", study.validation_summary]
    elif not study.builder.corrects:
        lines.append("Error model: none; every column is taken as exact.")
    elif study.builder.terms.corrected:
        lines.append(_error_assumptions(study))
    if method.corrects():
        lines += [f"{spec.noisy[j].name}: {note}" for j, note in study.estimation.notes]
        lines += _recordings(study, method)
    for j in study.estimation.by_reading:
        lines.append(
            f"{spec.noisy[j].name}: the sub-study is taken to be chosen by the first reading, "
            "so its error is estimated with a mixture of normals for the true values."
        )
    for j, mask in study.variables.missing.items():
        lines.append(
            f"{study.variables.names[j]}: {mask.sum():,} rows have no reading, and are used."
        )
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


def _error_assumptions(study: Study) -> str:
    builder = study.builder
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
    return f"Error model: {' and '.join(kinds)}, {distribution}, {dependence}."


def _coding(study: Study) -> list[str]:
    predictors = study.builder.spec.predictors
    lines = [f"{s.name}: reference level {s.levels[0]!r}." for s in predictors if s.levels]
    for j, curve in study.builder.terms.curves.items():
        if isinstance(curve.stated, Spline):
            knots = ", ".join(f"{knot:.5g}" for knot in np.asarray(curve.stated.knots))
            lines.append(f"{study.variables.names[j]}: natural cubic spline, knots at {knots}.")
        elif isinstance(curve.stated, Steps) and j in study.builder.terms.corrected:
            lines.append(
                f"{study.variables.names[j]}: the risk is taken to jump at the cuts, and to be "
                "constant between them. If it rises smoothly, these effects are overstated. To "
                "compare quintiles or other bands of a smooth risk, fit a Spline and call "
                "skmeasure.effect_table with quantiles=."
            )
    return lines


def _stabilising_penalty(fit: Fit[Any]) -> str:
    penalty = next((each for each in fit.decisions if each.question == WHAT_SHARE), None)
    if penalty is None or penalty.statistic < _NOTICEABLE_SHIFT:
        text = ""
    else:
        text = (
            f"The stabilising penalty leaves {penalty.answer} of the error uncorrected. That moves "
            f"the estimates by up to {penalty.statistic:.2f} times their sampling error, and the "
            "standard errors include both."
        )
    if fit.sandwich.score_test:
        text += " The intervals and p-values invert the score test, so they are not symmetric."
    return text.strip()


def _stated_penalty(alpha: float, l1_ratio: float) -> str:
    if not alpha:
        return ""
    if l1_ratio:
        return (
            f"Penalty alpha={alpha:g} with l1_ratio={l1_ratio:g}: the estimates are shrunk towards "
            "zero, and some may be exactly zero."
        )
    return (
        f"Ridge penalty alpha={alpha:g}: the estimates are shrunk towards zero. The intervals "
        "show their sampling variation but not that bias, so they cover the true values less "
        "often than stated, and the p-values are not valid tests."
    )
