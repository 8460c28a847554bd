"""A corrected score that sums over the pairs of a case and a row that outlasted it.

Let d be the case's true terms less the other row's, and b the coefficients. Given the two rows,
d exp(−bᵀd / 2) has mean zero. Its corrected form is unbiased given the outcomes too, so it stays
valid when the error variance depends on the outcome. The derivation is this project's own.
"""

import numpy as np

from ..._model.partial_likelihood import PartialLikelihood
from ..._numerics.batched import Array


def pairwise_score(partial: PartialLikelihood) -> tuple[Array, Array, Array]:
    """Return each row's sum over its pairs, (terms, rows), and the two parts of the Jacobian."""
    sets = partial.sets
    cases = sets.cases
    assert partial.shift is not None
    half_eta = (partial.eta - partial.level) / 2
    correction = partial.coef @ partial.shift / 8
    # A pair's exponential is a product of a factor for the case and a factor for the control.
    control_factors = sets.weights * np.exp(half_eta - correction)
    control_terms = partial.terms - partial.shift / 2
    # A case's weight is divided by that of its risk set, so that large sets do not dominate.
    shares = sets.weights[cases] / sets.over_rows(sets.weights)[sets.case_sets]
    case_factors = shares * np.exp(-half_eta - correction)[cases]
    case_terms = (partial.terms + partial.shift / 2)[:, cases]
    row_tiers = sets.row_tiers(control_factors)
    set_tiers = sets.tiers(sets.over_cases(case_factors))

    def over_controls(values: Array) -> Array:
        """For each case, sum the values of the rows that outlasted it."""
        sums = sets.over_rows(values, row_tiers) - sets.over_cases(values[..., cases])
        return sums.take(sets.case_sets, axis=-1)

    def over_earlier_cases(values: Array) -> Array:
        """For each row, sum the values of the cases that it outlasted."""
        by_set = sets.over_cases(values)
        sums = sets.over_sets(by_set, set_tiers)
        sums[..., cases] -= by_set.take(sets.case_sets, axis=-1)
        return sums

    as_case = case_factors * over_controls(control_factors)  # (cases,)
    partner_terms = case_factors * over_controls(control_factors * control_terms)  # (terms, cases)
    as_control = control_factors * over_earlier_cases(case_factors)  # (rows,)
    sums = control_factors * over_earlier_cases(case_factors * case_terms)
    sums -= as_control * control_terms
    sums[:, cases] += as_case * case_terms - partner_terms
    cross_products = case_terms @ partner_terms.T
    information = (control_terms * as_control) @ control_terms.T
    information += (case_terms * as_case) @ case_terms.T
    information -= cross_products + cross_products.T
    row_weights = as_control + np.bincount(cases, as_case, len(as_control))
    return sums, information / 2, row_weights / 2
