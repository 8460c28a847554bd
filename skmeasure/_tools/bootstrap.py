"""Refit a model on resamples."""

import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, effective_n_jobs
from sklearn.base import clone
from sklearn.utils import check_random_state, gen_batches
from tqdm import tqdm

from .._checks import NAMES
from .._docstrings import documented
from .._estimators.parameters import is_count, require, require_jobs
from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.weights import read_unscaled_weights
from .._numerics.batched import Array
from .._pipeline.learning import resampling
from .._text import listing
from ..exceptions import MeasurementWarning, NoSolutionError
from .bootstrap_result import BootstrapResult
from .comparison import try_fit
from .refitting import addressed, estimates_of, final_step, fitted_copy, require_design, task
from .resampling import redrawn_error, resampled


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
    require_design(model, sample_weight=sample_weight, clusters=clusters, strata=strata)
    model = _seeded(model, seeds[0])
    original = final_step(
        fitted_copy(model, X, y, sample_weight=sample_weight, clusters=clusters, strata=strata)
    )
    # The table has passed the checks, and a resample of it is no new evidence.
    model.set_params(**addressed(model, waive=NAMES, verbose=False))
    # With other knots, a refit's coefficients would mean something else.
    if curves := original._fit.builder.terms.curves.values():
        model.set_params(**addressed(model, curves={c.key: c.stated for c in curves}))
    clusters = original._sets(X, sample_weight) if clusters is None else clusters
    sampling, results = read_sampling(len(y), sample_weight, clusters, strata), []
    if original.cov_type == "frequency" and sample_weight is not None:
        sampling = replace(sampling, subjects=read_unscaled_weights(len(y), sample_weight))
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
                task(_refit)(model, X, y, sample_weight, sampling, original, seed)
                for seed in seeds[1:][batch]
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
        terms, estimates_of(original), samples, dict(failures), df, factor, tuple(original.notes_)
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
    model: Any, X: Any, y: Any, sample_weight: Any, sampling: Sampling, original: Any, seed: int
) -> tuple[Array, str]:
    """The estimates, and why some or all of them are NaN."""
    names = original._fit.reported_names
    missing, generator = np.full(len(names), np.nan), np.random.default_rng([seed, 1])
    for name in ("error_variance", "outcome_error"):
        error = getattr(final_step(model), name)
        if (redrawn := redrawn_error(error, seed, generator)) is not error:
            model = clone(model).set_params(**addressed(model, **{name: redrawn}))
    try:
        with resampling(sample_weight):
            fit = try_fit(model, X, y, sample_weight=resampled(sampling, seed))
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
            last._fit.reported_keys,
            np.where(finite, estimates_of(last), np.nan),
            strict=True,
        )
    )
    estimable = np.isfinite(original.standard_errors_)
    values = np.array([found.get(key, np.nan) for key in original._fit.reported_keys])
    values[~estimable | _against_another_level(original, last)] = np.nan
    lost = np.array(names, dtype=object)[estimable & np.isnan(values)]
    return values, f"no estimate of {listing(lost)}; the other terms are kept" if len(lost) else ""


def _against_another_level(original: Any, refit: Any) -> Array:
    """A mask of the terms that change their meaning, as the resample lacks a reference level."""
    spec, products = original._fit.builder.spec, original._fit.builder.terms.products
    changed = set()
    for j, predictor in enumerate(spec.predictors):
        if predictor.levels and refit.levels_.get(predictor.name, [None])[0] != predictor.levels[0]:
            dummies = set(spec.variables_of(j))
            for term in filter(dummies.intersection, products):
                changed |= {term, tuple(v for v in term if v not in dummies)}
    return np.array([term in changed for term in products])[original._fit.units.reported]
