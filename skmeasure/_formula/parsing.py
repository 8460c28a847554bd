"""Split a formula into its factors, and have formulaic expand the operators between them.

formulaic sees a placeholder for each factor, and so never a column's name.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from .._study.terms import MAX_TERMS
from .expression import NAME, QUOTED, Expression, read_expression

#: The most products that formulaic is asked to form, before it drops those that repeat.
MAX_PRODUCTS = 20_000
#: The factors that a term multiplies.
Term = tuple[Expression, ...]

_TOKEN = re.compile(rf"{QUOTED}|{NAME}\s*\(|%in%|{NAME}|\d[\w.]*|\*\*|\S")
_OPERATORS = {"+", "-", "*", ":", "/", "**", "^", "(", ")", "%in%"}


@dataclass(frozen=True)
class Parsed:
    text: str
    outcome: Expression
    terms: tuple[Term, ...]
    has_intercept: bool
    #: Every factor of the right side, with those that it subtracts.
    factors: tuple[Expression, ...]


def _pieces(text: str) -> list[str]:
    """Split the text into names, numbers and operators. A call is one piece."""
    pieces = []
    depth = start = 0
    for match in _TOKEN.finditer(text):
        token = match.group()
        if not depth:
            start = match.start()
        if token[-1] in "({" and (depth or token != "("):
            depth += 1
        elif token in ")}" and depth:
            depth -= 1
        if not depth:
            pieces.append(text[start : match.end()])
    if depth:
        raise ValueError(f"In the formula, {text[start:]!r} lacks a closing bracket. Add it.")
    return pieces


def read_sides(text: str) -> tuple[Expression, list[str]]:
    """Give the outcome, and the pieces of the right side."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be text, such as 'y ~ x + z'; got {type(text).__name__}.")
    pieces = _pieces(text)
    if pieces.count("~") != 1 or "~" in (pieces[0], pieces[-1]):
        raise ValueError(f"A formula has an outcome, one ~ and terms: 'y ~ x + z'; got {text!r}.")
    tildes = (match.start() for match in _TOKEN.finditer(text) if match.group() == "~")
    left = next(text[:end] for end in tildes if _is_balanced(text[:end]))
    return read_expression(left), pieces[pieces.index("~") + 1 :]


def read_term(text: str) -> Term:
    """Read one term, whose factors are joined by colons."""
    pieces = _pieces(text)
    if set(pieces[1::2]) - {":"} or not len(pieces) % 2:
        raise ValueError(f"{text!r} is not one term of a formula.")
    return tuple(map(read_expression, pieces[::2]))


def _is_balanced(text: str) -> bool:
    bare = re.sub(QUOTED, "", text)
    return bare.count("(") <= bare.count(")")


def parse(text: str, other_columns: Callable[[set[str]], list[str]]) -> Parsed:
    """Parse a formula. ``other_columns`` gives those of ".", given those that have another role."""
    outcome, pieces = read_sides(text)
    _refuse_operators(pieces)
    is_factor = [not (piece in _OPERATORS or piece == "." or piece.isdecimal()) for piece in pieces]
    read = {piece: read_expression(piece) for piece, f in zip(pieces, is_factor, strict=True) if f}
    numbers = {factor: j for j, factor in enumerate(dict.fromkeys(read.values()))}

    def placeholder(factor: Expression) -> str:
        return f"f{numbers.setdefault(factor, len(numbers))}"

    def code(piece: str) -> str:
        if piece in read:
            return " + ".join(map(placeholder, _powers(read[piece]))).join("()")
        if piece != ".":
            return {"^": "**", "%in%": ":"}.get(piece, piece)
        roles = [outcome, *(f for f in read.values() if f.function in ("offset", "strata"))]
        if not (names := other_columns({name for role in roles for name in role.columns})):
            raise ValueError("The formula's . stands for no column: each has another role.")
        return " + ".join(placeholder(Expression.column(name)) for name in names).join("()")

    right = " ".join(map(code, pieces))
    _refuse_many(_count_products(iter(re.findall(r"\*\*|\w+|\S", right))), MAX_PRODUCTS, "products")
    expanded = _expanded(right)
    if expanded is None:
        raise ValueError(
            f"The right side of {text!r} cannot be read. Join its terms with +, -, * and :, and "
            "put arithmetic within I(), as in I(2 * x). Put backquotes around a name such as "
            "`blood pressure`."
        )
    _refuse_many(len(expanded), MAX_TERMS, "terms")
    factors = tuple(numbers)
    terms = tuple(tuple(factors[j] for j in term) for term in expanded if term)
    return Parsed(text, outcome, terms, () in expanded, factors)


def _count_products(tokens: Iterator[str]) -> int:
    """Count the products that an expansion forms, repeats included, up to a closing bracket."""
    total = 0
    crossed = joined = last = 1
    for token in takewhile(")".__ne__, tokens):
        if token in ("+", "-"):
            total += crossed * (joined + 1) - 1
            crossed = joined = 1
        elif token in ("*", "/"):
            crossed *= joined + 1
            joined = 1
        elif token.isdecimal():
            # It is a power of the last bracket, or the intercept's 0 or 1.
            joined *= last ** min(max(int(token) - 1, 0), 20)
        elif token not in (":", "**"):
            last = _count_products(tokens) if token == "(" else 1
            joined *= last
    return total + crossed * (joined + 1) - 1


def _refuse_many(count: int, limit: int, kind: str) -> None:
    if count > limit:
        raise ValueError(
            f"The formula expands to {count:,} {kind}; the limit is {limit:,}. Cross fewer "
            "columns, or lower the power of a bracket."
        )


def _refuse_operators(pieces: list[str]) -> None:
    if "|" in pieces:
        raise ValueError(
            "The formula has a |, but skmeasure fits no random effects or instruments that way. "
            "For dependent rows, pass subjects='id' or clusters='id'."
        )
    depth = 0
    for before, piece, following in zip(["+", *pieces], pieces, [*pieces[1:], "+"], strict=False):
        depth += (piece == "(") - (piece == ")")
        is_intercept = piece in ("0", "1") and not depth and {before, following} <= {"+", "-"}
        if piece.isdecimal() and not (is_intercept or before in ("**", "^")):
            raise ValueError(
                f"The formula has the number {piece} among its terms, where it does no arithmetic. "
                "Put that within I(), as in I((x - 50)**2)."
            )
        if following in ("**", "^") and piece not in (")", "."):
            raise ValueError(
                f"In a formula, {piece}{following}2 crosses {piece} with itself, which adds "
                f"nothing. For a power, write I({piece}**2)."
            )


def _powers(factor: Expression) -> list[Expression]:
    """Give the terms of a raw polynomial, and any other factor as it is."""
    raw = dict(factor.keywords).get("raw")
    if factor.function != "poly" or raw is None or not (raw.text == "T" or raw.literal()):
        return [factor]
    arguments = factor.bind("x", "degree", "raw", required=2)
    x = arguments["x"]
    degree = arguments["degree"].literal()
    if degree not in range(1, 11):
        raise ValueError(f"The degree of {factor.text} must be a whole number from 1 to 10.")
    powers = (
        Expression("power", (x, Expression("constant", value=k)), text=f"{x.text}^{k}")
        for k in range(2, int(degree) + 1)
    )
    return [x, *powers]


@lru_cache(maxsize=64)
def _expanded(code: str) -> tuple[tuple[int, ...], ...] | None:
    """Give each term's placeholders by number; the intercept has none. None if it is malformed."""
    try:
        from formulaic import Formula
        from formulaic.errors import FormulaicError
    except ImportError as error:
        raise ImportError("Formulas need formulaic: pip install 'skmeasure[formula]'.") from error
    try:
        terms = [[factor.expr for factor in term.factors] for term in Formula(code)]
    except (FormulaicError, StopIteration, TypeError):
        return None
    if any(term != ["1"] and not name.startswith("f") for term in terms for name in term):
        return None
    return tuple(tuple(int(name[1:]) for name in term if name != "1") for term in terms)
