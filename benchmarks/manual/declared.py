"""Write the manual's tables that follow from declarations in the package."""

import inspect
from functools import partial

from skmeasure import MeasurementErrorClassifier, MeasurementErrorRegressor, _thresholds
from skmeasure._checks import CHECKS
from skmeasure._methods import METHODS
from skmeasure._methods.method import STACKED_OUTCOMES, Feature
from skmeasure._model.binomial import Cloglog, Logit, Probit
from skmeasure._model.gaussian import Gaussian
from skmeasure._model.hazards import Hazards
from skmeasure._model.poisson import Poisson

from ..common.tables import markdown, publish

#: The naive fit takes these as a correction does. Every other feature describes the error.
NOT_OF_THE_ERROR = {
    Feature.NOISY_PRODUCTS,
    Feature.NOISY_CURVES,
    Feature.OUTCOME_BARS,
    Feature.LASSO,
    *STACKED_OUTCOMES,
}
#: Names that fit a table's cell, where a method's label is not one.
SHORT_NAMES = {
    "conditional": "conditional score",
    "augmented": "augmented score",
    "conditional_score": "Cox: conditional score",
    "landweber_fridman": "Cox: Landweber-Fridman",
    "WCS": "weighted corrected score",
    "RC": "calibration",
    "RRC": "refined calibration",
}
FAMILIES = {
    Logit: "logit",
    Probit: "probit",
    Cloglog: "cloglog",
    Gaussian: "Gaussian",
    Poisson: "Poisson",
    Hazards: "Cox and conditional logit",
}
#: A feature's value is worded for a refusal. These need other words to head a row.
ROW_TITLES = {Feature.UNVALIDATED: "An error known without true values in the table"}
#: Refined calibration is declared approximate, since it cannot adapt to the distribution of X.
CONSISTENCY_NOTES = {"RRC": "if X is normal"}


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


def short_name(method):
    return SHORT_NAMES.get(method.label, method.label)


def capitalised(text):
    return text[0].upper() + text[1:]


def first_choice(needed, family):
    """Name the first correction that takes a study, as a cell of the table."""
    able = (m for m in METHODS if m.corrects() and m.supports(family, needed))
    method = next(able, None)
    if method is None:
        return "none"
    name = short_name(method).removeprefix("Cox: ")
    return name if method.is_consistent() else f"({name})"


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
    phases = ["two-phase", "two-phase", "none"]
    stated = [rows[0]["Two classes"], "none", "none"]
    others = [
        ["True values, and an error that fits no simple model", "`Validation`", *phases],
        ["An outcome with error, and its true value in some rows", "`outcome_error`", *phases],
        ["An outcome's sensitivity and specificity", "`outcome_error`", *stated],
        ["Error bars on a continuous y", "`outcome_error`", "none", "corrected score", "none"],
    ]
    return markdown("", [*rows, *(dict(zip(rows[0], row, strict=True)) for row in others)])


def takes(method, feature):
    """Say whether a method takes a feature, as a cell of the table."""
    if feature not in method.features:
        return "no"
    if not method.corrects() and feature not in NOT_OF_THE_ERROR:
        return "ignores it"
    able = [FAMILIES[f] for f in method.families if method.supports(f, [feature])]
    unable = [FAMILIES[f] for f in method.families if FAMILIES[f] not in able]
    if not unable:
        return "yes"
    if len(able) <= len(unable):
        return f"{', '.join(able)} only"
    return f"yes, except {', '.join(unable)}"


def methods():
    rows = [
        {
            "Method": method.title,
            "Outcome models": ", ".join(FAMILIES[family] for family in method.families),
            "Assumes about X": method.assumes,
            "Consistent": CONSISTENCY_NOTES.get(method.label, method.consistency.value),
        }
        for method in METHODS
    ]
    return markdown("", rows)


def group_of(method):
    """Name the table of features in which a method has its column."""
    if method in MeasurementErrorClassifier._preferred + MeasurementErrorRegressor._preferred:
        return "chosen_methods"
    return "other_consistent_methods" if method.is_consistent() else "approximate_methods"


def features(group):
    members = [method for method in METHODS if group_of(method) == group]
    rows = [
        {"The study has": ROW_TITLES.get(feature, capitalised(feature.value))}
        | {capitalised(short_name(method)): takes(method, feature) for method in members}
        for feature in Feature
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
TABLES |= {group: partial(features, group) for group in map(group_of, METHODS)}

if __name__ == "__main__":
    for name, table in TABLES.items():
        publish(name, table())
