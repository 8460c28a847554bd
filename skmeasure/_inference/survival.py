"""The baseline hazard of a Cox model, and the survival curves that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from .._input.column import label_text
from .._methods.cox.conditional_score import conditional
from .._model.block import Block
from .._model.partial_likelihood import EfronLikelihood, PartialLikelihood
from .._model.prediction import LevelAverage, PosteriorAverage, PredictionRule
from .._numerics.batched import Array
from .._solve.loss import partial_likelihood
from .._study.study import Study
from .._text import listing
from .fit import Fit


@dataclass(frozen=True, repr=False, eq=False)
class SurvivalFunction:
    """A step function, as scikit-survival's: call it with times, or read ``x`` and ``y``."""

    x: Array
    #: The event times in the row's group, and the cumulative baseline hazard: 0, then at each.
    _times: Array
    _hazards: Array
    #: The values that the row's relative risk may have, and their probabilities.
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
    """Breslow's cumulative hazard, for true values at which the standardised η is zero."""

    times: Array
    #: By each group's label: its event times and cumulative hazards, as in ``SurvivalFunction``.
    steps: dict[str, tuple[Array, Array]]

    @classmethod
    def of(cls, study: Study, fit: Fit[Any]) -> "Baseline":
        likelihood = _with_mean_risks(study, fit)
        assert isinstance(likelihood, EfronLikelihood)
        sets = likelihood.sets
        follow_up = sets.follow_up
        # The risks were divided by exp(level) against overflow, so the increments are too large.
        rescaling = np.exp(np.minimum(-likelihood.level[sets.cases], 300))
        increments = sets.over_cases(likelihood.hazard_increments * rescaling)
        cases = sets.example_cases
        edges = np.searchsorted(follow_up.groups[cases], np.arange(1, len(follow_up.labels)))
        times = np.split(follow_up.exit[cases], edges)
        by_group = np.split(increments, edges)
        steps = {
            label_text(follow_up.labels[j]): (times[j], np.append(0, by_group[j].cumsum()))
            for j in np.unique(follow_up.groups)
        }
        return cls(np.unique(follow_up.exit), steps)

    def curves(
        self, groups: Array, labels: Array, distributions: Iterator[tuple[Array, Array]]
    ) -> Array:
        """Return each row's curve, from its possible relative risks and their probabilities."""
        keys = {j: label_text(labels[j]) for j in np.unique(groups)}
        if unseen := [key for key in keys.values() if key not in self.steps]:
            raise ValueError(
                f"The fit has no baseline hazard for {listing(unseen)}, only for "
                f"{listing(self.steps)}. Leave out those rows."
            )
        pairs = zip(groups, distributions, strict=True)
        curves = (SurvivalFunction(self.times, *self.steps[keys[j]], *risks) for j, risks in pairs)
        return np.fromiter(curves, object, len(groups))


def _with_mean_risks(study: Study, fit: Fit[Any]) -> PartialLikelihood:
    """Return a partial likelihood whose sums over the risk sets estimate the true risks' sums."""
    problem = study.problem
    rule = fit.prediction_rule
    if rule is None:
        return partial_likelihood(problem, fit.coef)
    is_linear = len(problem.model.basis) == 1 + len(problem.model.measurement.classical)
    if is_linear and not problem.lacks_readings:
        return conditional(problem.with_stated_bars(), fit.coef)
    assert problem.risk_sets
    risks = np.hstack([rule.predict(fit.coef, block) for block in problem.blocks(rule.nodes)])
    return EfronLikelihood(problem.risk_sets, fit.coef, problem.design, np.log(risks + 1e-300))


def risks_given_readings(fit: Fit[Any], rows: Block) -> Iterator[tuple[Array, Array]]:
    """Yield each row's relative risks at the nodes for its true values, and the nodes' weights."""
    rule = fit.prediction_rule
    assert rule
    for block in rows.split(rule.nodes):
        risks, weights = map(np.vstack, zip(*_risks_at_nodes(fit, rule, block), strict=True))
        yield from zip(risks.T, weights.T, strict=True)


def _risks_at_nodes(
    fit: Fit[Any], rule: PredictionRule, block: Block
) -> Iterator[tuple[Array, Array]]:
    """Yield the risks and their weights, of shape (nodes, rows), by true level and component."""
    if isinstance(rule, LevelAverage):
        levels = zip(special.softmax(rule.joint(block), axis=0), block.at_levels(), strict=True)
        for probability, at_level in levels:
            for risks, weights in _risks_at_nodes(fit, rule.at_true_levels, at_level):
                yield risks, probability * weights
        return
    assert isinstance(rule, PosteriorAverage)
    for probability, integral in rule.integrals(fit.coef, block):
        mass = 1 if integral.mass is None else integral.mass
        weights = integral.nodes.weights[:, None] * probability * mass
        yield fit.builder.family.mean(integral.eta()), weights
