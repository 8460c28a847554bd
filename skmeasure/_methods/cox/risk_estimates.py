"""Functions of a row's readings that stand in for its true terms and its relative risk.

Let h hold the basis functions, and let r(x) = exp(η(x)) without the exact terms. A score for risk
sets needs a function A(W) for a row at its event, and a function B(W) for a row at risk, such that

    r(x) E[A(W) | x] = E[B(W) | x]   at every x.

Without error they are h and r h. Their first entries, for the constant function, are A₀ and B₀.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._model.covariate_model import CovariateModel
from ..._model.problem import Problem
from ..._numerics import batched
from ..._numerics.basis import Eta
from ..._numerics.batched import Array
from ..._solve.equation import RowEquation
from ..._solve.jacobian import with_derivatives


class Estimates(NamedTuple):
    #: A, of shape (functions, rows with an event), and B, of shape (functions, rows).
    at_event: Array
    at_risk: Array


class RiskEstimates(ABC):
    """A and B for the rows of one problem."""

    #: Whether A holds the terms' means given the readings, as in ``Equation``.
    is_calibrated: bool = False

    def centres(self, n_terms: int) -> Array:
        """Return the values at which the noisy terms are centred in r."""
        return np.zeros(n_terms)

    @abstractmethod
    def __call__(self, coef: Array) -> Iterator[Estimates]:
        """Yield them, and then their derivatives in the order of ``with_derivatives``."""


#: The sandwich rebuilds the problem at other error variances, and needs the estimates for each.
RiskEstimator = Callable[[Problem], RiskEstimates]


@dataclass(frozen=True)
class _InClosedForm(RiskEstimates):
    problem: Problem

    @abstractmethod
    def _stacked(self, eta: Eta) -> Array:
        """Return A and B for every row, with shape (2, functions, rows)."""

    def __call__(self, coef: Array) -> Iterator[Estimates]:
        (block,) = self.problem.groups
        eta = replace(self.problem.model.eta(coef, block), level=np.zeros(len(block)))
        for at_event, at_risk in with_derivatives(self._stacked, eta):
            yield Estimates(at_event[:, np.flatnonzero(block.y)], at_risk)


class CorrectedRisks(_InClosedForm):
    """Nakamura's estimates, for a linear η and normal error: A = (1, W) and B ∝ (1, W − Σb)."""

    def _stacked(self, eta: Eta) -> Array:
        (block,) = self.problem.groups
        shift = batched.apply(block.error, eta.slopes)
        risks = np.exp(batched.dot(eta.slopes, block.readings - shift / 2))
        functions = eta.basis.expected
        return np.array([functions(block.readings), risks * functions(block.readings - shift)])


@dataclass(frozen=True)
class CalibratedRisks(_InClosedForm):
    """Approximate estimates, from an ordinary fit to the functions' means given the readings."""

    #: Shape (functions, rows).
    means: Array

    @classmethod
    def of(cls, covariate_model: CovariateModel | None, problem: Problem) -> "CalibratedRisks":
        """Without a distribution for X, the readings are taken as true."""
        (block,) = problem.groups
        basis = problem.model.basis
        if covariate_model is None:
            return cls(problem, basis.expected(block.readings))
        return cls(problem, covariate_model.expected(basis, block))

    def _stacked(self, eta: Eta) -> Array:
        return np.array([self.means, np.exp(eta.of(self.means)) * self.means])


@dataclass(frozen=True)
class LogitRisks(RiskEstimates):
    """A and B from any unbiased score M(y, W) of the logit whose odds are exp(intercept) r(x).

    That M has mean zero at x says that exp(intercept) r(x) E[M(1, W) | x] = −E[M(0, W) | x]. So
    A is M(1, W), and B is −M(0, W) / exp(intercept), whatever the intercept.
    """

    #: The logit's equation. Its rows are all the rows with y = 0, and then the cases with y = 1.
    equation: RowEquation
    #: The positions of the logit's terms among the model's. The first is the intercept.
    terms: Array
    #: Those terms' centres, which keep the odds steady as the slopes change, and the intercept.
    means: Array
    intercept: float
    #: A common factor of A and B, which puts the score on the scale of the ordinary one.
    scale: float

    @property
    def is_calibrated(self) -> bool:  # type: ignore[override]
        return self.equation.is_calibrated

    def centres(self, n_terms: int) -> Array:
        return np.bincount(self.terms[1:], self.means[1:], n_terms)

    def __call__(self, coef: Array) -> Iterator[Estimates]:
        slopes = coef[self.terms[1:]]
        logit_coef = np.append(self.intercept - self.means[1:] @ slopes, slopes)
        n_rows = len(self.equation.problem.groups[0])
        for scores in self.equation.row_scores(logit_coef):
            at_risk, at_event = np.split(self.scale * scores, [n_rows], axis=1)
            yield Estimates(at_event, at_risk * -np.exp(-self.intercept))
