"""The baseline that ignores the error."""

from .._model.problem import Problem
from .._solve.ordinary import maximise, ordinary_solution
from .._solve.solution import Control, Solution, Start
from .base import MeasurementErrorClassifier


class NaiveClassifier(MeasurementErrorClassifier):
    """Ordinary logistic or probit regression on the readings, with sandwich standard errors.

    It needs no ``error_variance``. Given one, it reads the columns as the other classifiers do,
    averaging replicates and rescaling a validated reading, and corrects nothing more.
    :class:`MeasurementErrorClassifier` lists the parameters and attributes.
    """

    _title = "Naive fit (the measurement error is ignored)"
    _takes_berkson = True
    _corrects = False

    def _solve(self, problem: Problem, start: Start, control: Control) -> Solution:
        return ordinary_solution(problem, maximise(problem, problem.model.family.expansion))
