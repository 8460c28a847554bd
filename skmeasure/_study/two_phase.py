"""Prepare a two-phase study for the raked (AIPW) estimator of ``_methods/two_phase.py``.

The first phase is all the rows, as recorded. The second is the validated rows, with their true
values, each weighted by the reciprocal of its probability of validation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from .._decision import Decision
from .._error_model.error_use import ERROR_IGNORED
from .._error_model.imputation import ImputationModel
from .._error_model.measurement import Measurements, measure
from .._error_model.recorded import AUXILIARY, Recorded
from .._error_model.validation_propensity import ValidationPropensity, stratum_terms
from .._input.copies import copy_decisions, with_copies
from .._input.model_spec import OUTCOME
from .._input.outcome import checked_outcome
from .._input.readings import Readings
from .._input.sampling import Sampling
from .._model.copies import Copies, is_source, pooled
from .._model.family import Family
from .._model.first_phase import FirstPhase, Rescaling
from .._model.outcome import Outcome
from .._model.problem import Problem
from .._numerics.batched import Array
from .._refusal import Refusal
from .._text import listing, refuse_rows
from .._thresholds import (
    MIN_VALIDATED_ROWS,
    POSITIVITY_RATIO,
    POSITIVITY_SHARE,
    STATED_PROBABILITY_Z,
)
from .study import Study, on_one_scale, prepare


@dataclass(frozen=True, kw_only=True)
class TwoPhaseStudy(Study):
    """A study whose ``problem`` and ``sampling`` are those of the validated rows' true values."""

    first_phase: FirstPhase
    first_phase_sampling: Sampling
    #: All the rows, as they were recorded.
    naive_problem: Problem
    #: The distribution of the true values given what a new row records, which excludes y.
    imputation: ImputationModel
    #: For the summary: how many rows were validated, and with what probabilities.
    validation_summary: str

    @property
    def full_sampling(self) -> Sampling:
        return self.first_phase_sampling

    @property
    def full_problem(self) -> Problem:
        return self.naive_problem


@dataclass(frozen=True)
class ValidationDesign:
    """Which of the rows with a positive weight were validated, and with what probabilities."""

    #: Their positions in the user's table. The next three have an entry for each.
    rows: Array
    recorded: Recorded
    validated: Array
    probabilities: Array
    #: Shape (regressors, rows): the design of their model, to whose totals the fit is raked.
    propensity_design: Array
    #: For the summary, how the probabilities were obtained. It is empty if all rows are validated.
    origin: str = ""
    decisions: tuple[Decision, ...] = ()
    #: Where several rows are validated together: what they are, and the design of those wholes.
    unit: str = "rows"
    of_units: "ValidationDesign | None" = None

    @classmethod
    def of(cls, readings: Readings, y: Array, sampling: Sampling) -> "ValidationDesign":
        """Model the choice of the subjects, of the visits, or else of the rows."""
        validated = np.all([np.isfinite(true) for _, true in readings.pairs.values()], axis=0)
        recorded = Recorded.of(readings, y)
        unit, sources = _validated_together(readings, validated, sampling)
        if sources is None:
            return cls._of_rows(readings, recorded, validated, y, sampling)
        # Each is represented by its first row, with the outcome of them all.
        outcomes = pooled(y, sources)
        first_rows = sampling.among(is_source(sources))
        units = cls._of_rows(
            readings, Recorded.of(readings, outcomes), validated, outcomes, first_rows
        )
        rows = np.flatnonzero(sampling.weights)
        _refuse_unvalidated_groups(readings, recorded[rows], validated[rows])
        places = np.searchsorted(units.rows, sources[rows])
        return replace(
            units,
            rows=rows,
            recorded=recorded[rows],
            validated=validated[rows],
            probabilities=units.probabilities[places],
            propensity_design=units.propensity_design[:, places],
            unit=unit,
            of_units=units,
        )

    @classmethod
    def _of_rows(
        cls, readings: Readings, recorded: Recorded, validated: Array, y: Array, sampling: Sampling
    ) -> "ValidationDesign":
        rows = np.flatnonzero(sampling.weights)
        recorded = recorded[rows]
        validated = validated[rows]
        weights = sampling.weights[rows]
        _refuse_unvalidated_groups(readings, recorded, validated)
        if sampling.clusters is not None and not np.ptp(sampling.clusters[rows[validated]]):
            raise Refusal(
                "All the validated rows are in one cluster, which leaves a two-phase fit no "
                "standard errors.",
                "Validate rows in other clusters.",
            )
        if readings.probability is not None:
            probabilities = _stated_probabilities(readings, sampling, rows, validated, y[rows])
            strata = stratum_terms(recorded, validated, recorded.factors(weights), readings.pairs)
            return cls(
                rows, recorded, validated, probabilities, recorded.design(strata), "as stated"
            )
        if validated.all():
            return cls(rows, recorded, validated, np.ones(len(rows)), recorded.design([]))
        model = ValidationPropensity.of(recorded, validated, sampling[rows], readings.pairs)
        probabilities = model.probabilities(recorded)
        names = [recorded.name(regressor) for regressor in model.regressors[1:]]
        excluded = probabilities < POSITIVITY_RATIO * probabilities[validated].min()
        if weights @ excluded > POSITIVITY_SHARE:
            raise Refusal(
                f"Nothing was validated in a group of {excluded.sum():,} rows (the first is row "
                f"{rows[excluded.argmax()]}, counting from 0), as the choice depended on "
                f"{listing(names)}. A two-phase fit needs a positive probability of validation in "
                "every row.",
                "Validate some of those.",
            )
        origin = f"estimated from {listing(names, 20)}"
        override = "put the known probabilities in a column 'p', and pass probability='p'"
        decision = model.decision(recorded, "validation sample", override)
        design = recorded.design(model.regressors)
        return cls(rows, recorded, validated, probabilities, design, origin, (decision,))

    def weighted(self, sampling: Sampling) -> Sampling:
        """Return the second phase's design, in which only the validated rows have weight."""
        weights = np.zeros(len(sampling.weights))
        weights[self.rows] = sampling.weights[self.rows] * self.validated / self.probabilities
        return replace(sampling, weights=weights / weights.sum())

    def summary(self, n_true_events: int | None) -> str:
        units = self.of_units or self
        text = f"{units.validated.sum():,} of {len(units.rows):,} {self.unit} are validated"
        text += "." if n_true_events is None else f", with {n_true_events:,} true events."
        if self.origin:
            span = f"{self.probabilities.min():.2g} to {self.probabilities.max():.2g}"
            text += f" The sampling probabilities, {span}, are {self.origin}."
        return text


def _validated_together(
    readings: Readings, validated: Array, sampling: Sampling
) -> tuple[str, Array | None]:
    """Name the largest groups of rows that were validated as wholes, and give their first rows."""
    candidates = {"visits": readings.copies.visits} if readings.copies else {}
    if sampling.subjects is not None:
        _, first_rows, codes = np.unique(sampling.subjects, return_index=True, return_inverse=True)
        firsts = np.where(sampling.weights > 0, first_rows[codes], np.arange(len(codes)))
        candidates = {"subjects": firsts} | candidates
    for unit, sources in candidates.items():
        if (validated == validated[sources]).all() and not is_source(sources).all():
            return unit, sources
    return "rows", None


def _refuse_unvalidated_groups(readings: Readings, recorded: Recorded, validated: Array) -> None:
    if validated.sum() < min(MIN_VALIDATED_ROWS, len(validated)):
        names = [predictor.labels[-1] for predictor in readings.spec.validated_predictors.values()]
        raise Refusal(
            f"{validated.sum()} rows hold a true value in all of {listing(names)}, and a "
            f"two-phase fit needs at least {MIN_VALIDATED_ROWS}.",
            "Validate the columns in the same rows.",
        )
    for j, (column, values) in enumerate(zip(recorded.columns, recorded.values, strict=True)):
        if not recorded.is_binary[j] or column.owner == AUXILIARY:
            continue
        in_validated = values[validated]
        if np.ptp(values) and not np.ptp(in_validated):
            group = values != in_validated[0]
            raise Refusal(
                f"Nothing was validated among the {group.sum():,} rows where {column.name} is "
                f"{values[group][0]:g}. A two-phase fit needs validated rows in every group.",
                "Validate some, or merge the group with another.",
            )


def _stated_probabilities(
    readings: Readings, sampling: Sampling, rows: Array, validated: Array, y: Array
) -> Array:
    """Return these rows' stated probabilities, unless the numbers validated contradict them.

    They are compared in all the rows and on each side of y's mean, but not by covariate.
    """
    assert readings.spec.probability
    name = readings.spec.probability.name
    stated = np.asarray(readings.probability)
    refuse_rows(
        ~((stated > 0) & (stated <= 1 + 1e-9)) & (sampling.weights > 0),
        f"The probability of validation, {name!r}, is not above 0 and at most 1",
        "Give every row its probability, validated or not; a weight is the reciprocal of one. "
        "Where the probability was 0, nothing was validated, and only the likelihood extends to "
        "those rows.",
    )
    probabilities = np.minimum(stated[rows], 1)
    is_high = y > np.mean(y)
    high, low = ("events", "non-events") if y.dtype == bool else ("high outcomes", "low outcomes")
    for label, group in {"rows": np.ones(len(y), bool), high: is_high, low: ~is_high}.items():
        excess = sampling[rows].totals((validated - probabilities) * group)
        variance = (probabilities * (1 - probabilities)) @ group
        # Take the larger of the binomial and the cluster-robust variance.
        if sampling.clusters is not None:
            variance = max(variance, excess @ excess)
        # Adding 1 guards the normal approximation where the probabilities are near 0 or 1.
        if excess.sum() ** 2 > STATED_PROBABILITY_Z**2 * (variance + 1):
            raise ValueError(
                f"The probabilities in {name!r} would have validated about "
                f"{probabilities @ group:,.0f} {label}, but {(validated & group).sum():,} are. "
                "Correct them, or leave out probability to have them estimated."
            )
    return probabilities


def in_outcome_units(readings: Readings, family: Family) -> Readings:
    """Standardise any true outcomes as y is."""
    if OUTCOME not in readings.pairs:
        return readings
    standardised = (readings.pairs[OUTCOME] - family.centre) / family.scale
    return replace(readings, pairs=readings.pairs | {OUTCOME: standardised})


def true_outcome(readings: Readings, y: Array) -> Array:
    """Return the true outcome where it is known, and elsewhere the recorded one."""
    if OUTCOME not in readings.pairs:
        return y
    _, true = readings.pairs[OUTCOME]
    return np.where(np.isnan(true), y, true).astype(y.dtype)


def prepare_phases(
    readings: Readings, outcome: Outcome, sampling: Sampling, family: Family, alpha: float
) -> Study:
    """Return a two-phase study or, if no column has true values beside it, an ordinary one."""
    if not readings.pairs:
        return prepare(readings, outcome, sampling, family, alpha, ERROR_IGNORED)
    readings = in_outcome_units(with_copies(readings, outcome, sampling), family)
    # If y was recorded as a probability of the event, that says more than its class does.
    surrogate = outcome.y if outcome.probabilities is None else outcome.probabilities
    design = ValidationDesign.of(readings, surrogate, sampling)
    second = _second_phase(readings, outcome, design.weighted(sampling), family, alpha)

    weights = second.sampling.weights
    measured = measure(readings, second.builder.parameters)
    rescaling = _rescaling(second, measured.values[:, weights > 0])
    measured = replace(measured, values=rescaling(measured.values))
    naive = second.builder.problem(measured, outcome, sampling.weights)
    naive = replace(naive, penalty=second.problem.penalty)
    # New rows have no outcome. Without it, only the weights make the validated rows like the rest.
    rows = design.rows[design.validated]
    imputation = ImputationModel.of(
        readings, Recorded.of(readings, None)[rows], rows, weights[rows]
    )
    n_true_events = None
    if outcome.classes is not None:
        _, events = second.problem.groups
        n_true_events = len(events)
    first = _first_phase(second, readings, naive, design, measured, rescaling, outcome.y, sampling)
    inherited = {field.name: getattr(second, field.name) for field in fields(Study)}
    inherited.update(
        readings=readings,
        naive_problem=naive,
        decisions=(*second.decisions, *design.decisions, *copy_decisions(readings, sampling)),
    )
    return TwoPhaseStudy(
        **inherited,
        first_phase=first,
        first_phase_sampling=sampling,
        imputation=imputation,
        validation_summary=design.summary(n_true_events),
    )


def _second_phase(
    readings: Readings, outcome: Outcome, sampling: Sampling, family: Family, alpha: float
) -> Study:
    """Prepare the true values of the rows that have weight, as a study without error."""
    y = true_outcome(readings, outcome.y)
    checked_outcome(y, family, sampling.weights)
    true = readings.as_validated()
    # A row without weight must still hold values that the curves can take, so it copies a row's.
    donors = np.where(sampling.weights > 0, np.arange(len(y)), sampling.weights.argmax())
    columns = tuple(values[:, donors] for values in true.columns)
    true = replace(true, columns=columns, pairs={}, copies=None)
    if readings.copies or sampling.subjects is not None:
        true = replace(true, copies=_validated_copies(readings, sampling))
    return prepare(true, replace(outcome, y=y), sampling, family, alpha, ERROR_IGNORED)


def _validated_copies(readings: Readings, second_phase: Sampling) -> Copies:
    """Keep the visits whose first rows have weight in the second phase. Other rows stand alone."""
    alone = np.arange(len(readings))
    visits = readings.copies.visits if readings.copies else alone
    has_weight = second_phase.weights > 0
    kept = np.where(has_weight & has_weight[visits], visits, alone)
    return Copies(np.tile(alone, (len(readings.noisy), 1)), {}, kept)


def _first_phase(
    second: Study,
    readings: Readings,
    naive: Problem,
    design: ValidationDesign,
    measured: Measurements,
    rescaling: Rescaling,
    recorded_y: Array,
    sampling: Sampling,
) -> FirstPhase:
    """Impute every row's true values from all that it recorded, the outcome included."""
    builder = second.builder
    rows = design.rows
    weights = sampling.weights[rows]
    validated = design.validated
    training = design.recorded[validated]
    # Validation is at random given what was recorded, y included, so this fit needs no 1 / π.
    model = ImputationModel.of(readings, training, rows[validated], weights[validated])
    leverage = np.zeros(len(rows))
    leverage[validated] = model.leverage(training, weights[validated])
    outcome_means = model.outcome_means(design.recorded)

    def imputed_designs() -> Iterator[tuple[Array, Array]]:
        for node_weights, values in model.quadrature(design.recorded, measured.values[:, rows]):
            yield node_weights, builder.terms.design(builder.terms.standardised(values))

    def prediction_problem() -> Problem:
        # A row with an imputed binary outcome is split between the classes, by its probability.
        outcomes = np.where(validated, second.outcome.y[rows], outcome_means)
        groups = builder.family.soft_groups(outcomes)
        blocks = (builder.block(measured, rows, weights * share, y) for y, share in groups)
        return naive.with_groups(block[block.weights > 0] for block in blocks)

    is_misclassified = OUTCOME in readings.pairs and second.outcome.classes is not None
    classes = [False, True] if is_misclassified else []
    standardised_offset: Array | float = 0.0
    if measured.offset is not None:
        standardised_offset = measured.offset[rows] / builder.family.scale
    return FirstPhase(
        rows=rows,
        weights=weights,
        clusters=sampling[rows].clusters,
        validated=validated,
        probabilities=design.probabilities,
        propensity_design=design.propensity_design,
        imputed_designs=imputed_designs,
        offset=standardised_offset,
        outcome_means=outcome_means,
        recorded_classes=np.equal.outer(classes, recorded_y[rows]),
        imputation_leverage=leverage,
        prediction_problem=prediction_problem,
        rescaling=rescaling,
    )


def _rescaling(study: Study, recorded: Array) -> Rescaling:
    """Map linearly onto the true values' scale each reading whose variable has a curve.

    The map is by least squares, unless they share a scale.
    ``recorded`` has the shape (variables, validated rows).
    """
    variables = study.variables
    weights = variables.weights
    spec = study.builder.spec
    maps = {}
    for predictor in set(spec.validated_predictors) & set(spec.formula.curves):
        j = spec.variables_of(predictor)[0]
        low, high = variables.ranges[:, j]
        if on_one_scale(recorded[j], variables.centre[j], variables.scale[j]):
            maps[j] = (0.0, 1.0, low, high)
            continue
        mean = weights @ recorded[j]
        centred = recorded[j] - mean
        slope = weights @ (centred * variables.values[j]) / (weights @ centred**2 + 1e-300)
        maps[j] = (variables.centre[j] - slope * mean, slope, low, high)
    return Rescaling(maps)
