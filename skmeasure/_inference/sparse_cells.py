"""Intervals where stated errors explain most of a level's records in some class of y.

The log odds ratio holds the logarithm of that cell's corrected count, T. If T is only a few
standard errors above zero, its logarithm has a long lower tail, which Wald's interval misses. So
that part of the variance takes its limits from log(T ± 1.96 SE), as in the method of variance
estimates recovery. One of them is infinite if the cell may be empty.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from .._error_model.misclassification.true_levels import TrueLevels, recorded_shares
from .._input.model_spec import OUTCOME
from .._numerics.batched import Array
from .._numerics.intervals import critical_value
from .._study.study import Study
from .._thresholds import FIGURE_VARIANCE_SHARE, SPARSE_CELL_Z

#: The sentence by which the tools know the caution about a cell that may be empty.
UNSTABLE = "The fit is unstable."
_Z = critical_value(0.95)


@dataclass(frozen=True)
class SparseCell:
    #: The change in the estimated coefficients for each unit by which log T rises.
    direction: Array
    #: The standard error of T, over T.
    relative_error: float
    #: The facts about the cell, for a caution.
    description: str

    @property
    def may_be_empty(self) -> bool:
        return _Z * self.relative_error >= 1

    @property
    def caution(self) -> str:
        return (
            f"{self.description}, and the stated errors alone could give that many. {UNSTABLE} "
            "The level's effect is unbounded. Check that the probabilities suit this population."
        )

    def ratios(self, contrasts: Array, covariance: Array) -> Array:
        """Return each half-width over Wald's, with shape (2, contrasts): below, and then above."""
        variances = np.abs(np.sum(contrasts @ covariance * contrasts, axis=1)) + 1e-300
        shifts = contrasts @ self.direction * self.relative_error
        shares = np.minimum(shifts**2 / variances, 1)
        reach = min(_Z * self.relative_error, 1.0)
        falling = np.inf if self.may_be_empty else -np.log1p(-reach) / reach
        rising = np.log1p(reach) / reach
        stretches = np.where(shifts > 0, [[falling], [rising]], [[rising], [falling]])
        # Rounding alone gives a share to the contrasts that the cell does not move.
        stretches[:, shares < FIGURE_VARIANCE_SHARE] = 1
        return np.sqrt(1 + shares * (stretches**2 - 1))


def find_sparse_cells(study: Study, to_user: Array) -> Iterator[SparseCell]:
    """``to_user`` takes a change in the estimated coefficients to the user's."""
    spec = study.readings.spec
    outcome = study.outcome
    stated = [j for j, error in spec.misclassified.items() if error.stated and j != OUTCOME]
    is_corrected = study.problem.misclassified and not study.problem.penalty
    if not (stated and is_corrected) or outcome.classes is None:
        return
    true_levels = TrueLevels.of(study.readings, study.builder.parameters, outcome.whole)
    for j, (code, label) in product(stated, enumerate(outcome.classes.tolist())):
        weights = study.sampling.weights * (outcome.whole == code)
        levels = spec.misclassified[j].labels
        recorded = recorded_shares(study.readings.pairs[j][0], len(levels)) @ weights
        for level, indicators in enumerate(true_levels.by_predictor[j]):
            totals = study.sampling.totals(weights * indicators)
            error = float(np.linalg.norm(totals))
            if totals.sum() >= min(SPARSE_CELL_Z * error, recorded[level] / 2):
                continue
            change = _change_in_user_units(study, j, level, code)
            if change is None:
                continue
            description = (
                f"{spec.validated_predictors[j].name}: {recorded[level] / weights.sum():.1%} of "
                f"the rows with y = {label!r} are recorded as {levels[level]!r}"
            )
            # With other covariates in the model, the fit may have a root although T is negative.
            count = max(totals.sum(), error / 100)
            yield SparseCell(np.linalg.lstsq(to_user, change)[0], error / count, description)


def _change_in_user_units(study: Study, predictor: int, level: int, code: int) -> Array | None:
    """Raise the log odds of one class by 1 at one level alone. Give None if the model cannot."""
    spec = study.readings.spec
    layout = study.builder.layout
    error = spec.misclassified[predictor]
    codes = np.arange(len(error.labels))
    at_levels = np.vstack([np.ones(len(codes)), error.variables(codes)])
    # Grades share their slopes, and so do the levels of a number, so other cells bound the effect.
    if not (layout.is_single or layout.has_reference) or len(at_levels) < len(codes):
        return None
    products = study.builder.terms.products
    terms = [0, *(products.index((variable,)) for variable in spec.variables_of(predictor))]
    by_term = np.linalg.solve(at_levels.T, codes == level)
    change = np.zeros(len(layout.term_of))
    # The classes after the first each have a linear predictor, which compares them with it.
    for other, linear_predictor in enumerate(layout.reported_predictors, 1):
        sign = int(code == other) - int(code == 0)
        change[layout.positions[linear_predictor, terms]] = sign * by_term
    return change
