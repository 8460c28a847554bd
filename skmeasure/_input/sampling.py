"""The sampling design, and the variances that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._numerics.batched import Array, sums_by


@dataclass(frozen=True)
class Sampling:
    """How the rows were sampled. The independent *units* are the clusters, or else the rows."""

    #: Shape (rows,). They sum to one.
    weights: Array
    #: Whether they are sampling weights that differ, among the rows with any weight.
    weighted: bool
    #: Each row's cluster, and its stratum, numbered from 0. A cluster lies in one stratum.
    clusters: Array | None
    strata: Array | None = None
    #: Under frequency weights, the number of subjects that each row stands for.
    counts: Array | None = None
    cov_type: str = "auto"
    #: What the clusters are: "clusters" if ``fit`` had them, or else X's "sets" or "subjects".
    cluster_kind: str = "clusters"
    #: Each row's subject, numbered from 0, if X names them.
    subjects: Array | None = None

    @property
    def subjects_or_clusters(self) -> Array | None:
        """Each row's subject if X names them, and otherwise any cluster."""
        return self.clusters if self.subjects is None else self.subjects

    @cached_property
    def n_clusters(self) -> int:
        """The number of clusters with weight, or 0 if the rows are independent."""
        return 0 if self.clusters is None else len(np.flatnonzero(self.totals(self.weights)))

    @cached_property
    def n_strata(self) -> int:
        """The number of strata with weight, or 0 if there are none."""
        return 0 if self.strata is None else len(np.unique(self.strata[self.weights > 0]))

    @cached_property
    def n_subjects(self) -> int:
        """The number of subjects with weight. Each row is one, unless X names them."""
        used = self.weights > 0
        return int(used.sum()) if self.subjects is None else len(np.unique(self.subjects[used]))

    @property
    def is_plain(self) -> bool:
        """Whether it is a simple random sample."""
        return not self.weighted and self.clusters is None and self.strata is None

    @property
    def given(self) -> tuple[str, ...]:
        """The arguments of ``fit`` without which the design would be another."""
        shaped = {
            "sample_weight": self.weighted or self.counts is not None or not self.weights.all(),
            "clusters": self.clusters is not None and self.cluster_kind == "clusters",
            "strata": self.strata is not None,
        }
        return tuple(name for name, did_shape in shaped.items() if did_shape)

    @property
    def is_aggregated(self) -> bool:
        """Whether some row stands for several subjects."""
        return self.counts is not None and bool(self.counts.max() > 1)

    @property
    def total_count(self) -> float | None:
        """Under frequency weights, the number of subjects in the rows with weight."""
        return None if self.counts is None else float(self.counts @ (self.weights > 0))

    @property
    def design_degrees(self) -> int:
        """The design's degrees of freedom: the units with weight, less the strata."""
        return (self.n_clusters or int(np.count_nonzero(self.weights))) - (self.n_strata or 1)

    @cached_property
    def unit_strata(self) -> Array:
        """Each independent unit's stratum."""
        strata = np.zeros(len(self.weights), int) if self.strata is None else self.strata
        if self.clusters is None:
            return strata
        result = np.zeros(self.clusters.max() + 1, int)
        result[self.clusters] = strata
        return result

    @cached_property
    def counted(self) -> Array:
        """A mask of the units that a variance counts. In a survey, those with no weight do too."""
        is_survey = self.strata is not None or self.cov_type == "linearized"
        return (self.totals(self.weights) > 0) | is_survey

    @cached_property
    def stratum_sizes(self) -> Array:
        """The number of counted units in each stratum."""
        return np.bincount(self.unit_strata, self.counted)

    def __getitem__(self, rows: Array) -> "Sampling":
        clusters, strata = (
            None if codes is None else codes[rows] for codes in (self.clusters, self.strata)
        )
        return Sampling(self.weights[rows], self.weighted, clusters, strata, None, self.cov_type)

    def among(self, rows: Array | bool) -> "Sampling":
        """Give no weight to the rows outside this mask."""
        if not (weights := self.weights * rows).any():
            raise ValueError("Every sample weight is zero. At least one must be positive.")
        return replace(self, weights=weights / weights.sum())

    def totals(self, values: Array, rows: Array | None = None) -> Array:
        """Sum the values of all the rows, or of these, in each unit, along the last axis."""
        if rows is None:
            return values if self.clusters is None else sums_by(self.clusters, values)
        units = rows if self.clusters is None else self.clusters[rows]
        return sums_by(units, values, len(self.unit_strata))

    def by_stratum(self, totals: Array) -> Array:
        """Sum an array of shape (quantities, units) in each stratum."""
        if len(self.stratum_sizes) == 1:
            return totals.sum(axis=1, keepdims=True)
        return sums_by(self.unit_strata, totals)

    def deviations(self, influence: Array, rows: Array | None = None) -> Array:
        """Turn influences of shape (quantities, rows) into D, of shape (quantities, units).

        D Dᵀ is the design-based covariance: each unit's total is centred in its stratum, and
        multiplied by √(m / (m − 1)) for the m units there. ``rows`` is as in ``totals``.
        """
        totals = self.totals(influence, rows)
        if self.counts is not None and self.clusters is None:
            totals = totals / np.sqrt(self.counts)
        if self.is_plain and self.cov_type != "linearized":
            return totals
        sizes = self.stratum_sizes
        means = self.by_stratum(totals) / sizes
        centred = totals - (means if len(sizes) == 1 else means[:, self.unit_strata])
        return centred * (self.counted * np.sqrt(sizes / (sizes - 1))[self.unit_strata])
