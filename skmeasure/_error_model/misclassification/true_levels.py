"""What each row's recorded levels say about its true ones.

If a row records level j, and Π is its misclassification matrix, then true level k has the
likelihood Π[k, j], and Π⁻¹[j, k] is an unbiased estimate of its indicator. A *state* is a
combination of true levels. Variables are misclassified independently, so both multiply over them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from ..._input.model_spec import OUTCOME, ModelSpec
from ..._input.readings import Readings
from ..._numerics.batched import Array
from ..._refusal import Refusal
from ...exceptions import NoSolutionError
from ..parameters import ErrorParameters
from ..recorded import AUXILIARY, Recorded
from .matrix import is_nearly_singular

#: Time and memory grow with the states, as every row is repeated at each.
MAX_STATES = 32
MAX_STATE_TERMS = 3000
MAX_STATE_BYTES = 2**31
#: Unlike minus infinity, this can be subtracted from itself.
_LOG_ZERO = -1e30


def refuse_too_many(spec: ModelSpec, n_rows: int = 0, n_terms: int = 0) -> None:
    # A misclassified outcome has at least two levels, though they may not be labelled yet.
    n_states = math.prod(len(error.labels) or 2 for error in spec.misclassified.values())
    if n_states > MAX_STATES:
        raise Refusal(
            f"The misclassified levels combine in {n_states:,} ways; the limit is {MAX_STATES}.",
            "Merge levels.",
        )
    if (n_states - 1) * n_terms > MAX_STATE_TERMS:
        raise ValueError(
            f"The true levels combine in {n_states} ways, and each is regressed on {n_terms:,} "
            f"terms; the limit is {MAX_STATE_TERMS:,} such coefficients. Use fewer terms or levels."
        )
    if n_states > 1 and 16 * n_states * n_rows * n_terms > MAX_STATE_BYTES:
        raise ValueError(
            f"Every row's terms at {n_states} combinations of levels would pass the limit of "
            f"{MAX_STATE_BYTES / 2**30:.0f} GB. Use fewer rows, terms or levels."
        )


@dataclass(frozen=True)
class TrueLevels:
    #: The positions of the misclassified predictors' variables.
    variables: list[int]
    #: Shape (combinations of the predictors' levels, variables): their values in each.
    values: Array
    #: Shape (combinations, true outcomes or 1, rows): unbiased estimates of the states' indicators.
    indicators: Array
    #: The same shape: log P(what was recorded | state).
    log_probabilities: Array
    #: Shape (rows,): the combination that was recorded.
    recorded: Array
    #: Shape (columns, rows): the auxiliary columns that misclassification depends on.
    auxiliary: Array
    #: For each misclassified variable alone: the unbiased indicators, of shape (levels, rows).
    by_predictor: dict[int, Array]

    @classmethod
    def of(
        cls, readings: Readings, parameters: ErrorParameters, y: Array | float | None
    ) -> "TrueLevels":
        """Build them. The outcome counts as misclassified only if ``y`` is the recorded array."""
        spec = readings.spec
        tables = {m.owner: Recorded.as_taken(readings, y, m.owner) for m in parameters.matrices}
        n_rows = len(readings)
        indicators = dict[int, Array]()
        likelihoods = []
        combination = np.zeros(n_rows, int)
        for matrix in parameters.matrices:
            recorded = tables[matrix.owner]
            codes, true = readings.pairs[matrix.owner]
            if matrix.owner != OUTCOME:
                combination = combination * matrix.n_levels + codes.astype(int)
            elif isinstance(y, np.ndarray):
                codes = y
            else:
                continue
            probabilities = matrix.probabilities(parameters.logits, recorded, spec.factor)
            _refuse_singular(probabilities, spec.validated_predictors[matrix.owner].name)
            shares = recorded_shares(codes, matrix.n_levels)
            unbiased = np.einsum("r...,...rt->t...", shares, np.linalg.inv(probabilities))
            likelihood = np.einsum("r...,...tr->t...", shares, probabilities)
            validated = np.flatnonzero(np.isfinite(true))
            if len(validated):
                is_true = true[validated] == np.arange(matrix.n_levels)[:, None]
                weights = matrix.balancing_weights(parameters.logits, recorded[validated])
                unbiased[:, validated] += weights * (is_true - unbiased[:, validated])
                likelihood[:, validated] = is_true * np.maximum(likelihood[:, validated], 1e-100)
            indicators[matrix.owner] = unbiased
            likelihoods.append(likelihood)

        errors = {j: error for j, error in spec.misclassified.items() if j != OUTCOME}
        at_levels = (error.variables(np.arange(len(error.labels))).T for error in errors.values())
        values = np.array([np.concatenate([[], *levels]) for levels in product(*at_levels)])
        shape = len(values), -1, n_rows
        joint = _by_state(likelihoods, n_rows).reshape(shape)
        auxiliary = [
            tables[matrix.owner].design([regressor])
            for matrix in parameters.matrices
            for regressor in matrix.regressors[1:]
            if tables[matrix.owner].columns[regressor[0].column].owner == AUXILIARY
        ]
        return cls(
            [variable for j in errors for variable in spec.variables_of(j)],
            values,
            _by_state(indicators.values(), n_rows).reshape(shape),
            np.log(joint, where=joint > 0, out=np.full(joint.shape, _LOG_ZERO)),
            combination,
            np.vstack([np.zeros((0, n_rows)), *auxiliary]),
            indicators,
        )


def recorded_shares(codes: Array, n_levels: int) -> Array:
    """Return the levels' indicators, as (levels, rows). A proportion of successes is in both."""
    return np.maximum(1 - np.abs(codes - np.arange(n_levels)[:, None]), 0.0)


def _by_state(factors: Iterable[Array], n_rows: int) -> Array:
    """Multiply arrays of shape (levels, rows) into (states, rows). The last changes fastest."""
    result = np.ones((1, n_rows))
    for factor in factors:
        result = (result[:, None] * factor).reshape(-1, n_rows)
    return result


def _refuse_singular(matrices: Array, name: str) -> None:
    if is_nearly_singular(matrices):
        where = " in some rows" if len(matrices) > 1 else ""
        raise NoSolutionError(
            f"The misclassification matrix of {name!r} is nearly singular{where}: what is recorded "
            "hardly depends on the true level. Merge any levels that are confused."
        )
