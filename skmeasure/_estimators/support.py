"""Refuse what a method does not support, and name the methods that do."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._data.statement import Statement
from .._data.study import Study
from .._data.substudy import biasing_bars, error_follows_outcome
from .._methods import METHODS
from .._methods.method import Consistency, Feature, Method
from .._model.binomial import Probit
from .._model.family import Family
from .._text import either, listing


def estimator_name(method: type[Method[Any]]) -> str:
    return f"{method.__name__}Classifier"


def alternatives(features: Iterable[Feature]) -> str:
    """The corrections that support all these features, as a phrase."""
    able = [m for m in METHODS if m.corrects() and m.features >= set(features)]
    rough = [estimator_name(m) for m in able if m.consistency is Consistency.APPROXIMATE]
    right = [estimator_name(m) for m in able if m.consistency is not Consistency.APPROXIMATE]
    return either(right) + (f" (or, for an approximate answer, {either(rough)})" if rough else "")


def stated_needs(statement: Statement, family: Family) -> dict[Feature, str]:
    """The features that the parameters alone ask for, each with where it shows."""
    needed = {Feature.PROBIT: "link='probit'"} if isinstance(family, Probit) else {}
    if berkson := [source.name for source in statement.noisy if source.error.berkson]:
        needed[Feature.BERKSON] = f"it is stated for {listing(berkson)}"
    return needed


def needs(study: Study) -> dict[Feature, str]:
    """Those, and the ones that show in the data."""
    terms, model = study.encoder.terms, study.encoder.model
    needed, linear = stated_needs(study.encoder.statement, model.family), 1 + len(terms.noisy)
    pairs = zip(terms.names, terms.function_of, strict=True)
    if products := [name for name, function in pairs if function >= linear]:
        feature = Feature.NOISY_CURVES if model.basis.curves else Feature.NOISY_PRODUCTS
        needed[feature] = f"the model has {listing(products)}"
    if computed := [terms.variables[terms.noisy[j]] for j in biasing_bars(study.problem)]:
        needed[Feature.BARS_FROM_READINGS] = (
            f"those of {listing(computed)} share its error, by enough to bias this method"
        )
    # An instrument's error bars may follow the true value, and only seem to follow the outcome.
    if chosen := [source.name for source in error_follows_outcome(study, designed=True)]:
        needed[Feature.SUBSTUDY_BY_OUTCOME] = (
            f"the size of the error in {listing(chosen)} differs between the classes"
        )
    return needed


def refuse_unsupported(method: Method[Any], needed: Mapping[Feature, str]) -> None:
    for feature, evidence in needed.items():
        if feature not in method.features:
            raise ValueError(
                f"{estimator_name(type(method))} does not take {feature.value}: {evidence}. "
                f"Use {alternatives(needed)}."
            )
