"""Estimate every part of the error model, in order, each given those before it."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import combinations, pairwise

import numpy as np

from .._model.error_law import ErrorLaw
from .._model.family import Outcome
from .._numerics.batched import Array
from .categories.candidates import refuse_too_many
from .categories.estimation import Matrices
from .error_models import KnownReliability, Role
from .error_parameters import Entry, ErrorParameters, Estimated
from .measurement import differs_by_row, measure
from .readings import Readings
from .sampling import Sampling
from .stakes import Stakes
from .substudies import lines, scatter, shape
from .substudies.rows import Rows
from .substudies.selection import how_chosen, raked, refit_by_likelihood
from .substudies.stack import Members, Stack

#: Their errors may be correlated, so the work grows as the fourth power of this.
MAX_SUBSTUDIES = 20
#: Growth is believed from a z-score of this many times the bias that is worth modelling.
_GROWS = 9.0
#: The ``worth`` at which no shape or growth of an error is modelled, though its variance is.
SHAPELESS = 1e100


@dataclass(frozen=True)
class Estimation:
    parameters: ErrorParameters
    estimated: list[Estimated]
    #: By noisy variable, for those with a sub-study.
    errors: dict[int, shape.Errors] = field(default_factory=dict)
    #: The noisy variables whose sub-studies were chosen by the reading.
    by_reading: tuple[int, ...] = ()
    #: For the summary, each with its noisy variable.
    notes: list[tuple[int, str]] = field(default_factory=list)
    categories: Matrices | None = None


def stated_error(readings: Readings, weights: Array) -> Estimation:
    """All that needs no sub-study. ``weights`` sum to one."""
    statement, size, estimated = readings.statement, len(readings.noisy), []
    stated, (centres, scales) = (
        np.diag([s.error.variance for s in statement.noisy]),
        np.zeros((2, size)),
    )
    for j, (source, columns) in enumerate(readings.noisy):
        error, own = source.error, weights * np.isfinite(columns[0])
        if error.has_substudy:
            continue
        if not own.any():
            raise ValueError(f"Column {source.name!r} holds only NaN. Drop it.")
        own, values = own / own.sum(), np.nan_to_num(columns[0]) - error.mean
        centres[j] = own @ values
        scales[j] = np.sqrt(own @ (squares := (values - centres[j]) ** 2)) or 1.0
        if isinstance(error, KnownReliability):
            stated[j, j] = (1 - error.statement.value) * (own @ squares)
            # A published figure is one more independent unit.
            published = np.eye(size)[j] * error.statement.se * (own @ squares)
            influence = own * ((1 - error.statement.value) * squares - stated[j, j])
            entry = Entry("error variance", j, "stated", (j, j), scales[j] ** 2)
            estimated.append(Estimated(entry, np.flatnonzero(own), np.append(influence, published)))
    stated = stated if statement.covariance is None else statement.covariance
    return Estimation(ErrorParameters(stated.reshape(size, size), centres, scales), estimated)


def estimate_error(
    readings: Readings, outcome: Outcome, weights: Array, worth: float
) -> Estimation:
    """An error's growth and its law are modelled if they could move a slope by ``worth`` SEs.

    If that is infinite, the error does not follow y either.
    """
    found, statement, y = stated_error(readings, weights), readings.statement, outcome.y
    if (count := sum(source.error.has_substudy for source in statement.noisy)) > MAX_SUBSTUDIES:
        raise ValueError(
            f"{count} noisy columns have a sub-study; the limit is {MAX_SUBSTUDIES}. Select fewer, "
            "state the others' variances or, with validated rows, use TwoPhaseClassifier."
        )
    if differs_by_row(readings) and count:
        found = _with_substudies(found, readings, outcome, weights, worth)
    laws = dict[int, ErrorLaw]()
    for j, source in enumerate(statement.noisy):
        if law := source.error.law:
            stakes = Stakes.of(
                statement, measure(readings, found.parameters, y), j, outcome, weights
            )
            laws |= {j: law} if shape.shape_bias(stakes, *law.cumulants) > worth else {}
    return replace(found, parameters=replace(found.parameters, stated_laws=laws))


def with_matrices(
    found: Estimation, readings: Readings, y: Array, sampling: Sampling
) -> Estimation:
    """Add the misclassification. Each part's units outside the sample are its own."""
    if not (readings.statement.misclassified and readings.pairs):
        return found
    refuse_too_many(readings.statement)
    matrices, count = Matrices.of(readings, y, sampling), len(readings)
    parts = [part for part in (found.estimated, *matrices.estimated) if part]
    edges, estimated = np.cumsum([0, *(len(part[0].influence) - count for part in parts)]), []
    for part, (start, stop) in zip(parts, pairwise(edges), strict=True):
        for each in part:
            outside = np.pad(each.influence[count:], (start, edges[-1] - stop))
            estimated.append(replace(each, influence=np.append(each.influence[:count], outside)))
    logits = np.array(matrices.logits)
    parameters = replace(found.parameters, matrices=tuple(matrices.matrices), logits=logits)
    return replace(found, parameters=parameters, estimated=estimated, categories=matrices)


def _with_substudies(
    stated: Estimation, readings: Readings, outcome: Outcome, weights: Array, worth: float
) -> Estimation:
    statement, correct, y = readings.statement, worth < np.inf, outcome.y
    rows = Rows.of(readings, y, weights).with_outside()
    pooled = worth == SHAPELESS and not statement.crosses_noisy
    by_outcome = correct and bool(y.min() < y.max())
    found = partial(
        _from_substudies,
        rows,
        _start(rows, stated.parameters),
        outcome.time_at_risk(weights),
        by_outcome,
        pooled,
    )
    stack, errors, by_reading = found(set())

    @cache
    def stakes(j: int) -> Stakes:
        return Stakes.of(statement, measure(readings, stack.parameters, y), j, outcome, weights)

    # Beside noisy references, a reading's own errors are not seen.
    seen = {j: e for j, e in errors.items() if e.paired or len(rows.layout.columns(j, Role.TRUE))}
    modelled = {j: each for j, each in seen.items() if correct and j not in by_reading}
    growing = set()
    for j, each in modelled.items():
        slope, z = each.growth(stack.parameters)
        alone = np.count_nonzero(stack.parameters.correlations[rows.layout.columns(j)[0]]) == 1
        if alone and not each.paired and abs(z) > _GROWS * worth:
            growing |= {j} if shape.growth_bias(stakes(j), slope) > worth else set()
    if growing:
        stack, errors, _ = found(growing)
    for j in modelled:
        skew, kurtosis = errors[j].cumulants(stack.parameters)
        count = int(
            np.isfinite(rows.values[rows.layout.columns(j, Role.UNBIASED)]).sum(axis=0).max()
        )
        if kurtosis and shape.shape_bias(stakes(j), skew, kurtosis) > worth:
            shape.fit_law(stack, j, errors[j], shape.MOST_COMPONENTS - (count > 2))
    # The units outside the sample are the published figures, and then the other samples' rows.
    own, size = len(readings), len(statement.noisy)
    estimated = [
        *(
            replace(e, influence=np.pad(e.influence, (0, len(rows) - own)))
            for e in stated.estimated
        ),
        *(
            replace(e, influence=np.insert(e.influence, own, np.zeros(size)))
            for e in stack.estimated
        ),
    ]
    return Estimation(stack.parameters, estimated, errors, by_reading, stack.notes)


def _start(rows: Rows, stated: ErrorParameters) -> ErrorParameters:
    layout, used = rows.layout, rows.weights > 0
    centres, scales = stated.centres.copy(), stated.scales.copy()
    for j in layout.studied:
        values = rows.values[layout.anchors(j)][:, used]
        if (values := values[np.isfinite(values)]).size:
            centres[j], scales[j] = values.mean(), values.std() or 1.0
    main = used & rows.own
    standards = np.transpose(
        [(each[main].mean(), each[main].std() or 1.0) for each in rows.covariates]
    )
    standards[:, 0], groups = (0, 1), rows.groups()
    count, size, biased = len(layout.roles), len(centres), layout.roles == Role.BIASED
    shifts = np.zeros((count, len(rows.covariates)))
    shifts[:, 0] = centres[layout.variables]
    repeated = [
        np.isfinite(rows.values[layout.anchors(j)][:, used]).sum(axis=0).max() > 1
        for j in range(size)
    ]
    lone = [j for j in layout.studied if len(layout.columns(j, Role.BIASED)) and not repeated[j]]
    return replace(
        stated,
        centres=centres,
        scales=scales,
        standards=standards,
        shifts=shifts,
        loadings=np.eye(size)[layout.variables] * ~biased[:, None],
        groups=groups,
        log_variances=np.zeros((count, 1 + len(groups))),
        correlations=np.eye(count),
        used=~(np.isin(layout.variables, lone) & (layout.roles == Role.UNBIASED)),
        lone=tuple(j for j in lone if len(layout.columns(j, Role.UNBIASED))),
        growth=np.zeros(size),
        mixtures=np.zeros((size, 3, shape.MOST_COMPONENTS)),
    )


def _from_substudies(
    rows: Rows,
    start: ErrorParameters,
    time: Array | None,
    follows_y: bool,
    pooled: bool,
    growing: set[int],
) -> tuple[Stack, dict[int, shape.Errors], tuple[int, ...]]:
    """If ``pooled``, the fit is a plane by least squares, which needs only the mean variance."""
    stack, layout, taken = Stack(rows, start), rows.layout, np.isfinite(rows.values)
    chosen = {j: how_chosen(rows, start, j, _again(rows, j), time) for j in layout.studied}
    by_reading = tuple(j for j, selection in chosen.items() if selection.by_reading)
    by_likelihood = {
        j for j, e in layout.studied.items() if j in by_reading or e.transport == "calibration"
    }
    errors, fitted = {}, list[tuple[lines.Line, Members]]()

    def by_outcome(j: int) -> bool:
        # Beside a lone reference, whose error is not taken out, y always seems to add something.
        return follows_y and j not in start.lone

    def groups(j: int) -> list[int]:
        """Those that a variance may differ by. The last is that of the events."""
        return [] if j in by_likelihood else list(range(len(start.groups) - (not by_outcome(j))))

    for j, error in layout.studied.items():
        columns = layout.columns(j, Role.UNBIASED)
        members = stack.members(taken[columns].sum(axis=0) > 1)
        if len(members):
            scatter.fit_replicates(stack, j, members, error.interchangeable, groups(j))
        elif error.interchangeable:
            raise ValueError(
                f"No row has two readings of {layout.noisy[j].name!r}, so its error cannot be "
                "estimated. Add repeated readings, or state the variance or a Reliability."
            )
        if error.interchangeable:
            errors[j] = _paired_errors(stack, j, members)
    for j in layout.studied:
        anchored = taken[layout.anchors(j)].any(axis=0)
        for column in layout.columns(j, Role.BIASED):
            members = stack.members(taken[column] & anchored)
            line, members = lines.choose_line(
                stack, int(column), members, by_outcome(j), j in by_likelihood
            )
            if j not in by_likelihood:
                members = raked(members, chosen[j].moments, rows.weights)
            # One calibration line is then exact. One for each group needs X's spread in each too.
            alike = pooled and members.moments is not None
            lines.fit_line(stack, line, members, [] if alike else groups(j), j in growing)
            fitted.append((line, members))
            stack.notes += [
                (j, note) for note in lines.left_out(line, members.rows, stack.parameters)
            ]
            errors.setdefault(j, _line_errors(stack, line, members))
    for (first, ours), (second, theirs) in combinations(fitted, 2):
        pair = {first.variables[0], second.variables[0]}
        if len(pair) == 1 or not pair & by_likelihood:
            both = np.isin(np.arange(len(rows)), np.intersect1d(ours.positions, theirs.positions))
            members = ours if both.sum() == len(ours) else stack.members(both)
            lines.fit_shared_error(stack, first, second, members)
    stack.parameters = replace(
        stack.parameters, correlations=scatter.possible(stack.parameters.correlations)
    )
    for j in sorted(by_likelihood):
        refit_by_likelihood(stack, j, layout.studied[j].transport == "calibration")
    scatter.fit_occasions(stack)
    stack.parameters = replace(
        stack.parameters, correlations=scatter.possible(stack.parameters.correlations)
    )
    return stack, errors, by_reading


def _again(rows: Rows, variable: int) -> Array:
    """A mask of the rows that are in a variable's sub-study."""
    counts = np.isfinite(rows.values[rows.layout.anchors(variable)]).sum(axis=0)
    return counts > rows.layout.studied[variable].interchangeable


def _paired_errors(stack: Stack, variable: int, members: Members) -> shape.Errors:
    rows, parameters = members.rows, stack.parameters
    means = scatter.pair_errors(rows, parameters, variable)[1]
    step = resolution(rows.values[rows.layout.columns(variable)])
    sd = np.sqrt(rows.variances(parameters, rows.layout.columns(variable)[:1]).mean())
    return shape.Errors(
        members,
        lambda each: scatter.pair_errors(rows, each, variable)[0],
        True,
        means / (means.std() or 1),
        step / sd,
    )


def _line_errors(stack: Stack, line: lines.Line, members: Members) -> shape.Errors:
    rows, parameters, variable = members.rows, stack.parameters, line.variables[0]
    true, column = rows.anchor(parameters, variable)[0], np.array([line.column])

    def standardised(each: ErrorParameters) -> Array:
        variances = rows.variances(each, column)[0] * each.grown(
            variable, true + each.centres[variable]
        )
        return line.residuals(rows, each) / np.sqrt(variances)

    step = resolution(rows.values[column]) / np.sqrt(rows.variances(parameters, column).mean())
    return shape.Errors(members, standardised, False, true / parameters.scales[variable], step)


def resolution(values: Array) -> float:
    """The usual step between distinct values, if rounding has made most of them repeat."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if not 1 < len(distinct) < counts.sum() / 3:
        return 0.0
    common = distinct[counts >= np.sort(counts)[-2] / 4]
    return float(np.median(np.diff(common)))
