"""Estimate the error of replicates, or of references, from their differences within rows.

A later replicate may drift from the first with the covariates and the outcome, and an occasion may
have a variance of its own. All are taken to have a slope of 1 in the true value: with two
replicates, the data cannot tell another slope from those departures.
"""

from dataclasses import dataclass

import numpy as np

from ..._decision import Decision
from ..._input.error_specs import Role
from ..._numerics import batched
from ..._numerics.batched import Array, effective_size
from ..._numerics.forward_selection import Evidence, Selection, forward_select
from ..._numerics.regression import independent_terms, residualize, score_tests
from ..._text import listing
from ..._thresholds import (
    DIFFERENTIAL_BIAS_CHI2,
    DIFFERENTIAL_VARIANCE_CHI2,
    MAX_OCCASION_RATIO,
    MAX_OCCASION_SE,
    MIN_SUBSTUDY_ROWS,
    OCCASION_CHI2,
    OCCASION_DIFFERENCE,
    OCCASION_ROWS,
    ROWS_PER_BIAS_TERM,
    SELECTION_CHI2,
    UNTESTED_BIAS_TERMS,
)
from ..parameters import OCCASION, Entry, ErrorParameters
from ..stack import Members, Stack
from .rows import Rows
from .stakes import Stakes, threshold_for
from .variance_function import SquaredErrors, VarianceScope, fit_variance

_OVERRIDE = "pass exchangeable=True to Replicates"
#: Each occasion with its own variance costs a finite difference of the whole fit.
_MAX_OCCASIONS = 10
#: The normal quantiles of a power of 90%, and of a two-sided level of 5%.
_Z_OF_POWER = 1.28
_Z_OF_LEVEL = 1.96


@dataclass(frozen=True)
class ReplicateScope:
    """What the replicates may differ by, beyond a constant shift."""

    stakes: Stakes
    #: Whether they may drift with the exact columns, and have unequal variances.
    occasions: bool
    #: Whether they may drift with the outcome, and whether the method corrects for that readily.
    outcome: bool
    outcome_is_correctable: bool


def fit_replicates(
    stack: Stack, variable: int, members: Members, scope: ReplicateScope, variance: VarianceScope
) -> None:
    """Estimate the drift, then the occasions' relative variances, then the variance function."""
    rows = members.rows
    columns = rows.layout.columns(variable, Role.UNBIASED)
    observed = np.isfinite(rows.values[columns])
    are_replicates = rows.layout.studied[variable].interchangeable
    n_fitted = _fit_drift(stack, variable, members, scope) if are_replicates else 0
    if scope.occasions and len(members) >= OCCASION_ROWS:
        _fit_occasion_variances(stack, variable, members, scope.stakes)

    def sums(parameters: ErrorParameters) -> tuple[Array, Array, Array]:
        within, degrees = deviations(rows.centred(parameters, columns))
        # The drift's coefficients have used up some of the degrees of freedom.
        squares = (within**2).sum(axis=0) / (1 - n_fitted / degrees.sum())
        ratios = np.exp(parameters.log_variances[columns, OCCASION])
        return squares, degrees, ratios @ observed / (degrees + 1) / ratios[0]

    means = np.nanmean(rows.centred(stack.parameters, columns), axis=0)
    true_values = np.clip(means / stack.parameters.scales[variable], -3, 3)
    name = "error variance of one " + ("reading" if are_replicates else "reference")
    errors = SquaredErrors(name, columns, members, sums, {variable}, true_values)
    fit_variance(stack, errors, variance)


def deviations(values: Array) -> tuple[Array, Array]:
    """Return the deviations from each row's mean, with 0 for a gap, and the degrees of freedom."""
    observed = np.isfinite(values)
    count = np.maximum(observed.sum(axis=0), 1)
    return np.where(observed, values - np.nansum(values, axis=0) / count, 0), count - 1


def pair_errors(rows: Rows, parameters: ErrorParameters, variable: int) -> tuple[Array, Array]:
    """Return the standardised difference of each row's first two replicates, and their mean."""
    (first, second), variances = rows.first_two(parameters, variable)
    return (second - first) / np.sqrt(variances.sum(axis=0)), (first + second) / 2


def _fit_drift(stack: Stack, variable: int, members: Members, scope: ReplicateScope) -> int:
    """Fit the later replicates' regressions on the covariates. Return how many terms they have.

    This is a two-way analysis of variance, by row and occasion, with the rows' effects swept out.
    """
    rows = members.rows
    columns = rows.layout.columns(variable, Role.UNBIASED)
    # A term is a replicate, by its position among the columns, and a covariate.
    terms = [(r, 0) for r in range(1, len(columns))]
    if scope.occasions:
        for r in range(1, len(columns)):
            terms += [(r, c) for c in _drift_covariates(stack, rows, columns[[0, r]], scope)]
    replicates, covariates = np.transpose(terms)
    observed = np.isfinite(rows.values[columns])
    counts = observed.sum(axis=0)
    design = np.nan_to_num(rows.design(stack.parameters, covariates)) * observed[replicates]
    same_replicate = replicates[:, None] == replicates
    gram = same_replicate * batched.gram(design, rows.weights)
    gram -= batched.gram(design, rows.weights / counts)
    # A replicate that is never seen beside another has no estimable shift.
    kept = np.flatnonzero(np.diag(batched.cholesky(gram[None], 1e-9)[0]))
    if not 0 < len(kept) < (counts - 1).sum():
        return 0

    def scores(parameters: ErrorParameters) -> Array:
        return deviations(rows.centred(parameters, columns))[0][replicates[kept]] * design[kept]

    entries = [_drift_entry(stack, columns[0], columns[replicates[t]], covariates[t]) for t in kept]
    change = np.linalg.solve(gram[np.ix_(kept, kept)], scores(stack.parameters) @ rows.weights)
    stack.assign(entries, [entry.value(stack.parameters) for entry in entries] + change)
    stack.add(entries, scores, members, set())
    return len(kept)


def _drift_entry(stack: Stack, first: int, column: int, covariate: int) -> Entry:
    layout = stack.rows.layout
    parameters = stack.parameters
    variable = int(layout.variables[column])
    name = f"shift of {layout.labels[column]} from {layout.labels[first]}"
    unit = parameters.scales[variable]
    index = (column, covariate)
    if not covariate:
        return Entry(name, variable, "shifts", index, unit, zero=parameters.centres[variable])
    name += f", by {layout.covariates[covariate]}"
    factor = layout.per_unit(parameters, covariate)
    return Entry(name, variable, "shifts", index, unit, factor=factor)


def _drift_covariates(stack: Stack, rows: Rows, pair: Array, scope: ReplicateScope) -> list[int]:
    """Choose the covariates of a later replicate's difference from the first, and record that."""
    layout = rows.layout
    variable = int(layout.variables[pair[0]])
    rows = rows[rows.count(pair) == 2]
    max_terms = min(UNTESTED_BIAS_TERMS, len(rows) // ROWS_PER_BIAS_TERM - 1)
    if max_terms < 1:
        return []
    differences = rows.values[pair[1]] - rows.values[pair[0]]
    covariates = range(1, layout.outcome.stop if scope.outcome else layout.outcome.start)
    usable = [c for c in covariates if rows.varies(c, MIN_SUBSTUDY_ROWS)]
    if not (usable and np.ptp(differences) > 1e-9 * stack.parameters.scales[variable]):
        return []
    standardised = rows.design(stack.parameters, [0, *usable])
    values = dict(zip([0, *usable], standardised, strict=True))
    untested = [c for c in layout.effect_modifiers(variable) if c in usable]
    is_independent = independent_terms(np.array([values[c] for c in (0, *untested)]))[1:]
    untested = np.compress(is_independent, untested).tolist() if len(untested) <= max_terms else []

    strict = SELECTION_CHI2 + 2 * np.log(len(usable))
    sd = float(np.sqrt(np.cov(differences, aweights=rows.weights)))
    stakes = scope.stakes.of_bias(pair[1], sd, rows)
    thresholds = dict.fromkeys(usable, threshold_for(stakes.by_column, strict))
    for c in set(layout.outcome).intersection(usable):
        thresholds[c] = DIFFERENTIAL_VARIANCE_CHI2 + layout.outcome_multiplicity
        if scope.outcome_is_correctable:
            at_most = DIFFERENTIAL_BIAS_CHI2 + layout.outcome_multiplicity
            thresholds[c] = threshold_for(stakes.by_outcome, at_most)

    def test(entered: list[int]) -> dict[int, Evidence]:
        design = np.array([values[c] for c in (0, *untested, *entered)])
        residuals = residualize(differences, design, rows.weights)
        z_scores = score_tests(residuals, values[0], design, standardised[1:], rows.weights)
        pairs = zip(usable, z_scores.tolist(), strict=True)
        return {
            c: Evidence(z**2, thresholds[c]) for c, z in pairs if c not in (*untested, *entered)
        }

    selection = forward_select(test, max_terms - len(untested))
    chosen = [*untested, *selection.entered]
    first, later = (layout.labels[column] for column in pair)
    question = f"May {later} drift from {first} with other columns, or with the outcome?"
    answer = f"Yes, with {listing(layout.covariates[c] for c in chosen)}" if chosen else "No"
    _record(stack, variable, question, answer, selection)
    return chosen


def _record(
    stack: Stack, variable: int, question: str, answer: str, selection: Selection[int]
) -> None:
    layout = stack.rows.layout
    subject = layout.noisy[variable].name
    can_override = answer != "No" and layout.studied[variable].interchangeable
    override = _OVERRIDE if can_override else ""
    if selection.strongest and (selection.entered or answer == "No"):
        decision = Decision(
            subject, question, answer, "squared z-score", *selection.strongest, override
        )
    else:
        decision = Decision(subject, question, f"{answer}, without a test", override=override)
    stack.decisions.append(decision)


class _OccasionEquation:
    """The equations for the occasions' relative variances ρ, which widen Grubbs's (1948) estimator.

    In a row with m readings, let d be one reading's deviation from their mean W, S the sum of the
    squared deviations, and σ̄² the readings' mean variance. For any k, and with W centred,

        ψ = d² − S / m + 2 k d W   has the mean   (σ² − σ̄²) (1 − 2 / m + 2 k / m).

    With two readings only d W is informative: the noisier one pulls the mean its way. S / (m − 1)
    estimates σ̄², so the equations are linear in ρ, and free of the variance function.
    """

    def __init__(self, rows: Rows, parameters: ErrorParameters, variable: int) -> None:
        self.rows = rows
        self.columns = rows.layout.columns(variable, Role.UNBIASED)
        self.observed = np.isfinite(rows.values[self.columns])
        self.counts = self.observed.sum(axis=0)
        values = rows.centred(parameters, self.columns)
        self.pooled = rows.weights @ (deviations(values)[0] ** 2).sum(axis=0)
        self.pooled /= rows.weights @ (self.counts - 1)
        # Taking the covariates out of W removes noise. The best k is its unreliability.
        covariates = [c for c in range(len(rows.covariates)) if rows.is_complete(c)]
        if len(covariates) * ROWS_PER_BIAS_TERM > len(rows):
            covariates = [0]
        means = np.nanmean(values, axis=0)
        residuals = residualize(means, rows.design(parameters, covariates), rows.weights)
        self.fitted_means = means - residuals
        errors = self.pooled / self.counts
        true_variance = max(np.average(residuals**2 - errors, weights=rows.weights), 0)
        self.k = errors / (errors + true_variance + 1e-300)
        self.gain = (1 - 2 / self.counts + 2 * self.k / self.counts) * self.observed

    def scores(self, parameters: ErrorParameters, ratios: Array) -> Array:
        """Return each occasion's estimating function at these ρ, as (occasions, rows)."""
        values = self.rows.centred(parameters, self.columns)
        within, degrees = deviations(values)
        squares = (within**2).sum(axis=0)
        means = np.nanmean(values, axis=0) - self.fitted_means
        psi = (within**2 - squares / self.counts + 2 * self.k * within * means) * self.observed
        mean_ratio = ratios @ self.observed / self.counts
        return mean_ratio * psi - self.gain * (ratios[:, None] - mean_ratio) * squares / degrees

    def solve(self, parameters: ErrorParameters, separate: list[int]) -> Array:
        """Return ρ, which is 1 for every occasion but these."""
        n_occasions = len(self.columns)
        ratios = np.ones(n_occasions)
        if not separate:
            return ratios
        indicators = np.eye(n_occasions)[separate]
        basis = np.vstack([1 - indicators.sum(axis=0), indicators])
        totals = [self.scores(parameters, row)[separate] @ self.rows.weights for row in basis]
        # The last equation sets the scale, so that any one of the variances may come out negative.
        system = np.vstack([np.transpose(totals), basis.sum(axis=1)])
        solution = np.linalg.lstsq(system, np.eye(len(basis))[-1])[0]
        solution = np.maximum(solution, solution.max() / MAX_OCCASION_RATIO)
        return solution @ basis / solution[0]


def _fit_occasion_variances(stack: Stack, variable: int, members: Members, stakes: Stakes) -> None:
    """Give their own variances to the occasions that a test separates from the rest."""
    rows = members.rows
    layout = rows.layout
    start = stack.parameters
    equation = _OccasionEquation(rows, start, variable)
    columns = equation.columns
    if not equation.pooled > 1e-12 * start.scales[variable] ** 2:
        return
    candidates = np.flatnonzero(equation.observed.sum(axis=1) >= OCCASION_ROWS).tolist()
    max_separate = min(_MAX_OCCASIONS, len(candidates) - 1)
    if len(candidates) == 2:
        candidates = candidates[1:]
    # A pooled variance is right for a row with every replicate, and wrong for one with only some.
    main = stack.rows[stack.rows.main_study]
    incomplete = np.average(main.count(columns) < len(columns), weights=main.weights)
    pooled_se = np.sqrt(2 / effective_size(rows.weights))
    strict = OCCASION_CHI2 + 2 * np.log(max(1, len(candidates)))

    def test(entered: list[int]) -> dict[int, Evidence]:
        if len(entered) >= max_separate:
            return {}
        scores = equation.scores(start, equation.solve(start, entered)) * rows.weights
        evidence = {}
        for r in set(candidates) - set(entered):
            sd = np.linalg.norm(scores[r] - scores[r].mean()) + 1e-300
            relative_se = sd / (equation.pooled * equation.gain[r] @ rows.weights)
            stake = stakes.of_variance(incomplete * relative_se / pooled_se, equation.pooled, rows)
            # A separate variance costs much precision, so the test is no more lenient than it must
            # be to detect a large difference.
            lenient = np.clip(OCCASION_DIFFERENCE / relative_se - _Z_OF_POWER, 0, _Z_OF_LEVEL) ** 2
            is_hopeless = relative_se > MAX_OCCASION_SE
            threshold = strict if is_hopeless else threshold_for(stake, strict, lenient)
            evidence[r] = Evidence((scores[r].sum() / sd) ** 2, threshold)
        return evidence

    selection = forward_select(test, max_separate)
    separate = list(selection.entered)
    labels = [layout.labels[column] for column in columns[separate]]
    if selection.strongest:
        answer = f"Yes, for {listing(labels)}" if separate else "No"
        _record(stack, variable, "Does the error variance differ by occasion?", answer, selection)
    if not separate:
        return
    names = (f"ratio of the error variance of {label} to the other occasions'" for label in labels)
    entries = [
        Entry(name, variable, "log_variances", (column, OCCASION))
        for name, column in zip(names, columns[separate], strict=True)
    ]
    stack.assign(entries, np.log(equation.solve(start, separate)[separate]))

    def scores(parameters: ErrorParameters) -> Array:
        ratios = np.exp(parameters.log_variances[columns, OCCASION])
        return equation.scores(parameters, ratios)[separate]

    stack.add(entries, scores, members, {variable})
    note = (
        f"the occasions differ in their spread. That is taken as a different error variance of "
        f"{listing(labels)}, and not as a different scale, which can look the same."
    )
    stack.notes.append((variable, note))
