"""Write the parts of a line of advice that several checks share.

A line runs in the user's program. There ``X``, ``y`` and the other arguments of ``fit`` go by those
names, and ``model`` is the estimator, or the pipeline that holds it.
"""

from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer

from .._input.column import Text
from .._input.error_specs import EXACT
from .._input.header import is_position
from .._input.predictor import Predictor
from .._input.resolve import is_keyed, unscaled
from .columns import InputColumn
from .context import CheckContext


def keep_rows(context: CheckContext, mask_code: str) -> str:
    """Write the line that keeps these rows in X and in every other argument of ``fit``."""
    passed = {name: value for name, value in context.fit_arguments.items() if value is not None}
    arrays = [name if hasattr(v, "shape") else f"np.array({name})" for name, v in passed.items()]
    subsets = ", ".join(f"{array}[keep]" for array in ["X", *arrays])
    return f"keep = {mask_code}; {', '.join(['X', *passed])} = {subsets}"


def keep_readings(context: CheckContext, predictor: Predictor) -> str:
    """End a sentence with the line that keeps the rows that have a reading of a predictor."""
    if context.steps:
        return "."
    columns = [column for column in context.columns if column.predictor is predictor]
    readings = columns[: len(predictor.readings)] or [context.first_column(predictor)]
    pattern = "{}.notna()" if readings[0].header.labels else "~np.isnan({})"
    mask_code = " | ".join(pattern.format(column.numeric_code) for column in readings)
    return f":\n    {keep_rows(context, mask_code)}"


def without_columns(context: CheckContext, columns: list[InputColumn]) -> tuple[str, str]:
    """Return the words and the line that take some columns out of the model.

    Where a parameter or a step would miss a column, or find another in its place, the column is
    made constant instead.
    """
    keys = [column.key for column in columns]
    if _can_drop(context, columns):
        has_labels = columns[0].header.labels is not None
        return (
            "drop",
            f"X = X.drop(columns={keys})" if has_labels else f"X = np.delete(X, {keys}, 1)",
        )
    constants = (c.values.levels[0] if isinstance(c.values, Text) else 0 for c in columns)
    line = "; ".join(f"{c.code} = {value!r}" for c, value in zip(columns, constants, strict=True))
    return "blank out", line


def _can_drop(context: CheckContext, columns: list[InputColumn]) -> bool:
    steps = [step for step in context.pipeline_steps if hasattr(step, "get_params")]
    nested = [inner for step in steps for inner in (step, *step.get_params().values())]
    if any(isinstance(step, ColumnTransformer | FunctionTransformer) for step in nested):
        return False
    header = columns[0].header
    dropped = [column.position for column in columns]
    for key in context.mentioned_columns:
        if not is_position(key):
            is_safe = header.find(key) not in dropped
        else:
            counts_from_end = isinstance(key, int) and key < 0
            is_safe = not counts_from_end and header.position(key, "") < min(dropped)
        if not is_safe:
            return False
    return True


def _stated_key(context: CheckContext, predictor: Predictor) -> Any:
    """Return the key or the position under which ``error_variance`` states a predictor's error."""
    stated = unscaled(context.parameters["error_variance"])[0]
    column = context.first_column(predictor)
    if not is_keyed(stated):
        return column.position
    for key in stated.keys():  # noqa: SIM118, as a pandas Series iterates over its values.
        is_column = is_position(key) or column.header.find(key) is not None
        if key == predictor.name or (
            is_column and column.header.position(key, "") == column.position
        ):
            return key
    return context.key(predictor)


def stated_error(context: CheckContext, predictor: Predictor) -> str:
    """Write the expression for the user's statement of a predictor's error."""
    code = f"{context.model_code}.error_variance"
    stated = unscaled(context.parameters["error_variance"])[0]
    has_entries = is_keyed(stated) or hasattr(stated, "__len__")
    return f"{code}[{_stated_key(context, predictor)!r}]" if has_entries else code


def external_sample(context: CheckContext, predictor: Predictor) -> str:
    """Write the statement that binds ``stated`` to the sub-study that holds a predictor's data."""
    recording = predictor.recording
    unwrapping = ".error" * sum([recording.is_multiplicative, recording.is_censored])
    return f"stated = {stated_error(context, predictor)}{unwrapping}"


def with_recording(predictor: Predictor, statement: str) -> str:
    """Write a new statement of an error inside any wrappers that the user's has."""
    recording = predictor.recording
    if recording.is_multiplicative:
        statement = f"skmeasure.Multiplicative({statement})"
    if recording.is_censored:
        limits = f"below={recording.below!r}, above={recording.above!r}"
        statement = f"skmeasure.Censored({statement}, {limits})"
    return statement


def error_variance(context: CheckContext, replacements: list[tuple[Predictor, str]]) -> str:
    """Write the user's ``error_variance`` as a dict, with new statements for some predictors."""
    code = f"{context.model_code}.error_variance"
    stated = unscaled(context.parameters["error_variance"])[0]
    if is_keyed(stated):
        if not replacements:
            return code
        entries = [f"**{code}"] if len(stated) > len(replacements) else []
        entries += [f"{_stated_key(context, p)!r}: {new}" for p, new in replacements]
    else:
        # A list, or one statement for all the columns.
        with_error = [p for p in context.spec.predictors if p.error != EXACT]
        statements = [(p, stated_error(context, p)) for p in with_error] + replacements
        by_key = {context.first_column(p).key: statement for p, statement in statements}
        entries = [f"{key!r}: {statement}" for key, statement in by_key.items()]
    return f"{{{', '.join(entries)}}}"
