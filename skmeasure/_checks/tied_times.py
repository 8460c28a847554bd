"""Checks of times in a few periods, for which Efron's rule for ties is biased.

The exact model for times that were rounded up is binary, with the complementary log-log link. The
two models' scores are compared at the naive fit.
"""

import numpy as np
from scipy import special

from .._input.column import Text
from .._model.partial_likelihood import PartialLikelihood
from .._numerics.batched import Array
from .._solve.identifiability import identify
from .._solve.loss import partial_likelihood
from .._thresholds import MANY_TIED_EVENTS, MATERIAL_BIAS, NAIVE_TIES_BIAS
from .context import CheckContext, Finding
from .persons import reliabilities, restating


def ties(context: CheckContext) -> Finding | None:
    study, spec = context.study, context.spec
    sets = study.problem.risk_sets
    if not sets or context.naive or sets.n_tied.max() < MANY_TIED_EVENTS:
        return None
    identified = identify(study.problem, 1e-6, 100)
    if identified.completely_separated:
        return None
    problem, inverse = identified.problem, np.linalg.pinv(identified.ordinary.information)
    moves = inverse @ _score_gap(partial_likelihood(problem, identified.ordinary.coef))
    errors = np.sqrt(np.diag(inverse) * problem.design_effect / problem.effective_size)
    if (bias := np.abs(moves / errors)[1:].max(initial=0)) < (
        NAIVE_TIES_BIAS if study.builder.corrects else MATERIAL_BIAS
    ):
        return None
    columns = {"entry": spec.entry, "baseline": spec.groups}
    named = "".join(f", {name}=model.{name}" for name, predictor in columns.items() if predictor)
    formula = spec.formula
    stated = {
        "quadratic": formula.squares,
        "interactions": formula.interactions,
        "curves": formula.curves,
        "auxiliary": len(spec.auxiliary) > (spec.offset is not None),
        "offset": spec.offset is not None,
    }
    settings = f"error_variance={_as_variances(context)}, " + "".join(
        f"{name}=model.{name}, " for name, given in stated.items() if given
    )
    design = {"clusters": "persons"} | {
        name: f"np.asarray({name})[persons]"
        for name, given in context.beside.items()
        if name != "y" and given is not None
    }
    arguments = ", ".join(f"{name}={value}" for name, value in design.items())
    return Finding(
        f"The {len(sets.cases):,} events fall at {sets.size:,} times, "
        f"up to {sets.n_tied.max():,} at "
        f"one. Efron's rule for so many ties would leave a bias of {bias:.1f} SEs or more.",
        "Use finer times if you have them. Otherwise fit the same hazards to each period",
        f"rows, events, persons = skmeasure.person_periods(X, y{named}); "
        f"model = skmeasure.LandweberFridmanClassifier({settings}link='cloglog'); "
        f"model.fit(rows, events, {arguments})",
    )


def _as_variances(context: CheckContext) -> str:
    """The user's statement, with the variances that its reliabilities imply in the raw columns.

    Where a variance cannot say the same, the reliability stays, and the rows' own check mends it.
    """
    variances = {}
    for predictor, stated in reliabilities(context).values():
        raw = context.first(predictor).column
        if stated.se or context.steps or isinstance(raw, Text):
            return "model.error_variance"
        weights = context.study.sampling.weights[known := np.isfinite(raw)]
        variance = (1 - stated.value) * np.cov(raw[known], aweights=weights, ddof=0)
        variances[context.key(predictor)] = f"{variance:.6g}"
    return restating(context, variances)


def _score_gap(partial: PartialLikelihood) -> Array:
    """The exact model's score less Efron's, over the sets with many cases."""
    sets, risks, terms = partial.sets, partial.risks, partial.terms
    weights, own_terms = sets.weights[sets.cases], terms[:, sets.cases]
    own, every = risks[sets.cases] / weights, sets.over_rows(risks, partial.tiers)
    rest = every - sets.over_cases(risks[sets.cases])
    rest_terms = sets.over_rows(risks * terms, partial.tiers) - sets.over_cases(
        risks[sets.cases] * own_terms
    )
    # Each period's hazard, by bisection up from Breslow's.
    hazards = sets.over_cases(weights) / (np.abs(every) + 1e-150)
    for step in np.exp(8 / 2 ** np.arange(30)):
        trial = hazards * step
        too_low = (
            sets.over_cases(weights / special.exprel(trial[sets.case_sets] * own)) > trial * rest
        )
        hazards = np.where(too_low, trial, hazards)
    exact = own_terms * weights / special.exprel(hazards[sets.case_sets] * own)
    efron = own_terms * weights - partial.means * sets.case_weights
    return (sets.over_cases(exact - efron) - hazards * rest_terms) @ (
        sets.n_tied >= MANY_TIED_EVENTS
    )
