"""Maximum likelihood, with a mixture of normals for X, and its test of nested models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone

from .._data.study import Study
from .._methods.likelihood.method import solve_likelihood
from .._model.problem import Problem
from .._numerics.deconvolution import MAX_COMPONENTS
from .._solve.identifiability import Identified
from .._solve.solution import Control, Solution, Start
from .._text import listing
from .base import MeasurementErrorClassifier
from .parameters import is_count, require, store_parameters


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """A chi-squared test that some terms' coefficients are zero."""

    statistic: float
    df: int
    p_value: float


class LikelihoodClassifier(MeasurementErrorClassifier):
    """Maximum likelihood, with the true values integrated out by quadrature.

    X is a linear function of the exact terms plus a mixture of normals, fitted together with the
    coefficients. It is efficient if that model fits, and takes Berkson error.
    :class:`MeasurementErrorClassifier` lists the other parameters and attributes.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The size of the mixture, up to 6. "auto" adds components while the readings support them.

    Attributes
    ----------
    log_likelihood_ : float
        Of the outcomes and the readings given the exact columns, with weights scaled to mean 1.
    n_components_ : int
    """

    _title = "Maximum likelihood (X a mixture of normals given the exact columns)"
    _takes_berkson = True
    _error_may_follow_outcome = True
    #: Terms held at zero, in the null model of a test.
    _pinned: Sequence[int] = ()
    n_components: int | str

    def __init__(
        self,
        *,
        error_variance: Any = None,
        quadratic: Any = False,
        interactions: Any = None,
        n_components: int | str = "auto",
        alpha: float = 0.0,
        link: str = "logit",
        max_iter: int = 500,
        tol: float = 1e-8,
    ) -> None:
        store_parameters(self, locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        size = self.n_components
        valid = size == "auto" or (is_count(size, 1) and int(size) <= MAX_COMPONENTS)
        require(valid, "n_components", size, f"'auto' or an integer from 1 to {MAX_COMPONENTS}")

    def _correct(self, identified: Identified, control: Control) -> Solution:
        self._held = np.isin(identified.kept, self._pinned)
        return super()._correct(identified, control)

    def _differs_from_naive(self, problem: Problem) -> bool:
        # Even without error, this route gives the log-likelihood and the test.
        return True

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        size = None if self.n_components == "auto" else int(self.n_components)
        return solve_likelihood(size, self._held, problem, start, control)

    def _record_details(self, study: Study, solution: Solution) -> list[str]:
        terms, count = study.encoder.terms, len(study.problem)
        units = np.log(terms.scale[terms.noisy][study.encoder.model.classical]).sum()
        mean = solution.details.get("mean_log_likelihood", np.nan)
        self.log_likelihood_ = float(count * (mean - units))
        self.n_components_ = (
            len(solution.true_values.components.proportions) if solution.true_values else 1
        )
        self._model_covariance = solution.details.get("inverse_information", np.nan) / count
        sampling = study.sampling
        self._plain = not (study.estimated or sampling.weighted or sampling.clusters is not None)
        self._description.append(
            f"Mixture components: {self.n_components_}. Log-likelihood: {self.log_likelihood_:.2f}."
        )
        return []

    def likelihood_ratio_test(
        self, X: Any, y: Any, drop: str | Sequence[str], **fit_params: Any
    ) -> LikelihoodRatioTest:
        """Test this model against the one without some terms. Both are fitted as copies.

        The two fits share one model for X, so only the coefficients are tested. With weights,
        clusters or an estimated error, the statistic is divided by its mean design effect.

        Parameters
        ----------
        X, y : as in :meth:`fit`
        drop : str or list of str
            Names from ``term_names_``, such as ``"bmi^2"``.
        **fit_params
            ``sample_weight`` and ``clusters``.
        """
        if self.alpha:
            raise ValueError("A penalised likelihood gives no valid test. Set alpha=0.")
        full = clone(self).fit(X, y, **fit_params)
        terms, names = full._encoder.terms, [drop] if isinstance(drop, str) else list(drop)
        if not names or not set(names) <= set(full.term_names_):
            raise ValueError(
                f"drop takes names among {listing(full.term_names_, 40)}; got {drop!r}."
            )
        dropped = [terms.names.index(name) for name in names]
        variables = {terms.products[j][0] for j in dropped if len(terms.products[j]) == 1}
        for j, product in enumerate(terms.products):
            if j not in dropped and variables & set(product):
                raise ValueError(
                    f"{terms.names[j]!r} holds a dropped column, so the test would depend on where "
                    "that column's zero lies. Drop it too."
                )
        null = clone(self)
        null._pinned = dropped
        null.fit(X, y, **fit_params)
        df = int(null._held.sum())
        if not (full.converged_ and null.converged_ and df):
            raise ValueError("The test needs two converged fits, and a term that is not redundant.")
        statistic = max(0.0, 2 * (full.log_likelihood_ - null.log_likelihood_))
        if not full._plain:
            tested = np.ix_(null._held, null._held)
            effects = np.linalg.solve(
                full._model_covariance[tested], full._sandwich.covariance[tested]
            )
            statistic /= float(effects.trace()) / df
        return LikelihoodRatioTest(statistic, df, float(stats.chi2.sf(statistic, df)))
