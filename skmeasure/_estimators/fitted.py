"""What a fitted classifier can do: predict, score and report."""

from typing import Any, ClassVar

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.measurement import Measurements, exact_values, measure
from .._data.sampling import read_weights
from .._data.study import Encoder
from .._data.table import Table, read_table
from .._methods.calibration.scores import Calibration
from .._methods.corrected_scores import corrected_loss
from .._model.binomial import LOGIT
from .._model.prediction import PosteriorAverage
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._solve.equation import OutOfRegion
from .._text import listing
from ..error_statements import Berkson
from ..report import Report
from .coefficients import Coefficients
from .covariance import Sandwich
from .summary import summarise


class FittedModel(BaseEstimator):
    _title: ClassVar[str]
    _encoder: Encoder
    _columns: tuple[str, ...]
    _units: Coefficients
    #: On the standardised scale.
    _coef: Array
    _sandwich: Sandwich
    #: In the user's units.
    _wald: Wald
    #: None where predictions plug the readings in.
    _predictor: PosteriorAverage | Calibration | None
    _description: list[str]

    def _new_rows(self, X: Any) -> Table:
        check_is_fitted(self)
        table = read_table(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return table

    def _measure(self, table: Table) -> Measurements:
        return measure(table, self._encoder.statement, self._encoder.parameters)

    def decision_function(self, X: Any) -> Array:
        """The log-odds of the event, for rows measured as the training rows were."""
        measured = self._measure(self._new_rows(X))
        if self._predictor is None:
            return self._exact_log_odds(measured.values)
        blocks = self._encoder.unlabelled(measured).split(self._predictor.nodes)
        return np.concatenate([self._predictor.predict(self._coef, block) for block in blocks])

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, for rows measured as the training rows were."""
        return _both_classes(self.decision_function(X))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of :meth:`predict_proba`."""
        return LOGIT.log_cdf(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The more probable class, for rows measured as the training rows were."""
        events = self.decision_function(X) > 0
        return self.classes_[events.astype(int)]

    def predict_proba_exact(self, X: Any) -> Array:
        """The probability of each class, for rows of true values.

        X has the training columns, or one column for each predictor.
        """
        check_is_fitted(self)
        values = exact_values(read_table(X), self._encoder.statement, self._columns)
        return _both_classes(self._exact_log_odds(values))

    def _design(self, values: Array) -> Array:
        return self._encoder.terms.design(self._encoder.terms.standardised(values))

    def _exact_log_odds(self, values: Array) -> Array:
        return self._encoder.model.family.predict(self._coef @ self._design(values))

    def contrast(
        self, points: Any, weights: Any, level: float = 0.95
    ) -> tuple[Array, Array, Array]:
        """Weighted sums of the linear predictor at true values, their covariance and intervals.

        Parameters
        ----------
        points : array of shape (n_points, n_variables)
            In the order of ``variable_names_``.
        weights : array of shape (n_contrasts, n_points)
        level : float, default=0.95
        """
        check_is_fitted(self)
        combinations = np.asarray(weights) @ self._design(np.asarray(points, dtype=float).T).T
        estimates, sandwich = combinations @ self._coef, self._sandwich
        covariance = self._units.covariance_of(combinations, sandwich.covariance)
        moves = combinations[:, self._units.kept] @ sandwich.moves
        wald = Wald(estimates, np.diag(covariance), moves, sandwich.degrees)
        return estimates, covariance, wald.interval(level)

    def corrected_loss(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Estimate, from noisy rows, the mean of exp(−margin / 2) on their true values.

        It is infinite where no unbiased estimate exists. See :func:`corrected_loss_scorer`.
        """
        table = self._new_rows(X)
        encoder = self._encoder.correcting_all()
        if self.link != "logit" or any(
            isinstance(s.error, Berkson) for s in encoder.statement.noisy
        ):
            raise ValueError(
                "The corrected loss exists only for the logit link and classical error. "
                "Compare these models by likelihood_ratio_test or by scoring='neg_log_loss'."
            )
        if self.error_variance is None:
            raise ValueError(
                "The corrected loss needs the error of the held-out rows. Give NaiveClassifier "
                "the same error_variance as the other models; its fit does not change."
            )
        labels, weights = np.ravel(y), read_weights(table.shape[0], sample_weight)
        if labels.shape != weights.shape or not np.isin(labels, self.classes_).all():
            raise ValueError(f"y needs one label a row of X, each in {self.classes_.tolist()}.")
        measured, total = self._measure(table), 0.0
        for outcome, label in enumerate(self.classes_):
            rows = np.flatnonzero((labels == label) & (weights > 0))
            for block in encoder.block(measured, rows, weights[rows], outcome).split():
                try:
                    with np.errstate(over="ignore"):
                        eta = encoder.model.eta(self._coef, block.factors)
                        total += float(block.weights @ corrected_loss(eta, block)[0])
                except OutOfRegion:
                    return np.inf
        return total

    def readings(self, X: Any) -> Array:
        """The variables as the fit reads them, with shape (n_rows, n_variables).

        Replicates are averaged, a validated reading is rescaled, and text becomes dummies.
        """
        return self._measure(self._new_rows(X)).values.T

    def true_density(self, X: Any, variable: str, values: Any) -> Array:
        """The deconvolved density of a noisy variable, in a population with X's exact columns."""
        measured, terms = self._measure(self._new_rows(X)), self._encoder.terms
        corrected = [terms.variables[j] for j in terms.noisy]
        if self._predictor is None or variable not in corrected:
            raise ValueError(
                f"{variable!r} has no deconvolved density. This fit corrected: "
                f"{listing(corrected) if self._predictor else 'nothing'}."
            )
        j, block = corrected.index(variable), self._encoder.unlabelled(measured)
        centre, scale = terms.centre[terms.noisy[j]], terms.scale[terms.noisy[j]]
        points = (np.asarray(values, dtype=float) - centre) / scale
        return (
            self._predictor.true_values.density(block[:: 1 + len(block) // 2000], j, points) / scale
        )

    def conf_int(self, level: float = 0.95) -> Array:
        """Intervals with shape (1 + n_terms, 2), the intercept first.

        They are Wald intervals, skewed if an error variance comes from replicates or validation.
        """
        check_is_fitted(self)
        return self._wald.interval(level)

    def summary(self, level: float = 0.95) -> Report:
        """The estimates beside the naive ones, with the assumptions of the fit."""
        check_is_fitted(self)
        return summarise(self, self._title, self._description, self._wald.p_values(), level)


def _both_classes(log_odds: Array) -> Array:
    return special.expit(np.column_stack([-log_odds, log_odds]))
