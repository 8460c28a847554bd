"""Refit a model along a range of assumed errors."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel
from sklearn.base import clone

from .._docstrings import documented
from .._estimators.parameters import require_jobs
from .._text import listing
from ..error_statements import Column, ScaledError
from ..exceptions import NoSolutionError
from ..misclassified import Misclassified
from ..report import Report
from .comparison import notes, tabulate, try_fit
from .refitting import addressed, final_step, require_design, task

_HALVINGS = 5
_SCALES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2)


@documented
def sensitivity(
    model: Any,
    X: Any,
    y: Any,
    scales: Iterable[float] | None = None,
    *,
    sensitivities: Iterable[float] | None = None,
    specificities: Iterable[float] | None = None,
    column: Column | None = None,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    level: float = 0.95,
    n_jobs: int | None = None,
) -> Report:
    """Refit a model with its error scaled, or over a grid of sensitivities and specificities.

    To try variances directly, give the model a variance of 1 and pass them as the scales.

    Parameters
    ----------
    scales : sequence of float, default=0 to 2 in steps of 0.25
        Multiples of every error variance and covariance, and of every chance of misclassification;
        1 is the error as stated.
    sensitivities : sequence of float, optional
        In place of scales: values for a :class:`Misclassified` that was stated by its sensitivity
        and specificity. Each is tried with each specificity. By default, the stated one.
    specificities : sequence of float, optional
        The same.
    column : str or int, optional
        Whose they are, if several things are stated so. The outcome is "y".

    Returns
    -------
    Report
        With the columns scale, term, estimate, se, lower, upper and status. Past the end of the
        solution the status is "no solution", and the header says about where it ends. A grid has
        the columns sensitivity and specificity in place of scale.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> table = sm.sensitivity(model, X, y, scales=[0, 1, 2])
    >>> table["estimate"][table["term"] == "x0"].round(2)
    array([0.72, 0.98, 1.61])
    """
    require_jobs(n_jobs)
    last, intervals = final_step(model), f"Intervals are {100 * level:g}%."

    require_design(model, sample_weight=sample_weight, clusters=clusters, strata=strata)

    def fitting(copy: Any) -> Any:
        return task(try_fit)(
            copy, X, y, sample_weight=sample_weight, clusters=clusters, strata=strata
        )

    if sensitivities is not None or specificities is not None:
        if scales is not None:
            raise ValueError("Give sensitivity either scales, or sensitivities and specificities.")
        name, models = _grid(model, column, sensitivities, specificities)
        by_pair = dict(zip(models, Parallel(n_jobs)(map(fitting, models.values())), strict=True))
        return Report(
            [f"The sensitivity and specificity are those of {name}."],
            tabulate(["sensitivity", "specificity"], by_pair, level),
            [intervals, *notes("at", by_pair.items())],
            n_labels=3,
        )
    ordered = sorted({float(scale) for scale in (_SCALES if scales is None else scales)})
    if (last.error_variance is None and last.outcome_error is None) or not ordered:
        raise ValueError(
            "sensitivity needs a model with an error_variance or an outcome_error, and at least "
            "one scale."
        )

    def fit_at(scale: float) -> Any:
        error = ScaledError(0.0 if last.error_variance is None else last.error_variance, scale)
        return fitting(clone(model).set_params(**addressed(model, error_variance=error)))

    fits = Parallel(n_jobs)(map(fit_at, ordered))
    header = [
        "The scale multiplies the stated error variance, and any chance of misclassification.",
    ]
    failures = [j for j, fit in enumerate(fits) if isinstance(fit, NoSolutionError)]
    if failures:
        first = failures[0]
        low, high = ordered[first - 1] if first else 0.0, ordered[first]
        # A failed fit's own path may end sooner, as its working model is that of its own scale.
        for _ in range(_HALVINGS):
            (fit,) = Parallel(1)([fit_at(middle := (low + high) / 2)])
            low, high = (low, middle) if isinstance(fit, NoSolutionError) else (middle, high)
        header.append(f"The solution ends at a scale of about {(low + high) / 2:.2g}.")
    by_scale = dict(zip(ordered, fits, strict=True))
    solved = (pair for j, pair in enumerate(by_scale.items()) if j not in failures)
    footer = [intervals, *notes("scale", solved)]
    return Report(header, tabulate(["scale"], by_scale, level), footer, n_labels=2)


def _grid(
    model: Any, column: Column | None, sensitivities: Any, specificities: Any
) -> tuple[str, dict[tuple[float, float], Any]]:
    """What is varied, and a copy of the model for each pair of chances."""
    last = final_step(model)
    stated = dict(last.error_variance) if isinstance(last.error_variance, Mapping) else {}
    found = {key: each for key, each in stated.items() if isinstance(each, Misclassified)}
    if isinstance(last.outcome_error, Misclassified) and "y" not in found:
        found["y"] = last.outcome_error
    found = {key: each for key, each in found.items() if each.levels is None}
    keys = [key for key in found if column in (None, key)]
    if len(keys) != 1:
        raise ValueError(
            "A grid varies one Misclassified(sensitivity=..., specificity=...), in a dict of "
            "error_variance or as outcome_error. "
            + (f"Say which with column=, one of {listing(found)}." if found else "State one first.")
        )
    key, own = keys[0], found[keys[0]]
    axes = [
        sorted(set(np.ravel(np.asarray(default if values is None else values, float)).tolist()))
        for values, default in ((sensitivities, own.sensitivity), (specificities, own.specificity))
    ]
    models = {}
    for pair in product(axes[0], axes[1]):
        error = Misclassified(sensitivity=pair[0], specificity=pair[1])
        change = (
            {"error_variance": stated | {key: error}}
            if own is stated.get(key)
            else {"outcome_error": error}
        )
        models[pair] = clone(model).set_params(**addressed(model, **change))
    if not models:
        raise ValueError("A grid needs at least one sensitivity and one specificity.")
    return str(key), models
