"""Put the estimates of several fits in one table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from joblib import Parallel

from .._docstrings import documented
from .._estimators.parameters import require_jobs
from .._inference import sparse_cells
from .._solve.stabilization import IS_RAISED
from ..exceptions import NoSolutionError
from ..report import Report
from .refitting import task, try_fit
from .results import Results, final_step, method_label, require_design

#: The status of a fit that has a solution only because the penalty took up some of the error.
PARTLY_CORRECTED = "partly corrected"
#: The status of a fit whose stated errors could explain all of some level's records.
UNSTABLE = "unstable"


@documented
def compare(
    models: Iterable[Any] | Mapping[str, Any],
    X: Any,
    y: Any = None,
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
    labels = list(models) if isinstance(models, Mapping) else None
    if isinstance(models, Mapping):
        models = models.values()
    models = [models] if hasattr(models, "fit") else list(models)
    if not models:
        raise ValueError("compare needs at least one model.")
    design = {"sample_weight": sample_weight, "clusters": clusters, "strata": strata}
    for model in models:
        require_design(model, **design)
    fits = Parallel(n_jobs)(task(_fit_or_refusal)(model, X, y, **design) for model in models)
    by_method = dict(zip(labels or _labels(models, fits), fits, strict=True))
    footer = [f"Intervals are {100 * level:g}%.", *fit_notes("method", by_method)]
    return Report([], tabulate(["method"], by_method, level), footer, n_labels=2)


def _labels(models: list[Any], fits: list[Any]) -> list[str]:
    """Label each model by its method, with a number if several have that method."""
    pairs = zip(models, fits, strict=True)
    names = [method_label(model if isinstance(fit, ValueError) else fit) for model, fit in pairs]
    return [
        f"{name} {names[: j + 1].count(name)}" if names.count(name) > 1 else name
        for j, name in enumerate(names)
    ]


def _fit_or_refusal(model: Any, X: Any, y: Any, **design: Any) -> Any:
    try:
        return try_fit(model, X, y, **design)
    except ValueError as refusal:
        return refusal


def fit_status(fit: Any) -> str:
    if isinstance(fit, NoSolutionError):
        return "no solution"
    if isinstance(fit, ValueError):
        return "refused"
    estimator = final_step(fit)
    if not estimator.converged_:
        return "not converged"
    if any(sparse_cells.UNSTABLE in note for note in estimator.notes_):
        return UNSTABLE
    answers = zip(estimator.decisions_["question"], estimator.decisions_["answer"], strict=True)
    return PARTLY_CORRECTED if (IS_RAISED, "Yes") in answers else "ok"


def fit_notes(label: str, fits: Mapping[Any, Any]) -> list[str]:
    """Return a line for each distinct warning or error, after the keys of the fits that gave it."""
    keys = defaultdict[str, list[str]](list)
    for key, fit in fits.items():
        for note in [fit] if isinstance(fit, ValueError) else final_step(fit).notes_:
            keys[str(note)].append(str(key))
    return [f"{label} {', '.join(of_note)}: {note}" for note, of_note in keys.items()]


def tabulate(labels: list[str], fits: Mapping[Any, Any], level: float) -> dict[str, list[Any]]:
    """Return columns with a row for each term of each fitted model, or of the error in its place.

    ``labels`` names the columns that hold the keys of ``fits``, which are tuples if it has several.
    """
    solved = [fit for fit in fits.values() if not isinstance(fit, ValueError)]
    if not solved:
        raise next(iter(fits.values()))
    columns: dict[str, list[Any]] = defaultdict(list)
    for key, fit in fits.items():
        failed = isinstance(fit, ValueError)
        # A failed fit gets blank rows for the terms of one that succeeded.
        results = Results(solved[0] if failed else fit)
        n_terms = len(results.reported)
        for label, value in zip(labels, key if len(labels) > 1 else [key], strict=True):
            columns[label] += [value] * n_terms
        columns["term"] += results.reported_names
        lower, upper = results.coefficients.interval(level)[results.reported].T
        numbers = results.reported_estimates, results.estimator.standard_errors_, lower, upper
        for name, values in zip(("estimate", "se", "lower", "upper"), numbers, strict=True):
            columns[name] += [np.nan] * n_terms if failed else values.tolist()
        columns["status"] += [fit_status(fit)] * n_terms
    return dict(columns)
