"""Find so many dummies with few rows that they cause incidental-parameter bias.

With a dummy for every m rows, a logistic model's other coefficients are too large by a fraction of
about 1 / (m − 1).
"""

import numpy as np

from .._methods import CorrectedScore
from .._model.quantities import Quantity
from .._study.two_phase import TwoPhaseStudy
from .._thresholds import MANY_SPARSE_LEVELS, MATERIAL_BIAS, SPARSE_LEVEL_ROWS
from .columns import code_to_drop
from .context import CheckContext, Finding

#: From this inflation, as in pairs and triples, even a null effect has too small a standard error.
_SEVERE_INFLATION = 1 / 4


def _is_free_of_bias(context: CheckContext) -> bool:
    """Least squares and Poisson regression have no incidental-parameter bias until corrected.

    The corrections of least squares allow for the rows' leverage in a linear model, and the
    corrected score does in a polynomial too.
    """
    builder = context.study.builder
    if not isinstance(builder.family, Quantity) or isinstance(context.study, TwoPhaseStudy):
        return False
    if not builder.corrects:
        return True
    basis = builder.model.basis
    if not builder.family.is_least_squares or builder.has_states or basis.curves:
        return False
    return not basis.pairs or isinstance(context.method, CorrectedScore)


def find_sparse_levels(context: CheckContext) -> Finding | None:
    study = context.study
    variables = study.variables
    n_rows = len(study.problem)
    dummies = np.flatnonzero(~variables.many_valued)
    if len(dummies) < MANY_SPARSE_LEVELS or study.problem.penalty or _is_free_of_bias(context):
        return None
    sizes = (variables.values[dummies] > variables.ranges[0, dummies, None]).sum(axis=1)
    sparse = dummies[(sizes > 0) & (sizes < SPARSE_LEVEL_ROWS)]
    if len(sparse) < MANY_SPARSE_LEVELS:
        return None
    inflation = len(sparse) / max(n_rows - len(sparse), 1)
    if inflation < _SEVERE_INFLATION:
        if (fit := context.full_fit) is None:
            return None
        z = np.delete(np.abs(fit.wald.estimates) / np.sqrt(fit.wald.variances), [0, *(1 + sparse)])
        if inflation * np.nanmax(z, initial=0) < MATERIAL_BIAS:
            return None
    columns = list(map(context.first_column, dict.fromkeys(context.predictors_of(sparse))))
    effect = (
        f"inflates the other coefficients by about {inflation:.0%}. Matched sets need "
        "skmeasure.ConditionalLogit."
    )
    if isinstance(study.builder.family, Quantity):
        effect = (
            "biases this correction, as the dummies absorb part of the error. "
            "skmeasure.CorrectedScoreRegressor allows for that if y is continuous, no column is "
            "misclassified, and the noisy ones enter as lines, squares or products."
        )
    return Finding(
        f"{len(sparse)} dummies, such as {variables.names[sparse[0]]!r}, have too few rows a "
        f"level: typically {np.median(sizes[np.isin(dummies, sparse)]):.0f} of {n_rows:,}. That "
        f"{effect}",
        "Otherwise merge levels, or pass the column as clusters and drop it from X",
        code_to_drop(columns),
    )
