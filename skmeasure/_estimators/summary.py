"""The table that ``summary()`` returns."""

from itertools import compress
from typing import Any

import numpy as np

from .._error_model.recorded import Recorded
from .._inference.fit import Fit
from .._model.gaussian import Gaussian
from .._numerics import batched
from .._numerics.batched import Array
from .._numerics.intervals import Wald
from .._study.study import Study
from .._text import listing
from ..report import Report
from .description import reference_names

#: An odds ratio beyond this many powers of ten, or within the second of 1, says little as printed.
_HUGE, _TINY = 4.0, 0.002


def awkward(names: list[str], wald: Wald) -> list[str]:
    """The terms whose ratios say little as printed."""
    size, errors = np.abs(wald.estimates), np.sqrt(wald.variances)
    extreme = (size > _HUGE * np.log(10)) | (size + 2 * errors < _TINY)
    return list(compress(names, extreme & np.isfinite(errors)))


def summarise(
    fit: Fit[Any], wald: Wald, naive: Array, header: list[str], footer: list[str], level: float
) -> Report:
    """Tabulate ``wald``, which may be pooled over several fits with the terms of ``fit``."""
    family = fit.builder.family
    names = fit.builder.terms.names
    footer = list(footer)
    estimates, errors, (lower, upper) = (
        wald.estimates,
        np.sqrt(wald.variances),
        wald.interval(level).T,
    )
    has_ratio = (np.arange(len(names)) > 0) & np.isfinite(errors) & family.is_ratio
    huge = has_ratio & (np.abs(estimates) > _HUGE * np.log(10))
    scales = reference_names(fit.builder)
    columns: dict[str, Any] = {
        "term": [":".join(scales.get(part, part) for part in name.split(":")) for name in names],
        "estimate": estimates,
        "se": errors,
        "lower": lower,
        "upper": upper,
        "p_value": wald.p_values(),
        family.effect.replace(" ", "_") if family.is_ratio else "odds_ratio": np.exp(
            np.where(has_ratio & ~huge, estimates, np.nan)
        ),
        "naive": naive,
        "note": np.select(
            [np.isnan(errors), np.isinf(errors), huge], ["redundant", "separated", "see per="], ""
        ),
    }
    if isinstance(family, Gaussian):
        del columns["odds_ratio"]
    footer.append(f"Intervals are {100 * level:g}%.")
    if family.is_ratio and (terms := awkward(names[1:], wald[np.arange(1, len(names))])):
        footer.append(
            f"One unit of {listing(terms)} is too large or too small a step to "
            "read. Choose another with skmeasure.effect_table(model, per={column: step})."
        )
    if family.is_ratio and not fit.builder.terms.is_linear:
        footer.append(
            "For a column with a square, a curve or an interaction, report skmeasure.effect_table"
            + " or skmeasure.odds_ratio" * (family.effect == "odds ratio")
            + "."
        )
    if not family.has_intercept:
        columns = {name: values[1:] for name, values in columns.items()}
    return Report(header, columns, footer)


def error_model(study: Study, errors: Array) -> Report:
    rows, spec = [], study.builder.spec
    noisy, doubtful = spec.noisy, spec.validated_predictors
    for estimated, error in zip(study.estimation.estimated, errors, strict=True):
        entry, count = estimated.entry, len(estimated.rows)
        if estimated.value is not None:
            rows.append((doubtful[entry.variable].name, entry.name, estimated.value, error, count))
        if estimated.value is not None or not entry.name:
            continue
        value, slope = (
            (entry.value(study.builder.parameters) - entry.zero) * entry.factor,
            entry.factor,
        )
        if entry.is_logarithm:
            value = slope = float(np.exp(value))
        rows.append((noisy[entry.variable].name, entry.name, value, float(slope * error), count))
    order = [predictor.name for predictor in (*noisy, *doubtful.values())]
    rows.sort(key=lambda row: order.index(row[0]))
    names = ("variable", "part", "estimate", "se", "rows")
    columns = {name: [row[j] for row in rows] for j, name in enumerate(names)}
    return Report(["The estimated parts of the error model."], columns, n_labels=2)


def misclassification(study: Study) -> dict[str, Report]:
    spec, parameters, result = study.builder.spec, study.builder.parameters, {}
    for matrix in parameters.matrices:
        recorded = Recorded.of(study.readings, study.outcome.y)
        probabilities = matrix.probabilities(parameters.logits, recorded, spec.factor)
        name, labels = (
            spec.validated_predictors[matrix.owner].name,
            spec.misclassified[matrix.owner].labels,
        )
        columns = zip(labels, batched.average(probabilities, study.sampling.weights).T, strict=True)
        header = f"The chance of each recorded level of {name}."
        result[name] = Report([header], {"true level": list(labels), **dict(columns)})
    return result


def error_lines(report: Report) -> list[str]:
    return [
        f"{variable}: {part} is {estimate:.4g} (SE {error:.2g}, from {count:,} rows)."
        for variable, part, estimate, error, count in zip(*report.columns.values(), strict=True)
    ]
