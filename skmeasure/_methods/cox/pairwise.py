"""A corrected score of the pairs of an event and a row that outlasted it.

Given both rows' true values, whose terms differ by d, d exp(−bᵀd / 2) has mean zero. Its corrected
form is unbiased given the outcomes too, so it holds whatever decided the size of each row's error.
"""

import numpy as np

from ..._model.partial_likelihood import PartialLikelihood
from ..._numerics.batched import Array


def pairwise(partial: PartialLikelihood) -> tuple[Array, Array, Array]:
    """Each row's two parts in the score; minus the Jacobian; and the rows' weights on Σ in that."""
    sets, shift, cases = partial.sets, partial.shift, partial.sets.cases
    assert shift is not None
    half, spread = (partial.eta - partial.level) / 2, partial.coef @ shift / 8
    waiting, terms = sets.weights * np.exp(half - spread), partial.terms - shift / 2
    # Each event shares one weight among its pairs.
    shares = sets.weights[cases] / sets.over_rows(sets.weights)[sets.case_sets]
    failing, own_terms = (
        shares * np.exp(-half - spread)[cases],
        (partial.terms + shift / 2)[:, cases],
    )
    row_tiers, set_tiers = sets.row_tiers(waiting), sets.tiers(sets.over_cases(failing))

    def outlasting(values: Array) -> Array:
        sums = sets.over_rows(values, row_tiers) - sets.over_cases(values[..., cases])
        return sums.take(sets.case_sets, axis=-1)

    def outlasted(values: Array) -> Array:
        sums = sets.over_sets(by_set := sets.over_cases(values), set_tiers)
        sums[..., cases] -= by_set.take(sets.case_sets, axis=-1)
        return sums

    as_case, others = failing * outlasting(waiting), failing * outlasting(waiting * terms)
    masses = waiting * outlasted(failing)
    parts = waiting * outlasted(failing * own_terms) - masses * terms
    information = (terms * masses) @ terms.T + (own_terms * as_case) @ own_terms.T
    information -= (crossed := own_terms @ others.T) + crossed.T
    parts[:, cases] += as_case * own_terms - others
    masses[cases] += as_case
    return parts, information / 2, masses / 2
