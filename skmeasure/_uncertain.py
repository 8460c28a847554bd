"""A probability that the user knows only up to a distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ._thresholds import IMPOSSIBLE_MASS

#: The normal scores at which the quantiles are kept. On that scale they are smooth, so that the
#: trapezoidal rule gives the moments, and interpolation the other quantiles.
_SCORES = np.linspace(-6, 6, 601)
MASSES = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


@dataclass(frozen=True, repr=False)
class Uncertain:
    """A distribution on [0, 1], kept as a table of quantiles.

    SciPy's own objects do not compare by value, and some of the newer ones cannot be pickled.
    """

    label: str
    quantiles: tuple[float, ...]

    @classmethod
    def of(cls, name: str, distribution: Any) -> "Uncertain":
        """Read either kind of SciPy distribution, and cut off any slight mass outside [0, 1]."""
        label = _label(distribution)
        inverse = getattr(distribution, "icdf", None) or distribution.ppf
        try:
            median = inverse(0.5)
        except TypeError:
            raise ValueError(
                f"The distribution of the {name} lacks its parameters. Freeze it, as in "
                "stats.beta(57, 3)."
            ) from None
        if np.ndim(median) or np.isnan(median):
            raise ValueError(
                f"{name}={label} has invalid parameters. Each must be one number, in the range "
                "that SciPy allows."
            )
        low, high = distribution.cdf(-1e-12), distribution.cdf(1.0)
        if (outside := low + 1 - high) > IMPOSSIBLE_MASS:
            raise ValueError(
                f"{name}={label} has {outside:.0%} of its mass outside [0, 1]. Write 80% as 0.8, "
                "and use a bounded distribution, such as a beta. SciPy's uniform, triang and "
                "trapezoid take the lower end and the width: uniform(0.7, 0.2) ends at 0.9."
            )
        quantiles = inverse(low + (high - low) * special.ndtr(_SCORES))
        return cls(label, tuple(np.clip(quantiles, 0, 1).tolist()))

    def mean(self) -> float:
        return float(MASSES @ self.quantiles)

    def std(self) -> float:
        return float(np.sqrt(MASSES @ (np.array(self.quantiles) - self.mean()) ** 2))

    def ppf(self, probability: float) -> float:
        return float(np.interp(special.ndtri(probability), _SCORES, self.quantiles))

    def __float__(self) -> float:
        return self.mean()

    def __deepcopy__(self, memo: Any) -> "Uncertain":
        """Return itself, as it cannot change, so that cloning an estimator copies no table."""
        return self

    def __repr__(self) -> str:
        return self.label


def is_distribution(value: Any) -> bool:
    return hasattr(value, "cdf") and (hasattr(value, "ppf") or hasattr(value, "icdf"))


def _label(distribution: Any) -> str:
    """Write a distribution as it was called, such as beta(57, 3)."""
    if hasattr(distribution, "dist"):
        arguments = [_number(value) for value in distribution.args]
        arguments += [f"{key}={_number(value)}" for key, value in distribution.kwds.items()]
        return f"{distribution.dist.name}({', '.join(arguments)})"
    text = str(distribution)
    return type(distribution).__name__ if " at 0x" in text else " ".join(text.split())


def _number(value: Any) -> str:
    return str(value) if np.ndim(value) else f"{value:g}"
