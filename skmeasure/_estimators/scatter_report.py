"""What a summary says about the error bars of y, and about the intrinsic scatter."""

from typing import Any

import numpy as np

from .._inference.fit import Fit
from .._inference.scatter import Scatter
from .._text import listing
from .._thresholds import OVERSIZED_BARS_CHI2, OVERSIZED_BARS_P


def scatter_lines(fit: Fit[Any]) -> list[str]:
    scatter = fit.scatter
    bars = fit.builder.spec.outcome_bars
    assert scatter
    assert bars
    line = "y has error bars"
    if bars.covariances and fit.builder.corrects:
        names = dict.fromkeys(part.predictor for part in bars.covariances)
        line += f", and its error is correlated with that of {listing(names)}"
    if scatter.is_weighted:
        line += ". The rows are weighted by the bars and the scatter."
    else:
        reason = scatter.decision.answer.removeprefix("No, ")
        line += f". The rows are not weighted by the bars, {reason}."
    lower, upper = scatter.interval
    limits = "" if np.isnan(lower) else f" (95% interval {lower:.4g} to {upper:.4g})"
    return [
        line,
        f"Intrinsic scatter: variance {scatter.variance:.4g}{limits}, SD "
        f"{scatter.variance**0.5:.4g}. Without it, the reduced chi-squared would be "
        f"{scatter.chi_squared:.3g}.",
    ]


def oversized_bars(scatter: Scatter, corrects: bool) -> list[str]:
    """Warn if the residuals are far smaller than the stated errors alone would make them."""
    if scatter.chi_squared > OVERSIZED_BARS_CHI2 or scatter.p_value > OVERSIZED_BARS_P:
        return []
    message = (
        "The error bars are too large for the residuals: with no intrinsic scatter, the reduced "
        f"chi-squared is {scatter.chi_squared:.2g}, where about 1 is expected. Check that they are "
        "variances, not SDs, in the units of y."
    )
    if corrects:
        message += (
            " A noisy column's error may also be overstated, or correlated with y's. Either would "
            "bias the slopes."
        )
    return [message]
