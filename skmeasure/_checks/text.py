"""Find text columns that would become dummies by mistake, or the wrong dummies."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from .._input.column import MOST_ORDINAL_LEVELS, Text
from .._text import listing
from .columns import InputColumn, describe_rows, new_label
from .context import CheckContext, ColumnFinding, Finding

#: Up to this many levels, dummies are a sound model even of a quantity.
_FEW_LEVELS = 12
#: More distinct whole numbers than this are surely a quantity.
_MAX_CODES = 60
#: A column has a format if this share of its levels do. The rest may be notes such as "n/a".
_FORMAT_SHARE = 0.8
#: A number with any bound, currency, separators and unit, as in "< $1,200" and "3,1 kg/m2".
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


def _rows_holding(text: Text, levels: list[str]) -> str:
    return describe_rows(np.isin(text.codes, [text.levels.index(level) for level in levels]))


def find_value_labels(context: CheckContext) -> Finding | None:
    for column, text in context.text_columns():
        words = text.words
        if words and len(text.levels) - len(words) > max(MOST_ORDINAL_LEVELS, len(words)):
            return ColumnFinding(
                f"Column {column.name!r} holds numbers, and the label {listing(words)} in "
                f"{_rows_holding(text, words)}. As a category it would have {len(text.levels)} "
                "levels.",
                "Read the file with convert_categoricals=False. Or convert it to numbers, taking "
                "the one that a label starts with, or else NaN",
                f"{column.code} = {column.series_code}.astype(str)"
                r".str.extract(r'^(-?[\d.]+)')[0].astype(float)",
            )
    return None


def find_formatted_numbers(context: CheckContext) -> Finding | None:
    for column, text in context.text_columns():
        if text.categorical or len(text.levels) <= _FEW_LEVELS:
            continue
        dates = [level for level in text.levels if _DATE.match(level)]
        numbers = [match for level in text.levels if (match := _NUMBER.fullmatch(level))]
        pairs = [level for level in text.levels if _PAIR.fullmatch(level)]
        enough = _FORMAT_SHARE * len(text.levels)
        if len(dates) >= enough:
            kind = "dates or times"
            levels = dates
            # In Jan-70, pandas would take the year for a day.
            short = re.fullmatch(r"[a-zA-Z]{3}([-\s])\d\d", dates[-1])
            form = f", format='%b{short[1]}%y'" if short else ""
            parsed = f"pd.to_datetime({column.series_code}{form})"
            mend = f"{column.code} = ({parsed} - pd.Timestamp('1970')) / pd.Timedelta(days=1)"
        elif len(pairs) >= enough and not all(map(_THOUSANDS.search, pairs)):
            kind = "pairs of numbers"
            levels = pairs
            mend = _splitting_code(column)
        elif len(numbers) >= enough and len({m["unit"] for m in numbers}) == 1:
            kind = "numbers"
            levels = [match.string for match in numbers]
            digits = [match["digits"] for match in numbers]
            mend = f"{column.code} = {_parsing_code(column, digits)}"
        else:
            continue
        return ColumnFinding(
            f"Column {column.name!r} holds {kind} as text, such as {levels[-1]!r}, in "
            f"{_rows_holding(text, levels)}. It would become {len(text.levels) - 1} dummies.",
            "Give it a categorical dtype if you mean that. Otherwise convert it, and check the "
            "result",
            mend,
        )
    return None


def _splitting_code(column: InputColumn) -> str:
    """Write the code that leaves a pair's first number in place, and appends its second."""
    parts = rf"{column.series_code}.str.extract(r'(\d+)\D+(\d+)').astype(float)"
    if column.header.labels:
        second = new_label(column.header, f"{column.name} 2")
        return f"X[{[column.key, second]}] = {parts}"
    return f"parts = {parts}; {column.code} = parts[0]; X = np.column_stack([X, parts[1]])"


def _parsing_code(column: InputColumn, digits: list[str]) -> str:
    """Write the code that strips everything but the sign, the digits and the decimal mark."""
    has_decimal_comma = any(re.search(r",(\d{1,2}|\d{4,})$|^0,", number) for number in digits)
    mark = "," if has_decimal_comma else "."
    replacements = f"{{'^[(−]': '-', r'm[23]|\\.\\s*$|[^-\\d{mark}]': ''}}"
    code = f"{column.series_code}.replace({replacements}, regex=True)"
    if has_decimal_comma:
        code += ".str.replace(',', '.')"
    return f"pd.to_numeric({code})"


def find_digit_codes(context: CheckContext) -> Finding | None:
    """Text such as '01', '02' and '17' could be categories or numbers."""
    table = context.table
    for predictor in context.spec.predictors:
        position = predictor.positions[0]
        if position in table.parsed and not predictor.noisy:
            values = np.unique(table.numbers(position))
            if 2 < len(values) <= _MAX_CODES and not (values % 1).any():
                code = table.header.code(position)
                return ColumnFinding(
                    f"Column {predictor.name!r} holds {len(values)} whole numbers as text, in all "
                    f"{table.shape[0]:,} rows. They could be codes or a quantity.",
                    "Convert it to numbers for one slope. For dummies",
                    f"{code} = {code}.astype('category')",
                )
    return None


def find_spelling_variants(context: CheckContext) -> Finding | None:
    for column, text in context.text_columns():
        variants = defaultdict(list)
        for level in text.levels:
            plain = " ".join(unicodedata.normalize("NFKC", level).split())
            # In a genotype such as Aa, the case is the meaning.
            is_genotype = len(plain) == 2 and plain[0].lower() == plain[1].lower()
            variants[plain if is_genotype else plain.casefold()].append(level)
        counts = dict(zip(text.levels, np.bincount(text.codes[text.codes >= 0]), strict=True))
        usual = {
            level: max(levels, key=counts.__getitem__)
            for levels in variants.values()
            for level in levels
        }
        if rare := {level: other for level, other in usual.items() if level != other}:
            example = next(iter(rare))
            return ColumnFinding(
                f"Column {column.name!r} spells a level in several ways, such as {example!r} and "
                f"{rare[example]!r}, in {_rows_holding(text, list(rare))}.",
                "Merge them",
                f"{column.code} = {column.series_code}.astype(object).replace({rare!r})",
            )
    return None
