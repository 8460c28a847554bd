"""The flagship: Tsiatis's Landweber-Fridman estimator."""

import math
from typing import Any

import numpy as np

from .._data.study import Study
from .._methods.landweber.method import Landweber
from .._model.problem import Problem
from .._solve.solution import Control, Solution, Start
from .parameters import is_count, is_number, require, store_parameters
from .randomised import RandomisedClassifier

_NOTABLE_BIAS = 0.5


class LandweberFridmanClassifier(RandomisedClassifier):
    """The locally efficient semiparametric estimator, which assumes nothing about X.

    It solves Σᵢ Aᵢ (I − θA*A)^(t+1) S* = 0 (Tsiatis), where S* is the ordinary score, A averages
    over X given the data under a working model, and A* averages over the data given X.
    :class:`MeasurementErrorClassifier` and :class:`RandomisedClassifier` list the other
    parameters and attributes.

    Parameters
    ----------
    theta : float, default=0.6
        The step of the iteration, above 0 and at most 1.
    t : int or "auto", default="auto"
        An integer is the paper's estimator, which is biased for a small t. "auto" removes that
        bias: it uses a fixed point of the iteration in closed form where there is one, and
        otherwise raises t until the estimates settle.
    solver : {"auto", "quadrature", "monte_carlo"}, default="auto"
        "auto" takes quadrature wherever it applies.
    working_model : {"fitted", "independent"}, default="fitted"
        The normal model for X at a finite t: regressed on the exact columns, or the paper's, in
        which each column has the mean and variance of its readings.

    Attributes
    ----------
    t_ : int or float
        The t used; infinity for the closed form.
    solver_ : {"quadrature", "monte_carlo"}
    truncation_bias_ : ndarray of shape (1 + n_terms,)
        The bias that a finite t leaves, as the chains estimate it. It is zero for the closed
        form, and NaN on the grid.
    """

    _title = "Landweber-Fridman estimator (no assumption about X)"
    theta: float
    t: int | str
    solver: str
    working_model: str

    def __init__(
        self,
        *,
        error_variance: Any = None,
        quadratic: Any = False,
        interactions: Any = None,
        theta: float = 0.6,
        t: int | str = "auto",
        solver: str = "auto",
        working_model: str = "fitted",
        alpha: float = 0.0,
        link: str = "logit",
        max_iter: int = 500,
        tol: float = 1e-8,
        monte_carlo_tol: float = 0.05,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require(is_number(self.theta) and 0 < self.theta <= 1, "theta", self.theta, "in (0, 1]")
        valid = self.t == "auto" or (is_count(self.t, 0) and int(self.t) <= 10**6)
        require(valid, "t", self.t, "'auto' or an integer from 0 to a million")
        for name, choices in (
            ("solver", ("auto", "quadrature", "monte_carlo")),
            ("working_model", ("fitted", "independent")),
        ):
            require(getattr(self, name) in choices, name, getattr(self, name), f"one of {choices}")

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        t = None if self.t == "auto" else int(self.t)
        landweber = Landweber(float(self.theta), t, self.solver, self.working_model)
        return landweber(problem, start, control)

    def _record_details(self, study: Study, solution: Solution) -> list[str]:
        # Where there was nothing to correct, every t gives the ordinary fit.
        details = solution.details or {"bias": np.zeros_like(solution.coef)}
        self.t_ = details.get("t", math.inf if self.t == "auto" else self.t)
        self.solver_ = details.get("solver", "quadrature")
        unknown = np.full_like(solution.coef, np.nan)
        self.truncation_bias_ = self._units.shift(details.get("bias", unknown))
        cautions = super()._record_details(study, solution)
        line = f"Solver: {self.solver_}, theta={self.theta:g}, t={self.t_}."
        if self.t_ == math.inf:
            line = f"Solver: {self.solver_}, in closed form (t=inf); no truncation bias."
        elif self.solver_ == "monte_carlo":
            worst = np.nanmax(np.abs(self.truncation_bias_) / self.standard_errors_)
            line += f" This finite t leaves an estimated bias of up to {worst:.2f} SE."
            if self.t == "auto" and worst > _NOTABLE_BIAS:
                cautions.append(f"{line} See truncation_bias_, or use LikelihoodClassifier.")
        elif self.t != "auto":
            line += " A finite t leaves some bias; t='auto' removes it."
        self._description.append(line)
        return cautions
