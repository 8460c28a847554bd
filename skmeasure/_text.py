"""Helpers for the words of messages, and for refusals that count rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ._numerics.batched import Array
from ._refusal import Refusal

#: Labels that name the absence of an event or an exposure.
_NEGATIVE = re.compile(
    r"controls?|ctrl|referent|never|normal|none|healthy|neg(ative)?|absent|false"
    r"|no[nt]?([-_ ].*)?|non.+|un(exposed|treated|vaccinated|infected|affected)",
    re.IGNORECASE,
)
_WEIGHTS = ContextVar[Array | None]("weights", default=None)


def listing(names: Iterable[Any], most: int = 8) -> str:
    """Quote the first few names, and count the rest."""
    quoted = [repr(name.item() if isinstance(name, np.generic) else name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def level_key(level: Any) -> str:
    """Spell a level of a category, so that 1, 1.0, "1" and True are the same."""
    text = str(level)
    try:
        return f"{float({'True': '1', 'False': '0'}.get(text, text)) + 0:.15g}"
    except ValueError:
        return text


def reads_backwards(first: str, second: str) -> bool:
    """Whether the later of two labels is the negative one, as with "case" and "control"."""
    return bool(_NEGATIVE.fullmatch(second) and not _NEGATIVE.fullmatch(first))


def either(names: Sequence[str]) -> str:
    """Join alternatives as "a, b or c"."""
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@contextmanager
def without_stand_ins(weights: Array) -> Iterator[None]:
    """Within this, ``refuse_rows`` does not count the rows without weight.

    Those hold copies of the first row with weight, and so would repeat any fault of that row.
    """
    token = _WEIGHTS.set(weights)
    try:
        yield
    finally:
        _WEIGHTS.reset(token)


def or_no_weight() -> str:
    """Offer zero weights in a remedy, if the running call takes weights."""
    return "" if _WEIGHTS.get() is None else ", or give them a weight of 0"


def one_a_row(values: Array, n_rows: int, name: str) -> Array:
    """Return the values, or refuse them unless there is one for each row of X."""
    if values.shape != (n_rows,):
        raise ValueError(
            f"X has {n_rows} rows, but {name} has shape {values.shape}. Give one value a row."
        )
    return values


def refuse_rows(bad: Array, problem: str, remedy: str, of_method: bool = False) -> None:
    """Raise, counting the bad rows and naming the first, if there are any.

    ``of_method`` says that another method may take such rows.
    """
    if not bad.any():
        return
    weights = _WEIGHTS.get()
    if weights is not None and len(weights) == len(bad):
        used = weights > 0
        repeats_first_row = bad[used.argmax()] and bad[~used].all()
        bad = bad & used if repeats_first_row else bad
    count = "1 row" if bad.sum() == 1 else f"{bad.sum()} rows"
    facts = f"{problem} in {count} (the first is row {bad.argmax()}, counting from 0)."
    raise Refusal(facts, remedy) if of_method else ValueError(f"{facts} {remedy}")
