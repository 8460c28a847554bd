"""The sentences in which an estimate or a test prints."""

from typing import Any, TypeVar

import numpy as np

from ._text import listing
from .report import interval_text, p_value_text


class Worded:
    """A frozen result that prints as the sentence that ``worded`` gave it.

    The sentence is in a slot, so that ``vars``, ``astuple`` and ``==`` see only the figures.
    """

    __slots__ = ("_sentence",)

    def __repr__(self) -> str:
        return getattr(self, "_sentence", None) or self._plain_sentence()

    def _plain_sentence(self) -> str:
        """Word a result that was built from its figures alone."""
        raise NotImplementedError

    def __setstate__(self, state: Any) -> None:
        # Pickle would fill the slot by assignment, which a frozen class refuses.
        fields, slots = state if isinstance(state, tuple) else (state, {})
        for name, value in (fields | slots).items():
            object.__setattr__(self, name, value)


Result = TypeVar("Result", bound=Worded)


def worded(result: Result, sentence: str) -> Result:
    object.__setattr__(result, "_sentence", sentence)
    return result


def estimate_in_words(estimate: float, lower: float, upper: float, level: float | None) -> str:
    """Give an estimate with its interval, as in "2.06 (95% CI 1.74 to 2.44)"."""
    if np.isnan([lower, upper]).all():
        return f"{estimate:.3g} (no interval)"
    kind = "CI" if level is None else f"{100 * level:g}% CI"
    return interval_text(estimate, lower, upper, is_estimable=True).replace("(", f"({kind} ")


def hypothesis_in_words(terms: list[str]) -> str:
    if len(terms) == 1:
        return f"the coefficient of {listing(terms)} is zero"
    return f"the coefficients of {listing(terms)} are zero"


def statistic_in_words(
    statistic: float, df: int, p_value: float, df_denominator: float = np.inf
) -> str:
    """Give a chi-squared statistic, or an F if its denominator has finite degrees of freedom."""
    value = f"{statistic:.2f}" if statistic < 100 else f"{statistic:,.0f}"
    if np.isinf(df_denominator):
        text = f"chi-squared = {value} on {df} degree{'' if df == 1 else 's'} of freedom"
    else:
        denominator = f"{df_denominator:.3g}" if df_denominator < 100 else f"{df_denominator:,.0f}"
        text = f"F = {value} on {df} and {denominator} degrees of freedom"
    p = p_value_text(p_value)
    return f"{text}, p < {p[1:]}" if p.startswith("<") else f"{text}, p = {p}"
