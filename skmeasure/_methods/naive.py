"""The naive fit, which takes the readings as the true values."""

from collections.abc import Iterable

from .._model.family import Family
from .._model.hazards import Hazards
from .._model.problem import Problem
from .._solve.ordinary import maximise, ordinary_solution
from .._solve.solution import Control, Start
from .method import GLM_FAMILIES, Consistency, Feature, PlainMethod, Result


class Naive(PlainMethod):
    title = "Naive fit"
    label = "naive"
    families = (*GLM_FAMILIES, Hazards)
    features = frozenset(Feature) - {Feature.NO_READING}
    consistency = Consistency.NEVER

    @classmethod
    def supports(cls, family: type[Family], features: Iterable[Feature] = ()) -> bool:
        needed = set(features)
        takes_bars = family.is_least_squares or Feature.OUTCOME_BARS not in needed
        return takes_bars and super().supports(family, needed)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        fit = maximise(problem, control.tol, control.max_iter)
        return Result(ordinary_solution(problem, fit), None)
