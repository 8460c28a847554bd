"""The sandwich covariance, with the estimation of the error stacked in."""

from dataclasses import dataclass, field

import numpy as np

from .._decision import Decision
from .._error_model.parameters import Entry
from .._input.sampling import Sampling
from .._model.problem import Problem
from .._numerics.batched import Array
from .._numerics.status import Status
from .._progress import counted, report
from .._solve.identifiability import Identified
from .._solve.solution import Solution, Start
from .._study.study import Study
from .._thresholds import FEW_SUBSTUDY_CLUSTERS, LARGE_SUBSTUDY_ROWS
from .few_units import poisson_variance_floor, variance_floor
from .leverage import Leverage

_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True)
class Sandwich:
    covariance: Array
    #: The degrees of freedom of each of the user's coefficients.
    df: Array
    #: For each error variance estimated from residuals: how far one standard error of it moves
    #: the coefficients (a column each), and its degrees of freedom.
    shifts: Array
    degrees: Array = field(default_factory=lambda: np.zeros(0))
    #: The standard errors of the estimated parts of the error model.
    errors: Array = field(default_factory=lambda: np.zeros(0))
    #: With weights: the terms' means, and the coefficients' covariance with those.
    training: tuple[Array, Array] | None = None
    decisions: tuple[Decision, ...] = ()


@dataclass(frozen=True)
class Design:
    """How influences become a covariance, for the corrected fit and the naive one alike."""

    sampling: Sampling
    #: From the estimated coefficients to the user's.
    to_user: Array
    leverage: Leverage | None
    df: Array

    @classmethod
    def of(cls, study: Study, problem: Problem, fit: Start, to_user: Array) -> "Design":
        sampling = study.full_sampling
        if sampling.cov_type == "linearized":
            # A model of risk sets holds an intercept at zero, which is no coefficient.
            n_coef = len(fit.coef) - (not problem.model.family.has_intercept)
            if (df := sampling.design_degrees + 1 - n_coef) < 1:
                raise ValueError(
                    f"{n_coef} coefficients leave cov_type='linearized' no degrees of "
                    f"freedom, as the design has {sampling.design_degrees}. Use fewer terms, or "
                    "cov_type='auto'."
                )
            return cls(sampling, to_user, None, np.full(len(to_user), float(df)))
        if not study.needs_leverage:
            return cls(sampling, to_user, None, np.full(len(to_user), np.inf))
        leverage = Leverage.of(problem, fit, sampling)
        return cls(sampling, to_user, leverage, leverage.degrees(to_user))

    def deviations(self, influence: Array, rows: Array, in_order: bool = False) -> Array:
        """Of influences for these rows. They may stay in their order, if nothing is to be added."""
        if in_order or self.leverage or self.sampling.cov_type != "auto":
            placed = np.zeros((len(influence), len(self.sampling.weights)))
            placed[:, rows] = influence
            influence = self.sampling.deviations(placed)
        return self.leverage.jackknife(influence) if self.leverage else influence

    def ordinary(self, problem: Problem, solution: Solution) -> Sandwich:
        deviations = self.deviations(solution.influence, problem.rows)
        covariance = deviations @ deviations.T
        if self.has_floor(problem, solution):
            covariance += poisson_variance_floor(deviations, problem, solution)
        return Sandwich(covariance, self.df, np.zeros((len(deviations), 0)))

    def has_floor(self, problem: Problem, solution: Solution) -> bool:
        """Whether the model-based variance is a lower bound for this solution's sandwich."""
        at_root = solution.status in (Status.CONVERGED, Status.IMPRECISE)
        as_stated = self.sampling.cov_type == "linearized" or self.sampling.is_aggregated
        return at_root and solution.rows is None and not (as_stated or bool(problem.penalty))


def sandwich(study: Study, design: Design, identified: Identified, solution: Solution) -> Sandwich:
    """Stacked equations are triangular, so each row's influences on the coefficients add up."""
    report("Standard errors")
    sampling, parameters, estimates = (
        design.sampling,
        study.builder.parameters,
        study.estimation.estimated,
    )
    problem, count, plain = (
        identified.problem,
        len(sampling.weights),
        sampling.cov_type == "linearized",
    )
    rows = problem.rows if solution.rows is None else solution.rows
    deviations = design.deviations(solution.influence, rows, in_order=bool(estimates))
    has_floor = design.has_floor(problem, solution)
    # An estimated error adds its uncertainty on top of the counts'.
    raised = poisson_variance_floor(deviations, problem, solution) if has_floor else 0.0

    def response(entry: Entry, step: float) -> Array:
        problem = study.with_parameters(entry.moved(parameters, step))
        return solution.response(identified.apply(problem))

    shifts, degrees, errors, apart = [], [], [], np.zeros((len(solution.coef), 1))
    substudies, unmoved = dict[int, list[tuple[Array, Array]]](), None
    for estimated in counted("Standard errors", estimates, "error parameter"):
        entry, (own, outside) = estimated.entry, np.split(estimated.influence, [count])
        # These parts are independent of every row's and cluster's.
        independent = np.append(outside, _missing_between_clusters(sampling, own, estimated.rows))
        own = sampling.deviations(own[None])[0]
        errors.append(error := float(np.hypot(np.linalg.norm(own), np.linalg.norm(independent))))
        if (
            not (step := (solution.difference_step or _DIFFERENCE_STEP) * min(error, entry.unit))
            > 1e-14 * entry.unit
        ):
            continue
        if solution.difference_step:
            slope = (response(entry, step) - response(entry, -step)) / (2 * step)
        else:
            unmoved = response(entry, 0) if unmoved is None else unmoved
            slope = (response(entry, step) - unmoved) / step
        deviations += np.outer(slope, own)
        apart = apart + np.outer(slope, independent)
        if estimated.chi_squared and not plain:
            shifts.append(slope * error)
            degrees.append(2 / error**2)
        elif len(estimated.rows) < LARGE_SUBSTUDY_ROWS:
            parts = substudies.setdefault(len(estimated.rows), [])
            parts.append((design.to_user @ slope, np.append(own, independent)))
    covariance, df = deviations @ deviations.T + apart @ apart.T + raised, design.df
    if solution.extra_variance is not None:
        covariance += solution.extra_variance @ solution.extra_variance.T
    if solution.rows is not None and not plain:
        # The residuals are those of the second phase.
        second = Leverage.of(problem, identified.ordinary.start, study.sampling)
        df = np.minimum(df, second.degrees(design.to_user))
    elif has_floor:
        names = [study.builder.terms.names[j] for j in identified.kept]
        covariance += variance_floor(covariance, identified, sampling, solution.coef, names)
    if substudies and not plain:
        df = _with_substudies(
            df,
            np.einsum("ab,bc,ac->a", design.to_user, covariance, design.to_user, optimize=True),
            substudies,
        )
    moves = np.reshape(shifts, (-1, len(covariance))).T
    training = None
    if sampling.weighted and solution.rows is None:
        means, centred = problem.gram[0], np.zeros((len(covariance), count))
        for block, own in problem.designs:
            centred[:, block.rows] = (own - means[:, None]) * block.weights
        training = means, deviations @ sampling.deviations(centred).T
    return Sandwich(covariance, df, moves, np.array(degrees), np.array(errors), training)


def _with_substudies(
    df: Array, variances: Array, substudies: dict[int, list[tuple[Array, Array]]]
) -> Array:
    """Satterthwaite's sum. A sub-study has, by its size, each part's slopes and deviations."""
    inverse, left = np.zeros(len(df)), np.ones(len(df))
    for size, parts in substudies.items():
        slopes, deviations = map(np.array, zip(*parts, strict=True))
        own = np.sum(slopes * (deviations @ deviations.T @ slopes), axis=0)
        share = np.minimum(own / (variances + 1e-300), 1)
        inverse, left = inverse + share**2 / max(size - 2, 1), left - share
    with np.errstate(divide="ignore"):
        return np.minimum(df, 1 / (inverse + np.maximum(left, 0) ** 2 / df))


def _missing_between_clusters(sampling: Sampling, influence: Array, rows: Array) -> Array:
    """Residuals sum to zero, so G clusters show only 1 − 1/G of their variance.

    Where the error was studied in few of them, this part of the rows' influence makes up the rest.
    """
    if sampling.clusters is None:
        return np.zeros(0)
    rows, result = rows[rows < len(influence)], np.zeros_like(influence)
    if 0 < (count := len(np.unique(sampling.clusters[rows]))) < FEW_SUBSTUDY_CLUSTERS:
        result[rows] = influence[rows] / np.sqrt(count)
    return result
