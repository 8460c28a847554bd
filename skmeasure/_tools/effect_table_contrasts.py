"""Estimate the rows of a table of effects from one fit.

A term is a product of one factor for each variable. A predictor with bands enters through its
factor's means within them, and any other through its factor at a value.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._numerics.intervals import Wald
from ..error_statements import Column
from .bands import BandMeans
from .effect_table_rows import Row, TablePredictor
from .results import Results, assign


def contrasts(
    fit: Results,
    predictors: list[TablePredictor],
    rows: list[Row],
    at: Mapping[Column, Any],
    bands_are_known: bool = False,
) -> Wald:
    """Estimate each row's difference in η; for an interaction, the difference of differences.

    Unless ``bands_are_known``, the covariance allows for the sampling error of the bands.
    """
    base_point = fit.estimator.variable_means_.copy()
    for predictor in predictors:
        if predictor.bands is None:
            assign(base_point, predictor.settings(fit, predictor.reference))
    held = set[int]()
    for column, value in at.items():
        settings = fit.settings(column, value)
        assign(base_point, settings)
        held.update(settings)
    banded = [(p, BandMeans.of(fit, p.bands)) for p in predictors if p.bands is not None]
    positions = tuple(means.variable.position for _, means in banded)
    # Each of the factors has shape (rows, terms). The last is that of all the other variables.
    band_weights = [_band_weights(predictor, rows, held) for predictor, _ in banded]
    factors = []
    for (_, means), weights in zip(banded, band_weights, strict=True):
        value = means.variable.to_user(base_point[[means.variable.position]])
        is_averaged = weights.any(axis=1, keepdims=True)
        factors.append(
            np.where(is_averaged, means.averaged(weights), fit.factors(means.variable, value))
        )
    factors.append(np.array([_at_values(fit, row, base_point, positions) for row in rows]))
    combinations = np.prod(factors, axis=0)
    wald = fit.contrast_or_nan(combinations)
    for k, (_, means) in enumerate([] if bands_are_known else banded):
        coefficients = fit.slopes * np.prod(np.delete(factors, k, axis=0), axis=0)
        error = means.sampling_error(band_weights[k], coefficients)
        wald = fit.with_error(wald, combinations, error)
    return wald


def _band_weights(predictor: TablePredictor, rows: list[Row], held: set[int]) -> Array:
    """Return each row's weights on a predictor's bands, which are zero where ``at`` holds it."""
    weights = np.zeros((len(rows), len(predictor.reference)))
    if held.isdisjoint(predictor.variables):
        weights[:] = predictor.reference
    for j, row in enumerate(rows):
        for member, comparison in row:
            if member is predictor:
                weights[j] = comparison.value - predictor.reference
    return weights


def _at_values(fit: Results, row: Row, base_point: Array, leave_out: tuple[int, ...]) -> Array:
    """Return a row's combination of the terms, without the factors of the variables with bands."""
    members = [(predictor, comparison) for predictor, comparison in row if predictor.bands is None]
    # Each predictor is at its compared value (+1) or at its reference (−1).
    corners = np.array(list(product([1, -1], repeat=len(members))))
    points = np.tile(base_point, (len(corners), 1))
    for point, signs in zip(points, corners, strict=True):
        for (predictor, comparison), sign in zip(members, signs, strict=True):
            value = comparison.value if sign > 0 else predictor.reference
            assign(point, predictor.settings(fit, value))
    return corners.prod(axis=1) @ fit.design(points, leave_out)
