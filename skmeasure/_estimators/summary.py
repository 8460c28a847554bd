"""The table that ``summary()`` returns."""

from typing import Any

import numpy as np

from .._data.recorded import Recorded
from .._data.study import Study
from .._model.binomial import Logit
from .._numerics import batched
from .._numerics.batched import Array
from ..report import Report
from .messages import Description


def summarise(model: Any, description: Description, p_values: Array, level: float) -> Report:
    logit = isinstance(model._fit.encoder.model.family, Logit)
    estimates, errors = np.append(model.intercept_, model.coef_), model.standard_errors_
    lower, upper = model.conf_int(level).T
    with np.errstate(all="ignore"):
        columns = {
            "term": ["intercept", *model.term_names_],
            "estimate": estimates,
            "se": errors,
            "lower": lower,
            "upper": upper,
            "p_value": p_values,
            "odds_ratio": np.exp(estimates) if logit else estimates * np.nan,
            "naive": model.naive_estimates_,
            "note": np.select([np.isnan(errors), np.isinf(errors)], ["redundant", "separated"], ""),
        }
    columns["odds_ratio"][0] = np.nan
    footer = [*description.footer, f"Intervals are {100 * level:g}%."]
    if logit and not model._fit.encoder.terms.is_linear:
        footer.append(
            "For a column with a square, a curve or an interaction, report skmeasure.odds_ratio."
        )
    return Report([*model.notes_, *description.header], columns, footer)


def error_model(study: Study, errors: Array) -> Report:
    rows, statement = [], study.encoder.statement
    noisy, doubtful = statement.noisy, statement.doubtful
    for estimated, error in zip(study.estimation.estimated, errors, strict=True):
        entry, count = estimated.entry, len(estimated.rows)
        if estimated.value is not None:
            rows.append((doubtful[entry.variable].name, entry.name, estimated.value, error, count))
        if estimated.value is not None or not entry.name:
            continue
        value, slope = (
            (entry.value(study.encoder.parameters) - entry.zero) * entry.factor,
            entry.factor,
        )
        if entry.is_logarithm:
            value = slope = float(np.exp(value))
        rows.append((noisy[entry.variable].name, entry.name, value, float(slope * error), count))
    order = [source.name for source in (*noisy, *doubtful.values())]
    rows.sort(key=lambda row: order.index(row[0]))
    names = ("variable", "part", "estimate", "se", "rows")
    columns = {name: [row[j] for row in rows] for j, name in enumerate(names)}
    return Report(["The estimated parts of the error model."], columns, n_labels=2)


def misclassification(study: Study) -> dict[str, Report]:
    statement, parameters, result = study.encoder.statement, study.encoder.parameters, {}
    for matrix in parameters.matrices:
        recorded = Recorded.of(study.readings, study.outcome.y)
        chances = matrix.chances(parameters.logits, recorded, statement.factor)
        name, labels = (
            statement.doubtful[matrix.owner].name,
            statement.misclassified[matrix.owner].labels,
        )
        columns = zip(labels, batched.average(chances, study.sampling.weights).T, strict=True)
        header = f"The chance of each recorded level of {name}."
        result[name] = Report([header], {"true level": list(labels), **dict(columns)})
    return result


def error_lines(report: Report) -> list[str]:
    return [
        f"{variable}: {part} is {estimate:.4g} (SE {error:.2g}, from {count:,} rows)."
        for variable, part, estimate, error, count in zip(*report.columns.values(), strict=True)
    ]
