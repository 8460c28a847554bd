"""Estimate the error model, with whatever growth and shape are worth modelling."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

import numpy as np
from scipy import linalg

from .._decision import Decision
from .._input.error_specs import KnownReliability, Role
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.error_distribution import ErrorDistribution
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .._refusal import Refusal
from .._thresholds import HETEROSCEDASTIC_Z_PER_BIAS, NON_NORMAL_ERROR_Z
from .bias_sensitivity import BiasSensitivity
from .measurement import differs_by_row, measure
from .misclassification.estimation import FittedMatrices
from .misclassification.true_levels import refuse_too_many
from .parameters import Entry, ErrorParameters, Estimated
from .substudies import error_shape as shape
from .substudies.fitting import fit_substudies, starting_parameters
from .substudies.rows import Rows

#: Their errors may be correlated, so the work grows as the fourth power of this.
MAX_SUBSTUDIES = 20


@dataclass(frozen=True)
class ErrorUse:
    """How much of the error model a method uses."""

    corrects: bool
    #: Heteroscedastic or non-normal error is modelled if ignoring it could bias a slope by this
    #: many standard errors. None means that neither is ever modelled.
    bias_tolerance: float | None = None


#: For a naive or a two-phase fit.
ERROR_IGNORED = ErrorUse(corrects=False)
#: For least squares that is linear in the noisy variables, which needs only the error's variance.
VARIANCE_ONLY = ErrorUse(corrects=True)


@dataclass(frozen=True)
class Estimation:
    parameters: ErrorParameters
    estimated: list[Estimated]
    #: By noisy variable, for those with a sub-study.
    errors: dict[int, shape.ObservedErrors] = field(default_factory=dict)
    #: The noisy variables whose sub-studies were chosen by the reading.
    by_reading: tuple[int, ...] = ()
    #: For the summary, each with its noisy variable.
    notes: list[tuple[int, str]] = field(default_factory=list)
    categories: FittedMatrices | None = None
    decisions: tuple[Decision, ...] = ()


def stated_error(readings: Readings, weights: Array) -> Estimation:
    """All that needs no sub-study. ``weights`` sum to one."""
    spec, size, estimated = readings.spec, len(readings.noisy), []
    stated, (centres, scales) = (
        np.diag([s.error.variance for s in spec.noisy]),
        np.zeros((2, size)),
    )
    for j, (predictor, columns) in enumerate(readings.noisy):
        error, own = predictor.error, weights * np.isfinite(columns[0])
        if error.has_substudy:
            continue
        if not own.any():
            raise ValueError(f"Column {predictor.name!r} holds only NaN. Drop it.")
        own, values = own / own.sum(), np.nan_to_num(columns[0]) - error.mean
        centres[j] = own @ values
        scales[j] = np.sqrt(own @ (squares := (values - centres[j]) ** 2)) or 1.0
        if isinstance(error, KnownReliability):
            stated[j, j] = (1 - error.reliability.value) * (own @ squares)
            # A published figure is one more independent unit.
            published = np.eye(size)[j] * error.reliability.se * (own @ squares)
            influence = own * ((1 - error.reliability.value) * squares - stated[j, j])
            entry = Entry("error variance", j, "stated", (j, j), scales[j] ** 2)
            estimated.append(Estimated(entry, np.flatnonzero(own), np.append(influence, published)))
    stated = stated if spec.covariance is None else spec.covariance
    return Estimation(ErrorParameters(stated.reshape(size, size), centres, scales), estimated)


def estimate_error(
    readings: Readings, outcome: Outcome, weights: Array, use: ErrorUse
) -> Estimation:
    """An error's growth and its law are modelled if they could move a slope by "
    "``bias_tolerance`` SEs.

    If that is infinite, the error does not follow y either.
    """
    found, spec, y = stated_error(readings, weights), readings.spec, outcome.y
    if (count := sum(predictor.error.has_substudy for predictor in spec.noisy)) > MAX_SUBSTUDIES:
        raise Refusal(
            f"{count} noisy columns have a sub-study; the limit is {MAX_SUBSTUDIES}.",
            "Select fewer, state the others' variances or, with validated rows, use {TwoPhase}.",
        )
    if differs_by_row(readings) and count:
        found = _with_substudies(found, readings, outcome, weights, use)
    distributions = dict[int, ErrorDistribution]()
    for j, predictor in enumerate(spec.noisy):
        if (law := predictor.error.mixture) and use.bias_tolerance is not None:
            bias_sensitivity = BiasSensitivity.of(
                spec, measure(readings, found.parameters, y), j, outcome, weights
            )
            distributions |= (
                {j: law}
                if shape.non_normal_bias(bias_sensitivity, *law.cumulants) > use.bias_tolerance
                else {}
            )
    return replace(found, parameters=replace(found.parameters, stated_distributions=distributions))


def with_matrices(
    found: Estimation, readings: Readings, y: Array, sampling: Sampling
) -> Estimation:
    """Add the misclassification matrices to an estimate of the error model."""
    if not (readings.spec.misclassified and readings.pairs):
        return found
    refuse_too_many(readings.spec)
    fitted = FittedMatrices.of(readings, y, sampling)
    logits = np.array(fitted.logits)
    return replace(
        found,
        parameters=replace(found.parameters, matrices=tuple(fitted.matrices), logits=logits),
        estimated=_join_influences([found.estimated, *fitted.estimated], len(readings)),
        categories=fitted,
        decisions=(*found.decisions, *fitted.decisions),
    )


def _join_influences(groups: list[list[Estimated]], n_rows: int) -> list[Estimated]:
    """Put on common units the influences of groups of parameters that were estimated separately.

    The groups share X's rows. Their other units, such as published figures, the rows of external
    samples and priors, are independent from group to group.
    """
    groups = [group for group in groups if group]
    blocks = ([estimate.influence[n_rows:] for estimate in group] for group in groups)
    return [
        replace(estimate, influence=np.append(estimate.influence[:n_rows], external))
        for estimate, external in zip(chain(*groups), linalg.block_diag(*blocks), strict=False)
    ]


def _with_substudies(
    stated: Estimation, readings: Readings, outcome: Outcome, weights: Array, use: ErrorUse
) -> Estimation:
    spec, correct, y = readings.spec, use.corrects, outcome.y
    bias_tolerance = use.bias_tolerance or np.inf
    rows = Rows.of(readings, y, weights).with_external_samples()
    by_outcome = correct and bool(y.min() < y.max())
    found = partial(
        fit_substudies,
        rows,
        starting_parameters(rows, stated.parameters),
        outcome.time_at_risk(weights),
        by_outcome,
        use == VARIANCE_ONLY,
    )
    stack, errors, by_reading = found(set())

    @cache
    def bias_sensitivity(j: int) -> BiasSensitivity:
        return BiasSensitivity.of(spec, measure(readings, stack.parameters, y), j, outcome, weights)

    # Beside noisy references, a reading's own errors are not seen.
    seen = {j: e for j, e in errors.items() if e.paired or len(rows.layout.columns(j, Role.TRUE))}
    modelled = {j: each for j, each in seen.items() if correct and j not in by_reading}
    growing = set()
    for j, each in modelled.items():
        slope, z = each.heteroscedasticity(stack.parameters)
        alone = np.count_nonzero(stack.parameters.correlations[rows.layout.columns(j)[0]]) == 1
        if alone and not each.paired and abs(z) > HETEROSCEDASTIC_Z_PER_BIAS * bias_tolerance:
            growing |= (
                {j}
                if shape.heteroscedastic_bias(bias_sensitivity(j), slope) > bias_tolerance
                else set()
            )
    if growing:
        stack, errors, _ = found(growing)
    for j in modelled:
        skew, kurtosis, z = errors[j].cumulants(stack.parameters)
        count = int(
            np.isfinite(rows.values[rows.layout.columns(j, Role.UNBIASED)]).sum(axis=0).max()
        )
        if (
            z >= NON_NORMAL_ERROR_Z
            and shape.non_normal_bias(bias_sensitivity(j), skew, kurtosis) > bias_tolerance
        ):
            shape.fit_error_distribution(
                stack, j, errors[j], shape.MAX_ERROR_COMPONENTS - (count > 2)
            )
    estimated = _join_influences([stated.estimated, stack.estimated], len(readings))
    return Estimation(stack.parameters, estimated, errors, by_reading, stack.notes)
