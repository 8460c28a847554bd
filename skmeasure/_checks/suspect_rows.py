"""Judge the rows that hold suspect values, by refitting the model without them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._inference.fit import Fit
from .._input.column import Text
from .._methods.method import Feature
from .._numerics.batched import Array
from .._solve.loss import likelihood_for
from .._thresholds import SPIKE_RATIO, SPIKE_Z, SUSPECT_OUTCOME_Z
from . import lines
from .columns import Tally, describe_rows
from .context import CheckContext, ColumnFinding, Finding
from .extremes import FEW_VALUES
from .materiality import critical_z, fits_differ

NO_VALUES = np.zeros(0)


def is_spike(count: float, plausible: float) -> bool:
    """Whether a value's frequency is far above the largest plausible one."""
    excess = (count - plausible) / (np.sqrt(count + plausible) / 2)
    return count > SPIKE_RATIO * plausible and excess > SPIKE_Z


@dataclass(frozen=True)
class SuspectRows:
    context: CheckContext
    tally: Tally
    mask: Array
    #: The suspect values in words, for a message.
    description: str
    #: An expression for ``mask`` in the user's program.
    mask_code: str
    #: What else was seen, to end the sentence that reports them.
    remark: str = ""

    @classmethod
    def at(cls, context: CheckContext, tally: Tally, values: Array) -> "SuspectRows":
        # Adding zero turns −0 into 0 for printing.
        values = np.sort(values) + 0
        description = " or ".join(f"{value:.6g}" for value in values)
        if len(values) > FEW_VALUES:
            description = f"one of {len(values)} values from {values[0]:.6g} to {values[-1]:.6g}"
        mask = np.isin(tally.numbers, values) & context.has_weight
        code = f"np.isin({tally.column.numeric_code}, {values.tolist()})"
        return cls(context, tally, mask, description, code)

    @classmethod
    def beyond(
        cls, context: CheckContext, tally: Tally, inner: float, outer: float
    ) -> "SuspectRows":
        """Take every row past the middle of a gap, since a tally may hold only a sample."""
        limit = (inner + outer) / 2
        is_upper = outer > inner
        mask = tally.numbers > limit if is_upper else tally.numbers < limit
        description = f"{'over' if is_upper else 'under'} {limit:.6g}"
        code = f"({tally.column.numeric_code} {'>' if is_upper else '<'} {limit:.9g})"
        return cls(context, tally, mask & context.has_weight, description, code)

    @property
    def evidence(self) -> str:
        rows = describe_rows(self.mask)
        return f"Column {self.tally.column.name!r} reads {self.description} in {rows}{self.remark}."

    @cached_property
    def _reduced_fit(self) -> Fit[None] | None:
        return self.context.calibration_fit(~self.mask)

    def reach_the_model(self) -> bool:
        """Whether the values still stand out after any steps, which may have imputed them."""
        if not self.tally.column.is_reshaped:
            return True
        others = ~self.mask & self.context.has_weight
        columns = (c for c in self.context.table.columns if not isinstance(c, Text))
        return any(
            c[self.mask].min() > c[others].max() or c[self.mask].max() < c[others].min()
            for c in columns
        )

    def outcomes_differ(self) -> bool:
        """Test the score of a dummy for these rows, at the naive fit to the other rows.

        These rows had no part in that fit, so its uncertainty adds to the score's variance.
        """
        study = self.context.study
        reduced = self._reduced_fit
        if reduced is None or len(reduced.units.terms.names) != len(study.builder.terms.names):
            return False
        design = reduced.design(study.variables.values)
        if study.outcome.counts is not None:
            return self._differ(reduced, design, study.outcome.counts, self.mask)
        if not study.outcome.has_several_classes:
            return self._differ(reduced.unweighted, design, study.outcome.y, self.mask)
        comparisons = study.outcome.comparisons
        assert comparisons
        positions = reduced.units.layout.positions
        for sides, contrast in zip(comparisons.sides, comparisons.contrasts, strict=True):
            coded = np.zeros((len(reduced.coef), design.shape[1]))
            for predictor in np.flatnonzero(contrast):
                coded[positions[predictor]] = contrast[predictor] * design
            side = sides[study.outcome.codes]
            rows = self.mask & (side >= 0)
            if self._differ(reduced.unweighted, coded, side > 0, rows, len(comparisons.sides)):
                return True
        return False

    def _differ(
        self, reduced: Fit[None], design: Array, y: Array, mask: Array, n_comparisons: int = 1
    ) -> bool:
        """Make that test for the rows in a mask, in one of some binary comparisons."""
        study = self.context.study
        scale = study.builder.model.family.scale
        eta = reduced.units.standardised(reduced.naive) @ design
        if study.readings.offset is not None:
            eta += study.readings.offset[self.context.has_weight] / scale
        if study.problem.risk_sets:
            score, variance, gradient = self._partial_likelihood_score(design, eta)
        else:
            score, variance, gradient = self._score(design, eta, y, mask)
            variance *= reduced.dispersion
        variance += reduced.contrast(gradient[None] / scale).variances[0]
        z = critical_z(SUSPECT_OUTCOME_Z, n_comparisons * len(self.context.tallies))
        return bool(score**2 > z**2 * variance)

    def _score(
        self, design: Array, eta: Array, outcomes: Array, mask: Array
    ) -> tuple[float, float, Array]:
        """Return the dummy's score, its variance, and its gradient in the other coefficients."""
        study = self.context.study
        used = self.context.has_weight
        family = study.builder.model.family
        total = variance = 0.0
        gradient = np.zeros(len(design))
        if outcomes.ndim == 2:  # These are the counts of failures and of successes.
            members = np.flatnonzero(mask[used])
            failures, successes = outcomes[:, used][:, members]
            trials = failures + successes
            means = family.mean(eta[members])
            weights = study.sampling.weights[used][members]
            scores = weights * (successes - trials * means)
            information = weights * trials * means * (1 - means)
            # The error overdisperses a row's trials, so the binomial variance may be too small.
            variance = max(weights @ information, np.sum((scores - scores.mean()) ** 2))
            return scores.sum(), variance, design[:, members] @ information
        for y, members in family.groups(outcomes[used], mask[used]):
            weights = study.sampling.weights[used][members]
            scores = family.score(y, eta[members])
            information = weights * family.curvature(y, eta[members], scores)
            total += weights @ scores
            variance += weights @ information
            gradient += design[:, members] @ information
        return total, variance, gradient

    def _partial_likelihood_score(self, design: Array, eta: Array) -> tuple[float, float, Array]:
        """Return the same three for a Cox model or matched sets."""
        sets = self.context.study.problem.risk_sets
        assert sets
        order = np.searchsorted(np.flatnonzero(self.context.has_weight), sets.rows)
        dummy = self.mask[sets.rows]
        terms = np.vstack([design[:, order], dummy])
        partial = likelihood_for(sets)(sets, np.zeros(len(terms)), terms, eta[order])
        weight = np.average(sets.weights[dummy], weights=partial.expected[dummy] + 1e-300)
        *gradient, information = partial.information[-1]
        return partial.score[-1], weight * max(information, 0), np.array(gradient)

    def can_be_gaps(self) -> bool:
        """Whether the model can keep these rows once the values are marked as missing."""
        context = self.context
        column = self.tally.column
        takes_gaps = Feature.NO_READING in context.method.features
        if not column.allows_gaps:
            # A pipeline's steps may not pass NaN.
            return takes_gaps and column.is_noisy and not context.pipeline_steps
        others = [
            tally.numbers[self.mask]
            for tally in context.tallies
            if tally.column.predictor is column.predictor and tally is not self.tally
        ]
        return takes_gaps or bool(np.isfinite(others).any(axis=0).all())


def judge(
    suspects: list[SuspectRows], reason: str, condition: str, are_codes: bool
) -> Finding | None:
    """Report the suspect values of all the columns together, if the fit would differ without them.

    ``condition`` says when the advice applies, as in "If so".
    """
    suspects = [each for each in suspects if each.reach_the_model()]
    if not suspects:
        return None
    context = suspects[0].context
    reduced = context.calibration_fit(~np.any([each.mask for each in suspects], axis=0))
    if not fits_differ(context.full_fit, reduced, are_codes):
        return None
    evidence = " ".join(each.evidence for each in suspects)
    statements = []
    dropped = []
    for each in suspects:
        column = each.tally.column
        if each.can_be_gaps():
            marked = f"np.where({each.mask_code}, np.nan, {column.numeric_code})"
            statements.append(column.assignment(marked))
        else:
            dropped.append(f"~{each.mask_code}")
    action = "mark them as missing"
    if dropped:
        action = "leave out their rows"
        statements.append(lines.keep_rows(context, " & ".join(dropped)))
    advice = f"{condition}, recover the true values, or else {action}"
    return ColumnFinding(f"{evidence} {reason}", advice, "; ".join(statements))
