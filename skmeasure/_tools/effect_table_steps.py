"""Read the step by which a numeric column's effect is given, and put it in the reader's words."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._formula.expression import ColumnFunctions
from ..curves import Spline, Steps
from .bands import cells_of
from .results import Results
from .variable import Variable

#: The doublings of a column that holds logarithms, each with its base.
LOGGED_DOUBLINGS = {"ln doubling": np.e, "log10 doubling": 10.0, "log2 doubling": 2.0}


class Step(NamedTuple):
    start: float
    end: float
    words: str
    #: What the table assumed in order to word it, for the footer.
    note: str = ""


@dataclass(frozen=True)
class TermStep:
    """A step in the units of a formula's function of a column, such as log(x)."""

    term: str
    size: Any


def as_keyed(fit: Results, column: Any, stated: Any) -> Any:
    """Mark a step that was given for a function of a column, if its meaning depends on that."""
    name = fit.owner(column).name
    is_function = fit.written.predictor(column) == name != column
    is_function = is_function and fit.owner(column).levels is None and fit.variable(name).is_curved
    is_of_any_scale = isinstance(stated, str) and stated in ("doubling", "iqr")
    return TermStep(column, stated) if is_function and not is_of_any_scale else stated


def read_step(fits: Sequence[Results], variable: Variable, stated: Any, sd: float) -> Step:
    """``stated`` is the column's entry in ``per``, or None. ``sd`` is that of its true values."""
    if isinstance(stated, TermStep):
        return _of_term(variable, stated)
    name = variable.name
    kind = stated if isinstance(stated, str) else None
    if variable.is_binary:
        low, high = variable.range.round(12) + 0.0
        if stated is None or kind == "iqr" or (_is_step(stated) and np.isclose(stated, high - low)):
            is_flag = name in fits[0].written.flags
            return Step(low, high, "True against False" if is_flag else f"{high:g} against {low:g}")
    if kind == "iqr":
        return _interquartile(fits, variable)
    if kind == "doubling":
        return _doubling(fits, variable)
    start = rounded(variable.mean, sd) if variable.is_curved else variable.mean
    unit = linear_unit(variable)
    base = LOGGED_DOUBLINGS.get(kind or "")
    note = ""
    if _is_step(stated):
        for logarithm, candidate in (("natural", np.e), ("base-10", 10.0)):
            # A step of log 2, to three or more decimals, is meant as a doubling.
            typed = [round(np.log(2) / np.log(candidate), digits) for digits in range(3, 13)]
            if np.isclose(stated, typed, rtol=0, atol=1e-12).any():
                base = candidate
                note = f"taken as a {logarithm} logarithm, in which {stated:.3g} is a doubling."
    if base:
        if _is_raw(variable):
            raise ValueError(
                f"{name!r} has a Multiplicative error or a logarithmic curve, so it holds raw "
                f"values, and not logarithms. Pass per={{{name!r}: 'doubling'}}."
            )
        size = float(stated) if note else float(np.log(2) / np.log(base))
        words = f"per doubling from {base**start:.3g}" if variable.is_curved else "per doubling"
        return Step(start, start + size, words, note)
    size = sd if kind == "sd" else (unit or 1.0) if stated is None else stated
    if not _is_step(size):
        raise ValueError(
            f"per for {name!r} must be a number that is not zero, 'sd', 'iqr', 'doubling', or a "
            f"list of values with the reference first; got {stated!r}. A column of logarithms "
            "takes 'ln doubling', 'log10 doubling' or 'log2 doubling'."
        )
    words = f"per SD ({size:.3g})" if kind == "sd" else f"per {size:g}"
    if variable.is_curved and not unit:
        words += f" from {start:g}"
    return Step(start, start + float(size), words)


def _of_term(variable: Variable, step: TermStep) -> Step:
    """Find two values of a column whose logarithms, or multiples, differ by the step."""
    name = variable.name
    start = variable.mean
    words = f"per {step.size:g} of {step.term}" if _is_step(step.size) else ""
    if words and (unit := linear_unit(variable)):
        return Step(start, start + step.size * unit, words)
    if words and _is_logarithm(variable) and len(variable.curve.names) == 1:
        per_doubling = np.diff(variable.curve(np.array([start, 2 * start]))).item()
        return Step(start, start * 2 ** (step.size / per_doubling), words)
    raise ValueError(
        f"per cannot take that step in {step.term}. A term takes 'doubling' or 'iqr', or a number "
        f"if it is a column's logarithm or multiple. Otherwise give the step for {name!r}, in that "
        "column's units."
    )


def linear_unit(variable: Variable) -> float | None:
    """If a column's only term is a formula's straight line, give the step that adds 1 to that."""
    curve = variable.curve
    if not (curve and isinstance(curve.stated, ColumnFunctions) and len(curve.names) == 1):
        return None
    if not curve.stated.functions[0].is_linear:
        return None
    rise = np.diff(curve(np.array([0.0, 1.0]))).item()
    return float(f"{1 / rise:.12g}") if rise else None


def rounded(value: float, sd: float) -> float:
    """Round at the second significant digit of five SDs. Adding zero turns −0 into 0."""
    first_digit = int(np.floor(np.log10(5 * sd))) if sd else 0
    return round(float(value), 1 - first_digit) + 0.0


def _is_step(size: Any) -> bool:
    return isinstance(size, Real) and bool(np.isfinite(float(size)) and size)


def _quantiles(fits: Sequence[Results], variable: Variable, probabilities: list[float]) -> Any:
    """Return the true values' quantiles, kept to the readings' range if there is a curve."""
    cuts = np.array(probabilities)
    by_fit = (cells_of(fit, variable.name, cuts) for fit in fits)
    quantiles = np.mean([cells.highs[cells.containing(cuts)] for cells in by_fit], axis=0)
    return np.clip(quantiles, *variable.range) if variable.curve else quantiles


def _interquartile(fits: Sequence[Results], variable: Variable) -> Step:
    name = variable.name
    lower, upper = _quantiles(fits, variable, [0.25, 0.75])
    size = upper - lower
    if not size > 0:
        raise ValueError(
            f"Both quartiles of {name!r} are {lower:g}, so its IQR is zero. In per, give it 'sd', "
            "a number, or a list of values."
        )
    if variable.is_curved:
        ends = (f"{rounded(value, size / 50):g}" for value in (lower, upper))
        return Step(lower, upper, "per IQR ({} to {})".format(*ends))
    return Step(variable.mean, variable.mean + size, f"per IQR ({size:.3g})")


def _doubling(fits: Sequence[Results], variable: Variable) -> Step:
    """Double the true median of a raw column. Under a logarithm, every doubling has one effect."""
    name = variable.name
    has_function = variable.curve and not isinstance(variable.curve.stated, Spline | Steps)
    if not (_is_raw(variable) or has_function):
        raise ValueError(
            f"The model cannot tell whether {name!r} holds logarithms. If it does, name their "
            f"base, with per={{{name!r}: 'ln doubling'}}, 'log10 doubling' or 'log2 doubling'. If "
            "it holds raw values, the effect of a doubling depends on where it starts: give two "
            f"values, as in per={{{name!r}: [1, 2]}}, or fit curves={{{name!r}: np.log}}."
        )
    median = variable.range[0] if variable.is_binary else _quantiles(fits, variable, [0.5])[0]
    if not median > 0:
        raise ValueError(
            f"The median of {name!r} is {median:.3g}, which cannot be doubled. Give two values, as "
            f"in per={{{name!r}: [1, 2]}}."
        )
    start = float(f"{median:.2g}")
    words = "per doubling" if _is_logarithm(variable) else f"per doubling from {start:g}"
    return Step(start, 2 * start, words)


def _is_raw(variable: Variable) -> bool:
    """Tell whether the model shows that the column was not logged beforehand."""
    return variable.predictor.recording.is_multiplicative or _is_logarithm(variable)


def _is_logarithm(variable: Variable) -> bool:
    """Tell whether a doubling changes the column's terms by the same amount throughout."""
    low, high = variable.range
    if variable.curve is None or variable.has_square or not low > 0:
        return False
    values = np.geomspace(low, high, 9)
    changes = np.diff(variable.curve(variable.to_model(values)))
    return bool(changes.any() and np.allclose(changes, changes[:, :1], rtol=1e-5, atol=0))
