"""Name the terms that separate the classes, and so have no finite estimate."""

from dataclasses import dataclass

import numpy as np

from .._solve.identifiability import Identified
from .._solve.loss import Loss
from .._study.study import Study
from ..exceptions import NoSolutionError
from .coefficients import Coefficients


@dataclass(frozen=True)
class Separation:
    #: The terms that have no finite estimate.
    terms: list[str]
    #: Whether the noisy terms themselves separate the classes, which leaves nothing to correct.
    complete: bool
    #: The reference levels among them, against which no other level has a finite estimate.
    references: list[str]


def refuse_separated_levels(study: Study, identified: Identified, units: Coefficients) -> None:
    """Refuse to set aside rows that a recorded level separates, as their true level may differ."""
    if identified.rows is None or not study.builder.has_states:
        return
    spec = study.builder.spec
    terms = units.terms
    for term in units.layout.term_of[units.separating]:
        owners = {spec.owners[terms.parents[feature]] for feature in terms.products[term]}
        if not owners.isdisjoint(spec.validated_predictors):
            raise NoSolutionError(
                f"The data cannot bear the stated error: as recorded, {terms.names[term]!r} "
                "already separates the classes."
            )


def find_separation(study: Study, identified: Identified, units: Coefficients) -> Separation | None:
    """Name the terms that separate the classes, if any do."""
    if not identified.unbounded.size:
        return None
    if study.outcome.is_split:
        return _separated_classes(identified, units)
    separating = units.separating[units.separating > 0]
    if identified.completely_separated:
        separates_alone = Loss.of(study.problem).separating_terms()
        if separates_alone.any():
            separating = np.flatnonzero(separates_alone)
    # A separated reference level makes the other levels' dummies infinite. Name it in their place.
    spec = study.builder.spec
    references = list[str]()
    blameless = set[int]()
    for j, predictor in enumerate(spec.predictors):
        if predictor.levels is None or identified.rows is None:
            continue
        dummies = np.array(spec.variables_of(j), dtype=int)
        kept = np.isin(np.flatnonzero(study.sampling.weights), study.problem.rows[identified.rows])
        values = study.variables.values[np.ix_(dummies, kept)]  # (dummies, rows not separated)
        if values.any(axis=0).all():
            references.append(f"{predictor.name}[{predictor.levels[0]}]")
            blameless.update(dummies[values.any(axis=1)].tolist())
    terms = units.terms
    names = [terms.names[j] for j in separating if blameless.isdisjoint(terms.products[j])]
    return Separation(references + names, identified.completely_separated, references)


def _separated_classes(identified: Identified, units: Coefficients) -> Separation:
    """Name the coefficients of several classes, or cuts, that have no finite estimate."""
    separating = np.intersect1d(units.separating, units.reported)
    slopes = np.intersect1d(separating, units.layout.slopes)
    names = units.names
    listed = [names[j] for j in (slopes if len(slopes) else separating)]
    return Separation(listed, identified.completely_separated, [])
