"""Tables of several fits: by method, or along a range of assumed errors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from joblib import Parallel
from sklearn.base import clone

from .._docstrings import documented
from .._estimators.messages import quietly
from .._estimators.parameters import require_jobs
from ..error_statements import ScaledError
from ..exceptions import NoSolutionError
from ..report import Report
from .models import addressed, estimates_of, final_step, fitted_copy, task

_NUMBERS = ("estimate", "se", "lower", "upper")

_HALVINGS = 5


def try_fit(model: Any, X: Any, y: Any, **fit_params: Any) -> Any:
    """A fitted copy, or the NoSolutionError. The fit's warnings stay in its ``notes_``."""
    try:
        with quietly():
            return fitted_copy(model, X, y, **fit_params)
    except NoSolutionError as error:
        return error


def _notes(label: str, fits: Iterable[tuple[Any, Any]]) -> list[str]:
    return [
        f"{label} {key}: {note}"
        for key, fit in fits
        for note in ([fit] if isinstance(fit, NoSolutionError) else final_step(fit).notes_)
    ]


def _tabulate(label: str, fits: Mapping[Any, Any], level: float) -> dict[str, list[Any]]:
    solved = [final_step(fit) for fit in fits.values() if not isinstance(fit, NoSolutionError)]
    if not solved:
        raise next(iter(fits.values()))
    columns: dict[str, list[Any]] = defaultdict(list)
    for key, fit in fits.items():
        failed = isinstance(fit, NoSolutionError)
        last = solved[0] if failed else final_step(fit)
        numbers = np.array([estimates_of(last), last.standard_errors_, *last.conf_int(level).T])
        count = numbers.shape[1]
        columns[label] += [key] * count
        columns["term"] += ["intercept", *last.term_names_]
        for name, values in zip(_NUMBERS, numbers * np.nan if failed else numbers, strict=True):
            columns[name] += values.tolist()
        status = "no solution" if failed else "ok" if last.converged_ else "not converged"
        columns["status"] += [status] * count
    return dict(columns)


@documented
def compare(
    models: Iterable[Any] | Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    clusters: Any = None,
    level: float = 0.95,
    n_jobs: int | None = None,
) -> Report:
    """Fit a copy of each model, and put their estimates in one table.

    A method without a solution is marked in ``status``, and the reason is printed below.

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
        listed = list(models)
        names = [type(final_step(model)).__name__.removesuffix("Classifier") for model in listed]
        labels = [
            f"{name} {names[: j + 1].count(name)}" if names.count(name) > 1 else name
            for j, name in enumerate(names)
        ]
        models = dict(zip(labels, listed, strict=True))
    if not models:
        raise ValueError("compare needs at least one model.")
    fits = Parallel(n_jobs)(
        task(try_fit)(model, X, y, sample_weight=sample_weight, clusters=clusters)
        for model in models.values()
    )
    by_method = dict(zip(models, fits, strict=True))
    footer = [f"Intervals are {100 * level:g}%.", *_notes("method", by_method.items())]
    return Report([], _tabulate("method", by_method, level), footer, n_labels=2)


@documented
def sensitivity(
    model: Any,
    X: Any,
    y: Any,
    scales: Iterable[float] = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2),
    *,
    sample_weight: Any = None,
    clusters: Any = None,
    level: float = 0.95,
    n_jobs: int | None = None,
) -> Report:
    """Refit a model with its error multiplied by each of ``scales``.

    To try variances directly, give the model a variance of 1 and pass them as the scales.

    Parameters
    ----------
    scales : sequence of float, default=0 to 2 in steps of 0.25
        Multiples of every error variance and covariance; 1 is the error as stated.

    Returns
    -------
    Report
        With the columns scale, term, estimate, se, lower, upper and status. Past the end of the
        solution the status is "no solution", and the header says about where it ends.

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
    stated, ordered = final_step(model).error_variance, sorted({float(s) for s in scales})
    if stated is None or not ordered:
        raise ValueError(
            "sensitivity needs a model with an error_variance, and at least one scale."
        )

    def fit_at(scale: float) -> Any:
        scaled = clone(model).set_params(
            **addressed(model, error_variance=ScaledError(stated, scale))
        )
        return task(try_fit)(scaled, X, y, sample_weight=sample_weight, clusters=clusters)

    fits = Parallel(n_jobs)(map(fit_at, ordered))
    header = ["The scale multiplies the stated error variance."]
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
    footer = [f"Intervals are {100 * level:g}%.", *_notes("scale", solved)]
    return Report(header, _tabulate("scale", by_scale, level), footer, n_labels=2)
