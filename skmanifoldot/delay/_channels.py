"""Channels made comparable: without outliers, of unit variance, and few."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Floats, Mask

# More channels than this are replaced by their principal components, which keep the same motion.
MAX_CHANNELS = 8
# Rows, and readings, from which the scales are measured.
MAX_ROWS, MAX_READINGS = 50_000, 5_000_000
# The fraction of the readings in each tail. Real spikes must survive, so by default a reading is clipped only
# if it lies beyond a tail by more than the range between the tails.
TAIL_SHARE = 0.002


@dataclass(frozen=True)
class ChannelScaler:
    """Clips outliers, drops constant channels, gives the others unit variance, and reduces many to a few."""

    low: Floats
    high: Floats
    mean: Floats
    scale: Floats
    varies: Mask
    axes: Floats | None = None

    @classmethod
    def fit(cls, readings: Floats, tail: float = TAIL_SHARE, margin: float = 1.0) -> Self:
        """Clip at the quantiles `tail` and `1 - tail`, each moved out by `margin` times their distance."""
        least, most = (np.nan_to_num(extreme.reduce(readings)) for extreme in (np.fmin, np.fmax))
        sample = readings[subsample(len(readings), min(MAX_ROWS, 1 + MAX_READINGS // readings.shape[1]))]
        # A channel that the sample holds no reading of counts as constant.
        sample = np.where(np.isnan(sample).all(axis=0), least, sample)
        quantile = np.nanquantile if np.isnan(sample).any() else np.quantile
        low, high = quantile(sample, [tail, 1 - tail], axis=0, method="nearest")
        allowance = np.where(high > low, margin * (high - low), np.inf)
        low, high = np.maximum(low - allowance, least), np.minimum(high + allowance, most)
        sample = sample.clip(low, high)
        varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)
        scaler = cls(low, high, np.nanmean(sample, axis=0), np.nanstd(sample, axis=0), varies)
        if varies.sum() <= MAX_CHANNELS:
            return scaler
        axes = randomized_svd(np.nan_to_num(scaler(sample)), MAX_CHANNELS, n_iter=2, random_state=0)[2].T
        return replace(scaler, axes=axes * np.sqrt(axes.shape[1] / varies.sum()))

    def __call__(self, readings: Floats) -> Floats:
        """Return the scaled channels, whose variances have a mean of about 1."""
        scaled = (readings.clip(self.low, self.high) - self.mean)[:, self.varies] / self.scale[self.varies]
        if self.axes is None:
            return np.ascontiguousarray(scaled)
        # Among many channels, a missing one is at its mean.
        blank = np.isnan(scaled).all(axis=1, keepdims=True)
        return np.where(blank, np.nan, np.nan_to_num(scaled) @ self.axes)

    def without_clipping(self) -> Self:
        """Return the scaler that lets readings of any size through."""
        return replace(self, low=np.full_like(self.low, -np.inf), high=np.full_like(self.high, np.inf))

    def tidy(self, readings: Floats) -> Floats:
        """Clip and impute the readings as scaling does, but keep their channels and units."""
        readings, missing = readings.clip(self.low, self.high), np.isnan(readings)
        filled = ~self.varies if self.axes is None else ~missing.all(axis=1, keepdims=True)
        return np.where(missing & filled, self.mean, readings)
