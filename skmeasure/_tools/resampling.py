"""Bootstrap standard errors and intervals."""

import operator
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, effective_n_jobs
from scipy import special
from sklearn.base import clone
from sklearn.utils import check_random_state, gen_batches, resample
from tqdm import tqdm

from .._checks import NAMES
from .._data.sampling import Sampling, read_sampling
from .._docstrings import documented
from .._estimators.parameters import is_count, require, require_jobs
from .._numerics.batched import Array
from .._numerics.intervals import critical_value
from .._text import listing
from ..error_statements import Reference, Reliability, Replicates, ScaledError, Validation
from ..exceptions import MeasurementWarning, NoSolutionError
from ..report import Report
from .comparison import try_fit
from .models import addressed, dropped_design, estimates_of, final_step, fitted_copy, task

#: Failed refits beyond this fraction could hide most of the spread.
_MOST_FAILED = 0.025


@documented
@dataclass(frozen=True, repr=False)
class BootstrapResult:
    """The refits of :func:`bootstrap`. Any intercept comes first everywhere.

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
    df : float or ndarray of shape (1 + n_terms,), default=inf
        The degrees of freedom of the fit.
    factor : float, default=1
        What the refits' variance falls short by: G / (G − 1) for G clusters without strata.
    notes : tuple of str, default=()
        Lines for the summary.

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
        spread = np.ma.masked_invalid(self.samples).std(axis=0, ddof=1).filled(np.nan)
        trusted = np.isnan(self.samples).mean(axis=0) <= _MOST_FAILED
        return np.where(trusted, spread * np.sqrt(self.factor), np.nan)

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
        result = np.full((len(self.terms), 2), np.nan)
        degrees = np.broadcast_to(self.df, len(result))
        for limits, values, df in zip(result, self.samples.T, degrees, strict=True):
            tail = special.ndtr(-critical_value(level, df) * np.sqrt(self.factor))
            if (failed := np.isnan(values).mean()) < 1:
                own = (tail - failed) / (1 - failed)
                limits[:] = np.nanquantile(values, [own, 1 - own]) if own > 0 else (-np.inf, np.inf)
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
            [
                *self.notes,
                f"Bootstrap: {len(self.samples)} resamples, of which {self.n_failed} failed.",
            ],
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
    strata: Any = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: bool = False,
) -> BootstrapResult:
    """Refit copies of a model on resampled rows or clusters, estimating the error anew each time.

    Within strata, one unit fewer is drawn than there are (Rao and Wu's bootstrap).
    A resample is passed as weights, so a pipeline's earlier
    steps keep the same units. An external sub-study is resampled too, and a reliability with an
    ``se`` is drawn anew. Failed refits are counted, and draw a warning.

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
    require_jobs(n_jobs)
    seeds = check_random_state(random_state).randint(2**31, size=1 + n_resamples).tolist()
    notes = dropped_design(model, sample_weight=sample_weight, clusters=clusters, strata=strata)
    model = _seeded(model, seeds[0])
    original = final_step(
        fitted_copy(model, X, y, sample_weight=sample_weight, clusters=clusters, strata=strata)
    )
    # The table has passed the checks, and a resample of it is no new evidence.
    model.set_params(**addressed(model, waive=NAMES))
    # With other knots, a refit's coefficients would mean something else.
    if curves := original._fit.encoder.terms.curves.values():
        model.set_params(**addressed(model, curves={c.key: c.stated for c in curves}))
    clusters = original._sets(X, sample_weight) if clusters is None else clusters
    sampling, results = read_sampling(len(y), sample_weight, clusters, strata), []
    if original.cov_type == "frequency" and sample_weight is not None:
        sampling = replace(sampling, subjects=np.broadcast_to(sample_weight, len(y)).astype(float))
    else:
        # Only the estimates are kept, and a resample may leave a design no degrees of freedom.
        model.set_params(**addressed(model, cov_type="auto"))
    with (
        Parallel(n_jobs) as parallel,
        tqdm(desc="Bootstrap", total=n_resamples, disable=not verbose) as progress,
    ):
        # In batches, since not every backend can return results as they come.
        for batch in gen_batches(n_resamples, max(50, 4 * effective_n_jobs(n_jobs))):
            results += parallel(
                task(_refit)(model, X, y, sampling, original, seed) for seed in seeds[1:][batch]
            )
            progress.update(batch.stop - batch.start)
    samples = np.array([values for values, _ in results])
    failures = Counter(cause for _, cause in results if cause)
    if np.isfinite(samples).sum(axis=0).max() < 2:
        raise NoSolutionError(
            f"Nearly every refit failed, most often with: {max(failures, key=failures.__getitem__)}"
        )
    if failures:
        warnings.warn(
            f"{failures.total()} of {n_resamples} refits failed; see the result's failures. The "
            "intervals count them as beyond either limit.",
            MeasurementWarning,
            stacklevel=2,
        )
    terms, df, factor = original._fit.reported_names, original.degrees_of_freedom_, 1.0
    if strata is None and clusters is not None:
        factor = sampling.n_clusters / (sampling.n_clusters - 1)
    return BootstrapResult(
        terms, estimates_of(original), samples, dict(failures), df, factor, tuple(notes)
    )


def _seeded(model: Any, seed: int) -> Any:
    """A copy in which every step that has no seed of its own gets this one."""
    unseeded = [
        name
        for name, value in model.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return clone(model).set_params(**dict.fromkeys(unseeded, seed))


def _refit(
    model: Any, X: Any, y: Any, sampling: Sampling, original: Any, seed: int
) -> tuple[Array, str]:
    """The estimates, and why some or all of them are NaN."""
    names = original._fit.reported_names
    missing, generator = np.full(len(names), np.nan), np.random.default_rng([seed, 1])
    for name in ("error_variance", "outcome_error"):
        error = getattr(final_step(model), name)
        if (redrawn := _redrawn(error, seed, generator)) is not error:
            model = clone(model).set_params(**addressed(model, **{name: redrawn}))
    try:
        fit = try_fit(model, X, y, sample_weight=_resampled(sampling, seed))
    except ValueError as refusal:
        return missing, str(refusal)
    if isinstance(fit, NoSolutionError):
        return missing, "no solution"
    last = final_step(fit)
    finite = np.isfinite(last.standard_errors_)
    if not finite.any() or not (last.converged_ or np.isinf(last.standard_errors_).any()):
        return missing, "separation or no convergence"
    found = dict(
        zip(
            last._fit.reported_names,
            np.where(finite, estimates_of(last), np.nan),
            strict=True,
        )
    )
    estimable = np.isfinite(original.standard_errors_)
    values = np.array([found.get(name, np.nan) for name in names])
    values[~estimable | _against_another_level(original, last)] = np.nan
    lost = np.array(names, dtype=object)[estimable & np.isnan(values)]
    return values, f"no estimate of {listing(lost)}; the other terms are kept" if len(lost) else ""


def _resampled(sampling: Sampling, seed: int) -> Array:
    """The weights of one resample."""
    generator, weights, subjects = np.random.default_rng(seed), sampling.weights, sampling.subjects
    counts: Array
    if subjects is not None and sampling.clusters is None:
        strata, counts = sampling.unit_strata, np.zeros(len(weights))
        for rows in (strata == stratum for stratum in np.unique(strata[subjects > 0])):
            counts[rows] = generator.multinomial(
                subjects[rows].sum(), weights[rows] / weights[rows].sum()
            )
        return counts
    present = np.flatnonzero(sampling.counted)
    if sampling.strata is None:
        counts = 1.0 * np.bincount(
            generator.choice(present, len(present)), minlength=len(sampling.counted)
        )
    else:
        sizes, strata = sampling.stratum_sizes.astype(int), sampling.unit_strata
        drawn = np.repeat(np.arange(len(sizes)), sizes - 1)
        places = (sizes.cumsum() - sizes)[drawn] + generator.integers(sizes[drawn])
        counts = np.bincount(np.argsort(strata, kind="stable")[places], minlength=len(strata))
        counts = counts * (sizes / (sizes - 1))[strata]
    counts = counts if sampling.clusters is None else counts[sampling.clusters]
    return weights * counts if subjects is None else np.round(subjects * counts)


def _redrawn(stated: Any, seed: int, generator: np.random.Generator) -> Any:
    """The statement with what it takes from other studies drawn anew; itself if that is nothing."""
    match stated:
        case Reliability() if stated.se:
            return Reliability(float(np.clip(generator.normal(stated.value, stated.se), 0.01, 1)))
        case Replicates() | Validation() | Reference() if stated.data is not None:
            # One seed keeps together the variables that share their sample.
            return replace(stated, data=resample(stated.data, random_state=seed))
        case ScaledError():
            inner = _redrawn(stated.error_variance, seed, generator)
            return stated if inner is stated.error_variance else ScaledError(inner, stated.factor)
        case Mapping() | list() | tuple():
            old = list(stated.values() if isinstance(stated, Mapping) else stated)
            new = [_redrawn(each, seed, generator) for each in old]
            if any(map(operator.is_not, old, new)):
                return dict(zip(stated, new, strict=True)) if isinstance(stated, Mapping) else new
    return stated


def _against_another_level(original: Any, refit: Any) -> Array:
    """A mask of the terms that change their meaning, as the resample lacks a reference level."""
    statement, products = original._fit.encoder.statement, original._fit.encoder.terms.products
    changed = set()
    for j, source in enumerate(statement.sources):
        if source.levels and refit.levels_[source.name][0] != source.levels[0]:
            dummies = set(statement.variables_of(j))
            for term in filter(dummies.intersection, products):
                changed |= {term, tuple(v for v in term if v not in dummies)}
    return np.array([term in changed for term in products])[original._fit.units.reported]
