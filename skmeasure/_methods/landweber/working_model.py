"""The working model of Landweber-Fridman at a finite t: any will do, but some do better."""

from dataclasses import dataclass

import numpy as np

from ..._model.problem import Block, Problem
from ..._numerics.batched import Array


@dataclass(frozen=True)
class WorkingModel:
    """A normal X whose mean is rounded to a few values, so that rows can share a grid."""

    slopes: Array
    covariance: Array

    @classmethod
    def independent(cls, problem: Problem) -> "WorkingModel":
        """The paper's: each variable on its own, with the mean and variance of its readings."""
        slopes = problem.regression.slopes
        return cls(np.zeros_like(slopes), np.eye(len(slopes)))

    @classmethod
    def fitted(cls, problem: Problem, width: float) -> "WorkingModel":
        """The readings' regression on the exact terms, with ``width`` times their variance."""
        return cls(problem.regression.slopes, width * problem.regression.spread)

    def mean(self, block: Block) -> Array:
        step = np.sqrt(np.diag(self.covariance))[:, None] * min(len(self.covariance), 2) / 2
        return np.rint(self.slopes @ block.regressors / step) * step + 0.0
