"""The table that the error model is fitted to: the measuring columns, beside the covariates.

A measuring column is a biased reading, an unbiased reading or reference, or a true value, of one
noisy variable. The covariates are the constant, the exact and auxiliary columns, and last y.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from ..._input.error_specs import ExternalSample, Role, Substudy
from ..._input.model_spec import ModelSpec
from ..._input.readings import Readings, read_if_there
from ..._numerics.batched import Array
from ..parameters import ErrorParameters, Group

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
        names = (name for predictor in self.exact for name in predictor.variables)
        self.covariates = ["1", *names, "the outcome"]
        self._columns: dict[tuple[int, tuple[Role, ...]], Array] = {}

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
    covariates: list[Array]
    weights: Array
    #: A mask of the rows of X.
    internal: Array
    #: By variable: the parameters at which ``reference_mean`` was last called, and its result.
    _means: dict[int, tuple[object, tuple[Array, Array]]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, readings: Readings, y: Array | float, weights: Array | None = None) -> "Rows":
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
        covariates = [ones, *chain(*exact, *readings.auxiliary), y * ones]
        return cls(layout, values, bars, covariates, ones if weights is None else weights, ones > 0)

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
        for j, sample in by_variable.items():
            values[layout.columns(j)] = sample.readings
        exact = [row for predictor in layout.exact for row in read_if_there(table, predictor)]
        for c, external in enumerate(exact, 1):
            _refuse_recoded(layout.covariates[c], self.covariates[c][self.internal], external)
        return Rows(
            layout,
            np.hstack([self.values, values]),
            {j: np.append(bars, gaps) for j, bars in self.bars.items()},
            [np.append(*pair) for pair in zip(self.covariates, [ones, *exact, gaps], strict=True)],
            np.append(self.weights, ones * self.weights[self.main_study].mean()),
            np.append(self.internal, np.zeros(len(ones), dtype=bool)),
        )

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array) -> "Rows":
        return replace(
            self,
            values=self.values[:, rows],
            bars={j: bars[rows] for j, bars in self.bars.items()},
            covariates=[covariate[rows] for covariate in self.covariates],
            weights=self.weights[rows],
            internal=self.internal[rows],
        )

    @property
    def main_study(self) -> Array:
        """A mask of the rows of X that have weight."""
        return self.internal & (self.weights > 0)

    def count(self, columns: Array) -> Array:
        """Return how many of these measuring columns each row holds."""
        return np.asarray(np.isfinite(self.values[columns]).sum(axis=0))

    def is_complete(self, covariate: int) -> bool:
        return bool(np.isfinite(self.covariates[covariate]).all())

    def design(self, parameters: ErrorParameters, covariates: Array | list[int]) -> Array:
        """Return these covariates standardised, with shape (covariates, rows)."""
        values = np.reshape([self.covariates[c] for c in covariates], (-1, len(self)))
        centred = values - parameters.covariate_means[covariates, None]
        return centred / parameters.covariate_sds[covariates, None]

    def in_group(self, group: Group) -> Array:
        close = [np.isclose(self.covariates[c], group.value, 1e-9, 1e-12) for c in group.covariates]
        return np.all(close, axis=0)

    def centred(self, parameters: ErrorParameters, columns: Array) -> Array:
        """Return these columns less their shifts, which leaves loadings × (X − centres) + error."""
        shifts = parameters.shifts[columns]
        used = np.flatnonzero(shifts.any(axis=0))
        design = self.design(parameters, used)
        # A gap in a covariate spoils only the columns whose bias depends on it.
        unknown = (shifts[:, used] != 0) @ np.isnan(design)
        centred = self.values[columns] - shifts[:, used] @ np.nan_to_num(design)
        return np.where(unknown, np.nan, centred)

    def variances(self, parameters: ErrorParameters, columns: Array) -> Array:
        """Return the error variances, of shape (columns, rows), averaged over the true values."""
        layout = self.layout
        coef = parameters.log_variances[columns]
        logs = np.repeat(coef[:, :1], len(self), axis=1)
        for g in np.flatnonzero(coef[:, 1:].any(axis=0)):
            logs += coef[:, 1 + g, None] * self.in_group(parameters.groups[g])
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
            count = np.isfinite(values).sum(axis=0)
            share = 1 / np.where(count, count, np.nan)
            variance = self.variances(parameters, columns[:1])[0] * parameters.used[columns[0]]
            self._means[variable] = key, (np.nansum(values, axis=0) * share, variance * share)
        return self._means[variable][1]

    def groups(self) -> tuple[Group, ...]:
        """List the levels of the categorical and binary covariates, and last the events."""
        groups = []
        start = 1
        for predictor in self.layout.exact:
            covariates = tuple(range(start, start + len(predictor.variables)))
            start += len(covariates)
            if predictor.levels is not None:
                if len(covariates) > 1:
                    groups.append(
                        Group(f"{predictor.name}[{predictor.levels[0]}]", covariates, 0.0)
                    )
                dummies = zip(predictor.variables, covariates, strict=True)
                groups += [Group(name, (c,), 1.0) for name, c in dummies]
                continue
            values = self.covariates[covariates[0]][self.internal]
            if len(np.unique(values[:_FIRST_ROWS])) <= 2 and len(np.unique(values)) == 2:
                level = float(values.max())
                groups.append(Group(f"{predictor.name} = {level:g}", covariates, level))
        # A count or a continuous y has no events, so the last group is then empty.
        is_binary = np.isin(self.covariates[start][self.internal], (0, 1)).all()
        return (*groups, Group("the events", (start,), 1.0 if is_binary else np.inf))


def _refuse_recoded(name: str, internal: Array, external: Array) -> None:
    """Refuse a binary covariate that an external sample codes with other values."""
    levels = np.unique(internal)
    external_levels = np.unique(external[np.isfinite(external)])
    if len(levels) == 2 == len(external_levels) and not np.allclose(levels, external_levels):
        raise ValueError(
            f"In data, {name!r} holds {external_levels.tolist()}, but in X it holds "
            f"{levels.tolist()}. Code it alike in both."
        )
