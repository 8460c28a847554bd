"""Choose the first consistent method that takes a study, by fitting each one's estimator in turn.

A method passes the study on if it refuses for a reason of its own, or has no root. So does one that
fails a check whose remedy is another method. Any other error is the input's, and is raised.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._decision import Decision
from .._input.model_spec import OUTCOME, ModelSpec
from .._input.readings import NO_READING, Readings
from .._methods import METHODS, TwoPhase
from .._methods.method import Feature, Method
from .._model.block import Block
from .._numerics.batched import Array
from .._numerics.status import Status
from .._refusal import Refusal
from ..exceptions import FailedCheckError, NoSolutionError
from .alternatives import (
    MethodType,
    NoRoot,
    asks_for_another_method,
    recommendation,
    rehearsals,
    without_line,
)
from .base import MeasurementErrorEstimator, Warnings
from .decision_report import DecisionReport
from .study_reader import FitInput
from .support import Unsupported, curve_needs, estimator_name

_SUBJECT = "the method"


class ChoosingEstimator(MeasurementErrorEstimator):
    """An estimator that chooses its method, unless a subclass names one by overriding ``_method``.

    Attributes
    ----------
    estimator_ : estimator
        Only where the method was chosen: that method's own estimator, fitted.
    """

    estimator_: MeasurementErrorEstimator

    def _method(self) -> Method[Any]:
        """Give the first choice, which stands for the rest in reading the parameters."""
        return self._preferred[0]()

    @property
    def _chooses(self) -> bool:
        return type(self)._method is ChoosingEstimator._method

    def _order(self, spec: ModelSpec) -> list[MethodType]:
        """List the methods to try, the best first."""
        error = spec.misclassified.get(OUTCOME)
        # Unless it is stated to be nondifferential, the misclassification of a validated outcome is
        # modelled on every column. The two-phase fit is then the more precise.
        if error and error.is_internal and error.differential:
            return [TwoPhase, *(method for method in self._preferred if method is not TwoPhase)]
        return list(self._preferred)

    def _fit_input(self, given: FitInput) -> Warnings:
        if not self._chooses:
            return super()._fit_input(given)
        objections: dict[MethodType, ValueError] = {}
        remaining = self._order(given.spec)
        while remaining:
            method = remaining.pop(0)
            candidate = self._candidate(method)
            try:
                # This spares a method without curves the preparation of its own study.
                candidate._refuse_unsupported(curve_needs(given.spec))
                warnings = candidate._fit_by_method(given)
            except (Refusal, NoSolutionError) as objection:
                objections[method] = objection
            except FailedCheckError as failure:
                if asks_for_another_method(failure, self._kind):
                    objections[method] = without_line(failure)
                    continue
                objections[method] = failure
                remaining = [m for m in remaining if estimator_name(m, self._kind) in failure.mend]
            else:
                # After a missing root, a search that never settles is one more sign of the same.
                has_no_root = any(isinstance(e, NoSolutionError) for e in objections.values())
                if has_no_root and candidate._fit.status is Status.MAX_ITER:
                    unsettled = f"Its search did not converge in {self.max_iter} iterations."
                    objections[method] = NoSolutionError(unsettled)
                    continue
                self._adopt(candidate, objections)
                return warnings
        raise self._refusal_by_all(objections, given) from None

    def _candidate(self, method: MethodType) -> MeasurementErrorEstimator:
        candidate = self._with_method(method)
        candidate._estimates_only = self._estimates_only
        if "random_state" in candidate.get_params():
            candidate.set_params(random_state=0)  # Any Monte-Carlo draws are then repeatable.
        return candidate

    def _adopt(
        self, chosen: MeasurementErrorEstimator, objections: dict[MethodType, ValueError]
    ) -> None:
        """Take over a candidate's results, and record why it was chosen."""
        passed_over = [
            Decision(_SUBJECT, f"{method.title}?", f"No. {_reason(objection)}")
            for method, objection in objections.items()
        ]
        name = estimator_name(type(chosen._method()), self._kind)
        override = f"use another method's estimator. The options below are those of {name}"
        line = f"Method chosen: {chosen.method_!r}, as in {name}."
        if type(chosen) is type(self):
            override = "pass another method="
            line = f"Method chosen: {chosen.method_!r}."
        choice = Decision(
            _SUBJECT,
            "Which method is used?",
            chosen._method().title,
            override=override,
        )
        is_for_gaps = any(NO_READING in str(objection) for objection in objections.values())
        if is_for_gaps and chosen._method().assumes != "nothing":
            line += (
                " Rows with no reading caused that choice, and it leans on a model for X, so "
                "compare the fit without them."
            )
        remarks = [line, *chosen._description.remarks]

        parameters = chosen.get_params(deep=False)
        self.__dict__.update({k: v for k, v in vars(chosen).items() if k not in parameters})
        if hasattr(self, "feature_names_in_"):
            chosen.__dict__["feature_names_in_"] = self.feature_names_in_
        self.estimator_ = chosen
        self.decisions_ = DecisionReport.of([*passed_over, choice, *chosen._fit.decisions])
        self._description = replace(chosen._description, remarks=remarks)

    def _refusal_by_all(
        self, objections: dict[MethodType, ValueError], given: FitInput
    ) -> ValueError:
        """Give a failed check as it is. Otherwise list the reasons, and any approximate method."""
        errors = list(objections.values())
        if failed_checks := [error for error in errors if isinstance(error, FailedCheckError)]:
            return failed_checks[-1]
        titles = defaultdict[str, list[str]](list)
        for method, error in objections.items():
            titles[_reason(error, with_remedy=True)].append(method.title)
        lines = ["No consistent method can fit this study."]
        approximate = (method for method in METHODS if not method.is_consistent())
        if advice := recommendation(rehearsals(self, given, approximate), self._kind):
            lines.append(f"{advice}.")
        # A reason may end in a line of code, which is easiest to find at the very end.
        lines += [f"- {'; '.join(names)}: {reason}" for reason, names in titles.items()]
        message = "\n".join(lines)
        for error in errors:
            if isinstance(error, NoSolutionError):
                return NoSolutionError(message, error.bearable)
        return ValueError(message)

    def _predictions(self, readings: Readings) -> Array:
        if self._chooses:
            return self.estimator_._predictions(readings)
        return super()._predictions(readings)

    def _held_out(self, readings: Readings, outcomes: Array, weights: Array) -> Iterator[Block]:
        if self._chooses:
            return self.estimator_._held_out(readings, outcomes, weights)
        return super()._held_out(readings, outcomes, weights)

    def _method_takes_gaps(self) -> bool:
        if self._chooses:
            return any(Feature.NO_READING in method.features for method in self._preferred)
        return super()._method_takes_gaps()

    @property
    def _label(self) -> str:
        if self._chooses and self.__sklearn_is_fitted__():
            return f"{self.estimator_._label} (chosen)"
        return super()._label


def _reason(objection: ValueError, with_remedy: bool = False) -> str:
    """Word a method's objection, without the name of any estimator."""
    match objection:
        case Unsupported():
            return f"It does not take {objection.lack}."
        case FailedCheckError():
            return f"It fails the check {objection.check!r}."
        case NoRoot() if with_remedy:
            return str(objection.advised([]))
        case Refusal() if not with_remedy:
            return objection.facts
    return str(objection)
