"""The classifier that chooses its method, which is also the base of those that name one."""

from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._docstrings import documented, documented_for_new_rows, documented_for_true_values
from .._inference.fit import Fit
from .._input.model_spec import ModelSpec
from .._input.outcome import read_probabilities, read_y
from .._input.sampling import Sampling
from .._input.table import Table
from .._methods import LandweberFridman, Likelihood, TwoPhase
from .._model.binomial import LINKS, LOGIT
from .._model.family import Family
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._study.study import Study
from .choice import ChoosingEstimator
from .parameters import require_one_of, with_parameters
from .support import Unsupported


@documented
@with_parameters
class MeasurementErrorClassifier(ClassifierMixin, ChoosingEstimator):
    """Regression of a binary outcome on noisy covariates, by the best method that takes the study.

    It fits P(Y = 1 | X, Z) = F(η), where η is linear in the terms, Z is exact, and X is seen only
    through readings W = X + U with an error U.

    The method is the first of these that takes the study: Landweber-Fridman, the two-phase fit, and
    the likelihood. All are consistent, the last if its model for X fits. The two-phase fit comes
    first if the outcome is validated, and its errors may be differential. Every classifier that
    names a method is a subclass.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The two labels. The second is the event.

    Examples
    --------
    The true coefficients are 1 and −0.3.

    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(20_000, distribution="skewed", random_state=0)
    >>> model = sm.MeasurementErrorClassifier(error_variance=0.3, quadratic=True)
    >>> model.fit(data.data, data.target).coef_.round(2), model.method_
    (array([[ 1.01, -0.3 ]]), 'landweber_fridman')
    """

    _kind = "Classifier"
    _preferred = (LandweberFridman, TwoPhase, Likelihood)

    outcome_error: Any = None
    link: str = "logit"

    def _family(self) -> Family:
        require_one_of(LINKS, "link", self.link)
        return LINKS[self.link]

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        probabilities = read_probabilities(y, sampling.weights) if spec.outcome else None
        if probabilities is None:
            return super()._outcome(y, sampling, table, spec)
        return self._outcome_of_probabilities(probabilities, table, spec)

    def _outcome_of_probabilities(
        self, probabilities: Array, table: Table, spec: ModelSpec
    ) -> Outcome:
        lack = "probabilities as y: it corrects recorded classes"
        raise Unsupported(self._name, lack, "Pass y > 0.5.")

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        estimates = fit.wald.estimates.copy()
        self.classes_ = np.asarray(study.outcome.classes)
        self.intercept_ = estimates[:1]
        self.coef_ = estimates[None, 1:]
        super()._set_attributes(study, fit)

    def _held_out_outcomes(self, y: Any, weights: Array) -> Array:
        labels = read_y(y, self._fit.builder.family, weights)
        if not np.isin(labels, self.classes_).all():
            raise ValueError(
                f"y needs one label a row of X, each in {self.classes_.tolist()}. Score against "
                "classes, not probabilities, and leave out the rows of any other class."
            )
        return np.asarray(labels == self.classes_[1])

    @documented_for_new_rows
    def decision_function(self, X: Any) -> Array:
        """Predict the log-odds of the event for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log-odds of :meth:`predict_proba`.
        """
        return self._noisy_predictions(X)

    @documented_for_new_rows
    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The outcome model, averaged over the true values given each row. With
            ``outcome_error``, it is the probability of the true outcome, not of the recorded one.
        """
        return _both_classes(self.decision_function(X))

    @documented_for_new_rows
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the log-probability of each class for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The logarithm of :meth:`predict_proba`.
        """
        return LOGIT.log_cdf(np.outer(self.decision_function(X), [-1, 1]))

    @documented_for_new_rows
    def predict(self, X: Any) -> Array:
        """Predict the class of noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The more probable label.
        """
        events = self.decision_function(X) > 0
        return self.classes_[events.astype(int)]

    @documented_for_true_values
    def predict_proba_exact(self, X: Any) -> Array:
        """Predict the probability of each class for rows of true values.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The outcome model, evaluated at those values.
        """
        return _both_classes(self._exact_predictions(X))

    @documented_for_new_rows
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy for noisy rows.

        Returns
        -------
        float
            The weighted share of the rows whose label :meth:`predict` gives.
        """
        readings, events, weights = self._rows_to_score(X, y, sample_weight, self._takes_gaps)
        return float(np.average((self._predictions(readings) > 0) == events, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _both_classes(log_odds: Array) -> Array:
    return special.expit(np.column_stack([-log_odds, log_odds]))
