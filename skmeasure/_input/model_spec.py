"""The predictors of a table, with their errors and their terms."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics.batched import Array
from .column import Text
from .curves import Curve
from .error_specs import EXACT
from .formula import Formula
from .header import At, Header
from .levels import with_classes
from .predictor import Predictor, find_predictor
from .table import Table
from .validated import Misclassification, Validated

#: Stands for the outcome among the positions of the sources.
OUTCOME = -1


@dataclass(frozen=True)
class ModelSpec:
    """The predictors of a table, with their errors and the products among them."""

    predictors: tuple[Predictor, ...]
    #: The error covariance of the noisy sources, if the user gave a matrix.
    covariance: Array | None = None
    factor: float = 1.0
    formula: Formula = field(default_factory=Formula)
    #: The columns that serve only the error model.
    auxiliary: tuple[Predictor, ...] = ()
    #: The outcome, if it is misclassified. Its one column, if any, holds the true outcomes.
    outcome: Predictor | None = None
    #: The column of each row's chance of validation.
    probability: Predictor | None = None
    #: The position of the offset among the auxiliary columns.
    offset: int | None = None
    #: The columns of entry times, and of the groups within which rows are compared.
    entry: Predictor | None = None
    groups: Predictor | None = None

    @property
    def special(self) -> list[Predictor]:
        """All that has a column of X and no coefficient."""
        others = (self.outcome, self.probability, self.entry, self.groups)
        return [
            *self.auxiliary,
            *(predictor for predictor in others if predictor and predictor.positions),
        ]

    @property
    def labels(self) -> list[Any]:
        """How new rows may refer to the column that names groups: by its name or its position."""
        return [self.groups.name, self.groups.positions[0]] if self.groups else []

    @property
    def validated_predictors(self) -> dict[int, Predictor]:
        """By position, the sources that are read as recorded beside their true values."""
        every = [*enumerate(self.predictors), (OUTCOME, self.outcome)]
        return {j: s for j, s in every if s and isinstance(s.error, Validated)}

    @property
    def misclassified(self) -> dict[int, Misclassification]:
        errors = {j: predictor.error for j, predictor in self.validated_predictors.items()}
        return {j: error for j, error in errors.items() if isinstance(error, Misclassification)}

    @property
    def is_curved_in_noisy(self) -> bool:
        """Whether some term is not linear in the noisy columns."""
        formula, noisy = (
            self.formula,
            {j for j, predictor in enumerate(self.predictors) if predictor.noisy},
        )
        squared = noisy if formula.squares is True else set(formula.squares or ())
        crossed = (
            sum(f.power for f in pair if f.predictor in noisy) > 1 for pair in formula.interactions
        )
        return bool(noisy & (squared | set(formula.curves))) or any(crossed)

    @property
    def crosses_noisy(self) -> bool:
        """Whether some interaction holds a noisy column."""
        return any(
            self.predictors[f.predictor].noisy for pair in self.formula.interactions for f in pair
        )

    @property
    def unvalidated(self) -> list[Predictor]:
        """Those with an error that X's own rows do not validate."""
        return [
            s for s in (*self.noisy, *self.validated_predictors.values()) if not s.error.is_internal
        ]

    @property
    def optional(self) -> list[int]:
        """The positions of the columns that a prediction can do without."""
        gold = (s.positions[-1] for s in self.predictors if s.error.is_internal)
        return sorted([*gold, *(s.positions[0] for s in self.special[len(self.auxiliary) :])])

    def for_classes(self, classes: Array | None) -> "ModelSpec":
        if self.outcome is None or classes is None:
            return self
        error = with_classes(self.misclassified[OUTCOME], classes)
        return replace(self, outcome=replace(self.outcome, error=error))

    def for_two_phases(self) -> "ModelSpec":
        """With no model for the error of the validated numbers."""
        predictors = (
            replace(s, error=Validated((At(s.positions[1]),)))
            if s.noisy and s.error.is_internal
            else s
            for s in self.predictors
        )
        return replace(self, predictors=tuple(predictors))

    @cached_property
    def noisy(self) -> list[Predictor]:
        return [predictor for predictor in self.predictors if predictor.noisy]

    @cached_property
    def places(self) -> dict[str, int]:
        """By name, each noisy source's position among those."""
        return {predictor.name: j for j, predictor in enumerate(self.noisy)}

    @cached_property
    def variables(self) -> list[str]:
        return [name for predictor in self.predictors for name in predictor.variables]

    @cached_property
    def owners(self) -> list[int]:
        """For each variable, the position of its source."""
        return [j for j, predictor in enumerate(self.predictors) for _ in predictor.variables]

    def for_rows(self, table: Table, used: Array) -> "ModelSpec":
        """Without the levels that only unused rows hold, so that none of them is a reference."""

        def trimmed(predictor: Predictor) -> Predictor:
            column = table.columns[predictor.positions[0]]
            if predictor.levels is None or predictor.error != EXACT or not isinstance(column, Text):
                return predictor
            seen = {column.levels[code] for code in np.unique(column.codes[used]) if code >= 0}
            return replace(predictor, levels=tuple(filter(seen.__contains__, predictor.levels)))

        return (
            self if used.all() else replace(self, predictors=tuple(map(trimmed, self.predictors)))
        )

    def predictor(self, header: Header, column: Any) -> Predictor:
        """The predictor that a user means, who may also use a name that the fit invented."""
        named = (predictor for predictor in self.predictors if predictor.name == column)
        return (
            next(named, None)
            or self.predictors[find_predictor(header, self.predictors, column, "column")]
        )

    def with_curves(self, curves: dict[int, Curve]) -> "ModelSpec":
        return replace(self, formula=replace(self.formula, curves=curves))

    def variables_of(self, predictor: int) -> range:
        """The positions, among the variables, of one source's number or dummies."""
        start = sum(len(earlier.variables) for earlier in self.predictors[:predictor])
        return range(start, start + len(self.predictors[predictor].variables))

    @cached_property
    def noisy_variables(self) -> list[int]:
        flags = [predictor.noisy for predictor in self.predictors for _ in predictor.variables]
        return [j for j, flag in enumerate(flags) if flag]
