"""The sandwich covariance, with the estimation of the error stacked in."""

from dataclasses import dataclass

import numpy as np

from .._data.measurement import Estimated
from .._data.sampling import FEW_CLUSTERS, Sampling
from .._data.study import Study
from .._numerics.batched import Array
from .._solve.identifiability import Identified
from .._solve.solution import Solution, Status
from .few_units import shortfall


@dataclass(frozen=True)
class Sandwich:
    covariance: Array
    #: For each error variance estimated from residuals: how far one standard error of it moves
    #: the coefficients (a column each), and its degrees of freedom.
    shifts: Array
    degrees: Array
    #: The degrees of freedom of the covariance as a whole.
    df: float


def sandwich(study: Study, identified: Identified, solution: Solution) -> Sandwich:
    """Stacked equations are triangular, so each row's influences on the coefficients add up."""
    sampling, parameters = study.sampling, study.encoder.parameters
    influence, top_up = solution.influence, np.zeros((len(solution.coef), 1))
    if sampling.clusters is not None or study.estimated:
        influence = np.zeros((len(solution.coef), len(sampling.weights)))
        influence[:, identified.problem.rows] = solution.influence

    def response(estimated: Estimated, step: float) -> Array:
        problem = study.with_parameters(estimated.moved(parameters, step))
        return solution.response(identified.apply(problem))

    shifts, degrees = [], []
    for estimated in study.estimated:
        missing = _missing_between_clusters(sampling, estimated.influence)
        totals = sampling.totals(estimated.influence)
        if not (error := float(np.hypot(np.linalg.norm(totals), np.linalg.norm(missing)))):
            continue
        step = solution.probe * error
        slope = (response(estimated, step) - response(estimated, -step)) / (2 * step)
        influence += np.outer(slope, estimated.influence)
        top_up = top_up + np.outer(slope, missing)
        if estimated.chi_squared:
            shifts.append(slope * error)
            degrees.append(2 * (parameters.covariance[estimated.index] / error) ** 2)
    if sampling.clusters is not None:
        influence = np.array([sampling.totals(row) for row in influence])
    covariance = influence @ influence.T + top_up @ top_up.T
    df = sampling.degrees_of_freedom
    covariance *= 1 + 1 / df
    at_root = solution.status in (Status.CONVERGED, Status.IMPRECISE)
    if at_root and not identified.problem.penalty.any():
        names = [study.encoder.terms.names[j] for j in identified.kept]
        covariance += shortfall(covariance, identified, sampling, solution.coef, names)
    return Sandwich(covariance, np.reshape(shifts, (-1, len(covariance))).T, np.array(degrees), df)


def _missing_between_clusters(sampling: Sampling, influence: Array) -> Array:
    """Residuals sum to zero, so G clusters show only 1 − 1/G of their variance.

    Where the error was studied in few of them, this part of the rows' influence makes up the rest.
    """
    count = np.count_nonzero(sampling.totals(np.abs(influence)))
    few = sampling.clusters is not None and 0 < count < FEW_CLUSTERS
    return influence * count**-0.5 if few else np.zeros(1)
