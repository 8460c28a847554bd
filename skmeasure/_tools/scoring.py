"""A score that sees bias in the coefficients."""

from typing import Any

from sklearn.pipeline import Pipeline

from .._docstrings import documented


@documented
def corrected_loss_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Score the coefficients by the loss that they would have on true covariates.

    Pass it as ``scoring=``. The loss is estimated without bias from noisy held-out rows, using the
    model's own ``error_variance``. It compares methods and their settings. No score can choose the
    error variance itself.

    Parameters
    ----------
    estimator : classifier or pipeline
        Fitted on other rows, which were measured as these were.

    Returns
    -------
    float
        Minus the mean of exp(−(y − ½) η), or ``-inf`` where no unbiased estimate exists.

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
    if isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return corrected_loss_scorer(estimator[-1], X, y, sample_weight)
    raise TypeError(
        "corrected_loss_scorer takes one of skmeasure's classifiers, or a pipeline that ends in "
        f"one; got {type(estimator).__name__}."
    )
