"""Small-sample corrections of the sandwich: a one-step jackknife or HC2, and degrees of freedom.

Both use the ordinary model's information, in *white* coordinates, where it is the identity. A unit,
which is a row or a cluster, holds the share L of it. Leaving the unit out moves the coefficients by
(I − L)⁻¹ times its influence.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._decision import Decision
from .._input.sampling import Sampling
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array, sums_by
from .._solve.loss import Loss
from .._solve.solution import Start
from .._thresholds import CROWDED_LEVERAGE, NEGLIGIBLE_LEVERAGE
from .few_units import WITHOUT_CORRECTIONS

#: A unit that alone decides a direction has no residual there, and would be divided by zero.
_MAX_LEVERAGE = 0.85
#: Below this total leverage, a stratum is left as it is, and a cluster needs only the first order.
_SMALL_LEVERAGE = 0.02


@dataclass(frozen=True)
class Leverage:
    sampling: Sampling
    #: Matrices from white coordinates to the coefficients, and back.
    from_white: Array
    to_white: Array
    #: Shape (white coordinates, rows). A row's L is the outer product of its column.
    roots: Array
    #: Whether many terms, such as group effects, give most rows a large leverage.
    crowded: bool

    @classmethod
    def of(cls, problem: Problem, fit: Start, sampling: Sampling) -> "Leverage":
        from_white = batched.relative_eigh(fit.information, fit.information)[1]
        roots = np.zeros((from_white.shape[1], len(sampling.weights)))
        for block, design, curvature in Loss.of(problem).curvatures(fit.coef):
            roots[:, block.rows] = from_white.T @ design * np.sqrt(np.abs(curvature))
        return cls(sampling, from_white, from_white.T @ fit.information, roots, problem.is_crowded)

    @cached_property
    def _hat_values(self) -> Array:
        return batched.dot(self.roots, self.roots)

    @cached_property
    def _largest(self) -> float:
        """The greatest leverage of a unit."""
        return float(self.sampling.totals(self._hat_values).max())

    @property
    def _uses_hc2(self) -> bool:
        """Whether every row has much leverage, so that the jackknife would overstate variances."""
        return self.crowded and self.sampling.clusters is None

    @property
    def decision(self) -> Decision:
        unit = "of a row" if self.sampling.clusters is None else "summed over a cluster"
        evidence = f"largest leverage {unit}", self._largest, NEGLIGIBLE_LEVERAGE
        if self._largest < NEGLIGIBLE_LEVERAGE:
            answer = "No"
        elif self._uses_hc2:
            answer = "Yes, by HC2"
            n_rows = self.sampling.total_count or np.count_nonzero(self.sampling.weights)
            evidence = "mean leverage", float(len(self.roots) / n_rows), CROWDED_LEVERAGE
        else:
            answer = "Yes, by the jackknife"
        question = "Are the residuals corrected for leverage?"
        override = "" if answer == "No" else WITHOUT_CORRECTIONS
        return Decision("standard errors", question, answer, *evidence, override)

    @cached_property
    def _strata(self) -> list[tuple[Array | slice, Array, Array]]:
        """For each stratum with much leverage: its rows, a change of coordinates, and their roots.

        With a unit left out, the rest of its stratum take its weight. That leaves the information
        A − m L, where A = I + m × the stratum's mean L, and m = n / (n − 1). The new coordinates
        make A the identity.
        """
        strata = self.sampling.strata
        totals = [1.0] if strata is None else np.bincount(strata, self._hat_values)
        result = []
        for stratum in np.flatnonzero(np.greater(totals, _SMALL_LEVERAGE)):
            rows = slice(None) if strata is None else np.flatnonzero(strata == stratum)
            roots = self.roots if isinstance(rows, slice) else self.roots.take(rows, axis=1)
            n_units = self.sampling.stratum_sizes[stratum]
            information = np.eye(len(roots)) + roots @ roots.T / (n_units - 1)
            change = np.linalg.inv(np.linalg.cholesky(information))
            result.append((rows, change, np.sqrt(n_units / (n_units - 1)) * change @ roots))
        return result

    def corrected(self, deviations: Array) -> Array:
        """Inflate the units' deviations, as ``Sampling.deviations`` gives them."""
        if self._largest < NEGLIGIBLE_LEVERAGE:
            return deviations
        if self._uses_hc2:
            return deviations / np.sqrt(1 - np.minimum(self._hat_values, _MAX_LEVERAGE))
        white = self.to_white @ deviations
        inflated = white.copy()
        for rows, change, roots in self._strata:
            if self.sampling.clusters is None:
                # A row's L has rank one, so this is the Sherman-Morrison formula.
                local = change @ white[:, rows]
                local += roots * (batched.dot(roots, local) * _gain(batched.dot(roots, roots)))
                inflated[:, rows] = change.T @ local
            else:
                units, clusters = np.unique(self.sampling.clusters[rows], return_inverse=True)
                local = _jackknife_clusters(change @ white[:, units], roots, clusters)
                inflated[:, units] = change.T @ local
        return deviations + self.from_white @ (inflated - white)

    def degrees(self, combinations: Array) -> Array:
        """Return Satterthwaite's degrees of freedom for linear combinations of the coefficients.

        They follow from the units' model-based contributions to each variance.
        """
        sampling = self.sampling
        sizes = sampling.stratum_sizes
        contributions = combinations @ self.from_white @ self.roots
        contributions *= contributions
        contributions *= sampling.weights
        contributions = sampling.totals(contributions)
        totals = sampling.by_stratum(contributions)
        squares = sampling.by_stratum(np.square(contributions, out=contributions))
        # Half the variance of the estimated variance, if the units' deviations are normal.
        noise = ((1 - 2 / sizes) * squares + (totals / sizes) ** 2) @ (sizes / (sizes - 1)) ** 2
        df = (totals.sum(axis=1) ** 2 + 1e-290) / (noise + 1e-300)
        return np.clip(df, 1, max(sampling.design_degrees, 1))


def _gain(leverage: Array) -> Array:
    """Compute (1 / (1 − h) − 1) / leverage, where h is the leverage held to its maximum."""
    held = np.minimum(leverage, _MAX_LEVERAGE)
    return np.where(leverage > held, held / np.maximum(leverage, _MAX_LEVERAGE), 1) / (1 - held)


def _jackknife_clusters(deviations: Array, roots: Array, clusters: Array) -> Array:
    """Multiply each cluster's deviation by (I − L)⁻¹. ``clusters`` has each row's cluster."""
    result = deviations.copy()
    is_large = np.bincount(clusters, batched.dot(roots, roots)) > _SMALL_LEVERAGE
    if not is_large.all():  # To first order, the inverse is I + L.
        result += sums_by(clusters, roots * batched.dot(roots, deviations[:, clusters]))
    order = np.argsort(clusters, kind="stable")
    edges = np.append(0, np.bincount(clusters).cumsum())
    for unit in np.flatnonzero(is_large):
        members = roots.take(order[edges[unit] : edges[unit + 1]], axis=1)
        if members.shape[1] > len(members):
            leverage, axes = np.linalg.eigh(members @ members.T)
        else:
            axes, singular_values, _ = np.linalg.svd(members, full_matrices=False)
            leverage = singular_values**2
        gains = leverage * _gain(leverage)
        result[:, unit] = deviations[:, unit] + axes @ (gains * (deviations[:, unit] @ axes))
    return result
