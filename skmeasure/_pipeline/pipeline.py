"""A pipeline whose last step's error and terms are stated for the raw columns."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context, pipeline
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from .._data.sampling import read_weights
from .._data.table import Restated, Table, read_table
from .._estimators.base import MeasurementErrorClassifier
from .._numerics.batched import Array
from .._text import listing
from .tracing import trace
from .translation import Translation, carry, encoded_levels

#: With more columns than this, only those with an error or a term are traced.
_TRACE_ALL = 200


class _Bridge(BaseEstimator):
    """A passing step that hands the last step its restated table."""

    def __init__(self, restate: Callable[[Any], Restated]) -> None:
        self.restate = restate

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Restated:
        return self.restate(X)


class MeasurementPipeline(pipeline.Pipeline):
    """A :class:`~sklearn.pipeline.Pipeline` that carries the error through its steps.

    :func:`make_pipeline` builds one. The last step's coefficients are for the transformed
    columns; :func:`effect_curve`, :func:`odds_ratio` and :func:`turning_point` take the pipeline
    and use raw units. ``memory`` has no effect: the steps are fitted and traced every time.
    """

    steps: list[tuple[str, Any]]

    def _carries(self) -> bool:
        return len(self.steps) > 1 and isinstance(self.steps[-1][1], MeasurementErrorClassifier)

    def _bridged(self, restate: Callable[[Any], Restated]) -> pipeline.Pipeline:
        steps = [*self.steps[:-1], ("carry the error", _Bridge(restate)), self.steps[-1]]
        return pipeline.Pipeline(**{**self.get_params(deep=False), "steps": steps, "memory": None})

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the steps, learn what they do to each column, and fit the model."""
        if not self._carries():
            return super().fit(X, y, **params)
        name, model = self.steps[-1]
        raw = read_table(X, lenient=True)
        statement = model._statement(raw)
        weights = params.get(f"{name}__sample_weight", params.get("sample_weight"))
        with_terms = {j for pair in statement.interactions for j in pair}
        with_terms.update(() if isinstance(statement.squares, bool) else statement.squares)
        traced = {
            position
            for j, source in enumerate(statement.sources)
            if source.noisy or j in with_terms or len(raw.names) <= _TRACE_ALL
            for position in source.positions
        }

        def restate(transformed: Any) -> Restated:
            self.steps = [*bridged.steps[:-2], self.steps[-1]]
            table = _read(transformed)
            routes = trace(lambda rows: _read(self._through_steps(rows)), X, raw, sorted(traced))
            names = self._output_names(table)
            self.translation_ = carry(
                statement, routes, names, raw, read_weights(len(table.columns[0]), weights)
            )
            self.levels_ = encoded_levels(raw, table, routes, self.translation_.names)
            return self.translation_.restate(table, raw)

        bridged: pipeline.Pipeline = self._bridged(restate)
        self.steps[-1] = bridged.fit(X, y, **params).steps[-1]
        return self

    def _through_steps(self, X: Any) -> Any:
        for _, step in self.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return X

    def _output_names(self, table: Table) -> tuple[str, ...]:
        if table.labels is None:
            try:
                return tuple(pipeline.Pipeline(self.steps[:-1]).get_feature_names_out())
            except (AttributeError, TypeError):
                pass
        return table.names

    def restate(self, X: Any) -> Any:
        """Raw rows as the last step receives them, for its methods that the pipeline lacks."""
        check_is_fitted(self)
        if not self._carries():
            return X
        translation: Translation = self.translation_
        return translation.restate(_read(self._through_steps(X)), read_table(X, lenient=True))

    def _call(self, method: str, X: Any, *args: Any, **params: Any) -> Any:
        model = self.steps[-1][1]
        if not self._carries() and hasattr(pipeline.Pipeline, method):
            return getattr(pipeline.Pipeline, method).__get__(self)(X, *args, **params)
        return getattr(model, method)(self.restate(X), *args, **params)

    def predict(self, X: Any, **params: Any) -> Array:
        """The more probable class."""
        return self._call("predict", X, **params)

    def predict_proba(self, X: Any, **params: Any) -> Array:
        """The probability of each class, for noisy rows."""
        return self._call("predict_proba", X, **params)

    def predict_log_proba(self, X: Any, **params: Any) -> Array:
        """The logarithm of :meth:`predict_proba`."""
        return self._call("predict_log_proba", X, **params)

    def decision_function(self, X: Any, **params: Any) -> Array:
        """The log-odds of the event, for noisy rows."""
        return self._call("decision_function", X, **params)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """The accuracy."""
        return self._call("score", X, y, sample_weight=sample_weight, **params)

    def predict_proba_exact(self, X: Any) -> Array:
        """The probability of each class, for true values in the raw columns."""
        return self._call("predict_proba_exact", X)

    def corrected_loss(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """See :func:`corrected_loss_scorer`."""
        return self._call("corrected_loss", X, y, sample_weight)

    def summary(self, level: float = 0.95) -> Any:
        """The last step's summary, which is for the transformed columns."""
        return self.steps[-1][1].summary(level)

    def locate(self, column: str | int) -> tuple[str, float, float]:
        """A raw column's name in the model, and the intercept and slope that take it there."""
        check_is_fitted(self)
        rescaled = self.translation_.rescaled
        for each in rescaled:
            if column in (each.source.name, each.source.positions[0]):
                return self.translation_.names[each.output], each.intercept, each.slope
        raise ValueError(
            f"{column!r} is not a raw column that reaches the model through scalers only. "
            f"Those are {listing((each.source.name for each in rescaled), 40)}."
        )


def _read(transformed: Any) -> Table:
    return read_table(transformed.toarray() if sparse.issparse(transformed) else transformed)


def make_pipeline(*steps: Any) -> MeasurementPipeline:
    """A pipeline whose last step's error and terms are stated for the raw columns.

    They are carried through scalers, ``ColumnTransformer``, column selection, linear
    projections and encoders of exact columns, anew in each fit. A step that is not affine in a
    noisy column, or that imputes one, is refused.

    Parameters
    ----------
    *steps
        Transformers, then one of skmeasure's classifiers.
    """
    if not (steps and isinstance(steps[-1], MeasurementErrorClassifier)):
        raise ValueError(
            "The last step must be one of skmeasure's classifiers. Put wrappers such as "
            "GridSearchCV or CalibratedClassifierCV around the whole pipeline."
        )
    return MeasurementPipeline(pipeline.make_pipeline(*steps).steps)


def final_step(model: Any) -> Any:
    """The classifier at the end of a pipeline, or the model itself."""
    if isinstance(model, pipeline.Pipeline):
        return final_step(model[-1])
    if not isinstance(model, MeasurementErrorClassifier):
        raise TypeError(
            "This needs one of skmeasure's classifiers, or a pipeline that ends in one; got "
            f"{type(model).__name__}. After a search, pass its best_estimator_."
        )
    return model


def fitted_copy(model: Any, X: Any, y: Any, **fit_params: Any) -> Any:
    """Weights and clusters go to the final step, whatever metadata routing would do."""
    with config_context(enable_metadata_routing=False):
        return clone(model).fit(X, y, **addressed(model, **fit_params))


def addressed(model: Any, **values: Any) -> dict[str, Any]:
    """Parameters of the final step, as the model takes them. Those that are None are left out."""
    values = {name: value for name, value in values.items() if value is not None}
    if not isinstance(model, pipeline.Pipeline):
        return values
    step, last = model.steps[-1]
    return {f"{step}__{name}": value for name, value in addressed(last, **values).items()}


def estimates_of(model: Any) -> Array:
    """The intercept, then the coefficients."""
    last = final_step(model)
    return np.append(last.intercept_, last.coef_)
