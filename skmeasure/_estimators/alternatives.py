"""Find the other estimators that take a refused study, by trying each short of solving."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .._methods import METHODS, RegressionCalibration, TwoPhase
from .._methods.method import Consistency, Method
from .._refusal import Refusal
from .._study.study import Study
from .._text import either
from ..exceptions import FailedCheckError, NoSolutionError
from . import messages
from .study_reader import FitInput
from .support import Unsupported, estimator_kinds, estimator_name

if TYPE_CHECKING:
    from .base import MeasurementErrorEstimator

MethodType = type[Method[Any]]


class NoRoot(NoSolutionError):
    """A method's equation has no root in this study. The user sees it with advice."""

    def __init__(self, error: NoSolutionError, study: Study) -> None:
        super().__init__(str(error), error.bearable)
        self.study = study

    def advised(self, others: list[str]) -> NoSolutionError:
        advice = messages.no_solution_advice(self.study, others)
        return NoSolutionError(f"{self} {advice}", self.bearable)


def rehearsals(
    estimator: "MeasurementErrorEstimator", given: FitInput, methods: Iterable[MethodType]
) -> dict[MethodType, ValueError | None]:
    """Give each correction's objection to the study, or None if it takes it."""
    # The tools' refits are quiet, and may be refused many times over.
    if messages.is_quiet():
        return {}
    objections: dict[MethodType, ValueError | None] = {}
    for method in methods:
        if not (method.corrects() and estimator._kind in estimator_kinds(method)):
            continue
        try:
            estimator._with_method(method)._rehearse(given)
        except ValueError as objection:
            objections[method] = objection
        else:
            objections[method] = None
    return objections


def fallbacks(estimator: "MeasurementErrorEstimator", given: FitInput) -> list[str]:
    """Name the estimators that take the study, and can supply information that its readings lack.

    They have a model for X, or use the validated rows alone.
    """
    methods: list[MethodType] = [RegressionCalibration]
    if estimator._kind != "Cox":
        methods = [TwoPhase, *(m for m in METHODS if m.consistency is Consistency.IF_X_FITS)]
    others = (method for method in methods if method is not type(estimator._method()))
    objections = rehearsals(estimator, given, others)
    return [estimator_name(m, estimator._kind) for m in objections if objections[m] is None]


def with_alternatives(
    refusal: Refusal, estimator: "MeasurementErrorEstimator", given: FitInput
) -> str:
    """Word a method's refusal, naming the others that take the study."""
    others = [method for method in METHODS if method is not type(estimator._method())]
    # Estimating an error model can be slow, so the other methods wait until the best have refused.
    objections = rehearsals(estimator, given, (m for m in others if m in estimator._preferred))
    if None not in objections.values():
        objections |= rehearsals(estimator, given, (m for m in others if m not in objections))
    if advice := recommendation(objections, estimator._kind):
        if not refusal.remedy:
            return f"{refusal.facts} {advice}."
        return f"{refusal.facts} {advice}, or {refusal.remedy[0].lower()}{refusal.remedy[1:]}"
    # A method that declares all that the study needs has another objection, which may be mendable.
    for method, objection in objections.items():
        if not isinstance(objection, Unsupported) and str(objection) != str(refusal):
            return (
                f"{refusal}\nNo other method can fit the study as it stands. {method.title}: "
                f"{objection}"
            )
    return str(refusal)


def asks_for_another_method(failure: FailedCheckError, kind: str) -> bool:
    """Tell whether a check's remedy is any other method, which its line leaves to be chosen."""
    return ("method='auto'" if kind == "Cox" else f"MeasurementError{kind}(") in failure.mend


def without_line(failure: FailedCheckError) -> FailedCheckError:
    """Restate a failed check whose line asks for another method, where none can fit the study."""
    text = str(failure).replace(
        f":\n    {failure.mend}", ". But none can fit this study as it stands."
    )
    return FailedCheckError(text, failure.check)


def recommendation(objections: dict[MethodType, ValueError | None], kind: str) -> str:
    """Recommend the methods without an objection. It is empty if there are none."""
    able = [method for method, objection in objections.items() if objection is None]
    consistent = [estimator_name(method, kind) for method in able if method.is_consistent()]
    approximate = [estimator_name(method, kind) for method in able if not method.is_consistent()]
    if consistent and approximate:
        return f"Use {either(consistent)} (or, for an approximate answer, {either(approximate)})"
    if approximate:
        return f"Use {either(approximate)} for an approximate answer"
    return f"Use {either(consistent)}" if consistent else ""
