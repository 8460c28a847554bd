"""Match the squares, products and curves that the user asked for to the predictors."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ..curves import Spline, Steps
from .curves import Curve
from .header import Header
from .predictor import Predictor, find_predictor


class InteractionFactor(NamedTuple):
    """One side of an interaction: a predictor's position, and 2 for its square or else 1."""

    predictor: int
    power: int = 1


Interaction = tuple[InteractionFactor, InteractionFactor]


@dataclass(frozen=True)
class Formula:
    """The terms beyond one for each variable. Predictors go by their positions."""

    #: The squared predictors, or True for every variable with more than two values and no curve.
    squares: tuple[int, ...] | bool = ()
    interactions: tuple[Interaction, ...] = ()
    curves: dict[int, Curve] = field(default_factory=dict)

    @property
    def predictors(self) -> set[int]:
        """The predictors that it names."""
        squares = () if isinstance(self.squares, bool) else self.squares
        return {*squares, *self.curves, *(f.predictor for pair in self.interactions for f in pair)}


@dataclass(frozen=True)
class StatedTerms:
    """An estimator's parameters for the terms, as the user gave them."""

    quadratic: Any = False
    interactions: Any = None
    curves: Any = None

    @property
    def references(self) -> list[Any]:
        """The columns that they name. ``resolve`` refuses whatever is malformed."""
        columns = list[Any]()
        if isinstance(self.quadratic, str | Integral) and not isinstance(self.quadratic, bool):
            columns.append(self.quadratic)
        elif not isinstance(self.quadratic, bool | np.bool_ | None):
            columns.extend(self.quadratic)
        pairs = () if self.interactions is None else self.interactions
        columns += [_unsquared(c) for pair in pairs if isinstance(pair, Iterable) for c in pair]
        return columns + list(self.curves if isinstance(self.curves, Mapping) else ())

    def resolve(self, header: Header, predictors: tuple[Predictor, ...]) -> Formula:
        def find(column: Any, parameter: str, numeric: bool = True) -> int:
            j = find_predictor(header, predictors, column, parameter)
            if numeric and predictors[j].levels is not None:
                raise ValueError(f"{predictors[j].name!r} holds text. Remove it from {parameter}.")
            return j

        def factor(column: Any) -> InteractionFactor:
            # A column that is itself called "bmi^2" is not the square of "bmi".
            exists = header.find(column) is not None or any(p.name == column for p in predictors)
            if exists or _unsquared(column) is column:
                return InteractionFactor(find(column, "interactions", numeric=False))
            # In "0^2", the 0 is a label if there is such a column, and otherwise a position.
            label = column.removesuffix("^2")
            base = _unsquared(column) if header.find(label) is None else label
            return InteractionFactor(find(base, "interactions"), 2)

        squares = self._squares(header, find)
        pairs = self._interactions(factor)
        curves = self._curves(find)
        squared = {f.predictor for pair in pairs for f in pair if f.power == 2}
        squared.update(() if isinstance(squares, bool) else squares)
        if both := squared & set(curves):
            raise ValueError(
                f"{predictors[min(both)].name!r} has a curve and a square. The curve replaces all "
                "its terms: drop the square, or make it a term of the curve's function."
            )
        return Formula(squares, pairs, curves)

    def _squares(self, header: Header, find: Callable[[Any, str], int]) -> tuple[int, ...] | bool:
        quadratic = self.quadratic
        if quadratic is None or isinstance(quadratic, bool | np.bool_):
            return bool(quadratic) or ()
        alone = isinstance(quadratic, str | Integral) or header.find(quadratic) is not None
        return tuple(find(column, "quadratic") for column in ([quadratic] if alone else quadratic))

    def _interactions(self, factor: Callable[[Any], InteractionFactor]) -> tuple[Interaction, ...]:
        if self.interactions is None:
            return ()
        pairs = dict[frozenset[InteractionFactor], Interaction]()
        for pair in self.interactions:
            if isinstance(pair, str) or not isinstance(pair, Collection) or len(pair) != 2:
                raise ValueError(f"interactions takes pairs, such as [('a', 'b')]; got {pair!r}.")
            first, second = map(factor, pair)
            if first.predictor == second.predictor:
                raise ValueError(
                    f"{pair!r} pairs a column with itself. List it in quadratic instead, or give "
                    "it a function in curves for a higher power."
                )
            # Without the lower powers, the model would depend on where a column's zero lies.
            for a, b in product(range(1, first.power + 1), range(1, second.power + 1)):
                lower = first._replace(power=a), second._replace(power=b)
                pairs.setdefault(frozenset(lower), lower)
        return tuple(pairs.values())

    def _curves(self, find: Callable[[Any, str], int]) -> dict[int, Curve]:
        stated = {} if self.curves is None else self.curves
        curves = dict[int, Curve]()
        if not isinstance(stated, Mapping):
            raise ValueError(f"curves takes a dict, such as {{'sbp': Spline(4)}}; got {stated!r}.")
        for key, curve in stated.items():
            if not callable(curve) or curve is Spline or curve is Steps:
                raise ValueError(
                    f"The curve of {key!r} is {curve!r}. Give Spline(4), Steps([25, 30]) or a "
                    "function, such as np.exp."
                )
            if (j := find(key, "curves")) in curves:
                raise ValueError(f"curves names the column {key!r} twice. Give it one curve.")
            curves[j] = curve if isinstance(curve, Curve) else Curve(key, curve)
        return dict(sorted(curves.items()))


def _unsquared(column: Any) -> Any:
    """Give the column that "bmi^2" or "0^2" squares, and anything else as it is."""
    if not (isinstance(column, str) and column.endswith("^2")):
        return column
    return int(column[:-2]) if column[:-2].isdecimal() else column[:-2]
