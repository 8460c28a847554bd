"""Find so many dummies with few rows that they cause incidental-parameter bias.

With a dummy for every m rows, a logistic model's other coefficients are too large by a fraction of
about 1 / (m − 1). A linear or Poisson model has no such bias until it is corrected: the dummies
absorb that fraction of the error, so the correction is too large.
"""

import numpy as np

from .._methods import CorrectedScore
from .._model.quantities import Quantity
from .._numerics.batched import Array
from .._study.two_phase import TwoPhaseStudy
from .._thresholds import MANY_SPARSE_LEVELS, MATERIAL_SHARE, SPARSE_LEVEL_ROWS
from . import lines
from .context import CheckContext, ColumnFinding, Finding
from .materiality import is_material

#: The largest counts decide their groups' effects. In simulations that about doubles the bias of
#: a method that has no model for X.
_COUNT_FACTOR = 2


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
    if not _biases_others(context, sparse, inflation):
        return None
    found = map(context.first_column, context.predictors_of(sparse))
    columns = list({column.position: column for column in found}.values())
    effect = (
        f"inflates the other coefficients by about {inflation:.0%}. If they are matched sets, use "
        "skmeasure.ConditionalLogit."
    )
    if isinstance(study.builder.family, Quantity):
        effect = (
            "biases this correction, as the dummies absorb part of the error. "
            "skmeasure.CorrectedScoreRegressor allows for that if y is continuous, no column is "
            "misclassified, and the noisy ones enter as lines, squares or products."
        )
    verb, line = lines.without_columns(context, columns)
    return ColumnFinding(
        f"{len(sparse)} dummies, such as {variables.names[sparse[0]]!r}, have too few rows a "
        f"level: typically {np.median(sizes[np.isin(dummies, sparse)]):.0f} of {n_rows:,}. That "
        f"{effect}",
        "Otherwise merge levels. Or, if the groups are no confounder, pass them as clusters, and "
        f"{verb} their columns",
        line,
    )


def _biases_others(context: CheckContext, sparse: Array, inflation: float) -> bool:
    study = context.study
    if (fit := context.full_fit) is None:
        return inflation > MATERIAL_SHARE
    estimates = fit.wald.estimates
    at_stake = estimates
    family = study.builder.family
    if isinstance(family, Quantity) and not isinstance(study, TwoPhaseStudy):
        if not study.builder.has_states:
            unreliabilities = (
                study.bias_sensitivity(j).unreliability for j, _ in context.corrected_predictors()
            )
            reliability = max(1 - max(unreliabilities, default=0), 0.01)
            at_stake = (estimates - fit.as_naive.wald.estimates) / reliability
        if family.is_count and context.method.assumes == "nothing":
            at_stake = _COUNT_FACTOR * at_stake
    se = np.sqrt(fit.wald.variances) + 1e-300
    is_biased = is_material(inflation * at_stake / se, estimates / se)
    return bool(np.delete(is_biased, [0, *(1 + sparse)]).any())
