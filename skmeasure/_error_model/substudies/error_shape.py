"""Errors that are not normal, or that grow with the value: whether that matters, and their law."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._model.error_distribution import ErrorDistribution
from ..._numerics.batched import Array
from ..._numerics.forward_selection import Evidence
from ..._numerics.maximum import MaximumLikelihood
from ..._numerics.regression import score_test
from ..._thresholds import ERROR_MIXTURE_GAINS
from ..bias_sensitivity import BiasSensitivity
from ..parameters import HETEROSCEDASTIC_RANGE, Entry, ErrorParameters
from ..stack import Members, Stack

MAX_ERROR_COMPONENTS = 3
_PARTS = ("log odds, against the first,", "mean, in SDs,", "spread, in SDs,")
#: No component is narrower than this many SDs of the error.
_FLOOR = 0.05
#: Beyond this the rare errors are so far out that their size no longer adds to the bias.
_MOST_KURTOSIS = 30.0


@dataclass(frozen=True)
class ObservedErrors:
    """What a sub-study shows of one variable's error."""

    members: Members
    #: From the parameters to each row's error in SDs; for replicates, that of a difference.
    standardised: Callable[[ErrorParameters], Array]
    paired: bool
    #: Each row's true value, or its mean reading, in SDs.
    levels: Array
    #: The step to which the errors are rounded, in SDs.
    resolution: float

    def cumulants(self, parameters: ErrorParameters) -> tuple[float, float, float]:
        """Return one error's skewness and excess kurtosis, and the larger of their z-scores."""
        errors, weights = self.standardised(parameters), self.members.rows.weights
        size, weights = weights.sum() ** 2 / (weights @ weights), weights / weights.sum()
        errors = errors / np.sqrt(weights @ errors**2 + 1e-300)
        skew, kurtosis = weights @ errors**3 * (not self.paired), weights @ errors**4 - 3
        z = max(abs(skew) / 6**0.5, kurtosis / 24**0.5) * size**0.5
        return float(skew), float(kurtosis * (1 + self.paired)), float(z)

    def heteroscedasticity(self, parameters: ErrorParameters) -> tuple[float, float]:
        """About the rise in the variance's logarithm for each SD of the level, and its z-score."""
        weights, ones = self.members.rows.weights, np.ones(len(self.levels))
        squares, levels = (
            self.standardised(parameters) ** 2,
            np.clip(self.levels, *HETEROSCEDASTIC_RANGE),
        )
        misfit = squares / (np.average(squares, weights=weights) + 1e-300) - 1
        levels -= np.average(levels, weights=weights)
        slope = weights @ (levels * misfit) / (weights @ levels**2 + 1e-300)
        # The errors' sizes show a trend more surely than their squares, which a few rows rule.
        sizes = np.sqrt(squares) / (np.average(np.sqrt(squares), weights=weights) + 1e-300) - 1
        return float(slope), score_test(sizes, ones, ones[None], levels, weights)


def non_normal_bias(bias_sensitivity: BiasSensitivity, skew: float, kurtosis: float) -> float:
    """In SEs, about what taking such an error as normal does to a slope. Fitted to simulations."""
    steep = max(1.0, bias_sensitivity.slope)
    by_skew, by_tails = (0.6, 0.3) if bias_sensitivity.curved else (0.2 * steep, 0.05 * steep**2)
    tails = by_tails * bias_sensitivity.unreliability**2 * min(abs(kurtosis), _MOST_KURTOSIS)
    return (by_skew * bias_sensitivity.unreliability**1.5 * abs(skew) + tails) * bias_sensitivity.z


def heteroscedastic_bias(bias_sensitivity: BiasSensitivity, log_variance_slope: float) -> float:
    """The same for an error that grows with the value, taken as constant."""
    factor = 1.0 if bias_sensitivity.curved else 0.25 * max(1.0, bias_sensitivity.slope)
    return factor * bias_sensitivity.unreliability * abs(log_variance_slope) * bias_sensitivity.z


def fit_error_distribution(
    stack: Stack, variable: int, errors: ObservedErrors, most: int
) -> Evidence:
    """Add a mixture of up to ``most`` normals to the stack, if it fits better than one normal.

    The result is the gain in log-likelihood from a second component, with the gain required.
    """
    floor, weights = max(_FLOOR, errors.resolution / 2), errors.members.rows.weights
    values, free = errors.standardised(stack.parameters), [0, 2] if errors.paired else [0, 1, 2]

    def logs(values: Array, point: Array) -> Array:
        mixture = np.zeros((3, (len(point) + 1) // len(free)))
        mixture[free] = np.append(0, point).reshape(len(free), -1)
        law = ErrorDistribution.of(mixture, floor)
        return (law.of_mean(2) if errors.paired else law).log_density(values)

    def fitted(*start: list[float]) -> MaximumLikelihood:
        return MaximumLikelihood.of(
            lambda p: logs(values, p), weights, np.array(start)[free].ravel()[1:]
        )

    core = float(np.median(np.abs(values))) / 0.6745 + 0.05
    side = float(np.sign(weights @ values**3))
    best, kept = fitted([0], [0], [1]), 1
    candidates = [
        (
            [[0, -2.5], [0, 0.5 * side], [core, 3]],
            [[0, -0.5], [-0.3 * side, 0.5 * side], [0.5, 1.3]],
        ),
        ([[0, -0.7, -3.5], [-0.2 * side, 0.2 * side, 0.5 * side], [0.6 * core, 1.2, 3.5]],),
    ]
    gains = []
    for size, price, starts in zip(
        range(2, most + 1), ERROR_MIXTURE_GAINS, candidates, strict=False
    ):
        larger = max((fitted(*start) for start in starts), key=lambda maximum: maximum.total)
        gains.append(Evidence(larger.total - best.total, price))
        if gains[-1].margin < 0:
            break
        best, kept = larger, size
    if kept == 1:
        return gains[0]
    entries = [
        Entry(
            f"{_PARTS[part]} of the error's component {c + 1}",
            variable,
            "mixtures",
            (variable, part, c),
        )
        for part in free
        for c in range(kept)
    ][1:]
    stack.parameters = replace(
        stack.parameters, mixture_forms=stack.parameters.mixture_forms | {variable: (kept, floor)}
    )
    best = replace(best, point=np.append(best.point[:-kept], np.abs(best.point[-kept:])))
    stack.assign(entries, best.point)

    def scores(parameters: ErrorParameters) -> Array:
        own = errors.standardised(parameters)
        return replace(best, logs=lambda p: logs(own, p)).scores(best.point)[1]

    stack.add(entries, scores, errors.members, {variable}, best.bread() / weights.sum())
    return gains[0]
