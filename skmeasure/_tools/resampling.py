"""Draw one bootstrap resample: of the sampling units, and of any external study of the error."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import resample

from .._input.sampling import Sampling
from .._numerics.batched import Array
from ..error_statements import (
    Censored,
    Multiplicative,
    Reference,
    Reliability,
    Replicates,
    ScaledError,
    Validation,
)


def resampled_weights(sampling: Sampling, seed: int) -> Array:
    """Return each row's weight in one resample."""
    generator = np.random.default_rng(seed)
    counts = sampling.counts
    if counts is not None and sampling.clusters is None:
        # The weights are frequencies, so the subjects are drawn and not the rows.
        frequencies = np.zeros(len(counts))
        for stratum in np.unique(sampling.unit_strata[counts > 0]):
            rows = sampling.unit_strata == stratum
            probabilities = sampling.weights[rows] / sampling.weights[rows].sum()
            frequencies[rows] = generator.multinomial(counts[rows].sum(), probabilities)
        return frequencies
    draws = _unit_counts(sampling, generator)
    if sampling.clusters is not None:
        draws = draws[sampling.clusters]
    return sampling.weights * draws if counts is None else np.round(counts * draws)


def _unit_counts(sampling: Sampling, generator: np.random.Generator) -> Array:
    """Count each unit's draws. A stratum of n units has n − 1 draws, scaled by n / (n − 1)."""
    n_units = len(sampling.counted)
    if sampling.strata is None:
        units = np.flatnonzero(sampling.counted)
        return np.bincount(generator.choice(units, len(units)), minlength=n_units).astype(float)
    sizes = sampling.stratum_sizes.astype(int)
    starts = sizes.cumsum() - sizes
    units_by_stratum = np.argsort(sampling.unit_strata, kind="stable")
    draw_strata = np.repeat(np.arange(len(sizes)), sizes - 1)
    drawn = units_by_stratum[starts[draw_strata] + generator.integers(sizes[draw_strata])]
    return np.bincount(drawn, minlength=n_units) * (sizes / (sizes - 1))[sampling.unit_strata]


def redrawn_error(stated: Any, seed: int, generator: np.random.Generator) -> Any:
    """Redraw what a stated error takes from other studies. Return the same object if nothing."""
    match stated:
        case Reliability() if stated.se:
            return Reliability(float(np.clip(generator.normal(stated.value, stated.se), 0.01, 1)))
        case Replicates() | Validation() | Reference() if stated.data is not None:
            # With one seed, the variables that share an external sample get the same rows of it.
            return replace(stated, data=resample(stated.data, random_state=seed))
        case Censored() | Multiplicative():
            inner = redrawn_error(stated.error, seed, generator)
            return stated if inner is stated.error else replace(stated, error=inner)
        case ScaledError():
            inner = redrawn_error(stated.error_variance, seed, generator)
            return stated if inner is stated.error_variance else ScaledError(inner, stated.factor)
        case Mapping() | list() | tuple():
            old = list(stated.values() if isinstance(stated, Mapping) else stated)
            new = [redrawn_error(error, seed, generator) for error in old]
            if any(map(operator.is_not, old, new)):
                return dict(zip(stated, new, strict=True)) if isinstance(stated, Mapping) else new
    return stated
