"""Small-sample corrections of the sandwich: a one-step jackknife or HC2, and degrees of freedom.

Both work in whitened (*white*) coordinates, in which the ordinary model's information is the
identity. A unit, which is a row or a cluster, contributes the matrix L to it, whose trace is its
leverage. Leaving the unit out moves the coefficients by (I − L)⁻¹ times its influence.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._decision import Decision
from .._input.sampling import Sampling
from .._model.problem import Problem
from .._numerics import batched
from .._numerics.batched import Array, sums_by
from .._numerics.padded import Padded
from .._solve.loss import Loss
from .._solve.solution import Start
from .._thresholds import CROWDED_LEVERAGE, NEGLIGIBLE_LEVERAGE
from .few_units import WITHOUT_CORRECTIONS

#: A unit that alone decides a direction has no residual there, and would be divided by zero.
_MAX_LEVERAGE = 0.85
#: Below this total leverage, a stratum is left as it is, and a cluster needs only the first order.
_SMALL_LEVERAGE = 0.02
#: Condensing a cluster's roots pays if it divides their number by this.
_ROWS_PER_CONDENSED_ROOT = 3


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
        # Each row's values lie together in memory, as rows are gathered by cluster and by stratum.
        by_row = np.zeros((len(sampling.weights), from_white.shape[1]))
        for block, design, curvature in Loss.of(problem).curvatures(fit.coef):
            by_row[block.rows] = (design * np.sqrt(np.abs(curvature))).T @ from_white
        to_white = from_white.T @ fit.information
        return cls(sampling, from_white, to_white, by_row.T, problem.is_crowded)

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
    def _condensed(self) -> tuple[Array, Array]:
        """Fewer roots that give each unit the same L, and the unit of each.

        A large cluster needs no more of them than there are terms.
        """
        clusters = self.sampling.clusters
        if clusters is None:
            return self.roots, np.arange(self.roots.shape[1])
        n_terms = len(self.roots)
        is_large = np.bincount(clusters) > _ROWS_PER_CONDENSED_ROOT * n_terms
        if not is_large.any():
            return self.roots, clusters
        is_kept = ~is_large[clusters]
        roots = [self.roots.T[is_kept]]
        units = [clusters[is_kept]]
        for rows in Padded.batches(clusters, is_large):
            members = rows.taken(self.roots.T)  # (clusters, rows, terms)
            roots.append(batched.cholesky(members.mT @ members).mT.reshape(-1, n_terms))
            units.append(rows.groups.repeat(n_terms))
        return np.vstack(roots).T, np.concatenate(units)

    @cached_property
    def _strata(self) -> "_Strata":
        return _Strata.of(self.sampling, *self._condensed)

    @cached_property
    def _clusters(self) -> "_Clusters":
        return _Clusters.of(self._strata.roots, self._condensed[1])

    def corrected(self, deviations: Array) -> Array:
        """Inflate the units' deviations, as ``Sampling.deviations`` gives them."""
        if self._largest < NEGLIGIBLE_LEVERAGE:
            return deviations
        if self._uses_hc2:
            return deviations / np.sqrt(1 - np.minimum(self._hat_values, _MAX_LEVERAGE))
        white = self.to_white @ deviations
        roots = self._strata.roots
        local = self._strata.changed(white)
        if self.sampling.clusters is None:
            # A row's L has rank one, so this is the Sherman-Morrison formula.
            local += roots * (batched.dot(roots, local) * _gain(batched.dot(roots, roots)))
        else:
            local = self._clusters.inflated(local)
        inflated = self._strata.changed(local, transposed=True)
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


@dataclass(frozen=True)
class _Strata:
    """A change of coordinates for each stratum with much leverage. The others are left as they are.

    With a unit left out, the rest of its stratum take its weight. That leaves the information
    A − m L, where A = I + m × the stratum's mean L, and m = n / (n − 1). The new coordinates make A
    the identity.
    """

    #: For each batch of strata: their units, and their changes, of shape (strata, terms, terms).
    changes: list[tuple[Padded, Array]]
    #: The rows' roots of m L, in the new coordinates. They are zero in the other strata.
    roots: Array

    @classmethod
    def of(cls, sampling: Sampling, roots: Array, units: Array) -> "_Strata":
        strata = sampling.unit_strata[units]
        is_large = np.bincount(strata, batched.dot(roots, roots)) > _SMALL_LEVERAGE
        is_large |= sampling.strata is None
        by_row = roots.T.copy()
        changes = []
        for rows in Padded.batches(strata, is_large):
            members = rows.taken(by_row)  # (strata, rows, terms)
            n_units = sampling.stratum_sizes[rows.groups, None, None]
            information = np.eye(len(roots)) + members.mT @ members / (n_units - 1)
            change = np.linalg.inv(np.linalg.cholesky(information))
            rows.put(by_row, members @ (np.sqrt(n_units / (n_units - 1)) * change).mT)
            changes.append((Padded.of(sampling.unit_strata, rows.groups), change))
        by_row[~is_large[strata]] = 0
        return cls(changes, by_row.T)

    def changed(self, deviations: Array, transposed: bool = False) -> Array:
        result = deviations.copy()
        for units, change in self.changes:
            units.put(result.T, units.taken(deviations.T) @ (change if transposed else change.mT))
        return result


@dataclass(frozen=True)
class _Clusters:
    """The multiplication of each cluster's deviation by (I − L)⁻¹, where L = R Rᵀ."""

    roots: Array
    clusters: Array
    #: For each batch of clusters with much leverage: those clusters, and two stacks of matrices
    #: whose product is (I − L)⁻¹ − I. The other clusters need only the first order, L.
    large: list[tuple[Array, Array, Array]]
    has_small: bool

    @classmethod
    def of(cls, roots: Array, clusters: Array) -> "_Clusters":
        totals = np.bincount(clusters, batched.dot(roots, roots))
        is_large = totals > _SMALL_LEVERAGE
        large = []
        for rows in Padded.batches(clusters, is_large):
            members = rows.taken(roots.T).mT  # (clusters, terms, rows)
            is_tall = members.shape[2] < len(roots)
            leverages = members.mT @ members if is_tall else members @ members.mT
            gains = _matrix_gain(leverages, totals[rows.groups] > _MAX_LEVERAGE)
            factors = (members @ gains, members.mT) if is_tall else (gains, leverages)
            large.append((rows.groups, *factors))
        return cls(roots, clusters, large, bool(totals[~is_large].any()))

    def inflated(self, deviations: Array) -> Array:
        result = deviations.copy()
        if self.has_small:
            along = batched.dot(self.roots, deviations[:, self.clusters])
            result += sums_by(self.clusters, self.roots * along)
        for units, left, right in self.large:
            own = deviations.T[units, :, None]
            result[:, units] = (own + left @ (right @ own))[:, :, 0].T
        return result


def _matrix_gain(leverages: Array, may_be_held: Array) -> Array:
    """Apply ``_gain`` to the eigenvalues of each matrix. Below the maximum it is an inverse."""
    result = np.empty_like(leverages)
    result[~may_be_held] = np.linalg.inv(np.eye(leverages.shape[1]) - leverages[~may_be_held])
    values, axes = np.linalg.eigh(leverages[may_be_held])
    result[may_be_held] = axes * _gain(values)[:, None] @ axes.mT
    return result
