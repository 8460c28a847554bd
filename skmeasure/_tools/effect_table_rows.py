"""The values of each predictor that a table of effects compares."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from .._estimators.description import reference_names
from ..curves import Steps
from ..error_statements import Column
from .refitting import final_step
from .results import (
    is_flag,
    locate,
    predictor_of,
    settings_at,
    stated_predictors,
    true_sd,
    variables_of,
)

_FLAG = (0.0, 1.0)


@dataclass(frozen=True)
class Comparisons:
    """The comparisons that the table makes of one column."""

    name: str
    #: How the tools refer to it; or, if steps hide the raw column, its variable's position.
    key: Any
    variables: frozenset[int]
    reference: Any
    #: The reference in words, for a line of its own. Empty where the effect is a slope.
    heading: str
    #: Each row's name, what it compares in words, and its value.
    rows: list[tuple[str, str, Any]]
    is_raw: bool = True

    def settings(self, model: Any, value: Any) -> dict[int, float]:
        return settings_at(model, self.key, value) if self.is_raw else {self.key: value}


def _rounded(value: float, scale: float) -> float:
    """To the digit below the scale's first."""
    return round(float(value), 1 - int(np.floor(np.log10(abs(scale) or 1)))) + 0.0


def _band(interval: str) -> str:
    low, high = interval[1:-1].split(", ")
    return f"{low} or more" if high == "inf" else f"{low} to under {high}"


def _quantity(fits: tuple[Any, ...], name: str, key: Any, step: Any) -> Comparisons:
    model, last = fits[0], final_step(fits[0])
    variable, terms = locate(model, key), last._fit.builder.terms
    j, sd = variable.position, float(np.mean([true_sd(fit, locate(fit, key)) for fit in fits]))
    mean, ends = (
        variable.to_user(last.variable_means_[j]),
        np.sort(variable.to_user(last.variable_ranges_[:, j])),
    )
    own = partial(Comparisons, name, key, frozenset({j}))
    curve = terms.curves.get(j)
    is_curved = curve is not None or (j, j) in terms.products
    if isinstance(step, list | tuple | np.ndarray) and len(step) > 1:
        values = [float(value) for value in step]
    elif step is None and curve and isinstance(curve.stated, Steps):
        labels = [f"{name}{label[label.rindex('[') :]}" for label in curve.names]
        rows = [
            (label, _band(label.removeprefix(name)), cut)
            for label, cut in zip(labels, curve.jumps, strict=True)
        ]
        return own(ends[0], f"under {curve.jumps[0]:g}", rows)
    elif step is None and is_curved:
        values = [_rounded(np.clip(mean + side * sd, *ends), 5 * sd) for side in (0, -1, 1)]
    else:
        size = sd if step == "sd" else 1.0 if step is None else step
        if not (isinstance(size, Real) and np.isfinite(float(size)) and size):
            raise ValueError(
                f"per for {name!r} must be a number that is not zero, 'sd', or a list of values "
                f"with the reference first; got {step!r}."
            )
        flag = step is None and np.allclose(ends, _FLAG) and is_flag(model, variable)
        start = _rounded(float(mean), 5 * sd) if is_curved else 0.0 if flag else float(mean)
        words = (
            f"per SD ({size:.3g})" if step == "sd" else "1 against 0" if flag else f"per {size:g}"
        )
        if reference := reference_names(last._fit.builder).get(name):
            words += f" of true {reference}"
        return own(start, "", [(name, words + f" from {start:g}" * is_curved, start + float(size))])
    rows = [
        (f"{name}[{value:g}]", f"{value:g}", value)
        for value in dict.fromkeys(values[1:])
        if value != values[0]
    ]
    return own(values[0], f"{values[0]:g}", rows)


def table_predictors(fits: tuple[Any, ...], per: Mapping[Column, Any]) -> list[Comparisons]:
    model, last, found = fits[0], final_step(fits[0]), list[Comparisons]()
    steps = {predictor_of(model, column)[0].name: step for column, step in per.items()}
    for predictor in stated_predictors(model):
        name, step = predictor.name, steps.get(predictor.name)
        if predictor.levels is None:
            # Steps may have dropped, mixed or encoded it. Its outputs then have rows of their own.
            with suppress(*[ValueError] * (step is None)):
                found.append(_quantity(fits, name, name, step))
        elif step is not None:
            raise ValueError(
                f"{name!r} is a category, which has a row for each level. Take it out of per."
            )
        elif variables := variables_of(model, name):
            first, *others = predictor.levels
            rows = [(f"{name}[{level}]", level, level) for level in others]
            found.append(Comparisons(name, name, frozenset(variables), first, first, rows))
    shown = {j for each in found for j in each.variables}
    for j, name in enumerate(last.variable_names_):
        if j not in shown:
            unit = (name, "per 1, as transformed", 1.0)
            found.append(Comparisons(name, j, frozenset({j}), 0.0, "", [unit], is_raw=False))
    return found


def crossed_pairs(last: Any, found: list[Comparisons]) -> Iterator[tuple[Comparisons, Comparisons]]:
    terms = last._fit.builder.terms
    owners = {j: place for place, each in enumerate(found) for j in each.variables}
    places = (
        tuple(dict.fromkeys(owners[terms.parents[f]] for f in term)) for term in terms.products
    )
    return ((found[pair[0]], found[pair[1]]) for pair in dict.fromkeys(places) if len(pair) == 2)
