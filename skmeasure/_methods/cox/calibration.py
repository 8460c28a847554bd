"""Regression calibration within the groups that the rows are compared in.

Matching, or age as the time scale, takes away part of X's variance and none of the error's. So X is
regressed on the entry time too, and its variance is that within the groups.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._model.block import Block
from ..._model.covariate_fit import fit_normal
from ..._model.covariate_model import CovariateModel
from ..._model.hazards import Hazards
from ..._model.problem import Problem
from ..._numerics.batched import Array
from ..._solve.loss import partial_likelihood
from ..._solve.ordinary import maximise, ordinary_solution
from ..._solve.solution import Control, Start
from ...exceptions import NoSolutionError
from ..calibration.influence import blocks_for, score_derivatives, through_the_law
from ..calibration.method import RegressionCalibration
from ..calibration.scores import Calibration
from ..limits import refuse_many_derivatives
from ..method import Consistency, Feature, PlainMethod, Result


def _group_means(problem: Problem, values: Array) -> Array:
    sets = problem.risk_sets
    assert sets
    return sets.per_weight(values * sets.weights)


def _groups(problem: Problem) -> Array:
    assert problem.risk_sets
    return problem.risk_sets.follow_up.groups


def _with_entry(problem: Problem, whole: Problem) -> Problem:
    assert problem.risk_sets
    assert whole.risk_sets
    (rows,), every = problem.groups, whole.risk_sets.follow_up.entry
    if every.min() == every.max():
        return problem
    entry = (problem.risk_sets.follow_up.entry - every.mean()) / every.std()
    # The Berkson readings stay last.
    place = len(rows.regressors) - np.count_nonzero(problem.model.measurement.berkson)
    return problem.with_groups(
        [replace(rows, regressors=np.insert(rows.regressors, place, entry, 0))]
    )


def _within_groups(problem: Problem) -> Problem:
    """Rows whose regression is that within the groups."""
    (rows,), groups = problem.groups, _groups(problem)
    if groups.min() == groups.max():
        return problem
    sizes = np.bincount(groups)[groups]
    readings, regressors = (
        (each - _group_means(problem, each)[:, groups]) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
        for each in (rows.readings, rows.regressors)
    )
    regressors[0] = 1
    rows = replace(rows, readings=readings, regressors=regressors)[sizes > 1]
    return problem.with_groups([replace(rows, weights=rows.weights / rows.weights.sum())])


@dataclass(frozen=True)
class _Calibrated(Problem):
    covariate_model: CovariateModel | None = None
    #: The rows that give each group its mean.
    read: Problem | None = None

    @classmethod
    def of(cls, problem: Problem) -> "_Calibrated":
        own, read = _with_entry(problem, problem), _with_entry(problem.covariate_sample, problem)
        within = _within_groups(read)
        if (
            not len(within)
            or np.linalg.eigvalsh((law := fit_normal(within)).components.covariances).min() <= 0
        ):
            raise NoSolutionError(
                "The data cannot bear the stated error: it is more than the readings' variance "
                "among the rows that are compared with each other."
            )
        parts = own.model, own.groups, own.penalty
        return cls(*parts, marginal=within, risk_sets=own.risk_sets, covariate_model=law, read=read)

    @cached_property
    def _about_groups(self) -> tuple[CovariateModel, Block]:
        """X's law about its group's mean reading, and the rows with the regressors for that."""
        assert self.covariate_model
        assert self.read
        (rows,), (read,), slopes = self.groups, self.read.groups, self.covariate_model.slopes
        readings, regressors = (
            _group_means(self.read, each)[:, _groups(self)]
            for each in (read.readings, read.regressors)
        )
        return (
            replace(self.covariate_model, slopes=np.hstack([slopes, np.eye(len(slopes))])),
            replace(rows, regressors=np.vstack([rows.regressors - regressors, readings])),
        )

    @cached_property
    def designs(self) -> list[tuple[Block, Array]]:
        law, rows = self._about_groups
        (x,) = law.posteriors(rows)
        functions = self.model.basis.expected(x.mean, x.covariance)
        return [(self.groups[0], self.model.per_term(functions, rows.factors))]

    def derivatives(self, coef: Array) -> tuple[Array, Array]:
        """The score's, in the slopes of X and in its covariance."""
        (law, rows), partial = self._about_groups, partial_likelihood(self, coef)
        calibration, rows = Calibration(self.model, law), replace(rows, rows=np.arange(len(rows)))
        parts = (
            (block, partial.martingale[block.rows], partial.compensator_score[:, block.rows])
            for block in blocks_for(calibration, self.with_groups([rows]))
        )
        by_slopes, by_covariance = score_derivatives(calibration, coef, parts)
        return by_slopes[:, :, : -len(law.slopes)], by_covariance


class CoxCalibration(PlainMethod):
    title, label = "Regression calibration for risk sets", "calibration"
    families = (Hazards,)
    features = RegressionCalibration.features - {
        Feature.HETEROSCEDASTIC_ERROR,
    }
    assumes, consistency = "normal", Consistency.APPROXIMATE

    def refuse_too_large(self, problem: Problem) -> None:
        refuse_many_derivatives(problem)

    def solve(self, problem: Problem, start: Start, control: Control) -> Result[None]:
        calibrated = _Calibrated.of(problem)
        fit = maximise(calibrated, control.tol, control.max_iter)
        plain, bread = (
            ordinary_solution(calibrated, fit),
            np.linalg.pinv(fit.information, rtol=1e-15),
        )
        solution = replace(plain, response=lambda other: plain.response(_Calibrated.of(other)))
        law, derivatives = calibrated.covariate_model, calibrated.derivatives(fit.coef)
        assert law
        return Result(through_the_law(law, calibrated, solution, bread, *derivatives), None)
