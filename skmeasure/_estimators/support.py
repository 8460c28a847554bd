"""Find what a study asks of a method, and refuse what the method does not declare."""

import re
from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

from .._error_model.error_use import ERROR_IGNORED, ErrorUse
from .._input.model_spec import ModelSpec
from .._methods import (
    METHODS,
    CoxConditionalScore,
    CoxLandweberFridman,
    Naive,
    RegressionCalibration,
    Simex,
)
from .._methods.method import Feature, Method
from .._model.binomial import Binomial
from .._model.family import Family
from .._model.hazards import Hazards
from .._model.outcome import Outcome
from .._refusal import Refusal
from .._study.heteroscedastic_error import materially_heteroscedastic, small_counts
from .._study.study import Study
from .._text import listing
from .._thresholds import CORRECTABLE_BIAS, MATERIAL_BIAS

#: The values of ``method`` in the Cox model and the conditional logit.
RISK_SET_METHODS: dict[str, type[Method[Any]]] = {
    "conditional_score": CoxConditionalScore,
    "landweber_fridman": CoxLandweberFridman,
    "calibration": RegressionCalibration,
    "simex": Simex,
    "naive": Naive,
}


class Unsupported(Refusal):
    """An estimator does not take something that the study has."""

    def __init__(self, estimator: str, lack: str, remedy: str = "", note: str = "") -> None:
        super().__init__(f"{estimator} does not take {lack}. {note}".rstrip(), remedy)
        #: What it does not take, with the evidence that the study has it.
        self.lack = lack


def estimator_kind(family: type[Family]) -> str:
    """Give the suffix of the estimators that fit a family, or "Cox" for the risk-set models."""
    if issubclass(family, Hazards):
        return "Cox"
    return "Classifier" if issubclass(family, Binomial) else "Regressor"


def estimator_kinds(method: type[Method[Any]]) -> list[str]:
    return list(dict.fromkeys(map(estimator_kind, method.families)))


def estimator_name(method: type[Method[Any]], kind: str) -> str:
    if kind == "Cox":
        return f"method={method_name(method, kind)!r}"
    return f"{method.__name__}{kind}"


def method_name(method: type[Method[Any]], kind: str) -> str:
    """Give the value of ``method_``, such as "landweber_fridman"."""
    if kind == "Cox":
        return next(value for value, listed in RISK_SET_METHODS.items() if listed is method)
    return re.sub("(?<=.)(?=[A-Z])", "_", method.__name__).lower()


def error_use(method: Method[Any], spec: ModelSpec, family: Family) -> ErrorUse:
    """Say how much of the error's distribution the method depends on."""
    if not method.corrects():
        return ERROR_IGNORED
    is_linear_regression = family.is_least_squares and not spec.is_curved_in_noisy
    is_linear_regression = is_linear_regression and spec.has_plain_readings
    variance_only = is_linear_regression and not method.needs_outcome_distribution
    # A method that can model non-normal error tolerates less bias than one that must refuse it.
    tolerance = CORRECTABLE_BIAS if Feature.NON_NORMAL_ERROR in method.features else MATERIAL_BIAS
    has_curves = any(spec.predictors[j].noisy for j in spec.formula.curves)
    needs_integral = has_curves or not spec.has_plain_readings
    return ErrorUse(
        corrects=True,
        bias_tolerance=None if variance_only else tolerance,
        variance_only=variance_only,
        # A bias by the true outcome cannot be removed where only a misclassified one is recorded.
        assumes_nondifferential=method.assumes_nondifferential or spec.outcome is not None,
        takes_differential_variance=method.takes_differential_variance(family, needs_integral),
    )


def stated_needs(spec: ModelSpec) -> dict[Feature, str]:
    """Find the features that the parameters alone ask for, each with its evidence."""
    needed = {}
    if berkson := [predictor.name for predictor in spec.noisy if predictor.error.berkson]:
        needed[Feature.BERKSON] = f"it is stated for {listing(berkson)}"
    if multiplicative := [p.name for p in spec.noisy if p.recording.is_multiplicative]:
        needed[Feature.MULTIPLICATIVE_ERROR] = f"it is stated for {listing(multiplicative)}"
    if censored := [p.name for p in spec.noisy if p.recording.is_censored]:
        needed[Feature.CENSORING] = f"those of {listing(censored)}"
    if misclassified := [spec.validated_predictors[j].name for j in spec.misclassified]:
        needed[Feature.MISCLASSIFICATION] = f"that of {listing(misclassified)}"
    if spec.outcome_bars:
        needed[Feature.OUTCOME_BARS] = (
            "they are stated as outcome_error, which may be left out unless it has a covariance"
        )
    if unvalidated := [predictor.name for predictor in spec.unvalidated]:
        needed[Feature.UNVALIDATED] = f"X has no column of true values for {listing(unvalidated)}"
    return needed


def outcome_needs(outcome: Outcome, corrects: bool) -> dict[Feature, str]:
    """Find the features that the classes of y ask for. Any ordinary fit takes class weights."""
    needed = {}
    comparisons = outcome.comparisons
    if comparisons and outcome.has_several_classes:
        needed[Feature.SEVERAL_CLASSES] = (
            f"y holds {listing(comparisons.classes.tolist())}. Only binary classification is "
            "supported. This method has no form for the whole of such an outcome"
        )
    if outcome.counts is not None:
        needed[Feature.TRIALS] = "some row has more than one"
    if corrects and comparisons and comparisons.class_weights is not None:
        needed[Feature.CLASS_WEIGHTS] = "class_weight is set"
    return needed


def curve_needs(spec: ModelSpec) -> dict[Feature, str]:
    """Find any curves of the predictors that are stated to be noisy, however small their error."""
    curved = [spec.predictors[j].name for j in spec.formula.curves if spec.predictors[j].noisy]
    return {Feature.NOISY_CURVES: f"the model has one of {listing(curved)}"} if curved else {}


def needs(study: Study) -> dict[Feature, str]:
    """Find the features that the parameters or the data ask for, each with its evidence."""
    terms = study.builder.terms
    needed = outcome_needs(study.outcome, study.builder.corrects) | stated_needs(study.builder.spec)
    if nonlinear := terms.nonlinear_names:
        curves = study.builder.model.basis.curves
        # Powers of multiplicative variables have closed forms, as other products do.
        is_polynomial = curves is None or curves.exponents is not None
        feature = Feature.NOISY_PRODUCTS if is_polynomial else Feature.NOISY_CURVES
        needed[feature] = f"the model has {listing(nonlinear)}"
    return needed | _error_needs(study)


def _error_needs(study: Study) -> dict[Feature, str]:
    builder = study.builder
    noisy = builder.spec.noisy
    names = [noisy[place].name for place in builder.noisy_indices]
    single_reference = [
        predictor.name
        for j, predictor in enumerate(noisy)
        if j in builder.parameters.single_reference
    ]
    if single_reference and builder.model.basis.n_curved:
        raise ValueError(
            f"{listing(single_reference)} has one reference, which shows only the true value's "
            "mean given the reading. A square, curve or product of it needs two references in "
            "some rows."
        )
    if builder.has_states and builder.spec.outcome and builder.parameters.has_differential_bias:
        raise Refusal(
            "A reading's bias depends on the outcome, which is itself misclassified, so it cannot "
            "be removed.",
            "Validate both in the same rows, which a two-phase fit needs. That takes two classes "
            "of y, so merge any others.",
        )
    with_bars = {builder.terms.variables[variable] for variable, _ in builder.bars}
    counts = small_counts(study.problem)
    # For each feature: the variables that show it, and a template for the evidence.
    evidence = {
        Feature.NON_NORMAL_ERROR: (
            [names[j] for j in builder.model.measurement.distributions],
            "that of {} is far enough from it to bias this method",
        ),
        Feature.SMALL_COUNTS: (
            [names[j] for j in counts],
            f"{{}} has the error bars of counts, and {max(counts.values(), default=0):.0%} of "
            "its readings are at the lowest value, where the error is far from normal",
        ),
        Feature.HETEROSCEDASTIC_ERROR: (
            [names[j] for j in materially_heteroscedastic(study.problem)],
            "the error bars of {} were computed from the readings"
            if builder.error_curves
            else "the sub-study of {} shows that",
        ),
        Feature.DIFFERENTIAL_VARIANCE: (
            study.differential_variables,
            "for {}, that variance or the probability of a reading differs with the outcome",
        ),
        Feature.DIFFERENTIAL_INFORMATIVE_BARS: (
            with_bars.intersection(study.differential_variables),
            "those of {} do",
        ),
        Feature.SUBSTUDY_BY_READING: (
            [noisy[j].name for j in study.estimation.by_reading if noisy[j].name in names],
            "the rows with a second measurement of {} differ from the rest in their first. If "
            "something else chose them, pass them as data= and leave the second out of X",
        ),
        Feature.NO_READING: (
            [builder.terms.variables[j] for j in study.variables.missing],
            "{} has some",
        ),
        Feature.ONE_REFERENCE: (
            single_reference,
            "no row has two of {}, so only its calibration is identified",
        ),
    }
    return {
        feature: template.format(listing(variables))
        for feature, (variables, template) in evidence.items()
        if variables
    }


def refuse_unsupported(
    method: Method[Any], family: Family, needed: Mapping[Feature, str], name: str
) -> None:
    """Refuse the first need that the method lacks. ``name`` is that of its estimator."""
    if not method.supports(type(family)):
        parameter = "link" if isinstance(family, Binomial) else "family"
        lack = f"the {family.name} {parameter}: {parameter}={family.name!r}"
        if isinstance(family, Binomial) and name.endswith("Regressor"):
            lack = "the binomial family: family='binomial'"
        raise Unsupported(name, lack, note=_why_no_method(family, needed, set()))
    for feature, evidence in needed.items():
        if not method.supports(type(family), [feature]):
            note = _why_no_method(family, needed, {feature})
            raise Unsupported(name, f"{feature.value}: {evidence}", note=note)
    for first, second in combinations(needed, 2):
        if not method.supports(type(family), [first, second]):
            lack = f"{first.value} together with {second.value}: {needed[second]}"
            raise Unsupported(name, lack, note=_why_no_method(family, needed, {first, second}))


def _why_no_method(family: Family, needed: Mapping[Feature, str], refused: set[Feature]) -> str:
    """Say whether it is what was refused, or the combination, that no method declares, if so."""

    def is_declared(features: Collection[Feature]) -> bool:
        return any(m.corrects() and m.supports(type(family), features) for m in METHODS)

    if is_declared(needed):
        return ""
    # Dropping a column or a term cannot give the study a validation sample.
    essential = refused | (needed.keys() & {Feature.UNVALIDATED})
    if is_declared(essential):
        rest = "; ".join(f"{f.value}: {needed[f]}" for f in needed if f not in essential)
        return f"No method takes that beside {rest}."
    return "No method does."
