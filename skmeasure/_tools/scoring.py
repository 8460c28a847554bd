"""A scorer for model selection that, unlike predictive scores, penalises biased coefficients."""

from dataclasses import dataclass
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from .._docstrings import documented


@documented
def corrected_loss_scorer(
    estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
) -> float:
    """Score the coefficients by the loss that they would have on true covariates.

    Pass it as ``scoring=``. The loss is estimated without bias from noisy held-out rows, using the
    model's own ``error_variance``. It compares methods and their settings. No score can choose the
    error variance itself.

    Under metadata routing it asks for ``sample_weight``. Its ``set_score_request`` returns a
    scorer that declines the weights, or takes them under another name.

    Parameters
    ----------
    estimator : classifier, pipeline or search
        Fitted on other rows, which were measured as these were.

    Returns
    -------
    float
        Minus the model's ``corrected_loss``, or ``-inf`` where no unbiased estimate exists.

    References
    ----------
    {Stoklosa}

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> from sklearn.model_selection import cross_val_score
    >>> cross_val_score(model, X, y, scoring=sm.corrected_loss_scorer, cv=2).round(2)
    array([-0.9 , -0.87])
    """
    if hasattr(estimator, "corrected_loss"):
        return -estimator.corrected_loss(X, y, sample_weight)
    if hasattr(estimator, "best_estimator_"):
        return corrected_loss_scorer(estimator.best_estimator_, X, y, sample_weight)
    if isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return corrected_loss_scorer(estimator[-1], X, y, sample_weight)
    raise TypeError(
        "corrected_loss_scorer takes one of skmeasure's estimators, a pipeline that ends in "
        f"one, or a search over either; got {type(estimator).__name__}."
    )


@dataclass(frozen=True)
class _Scorer:
    """A scorer that holds its request for weights, in the form that metadata routing takes."""

    request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        return corrected_loss_scorer(estimator, X, y, sample_weight)

    def get_metadata_routing(self) -> MetadataRequest:
        routing = MetadataRequest(owner="corrected_loss_scorer")
        routing.score.add_request(param="sample_weight", alias=self.request)
        return routing

    def set_score_request(self, *, sample_weight: bool | str | None) -> "_Scorer":
        return _Scorer(sample_weight)

    def _accept_sample_weight(self) -> bool:
        # Without routing, a search with several metrics asks this of each.
        return True


# The public scorer is a function, to which metadata routing needs these methods attached.
corrected_loss_scorer.__dict__.update(
    {
        name: getattr(_Scorer(), name)
        for name in ("get_metadata_routing", "set_score_request", "_accept_sample_weight")
    }
)
