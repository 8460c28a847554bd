"""Sensitivity analysis, which refits a model under a range of assumed errors."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel

from .._docstrings import documented
from .._estimators.parameters import require_jobs
from .._text import listing
from ..error_statements import Column, ScaledError
from ..exceptions import NoSolutionError
from ..misclassified import Misclassified
from ..report import Report
from .comparison import PARTLY_CORRECTED, fit_notes, tabulate
from .refitting import copy_with, task, try_estimates, try_fit, with_one_method
from .results import final_step, require_design
from .sensitivity_report import with_effects

_DEFAULT_SCALES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2)
#: Each step costs a fit, and the scale at which the solution ends is printed to two digits.
_BISECTION_STEPS = 5


@documented
def sensitivity(
    model: Any,
    X: Any,
    y: Any = None,
    scales: Iterable[float] | None = None,
    *,
    sensitivities: Iterable[float] | None = None,
    specificities: Iterable[float] | None = None,
    column: Column | None = None,
    terms: Column | Sequence[Column] | None = None,
    per: Mapping[Column, Any] | None = None,
    labels: Mapping[Column, str] | None = None,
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
        Multiples of every error variance and covariance, and of every probability of
        misclassification; 1 is the error as stated.
    sensitivities : sequence of float, optional
        In place of scales: values for a :class:`Misclassified` that was stated by its sensitivity
        and specificity. Each is tried with each specificity. By default, the stated one.
    specificities : sequence of float, optional
        Values of the specificity, in the same way.
    column : str or int, optional
        The column to vary, if several are stated so. The outcome is "y".
    terms : column, or list of columns or terms, optional
        Those whose effects are printed. By default, those that the error concerns, as far as about
        40 lines allow. A misclassified outcome concerns them all.
    per : dict, optional
        From a column to its step, or to the values to compare, as in :func:`effect_table`.
    labels : dict, optional
        From a column to the name that is printed and plotted.

    Returns
    -------
    Report
        It prints the ratios, or a linear model's differences, that :func:`effect_table` would give
        for each fit. Its attribute ``effects`` is a Report of all of those. Its own columns hold
        every coefficient: scale, term, estimate, se, lower, upper and status. Past the end of the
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
    array([0.72, 0.98, 1.56])
    >>> table = sm.sensitivity(model, X, y, scales=[0, 1], per={0: [0, 1]})
    >>> table.effects["estimate"].round(2)
    array([1.82, 2.06])
    """
    require_jobs(n_jobs)
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    require_design(model, **design)
    if not isinstance(per, Mapping | None):
        raise ValueError(f"per is a dict from column to step, such as {{'sbp': 10}}; got {per!r}.")
    varied = None
    is_grid = sensitivities is not None or specificities is not None
    if not is_grid:
        models = _scaled_models(model, _DEFAULT_SCALES if scales is None else scales)
    elif scales is None:
        varied, models = _grid_models(model, column, sensitivities, specificities)
    else:
        raise ValueError("Give sensitivity either scales, or sensitivities and specificities.")
    # The stated error decides the method or, if that has no root, the largest error that has one.
    model, *variants = with_one_method([model, *reversed(models.values())], X, y, **design)
    models = dict(zip(models, reversed(variants), strict=True))
    fitted = Parallel(n_jobs)(task(try_fit)(copy, X, y, **design) for copy in models.values())
    fits = dict(zip(models, fitted, strict=True))
    solved = {key: fit for key, fit in fits.items() if not isinstance(fit, NoSolutionError)}
    if is_grid:
        header = [f"The sensitivity and specificity are those of {varied}."]
        columns = tabulate(["sensitivity", "specificity"], fits, level)
        table = Report(header, columns, fit_notes("at", fits), n_labels=3)
        # The pair with the least error stands in for the stated one, which need not be in the grid.
        stated = max(solved, key=sum)
    else:
        columns = tabulate(["scale"], fits, level)
        header = [
            "The scale multiplies the stated error variance, and any probability of "
            "misclassification."
        ]
        if len(solved) < len(fits):
            unsolved = min(fits.keys() - solved.keys())
            below = max((scale for scale in solved if scale < unsolved), default=0.0)
            end = _end_of_solution(model, X, y, design, below, unsolved)
            header.append(f"The solution ends at a scale of about {end:.2g}.")
        if PARTLY_CORRECTED in columns["status"]:
            header.append(
                f"Where the status is {PARTLY_CORRECTED!r}, the data do not bear the whole error, "
                "and the stabilising penalty takes up the excess. An estimate that levels off "
                "there is no sign that the error does not matter."
            )
        table = Report(header, columns, fit_notes("scale", solved), n_labels=2)
        stated = min(solved, key=lambda scale: abs(scale - 1))
    return with_effects(table, fits, solved[stated], terms, per or {}, labels, varied, level)


def _scaled(model: Any, scale: float) -> Any:
    stated = final_step(model).error_variance
    return copy_with(model, error_variance=ScaledError(0.0 if stated is None else stated, scale))


def _scaled_models(model: Any, scales: Iterable[float]) -> dict[Any, Any]:
    """Return a copy of the model for each scale, in rising order."""
    ordered = sorted({float(scale) for scale in scales})
    estimator = final_step(model)
    is_exact = estimator.error_variance is None and estimator.outcome_error is None
    if is_exact or not ordered:
        raise ValueError(
            "sensitivity needs a model with an error_variance or an outcome_error, and at least "
            "one scale."
        )
    return {scale: _scaled(model, scale) for scale in ordered}


def _end_of_solution(
    model: Any, X: Any, y: Any, design: dict[str, Any], low: float, high: float
) -> float:
    """Bisect between a scale that has a solution and one that has none.

    The failed fit's ``bearable`` may be too small, as it keeps the working model of its own scale.
    """
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if isinstance(try_estimates(_scaled(model, middle), X, y, **design), NoSolutionError):
            high = middle
        else:
            low = middle
    return (low + high) / 2


def _grid_models(
    model: Any, column: Column | None, sensitivities: Any, specificities: Any
) -> tuple[Column, dict[Any, Any]]:
    """Name what is misclassified, and return a copy of the model for each pair of probabilities."""
    estimator = final_step(model)
    stated = dict(estimator.error_variance) if isinstance(estimator.error_variance, Mapping) else {}
    errors = {key: error for key, error in stated.items() if isinstance(error, Misclassified)}
    if isinstance(estimator.outcome_error, Misclassified):
        errors.setdefault("y", estimator.outcome_error)
    binary = [key for key, error in errors.items() if error.levels is None]
    chosen = [key for key in binary if column in (None, key)]
    if len(chosen) != 1:
        advice = (
            f"Say which with column=, one of {listing(binary)}." if binary else "State one first."
        )
        raise ValueError(
            "A grid varies one Misclassified(sensitivity=..., specificity=...), in a dict of "
            f"error_variance or as outcome_error. {advice}"
        )
    (key,) = chosen
    models = {}
    for pair in product(
        _figures(sensitivities, errors[key].sensitivity),
        _figures(specificities, errors[key].specificity),
    ):
        error = Misclassified(sensitivity=pair[0], specificity=pair[1])
        # A distribution's mean is found numerically, so its later digits are noise.
        means = tuple(f if isinstance(f, float) else float(f"{float(f):.6g}") for f in pair)
        if errors[key] is stated.get(key):
            models[means] = copy_with(model, error_variance=stated | {key: error})
        else:
            models[means] = copy_with(model, outcome_error=error)
    if not models:
        raise ValueError("A grid needs at least one sensitivity and one specificity.")
    return key, models


def _figures(values: Any, stated: Any) -> list[Any]:
    """List a figure's distinct values on a grid. One that is not varied stays as it was stated."""
    if values is not None:
        return np.unique(np.asarray(values, dtype=float)).tolist()
    if isinstance(stated, Mapping):
        raise ValueError(
            "A grid has one sensitivity and one specificity for all the rows, but a stated figure "
            "differs by the outcome. Give both lists, or use scales."
        )
    return [stated]
