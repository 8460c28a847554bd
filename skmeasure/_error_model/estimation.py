"""Estimate the error model from what the user stated and from any sub-studies.

An error is taken as homoscedastic and normal unless the data clearly show otherwise, and the
departure could also bias a slope by more than the method tolerates.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

import numpy as np
from scipy import linalg

from .._decision import Decision
from .._input.error_specs import KnownReliability, Role
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.copies import is_source
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._numerics.censored_regression import sides
from .._numerics.forward_selection import Evidence
from .._refusal import Refusal
from .._thresholds import HETEROSCEDASTIC_Z_PER_BIAS, MATERIAL_BIAS, NON_NORMAL_ERROR_Z
from .bias_sensitivity import BiasSensitivity
from .error_use import ErrorUse
from .measurement import refuse_large_covariances
from .misclassification.estimation import FittedMatrices
from .misclassification.true_levels import refuse_too_many
from .parameters import Entry, ErrorParameters, Estimated
from .stack import Stack
from .substudies import error_shape as shape
from .substudies.censoring import uncensored_share
from .substudies.fitting import Substudies
from .substudies.observed_errors import ObservedErrors
from .substudies.rows import Rows

#: The sub-studies' errors may be correlated, so the work grows as the fourth power of their number.
MAX_SUBSTUDIES = 20
_NON_NORMAL = "Is the error modelled as non-normal?"
_BIAS_TEST = "bias from ignoring it, in SEs"


@dataclass(frozen=True)
class Estimation:
    """The fitted error model, with what inference and the checks need to know of its fit."""

    parameters: ErrorParameters
    estimated: list[Estimated]
    #: By noisy variable with a sub-study: the errors that its rows show.
    errors: dict[int, ObservedErrors] = field(default_factory=dict)
    #: The noisy variables whose sub-studies were selected by the first reading.
    by_reading: tuple[int, ...] = ()
    #: Assumptions for the summary to state, each with its noisy variable.
    notes: list[tuple[int, str]] = field(default_factory=list)
    categories: FittedMatrices | None = None
    decisions: tuple[Decision, ...] = ()
    #: Whether some error depends on the outcome only by default, without evidence that it does.
    has_precaution: bool = False


def estimate_error(
    readings: Readings, outcome: Outcome, weights: Array, use: ErrorUse
) -> Estimation:
    """Estimate the errors of the continuous variables. ``weights`` sum to one."""
    estimation = stated_error(readings, weights)
    count = sum(predictor.error.has_substudy for predictor in readings.spec.noisy)
    if count > MAX_SUBSTUDIES:
        raise Refusal(
            f"{count} noisy columns have a sub-study; the limit is {MAX_SUBSTUDIES}.",
            "Select fewer, or state the others' variances.",
        )
    refuse_large_covariances(readings)
    if count:
        estimation = _with_substudies(estimation, readings, outcome, weights, use)
    if use.bias_tolerance is None:
        return estimation
    return _with_stated_distributions(estimation, readings, outcome, weights, use.bias_tolerance)


def stated_error(readings: Readings, weights: Array) -> Estimation:
    """Collect the stated variances, and turn each stated reliability into one."""
    spec = readings.spec
    readings = readings.without_copies()
    size = len(spec.noisy)
    stated = np.diag([predictor.error.variance for predictor in spec.noisy])
    centres, scales = np.zeros((2, size))
    estimated = []
    for j, (predictor, columns) in enumerate(readings.noisy):
        error = predictor.error
        if error.has_substudy:
            continue
        shares = weights * np.isfinite(columns[0])
        if not shares.any():
            held = "zeros" if j in readings.zeros else "NaN"
            raise ValueError(f"Column {predictor.name!r} holds only {held}. Drop it.")
        shares /= shares.sum()
        values = np.nan_to_num(columns[0]) - error.mean
        centres[j] = shares @ values
        squares = (values - centres[j]) ** 2
        variance = shares @ squares
        scales[j] = np.sqrt(variance) or 1.0
        if isinstance(error, KnownReliability):
            unreliability = 1 - error.reliability.value
            stated[j, j] = unreliability * variance
            of_rows = shares * (unreliability * squares - stated[j, j])
            if j in readings.limits:
                # Completed readings add no information. A variance rests most on the unseen tail,
                # so this allowance is larger than a sub-study's square root of the share.
                of_rows /= shares @ (sides(columns[0], readings.limits[j]) == 0)
            # Each variable's published reliability is one more independent unit.
            of_published = np.eye(size)[j] * error.reliability.se * variance
            entry = Entry("error variance", j, array="stated", index=(j, j), unit=scales[j] ** 2)
            influence = np.append(of_rows, of_published)
            estimated.append(Estimated(entry, np.flatnonzero(shares), influence))
    if spec.covariance is not None:
        stated = spec.covariance
    return Estimation(ErrorParameters(stated.reshape(size, size), centres, scales), estimated)


def _with_stated_distributions(
    estimation: Estimation, readings: Readings, outcome: Outcome, weights: Array, tolerance: float
) -> Estimation:
    """Keep each stated distribution that would bias a slope if it were taken as normal."""
    distributions = {}
    decisions = list(estimation.decisions)
    for j, predictor in enumerate(readings.spec.noisy):
        if not predictor.error.mixture:
            continue
        sensitivity = BiasSensitivity.of(readings, estimation.parameters, j, outcome, weights)
        bias = shape.non_normal_bias(sensitivity, *predictor.error.mixture.cumulants)
        if bias > tolerance:
            distributions[j] = predictor.error.mixture
        answer = "Yes, as stated" if j in distributions else "No"
        decisions.append(Decision(predictor.name, _NON_NORMAL, answer, _BIAS_TEST, bias, tolerance))
    parameters = replace(estimation.parameters, stated_distributions=distributions)
    return replace(estimation, parameters=parameters, decisions=tuple(decisions))


def _rows_of_readings(readings: Readings, outcome: Outcome, weights: Array) -> tuple[Rows, Outcome]:
    """Build the table that holds each reading once, where it was taken, with its outcome."""
    y = readings.outcome_of_readings(outcome.whole)
    if readings.copies:
        outcome = outcome.pooled(weights, readings.per_reading)
        weights = weights * readings.per_reading(is_source)
        weights = weights / weights.sum()
    rows = Rows.of(readings.without_copies(), y, weights).with_external_samples()
    return rows, outcome


def _with_substudies(
    stated: Estimation, readings: Readings, outcome: Outcome, weights: Array, use: ErrorUse
) -> Estimation:
    rows, pooled = _rows_of_readings(readings, outcome, weights)
    substudies = Substudies.of(rows, stated.parameters, pooled, use)
    stack, errors = substudies.fit(heteroscedastic=set())
    # A sample that carries over a calibration may have been chosen by its readings, and its errors
    # then look curved, skewed and heteroscedastic.
    errors = {j: e for j, e in errors.items() if rows.layout.studied[j].transport != "calibration"}
    decisions: list[Decision] = []
    if use.bias_tolerance is not None:
        # Every departure is judged against this first fit, which has none.
        sensitivity = partial(
            BiasSensitivity.of, readings, stack.parameters, outcome=outcome, weights=weights
        )
        tests = _DepartureTests(cache(sensitivity), use.bias_tolerance, decisions)
        # A single reference's error cannot be told from the reading's.
        untestable = (*substudies.by_reading, *stack.parameters.single_reference)
        testable = [j for j in errors if j not in untestable]
        heteroscedastic = {j for j in testable if tests.is_heteroscedastic(stack, j, errors[j])}
        if heteroscedastic:
            stack, refitted = substudies.fit(heteroscedastic)
            errors = {j: refitted[j] for j in errors}
        for j in testable:
            tests.fit_distribution(stack, j, errors[j])
    # Completed readings add no information to those that were seen.
    shares = {j: uncensored_share(rows, j) for j in rows.layout.studied}
    estimated = [
        replace(each, influence=each.influence / shares.get(each.entry.variable, 1) ** 0.5)
        for each in stack.estimated
    ]
    return Estimation(
        stack.parameters,
        _join_influences([stated.estimated, estimated], len(readings)),
        errors,
        substudies.by_reading,
        stack.notes,
        decisions=(*stack.decisions, *decisions),
        has_precaution=stack.has_precaution,
    )


@dataclass(frozen=True)
class _DepartureTests:
    """Tests of constant variance and of normality. Each records the criterion that decided it."""

    sensitivity: Callable[[int], BiasSensitivity]
    tolerance: float
    decisions: list[Decision]

    def is_heteroscedastic(self, stack: Stack, j: int, errors: ObservedErrors) -> bool:
        layout = stack.rows.layout
        is_correlated = np.count_nonzero(stack.parameters.correlations[layout.columns(j)[0]]) > 1
        # Only a true value can be regressed on, and an error curve serves one variable alone. The
        # check `growing` examines the other cases.
        if errors.paired or is_correlated or not len(layout.columns(j, Role.TRUE)):
            return False
        slope, z = errors.heteroscedasticity(stack.parameters)
        test = "z-score"
        # A method that must refuse such an error has twice the tolerance, and needs more evidence.
        evidence = Evidence(abs(z), HETEROSCEDASTIC_Z_PER_BIAS * self.tolerance)
        if evidence.margin > 0:
            test = _BIAS_TEST
            evidence = Evidence(
                shape.heteroscedastic_bias(self.sensitivity(j), slope), self.tolerance
            )
        question = "Is the error variance modelled as depending on the true value?"
        answer = "Yes" if evidence.margin > 0 else "No"
        self.decisions.append(Decision(layout.noisy[j].name, question, answer, test, *evidence))
        return evidence.margin > 0

    def fit_distribution(self, stack: Stack, j: int, errors: ObservedErrors) -> None:
        """Add a normal mixture for an error to the stack, if one normal will not do."""
        layout = stack.rows.layout
        skewness, kurtosis, z = errors.cumulants(stack.parameters)
        test = "z-score of skewness or kurtosis"
        if_modelled, if_refused = NON_NORMAL_ERROR_Z
        evidence = Evidence(z, if_modelled if self.tolerance < MATERIAL_BIAS else if_refused)
        if evidence.margin > 0:
            test = _BIAS_TEST
            bias = shape.non_normal_bias(self.sensitivity(j), skewness, kurtosis)
            evidence = Evidence(bias, self.tolerance)
        if evidence.margin > 0:
            test = "gain in log-likelihood from a second component"
            # The mean of many replicates has a mixture with many more components, at a cost.
            many_replicates = stack.rows.count(layout.columns(j, Role.UNBIASED)).max() > 2
            max_components = shape.MAX_ERROR_COMPONENTS - int(many_replicates)
            evidence = shape.fit_error_distribution(stack, j, errors, max_components)
        answer = "No"
        if j in stack.parameters.mixture_forms:
            answer = f"Yes, as a mixture of {stack.parameters.mixture_forms[j][0]} normals"
        self.decisions.append(Decision(layout.noisy[j].name, _NON_NORMAL, answer, test, *evidence))


def with_matrices(
    estimation: Estimation, readings: Readings, outcome: Outcome, sampling: Sampling, use: ErrorUse
) -> Estimation:
    """Add the misclassification matrices to an estimate of the error model."""
    if not (readings.spec.misclassified and readings.pairs):
        return estimation
    refuse_too_many(readings.spec)
    fitted = FittedMatrices.of(readings, outcome, sampling, use.allows_differential(outcome))
    logits = np.array(fitted.logits)
    return replace(
        estimation,
        parameters=replace(estimation.parameters, matrices=tuple(fitted.matrices), logits=logits),
        estimated=_join_influences([estimation.estimated, *fitted.estimated], len(readings)),
        categories=fitted,
        decisions=(*estimation.decisions, *fitted.decisions),
        has_precaution=estimation.has_precaution or fitted.has_precaution,
    )


def _join_influences(groups: list[list[Estimated]], n_rows: int) -> list[Estimated]:
    """Put on common units the influences of groups of parameters that were estimated separately.

    The groups share X's rows. Their other units, such as published figures, the rows of external
    samples and priors, are independent from group to group.
    """
    groups = [group for group in groups if group]
    # The block-diagonal matrix of no groups has one empty row, so the lengths may differ.
    blocks = ([estimate.influence[n_rows:] for estimate in group] for group in groups)
    return [
        replace(estimate, influence=np.append(estimate.influence[:n_rows], external))
        for estimate, external in zip(chain(*groups), linalg.block_diag(*blocks), strict=False)
    ]
