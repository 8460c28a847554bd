"""Bootstrap standard errors and intervals."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._data.sampling import read_sampling
from .._docstrings import documented
from .._estimators.parameters import is_count, require
from .._numerics.batched import Array
from .._numerics.intervals import critical_value
from .._text import listing
from ..exceptions import MeasurementWarning, NoSolutionError
from ..report import Report
from .comparison import try_fit
from .models import estimates_of, final_step, fitted_copy


@documented
@dataclass(frozen=True, repr=False)
class BootstrapResult:
    """The refits of :func:`bootstrap`. The intercept comes first everywhere.

    Parameters
    ----------
    terms : list of str
        The names of the coefficients.
    estimates : ndarray of shape (1 + n_terms,)
        From the original rows.
    samples : ndarray of shape (n_resamples, 1 + n_terms)
        NaN where a refit failed, or could not estimate a term.
    failures : dict
        How many refits failed, by cause.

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

    @property
    def n_failed(self) -> int:
        """How many refits failed."""
        return sum(self.failures.values())

    @property
    def standard_errors(self) -> Array:
        """The standard deviation of each term's successful refits."""
        return np.ma.masked_invalid(self.samples).std(axis=0, ddof=1).filled(np.nan)

    @documented
    def conf_int(self, level: float = 0.95) -> Array:
        """Give percentile intervals.

        Returns
        -------
        ndarray of shape (1 + n_terms, 2)
            The lower and upper limits.
        """
        critical_value(level)
        known = np.isfinite(self.samples).any(axis=0)
        result = np.full((len(self.terms), 2), np.nan)
        ends = [(1 - level) / 2, (1 + level) / 2]
        result[known] = np.nanquantile(self.samples[:, known], ends, axis=0).T
        return result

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
        return Report(
            [f"Bootstrap: {len(self.samples)} resamples, of which {self.n_failed} failed."],
            {**columns, "lower": lower, "upper": upper},
            [f"Percentile intervals are {100 * level:g}%."]
            + [f"{count} failed: {cause}" for cause, count in self.failures.items()],
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@documented
def bootstrap(
    model: Any,
    X: Any,
    y: Any,
    *,
    n_resamples: int = 1000,
    sample_weight: Any = None,
    clusters: Any = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: bool = False,
) -> BootstrapResult:
    """Refit copies of a model on resampled rows, or clusters, estimating the error anew each time.

    A resample is passed as weights, so every refit has the same terms, and a pipeline's earlier
    steps keep the same units. Failed refits are counted, and draw a warning.

    Parameters
    ----------
    n_resamples : int, default=1000
        The number of refits.

    Returns
    -------
    BootstrapResult
        The refits, with their standard errors and intervals.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> sm.bootstrap(model, X, y, n_resamples=20, random_state=0).standard_errors.round(2)
    array([0.07, 0.08, 0.06])
    """
    require(is_count(n_resamples, 2), "n_resamples", n_resamples, "an integer, 2 or more")
    seeds = check_random_state(random_state).randint(2**31, size=1 + n_resamples).tolist()
    model = _seeded(model, seeds[0])
    original = fitted_copy(model, X, y, sample_weight=sample_weight, clusters=clusters)
    last = final_step(original)
    sampling = read_sampling(len(y), sample_weight, clusters)
    weights = sampling.weights
    units = np.arange(len(weights)) if sampling.clusters is None else sampling.clusters
    estimable = np.isfinite(last.standard_errors_)
    refits = Parallel(n_jobs, return_as="generator")(
        delayed(_refit)(model, X, y, weights, units, estimable, seed) for seed in seeds[1:]
    )
    results = list(tqdm(refits, "Bootstrap", n_resamples, disable=not verbose))
    samples = np.array([values for values, _ in results])
    failures = Counter(cause for _, cause in results if cause)
    if np.isfinite(samples).sum(axis=0).max() < 2:
        raise NoSolutionError(
            f"Nearly every refit failed, most often with: {max(failures, key=failures.__getitem__)}"
        )
    if failures:
        warnings.warn(
            f"{failures.total()} of {n_resamples} refits failed. The intervals leave them out, so "
            "they are too narrow; see the result's failures.",
            MeasurementWarning,
            stacklevel=2,
        )
    terms = ["intercept", *last.term_names_]
    return BootstrapResult(terms, estimates_of(original), samples, dict(failures))


def _seeded(model: Any, seed: int) -> Any:
    """A copy in which every step that has no seed of its own gets this one."""
    unseeded = [
        name
        for name, value in model.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return clone(model).set_params(**dict.fromkeys(unseeded, seed))


def _refit(
    model: Any, X: Any, y: Any, weights: Array, units: Array, estimable: Array, seed: int
) -> tuple[Array, str]:
    """The estimates, and why some or all of them are NaN."""
    missing = np.full(len(estimable), np.nan)
    present = np.flatnonzero(np.bincount(units, weights))
    drawn = np.random.default_rng(seed).choice(present, len(present))
    counts = np.bincount(drawn, minlength=units.max() + 1)[units]
    try:
        fit = try_fit(model, X, y, sample_weight=weights * counts)
    except ValueError as error:
        return missing, str(error)
    if isinstance(fit, NoSolutionError):
        return missing, "no solution"
    last = final_step(fit)
    finite = np.isfinite(last.standard_errors_)
    if not finite.any() or not (last.converged_ or np.isinf(last.standard_errors_).any()):
        return missing, "separation or no convergence"
    lost = np.array(["intercept", *last.term_names_], dtype=object)[estimable & ~finite]
    cause = f"no estimate of {listing(lost)}; the other terms are kept" if len(lost) else ""
    return np.where(estimable & finite, estimates_of(fit), np.nan), cause
