"""The estimators that use simulation-extrapolation (SIMEX)."""

from collections.abc import Sequence

import numpy as np

from .._docstrings import documented
from .._inference.fit import Fit
from .._methods.simex import DEFAULT_LAMBDAS, EXTRAPOLANTS, Simex, SimexPath
from .._study.study import Study
from .._text import listing
from .parameters import is_number, require, require_one_of, with_parameters
from .randomised import Randomised, RandomisedClassifier
from .regressor import MeasurementErrorRegressor


@with_parameters
class _Simex(Randomised):
    """The options and the path of SIMEX.

    Parameters
    ----------
    extrapolant : {"linear", "quadratic", "rational"}, default="quadratic"
        The curve that is fitted to each coefficient's path.
    lambdas : sequence of float, default=(0.5, 1, 1.5, 2)
        The positive multiples λ of the error variance to add.

    Attributes
    ----------
    lambdas_ : ndarray of shape (1 + n_lambdas,)
        Zero, then ``lambdas`` in order.
    path_ : ndarray of shape (1 + n_lambdas, 1 + n_terms)
        The estimates at each λ, intercept first.
    curve_lambdas_ : ndarray of shape (n_points,)
        Evenly spaced values of λ, from −1.
    curve_ : ndarray of shape (n_points, 1 + n_terms)
        The fitted extrapolant at those values.
    """

    extrapolant: str = "quadratic"
    lambdas: Sequence[float] = DEFAULT_LAMBDAS

    def _method(self) -> Simex:
        require_one_of(EXTRAPOLANTS, "extrapolant", self.extrapolant)
        minimum = EXTRAPOLANTS[self.extrapolant] - 1
        positive = np.ndim(self.lambdas) == 1 and all(is_number(x) and x > 0 for x in self.lambdas)
        enough = positive and len(set(self.lambdas)) >= minimum
        require(enough, "lambdas", self.lambdas, f"{minimum} or more different positive numbers")
        return Simex(self.extrapolant, (0.0, *np.unique(self.lambdas).tolist()))

    def _set_attributes(self, study: Study, fit: Fit[SimexPath]) -> None:
        super()._set_attributes(study, fit)
        self.lambdas_ = fit.details.lambdas
        self.curve_lambdas_ = fit.details.curve_lambdas
        self.path_ = np.array([fit.units.estimates(coef) for coef in fit.details.path])
        self.curve_ = np.array([fit.units.estimates(coef) for coef in fit.details.curve])

    def _remarks(self, fit: Fit[SimexPath]) -> list[str]:
        line = f"Extrapolant: {self.extrapolant}."
        if fit.details.poles:
            names = (fit.builder.terms.names[fit.units.kept[j]] for j in fit.details.poles)
            line += f" It has a pole for {listing(names)}, where the quadratic is used instead."
        return [line, *super()._remarks(fit)]


@documented
@with_parameters
class SimexClassifier(_Simex, RandomisedClassifier):
    """Simulation-extrapolation (SIMEX): add λ times the error, and extrapolate to λ = −1.

    At each λ it solves the ordinary score ``S*``, averaged over noise V drawn like the error::

        Σᵢ mean over V of S*(Yᵢ, Wᵢ + √λ V) = 0

    The mean is by quadrature in up to three dimensions, so the seed does not matter there. The
    extrapolant is an approximation, and usually corrects too little.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="normal", random_state=0)
    >>> model = sm.SimexClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 0.94, -0.25]])
    >>> model.path_[:, 1].round(2)
    array([0.73, 0.64, 0.57, 0.51, 0.47])
    """


@documented
@with_parameters
class SimexRegressor(_Simex, MeasurementErrorRegressor):
    """Simulation-extrapolation (SIMEX) for a continuous outcome or counts.

    At each λ it solves the ordinary score ``S*``, averaged over noise V drawn like the error::

        Σᵢ mean over V of S*(Yᵢ, Wᵢ + √λ V) = 0

    It then extrapolates to λ = −1. That is an approximation, and usually corrects too little.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(20_000, random_state=0)
    >>> model = sm.SimexRegressor(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([ 0.82, -0.23])
    """
