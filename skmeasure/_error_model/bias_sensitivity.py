"""How much a fit has riding on one variable's error, judged without making the fit."""

from dataclasses import dataclass

import numpy as np

from .._input.model_spec import ModelSpec
from .._model.outcome import Outcome
from .._numerics.batched import Array
from .measurement import Measurements


@dataclass(frozen=True)
class BiasSensitivity:
    #: The error's part of the readings' variance, given the other variables.
    unreliability: float
    #: Of the naive effect: its z-score, and its size in logits for each SD.
    z: float
    slope: float
    #: Whether it has a square, a curve or a product with another noisy variable.
    curved: bool

    @classmethod
    def of(
        cls, spec: ModelSpec, measured: Measurements, j: int, outcome: Outcome, weights: Array
    ) -> "BiasSensitivity":
        """For the j-th noisy variable."""
        variable, formula, y = (
            spec.noisy_variables[j],
            spec.formula,
            outcome.signal(weights),
        )
        if measured.missing is not None:
            weights = weights * ~measured.missing[j]
        weights, predictor = weights / weights.sum(), spec.owners[variable]
        values = measured.values - (measured.values @ weights)[:, None]
        values /= (sds := np.sqrt(values**2 @ weights) + 1e-300)[:, None]
        others = np.vstack([np.ones(len(weights)), np.delete(values, variable, axis=0)])
        noisy = (
            all(spec.predictors[f.predictor].noisy for f in p) or (predictor, 2) in p
            for p in formula.interactions
            if predictor in (p[0].predictor, p[1].predictor)
        )
        squared = formula.squares is True or predictor in (formula.squares or ())
        curved = squared or predictor in formula.curves or any(noisy)
        slope, z, left = last_slope(np.vstack([others, values[variable]]), y, weights)
        if curved:
            design = np.vstack([others, values[variable], values[variable] ** 2])
            z = float(np.hypot(z, last_slope(design, y, weights)[1]))
        error = (
            weights @ np.broadcast_to(measured.error[:, j, j], len(weights)) / sds[variable] ** 2
        )
        spread = weights @ (y - weights @ y) ** 2 + 1e-300
        return cls(
            float(min(error / (left + 1e-300), 1)), z, abs(slope) * left**0.5 / spread, curved
        )


def last_slope(design: Array, response: Array, weights: Array) -> tuple[float, float, float]:
    """A weighted regression's last coefficient, its z-score, and that column's own variance."""
    others, pair = design[:-1], np.array([design[-1], response], dtype=float)
    precision = np.linalg.pinv((others * weights) @ others.T, rtol=1e-11)
    last, rest = pair - (pair * weights) @ others.T @ precision @ others
    if (spread := weights @ last**2) < 1e-9 * weights.sum():
        return 0.0, 0.0, 0.0
    slope = weights @ (last * rest) / spread
    parts, misfit = (weights * last) ** 2, (rest - slope * last) ** 2
    # The sandwich alone is too small where a few rows decide the slope.
    error = np.sqrt(max(parts @ misfit, parts.sum() * np.average(misfit, weights=weights))) / spread
    z = abs(slope) / (error + 1e-12 * np.abs(response).max() + 1e-300)
    return float(slope), float(z), float(spread / weights.sum())
