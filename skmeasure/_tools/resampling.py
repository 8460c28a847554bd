"""Draw one resample: of the units, and of what the error takes from other studies."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import resample

from .._input.sampling import Sampling
from .._numerics.batched import Array
from ..error_statements import Reference, Reliability, Replicates, ScaledError, Validation


def resampled(sampling: Sampling, seed: int) -> Array:
    """The weights of one resample."""
    generator, weights, subjects = np.random.default_rng(seed), sampling.weights, sampling.subjects
    counts: Array
    if subjects is not None and sampling.clusters is None:
        strata, counts = sampling.unit_strata, np.zeros(len(weights))
        for rows in (strata == stratum for stratum in np.unique(strata[subjects > 0])):
            counts[rows] = generator.multinomial(
                subjects[rows].sum(), weights[rows] / weights[rows].sum()
            )
        return counts
    present = np.flatnonzero(sampling.counted)
    if sampling.strata is None:
        counts = 1.0 * np.bincount(
            generator.choice(present, len(present)), minlength=len(sampling.counted)
        )
    else:
        sizes, strata = sampling.stratum_sizes.astype(int), sampling.unit_strata
        drawn = np.repeat(np.arange(len(sizes)), sizes - 1)
        places = (sizes.cumsum() - sizes)[drawn] + generator.integers(sizes[drawn])
        counts = np.bincount(np.argsort(strata, kind="stable")[places], minlength=len(strata))
        counts = counts * (sizes / (sizes - 1))[strata]
    counts = counts if sampling.clusters is None else counts[sampling.clusters]
    return weights * counts if subjects is None else np.round(subjects * counts)


def redrawn_error(stated: Any, seed: int, generator: np.random.Generator) -> Any:
    """The statement with what it takes from other studies drawn anew; itself if that is nothing."""
    match stated:
        case Reliability() if stated.se:
            return Reliability(float(np.clip(generator.normal(stated.value, stated.se), 0.01, 1)))
        case Replicates() | Validation() | Reference() if stated.data is not None:
            # One seed keeps together the variables that share their sample.
            return replace(stated, data=resample(stated.data, random_state=seed))
        case ScaledError():
            inner = redrawn_error(stated.error_variance, seed, generator)
            return stated if inner is stated.error_variance else ScaledError(inner, stated.factor)
        case Mapping() | list() | tuple():
            old = list(stated.values() if isinstance(stated, Mapping) else stated)
            new = [redrawn_error(each, seed, generator) for each in old]
            if any(map(operator.is_not, old, new)):
                return dict(zip(stated, new, strict=True)) if isinstance(stated, Mapping) else new
    return stated
