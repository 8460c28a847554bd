"""Draw one bootstrap resample: of the sampling units, and of any external study of the error."""

import operator
from collections.abc import Callable, Mapping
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
from ..misclassified import Misclassified, drawn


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
    units = units_by_stratum[starts[draw_strata] + generator.integers(sizes[draw_strata])]
    return np.bincount(units, minlength=n_units) * (sizes / (sizes - 1))[sampling.unit_strata]


def redrawn_study(stated: Any, seed: int, generator: np.random.Generator) -> Any:
    """Redraw what one statement takes from another study. Return the same object if nothing."""
    match stated:
        case Reliability() if stated.se:
            return Reliability(float(np.clip(generator.normal(stated.value, stated.se), 0.01, 1)))
        case Replicates() | Validation() | Reference() if stated.data is not None:
            # With one seed, the variables that share an external sample get the same rows of it.
            return replace(stated, data=resample(stated.data, random_state=seed))
    return stated


def drawn_figures(stated: Any, generator: np.random.Generator) -> Any:
    """Draw one statement's uncertain sensitivity and specificity, if it has any."""
    is_uncertain = isinstance(stated, Misclassified) and stated.is_uncertain
    return drawn(stated, generator) if is_uncertain else stated


def restated(stated: Any, change: Callable[[Any], Any]) -> Any:
    """Change each statement within a stated error. Return the same object if none changes."""
    match stated:
        case Censored() | Multiplicative():
            inner = restated(stated.error, change)
            return stated if inner is stated.error else replace(stated, error=inner)
        case ScaledError():
            inner = restated(stated.error_variance, change)
            return stated if inner is stated.error_variance else ScaledError(inner, stated.factor)
        case Mapping() | list() | tuple():
            old = list(stated.values() if isinstance(stated, Mapping) else stated)
            new = [restated(error, change) for error in old]
            if any(map(operator.is_not, old, new)):
                return dict(zip(stated, new, strict=True)) if isinstance(stated, Mapping) else new
    return change(stated)
