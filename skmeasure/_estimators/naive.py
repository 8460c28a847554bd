"""The baseline that ignores the error."""

from .._methods.naive import Naive
from .base import MeasurementErrorClassifier


class NaiveClassifier(MeasurementErrorClassifier):
    """Ordinary logistic or probit regression on the readings, with sandwich standard errors.

    It needs no ``error_variance``. Given one, it reads the columns as the other classifiers do,
    averaging replicates and rescaling a validated reading, and corrects nothing more.
    :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    def _method(self) -> Naive:
        return Naive()
