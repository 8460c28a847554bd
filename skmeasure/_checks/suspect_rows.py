"""Judge the rows that hold suspect values, by refitting the model without them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._inference.fit import Fit
from .._model.partial_likelihood import PartialLikelihood
from .._numerics.batched import Array
from .._thresholds import MATERIAL_BIAS, SPIKE_RATIO, SPIKE_Z, SUSPECT_OUTCOME_Z
from .columns import Tally, describe_rows
from .context import CONVERT_PIPELINE, CheckContext, Finding
from .extremes import FEW_VALUES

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

    @cached_property
    def _reduced_fit(self) -> Fit[None] | None:
        return self.context.calibration_fit(~self.mask)

    def are_influential(self) -> bool:
        """Whether these rows move a slope materially, or halve its standard error."""
        full = self.context.full_fit
        reduced = self._reduced_fit
        if not full or not reduced or full.builder.terms.names != reduced.builder.terms.names:
            return True
        full_se = np.sqrt(full.wald.variances[1:])
        reduced_se = np.sqrt(reduced.wald.variances[1:])
        change = np.abs(full.wald.estimates - reduced.wald.estimates)[1:]
        is_moved = change > MATERIAL_BIAS * np.minimum(full_se, reduced_se)
        return bool((is_moved | (2 * full_se < reduced_se)).any())

    def outcomes_differ(self) -> bool:
        """Test the score of a dummy for these rows, at the naive fit to the other rows.

        These rows had no part in that fit, so its uncertainty adds to the score's variance.
        """
        study = self.context.study
        reduced = self._reduced_fit
        if reduced is None or len(reduced.units.terms.names) != len(study.builder.terms.names):
            return False
        scale = study.builder.model.family.scale
        design = reduced.design(study.variables.values)
        eta = reduced.units.standardised(reduced.naive) @ design
        if study.readings.offset is not None:
            eta += study.readings.offset[self.context.has_weight] / scale
        if study.problem.risk_sets:
            score, variance, gradient = self._partial_likelihood_score(design, eta)
        else:
            score, variance, gradient = self._score(design, eta, reduced.dispersion)
        variance += reduced.contrast(gradient[None] / scale).variances[0]
        return bool(score**2 > SUSPECT_OUTCOME_Z**2 * variance)

    def _score(self, design: Array, eta: Array, dispersion: float) -> tuple[float, float, Array]:
        """Return the dummy's score, its variance, and its gradient in the other coefficients."""
        study = self.context.study
        used = self.context.has_weight
        family = study.builder.model.family
        total = variance = 0.0
        gradient = np.zeros(len(design))
        for y, members in family.groups(study.outcome.y[used], self.mask[used]):
            weights = study.variables.weights[members]
            scores = family.score(y, eta[members])
            information = weights * family.curvature(y, eta[members], scores)
            total += weights @ scores
            variance += weights @ information
            gradient += design[:, members] @ information
        return total, variance * dispersion, gradient

    def _partial_likelihood_score(self, design: Array, eta: Array) -> tuple[float, float, Array]:
        """Return the same three for a Cox model or matched sets."""
        sets = self.context.study.problem.risk_sets
        assert sets
        order = np.searchsorted(np.flatnonzero(self.context.has_weight), sets.rows)
        dummy = self.mask[sets.rows]
        terms = np.vstack([design[:, order], dummy])
        partial = PartialLikelihood(sets, np.zeros(len(terms)), terms, eta[order])
        weight = np.average(sets.weights[dummy], weights=partial.expected[dummy] + 1e-300)
        *gradient, information = partial.information[-1]
        return partial.score[-1], weight * max(information, 0), np.array(gradient)

    def finding(self, reason: str) -> Finding:
        column = self.tally.column
        rows = describe_rows(self.mask)
        evidence = f"Column {column.name!r} reads {self.description} in {rows}. {reason}"
        if self.context.steps:
            return Finding(
                f"{evidence} That is after the pipeline's steps.",
                "Correct or drop those rows. To have the raw values named",
                CONVERT_PIPELINE,
            )
        if column.allows_gaps:
            mend = f"{column.code} = np.where({self.mask_code}, np.nan, {column.numeric_code})"
            return Finding(evidence, "Mark them as missing", mend)
        passed = {name: v for name, v in self.context.fit_arguments.items() if v is not None}
        arrays = [
            name if hasattr(v, "shape") else f"np.array({name})" for name, v in passed.items()
        ]
        subsets = ", ".join(f"{array}[keep]" for array in ["X", *arrays])
        mend = f"keep = ~{self.mask_code}; {', '.join(['X', *passed])} = {subsets}"
        return Finding(evidence, "Correct those rows, or drop them", mend)
