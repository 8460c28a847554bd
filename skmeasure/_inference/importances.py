"""One measure of importance for each column of X, whatever terms it gives rise to."""

from typing import Any

import numpy as np

from .._numerics.batched import Array
from .._study.study import Study
from .fit import Fit


def column_importances(study: Study, fit: Fit[Any]) -> Array:
    """A variable's further readings or variances get its own, so that they are kept together.

    A column that has no coefficient is always kept.
    """
    spec, terms, gram = fit.builder.spec, fit.builder.terms, study.problem.gram
    owners = spec.owners
    holding: list[list[int]] = [[] for _ in spec.predictors]
    for term, product in enumerate(terms.products):
        for j in {owners[terms.parents[feature]] for feature in product}:
            holding[j].append(term)
    result = np.zeros(
        1 + max(max(predictor.positions) for predictor in (*spec.predictors, *spec.special))
    )
    scales = dict(zip(owners, study.variables.scale, strict=True))
    for j, (predictor, own) in enumerate(zip(spec.predictors, holding, strict=True)):
        coef = fit.coef[own] * fit.units.scale
        variance = coef @ gram[np.ix_(own, own)] @ coef - (coef @ gram[0, own]) ** 2
        size = np.sqrt(np.maximum(variance, 0)) / (scales[j] if predictor.levels is None else 1)
        positions = list(predictor.positions)
        result[positions] = np.maximum(result[positions], size)
    result[[predictor.positions[0] for predictor in spec.special]] = result.max()
    return result
