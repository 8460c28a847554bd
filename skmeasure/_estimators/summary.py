"""The table that ``summary()`` returns."""

from typing import Any

import numpy as np

from .._model.binomial import Logit
from .._numerics.batched import Array
from ..report import Report
from .messages import Description


def summarise(model: Any, description: Description, p_values: Array, level: float) -> Report:
    logit = isinstance(model._fit.encoder.model.family, Logit)
    estimates, errors = np.append(model.intercept_, model.coef_), model.standard_errors_
    lower, upper = model.conf_int(level).T
    with np.errstate(all="ignore"):
        columns = {
            "term": ["intercept", *model.term_names_],
            "estimate": estimates,
            "se": errors,
            "lower": lower,
            "upper": upper,
            "p_value": p_values,
            "odds_ratio": np.exp(estimates) if logit else estimates * np.nan,
            "naive": model.naive_estimates_,
            "note": np.select([np.isnan(errors), np.isinf(errors)], ["redundant", "separated"], ""),
        }
    columns["odds_ratio"][0] = np.nan
    footer = [*description.footer, f"Intervals are {100 * level:g}%."]
    if logit and not model._fit.encoder.terms.is_linear:
        footer.append(
            "For a column with a square, a curve or an interaction, report skmeasure.odds_ratio."
        )
    return Report([*model.notes_, *description.header], columns, footer)
