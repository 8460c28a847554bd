"""Prepare a two-phase study: the validated rows, each weighted by the rows that it stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from .._error_model.estimation import ERROR_IGNORED
from .._error_model.imputation import ImputationModel
from .._error_model.measurement import measure
from .._error_model.recorded import AUXILIARY, Recorded, Regressor
from .._error_model.validation_propensity import ValidationPropensity, stratum_terms
from .._input.model_spec import OUTCOME
from .._input.outcome import checked_outcome
from .._input.readings import Readings
from .._input.sampling import Sampling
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
    validation_summary: str

    @property
    def full_sampling(self) -> Sampling:
        return self.first_phase_sampling

    @property
    def full_problem(self) -> Problem:
        return self.naive_problem


@dataclass(frozen=True)
class ValidationDesign:
    """Which of the rows with weight were validated, and with what chance."""

    rows: Array
    recorded: Recorded
    validated: Array
    probabilities: Array
    regressors: tuple[Regressor, ...]
    note: str

    @classmethod
    def of(cls, readings: Readings, y: Array, sampling: Sampling) -> "ValidationDesign":
        rows, owners = np.flatnonzero(sampling.weights), list(readings.pairs)
        recorded, own = Recorded.of(readings, y)[rows], sampling[rows]
        validated = np.all([np.isfinite(pair[1, rows]) for pair in readings.pairs.values()], axis=0)
        _refuse_empty_groups(readings, recorded, validated)
        if readings.probability is not None:
            probabilities = _stated(readings, sampling, rows, validated, y[rows])
            regressors = tuple(
                stratum_terms(recorded, validated, recorded.factors(own.weights), owners)
            )
            return cls(
                rows,
                recorded,
                validated,
                probabilities,
                regressors,
                _range(probabilities, "as stated"),
            )
        if validated.all():
            return cls(rows, recorded, validated, np.ones(len(rows)), (), "")
        model = ValidationPropensity.of(recorded, validated, own, owners)
        probabilities, names = (
            model.probabilities(recorded),
            list(map(recorded.name, model.regressors[1:])),
        )
        unseen = probabilities < POSITIVITY_RATIO * probabilities[validated].min()
        if own.weights @ unseen > POSITIVITY_SHARE:
            raise Refusal(
                f"Nothing was validated in a group of {unseen.sum():,} rows (the first is row "
                f"{rows[unseen.argmax()]}, counting from 0), as the choice followed "
                f"{listing(names)}. A two-phase fit needs a chance of validation in every row.",
                "Validate some of those, or use {Likelihood}, whose error model reaches them.",
            )
        note = _range(probabilities, f"estimated from {listing(names, 20)}")
        return cls(rows, recorded, validated, probabilities, model.regressors, note)

    def weighted(self, sampling: Sampling) -> Sampling:
        weights = np.zeros(len(sampling.weights))
        weights[self.rows] = sampling.weights[self.rows] * self.validated / self.probabilities
        return replace(sampling, weights=weights / weights.sum())


def _range(probabilities: Array, origin: str) -> str:
    low, high = probabilities.min(), probabilities.max()
    return f" The sampling probabilities, {low:.2g} to {high:.2g}, are {origin}."


def _refuse_empty_groups(readings: Readings, recorded: Recorded, validated: Array) -> None:
    if validated.sum() < min(MIN_VALIDATED_ROWS, len(validated)):
        names = [predictor.labels[-1] for predictor in readings.spec.validated_predictors.values()]
        raise Refusal(
            f"{validated.sum()} rows hold a true value in all of {listing(names)}, and a "
            f"two-phase fit needs at least {MIN_VALIDATED_ROWS}.",
            "Validate the columns in the same rows, or use {Likelihood}.",
        )
    for column, values, is_flag in zip(
        recorded.columns, recorded.values, recorded.is_binary, strict=True
    ):
        seen = values[validated]
        if is_flag and column.owner != AUXILIARY and np.ptp(values) and not np.ptp(seen):
            group = values != seen[0]
            other = "{Likelihood}, whose error model reaches it"
            if column.owner in readings.spec.misclassified:
                other = "{Likelihood} with the chances stated as Misclassified"
            raise Refusal(
                f"Nothing was validated among the {group.sum():,} rows where {column.name} is "
                f"{values[group][0]:g}. A two-phase fit needs validated rows in every group.",
                f"Validate some, merge the group with another, or use {other}.",
            )


def _stated(
    readings: Readings, sampling: Sampling, rows: Array, validated: Array, y: Array
) -> Array:
    assert readings.spec.probability
    name, every = readings.spec.probability.name, np.asarray(readings.probability)
    refuse_rows(
        ~((every > 0) & (every <= 1 + 1e-9)) & (sampling.weights > 0),
        f"The chance of validation, {name!r}, is not above 0 and at most 1",
        "Give every row its chance, validated or not; a weight is the reciprocal of one. Where "
        "the chance was 0, nothing was validated, and only the likelihood reaches those "
        "rows.",
    )
    probabilities = np.minimum(every[rows], 1)
    high = y > np.mean(y)
    names = ("events", "non-events") if y.dtype == bool else ("high outcomes", "low outcomes")
    for label, group in zip(("rows", *names), (y == y, high, ~high), strict=True):
        parts = sampling[rows].totals((validated - probabilities) * group)
        noise = (probabilities * (1 - probabilities)) @ group
        noise = noise if sampling.clusters is None else max(noise, parts @ parts)
        if parts.sum() ** 2 > STATED_PROBABILITY_Z**2 * (noise + 1):
            raise ValueError(
                f"The chances in {name!r} would have validated about {probabilities @ group:,.0f} "
                f"{label}, but {(validated & group).sum():,} are. Correct them, or leave out "
                "probability to have them estimated."
            )
    return probabilities


def in_outcome_units(readings: Readings, family: Family) -> Readings:
    """With any true outcomes standardised as y is."""
    if OUTCOME not in readings.pairs:
        return readings
    own = (readings.pairs[OUTCOME] - family.centre) / family.scale
    return replace(readings, pairs=readings.pairs | {OUTCOME: own})


def true_outcome(readings: Readings, y: Array) -> Array:
    """Where it is known, and elsewhere as recorded."""
    true = readings.pairs[OUTCOME][1] if OUTCOME in readings.pairs else 1.0 * y
    return np.where(np.isnan(true), y, true).astype(y.dtype)


def prepare_phases(
    readings: Readings, outcome: Outcome, sampling: Sampling, family: Family, alpha: float
) -> Study:
    if not readings.pairs:
        return prepare(readings, outcome, sampling, family, alpha, ERROR_IGNORED)
    readings = in_outcome_units(readings, family)
    surrogate = outcome.y if outcome.probabilities is None else outcome.probabilities
    selection = ValidationDesign.of(readings, surrogate, sampling)
    y = true_outcome(readings, outcome.y)
    second, rows = selection.weighted(sampling), selection.rows
    checked_outcome(
        y, family, second.weights
    )  # It refuses true outcomes that the family cannot take.
    true = readings.as_validated()
    # A row that lacks a true value has no weight, but must hold one that the curves can take.
    example = np.where(second.weights > 0, np.arange(len(y)), second.weights.argmax())
    true = replace(true, columns=tuple(each[:, example] for each in true.columns), pairs={})
    study = prepare(true, replace(outcome, y=y), second, family, alpha, ERROR_IGNORED)

    builder, weights = study.builder, sampling.weights
    measured = measure(readings, builder.parameters)
    rescaling = _rescaling(study, measured.values[:, second.weights > 0])
    seen, leverage = rows[selection.validated], np.zeros(len(rows))
    guess = ImputationModel.of(
        readings, own := selection.recorded[selection.validated], seen, weights[seen]
    )
    leverage[selection.validated] = guess.leverage(own, weights[seen])
    measured = replace(measured, values=rescaling(measured.values))
    means = guess.outcome_means(selection.recorded)

    def guesses() -> Iterator[tuple[Array, Array]]:
        for probability, values in guess.quadrature(selection.recorded, measured.values[:, rows]):
            yield probability, builder.terms.design(builder.terms.standardised(values))

    classes = family.soft_groups(np.where(selection.validated, y[rows], means))
    in_doubt = OUTCOME in readings.pairs and outcome.classes is not None
    expected = (builder.block(measured, rows, weights[rows] * each, k) for k, each in classes)
    recorded = replace(builder.problem(measured, outcome, weights), penalty=study.problem.penalty)
    note = f"{selection.validated.sum():,} of {len(rows):,} rows are validated"
    note += (
        "" if outcome.classes is None else f", with {len(study.problem.groups[1]):,} true events"
    )
    first = FirstPhase(
        rows,
        weights[rows],
        sampling[rows].clusters,
        selection.validated,
        selection.probabilities,
        selection.recorded.design(selection.regressors),
        guesses,
        0.0 if measured.offset is None else measured.offset[rows] / family.scale,
        means,
        (outcome.y[rows] == np.array([[False], [True]]))[: 2 * in_doubt],
        leverage,
        recorded.with_groups(block[block.weights > 0] for block in expected),
        rescaling,
    )
    # New rows have no outcome. Without it, only the weights make the validated rows like the rest.
    blind = ImputationModel.of(
        readings, Recorded.of(readings, None)[seen], seen, second.weights[seen]
    )
    inherited = {field.name: getattr(study, field.name) for field in fields(Study)}
    inherited.update(readings=readings, naive_problem=recorded)
    return TwoPhaseStudy(
        **inherited,
        first_phase=first,
        first_phase_sampling=sampling,
        imputation=blind,
        validation_summary=f"{note}.{selection.note}",
    )


def _rescaling(study: Study, recorded: Array) -> Rescaling:
    variables, spec, lines = study.variables, study.builder.spec, {}
    for j in set(spec.validated_predictors) & set(spec.formula.curves):
        k, weights = spec.variables_of(j)[0], variables.weights
        offsets = recorded[k] - (centre := weights @ recorded[k])
        slope = weights @ (offsets * variables.values[k]) / (weights @ offsets**2 + 1e-300)
        low, high = variables.ranges[:, k]
        alike = on_one_scale(recorded[k], variables.centre[k], variables.scale[k])
        line = (0.0, 1.0) if alike else (variables.centre[k] - slope * centre, slope)
        lines[k] = (*line, low, high)
    return Rescaling(lines)
