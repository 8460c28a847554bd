"""Find a time at risk that was given as the offset, in place of its logarithm."""

from dataclasses import replace

import numpy as np

from .._model.poisson import Poisson
from .._model.problem import Problem
from .._solve.loss import Loss
from .._solve.ordinary import maximise
from .._thresholds import OFFSET_LOG_LIKELIHOOD_GAIN
from .context import CheckContext, Finding

#: An offset with a smaller SD does little harm either way.
_MIN_SD = 0.3


def find_unlogged_exposure(context: CheckContext) -> Finding | None:
    study = context.study
    spec = context.spec
    if type(study.builder.family) is not Poisson or spec.offset is None:
        return None
    problem = study.problem.pilot
    rows = problem.merged()
    assert rows.offset is not None
    if rows.offset.min() <= 0 or rows.offset.std() < _MIN_SD:
        return None
    logged = problem.with_groups([replace(rows, offset=np.log(rows.offset))])
    as_given, _ = _naive_fit(problem)
    with_logarithm, dispersion = _naive_fit(logged)
    gain = (with_logarithm - as_given) * problem.effective_size / problem.design_effect
    if gain < OFFSET_LOG_LIKELIHOOD_GAIN * dispersion:
        return None
    name = spec.auxiliary[spec.offset].name
    column = next(column for column in context.columns if column.name == name)
    return Finding(
        f"The offset {column.name!r} is positive in every row, and its logarithm fits the counts "
        "far better.",
        "If it is a time at risk or a population, take the logarithm",
        f"{column.code} = np.log({column.code})",
    )


def _naive_fit(problem: Problem) -> tuple[float, float]:
    """Return the naive fit's mean log-likelihood, and its dispersion."""
    with np.errstate(all="ignore"):
        fit = maximise(problem, 1e-4, 15)
    return Loss.of(problem).evaluate(fit.coef)[0], max(fit.dispersion, 1.0)
