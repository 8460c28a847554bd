"""The terms of a measurement regression, which are what a reading's bias may depend on."""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from ..._thresholds import (
    DIFFERENTIAL_BIAS_CHI2,
)
from .measurement_regression import MeasurementRegression
from .rows import Rows


class Kind(Enum):
    COVARIATE = auto()
    #: The true value of another noisy variable.
    VARIABLE = auto()
    #: A covariate together with its product with the true value.
    MODIFIER = auto()


class Term(NamedTuple):
    position: int
    kind: Kind = Kind.COVARIATE


def extended(regression: MeasurementRegression, *terms: Term) -> MeasurementRegression:
    """Return the regression with these terms added."""

    def positions(*kinds: Kind) -> list[int]:
        return [term.position for term in terms if term.kind in kinds]

    covariates = (*regression.covariates, *positions(Kind.COVARIATE, Kind.MODIFIER))
    return replace(
        regression,
        variables=(*regression.variables, *positions(Kind.VARIABLE)),
        covariates=tuple(dict.fromkeys(covariates)),
        modifiers=(*regression.modifiers, *positions(Kind.MODIFIER)),
    )


def outcome_terms_of(regression: MeasurementRegression, rows: Rows) -> list[Term]:
    """Return the columns of y that the regression holds."""
    return [Term(c) for c in regression.covariates if c in rows.layout.outcome]


def outcome_threshold(rows: Rows) -> float:
    """Return the squared z-score from which a bias is taken to depend on the outcome."""
    return DIFFERENTIAL_BIAS_CHI2 + rows.layout.outcome_multiplicity
