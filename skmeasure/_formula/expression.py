"""Read one factor of a formula, such as log(x + 1), into a tree, and evaluate it row by row.

Nothing is passed to ``eval``. A name is a column, and a function is one of those listed here.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from .._input.column import Text, as_numbers
from .._numerics.batched import Array
from .._text import listing

QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
#: As in R, a name may hold dots.
NAME = r"(?<![\w.])[^\W\d][\w.]*"
#: R's spellings. Its & and | bind as loosely as Python's words do, which suits both languages.
_SYMBOLS = {"^": "**", "&": " and ", "|": " or ", "!": " not ", "%in%": " in "}
_TOKEN = re.compile(rf"{QUOTED}|{NAME}|\^|&&?|\|\|?|!(?!=)|%in%")
_WORDS = ("and", "or", "not", "in")
_CONSTANTS = {"TRUE": True, "True": True, "FALSE": False, "False": False, "Inf": np.inf}
_CONSTANTS |= {"np.inf": np.inf, "np.pi": np.pi, "np.e": np.e}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Not: "logical_not",
    ast.Invert: "logical_not",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.In: "isin",
}
_SYNONYMS = {"ifelse": "where", "pmin": "minimum", "pmax": "maximum", "ceiling": "ceil"}
_SYNONYMS |= {"c": "list", "factor": "C", "as.factor": "C", "qlogis": "logit", "plogis": "expit"}
_SYNONYMS |= {"Spline": "spline", "Steps": "steps", "as.numeric": "positive"}
#: By name and number of arguments, the functions beside NumPy's ufuncs.
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    ("log", 2): lambda x, base: np.log(x) / np.log(base),
    ("round", 1): np.round,
    ("round", 2): lambda x, digits: np.round(x, int(digits)),
    ("clip", 3): np.clip,
    ("where", 3): lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
    ("logit", 1): special.logit,
    ("expit", 1): special.expit,
}
_LOGICAL = re.compile(r"logical_.*|(not_)?equal|(less|greater)(_equal)?|isin")
_INEQUALITIES = ("less", "less_equal", "greater", "greater_equal")
_OF_ALL_ROWS = (
    "depends on the other rows. Write the constants as numbers, as in I((age - 50) / 10), or leave "
    "the column as it is and ask effect_table for per={'age': 'sd'}"
)
_SPLINE = "is a basis that skmeasure lacks. Write spline(x, 4), a natural spline with 4 knots"
#: The next step, for functions that users of R and statsmodels may try.
_ADVICE = {
    "scale center standardize mean median std sd min max quantile rank": _OF_ALL_ROWS,
    "bs ns cr cs cc rcs s te pspline": _SPLINE,
    "poly": "gives orthogonal polynomials. Write x + I(x**2) for the same curve, or poly(x, 2, "
    "raw=True)",
    "cut pd.cut digitize": "is spelled steps(x, [25, 30]), whose bands hold their lower limits",
    "cluster": "is an argument here: pass clusters='id'",
    "isnan is.na isfinite fmin fmax nan_to_num": "looks at gaps. Fill them in the table instead",
    "C relevel spline steps offset strata Surv cbind list": "cannot stand there. Give it a term of "
    "its own, or compute the column in the table",
}


@dataclass(frozen=True)
class Grades(Text):
    """An ordered categorical column."""

    #: All its declared levels, from the lowest, whether or not a row has them.
    order: tuple[str, ...] = ()


@dataclass(frozen=True)
class Expression:
    """A function of other expressions. A "column" or a "constant" has only a ``value``."""

    function: str
    arguments: tuple["Expression", ...] = ()
    keywords: tuple[tuple[str, "Expression"], ...] = ()
    value: Any = None
    #: How messages and terms show it. It is never read again.
    text: str = field(default="", compare=False)

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls("column", value=name, text=name)

    @property
    def is_column(self) -> bool:
        return self.function == "column"

    @property
    def is_logical(self) -> bool:
        return bool(_LOGICAL.fullmatch(self.function))

    @property
    def is_linear(self) -> bool:
        """Whether it only adds its columns, and shifts or multiplies them by constants."""
        varying = [argument for argument in self.arguments if argument.columns]
        is_scaled = self.function == "multiply" and len(varying) == 1
        is_scaled |= self.function == "divide" and not self.arguments[1].columns
        is_sum = self.function in ("column", "add", "subtract", "negative", "positive")
        return (is_scaled or is_sum) and all(argument.is_linear for argument in varying)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        if self.is_column:
            return [self.value]
        parts = [*self.arguments, *dict(self.keywords).values()]
        return list(dict.fromkeys(name for part in parts for name in part.columns))

    def bind(self, *names: str, required: int = 1) -> dict[str, "Expression"]:
        """Match a call's arguments to these parameters, of which the first few are required."""
        keywords = dict(self.keywords)
        free = [name for name in names if name not in keywords]
        bound = dict(zip(free, self.arguments, strict=False)) | keywords
        is_complete = set(names[:required]) <= set(bound) <= set(names)
        if len(self.arguments) > len(free) or not is_complete:
            raise ValueError(
                f"{self.text} has the wrong arguments. Write {self.function}({', '.join(names)})."
            )
        return bound

    def literal(self) -> Any:
        """Give the number, the text or the list that it spells."""
        if self.function == "list":
            return [each.literal() for each in self.arguments]
        if self.columns:
            raise ValueError(
                f"The formula needs a constant in place of {self.text}. It sees no Python "
                "variable, so write the value into it, as an f-string does. Put text in quotes."
            )
        return self.value if self.function == "constant" else float(self.evaluate({}))

    def evaluate(self, columns: Mapping[str, Array | Text]) -> Array:
        """Give each row's number, with 1 and 0 for true and false, and NaN for a gap."""
        if self.is_column:
            return as_numbers(f"Column {self.value!r}", columns[self.value])
        if self.function == "constant":
            if isinstance(self.value, str):
                raise ValueError(f"The formula has the text {self.text} where it needs a number.")
            return np.asarray(self.value, dtype=float)
        if self._has_text and self.function in _INEQUALITIES:
            return self._compare_grades(columns)
        if self.function == "isin" or (self._has_text and self.function in ("equal", "not_equal")):
            return self._matches(columns)
        if self.function == "log" and self.keywords:
            arguments = self.bind("x", "base", required=2)
            return Expression("log", (arguments["x"], arguments["base"])).evaluate(columns)
        function = self._callable()
        values = [argument.evaluate(columns) for argument in self.arguments]
        with np.errstate(all="ignore"):
            result = np.asarray(function(*values), dtype=float)
        if not self.is_logical:
            return result
        is_unknown = reduce(np.logical_or, map(np.isnan, values))
        # As in R, one false settles an "and", and one true an "or", whatever the other is.
        if self.function == "logical_and":
            is_unknown = is_unknown & (result == 1)
        elif self.function == "logical_or":
            is_unknown = is_unknown & ~(np.abs(values[0]) > 0) & ~(np.abs(values[1]) > 0)
        return np.where(is_unknown, np.nan, result)

    @property
    def _has_text(self) -> bool:
        return any(isinstance(a.value, str) and not a.is_column for a in self.arguments)

    def _compare_grades(self, columns: Mapping[str, Array | Text]) -> Array:
        """Compare an ordered categorical with one of its levels, by their places in its order."""
        subject, label = sorted(self.arguments, key=lambda argument: not argument.is_column)
        column = columns[subject.value] if subject.is_column else None
        if isinstance(column, np.ndarray) and np.isnan(column).all():
            return column
        if not isinstance(column, Grades):
            raise ValueError(
                f"{self.text} needs an ordered categorical column. Declare the order with "
                "pd.Categorical(values, levels, ordered=True), or list the levels after %in%."
            )
        if label.value not in column.order:
            raise ValueError(f"{self.text} needs one of the levels {listing(column.order, 20)}.")
        places = np.array([*map(column.order.index, column.levels), np.nan])[column.codes]
        rises = places - column.order.index(label.value)
        differences = rises if self.arguments[0] is subject else -rises
        return np.where(np.isnan(places), np.nan, self._callable()(differences, 0))

    def _matches(self, columns: Mapping[str, Array | Text]) -> Array:
        """Compare a column with one label, or with a list of labels or numbers."""
        subject, wanted = sorted(self.arguments, key=lambda argument: not argument.is_column)
        if not subject.is_column:
            raise ValueError(f"{self.text} must compare a column itself. Compute it in the table.")
        labels = np.atleast_1d(np.array(wanted.literal(), dtype=object))
        column = columns[subject.value]
        if isinstance(column, Text):
            found = np.append(np.isin(column.levels, labels.astype(str)), np.nan)[column.codes]
        else:
            numbers = Text(np.arange(len(labels)), tuple(map(str, labels)))
            # New rows that are all missing arrive as numbers, whatever the column holds.
            are_missing = np.isnan(column)
            values = (
                np.zeros(0)
                if are_missing.all()
                else as_numbers(f"The list in {self.text}", numbers)
            )
            found = np.where(are_missing, np.nan, np.isin(column, values))
        return 1 - found if self.function == "not_equal" else found

    def _callable(self) -> Callable[..., Any]:
        for names, advice in _ADVICE.items():
            if self.function in names.split() or self.function.split(".")[-1] in names.split():
                raise ValueError(f"In the formula, {self.text} {advice}.")
        count = len(self.arguments)
        ufunc = vars(np).get(self.function)
        is_ufunc = isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and ufunc.signature is None
        function = _FUNCTIONS.get((self.function, count))
        if isinstance(ufunc, np.ufunc) and is_ufunc and ufunc.nin == count:
            function = ufunc
        if function is None or self.keywords:
            raise ValueError(
                f"The formula cannot compute {self.text}. It takes arithmetic, comparisons, and "
                "NumPy's functions of one row at a time, with their arguments by position. Compute "
                "an exact column in the table. For a function of your own, write the column alone "
                "and pass curves={'x': function}."
            )
        return function


@dataclass(frozen=True)
class ColumnFunctions:
    """Several functions of one column, as a curve that can be pickled."""

    column: str
    functions: tuple[Expression, ...]

    @property
    def term_names(self) -> tuple[str, ...]:
        return tuple(function.text for function in self.functions)

    @property
    def is_stepped(self) -> bool:
        """Whether it is constant between its jumps, which a check then tests as for ``Steps``."""
        return all(function.is_logical for function in self.functions)

    def __call__(self, values: Array) -> Array:
        return np.column_stack([each.evaluate({self.column: values}) for each in self.functions])


def spelled(name: str) -> str:
    """Write a column's name as a formula needs it."""
    return name if re.fullmatch(NAME, name) else f"`{name}`"


def product(factors: tuple[Expression, ...]) -> Expression:
    result = reduce(lambda first, second: Expression("multiply", (first, second)), factors)
    return replace(result, text=":".join(factor.text for factor in factors))


def read_expression(text: str) -> Expression:
    """Parse arithmetic in Python's or R's spelling. Python's parser sees only placeholders."""
    spellings: list[str] = []

    def hidden(match: re.Match[str]) -> str:
        token = match.group()
        if token in _WORDS:
            return token
        if symbol := _SYMBOLS.get(token) or _SYMBOLS.get(token[0]):
            return symbol
        spellings.append(token)
        return f"_{len(spellings) - 1}_"

    try:
        tree = ast.parse(" ".join(_TOKEN.sub(hidden, text).split()), mode="eval")
        return _Reader(spellings).read(tree.body)
    except SyntaxError:
        raise ValueError(
            f"The formula cannot read {text.strip()!r}. Write arithmetic, comparisons and "
            "functions of columns, and put backquotes around a name such as `blood pressure`."
        ) from None


@dataclass(frozen=True)
class _Reader:
    #: The names and the quoted texts, which the syntax tree holds as _0_, _1_ and so on.
    spellings: list[str]

    def _restored(self, code: str) -> str:
        return re.sub(r"\b_(\d+)_\b", lambda match: self.spellings[int(match[1])], code)

    def read(self, node: ast.expr) -> Expression:
        text = self._restored(ast.unparse(node))

        def call(function: str, *operands: ast.expr) -> Expression:
            return Expression(function, tuple(map(self.read, operands)), text=text)

        def joined(function: str, parts: list[Expression]) -> Expression:
            return reduce(lambda a, b: Expression(function, (a, b), text=text), parts)

        match node:
            case ast.Name() if text[0] in "'\"":
                return Expression("constant", value=re.sub(r"\\(.)", r"\1", text[1:-1]), text=text)
            case ast.Name() if text in _CONSTANTS:
                return Expression("constant", value=_CONSTANTS[text], text=text)
            case ast.Name():
                return Expression.column(text.strip("`"))
            case ast.Constant(value=int() | float()):
                return Expression("constant", value=node.value, text=text)
            case ast.List() | ast.Tuple():
                return call("list", *node.elts)
            case ast.Set(elts=[element]):
                return self.read(element)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return call(_OPERATORS[type(node.op)], node.left, node.right)
            case ast.UnaryOp():
                return call(_OPERATORS[type(node.op)], node.operand)
            case ast.BoolOp():
                return joined(_OPERATORS[type(node.op)], list(map(self.read, node.values)))
            case ast.Compare() if all(type(op) in _OPERATORS for op in node.ops):
                links = zip(
                    node.ops, [node.left, *node.comparators], node.comparators, strict=False
                )
                return joined("logical_and", [call(_OPERATORS[type(op)], *ab) for op, *ab in links])
            case ast.Call(func=ast.Name(id=placeholder)):
                name = re.sub(r"^(np|numpy|sm|skmeasure)\.", "", self._restored(placeholder))
                keywords = tuple(
                    (self._restored(k.arg or ""), self.read(k.value)) for k in node.keywords
                )
                result = replace(call(_SYNONYMS.get(name, name), *node.args), keywords=keywords)
                if name == "Q":
                    return Expression.column(str(result.bind("name")["name"].literal()))
                if name != "I":
                    return replace(result, text=re.sub(r"^(np|numpy)\.", "", text))
                inner = result.bind("x")["x"]
                return inner if inner.is_column else replace(inner, text=text)
        raise SyntaxError
