"""Find event times so coarse that Efron's rule for ties would bias a Cox model.

The exact model for times that were rounded up is binary, with the complementary log-log link. The
bias is estimated by one Newton step from the naive fit, along the difference of the two scores.
"""

import numpy as np
from scipy import special

from .._input.table import PipelineTable
from .._model.partial_likelihood import EfronLikelihood, PartialLikelihood
from .._numerics.batched import Array
from .._numerics.roots import bounded_roots
from .._solve.identifiability import identify
from .._solve.loss import partial_likelihood
from .._thresholds import CORRECTED_TIES_FACTOR, MANY_TIED_EVENTS
from . import lines
from .columns import new_label
from .context import CheckContext, ColumnFinding, Finding
from .materiality import is_material

#: If everyone at risk has the event, the exact hazard is infinite. So its ratio to Breslow's
#: hazard is capped at this.
_MAX_HAZARD_RATIO = 1e7


def find_heavy_ties(context: CheckContext) -> Finding | None:
    study = context.study
    sets = study.problem.risk_sets
    if not sets or sets.follow_up.matched:
        return None
    if not context.method.corrects() or sets.n_tied.max() < MANY_TIED_EVENTS:
        return None
    identified = identify(study.problem, 1e-6, 100)
    if identified.completely_separated:
        return None
    problem = identified.problem
    inverse = np.linalg.pinv(identified.ordinary.information)
    step = inverse @ _score_difference(partial_likelihood(problem, identified.ordinary.coef))
    standard_errors = np.sqrt(np.diag(inverse) * problem.design_effect / problem.effective_size)
    biases = np.abs(step / standard_errors)[1:]
    factor = CORRECTED_TIES_FACTOR if study.builder.corrects else 1
    if not is_material(factor * biases, (identified.ordinary.coef / standard_errors)[1:]).any():
        return None
    bias = biases.max()
    return ColumnFinding(
        f"The {len(sets.cases):,} events fall at {sets.size:,} times, up to {sets.n_tied.max():,} "
        f"at one. Efron's rule for so many ties would leave a bias of {bias:.1f} SEs or more.",
        "Use finer times if you have them. Otherwise fit the same hazards to the rows of "
        "skmeasure.person_periods, by a classifier with link='cloglog'",
        _discrete_time_code(context),
    )


def _score_difference(partial: PartialLikelihood) -> Array:
    """Return the exact model's score minus Efron's, over the risk sets with many events.

    A period's exact cumulative hazard h solves Σ weight / exprel(h r) = h S, where the sum is over
    its cases, r is a case's relative risk, and S is the weighted sum of the survivors' risks.
    """
    assert isinstance(partial, EfronLikelihood)
    sets = partial.sets
    risks = partial.risks
    weights = sets.weights[sets.cases]
    case_terms = partial.terms[:, sets.cases]
    case_risks = risks[sets.cases]
    total_risk = sets.over_rows(risks, partial.tiers)
    survivor_risk = total_risk - sets.over_cases(case_risks)
    survivor_terms = sets.over_rows(risks * partial.terms, partial.tiers)
    survivor_terms = survivor_terms - sets.over_cases(case_risks * case_terms)
    breslow = sets.over_cases(weights) / (np.abs(total_risk) + 1e-150)

    def case_scores(hazards: Array) -> Array:
        return weights / special.exprel(hazards[sets.case_sets] * case_risks / weights)

    def negative_score(log_ratios: Array, indices: Array) -> Array:
        hazards = breslow.copy()
        hazards[indices] *= np.exp(log_ratios)
        return (hazards * survivor_risk - sets.over_cases(case_scores(hazards)))[indices]

    # Breslow's hazard is too low, and one that counts only the survivors as at risk is too high.
    survival = np.clip(survivor_risk / (np.abs(total_risk) + 1e-150), 1 / _MAX_HAZARD_RATIO, 1)
    hazards = breslow * np.exp(bounded_roots(negative_score, -np.log(survival), 1e-6))
    exact = sets.over_cases(case_terms * case_scores(hazards)) - hazards * survivor_terms
    efron = sets.over_cases(case_terms * weights - partial.means * sets.case_weights)
    return (exact - efron) @ (sets.n_tied >= MANY_TIED_EVENTS)


def _discrete_time_code(context: CheckContext) -> str:
    """Write the code that fits the user's model to person-periods."""
    spec = context.spec
    if spec.covariance is not None:
        # The matrix would need a row for each new column.
        return ""
    columns = {"entry": spec.entry, "baseline": spec.groups}
    used = [name for name, column in columns.items() if column]
    expansion = "".join(f", {name}={context.model_code}.{name}" for name in used)
    statements = [f"X, y, persons = skmeasure.person_periods(X, y{expansion})"]
    # The new columns need the errors as a dict.
    errors = lines.error_variance(context, [])
    parameters = context.carried_parameters(error_variance=errors, link="'cloglog'")
    model = f"skmeasure.LandweberFridmanClassifier({parameters})"
    header = context.table.header
    if isinstance(context.table, PipelineTable) and context.table.raw:
        header = context.table.raw.header
        if used and header.labels:
            # The steps would miss the columns that the periods replace.
            return ""
        # The steps keep to the columns that they had, and the periods go round them.
        old = f"(model[:-1], slice({len(header)}))"
        encoder = "sklearn.preprocessing.OneHotEncoder(drop='first')"
        periods = encoder if header.labels else "'passthrough'"
        step = f"sklearn.compose.make_column_transformer({old}, remainder={periods})"
        model = f"skmeasure.make_pipeline({step}, {model})"
        statements.append("import sklearn.compose, sklearn.preprocessing")
    passed = [n for n, value in context.fit_arguments.items() if n != "y" and value is not None]
    design = {name: f"np.asarray({name})[persons]" for name in passed}
    if not spec.subjects:
        design.setdefault("clusters", "persons")
    if (label := new_label(header, "period")) != "period":
        statements.append(f"X = X.rename(columns={{'period': {label}}})")
    statements += [
        *(f"{name} = {code}" for name, code in design.items()),
        f"model = {model}",
        f"model.fit(X, y{''.join(f', {name}={name}' for name in design)})",
    ]
    return "; ".join(statements)
