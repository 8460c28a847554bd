"""Estimate each misclassification matrix from its validation sample, with every unit's influence.

Two sets of estimating equations are stacked. The first is for the probability of validation, and
gives the validated rows their weights. The second regresses the recorded level on the true one.

A stated figure that is uncertain counts as an estimate from one more independent unit.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg, optimize, special

from ..._decision import Decision
from ..._input.model_spec import OUTCOME, ModelSpec
from ..._input.readings import Readings
from ..._input.sampling import Sampling
from ..._model.copies import is_source
from ..._model.outcome import Outcome
from ..._numerics.batched import Array
from ..._numerics.multinomial import row_scores
from ..._refusal import Refusal
from ..._text import level_key, listing
from ..._thresholds import MIN_SUBSTUDY_ROWS
from ..._uncertain import Uncertain
from ...misclassified import FIGURE_NAMES, Misclassified
from ..parameters import Entry, Estimated
from ..recorded import Recorded
from ..validation_propensity import ValidationPropensity
from .matrix import MisclassificationMatrix, StatedFigure, correct_first
from .regression import Dependence, LevelRegression, quoted_name

_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class _Sample:
    """The rows that bear on one variable's matrix: X's, and then those of any external sample."""

    spec: ModelSpec
    #: The position of the misclassified predictor, or OUTCOME.
    owner: int
    recorded: Recorded
    #: Shape (2, rows): the recorded level, and the true level or NaN.
    codes: Array
    #: The positive weights have the mean 1.
    sampling: Sampling

    @classmethod
    def of(cls, readings: Readings, y: Array, sampling: Sampling, owner: int) -> "_Sample":
        spec = readings.spec
        recorded = Recorded.as_taken(readings, y, owner)
        if readings.copies and owner != OUTCOME:
            sampling = sampling.among(is_source(readings.copies.validated[owner]))
        levels, true = readings.pairs[owner]
        codes = np.array([y if owner == OUTCOME else levels, true])
        weights = sampling.weights / sampling.weights[sampling.weights > 0].mean()
        external = spec.misclassified[owner].outside
        if external:
            appended = Recorded.external(spec, external.table, owner, external.readings[0])
            recorded = recorded.concatenate(appended)
            codes = np.hstack([codes, external.readings])
            weights = np.append(weights, np.isfinite(external.readings).all(axis=0))
        clusters = None if external else sampling.clusters
        return cls(spec, owner, recorded, codes, Sampling(weights, sampling.weighted, clusters))

    @property
    def validated_rows(self) -> Array:
        return np.flatnonzero(np.isfinite(self.codes[1]) & (self.sampling.weights > 0))

    def refuse_unvalidated_levels(self) -> None:
        labels = self.spec.misclassified[self.owner].labels
        name = quoted_name(self.spec, self.owner)
        rows = self.validated_rows
        if len(rows) < MIN_SUBSTUDY_ROWS:
            raise ValueError(
                f"{len(rows)} rows hold the true level of {name}, and its misclassification needs "
                f"at least {MIN_SUBSTUDY_ROWS}. Check the column of true levels, or state the "
                "matrix with Misclassified."
            )
        for kind, codes in zip(("recorded as", "truly"), self.codes[:, rows], strict=True):
            if absent := [label for level, label in enumerate(labels) if level not in codes]:
                raise Refusal(
                    f"Nothing was validated where {name} is {kind} {listing(absent)}, so its "
                    "misclassification cannot be estimated.",
                    "Validate some such rows, merge the level, or state the matrix. Merge a level "
                    "that is only ever recorded, such as 'unsure', with the likeliest true one.",
                )

    def fit_propensity(self) -> tuple[ValidationPropensity | None, Array]:
        """Model the probability of validation, if that is needed. Also return the rows' influences.

        Those have the shape (coefficients, rows).
        """
        error = self.spec.misclassified[self.owner]
        rows = np.flatnonzero(self.sampling.weights)
        validated = np.isfinite(self.codes[1, rows])
        transports_calibration = error.transport == "calibration"
        if validated.all() or (error.outside and not transports_calibration):
            return None, np.zeros((0, len(self.recorded)))
        recorded = self.recorded[rows]
        if transports_calibration:
            # Weighting the external sample by its recorded levels alone carries over
            # P(true | recorded). So the other columns are blanked.
            blanked = [
                values if column.owner == self.owner else np.zeros(len(rows))
                for column, values in zip(recorded.columns, recorded.values, strict=True)
            ]
            recorded = replace(recorded, values=blanked)
        sampling = self.sampling[rows]
        propensity = ValidationPropensity.of(recorded, validated, sampling, [self.owner])
        counts = sampling.weights / sampling.weights.mean() * np.array([~validated, validated])
        scores = row_scores(propensity.fit.coef, recorded.design(propensity.regressors), counts)
        influence = np.zeros((len(scores), len(self.recorded)))
        influence[:, rows] = np.linalg.solve(propensity.fit.information, scores)
        return propensity, influence


@dataclass
class FittedMatrices:
    """The matrices of all the misclassified variables, whether stated or estimated."""

    matrices: list[MisclassificationMatrix] = field(default_factory=list)
    #: All their estimated coefficients.
    logits: list[float] = field(default_factory=list)
    #: By estimated matrix. An influence has entries for the sample's rows, and then for the priors.
    estimated: list[list[Estimated]] = field(default_factory=list)
    #: Sentences for the summary, each with its variable's position.
    notes: list[tuple[int, str]] = field(default_factory=list)
    #: Each variable whose errors depend on another misclassified column, with that column's name.
    links: list[tuple[int, str]] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    #: As in ``Estimation``.
    has_precaution: bool = False

    @classmethod
    def of(
        cls, readings: Readings, outcome: Outcome, sampling: Sampling, allows_differential: bool
    ) -> "FittedMatrices":
        result = cls()
        for owner, error in readings.spec.misclassified.items():
            matrix = MisclassificationMatrix(owner, len(error.labels), error.matrix)
            if matrix.stated is None:
                sample = _Sample.of(readings, outcome.whole, sampling, owner)
                matrix = result._estimate(matrix, sample, allows_differential)
            elif error.stated and (error.stated.is_uncertain or error.stated.is_differential):
                matrix = result._add_figures(matrix, error.stated, readings.spec, outcome)
            result.matrices.append(matrix)
        return result

    def _append_logits(self, coef: Array) -> Array:
        """Store some coefficients, and return their positions in the same shape."""
        self.logits.extend(coef.ravel().tolist())
        return np.arange(len(self.logits) - coef.size, len(self.logits)).reshape(coef.shape)

    def _add_figures(
        self,
        matrix: MisclassificationMatrix,
        stated: Misclassified,
        spec: ModelSpec,
        outcome: Outcome,
    ) -> MisclassificationMatrix:
        """Store the logits of a sensitivity and a specificity, with any uncertainty of theirs."""
        owner = matrix.owner
        no_rows = np.zeros(0, int)
        figures = []
        for level, by_class in enumerate(stated.figures):
            for label, figure in by_class:
                name = FIGURE_NAMES[level]
                y = None
                if label is not None:
                    y = _class_position(label, outcome, spec, owner)
                    name += f" where y = {label!r}"
                mean = float(figure)
                position = int(self._append_logits(special.logit(np.array(mean))))
                figures.append(StatedFigure(level, y, position))
                if isinstance(figure, Uncertain):
                    sd_of_logit = figure.std() / (mean * (1 - mean))
                    influence = np.append(np.zeros(len(outcome.y)), sd_of_logit)
                    entry = Entry("", owner, "logits", position)
                    self.estimated.append(
                        [Estimated(entry, no_rows, influence, stated=(name, figure))]
                    )
        return replace(matrix, figures=tuple(figures), is_differential=stated.is_differential)

    def _estimate(
        self, matrix: MisclassificationMatrix, sample: _Sample, allows_differential: bool
    ) -> MisclassificationMatrix:
        """Store one matrix's coefficients, influences and decisions, and return it as fitted."""
        sample.refuse_unvalidated_levels()
        owner = sample.owner
        rows = sample.validated_rows
        recorded = sample.recorded[rows]
        start = len(self.logits)
        propensity, propensity_influence = sample.fit_propensity()
        if propensity:
            matrix = replace(
                matrix,
                propensity_regressors=propensity.regressors,
                propensity_positions=self._append_logits(propensity.fit.coef[0]),
            )
            name = sample.spec.validated_predictors[owner].name
            self.decisions.append(propensity.decision(recorded, name))
        balance, balance_slopes = _balancing_weights(matrix, self.logits, recorded)
        weights = sample.sampling.weights[rows] * balance
        weights /= weights.mean()
        regression = LevelRegression(recorded, sample.codes[:, rows], matrix.n_levels, weights)

        dependence = Dependence.of(
            regression, sample.spec, owner, sample.recorded, allows_differential
        )
        self.decisions.extend(dependence.decisions)
        self.has_precaution |= dependence.is_precaution
        self.notes.extend((owner, note) for note in dependence.notes)
        if dependence.linked_to:
            self.links.append((owner, dependence.linked_to))
        regressors = dependence.regressors
        fits = regression.fit(regressors)
        matrix = replace(
            matrix,
            regressors=tuple(regressors),
            positions=self._append_logits(np.array([fit.coef for fit in fits])),
            is_differential=any(map(recorded.is_y, regressors)),
        )

        # Every row acts on the matrix through the weights, and a validated row also directly.
        direct, of_priors = regression.influences(regressors, fits)
        of_rows = direct @ balance_slopes @ propensity_influence
        of_rows[:, rows] += direct
        influence = linalg.block_diag(propensity_influence, of_priors)
        influence[len(propensity_influence) :, : len(sample.recorded)] = of_rows
        coefficients = [
            Estimated(Entry("", owner, "logits", position), rows, values)
            for position, values in enumerate(influence, start)
        ]
        reported = _reported_parts(sample, matrix, np.array(self.logits), influence)
        self.estimated.append(coefficients + reported)
        return matrix


def _class_position(label: object, outcome: Outcome, spec: ModelSpec, owner: int) -> int:
    """Find the class of a binary y for which a figure was stated."""
    name = quoted_name(spec, owner)
    if OUTCOME in spec.misclassified:
        raise ValueError(
            f"The figures of {name} cannot differ by an outcome that is itself misclassified. "
            "State one sensitivity and one specificity."
        )
    if outcome.classes is None or len(outcome.classes) != 2 or outcome.is_split:
        raise ValueError(
            f"The figures of {name} can differ by the outcome only in a classifier of two classes, "
            "or in matched sets. State one sensitivity and one specificity."
        )
    keys = [level_key(each) for each in outcome.classes.tolist()]
    if level_key(label) not in keys:
        raise ValueError(
            f"A figure of {name} is stated for y = {label!r}, but y holds "
            f"{listing(outcome.classes.tolist())}. Use those as the dict's keys."
        )
    return keys.index(level_key(label))


def _balancing_weights(
    matrix: MisclassificationMatrix, logits: list[float], recorded: Recorded
) -> tuple[Array, Array]:
    """Return the weights, and the Jacobian of their logarithms in the propensity's coefficients.

    Those coefficients are the last of the logits.
    """
    earlier, coef = np.split(np.array(logits), [len(logits) - len(matrix.propensity_positions)])

    def weights(coef: Array) -> Array:
        return matrix.balancing_weights(np.append(earlier, coef), recorded)

    if not len(coef):
        return weights(coef), np.zeros((len(recorded), 0))
    slopes = optimize.approx_fprime(coef, lambda coef: np.log(weights(coef)), _DIFFERENCE_STEP)
    return weights(coef), slopes


def _reported_parts(
    sample: _Sample, matrix: MisclassificationMatrix, logits: Array, influence: Array
) -> list[Estimated]:
    """List the rows of ``error_model_``: an average validated row's probabilities, and the slopes.

    ``influence`` is that on the last of the logits, which are this matrix's.
    """
    labels = sample.spec.misclassified[sample.owner].labels
    validated = sample.validated_rows
    start = len(logits) - len(influence)
    result = []
    for level, positions in enumerate(matrix.positions):
        coef = logits[positions]  # (wrong levels, regressors)
        coef_influence = influence[positions - start]
        # The regressors are centred, so the intercepts describe an average row.
        probabilities = special.softmax(np.append(0, coef[:, 0]))
        jacobian = np.diag(probabilities) - np.outer(probabilities, probabilities)
        probability_influence = jacobian[:, 1:] @ coef_influence[:, 0]
        wrong_levels = correct_first(matrix.n_levels, level)[1:]
        names = [
            f"probability that {labels[level]} is recorded as {labels[j]}" for j in wrong_levels
        ]
        if matrix.n_levels == 2:
            name = FIGURE_NAMES[level]
            parts = [(name, probabilities[0], probability_influence[0])]
        else:
            parts = list(zip(names, probabilities[1:], probability_influence[1:], strict=True))
        for j, name in enumerate(names):
            for k, regressor in enumerate(matrix.regressors[1:], 1):
                label = f"rise in the log-odds of the {name}, by {sample.recorded.name(regressor)}"
                scale = regressor[0].scale
                parts.append((label, coef[j, k] / scale, coef_influence[j, k] / scale))
        rows = validated[sample.codes[1, validated] == level]
        # Their unit is zero, as they act on the fit only through the coefficients.
        result += [
            Estimated(Entry(name, sample.owner, "", None, 0.0), rows, values, value=float(estimate))
            for name, estimate, values in parts
        ]
    return result
