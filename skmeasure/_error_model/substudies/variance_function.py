"""Estimate an error variance, as a log-linear function of the covariates, by moments.

Row i has a sum of squared errors Sᵢ on dᵢ degrees of freedom: from its replicates about their mean,
or from its residual in a measurement regression. The variance has the model log σᵢ² = γᵀzᵢ, and γ
solves Σᵢ wᵢ zᵢ (Sᵢ / σᵢ² − dᵢ) = 0. The columns that interact with the noisy variable are in z
without a test, and forward selection by score tests chooses among the others and the outcome.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._decision import Decision
from ..._numerics.batched import Array
from ..._numerics.forward_selection import Evidence, Selection, forward_select
from ..._numerics.newton import newton
from ..._numerics.regression import independent_terms, score_tests
from ..._text import listing
from ..._thresholds import (
    DIFFERENTIAL_BIAS_CHI2,
    DIFFERENTIAL_VARIANCE_CHI2,
    VARIANCE_TERM_CHI2,
    VARIANCE_TERM_DEGREES,
)
from ..parameters import BASELINE, FIRST_TERM, Entry, ErrorParameters
from ..stack import Members, Stack
from .stakes import Stakes, threshold_for

#: Each term costs a finite difference of the whole fit.
_MAX_TERMS = 20
_MAX_SCORING_STEPS = 50


@dataclass(frozen=True)
class SquaredErrors:
    """The data for one error variance, which these measuring columns share."""

    #: The variance's label in ``error_model_``.
    name: str
    columns: Array
    members: Members
    #: From the parameters to each row's S, its d, and E[S] / d over the first column's variance.
    sums: Callable[[ErrorParameters], tuple[Array, Array, Array | float]]
    #: The noisy variables whose parameters enter those sums.
    variables: set[int]
    #: An estimate of each row's true value, in SDs from the centre.
    true_values: Array


@dataclass(frozen=True)
class VarianceScope:
    """What an error variance may depend on."""

    stakes: Stakes
    covariates: bool
    outcome: bool
    #: Whether the method corrects for a variance that depends on the outcome, or must refuse it.
    outcome_is_correctable: bool
    true_value: bool = False


def fit_variance(stack: Stack, errors: SquaredErrors, scope: VarianceScope) -> None:
    """Choose the terms of a variance function, fit it, and add it to the stack."""
    model = _VarianceModel(stack, errors, scope)
    candidates = model.candidates()
    untested = model.effect_modifiers(candidates)
    outcome = _outcome_terms(stack.parameters)
    n_tested = len(candidates.keys() - {*untested, *outcome})
    strict = VARIANCE_TERM_CHI2 + 2 * np.log(max(1, n_tested))
    stakes = model.stakes(candidates)
    thresholds = {t: threshold_for(stakes[t], strict) for t in candidates}
    for t in candidates.keys() & outcome:
        multiplicity = stack.rows.layout.outcome_multiplicity
        thresholds[t] = model.outcome_threshold(stakes[t]) + multiplicity

    def test(entered: list[int]) -> dict[int, Evidence]:
        terms = {t: candidates[t] for t in (*untested, *entered)}
        design = model.fit(terms)[1]
        residuals = model.residuals(stack.parameters)
        # A variance that depends on the true value would seem to depend on the outcome.
        with_true_values = np.vstack([design, errors.true_values, errors.true_values**2])
        left = candidates.keys() - terms.keys()
        evidence = {}
        for tried, adjusted in ((left - {*outcome}, design), (left & {*outcome}, with_true_values)):
            if tried:
                values = np.array([candidates[t] for t in tried])
                z_scores = score_tests(residuals, model.degrees, adjusted, values, model.weights)
                for t, z in zip(tried, z_scores.tolist(), strict=True):
                    evidence[t] = Evidence(z**2, thresholds[t])
        return evidence

    selection = forward_select(test, model.max_terms - len(untested))
    entries, design = model.fit({t: candidates[t] for t in (*untested, *selection.entered)})
    stack.add(
        entries, lambda moved: design * model.residuals(moved), errors.members, errors.variables
    )
    _record(stack, model.variable, errors.name, untested, selection)


def _outcome_terms(parameters: ErrorParameters) -> range:
    return range(len(parameters.variance_terms))[parameters.of_outcome]


class _VarianceModel:
    """One variance's estimating equation. Terms go by their positions in ``variance_terms``."""

    def __init__(self, stack: Stack, errors: SquaredErrors, scope: VarianceScope) -> None:
        self.stack = stack
        self.errors = errors
        self.scope = scope
        self.rows = errors.members.rows
        self.weights = self.rows.weights
        self.variable = int(self.rows.layout.variables[errors.columns[0]])
        parameters = stack.parameters
        sums, self.degrees, multiplier = errors.sums(parameters)
        self.pooled = float(self.weights @ (sums / multiplier) / (self.weights @ self.degrees))
        self.max_terms = min(_MAX_TERMS, self.degrees.sum() // VARIANCE_TERM_DEGREES - 1)
        # A variance of zero, in all the rows or in a group, has no logarithm. So each square is
        # raised by far less than any error that could matter.
        unit = (
            parameters.loadings[errors.columns[0], self.variable] * parameters.scales[self.variable]
        )
        self.floor = 1e-6 * self.pooled + 1e-13 * unit**2
        self.baseline = Entry(
            errors.name, self.variable, "log_variances", (errors.columns, BASELINE)
        )
        first_variance = self.rows.variances(parameters, errors.columns[:1])[0, 0]
        stack.assign([self.baseline], [np.log((self.floor + self.pooled) / first_variance)])

    def residuals(self, parameters: ErrorParameters) -> Array:
        sums, degrees, multiplier = self.errors.sums(parameters)
        variances = self.rows.variances(parameters, self.errors.columns[:1])[0] * multiplier
        return (sums + self.floor * degrees) / variances - degrees

    def candidates(self) -> dict[int, Array]:
        """Return the values of each term that is in scope, is complete, and varies enough."""
        parameters = self.stack.parameters
        outcome = _outcome_terms(parameters)
        terms = {
            t: term
            for t, term in enumerate(parameters.variance_terms)
            if (self.scope.outcome if t in outcome else self.scope.covariates)
            and all(map(self.rows.is_complete, term.covariates))
        }
        design = self.rows.variance_design(parameters, list(terms.values()))
        middle = (len(self.rows) - 1) // 2
        is_typical = design == np.partition(design, middle, axis=1)[:, middle, None]
        varying = np.minimum(~is_typical @ self.degrees, self.degrees.sum() / 2)
        triples = zip(terms, design, varying, strict=True)
        return {t: values for t, values, degrees in triples if degrees >= VARIANCE_TERM_DEGREES}

    def effect_modifiers(self, candidates: dict[int, Array]) -> list[int]:
        """List the terms that enter without a test: all the modifiers, if the rows suffice."""
        modifiers = self.rows.layout.effect_modifiers(self.variable)
        terms = self.stack.parameters.variance_terms
        chosen = [t for t in candidates if len(terms[t].covariates) == 1]
        chosen = [t for t in chosen if terms[t].covariates[0] in modifiers]
        design = np.array([np.ones(len(self.rows)), *(candidates[t] for t in chosen)])
        chosen = np.compress(independent_terms(design)[1:], chosen).tolist()
        return chosen if len(chosen) <= self.max_terms else []

    def stakes(self, candidates: dict[int, Array]) -> dict[int, float]:
        if not candidates:
            return {}
        stakes = self.scope.stakes
        terms = [self.stack.parameters.variance_terms[t] for t in candidates]
        design = np.array(list(candidates.values()))
        imbalances = stakes.imbalances(terms, design, self.weights * self.degrees)
        of_unit_imbalance = stakes.of_variance(1.0, self.pooled, self.rows)
        return dict(zip(candidates, of_unit_imbalance * imbalances, strict=True))

    def outcome_threshold(self, stake: float) -> float:
        # Such a variance changes the equation that is solved, so its test is never very lenient.
        if not self.scope.outcome_is_correctable:
            return DIFFERENTIAL_VARIANCE_CHI2
        for_curves = self.scope.stakes.of_variance_by_outcome(self.pooled, self.rows)
        stake = max(stake, for_curves)
        return threshold_for(stake, DIFFERENTIAL_VARIANCE_CHI2, lenient=DIFFERENTIAL_BIAS_CHI2)

    def fit(self, terms: dict[int, Array]) -> tuple[list[Entry], Array]:
        """Solve with these terms, in the stack's parameters. Return the entries and the design."""
        stack = self.stack
        entries = [self.baseline, *map(self._entry, terms)]
        design = np.array([np.ones(len(self.rows)), *terms.values()])
        if self.scope.true_value:
            name = f"rise in the log {self.errors.name} for each SD of the true value"
            entries.append(Entry(name, self.variable, "log_variance_slope", self.variable))
            design = np.vstack([design, self.errors.true_values])
        information = (design * self.weights * self.degrees) @ design.T

        def evaluate(point: Array) -> tuple[None, Array, Array]:
            stack.assign(entries, point)
            return None, design @ (self.weights * self.residuals(stack.parameters)), information

        if len(entries) > 1:
            start = np.array([entry.value(stack.parameters) for entry in entries])
            result = newton(evaluate, start, tol=1e-9, max_iter=_MAX_SCORING_STEPS, step_size=_size)
            stack.assign(entries, result.point)
        return entries, design

    def _entry(self, t: int) -> Entry:
        term = self.stack.parameters.variance_terms[t]
        name = f"ratio of the {self.errors.name} in {term.name} to that elsewhere"
        if term.level is None:
            name = f"factor by which the {self.errors.name} rises for each SD of {term.name}"
        return Entry(name, self.variable, "log_variances", (self.errors.columns, FIRST_TERM + t))


def _size(step: Array) -> float:
    return float(np.abs(step).max())


def _record(
    stack: Stack, variable: int, name: str, untested: list[int], selection: Selection[int]
) -> None:
    subject = stack.rows.layout.noisy[variable].name
    terms = stack.parameters.variance_terms
    outcome = _outcome_terms(stack.parameters)
    of_outcome = selection.among(outcome)
    of_columns = selection.among(range(outcome.start))
    test = "squared z-score"
    if untested:
        question = f"May the {name} depend on the columns that interact with {subject}?"
        answer = f"Yes, on {listing(terms[t].name for t in untested)}, without a test"
        stack.decisions.append(Decision(subject, question, answer))
    if strongest := of_columns.strongest:
        entered = listing(terms[t].name for t in of_columns.entered)
        answer = f"Yes, on {entered}" if entered else "No"
        question = f"Does the {name} depend on other columns?"
        stack.decisions.append(Decision(subject, question, answer, test, *strongest))
    if strongest := of_outcome.strongest:
        answer = "Yes" if of_outcome.entered else "No"
        question = f"Does the {name} depend on the outcome?"
        stack.decisions.append(Decision(subject, question, answer, test, *strongest))
