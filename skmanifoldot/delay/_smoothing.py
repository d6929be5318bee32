"""Filters that stay within the runs of a series, whose rows have `age` earlier readings in their run."""

import numpy as np
import pandas as pd

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._recording import run_bounds

# The largest fraction of the readings that can be glitches.
GLITCH_SHARE = 0.02
# A step is a shift of the level if it is this many times as large as all but a few. A square wave has more.
SHIFT_SIZE, FEW_SHIFTS = 3, 8


def mean_between(series: Floats, start: Integers, stop: Integers) -> Floats:
    """Return the mean of the readings from each `start` to before its `stop`, or NaN if there are none."""

    def sums(values: Floats) -> Floats:
        totals = np.cumsum(np.vstack([np.zeros_like(values[:1]), values]), axis=0)
        return totals.take(stop, axis=0) - totals.take(start, axis=0)

    if not (missing := np.isnan(series)).any():
        return sums(series) / (stop - start)[:, None]
    counts = sums(1.0 - missing)
    return sums(np.where(missing, 0, series)) / np.where(counts > 0, counts, np.nan)


def centred_mean(series: Floats, age: Integers, width: float) -> Floats:
    """Return the mean over `width` steps around each row, or NaN where those would leave its run."""
    (first, stop), rows = run_bounds(age), np.arange(len(age))
    half, fraction = int((width - 1) // 2), (width - 1) / 2 % 1
    # A mean over a fractional width lies between those over the odd widths on either side.
    narrow, wide = (
        mean_between(series, np.maximum(rows - reach, first), np.minimum(rows + reach + 1, stop))
        for reach in (half, half + 1)
    )
    mean = narrow + (wide - narrow) * fraction * (2 * half + 3) / width
    return np.where(((rows - half > first) & (rows + half + 1 < stop))[:, None], mean, np.nan)


def running_median(series: Floats, age: Integers, width: int) -> Floats:
    """Return the median of the last `width` readings, an odd number, or the reading if there are fewer."""
    if not 1 < width <= len(series):
        return series
    # Half a bubble sort, on whole columns. NaN rises to the top, so a few leave the median defined.
    ranked = [series[lag : len(series) - width + 1 + lag] for lag in range(width)]
    for top in range(width - 1, width // 2 - 1, -1):
        for low in range(top):
            pair = ranked[low], ranked[low + 1]
            ranked[low], ranked[low + 1] = np.fmin(*pair), np.maximum(*pair)
    return np.where(age[:, None] >= width - 1, np.vstack([series[: width - 1], ranked[width // 2]]), series)


def without_glitches(series: Floats, age: Integers) -> Floats:
    """Replace the few readings that lie farthest from the median of three by that median."""
    medians = np.where(
        (np.roll(age, -1) > 1)[:, None], np.roll(running_median(series, age, 3), -1, axis=0), series
    )
    distances = np.nan_to_num(np.abs(series - medians))
    return np.where(distances > np.quantile(distances, 1 - GLITCH_SHARE, axis=0), medians, series)


def without_shifts(series: Floats, age: Integers) -> Floats:
    """Take out the few steps that are far larger than the others."""
    steps = np.nan_to_num(np.diff(pd.DataFrame(series).ffill().to_numpy(), axis=0, prepend=np.nan))
    steps[age == 0] = 0
    rank = -1 - min(FEW_SHIFTS, len(steps) // 10)
    is_shift = np.abs(steps) > SHIFT_SIZE * np.partition(np.abs(steps), rank, axis=0)[rank]
    return series - np.cumsum(steps * is_shift, axis=0)
