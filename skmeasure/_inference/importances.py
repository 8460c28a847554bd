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
    statement, terms, gram = fit.encoder.statement, fit.encoder.terms, study.problem.gram
    owners = statement.owners
    holding: list[list[int]] = [[] for _ in statement.sources]
    for term, product in enumerate(terms.products):
        for j in {owners[terms.parents[feature]] for feature in product}:
            holding[j].append(term)
    result = np.zeros(
        1 + max(max(source.positions) for source in (*statement.sources, *statement.aside))
    )
    scales = dict(zip(owners, study.variables.scale, strict=True))
    for j, (source, own) in enumerate(zip(statement.sources, holding, strict=True)):
        coef = fit.coef[own] * fit.units.scale
        variance = coef @ gram[np.ix_(own, own)] @ coef - (coef @ gram[0, own]) ** 2
        size = np.sqrt(np.maximum(variance, 0)) / (scales[j] if source.levels is None else 1)
        positions = list(source.positions)
        result[positions] = np.maximum(result[positions], size)
    result[[source.positions[0] for source in statement.aside]] = result.max()
    return result
