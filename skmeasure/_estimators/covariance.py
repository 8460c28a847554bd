"""The sandwich covariance, with the estimation of the error stacked in."""

from dataclasses import dataclass

import numpy as np

from .._data.study import Study
from .._numerics.batched import Array
from .._solve.identifiability import Identified
from .._solve.solution import Solution

_FEW_CLUSTERS = 20


@dataclass(frozen=True)
class Sandwich:
    covariance: Array
    #: For each error variance estimated from residuals: how far one standard error of it moves
    #: the coefficients (a column each), and its degrees of freedom.
    moves: Array
    degrees: Array


def sandwich(study: Study, identified: Identified, solution: Solution) -> Sandwich:
    """Stacked equations are triangular, so each row's influences on the coefficients add up."""
    clusters, parameters = study.sampling.clusters, study.encoder.parameters
    influence, moves, degrees = solution.influence, [], []

    unseen = np.zeros((len(influence), 1))

    def by_cluster(rows: Array) -> Array:
        return rows if clusters is None else np.bincount(clusters, rows)

    if clusters is not None or study.estimated:
        influence = np.zeros((len(solution.coef), study.table.shape[0]))
        influence[:, identified.problem.rows] = solution.influence
    for estimated in study.estimated:
        # Residuals sum to zero, so G clusters show only 1 − 1/G of their variance. Where the error
        # was studied in few of them, the rest is made up from the rows.
        count = np.count_nonzero(by_cluster(np.abs(estimated.influence)))
        share = count**-0.5 if clusters is not None and 0 < count < _FEW_CLUSTERS else 0.0
        error = float(
            np.hypot(
                np.linalg.norm(by_cluster(estimated.influence)),
                share * np.linalg.norm(estimated.influence),
            )
        )
        if not error:
            continue
        step = solution.probe * error
        up, down = (
            solution.response(
                identified.apply(study.with_parameters(estimated.moved(parameters, s)))
            )
            for s in (step, -step)
        )
        slope = (up - down) / (2 * step)
        influence += np.outer(slope, estimated.influence)
        if share:
            unseen = unseen + np.outer(share * slope, estimated.influence)
        if estimated.chi_squared:
            moves.append(slope * error)
            degrees.append(2 * (parameters.covariance[estimated.index] / error) ** 2)
    if clusters is not None:
        influence = np.array([by_cluster(row) for row in influence])
    shape = (len(moves), len(influence))
    covariance = influence @ influence.T + unseen @ unseen.T
    return Sandwich(covariance, np.reshape(moves, shape).T, np.array(degrees))
