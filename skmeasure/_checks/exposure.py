"""Find a time at risk that was given as the offset, in place of its logarithm."""

from dataclasses import replace

import numpy as np

from .._model.block import Block
from .._model.poisson import Poisson
from .._model.problem import Problem
from .._numerics.batched import Array
from .._solve.loss import Loss
from .._solve.ordinary import OrdinaryFit, maximise
from .._thresholds import OFFSET_LOG_LIKELIHOOD_GAIN
from .context import CheckContext, ColumnFinding, Finding
from .materiality import is_material

#: An offset with a smaller SD does little harm either way.
_MIN_SD = 0.3
#: Beyond this an exponential is too large to show whether it is a whole number.
_MAX_LOGARITHM = 20


def find_unlogged_exposure(context: CheckContext) -> Finding | None:
    study = context.study
    spec = context.spec
    if type(study.builder.family) is not Poisson or spec.offset is None:
        return None
    problem = study.problem.pilot
    rows = problem.merged()
    offset = rows.offset
    assert offset is not None
    if offset.min() <= 0 or offset.std() < _MIN_SD or _is_logarithm_of_counts(offset):
        return None
    given, with_given = _ordinary_fit(problem, rows, offset)
    logged, with_logarithm = _ordinary_fit(problem, rows, np.log(offset))
    with_none = _ordinary_fit(problem, rows, np.zeros_like(offset))[1]
    size = problem.effective_size / problem.design_effect / max(logged.dispersion, 1.0)
    gain = with_logarithm - with_given
    if with_logarithm < with_none:
        # The outcome does not rise with the time, so the logarithm wins only by varying less. That
        # is so where an event ends the follow-up, and then the likelihoods are those of the time.
        # They can be compared once the Jacobian puts both on the scale of the offset.
        if len(np.unique(study.outcome.y)) > 2:
            return None
        gain -= float(rows.weights @ (rows.y * np.log(offset)))
    if gain * size < OFFSET_LOG_LIKELIHOOD_GAIN:
        return None
    se = np.sqrt(np.diag(np.linalg.pinv(logged.information)) / size) + 1e-300
    if not is_material((given.coef - logged.coef) / se, logged.coef / se).any():
        return None
    name = spec.auxiliary[spec.offset].name
    column = next(column for column in context.columns if column.name == name)
    return ColumnFinding(
        f"The offset {column.name!r} is positive in every row, and its logarithm fits the outcome "
        "far better. It may be a time at risk or a population that has not been logged.",
        "If so, take the logarithm",
        column.assignment(f"np.log({column.numeric_code})"),
    )


def _is_logarithm_of_counts(offset: Array) -> bool:
    """Whether the offset's exponentials are all whole numbers, as days and populations are."""
    if offset.max() > _MAX_LOGARITHM:
        return False
    return np.allclose(offset, np.log(np.exp(offset).round()), rtol=1e-6, atol=0)


def _ordinary_fit(problem: Problem, rows: Block, offset: Array) -> tuple[OrdinaryFit, float]:
    """Return the ordinary fit with this offset, and its mean log-likelihood."""
    problem = problem.with_groups([replace(rows, offset=offset)])
    with np.errstate(all="ignore"):
        fit = maximise(problem, 1e-4, 15)
    return fit, Loss.of(problem).evaluate(fit.coef)[0]
