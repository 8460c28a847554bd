"""The methods of a fitted estimator that read new rows, score them and report the fit."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .._docstrings import documented, documented_for_new_rows
from .._error_model.measurement import Measurements, measure
from .._inference.fit import Fit
from .._inference.new_error import fit_for
from .._inference.true_distribution import Deconvolved
from .._input.model_spec import ModelSpec
from .._input.new_error import NewError
from .._input.readings import Readings, read_offset, read_predictors, read_true_values
from .._input.table import PipelineTable, Table, read_table
from .._input.weights import read_weights, systematic_sample
from .._methods.corrected_score import true_loss
from .._methods.method import Feature, Method
from .._model.binomial import Logit
from .._model.block import Block
from .._model.latent_classes import expand_states
from .._model.outcome import Outcome
from .._model.quantities import Quantity
from .._numerics.batched import Array
from .._solve.equation import OutOfRegion
from .._text import listing, without_stand_ins
from ..report import Report
from .description import Description
from .formulas import FormulaReader, nan_for_gaps_in
from .summary import summarise

#: A density is averaged over at most this many rows' exact columns, to bound its cost.
_DENSITY_ROWS = 2000
#: Advice on how to leave out the sampling design on purpose, from a refit or from an average.
REFIT_WITHOUT_DESIGN = "To refit without, use an unfitted copy: sklearn.base.clone(model)."
EQUAL_ROWS = "If the rows of X stand for equal numbers, pass sample_weight=1."


class FittedModel(FormulaReader):
    """The predictions, scores and reports that do not depend on the kind of outcome."""

    _fit: Fit[Any]
    #: The fit as it read the training rows. It is ``_fit``, except in a copy from ``with_error``.
    _training_fit: Fit[Any]
    _in_pipeline: bool
    #: Whether it can predict for a row with a missing reading.
    _takes_gaps: bool
    _description: Description
    notes_: list[str]
    error_variance_: dict[str, float]
    variable_ranges_: Array

    def _remember(self, table: Table, fit: Fit[Any], method: Method[Any]) -> None:
        """Keep what is needed to read new rows and to predict for them."""
        self._fit = self._training_fit = fit
        self._header = table.header
        self.n_features_in_ = len(table.names)
        self._in_pipeline = isinstance(table, PipelineTable)
        all_corrected = len(fit.builder.terms.corrected) == len(fit.builder.spec.noisy)
        self._takes_gaps = Feature.NO_READING in method.features and all_corrected

    @property
    def _fitted_spec(self) -> ModelSpec:
        return self._fit.builder.spec

    def _refuse_new_error(self, in_pipeline: bool = False) -> None:
        super()._refuse_new_error()
        if self._in_pipeline and not in_pipeline:
            raise ValueError(
                "This model was fitted in a pipeline, whose error is stated for the raw columns. "
                "Call the pipeline's with_error."
            )
        if self._fit.prediction_rule is not None:
            return
        if self._fit.separation and self._fit.separation.complete:
            raise ValueError(
                "The classes are separated, so the fit has no finite coefficients to average. "
                "Fit with a penalty, such as alpha=0.01."
            )
        raise ValueError(
            "This fit has no distribution of the true values to average over: it is naive or "
            "two-phase, or it had no error to correct. Fit a method that models the error, such as "
            "the likelihood or calibration. If the training rows hold true values, state their "
            "error as Reliability(0.999999), which leaves the coefficients as they are."
        )

    def _replace_error(self, new: NewError) -> None:
        self._fit = fit_for(self._fit, new, self.error_variance_, self.variable_ranges_)

    def _new_rows(self, X: Any, sample_weight: Any = None) -> Table:
        """Read X, and check that it has the training columns."""
        # scikit-learn's checks are slow beside one row's prediction, so they run only if in doubt.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if not isinstance(X, Table):
            X = self._with_all_columns(self._columns_for(X))
        table = read_table(X, sample_weight, labels=self._fit.builder.spec.labels)
        is_named_alike = table.header == self._header and isinstance(X, Table) == self._in_pipeline
        if not is_named_alike:
            validate_data(self, X, reset=False, skip_check_array=True)
        self._header.refuse_other_labels(table.header)
        self._refuse_bypassed_pipeline(table)
        return table

    def _refuse_bypassed_pipeline(self, table: Table) -> None:
        """Refuse rows that lack the columns that only the pipeline can put in the right units."""
        if not self._in_pipeline or isinstance(table, PipelineTable):
            return
        spec = self._fit.builder.spec
        names = [predictor.name for predictor in spec.predictors if len(predictor.positions) > 1]
        names += [s.name for s in (*spec.special, *spec.validated_predictors.values())]
        if names:
            raise ValueError(
                f"This model was fitted in a pipeline, which hands it the columns of "
                f"{listing(names)} in one unit. Call the pipeline, or pass pipeline.restate(X)."
            )

    def _require_design(self, otherwise: str, **design: Any) -> None:
        """Refuse a call that lacks some of the weights, clusters or strata that the fit had.

        ``otherwise`` says how to leave them out on purpose.
        """
        fitted_with = self._fit.design_given if self.__sklearn_is_fitted__() else ()
        needed = set(fitted_with) - set(self._implicit_design)
        lacking = [name for name, value in design.items() if name in needed and value is None]
        if lacking:
            names = " and ".join(lacking)
            raise ValueError(
                f"The model was fitted with {names}, on which this result depends too. Pass "
                f"{names} again. {otherwise}"
            )

    def _require_standard_errors(self, needer: str) -> None:
        """Refuse a fit with an L1 penalty, for which no interval or test is valid."""
        if self._fit.has_lasso:
            raise ValueError(
                f"{needer} needs sampling errors, and a fit with an L1 penalty has no valid ones: "
                "the data chose its terms. Refit the chosen columns with alpha=0, to other rows."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "term_names_")

    def _read(self, table: Table, gaps: bool = False) -> Readings:
        """Read the predictors. Missing readings are refused unless ``gaps`` is true."""
        readings = read_predictors(table, self._fit.builder.spec)
        if not gaps:
            readings.refuse_gaps(True, lambda _: "This needs one in every row. Leave out the rest.")
        return readings

    def _measure(self, table: Table) -> Measurements:
        return measure(self._read(table, gaps=self._takes_gaps), self._fit.builder.parameters)

    def _predictions(self, readings: Readings) -> Array:
        """Predict on the scale of ``Family.predict``, such as the log-odds for a classifier."""
        return self._fit.predict(readings)

    def _noisy_predictions(self, X: Any) -> Array:
        table = self._new_rows(X)
        return self._predictions(self._read(table, gaps=self._takes_gaps))

    def _exact_predictions(self, X: Any) -> Array:
        check_is_fitted(self)
        spec = self._fit.builder.spec
        table = read_table(self._columns_for(X, true_values=True), labels=spec.labels)
        if len(table.header) == len(self._header):
            self._refuse_bypassed_pipeline(table)
        values = read_true_values(table, spec, self._header)
        return self._fit.predict_exact(values, read_offset(table, spec, self._header))

    @abstractmethod
    def _held_out_outcomes(self, y: Any, weights: Array) -> Array:
        """Code a new y as the training y was coded."""

    def _rows_to_score(
        self, X: Any, y: Any, sample_weight: Any, gaps: bool
    ) -> tuple[Readings, Array, Array]:
        """Give the readings, outcomes and weights. A row without weight may hold anything."""
        y, sample_weight = self._outcome_and_weights(X, y, sample_weight)
        table = self._new_rows(X, sample_weight)
        weights = read_weights(table.shape[0], sample_weight)
        with without_stand_ins(weights):
            outcomes = self._held_out_outcomes(y, weights)
            return self._read(table, gaps=gaps), outcomes, weights

    @documented
    def contrast(
        self, points: Any, weights: Any, level: float = 0.95, *, outcome: Any = None
    ) -> tuple[Array, Array, Array]:
        """Estimate weighted sums of the linear predictor at true values.

        Parameters
        ----------
        points : array of shape (n_points, n_variables)
            True values, in the order of ``variable_names_``.
        weights : array of shape (n_contrasts, n_points)
            Each contrast's weights on the points.

        Returns
        -------
        estimates : ndarray of shape (n_contrasts,)
            The sums.
        covariance : ndarray of shape (n_contrasts, n_contrasts)
            Their covariance.
        intervals : ndarray of shape (n_contrasts, 2)
            Their lower and upper limits.

        Examples
        --------
        >>> import skmeasure as sm
        >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
        >>> model = sm.LandweberFridmanClassifier(error_variance=0.3).fit(data.data, data.target)
        >>> model.contrast([[1.0], [0.0]], [[1, -1]])[2].round(2)
        array([[0.83, 1.12]])
        """
        check_is_fitted(self)
        design = self._fit.design(np.asarray(points, dtype=float).T)
        combinations = self._fit.units.layout.lifted_for(np.asarray(weights) @ design.T, outcome)
        self._require_estimable(combinations)
        wald = self._fit.contrast(combinations)
        return wald.estimates, wald.covariance, wald.interval(level)

    def _require_estimable(self, combinations: Array) -> None:
        if not self._fit.units.estimable(combinations).all():
            raise ValueError(
                "That effect is not estimable: it rests on a redundant term, or on a combination "
                "of values that no row with weight has. Compare values that the rows do hold, "
                "and set the other columns to such values with at=. Of a full set of dummies, "
                "drop one, or pass the text column itself."
            )

    @documented_for_new_rows
    def corrected_loss(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Estimate, from noisy rows, the mean loss on their true values.

        The loss is exp(−(y − ½) η) for classes, (y − η)² for a continuous y, and exp(η) − y η for
        counts.

        Returns
        -------
        float
            Infinite where no unbiased estimate exists. See :func:`corrected_loss_scorer`.
        """
        check_is_fitted(self)
        if not self._fit.units.layout.is_single:
            raise ValueError(
                "The corrected loss exists only for two classes. Compare models of more by "
                "scoring='neg_log_loss', or test their terms by wald_test."
            )
        builder = self._fit.builder.correcting_all()
        berkson = any(predictor.error.berkson for predictor in builder.spec.noisy)
        model = builder.model
        if berkson or not (model.has_corrected_loss and isinstance(model.family, Logit | Quantity)):
            raise ValueError(
                "The corrected loss exists only for the logit link or a regressor, with normal "
                "additive error, and without censoring or curves of noisy columns. Compare these "
                "models by likelihood_ratio_test or by scoring='neg_log_loss'."
            )
        if self.error_variance is None and self.outcome_error is None:
            raise ValueError(
                "The corrected loss needs the error of the held-out rows. Give this model "
                "the same error_variance as the other models; its fit does not change."
            )
        total = 0.0
        with np.errstate(over="ignore"):
            for block in self._held_out(*self._rows_to_score(X, y, sample_weight, gaps=False)):
                try:
                    eta = builder.model.eta(self._fit.coef, block)
                    total += float(block.weights @ true_loss(model.family, eta, block))
                except OutOfRegion:
                    return np.inf
        return total

    def _held_out(self, readings: Readings, outcomes: Array, weights: Array) -> Iterator[Block]:
        """Yield blocks of rows whose weighted losses sum to an unbiased estimate."""
        builder = self._fit.builder.correcting_all()
        measured = measure(readings, builder.parameters, outcomes)
        for group in builder.problem(measured, Outcome(outcomes), weights).groups:
            for block in expand_states(group):
                yield from block.split()

    @documented_for_new_rows
    @nan_for_gaps_in(lambda model: (len(model.variable_names_),))
    def readings(self, X: Any) -> Array:
        """Give the variables as the fit reads them.

        Returns
        -------
        ndarray of shape (n_rows, n_variables)
            A noisy variable's readings are combined and freed of their bias, and a censored one
            is at its limit. Text becomes dummies.
        """
        return self._readings(self._new_rows(X))

    def _readings(self, table: Table) -> Array:
        measured = self._measure(table)
        if measured.missing is not None:
            noisy = self._fit.builder.spec.noisy_variables
            measured.values[noisy] = np.where(measured.missing, np.nan, measured.values[noisy])
        return measured.values.T

    @documented
    def true_density(self, X: Any, variable: str, values: Any, sample_weight: Any = None) -> Array:
        """Give the deconvolved density of a noisy variable.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
            Rows whose exact columns describe the population.
        variable : str
            A name from ``variable_names_``.
        values : array of shape (n_values,)
            True values of that variable.

        Returns
        -------
        ndarray of shape (n_values,)
            The density at each.

        Examples
        --------
        >>> import skmeasure as sm
        >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
        >>> model = sm.LandweberFridmanClassifier(error_variance=0.3).fit(data.data, data.target)
        >>> model.true_density(data.data, "x0", [-1, 0, 1]).round(2)
        array([0.25, 0.39, 0.24])
        """
        sample_weight = self._new_design(X, sample_weight=sample_weight)["sample_weight"]
        return self._true_density(self._new_rows(X, sample_weight), variable, values, sample_weight)

    def _true_density(self, table: Table, variable: str, values: Any, sample_weight: Any) -> Array:
        weights = read_weights(table.shape[0], sample_weight)
        with without_stand_ins(weights):
            measured = self._measure(table)
        terms = self._fit.builder.terms
        corrected = [terms.variables[j] for j in terms.noisy]
        if self._fit.prediction_rule is None or variable not in corrected:
            raise ValueError(
                f"{variable!r} has no deconvolved density. This fit corrected: "
                f"{listing(corrected) if self._fit.prediction_rule else 'nothing'}."
            )
        j = corrected.index(variable)
        block = self._fit.builder.prediction_block(measured)
        if len(block.regressors) > 1:
            # The density depends on the exact columns, and so on the weights of the rows.
            self._require_design(EQUAL_ROWS, sample_weight=sample_weight)
        # A true zero has no density, so the rest integrates to the probability of another value.
        weights = weights * ~measured.zeros.get(self._fit.builder.noisy_indices[j], np.False_)
        if not weights.any():
            return np.zeros(len(values))
        rows, shares = systematic_sample(weights / weights.sum(), _DENSITY_ROWS)
        deconvolved = Deconvolved.of(self._fit, block[rows], shares, j)
        values = np.asarray(values, dtype=float)
        recording = terms.multiplicative.get(terms.noisy[j])
        if recording is None:
            return deconvolved.density(values)
        logs = recording.to_error_scale(values)
        distances = np.where(np.isfinite(logs), np.abs(values - recording.intercept), np.inf)
        return weights.sum() * deconvolved.density(logs) / distances

    @documented
    def conf_int(self, level: float = 0.95) -> Array:
        """Give confidence intervals for the coefficients.

        They are Wald intervals, skewed if an error variance comes from replicates or validation.
        Where the data say little they invert the score test, and a limit may be infinite.

        Returns
        -------
        ndarray of shape (1 + n_terms, 2)
            The lower and upper limits, any intercept first.
        """
        check_is_fitted(self)
        self._require_standard_errors("conf_int")
        return self._fit.wald.interval(level)[self._fit.units.reported]

    @documented
    def summary(self, level: float = 0.95) -> Report:
        """Tabulate the estimates beside the naive ones, with the assumptions of the fit.

        Returns
        -------
        Report
            With the columns term, estimate, se, lower, upper, p_value, odds_ratio, naive and note.
            A rate_ratio, a risk_ratio or a hazard_ratio may take that ratio's place, and a
            continuous y has none. The tables of the error model are in its ``details``.
        """
        check_is_fitted(self)
        fit = self._training_fit
        header = [*self.notes_, *self._description.header]
        if self._new_errors:
            errors = "; ".join(f"{name!r}: {text}" for name, text in self._new_errors.items())
            header.append(
                f"Predictions are for readings with another error ({errors}). Other columns keep "
                "the fit's. All else in this summary describes the fit."
            )
        naive = fit.as_naive.wald.estimates
        table = summarise(fit, fit.wald, naive, header, self._description.footer, level)
        return replace(table, details=self._description.error_tables)
