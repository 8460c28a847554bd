"""Several fits in one table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from joblib import Parallel

from .._docstrings import documented
from .._estimators.messages import quietly
from .._estimators.parameters import require_jobs
from ..exceptions import NoSolutionError
from ..report import Report
from .refitting import estimates_of, final_step, fitted_copy, require_design, task

_NUMBERS = ("estimate", "se", "lower", "upper")


def try_fit(model: Any, X: Any, y: Any, **fit_params: Any) -> Any:
    """A fitted copy, or the NoSolutionError. The fit's warnings stay in its ``notes_``."""
    try:
        with quietly():
            return fitted_copy(model, X, y, **fit_params)
    except NoSolutionError as error:
        return error


def _fit_or_refusal(model: Any, X: Any, y: Any, **fit_params: Any) -> Any:
    try:
        return try_fit(model, X, y, **fit_params)
    except ValueError as refusal:
        return refusal


def _status(fit: Any) -> str:
    if isinstance(fit, NoSolutionError):
        return "no solution"
    if isinstance(fit, ValueError):
        return "refused"
    return "ok" if final_step(fit).converged_ else "not converged"


def notes(label: str, fits: Iterable[tuple[Any, Any]]) -> list[str]:
    return [
        f"{label} {key}: {note}"
        for key, fit in fits
        for note in ([fit] if isinstance(fit, ValueError) else final_step(fit).notes_)
    ]


def tabulate(labels: list[str], fits: Mapping[Any, Any], level: float) -> dict[str, list[Any]]:
    """With several labels, each fit's key has a value for each."""
    solved = [final_step(fit) for fit in fits.values() if not isinstance(fit, ValueError)]
    if not solved:
        raise next(iter(fits.values()))
    columns: dict[str, list[Any]] = defaultdict(list)
    for key, fit in fits.items():
        failed = isinstance(fit, ValueError)
        last = solved[0] if failed else final_step(fit)
        numbers = np.array([estimates_of(last), last.standard_errors_, *last.conf_int(level).T])
        count = numbers.shape[1]
        for label, value in zip(labels, key if labels[1:] else [key], strict=True):
            columns[label] += [value] * count
        columns["term"] += last._fit.reported_names
        for name, values in zip(_NUMBERS, numbers * np.nan if failed else numbers, strict=True):
            columns[name] += values.tolist()
        columns["status"] += [_status(fit)] * count
    return dict(columns)


@documented
def compare(
    models: Iterable[Any] | Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    clusters: Any = None,
    strata: Any = None,
    level: float = 0.95,
    n_jobs: int | None = None,
) -> Report:
    """Fit a copy of each model, and put their estimates in one table.

    A method that has no solution, or that refuses the study, is marked in ``status``, and the
    reason is printed below. If every method fails, the first one's error is raised.

    Parameters
    ----------
    models : list, or dict from label to model
        Classifiers or pipelines.

    Returns
    -------
    Report
        With the columns method, term, estimate, se, lower, upper and status.

    Examples
    --------
    >>> import skmeasure as sm
    >>> data = sm.datasets.make_stoklosa(2000, random_state=0)
    >>> X, y = data.data, data.target
    >>> model = sm.LandweberFridmanClassifier(error_variance=0.3, quadratic=True)
    >>> table = sm.compare([sm.NaiveClassifier(quadratic=True), model], X, y)
    >>> table["estimate"][table["term"] == "x0"].round(2)
    array([0.72, 0.98])
    """
    require_jobs(n_jobs)
    if not isinstance(models, Mapping):
        listed = [models] if hasattr(models, "fit") else list(models)
        names = [final_step(model)._label for model in listed]
        labels = [
            f"{name} {names[: j + 1].count(name)}" if names.count(name) > 1 else name
            for j, name in enumerate(names)
        ]
        models = dict(zip(labels, listed, strict=True))
    if not models:
        raise ValueError("compare needs at least one model.")
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    for model in models.values():
        require_design(model, **design)
    fits = Parallel(n_jobs)(
        task(_fit_or_refusal)(model, X, y, **design) for model in models.values()
    )
    by_method = dict(zip(models, fits, strict=True))
    footer = [f"Intervals are {100 * level:g}%.", *notes("method", by_method.items())]
    return Report([], tabulate(["method"], by_method, level), footer, n_labels=2)
