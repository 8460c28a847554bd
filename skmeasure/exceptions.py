"""The errors and the warning that skmeasure adds to Python's and scikit-learn's."""


class NoSolutionError(ValueError):
    """The estimating equation has no solution: the stated error is too large for the data.

    Parameters
    ----------
    message : str
        The cause, and what to try.
    bearable : float, default=0
        About the largest fraction of the stated error variance that has a solution. It is kept as
        an attribute.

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


class FailedCheckError(ValueError):
    """A check found input that would give a wrong answer.

    Parameters
    ----------
    message : str
        What it saw, and what to do.
    check : str, default=""
        The check's name, for ``waive``. It is kept as an attribute.
    mend : str, default=""
        A line of code that repairs the input or the model, for pandas or NumPy. It is empty if no
        line can. It is kept as an attribute.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> X[:20] = 999
    >>> try:
    ...     sm.LandweberFridmanClassifier(error_variance=0.3).fit(X, y)
    ... except sm.FailedCheckError as error:
    ...     print(error.check, error.mend, sep=": ")
    codes: keep = ~np.isin(X[:, 0], [999.0]); X, y = X[keep], y[keep]
    """

    def __init__(self, message: str, check: str = "", mend: str = "") -> None:
        super().__init__(message)
        self.check = check
        self.mend = mend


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
