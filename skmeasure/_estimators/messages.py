"""A fit's warnings, and its advice when it fails."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._inference.fit import Fit
from .._methods import METHODS, RegressionCalibration
from .._methods.method import Consistency, Method
from .._model.binomial import Binomial
from .._numerics.status import Status
from .._refusal import Refusal
from .._study.study import Study
from .._text import either, listing
from ..exceptions import MeasurementWarning
from .support import estimator_kinds, estimator_name

_FEW_EVENTS = 10
_QUIET = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Fits keep their warnings in ``notes_``. Unlike a filter, this holds in one thread only."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


@contextmanager
def naming_estimators(kind: str) -> Iterator[None]:
    """Complete a lower layer's refusal with the classes of the methods that it recommends."""
    try:
        yield
    except Refusal as refusal:
        # A method that has no estimator of this kind is named by one that it has.
        names = {}
        for method in METHODS:
            kinds = estimator_kinds(method)
            names[method.__name__] = estimator_name(method, kind if kind in kinds else kinds[0])
        raise ValueError(f"{refusal.facts} {refusal.remedy.format_map(names)}") from None


def warn(failures: list[str], cautions: list[str]) -> None:
    if _QUIET.get():
        return
    for category, notes in ((ConvergenceWarning, failures), (MeasurementWarning, cautions)):
        for note in notes:
            warnings.warn(note, category, stacklevel=4)


def failures(fit: Fit[Any], max_iter: int) -> list[str]:
    """Why the fit did not converge, if it did not."""
    found = []
    if separation := fit.separation:
        parted = "the classes" if isinstance(fit.builder.family, Binomial) else "the zero counts"
        parted = parted if fit.units.has_intercept else "the events from the rest"
        uncorrected = separation.complete and fit.builder.corrects
        found.append(
            f"Not converged: {listing(separation.terms)} "
            f"separate{'s' * (len(separation.terms) == 1)} {parted}, so there is no finite "
            f"estimate or standard error{', and the error was not corrected' * uncorrected}. "
            "Set alpha > 0, merge rare categories, or drop the column."
        )
        if separation.references:
            found[-1] += (
                f" As {listing(separation.references)} is a reference level, the other levels' "
                "coefficients are not finite either, though the contrasts between them stand."
            )
    reasons = {
        Status.MAX_ITER: f"in max_iter={max_iter} iterations",
        Status.IMPRECISE: "to the precision asked for",
    }
    if fit.status in reasons:
        found.append(
            f"Not converged {reasons[fit.status]}; do not report these estimates. Raise max_iter, "
            "use fewer terms, or set alpha > 0."
        )
    return found


def lost_root(study: Study, method: Method[Any], kind: str) -> str:
    """What to try when a method finds no solution."""
    # A model for X supplies what the data lack.
    modelled = [
        m for m in METHODS if m.consistency is Consistency.IF_X_FITS and m is not type(method)
    ]
    remedies = [
        f"try {estimator_name(m, kind)}" for m in modelled if m.supports(type(study.builder.family))
    ]
    if study.problem.risk_sets:
        remedies = ["try method='calibration'"] * (not isinstance(method, RegressionCalibration))
    # A penalty is on the mean loss, whose curvature is small if the events are rare.
    penalty = (
        np.cov(study.outcome.signal(study.sampling.weights), aweights=study.sampling.weights) / 100
    )
    remedies.append(f"shrink the effects with a penalty no larger than alpha={penalty:.0e}")
    if not (study.builder.spec.unvalidated or study.problem.risk_sets):
        remedies.append(f"use TwoPhase{kind}")
    if study.builder.spec.validated_predictors and not study.builder.spec.noisy:
        return (
            "The misclassification of "
            f"{listing(s.name for s in study.builder.spec.validated_predictors.values())} leaves "
            f"some "
            "group of rows no true events, or no true members of a level. Check the order of the "
            "levels, and its chances. Otherwise merge rare levels, drop interactions, "
            f"{either(remedies)}."
        )
    curves = study.problem.model.basis.curves
    first = "by fewer knots or wider bands" if curves else "interactions with rare categories"
    lines = [
        f"The noisy columns are {listing(s.name for s in study.builder.spec.noisy)}. Check "
        "that the error is a variance in the column's own units. Otherwise drop terms (first, "
        f"{first}), {either(remedies)}."
    ]
    if (sets := study.problem.risk_sets) and len(sets.cases) < _FEW_EVENTS * study.problem.n_terms:
        lines.append(f"The number of events, {len(sets.cases)}, may be too small for a correction.")
    problem = study.problem.covariate_sample
    if not problem.shares_error:
        sizes = np.concatenate([group.error.trace(axis1=1, axis2=2) for group in problem.groups])
        if sizes.max() > 5 * sizes.mean():
            lines.append(
                f"Row {problem.rows[sizes.argmax()]} has {sizes.max() / sizes.mean():.0f} times "
                "the mean error variance; the corrected scores fail if any one row's is too large."
            )
    return " ".join(lines)
