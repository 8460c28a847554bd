"""Regression calibration as a transformer, for a model that skmeasure does not have."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from .._docstrings import documented, documented_for_new_rows
from .._error_model.measurement import measure
from .._inference.new_error import builder_for, covariate_model_for
from .._input.column import as_array, common_type
from .._input.model_spec import ModelSpec
from .._input.new_error import NewError
from .._input.readings import read_predictors
from .._input.resolve import SpecialColumns
from .._input.sampling import Sampling
from .._input.table import Table, read_table
from .._methods import RegressionCalibration
from .._model.block import Block
from .._model.covariate_fit import fit_calibration
from .._model.covariate_model import CovariateModel
from .._model.gaussian import Gaussian
from .._model.outcome import Outcome
from .._model.proposal import censoring_nodes
from .._numerics.batched import Array
from .._progress import shown
from .._refusal import Refusal
from .._study.cautions import substudy_cautions
from .._study.design_builder import DesignBuilder
from . import messages
from .decision_report import DecisionReport
from .new_error import ErrorReplacing
from .parameters import require, with_parameters
from .study_reader import FitInput


@documented
@with_parameters
class Calibrator(TransformerMixin, ErrorReplacing):
    """Replace each noisy variable by its mean given the readings and the exact columns.

    A model fitted to the result is regression calibration. That is consistent for least squares on
    linear terms. Otherwise it is approximate, and best for a small effect. The model's own standard
    errors are too small, so bootstrap the whole pipeline.

    Attributes
    ----------
    error_variance_ : dict
        The error variance of each noisy variable, averaged over the rows.
    decisions_ : Report
        Each choice that the fit made from the data, as the estimators report it.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if those are all strings.

    References
    ----------
    {Carroll}

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_curved(2000, random_state=0)
    >>> calibrated = sm.Calibrator(error_variance=0.3).fit_transform(data.data)
    >>> data.data.var(axis=0).round(2), calibrated.var(axis=0).round(2)
    (array([1.39]), array([0.85]))
    """

    _kind = "Regressor"
    _is_calibrator = True

    @documented
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the error, and the regression of the true values on the exact columns.

        Parameters
        ----------
        y : array, optional
            If it is one column of numbers or two classes, the checks use it, as does the model for
            selection into a sub-study. It does not enter the calibration.

        Returns
        -------
        self
            The fitted transformer.
        """
        self._forget()
        error = self.error_variance
        require(error is not None, "error_variance", error, "stated, such as {'bmi': 0.3}")
        table = self._read_table(X, sample_weight)
        validate_data(self, X, skip_check_array=True)
        with shown(self.verbose):
            spec = self._spec(table, sample_weight)
            study, _ = self._study(table, spec, y, sample_weight=sample_weight)
        if study.builder.parameters.depends_on_outcome:
            raise ValueError(
                "The error is differential: it depends on the outcome, which a transformer does "
                "not see in new rows. Use one of skmeasure's estimators."
            )
        messages.warn([], substudy_cautions(study))
        self._builder = study.builder
        self._header = table.header
        self._covariate_model = fit_calibration(study.problem) if study.builder.corrects else None
        decisions = [*study.estimation.decisions, *study.decisions]
        if self._covariate_model:
            decisions += self._covariate_model.decisions
        self.decisions_ = DecisionReport.of(decisions)
        names = (predictor.name for predictor in study.builder.spec.noisy)
        self.error_variance_ = dict(zip(names, study.error_variances.tolist(), strict=True))
        return self

    @documented_for_new_rows
    def transform(self, X: Any) -> Array:
        """Calibrate noisy rows.

        Returns
        -------
        ndarray of shape (n_rows, n_variables)
            One column for each noisy variable, and the exact ones as they were, with text as
            dummies. The columns that serve only the error model are left out.
        """
        check_is_fitted(self)
        builder = self._builder
        X = self._with_all_columns(X)
        table = read_table(X, labels=builder.spec.labels)
        validate_data(self, X, reset=False, skip_check_array=True)
        self._header.refuse_other_labels(table.header)
        measured = measure(read_predictors(table, builder.spec), builder.parameters)
        values = measured.values
        if self._covariate_model:
            means = _true_means(builder, self._covariate_model, builder.prediction_block(measured))
            values[builder.terms.noisy] = means
            for j, zeros in measured.zeros.items():
                values[builder.spec.noisy_variables[j], zeros] = builder.spec.noisy[
                    j
                ].recording.intercept
        return values.T

    @documented
    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns that :meth:`transform` gives.

        Parameters
        ----------
        input_features : array of str, optional
            Names for the columns of X, if it had none.

        Returns
        -------
        ndarray of shape (n_variables,)
            The names.
        """
        check_is_fitted(self)
        names = self._header.names
        if input_features is not None:
            names = tuple(OneToOneFeatureMixin.get_feature_names_out(self, input_features))
        renamed = dict(zip(self._header.names, names, strict=True))
        return np.array([renamed.get(name, name) for name in self._builder.terms.variables], object)

    @property
    def _fitted_spec(self) -> ModelSpec:
        return self._builder.spec

    def _replace_error(self, new: NewError) -> None:
        fitted = self._builder
        self._builder = builder_for(fitted, new, self.error_variance_)
        if self._covariate_model:
            self._covariate_model = covariate_model_for(
                self._covariate_model, fitted, self._builder
            )

    def _family(self) -> Gaussian:
        return Gaussian()

    def _method(self) -> RegressionCalibration:
        return RegressionCalibration()

    def _explain(self, refusal: Refusal, given: FitInput) -> str:
        # Which estimator can fit the study depends on an outcome that a transformer may not have.
        return f"{refusal}\nOne of skmeasure's estimators, which model the outcome, may take it."

    def _special_columns(self) -> SpecialColumns:
        return SpecialColumns(self.auxiliary, has_classes=False, subjects=self.subjects)

    def _outcome(self, y: Any, sampling: Sampling, table: Table, spec: ModelSpec) -> Outcome:
        """Read y as a continuous outcome, or as a constant if the checks cannot use it."""
        values = _as_numbers(y)
        if values is None or len(np.unique(values[sampling.weights > 0])) < 2:
            return Outcome(np.zeros(len(sampling.weights)))
        return super()._outcome(values, sampling, table, spec)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "error_variance_")


def _true_means(builder: DesignBuilder, model: CovariateModel, block: Block) -> Array:
    """Return E[X | readings] in the model's units, with shape (noisy variables, rows)."""
    terms = builder.terms
    nodes = censoring_nodes(int(block.censored.any(axis=1).sum()))
    means = np.zeros(block.readings.shape)
    posteriors = [next(model.posteriors(block, n if len(n) else None)) for n in nodes.points.T]
    logs = [np.log(w) + x.log_density for w, x in zip(nodes.weights, posteriors, strict=True)]
    for probability, x in zip(special.softmax(logs, axis=0), posteriors, strict=True):
        for j, variable in enumerate(terms.noisy):
            mean = x.mean[j]
            if variable in terms.multiplicative:
                # The mean of a lognormal variable is above its median.
                mean = mean + terms.reading_scale[variable] * x.covariance[:, j, j] / 2
            means[j] += probability * terms.from_method(variable, mean)
    return means


def _as_numbers(y: Any) -> Array | None:
    """Give y as numbers if it is one column of numbers or of two classes, and otherwise None."""
    values = as_array(y)
    if values.ndim != 1 or values.dtype.names:
        return None
    values = common_type(values)
    if values.dtype.kind in "biuf":
        return values
    labels = values.astype(str)
    return labels == labels[0] if type_of_target(labels) == "binary" else None
