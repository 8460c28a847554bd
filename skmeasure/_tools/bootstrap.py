"""The bootstrap, which refits a model on resamples of its rows or clusters."""

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, effective_n_jobs
from sklearn.base import clone
from sklearn.utils import check_random_state, gen_batches
from tqdm import tqdm

from .._checks import NAMES
from .._docstrings import documented
from .._estimators.parameters import is_count, require, require_jobs
from .._inference.point_estimates import PointEstimates
from .._input.sampling import Sampling
from .._input.survey_design import read_sampling
from .._input.weights import read_unscaled_weights
from .._numerics.batched import Array
from .._pipeline.learning import resampling
from .._text import listing
from ..exceptions import MeasurementWarning, NoSolutionError
from .bootstrap_result import CONTRADICTED, BootstrapResult, ReplicateResult
from .refitting import copy_with, fitted_copy, task, try_estimates, with_method_of
from .replicate_weights import Replication, read_replication
from .resampling import drawn_figures, redrawn_study, resampled_weights, restated
from .results import Results, final_step, require_design, without_formula

#: A refit's weights, or the design to resample for them, and its seed if anything is drawn.
Draw = tuple[Sampling | Array, int | None]


@documented
def bootstrap(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    n_resamples: int = 1000,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    replicate_weights: Any = None,
    scale: Any = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: bool = False,
) -> BootstrapResult:
    """Refit copies of a model on resampled rows or clusters, estimating the error anew each time.

    Within strata, one unit fewer is drawn than there are (Rao and Wu's bootstrap). A resample is
    passed as weights, so a pipeline's earlier steps keep the same units. An external sub-study is
    resampled too, and a reliability with an ``se`` is drawn anew. Failed refits are counted, and
    draw a warning. A model that chooses its method keeps to its choice for the whole sample.

    If shared subjects link the matched sets into long chains, the sets are resampled separately.
    A normal draw, with the covariance that lies between the sets, is then added to each refit.

    An uncertain sensitivity or specificity is drawn for each refit, which makes this a
    probabilistic bias analysis. Draws that the data contradict are counted among the failures, and
    the standard errors and intervals are those of the rest.

    Parameters
    ----------
    n_resamples : int, default=1000
        The number of refits. With ``replicate_weights``, it is the number of further refits for an
        external sub-study or an uncertain figure, if there is one.
    replicate_weights : table of shape (n_rows, n_replicates), optional
        A survey's replicate weights, to refit with in place of resamples. Pass its main weight as
        ``sample_weight``. A row whose main weight is zero is left out of every refit.
    scale : float or array of shape (n_replicates,), optional
        Needed with ``replicate_weights``. The variance is the sum of each refit's squared distance
        from the main estimate, times this. For R replicates by Fay's method, it is
        1 / (R (1 − ρ)²).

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
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    require_design(model, **design)
    model, X, y, design = without_formula(model, X, y, design)
    sample_weight, clusters, strata = design.values()
    replication = None
    if replicate_weights is None:
        require(scale is None, "scale", scale, "None, unless there are replicate_weights")
    else:
        replication = read_replication(len(y), sample_weight, replicate_weights, scale)
    seeds = check_random_state(random_state).randint(2**31, size=1 + n_resamples).tolist()
    model = _seeded(model, seeds.pop(0))
    original = Results(final_step(fitted_copy(model, X, y, **design)))
    original.require_standard_errors("bootstrap")
    model = with_method_of(original.estimator, model)
    # The table has passed the checks, and a resample of it is no new evidence.
    # Where that of `cut_off` set a limit, each resample must find the limit again.
    waived = [name for name in NAMES if name != "cut_off" or not original.has_unstated_limits]
    model = copy_with(model, error_variance=original.error_as_fitted, waive=waived, verbose=False)
    if curves := original.terms.curves.values():
        # With other knots, a refit's coefficients would mean something else.
        model = copy_with(model, curves={curve.key: curve.stated for curve in curves})
    # A refit needs no design for its estimates, unless the clusters show which readings are copies.
    refit_clusters = clusters if original.has_copies_in_clusters else None
    if clusters is None:
        clusters = original.implied_clusters(X, sample_weight)
    sampling = read_sampling(len(y), sample_weight, clusters, strata)
    has_frequencies = original.estimator.cov_type == "frequency" and sample_weight is not None
    if has_frequencies and not replication:
        sampling = replace(sampling, counts=read_unscaled_weights(len(y), sample_weight))
    else:
        # Only the estimates are kept, and a resample may leave a design no degrees of freedom.
        model = copy_with(model, cov_type="auto")
    draws: list[Draw] = [(sampling, seed) for seed in seeds]
    if replication:
        draws, scales = _replicate_draws(replication, model, seeds, original)
    refit = partial(task(_refit), model, X, y, sample_weight, refit_clusters, original)
    samples, failures = _refit_all(refit, draws, n_jobs, verbose)
    _report_failures(samples, failures)
    if not replication and (root := original.between_sets) is not None:
        # Sets that are drawn separately lose their covariance, which a normal draw puts back.
        noise = np.random.default_rng([seeds[0], 3]).standard_normal((n_resamples, root.shape[1]))
        samples += noise @ root.T
    notes = (*original.estimator.notes_, *_report_unbounded(original))
    found = original.reported_names, original.reported_estimates, samples, dict(failures)
    degrees = original.estimator.degrees_of_freedom_
    if replication:
        degrees = np.minimum(degrees, replication.degrees_of_freedom)
        n_replicates = len(replication.scales)
        return ReplicateResult(
            *found, degrees, 1.0, notes, scales=scales, n_replicates=n_replicates
        )
    if clusters is not None:
        # Matched sets are drawn whole, even where the fit took a large set's rows as its units.
        degrees = np.minimum(degrees, max(sampling.design_degrees, 1))
    factor = 1.0
    if strata is None and clusters is not None:
        factor = sampling.n_clusters / (sampling.n_clusters - 1)
    return BootstrapResult(*found, degrees, factor, notes)


def _replicate_draws(
    replication: Replication, model: Any, seeds: list[int], original: Results
) -> tuple[list[Draw], Array]:
    """List the refits of a survey with replicate weights, and the scale of each.

    The weights say nothing of an external study, which is independent of the survey. So that is
    redrawn under the main weights, and the two variances add.
    """
    draws: list[Draw] = [(weights, None) for weights in replication.weights]
    if _with_redrawn_studies(model, seeds[0]) is model and not original.has_uncertain_figures:
        return draws, replication.scales
    draws += [(replication.main_weights, seed) for seed in seeds]
    return draws, np.append(replication.scales, np.full(len(seeds), 1 / len(seeds)))


def _refit_all(
    refit: Callable[..., Any], draws: list[Draw], n_jobs: int | None, verbose: bool
) -> tuple[Array, Counter[str]]:
    """Return the estimates, of shape (draws, terms), and the count of each cause of failure."""
    refits = []
    with (
        Parallel(n_jobs) as parallel,
        tqdm(desc="Bootstrap", total=len(draws), disable=not verbose) as progress,
    ):
        # Batches advance the progress bar, since not every backend returns results as they come.
        for batch in gen_batches(len(draws), max(50, 4 * effective_n_jobs(n_jobs))):
            refits += parallel(refit(*draw) for draw in draws[batch])
            progress.update(batch.stop - batch.start)
    samples = np.array([estimates for estimates, _ in refits])
    return samples, Counter(cause for _, cause in refits if cause)


def _report_failures(samples: Array, failures: Counter[str]) -> None:
    if np.isfinite(samples).sum(axis=0).max() < 2:
        cause, _ = failures.most_common(1)[0]
        raise NoSolutionError(f"Nearly every refit failed, most often with: {cause}")
    if contradicted := failures[CONTRADICTED]:
        warnings.warn(
            f"The data contradict {contradicted} of {len(samples)} draws of the sensitivity and "
            "specificity, which are counted in the result's failures. Check that the distributions "
            "suit this population.",
            MeasurementWarning,
            stacklevel=3,
        )
    if n_failed := failures.total() - contradicted:
        warnings.warn(
            f"{n_failed} of {len(samples)} refits failed; see the result's failures. The "
            "intervals allow for them, and may be infinite.",
            MeasurementWarning,
            stacklevel=3,
        )


def _report_unbounded(original: Results) -> list[str]:
    """Warn if the penalty keeps the refits finite where the data set no limit."""
    is_unbounded = original.coefficients[original.reported].unbounded_sides(0.95).any(axis=0)
    if not is_unbounded.any():
        return []
    names = listing(np.array(original.reported_names, dtype=object)[is_unbounded])
    note = (
        f"The data do not bound {names} on both sides. A refit cannot be infinite, so any "
        "finite interval here may be too short. Report the model's own conf_int()."
    )
    warnings.warn(note, MeasurementWarning, stacklevel=3)
    return [note]


def _seeded(model: Any, seed: int) -> Any:
    """Return a copy in which every step that has no seed gets this one."""
    unseeded = [
        name
        for name, value in model.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return clone(model).set_params(**dict.fromkeys(unseeded, seed))


def _with_restated(model: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy with each statement of an error changed, or the model itself if none is."""
    for name in ("error_variance", "outcome_error"):
        stated = getattr(final_step(model), name)
        changed = restated(stated, change)
        if changed is not stated:
            model = copy_with(model, **{name: changed})
    return model


def _with_redrawn_studies(model: Any, seed: int) -> Any:
    generator = np.random.default_rng([seed, 1])
    return _with_restated(model, partial(redrawn_study, seed=seed, generator=generator))


def _refit(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    clusters: Any,
    original: Results,
    weights: Sampling | Array,
    seed: int | None,
) -> tuple[Array, str]:
    """Fit one draw. Return its estimates, and the reason why any of them are NaN."""
    if seed is not None:
        model = _with_redrawn_studies(model, seed)
        if isinstance(weights, Sampling):
            weights = resampled_weights(weights, seed)
    fit = partial(_estimates, X, y, sample_weight, clusters, original, weights)
    if seed is None or not original.has_uncertain_figures:
        return fit(model)
    # The statement refuses a draw that is no better than chance.
    with suppress(ValueError):
        draw = partial(drawn_figures, generator=np.random.default_rng([seed, 2]))
        estimates, cause = fit(_with_restated(model, draw))
        if np.isfinite(estimates).any():
            return estimates, cause
    # The draw is to blame only if this resample can be fitted at the figures' means.
    estimates, cause = fit(model)
    return np.full_like(estimates, np.nan), CONTRADICTED if np.isfinite(estimates).any() else cause


def _estimates(
    X: Any,
    y: Any,
    sample_weight: Any,
    clusters: Any,
    original: Results,
    weights: Sampling | Array,
    model: Any,
) -> tuple[Array, str]:
    no_estimates = np.full(len(original.reported), np.nan)
    try:
        with resampling(sample_weight):
            refit = try_estimates(model, X, y, sample_weight=weights, clusters=clusters)
    except ValueError as refusal:
        return no_estimates, str(refusal)
    if isinstance(refit, NoSolutionError):
        return no_estimates, "no solution"
    first = original.point_estimates
    if refit.classes != first.classes:
        return no_estimates, "a class is missing"
    values = refit.values
    # Where only some terms separate the classes, the others keep their estimates.
    if refit.stopped_short or np.isnan(values).all():
        return no_estimates, "separation or no convergence"
    by_term = dict(zip(_term_keys(refit), values, strict=True))
    estimates = np.array([by_term.get(key, np.nan) for key in _term_keys(first)])
    estimable = np.isfinite(original.estimator.standard_errors_)
    estimates[~estimable | _against_another_level(first, refit)] = np.nan
    lost = np.array(original.reported_names, dtype=object)[estimable & np.isnan(estimates)]
    cause = f"no estimate of {listing(lost)}; the other terms are kept" if len(lost) else ""
    return estimates, cause


def _term_keys(fit: PointEstimates) -> list[tuple[Any, ...]]:
    """Identify each term by its factors' predictors and names, as two terms may share a name."""
    terms = fit.builder.terms
    layout = fit.units.layout
    predictors = [fit.builder.spec.owners[variable] for variable in terms.parents]
    features = list(zip(predictors, terms.feature_names, strict=True))
    keys = [tuple(features[f] for f in terms.products[j]) for j in layout.term_of]
    owners = layout.owners()
    return [(owners[j], *keys[j]) for j in fit.units.reported]


def _against_another_level(original: PointEstimates, refit: PointEstimates) -> Array:
    """Mark the terms whose meaning changed, because the resample lacks a reference level."""
    spec = original.builder.spec
    products = original.builder.terms.products
    references = {p.name: p.levels[0] for p in refit.builder.spec.predictors if p.levels}
    changed = set()
    for j, predictor in enumerate(spec.predictors):
        if predictor.levels and references.get(predictor.name) != predictor.levels[0]:
            dummies = set(spec.variables_of(j))
            for term in filter(dummies.intersection, products):
                other_factors = tuple(factor for factor in term if factor not in dummies)
                changed |= {term, other_factors}
    term_of = original.units.layout.term_of
    return np.array([term in changed for term in products])[term_of[original.units.reported]]
