"""The model's terms: their names, their standardised values, and the way back to user units.

A term is a product of features. The features are the variables, then the terms of their curves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product

import numpy as np

from .._input.curves import Curve
from .._input.formula import InteractionFactor
from .._input.model_spec import ModelSpec
from .._numerics.basis import Basis
from .._numerics.batched import Array
from .._numerics.curves import Curves
from .variables import MAX_MAGNITUDE, Variables

MAX_TERMS = 2000
#: The squares, products and curves' terms of noisy columns; and the noisy columns with a curve.
MAX_HIGHER, MAX_CURVES = 200, 6
#: A curve is standardised as if it went no more than this many times its usual range beyond it.
_FARTHEST = 30

#: The features that a term multiplies; the intercept has none.
Term = tuple[int, ...]


def fit_curves(spec: ModelSpec, variables: Variables) -> ModelSpec:
    curves = {}
    for j, curve in spec.formula.curves.items():
        predictor, variable = spec.predictors[j], spec.variables_of(j)[0]
        seen = ~variables.missing.get(variable, variables.weights == 0)
        values, weights = variables.values[variable, seen], variables.weights[seen]
        curves[j] = curve.fitted(predictor.name, values, weights, predictor.noisy)
    return spec.with_curves(curves)


def _as_row(standardised: Array) -> Array:
    return standardised[None]


@dataclass(frozen=True)
class _StandardisedCurve:
    curve: Curve
    #: Of the variable, and then of the curve's terms.
    centres: Array
    scales: Array

    def __call__(self, standardised: Array) -> Array:
        values = self.curve.held(self.centres[0], self.scales[0], standardised)
        return (values - self.centres[1:, None]) / self.scales[1:, None]


@dataclass(frozen=True)
class Terms:
    """Products of the standardised features, (value − centre) / scale."""

    variables: tuple[str, ...]
    #: By variable.
    curves: dict[int, Curve]
    products: tuple[Term, ...]
    centre: Array
    scale: Array
    #: The variables whose error the method corrects.
    corrected: tuple[int, ...] = ()
    #: Those of them that count as curved whatever their terms, as their error is not normal.
    treated_as_curved: tuple[int, ...] = ()

    @classmethod
    def of(cls, spec: ModelSpec, variables: Variables) -> "Terms":
        """``spec`` has its curves fitted."""
        curves = {spec.variables_of(j)[0]: c for j, c in spec.formula.curves.items()}
        centres, scales = [variables.centre], [variables.scale]
        for j, curve in curves.items():
            values = curve(variables.values[j])
            if (size := np.abs(values).max()) > MAX_MAGNITUDE:
                raise ValueError(
                    f"The curve of {variables.names[j]!r} reaches {size:.0e}. Check that the "
                    "function suits the column's units."
                )
            # A few huge values, as exp gives a long tail, would leave the rest no digits.
            low, high = np.quantile(values[:, :: 1 + values.shape[1] // 2000], [0.05, 0.95], axis=1)
            reach = np.where(high > low, _FARTHEST * (high - low), np.inf)
            values = np.clip(values.T, low - reach, high + reach).T
            centres.append(values @ variables.weights)
            sd = np.sqrt((values - centres[-1][:, None]) ** 2 @ variables.weights)
            scales.append(np.where(sd > 1e-13 * np.abs(centres[-1]), sd, max(size, 1)))
        products = _products(spec, _parents(len(variables.names), curves), variables)
        centre, scale = np.concatenate(centres), np.concatenate(scales)
        return cls(variables.names, curves, products, centre, scale)

    @cached_property
    def parents(self) -> list[int]:
        """Each feature's variable."""
        return _parents(len(self.variables), self.curves)

    @property
    def is_linear(self) -> bool:
        """Whether it has one term for each variable, which is that variable."""
        return not self.curves and len(self.products) == 1 + len(self.variables)

    @property
    def feature_names(self) -> list[str]:
        return [*self.variables, *(name for c in self.curves.values() for name in c.names)]

    @cached_property
    def names(self) -> list[str]:
        features = self.feature_names

        def name(term: Term) -> str:
            return ":".join(features[j] + "^2" * (len(list(run)) - 1) for j, run in groupby(term))

        return [name(term) or "intercept" for term in self.products]

    def position(self, name: str) -> int:
        """Of the term that a user names. A column called "intercept" is not the constant."""
        found = [j for j, each in enumerate(self.names) if each == name]
        found = [j for j in found if j > 0] or found
        if len(found) > 1:
            raise ValueError(
                f"{len(found)} terms are called {name!r}, as a column has the name of another "
                "column's square, product or level. Rename that column."
            )
        return found[0]

    @cached_property
    def _noisy_parts(self) -> list[Term]:
        corrected = set(self.corrected)
        return [tuple(j for j in term if self.parents[j] in corrected) for term in self.products]

    @cached_property
    def _higher(self) -> list[Term]:
        """The noisy parts that are neither the constant nor a variable."""
        plain = {(), *((j,) for j in self.corrected)}
        return [part for part in dict.fromkeys(self._noisy_parts) if part not in plain]

    def refuse_too_many(self) -> None:
        if len(self._higher) > MAX_HIGHER:
            raise ValueError(
                f"The noisy columns have {len(self._higher):,} squares, products and terms of "
                f"curves; the limit is {MAX_HIGHER}. Keep fewer."
            )
        if (count := len(set(self.curves) & set(self.corrected))) > MAX_CURVES:
            raise ValueError(
                f"{count} noisy columns have a curve; the limit is {MAX_CURVES}. Give the others "
                "a square, or keep them linear."
            )

    @cached_property
    def _curved(self) -> set[int]:
        return {self.parents[j] for part in self._higher for j in part} | set(
            self.treated_as_curved
        )

    @cached_property
    def noisy(self) -> list[int]:
        """The corrected variables in the methods' order: the curved ones first."""
        return sorted(self.corrected, key=lambda j: j not in self._curved)

    @cached_property
    def basis(self) -> Basis:
        place, sizes = self.noisy.index, (len(self.noisy), len(self._curved))
        if all(len(part) == 2 and max(part) < len(self.variables) for part in self._higher):
            return Basis(*sizes, tuple((place(a), place(b)) for a, b in self._higher))
        curved = self.noisy[: len(self._curved)]

        def factor(feature: int) -> tuple[int, int]:
            variable = self.parents[feature]
            among = np.flatnonzero(self._own(variable) == feature) if variable != feature else [0]
            return place(variable), int(among[0])

        functions = tuple(map(self._functions, curved))
        products = tuple(tuple(map(factor, part)) for part in self._higher)
        return Basis(*sizes, curves=Curves(functions, tuple(map(self._jumps, curved)), products))

    def _own(self, variable: int) -> Array:
        """The features of a variable's curve."""
        return np.flatnonzero(np.equal(self.parents, variable))[1:]

    def _functions(self, variable: int) -> Callable[[Array], Array]:
        """From a standardised variable to its standardised features."""
        if variable not in self.curves:
            return _as_row
        features = np.append(variable, self._own(variable))
        return _StandardisedCurve(
            self.curves[variable], self.centre[features], self.scale[features]
        )

    def _jumps(self, variable: int) -> Array:
        if (curve := self.curves.get(variable)) is None:
            return np.zeros(0)
        jumps = curve.intercept + curve.slope * np.array(curve.jumps)
        return np.sort((jumps - self.centre[variable]) / self.scale[variable])

    @cached_property
    def function_of(self) -> Array:
        """Each term's basis function."""
        parts = [(), *((j,) for j in self.noisy), *self._higher]
        place = {part: j for j, part in enumerate(parts)}
        return np.array([place[part] for part in self._noisy_parts])

    def standardised(self, values: Array, leave_out: tuple[int, ...] = ()) -> Array:
        """The features, from the variables. The curves of those to leave out are not computed."""
        curves = [
            np.zeros((len(curve.names), values.shape[1])) if j in leave_out else curve(values[j])
            for j, curve in self.curves.items()
        ]
        result = (np.vstack([values, *curves]) if curves else values) - self.centre[:, None]
        result /= self.scale[:, None]
        return result

    def design(self, standardised: Array, leave_out: tuple[int, ...] = ()) -> Array:
        """The terms' values, with 1 in place of the features of the variables to leave out."""
        result = np.ones((len(self.products), standardised.shape[1]))
        for row, term in zip(result, self.products, strict=True):
            for j in term:
                if self.parents[j] not in leave_out:
                    row *= standardised[j]
        return result

    @cached_property
    def to_user_units(self) -> Array:
        """The matrix that turns coefficients of standardised terms into the user's."""
        place = {tuple(sorted(term)): j for j, term in enumerate(self.products)}
        matrix = np.zeros((len(place),) * 2)
        for term, column in place.items():
            for kept in product([True, False], repeat=len(term)):
                lower = tuple(j for j, keep in zip(term, kept, strict=True) if keep)
                shifts = [-self.centre[j] for j, keep in zip(term, kept, strict=True) if not keep]
                matrix[place[lower], column] += np.prod(shifts) / self.scale[list(term)].prod()
        return matrix


def _parents(n_variables: int, curves: dict[int, Curve]) -> list[int]:
    return [*range(n_variables), *(j for j, curve in curves.items() for _ in curve.names)]


def _products(spec: ModelSpec, parents: list[int], variables: Variables) -> tuple[Term, ...]:
    """The intercept, the variables or their curves, the squares, then the interactions."""
    formula, count = spec.formula, len(variables.names)
    features: dict[int, list[int]] = {}
    for feature, variable in enumerate(parents[count:], count):
        features.setdefault(variable, []).append(feature)

    def of(factor: InteractionFactor) -> list[Term]:
        own = spec.variables_of(factor.predictor)
        return [(f,) * factor.power for j in own for f in features.get(j, [j])]

    if isinstance(formula.squares, bool):
        squared = set(np.flatnonzero(variables.many_valued).tolist()) - set(features)
    else:
        squared = {spec.variables_of(predictor)[0] for predictor in formula.squares}
    factors = (factor for pair in formula.interactions for factor in pair)
    squared.update(of(factor)[0][0] for factor in factors if factor.power == 2)
    terms: list[Term] = [(), *((f,) for j in range(count) for f in features.get(j, [j]))]
    terms.extend((j, j) for j in sorted(squared))
    for first, second in formula.interactions:
        terms.extend(a + b for a, b in product(of(first), of(second)))
    if len(terms) > MAX_TERMS:
        raise ValueError(
            f"The model has {len(terms):,} terms; the limit is {MAX_TERMS:,}. Select fewer columns."
        )
    return tuple(terms)
