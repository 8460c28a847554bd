"""The error and the warning that skmeasure adds to Python's and scikit-learn's."""


class NoSolutionError(ValueError):
    """The data cannot bear the stated measurement error.

    Parameters
    ----------
    message : str
        The cause, and what to try.
    bearable : float, default=0
        About what fraction of the stated error variance the data can bear. It is kept as an
        attribute.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> try:
    ...     sm.LandweberFridmanClassifier(error_variance=5).fit(X, y)
    ... except sm.NoSolutionError as error:
    ...     print(round(error.bearable, 2))
    0.27
    """

    def __init__(self, message: str, bearable: float = 0.0) -> None:
        super().__init__(message)
        self.bearable = bearable


class MeasurementWarning(UserWarning):
    """The work finished, but something about it needs a look.

    A fit keeps the text of its warnings in ``notes_``.

    Examples
    --------
    >>> import warnings
    >>> import skmeasure as sm
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", sm.MeasurementWarning)
    """
