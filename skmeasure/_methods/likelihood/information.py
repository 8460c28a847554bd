"""The observed information of the likelihood.

For a likelihood f it is the scores' outer product less f″ / f. In the mixture's parameters f″ is
analytic. The others need finite differences of the gradient. But many of them act on a row only
through one number, such as the level of η or X's mean, which they move by the row's value of some
column. One difference in that number, kept by row, then serves them all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._model.block import Block
from ..._model.latent_classes import states_of
from ..._numerics.ascent import MIN_INFORMATION, positive_inverse
from ..._numerics.batched import Array
from ..._progress import counted
from .component import RowContributions
from .density import Density, Parameters
from .objective import Objective

_DIFFERENCE_STEP = 1e-6
#: Analytic second derivatives are kept if they leave less relative error than this in a variance.
_VARIANCE_TOL = 3e-4
#: With fewer parameters than this, a plain difference for each costs no more than a short cut.
_MIN_SERVED = 3


@dataclass(frozen=True)
class Expansion:
    """The objective at a point, with the derivatives that one pass over the rows gives."""

    objective: Objective
    point: Array
    #: It is not penalised.
    value: float
    #: Each block's weighted scores, without the penalty: (free parameters, rows).
    scores: list[Array]
    #: The scores' outer product, with the penalty.
    outer_information: Array
    #: The sum of f″ / f among the mixture's parameters that are ``analytic``, and zero elsewhere.
    second_derivatives: Array
    #: The positions of those means and roots in a point.
    analytic: Array

    @classmethod
    def at(cls, objective: Objective, point: Array) -> "Expansion":
        in_point = objective.free.cumsum() - 1
        positions = in_point[objective.start.component_positions()]
        if positions.size < _MIN_SERVED:
            positions = positions[:0]
        value = 0.0
        scores = []
        second = np.zeros((len(point), len(point)))
        for step in objective.e_steps(point):
            value += float(step.block.weights @ step.logs)
            scores.append(objective.of_free(step.gradient(RowContributions)))
            if positions.size:
                second[positions[:, :, None], positions[:, None]] += step.component_hessians()
        logits = in_point[objective.start.positions().logits]
        if len(logits) and positions.size:
            # f is linear in the proportions, so its second derivatives follow from the gradient.
            gradient = np.sum([by_row.sum(axis=1) for by_row in scores], axis=0)
            proportions = step.covariate_model.components.proportions[1:, None]
            log_slopes = np.eye(len(positions))[1:] - proportions  # (logits, c)
            mixed = log_slopes[:, :, None] * gradient[positions]
            second[logits[:, None, None], positions] = mixed
            second[positions, logits[:, None, None]] = mixed
            cross = proportions * gradient[logits]
            second[np.ix_(logits, logits)] = np.diag(gradient[logits]) - cross - cross.T
        analytic = np.append(logits, positions) if positions.size else positions.ravel()
        outer = objective.outer_information(scores)
        return cls(objective, point, value, scores, outer, second, analytic)

    def information(self) -> Array:
        objective = self.objective
        point = self.point
        gradient = sum((s.sum(axis=1) for s in self.scores), -objective.penalty.gradient(point))

        def difference(direction: Array) -> Array:
            """Return information × direction."""
            step = _DIFFERENCE_STEP / np.linalg.norm(direction)
            return (gradient - objective.evaluate(point + step * direction)[1]) / step

        result = self.outer_information - self.second_derivatives
        analytic = self.analytic
        others = np.setdiff1d(np.arange(len(point)), analytic)
        left = others
        moves = list(_shared_moves(objective.density, objective.parameters(point)))
        for move in counted("Standard errors", moves, "group of parameters"):
            is_free = objective.free[move.served]
            served = (objective.free.cumsum() - 1)[move.served[is_free]]
            columns = self._by_rows(move)[:, is_free]
            result[:, served] = columns + objective.penalty.hessian[:, served]
            left = np.setdiff1d(left, served)
        axes = np.eye(len(point))
        for j in counted("Standard errors", left.tolist(), "parameter"):
            result[:, j] = difference(axes[j])
        result[np.ix_(others, analytic)] = result[np.ix_(analytic, others)].T
        # The nodes may resolve a sharp likelihood's second derivatives too poorly.
        if analytic.size and self._variance_error(result, difference) > _VARIANCE_TOL:
            for j in counted("Standard errors", analytic.tolist(), "further parameter"):
                result[:, j] = difference(axes[j])
        return (result + result.T) / 2

    def _by_rows(self, move: "_Move") -> Array:
        """Return the columns of the unpenalised information for the parameters that it serves."""
        objective = self.objective
        result = np.zeros((len(self.point), len(move.served)))
        steps = move.density.e_steps(move.parameters, objective.blocks)
        for step, scores in zip(steps, self.scores, strict=True):
            moved = objective.of_free(step.gradient(RowContributions))
            moved -= scores
            result -= moved @ move.columns(step.block).T
        return result / _DIFFERENCE_STEP

    def _variance_error(self, information: Array, difference: Callable[[Array], Array]) -> float:
        """Estimate the relative error in the coefficients' variances, from one more difference."""
        objective = self.objective
        count = int(objective.free[: len(objective.start.coef)].sum())
        bread = positive_inverse((information + information.T) / 2, MIN_INFORMATION)[:count]
        bread /= np.sqrt(np.diag(bread))[:, None]
        direction = np.zeros(len(information))
        # The cosines are an arbitrary combination, in which errors are unlikely to cancel.
        direction[self.analytic] = np.cos(np.arange(count)) @ bread[:, self.analytic]
        return float(np.abs(bread @ (difference(direction) - information @ direction)).max())


@dataclass(frozen=True)
class _Move:
    """The model after one number has moved by a small step in every row."""

    density: Density
    parameters: Parameters
    #: The positions in ``Parameters.flat`` of those that move it by a row's value of some column.
    served: Array
    #: It gives those columns in a block, with shape (served, rows).
    columns: Callable[[Block], Array]


def _shared_moves(density: Density, parameters: Parameters) -> Iterator[_Move]:
    for moves in (_moves_of_eta, _moves_of_mean, _moves_of_prevalence):
        yield from (move for move in moves(density, parameters) if len(move.served) >= _MIN_SERVED)


def _moves_of_eta(density: Density, parameters: Parameters) -> Iterator[_Move]:
    """Move a basis function's coefficient, in the linear predictors that share its terms."""
    problem = density.problem
    function_of = problem.model.function_of
    positions = density.outcome.positions(problem.model)
    is_steady = _is_same_in_all_states(density, "factors")
    is_one = np.all([(group.factors == 1).all(axis=1) for group in problem.groups], axis=0)
    leader_of = {function_of[term]: term for term in np.flatnonzero(is_steady & is_one)}
    followers = defaultdict(list)
    for term in np.flatnonzero(is_steady & np.isin(function_of, list(leader_of))):
        for position in set(positions[:, term].tolist()) - {-1}:
            leaders = positions[positions[:, term] == position, leader_of[function_of[term]]]
            followers[frozenset(leaders.tolist())].append((position, term))
    for moved, pairs in followers.items():
        if -1 not in moved:
            served, terms = np.transpose(pairs)
            coef = parameters.coef.copy()
            coef[list(moved)] += _DIFFERENCE_STEP
            columns = partial(_columns, "factors", terms)
            yield _Move(density, replace(parameters, coef=coef), served, columns)


def _moves_of_mean(density: Density, parameters: Parameters) -> Iterator[_Move]:
    """Move the intercept of each variable's regression."""
    start = density.start
    steady = np.flatnonzero(_is_same_in_all_states(density, "regressors")[1:])
    classical = density.problem.model.measurement.classical
    for variable, positions in zip(classical, parameters.positions().slopes, strict=True):
        slopes = start.slopes.copy()
        slopes[variable, 0] += _DIFFERENCE_STEP
        moved = replace(density, start=replace(start, slopes=slopes))
        yield _Move(
            moved, parameters, positions[steady], partial(_columns, "regressors", 1 + steady)
        )


def _moves_of_prevalence(density: Density, parameters: Parameters) -> Iterator[_Move]:
    """Move the logit of each true level."""
    for level, positions in enumerate(parameters.positions().prevalence):
        prevalence = parameters.prevalence.copy()
        prevalence[level, 0] += _DIFFERENCE_STEP
        moved = replace(parameters, prevalence=prevalence)
        yield _Move(density, moved, positions, lambda block: states_of(block).exact)


def _columns(name: str, positions: Array, block: Block) -> Array:
    return np.asarray(getattr(block, name)[positions])


def _is_same_in_all_states(density: Density, name: str) -> Array:
    """Mark the factors, or the regressors, that do not depend on a misclassified level."""
    groups = density.problem.groups
    result = np.ones(len(getattr(groups[0], name)), bool)
    for group in groups:
        if group.states:
            result &= (getattr(group.states, name) == getattr(group, name)).all(axis=(0, 2))
    return result
