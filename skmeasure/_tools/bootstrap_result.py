"""Standard errors and intervals from bootstrap refits."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .._docstrings import documented
from .._numerics.batched import Array
from .._numerics.intervals import critical_value
from .._thresholds import MAX_FAILED_REFITS
from ..report import Report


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
    def standard_errors(self) -> Array:
        """The SD of each term's refits. It is NaN if over 2.5% of them failed."""
        sds = np.ma.masked_invalid(self.samples).std(axis=0, ddof=1).filled(np.nan)
        few_failed = np.isnan(self.samples).mean(axis=0) <= MAX_FAILED_REFITS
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
            failed = np.isnan(self.samples[:, j]).mean()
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
        title = f"Bootstrap: {len(self.samples)} resamples, of which {self.n_failed} failed."
        footer = [f"Percentile intervals are {100 * level:g}%."]
        footer += [f"{count} failed: {cause}" for cause, count in self.failures.items()]
        return Report([*self.notes, title], {**columns, "lower": lower, "upper": upper}, footer)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
