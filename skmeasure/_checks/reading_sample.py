"""Select and rank the rows and columns in which the check ``derived`` looks for a relation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from .._input.predictor import Predictor
from .._model.model import MAX_NOISY
from .._numerics import batched
from .._numerics.batched import Array
from .._study.study import Study
from .._thresholds import NEGLIGIBLE_ERROR
from .context import CheckContext
from .filled import NORMAL_IQR

#: This many rows are examined, or one in 100 if that is more.
_SAMPLE_ROWS = 1200
#: A reading with fewer usable rows than this is not examined.
_MIN_ROWS = 20
#: A reading is compared with at most this many exact variables.
_MAX_EXACT_COMPARED = 100
#: It is compared with fewer noisy ones, as the cost grows with the square of their number.
_MAX_NOISY_COMPARED = 12
#: Of more noisy columns than a fit without the lasso takes, only this many are examined.
_MAX_READINGS = 50
#: A variable with at most this many values is treated as categorical.
MAX_GROUPS = 6


@dataclass(frozen=True)
class RankedVariables:
    """Some variables in some rows. The arrays of values have shape (variables, rows)."""

    #: The variables' indices in the study.
    indices: Array
    #: Standardised to mean 0 and variance 1.
    values: Array
    #: Equal values have equal ranks.
    ranks: Array
    #: A categorical variable's levels, counted from 0. For a variable with one dominant value, such
    #: as a hinge, 0 at that value and 1 elsewhere. Otherwise 0.
    groups: Array
    #: Shape (variables,): the numbers of distinct values.
    n_values: Array

    @classmethod
    def of(cls, values: Array) -> "RankedVariables":
        n = values.shape[1]
        order = np.argsort(values, axis=1)
        places = order + n * np.arange(len(values))[:, None]  # In the flattened arrays.
        ordered = values.take(places)
        is_new = np.ones(values.shape, bool)
        is_new[:, 1:] = ordered[:, 1:] > ordered[:, :-1]
        n_values = is_new.sum(axis=1)
        ranks = np.zeros(values.shape, np.float32)
        ranks.put(places, np.maximum.accumulate(is_new * np.arange(n), axis=1))
        groups = np.zeros(values.shape, np.int8)
        has_ties = n_values < 0.98 * n
        for j in np.flatnonzero(has_ties):
            counts = np.bincount(ranks[j].astype(int))
            n_ties = n - n_values[j]
            if n_values[j] <= MAX_GROUPS:
                groups[j, order[j]] = is_new[j].cumsum() - 1
            elif counts.max() > n_ties / 2:
                groups[j] = ranks[j] != counts.argmax()
        return cls(np.arange(len(values)), _standardised(values), ranks, groups, n_values)

    @cached_property
    def _association(self) -> Array:
        """For each pair, the largest plain or partial correlation of values or absolute values.

        Partial correlations reveal a product's factors, and absolute values reveal centred ones.
        """
        n_variables, n = self.values.shape
        measures = []
        for values in (self.values, _standardised(np.abs(self.values))):
            correlations = values @ values.T / n
            measures.append(correlations)
            # So many variables would leave the partial correlations no degrees of freedom.
            if n_variables < max(n, MAX_NOISY):
                measures.append(partial_correlations(correlations, (n_variables / n) ** 2))
        return reduce(np.maximum, map(np.abs, measures))

    def most_associated(self, variable: int, is_noisy: Array) -> Array:
        """Return the other variables or, if they are too many, those most associated with it."""
        chosen = []
        for mask, limit in ((~is_noisy, _MAX_EXACT_COMPARED), (is_noisy, _MAX_NOISY_COMPARED)):
            others = np.flatnonzero(mask & (self.indices != variable))
            if len(others) > limit:
                others = others[np.argsort(-self._association[variable, others])[:limit]]
            chosen.append(others)
        return np.sort(np.concatenate(chosen))

    def most_suspect(self, is_noisy: Array) -> Array:
        """Mark the noisy variables or, if they are too many, those closest to some other column."""
        if is_noisy.sum() <= MAX_NOISY:
            return is_noisy
        is_other = ~np.eye(len(is_noisy), dtype=bool)
        strongest = self._association.max(axis=1, where=is_other, initial=0)
        return np.isin(self.indices, np.argsort(-strongest * is_noisy)[:_MAX_READINGS])

    def subset(self, variables: Array, rows: Array) -> "RankedVariables":
        values, ranks, groups = (
            array[variables].take(rows, axis=1) for array in (self.values, self.ranks, self.groups)
        )
        if len(rows) < self.values.shape[1]:
            values = _standardised(values)
        return RankedVariables(variables, values, ranks, groups, self.n_values[variables])


@dataclass(frozen=True)
class ReadingSample:
    """One standardised reading and the other variables, sorted by it, with ties in random order."""

    #: Shape (rows,), as are the reading's error variances, in the same units.
    reading: Array
    error_variances: Array
    #: The step to which the readings are rounded, or zero.
    resolution: float
    others: RankedVariables
    #: The number of noisy variables, each of which is tested.
    n_noisy: int


def reading_samples(context: CheckContext) -> Iterator[tuple[Predictor, ReadingSample]]:
    study = context.study
    used = np.flatnonzero(context.has_weight)
    generator = np.random.default_rng(0)
    candidates = np.arange(len(used))
    if copies := study.readings.copies:
        # Any one row stands for its visit, as a derived column may show only in the later ones.
        generator.shuffle(candidates)
        candidates = candidates[np.unique(copies.visits[used[candidates]], return_index=True)[1]]
    size = min(len(candidates), max(_SAMPLE_ROWS, len(candidates) // 100))
    drawn = generator.choice(candidates, size, replace=False)
    ranked = RankedVariables.of(study.variables.values.take(drawn, axis=1))
    is_noisy = np.isin(ranked.indices, study.builder.terms.corrected)
    is_suspect = ranked.most_suspect(is_noisy)
    for j, variable, reading, variances in _readings(study, drawn, used[drawn]):
        if not is_suspect[variable]:
            continue
        variances = np.broadcast_to(variances, reading.shape)
        # A floor or a ceiling may be free of error, as a non-smoker's zero is.
        low, high = np.fmin.reduce(reading), np.fmax.reduce(reading)
        has_error = (low < reading) & (reading < high) & (variances > 0)
        rows, step = _sorted_units(reading, np.flatnonzero(has_error))
        if len(rows) >= _MIN_ROWS and (sd := reading[rows].std()):
            standardised = (reading[rows] - reading[rows].mean()) / sd
            others = ranked.subset(ranked.most_associated(variable, is_noisy), rows)
            variances = _capped(variances[rows] / sd**2, standardised)
            sample = ReadingSample(standardised, variances, step / sd, others, int(is_noisy.sum()))
            yield context.spec.noisy[j], sample


def _capped(variances: Array, reading: Array) -> Array:
    """Shrink the error variances if half of the sorted readings lie closer than they allow.

    The error of a skewed reading is smaller than the stated one in the crowded part of its range.
    """
    half = len(reading) // 2
    sd = np.min(reading[half:] - reading[:-half]) / NORMAL_IQR
    # A rounded reading may have one value in half of the rows.
    return variances * min(1, sd**2 / batched.quantile(variances, 0.5)) if sd else variances


def partial_correlations(correlations: Array, ridge: float) -> Array:
    """Return the absolute correlation of each pair of variables, given all the others."""
    precision = np.linalg.inv(correlations + ridge * np.eye(len(correlations)))
    return np.abs(precision) / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))


def _readings(study: Study, drawn: Array, rows: Array) -> Iterator[tuple[int, int, Array, Array]]:
    """Yield each noisy column, and each mean of replicates, in the sampled rows.

    That is its index among the noisy predictors and among the variables, its values and its error
    variances. ``drawn`` counts only the rows with weight, and ``rows`` counts all the table's.
    """
    spec = study.builder.spec
    variables = study.variables
    errors = batched.select(study.error_covariances, rows)
    mean_error = errors.mean(axis=0) + np.diag(variables.berkson[spec.noisy_variables])
    sd = np.sqrt(np.diag(mean_error)) + 1e-150
    # This share of each error's variance cannot be predicted from the other columns' errors.
    correlations = mean_error / np.outer(sd, sd) + 1e-9 * np.eye(len(sd))
    unique = 1 / np.diag(batched.inverse(correlations[None])[0])
    for j, (predictor, variable) in enumerate(zip(spec.noisy, spec.noisy_variables, strict=True)):
        is_corrected = variable in study.builder.terms.corrected
        if not is_corrected or variables.error_ratios[variable] < NEGLIGIBLE_ERROR:
            continue
        if predictor.error.interchangeable or not predictor.error.has_substudy:
            variances = errors[:, j, j] + variables.berkson[variable]
            values = predictor.recording.to_error_scale(variables.values[variable, drawn])
            if variable in variables.heaped:
                values = np.where(variables.heaped[variable][drawn], np.nan, values)
            yield j, variable, values, unique[j] * variances
        if predictor.error.has_substudy:
            columns = study.readings.as_seen(j)
            for index, reading in enumerate(columns[: predictor.error.n_noisy_columns, rows]):
                yield j, variable, reading, unique[j] * study.reading_variance(j, index)


def _standardised(values: Array) -> Array:
    """Standardise each variable. A constant one becomes zero."""
    centred = values - values.mean(axis=1, keepdims=True)
    sd = np.sqrt(np.einsum("an,an->a", centred, centred) / values.shape[1])[:, None]
    return centred / np.where(sd > 1e-12 * np.abs(values[:, :1]), sd, np.inf)


def _sorted_units(reading: Array, rows: Array) -> tuple[Array, float]:
    """Return one row for each unit, sorted by the reading, and the step of the rounding.

    Rows with the same reading are one unit, such as a district, unless rounding made them equal.
    """
    rows = rows[np.argsort(reading[rows], kind="stable")]
    values, firsts, counts = np.unique(reading[rows], return_index=True, return_counts=True)
    # A few readings may be off the step, as odd pressures are among even ones. They seldom repeat.
    has_ties = len(values) < len(rows)
    step = (_step(values) or _step(values[counts > 1])) if has_ties else 0.0
    return (rows, step) if step else (rows[firsts], 0.0)


def _step(values: Array) -> float:
    """Return the distance between most neighbours among several sorted values, or else zero."""
    steps = np.diff(values)
    if len(steps) < 8:
        return 0.0
    step = float(batched.quantile(steps, 0.5))
    return step if np.mean(np.abs(steps - step) < 0.01 * step) > 0.6 else 0.0
