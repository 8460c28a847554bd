"""Estimate the variance of a normal y together with the coefficients.

That variance is a nuisance parameter. The solvers know only one vector of coefficients, so its
logarithm is passed to them as the coefficient of an extra last term. The term has the factor 1 and
an index one past the last basis function, by which ``Model.has_dispersion`` recognises it. It adds
nothing to η: ``Model.eta`` hands it on as ``Eta.log_dispersion``, and the method appends the
family's ``dispersion_scores`` to its other scores. Only this module adds or removes that term.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from .._model.family import Family
from .._model.problem import Problem
from .._solve.identifiability import Identified
from .method import Details, Result

#: One row's information about the logarithm of a normal variance.
_LOG_VARIANCE_INFORMATION = 0.5


def fit_with_dispersion(
    fit: Callable[[Identified], Result[Details]],
    identified: Identified,
    rough_dispersion: float,
    grid_refinement: float,
) -> tuple[Result[Details], Family]:
    """Return the result without the extra term, and the family at the estimated dispersion.

    ``rough_dispersion`` and ``grid_refinement`` size the quadrature. A family without a dispersion
    gets no extra term. The caller must drop that term from the result's ``details``.
    """
    family, ordinary = identified.problem.model.family, identified.ordinary
    n_terms = identified.problem.n_terms

    def extended(problem: Problem) -> Problem:
        model = replace(problem.model, grid_refinement=grid_refinement)
        if not family.has_dispersion:
            return replace(problem, model=model, same_readings=problem)
        function_of = np.append(model.function_of, len(model.basis))
        model = replace(
            model,
            family=family.with_log_dispersion(np.log(rough_dispersion)),
            function_of=function_of,
        )
        # The extra term borrows the intercept's factor.
        groups = tuple(group.with_terms(np.append(range(n_terms), 0)) for group in problem.groups)
        # The log-likelihood is the least-squares loss divided by the dispersion.
        penalty = identified.problem.penalty.scaled(1 / ordinary.dispersion).padded(n_terms + 1)
        return replace(problem, model=model, groups=groups, penalty=penalty, same_readings=problem)

    start = ordinary
    if family.has_dispersion:
        coef = np.append(ordinary.coef, np.log(ordinary.dispersion))
        information = linalg.block_diag(
            ordinary.information / ordinary.dispersion, _LOG_VARIANCE_INFORMATION
        )
        start = replace(ordinary, coef=coef, information=information, dispersion=1.0)
    result = fit(replace(identified, problem=extended(identified.problem), ordinary=start))

    full = result.solution
    multiplied = full.multiplied_response
    solution = replace(
        full,
        coef=full.coef[:n_terms],
        influence=full.influence[:n_terms],
        response=lambda other: full.response(extended(other))[:n_terms],
        multiplied_response=multiplied
        and (lambda other, by: multiplied(extended(other), by)[:n_terms]),
        extra_variance=None if full.extra_variance is None else full.extra_variance[:n_terms],
        stabilization=full.stabilization.of_first(n_terms) if full.stabilization else None,
    )
    fitted_family = family.with_log_dispersion(full.coef[-1]) if family.has_dispersion else family
    return replace(result, solution=solution), fitted_family
