"""Follow the coefficients to the ends of an uncertain sensitivity's or specificity's distribution.

The sandwich takes the coefficients as linear in such a figure. But a correction steepens without
limit as the errors come to explain all of a group's recorded positives, and the distribution is
usually skewed too. So the equation is solved again at the figure's 2.5% and 97.5% quantiles. On
each side of an estimate, the change there replaces the figure's linear share of the half-width, as
in the method of variance estimates recovery (MOVER).

Where a tail has no solution, the data contradict it. The quantiles are then those of the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._decision import Decision
from .._error_model.parameters import Entry
from .._methods.method import Method
from .._numerics.batched import Array
from .._numerics.intervals import critical_value
from .._progress import counted
from .._solve.identifiability import Identified
from .._solve.solution import Control
from .._study.feasibility import refuse_infeasible
from .._study.study import Study
from .._thresholds import FIGURE_LIMIT_DISTANCE, FIGURE_VARIANCE_SHARE
from .._uncertain import Uncertain
from ..exceptions import NoSolutionError

_TAIL = 0.025
_Z = critical_value(1 - 2 * _TAIL)
#: So many bisections find a distribution's contradicted share to a small part of ``_TAIL``.
_BISECTION_STEPS = 7


class FigureEffect(NamedTuple):
    #: The address of the figure's logit.
    entry: Entry
    name: str
    figure: Uncertain
    #: Shape (terms,): the linear effect of one SD of the figure.
    shift: Array


@dataclass(frozen=True)
class FigureEnds:
    #: Shape (figures, terms): the linear effect of one SD of each figure.
    shifts: Array
    #: Shape (2, figures, terms): the change in the coefficients at its lower and upper quantiles.
    changes: Array

    def ratios(self, contrasts: Array, covariance: Array) -> Array:
        """Return each half-width over Wald's, with shape (2, contrasts): below, and then above."""
        variances = np.abs(np.sum(contrasts @ covariance * contrasts, axis=1)) + 1e-300
        rest = np.maximum(variances - np.sum((self.shifts @ contrasts.T) ** 2, axis=0), 0)
        changes = self.changes @ contrasts.T / _Z
        reaches = np.maximum([-changes.min(axis=0), changes.max(axis=0)], 0)
        return np.sqrt((rest + np.sum(reaches**2, axis=1)) / variances)


class Followed(NamedTuple):
    #: None where Wald's intervals will do.
    ends: FigureEnds | None = None
    decisions: tuple[Decision, ...] = ()
    cautions: tuple[str, ...] = ()


def follow_figures(
    study: Study,
    identified: Identified,
    method: Method[Any],
    control: Control,
    coef: Array,
    effects: tuple[FigureEffect, ...],
    covariance: Array,
    to_user: Array,
) -> Followed:
    """Refit at the ends of each figure that has a fair share in some coefficient's variance."""
    if not effects:
        return Followed()
    variances = np.sum(to_user @ covariance * to_user, axis=1)
    material = [
        effect
        for effect in effects
        if ((to_user @ effect.shift) ** 2 > FIGURE_VARIANCE_SHARE * variances).any()
    ]
    if not material:
        return Followed()
    changes = np.zeros((2, len(material), len(coef)))
    cautions = []
    for j, (entry, name, figure, _) in enumerate(counted("Intervals", material, "figure")):
        solve = partial(_solve_at, study, identified, method, control, entry)
        for side, word in enumerate(("below", "above")):
            contradicted, end = _end(solve, figure, side)
            changes[side, j] = 0 if end is None else end - coef
            if contradicted:
                owner = study.builder.spec.validated_predictors[entry.variable].name
                cautions.append(
                    f"{owner}: the data contradict about {contradicted:.0%} of the {name}, "
                    f"{figure!r}, as there is no solution {word} about "
                    f"{figure.ppf(abs(side - contradicted)):.3f}. The intervals leave that part "
                    "out, but the estimates and standard errors are for the mean of the whole. "
                    "Check that it suits this population, and compare skmeasure.bootstrap."
                )
    ends = FigureEnds(np.array([effect.shift for effect in material]), changes)
    ratios = ends.ratios(to_user[variances > 0], covariance)
    distance = _Z * float(np.abs(ratios - 1).max())
    is_needed = distance > FIGURE_LIMIT_DISTANCE or bool(cautions)
    decision = Decision(
        "intervals",
        "Do they follow refits at the ends of an uncertain sensitivity or specificity?",
        "Yes" if is_needed else "No",
        "largest distance of those 95% limits from Wald's, in SEs",
        distance,
        FIGURE_LIMIT_DISTANCE,
    )
    return Followed(ends if is_needed else None, (decision,), tuple(cautions))


def _end(
    solve: Callable[[float], Array | None], figure: Uncertain, side: int
) -> tuple[float, Array | None]:
    """Return the mass without a solution in a tail, and the solution at that end of the rest.

    ``side`` is 0 for the lower tail, and 1 for the upper.
    """

    def solved(tail: float) -> Array | None:
        return solve(figure.ppf(abs(side - tail)))

    if (coef := solved(_TAIL)) is not None:
        return 0.0, coef
    unsolved, solvable = _TAIL, 1.0
    # The first step tries the median, and a skewed distribution's mean may lie beyond that.
    for _ in range(_BISECTION_STEPS):
        middle = (unsolved + solvable) / 2
        if solved(middle) is None:
            unsolved = middle
        else:
            solvable = middle
    contradicted = (unsolved + solvable) / 2
    coef = solved(contradicted + _TAIL * (1 - contradicted))
    return contradicted, solved(solvable) if coef is None else coef


def _solve_at(
    study: Study,
    identified: Identified,
    method: Method[Any],
    control: Control,
    entry: Entry,
    figure: float,
) -> Array | None:
    """Return the coefficients at another value of one figure, or None if there are none."""
    parameters = study.builder.parameters
    parameters = entry.moved(parameters, special.logit(figure) - entry.value(parameters))
    try:
        moved = study.with_parameters(parameters)
        builder = replace(study.builder, parameters=parameters)
        refuse_infeasible(replace(study, builder=builder, problem=moved))
        problem = replace(
            identified.apply(study.stacked(moved)),
            penalty=identified.problem.penalty,
            has_differential_error=identified.problem.has_differential_error,
        )
        solution = method.fit_stabilized(replace(identified, problem=problem), control).solution
    except NoSolutionError:
        return None
    return solution.coef if solution.status.is_solved else None
