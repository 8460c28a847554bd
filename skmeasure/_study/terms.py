"""The model's terms: their names, their standardised values, and the way back to user units.

A term is a product of features. The features are the variables, then the columns that their curves
give, such as a spline's basis. A term's noisy part is the product of its features that come from
corrected variables. The distinct noisy parts are the basis functions that the methods integrate.

The methods see a variable with a multiplicative error as its logarithm, whose error is additive.
So to them even its linear term is a curve, the exponential.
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
from .._input.recording import PLAIN, Recording
from .._numerics.basis import Basis
from .._numerics.batched import Array
from .._numerics.curves import Curves
from .variables import MAX_MAGNITUDE, Variables

MAX_TERMS = 2000
#: The most basis functions that are not linear: squares, products and curves of noisy variables.
MAX_NONLINEAR_PARTS = 200
#: The most noisy variables with a curve. Each adds a dimension to the methods' integrals.
MAX_CURVES = 6
#: The most censored variables. A prediction integrates over those that its row has beyond a limit.
MAX_CENSORED = 16
#: To find a curve's centre and scale, it is clipped at this many times its central 90% range.
_CLIPPING_RANGES = 30
#: About this many rows give that range.
_ROWS_FOR_RANGE = 2000

#: A standardised logarithm is capped here. Only the far nodes of an integral reach it.
_MAX_LOG_SDS = 30.0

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
        # No knot is placed among true zeros or censored readings.
        weights = variables.weights * ~variables.heaped.get(variable, np.False_)
        curves[j] = curve.fitted(predictor.name, values, weights[observed], predictor.noisy)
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
class _OfLogarithm:
    """The same function for a multiplicative variable, which the methods see as its logarithm."""

    of_variable: Callable[[Array], Array]
    recording: Recording
    #: The centres and the scales: of the logarithm, and then of the variable.
    centres: tuple[float, float]
    scales: tuple[float, float]

    def __call__(self, standardised: Array) -> Array:
        logs = self.centres[0] + self.scales[0] * np.minimum(standardised, _MAX_LOG_SDS)
        values = self.recording.from_error_scale(logs)
        return self.of_variable((values - self.centres[1]) / self.scales[1])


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
    #: Shape (variables,), both. They standardise the readings on the error's scale.
    reading_centre: Array
    reading_scale: Array
    #: The variables whose error is multiplicative. Their features are centred at the value zero, so
    #: every term that holds one vanishes in the rows with a true zero.
    multiplicative: dict[int, Recording]
    censored: tuple[int, ...]
    #: The variables whose error the method corrects.
    corrected: tuple[int, ...] = ()
    #: Those of them that need numerical integration even if their terms are linear, because their
    #: error is not normal or is heteroscedastic.
    treated_as_curved: tuple[int, ...] = ()

    @classmethod
    def of(cls, spec: ModelSpec, variables: Variables) -> "Terms":
        """Build the terms of a model whose curves have been through ``fit_curves``."""
        curves = {spec.variables_of(j)[0]: c for j, c in spec.formula.curves.items()}
        recordings = {j: p.recording for j, p in zip(spec.noisy_variables, spec.noisy, strict=True)}
        multiplicative = {j: each for j, each in recordings.items() if each.is_multiplicative}
        censored = tuple(j for j, each in recordings.items() if each.is_censored)
        centres = [variables.centre.copy()]
        centres[0][list(multiplicative)] = [each.intercept for each in multiplicative.values()]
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
            if j in multiplicative and curve.at_zero is not None:
                centres[-1] = curve.at_zero
        products = _products(spec, _parents(len(variables.names), curves), variables)
        return cls(
            variables.names,
            curves,
            products,
            np.hstack(centres),
            np.hstack(scales),
            variables.reading_centre,
            variables.reading_scale,
            multiplicative,
            censored,
        )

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
        linear = {(), *((j,) for j in self.corrected if j not in self.multiplicative)}
        return [part for part in dict.fromkeys(self._noisy_parts) if part not in linear]

    @property
    def nonlinear_names(self) -> list[str]:
        """The terms that are not linear in the corrected variables, in the user's units."""
        linear = {(), *((j,) for j in self.corrected)}
        pairs = zip(self.names, self._noisy_parts, strict=True)
        return [name for name, part in pairs if part not in linear]

    def refuse_too_many(self) -> None:
        if len(self._nonlinear_parts) > MAX_NONLINEAR_PARTS:
            raise ValueError(
                f"The noisy columns have {len(self._nonlinear_parts):,} squares, products and "
                f"terms of curves; the limit is {MAX_NONLINEAR_PARTS}. Keep fewer."
            )
        if (count := len(set(self.censored) & set(self.corrected))) > MAX_CENSORED:
            raise ValueError(
                f"{count} noisy columns are censored; the limit is {MAX_CENSORED}. Select fewer."
            )
        count = len({*self.curves, *self.multiplicative} & set(self.corrected))
        if count > MAX_CURVES:
            raise ValueError(
                f"{count} noisy columns have a curve or a multiplicative error; the limit is "
                f"{MAX_CURVES}. Give the others a square, keep them linear, or take their "
                "logarithms."
            )

    @cached_property
    def _curved(self) -> set[int]:
        return {self.parents[j] for part in self._nonlinear_parts for j in part} | set(
            self.treated_as_curved
        )

    @cached_property
    def noisy(self) -> list[int]:
        """The corrected variables in the methods' order: the curved first, then the censored."""
        return sorted(self.corrected, key=lambda j: (j not in self._curved, j not in self.censored))

    def holding(self, variable: int) -> list[int]:
        """List the terms that a variable enters."""
        parents = ({self.parents[feature] for feature in term} for term in self.products)
        return [position for position, held in enumerate(parents) if variable in held]

    @cached_property
    def basis(self) -> Basis:
        """The basis functions. If all are at most quadratic, the methods have closed forms."""
        position = self.noisy.index
        sizes = len(self.noisy), len(self._curved)
        features = {feature for part in self._nonlinear_parts for feature in part}
        additive = set(range(len(self.variables))) - set(self.multiplicative)
        if features <= additive and all(len(part) == 2 for part in self._nonlinear_parts):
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
        exponents = None
        if features <= set(self.multiplicative):
            powers = [[part.count(j) for j in self.noisy] for part in self._nonlinear_parts]
            exponents = np.array(powers) * self.reading_scale[self.noisy]
        jumps = tuple(map(self._jumps, curved))
        return Basis(*sizes, curves=Curves(functions, jumps, products, exponents))

    def _curve_features(self, variable: int) -> list[int]:
        return [feature for feature, parent in enumerate(self.parents) if parent == variable][1:]

    def _functions(self, variable: int) -> Callable[[Array], Array]:
        """Return the function from a variable, as the methods see it, to its features."""
        function: Callable[[Array], Array] = _as_row
        if variable in self.curves:
            features = [variable, *self._curve_features(variable)]
            curve = self.curves[variable]
            function = _StandardisedCurve(curve, self.centre[features], self.scale[features])
        if variable not in self.multiplicative:
            return function
        centres = self.reading_centre[variable], self.centre[variable]
        scales = self.reading_scale[variable], self.scale[variable]
        return _OfLogarithm(function, self.multiplicative[variable], centres, scales)

    def _jumps(self, variable: int) -> Array:
        """Return the standardised values at which a variable's curve is discontinuous."""
        if variable not in self.curves:
            return np.zeros(0)
        curve = self.curves[variable]
        jumps = curve.intercept + curve.slope * np.array(curve.jumps)
        jumps = self.to_method(variable, jumps)
        return np.sort(jumps[np.isfinite(jumps)])

    def to_method(self, variable: int, values: Array) -> Array:
        """Put a noisy variable's values on the error's scale, and standardise them."""
        values = self.multiplicative.get(variable, PLAIN).to_error_scale(values)
        return (values - self.reading_centre[variable]) / self.reading_scale[variable]

    def from_method(self, variable: int, standardised: Array) -> Array:
        values = self.reading_centre[variable] + self.reading_scale[variable] * standardised
        return self.multiplicative.get(variable, PLAIN).from_error_scale(values)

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
