"""Weight the rows by their error bars, and estimate the intrinsic scatter of a continuous y.

A residual has the variance s² + v − 2bᵀc + bᵀΣb: the scatter, and the noise from the errors. Its
inverse is the row's *precision*. That uses no reading, so the weighted score is still unbiased, and
its estimation adds nothing to the sandwich at first order. The fit alternates between the
coefficients and s², whose Paule-Mandel estimate makes the reduced chi-squared equal to 1.

Bars that were computed from the readings, or from a y that includes the scatter, are related to the
residuals. Weights would then bias the fit, so that is tested.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import optimize, stats

from .._decision import Decision
from .._input.sampling import Sampling
from .._methods.corrected_score import least_squares_scores, squared_residuals
from .._methods.method import Method
from .._methods.naive import Naive
from .._model.outcome_bars import OutcomeBars
from .._model.penalty import Penalty
from .._model.problem import Problem
from .._numerics.batched import Array, effective_size
from .._solve.equation import BlockwiseEquation
from .._solve.identifiability import Identified
from .._solve.ordinary import maximise
from .._solve.solution import Control
from .._study.study import Study
from .._thresholds import DEPENDENT_BARS_Z

#: Any precisions give a consistent fit, so a search that has not settled by then simply stops.
_MAX_ROUNDS = 50
#: The change in a log precision at which the search has settled.
_SETTLED = 1e-6
#: This share of y's variance is added to every row's, so that no precision is infinite.
_LEAST_VARIANCE = 1e-12
_SUBJECT = "the error bars of y"
_QUESTION = "Are the rows weighted by their error bars?"


@dataclass(frozen=True)
class Scatter:
    """The variance of the true y about the regression, in y's units."""

    variance: float
    #: Its 95% limits. They are NaN where they would miss a penalty's bias, or an estimated error.
    interval: tuple[float, float]
    #: The reduced chi-squared with no scatter, and the probability of one so small.
    chi_squared: float
    p_value: float
    is_weighted: bool
    decision: Decision


@dataclass(frozen=True)
class _Residuals:
    """Each array has one value for each of the problem's rows."""

    weights: Array
    #: The variance that the errors add to the residual.
    noise: Array
    #: The squared residual, adjusted to be unbiased for the scatter plus ``noise``.
    squares: Array
    #: The share of the degrees of freedom that the coefficients leave.
    share: float

    @classmethod
    def of(cls, problem: Problem, coef: Array, share: float, pooled: bool) -> "_Residuals":
        """If ``pooled``, every row is given the mean noise, and so the same precision."""
        bars = problem.outcome_bars
        assert bars
        (rows,) = problem.groups
        eta = problem.model.eta(coef, rows)
        noise = bars.residual_noise(eta, rows)
        if pooled:
            noise = np.full(len(rows), rows.weights @ noise)
        squares = squared_residuals(eta, rows, bars) + noise
        return cls(rows.weights, noise + _LEAST_VARIANCE, squares, share)

    def chi_squared(self, scatter: float) -> float:
        """Return the reduced chi-squared."""
        return float(self.weights @ (self.squares / (scatter + self.noise))) / self.share

    def scatter(self, chi_squared: float = 1.0) -> float:
        """Return the scatter that gives this reduced chi-squared, or 0 if none is needed."""
        if self.chi_squared(0) <= chi_squared:
            return 0.0
        most = 2 * self.weights @ np.abs(self.squares) / (self.share * chi_squared)
        return float(
            optimize.brentq(lambda s: self.chi_squared(s) - chi_squared, 0, most, xtol=1e-15)
        )

    def degrees(self, problem: Problem, sampling: Sampling, n_rows: float) -> float:
        """Return the chi-squared's degrees of freedom, which long tails and clusters lower."""
        ratios = self.squares / (self.scatter() + self.noise)
        mean = self.weights @ ratios
        deviations = _totals(self.weights * (ratios - mean), problem, sampling)
        observed = 2 * mean**2 / (deviations @ deviations + 1e-300)
        return max(self.share * min(n_rows, float(observed)), 1.0)


def _totals(values: Array, problem: Problem, sampling: Sampling) -> Array:
    """Sum the rows' values within each independent unit, which is a row or a cluster."""
    by_row = np.bincount(problem.rows, values, len(sampling.weights))
    return np.asarray(sampling.totals(by_row))


def _weighted(problem: Problem, precisions: Array) -> Problem:
    """Weight the problem's rows, and scale the precisions so that the weights still sum to one."""
    assert problem.outcome_bars
    by_row = np.ones(len(problem.outcome_bars.variances))
    by_row[problem.rows] = precisions / (problem.weights @ precisions)
    return problem.with_outcome_bars(replace(problem.outcome_bars, precisions=by_row))


def _residual_share(identified: Identified, n_rows: float) -> float:
    """Return (n − p) / n, where a penalty lowers the effective number of terms p."""
    problem = identified.problem
    n_terms: float = problem.n_terms
    if problem.penalty.has_lasso:
        n_terms = float(np.count_nonzero(identified.ordinary.coef))
    elif problem.penalty:
        n_terms = np.trace(np.linalg.lstsq(identified.ordinary.information, problem.gram)[0])
    return max(n_rows - n_terms, 1) / n_rows


def _dependence_z(
    problem: Problem, coef: Array, residuals: _Residuals, sampling: Sampling
) -> float:
    """Return the largest z-score of the covariance of the bars' ranks with the scores.

    The scores have mean zero given X and the bars, so bars that follow the true X pass. Those of
    the intercept and of the fitted values are tested, less their projections on the equation.
    """
    bars = problem.outcome_bars
    assert bars
    (rows,) = problem.groups
    of_y = bars.variances[rows.rows]
    without_y = OutcomeBars(np.zeros_like(bars.variances), np.zeros_like(bars.covariances))
    of_readings = without_y.residual_noise(problem.model.eta(coef, rows), rows)
    # Standardised residuals keep a few precise rows from deciding the test.
    problem = _weighted(problem, (residuals.scatter() + residuals.noise) ** -0.5)
    (rows,) = problem.groups
    scores = partial(least_squares_scores, leverages=problem.leverages, bars=bars)

    def equation(multipliers: Array | float) -> BlockwiseEquation:
        group = replace(rows, weights=rows.weights * multipliers)
        unpenalised = problem.with_groups([group], penalty=Penalty.none(len(coef)))
        return BlockwiseEquation(unpenalised, scores)

    contributions = equation(1.0).contributions(coef)  # (terms, rows)
    jacobian = equation(1.0).value_and_jacobian(coef)[1]
    directions = np.array([np.eye(len(coef))[0], np.append(0, coef[1:])])
    largest = 0.0
    for variances in filter(np.ptp, (of_y, of_readings)):
        ranks = stats.rankdata(variances) / len(variances)
        slopes = directions @ equation(ranks).value_and_jacobian(coef)[1]
        projections = np.linalg.lstsq(jacobian.T, slopes.T)[0].T
        products = ranks * (directions @ contributions)
        for product, moment in zip(products, products - projections @ contributions, strict=True):
            # Bars that are a function of the exact terms leave only rounding error.
            rounding = 1e-4 * np.linalg.norm(product) + 1e-300
            se = np.linalg.norm(_totals(moment, problem, sampling)) + rounding
            largest = max(largest, float(abs(moment.sum()) / se))
    return largest


def weigh_by_bars(
    study: Study, identified: Identified, method: Method[Any], control: Control
) -> tuple[Identified, Scatter | None]:
    """Return the problem with its rows weighted, and the scatter, if y has error bars."""
    stated = study.builder.spec.outcome_bars
    if stated is None:
        return identified, None
    problem = identified.problem
    sampling = study.sampling
    n_rows = sampling.total_count or effective_size(problem.weights)
    share = _residual_share(identified, n_rows)
    as_stated = problem.with_stated_bars() if problem.model.measurement.error_curves else problem

    def fit(pooled: bool) -> tuple[Identified, Array, _Residuals]:
        residuals = _Residuals.of(as_stated, identified.ordinary.coef, share, pooled)
        precisions = 1 / (residuals.scatter() + residuals.noise)
        for n_rounds in range(_MAX_ROUNDS):
            weighted = _weighted(problem, precisions)
            result = replace(identified, problem=weighted, ordinary=maximise(weighted))
            coef = method.fit_stabilized(result, control).solution.coef
            residuals = _Residuals.of(as_stated, coef, share, pooled)
            change = -np.log(precisions * (residuals.scatter() + residuals.noise))
            if np.ptp(change) < _SETTLED:
                break
            # Half steps end any oscillation.
            precisions = precisions * np.exp(change if n_rounds < 10 else change / 2)
        return result, coef, residuals

    decision = _stated_decision(stated.weighted, problem)
    is_weighted = decision is None or stated.weighted is True
    result, coef, residuals = fit(pooled=not is_weighted)
    if decision is None:
        z = _dependence_z(as_stated, coef, residuals, sampling)
        is_weighted = z <= DEPENDENT_BARS_Z
        decision = Decision(
            _SUBJECT,
            _QUESTION,
            "Yes" if is_weighted else "No, as the bars are related to the residuals",
            "largest z-score of their covariance with the scores",
            z,
            DEPENDENT_BARS_Z,
            f"pass PerRow(..., weighted={not is_weighted}) as outcome_error",
        )
        if not is_weighted:
            result, coef, residuals = fit(pooled=True)

    degrees = residuals.degrees(problem, sampling, n_rows)
    unit = problem.model.family.scale**2
    quantiles = stats.chi2.ppf([0.975, 0.025], degrees) / degrees
    lower, upper = (unit * residuals.scatter(quantile) for quantile in quantiles)
    is_estimated = study.builder.corrects and bool(study.estimation.estimated)
    has_noise = residuals.noise.max() > _LEAST_VARIANCE
    chi_squared = residuals.chi_squared(0) if has_noise else np.inf
    return result, Scatter(
        unit * residuals.scatter(),
        (np.nan, np.nan) if is_estimated or problem.penalty else (lower, upper),
        chi_squared,
        float(stats.chi2.cdf(chi_squared * degrees, degrees)),
        is_weighted,
        decision,
    )


def _stated_decision(weighted: bool | Literal["auto"], problem: Problem) -> Decision | None:
    """Decide whether to weight the rows, where that needs no test."""
    if weighted != "auto":
        return Decision(_SUBJECT, _QUESTION, "Yes, as stated" if weighted else "No, as stated")
    if problem.model.measurement.error_curves:
        answer = "No, as a noisy column's bars were computed from its readings"
        override = "pass PerRow(..., weighted=True) as outcome_error"
        return Decision(_SUBJECT, _QUESTION, answer, override=override)
    return None


def naive_weighting(study: Study, identified: Identified, control: Control) -> Identified:
    """Weight a problem by the bars of y alone, as a fit that takes the readings as true does."""
    bars = study.problem.outcome_bars
    assert bars
    uncorrelated = replace(bars, covariances=np.zeros_like(bars.covariances))
    problem = identified.problem.with_error_scaled(0).with_outcome_bars(uncorrelated)
    problem = replace(problem, model=problem.model.with_measurement(error_curves={}))
    return weigh_by_bars(study, replace(identified, problem=problem), Naive(), control)[0]
