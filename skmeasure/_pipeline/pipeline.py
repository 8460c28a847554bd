"""A pipeline whose last step's error and terms are stated for the raw columns."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn import get_config, pipeline
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackContext, with_callbacks
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from .._docstrings import documented
from .._estimators.base import MeasurementErrorEstimator
from .._estimators.wrappers import holds_estimator
from .._input.error_specs import EXACT
from .._input.model_spec import ModelSpec
from .._input.new_error import NewError
from .._input.survey_design import DESIGN
from .._input.table import PipelineTable, Table, as_dense, read_table, with_gaps
from .._input.weights import read_weights
from .._text import listing, without_stand_ins
from .forwarding import Forwarding
from .learning import restore_rows, select_rows, weights_for_steps
from .new_error import RawError
from .tracing import trace
from .translation import Translation
from .unmixed import check_unmixed

#: With more columns than this, only those with an error or a term are traced.
_MAX_COLUMNS_TO_TRACE = 200
_WRONG_LAST_STEP = (
    "The last step must be one of skmeasure's estimators. Put wrappers such as GridSearchCV or "
    "CalibratedClassifierCV around the whole pipeline."
)


class _Receiver(BaseEstimator):
    """Stands in for the model in a plain pipeline, and keeps the outputs of the steps."""

    def __init__(self, model: MeasurementErrorEstimator) -> None:
        self.model = model

    def get_metadata_routing(self) -> Any:
        return self.model.get_metadata_routing()

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.outputs_ = X
        return self


@documented
class MeasurementPipeline(Forwarding):
    """A :class:`~sklearn.pipeline.Pipeline` that carries the error through its steps.

    :func:`make_pipeline` builds one. The last step's coefficients are for the transformed
    columns; :func:`effect_curve`, :func:`odds_ratio` and :func:`turning_point` take the pipeline
    and use raw units. It predicts and scores as its last step does, from raw rows.

    Parameters
    ----------
    steps : list of (str, estimator)
        Named transformers, then one of skmeasure's estimators.
    transform_input : list of str, optional
        As in scikit-learn's pipeline.
    memory : str or joblib.Memory, optional
        It has no effect: the steps are fitted and traced every time.
    verbose : bool, default=False
        Whether to print the time that each step takes.

    Attributes
    ----------
    levels_ : dict
        For each level of each raw text column, the values of the outputs that encode it.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> from sklearn.preprocessing import StandardScaler
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> pipeline = sm.MeasurementPipeline([("scale", StandardScaler()), ("model", model)])
    >>> pipeline.fit(X, y).predict_proba(X[:1]).round(2)
    array([[0.41, 0.59]])
    """

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        keeps_model = isinstance(index, slice) and item.steps[-1:] == self.steps[-1:]
        if not (keeps_model and self._carries_error()):
            return item
        if len(item) < len(self):
            raise ValueError(
                "The model's error is stated for the raw columns, so a slice that keeps the model "
                "must keep every step. For the model alone, use pipeline[-1] on "
                "pipeline.restate(X)."
            )
        return copy(self)

    @with_callbacks
    @documented
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the steps, learn what they do to each column, and fit the model.

        Without metadata routing, ``sample_weight``, ``clusters`` and ``strata`` go to the model.
        The steps do not see the rows to which the model gives no weight.

        Returns
        -------
        self
            The fitted pipeline.
        """
        if not self._carries_error():
            if len(self.steps) > 1 and holds_estimator(self.steps[-1][1]):
                raise ValueError(_WRONG_LAST_STEP)
            return super().fit(X, y, **params)
        context = self._init_callback_context(max_subtasks=2)
        context.call_on_fit_task_begin(estimator=self, X=X, y=y)
        self._fit_carrying_error(X, y, params, context)
        context.call_on_fit_task_end(estimator=self, X=X, y=y)
        return self

    def _fit_carrying_error(
        self, X: Any, y: Any, params: dict[str, Any], context: CallbackContext
    ) -> None:
        model = self.steps[-1][1]
        params, design = self._route_fit_params(params)
        sample_weight = design.get("sample_weight")
        model._forget()
        raw = model._read_table(X, sample_weight, lenient=True)
        X = as_dense(X)
        self._header = raw.header
        raw_spec = model._spec(raw, sample_weight)

        # Fit the steps, and trace each raw column through them.
        weights = read_weights(raw.shape[0], sample_weight)
        seen = read_weights(raw.shape[0], weights_for_steps(sample_weight)) > 0
        seen_X = select_rows(X, seen)
        seen_raw = raw if weights.all() else read_table(seen_X, lenient=True)
        seen_params = {key: select_rows(value, seen) for key, value in params.items()}
        outputs = self._fit_steps(seen_X, select_rows(y, seen), seen_params, context)
        routes = trace(self._through_steps, seen_X, seen_raw, _columns_to_trace(raw_spec, raw))
        self._translation = Translation.of(raw_spec, routes, self._output_names(outputs))
        self.levels_ = self._translation.levels(outputs, seen_raw)

        # Restate the error and the terms for the outputs, and fit the model to those.
        with without_stand_ins(weights):
            table = self._translation.table(restore_rows(outputs, seen, weights), raw)
            restated = self._translation.restated(table, raw, weights, self.levels_)
            mixed = self._translation.raw_error(raw, weights) if self._translation.mixed else None
        self._raw_error = RawError(
            self._translation, raw.header, NewError(raw_spec, raw.header), mixed
        )
        task = context.subcontext(task_name="fit-final-estimator")
        task.call_on_fit_task_begin(estimator=self, X=X, y=y)
        table = replace(table, steps=tuple(step for _, step in self.steps[:-1]))
        if self._translation.mixed:
            check_unmixed(model, self._translation, table, y, **design)
        model._fit_table(table, restated, y, **design)
        task.call_on_fit_task_end(estimator=self, X=X, y=y)

    def _route_fit_params(self, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Give the parameters as a plain pipeline takes them, and those that go to the model."""
        name = self.steps[-1][0]
        if get_config()["enable_metadata_routing"]:
            return params, process_routing(self, "fit", **params)[name].fit
        prefix = f"{name}__"
        params = {prefix + key if key in DESIGN else key: value for key, value in params.items()}
        design = {key.removeprefix(prefix): params[key] for key in params if key.startswith(prefix)}
        return params, design

    def _fit_steps(self, X: Any, y: Any, params: dict[str, Any], context: CallbackContext) -> Table:
        """Fit every step but the model, and return their outputs."""
        name, model = self.steps[-1]
        receiver = _Receiver(model)
        changes = {"steps": [*self.steps[:-1], (name, receiver)], "memory": None}
        steps = pipeline.Pipeline(**self.get_params(deep=False) | changes)
        task = context.subcontext(task_name="fit-transform-steps")
        with task.propagate_callback_context(steps):
            task.call_on_fit_task_begin(estimator=self, X=X, y=y)
            steps.fit(_copied(X), y, **params)
            task.call_on_fit_task_end(estimator=self, X=X, y=y)
        return read_table(receiver.outputs_)

    def _through_steps(self, X: Any) -> Table:
        X = _copied(X)
        for _, step in self.steps[:-1]:
            if step not in (None, "passthrough"):
                X = step.transform(X)
        return read_table(X)

    def _output_names(self, table: Table) -> tuple[str, ...]:
        if table.header.labels is None:
            try:
                return tuple(pipeline.Pipeline(self.steps[:-1]).get_feature_names_out())
            except (AttributeError, TypeError):
                pass
        return table.names

    @documented
    def restate(self, X: Any, sample_weight: Any = None) -> Any:
        """Give raw rows as the last step receives them, for its methods that the pipeline lacks.

        The result can be passed only to the fitted last step. To fit again, fit the pipeline.

        Parameters
        ----------
        sample_weight : array of shape (n_rows,), optional
            The weights that the method will get. Rows with none are not read.

        Returns
        -------
        object
            The X to pass to such a method, as in ``pipeline[-1].readings(pipeline.restate(X))``.

        Examples
        --------
        >>> import skmeasure as sm
        >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
        >>> from sklearn.preprocessing import StandardScaler
        >>> pipeline = sm.make_pipeline(StandardScaler(), sm.SimexClassifier(error_variance=0.3))
        >>> pipeline = pipeline.fit(data.data, data.target)
        >>> pipeline[-1].readings(pipeline.restate(data.data)).std(axis=0).round(2)
        array([1.])
        """
        check_is_fitted(self)
        if not self._carries_error():
            return X
        if self.steps[-1][1]._new_errors is None:
            return self._restated(X, sample_weight)
        X, raw = self._raw_error.split(X, sample_weight)
        return self._raw_error.completed(self._restated(X, sample_weight), raw)

    def _restated(self, X: Any, sample_weight: Any) -> PipelineTable:
        spec = self._translation.spec
        X = with_gaps(as_dense(X), self._header, spec.optional)
        raw = read_table(X, sample_weight, lenient=True, labels=spec.labels)
        if self._header.labels and raw.header.labels:
            raw, X = self._in_training_order(raw, X)
        weights = read_weights(raw.shape[0], sample_weight)
        seen = weights > 0
        outputs = self._through_steps(select_rows(X, seen))
        return self._translation.table(restore_rows(outputs, seen, weights), raw)

    def _in_training_order(self, raw: Table, X: Any) -> tuple[Table, Any]:
        """Reorder the columns by their labels. A column that the steps drop may be absent."""
        header = self._header
        spec = self._translation.spec
        routes = self._translation.routes
        new_positions = [raw.header.find(label) for label in header.labels or ()]
        needed = {p for predictor in (*spec.noisy, *spec.auxiliary) for p in predictor.positions}
        needed -= set(spec.optional)
        needed |= {p for p in range(len(header)) if p not in routes or routes[p].outputs}
        if missing := [header.key(p) for p in sorted(needed) if new_positions[p] is None]:
            raise ValueError(f"X lacks {listing(missing)}, which the fit had. Add the columns.")
        absent = np.full(raw.shape[0], np.nan)
        columns = tuple(absent if j is None else raw.columns[j] for j in new_positions)
        labels = {p: raw.labels[j] for p, j in enumerate(new_positions) if j in raw.labels}
        present = [j for j in new_positions if j is not None]
        frame = nw.from_native(X, eager_only=True)[:, present].to_native()
        return Table(header, columns, raw.index, labels=labels), frame

    @documented
    def with_error(self, error_variance: Any) -> Self:
        """Give a fitted copy for new readings with another error, without fitting again.

        Parameters
        ----------
        error_variance : float, sequence, matrix or dict
            As the last step's ``with_error`` takes it, but for the raw columns and in their units.

        Returns
        -------
        MeasurementPipeline
            The copy, which refuses to be cloned or fitted. This pipeline is unchanged.

        Examples
        --------
        >>> import skmeasure as sm
        >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
        >>> from sklearn.preprocessing import StandardScaler
        >>> model = sm.LandweberFridmanClassifier(error_variance=0.3)
        >>> pipeline = sm.make_pipeline(StandardScaler(), model).fit(data.data, data.target)
        >>> pipeline.with_error(2).predict_proba([[-2.0]]).round(2)
        array([[0.57, 0.43]])
        """
        check_is_fitted(self)
        name, model = self.steps[-1]
        if not isinstance(model, MeasurementErrorEstimator):
            raise ValueError(_WRONG_LAST_STEP)
        result = copy(self)
        if self._carries_error():
            model._refuse_new_error(in_pipeline=True)
            fitted = NewError(model._fitted_spec, model._header)
            result._raw_error, new = self._raw_error.restated(error_variance, fitted)
            model = model._copy_for(new, result._raw_error.raw.descriptions)
        else:
            model = model.with_error(error_variance)
        result.steps = [*deepcopy(self.steps[:-1]), (name, model)]
        return result

    @documented
    def locate(self, column: Any) -> tuple[str, float, float]:
        """Find a raw column in the model, where it is intercept + slope × itself.

        Returns
        -------
        name : str
            Its name in the last step's ``variable_names_``.
        intercept : float
            Its value there when it is zero.
        slope : float
            The change of units.
        """
        check_is_fitted(self)
        translation = self._translation
        for rescaled in translation.rescaled.values():
            if rescaled.predictor is translation.spec.predictor(self._header, column):
                return translation.names[rescaled.output], rescaled.intercept, rescaled.slope
        names = [rescaled.predictor.name for rescaled in translation.rescaled.values()]
        raise ValueError(
            f"{column!r} is not a raw column that reaches the model through scalers only. "
            f"Those are {listing(names, 40)}."
        )


def _columns_to_trace(spec: ModelSpec, raw: Table) -> list[int]:
    trace_all = len(raw.names) <= _MAX_COLUMNS_TO_TRACE
    with_terms = spec.formula.predictors
    positions = {predictor.positions[0] for predictor in spec.special}
    for j, predictor in enumerate(spec.predictors):
        if trace_all or predictor.error != EXACT or j in with_terms:
            positions.update(predictor.positions)
    return sorted(positions)


def _copied(X: Any) -> Any:
    """Copy X, so that a step with ``copy=False`` cannot change the user's table."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame.clone().to_native() if isinstance(frame, nw.DataFrame) else copy(X)


@documented
def make_pipeline(*steps: Any, verbose: bool = False) -> MeasurementPipeline:
    """Build a pipeline whose last step's error and terms are stated for the raw columns.

    They are carried through scalers, ``ColumnTransformer``, column selection, linear
    projections and encoders of exact columns, anew in each fit. A step that is not affine in a
    noisy column, or that imputes one, is refused.

    Parameters
    ----------
    *steps : estimators
        Transformers, then one of skmeasure's estimators.
    verbose : bool, default=False
        Whether to print the time that each step takes.

    Returns
    -------
    MeasurementPipeline
        With each step named after its class.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> from sklearn.preprocessing import StandardScaler
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> pipeline = sm.make_pipeline(StandardScaler(), model).fit(X, y)
    >>> round(sm.odds_ratio(pipeline, 0, 1, 0).estimate, 2)
    2.06
    """
    if not (steps and isinstance(steps[-1], MeasurementErrorEstimator)):
        raise ValueError(_WRONG_LAST_STEP)
    return MeasurementPipeline(pipeline.make_pipeline(*steps).steps, verbose=verbose)
