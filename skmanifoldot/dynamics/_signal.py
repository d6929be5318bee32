"""A recording made ready for matching: scaled, with few channels, and cut into evenly spread windows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from skmanifoldot._geometry.cells import build_tree
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.delay._runs import run_bounds, thin, windows_at
from skmanifoldot.delay._time_scale import MAX_CHANNELS
from skmanifoldot.dynamics._basis import principal_axes

# A reading is a glitch if it lies past these quantiles by more than their distance. Real spikes do not.
GLITCH_QUANTILES = 0.002, 0.998
# Rows from which the scales are measured.
MAX_SCALED_ROWS = 50_000
# Up to this many missing readings on end are bridged in training, or a few scattered ones spoil every window.
LONGEST_BRIDGE = 2
# Windows are drawn evenly from among this many, laid out along this many principal components.
MAX_CANDIDATES, N_LAYOUT_AXES = 4096, 6


@dataclass(frozen=True)
class ChannelScaler:
    """Clips glitches, gives each channel unit variance, and reduces many channels to a few."""

    low: Floats
    high: Floats
    mean: Floats
    varies: Mask
    scale: Floats
    axes: Floats | None = None

    @classmethod
    def fit(cls, readings: Floats, name: str) -> Self:
        """Measure the channels of the recording that the user calls `name`."""
        if empty := np.flatnonzero(np.isnan(readings).all(axis=0)).tolist():
            raise ValueError(f"The channels {empty} of {name} hold nothing but NaN. Drop them.")
        least, most = np.fmin.reduce(readings), np.fmax.reduce(readings)
        sample = np.vstack([readings[thin(np.arange(len(readings)), MAX_SCALED_ROWS)], least])
        low, high = np.nanquantile(sample, GLITCH_QUANTILES, axis=0, method="nearest")
        reach = np.where(high > low, high - low, np.inf)
        low, high = np.maximum(low - reach, least), np.minimum(high + reach, most)
        sample = sample.clip(low, high)
        mean, scale = np.nanmean(sample, axis=0), np.nanstd(sample, axis=0)
        varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)
        if not varies.any():
            raise ValueError(
                f"{name} is constant over its {len(readings)} sample(s), so it shows no motion. "
                "Pass a recording in which the readings change."
            )
        scaler = cls(low, high, mean, varies, scale)
        if varies.sum() <= MAX_CHANNELS:
            return scaler
        axes = randomized_svd(np.nan_to_num(scaler(sample)), MAX_CHANNELS, random_state=0)[2].T
        return cls(low, high, mean, varies, scale, axes * np.sqrt(axes.shape[1] / varies.sum()))

    def tidy(self, readings: Floats) -> Floats:
        """Clip glitches, and fill with the mean the NaN that scaling would pass over, but keep the units."""
        readings, missing = readings.clip(self.low, self.high), np.isnan(readings)
        filled = ~self.varies if self.axes is None else ~missing.all(axis=1, keepdims=True)
        return np.where(missing & filled, self.mean, readings)

    def __call__(self, readings: Floats) -> Floats:
        """Return the scaled channels, whose variances have a mean of about 1."""
        scaled = (readings.clip(self.low, self.high) - self.mean)[:, self.varies] / self.scale[self.varies]
        if self.axes is None:
            return np.ascontiguousarray(scaled)
        # Among many channels, a missing one is at its mean.
        return np.where(
            np.isnan(scaled).all(axis=1, keepdims=True), np.nan, np.nan_to_num(scaled) @ self.axes
        )


@dataclass(frozen=True)
class Signal:
    """Scaled readings in order of time, in stretches without a missing one."""

    values: Floats
    age: Integers
    """How many readings of the same stretch come before each row; -1 where the row's own is missing."""
    ahead: Integers
    """How many come after it."""

    @classmethod
    def of(cls, values: Floats, age: Integers) -> Self:
        """Cut the runs of a recording at missing readings."""
        missing = np.isnan(values).any(axis=1)
        rows = np.arange(len(age))
        begins = (age == 0) | missing | np.roll(missing, 1)
        age = rows - np.maximum.accumulate(np.where(begins, rows, 0))
        return cls(values, np.where(missing, -1, age), run_bounds(age)[1] - rows - 1)

    def typical_length(self) -> int:
        """The length that the stretches of half of the readings reach."""
        lengths = (self.age + self.ahead + 1)[self.age >= 0]
        return int(np.quantile(lengths, 0.5, method="lower")) if len(lengths) else 0

    def has_room(self, rows: Integers, before: int, after: int) -> Mask:
        """Tell which rows have that many readings before and after them."""
        return (self.age[rows] >= before) & (self.ahead[rows] >= after)

    def windows(self, ends: Integers, lags: Integers) -> Floats:
        """Gather the readings `lags` before each of `ends`, with shape (ends, lags, channels)."""
        return windows_at(self.values, ends, lags)

    def by_likeness(self, ends: Integers, lags: Integers, rng: np.random.Generator) -> Integers:
        """Return a sample of `ends` in an order in which like windows are neighbours."""
        ends = rng.choice(ends, min(len(ends), MAX_CANDIDATES), replace=False)
        flat = self.windows(ends, lags).reshape(len(ends), -1)
        flat -= flat.mean(axis=0)
        return ends[build_tree(flat @ principal_axes(flat, N_LAYOUT_AXES)).order]


def bridge_dropouts(readings: Floats, age: Integers) -> Floats:
    """Interpolate across a few missing readings on end, within each run."""
    missing = np.isnan(readings)
    if not missing.any():
        return readings
    rows = pd.DataFrame(np.where(missing, np.nan, np.arange(len(age))[:, None]))
    before, after = rows.ffill().to_numpy(), rows.bfill().to_numpy()
    first, stop = run_bounds(age)
    short = (after - before <= LONGEST_BRIDGE + 1) & (before >= first[:, None]) & (after < stop[:, None])
    return np.where(short, pd.DataFrame(readings).interpolate().to_numpy(), np.nan)


def stratified(ordered: Integers, size: int, rng: np.random.Generator) -> Integers:
    """Draw one from each of `size` equal stretches. In order of likeness, they are a fair sample."""
    return ordered[((np.arange(size) + rng.random(size)) * (len(ordered) / size)).astype(np.intp)]
