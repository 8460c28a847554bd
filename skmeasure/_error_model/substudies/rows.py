"""Every column that measures a noisy variable, beside the covariates that its error may follow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._input.error_specs import ExternalSample, Role, Substudy
from ..._input.model_spec import ModelSpec
from ..._input.predictor import Predictor
from ..._input.readings import Readings, read_if_there
from ..._numerics.batched import Array
from ..parameters import ErrorParameters, Group


@dataclass(frozen=True)
class Layout:
    """The columns, including those that only another sample holds."""

    spec: ModelSpec

    @cached_property
    def noisy(self) -> list[Predictor]:
        return self.spec.noisy

    @cached_property
    def variables(self) -> Array:
        return np.array(
            [j for j, predictor in enumerate(self.noisy) for _ in predictor.error.roles]
        )

    @cached_property
    def roles(self) -> Array:
        return np.array([role for predictor in self.noisy for role in predictor.error.roles])

    @cached_property
    def studied(self) -> dict[int, Substudy]:
        return {j: s.error for j, s in enumerate(self.noisy) if isinstance(s.error, Substudy)}

    @cached_property
    def labels(self) -> list[str]:
        labels = []
        for predictor in self.noisy:
            own = dict(zip(predictor.error.present, predictor.labels, strict=False))
            references = getattr(predictor.error, "references", [None])
            labels += [own.get(j, str(column)) for j, column in enumerate(references)]
        return labels

    @cached_property
    def exact(self) -> list[Predictor]:
        predictors = (*self.spec.predictors, *self.spec.auxiliary)
        return [predictor for predictor in predictors if not predictor.noisy]

    @cached_property
    def covariates(self) -> list[str]:
        return [
            "1",
            *(name for predictor in self.exact for name in predictor.variables),
            "the outcome",
        ]

    @cached_property
    def _columns(self) -> dict[tuple[int, tuple[Role, ...]], Array]:
        return {}

    def columns(self, variable: int, *roles: Role) -> Array:
        if (key := (variable, roles)) not in self._columns:
            own = (self.variables == variable) & np.isin(self.roles, roles or list(Role))
            self._columns[key] = np.flatnonzero(own)
        return self._columns[key]

    def reference_columns(self, variable: int) -> Array:
        return self.columns(variable, Role.UNBIASED, Role.TRUE)


@dataclass(frozen=True)
class Rows:
    """NaN stands for what a row lacks."""

    layout: Layout
    #: Shape (columns, rows).
    values: Array
    #: By variable, the variances that the rows state.
    bars: dict[int, Array]
    #: In the user's units.
    covariates: list[Array]
    weights: Array
    #: A mask of those that are rows of X, and not of another sample.
    internal: Array

    @classmethod
    def of(cls, readings: Readings, y: Array | float, weights: Array | None = None) -> "Rows":
        layout, count = Layout(readings.spec), len(readings)
        values, bars = np.full((len(layout.roles), count), np.nan), dict[int, Array]()
        for j, (predictor, columns) in enumerate(readings.noisy):
            present = list(predictor.error.present)
            values[layout.columns(j)[present]] = columns[: len(present)] - predictor.error.mean
            bars |= {j: columns[-1]} if predictor.error.has_bars else {}
        pairs = zip(readings.spec.predictors, readings.columns, strict=True)
        exact = [
            *(columns for predictor, columns in pairs if not predictor.noisy),
            *readings.auxiliary,
        ]
        ones = np.ones(count)
        covariates = [ones, *(row for columns in exact for row in columns), y * ones]
        return cls(layout, values, bars, covariates, ones if weights is None else weights, ones > 0)

    def with_external_samples(self) -> "Rows":
        """Then the rows of each other sample, which weigh as much as one of these."""
        layout, samples, rows = self.layout, dict[int, dict[int, ExternalSample]](), self
        for j, error in layout.studied.items():
            if error.outside:
                samples.setdefault(error.outside.fingerprint, {})[j] = error.outside
        for held in samples.values():
            table = next(iter(held.values())).table
            gaps = np.full(table.shape[0], np.nan)
            values = np.tile(gaps, (len(layout.roles), 1))
            for j, outside in held.items():
                values[layout.columns(j)] = outside.readings
            exact = [row for predictor in layout.exact for row in read_if_there(table, predictor)]
            for name, ours, theirs in zip(
                layout.covariates[1:], self.covariates[1:], exact, strict=False
            ):
                levels, others = np.unique(ours), np.unique(theirs[np.isfinite(theirs)])
                if len(levels) == 2 == len(others) and not np.allclose(levels, others):
                    raise ValueError(
                        f"In data, {name!r} holds {others.tolist()}, but in X it holds "
                        f"{levels.tolist()}. Code it alike in both."
                    )
            covariates = zip(rows.covariates, [gaps**0, *exact, gaps], strict=True)
            rows = Rows(
                layout,
                np.hstack([rows.values, values]),
                {j: np.append(bars, gaps) for j, bars in rows.bars.items()},
                [np.append(*pair) for pair in covariates],
                np.append(rows.weights, gaps**0 * self.weights[self.weights > 0].mean()),
                np.append(rows.internal, gaps > 0),
            )
        return rows

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array) -> "Rows":
        return replace(
            self,
            values=self.values[:, rows],
            bars={j: bars[rows] for j, bars in self.bars.items()},
            covariates=[each[rows] for each in self.covariates],
            weights=self.weights[rows],
            internal=self.internal[rows],
        )

    def design(self, parameters: ErrorParameters, covariates: Array | list[int]) -> Array:
        means = parameters.covariate_means[covariates, None]
        sds = parameters.covariate_sds[covariates, None]
        chosen = np.reshape([self.covariates[j] for j in covariates], (-1, len(self)))
        return (chosen - means) / sds

    def holds(self, group: Group) -> Array:
        close = (np.isclose(self.covariates[j], group.value, 1e-9, 1e-12) for j in group.covariates)
        return np.all(list(close), axis=0)

    def centred(self, parameters: ErrorParameters, columns: Array) -> Array:
        """The readings less their shifts."""
        shifts = parameters.shifts[columns]
        used = np.flatnonzero(shifts.any(axis=0))
        design = self.design(parameters, used)
        # A row may lack a covariate that only other columns follow.
        unknown = (shifts[:, used] != 0) @ np.isnan(design)
        return np.where(
            unknown, np.nan, self.values[columns] - shifts[:, used] @ np.nan_to_num(design)
        )

    def variances(self, parameters: ErrorParameters, columns: Array) -> Array:
        """Of single readings, averaged over the true values: (columns, rows)."""
        layout, slopes = self.layout, parameters.log_variances[columns]
        logs = np.repeat(slopes[:, :1], len(self), axis=1)
        for g in np.flatnonzero(slopes[:, 1:].any(axis=0)):
            logs += slopes[:, 1 + g, None] * self.holds(parameters.groups[g])
        result = np.exp(logs) * (layout.roles[columns, None] != Role.TRUE)
        for row, j in zip(result, layout.variables[columns], strict=True):
            if j not in layout.studied:
                row[:] = parameters.stated[j, j] * self.bars.get(j, 1.0)
        return result

    def reference_mean(self, parameters: ErrorParameters, variable: int) -> tuple[Array, Array]:
        """The mean of a variable's unbiased readings, less its centre, and that mean's variance."""
        columns = self.layout.reference_columns(variable)
        # Most differences in the error model move none of this.
        key = (
            parameters.shifts[columns].tobytes(),
            parameters.log_variances[columns].tobytes(),
            parameters.stated[variable, variable],
        )
        known, result = self._anchors.get(variable, (None, None))
        if known == key and result:
            return result
        values = self.centred(parameters, columns)
        count = np.isfinite(values).sum(axis=0)
        per_count = 1 / np.where(count, count, np.nan)
        variance = self.variances(parameters, columns[:1])[0] * parameters.used[columns[0]]
        result = np.nansum(values, axis=0) * per_count, variance * per_count
        self._anchors[variable] = key, result
        return result

    @cached_property
    def _anchors(self) -> dict[int, tuple[object, tuple[Array, Array]]]:
        return {}

    def groups(self) -> tuple[Group, ...]:
        """Each level of the categorical covariates, and the events."""
        groups, start = [], 1
        for predictor in self.layout.exact:
            own = tuple(range(start, start := start + len(predictor.variables)))
            if predictor.levels is not None:
                groups += [Group(f"{predictor.name}[{predictor.levels[0]}]", own, 0.0)] * (
                    len(own) > 1
                )
                groups += [
                    Group(n, (j,), 1.0) for n, j in zip(predictor.variables, own, strict=True)
                ]
                continue
            values = self.covariates[own[0]][self.internal]
            if len(np.unique(values[:200])) <= 2 == len(levels := np.unique(values)):
                groups.append(Group(f"{predictor.name} = {levels[1]:g}", own, float(levels[1])))
        # A count or a continuous y has no events, so the last group is then empty.
        is_class = np.isin(self.covariates[start][self.internal], (0, 1)).all()
        return (*groups, Group("the events", (start,), 1.0 if is_class else np.inf))
