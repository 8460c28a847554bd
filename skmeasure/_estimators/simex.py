"""Simulation-extrapolation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.study import Study
from .._methods.simex import EXTRAPOLANTS, Simex, SimexPath
from .._text import listing
from .fit import Fit
from .parameters import is_number, require, require_one_of, store_parameters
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

    def _method(self) -> Simex:
        require_one_of(EXTRAPOLANTS, "extrapolant", self.extrapolant)
        least = EXTRAPOLANTS[self.extrapolant] - 1
        positive = np.ndim(self.lambdas) == 1 and all(is_number(x) and x > 0 for x in self.lambdas)
        enough = positive and len(set(self.lambdas)) >= least
        require(enough, "lambdas", self.lambdas, f"{least} or more different positive numbers")
        return Simex(self.extrapolant, (0.0, *np.unique(self.lambdas).tolist()))

    def _set_attributes(self, study: Study, fit: Fit[SimexPath]) -> None:
        super()._set_attributes(study, fit)
        self.lambdas_, self.curve_lambdas_ = fit.details.lambdas, fit.details.curve_lambdas
        self.path_ = np.array([fit.units.estimates(coef) for coef in fit.details.path])
        self.curve_ = np.array([fit.units.estimates(coef) for coef in fit.details.curve])

    def _remarks(self, fit: Fit[SimexPath]) -> list[str]:
        line = f"Extrapolant: {self.extrapolant}."
        if fit.details.poles:
            names = (fit.encoder.terms.names[fit.units.kept[j]] for j in fit.details.poles)
            line += f" It has a pole for {listing(names)}, where the quadratic is used instead."
        return [line, *super()._remarks(fit)]
