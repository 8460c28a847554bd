"""The table that the error model is fitted to: the measuring columns, beside the covariates.

A measuring column is a biased reading, an unbiased reading or reference, or a true value, of one
noisy variable. The covariates are the constant, the exact and auxiliary columns, the outcome
model's products of those, and last the columns of y.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product

import numpy as np

from ..._input.error_specs import ExternalSample, Role, Substudy
from ..._input.model_spec import ModelSpec
from ..._input.predictor import Predictor
from ..._input.readings import Readings, read_if_there
from ..._numerics.batched import Array
from ..parameters import FIRST_TERM, ErrorParameters, VarianceTerm

#: So many rows usually show that a covariate has over two values, without a sort of them all.
_FIRST_ROWS = 200


class Layout:
    """What each measuring column and covariate is. Some may be in an external sample only."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.noisy = spec.noisy
        self.exact = [each for each in (*spec.predictors, *spec.auxiliary) if not each.noisy]
        errors = [predictor.error for predictor in self.noisy]
        #: Each measuring column's noisy variable, and its role.
        self.variables = np.array([j for j, error in enumerate(errors) for _ in error.roles])
        self.roles = np.array([role for error in errors for role in error.roles])
        #: The noisy variables that have a sub-study.
        self.studied = {j: error for j, error in enumerate(errors) if isinstance(error, Substudy)}
        names = ["1", *(name for predictor in self.exact for name in predictor.variables)]
        #: For each covariate that is a product, the two covariates that it multiplies.
        self.products = dict(enumerate(self._exact_products(), len(names)))
        names += [
            f"{names[a]}^2" if a == b else f"{names[a]}:{names[b]}"
            for a, b in self.products.values()
        ]
        self.covariates = [*names, *spec.outcome_coding.names]
        #: The positions of y's columns among the covariates.
        self.outcome = range(len(names), len(self.covariates))
        #: What a squared z-score's threshold rises by, where each of those is tested.
        self.outcome_multiplicity = 2 * float(np.log(len(self.outcome)))
        self._columns: dict[tuple[int, tuple[Role, ...]], Array] = {}

    def covariates_of(self, predictor: Predictor) -> range:
        """Return the covariates that hold a predictor's variables. A noisy one has none."""
        start = 1
        for exact in self.exact:
            if exact is predictor:
                return range(start, start + len(exact.variables))
            start += len(exact.variables)
        return range(0)

    @property
    def of_outcome_model(self) -> list[int]:
        """The covariates that are functions of the outcome model's exact columns."""
        columns = chain(*map(self.covariates_of, self.spec.predictors))
        return [*columns, *self.products]

    def _exact_products(self) -> list[tuple[int, int]]:
        """List the outcome model's products of exact variables. A square stands for any curve."""
        predictors = self.spec.predictors
        formula = self.spec.formula
        if not (formula.squares or formula.curves or formula.interactions):
            return []
        if isinstance(formula.squares, bool):
            squared = [j for j, predictor in enumerate(predictors) if predictor.levels is None]
        else:
            squared = list(formula.squares)
        pairs = [(j, j) for j in (*squared, *formula.curves)]
        pairs += [(first.predictor, second.predictor) for first, second in formula.interactions]
        covariates = [self.covariates_of(predictor) for predictor in predictors]
        return list(
            dict.fromkeys(chain(*(product(covariates[a], covariates[b]) for a, b in pairs)))
        )

    def per_unit(self, parameters: ErrorParameters, covariate: int) -> float:
        """Return the change in a standardised covariate for one of the user's units."""
        factors = [covariate, *self.products.get(covariate, ())]
        return float(1 / parameters.covariate_sds[factors].prod())

    def effect_modifiers(self, variable: int) -> list[int]:
        """List the covariates that interact with a noisy variable in the outcome model."""
        predictors = self.spec.predictors
        result = list[int]()
        for pair in self.spec.formula.interactions:
            first, second = (predictors[factor.predictor] for factor in pair)
            if self.noisy[variable] is first or self.noisy[variable] is second:
                result += [*self.covariates_of(first), *self.covariates_of(second)]
        return sorted(set(result))

    @cached_property
    def labels(self) -> list[str]:
        """The measuring columns' names: in X, or else in the external sample."""
        labels = []
        for predictor in self.noisy:
            in_table = dict(zip(predictor.error.present, predictor.labels, strict=False))
            references = getattr(predictor.error, "references", [None])
            labels += [in_table.get(j, str(column)) for j, column in enumerate(references)]
        return labels

    def columns(self, variable: int, *roles: Role) -> Array:
        """Return a variable's measuring columns: those with these roles, or else all of them."""
        key = variable, roles
        if key not in self._columns:
            has_role = np.isin(self.roles, roles or list(Role))
            self._columns[key] = np.flatnonzero((self.variables == variable) & has_role)
        return self._columns[key]

    def reference_columns(self, variable: int) -> Array:
        """Return the columns whose mean is the variable's true value."""
        return self.columns(variable, Role.UNBIASED, Role.TRUE)


@dataclass(frozen=True)
class Rows:
    """The rows of X, then any of external samples, in the user's units. NaN marks a gap."""

    layout: Layout
    #: Shape (measuring columns, rows).
    values: Array
    #: By variable with error bars: each row's stated error variance.
    bars: dict[int, Array]
    #: In the user's units. ``design`` standardises a product's factors before it multiplies them.
    covariates: list[Array]
    weights: Array
    #: A mask of the rows of X.
    internal: Array
    #: By censored variable: the limits of its readings, with shape (2, rows).
    limits: dict[int, Array]
    #: By variable: the parameters at which ``reference_mean`` was last called, and its result.
    _means: dict[int, tuple[object, tuple[Array, Array]]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, readings: Readings, y: Array, weights: Array | None = None) -> "Rows":
        """``y`` has the shape (the outcome's columns, rows or 1)."""
        layout = Layout(readings.spec)
        values = np.full((len(layout.roles), len(readings)), np.nan)
        bars = {}
        for j, (predictor, columns) in enumerate(readings.noisy):
            present = list(predictor.error.present)
            values[layout.columns(j)[present]] = columns[: len(present)] - predictor.error.mean
            if predictor.error.has_bars:
                bars[j] = columns[-1]
        pairs = zip(readings.spec.predictors, readings.columns, strict=True)
        exact = [columns for predictor, columns in pairs if not predictor.noisy]
        ones = np.ones(len(readings))
        covariates = _covariates(layout, list(chain(*exact, *readings.auxiliary)), y * ones)
        limits = {j: each - layout.noisy[j].error.mean for j, each in readings.limits.items()}
        weights = ones if weights is None else weights
        return cls(layout, values, bars, covariates, weights, ones > 0, limits)

    def with_external_samples(self) -> "Rows":
        """Append the rows of each external sample, once even if several variables share it."""
        samples: dict[int, dict[int, ExternalSample]] = {}
        for j, error in self.layout.studied.items():
            if error.outside:
                samples.setdefault(error.outside.fingerprint, {})[j] = error.outside
        rows = self
        for by_variable in samples.values():
            rows = rows._with_sample(by_variable)
        return rows

    def _with_sample(self, by_variable: dict[int, ExternalSample]) -> "Rows":
        """Append one sample. It has no outcome, and its rows get the mean weight of those of X."""
        layout = self.layout
        table = next(iter(by_variable.values())).table
        ones = np.ones(table.shape[0])
        gaps = np.full_like(ones, np.nan)
        values = np.tile(gaps, (len(layout.roles), 1))
        limits = dict.fromkeys(self.limits, np.outer([-np.inf, np.inf], ones))
        for j, sample in by_variable.items():
            values[layout.columns(j)] = sample.readings
            if sample.limits is not None:
                limits[j] = sample.limits
        exact = [row for predictor in layout.exact for row in read_if_there(table, predictor)]
        for c, external in enumerate(exact, 1):
            _refuse_recoded(layout.covariates[c], self.covariates[c][self.internal], external)
        no_outcome = np.tile(gaps, (len(layout.outcome), 1))
        return Rows(
            layout,
            np.hstack([self.values, values]),
            {j: np.append(bars, gaps) for j, bars in self.bars.items()},
            list(map(np.append, self.covariates, _covariates(layout, exact, no_outcome))),
            np.append(self.weights, ones * self.weights[self.main_study].mean()),
            np.append(self.internal, np.zeros(len(ones), dtype=bool)),
            {j: np.hstack([each, limits[j]]) for j, each in self.limits.items()},
        )

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array) -> "Rows":
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return replace(
            self,
            values=self.values[:, rows],
            bars={j: bars[rows] for j, bars in self.bars.items()},
            covariates=[covariate[rows] for covariate in self.covariates],
            weights=self.weights[rows],
            internal=self.internal[rows],
            limits={j: limits[:, rows] for j, limits in self.limits.items()},
        )

    @property
    def main_study(self) -> Array:
        """A mask of the rows of X that have weight."""
        return self.internal & (self.weights > 0)

    def count(self, columns: Array) -> Array:
        """Return how many of these measuring columns each row holds."""
        return np.asarray(np.isfinite(self.values[columns]).sum(axis=0))

    def first_reading(self, variable: int) -> Array:
        """Return a variable's first column or, if its columns are replicates, the first held."""
        values = self.values[self.layout.columns(variable)]
        if not self.layout.studied[variable].interchangeable:
            return values[0]
        return np.take_along_axis(values, np.isfinite(values).argmax(axis=0)[None], 0)[0]

    def is_complete(self, covariate: int) -> bool:
        return self._is_complete[covariate]

    @cached_property
    def _is_complete(self) -> list[bool]:
        return [bool(np.isfinite(values.sum())) for values in self.covariates]

    def varies(self, covariate: int, n_rows: int) -> bool:
        """Whether a covariate is known in every row, and is off its median in this many."""
        return bool(self._n_off_median[covariate] >= n_rows)

    @cached_property
    def _n_off_median(self) -> Array:
        """For each covariate, the rows that are off its median, or −1 if it has a gap."""
        values = np.array(self.covariates)
        counts = np.sum(values != np.median(values, axis=1, keepdims=True), axis=1)
        return np.where(self._is_complete, counts, -1)

    def outcome_terms(self, min_rows: int) -> list[int]:
        """List the columns of y that can each have a term, with this many rows on either side."""
        chosen = self.layout.spec.outcome_coding.estimable(self.outcome_columns, min_rows)
        return [self.layout.outcome[j] for j in chosen]

    @property
    def outcome_columns(self) -> Array:
        return np.array(self.covariates[self.layout.outcome.start :])

    @cached_property
    def is_binary(self) -> list[bool]:
        """Whether each covariate has at most two values in the rows of X."""
        return [
            len(np.unique(values[:_FIRST_ROWS])) <= 2 and len(np.unique(values)) <= 2
            for values in (covariate[self.internal] for covariate in self.covariates)
        ]

    def design(self, parameters: ErrorParameters, covariates: Array | list[int]) -> Array:
        """Return these covariates standardised, with shape (covariates, rows)."""
        values = np.empty((len(covariates), len(self)))
        for row, c in zip(values, covariates, strict=True):
            np.subtract(self._unscaled(parameters, c), parameters.covariate_means[c], out=row)
            row /= parameters.covariate_sds[c]
        return values

    def _unscaled(self, parameters: ErrorParameters, covariate: int) -> Array:
        """Return a covariate before it is standardised. A product's factors already are."""
        if covariate in self.layout.products:
            return self.design(parameters, list(self.layout.products[covariate])).prod(axis=0)
        return self.covariates[covariate]

    def clipped_design(self, parameters: ErrorParameters, covariates: Array | list[int]) -> Array:
        """Return the design for a slope or a variance, which must not be extrapolated far."""
        limits = parameters.covariate_limits[covariates, None]
        design = self.design(parameters, covariates)
        design[np.isnan(design)] = 0
        return design.clip(-limits, limits, out=design)

    def variance_design(self, parameters: ErrorParameters, terms: Sequence[VarianceTerm]) -> Array:
        """Return these terms of a log variance, with the shape (terms, rows)."""
        result = np.ones((len(terms), len(self)))
        if continuous := [t for t, term in enumerate(terms) if term.level is None]:
            covariates = [terms[t].covariates[0] for t in continuous]
            result[continuous] = self.clipped_design(parameters, covariates)
        for row, term in zip(result, terms, strict=True):
            if term.level is not None:
                tolerance = 1e-12 + 1e-9 * abs(term.level)
                for c in term.covariates:
                    row *= np.abs(self.covariates[c] - term.level) <= tolerance
        return result

    def slopes(self, parameters: ErrorParameters, columns: Array) -> Array:
        """Return each column's slope in its own true value, with shape (columns, rows or 1)."""
        slopes = parameters.loadings[columns, self.layout.variables[columns], None]
        used = np.flatnonzero(parameters.modifiers[columns].any(axis=0))
        if not len(used):
            return slopes
        return slopes + parameters.modifiers[columns][:, used] @ self.clipped_design(
            parameters, used
        )

    def centred(self, parameters: ErrorParameters, columns: Array) -> Array:
        """Return these columns less their shifts, which leaves loadings × (X − centres) + error."""
        slopes = parameters.shifts[columns] / parameters.covariate_sds
        result = self.values[columns] + (slopes @ parameters.covariate_means)[:, None]
        # A gap in a covariate must spoil only the columns whose bias depends on it.
        for j, c in np.argwhere(slopes).tolist():
            result[j] -= slopes[j, c] * self._unscaled(parameters, c)
        return result

    def variances(self, parameters: ErrorParameters, columns: Array) -> Array:
        """Return the error variances, of shape (columns, rows), averaged over the true values."""
        layout = self.layout
        coef = parameters.log_variances[columns]
        logs = np.repeat(coef[:, :FIRST_TERM].sum(axis=1, keepdims=True), len(self), axis=1)
        used = np.flatnonzero(coef[:, FIRST_TERM:].any(axis=0))
        if len(used):
            terms = [parameters.variance_terms[t] for t in used]
            logs += coef[:, FIRST_TERM + used] @ self.variance_design(parameters, terms)
        result = np.exp(logs) * (layout.roles[columns, None] != Role.TRUE)
        for row, j in zip(result, layout.variables[columns], strict=True):
            if j not in layout.studied:
                row[:] = parameters.stated[j, j] * self.bars.get(j, 1.0)
        return result

    def reference_mean(self, parameters: ErrorParameters, variable: int) -> tuple[Array, Array]:
        """Return each row's unbiased estimate of X − centre, and that estimate's error variance.

        It is the mean of the reference columns. A single reference is given a variance of zero.
        """
        columns = self.layout.reference_columns(variable)
        # The stack's finite differences call this often, and most move none of these parameters.
        key = (
            parameters.shifts[columns].tobytes(),
            parameters.log_variances[columns].tobytes(),
            parameters.stated[variable, variable],
        )
        if variable not in self._means or self._means[variable][0] != key:
            values = self.centred(parameters, columns)
            observed = np.isfinite(values)
            count = observed.sum(axis=0)
            share = 1 / np.where(count, count, np.nan)
            variances = self.variances(parameters, columns) * parameters.used[columns, None]
            variance = np.sum(variances, axis=0, where=observed) * share**2
            self._means[variable] = key, (np.nansum(values, axis=0) * share, variance)
        return self._means[variable][1]

    def first_two(self, parameters: ErrorParameters, variable: int) -> tuple[Array, Array]:
        """Return each row's first two centred reference columns, and their error variances.

        Both have shape (2, rows). A variable's only such column, as a true value is, serves twice.
        """
        columns = self.layout.reference_columns(variable)
        if len(columns) == 1:
            columns = np.repeat(columns, 2)
        values = self.centred(parameters, columns)
        order = np.argsort(np.isnan(values), axis=0, kind="stable")[:2]
        variances = self.variances(parameters, columns)
        return np.take_along_axis(values, order, 0), np.take_along_axis(variances, order, 0)

    def variance_terms(self) -> tuple[VarianceTerm, ...]:
        """List the levels of the categories, the other exact columns, and last the outcome."""
        terms = []
        for predictor in self.layout.exact:
            covariates = tuple(self.layout.covariates_of(predictor))
            if predictor.levels is None:
                terms.append(self._term_of(covariates[0], predictor.name))
                continue
            if len(covariates) > 1:
                terms.append(
                    VarianceTerm(f"{predictor.name}[{predictor.levels[0]}]", covariates, 0)
                )
            dummies = zip(predictor.variables, covariates, strict=True)
            terms += [VarianceTerm(name, (c,), 1.0) for name, c in dummies]
        coding = self.layout.spec.outcome_coding
        for c, name in zip(self.layout.outcome, coding.names, strict=True):
            term = self._term_of(c, name)
            if term.level is not None:
                term = term._replace(
                    name=f"the rows with {name}" if coding.by_class else "the events"
                )
            terms.append(term)
        return tuple(terms)

    def _term_of(self, covariate: int, name: str) -> VarianceTerm:
        if not self.is_binary[covariate]:
            return VarianceTerm(name, (covariate,), None)
        level = float(self.covariates[covariate][self.internal].max())
        return VarianceTerm(f"{name} = {level:g}", (covariate,), level)


def _covariates(layout: Layout, exact: list[Array], y: Array) -> list[Array]:
    columns = [np.ones(y.shape[1]), *exact]
    return [*columns, *(columns[a] * columns[b] for a, b in layout.products.values()), *y]


def _refuse_recoded(name: str, internal: Array, external: Array) -> None:
    """Refuse a binary covariate that an external sample codes with other values."""
    levels = np.unique(internal)
    external_levels = np.unique(external[np.isfinite(external)])
    if len(levels) == 2 == len(external_levels) and not np.allclose(levels, external_levels):
        raise ValueError(
            f"In data, {name!r} holds {external_levels.tolist()}, but in X it holds "
            f"{levels.tolist()}. Code it alike in both."
        )
