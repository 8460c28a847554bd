"""The base of the estimators that may integrate by Monte Carlo."""

from abc import abstractmethod
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._docstrings import documented
from .._inference.fit import Fit
from .._methods.method import Method
from .._solve.solution import Control
from .._study.study import Study
from .base import MeasurementErrorEstimator
from .classifier import MeasurementErrorClassifier
from .parameters import is_number, require, require_jobs, with_parameters


@with_parameters
class Randomised(MeasurementErrorEstimator):
    """An estimator that integrates by Monte Carlo where quadrature would be too large.

    Attributes
    ----------
    monte_carlo_error_ : ndarray of shape (1 + n_terms,)
        The standard error that the draws add, intercept first. Zero under quadrature.
    """

    monte_carlo_tol: float = 0.05
    n_jobs: int | None = None
    random_state: Any = None

    @abstractmethod
    def _method(self) -> Method[Any]:
        """A subclass names its method, and so does not choose one."""

    def _check_parameters(self) -> None:
        super()._check_parameters()
        tolerance = self.monte_carlo_tol
        require(is_number(tolerance) and tolerance > 0, "monte_carlo_tol", tolerance, "positive")
        require_jobs(self.n_jobs)

    def _control(self) -> Control:
        generator = check_random_state(self.random_state)
        # The seed is drawn on first use, so a fit by quadrature leaves the generator untouched.
        seed = cache(lambda: int(generator.randint(2**31)))
        return replace(
            super()._control(), seed=seed, n_jobs=self.n_jobs, monte_carlo_tol=self.monte_carlo_tol
        )

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        super()._set_attributes(study, fit)
        self.monte_carlo_error_ = np.zeros(len(self.covariance_))
        if fit.monte_carlo is not None:
            variances = np.diag(fit.units.covariance(fit.monte_carlo))[fit.units.reported]
            self.monte_carlo_error_ = np.sqrt(
                np.where(np.isfinite(variances), np.abs(variances), 0)
            )

    def _remarks(self, fit: Fit[Any]) -> list[str]:
        if fit.monte_carlo is None or fit.has_lasso:
            return []
        worst = np.nanmax(self.monte_carlo_error_ / self.standard_errors_)
        return [f"Monte-Carlo error: at most {worst:.3f} SE."]


@documented
@with_parameters
class RandomisedClassifier(Randomised, MeasurementErrorClassifier):
    """The abstract base of the classifiers that use Monte Carlo where quadrature is too large.

    Examples
    --------
    >>> import skmeasure as sm
    >>> isinstance(sm.SimexClassifier(), sm.RandomisedClassifier)
    True
    """
