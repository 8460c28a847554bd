"""The tables in which a summary gives the error model."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._study.study import Study
from ..misclassified import Figures
from ..report import Report, cell_text
from .error_reports import misclassification

#: With more columns or terms than this, a summary does not give each a line.
MAX_LINES = 25


def _se_text(se: float) -> str:
    return cell_text(float(f"{se:.2g}"))


#: The formats of a noisy variable's figures, by their headings.
_FORMATS: dict[str, Callable[[Any], str]] = {
    "error variance": cell_text,
    "se": _se_text,
    "rows": "{:,}".format,
    "reliability": "{:.3f}".format,
    "given other columns": "{:.3f}".format,
}

#: An estimated part of the error model: its name, estimate, standard error and number of rows.
Part = tuple[str, float, float, int]


def error_tables(study: Study, estimated: Report, conditional: dict[str, float]) -> list[Report]:
    """Tabulate the noisy variables, the misclassified ones, and then what was estimated of each.

    ``estimated`` is ``error_model_``, and ``conditional`` is ``conditional_reliability_``.
    """
    parts: dict[str, list[Part]] = defaultdict(list)
    for variable, name, value, se, n_rows in zip(*estimated.columns.values(), strict=True):
        parts[variable].append((name, value, se, n_rows))
    noisy = study.builder.spec.noisy
    rows = _noisy_rows(study, parts, conditional)
    tables = []
    if len(rows) > MAX_LINES:
        attributes = (
            "error_variance_, conditional_reliability_" if conditional else "error_variance_"
        )
        footer = [f"Each variable's figures are in {attributes} and reliability_."]
        left_out = [parts.pop(predictor.name) for predictor in noisy if predictor.name in parts]
        if left_out:
            footer.append("The parts that were estimated are in error_model_.")
        tables.append(replace(_noisy_table(_by_source(rows)), footer=footer))
    elif rows:
        tables.append(_noisy_table([[row] for row in rows]))
    tables += _misclassified_tables(study)
    return tables + [_parts_table(name, own) for name, own in parts.items()]


def _noisy_rows(
    study: Study, parts: dict[str, list[Part]], conditional: dict[str, float]
) -> list[dict[str, Any]]:
    """Give each noisy variable's figures. A part that its row holds is taken out of ``parts``."""
    spec = study.builder.spec
    rows = []
    for predictor, variance, reliability in zip(
        spec.noisy, study.error_variances, study.reliabilities, strict=True
    ):
        row: dict[str, Any] = {
            "variable": predictor.name,
            "scale": "log" if predictor.recording.is_multiplicative else "",
            "source": predictor.error.origin,
            "error variance": variance,
            "reliability": reliability,
        }
        if predictor.name in conditional and len(spec.predictors) > 1:
            row["given other columns"] = conditional[predictor.name]
        match parts.get(predictor.name):
            case [("error variance", value, se, n_rows)] if math.isclose(value, variance):
                row |= {"se": se, "rows": n_rows}
                del parts[predictor.name]
        rows.append(row)
    return rows


def _by_source(rows: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["scale"], row["source"]].append(row)
    return list(groups.values())


def _noisy_table(groups: list[list[dict[str, Any]]]) -> Report:
    """Give each group of variables a line, with the range of each of its figures."""
    lines = []
    for group in groups:
        line = dict(group[0])
        if len(group) > 1:
            line["variable"] += f" and {len(group) - 1:,} more"
        for heading, form in _FORMATS.items():
            values = sorted(row[heading] for row in group if not np.isnan(row.get(heading, np.nan)))
            ends = dict.fromkeys(form(end) for end in values[:1] + values[-1:])
            line[heading] = " to ".join(ends)
        lines.append(line)
    return _table(lines, ["variable", "scale", "source"], list(_FORMATS))


def _misclassified_tables(study: Study) -> list[Report]:
    """Tabulate the misclassified variables, and then any stated matrix of over two levels."""
    spec = study.builder.spec
    if study.estimation.categories is None or not study.builder.has_states:
        return []
    lines = []
    matrices = []
    for j, error in spec.misclassified.items():
        name = spec.validated_predictors[j].name
        source = "as stated, alike in every row" if error.stated else "as the validated rows show"
        line = {"misclassified": name, "source": source}
        if len(error.labels) == 2:
            line["positive level"] = repr(error.labels[1])
            if error.stated and error.stated.figures:
                line["specificity"], line["sensitivity"] = map(_figures_text, error.stated.figures)
                if error.stated.is_differential:
                    line["source"] = "as stated"
            elif error.matrix is not None:
                line["specificity"], line["sensitivity"] = map(cell_text, np.diag(error.matrix))
        elif error.stated:
            matrices.append(misclassification(study)[name])
        lines.append(line)
    labels = ["misclassified", "source", "positive level"]
    return [_table(lines, labels, ["sensitivity", "specificity"]), *matrices] if lines else []


def _figures_text(figures: Figures) -> str:
    """Write a stated sensitivity or specificity, which may be uncertain or differ by y."""
    texts = []
    for label, figure in figures:
        text = cell_text(float(figure))
        if not isinstance(figure, float):
            text = f"{figure!r}, mean {text}"
        texts.append(text if label is None else f"{text} if y = {cell_text(label)}")
    return "; ".join(texts)


def _parts_table(variable: str, parts: list[Part]) -> Report:
    names, estimates, ses, counts = zip(*parts, strict=True)
    columns = {
        f"estimated for {cell_text(variable)}": names,
        "estimate": estimates,
        "se": [_se_text(se) for se in ses],
        "rows": [f"{count:,}" for count in counts],
    }
    return Report([], columns)


def _table(lines: list[dict[str, str]], labels: list[str], figures: Sequence[str]) -> Report:
    """Turn lines of text into a table, without the columns that no line fills."""
    filled = [name for name in (*labels, *figures) if any(line.get(name) for line in lines)]
    columns = {name: [line.get(name, "") for line in lines] for name in filled}
    return Report([], columns, n_labels=len(set(labels) & set(filled)))
