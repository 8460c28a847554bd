"""The base of the classifiers: a binary outcome, a link function and predicted probabilities."""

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
from .._model.binomial import LINKS, LOGIT
from .._model.family import Family
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._study.study import Study
from .base import MeasurementErrorEstimator
from .parameters import require_one_of, with_parameters


@documented
@with_parameters
class MeasurementErrorClassifier(ClassifierMixin, MeasurementErrorEstimator):
    """The abstract base of skmeasure's classifiers.

    Each fits P(Y = 1 | X, Z) = F(η), where η is linear in the terms, Z is exact, and X is seen only
    through readings W = X + U with an error U.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The two labels. The second is the event.

    Examples
    --------
    >>> import skmeasure as sm
    >>> isinstance(sm.SimexClassifier(), sm.MeasurementErrorClassifier)
    True
    """

    _kind = "Classifier"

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
        raise ValueError(
            f"y holds probabilities, but {type(self).__name__} corrects recorded classes. With "
            "validated rows, use TwoPhaseClassifier, which takes them as they are. Or pass y > 0.5."
        )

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
