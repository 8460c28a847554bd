"""Simulation-extrapolation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.study import Study
from .._methods.simex import PARAMETERS, solve_simex
from .._model.problem import Problem
from .._solve.solution import Control, Solution, Start
from .._text import listing
from .parameters import is_number, require, store_parameters
from .randomised import RandomisedClassifier


class SimexClassifier(RandomisedClassifier):
    """Simulation-extrapolation (SIMEX): add λ times the error, and extrapolate to λ = −1.

    At each λ it solves the ordinary score averaged over the added noise. The average is by
    quadrature in up to three dimensions, so the seed does not matter there. The extrapolant is
    an approximation, and usually corrects too little. :class:`MeasurementErrorClassifier` and
    :class:`RandomisedClassifier` list the other parameters and attributes.

    Parameters
    ----------
    extrapolant : {"linear", "quadratic", "rational"}, default="quadratic"
    lambdas : sequence of float, default=(0.5, 1, 1.5, 2)
        The positive multiples of the error to add.

    Attributes
    ----------
    lambdas_ : ndarray
        Zero, then ``lambdas`` in order.
    path_ : ndarray of shape (1 + n_lambdas, 1 + n_terms)
        The estimates at each λ, intercept first.
    curve_lambdas_, curve_ : ndarray
        The fitted extrapolant, from λ = −1.
    """

    _title = "Simulation-extrapolation (approximate; no assumption about X)"
    _error_may_follow_outcome = True
    extrapolant: str
    lambdas: Sequence[float]

    def __init__(
        self,
        *,
        error_variance: Any = None,
        quadratic: Any = False,
        interactions: Any = None,
        extrapolant: str = "quadratic",
        lambdas: Sequence[float] = (0.5, 1.0, 1.5, 2.0),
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
        choices = tuple(PARAMETERS)
        require(self.extrapolant in choices, "extrapolant", self.extrapolant, f"one of {choices}")
        least = PARAMETERS[self.extrapolant] - 1
        positive = np.ndim(self.lambdas) == 1 and all(is_number(x) and x > 0 for x in self.lambdas)
        enough = positive and len(set(self.lambdas)) >= least
        require(enough, "lambdas", self.lambdas, f"{least} or more different positive numbers")

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        return solve_simex(self.extrapolant, np.unique(self.lambdas), problem, start, control)

    def _record_details(self, study: Study, solution: Solution) -> list[str]:
        self.lambdas_ = np.append(0.0, np.unique(self.lambdas))
        # Where there was nothing to correct, the path is flat.
        details = solution.details or {
            "path": [solution.coef] * len(self.lambdas_),
            "curve": [solution.coef] * 2,
            "curve_lambdas": np.array([-1, self.lambdas_[-1]]),
            "poles": [],
        }
        self.curve_lambdas_ = details["curve_lambdas"]
        self.path_, self.curve_ = (
            np.array([self._units.estimates(coef) for coef in details[name]])
            for name in ("path", "curve")
        )
        line = f"Extrapolant: {self.extrapolant}."
        if details["poles"]:
            names = (study.encoder.terms.names[j] for j in self._units.kept[details["poles"]])
            line += f" It has a pole for {listing(names)}, where the quadratic is used instead."
        self._description.append(line)
        return super()._record_details(study, solution)
