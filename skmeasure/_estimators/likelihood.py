"""Maximum likelihood, with a mixture of normals for X, and its test of nested models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from .._docstrings import documented
from .._formula.written_terms import WrittenTerms
from .._inference.fit import Fit
from .._methods.likelihood.method import Likelihood, LikelihoodDetails
from .._model.covariate_fit import MAX_COMPONENTS
from .._model.measurement_model import MISSING_READING_VARIANCE
from .._numerics.batched import Array
from .._progress import shown
from .._study.cautions import substudy_cautions
from .._study.study import Study
from .._text import listing
from .._wording import Worded, hypothesis_in_words, statistic_in_words, worded
from . import messages
from .base import MeasurementErrorEstimator
from .classifier import MeasurementErrorClassifier
from .description import NEARLY_NORMAL_DF
from .fitted import REFIT_WITHOUT_DESIGN
from .parameters import is_count, require, with_parameters
from .regressor import MeasurementErrorRegressor


@documented
@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(Worded):
    """A chi-squared test that some terms' coefficients are zero. It prints as a sentence.

    Parameters
    ----------
    statistic : float
        Twice the gain in log-likelihood, divided by any design effect.
    df : int
        The number of coefficients tested.
    p_value : float
        The probability of a larger statistic if they are all zero.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LikelihoodClassifier(error_variance=0.3, quadratic=True)
    >>> test = model.likelihood_ratio_test(X, y, drop="x0^2")
    >>> round(test.statistic, 1), test.df
    (14.6, 1)
    """

    statistic: float
    df: int
    p_value: float

    def _plain_sentence(self) -> str:
        return statistic_in_words(self.statistic, self.df, self.p_value)


@with_parameters
class _Likelihood(MeasurementErrorEstimator):
    """The options and the results of maximum likelihood.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The size of the mixture, up to 6. "auto" adds components while the readings support them.

    Attributes
    ----------
    log_likelihood_ : float
        That of the outcomes and the readings given the exact columns, with weights of mean 1.
        For trials that are fitted one at a time, it is their mean times the number of rows.
    n_components_ : int
        The number of normal components in the mixture for X.
    """

    n_components: int | str = "auto"

    def _method(self) -> Likelihood:
        size = self.n_components
        valid = size == "auto" or (is_count(size, 1) and int(size) <= MAX_COMPONENTS)
        require(valid, "n_components", size, f"'auto' or an integer from 1 to {MAX_COMPONENTS}")
        return Likelihood(None if size == "auto" else int(size))

    def _set_attributes(self, study: Study, fit: Fit[LikelihoodDetails]) -> None:
        super()._set_attributes(study, fit)
        terms = fit.builder.terms
        # The fit is to standardised readings and outcomes, and this converts to the user's units.
        classical = fit.builder.model.measurement.classical
        log_jacobian = np.log(fit.units.scale)
        rows = study.problem.merged()
        for j in classical:
            # A missing reading or a true zero enters with a huge error variance, whose density is
            # removed here. A censored reading has a probability, which has no units.
            is_filler = rows.error[:, j, j] == MISSING_READING_VARIANCE
            of_seen = np.where(rows.censored[j], 0, np.log(terms.reading_scale[terms.noisy[j]]))
            of_filler = -np.log(2 * np.pi * MISSING_READING_VARIANCE) / 2
            log_jacobian += rows.weights @ np.where(is_filler, of_filler, of_seen)
        mean_log_likelihood = fit.details.mean_log_likelihood - log_jacobian
        self.log_likelihood_ = float(len(study.problem) * mean_log_likelihood)
        self.n_components_ = fit.details.n_components

    def _remarks(self, fit: Fit[LikelihoodDetails]) -> list[str]:
        kind = "Composite log-likelihood" if fit.details.by_trial else "Log-likelihood"
        return [f"Mixture components: {self.n_components_}. {kind}: {self.log_likelihood_:.2f}."]

    @documented
    def likelihood_ratio_test(
        self,
        X: Any,
        y: Any = None,
        drop: str | Sequence[str] = (),
        *,
        sample_weight: Any = None,
        clusters: Any = None,
        strata: Any = None,
    ) -> LikelihoodRatioTest:
        """Test this model against the one without some terms. The estimator is not changed.

        The two fits have the same model for X, so only the coefficients are tested. With
        weights, clusters or an estimated error, the statistic is divided by its mean design effect.

        Parameters
        ----------
        drop : str or list of str
            Names from ``term_names_``, such as ``"bmi^2"``, or terms of a formula.

        Returns
        -------
        LikelihoodRatioTest
            The statistic, its degrees of freedom and its p-value.

        Examples
        --------
        >>> import skmeasure as sm
        >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
        >>> model = sm.LikelihoodClassifier(error_variance=0.3, quadratic=True)
        >>> model.likelihood_ratio_test(data.data, data.target, drop="x0^2").p_value < 0.05
        True
        """
        if self.alpha:
            raise ValueError("A penalised likelihood gives no valid test. Set alpha=0.")
        design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
        self._require_design(REFIT_WITHOUT_DESIGN, **design)
        if self.formula is None:
            return self._ratio_test(X, y, design, drop, WrittenTerms())
        self._refuse_refit()
        call = self._plain_call(X, y, design)
        return call.model._ratio_test(call.table, call.y, call.design, drop, call.recipe.written)

    def _ratio_test(
        self,
        X: Any,
        y: Any,
        design: dict[str, Any],
        drop: str | Sequence[str],
        written: WrittenTerms,
    ) -> LikelihoodRatioTest:
        sample_weight = design["sample_weight"]
        table = self._read_table(X, sample_weight)
        method = replace(self._method(), stabilizes=False)
        given = self._input(table, self._spec(table, sample_weight), y, **design)
        with shown(self.verbose), self._advising(given):
            study, _ = self._admit(given)
            dropped = _dropped(study, drop, written)
            is_dropped = np.isin(study.builder.layout.term_of, dropped)
            fixed = tuple(np.flatnonzero(is_dropped).tolist())
            full = self._solve(study, method).fit
            null = self._solve(study, replace(method, fixed=fixed)).fit
        tested = null.details.fixed
        failures = messages.failures(full, self.max_iter) + messages.failures(null, self.max_iter)
        if failures:
            raise ValueError(f"The test needs two converged fits. {failures[0]}")
        if not tested.any():
            raise ValueError("The dropped terms are redundant. Test one that has an estimate.")
        messages.warn([], substudy_cautions(study))
        df = int(tested.sum())
        gain = full.details.mean_log_likelihood - null.details.mean_log_likelihood
        statistic = max(0.0, 2 * len(study.problem) * gain) / _design_effect(study, full, tested)
        # F with infinite degrees of freedom is the chi-squared, but SciPy does not take infinity.
        denominator_df = min(full.wald.df[np.intersect1d(fixed, full.units.reported)].min(), 1e10)
        p_value = float(stats.f.sf(statistic / df, df, denominator_df))
        test = LikelihoodRatioTest(statistic, df, p_value)
        names = full.units.names
        hypothesis = hypothesis_in_words([names[j] for j in fixed if j in full.units.reported])
        sentence = f"Likelihood-ratio test that {hypothesis}: {test}."
        if denominator_df < NEARLY_NORMAL_DF:
            sentence += f" The p-value is from F on {df} and {denominator_df:.0f}."
        return worded(test, sentence)


@documented
@with_parameters
class LikelihoodClassifier(_Likelihood, MeasurementErrorClassifier):
    """Maximum likelihood, with the true values integrated out by quadrature.

    X is a linear function of the exact terms Z plus a mixture of normals, whose scale D may
    depend on Z too. Over the coefficients and that model together, it maximises::

        Σᵢ log Σₖ πₖ ∫ P(Yᵢ | x, Zᵢ) N(Wᵢ; x, Σᵢ) N(x; B Zᵢ + Dᵢ mₖ, Dᵢ Sₖ Dᵢ) dx

    It is efficient if that model fits, and takes Berkson error.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="skewed", random_state=0)
    >>> model = sm.LikelihoodClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([[ 1.02, -0.31]])
    """


@documented
@with_parameters
class LikelihoodRegressor(_Likelihood, MeasurementErrorRegressor):
    """Maximum likelihood for a normal or a Poisson outcome, with a mixture of normals for X.

    As :class:`LikelihoodClassifier` does, it maximises::

        Σᵢ log Σₖ πₖ ∫ p(Yᵢ | x, Zᵢ) N(Wᵢ; x, Σᵢ) N(x; B Zᵢ + Dᵢ mₖ, Dᵢ Sₖ Dᵢ) dx

    That needs the whole distribution of y. It refuses if the residuals are overdispersed, skewed or
    heteroscedastic, and that moves the estimates.

    References
    ----------
    {Carroll}

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(20_000, random_state=0)
    >>> model = sm.LikelihoodRegressor(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2)
    array([ 0.99, -0.29])
    """


def _design_effect(study: Study, fit: Fit[LikelihoodDetails], tested: Array) -> float:
    """Give Rao and Scott's mean ratio of the sandwich to the model-based variance of some terms."""
    # A count or a continuous y may not have the distribution that the likelihood assumes.
    is_binary = study.outcome.classes is not None
    is_simple_sample = study.sampling.is_plain and not study.sampling.is_aggregated
    comparisons = study.outcome.comparisons
    is_simple_sample = is_simple_sample and not (
        comparisons and comparisons.class_weights is not None
    )
    if is_binary and is_simple_sample and not study.estimation.estimated:
        return 1.0
    block = np.ix_(tested, tested)
    model_based = fit.details.inverse_information[block] / len(study.problem)
    ratios = np.linalg.solve(model_based, fit.sandwich.covariance[block])
    return float(ratios.trace() / tested.sum())


def _dropped(study: Study, drop: str | Sequence[str], written: WrittenTerms) -> tuple[int, ...]:
    """Give the positions of the terms to drop. No product that holds one of them may remain."""
    names = [drop] if isinstance(drop, str) else list(drop)
    terms = study.builder.terms
    positions = [
        [terms.position(name)]
        if name in terms.names[1:]
        else written.positions(name, study.builder.spec, terms)
        for name in names
    ]
    if not (names and all(positions)):
        raise ValueError(f"drop takes names among {listing(terms.names[1:], 40)}; got {drop!r}.")
    dropped = tuple(j for of_name in positions for j in of_name)
    factors = [Counter(terms.products[j]) for j in dropped]
    for j, product in enumerate(terms.products):
        if j not in dropped and any(factor <= Counter(product) for factor in factors):
            raise ValueError(
                f"{terms.names[j]!r} holds a dropped column, so the test would depend on where "
                "a column's zero lies. Drop it too."
            )
    return dropped
