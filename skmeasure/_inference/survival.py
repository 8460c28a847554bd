"""The baseline hazard of a Cox model, and the survival curves that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._input.column import label_text
from .._methods.cox.conditional_score import conditional
from .._model.block import Block
from .._model.partial_likelihood import PartialLikelihood
from .._model.prediction import PosteriorAverage
from .._numerics.batched import Array
from .._solve.loss import partial_likelihood
from .._study.study import Study
from .._text import listing
from .fit import Fit


@dataclass(frozen=True, repr=False, eq=False)
class SurvivalFunction:
    """A step function, as scikit-survival's: call it with times, or read ``x`` and ``y``."""

    x: Array
    #: The group's event times, and its cumulative hazard before the first and from each.
    _times: Array
    _hazards: Array
    #: The values that the row's relative risk may have, and their chances.
    _risks: Array
    _probabilities: Array

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, float(self.x[-1])

    @property
    def y(self) -> Array:
        return np.asarray(self(self.x))

    def __call__(self, times: Any) -> Array | float:
        times = np.asarray(times, dtype=float)
        if not ((times >= 0) & (times <= self.x[-1] * (1 + 1e-11))).all():
            raise ValueError(f"The times must be within the follow-up, from 0 to {self.x[-1]:g}.")
        hazards = self._hazards[np.searchsorted(self._times, times * (1 + 1e-11), "right")]
        return np.minimum(np.exp(-np.multiply.outer(hazards, self._risks)) @ self._probabilities, 1)

    def __repr__(self) -> str:
        return f"SurvivalFunction({self.y[-1]:.3g} at time {self.x[-1]:g})"


@dataclass(frozen=True)
class Baseline:
    """For true values at which the standardised η is zero."""

    times: Array
    #: By label: as in ``SurvivalFunction``.
    steps: dict[str, tuple[Array, Array]]

    @classmethod
    def of(cls, study: Study, fit: Fit[Any]) -> "Baseline":
        partial = _with_mean_risks(study, fit)
        sets, follow_up = partial.sets, partial.sets.follow_up
        jumps = sets.over_cases(
            partial.hazard_increments * np.exp(np.minimum(-partial.level[sets.cases], 300))
        )
        first = sets.example_cases
        edges = np.searchsorted(follow_up.groups[first], np.arange(1, len(follow_up.labels)))
        times, jumps_by_group = np.split(follow_up.exit[first], edges), np.split(jumps, edges)
        steps = {
            label_text(follow_up.labels[j]): (times[j], np.append(0, jumps_by_group[j].cumsum()))
            for j in np.unique(follow_up.groups)
        }
        return cls(np.unique(follow_up.exit), steps)

    def curves(
        self, groups: Array, labels: Array, distributions: Iterator[tuple[Array, Array]]
    ) -> Array:
        """``distributions`` has each row's relative risks and their chances."""
        keys = {j: label_text(labels[j]) for j in np.unique(groups)}
        if unseen := [key for key in keys.values() if key not in self.steps]:
            raise ValueError(
                f"The fit has no baseline hazard for {listing(unseen)}, only for "
                f"{listing(self.steps)}. Leave out those rows."
            )
        pairs = zip(groups, distributions, strict=True)
        curves = (SurvivalFunction(self.times, *self.steps[keys[j]], *law) for j, law in pairs)
        return np.fromiter(curves, object, len(groups))


def _with_mean_risks(study: Study, fit: Fit[Any]) -> PartialLikelihood:
    """Breslow's estimate needs risks whose sum over a set is that of the true ones."""
    problem, model = study.problem, study.problem.model
    if fit.prediction_rule is None:
        return partial_likelihood(problem, fit.coef)
    if len(model.basis) == 1 + len(model.measurement.classical) and not problem.marginal:
        return conditional(problem.with_stated_bars(), fit.coef)
    assert problem.risk_sets
    risks = [
        fit.prediction_rule.predict(fit.coef, b) for b in problem.blocks(fit.prediction_rule.nodes)
    ]
    return PartialLikelihood(
        problem.risk_sets, fit.coef, problem.design, np.log(np.hstack(risks) + 1e-300)
    )


def risks_given_readings(fit: Fit[Any], rows: Block) -> Iterator[tuple[Array, Array]]:
    """Each row's quadrature over its true values."""
    assert isinstance(fit.prediction_rule, PosteriorAverage)
    for block in rows.split(fit.prediction_rule.nodes):
        risks, probabilities = [], []
        for probability, law in fit.prediction_rule.integrals(fit.coef, block):
            risks.append(fit.builder.family.mean(law.eta()))
            probabilities.append(
                law.nodes.weights[:, None] * probability * (1 if law.mass is None else law.mass)
            )
        yield from zip(np.vstack(risks).T, np.vstack(probabilities).T, strict=True)
