"""Fit a mixture of normals for X by EM, from readings W = X + U with normal error U.

Within a component, W has the covariance V + Σ, where Σ is the error's. The M-step therefore takes
weighted moments of W and subtracts Σ. In the shapes, g counts groups of rows with similar Σ, c the
components, k the variables and n the rows of a group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import batched
from .batched import Array, effective_size
from .binning import binned
from .forward_selection import Evidence
from .mixture import NormalMixture, add_components
from .triangle import Triangle

#: For speed, rows are pooled into this many groups by the size of their error.
_ERROR_GROUPS = 8
#: One variable's readings are binned this finely. Several variables are subsampled instead.
_BINS_PER_SD = 10
_SAMPLE_ROWS = 4000
#: EM stops after this many accelerated cycles, or once a cycle gains this little log-likelihood.
_MAX_CYCLES = 12
_TOL = 0.02


def deconvolve(
    readings: Array,
    error: Array,
    weights: Array,
    covariance: Array,
    required_gains: Sequence[float],
    floor: float,
) -> tuple[NormalMixture, list[Evidence]]:
    """Fit centred readings, of shape (k, rows), whose true values have this overall covariance.

    ``required_gains`` and the second result are as in ``add_components``. In every direction, a
    component has at least ``floor`` times the overall variance.
    """
    root = np.linalg.cholesky(covariance)
    whiten = np.linalg.inv(root)
    em = _GroupedEM(
        batched.apply(whiten[None], readings), whiten @ error @ whiten.T, weights, floor
    )
    normal = NormalMixture.normal(np.eye(len(covariance)))
    start = _EMFit(normal, em.step(normal)[1])
    fit, gains = add_components(
        start, lambda fit: em.maximise(em.split(fit.mixture)), required_gains
    )
    return fit.mixture.transformed(root), gains


class _EMFit(NamedTuple):
    mixture: NormalMixture
    log_likelihood: float


class _GroupedEM:
    """The rows of a group share one error covariance, so an EM step is two matrix products."""

    def __init__(self, readings: Array, error: Array, weights: Array, floor: float) -> None:
        dimension = len(readings)
        if dimension > 1:
            rows = np.linspace(0, len(weights) - 1, min(len(weights), _SAMPLE_ROWS)).astype(int)
            readings = readings[:, rows]
            error = batched.select(error, rows)
            weights = weights[rows]
        self.floor = floor
        self.effective_size = effective_size(weights)
        members = [slice(None)] if len(error) == 1 else _group_by_error(error)
        self.error = np.array(  # (g, k, k)
            [
                batched.average(batched.select(error, m), weights[m] / weights[m].sum())
                for m in members
            ]
        )
        groups = [(readings[:, m], weights[m] / weights.sum()) for m in members]
        if dimension == 1:
            groups = [binned(values, mass, _BINS_PER_SD) for values, mass in groups]
        # Short groups are padded with rows of no weight.
        length = max(len(mass) for _, mass in groups)
        self.weights = np.zeros((len(groups), 1, length))
        self.values = np.zeros((len(groups), dimension, length))
        for j, (values, mass) in enumerate(groups):
            self.values[j, :, : len(mass)] = values
            self.weights[j, 0, : len(mass)] = mass
        self.triangle = Triangle.of(dimension)
        products = self.values[:, self.triangle.rows] * self.values[:, self.triangle.columns]
        #: Shape (g, m, n): 1, w and a triangle of wwᵀ, in which a normal log density is linear.
        self.features = np.concatenate([np.ones_like(self.weights), self.values, products], axis=1)
        #: Shape (g, n, m): unbiased estimates of 1, x and that triangle of xxᵀ.
        self.moments = self.features.copy().mT
        self.moments[:, :, 1 + dimension :] -= self.triangle.entries(self.error)[:, None]

    def _e_step(self, mixture: NormalMixture) -> tuple[Array, Array, float]:
        """Return the weighted responsibilities (g, c, n), V + Σ, and the log-likelihood."""
        total = mixture.covariances + self.error[:, None]  # (g, c, k, k)
        precision = batched.inverse(total)
        linear = (precision @ mixture.means[:, :, None])[..., 0]
        constant = np.log(mixture.proportions) - 0.5 * (
            batched.log_determinant(total) + (linear * mixture.means).sum(axis=-1)
        )
        quadratic = -0.5 * self.triangle.coefficients(precision)
        logs = np.concatenate([constant[..., None], linear, quadratic], axis=-1) @ self.features
        top = logs.max(axis=1, keepdims=True)
        joint = np.exp(logs - top)
        density = joint.sum(axis=1, keepdims=True)
        log_likelihood = self.effective_size * np.vdot(self.weights, top + np.log(density))
        return joint * (self.weights / density), total, log_likelihood

    def step(self, mixture: NormalMixture) -> tuple[NormalMixture, float]:
        """Return the next mixture, and this one's log-likelihood."""
        responsibilities, total, log_likelihood = self._e_step(mixture)
        dimension = mixture.means.shape[1]
        sums = responsibilities @ self.moments  # (g, c, m)
        sums[..., 0] += 1e-200
        proportions = sums[..., 0].sum(axis=0)
        if len(sums) == 1:
            for_mean = for_covariance = sums[0] / proportions[:, None]
        else:
            # Precise groups count for more; in one dimension this is Fisher scoring.
            precision = 1 / total.trace(axis1=2, axis2=3)
            pooled = np.einsum("pgc,gcm->pcm", [precision, precision**2], sums)
            for_mean, for_covariance = pooled / pooled[..., :1]
        means = for_mean[:, 1 : 1 + dimension]
        # E[(x − μ)(x − μ)ᵀ] = E[xxᵀ] + C + Cᵀ, with C = (μ / 2 − E[x]) μᵀ.
        cross = (means / 2 - for_covariance[:, 1 : 1 + dimension])[:, :, None] * means[:, None]
        covariances = self.triangle.matrices(for_covariance[:, 1 + dimension :]) + cross + cross.mT
        return NormalMixture(proportions, means, covariances).floored(self.floor), log_likelihood

    def maximise(self, mixture: NormalMixture) -> _EMFit:
        """Run EM, accelerated by squared extrapolation (SQUAREM)."""
        previous = -np.inf
        for _ in range(_MAX_CYCLES):
            once, log_likelihood = self.step(mixture)
            if log_likelihood - previous < _TOL:
                break
            previous = log_likelihood
            twice, plain_value = self.step(once)
            leap, leap_value = self.step(_extrapolated(mixture, once, twice).floored(self.floor))
            mixture = leap if leap_value > plain_value else twice
        return _EMFit(mixture, log_likelihood)

    def split(self, mixture: NormalMixture) -> NormalMixture:
        """Split the component whose readings have the most skewness and kurtosis."""
        responsibilities, total, _ = self._e_step(mixture)
        dimension = mixture.means.shape[1]
        deviations = self.values[:, None] - mixture.means[:, :, None]
        whitened = batched.inverse(np.linalg.cholesky(total)) @ deviations  # (g, c, k, n)
        distances = (whitened**2).sum(axis=2)
        mass = responsibilities.sum(axis=(0, 2)) + 1e-200
        skew = np.einsum("gcn,gckn->ck", responsibilities * (distances - dimension - 2), whitened)
        tails = (responsibilities * (distances**2 - dimension * (dimension + 2))).sum(axis=(0, 2))
        j = int(np.argmax(((skew**2).sum(axis=1) + tails**2 / (4 * dimension)) / mass))
        return mixture.split(j, skew[j])


def _group_by_error(error: Array) -> list[Array]:
    """Return the rows in each of some equal bands of the log error variance."""
    logs = np.log(error.trace(axis1=1, axis2=2) + 0.05)
    group = np.round((logs - logs.min()) / (np.ptp(logs) + 1e-12) * (_ERROR_GROUPS - 1))
    return [np.flatnonzero(group == j) for j in np.unique(group)]


def _extrapolated(start: NormalMixture, once: NormalMixture, twice: NormalMixture) -> NormalMixture:
    """Take SQUAREM's step, from three successive iterates of EM."""
    a, b, c = (
        np.concatenate([np.log(m.proportions), m.means.ravel(), m.covariances.ravel()])
        for m in (start, once, twice)
    )
    velocity = b - a
    acceleration = c - 2 * b + a
    length = np.sqrt(velocity @ velocity / (acceleration @ acceleration + 1e-200))
    length = min(max(length, 1.0), 20.0)
    point = a + 2 * length * velocity + length**2 * acceleration
    count, dimension = start.means.shape
    end = count * (1 + dimension)
    means = point[count:end].reshape(count, dimension)
    return NormalMixture.from_logits(
        point[:count], means, point[end:].reshape(start.covariances.shape)
    )
