"""Show the progress of a fit on one line. Reports are ignored outside ``shown(True)``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_LINE: ContextVar[tqdm | None] = ContextVar("progress", default=None)


@contextmanager
def shown(verbose: bool) -> Iterator[None]:
    line = None
    if verbose:
        line = tqdm(desc="Reading", bar_format="[{elapsed}] {desc}{postfix}", miniters=1)
    token = _LINE.set(line)
    try:
        yield
        report("Done")
    finally:
        _LINE.reset(token)
        if line is not None:
            line.close()


def report(stage: str, detail: str = "") -> None:
    """Show a new stage at once, and refresh its detail a few times a second."""
    if (line := _LINE.get()) is not None:
        line.set_postfix_str(detail, refresh=False)
        line.set_description_str(stage, refresh=stage != line.desc)
        line.update()


def counted(stage: str, items: Sequence[T], unit: str) -> Iterator[T]:
    for j, item in enumerate(items, 1):
        report(stage, f"{unit} {j:,} of {len(items):,}")
        yield item
