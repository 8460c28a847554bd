"""Combine the fits to multiply imputed tables by Rubin's rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from .._docstrings import documented
from .._inference.rubin import combined, variance_parts
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import listing
from ..error_statements import Censored, Multiplicative, ScaledError
from ..report import Report
from .results import Results, final_step


@documented
@dataclass(frozen=True, repr=False)
class PooledModel:
    """Fits to imputed tables, combined by Rubin's rules. :func:`pool` makes one.

    The effects, :func:`wald_test` and their plots take it as they take one fit.

    Parameters
    ----------
    models : tuple of classifiers or pipelines
        The fits.

    Examples
    --------
    >>> import skmeasure as sm
    >>> tables = [sm.datasets.make_stoklosa(500, random_state=seed) for seed in range(3)]
    >>> fits = [sm.NaiveClassifier().fit(table.data, table.target) for table in tables]
    >>> sm.pool(fits).conf_int().shape
    (2, 2)
    """

    models: tuple[Any, ...]

    @cached_property
    def _by_table(self) -> list[Wald]:
        return [fit.coefficients[fit.reported] for fit in results_of(self)]

    @cached_property
    def _wald(self) -> Wald:
        return combined(self._by_table)

    @property
    def term_names_(self) -> list[str]:
        """The names of the terms."""
        return list(final_step(self.models[0]).term_names_)

    @property
    def intercept_(self) -> Array:
        """The mean of the fits' intercepts, in their shape."""
        return np.mean([final_step(model).intercept_ for model in self.models], axis=0)

    @property
    def coef_(self) -> Array:
        """The mean of the fits' coefficients, in their shape."""
        return np.mean([final_step(model).coef_ for model in self.models], axis=0)

    @property
    def covariance_(self) -> Array:
        """The total covariance, within and between the tables, with any intercept first."""
        return self._wald.covariance

    @property
    def standard_errors_(self) -> Array:
        """The square roots of the diagonal of ``covariance_``."""
        return np.sqrt(self._wald.variances)

    @property
    def degrees_of_freedom_(self) -> Array:
        """Barnard and Rubin's degrees of freedom for each coefficient."""
        return self._wald.df

    @property
    def missing_information_(self) -> Array:
        """The fraction of each variance that is due to the imputed values."""
        _, between = variance_parts(self._by_table)
        return np.diag(between) / self._wald.variances

    @documented
    def conf_int(self, level: float = 0.95) -> Array:
        """Give t intervals for the coefficients.

        Returns
        -------
        ndarray of shape (1 + n_terms, 2)
            The lower and upper limits, any intercept first.
        """
        return self._wald.interval(level)

    @documented
    def summary(self, level: float = 0.95) -> Report:
        """Tabulate the pooled estimates beside the pooled naive ones.

        Returns
        -------
        Report
            With the columns of a classifier's summary.
        """
        fits = results_of(self)
        description = fits[0].description
        pooled = f"Pooled over {len(fits)} imputed tables by Rubin's rules."
        header = [*distinct_notes(fits), pooled, description.title, description.standard_errors]
        imputing = f"Imputing gives up to {np.nanmax(self.missing_information_):.0%} of a variance."
        wald = combined([fit.coefficients for fit in fits])
        naive = np.mean([fit.as_naive().coefficients.estimates for fit in fits], axis=0)
        return fits[0].summary(wald, naive, header, [imputing, *description.coding], level)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@documented
def pool(models: Iterable[Any]) -> PooledModel:
    """Combine fits to multiply imputed tables by Rubin's rules.

    Impute only exact columns: an imputed reading does not have the stated error.

    Parameters
    ----------
    models : list of classifiers or pipelines
        Two or more fits of one model, each to its own table.

    Returns
    -------
    PooledModel
        With ``summary()`` and ``conf_int()``.

    Examples
    --------
    >>> import skmeasure as sm
    >>> tables = [sm.datasets.make_stoklosa(500, random_state=seed) for seed in range(3)]
    >>> fits = [sm.NaiveClassifier().fit(table.data, table.target) for table in tables]
    >>> sm.pool(fits).coef_.shape
    (1, 1)
    """
    models = (models,) if hasattr(models, "fit") else tuple(models)
    if len({id(final_step(model)) for model in models}) < max(len(models), 2):
        raise ValueError(
            "pool needs two or more separate fits. As fit changes a model in place, fit a "
            "sklearn.base.clone of it to each table."
        )
    first, *others = map(Results, models)
    for member in (first, *others):
        member.require_standard_errors("pool")
    for other in others:
        _refuse_different_models(first, other)
    return PooledModel(models)


def results_of(model: Any) -> list[Results]:
    """Return the results of each fit behind a pooled model, or of the one fit of any other.

    Each fit may have its own units and means, so compute a quantity in each before combining them.
    """
    models = model.models if isinstance(model, PooledModel) else [model]
    return [Results(member) for member in models]


def distinct_notes(fits: Sequence[Results]) -> list[str]:
    return list(dict.fromkeys(note for fit in fits for note in fit.estimator.notes_))


def _refuse_different_models(first: Results, other: Results) -> None:
    expected = _specification(first)
    for name, value in _specification(other).items():
        if value != expected[name]:
            raise ValueError(
                f"The fits differ in their {name}: {expected[name]} and {value}. Pool fits of one "
                "model."
            )
    knots = first.estimator.knots_
    moved = [name for name in knots if not np.allclose(knots[name], other.estimator.knots_[name])]
    if moved:
        example = [float(f"{knot:.4g}") for knot in knots[moved[0]]]
        raise ValueError(
            f"The fits place the knots of {listing(moved)} differently, so their coefficients "
            f"mean different things. Give all the same ones, such as Spline({example})."
        )


def _specification(fit: Results) -> dict[str, Any]:
    """Return what pooled fits must share, under the names that the refusal uses."""
    estimator = fit.estimator
    return {
        "methods": estimator.method_,
        "links": fit.family.name,
        "classes": list(getattr(estimator, "classes_", ())),
        "coefficients of the classes": (fit.layout.relation, *fit.layout.labels),
        "class weights": getattr(estimator, "class_weight", None),
        "numbers of rows": fit.n_rows,
        "designs": (estimator.cov_type, *fit.design_given),
        "errors": _in_words([estimator.error_variance, estimator.outcome_error]),
        "levels": estimator.levels_,
        "terms": estimator.term_names_,
    }


def _in_words(stated: Any) -> str:
    """Describe a stated error. ``repr`` will not do: a frozen distribution's is its address."""
    match stated:
        case stats.distributions.rv_frozen():
            quantiles = ", ".join(f"{quantile:g}" for quantile in stated.ppf([0.01, 0.5, 0.75]))
            return f"{stated.dist.name} with the 1%, 50% and 75% points {quantiles}"
        case Censored():
            return f"{_in_words(stated.error)}, censored at {stated.below} and {stated.above}"
        case Multiplicative():
            return f"{_in_words(stated.error)}, multiplicative"
        case ScaledError():
            return f"{stated.factor} × {_in_words(stated.error_variance)}"
        case Mapping():
            return ", ".join(f"{key!r}: {_in_words(error)}" for key, error in stated.items())
        case list() | tuple():
            return f"[{', '.join(map(_in_words, stated))}]"
    return repr(stated)
