"""A pipeline whose last step's error and terms are stated for the raw columns."""

from copy import copy
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn import get_config, pipeline
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackContext, with_callbacks
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from .._docstrings import documented
from .._estimators.base import MeasurementErrorEstimator
from .._estimators.wrappers import holds_classifier
from .._input.error_specs import EXACT
from .._input.model_spec import ModelSpec
from .._input.table import Table, read_table, with_gaps
from .._input.weights import read_weights
from .._text import listing, without_stand_ins
from ..exceptions import FailedCheckError
from .forwarding import Forwarding
from .learning import among, weights_for_steps, with_stand_ins
from .tracing import trace
from .translation import Translation
from .unmixed import check_unmixed

#: With more columns than this, only those with an error or a term are traced.
_TRACE_ALL = 200
_DESIGN = ("sample_weight", "clusters", "strata")
_WRAPPED = (
    "The last step must be one of skmeasure's estimators. Put wrappers such as GridSearchCV or "
    "CalibratedClassifierCV around the whole pipeline."
)


class _Receiver(BaseEstimator):
    """Takes the model's place, to receive the rows that the steps give it."""

    def __init__(self, model: MeasurementErrorEstimator) -> None:
        self.model = model

    def get_metadata_routing(self) -> Any:
        return self.model.get_metadata_routing()

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.rows_ = X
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
        For each level of each raw text column, the values of the outputs that it decides.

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
        part = super().__getitem__(index)
        if not (
            isinstance(index, slice) and self._carries() and part.steps[-1:] == self.steps[-1:]
        ):
            return part
        if len(part) < len(self):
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
        if not self._carries():
            if len(self.steps) > 1 and holds_classifier(self.steps[-1][1]):
                raise ValueError(_WRAPPED)
            return super().fit(X, y, **params)
        context = self._init_callback_context(max_subtasks=2)
        context.call_on_fit_task_begin(estimator=self, X=X, y=y)
        self._fit_carrying(X, y, params, context)
        context.call_on_fit_task_end(estimator=self, X=X, y=y)
        return self

    def _fit_carrying(
        self, X: Any, y: Any, params: dict[str, Any], context: CallbackContext
    ) -> None:
        name, model = self.steps[-1]
        if get_config()["enable_metadata_routing"]:
            design = process_routing(self, "fit", **params)[name].fit
        else:
            own = f"{name}__"
            params = {own * (key in _DESIGN) + key: v for key, v in params.items()}
            design = {key.removeprefix(own): v for key, v in params.items() if key.startswith(own)}
        sample_weight = design.get("sample_weight")
        model._forget()
        raw = model._read_table(X, sample_weight, lenient=True)
        self._header = raw.header
        spec = model._spec(raw, sample_weight)

        weights = read_weights(raw.shape[0], sample_weight)
        rows = read_weights(raw.shape[0], weights_for_steps(sample_weight)) > 0
        given, X = X, among(X, rows)
        params = {key: among(value, rows) for key, value in params.items()}
        transformed = self._fit_steps(X, among(y, rows), params, context)
        seen = raw if weights.all() else read_table(X, lenient=True)
        routes = trace(self._through_steps, X, seen, _worth_tracing(spec, raw))
        self._translation = Translation.of(spec, routes, self._output_names(transformed))
        self.levels_ = self._translation.levels(transformed, seen)

        with without_stand_ins(weights):
            table = self._translation.table(with_stand_ins(transformed, rows, weights), raw)
            restated = self._translation.restated(table, raw, weights, self.levels_)
        task = context.subcontext(task_name="fit-final-estimator")
        task.call_on_fit_task_begin(estimator=self, X=given, y=y)
        try:
            if self._translation.mixed:
                check_unmixed(model, self._translation, raw, y, **design)
            model._fit_table(table, restated, y, **design)
        except FailedCheckError as error:
            if "model." in error.mend:
                error.add_note("In that line, model is the pipeline's last step: pipeline[-1].")
            raise
        task.call_on_fit_task_end(estimator=self, X=given, y=y)

    def _fit_steps(self, X: Any, y: Any, params: dict[str, Any], context: CallbackContext) -> Table:
        """Fit all but the model, and return the rows that it would get."""
        name, model = self.steps[-1]
        receiver = _Receiver(model)
        own = {"steps": [*self.steps[:-1], (name, receiver)], "memory": None}
        steps = pipeline.Pipeline(**self.get_params(deep=False) | own)
        task = context.subcontext(task_name="fit-transform-steps")
        with task.propagate_callback_context(steps):
            task.call_on_fit_task_begin(estimator=self, X=X, y=y)
            steps.fit(_copied(X), y, **params)
            task.call_on_fit_task_end(estimator=self, X=X, y=y)
        return _read(receiver.rows_)

    def _through_steps(self, X: Any) -> Table:
        X = _copied(X)
        for _, step in self.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return _read(X)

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

        They serve only the fitted last step. To fit again, fit the pipeline.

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
        if not self._carries():
            return X
        spec, trained = self._translation.spec, self._header
        X = with_gaps(X, trained, spec.optional)
        raw = read_table(X, sample_weight, lenient=True, labels=spec.labels)
        if trained.labels and raw.header.labels:
            raw, X = self._by_label(raw, X)
        rows = (weights := read_weights(raw.shape[0], sample_weight)) > 0
        transformed = with_stand_ins(self._through_steps(among(X, rows)), rows, weights)
        return self._translation.table(transformed, raw)

    def _by_label(self, raw: Table, X: Any) -> tuple[Table, Any]:
        """The training columns in their order. One that the steps drop need not be there."""
        trained, routes = self._header, self._translation.routes
        found = [raw.header.find(label) for label in trained.labels or ()]
        spec = self._translation.spec
        needed = {p for s in (*spec.noisy, *spec.auxiliary) for p in s.positions}
        needed -= set(spec.optional)
        needed |= {p for p in range(len(trained)) if p not in routes or routes[p].outputs}
        if missing := [trained.key(p) for p in sorted(needed) if found[p] is None]:
            raise ValueError(f"X lacks {listing(missing)}, which the fit had. Add the columns.")
        absent = np.full(raw.shape[0], np.nan)
        columns = tuple(absent if j is None else raw.columns[j] for j in found)
        present = [j for j in found if j is not None]
        labels = {p: raw.labels[j] for p, j in enumerate(found) if j in raw.labels}
        return Table(trained, columns, raw.index, labels=labels), nw.from_native(
            X, eager_only=True
        )[:, present].to_native()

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
        rescaled = self._translation.rescaled.values()
        for each in rescaled:
            if each.predictor is self._translation.spec.predictor(self._header, column):
                return self._translation.names[each.output], each.intercept, each.slope
        raise ValueError(
            f"{column!r} is not a raw column that reaches the model through scalers only. "
            f"Those are {listing((each.predictor.name for each in rescaled), 40)}."
        )


def _worth_tracing(spec: ModelSpec, raw: Table) -> list[int]:
    with_terms = spec.formula.predictors
    return sorted(
        {
            position
            for j, predictor in enumerate(spec.predictors)
            if predictor.error != EXACT or j in with_terms or len(raw.names) <= _TRACE_ALL
            for position in predictor.positions
        }
        | {predictor.positions[0] for predictor in spec.special}
    )


def _copied(X: Any) -> Any:
    """A step with ``copy=False`` would otherwise change the user's table."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame.clone().to_native() if isinstance(frame, nw.DataFrame) else copy(X)


def _read(transformed: Any) -> Table:
    return read_table(transformed.toarray() if sparse.issparse(transformed) else transformed)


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
        raise ValueError(_WRAPPED)
    return MeasurementPipeline(pipeline.make_pipeline(*steps).steps, verbose=verbose)
