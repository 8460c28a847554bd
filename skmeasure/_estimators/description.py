"""What a summary says beside its estimates: the method, the data, the design and the coding."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._inference.fit import Fit
from .._inference.weak_data import WHAT_SHARE
from .._methods.method import Consistency, Method
from .._model.risk_sets import RiskSets
from .._numerics.batched import Array
from .._study.study import Study
from .._text import listing
from ..curves import Spline, Steps
from ..report import Report
from .error_description import error_assumptions, error_sentences
from .error_reports import conditional_reliabilities
from .error_tables import MAX_LINES, error_tables

#: With this many degrees of freedom, t is too close to the normal distribution to mention.
NEARLY_NORMAL_DF = 200
#: The stabilising penalty is mentioned if it moves an estimate by this many standard errors.
_NOTICEABLE_SHIFT = 0.05
_NO_INTERVALS = "An L1 penalty selects the terms, so there are no standard errors or intervals."
_FIRST_READING = "The naive fit uses each row's first reading of {}."
_MEAN_READING = "The naive fit uses each row's mean reading of {}, less any shifts by occasion."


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
    #: The tables of the error model, of which the first has its assumptions above it.
    error_tables: list[Report]
    #: The sentences on the error model that go below them.
    error_model: list[str]
    #: The reference levels, the knots and the bands.
    coding: list[str]
    #: The ridge penalty, and the stabilising penalty with the kind of intervals.
    penalty: str
    #: Which readings the naive fit used, where a row may have several.
    naive: str
    #: The waived checks, the method's lines and the decisions.
    remarks: list[str]

    @property
    def header(self) -> list[str]:
        return [self.title, self.outcome, self.standard_errors]

    @property
    def footer(self) -> list[str]:
        lines = [self.degrees_of_freedom, *self.error_model, self.naive, *self.coding, self.penalty]
        return [line for line in lines if line] + self.remarks


def describe(
    study: Study,
    fit: Fit[Any],
    method: Method[Any],
    alpha: float,
    waived: tuple[str, ...],
    estimated: Report,
    remarks: list[str],
    nondifferential: Fit[Any] | None,
) -> Description:
    """``estimated`` is ``error_model_``, and ``remarks`` are the method's own lines."""
    if waived:
        remarks = [f"Checks waived: {listing(waived, 40)}.", *remarks]
    if fit.decisions:
        remarks = [*remarks, "The choices that this fit made from the data are in decisions_."]
    conditional = conditional_reliabilities(study)
    assumptions = error_assumptions(study)
    tables = error_tables(study, estimated, conditional)
    sentences = error_sentences(study, fit, method, conditional, nondifferential)
    if tables:
        tables[0] = replace(tables[0], header=assumptions)
    else:
        sentences = assumptions + sentences
    names = [predictor.name for predictor in study.builder.spec.predictors]
    return Description(
        title=_title(fit, method),
        outcome=_outcome(study),
        standard_errors=_NO_INTERVALS if fit.has_lasso else _standard_errors(study),
        degrees_of_freedom=_degrees_of_freedom(fit),
        error_tables=tables,
        error_model=_merged(sentences, names),
        coding=_merged(_coding(study), names),
        penalty=" ".join(
            filter(
                None,
                [
                    _stated_penalty(alpha * fit.alpha_multiple, study.l1_ratio),
                    _stabilising_penalty(fit),
                ],
            )
        ),
        naive=_naive_readings(study) if method.corrects() else "",
        remarks=remarks,
    )


def _naive_readings(study: Study) -> str:
    uses = defaultdict[str, list[str]](list)
    for j, predictor in enumerate(study.builder.spec.noisy):
        if predictor.error.interchangeable and len(predictor.error.present) > 1:
            is_first = j in study.error_use.first_only or j in study.readings.limits
            uses[_FIRST_READING if is_first else _MEAN_READING].append(predictor.name)
    return " ".join(use.format(listing(names, 3)) for use, names in uses.items())


def _merged(lines: list[str], names: list[str]) -> list[str]:
    """If the lines are many, say once what several say of different columns, as "name: text"."""
    if len(lines) <= MAX_LINES:
        return lines
    known = set(names)
    groups: dict[str, list[str]] = {}
    for line in lines:
        name, _, text = line.partition(": ")
        if name in known:
            groups.setdefault(text, []).append(name)
        else:
            groups[line] = []
    return [f"{listing(group, 3)}: {text}" if group else text for text, group in groups.items()]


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


def _outcome(study: Study) -> str:
    problem = study.full_problem
    sampling = study.full_sampling
    family = study.builder.family
    y, comparisons = study.outcome.y, study.outcome.comparisons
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
        elif not family.is_ratio and np.isin(y, (y.min(), y.max())).all():
            text += " y is binary, but the effects are differences, and not odds ratios."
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
