"""Fits to several imputed tables, as one."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._docstrings import documented
from .._estimators.summary import summarise
from .._inference.rubin import combined, variance_parts
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._text import listing
from ..error_statements import ScaledError
from ..report import Report
from .refitting import final_step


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
    def _each(self) -> list[Wald]:
        fits = (final_step(model)._fit for model in self.models)
        return [fit.wald[fit.units.reported] for fit in fits]

    @cached_property
    def _wald(self) -> Wald:
        return combined(self._each)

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
        """The mean of their coefficients, in their shape."""
        return np.mean([final_step(model).coef_ for model in self.models], axis=0)

    @property
    def covariance_(self) -> Array:
        """The total covariance. Any intercept is first, here and below."""
        return self._wald.covariance

    @property
    def standard_errors_(self) -> Array:
        """The square roots of its diagonal."""
        return np.sqrt(self._wald.variances)

    @property
    def degrees_of_freedom_(self) -> Array:
        """Barnard and Rubin's."""
        return self._wald.df

    @property
    def missing_information_(self) -> Array:
        """The part of each variance that is due to the imputed values."""
        return np.diag(variance_parts(self._each)[1]) / self._wald.variances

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
        lasts = [final_step(model) for model in self.models]
        naive = np.mean([last._fit.as_naive.wald.estimates for last in lasts], axis=0)
        notes = dict.fromkeys(note for last in lasts for note in last.notes_)
        first = lasts[0]._description
        pooled = f"Pooled over {len(lasts)} imputed tables by Rubin's rules."
        header = [*notes, pooled, first.title, first.standard_errors]
        footer = [
            f"Imputing gives up to {np.nanmax(self.missing_information_):.0%} of a variance.",
            *first.coding,
        ]
        wald = combined([last._fit.wald for last in lasts])
        return summarise(lasts[0]._fit, wald, naive, header, footer, level)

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
    fits = (models,) if hasattr(models, "fit") else tuple(models)
    if len({id(final_step(model)) for model in fits}) < max(len(fits), 2):
        raise ValueError(
            "pool needs two or more separate fits. As fit changes a model in place, fit a "
            "sklearn.base.clone of it to each table."
        )
    first, *others = lasts = [final_step(model) for model in fits]
    for last in lasts:
        check_is_fitted(last)
    for last in others:
        parts = {
            "methods": tuple(
                getattr(each, "method", type(each).__name__) for each in (first, last)
            ),
            "links": (first._fit.builder.family.name, last._fit.builder.family.name),
            "classes": tuple(list(getattr(each, "classes_", ())) for each in (first, last)),
            "numbers of rows": (first._fit.n_rows, last._fit.n_rows),
            "designs": tuple((each.cov_type, *each._fit.design_given) for each in (first, last)),
            "errors": tuple(
                _in_words([each.error_variance, each.outcome_error]) for each in (first, last)
            ),
            "levels": (first.levels_, last.levels_),
            "terms": (first.term_names_, last.term_names_),
        }
        for name, (ours, theirs) in parts.items():
            if ours != theirs:
                raise ValueError(
                    f"The fits differ in their {name}: {ours} and {theirs}. Pool fits of one model."
                )
        if moved := [
            k for k, knots in first.knots_.items() if not np.allclose(knots, last.knots_[k])
        ]:
            knots = [float(f"{knot:.4g}") for knot in first.knots_[moved[0]]]
            raise ValueError(
                f"The fits place the knots of {listing(moved)} differently, so their coefficients "
                f"mean different things. Give all the same ones, such as Spline({knots})."
            )
    return PooledModel(fits)


def _in_words(stated: Any) -> str:
    """A statement of the error. A frozen distribution's own ``repr`` is only its address."""
    match stated:
        case stats.distributions.rv_frozen():
            quantiles = ", ".join(f"{each:g}" for each in stated.ppf([0.01, 0.5, 0.75]))
            return f"{stated.dist.name} with the 1%, 50% and 75% points {quantiles}"
        case ScaledError():
            return f"{stated.factor} × {_in_words(stated.error_variance)}"
        case Mapping():
            return ", ".join(f"{key!r}: {_in_words(each)}" for key, each in stated.items())
        case list() | tuple():
            return f"[{', '.join(map(_in_words, stated))}]"
    return repr(stated)


def members(model: Any) -> tuple[Any, ...]:
    """The fits behind a pooled model, or the one that was given."""
    if isinstance(model, PooledModel):
        return model.models
    check_is_fitted(final_step(model))
    return (model,)


def pooled(model: Any, quantity: Callable[[Any], Wald]) -> Wald:
    """Each fit may have its own units and means, so each computes the quantity itself."""
    return combined([quantity(each) for each in members(model)])


def as_naive(model: Any) -> Any:
    """A stand-in that reports the model's own naive fit."""
    if isinstance(model, PooledModel):
        return PooledModel(tuple(map(as_naive, model.models)))
    twin = copy(model)
    if isinstance(model, Pipeline):
        twin.steps = [*model.steps[:-1], (model.steps[-1][0], as_naive(model.steps[-1][1]))]
    else:
        twin._fit = model._fit.as_naive
    return twin
