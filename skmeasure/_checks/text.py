"""Checks of columns that become dummies, or that could."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from .._input.column import MOST_ORDINAL_LEVELS, Text
from .._methods import CorrectedScore
from .._model.quantities import Quantity
from .._study.two_phase import TwoPhaseStudy
from .._text import listing
from .._thresholds import MANY_SPARSE_LEVELS, MATERIAL_BIAS, SPARSE_LEVEL_ROWS
from .context import CheckContext, Finding, InputColumn, dropping, rows_text

#: Up to this many levels, dummies are a sound model even of a quantity.
_FEW_LEVELS = 12
_MOST_CODES = 60
_NUMBER = re.compile(
    r"\s*[<>≤≥~]?\s*[$€£¥]?\s*[-+−(]?[$€£¥]?(?P<digits>[.,]?\d[\d.,'’\s]*?)\)?\s*"
    r"(?P<unit>([^\d\s.,]+(\s[^\d\s.,]+){0,2}((?<=m)[23]|\.)?)?)\s*"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\s*(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}[-/](0[1-9]|1[012])$|\d\d?:\d\d"
    rf"|\d{{4}}[-\s]?q[1-4]|([a-z]{{3,9}},?\s)?(\d\d?[-\s]*)?{_MONTH}[-\s.]*\d)",
    re.IGNORECASE,
)
#: Two numbers, as in 120/80 and 5'11".
_PAIR = re.compile(r"""\s*(\d+)\s*(?:/|['’]|ft)\s*(\d\d?\d?)\s*(?:"|”|''|in)?\s*""")
_THOUSANDS = re.compile(r"['’]\d{3}\b")


def _holding(column: Text, levels: list[str]) -> str:
    return rows_text(np.isin(column.codes, [column.levels.index(level) for level in levels]))


def value_labels(context: CheckContext) -> Finding | None:
    for given, column in context.texts():
        words = column.words
        if words and len(column.levels) - len(words) > max(MOST_ORDINAL_LEVELS, len(words)):
            return Finding(
                f"Column {given.name!r} holds numbers, and the label {listing(words)} in "
                f"{_holding(column, words)}. As a category it would have {len(column.levels)} "
                "levels.",
                "Read the file with convert_categoricals=False. Or convert it to numbers, taking "
                "the one that a label starts with, or else NaN",
                f"{given.code} = {given.code}.astype(str)"
                r".str.extract(r'^(-?[\d.]+)').astype(float)",
            )
    return None


def formatted(context: CheckContext) -> Finding | None:
    for given, column in context.texts():
        if column.categorical or len(column.levels) <= _FEW_LEVELS:
            continue
        dates = [level for level in column.levels if _DATE.match(level)]
        numbers = [match for level in column.levels if (match := _NUMBER.fullmatch(level))]
        pairs = [level for level in column.levels if _PAIR.fullmatch(level)]
        target = given.code
        if len(dates) >= 0.8 * len(column.levels):
            kind, levels = "dates or times", dates
            # In Jan-70, pandas would take the year for a day.
            short = re.fullmatch(r"[a-zA-Z]{3}([-\s])\d\d", dates[-1])
            form = f", format='%b{short[1]}%y'" if short else ""
            mend = f"(pd.to_datetime({target}{form}) - pd.Timestamp('1970')) / pd.Timedelta(days=1)"
        elif len(pairs) >= 0.8 * len(column.levels) and not all(map(_THOUSANDS.search, pairs)):
            kind, levels = "pairs of numbers", pairs
            mend = rf"X.pop({given.key!r}).str.extract(r'(\d+)\D+(\d+)').astype(float)"
            target = f"X[{[f'{given.name} {part}' for part in (1, 2)]}]"
        elif len(numbers) >= 0.8 * len(column.levels) and len({m["unit"] for m in numbers}) == 1:
            kind, levels = "numbers", [match.string for match in numbers]
            mend = _number_reader(given, [match["digits"] for match in numbers])
        else:
            continue
        return Finding(
            f"Column {given.name!r} holds {kind} as text, such as {levels[-1]!r}, in "
            f"{_holding(column, levels)}. It would become {len(column.levels) - 1} dummies.",
            "Give it a categorical dtype if you mean that. Otherwise convert it, and check the "
            "result",
            f"{target} = {mend}",
        )
    return None


def _number_reader(given: InputColumn, digits: list[str]) -> str:
    decimal_comma = any(re.search(r",(\d{1,2}|\d{4,})$|^0,", each) for each in digits)
    kept, then = (",", ".str.replace(',', '.')") if decimal_comma else (".", "")
    text = (
        f"{given.code}.replace({{'^[(−]': '-', r'm[23]|\\.\\s*$|[^-\\d{kept}]': ''}}, regex=True)"
    )
    return f"pd.to_numeric({text}{then})"


def digit_codes(context: CheckContext) -> Finding | None:
    """Text such as '01', '02' and '17' could be categories or numbers."""
    table = context.table
    for predictor in context.spec.predictors:
        if (position := predictor.positions[0]) in table.parsed and not predictor.noisy:
            values = np.unique(table.numbers(position))
            if 2 < len(values) <= _MOST_CODES and not (values % 1).any():
                code = table.header.code(position)
                return Finding(
                    f"Column {predictor.name!r} holds {len(values)} whole numbers as text, in all "
                    f"{table.shape[0]:,} rows. They could be codes or a quantity.",
                    "Convert it to numbers for one slope. For dummies",
                    f"{code} = {code}.astype('category')",
                )
    return None


def spelling(context: CheckContext) -> Finding | None:
    for given, column in context.texts():
        variants = defaultdict(list)
        for level in column.levels:
            plain = " ".join(unicodedata.normalize("NFKC", level).split())
            # In a genotype such as Aa, the case is the meaning.
            is_genotype = len(plain) == 2 and plain[0].lower() == plain[1].lower()
            variants[plain if is_genotype else plain.casefold()].append(level)
        counts = dict(zip(column.levels, np.bincount(column.codes[column.codes >= 0]), strict=True))
        usual = {
            level: max(levels, key=counts.__getitem__)
            for levels in variants.values()
            for level in levels
        }
        if rare := {level: other for level, other in usual.items() if level != other}:
            example = next(iter(rare))
            return Finding(
                f"Column {given.name!r} spells a level in several ways, such as {example!r} beside "
                f"{rare[example]!r}, in {_holding(column, list(rare))}.",
                "Merge them",
                f"{given.code} = {given.code}.astype(str).replace({rare!r})",
            )
    return None


def _bears_group_effects(context: CheckContext) -> bool:
    """Least squares and Poisson regression have no incidental-parameter bias until corrected.

    The corrections of least squares allow for the rows' leverage in a plane, and the corrected
    score does in a polynomial too.
    """
    builder = context.study.builder
    if not isinstance(builder.family, Quantity) or isinstance(context.study, TwoPhaseStudy):
        return False
    if not builder.corrects:
        return True
    basis = builder.model.basis
    if not builder.family.is_least_squares or builder.has_states or basis.curves:
        return False
    return not basis.pairs or isinstance(context.method, CorrectedScore)


def sparse_levels(context: CheckContext) -> Finding | None:
    """With a dummy for every m rows, the other coefficients are too large by about 1 / (m − 1)."""
    study = context.study
    variables, n_rows = study.variables, len(study.problem)
    dummies = np.flatnonzero(~variables.many_valued)
    if len(dummies) < MANY_SPARSE_LEVELS or study.problem.penalty or _bears_group_effects(context):
        return None
    sizes = (variables.values[dummies] > variables.ranges[0, dummies, None]).sum(axis=1)
    sparse = dummies[(sizes > 0) & (sizes < SPARSE_LEVEL_ROWS)]
    if len(sparse) < MANY_SPARSE_LEVELS:
        return None
    inflation = len(sparse) / max(n_rows - len(sparse), 1)
    # In pairs and triples even a null effect has too small a standard error.
    if inflation < 1 / 4:
        if (fit := context.whole_fit) is None:
            return None
        z = np.delete(np.abs(fit.wald.estimates) / np.sqrt(fit.wald.variances), [0, *(1 + sparse)])
        if inflation * np.nanmax(z, initial=0) < MATERIAL_BIAS:
            return None
    owners = list(map(context.first, dict.fromkeys(context.predictors_of(sparse))))
    effect = (
        f"inflates the other coefficients by about {inflation:.0%}. Matched sets need "
        "skmeasure.ConditionalLogit."
    )
    if isinstance(study.builder.family, Quantity):
        effect = (
            "biases this correction, as the dummies absorb part of the error. "
            "skmeasure.CorrectedScoreRegressor allows for that if y is continuous, no column is "
            "misclassified, and the noisy ones enter as lines, squares or products."
        )
    return Finding(
        f"{len(sparse)} dummies, such as {variables.names[sparse[0]]!r}, have too few rows a "
        f"level: typically {np.median(sizes[np.isin(dummies, sparse)]):.0f} of {n_rows:,}. That "
        f"{effect}",
        "Otherwise merge levels, or pass the column as clusters and drop it from X",
        dropping(owners),
    )
