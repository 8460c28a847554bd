"""Fit a mixture of normals to values that are seen only through normal error."""

from dataclasses import dataclass

import numpy as np

from . import batched
from .batched import Array
from .binning import binned

MAX_COMPONENTS = 6
_ERROR_GROUPS = 8
_BINS_PER_SD = 10
_SAMPLE_ROWS = 4000
_CYCLES = 12


@dataclass(frozen=True)
class NormalMixture:
    proportions: Array
    means: Array
    covariances: Array


def deconvolve(
    readings: Array,
    error: Array,
    weights: Array,
    covariance: Array,
    *,
    size: int | None,
    price: float,
    floor: float,
) -> NormalMixture:
    """Components for centred readings whose true values have the given overall covariance.

    Components are split one at a time: ``size`` of them, or else for as long as the
    log-likelihood gains ``price`` for each new parameter. In every direction, each has at least
    ``floor`` times the overall variance.
    """
    dimension = len(covariance)
    colour = np.linalg.cholesky(covariance)
    whiten = np.linalg.inv(colour)
    data = _Grouped(
        batched.apply(whiten[None], readings), whiten @ error @ whiten.T, weights, floor
    )
    best = NormalMixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])
    score = data.step(best)[1]
    cost = price * (dimension + 1) * (dimension + 2) / 2
    while len(best.proportions) < (size or MAX_COMPONENTS):
        candidate, candidate_score = data.maximise(data.split(best))
        if size is None and not (candidate_score - score) * data.count > cost:
            break
        best, score = candidate, candidate_score
    return NormalMixture(
        best.proportions, best.means @ colour.T, colour @ best.covariances @ colour.T
    )


class _Grouped:
    """Readings in a few groups of like error, so that an EM step is two matrix products."""

    def __init__(self, readings: Array, error: Array, weights: Array, floor: float) -> None:
        dimension, self.floor = len(readings), floor
        if dimension > 1:
            rows = np.linspace(0, len(weights) - 1, min(len(weights), _SAMPLE_ROWS)).astype(int)
            readings, error, weights = readings[:, rows], batched.select(error, rows), weights[rows]
        self.count = weights.sum() ** 2 / (weights @ weights)
        members = [slice(None)] if len(error) == 1 else _like_errors(error)
        self.error = np.array(
            [
                batched.average(batched.select(error, m), weights[m] / weights[m].sum())
                for m in members
            ]
        )
        groups = [(readings[:, m], weights[m] / weights.sum()) for m in members]
        if dimension == 1:
            groups = [binned(values, mass, _BINS_PER_SD) for values, mass in groups]
        length = max(len(mass) for _, mass in groups)
        self.weights = np.zeros((len(groups), 1, length))
        self.values = np.zeros((len(groups), dimension, length))
        for j, (values, mass) in enumerate(groups):
            self.values[j, :, : len(mass)], self.weights[j, 0, : len(mass)] = values, mass
        products = (self.values[:, :, None] * self.values[:, None]).reshape(len(groups), -1, length)
        self.features = np.concatenate([np.ones_like(self.weights), self.values, products], axis=1)
        #: The same, as estimates for the true values: (groups, rows, moments).
        self.moments = self.features.mT.copy()
        self.moments[:, :, 1 + dimension :] -= self.error.reshape(len(groups), 1, -1)

    def _responsibilities(self, mixture: NormalMixture) -> tuple[Array, Array, float]:
        total = mixture.covariances + self.error[:, None]
        precision = batched.inverse(total)
        linear = (precision @ mixture.means[:, :, None])[..., 0]
        constant = np.log(mixture.proportions) - 0.5 * (
            batched.log_determinant(total) + (linear * mixture.means).sum(axis=-1)
        )
        quadratic = -0.5 * precision.reshape(*constant.shape, -1)
        logs = np.concatenate([constant[..., None], linear, quadratic], axis=-1) @ self.features
        top = logs.max(axis=1, keepdims=True)
        joint = np.exp(logs - top)
        density = joint.sum(axis=1, keepdims=True)
        score = float(np.vdot(self.weights, top + np.log(density)))
        return joint * (self.weights / density), total, score

    def step(self, mixture: NormalMixture) -> tuple[NormalMixture, float]:
        """The next mixture, and this one's mean log-likelihood."""
        responsibilities, total, score = self._responsibilities(mixture)
        dimension = mixture.means.shape[1]
        sums = responsibilities @ self.moments  # (groups, components, moments)
        sums[..., 0] += 1e-200
        counts = sums[..., 0].sum(axis=0)
        if len(sums) == 1:
            first = second = sums[0] / counts[:, None]
        else:
            # Precise groups count for more; in one dimension this is Fisher scoring.
            trust = 1 / total.trace(axis1=2, axis2=3)
            pooled = np.einsum("pgc,gcm->pcm", [trust, trust**2], sums)
            first, second = pooled / pooled[..., :1]
        means, centres = first[:, 1 : 1 + dimension], second[:, 1 : 1 + dimension]
        cross = (means / 2 - centres)[:, :, None] * means[:, None]
        covariances = second[:, 1 + dimension :].reshape(cross.shape) + cross + cross.mT
        return NormalMixture(counts, means, floored(covariances, self.floor)), score

    def maximise(self, mixture: NormalMixture) -> tuple[NormalMixture, float]:
        """EM, accelerated by squared extrapolation (SQUAREM)."""
        previous = -np.inf
        for _ in range(_CYCLES):
            once, score = self.step(mixture)
            if (score - previous) * self.count < 0.02:
                break
            twice, to_beat = self.step(once)
            leap, leap_score = self.step(_extrapolated(mixture, once, twice, self.floor))
            mixture, previous = (leap if leap_score > to_beat else twice), score
        return mixture, score

    def split(self, mixture: NormalMixture) -> NormalMixture:
        """Split the least normal component into a core and a wider tail on its skewed side."""
        responsibilities, total, _ = self._responsibilities(mixture)
        offsets = self.values[:, None] - mixture.means[:, :, None]
        scaled = np.linalg.solve(np.linalg.cholesky(total), offsets)
        radius, dimension = (scaled**2).sum(axis=2), mixture.means.shape[1]
        mass = responsibilities.sum(axis=(0, 2)) + 1e-200
        skew = np.einsum("gcn,gcan->ca", responsibilities * (radius - dimension - 2), scaled)
        tails = (responsibilities * (radius**2 - dimension * (dimension + 2))).sum(axis=(0, 2))
        j = int(np.argmax(((skew**2).sum(axis=1) + tails**2 / (4 * dimension)) / mass))
        mean, covariance, proportion = (
            mixture.means[j],
            mixture.covariances[j],
            mixture.proportions[j],
        )
        shift = np.linalg.cholesky(covariance) @ skew[j] / (np.linalg.norm(skew[j]) + 1e-200)
        along = np.outer(shift, shift)
        return NormalMixture(
            np.append(np.delete(mixture.proportions, j), [0.65 * proportion, 0.35 * proportion]),
            np.vstack([np.delete(mixture.means, j, 0), mean - 0.4 * shift, mean + 0.75 * shift]),
            np.vstack(
                [np.delete(mixture.covariances, j, 0), [covariance - 0.55 * along, covariance]]
            ),
        )


def _like_errors(error: Array) -> list[Array]:
    size = error.trace(axis1=1, axis2=2)
    band = np.log(size + 0.05)
    group = np.round((band - band.min()) / (np.ptp(band) + 1e-12) * (_ERROR_GROUPS - 1))
    return [np.flatnonzero(group == j) for j in np.unique(group)]


def floored(covariances: Array, floor: float) -> Array:
    if covariances.shape[-1] == 1:
        return np.maximum(covariances, floor)
    variances, axes = np.linalg.eigh(covariances)
    return (axes * np.maximum(variances, floor)[:, None]) @ axes.mT


def _extrapolated(
    start: NormalMixture, once: NormalMixture, twice: NormalMixture, floor: float
) -> NormalMixture:
    a, b, c = (
        np.concatenate([np.log(m.proportions), m.means.ravel(), m.covariances.ravel()])
        for m in (start, once, twice)
    )
    speed, turn, (count, dimension) = b - a, c - 2 * b + a, start.means.shape
    leap = min(max(np.sqrt(speed @ speed / (turn @ turn + 1e-200)), 1.0), 20.0)
    point, end = a + 2 * leap * speed + leap**2 * turn, count * (1 + dimension)
    logs, means = point[:count], point[count:end].reshape(count, dimension)
    covariances = point[end:].reshape(count, dimension, dimension)
    proportions = np.exp(logs - logs.max()) + 1e-200
    return NormalMixture(proportions / proportions.sum(), means, floored(covariances, floor))
