"""The predictors of a table, with their errors and their terms."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._model.outcome import Outcome
from .._model.outcome_coding import OutcomeCoding
from .._numerics.batched import Array
from .column import Text
from .curves import Curve
from .error_specs import EXACT
from .formula import Formula
from .header import At, Header
from .levels import with_classes
from .outcome_bars import StatedBars
from .predictor import Predictor, find_predictor
from .recording import PLAIN
from .table import Table
from .validated import Misclassification, Validated

#: Stands for the outcome where a dict is keyed by the positions of the predictors.
OUTCOME = -1


@dataclass(frozen=True)
class ModelSpec:
    """An estimator's parameters, matched to the columns of one table."""

    predictors: tuple[Predictor, ...]
    #: The error covariance of the noisy predictors, if the user gave a matrix.
    covariance: Array | None = None
    #: What a sensitivity analysis multiplies every error variance by.
    factor: float = 1.0
    formula: Formula = field(default_factory=Formula)
    #: Exact columns that serve only the error model, and the offset.
    auxiliary: tuple[Predictor, ...] = ()
    #: The outcome, if it has an error. Its one column, if any, holds the true outcomes.
    outcome: Predictor | None = None
    #: How y enters the error model.
    outcome_coding: OutcomeCoding = field(default_factory=OutcomeCoding)
    #: The column of each row's probability of validation.
    probability: Predictor | None = None
    #: The position of the offset among the auxiliary columns.
    offset: int | None = None
    #: The position among them of a binomial y's numbers of trials.
    trials: int | None = None
    #: The column of entry times.
    entry: Predictor | None = None
    #: The column that names the baseline groups, or the matched sets.
    groups: Predictor | None = None
    #: The column that names each row's subject.
    subjects: Predictor | None = None
    #: The error bars of a continuous y.
    outcome_bars: StatedBars | None = None
    #: The positions of the columns that served only an error that ``with_error`` replaced.
    unused: tuple[int, ...] = ()

    @property
    def special(self) -> list[Predictor]:
        """Everything that takes a column of X and has no coefficient, the auxiliary ones first."""
        others = (self.outcome, self.probability, self.entry, *self.labelling, *self.bar_columns)
        return [*self.auxiliary, *(other for other in others if other and other.positions)]

    @property
    def bar_columns(self) -> list[Predictor]:
        """The columns that hold the variance and the covariances of y's error."""
        return self.outcome_bars.columns if self.outcome_bars else []

    @property
    def labelling(self) -> list[Predictor]:
        """The columns that name groups or subjects, whose values are never read as numbers."""
        return list({p.positions: p for p in (self.groups, self.subjects) if p}.values())

    @cached_property
    def labels(self) -> list[Any]:
        """How new rows may refer to those columns: by name or by position."""
        return [key for column in self.labelling for key in (column.name, column.positions[0])]

    @cached_property
    def noisy(self) -> list[Predictor]:
        return [predictor for predictor in self.predictors if predictor.noisy]

    @property
    def validated_predictors(self) -> dict[int, Predictor]:
        """By position, what is taken as recorded and corrected later, with any such outcome.

        They are the misclassified categories and, in a two-phase fit, the validated numbers.
        """
        candidates = [*enumerate(self.predictors), (OUTCOME, self.outcome)]
        return {j: p for j, p in candidates if p and isinstance(p.error, Validated)}

    @cached_property
    def misclassified(self) -> dict[int, Misclassification]:
        """By position, the errors of the misclassified predictors and outcome."""
        errors = {j: predictor.error for j, predictor in self.validated_predictors.items()}
        return {j: error for j, error in errors.items() if isinstance(error, Misclassification)}

    @property
    def unvalidated(self) -> list[Predictor]:
        """The predictors with an error for which X holds no column of true values."""
        with_error = (*self.noisy, *self.validated_predictors.values())
        return [predictor for predictor in with_error if not predictor.error.is_internal]

    @cached_property
    def optional(self) -> list[int]:
        """The positions of the columns that a prediction can do without."""
        true_values = [p.positions[-1] for p in self.predictors if p.error.is_internal]
        not_auxiliary = [p.positions[0] for p in self.special[len(self.auxiliary) :]]
        return sorted([*true_values, *not_auxiliary, *self.unused])

    @property
    def is_curved_in_noisy(self) -> bool:
        """Whether some term is not linear in the noisy predictors."""
        formula = self.formula
        noisy = {j for j, predictor in enumerate(self.predictors) if predictor.noisy}
        squared = noisy if formula.squares is True else set(formula.squares or ())
        degrees = (
            sum(factor.power for factor in pair if factor.predictor in noisy)
            for pair in formula.interactions
        )
        return bool(noisy & (squared | set(formula.curves))) or max(degrees, default=0) > 1

    @property
    def has_plain_readings(self) -> bool:
        """Whether no reading is censored, or has a multiplicative error."""
        return all(predictor.recording.is_plain for predictor in self.noisy)

    @property
    def crosses_noisy(self) -> bool:
        """Whether some interaction holds a noisy predictor."""
        factors = (factor for pair in self.formula.interactions for factor in pair)
        return any(self.predictors[factor.predictor].noisy for factor in factors)

    @cached_property
    def places(self) -> dict[str, int]:
        """By name, each noisy predictor's position in ``noisy``."""
        return {predictor.name: j for j, predictor in enumerate(self.noisy)}

    @cached_property
    def variables(self) -> list[str]:
        """The names of the variables."""
        return [name for predictor in self.predictors for name in predictor.variables]

    @cached_property
    def owners(self) -> list[int]:
        """For each variable, the position of its predictor."""
        return [j for j, predictor in enumerate(self.predictors) for _ in predictor.variables]

    @cached_property
    def noisy_variables(self) -> list[int]:
        """The positions of the noisy variables among all the variables."""
        return [j for j, owner in enumerate(self.owners) if self.predictors[owner].noisy]

    def variables_of(self, predictor: int) -> range:
        """The positions of one predictor's variables: its number, or its dummies."""
        start = sum(len(earlier.variables) for earlier in self.predictors[:predictor])
        return range(start, start + len(self.predictors[predictor].variables))

    def predictor(self, header: Header, column: Any) -> Predictor:
        """Find the predictor that a user means, who may call an array's column "x0"."""
        for predictor in self.predictors:
            if predictor.name == column:
                return predictor
        return self.predictors[find_predictor(header, self.predictors, column, "column")]

    def for_outcome(self, outcome: Outcome) -> "ModelSpec":
        """Match the outcome's coding and misclassification to the classes that y holds."""
        spec = self
        if outcome.comparisons and outcome.has_several_classes:
            spec = replace(spec, outcome_coding=OutcomeCoding.of_classes(outcome.comparisons))
        classes = outcome.comparisons.classes if outcome.comparisons else outcome.classes
        if self.outcome is None or classes is None:
            return spec
        error = with_classes(self.misclassified[OUTCOME], classes)
        return replace(spec, outcome=replace(self.outcome, error=error))

    def for_two_phases(self) -> "ModelSpec":
        """Drop the error model of each validated number, as a two-phase fit assumes none."""
        predictors = list(self.predictors)
        for j, predictor in enumerate(predictors):
            if predictor.noisy and predictor.error.is_internal:
                error = Validated((At(predictor.positions[1]),))
                predictors[j] = replace(predictor, error=error, recording=PLAIN)
        return replace(self, predictors=tuple(predictors))

    def for_rows(self, table: Table, used: Array) -> "ModelSpec":
        """Drop the levels that only unused rows hold, so that none of them is a reference."""
        if used.all():
            return self
        predictors = list(self.predictors)
        for j, predictor in enumerate(predictors):
            column = table.columns[predictor.positions[0]]
            if predictor.levels and predictor.error == EXACT and isinstance(column, Text):
                seen = {column.levels[code] for code in np.unique(column.codes[used]) if code >= 0}
                levels = tuple(level for level in predictor.levels if level in seen)
                predictors[j] = replace(predictor, levels=levels)
        return replace(self, predictors=tuple(predictors))

    def with_curves(self, curves: dict[int, Curve]) -> "ModelSpec":
        return replace(self, formula=replace(self.formula, curves=curves))
