"""The distribution of a variable with a multiplicative error, from that of its logarithm."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._input.recording import Recording
from .._numerics.batched import Array
from .._numerics.cells import Cells

if TYPE_CHECKING:
    from .true_distribution import LatentDistribution, SamplingError


@dataclass(frozen=True)
class Exponentiated:
    """An atom at zero, and the deconvolved distribution of the other values' logarithms."""

    logarithms: "LatentDistribution"
    recording: Recording
    #: The probability of a true zero, and the variance of its estimate.
    zero_share: float
    zero_variance: float
    #: The distribution of the readings' logarithms, unless the error is Berkson.
    readings: Cells | None

    def cells(self, cuts: Array) -> Cells:
        recording = self.recording
        share = self.zero_share
        # A scaler with a negative slope reverses the order of the values.
        cuts = cuts if recording.slope > 0 else 1 - cuts
        logs = self._logarithms((cuts[cuts > share] - share) / (1 - share))
        values = np.exp([logs.lows, logs.means, logs.highs])
        ends = share + (1 - share) * logs.ends
        if share:
            values = np.pad(values, ((0, 0), (1, 0)))
            ends = np.append(share, ends)
        lows, means, highs = values
        return Cells(lows, means, highs, ends).transformed(recording.intercept, recording.slope)

    def _logarithms(self, cuts: Array) -> Cells:
        """Move each fitted quantile by as much as the fit misses that quantile of the readings.

        The exponential magnifies a normal component's tail, so a slight misfit there could
        otherwise put a band's mean far beyond every reading.
        """
        fitted = self.logarithms.cells(cuts)
        if self.readings is None:
            return fitted
        implied = replace(self.logarithms.deconvolved, error_sd=self.logarithms.error_sd).cells(
            cuts
        )
        middles = (fitted.starts + fitted.ends) / 2
        seen = np.interp(
            middles, (self.readings.starts + self.readings.ends) / 2, self.readings.means
        )
        means = fitted.means + seen - implied.means
        # Beyond the last readings the result would turn back, and is held level instead.
        half = np.searchsorted(middles, 0.5)
        means[half:] = np.maximum.accumulate(means[half:])
        means[half::-1] = np.minimum.accumulate(means[half::-1])
        edges = np.concatenate([means[:1], (means[:-1] + means[1:]) / 2, means[-1:]])
        return Cells(edges[:-1], means, edges[1:], fitted.ends)

    def sampling_error(self, influence: Array, values: Array, shares: Array) -> "SamplingError":
        """Add the error in the share of zeros to that in the other values' distribution."""
        order = slice(None, None, 1 if self.recording.slope > 0 else -1)
        positive = np.arange(len(values))[order][bool(self.zero_share) :]
        share = 1 - self.zero_share
        logs = self.recording.to_error_scale(values[positive])
        shares = shares[positive] / share
        error = self.logarithms.sampling_error(share * influence[:, positive], logs, shares)
        by_share = influence[:, order][:, 0] - influence[:, positive] @ shares
        of_zeros = self.zero_variance * np.outer(by_share, by_share)
        return error._replace(covariance=error.covariance + of_zeros)
