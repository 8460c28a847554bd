"""Restate a formula's terms as squares, interactions and curves, or refuse them by name.

The functions of one numeric column are its curve, so that they are evaluated at its true value, and
the tools report them in its units. Any other function of exact columns is a derived column.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import product as pairs_of
from typing import Any

import numpy as np

from .._input.column import MOST_ORDINAL_LEVELS, Text
from .._text import listing
from ..curves import Spline, Steps
from ..error_statements import Validation
from ..misclassified import Misclassified
from .columns import Data, Source
from .errors import StatedErrors
from .expression import ColumnFunctions, Expression, product, spelled
from .parsing import Term
from .written_terms import WrittenTerms

_CATEGORIES = ("C", "relevel")
_BASES = ("spline", "steps")
_TWO = Expression("constant", value=2)


def category(factor: Expression) -> Source:
    """Read C(), factor() or relevel(), with the reference level in any of its usual spellings."""
    if factor.function == "relevel":
        arguments = factor.bind("x", "ref", required=2)
        inner = arguments["x"]
        level = arguments["ref"].literal()
        if not isinstance(level, str):
            raise ValueError(
                f"R reads the number in {factor.text} as a position. Put it in quotes."
            )
        source = category(inner) if inner.function in _CATEGORIES else Source(inner, True)
        return replace(source, first_levels=(level, *source.first_levels))
    spelled = tuple(("ref" if key == "reference" else key, value) for key, value in factor.keywords)
    arguments = replace(factor, keywords=spelled).bind("x", "ref", "levels")
    levels = arguments["levels"].literal() if "levels" in arguments else []
    reference = arguments.get("ref")
    if reference and reference.function in ("Treatment", "contr.treatment"):
        stated = [*reference.arguments, *dict(reference.keywords).values()]
        reference = stated[0] if len(stated) == 1 else reference if stated else None
    elif reference and reference.text in ("Treatment", "contr.treatment"):
        reference = None
    if reference and reference.function not in ("constant", "negative", "list"):
        raise ValueError(
            f"{factor.text} is not a coding that skmeasure has. Each level is compared with one "
            "reference: write C(x), or C(x, ref='level'), with text in quotes."
        )
    first = np.array(reference.literal() if reference else [], dtype=object).ravel()
    return Source(arguments["x"], True, (*first, *np.array(levels, dtype=object).ravel()))


@dataclass
class TermReader:
    """Gathers the predictors and the parameters that give a formula's terms."""

    data: Data
    errors: StatedErrors
    #: By name, where each predictor comes from.
    sources: dict[str, Source] = field(default_factory=dict)
    #: By the same names, the factors that are its main effects.
    effects: dict[str, list[Expression]] = field(default_factory=lambda: defaultdict(list))
    quadratic: list[str] = field(default_factory=list)
    interactions: list[tuple[str, str]] = field(default_factory=list)
    curves: dict[str, Any] = field(default_factory=dict)
    #: By column, the factors that are functions of it alone, other than C().
    _functions_of: dict[str, set[Expression]] = field(default_factory=lambda: defaultdict(set))
    _are_text: dict[str, bool] = field(default_factory=dict)

    def refuse_unknown_names(self, factors: tuple[Expression, ...]) -> None:
        """Refuse a name that is no column's, even in a term that is subtracted."""
        for factor in factors:
            if not factor.columns:
                raise ValueError(
                    f"The term {factor.text} holds no column. Put arithmetic within I()."
                )
        # These functions have options, which have refusals of their own.
        plain = (f for f in factors if f.function not in (*_CATEGORIES, *_BASES, "poly"))
        for name in (name for factor in plain for name in factor.columns):
            if name not in self.errors.named:
                self.data.require(name)

    def read(self, terms: list[Term]) -> None:
        terms = [self._simplified(term, terms) for term in terms]
        for factor in (factor for term in terms for factor in term):
            if factor.function not in _CATEGORIES and len(factor.columns) == 1:
                self._functions_of[factor.columns[0]].add(factor)
        for (factor,) in (term for term in terms if len(term) == 1):
            self._add_effect(factor)
        for name in self.effects:
            self._shape(name)
        by_predictors = defaultdict[frozenset[str], list[Term]](list)
        for term in (term for term in terms if len(term) > 1):
            by_predictors[frozenset(self._predictor(factor)[0] for factor in term)].append(term)
        for group in by_predictors.values():
            if pair := self._interaction(group):
                self.interactions.append(pair)
            else:
                for term in group:
                    self._add_product(term)

    @property
    def written(self) -> WrittenTerms:
        effects = {
            name: self.effects.get(name) or [source.expression]
            for name, source in self.sources.items()
        }
        flags = (name for name, source in self.sources.items() if self._is_flag(source.expression))
        return WrittenTerms(effects, tuple(self.quadratic), tuple(flags))

    def _is_flag(self, factor: Expression) -> bool:
        if not (factor.is_column and factor.value in self.data):
            return factor.is_logical
        column = self.data[factor.value]
        first = column.dropna().head(1).tolist() if column.dtype.kind in "bO" else []
        return any(isinstance(value, bool | np.bool_) for value in first)

    def _has_error(self, factor: Expression) -> bool:
        return not all(self.errors[name].is_exact for name in factor.columns)

    def _is_text(self, name: str) -> bool:
        if name not in self._are_text:
            self._are_text[name] = name in self.data and isinstance(self.data.read(name), Text)
        return self._are_text[name]

    def _is_numeric(self, factor: Expression) -> bool:
        """Whether R would give it one column in any product, as it does not a logical value."""
        if not factor.is_column:
            return not (factor.function in (*_CATEGORIES, *_BASES) or factor.is_logical)
        if factor.value not in self.data:
            return True
        return not (self._is_text(factor.value) or self._is_flag(factor))

    def _simplified(self, term: Term, terms: list[Term]) -> Term:
        """Read x:log(x) as one function of x, and I(a * b) beside a and b as a:b."""
        is_of_one_column = len({name for factor in term for name in factor.columns}) == 1
        if len(term) > 1 and is_of_one_column and all(map(self._is_numeric, term)):
            return (product(term),)
        parts = term[0].arguments
        if len(term) > 1 or term[0].function != "multiply" or is_of_one_column:
            return term
        is_crossed = any(term[0] in other for other in terms if len(other) > 1)
        are_effects = all((part,) in terms and self._is_numeric(part) for part in parts)
        return parts if are_effects and not is_crossed else term

    def _predictor(self, factor: Expression) -> tuple[str, Source]:
        """Give the name and the source of the predictor that a factor is an effect of."""
        if factor.function in _CATEGORIES:
            source = category(factor)
            inner = source.expression
            keeps_name = inner.is_column and not self._functions_of[inner.value]
            return inner.text if keeps_name else factor.text, source
        if factor.function in _BASES:
            self._basis(factor)
        name, *others = factor.columns
        # An exact column's only term, if it is true or false, is best reported as such.
        is_flag = factor.is_logical and self._functions_of[name] == {factor}
        is_flag = is_flag and not self._has_error(factor)
        if not (others or is_flag) and (factor.is_column or not self._is_text(name)):
            return name, Source(Expression.column(name))
        if factor.function in _BASES:
            raise ValueError(f"{factor.text} needs one numeric column. Compute it in the table.")
        return factor.text, Source(factor)

    def _add_effect(self, factor: Expression) -> None:
        name, source = self._predictor(factor)
        if self._has_error(factor) and [name] != factor.columns:
            raise self._uncorrectable(factor)
        if self._has_error(factor) and source.is_category:
            self._check_misclassified(factor, source)
        self._add_source(name, source)
        if factor not in self.effects[name]:
            self.effects[name].append(factor)

    def _add_source(self, name: str, source: Source) -> None:
        if self.sources.setdefault(name, source) != source:
            raise ValueError(f"The formula has two different terms called {name!r}. Keep one.")

    def _uncorrectable(self, factor: Expression) -> ValueError:
        noisy = [name for name in factor.columns if not self.errors[name].is_exact]
        if factor.columns == noisy[:1] and self._is_text(noisy[0]):
            return ValueError(
                f"{factor.text} cannot be corrected, as the error is stated for the levels of "
                f"{noisy[0]!r}. Write {spelled(noisy[0])} alone, which compares those levels."
            )
        return ValueError(
            f"{factor.text} cannot be corrected for the error in {listing(noisy)}. A term may be a "
            "function of one such column, or the product of two that are terms themselves: for "
            "x / z, write x * I(1 / z), and for bands, steps(x, [25, 30]). Otherwise compute it in "
            "the table, and state the error of that column."
        )

    def _check_misclassified(self, factor: Expression, source: Source) -> None:
        name = factor.columns[0]
        statement = self.errors[name].statement
        is_few = name in self.data and self.data[name].nunique() <= MOST_ORDINAL_LEVELS
        if not (
            isinstance(statement, Misclassified) or (isinstance(statement, Validation) and is_few)
        ):
            raise ValueError(
                f"{factor.text} makes a category of a noisy quantity. For bands of its true value, "
                f"write steps({name}, [...]). For a category's error, state Misclassified."
            )
        if source.first_levels and isinstance(statement, Misclassified) and not statement.levels:
            raise ValueError(
                f"{factor.text} orders the levels, which would change the one that the sensitivity "
                f"is of. Write C({name}), or give Misclassified a matrix with labels."
            )

    def _basis(self, factor: Expression) -> Spline | Steps:
        if factor.function == "spline":
            arguments = factor.bind("x", "knots")
        else:
            arguments = factor.bind("x", "cuts", required=2)
        x = arguments.pop("x")
        values = [argument.literal() for argument in arguments.values()]
        if not x.is_column:
            raise ValueError(
                f"{factor.text} needs a column itself. Compute {x.text} in the table, and state "
                "any error on that scale."
            )
        return Spline(*values) if factor.function == "spline" else Steps(np.ravel(values).tolist())

    def _shape(self, name: str) -> None:
        """Give a predictor the square or the curve that its main effects amount to."""
        effects = self.effects[name]
        source = self.sources[name]
        x = Expression.column(name)
        if source != Source(x) or effects == [x]:
            return
        if any(effect.function == "spline" for effect in effects) and x in effects:
            effects.remove(x)  # It is the spline's first term.
        squares = {Expression("power", (x, _TWO)), Expression("square", (x,)), product((x, x))}
        has_square = len(effects) == 2 and x in effects and bool(squares.intersection(effects))
        if has_square:
            self.quadratic.append(name)
        elif not any(effect.function in _BASES for effect in effects):
            self.curves[name] = self._functions(name, effects)
        elif len(effects) == 1:
            self.curves[name] = self._basis(effects[0])
        else:
            raise ValueError(
                f"{' and '.join(effect.text for effect in effects)} are terms of one column, whose "
                "spline or steps must be its only term. Keep one."
            )

    def _functions(self, name: str, effects: list[Expression]) -> Any:
        curve = ColumnFunctions(name, tuple(effects))
        curve(np.ones(2))  # It refuses an unknown function by name.
        first, *others = effects
        if others or first.arguments[0] != Expression.column(name):
            return curve
        ufunc = vars(np).get(first.function)
        if isinstance(ufunc, np.ufunc) and first.text == f"{ufunc.__name__}({name})":
            return ufunc
        if first.function not in ("greater", "greater_equal") or first.arguments[1].columns:
            return curve
        # As Steps, it is reported by its bands. The number next to zero would print badly.
        cut = first.arguments[1].literal()
        if first.function == "greater_equal":
            return Steps([cut])
        return Steps([np.nextafter(cut, np.inf)]) if cut else curve

    def _interaction(self, group: list[Term]) -> tuple[str, str] | None:
        """Give the pair for ``interactions`` whose products are exactly these terms, if any."""
        names = [self._predictor(factor)[0] for factor in group[0]]
        if len(names) != 2 or names[0] == names[1] or not set(names) <= set(self.effects):
            return None

        def choices(name: str) -> dict[str, list[Expression]]:
            if name not in self.quadratic:
                return {name: self.effects[name]}
            return {name: [Expression.column(name)], f"{name}^2": self.effects[name]}

        stated = set(map(frozenset, group))
        for (a, of_a), (b, of_b) in pairs_of(*(choices(name).items() for name in names)):
            if stated == set(map(frozenset, pairs_of(of_a, of_b))):
                return a, b
        return None

    def _add_product(self, term: Term) -> None:
        """Make a column of a product that ``interactions`` cannot give."""
        derived = product(term)
        if all(map(self._is_numeric, term)) and not self._has_error(derived):
            self._add_source(derived.text, Source(derived))
        elif len(term) > 2:
            raise ValueError(
                f"{derived.text} crosses more than two factors, which only exact numbers may do. "
                "Cross two at a time, as (a + b + c)**2 does, or combine the exact factors into "
                "one column of the table and cross that."
            )
        else:
            sides = (self.effects.get(self._predictor(factor)[0]) or [factor] for factor in term)
            texts = ([effect.text for effect in side] for side in sides)
            full = " * ".join(t[0] if len(t) == 1 else f"({' + '.join(t)})" for t in texts)
            raise ValueError(
                f"{derived.text} holds a category, a spline or a column with error, so it needs "
                f"the main effects of both sides, and must cross all their terms. Write {full}."
            )
