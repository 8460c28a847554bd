"""``with_error``: a fitted copy that reads new rows with another error."""

from abc import abstractmethod
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._docstrings import documented
from .._input.header import Header
from .._input.model_spec import ModelSpec
from .._input.new_error import NewError, with_columns
from .._input.table import with_gaps
from .study_reader import StudyReader


class ErrorReplacing(StudyReader):
    """What the estimators and the Calibrator share of ``with_error``."""

    _header: Header
    n_features_in_: int
    #: Only in a copy from ``with_error``: by predictor, each error that is not the fit's, in words.
    _new_errors: dict[str, str] | None = None

    @property
    @abstractmethod
    def _fitted_spec(self) -> ModelSpec:
        """The predictors as new rows hold them."""

    @abstractmethod
    def _replace_error(self, new: NewError) -> None:
        """Change, in place, what reads new rows and averages over their true values."""

    def _refuse_new_error(self, in_pipeline: bool = False) -> None:
        """Refuse if the fit can take no other error. ``in_pipeline`` says that a pipeline asks."""
        check_is_fitted(self)

    @documented
    def with_error(self, error_variance: Any) -> Self:
        """Give a fitted copy for new readings with another error, without fitting again.

        The copy keeps the coefficients and the distribution of the true values. Its parameters and
        attributes describe the training rows, so it refuses to be cloned or fitted.

        Parameters
        ----------
        error_variance : float, sequence, matrix or dict
            As the constructor takes it, but a column that a dict leaves out keeps the fit's error,
            and nothing is estimated from a sub-study. A :class:`Reliability` is that of the new
            readings. Only a column that had an error in the fit, however small, can get another.

        Returns
        -------
        estimator
            The copy. This model is unchanged.

        Examples
        --------
        >>> import skmeasure as sm
        >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
        >>> model = sm.LandweberFridmanClassifier(error_variance=0.3).fit(data.data, data.target)
        >>> [model.with_error(v).predict_proba([[-2.0]])[0, 1].round(2).item() for v in (0, 0.3, 2)]
        [0.17, 0.25, 0.43]
        """
        self._refuse_new_error()
        new = NewError(self._fitted_spec, self._header).restated(error_variance)
        return self._copy_for(new, new.descriptions)

    def _copy_for(self, new: NewError, descriptions: dict[str, str]) -> Self:
        copy = deepcopy(self)
        # A model that chose its method predicts through that method's estimator.
        for model in (copy, *([copy.estimator_] if hasattr(copy, "estimator_") else [])):
            model._replace_error(new)
            model._new_errors = (self._new_errors or {}) | descriptions
            model._header = new.header
            model.n_features_in_ = len(new.header)
            if hasattr(model, "feature_names_in_"):
                model.feature_names_in_ = np.array(new.header.names, object)
        return copy

    def _with_all_columns(self, X: Any) -> Any:
        """Add the optional columns that new rows lack."""
        complete = with_gaps if self._new_errors is None else with_columns
        return complete(X, self._header, self._fitted_spec.optional)

    def _refuse_refit(self) -> None:
        if self._new_errors is not None:
            raise ValueError(
                "A copy from with_error has one error for its fit and another for new rows, so it "
                "cannot be cloned or fitted again. Use the original model, or a new one whose "
                "error_variance is that of the rows to fit. In a wrapper that only predicts with "
                "it, use sklearn.frozen.FrozenEstimator(copy)."
            )

    def _forget(self) -> None:
        self._refuse_refit()
        super()._forget()

    def __sklearn_clone__(self) -> Self:
        self._refuse_refit()
        return super().__sklearn_clone__()
