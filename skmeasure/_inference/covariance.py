"""The sandwich covariance, with the estimation of the error stacked in."""

from dataclasses import dataclass

import numpy as np

from .._data.error_parameters import Entry
from .._data.sampling import FEW_CLUSTERS, Sampling
from .._data.study import Study
from .._numerics.batched import Array
from .._numerics.status import Status
from .._solve.identifiability import Identified
from .._solve.solution import Solution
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
    #: The standard errors of the estimated parts of the error model.
    errors: Array


def sandwich(study: Study, identified: Identified, solution: Solution) -> Sandwich:
    """Stacked equations are triangular, so each row's influences on the coefficients add up."""
    sampling, parameters = study.sampling, study.encoder.parameters
    influence, count, estimates = (
        solution.influence,
        len(sampling.weights),
        study.estimation.estimated,
    )
    if sampling.clusters is not None or estimates:
        influence = np.zeros((len(solution.coef), count))
        rows = identified.problem.rows if solution.rows is None else solution.rows
        influence[:, rows] = solution.influence

    def response(entry: Entry, step: float) -> Array:
        problem = study.with_parameters(entry.moved(parameters, step))
        return solution.response(identified.apply(problem))

    shifts, degrees, errors, apart = [], [], [], np.zeros((len(solution.coef), 1))
    for estimated in estimates:
        entry, (own, outside) = estimated.entry, np.split(estimated.influence, [count])
        # These parts are independent of every row's and cluster's.
        independent = np.append(outside, _missing_between_clusters(sampling, own, estimated.rows))
        error = float(np.hypot(np.linalg.norm(sampling.totals(own)), np.linalg.norm(independent)))
        errors.append(error)
        if not (step := solution.probe * min(error, entry.unit)) > 1e-14 * entry.unit:
            continue
        slope = (response(entry, step) - response(entry, -step)) / (2 * step)
        influence += np.outer(slope, own)
        apart = apart + np.outer(slope, independent)
        if estimated.chi_squared:
            shifts.append(slope * error)
            degrees.append(2 / error**2)
    if sampling.clusters is not None:
        influence = np.array([sampling.totals(row) for row in influence])
    covariance = influence @ influence.T + apart @ apart.T
    if solution.widening is not None:
        covariance += solution.widening @ solution.widening.T
    df = sampling.degrees_of_freedom
    covariance *= 1 + 1 / df
    at_root = solution.status in (Status.CONVERGED, Status.IMPRECISE)
    # Rows beyond the problem's add information that its own model does not know of.
    if at_root and solution.rows is None and not identified.problem.penalty.any():
        names = [study.encoder.terms.names[j] for j in identified.kept]
        covariance += shortfall(covariance, identified, sampling, solution.coef, names)
    moves = np.reshape(shifts, (-1, len(covariance))).T
    return Sandwich(covariance, moves, np.array(degrees), df, np.array(errors))


def _missing_between_clusters(sampling: Sampling, influence: Array, rows: Array) -> Array:
    """Residuals sum to zero, so G clusters show only 1 − 1/G of their variance.

    Where the error was studied in few of them, this part of the rows' influence makes up the rest.
    """
    if sampling.clusters is None:
        return np.zeros(0)
    rows, result = rows[rows < len(influence)], np.zeros_like(influence)
    if 0 < (count := len(np.unique(sampling.clusters[rows]))) < FEW_CLUSTERS:
        result[rows] = influence[rows] / np.sqrt(count)
    return result
