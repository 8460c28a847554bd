"""Pieces of error messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ._numerics.batched import Array

_NEGATIVE = re.compile(
    r"controls?|ctrl|referent|never|normal|none|healthy|neg(ative)?|absent|false"
    r"|no[nt]?([-_ ].*)?|non.+|un(exposed|treated|vaccinated|infected|affected)",
    re.IGNORECASE,
)
_WEIGHTS = ContextVar[Array | None]("weights", default=None)


def listing(names: Iterable[Any], most: int = 8) -> str:
    """Quoted names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def level_key(level: Any) -> str:
    """One spelling for a level, so that 1, 1.0, "1" and True are the same."""
    text = str(level)
    try:
        return f"{float({'True': '1', 'False': '0'}.get(text, text)) + 0:.15g}"
    except ValueError:
        return text


def reads_backwards(first: str, second: str) -> bool:
    """Whether the later of two labels is the negative one, as with "case" and "control"."""
    return bool(_NEGATIVE.fullmatch(second) and not _NEGATIVE.fullmatch(first))


def either(names: Sequence[str]) -> str:
    """Alternatives for a message: a, b or c."""
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@contextmanager
def without_stand_ins(weights: Array) -> Iterator[None]:
    """Rows without weight hold copies of the first that has some. Refusals leave those out."""
    token = _WEIGHTS.set(weights)
    try:
        yield
    finally:
        _WEIGHTS.reset(token)


def or_no_weight() -> str:
    """The other way to leave rows out, where the call takes weights."""
    return ", or give them a weight of 0" * (_WEIGHTS.get() is not None)


def one_a_row(values: Array, n_rows: int, name: str) -> Array:
    if values.shape != (n_rows,):
        raise ValueError(
            f"X has {n_rows} rows, but {name} has shape {values.shape}. Give one value a row."
        )
    return values


def refuse_rows(bad: Array, problem: str, remedy: str) -> None:
    """Raise, counting the bad rows and naming the first, if there are any."""
    if bad.any():
        if (weights := _WEIGHTS.get()) is not None and len(weights) == len(bad):
            used = weights > 0
            bad = bad & used if bad[used.argmax()] and bad[~used].all() else bad
        count = int(bad.sum())
        raise ValueError(
            f"{problem} in {count} row{'s' * (count > 1)} (the first is row {bad.argmax()}, "
            f"counting from 0). {remedy}"
        )
