"""The readings of a recording, checked, scaled and mended."""

import numpy as np
import pandas as pd

from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._channels import TAIL_SHARE, ChannelScaler
from skmanifoldot.delay._recording import run_bounds
from skmanifoldot.delay._time_scale import standardise, time_scale
from skmanifoldot.dynamics._basis import SAMPLED_ROWS

# A repeated value is taken for a missing-value code if it lies this many times the others' range from them.
SENTINEL_GAP = 3
# Up to this many consecutive missing readings are interpolated in training, or a few scattered ones would
# spoil every window.
LONGEST_BRIDGE = 2


def fit_scaler(readings: Floats, name: str) -> ChannelScaler:
    """Measure the channels of the recording that the user calls `name`, and refuse one without motion."""
    if empty := np.flatnonzero(np.isnan(readings).all(axis=0)).tolist():
        raise ValueError(f"The channels {empty} of {name} hold nothing but NaN. Drop them.")
    scaler = ChannelScaler.fit(readings)
    if not scaler.varies.any():
        raise ValueError(
            f"{name} is constant over its {len(readings)} sample(s), so it shows no motion. "
            "Pass a recording in which the readings change."
        )
    return scaler


def find_sentinels(readings: Floats) -> Floats:
    """Return each channel's code for a missing reading, such as -9999, or NaN if it has none.

    A code lies far from all other values, and is too frequent to be clipped away. A value that comes and goes
    in a cycle, as when a machine is off at night, is real.
    """
    sample, codes = readings[subsample(len(readings), SAMPLED_ROWS)], np.full(readings.shape[1], np.nan)
    for extreme in (np.fmin.reduce(sample), np.fmax.reduce(sample)):
        rest = np.where(sample == extreme, np.nan, sample)
        low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
        is_apart = np.fmax(low - extreme, extreme - high) > SENTINEL_GAP * (high - low)
        counts = np.count_nonzero(sample == extreme, axis=0)
        for channel in np.flatnonzero(is_apart & (high > low) & (counts > max(1, TAIL_SHARE * len(sample)))):
            is_at = 1.0 * (readings[:, [channel]] == extreme[channel])
            if not time_scale(standardise(is_at), np.arange(len(readings))).period:
                codes[channel] = extreme[channel]
    return codes


def refuse_sentinels(readings: Floats, name: str) -> None:
    """Refuse a recording that seems to mark its missing readings with a number."""
    codes = find_sentinels(readings)
    for channel in np.flatnonzero(~np.isnan(codes)):
        share = np.mean(readings[:, channel] == codes[channel])
        raise ValueError(
            f"Channel {channel} of {name} is {codes[channel]:g} in {share:.1%} of its rows, far from all its "
            "other readings. If that marks a missing reading, replace it by NaN. If it is real, clip the "
            "channel nearer to the rest."
        )


def bridge_dropouts(readings: Floats, age: Integers, longest: int = LONGEST_BRIDGE) -> Floats:
    """Interpolate across a few consecutive missing readings, within each run."""
    missing = np.isnan(readings)
    if not missing.any():
        return readings
    rows = pd.DataFrame(np.where(missing, np.nan, np.arange(len(age))[:, None]))
    before, after = rows.ffill().to_numpy(), rows.bfill().to_numpy()
    first, stop = run_bounds(age)
    short = (after - before <= longest + 1) & (before >= first[:, None]) & (after < stop[:, None])
    return np.where(short, pd.DataFrame(readings).interpolate().to_numpy(), np.nan)
