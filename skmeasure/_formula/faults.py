"""Find what in a formula's own terms is wrong, where a fit would only see a faulty X or y."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .._input.classes import MAX_CLASSES
from .._input.column import Text
from .._numerics.batched import Array
from .._text import listing, reads_backwards
from ..report import cell_text
from .columns import Data, Source
from .expression import Expression, spelled
from .recipe import Recipe

_LOGARITHMS = ("log", "log2", "log10")
_NOT_NUMBERS = ("constant", "C", "relevel", "spline", "steps", "strata")


def refuse_unordered_grades(y: Any, name: str) -> None:
    """Refuse text grades whose order would be the alphabet's, as nothing shows it to be meant."""
    if getattr(getattr(y, "dtype", None), "kind", "") not in ("O", "U", "T"):
        return
    declared = list(y.cat.categories) if hasattr(y, "cat") else []
    grades = sorted({grade for grade in y if isinstance(grade, str)})
    is_chosen = [level for level in declared if level in grades] not in ([], grades)
    if len(grades) > 2 and not (is_chosen or getattr(y.dtype, "ordered", False)):
        raise ValueError(
            f"The grades of {name} are text without an order, and every sign depends on that. "
            "Declare it, after arranging this list from the lowest to the highest:\n"
            f"    data[{name!r}] = pd.Categorical(data[{name!r}], {grades!r}, ordered=True)"
        )


def find_fault(
    recipe: Recipe, data: Data, used: Array, parameters: Mapping[str, Any]
) -> str | None:
    """Describe a fault in the rows that are used. ``parameters`` are the estimator's."""
    takes_classes = "family" not in parameters and "entry" not in parameters
    is_binomial = takes_classes or parameters.get("family") == "binomial"
    # A column that cannot even be read has a refusal of its own.
    with suppress(ValueError, TypeError):
        fault = None if takes_classes else _text_outcome(recipe, data)
        if not fault and is_binomial and parameters.get("outcome_error") is None:
            fault = _proportion(recipe.parsed.outcome, data, used)
        return fault or next(_infinite_terms(recipe, data, used), None)
    return None


def _text_outcome(recipe: Recipe, data: Data) -> str | None:
    left = recipe.parsed.outcome
    *times, last = (source.expression for source in recipe.outcomes.values())
    column = data.read(last.value) if last.is_column and left.function != "cbind" else None
    if not isinstance(column, Text) or not 1 < len(column.words) <= MAX_CLASSES:
        return None
    holds = f"{last.value!r} holds text: {listing(column.levels)}"
    if not times:
        return (
            f"The outcome {holds}. For classes, pass family='binomial', 'multinomial' or 'ordinal'."
        )
    first, event = column.levels[0], column.levels[-1]
    comparison = f"{spelled(last.value)} == {first if reads_backwards(first, event) else event!r}"
    return f"The event {holds}. In Surv(), compare it with the event's label, as in {comparison}."


def _proportion(left: Expression, data: Data, used: Array) -> str | None:
    if left.function != "divide" or not all(part.is_column for part in left.arguments):
        return None
    if not (Source(left).values(data)[used] % 1 > 0).any():
        return None
    successes, trials = (spelled(part.value) for part in left.arguments)
    return (
        f"{left.text} is a proportion, and a binomial outcome needs its counts. Write "
        f"cbind({successes}, {trials} - {successes})."
    )


def _infinite_terms(recipe: Recipe, data: Data, used: Array) -> Iterator[str]:
    """Describe each function of exact columns that has no finite value in some complete row."""
    factors = [factor for effects in recipe.written.effects.values() for factor in effects]
    sources = [*recipe.outcomes.values(), *recipe.sources.values()]
    for expression in dict.fromkeys([*(source.expression for source in sources), *factors]):
        is_exact = not any(name in recipe.readings for name in expression.columns)
        if not is_exact or expression.is_column or expression.function in _NOT_NUMBERS:
            continue
        rows = used & ~np.isfinite(Source(expression).values(data).to_numpy())
        if not rows.any():
            continue
        first = int(rows.argmax())
        cells = {name: cell_text(data[name].iloc[first]) for name in expression.columns}
        values = ", ".join(f"{name} = {cell}" for name, cell in cells.items())
        count = "1 row" if rows.sum() == 1 else f"{rows.sum():,} rows"
        advice = "Write a function that those rows can take, or drop them"
        inner = expression.arguments[0]
        if expression.function in _LOGARITHMS and inner.is_column:
            is_zero = (data[inner.value][rows] == 0).all()
            is_offset = recipe.sources.get(recipe.parameters.get("offset")) == Source(expression)
            if is_zero and not is_offset:
                advice = f"Write {expression.function}({spelled(inner.value)} + 1), or drop them"
        yield f"{expression.text} is not finite in {count}, as where {values}. {advice}."
