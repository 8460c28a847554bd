"""Checks of what comes beside X: is it paired with the right rows, and which class is the event?"""

from typing import Any

import narwhals as nw
import numpy as np

from .._data.table import declared_categories
from .case import Case, Finding


def alignment(case: Case) -> Finding | None:
    for name, values in case.beside.items():
        labelled = nw.dependencies.is_pandas_series(values) or nw.dependencies.is_pandas_dataframe(
            values
        )
        if labelled and (count := _misplaced(case.table.index, values.index)):
            saw = (
                f"{name} has X's index labels in another order: {count:,} rows differ, and rows "
                "are paired by position."
            )
            if values.index.is_unique:
                return Finding(saw, "To pair them by label", f"{name} = {name}.loc[X.index]")
            return Finding(
                f"{saw} The labels repeat, so they cannot pair them.",
                "Take both from one table, before it is sorted",
                f"X, {name} = table[X.columns], table[{getattr(values, 'name', None) or name!r}]",
            )
    return None


def _misplaced(ours: Any, theirs: Any) -> int:
    if ours is None or len(ours) != len(theirs) or ours.equals(theirs):
        return 0
    ours, theirs = ours.to_flat_index(), theirs.to_flat_index()
    shared = ours[ours.isin(theirs)], theirs[theirs.isin(ours)]
    if len(shared[0]) != len(shared[1]) or shared[0].equals(shared[1]):
        return 0
    # Folds of misaligned tables share most of their labels. So does any index with a reset one.
    reset = any(index.tolist() == list(range(len(index))) for index in (ours, theirs))
    enough = len(ours) if reset else len(ours) / 2
    return int((ours != theirs).sum()) if len(shared[0]) >= enough else 0


def event(case: Case) -> Finding | None:
    y = case.beside["y"]
    if hasattr(y, "categories"):
        declared = list(y.categories)
    else:
        if hasattr(y, "dictionary"):
            y = nw.dependencies.get_pyarrow().chunked_array([y])
        series = nw.from_native(y, allow_series=True, pass_through=True)
        series = next(series.iter_columns()) if isinstance(series, nw.DataFrame) else series
        declared = declared_categories(series)[0] if isinstance(series, nw.Series) else []
    if not declared:
        return None
    outcome = case.study.outcome
    classes = np.asarray(outcome.classes).tolist()
    if [level for level in declared if level in classes] != classes[::-1]:
        return None
    return Finding(
        f"y declares {classes[0]!r} ({np.sum(~outcome.y):,} rows) as its later class, but the "
        f"event is the class that sorts last, {classes[1]!r}. Every sign depends on which.",
        "Say which is the event",
        f"y = y == {classes[0]!r}",
    )
