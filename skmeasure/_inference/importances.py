"""One measure of importance for each column of X, whatever terms it gives rise to."""

from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._study.study import Study
from .fit import Fit


def column_importances(study: Study, fit: Fit[Any]) -> Array:
    """Return the SD of the part of η that involves each column, per SD of a numeric column.

    For a linear term that is the absolute coefficient. A variable's replicates and error bars share
    its importance, so that a selector keeps them together. A column that has no coefficient, such
    as an offset, gets the greatest, so that it is always kept. With several classes, it is the root
    mean square over their comparisons.
    """
    spec = fit.builder.spec
    terms = fit.builder.terms
    gram = study.problem.gram
    owners = spec.owners
    terms_by_predictor: list[list[int]] = [[] for _ in spec.predictors]
    for term, product in enumerate(terms.products):
        for j in {owners[terms.parents[feature]] for feature in product}:
            terms_by_predictor[j].append(term)
    last_column = max(max(predictor.positions) for predictor in (*spec.predictors, *spec.special))
    result = np.zeros(last_column + 1)
    coefs = fit.units.scale * fit.coef[fit.units.layout.positions]  # (predictors, terms)
    if fit.builder.comparisons:
        coefs = fit.builder.comparisons.contrasts @ coefs
    scales = dict(zip(owners, study.variables.scale, strict=True))
    for j, (predictor, involved) in enumerate(
        zip(spec.predictors, terms_by_predictor, strict=True)
    ):
        covariance = gram[np.ix_(involved, involved)] - np.outer(
            gram[0, involved], gram[0, involved]
        )
        variance = np.mean(np.sum(coefs[:, involved] @ covariance * coefs[:, involved], axis=1))
        importance = np.sqrt(np.maximum(variance, 0))
        if fit.has_lasso:
            # A selector takes any small number for the lasso's zero, so units must not matter.
            importance /= fit.units.scale
        elif predictor.levels is None:
            importance /= scales[j]
        positions = list(predictor.positions)
        result[positions] = np.maximum(result[positions], importance)
    result[[predictor.positions[0] for predictor in spec.special]] = result.max()
    return result
