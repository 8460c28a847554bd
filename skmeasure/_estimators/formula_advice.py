"""Restate a refusal's advice, which is written for X, y and a model, for the user of a formula.

A line of code then names the table ``data``, and any other argument of ``regress`` by its name. A
line that has no such form is left out, as the sentence before it stands alone.
"""

import ast
import re
from collections.abc import Callable

from .._formula.expression import QUOTED, spelled
from .._formula.recipe import Recipe
from .._methods import METHODS
from ..exceptions import FailedCheckError
from .support import method_name

#: A pattern, and what replaces it.
Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_NAME = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_LINE = r":\n    "


def _written(template: str, n_names: int = 1) -> Callable[[re.Match[str]], str]:
    """Fill a template with a match's groups, of which the first few are columns' quoted names."""

    def fill(match: re.Match[str]) -> str:
        names = (spelled(ast.literal_eval(name)) for name in match.groups()[:n_names])
        return template.format(*names, *match.groups()[n_names:])

    return fill


#: The parameters and columns that a formula takes the place of.
_TERMS: list[Rule] = [
    (
        rf"{_LINE}model\.set_params\(curves=.* {_NAME}: skmeasure\.Spline\((\d+)\).*",
        _written(". In the formula, write spline({0}, {1}) in place of the terms of {0}."),
    ),
    (rf"curves=\{{{_NAME}: skmeasure\.Spline\((\d+)\)\}}", _written("spline({}, {})")),
    (rf"curves=\{{{_NAME}: skmeasure\.Steps\((.*?)\)\}}", _written("steps({}, {})")),
    (rf"quadratic=\[{_NAME}\]", _written("I({}**2)")),
    (rf"interactions=\[\({_NAME}, {_NAME}\)\]", _written("{} * {}", n_names=2)),
    (r", which also crosses any curves=\{.*?\}", ""),
    (rf"{_LINE}X = X\.drop\(columns=\[(.*)\]\)", r": take \1 out of the formula."),
    (
        rf"{_LINE}y = np\.column_stack\(.*np\.asarray\(y\[{_NAME}\]\) == 0\]\)",
        _written(": in Surv(), write {} == 0."),
    ),
]
_METHODS = {method.__name__: method_name(method, "Classifier") for method in METHODS}
_METHODS["RegressionCalibration"] = "calibration"
#: The estimators and their parameters, for which ``regress`` has arguments.
_ARGUMENTS: list[Rule] = [
    (r"model = skmeasure\.MeasurementError\w+\(.*", "method='auto'"),
    (r"model = (skmeasure\.\w+)\(.*", r"\1"),
    (r"model\.set_params\((.*)\)", r"\1"),
    (r"\bmodel\.(?=error_variance)", ""),
    (
        rf"(?:skmeasure\.)?\b({'|'.join(_METHODS)})(?:Classifier|Regressor)",
        lambda match: f"method={_METHODS[match[1]]!r}",
    ),
    (r"MeasurementErrorRegressor", "family='gaussian' or 'poisson'"),
    (r"MeasurementErrorClassifier", "family='binomial'"),
    (r"leave out ordinal=True", "pass family='multinomial'"),
    (r"pass ordinal=True", "pass family='ordinal'"),
]


def restate_for_formula(error: ValueError, recipe: Recipe, passed: list[str]) -> None:
    """``passed`` names the parts of the design that came as values, and not as columns."""
    left = recipe.parsed.outcome
    kept = ["data", *passed]
    subsets = ["data[keep]", *(f"np.asarray({name})[keep]" for name in passed)]
    rules = [*_TERMS, (r"; X, y\b.* = X\[keep\].*", f"; {', '.join(kept)} = {', '.join(subsets)}")]
    if left.is_column:
        comparison = f": on the left of the formula, write {spelled(left.value)} == "
        column = f"data[{left.value!r}]"
        rules += [
            (rf"{_LINE}y = (?:y|np\.asarray\(y\)) == (.*)", lambda m: f"{comparison}{m[1]}."),
            (r"y = (pd\.Categorical\()np\.asarray\(y\)", lambda m: f"{column} = {m[1]}{column}"),
        ]

    def on_the_table(match: re.Match[str]) -> str:
        line = match[1]
        columns = map(ast.literal_eval, re.findall(rf"\bX\[{_NAME}\]", line))
        is_derived = any(not recipe.source(name).expression.is_column for name in columns)
        if is_derived or re.search(r"\by\b", re.sub(QUOTED, "", line)):
            return "."
        return ":\n    " + re.sub(rf"({QUOTED})|\bX\b", lambda m: m[1] or "data", line)

    _restate(error, [*rules, (rf"{_LINE}(.*)", on_the_table)])


def restate_for_regress(error: ValueError) -> None:
    _restate(error, _ARGUMENTS)


def _restate(error: ValueError, rules: list[Rule]) -> None:
    """Change the message in place, so that the error keeps its type and its attributes."""
    text = str(error)
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    if text != str(error):
        error.args = (text,)
    if isinstance(error, FailedCheckError):
        error.mend = "".join(re.findall(rf"{_LINE}(.*)", text)[-1:])
