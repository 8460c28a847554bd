"""The base of the Cox model and the conditional logit, which maximise a partial likelihood."""

from abc import abstractmethod
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import Tags

from .._checks import read_waived, refusal
from .._checks.rows import marks_censoring
from .._docstrings import documented_for_new_rows, documented_for_true_values
from .._inference.fit import Fit
from .._input.model_spec import ModelSpec
from .._input.sampling import Sampling
from .._input.subjects import joined_sets
from .._input.survey_design import read_sampling
from .._input.table import Table
from .._methods import CoxConditionalScore, CoxLandweberFridman
from .._methods.method import Feature, Method
from .._model.hazards import MATCHED
from .._numerics.batched import Array
from .._study.study import Study
from .._text import without_stand_ins
from .base import MeasurementErrorEstimator
from .choice import ChoosingEstimator
from .formulas import nan_for_gaps
from .parameters import require_one_of, with_parameters
from .support import RISK_SET_METHODS, method_name


@with_parameters
class RiskSetModel(ChoosingEstimator):
    """A model that compares each event with its risk set: the rows then at risk, or its controls.

    Attributes
    ----------
    intercept_ : absent
        The baseline hazard takes its place.
    coef_ : ndarray of shape (n_terms,)
        The coefficients, in the covariates' units: columns or their curves, squares, then
        interactions.
    covariance_ : ndarray of shape (n_terms, n_terms)
        The sandwich covariance, which allows for every estimated nuisance parameter. A redundant
        term, such as one that is constant in each group, has NaN. A term that separates the events
        from the rest has an infinite variance.
    standard_errors_ : ndarray of shape (n_terms,)
        The square roots of its diagonal.
    degrees_of_freedom_ : ndarray of shape (n_terms,)
        Those of the t distribution in each coefficient's interval and test. They may be infinite.
    naive_estimates_ : ndarray of shape (n_terms,)
        The estimates that ignore the error.
    """

    _kind = "Cox"
    _preferred = (CoxConditionalScore, CoxLandweberFridman)

    method: str = "auto"

    @property
    def _chooses(self) -> bool:
        return self.method == "auto"

    def _method(self) -> Method[Any]:
        require_one_of(("auto", *RISK_SET_METHODS), "method", self.method)
        return super()._method() if self._chooses else RISK_SET_METHODS[self.method]()

    def _with_method(self, method: type[Method[Any]]) -> MeasurementErrorEstimator:
        parameters = self.get_params(deep=False) | {"method": method_name(method, self._kind)}
        return type(self)(**parameters)

    def _method_takes_gaps(self) -> bool:
        return any(
            self.method == name and Feature.NO_READING in method.features
            for name, method in RISK_SET_METHODS.items()
        )

    @property
    def _label(self) -> str:
        return str(getattr(self, "method_", self.method))

    @abstractmethod
    def _groups_as_clusters(self, table: Table, position: int, sampling: Sampling) -> Array | None:
        """Give the groups in this column if they, not the rows, are the independent units."""

    def _units(self, table: Table, spec: ModelSpec, sampling: Sampling) -> tuple[str, Array | None]:
        groups = None
        if spec.groups:
            groups = self._groups_as_clusters(table, spec.groups.positions[0], sampling)
        if groups is None:
            return super()._units(table, spec, sampling)
        if sampling.subjects is None:
            return "sets", groups
        joined = joined_sets(groups, sampling.subjects, sampling.weights > 0)
        if joined is not None:
            return "sets", joined
        # Sets are chained where controls are drawn from a small cohort's risk sets. They stay the
        # units, and the sandwich adds the covariance of every two that share a subject.
        if self._family() is MATCHED:
            return "sets", groups
        return super()._units(table, spec, sampling)

    def _set_attributes(self, study: Study, fit: Fit[Any]) -> None:
        self.coef_ = fit.wald.estimates[1:].copy()
        super()._set_attributes(study, fit)

    def _rows_to_score(self, X: Any, y: Any, sample_weight: Any, gaps: bool) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__} has no loss for a single row. To compare models, use its "
            "score, the concordance."
        )

    def _risk_scores(self, risks: Array) -> Array:
        """Turn exp(η) of the standardised terms into η, which is 0 where the raw terms are."""
        return np.log(risks) - self._fit.wald.estimates[0]

    @documented_for_new_rows
    @nan_for_gaps
    def predict(self, X: Any) -> Array:
        """Give a risk score for noisy rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log of the mean of exp(η) over the true values given each row. A higher score
            means a higher hazard.
        """
        return self._risk_scores(self._noisy_predictions(X))

    @documented_for_true_values
    @nan_for_gaps
    def predict_exact(self, X: Any) -> Array:
        """Give the risk score for rows of true values.

        Returns
        -------
        ndarray of shape (n_rows,)
            The terms times the coefficients, η.
        """
        return self._risk_scores(self._exact_predictions(X))

    @documented_for_new_rows
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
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
        y, sample_weight = self._outcome_and_weights(X, y, sample_weight)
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
        # Rounding makes scores that differ only by floating-point error count as equal.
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
