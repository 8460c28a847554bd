"""Choose the values of each predictor that a table of effects compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..curves import Steps
from ..error_statements import Column
from .bands import Bands
from .results import Results
from .variable import Variable


class Comparison(NamedTuple):
    """One value or level of a predictor, to compare with its reference."""

    #: The name of the table's row, such as "sbp[140]".
    term: str
    #: What it compares, such as "140" or "per 10".
    words: str
    value: Any


@dataclass(frozen=True)
class TablePredictor:
    """A predictor with the comparisons that the table makes of it."""

    name: str
    #: The positions of the model's variables that it determines.
    variables: set[int]
    reference: Any
    #: The reference in words, for a line of its own. It is empty where the effect is a slope.
    heading: str
    comparisons: list[Comparison]
    #: Whether it is a variable that a pipeline's steps made, and no column of the user's.
    is_transformed: bool = False
    #: If it has bands, its reference and the comparisons' values are weights on the bands' means.
    bands: Bands | None = None

    def settings(self, fit: Results, value: Any) -> dict[int, float]:
        if self.is_transformed:
            return dict.fromkeys(self.variables, value)
        return fit.settings(self.name, value)


#: A row of the table compares one predictor with its reference, or two for an interaction.
Row = tuple[tuple[TablePredictor, Comparison], ...]


def table_predictors(
    fits: Sequence[Results], per: Mapping[Column, Any], quantiles: Mapping[Column, Any]
) -> list[TablePredictor]:
    first = fits[0]
    steps = {first.predictor(column).name: step for column, step in per.items()}
    banded = {first.predictor(column).name: stated for column, stated in quantiles.items()}
    predictors = []
    for predictor in first.predictors:
        name = predictor.name
        step = steps.get(name)
        if name in banded:
            if predictor.levels is not None:
                raise ValueError(
                    f"{name!r} is a category, which has a row for each level. Take it out of "
                    "quantiles."
                )
            if step is not None:
                raise ValueError(f"{name!r} is in both per and quantiles. Make a table for each.")
            predictors.append(_by_quantiles(fits, name, banded[name]))
        elif predictor.levels is None:
            try:
                predictors.append(_numeric_predictor(fits, name, step))
            except ValueError:
                # A pipeline dropped, mixed or encoded it. Its outputs get their rows below.
                if step is not None:
                    raise
        elif step is not None:
            raise ValueError(
                f"{name!r} is a category, which has a row for each level. Take it out of per."
            )
        elif variables := first.variables_of(name):
            reference, *levels = predictor.levels
            comparisons = [Comparison(f"{name}[{level}]", level, level) for level in levels]
            predictors.append(TablePredictor(name, variables, reference, reference, comparisons))
    shown = {j for predictor in predictors for j in predictor.variables}
    for j, name in enumerate(first.estimator.variable_names_):
        if j not in shown:
            unit = Comparison(name, "per 1, as transformed", 1.0)
            predictors.append(TablePredictor(name, {j}, 0.0, "", [unit], is_transformed=True))
    return predictors


def interacting_pairs(
    fit: Results, predictors: list[TablePredictor]
) -> list[tuple[TablePredictor, TablePredictor]]:
    owners = {j: k for k, predictor in enumerate(predictors) for j in predictor.variables}
    owners_by_term = [
        tuple(dict.fromkeys(owners[fit.terms.parents[feature]] for feature in term))
        for term in fit.terms.products
    ]
    pairs = [pair for pair in dict.fromkeys(owners_by_term) if len(pair) == 2]
    return [(predictors[first], predictors[second]) for first, second in pairs]


def table_rows(
    predictors: list[TablePredictor], pairs: list[tuple[TablePredictor, TablePredictor]]
) -> list[Row]:
    return [
        tuple(zip(group, comparisons, strict=True))
        for group in [*((predictor,) for predictor in predictors), *pairs]
        for comparisons in product(*(predictor.comparisons for predictor in group))
    ]


def _numeric_predictor(fits: Sequence[Results], name: str, step: Any) -> TablePredictor:
    """``step`` is the predictor's entry in ``per``, or None."""
    variable = fits[0].variable(name)
    sd = float(np.mean([fit.variable(name).true_sd for fit in fits]))
    is_curved = variable.curve is not None or variable.has_square
    if isinstance(step, list | tuple | np.ndarray) and len(step) > 1:
        return _at_values(variable, [float(value) for value in step])
    if step is None and variable.curve and isinstance(variable.curve.stated, Steps):
        return _by_steps(variable)
    if step is None and is_curved:
        values = np.clip(variable.mean + sd * np.array([0, -1, 1]), *variable.range)
        return _at_values(variable, [_rounded(value, sd) for value in values])
    size = sd if step == "sd" else step
    if size is None:
        size = 1.0
    if not (isinstance(size, Real) and np.isfinite(float(size)) and size):
        raise ValueError(
            f"per for {name!r} must be a number that is not zero, 'sd', or a list of values "
            f"with the reference first; got {step!r}."
        )
    start = variable.mean
    words = f"per SD ({size:.3g})" if step == "sd" else f"per {size:g}"
    if step is None and np.allclose(variable.range, (0, 1)) and variable.is_binary:
        start = 0.0
        words = "1 against 0"
    if reference_name := fits[0].reference_names.get(name):
        words += f" of true {reference_name}"
    if is_curved:
        start = _rounded(start, sd)
        words += f" from {start:g}"
    comparison = Comparison(name, words, start + float(size))
    return TablePredictor(name, {variable.position}, start, "", [comparison])


def _at_values(variable: Variable, values: list[float]) -> TablePredictor:
    reference, *others = dict.fromkeys(values)
    name = variable.name
    comparisons = [Comparison(f"{name}[{value:g}]", f"{value:g}", value) for value in others]
    return TablePredictor(name, {variable.position}, reference, f"{reference:g}", comparisons)


def _by_quantiles(fits: Sequence[Results], name: str, stated: Any) -> TablePredictor:
    """Compare the mean of η in each band of the true distribution with that in the lowest."""
    bands = Bands.of(fits, name, stated)
    weights = np.eye(len(bands))
    comparisons = [
        Comparison(f"{name}[Q{k + 1}]", bands.labels[k], weights[k]) for k in range(1, len(bands))
    ]
    variables = {fits[0].variable(name).position}
    return TablePredictor(name, variables, weights[0], bands.labels[0], comparisons, bands=bands)


def _by_steps(variable: Variable) -> TablePredictor:
    """Compare each band of a ``Steps`` curve with the lowest."""
    cuts = variable.curve.jumps
    comparisons = []
    for term, cut in zip(variable.curve.names, cuts, strict=True):
        interval = term[term.rindex("[") :]  # Such as "[25, 30)".
        low, high = interval[1:-1].split(", ")
        words = f"{low} or more" if high == "inf" else f"{low} to under {high}"
        comparisons.append(Comparison(variable.name + interval, words, cut))
    heading = f"under {cuts[0]:g}"
    return TablePredictor(
        variable.name, {variable.position}, variable.range[0], heading, comparisons
    )


def _rounded(value: float, sd: float) -> float:
    """Round at the second significant digit of five SDs. Adding zero turns −0 into 0."""
    first_digit = int(np.floor(np.log10(5 * sd))) if sd else 0
    return round(float(value), 1 - first_digit) + 0.0
