"""What the Cox model and the conditional logit share: a risk score, and its concordance."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import Tags

from .._checks import read_waived, refusal
from .._checks.rows import marks_censoring
from .._docstrings import documented_for_new_rows, documented_for_true_values
from .._inference.fit import Fit
from .._input.model_spec import ModelSpec
from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._methods.method import Feature, Method
from .._numerics.batched import Array
from .._study.study import Study
from .._text import without_stand_ins
from .base import MeasurementErrorEstimator
from .parameters import require_one_of, with_parameters
from .support import RISK_SET_METHODS


@with_parameters
class RiskSetModel(MeasurementErrorEstimator):
    """Each event is compared with the rows that were at risk beside it.

    Attributes
    ----------
    intercept_ : absent
        The baseline takes its place.
    coef_ : ndarray of shape (n_terms,)
        In the covariates' own units: columns or their curves, squares, then interactions.
    covariance_ : ndarray of shape (n_terms, n_terms)
        The sandwich covariance, with everything estimated on the way. A redundant term, such as one
        that is constant in each group, has NaN, and a term that separates an infinite variance.
    standard_errors_ : ndarray of shape (n_terms,)
        The square roots of its diagonal.
    degrees_of_freedom_ : ndarray of shape (n_terms,)
        Of the t distribution in each coefficient's interval and test, or infinite.
    naive_estimates_ : ndarray of shape (n_terms,)
        The plain fit to the readings as they came.
    """

    _kind = "Cox"

    method: str = "conditional_score"

    def _method(self) -> Method[Any]:
        require_one_of(RISK_SET_METHODS, "method", self.method)
        return RISK_SET_METHODS[self.method]()

    def _method_takes_gaps(self) -> bool:
        return any(
            self.method == name and Feature.NO_READING in method.features
            for name, method in RISK_SET_METHODS.items()
        )

    @property
    def _label(self) -> str:
        return self.method

    @abstractmethod
    def _as_units(self, table: Table, position: int, sampling: Sampling) -> Array | None:
        """The groups in this column, if it is they that are independent, and not the rows."""

    def _sampling(
        self, table: Table, spec: ModelSpec, sample_weight: Any, clusters: Any, strata: Any
    ) -> Sampling:
        sampling = super()._sampling(table, spec, sample_weight, clusters, strata)
        if not spec.groups:
            return sampling
        with without_stand_ins(sampling.weights):
            units = self._as_units(table, spec.groups.positions[0], sampling)
        if units is None or clusters is not None:
            return sampling
        return replace(super()._sampling(table, spec, sample_weight, units, strata), by_sets=True)

    def _sets(self, X: Any, sample_weight: Any) -> Array | None:
        if not (labels := self._special_columns().labels):
            return None
        table = self._read_table(X, sample_weight, lenient=True)
        sampling = read_sampling(table.shape[0], sample_weight)
        return self._as_units(table, table.header.position(labels[0], "sets"), sampling)

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        self.coef_ = fit.wald.estimates[1:].copy()
        super()._set_attributes(study, fit)

    def _rows_to_score(self, X: Any, y: Any, sample_weight: Any, gaps: bool) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__} has no loss for a single row. To compare models, use its own "
            "score, the concordance."
        )

    def _risk_scores(self, risks: Array) -> Array:
        """From the standardised terms' risks to the user's, for which zeros have a risk of 1."""
        return np.log(risks) - self._fit.wald.estimates[0]

    @documented_for_new_rows
    def predict(self, X: Any) -> Array:
        """Give a risk score for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log of the mean of exp(η) over the true values given each row. Higher is worse.
        """
        readings = self._read(self._new_rows(X), gaps=self._takes_gaps)
        return self._risk_scores(self._predictions(readings))

    @documented_for_true_values
    def predict_exact(self, X: Any) -> Array:
        """Give the risk score for rows of true values.

        Returns
        -------
        ndarray of shape (n_rows,)
            The terms times the coefficients, η.
        """
        return self._risk_scores(self._exact_predictions(X))

    @documented_for_new_rows
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give Harrell's concordance, within the risk sets.

        Parameters
        ----------
        y : table or array
            As ``fit`` takes it.

        Returns
        -------
        float
            Of the pairs of an event and a row that outlasted it, the share in which the event has
            the higher :meth:`predict`. Equal scores count a half.
        """
        table = self._new_rows(X, sample_weight)
        sampling = read_sampling(table.shape[0], sample_weight)
        with without_stand_ins(sampling.weights):
            outcome = self._outcome(y, sampling, table, self._fit.builder.spec)
            readings = self._read(table, gaps=self._takes_gaps)
        waived = read_waived(self.waive)
        if "censored" not in waived and (finding := marks_censoring(outcome)):
            raise refusal("censored", finding, [*waived, "censored"])
        sets = outcome.risk_sets(sampling.weights)
        assert sets
        scores = self._risk_scores(self._predictions(readings)).round(10)
        below, above = sets.ranked(scores[sets.rows])
        weights = sets.weights[sets.cases]
        if sets.outlasting.max() < sets.weights.min() / 2:
            raise ValueError(
                "No row outlasts an event, so there is no pair to score. Give more rows."
            )
        return float(0.5 + weights @ (below - above) / (2 * weights @ sets.outlasting))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
