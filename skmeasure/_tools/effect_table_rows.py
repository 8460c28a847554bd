"""Choose the values of each predictor that a table of effects compares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .._text import listing
from ..curves import Steps
from ..error_statements import Column
from ..report import cell_text
from .bands import Bands
from .effect_table_steps import as_keyed, linear_unit, read_step, rounded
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
    #: For a variable that a pipeline's steps made: the function from a compared value to it.
    to_model: Callable[[float], float] | None = None
    #: If it has bands, its reference and the comparisons' values are weights on the bands' means.
    bands: Bands | None = None
    #: A line for the footer.
    note: str = ""

    def settings(self, fit: Results, value: Any) -> dict[int, float]:
        if self.to_model:
            return dict.fromkeys(self.variables, self.to_model(value))
        return fit.settings(self.name, value)


#: A row of the table compares one predictor with its reference, or two for an interaction.
Row = tuple[tuple[TablePredictor, Comparison], ...]


def row_term(row: Row) -> str:
    """Name a row's term, which for an interaction joins those of its predictors."""
    return ":".join(comparison.term for _, comparison in row)


def table_predictors(
    fits: Sequence[Results], per: Mapping[Column, Any], quantiles: Mapping[Column, Any]
) -> list[TablePredictor]:
    first = fits[0]
    steps = {
        first.owner(column).name: as_keyed(first, column, step) for column, step in per.items()
    }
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
        elif logged := _logged_by_a_step(first, name, step):
            predictors.append(logged)
        elif predictor.levels is None:
            if _reaches_model(first, name, step):
                predictors.append(_numeric_predictor(fits, name, step))
        elif step is not None:
            raise ValueError(
                f"{name!r} is a category, which has a row for each level. Take it out of per."
            )
        elif variables := first.variables_of(name):
            reference, *levels = predictor.levels
            comparisons = [Comparison(f"{name}[{level}]", level, level) for level in levels]
            predictors.append(TablePredictor(name, variables, reference, reference, comparisons))
    shown = {j for predictor in predictors for j in predictor.variables}
    others = (j for j in range(len(first.estimator.variable_names_)) if j not in shown)
    return predictors + [_as_transformed(first.output(j)) for j in others]


def read_labels(
    fit: Results, labels: Mapping[Column, str] | None, predictors: list[TablePredictor]
) -> dict[str, str]:
    """Give every predictor the name to print, which by default is its own."""
    if not isinstance(labels, Mapping | None):
        raise ValueError(
            f"labels is a dict from column to name, such as {{'bmi': 'BMI'}}; got {labels!r}."
        )
    # A pipeline's steps may have made a variable that is no column of the user's.
    outputs = fit.estimator.variable_names_
    stated = {
        str(key) if key in outputs else fit.owner(key).name: cell_text(str(label))
        for key, label in (labels or {}).items()
    }
    names = [predictor.name for predictor in predictors]
    if unused := [name for name in stated if name not in names]:
        raise ValueError(
            f"labels has {listing(unused)}, but the table has no row of that name. Its rows are "
            f"for {listing(names, 40)}."
        )
    return {name: stated.get(name, name) for name in names}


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


def _reaches_model(fit: Results, name: str, step: Any) -> bool:
    """Tell whether a pipeline left a column as one variable. If not, its outputs get the rows."""
    try:
        fit.variable(name)
    except ValueError as error:
        has_steps = fit.model is not fit.estimator
        if has_steps and isinstance(step, str) and "doubling" in step:
            raise ValueError(
                f"The steps make {name!r} something other than its logarithm. Let it pass through "
                f"scalers only, and give that function in curves={{{name!r}: ...}}."
            ) from error
        if step is not None:
            raise
        return False
    return True


def _numeric_predictor(fits: Sequence[Results], name: str, step: Any) -> TablePredictor:
    """``step`` is the predictor's entry in ``per``, or None."""
    variable = fits[0].variable(name)
    sd = float(np.mean([fit.variable(name).true_sd for fit in fits]))
    if _is_list(step):
        return _at_values(name, variable.position, step)
    if step is None and variable.curve and isinstance(variable.curve.stated, Steps):
        return _by_steps(variable)
    is_bent = variable.is_curved and not (variable.is_binary or linear_unit(variable))
    if step is None and is_bent:
        return _about_the_mean(variable, sd)
    start, end, words, note = read_step(fits, variable, step, sd)
    if reference_name := fits[0].reference_names.get(name):
        size, separator, origin = words.partition(" from ")
        words = f"{size} of true {reference_name}{separator}{origin}"
    comparison = Comparison(name, words, end)
    return TablePredictor(name, {variable.position}, start, "", [comparison], note=note)


def _about_the_mean(variable: Variable, sd: float) -> TablePredictor:
    values = np.clip(variable.mean + sd * np.array([0, -1, 1]), *variable.range)
    return _at_values(variable.name, variable.position, [rounded(value, sd) for value in values])


def _logged_by_a_step(fit: Results, name: str, step: Any) -> TablePredictor | None:
    """Compare the raw values of a column, if a pipeline takes its logarithm."""
    found = fit.logged_output(name)
    if found is None:
        return None
    output, intercept, slope = found

    def to_model(value: float) -> float:
        if not value > 0:
            raise ValueError(f"A step takes the logarithm of {name!r}, so give values above zero.")
        return intercept + slope * float(np.log(value))

    if _is_list(step):
        return replace(_at_values(name, output.position, step), to_model=to_model)
    if not (step is None or (isinstance(step, str) and step == "doubling")):
        raise ValueError(
            f"A step takes the logarithm of {name!r}. In per, give it 'doubling', or a list of its "
            f"raw values with the reference first; got {step!r}."
        )
    start = float(np.exp((output.mean - intercept) / slope))
    words = f"per doubling from {start:.3g}" if output.is_curved else "per doubling"
    comparisons = [Comparison(name, words, 2 * start)]
    return TablePredictor(name, {output.position}, start, "", comparisons, to_model)


def _as_transformed(output: Variable) -> TablePredictor:
    if output.curve and not output.is_binary:
        # A curve such as a logarithm need not exist at 0 and 1.
        return replace(_about_the_mean(output, output.sd), to_model=float)
    low, high = output.range.round(12) + 0.0 if output.is_binary else (0.0, 1.0)
    words = f"{high:.3g} against {low:.3g}" if output.is_binary else "per 1"
    comparison = Comparison(output.name, f"{words}, as transformed", high)
    return TablePredictor(output.name, {output.position}, low, "", [comparison], float)


def _is_list(step: Any) -> bool:
    return isinstance(step, list | tuple | np.ndarray) and len(step) > 1


def _at_values(name: str, position: int, values: Any) -> TablePredictor:
    reference, *others = dict.fromkeys(map(float, values))
    comparisons = [Comparison(f"{name}[{value:g}]", f"{value:g}", value) for value in others]
    return TablePredictor(name, {position}, reference, f"{reference:g}", comparisons)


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
