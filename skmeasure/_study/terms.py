"""The model's terms: their names, their standardised values, and the way back to user units.

A term is a product of features. The features are the variables, then the columns that their curves
give, such as a spline's basis. A term's noisy part is the product of its features that come from
corrected variables. The distinct noisy parts are the basis functions that the methods integrate.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from .._input.curves import Curve
from .._input.formula import InteractionFactor
from .._input.model_spec import ModelSpec
from .._numerics.basis import Basis
from .._numerics.batched import Array
from .._numerics.curves import Curves
from .variables import MAX_MAGNITUDE, Variables

MAX_TERMS = 2000
#: The most basis functions that are not linear: squares, products and curves of noisy variables.
MAX_NONLINEAR_PARTS = 200
#: The most noisy variables with a curve. Each adds a dimension to the methods' integrals.
MAX_CURVES = 6
#: To find a curve's centre and scale, it is clipped at this many times its central 90% range.
_CLIPPING_RANGES = 30
#: About this many rows give that range.
_ROWS_FOR_RANGE = 2000

#: The features that a term multiplies; the intercept has none.
Term = tuple[int, ...]


def fit_curves(spec: ModelSpec, variables: Variables) -> ModelSpec:
    """Fix each curve's knots or cuts from the rows that have a reading."""
    curves = {}
    for j, curve in spec.formula.curves.items():
        predictor = spec.predictors[j]
        variable = spec.variables_of(j)[0]
        observed = ~variables.missing.get(variable, variables.weights == 0)
        values = variables.values[variable, observed]
        curves[j] = curve.fitted(
            predictor.name, values, variables.weights[observed], predictor.noisy
        )
    return spec.with_curves(curves)


def _as_row(standardised: Array) -> Array:
    return standardised[None]


@dataclass(frozen=True)
class _StandardisedCurve:
    """A function from a standardised variable to the standardised features of its curve."""

    curve: Curve
    #: The first of each is the variable's, and the rest are the features'.
    centres: Array
    scales: Array

    def __call__(self, standardised: Array) -> Array:
        values = self.curve.held(self.centres[0], self.scales[0], standardised)
        return (values - self.centres[1:, None]) / self.scales[1:, None]


@dataclass(frozen=True)
class Terms:
    """Products of the standardised features, (value − centre) / scale."""

    variables: tuple[str, ...]
    #: The variables that have a curve, each with that curve.
    curves: dict[int, Curve]
    products: tuple[Term, ...]
    #: Shape (features,), both.
    centre: Array
    scale: Array
    #: The variables whose error the method corrects.
    corrected: tuple[int, ...] = ()
    #: Those of them that need numerical integration even if their terms are linear, because their
    #: error is not normal or is heteroscedastic.
    treated_as_curved: tuple[int, ...] = ()

    @classmethod
    def of(cls, spec: ModelSpec, variables: Variables) -> "Terms":
        """Build the terms of a model whose curves have been through ``fit_curves``."""
        curves = {spec.variables_of(j)[0]: c for j, c in spec.formula.curves.items()}
        centres = [variables.centre]
        scales = [variables.scale]
        for j, curve in curves.items():
            values = curve(variables.values[j])
            size = np.abs(values).max()
            if size > MAX_MAGNITUDE:
                raise ValueError(
                    f"The curve of {variables.names[j]!r} reaches {size:.0e}. Check that the "
                    "function suits the column's units."
                )
            # Standardising by a few huge values, such as exp gives, would round the rest away.
            sample = values[:, :: 1 + values.shape[1] // _ROWS_FOR_RANGE]
            low, high = np.quantile(sample, [0.05, 0.95], axis=1)
            margin = np.where(high > low, _CLIPPING_RANGES * (high - low), np.inf)
            values = np.clip(values.T, low - margin, high + margin).T
            centres.append(values @ variables.weights)
            sd = np.sqrt((values - centres[-1][:, None]) ** 2 @ variables.weights)
            scales.append(np.where(sd > 1e-13 * np.abs(centres[-1]), sd, max(size, 1)))
        products = _products(spec, _parents(len(variables.names), curves), variables)
        return cls(variables.names, curves, products, np.hstack(centres), np.hstack(scales))

    @cached_property
    def parents(self) -> list[int]:
        """The variable that each feature comes from."""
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
            powers = Counter(term).items()
            return ":".join(
                features[j] if power == 1 else f"{features[j]}^2" for j, power in powers
            )

        return [name(term) or "intercept" for term in self.products]

    def position(self, name: str) -> int:
        """Find a term by its name. A column called "intercept" is chosen over the constant."""
        matches = [j for j in range(1, len(self.names)) if self.names[j] == name]
        if len(matches) > 1:
            raise ValueError(
                f"{len(matches)} terms are called {name!r}, as a column has the name of another "
                "column's square, product or level. Rename that column."
            )
        return matches[0] if matches else self.names.index(name)

    @cached_property
    def _noisy_parts(self) -> list[Term]:
        corrected = set(self.corrected)
        return [tuple(j for j in term if self.parents[j] in corrected) for term in self.products]

    @cached_property
    def _nonlinear_parts(self) -> list[Term]:
        """The distinct noisy parts that are neither the constant nor a variable."""
        linear = {(), *((j,) for j in self.corrected)}
        return [part for part in dict.fromkeys(self._noisy_parts) if part not in linear]

    def refuse_too_many(self) -> None:
        if len(self._nonlinear_parts) > MAX_NONLINEAR_PARTS:
            raise ValueError(
                f"The noisy columns have {len(self._nonlinear_parts):,} squares, products and "
                f"terms of curves; the limit is {MAX_NONLINEAR_PARTS}. Keep fewer."
            )
        count = len(set(self.curves) & set(self.corrected))
        if count > MAX_CURVES:
            raise ValueError(
                f"{count} noisy columns have a curve; the limit is {MAX_CURVES}. Give the others "
                "a square, or keep them linear."
            )

    @cached_property
    def _curved(self) -> set[int]:
        return {self.parents[j] for part in self._nonlinear_parts for j in part} | set(
            self.treated_as_curved
        )

    @cached_property
    def noisy(self) -> list[int]:
        """The corrected variables in the methods' order: the curved ones first."""
        return sorted(self.corrected, key=lambda j: j not in self._curved)

    @cached_property
    def basis(self) -> Basis:
        """The basis functions. If all are at most quadratic, the methods have closed forms."""
        position = self.noisy.index
        sizes = len(self.noisy), len(self._curved)
        if all(
            len(part) == 2 and max(part) < len(self.variables) for part in self._nonlinear_parts
        ):
            return Basis(
                *sizes, tuple((position(a), position(b)) for a, b in self._nonlinear_parts)
            )
        curved = self.noisy[: len(self._curved)]

        def factor(feature: int) -> tuple[int, int]:
            """Locate a feature: by its noisy variable, and then among that variable's features."""
            variable = self.parents[feature]
            within = 0 if feature == variable else self._curve_features(variable).index(feature)
            return position(variable), within

        functions = tuple(map(self._functions, curved))
        products = tuple(tuple(map(factor, part)) for part in self._nonlinear_parts)
        return Basis(*sizes, curves=Curves(functions, tuple(map(self._jumps, curved)), products))

    def _curve_features(self, variable: int) -> list[int]:
        return [feature for feature, parent in enumerate(self.parents) if parent == variable][1:]

    def _functions(self, variable: int) -> Callable[[Array], Array]:
        """Return the function from a standardised variable to its standardised features."""
        if variable not in self.curves:
            return _as_row
        features = [variable, *self._curve_features(variable)]
        return _StandardisedCurve(
            self.curves[variable], self.centre[features], self.scale[features]
        )

    def _jumps(self, variable: int) -> Array:
        """Return the standardised values at which a variable's curve is discontinuous."""
        if variable not in self.curves:
            return np.zeros(0)
        curve = self.curves[variable]
        jumps = curve.intercept + curve.slope * np.array(curve.jumps)
        return np.sort((jumps - self.centre[variable]) / self.scale[variable])

    @cached_property
    def function_of(self) -> Array:
        """The index of each term's noisy part among the basis functions."""
        parts = [(), *((j,) for j in self.noisy), *self._nonlinear_parts]
        index = {part: j for j, part in enumerate(parts)}
        return np.array([index[part] for part in self._noisy_parts])

    def standardised(self, values: Array, leave_out: tuple[int, ...] = ()) -> Array:
        """Compute the standardised features from the variables, but no curve of those left out."""
        curves = [
            np.zeros((len(curve.names), values.shape[1])) if j in leave_out else curve(values[j])
            for j, curve in self.curves.items()
        ]
        result = (np.vstack([values, *curves]) if curves else values) - self.centre[:, None]
        result /= self.scale[:, None]
        return result

    def design(self, standardised: Array, leave_out: tuple[int, ...] = ()) -> Array:
        """Compute the terms, as (terms, rows), with 1 for each feature of a variable left out."""
        result = np.ones((len(self.products), standardised.shape[1]))
        for row, term in zip(result, self.products, strict=True):
            for j in term:
                if self.parents[j] not in leave_out:
                    row *= standardised[j]
        return result

    @cached_property
    def to_user_units(self) -> Array:
        """The matrix that turns coefficients of standardised terms into the user's."""
        index = {tuple(sorted(term)): j for j, term in enumerate(self.products)}
        matrix = np.zeros((len(index),) * 2)
        for term, column in index.items():
            # Expand the product of (feature − centre) / scale into its lower-order terms.
            for kept in product([True, False], repeat=len(term)):
                lower = tuple(j for j, keep in zip(term, kept, strict=True) if keep)
                shifts = [-self.centre[j] for j, keep in zip(term, kept, strict=True) if not keep]
                matrix[index[lower], column] += np.prod(shifts) / self.scale[list(term)].prod()
        return matrix


def _parents(n_variables: int, curves: dict[int, Curve]) -> list[int]:
    return [*range(n_variables), *(j for j, curve in curves.items() for _ in curve.names)]


def _products(spec: ModelSpec, parents: list[int], variables: Variables) -> tuple[Term, ...]:
    """List the terms: the intercept, the variables or their curves, squares, and interactions."""
    formula = spec.formula
    count = len(variables.names)
    curve_features: dict[int, list[int]] = {}
    for feature, variable in enumerate(parents[count:], count):
        curve_features.setdefault(variable, []).append(feature)

    def expand(factor: InteractionFactor) -> list[Term]:
        members = spec.variables_of(factor.predictor)
        return [(f,) * factor.power for j in members for f in curve_features.get(j, [j])]

    if isinstance(formula.squares, bool):
        # quadratic=True squares whatever has over two values and no curve.
        squared = set(np.flatnonzero(variables.many_valued).tolist()) - set(curve_features)
    else:
        squared = {spec.variables_of(predictor)[0] for predictor in formula.squares}
    factors = (factor for pair in formula.interactions for factor in pair)
    squared.update(expand(factor)[0][0] for factor in factors if factor.power == 2)
    terms: list[Term] = [(), *((f,) for j in range(count) for f in curve_features.get(j, [j]))]
    terms.extend((j, j) for j in sorted(squared))
    for first, second in formula.interactions:
        terms.extend(a + b for a, b in product(expand(first), expand(second)))
    if len(terms) > MAX_TERMS:
        raise ValueError(
            f"The model has {len(terms):,} terms; the limit is {MAX_TERMS:,}. Select fewer columns."
        )
    return tuple(terms)
