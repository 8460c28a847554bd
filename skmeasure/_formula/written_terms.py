"""Find the predictor, or the coefficients, that a term stands for as it is written in a formula."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product as pairs_of
from typing import Any

from .._input.model_spec import ModelSpec
from .._study.terms import Terms
from .expression import Expression, product
from .parsing import read_term


@dataclass(frozen=True)
class WrittenTerms:
    """Terms match however they are spelled: np.log(x) is log(x), and a:b is b:a."""

    #: By predictor, the factors that are its main effects. It is empty without a formula.
    effects: Mapping[str, list[Expression]] = field(default_factory=dict)
    #: The predictors whose effects are their square and themselves.
    quadratic: tuple[str, ...] = ()
    #: The predictors that are true or false.
    flags: tuple[str, ...] = ()

    def predictor(self, text: Any) -> str | None:
        """Name the predictor of which this is a main effect, if it is one."""
        factors = self._factors(text)
        return self._owner(factors[0]) if len(factors) == 1 else None

    def positions(self, text: Any, spec: ModelSpec, terms: Terms) -> list[int]:
        """List the model's terms that a term of the formula gives. Any other text gives none."""
        sides = [self._features(factor, spec, terms) for factor in self._factors(text)]
        wanted = [sorted(sum(parts, ())) for parts in pairs_of(*sides)]
        return [j for j, term in enumerate(terms.products) if term and sorted(term) in wanted]

    def _factors(self, text: Any) -> tuple[Expression, ...]:
        """Read the factors. A product that the fit holds as one column is a single factor."""
        if not (self.effects and isinstance(text, str)):
            return ()
        if text in self.effects:
            return (Expression.column(text),)
        try:
            factors = read_term(text)
        except ValueError:
            return ()
        for effect in (effect for effects in self.effects.values() for effect in effects):
            if len(factors) > 1 and effect in (product(factors), product(factors[::-1])):
                return (effect,)
        return factors

    def _owner(self, factor: Expression) -> str | None:
        if factor.is_column:
            return factor.value if factor.value in self.effects else None
        return next((name for name, effects in self.effects.items() if factor in effects), None)

    def _features(self, factor: Expression, spec: ModelSpec, terms: Terms) -> list[tuple[int, ...]]:
        """Give the features that each of a factor's terms multiplies."""
        name = self._owner(factor)
        if name is None:
            return []
        variables = spec.variables_of([predictor.name for predictor in spec.predictors].index(name))
        if name in self.quadratic and not factor.is_column:
            return [(j, j) for j in variables]
        # A curve's features follow the variables, in the order of the formula's functions.
        of_curve = [
            j for j, parent in enumerate(terms.parents) if j != parent and parent in variables
        ]
        effects = self.effects[name]
        if len(of_curve) == len(effects) and factor in effects:
            return [(of_curve[effects.index(factor)],)]
        return [(j,) for j in of_curve or variables]
