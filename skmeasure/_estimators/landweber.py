"""Tsiatis's semiparametric estimator, computed by the Landweber-Fridman iteration."""

import math

import numpy as np

from .._docstrings import documented
from .._inference.fit import Fit
from .._methods.landweber.method import LandweberFridman
from .._methods.landweber.routes import IS_BIAS_IN_SES, WHICH_ROUTE, Iteration
from .._study.study import Study
from .base import MeasurementErrorEstimator
from .parameters import is_count, is_number, require, require_one_of, with_parameters
from .randomised import RandomisedClassifier
from .regressor import MeasurementErrorRegressor


@with_parameters
class _LandweberFridman(MeasurementErrorEstimator):
    """The options of the iteration, and what it reports.

    Parameters
    ----------
    theta : float, default=0.6
        The step size θ of the iteration, above 0 and at most 1.

    Attributes
    ----------
    t_ : int or float
        The number of iterations t that was used; infinity for the closed form.
    solver_ : {"quadrature", "monte_carlo"}
        The solver used.
    truncation_bias_ : ndarray of shape (1 + n_terms,)
        The bias that a finite t leaves, and zero for the closed form. On the grid it allows for
        every smooth distribution of X that fits the readings, so read its size, not its sign.
    """

    theta: float = 0.6
    t: int | str = "auto"
    working_model: str = "fitted"
    # The classifier makes this a parameter.
    solver = "quadrature"

    def _method(self) -> LandweberFridman:
        require(is_number(self.theta) and 0 < self.theta <= 1, "theta", self.theta, "in (0, 1]")
        valid = self.t == "auto" or (is_count(self.t, 0) and int(self.t) <= 10**6)
        require(valid, "t", self.t, "'auto' or an integer from 0 to a million")
        require_one_of(("auto", "quadrature", "monte_carlo"), "solver", self.solver)
        require_one_of(
            ("fitted", "independent", "deconvolved"), "working_model", self.working_model
        )
        t = None if self.t == "auto" else int(self.t)
        return LandweberFridman(float(self.theta), t, self.solver, self.working_model)

    def _set_attributes(self, study: Study, fit: Fit[Iteration]) -> None:
        super()._set_attributes(study, fit)
        self.t_ = fit.details.t
        self.solver_ = fit.details.solver
        self.truncation_bias_ = fit.details.bias.through(fit.units.derivatives).worst[
            fit.units.reported
        ]

    def _remarks(self, fit: Fit[Iteration]) -> list[str]:
        answers = {decision.question: decision.answer for decision in fit.decisions}
        if fit.equation != LandweberFridman.title:
            if WHICH_ROUTE not in answers:  # There is misclassification, but no noisy column.
                return super()._remarks(fit)
            line = f"Route: {answers[WHICH_ROUTE]}."
        elif self.t_ == math.inf:
            line = f"Solver: {self.solver_}, in closed form (t=inf); no truncation bias."
        else:
            worst = np.nanmax(np.abs(self.truncation_bias_) / self.standard_errors_)
            line = (
                f"Solver: {self.solver_}, theta={self.theta:g}, t={self.t_}. This finite t leaves "
                f"an estimated bias of up to {worst:.2f} SE in any one coefficient."
            )
        if answers.get(IS_BIAS_IN_SES) == "Yes":
            line += " No stable root has less, so the standard errors include it."
        if fit.builder.model.basis.curves:
            line += " The curves assume that the true values have a smooth density, with no spike."
        return [*super()._remarks(fit), line]


@documented
@with_parameters
class LandweberFridmanClassifier(_LandweberFridman, RandomisedClassifier):
    """The locally efficient semiparametric estimator, which assumes nothing about X.

    It solves::

        Σᵢ Aᵢ (I − θ A*A)^(t+1) S* = 0

    ``S*`` is the ordinary score, ``A`` averages over X given the data under a working model, and
    ``A*`` averages over the data given X.

    Parameters
    ----------
    t : int or "auto", default="auto"
        An integer is the paper's estimator, which is biased for a small t. "auto" takes a fixed
        point of the iteration in closed form, where there is an efficient one. Otherwise it
        raises t until the bias that is left is small beside the standard errors.
    solver : {"auto", "quadrature", "monte_carlo"}, default="auto"
        How to integrate. "auto" takes quadrature wherever it applies.
    working_model : {"fitted", "independent", "deconvolved"}, default="fitted"
        The working model for X at a finite t. "deconvolved" is the fitted distribution of X, with
        heavier tails. "independent" is the paper's: each column is normal, with the mean and
        variance of its readings. "fitted" is the deconvolved one for ``t="auto"``, and for an
        integer t a normal regression on the exact columns.

    References
    ----------
    {Tsiatis}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="skewed", random_state=0)
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 1.01, -0.3 ]])
    >>> model.naive_estimates_[1:].round(2)
    array([ 0.55, -0.13])
    """

    solver: str = "auto"


@documented
@with_parameters
class LandweberFridmanRegressor(_LandweberFridman, MeasurementErrorRegressor):
    """The locally efficient estimator for a normal or a Poisson outcome, with no model for X.

    It solves the equation of :class:`LandweberFridmanClassifier` on a grid::

        Σᵢ Aᵢ (I − θ A*A)^(t+1) S* = 0

    That needs the whole distribution of y, and is more precise than the corrected score where the
    distribution is right. So the residuals are tested. If they are overdispersed, skewed or
    heteroscedastic, ``t="auto"`` gives the corrected score, and refuses where that does not apply.

    Parameters
    ----------
    t : int or "auto", default="auto"
        "auto" raises t until the bias that is left is small beside the standard errors.
    working_model : {"fitted", "independent", "deconvolved"}, default="fitted"
        The working model for X, as in :class:`LandweberFridmanClassifier`.

    References
    ----------
    {Tsiatis}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(20_000, family="poisson", random_state=0)
    >>> model = sm.LandweberFridmanRegressor(error_variance=0.3, quadratic=True, family="poisson")
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([ 1.01, -0.3 ])
    """
