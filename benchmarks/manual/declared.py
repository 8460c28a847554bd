"""Write the manual's tables that follow from declarations in the package."""

import inspect

from skmeasure import _thresholds
from skmeasure._checks import CHECKS
from skmeasure._estimators.support import estimator_kind, estimator_name
from skmeasure._methods import METHODS, CoxConditionalScore, CoxLandweberFridman
from skmeasure._methods.method import STACKED_OUTCOMES, Consistency, Feature
from skmeasure._model.binomial import Cloglog, Logit, Probit
from skmeasure._model.gaussian import Gaussian
from skmeasure._model.hazards import Hazards
from skmeasure._model.poisson import Poisson

from ..common.tables import markdown, publish

TERMS = (Feature.NOISY_PRODUCTS, Feature.NOISY_CURVES)
FAMILIES = {
    Logit: "logit",
    Probit: "probit",
    Cloglog: "cloglog",
    Gaussian: "Gaussian",
    Poisson: "Poisson",
    Hazards: "risk sets",
}


#: What a study has, how that is stated, and what it asks of a method.
STUDIES = [
    ("A variance, a reliability or error bars", "`0.3`, `Reliability`, `PerRow`", set()),
    ("Repeat readings", "`Replicates`", set()),
    ("True values in some rows", "`Validation`", set()),
    ("Two unbiased markers in some rows", "`Reference`", set()),
    ("A sub-study in another sample", "`data=`", set()),
    ("Any of those, and a spline of the noisy column", "`curves`", {Feature.NOISY_CURVES}),
    ("One unbiased marker", "`Reference`", {Feature.ONE_REFERENCE}),
    ("A retest of the high readings", "`Replicates`", {Feature.SUBSTUDY_BY_READING}),
    ("Rows with no reading", "NaN", {Feature.NO_READING}),
    ("A setting that the truth scatters around", "`Berkson`", {Feature.BERKSON}),
    ("A misclassified category", "`Misclassified`, `Validation`", {Feature.MISCLASSIFICATION}),
]
OUTCOMES = {
    "Two classes": Logit,
    "Continuous, or counts": Gaussian,
    "Survival, or matched sets": Hazards,
}


def first_choice(needed, family):
    """Name the first correction that takes a study, as a cell of the table."""
    able = (m for m in METHODS if m.corrects() and m.supports(family, needed))
    method = next(able, None)
    if method is None:
        return "none"
    risk_set_models = "`CoxRegressor` or `ConditionalLogit`"
    if method in (CoxConditionalScore, CoxLandweberFridman):
        return risk_set_models
    name = f"`{estimator_name(method, estimator_kind(family))}`".replace("'", '"')
    if family is Hazards:
        name = f"{risk_set_models}, with {name}"
    return f"{name} (approximate)" if method.consistency is Consistency.APPROXIMATE else name


def choices():
    rows = [
        {"You have": has, "State it with": stated}
        | {
            name: first_choice(needed | {Feature.UNVALIDATED}, family)
            for name, family in OUTCOMES.items()
        }
        for has, stated, needed in STUDIES
    ]
    # These do not follow from the features alone.
    phases = ["`TwoPhaseClassifier`", "`TwoPhaseRegressor`", "none"]
    stated = [rows[0]["Two classes"], "none", "none"]
    others = [
        ["True values, and an error with no simple distribution", "`Validation`", *phases],
        ["An outcome with error, and its true value in some rows", "`outcome_error`", *phases],
        ["An outcome's sensitivity and specificity", "`outcome_error`", *stated],
        [
            "Error bars on a continuous y",
            "`outcome_error`",
            "none",
            "`CorrectedScoreRegressor`",
            "none",
        ],
    ]
    return markdown("", [*rows, *(dict(zip(rows[0], row, strict=True)) for row in others)])


def takes(method, feature):
    """Say whether a method takes a feature, as a cell of the table."""
    if feature not in method.features:
        return "no"
    if not method.corrects() and feature not in (*TERMS, *STACKED_OUTCOMES, Feature.OUTCOME_BARS):
        return "ignores it"
    exceptions = [FAMILIES[f] for f in method.families if not method.supports(f, [feature])]
    return f"yes, except for {', '.join(exceptions)}" if exceptions else "yes"


def methods():
    rows = [
        {
            "Method": method.title,
            "Families": ", ".join(FAMILIES[family] for family in method.families),
            **{f.value[0].upper() + f.value[1:]: takes(method, f) for f in Feature},
            "Assumes about X": method.assumes,
            "Consistent": method.consistency.value,
        }
        for method in METHODS
    ]
    return markdown("", rows)


def checks():
    rows = [
        {"Name": f"`{name}`", "Refuses": c.refuses, "Passes": c.passes}
        for name, c in CHECKS.items()
    ]
    return markdown("", rows)


def thresholds():
    """Read the table from the headings, comments and values of the thresholds' module."""
    rows, topic, meaning = [], "", []
    for line in inspect.getsource(_thresholds).splitlines():
        if line.startswith("#: "):
            meaning.append(line.removeprefix("#: "))
        elif line.startswith("# "):
            topic = line.removeprefix("# ")
        elif meaning:
            name, value = line.split(" = ")
            value = value.strip("()").replace("_", ",")
            rows.append(
                {"Topic": topic, "Meaning": " ".join(meaning), "Value": value, "Name": f"`{name}`"}
            )
            topic, meaning = "", []
    return markdown("", rows)


TABLES = {"choices": choices, "methods": methods, "checks": checks, "thresholds": thresholds}

if __name__ == "__main__":
    for name, table in TABLES.items():
        publish(name, table())
