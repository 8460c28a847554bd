"""Match a formula to a table: the columns of X, the outcome, and the estimator's parameters."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._input.column import as_array, columns_of, is_missing
from .._input.resolve import SpecialColumns
from .._numerics.batched import Array
from .._text import level_key, listing
from ..misclassified import Misclassified
from .columns import Data, Source
from .errors import StatedErrors
from .expression import Expression, product
from .gaps import Gaps
from .outcome_name import EVENT, OutcomeName
from .parsing import Parsed, parse
from .terms import TermReader, category
from .written_terms import WrittenTerms

if TYPE_CHECKING:
    import pandas as pd

_ROLES = ("offset", "strata")


@dataclass(frozen=True)
class Recipe:
    """How to get X and y from a table. It holds nothing that was learned from the rows."""

    parsed: Parsed
    #: By name, the columns of X, the predictors' first.
    sources: dict[Any, Source]
    #: The columns of y.
    outcomes: dict[str, Source]
    #: The columns of X in which a gap leaves its row out.
    exact: tuple[Any, ...]
    #: For each predictor with an error, the columns that hold a value of it.
    readings: dict[str, tuple[Any, ...]]
    #: The parameters that the formula stands for. "groups" is that of ``strata()``.
    parameters: dict[str, Any]
    #: For each predictor that also enters a derived one or an offset, the name of that.
    entangled: dict[str, str]
    #: The columns that the strata are made of.
    in_strata: tuple[str, ...]
    written: WrittenTerms

    def table(
        self, data: Data, names: Iterable[Any], optional: Collection[Any] = ()
    ) -> "pd.DataFrame":
        """Build these columns of X, without any optional one that the table cannot give."""
        sources = {name: self.source(name) for name in names}
        return data.frame(
            {
                name: source.values(data)
                for name, source in sources.items()
                if name not in optional or source.is_in(data)
            }
        )

    def source(self, name: Any) -> Source:
        return self.sources.get(name) or Source(Expression.column(name))

    def outcome_and_gaps(self, data: Data, y: Any) -> tuple[Any, Gaps]:
        """Give the y to fit, and the gaps in it and in the exact columns."""
        gaps = Gaps(data)
        if self._is_another_outcome(data, y):
            gaps.add_argument("y", y)
        else:
            values = {name: source.values(data) for name, source in self.outcomes.items()}
            y = data.frame(values) if len(values) > 1 else values["y"]
            gaps.add_sources(self.outcomes.values())
        gaps.add_sources(map(self.source, self.exact))
        return y, gaps

    def outcome_name(self, data: Data, y: Any) -> OutcomeName:
        return OutcomeName(None if self._is_another_outcome(data, y) else self.parsed.outcome)

    def unread(self, data: Data, true_values: bool = False) -> dict[str, Array]:
        """Mark the rows with no reading of each predictor. True values may go by its name."""
        unread = {}
        for name, columns in self.readings.items():
            held = [c for c in ([*columns, name] if true_values else columns) if c in data]
            if held and (rows := np.all([data[c].isna() for c in held], axis=0)).any():
                unread[name] = rows
        return unread

    def _is_another_outcome(self, data: Data, y: Any) -> bool:
        """Whether a y that was passed takes the place of the left side's plain columns."""
        if y is None:
            return False
        sources = self.outcomes.values()
        if all(source.is_in(data) for source in sources):
            known = [source.values(data) for source in sources]
            known += [data[name] for source in sources for name in source.columns]
            columns = [as_array(column) for column in columns_of(y, "y")]
            if all(any(_same(column, as_array(each)) for each in known) for column in columns):
                return False
        if all(source.expression.is_column for source in sources):
            return True
        raise ValueError(
            f"y is neither {self.parsed.outcome.text} nor a column of the table that it is "
            "computed from, so its scale is not clear. Leave y out, and put the outcome in "
            "the table."
        )

    def refuse_absent_levels(self, X: "pd.DataFrame", complete: Array) -> None:
        """Refuse a stated level that no row has, as another would silently be the reference."""
        for name, source in self.sources.items():
            held = X[name][complete].dropna().unique().tolist() if source.first_levels else []
            keys = set(map(level_key, held))
            if absent := [level for level in source.first_levels if level_key(level) not in keys]:
                raise ValueError(
                    f"The formula gives {name!r} the level {listing(absent)}, which no complete "
                    f"row has. Use one of {listing(sorted(held), 20)}."
                )


def _same(first: Array, second: Array) -> bool:
    known = ~is_missing(second)
    has_same_gaps = np.array_equal(is_missing(first), ~known)
    return has_same_gaps and np.array_equal(first[known], second[known])


def read_recipe(
    formula: str, data: Data, error_variance: Any, special: SpecialColumns, design: list[Any]
) -> Recipe:
    """``special`` and ``design`` name the columns that other parameters give a role."""
    errors = StatedErrors(error_variance, data)
    bars = special.outcome_bars
    # The covariances of y's error are keyed by predictors, which keep their role.
    reserved = (
        replace(special, outcome_error=None).references + bars.columns
        if bars
        else special.references
    )
    reserved += [column for error in errors.named.values() for column in error.limits]

    def other_columns(taken: set[str]) -> list[str]:
        owners = {c: name for name, error in errors.named.items() for c in error.columns[:1]}
        taken = {*taken, *reserved, *design}
        taken.update(c for error in errors.named.values() for c in error.columns[1:])
        names = list(dict.fromkeys(owners.get(c, c) for c in data.labels if c not in taken))
        if unnamed := [name for name in names if not isinstance(name, str)]:
            raise ValueError(f"The formula's . needs text names. Rename {listing(unnamed)}.")
        return names

    parsed = parse(formula, other_columns)
    if special.has_intercept and not parsed.has_intercept:
        raise ValueError(
            "The formula drops the intercept, which every correction needs. Leave out the - 1 or "
            "the 0. With a category, that is the same model, with a reference level."
        )
    outcomes, roles = _left_side(parsed.outcome)
    roles |= _right_roles(parsed)
    terms = [term for term in parsed.terms if term[0].function not in _ROLES]
    reader = TermReader(data, errors)
    reader.refuse_unknown_names(parsed.factors)
    reader.read(terms)
    _refuse_misused_columns(parsed, reader, roles, reserved)
    is_transformed = not all(source.expression.is_column for source in outcomes.values())
    if is_transformed and not isinstance(special.outcome_error, Misclassified | None):
        raise ValueError(
            f"outcome_error would not follow {parsed.outcome.text}. Compute that in the table, and "
            "state the error on its scale."
        )

    sources = dict[Any, Source]()
    exact = []
    readings = {}
    for name, source in reader.sources.items():
        if source.columns != [name] or errors[name].is_exact:
            exact.append(name)
            sources[name] = source
        else:
            readings[name] = errors[name].readings
            sources |= {
                c: replace(source, expression=Expression.column(c)) for c in errors[name].columns
            }
    sources |= {name: Source(Expression.column(name)) for name in reserved}
    exact += replace(special, outcome_error=None, probability=None).references
    parameters: dict[str, Any] = {
        "quadratic": reader.quadratic or False,
        "interactions": reader.interactions or None,
        "curves": reader.curves or None,
    }
    for role, expression in roles.items():
        # A column of X has one role, so one that has two is copied under another name.
        name = expression.text
        while name in sources:
            name = f"{role}({name})"
        sources[name] = Source(expression)
        parameters[role] = name
        exact.append(name)
    if not sources:
        # A table needs a column, even for an intercept alone.
        sources["1"] = Source(Expression("constant", value=1))
        parameters["auxiliary"] = ["1"]
    entangled = {
        column: name
        for name, source in reader.sources.items()
        for column in source.columns
        if column != name and column in reader.sources
    }
    if offset := roles.get("offset"):
        entangled |= {c: f"offset({offset.text})" for c in offset.columns if c in reader.sources}
    in_strata = tuple(roles["groups"].columns) if "groups" in roles else ()
    return Recipe(
        parsed,
        sources,
        outcomes,
        tuple(exact),
        readings,
        parameters,
        entangled,
        in_strata,
        reader.written,
    )


def _left_side(outcome: Expression) -> tuple[dict[str, Source], dict[str, Expression]]:
    """Give the columns of y, and any column of X that the left side holds."""
    roles = dict[str, Expression]()
    if outcome.function == "Surv":
        has_entry = len(outcome.arguments) + len(outcome.keywords) > 2
        names = ("time", "time2", "event") if has_entry else ("time", "event")
        arguments = outcome.bind(*names, required=len(names))
        if has_entry:
            roles["entry"] = arguments["time"]
        time, event = arguments[names[-2]], arguments["event"]
        # A check reads the name of the event's column, which says nothing of "1 - censored".
        name = event.text if event.is_column and event != time else EVENT
        return {time.text: Source(time), name: Source(event)}, roles
    if outcome.function == "cbind":
        arguments = outcome.bind("successes", "failures", required=2)
        successes, failures = arguments["successes"], arguments["failures"]
        is_rest = failures.function == "subtract" and failures.arguments[1] == successes
        total = Expression("add", (successes, failures), text=f"{successes.text} + {failures.text}")
        return {"y": Source(successes)}, {"trials": failures.arguments[0] if is_rest else total}
    if outcome.function in ("C", "relevel"):
        source = category(outcome)
        if source.first_levels:
            raise ValueError(
                f"{outcome.text} cannot order the outcome, whose reference is the label that sorts "
                "first. Rename the classes. For grades, make it an ordered categorical column."
            )
        outcome = source.expression
    if outcome.function == "add" and not outcome.text.startswith("I("):
        raise ValueError(
            f"The outcome {outcome.text} is a sum in R, but two columns in statsmodels. Write "
            f"I({outcome.text}), or cbind(successes, failures)."
        )
    if not outcome.columns:
        raise ValueError(f"The outcome {outcome.text} holds no column. Name one, without quotes.")
    return {"y": Source(outcome)}, roles


def _right_roles(parsed: Parsed) -> dict[str, Expression]:
    """Give the sum of the offsets, and the groups that the strata make together."""
    for term in parsed.terms:
        if len(term) > 1 and any(factor.function in _ROLES for factor in term):
            raise ValueError(
                f"{product(term).text} crosses an offset or strata. Give that a term of its own. "
                "For a slope in each stratum, add x * C(group) beside strata(group)."
            )
    factors = [term[0] for term in parsed.terms]
    for factor in parsed.factors:
        if factor.function == "offset" and factor not in factors:
            raise ValueError(f"{factor.text} cannot be subtracted. Put the minus sign within it.")
    offsets = [factor.bind("x")["x"] for factor in factors if factor.function == "offset"]
    strata = [factor for factor in factors if factor.function == "strata"]
    for factor in strata:
        if factor.keywords or not factor.arguments:
            raise ValueError(f"{factor.text} takes only columns, as in strata(centre, sex).")
    groups = tuple(argument for factor in strata for argument in factor.arguments)
    roles = dict[str, Expression]()
    for offset in offsets:
        if earlier := roles.get("offset"):
            offset = Expression("add", (earlier, offset), text=f"{earlier.text} + {offset.text}")
        roles["offset"] = offset
    if groups:
        text = f"strata({', '.join(group.text for group in groups)})"
        roles["groups"] = groups[0] if len(groups) == 1 else Expression("strata", groups, text=text)
    for expression in (*offsets, *groups):
        if not expression.columns:
            raise ValueError(f"The offset or stratum {expression.text} holds no column. Name one.")
    return roles


def _refuse_misused_columns(
    parsed: Parsed, reader: TermReader, roles: Mapping[str, Expression], reserved: list[Any]
) -> None:
    """Refuse a column whose place in the formula is at odds with the other parameters."""
    errors = reader.errors
    for source in reader.sources.values():
        for column in source.columns:
            if (owner := errors.owner(column)) is not None and owner != column:
                raise ValueError(
                    f"The formula uses {column!r}, which error_variance makes a measurement of "
                    f"{owner!r}. Write {owner} in its place, which stands for the true value."
                )
    for expression in (parsed.outcome, *roles.values()):
        for column in expression.columns:
            owner = column if column in errors.named else errors.owner(column)
            if owner is not None and not errors[owner].is_exact:
                subject = f"{expression.text} holds {column!r}, which"
                if expression.is_column:
                    subject = repr(column)
                raise ValueError(
                    f"{subject} has an error that cannot be corrected in an outcome, an offset or "
                    "strata. Make it a term. The error of an outcome goes in outcome_error."
                )
    if unused := [name for name in errors.named if name not in reader.sources]:
        raise ValueError(
            f"error_variance names {listing(unused)}, which is not a predictor of the formula. Add "
            f"it there, or leave it out. The predictors are {listing(reader.sources, 40)}."
        )
    of_errors = [c for error in errors.named.values() for c in error.columns[len(error.readings) :]]
    if both := [name for name in reader.sources if name in (*reserved, *of_errors)]:
        raise ValueError(
            f"{listing(both)} is a term of the formula, and another parameter gives it a role "
            "without a coefficient. For both, copy the column under another name."
        )
    if (parsed.outcome,) in parsed.terms:
        raise ValueError(f"{parsed.outcome.text} is on both sides of the formula. Drop the term.")
