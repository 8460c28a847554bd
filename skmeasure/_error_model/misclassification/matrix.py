"""The misclassification matrix, P(recorded level | true level), which may differ by row."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._numerics.batched import Array
from ..._numerics.multinomial import log_probabilities
from ..._thresholds import MIN_SINGULAR_VALUE
from ...exceptions import NoSolutionError
from ..recorded import Recorded, Regressor


def correct_first(n_levels: int, true_level: int) -> Array:
    """Order the recorded levels as the classes of a true level's logit: the correct one first."""
    return np.append(true_level, np.delete(np.arange(n_levels), true_level))


def from_logits(coef: Array, design: Array) -> Array:
    """Return the rows' matrices from coefficients of shape (true levels, wrong levels, terms)."""
    n_levels = len(coef)
    result = np.zeros((design.shape[1], n_levels, n_levels))
    for level in range(n_levels):
        probabilities = np.exp(log_probabilities(coef[level], design))
        result[:, level, correct_first(n_levels, level)] = probabilities.T
    return result


def is_nearly_singular(matrices: Array) -> bool:
    """Tell whether any of the rows' matrices is too close to singular to be inverted."""
    # A matrix with a dominant diagonal is far from singular, and needs no decomposition.
    suspect = matrices[np.diagonal(matrices, 0, 1, 2).min(axis=1) < 0.75]
    return bool(np.linalg.svd(suspect, compute_uv=False).min(initial=1) < MIN_SINGULAR_VALUE / 2)


class StatedFigure(NamedTuple):
    """A stated probability of a correct record, which is uncertain or holds for one outcome."""

    true_level: int
    #: The value of a binary y for which it holds, or None if it holds for all the rows.
    y: int | None
    #: Its logit's position in ``logits``.
    position: int


@dataclass(frozen=True)
class MisclassificationMatrix:
    """A stated matrix, or a multinomial logit of the recorded level at each true level.

    The coefficients stand in ``ErrorParameters.logits``, where the sandwich can perturb them.
    """

    #: The position of the misclassified predictor, or OUTCOME.
    owner: int
    n_levels: int
    stated: Array | None = None
    regressors: tuple[Regressor, ...] = ()
    #: Shape (true levels, wrong levels, regressors): the coefficients' positions in ``logits``.
    positions: Array = field(default_factory=lambda: np.zeros(0, int))
    #: The same two for the probability of validation, if that is modelled.
    propensity_regressors: tuple[Regressor, ...] = ()
    propensity_positions: Array = field(default_factory=lambda: np.zeros(0, int))
    is_differential: bool = False
    #: The uncertain or differential figures, which take the place of rows of ``stated``.
    figures: tuple[StatedFigure, ...] = ()

    def probabilities(self, logits: Array, recorded: Recorded, factor: float = 1.0) -> Array:
        """Return shape (rows or 1, true, recorded), with the errors' probabilities scaled."""
        if self.stated is not None:
            result = self._as_stated(logits, recorded)
        else:
            design = recorded.design(self.regressors) if self.regressors[1:] else np.ones((1, 1))
            result = from_logits(logits[self.positions], design)
        identity = np.eye(self.n_levels)
        result = identity + factor * (result - identity)
        if result.min() < 0:
            raise NoSolutionError(
                f"Multiplied by {factor:g}, the probability of an error passes 1."
            )
        return result

    def _as_stated(self, logits: Array, recorded: Recorded) -> Array:
        by_outcome = np.array([self.stated, self.stated])
        for level, y, position in self.figures:
            correct = special.expit(logits[position])
            outcomes = slice(None) if y is None else y
            by_outcome[outcomes, level] = np.where(np.arange(2) == level, correct, 1 - correct)
        if not self.is_differential:
            return by_outcome[:1]
        # A row whose outcome is unknown gets the mean of the two matrices.
        events = np.nan_to_num(recorded.values[-1], nan=0.5)[:, None, None]
        return (1 - events) * by_outcome[0] + events * by_outcome[1]

    def balancing_weights(self, logits: Array, recorded: Recorded) -> Array:
        """Weight the validated rows so that their selection is independent of the recorded level.

        A row's weight is 1 / π, over the mean of 1 / π at each level that it might have recorded.
        Here π is its probability of validation.
        """
        if not self.propensity_regressors:
            return np.ones(len(recorded))
        coef = logits[self.propensity_positions]

        def inverse_propensity(rows: Recorded) -> Array:
            return 1 / special.expit(coef @ rows.design(self.propensity_regressors))

        at_levels = (recorded.at_level(self.owner, level) for level in range(self.n_levels))
        mean = np.mean([inverse_propensity(rows) for rows in at_levels], axis=0)
        return inverse_propensity(recorded) / mean
