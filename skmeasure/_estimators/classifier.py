"""The classifier that chooses its method, which is also the base of those that name one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._docstrings import documented, documented_for_new_rows, documented_for_true_values
from .._inference.fit import Fit
from .._input.classes import read_classes
from .._input.model_spec import ModelSpec
from .._input.outcome import read_probabilities, read_y
from .._input.sampling import Sampling
from .._input.table import Table
from .._methods import LandweberFridman, Likelihood, TwoPhase
from .._methods.method import Feature
from .._model.binomial import LINKS, LOGIT
from .._model.comparisons import SeparateCuts
from .._model.family import Family
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._study.study import Study
from .choice import ChoosingEstimator
from .formulas import nan_for_gaps, nan_for_gaps_in
from .parameters import is_number, require, require_one_of, with_parameters
from .support import Unsupported, outcome_needs


@documented
@with_parameters
class MeasurementErrorClassifier(ClassifierMixin, ChoosingEstimator):
    """Regression of classes or grades on noisy covariates, by the best method for the study.

    It fits P(Y = 1 | X, Z) = F(η), where η is linear in the terms, Z is exact, and X is seen only
    through readings W = X + U with an error U. More than two classes get a multinomial logit,
    or with ``ordinal=True`` a cumulative model for P(Y > k).

    The method is the first of these that can fit the study: Landweber-Fridman, the two-phase fit,
    and the likelihood. All are consistent, the last if its model for X fits. The second comes
    first if the outcome is validated, and its errors may be differential. Every classifier that
    names a method is a subclass.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. Of two, the second is the event. Of more, the first is the reference:
        ``coef_`` and ``intercept_`` then have a row for each class, and their first is zero.
    grades_ : ndarray of shape (n_classes,)
        Only with ``ordinal=True``: the labels from lowest to highest. ``coef_`` has one row, and
        ``intercept_`` an entry for each cut between them.
    coefficient_names_ : list of str
        The name of each entry of ``standard_errors_``, ``naive_estimates_`` and :meth:`conf_int`.
        Those hold every class but the reference in turn, or every cut and then the slopes.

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
    #: The test of proportional odds sets it on a copy of its own.
    _has_separate_cuts = False

    outcome_error: Any = None
    link: str = "logit"
    ordinal: bool = False
    class_weight: Any = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require(isinstance(self.ordinal, bool | np.bool_), "ordinal", self.ordinal, "True or False")
        stated = self.class_weight
        if isinstance(stated, Mapping):
            is_valid = all(is_number(weight) and weight > 0 for weight in stated.values())
        else:
            is_valid = stated is None or (isinstance(stated, str) and stated == "balanced")
        require(is_valid, "class_weight", stated, "None, 'balanced' or a dict of positive weights")

    def _family(self) -> Family:
        require_one_of(LINKS, "link", self.link)
        return LINKS[self.link]

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        may_hold_probabilities = spec.outcome and not self.ordinal
        probabilities = read_probabilities(y, sampling.weights) if may_hold_probabilities else None
        if probabilities is not None and self.class_weight is None:
            return self._outcome_of_probabilities(probabilities, table, spec)
        outcome = read_classes(y, sampling.weights, bool(self.ordinal), self.class_weight)
        self._refuse_other_models(outcome, spec)
        if self._has_separate_cuts and outcome.has_several_classes:
            outcome = replace(outcome, comparisons=SeparateCuts(np.asarray(outcome.classes)))
        self._refuse_unsupported(outcome_needs(outcome, corrects=False))
        return outcome

    def _refuse_other_models(self, outcome: Outcome, spec: ModelSpec) -> None:
        """Refuse the combinations for which the comparisons are not binary models of this link."""
        if outcome.comparisons is None:
            return
        is_ordinal = outcome.has_several_classes and self.ordinal
        is_multinomial = outcome.has_several_classes and not self.ordinal
        if self.class_weight is not None and (is_ordinal or self.link != "logit"):
            raise ValueError(
                "class_weight needs the logit link and ordinal=False. Reweighted classes follow "
                "no other model with the same slopes, so there would be nothing to correct towards."
            )
        if self.class_weight is not None and any(p.error.berkson for p in spec.noisy):
            raise ValueError(
                "class_weight cannot be combined with Berkson error, which is no longer "
                "independent of the recorded value once the classes are reweighted. Leave it out, "
                "and move the threshold on predict_proba instead."
            )
        if is_multinomial and self.link != "logit":
            raise ValueError(
                f"Only binary classification is supported. That is so for link={self.link!r}, "
                "unless the classes are grades. Use link='logit', or pass ordinal=True."
            )
        if is_multinomial and spec.offset is not None:
            raise ValueError(
                "An offset has no meaning for unordered classes, each of which has its own linear "
                "predictor. Make it a column of X, or pass ordinal=True if the classes are grades."
            )

    def _outcome_of_probabilities(
        self, probabilities: Array, table: Table, spec: ModelSpec
    ) -> Outcome:
        lack = "probabilities as y: it corrects recorded classes"
        raise Unsupported(self._name, lack, "Pass y > 0.5.")

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        estimates = fit.wald.estimates.copy()
        layout = fit.units.layout
        by_predictor = estimates[layout.positions]
        classes = np.asarray(study.outcome.classes)
        if layout.has_reference:
            by_predictor[0] = 0
        # scikit-learn's scorers take the columns of predict_proba to be in sorted order.
        self._codes = np.argsort(classes)
        self.classes_ = classes[self._codes]
        self.intercept_ = by_predictor[:, 0]
        self.coef_ = by_predictor[:, 1:] if layout.has_reference else by_predictor[:1, 1:]
        names = fit.units.names
        self.coefficient_names_ = [names[j] for j in fit.units.reported]
        if self.ordinal:
            self.grades_ = classes
        super()._set_attributes(study, fit)

    def _held_out_outcomes(self, y: Any, weights: Array) -> Array:
        labels = read_y(y, self._fit.builder.family, weights)
        if not np.isin(labels, self.classes_).all():
            raise ValueError(
                f"y needs one label a row of X, each in {self.classes_.tolist()}. Score against "
                "classes, not probabilities, and leave out the rows of any other class."
            )
        if len(self.classes_) > 2:
            return self._codes[np.searchsorted(self.classes_, labels)]
        return np.asarray(labels == self.classes_[1])

    def _log_probabilities(self, predictions: Array) -> Array:
        """Turn a fit's predictions into a column for each of ``classes_``."""
        if predictions.ndim == 1:
            return LOGIT.log_cdf(np.outer(predictions, [-1, 1]))
        return predictions[:, self._codes]

    def _probabilities(self, predictions: Array) -> Array:
        if predictions.ndim == 1:
            return special.expit(np.column_stack([-predictions, predictions]))
        return np.exp(self._log_probabilities(predictions))

    def _likeliest(self, predictions: Array) -> Array:
        """Return each row's position in ``classes_``."""
        if predictions.ndim == 1:
            return (predictions > 0).astype(int)
        return self._log_probabilities(predictions).argmax(axis=1)

    @documented_for_new_rows
    @nan_for_gaps_in(lambda model: model.classes_.shape if len(model.classes_) > 2 else ())
    def decision_function(self, X: Any) -> Array:
        """Predict the log-odds of the event for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            The log-odds of :meth:`predict_proba` or, for more than two classes, its logarithm.
        """
        predictions = self._noisy_predictions(X)
        return predictions if predictions.ndim == 1 else self._log_probabilities(predictions)

    @documented_for_new_rows
    @nan_for_gaps_in(lambda model: model.classes_.shape)
    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The outcome model, averaged over the true values given each row. With
            ``outcome_error``, it is the probability of the true outcome, not of the recorded one.
        """
        return self._probabilities(self._noisy_predictions(X))

    @documented_for_new_rows
    @nan_for_gaps_in(lambda model: model.classes_.shape)
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the log-probability of each class for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logarithm of :meth:`predict_proba`.
        """
        return self._log_probabilities(self._noisy_predictions(X))

    @documented_for_new_rows
    @nan_for_gaps
    def predict(self, X: Any) -> Array:
        """Predict the class of noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The most probable label.
        """
        positions = self._likeliest(self._noisy_predictions(X))
        return self.classes_[positions]

    @documented_for_true_values
    @nan_for_gaps_in(lambda model: model.classes_.shape)
    def predict_proba_exact(self, X: Any) -> Array:
        """Predict the probability of each class for rows of true values.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The outcome model, evaluated at those values.
        """
        return self._probabilities(self._exact_predictions(X))

    @documented_for_new_rows
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give the accuracy for noisy rows.

        Returns
        -------
        float
            The weighted share of the rows whose label :meth:`predict` gives.
        """
        readings, codes, weights = self._rows_to_score(X, y, sample_weight, self._takes_gaps)
        is_right = self._codes[self._likeliest(self._predictions(readings))] == codes
        return float(np.average(is_right, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # The tags are read before any parameter is checked, so this uses the default options.
        takes_classes = Feature.SEVERAL_CLASSES in type(self)()._method().features
        has_model = self.ordinal is True or (isinstance(self.link, str) and self.link == "logit")
        has_two_levels = getattr(self.outcome_error, "sensitivity", None) is not None
        tags.classifier_tags.multi_class = takes_classes and has_model and not has_two_levels
        return tags
