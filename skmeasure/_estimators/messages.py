"""The warnings of a fit, and its advice when it fails."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._checks.cut_off import FLOOR
from .._inference.fit import Fit
from .._model.binomial import Binomial
from .._numerics.status import Status
from .._study.study import Study
from .._text import either, listing
from ..exceptions import MeasurementWarning

#: Advice mentions the number of events if there are fewer than this many for each term.
_FEW_EVENTS_PER_TERM = 10
#: Advice mentions a row whose error variance is more than this many times the mean.
_OUTLYING_VARIANCE_RATIO = 5
_QUIET = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Keep the warnings of fits in ``notes_`` only. Unlike a filter, this affects one thread."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def is_quiet() -> bool:
    return _QUIET.get()


def warn(failures: list[str], cautions: list[str]) -> None:
    if is_quiet():
        return
    for category, notes in ((ConvergenceWarning, failures), (MeasurementWarning, cautions)):
        for note in notes:
            warnings.warn(note, category, stacklevel=4)


def failures(fit: Fit[Any], max_iter: int) -> list[str]:
    """Say why the fit did not converge. The list is empty if it did."""
    notes = [_separation_note(fit)] if fit.separation else []
    reasons = {
        Status.MAX_ITER: f"in max_iter={max_iter} iterations",
        Status.IMPRECISE: "to the precision asked for",
    }
    if fit.status in reasons:
        notes.append(
            f"Not converged {reasons[fit.status]}; do not report these estimates. Raise max_iter, "
            "use fewer terms, or set alpha > 0."
        )
    return notes


def raised_penalty(alpha: float, used: float) -> list[str]:
    """Say that the lasso's path ended before it reached the stated penalty, if it did."""
    if used == alpha:
        return []
    return [
        f"alpha={alpha:g} lets in more terms than these data can correct for the stated error, so "
        f"the fit is that of alpha={used:.3g}, about the least with a stable solution. Choose "
        "alpha by cross-validation, from there upwards."
    ]


def _separation_note(fit: Fit[Any]) -> str:
    separation = fit.separation
    assert separation
    if not fit.units.has_intercept:
        separated = "the events from the rest"
    elif isinstance(fit.builder.family, Binomial):
        separated = "the classes"
    else:
        separated = "the zero counts"
    verb = "separates" if len(separation.terms) == 1 else "separate"
    note = (
        f"Not converged: {listing(separation.terms)} {verb} {separated}, so there is no finite "
        "estimate or standard error"
    )
    if separation.complete and fit.builder.corrects:
        note += ", and the error was not corrected"
    note += "." if separation.complete else " for that. The other estimates stand."
    note += " Merge rare categories, drop the column, or set alpha > 0."
    if separation.references:
        note += (
            f" As {listing(separation.references)} is a reference level, the other levels' "
            "coefficients are not finite either, though the contrasts between them stand."
        )
    return note


def no_solution_advice(study: Study, others: list[str]) -> str:
    """Say what to try when a method's equation has no root. ``others`` name estimators to try."""
    spec = study.builder.spec
    remedies = [*(f"try {name}" for name in others), _penalty_advice(study)]
    if spec.validated_predictors and not spec.noisy:
        names = listing(predictor.name for predictor in spec.validated_predictors.values())
        remedies = ["merge rare levels", "drop interactions", *remedies]
        return (
            f"The misclassification of {names} leaves some group of rows no true events, or no "
            "true members of a level. Check the order of the levels, and the misclassification "
            f"probabilities. Otherwise {either(remedies)}."
        )
    curves = study.problem.model.basis.curves
    first = "by fewer knots or wider bands" if curves else "interactions with rare categories"
    remedies = [f"drop terms (first, {first})", *remedies]
    lines = [
        f"The noisy columns are {listing(predictor.name for predictor in spec.noisy)}. Check that "
        f"the error is a variance in the column's own units. Otherwise {either(remedies)}."
    ]
    if study.outcome.has_several_classes:
        counts = np.sum(study.outcome.memberships * (study.sampling.weights > 0), axis=1)
        if counts.min() < _FEW_EVENTS_PER_TERM:
            rarest = np.asarray(study.outcome.classes).tolist()[counts.argmin()]
            lines.insert(
                0,
                f"y is {rarest!r} in only {counts.min()} of the rows. Merge it with another class.",
            )
    if crowded := [decision.subject for decision in study.decisions if decision.question == FLOOR]:
        lines.append(
            f"The lowest readings of {listing(crowded)} lie closer together than the stated error "
            "allows. If it grows with the value, state it as Multiplicative."
        )
    sets = study.problem.risk_sets
    if sets and len(sets.cases) < _FEW_EVENTS_PER_TERM * study.problem.n_terms:
        lines.append(f"The number of events, {len(sets.cases)}, may be too small for a correction.")
    problem = study.problem.covariate_sample
    if not problem.shares_error:
        variances = np.concatenate(
            [group.error.trace(axis1=1, axis2=2) for group in problem.groups]
        )
        if variances.max() > _OUTLYING_VARIANCE_RATIO * variances.mean():
            lines.append(
                f"Row {problem.rows[variances.argmax()]} has "
                f"{variances.max() / variances.mean():.0f} times the mean error variance; the "
                "corrected scores fail if any one row's is too large."
            )
    return " ".join(lines)


def _penalty_advice(study: Study) -> str:
    # The penalty is added to the mean loss, whose curvature is about the outcome's variance.
    weights = study.sampling.weights
    penalty = np.cov(study.outcome.signal(weights), aweights=weights) / 100
    return f"shrink the effects with a penalty no larger than alpha={penalty:.0e}"
