"""The rows that hold suspect values: whether they matter, and how to be rid of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._inference.fit import Fit
from .._model.partial_likelihood import PartialLikelihood
from .._numerics.batched import Array
from .._thresholds import MATERIAL_BIAS, SPIKE_RATIO, SPIKE_Z, SUSPECT_OUTCOME_Z
from .context import CONVERT_PIPELINE, CheckContext, Finding, Tally, rows_text
from .tails import FEW_VALUES


def is_spike(count: float, allowed: float) -> bool:
    excess = (count - allowed) / (np.sqrt(count + allowed) / 2)
    return count > SPIKE_RATIO * allowed and excess > SPIKE_Z


@dataclass(frozen=True)
class SuspectRows:
    context: CheckContext
    tally: Tally
    rows: Array
    #: The values in words, and an expression that finds their rows.
    shown: str
    found: str

    @classmethod
    def at(cls, context: CheckContext, tally: Tally, values: Array) -> "SuspectRows":
        values = np.sort(values) + 0
        shown = " or ".join(f"{value:.6g}" for value in values)
        if len(values) > FEW_VALUES:
            shown = f"one of {len(values)} values from {values[0]:.6g} to {values[-1]:.6g}"
        found = f"np.isin({tally.given.numeric_code}, {values.tolist()})"
        return cls(context, tally, np.isin(tally.numbers, values) & context.used, shown, found)

    @classmethod
    def beyond(
        cls, context: CheckContext, tally: Tally, inner: float, outer: float
    ) -> "SuspectRows":
        """Every row past the middle of a gap, as a tally may be a sample."""
        limit, above = (inner + outer) / 2, outer > inner
        rows = (tally.numbers > limit if above else tally.numbers < limit) & context.used
        shown = f"{'over' if above else 'under'} {limit:.6g}"
        found = f"({tally.given.numeric_code} {'>' if above else '<'} {limit:.9g})"
        return cls(context, tally, rows, shown, found)

    @cached_property
    def _fit_without(self) -> Fit[None] | None:
        return self.context.quick_fit(~self.rows)

    def matter(self) -> bool:
        """Whether the fit depends on these rows: a slope moves, or its precision does."""
        every, rest = self.context.whole_fit, self._fit_without
        if every is None or rest is None or every.builder.terms.names != rest.builder.terms.names:
            return True
        errors = np.sqrt([every.wald.variances[1:], rest.wald.variances[1:]])
        moves = np.abs(every.wald.estimates - rest.wald.estimates)[1:]
        return bool(
            ((moves > MATERIAL_BIAS * errors.min(axis=0)) | (2 * errors[0] < errors[1])).any()
        )

    def misfit(self) -> bool:
        """A score test of a dummy for these rows."""
        context, study, rest = self.context, self.context.study, self._fit_without
        if rest is None or len(rest.units.terms.names) != len(study.builder.terms.names):
            return False
        design = rest.design(study.variables.values)
        eta, family = rest.units.standardised(rest.naive) @ design, study.builder.model.family
        if (offset := study.readings.offset) is not None:
            eta += offset[context.used] / family.scale
        score = self._score_in_sets if study.problem.risk_sets else self._score
        total, variance, gradient = score(rest, design, eta)
        variance += rest.contrast(gradient[None] / family.scale).variances[0]
        return bool(total**2 > SUSPECT_OUTCOME_Z**2 * variance)

    def _score(self, rest: Fit[None], design: Array, eta: Array) -> tuple[float, float, Array]:
        """The dummy's score, its variance, and its slope in the other coefficients."""
        study, used = self.context.study, self.context.used
        total, variance, gradient = 0.0, 0.0, np.zeros(len(design))
        family = study.builder.model.family
        for y, members in family.groups(study.outcome.y[used], self.rows[used]):
            weights, score = study.variables.weights[members], family.score(y, eta[members])
            information = weights * family.curvature(y, eta[members], score)
            total, variance = total + weights @ score, variance + weights @ information
            gradient += design[:, members] @ information
        return total, variance * rest.dispersion, gradient

    def _score_in_sets(
        self, rest: Fit[None], design: Array, eta: Array
    ) -> tuple[float, float, Array]:
        """The same in the partial likelihood, where a row that rules its set varies little."""
        sets = self.context.study.problem.risk_sets
        assert sets
        order, dummy = (
            np.searchsorted(np.flatnonzero(self.context.used), sets.rows),
            self.rows[sets.rows],
        )
        terms = np.vstack([design[:, order], dummy])
        partial = PartialLikelihood(sets, np.zeros(len(terms)), terms, eta[order])
        weight = np.average(sets.weights[dummy], weights=partial.expected[dummy] + 1e-300)
        *gradient, information = partial.information[-1]
        return partial.score[-1], weight * max(information, 0), np.array(gradient)

    def finding(self, why: str) -> Finding:
        given, predictor = self.tally.given, self.tally.given.predictor
        saw = f"Column {given.name!r} reads {self.shown} in {rows_text(self.rows)}. {why}"
        if self.context.steps:
            return Finding(
                f"{saw} That is after the pipeline's steps.",
                "Correct or drop those rows. To have the raw values named",
                CONVERT_PIPELINE,
            )
        again = (
            predictor
            and (predictor.error.has_substudy or predictor.error.is_internal)
            and given.place
        )
        if again or (predictor and predictor.error.interchangeable):
            line = f"{given.code} = np.where({self.found}, np.nan, {given.numeric_code})"
            return Finding(saw, "Mark them as missing", line)
        beside = {name: each for name, each in self.context.beside.items() if each is not None}
        kept = (
            name if hasattr(each, "shape") else f"np.array({name})" for name, each in beside.items()
        )
        line = f"{', '.join(['X', *beside])} = {'[keep], '.join(['X', *kept])}[keep]"
        return Finding(saw, "Correct those rows, or drop them", f"keep = ~{self.found}; {line}")
