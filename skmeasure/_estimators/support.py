"""Refuse what a method does not support, and name the methods that do."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._data.statement import Source
from .._data.study import Study
from .._methods import METHODS
from .._methods.method import Consistency, Feature, Method
from .._model.binomial import Probit
from .._text import either, listing


def estimator_name(method: type[Method[Any]]) -> str:
    return f"{method.__name__}Classifier"


def alternatives(features: Iterable[Feature]) -> str:
    """The corrections that support all these features, as a phrase."""
    able = [m for m in METHODS if m.corrects() and m.features >= set(features)]
    rough = [estimator_name(m) for m in able if m.consistency is Consistency.APPROXIMATE]
    right = [estimator_name(m) for m in able if m.consistency is not Consistency.APPROXIMATE]
    return either(right) + (f" (or, for an approximate answer, {either(rough)})" if rough else "")


def needs(study: Study, error_follows_outcome: list[Source]) -> dict[Feature, str]:
    """The features that a study needs, each with where it shows."""
    terms, model = study.encoder.terms, study.encoder.model
    linear = 1 + model.monomials.n_noisy
    products = [name for name, j in zip(terms.names, terms.monomial_of, strict=True) if j >= linear]
    berkson = [source.name for source in study.encoder.statement.noisy if source.error.berkson]
    # An instrument's error bars may follow the true value, and only seem to follow the outcome.
    chosen = [source.name for source in error_follows_outcome if source.error.has_substudy]
    evidence = {
        Feature.NOISY_PRODUCTS: products and f"the model has {listing(products)}",
        Feature.PROBIT: isinstance(model.family, Probit) and "link='probit'",
        Feature.BERKSON: berkson and f"it is stated for {listing(berkson)}",
        Feature.SUBSTUDY_BY_OUTCOME: chosen
        and f"the size of the error in {listing(chosen)} differs between the classes",
    }
    return {feature: text for feature, text in evidence.items() if text}


def refuse_unsupported(method: Method[Any], needed: Mapping[Feature, str]) -> None:
    for feature, evidence in needed.items():
        if feature not in method.features:
            raise ValueError(
                f"{estimator_name(type(method))} does not take {feature.value}: {evidence}. "
                f"Use {alternatives(needed)}."
            )
