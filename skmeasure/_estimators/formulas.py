"""Let an estimator take a formula, and a table that holds more than its X.

The formula becomes the parameters of a plain copy, which is fitted to the columns that it needs.
The estimator adopts that fit, and keeps the recipe for the columns of new rows.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Self, TypeVar, cast

import numpy as np

from .._checks import read_waived, refusal
from .._checks.rows import misaligned
from .._decision import Decision
from .._formula.columns import Data
from .._formula.faults import find_fault, refuse_unordered_grades
from .._formula.gaps import Gaps
from .._formula.outcome_name import OutcomeName
from .._formula.recipe import Recipe, read_recipe
from .._input.readings import NO_READING
from .._input.survey_design import DESIGN
from .._input.table import Table
from .._input.weights import read_weights, stand_ins_of
from .._methods.method import Feature
from .._text import listing
from .decision_report import DecisionReport
from .description import Description
from .formula_advice import restate_for_formula
from .new_error import ErrorReplacing
from .parameters import require, with_parameters
from .unread_rows import decide_unread_rows, is_left_out

F = TypeVar("F", bound=Callable[..., Any])

#: For each parameter that a formula can set, how it is written there and what it then needs.
_SPELLINGS = {
    "entry": ("Surv(start, stop, event)", "family='cox'"),
    "trials": ("cbind()", "family='binomial', which is a regressor's"),
    "groups": (
        "strata()",
        "family='cox', or 'binomial' for matched sets. A survey's strata go in strata=",
    ),
}


@dataclass(frozen=True)
class _PlainCall:
    """An estimator without a formula, and the arguments of its fit."""

    recipe: Recipe
    model: Any
    table: Any
    y: Any
    outcome_name: OutcomeName
    design: dict[str, Any]
    gaps: Gaps
    #: Whether each predictor's rows with no reading were left out.
    decisions: list[Decision]


@contextmanager
def _advising(call: _PlainCall, data: Data, passed: dict[str, Any]) -> Iterator[None]:
    """Put a refusal of the plain call in the formula's terms. ``passed`` is the user's design."""
    try:
        yield
    except ValueError as error:
        if type(error) is ValueError:
            used = ~call.gaps.rows
            with suppress(ValueError):
                used = read_weights(len(data), call.design["sample_weight"]) > 0
            if fault := find_fault(call.recipe, data, used, call.model.get_params(deep=False)):
                raise ValueError(fault) from None
        restate_for_formula(error, call.recipe, [k for k, v in passed.items() if v is not None])
        kept = [decision.subject for decision in call.decisions if not is_left_out(decision)]
        if kept and NO_READING in str(error):
            error.add_note(
                f"The formula keeps the rows with no reading of {listing(kept)}, because the "
                "outcome predicts which they are. Leaving them out may bias the fit."
            )
        raise


@with_parameters
class _FormulaParameters(ErrorReplacing):
    formula: Any = None
    design_columns: Any = None


class FormulaReader(_FormulaParameters):
    """The part of an estimator that reads a formula.

    Attributes
    ----------
    n_left_out_ : int
        Only with a formula: the number of rows that were left out for a gap.
    left_out_ : ndarray of shape (n_rows,)
        Only with a formula: a mask of those rows.
    """

    _takes_gaps: bool
    _estimates_only: bool
    _description: Description
    notes_: list[str]
    decisions_: DecisionReport
    #: Only after a fit with a formula.
    _recipe: Recipe | None = None
    #: The parts of the design that came from the table, so that no later call need pass them.
    _implicit_design: tuple[str, ...] = ()
    _outcome_name = OutcomeName()
    #: By predictor, the levels that the training table has only in rows that were not fitted.
    _unfitted_levels: dict[str, list[str]]
    #: Whether a choosing estimator picked this one. Its clones then leave out the same rows.
    _was_chosen = False

    @property
    def _chooses(self) -> bool:
        return False

    def __sklearn_clone__(self) -> Self:
        copy = super().__sklearn_clone__()
        if self._was_chosen:
            copy._was_chosen = True
        return copy

    def _check_parameters(self) -> None:
        super()._check_parameters()
        is_idle = self.design_columns is None
        require(is_idle, "design_columns", self.design_columns, "None, unless there is a formula")

    def _read_table(self, X: Any, sample_weight: Any, lenient: bool = False) -> Table:
        if self.formula is not None:
            raise ValueError(
                "A model with a formula reads the table itself, so it cannot end a pipeline from "
                "make_pipeline. Write the steps into the formula, or leave the formula out."
            )
        return super()._read_table(X, sample_weight, lenient)

    def _forget(self) -> None:
        super()._forget()
        for name in ("_recipe", "_implicit_design", "_unfitted_levels", "_outcome_name"):
            self.__dict__.pop(name, None)

    @property
    def _named_design(self) -> dict[str, list[Any]]:
        named = {} if self.design_columns is None else self.design_columns
        is_valid = isinstance(named, Mapping) and set(named) <= set(DESIGN)
        require(is_valid, "design_columns", named, f"a dict whose keys are among {DESIGN}")
        return {key: c if isinstance(c, list) else [c] for key, c in named.items() if c is not None}

    def _plain_copy(self, recipe: Recipe) -> Any:
        """Give an unfitted copy that has the formula as its other parameters."""
        own = self.get_params(deep=False)
        stated = dict(recipe.parameters)
        if (recipe.parsed.outcome.function == "Surv") != ("entry" in own):
            raise ValueError("Surv(time, event) on the left and family='cox' need each other.")
        for name in own.keys() & {"baseline", "sets"} if "groups" in stated else ():
            stated[name] = stated.pop("groups")
        if own["curves"] is not None:
            is_dict = isinstance(own["curves"], Mapping)
            require(is_dict, "curves", own["curves"], "a dict from a column's name to its curve")
            curved = [*(stated["curves"] or ()), *(stated["quadratic"] or ())]
            if both := [name for name in curved if name in own["curves"]]:
                raise ValueError(
                    f"The formula has a function of {listing(both)}, and curves= gives another. "
                    "Leave it out of curves=, or write the column alone in the formula."
                )
            stated["curves"] = {**(stated["curves"] or {}), **own["curves"]}
        for name in stated:
            if name not in own:
                raise ValueError("In a formula, {} needs {}.".format(*_SPELLINGS[name]))
            if name != "curves" and own[name] is not None and own[name] is not False:
                raise ValueError(f"The formula takes the place of {name}=. Leave that out.")
        plain = type(self)(**own | stated | {"formula": None, "design_columns": None})
        plain._estimates_only = self._estimates_only
        return plain

    def _plain_call(self, X: Any, y: Any, design: dict[str, Any]) -> _PlainCall:
        data = Data(X)
        named = [column for columns in self._named_design.values() for column in columns]
        recipe = read_recipe(
            self.formula, data, self.error_variance, self._special_columns(), named
        )
        model = self._plain_copy(recipe)
        table = recipe.table(data, recipe.sources)
        name = recipe.outcome_name(data, y)
        y, gaps = recipe.outcome_and_gaps(data, y)
        if getattr(self, "ordinal", False):
            refuse_unordered_grades(y, next(iter(recipe.outcomes.values())).columns[0])
        weighted = gaps.leave_out(self._with_named_design(data, design))
        call = _PlainCall(recipe, model, table, y, name, weighted, gaps, [])
        if (unread := recipe.unread(data)) and not self._is_named_for_gaps:
            with _advising(call, data, design):
                decisions = decide_unread_rows(model, table, y, weighted, unread)
            for decision in filter(is_left_out, decisions):
                gaps.add(decision.subject, unread[decision.subject])
            call = replace(call, design=gaps.leave_out(weighted), decisions=decisions)
        recipe.refuse_absent_levels(table, ~gaps.rows)
        return call

    @property
    def _is_named_for_gaps(self) -> bool:
        """Whether the user named a method that takes rows with no reading."""
        is_named = not (self._chooses or self._was_chosen)
        return is_named and Feature.NO_READING in self._method().features

    def _with_named_design(self, data: Data, design: dict[str, Any]) -> dict[str, Any]:
        """Take from the table each part of the design that is named there, and was not passed."""
        waived = read_waived(self.waive)
        # Leaving rows out drops the index, which the fit's own check would need.
        if "alignment" not in waived and (finding := misaligned(data.index, design)):
            raise refusal("alignment", finding, [*waived, "alignment"])
        named = {}
        for key, columns in self._named_design.items():
            if key in design and design[key] is None:
                if absent := [column for column in columns if column not in data]:
                    raise ValueError(
                        f"The table lacks {listing(absent)}, which holds the model's {key}. Add "
                        f"it, or pass the values as {key}."
                    )
                named[key] = data.frame({column: data[column] for column in columns})
        return design | named

    def _fit_formula(self, X: Any, y: Any, design: dict[str, Any]) -> Self:
        call = self._plain_call(X, y, design)
        with _advising(call, Data(X), design):
            fitted = call.model.fit(call.table, call.y, **call.design)
        own = self.get_params(deep=False)
        self.__dict__.update({k: v for k, v in vars(fitted).items() if k not in own})
        self.notes_ += [
            f"{column!r} also enters {derived}, so its coefficient is not its whole effect."
            for column, derived in call.recipe.entangled.items()
        ]
        left_out = call.gaps.rows
        outcome = call.outcome_name.restated(self._description.outcome)
        if left_out.any():
            count = "1 row" if left_out.sum() == 1 else f"{left_out.sum():,} rows"
            outcome += f" Left out for a gap: {count} ({call.gaps})."
        coding = [f"Formula: {' '.join(self.formula.split())}", *self._description.coding]
        restated = {
            name: value for name, value in own.items() if getattr(fitted, name) is not value
        }
        unfitted = _unfitted_levels(call.table, fitted.levels_, call.recipe.exact)
        if hasattr(self, "estimator_"):
            self.estimator_._was_chosen = True
        # The estimator that a choice keeps must read the same table.
        for model in (self, *([self.estimator_] if hasattr(self, "estimator_") else [])):
            model.set_params(**restated)
            model._recipe = call.recipe
            model._unfitted_levels = unfitted
            model._outcome_name = call.outcome_name
            model._implicit_design = tuple(key for key in DESIGN if design[key] is None)
            model._description = replace(model._description, outcome=outcome, coding=coding)
            model.decisions_ = DecisionReport.of([*call.decisions, *model.decisions_.decisions])
            model.left_out_ = left_out
            model.n_left_out_ = int(left_out.sum())
        return self

    def _without_formula(self, X: Any, y: Any, design: dict[str, Any]) -> tuple[Any, ...]:
        """Give a model, X, y and the design that state the same fit as the formula."""
        self._refuse_refit()
        call = self._plain_call(X, y, design)
        return call.model, call.table, call.y, call.design

    # New rows

    def _columns_for(self, X: Any, true_values: bool = False) -> Any:
        """Give the training columns of new rows. True values may go by their predictors' names."""
        if self._recipe is None or isinstance(X, Table):
            return X
        spec = self._fitted_spec
        names = list(self._header.labels or ())
        optional = [names[position] for position in spec.optional]
        if true_values:
            merged = [p for p in spec.predictors if p.labels != (p.name,)]
            optional += [name for p in (*merged, *spec.special) for name in (p.name, *p.labels)]
            names = list(dict.fromkeys([*names, *(predictor.name for predictor in merged)]))
        trials = self._idle_trials
        table = self._recipe.table(Data(X), names, [*optional, *trials])
        for name in trials:
            table[name] = table[name].fillna(1) if name in table else 1
        return table[[name for name in names if name in table]] if trials else table

    @property
    def _idle_trials(self) -> list[str]:
        """The column of trials, which a prediction needs only if an estimated error may use it."""
        spec = self._fitted_spec
        is_estimated = any(predictor.error.has_substudy for predictor in spec.noisy)
        is_estimated |= any(error.matrix is None for error in spec.misclassified.values())
        return [] if spec.trials is None or is_estimated else [spec.auxiliary[spec.trials].name]

    def _gaps_in_predictors(self, data: Data, true_values: bool = False) -> Gaps:
        """Find the gaps in the columns that a prediction needs."""
        assert self._recipe
        spec = self._fitted_spec
        idle = [p.name for p in (spec.subjects, spec.entry) if p and p != spec.groups]
        idle += self._idle_trials
        gaps = Gaps(data)
        gaps.add_sources(self._recipe.source(n) for n in self._recipe.exact if n not in idle)
        self._add_unusable_rows(gaps, data, true_values)
        return gaps

    def _add_unusable_rows(self, gaps: Gaps, data: Data, true_values: bool = False) -> None:
        """Add the new rows that lack a reading which the method needs, or a fitted level."""
        assert self._recipe
        for name, levels in self._unfitted_levels.items():
            if (source := self._recipe.source(name)).is_in(data):
                gaps.add(name, source.values(data).astype(str).isin(levels).to_numpy())
        takes_gaps = self._takes_gaps and not true_values
        for name, rows in self._recipe.unread(data, true_values).items():
            if not (takes_gaps and name in self._fitted_spec.places):
                gaps.add(name, rows)

    def _outcome_and_weights(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        """Give new rows' y and weights. A row that a fit would leave out has no weight."""
        if self._recipe is None:
            require(y is not None, "y", y, "given, unless the model has a formula")
            return y, sample_weight
        data = Data(X)
        for name in self._idle_trials:
            self._recipe.table(data, [name])  # An outcome does need them.
        y, gaps = self._recipe.outcome_and_gaps(data, y)
        self._add_unusable_rows(gaps, data)
        design = self._with_named_design(data, {"sample_weight": sample_weight})
        return y, gaps.leave_out(design)["sample_weight"]

    def _new_design(self, X: Any, **design: Any) -> dict[str, Any]:
        """Give the design of new rows, which need no outcome. A row with a gap has no weight."""
        if self._recipe is None:
            return design
        data = Data(X)
        gaps = self._gaps_in_predictors(data)
        if subjects := self._fitted_spec.subjects:
            gaps.add_sources([self._recipe.source(subjects.name)])
        return gaps.leave_out(self._with_named_design(data, design))

    def _refuse_entangled(self, column: Any, across_strata: bool = False) -> None:
        """Refuse to vary a column that enters another, or the strata if those matter too."""
        if self._recipe is None:
            return
        in_strata = dict.fromkeys(self._recipe.in_strata if across_strata else (), "strata()")
        if derived := (in_strata | self._recipe.entangled).get(column):
            raise ValueError(
                f"{column!r} also enters {derived}, which the fit holds as a column of its own, so "
                "a change in one would not reach the other. Read the coefficients in summary(), or "
                f"compare predictions for tables with other values of {column!r}."
            )


def _unfitted_levels(
    table: Any, fitted: dict[str, list[str]], exact: tuple[Any, ...]
) -> dict[str, list[str]]:
    held = {name: map(str, table[name].dropna().unique()) for name in exact if name in fitted}
    unfitted = {name: sorted({*levels} - {*fitted[name]}) for name, levels in held.items()}
    return {name: levels for name, levels in unfitted.items() if levels}


def nan_for_gaps_in(row_shape: Callable[..., tuple[int, ...]]) -> Callable[[F], F]:
    """Have a prediction from a formula give NaN for the rows with a gap, as R does.

    ``row_shape`` gives the shape of one row's prediction, from the model and any options.
    """

    def decorate(method: F) -> F:
        @wraps(method)
        def predict(self: FormulaReader, X: Any, *args: Any, **kwargs: Any) -> Any:
            if self._recipe is None:
                return method(self, X, *args, **kwargs)
            data = Data(X)
            true_values = "exact" in method.__name__
            gaps = self._gaps_in_predictors(data, true_values).rows
            if not gaps.any():
                return method(self, X, *args, **kwargs)
            if gaps.all():
                self._columns_for(X, true_values)  # It refuses a table that lacks a column.
                return np.full((len(data), *row_shape(self, *args, **kwargs)), np.nan)
            result = method(self, data.take(stand_ins_of(~gaps)), *args, **kwargs)
            result = result.astype(float if result.dtype.kind in "iuf" else object)
            result[gaps] = np.nan
            return result

        return cast(F, predict)

    return decorate


def nan_for_gaps(method: F) -> F:
    """Apply ``nan_for_gaps_in`` to a method that gives one value a row."""
    return nan_for_gaps_in(lambda _: ())(method)
