"""Estimate each misclassification matrix from the validated rows, with their influences on it."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import special

from ..._decision import Decision
from ..._input.model_spec import OUTCOME
from ..._input.readings import Readings
from ..._input.sampling import Sampling
from ..._input.validated import Misclassification
from ..._numerics import batched
from ..._numerics.batched import Array
from ..._numerics.multinomial import Multinomial, log_probabilities, row_scores
from ..._refusal import Refusal
from ..._text import listing
from ..._thresholds import (
    DEPENDENT_ERRORS_P,
    MIN_SINGULAR_VALUE,
    MIN_SUBSTUDY_ROWS,
    MISCLASSIFICATION_P,
    ROWS_PER_OUTCOME_ERROR_TERM,
)
from ..parameters import Entry, Estimated
from ..recorded import Recorded, Regressor, RegressorFactor
from ..validation_propensity import ValidationPropensity
from .matrix import MisclassificationMatrix, right_first

#: The precision of a prior on the change in a logit across a flag, or over two SDs.
_RIDGE = 0.25
#: The p-value at which the errors follow a column. It is shared out beyond this many columns.
_FREE_TRIES = 5
_MOST_ENTERED, _DIFFERENCE_STEP = 8, 1e-5


@dataclass(frozen=True)
class FittedMatrices:
    """Each influence has one entry for each row of X, and then for units of its own."""

    matrices: list[MisclassificationMatrix]
    logits: list[float]
    #: By matrix.
    estimated: list[list[Estimated]]
    #: For the summary, each with its source.
    notes: list[tuple[int, str]]
    #: Each source whose errors follow another misclassified one, with that one's name.
    links: list[tuple[int, str]]
    decisions: list[Decision]

    @classmethod
    def of(cls, readings: Readings, y: Array, sampling: Sampling) -> "FittedMatrices":
        found = cls([], [], [], [], [], [])
        for owner, error in readings.spec.misclassified.items():
            if error.matrix is None:
                _estimate(found, _Sample.of(readings, y, sampling, owner))
            else:
                found.matrices.append(
                    MisclassificationMatrix(owner, len(error.labels), error.matrix)
                )
        return found

    def placed(self, coef: Array) -> Array:
        self.logits.extend(coef.ravel().tolist())
        return np.arange(len(self.logits) - coef.size, len(self.logits)).reshape(coef.shape)


@dataclass(frozen=True)
class _Sample:
    """X's rows, and then those of another sample."""

    readings: Readings
    owner: int
    recorded: Recorded
    #: Shape (2, rows): the recorded and the true levels.
    codes: Array
    #: X's have the mean 1, as have the others.
    sampling: Sampling

    @classmethod
    def of(cls, readings: Readings, y: Array, sampling: Sampling, owner: int) -> "_Sample":
        spec, recorded = readings.spec, Recorded.of(readings, y)
        codes = np.array(
            [y if owner == OUTCOME else readings.pairs[owner][0], readings.pairs[owner][1]]
        )
        weights = sampling.weights / sampling.weights[sampling.weights > 0].mean()
        if outside := spec.misclassified[owner].outside:
            other = Recorded.outside(spec, outside.table, owner, outside.readings[0])
            recorded, codes = recorded.then(other), np.hstack([codes, outside.readings])
            weights = np.append(weights, np.isfinite(outside.readings).all(axis=0))
        clusters = None if outside else sampling.clusters
        return cls(readings, owner, recorded, codes, Sampling(weights, sampling.weighted, clusters))

    @property
    def error(self) -> Misclassification:
        return self.readings.spec.misclassified[self.owner]

    @property
    def name(self) -> str:
        return (
            "y" if self.owner == OUTCOME else repr(self.readings.spec.predictors[self.owner].name)
        )

    @property
    def members(self) -> Array:
        return np.flatnonzero(np.isfinite(self.codes[1]) & (self.sampling.weights > 0))

    def refuse_unseen(self) -> None:
        labels, members = self.error.labels, self.members
        if len(members) < MIN_SUBSTUDY_ROWS:
            raise ValueError(
                f"{len(members)} rows hold the true level of {self.name}, and its "
                f"misclassification needs at least {MIN_SUBSTUDY_ROWS}. Check the column of true "
                f"levels, "
                "or state the matrix with Misclassified."
            )
        for kind, codes in zip(("recorded as", "truly"), self.codes[:, members], strict=True):
            if unseen := [label for k, label in enumerate(labels) if k not in codes]:
                remedy = "Validate some such rows, merge the level, or state the matrix."
                if kind == "truly":
                    remedy += " If it is never true, as 'unsure' is not, use {TwoPhase}."
                raise Refusal(
                    f"Nothing was validated where {self.name} is {kind} {listing(unseen)}, so its "
                    "misclassification cannot be estimated.",
                    remedy,
                )

    def probabilities(self) -> tuple[ValidationPropensity, Array] | None:
        """The model of validation and the rows that it is for, if some of those were left out."""
        rows, recorded, error = np.flatnonzero(self.sampling.weights), self.recorded, self.error
        if error.transport == "calibration":
            # Weighting that sample to this one's recorded levels carries over P(true | recorded).
            pairs = zip(recorded.columns, recorded.values, strict=True)
            own = [
                values if c.owner == self.owner else np.zeros(len(values)) for c, values in pairs
            ]
            recorded = replace(recorded, values=own)
        elif error.outside:
            return None
        if (validated := np.isfinite(self.codes[1, rows])).all():
            return None
        return ValidationPropensity.of(
            recorded[rows], validated, self.sampling[rows], [self.owner]
        ), rows


@dataclass(frozen=True)
class _Regression:
    """The recorded level given the true one, in the validated rows."""

    recorded: Recorded
    codes: Array
    size: int
    #: With the mean 1.
    weights: Array

    def parts(self, regressors: list[Regressor], level: int) -> tuple[Array, Array, Array]:
        """A true level's rows, and the design and counts with a prior row after them.

        The prior row is shared among the recorded levels, so that an empty cell has a logit.
        """
        rows = np.flatnonzero(self.codes[1] == level)
        design = np.hstack([self.recorded[rows].design(regressors), np.eye(len(regressors), 1)])
        counts = self.weights[rows] * (
            self.codes[0, rows] == right_first(self.size, level)[:, None]
        )
        return rows, design, np.hstack([counts, np.full((self.size, 1), 1 / self.size)])

    def fit(self, regressors: list[Regressor]) -> list[Multinomial]:
        ridge = _RIDGE * (np.arange(len(regressors)) > 0)
        return [Multinomial.of(*self.parts(regressors, k)[1:], ridge) for k in range(self.size)]

    def is_steady(self, regressors: list[Regressor], rows: Recorded) -> bool:
        """Whether, in all these rows, the level is recorded rightly more often than by chance."""
        design = rows.design(regressors)
        right = sum(np.exp(log_probabilities(fit.coef, design)[0]) for fit in self.fit(regressors))
        return bool(np.min(right) > 1 + MIN_SINGULAR_VALUE)

    def p_values(self, regressors: list[Regressor], others: list[Regressor]) -> Array:
        """Of each further regressor, by the likelihood ratio."""
        base, *longer = (
            sum(fit.log_likelihood for fit in self.fit([*regressors, *more]))
            for more in ([], *([each] for each in others))
        )
        statistics = 2 * np.maximum(np.array(longer) - base, 0) / np.mean(self.weights**2)
        return special.chdtrc(self.size * (self.size - 1), statistics)


def _independent(recorded: Recorded, regressors: list[Regressor]) -> list[Regressor]:
    """Without those that repeat the earlier ones, as the last of a full set of dummies does."""
    design = recorded.design([(), *regressors])
    new = np.diag(batched.cholesky((design @ design.T)[None], 1e-8)[0])[1:]
    return list(compress(regressors, new))


def _choose(found: FittedMatrices, sample: _Sample, regression: _Regression) -> list[Regressor]:
    """What the errors follow."""
    recorded, owner, spec = regression.recorded, sample.owner, sample.readings.spec
    columns, doubtful = recorded.columns, spec.misclassified
    factors = {
        j: factor
        for j, factor in recorded.factors(regression.weights).items()
        if columns[j].owner != owner and np.isfinite(recorded.values[j]).mean() > 0.7
    }
    free: list[Regressor] = [(f,) for j, f in factors.items() if columns[j].owner not in doubtful]
    chosen: list[Regressor] = [()]
    if sample.error.differential:
        wanted = [j for j in factors if OUTCOME in (owner, columns[j].owner)]
        if not wanted or any(columns[j].owner in doubtful for j in wanted):
            raise Refusal(
                f"differential=True for {sample.name} needs validated rows of both classes, "
                "and nothing else misclassified that its errors could follow.",
                "Where several things are, use {TwoPhase}.",
            )
        chosen += _independent(recorded, [(factors[j],) for j in wanted])
    elif owner == OUTCOME:
        # An error that follows a predictor passes straight into its coefficient, however slight.
        usual = _independent(recorded, free)
        rarer = np.bincount(regression.codes[1].astype(int)).min()
        if len(usual) <= rarer / ROWS_PER_OUTCOME_ERROR_TERM and regression.is_steady(
            [(), *usual], sample.recorded
        ):
            chosen += usual
    bar = MISCLASSIFICATION_P * min(1, _FREE_TRIES / max(len(free), 1))
    if len(chosen) > 1 and owner == OUTCOME:
        free = []
    while others := [each for each in free if each not in chosen]:
        p_values = regression.p_values(chosen, others)
        best = others[p_values.argmin()]
        if p_values.min() > bar or len(chosen) > _MOST_ENTERED:
            note = (
                f"its errors are taken not to follow {listing(map(recorded.name, others))}. The "
                f"least p-value among those is {p_values.min():.2g}, for {recorded.name(best)}."
            )
            found.notes.append((owner, note))
            for each, p_value in zip(others, p_values, strict=True):
                if columns[each[0].column].owner == OUTCOME:
                    note = (
                        f"its errors are taken as non-differential (p = {p_value:.2g}). Errors "
                        "that follow the outcome can create an effect even where this test "
                        "misses them. If they are plausible, pass differential=True."
                    )
                    found.notes.append((owner, note))
            break
        chosen.append(best)
    if linked := [(f,) for j, f in factors.items() if columns[j].owner in doubtful]:
        p_values = regression.p_values(chosen, list(linked))
        if p_values.min() < DEPENDENT_ERRORS_P:
            found.links.append((owner, recorded.name(linked[p_values.argmin()])))
    return chosen


def _estimate(found: FittedMatrices, sample: _Sample) -> None:
    sample.refuse_unseen()
    members, size, count = sample.members, len(sample.error.labels), len(sample.recorded)
    recorded, matrix = sample.recorded[members], MisclassificationMatrix(sample.owner, size)
    first, moves = len(found.logits), np.zeros((0, count))
    if selection := sample.probabilities():
        probabilities, rows = selection
        places = found.placed(probabilities.fit.coef[0])
        matrix = replace(matrix, selection=probabilities.regressors, selection_places=places)
        validated, own = np.isfinite(sample.codes[1, rows]), sample.sampling.weights[rows]
        labels = own / own.mean() * np.array([~validated, validated])
        scores = row_scores(
            probabilities.fit.coef, sample.recorded[rows].design(probabilities.regressors), labels
        )
        moves = np.zeros((len(places), count))
        moves[:, rows] = np.linalg.solve(probabilities.fit.information, scores)

    logits = np.array(found.logits)
    balance = matrix.balance(logits, recorded)
    # The relative change in each row's weight with each coefficient of the chance of validation.
    perturbed = _DIFFERENCE_STEP * np.eye(len(logits))[first:]
    slopes = np.reshape(
        [
            np.log(matrix.balance(logits + step, recorded) / balance) / _DIFFERENCE_STEP
            for step in perturbed
        ],
        (-1, len(members)),
    )
    weights = sample.sampling.weights[members] * balance
    regression = _Regression(recorded, sample.codes[:, members], size, weights / weights.mean())
    regressors = _choose(found, sample, regression)
    fits = regression.fit(regressors)
    places = found.placed(np.array([fit.coef for fit in fits]))
    by_y = any(recorded.columns[f.column].owner == OUTCOME for each in regressors for f in each)
    matrix = replace(matrix, regressors=tuple(regressors), places=places, is_differential=by_y)

    # Each true level's prior is so many units of its own: a row at each level, and the ridge.
    width = size + places[0].size
    influences = [np.pad(moves, ((0, 0), (0, size * width)))]
    for level, fit in enumerate(fits):
        rows, design, counts = regression.parts(regressors, level)
        scores = row_scores(fit.coef, design, counts)[:, :-1]
        total = np.zeros((len(scores), count + size * width))
        total[:, :count] = scores @ slopes[:, rows].T @ moves
        total[:, members[rows]] += scores
        prior = row_scores(fit.coef, np.tile(design[:, -1:], size), np.eye(size) / size**0.5)
        ridge = np.diag(np.tile(_RIDGE**0.5 * (np.arange(len(design)) > 0), size - 1))
        total[:, count + level * width :][:, :width] = np.hstack([prior, ridge])
        influences.append(np.linalg.solve(fit.information, total))
    influence = np.vstack(influences)
    hidden = [
        Estimated(Entry("", sample.owner, "logits", first + j), members, row)
        for j, row in enumerate(influence)
    ]
    found.matrices.append(matrix)
    found.estimated.append(hidden + _shown(sample, matrix, np.array(found.logits), influence))
    if selection and (entered := probabilities.regressors[probabilities.n_cells :]):
        note = f"the chance of validation follows {listing(map(recorded.name, entered))}."
        found.notes.append((sample.owner, note))


def _shown(
    sample: _Sample, matrix: MisclassificationMatrix, logits: Array, influence: Array
) -> list[Estimated]:
    """For the summary: the chances in an average validated row, and what changes their odds."""
    labels, members, first = sample.error.labels, sample.members, len(logits) - len(influence)
    result = []
    for level, places in enumerate(matrix.places):
        rows, order = members[sample.codes[1, members] == level], right_first(matrix.size, level)
        probabilities = special.softmax(np.append(0, logits[places[:, 0]]))
        moves = (np.diag(probabilities) - np.outer(probabilities, probabilities))[
            :, 1:
        ] @ influence[places[:, 0] - first]
        names = [f"chance that {labels[level]} is recorded as {labels[j]}" for j in order]
        parts = list(zip(names, probabilities, moves, strict=True))[1:]
        if matrix.size == 2:
            parts = [(("specificity", "sensitivity")[level], probabilities[0], moves[0])]
        for name, own in zip(names[1:], places, strict=True):
            for regressor, place in zip(matrix.regressors[1:], own[1:], strict=True):
                factor: RegressorFactor = regressor[0]
                part = f"rise in the log-odds of the {name}, by {sample.recorded.name(regressor)}"
                parts.append(
                    (part, logits[place] / factor.scale, influence[place - first] / factor.scale)
                )
        result += [
            Estimated(Entry(name, sample.owner, "", None, 0.0), rows, own, value=float(value))
            for name, value, own in parts
        ]
    return result
