"""Standard errors and intervals from bootstrap refits."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .._docstrings import documented
from .._numerics.batched import Array
from .._numerics.intervals import critical_value
from .._thresholds import MAX_FAILED_REFITS
from ..report import Report

#: Such a draw is impossible rather than extreme, so the other draws stand for the whole.
CONTRADICTED = "the data contradict the drawn sensitivity or specificity"


@documented
@dataclass(frozen=True, repr=False)
class BootstrapResult:
    """The refits of :func:`bootstrap`. Any intercept comes first everywhere.

    Parameters
    ----------
    terms : list of str
        The names of the coefficients.
    estimates : ndarray of shape (1 + n_terms,)
        The estimates from the original rows.
    samples : ndarray of shape (n_resamples, 1 + n_terms)
        The refits' estimates, with NaN where a refit failed or could not estimate a term.
    failures : dict
        How many refits failed, by cause.
    df : float or ndarray of shape (1 + n_terms,), default=inf
        The degrees of freedom of the fit.
    factor : float, default=1
        The multiplier of the refits' variance: G / (G − 1) for G clusters without strata.
    notes : tuple of str, default=()
        The warnings of the fit to the original rows, which the summary repeats.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> result = sm.bootstrap(model, X, y, n_resamples=20, random_state=0)
    >>> result.samples.shape, result.n_failed
    ((20, 3), 0)
    """

    terms: list[str]
    estimates: Array
    samples: Array
    failures: dict[str, int]
    df: float | Array = np.inf
    factor: float = 1.0
    notes: tuple[str, ...] = ()

    @property
    def n_failed(self) -> int:
        """How many refits failed."""
        return sum(self.failures.values())

    @property
    def _failed_shares(self) -> Array:
        """Each term's share of failed refits, among the draws that the data do not contradict."""
        contradicted = self.failures.get(CONTRADICTED, 0)
        return (np.isnan(self.samples).sum(axis=0) - contradicted) / (
            len(self.samples) - contradicted
        )

    @property
    def standard_errors(self) -> Array:
        """The SD of each term's refits. It is NaN if over 2.5% of them failed."""
        sds = np.ma.masked_invalid(self.samples).std(axis=0, ddof=1).filled(np.nan)
        few_failed = self._failed_shares <= MAX_FAILED_REFITS
        return np.where(few_failed, sds * np.sqrt(self.factor), np.nan)

    @documented
    def conf_int(self, level: float = 0.95) -> Array:
        """Give percentile intervals.

        A failed refit may be an extreme one, so it counts as beyond either limit. With few
        effective units, the percentiles move out as Student's t does.

        Returns
        -------
        ndarray of shape (1 + n_terms, 2)
            The lower and upper limits. They are infinite if the failures fill a tail.
        """
        limits = np.full((len(self.terms), 2), np.nan)
        for j, df in enumerate(np.broadcast_to(self.df, len(self.terms))):
            tail = special.ndtr(-critical_value(level, df) * np.sqrt(self.factor))
            failed = self._failed_shares[j]
            if failed < tail:
                tail_of_rest = (tail - failed) / (1 - failed)
                limits[j] = np.nanquantile(self.samples[:, j], [tail_of_rest, 1 - tail_of_rest])
            elif failed < 1:
                limits[j] = -np.inf, np.inf
        return limits

    @documented
    def summary(self, level: float = 0.95) -> Report:
        """Tabulate the estimates with their bootstrap standard errors and intervals.

        Returns
        -------
        Report
            With the columns term, estimate, se, lower and upper.
        """
        lower, upper = self.conf_int(level).T
        columns = {"term": self.terms, "estimate": self.estimates, "se": self.standard_errors}
        refits, intervals = self._descriptions()
        title = f"{refits}, of which {self.n_failed} failed."
        footer = [f"{intervals} are {100 * level:g}%."]
        footer += [f"{count} failed: {cause}" for cause, count in self.failures.items()]
        return Report([*self.notes, title], {**columns, "lower": lower, "upper": upper}, footer)

    def _descriptions(self) -> tuple[str, str]:
        """Name the refits and the intervals, for the summary."""
        return f"Bootstrap: {len(self.samples)} resamples", "Percentile intervals"

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(frozen=True, repr=False, kw_only=True)
class ReplicateResult(BootstrapResult):
    """Refits under a survey's replicate weights, and then any under a redrawn external study.

    Their spread need not be the estimate's, so their percentiles would be no interval.
    """

    #: The multiplier of each refit's squared distance from the estimate.
    scales: Array
    n_replicates: int

    @property
    def standard_errors(self) -> Array:
        """The standard errors. One is NaN if over 2.5% of either kind of refit failed."""
        variances = np.zeros(len(self.terms))
        parts = np.split(np.arange(len(self.samples)), [self.n_replicates])
        for refits in filter(len, parts):
            squares = (self.samples[refits] - self.estimates) ** 2
            scales = self.scales[refits]
            failed = scales @ np.isnan(squares) / scales.sum()
            # A failed refit is taken to be as far out as the furthest of the others.
            squares = np.where(np.isnan(squares), np.nan_to_num(squares).max(axis=0), squares)
            variances += np.where(failed <= MAX_FAILED_REFITS, scales @ squares, np.nan)
        return np.sqrt(variances)

    def conf_int(self, level: float = 0.95) -> Array:
        """Give Student's intervals. They are infinite if too many refits failed."""
        critical = [critical_value(level, df) for df in np.broadcast_to(self.df, len(self.terms))]
        margins = np.nan_to_num(self.standard_errors, nan=np.inf) * critical
        margins[np.isnan(self.samples).all(axis=0)] = np.nan
        return self.estimates[:, None] + np.outer(margins, [-1, 1])

    def _descriptions(self) -> tuple[str, str]:
        refits = f"Replicate weights: {self.n_replicates} refits"
        if n_external := len(self.samples) - self.n_replicates:
            refits += f" and {n_external} for the uncertain error"
        return refits, f"Intervals use t on at most {np.max(self.df):.0f} degrees of freedom, and"
