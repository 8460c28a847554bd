"""What each row may truly be, given the levels that it records."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from ..._input.model_spec import OUTCOME, ModelSpec
from ..._input.readings import Readings
from ..._numerics.batched import Array
from ..._refusal import Refusal
from ..._thresholds import MIN_SINGULAR_VALUE
from ...exceptions import NoSolutionError
from ..parameters import ErrorParameters
from ..recorded import AUXILIARY, Recorded

MAX_STATES, MAX_STATE_TERMS, MAX_STATE_BYTES = 32, 3000, 2**31
#: The log chance of what cannot be. Unlike minus infinity, it can be subtracted from itself.
_NEVER = -1e30


def refuse_too_many(spec: ModelSpec, n_rows: int = 0, n_terms: int = 0) -> None:
    count = math.prod(len(error.labels) or 2 for error in spec.misclassified.values())
    if count > MAX_STATES:
        raise Refusal(
            f"The misclassified levels combine in {count:,} ways; the limit is {MAX_STATES}.",
            "Merge levels or, with validated rows, use {TwoPhase}.",
        )
    if (count - 1) * n_terms > MAX_STATE_TERMS:
        raise ValueError(
            f"The true levels combine in {count} ways, and each is regressed on {n_terms:,} terms; "
            f"the limit is {MAX_STATE_TERMS:,} such coefficients. Use fewer terms or levels."
        )
    if count > 1 and 16 * count * n_rows * n_terms > MAX_STATE_BYTES:
        raise ValueError(
            f"Every row's terms at {count} combinations of levels would pass the limit of "
            f"{MAX_STATE_BYTES / 2**30:.0f} GB. Use fewer rows, terms or levels."
        )


@dataclass(frozen=True)
class TrueLevels:
    """The shapes are those of ``LatentClasses``."""

    #: The positions of the misclassified variables, and their values in each combination.
    variables: list[int]
    values: Array
    indicators: Array
    log_probabilities: Array
    recorded: Array
    #: The auxiliary columns that the errors follow.
    auxiliary: Array
    #: By source, with shape (levels, rows): its own indicators.
    by_predictor: dict[int, Array]

    @classmethod
    def of(
        cls, readings: Readings, parameters: ErrorParameters, y: Array | float | None
    ) -> "TrueLevels":
        """The outcome is in doubt only if ``y`` holds each row's recorded one."""
        spec, recorded, count = readings.spec, Recorded.of(readings, y), len(readings)
        indicators, probabilities, combination = dict[int, Array](), [], np.zeros(count, int)
        by_row = isinstance(y, np.ndarray)
        for matrix in (m for m in parameters.matrices if m.owner != OUTCOME or by_row):
            codes, true = readings.pairs[matrix.owner]
            codes = (recorded.values[-1] if matrix.owner == OUTCOME else codes).astype(int)
            own = matrix.probabilities(parameters.logits, recorded, spec.factor)
            _refuse_singular(own, spec.validated_predictors[matrix.owner].name)
            rows = np.arange(count) % len(own)
            unbiased, likelihood = np.linalg.inv(own)[rows, codes].T, own[rows, :, codes].T
            if len(known := np.flatnonzero(np.isfinite(true))):
                truth = true[known] == np.arange(matrix.size)[:, None]
                balance = matrix.balance(parameters.logits, recorded[known])
                unbiased[:, known] += balance * (truth - unbiased[:, known])
                likelihood[:, known] = truth * np.maximum(likelihood[:, known], 1e-100)
            indicators[matrix.owner] = unbiased
            probabilities.append(likelihood)
            combination = (
                combination if matrix.owner == OUTCOME else combination * matrix.size + codes
            )

        errors = {j: error for j, error in spec.misclassified.items() if j != OUTCOME}
        settings = (e.variables(np.arange(len(e.labels))).T for e in errors.values())
        values = np.array([np.concatenate([[], *each]) for each in product(*settings)])
        shape = len(values), -1, count
        joint = _combined(probabilities, count).reshape(shape)
        followed = [
            each
            for matrix in parameters.matrices
            for each in matrix.regressors[1:]
            if recorded.columns[each[0].column].owner == AUXILIARY
        ]
        return cls(
            [variable for j in errors for variable in spec.variables_of(j)],
            values,
            _combined(list(indicators.values()), count).reshape(shape),
            np.log(joint, where=joint > 0, out=np.full(joint.shape, _NEVER)),
            combination,
            recorded.design(followed),
            indicators,
        )


def _combined(parts: list[Array], count: int) -> Array:
    """The columns are misclassified independently. The last changes fastest."""
    return reduce(lambda a, b: (a[:, None] * b).reshape(-1, count), parts, np.ones((1, count)))


def _refuse_singular(probabilities: Array, name: str) -> None:
    # No singular value is less than twice the least diagonal entry, less one, over root size.
    doubtful = probabilities[np.diagonal(probabilities, 0, 1, 2).min(axis=1) < 0.75]
    if np.linalg.svd(doubtful, compute_uv=False).min(initial=1) < MIN_SINGULAR_VALUE / 2:
        raise NoSolutionError(
            f"The misclassification matrix of {name!r} is nearly "
            f"singular{' in some rows' * (len(probabilities) > 1)}: what is recorded hardly "
            "depends on the true level. With validated rows, use the two-phase estimator; or merge "
            "any levels that are confused."
        )
