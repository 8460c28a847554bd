"""The chance of each recorded level given each true one, which may differ from row to row."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ..._numerics.batched import Array
from ..._numerics.multinomial import log_probabilities
from ...exceptions import NoSolutionError
from ..recorded import Recorded, Regressor


def right_first(size: int, level: int) -> Array:
    """The recorded levels in the order of a true level's multinomial logit."""
    return np.append(level, np.delete(np.arange(size), level))


@dataclass(frozen=True)
class MisclassificationMatrix:
    """Its estimated coefficients are among ``ErrorParameters.logits``."""

    owner: int
    size: int
    stated: Array | None = None
    regressors: tuple[Regressor, ...] = ()
    #: Shape (true levels, wrong levels, regressors): the coefficients' positions.
    places: Array = field(default_factory=lambda: np.zeros(0, int))
    #: The same two for the chance of validation, unless that is equal in all the rows.
    selection: tuple[Regressor, ...] = ()
    selection_places: Array = field(default_factory=lambda: np.zeros(0, int))
    is_differential: bool = False

    def probabilities(self, logits: Array, recorded: Recorded, factor: float = 1.0) -> Array:
        """Shape (rows or 1, true, recorded), with each chance of an error times a factor."""
        if self.stated is not None:
            result = self.stated[None]
        else:
            design = recorded.design(self.regressors) if self.regressors[1:] else np.ones((1, 1))
            result = np.zeros((design.shape[1], self.size, self.size))
            for level, coef in enumerate(logits[self.places]):
                result[:, level, right_first(self.size, level)] = np.exp(
                    log_probabilities(coef, design)
                ).T
        result = np.eye(self.size) + factor * (result - np.eye(self.size))
        if result.min() < 0:
            raise NoSolutionError(f"Multiplied by {factor:g}, a chance of an error passes 1.")
        return result

    def balance(self, logits: Array, recorded: Recorded) -> Array:
        """Weights for the validated rows, under which their choice ignores the recorded level.

        They are the harmonic mean of a row's chances at each level, over its own chance.
        """
        if not self.selection:
            return np.ones(len(recorded))

        def rarity(rows: Recorded) -> Array:
            return 1 / special.expit(logits[self.selection_places] @ rows.design(self.selection))

        each = [rarity(recorded.at_level(self.owner, level)) for level in range(self.size)]
        return rarity(recorded) / np.mean(each, axis=0)
