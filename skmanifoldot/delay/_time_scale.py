"""The period and the correlation time of a series, read from its variogram.

The variogram is the variance of the change over each lag. Unlike the autocorrelation, it needs no mean
level, so a trend or a wandering baseline hardly moves it at the lags of one cycle.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.signal import find_peaks

from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Complexes, Floats, Integers
from skmanifoldot.delay._channels import ChannelScaler
from skmanifoldot.delay._recording import run_bounds
from skmanifoldot.delay._smoothing import centred_mean, mean_between, without_glitches, without_shifts

# Statistics of a series clip this fraction of the readings at each end, so that outliers do not set the
# scale.
CLIPPED_SHARE = 0.005
# Lags are examined as long as this fraction of the rows has a reading that far back.
LEAST_PAIRS = 0.3
# A dip of the variogram is a cycle if it is this many standard errors deeper than the deepest by chance.
SIGNIFICANCE = 1.0
# Multiples of the period dip too. The period is the first dip with this fraction of the depth of the deepest.
FIRST_DIP = 0.7
# Drift is the mean over at least this many periods and steps, which holds little of the motion itself.
DRIFT_PERIODS, DRIFT_STEPS = 2, 100
# A moving mean with less than this fraction of the variance comes from irregular cycles, and is not drift.
LEAST_DRIFT = 0.02
# Pulses that fill a share q of the time have a kurtosis of about the Gaussian's over q.
GAUSSIAN_KURTOSIS = 3
# Rows that give the quartiles, and the least interquartile range, for series that mostly rest at one value.
MAX_QUANTILE_ROWS, LEAST_RANGE = 10_000, 0.02
# Jumps or drift can hide a cycle if they leave it less than this fraction of the variance.
DOMINATED = 1 / 2
# Drift is not looked for in fewer steps than this.
SHORTEST_DRIFT = 8
# Mains hum keeps its frequency to this fraction, which no heartbeat or stride does.
TONE_WIDTH = 0.005
# A pure tone is hum beside a rhythm that is this many times as slow, and has this many times its variance.
# A day is not hum beside a week.
HUM_FASTER, HUM_WEAKER = 10, 1.5
# A rhythm with fewer cycles may be drift.
MANY_CYCLES = 10


@dataclass(frozen=True)
class TimeScale:
    """How fast a series moves, in steps."""

    series: Floats
    """The series, without any glitches, shifts, drift or hum that had to go for its cycle to show."""
    correlation_time: int
    """The first lag with under 1/e of the autocorrelation at lag 1, drift aside."""
    period: float | None = None
    """The length of a typical cycle, if there is one."""
    diffusive: bool = False
    """Whether the series moves like a random walk over short times, and not smoothly."""


def time_scale(series: Floats, age: Integers) -> TimeScale:
    """Measure a standardised series, whose rows have `age` earlier readings in their run."""
    for version, longest in _versions(series, age):
        scale = _read_variogram(version, age)
        if scale.period and scale.period < longest:
            while louder := _behind_hum(scale.series, age, scale.period):
                scale = louder
            return scale
        if version is series:
            without_cycle = scale
    return without_cycle


def _versions(series: Floats, age: Integers) -> Iterator[tuple[Floats, float]]:
    """Yield the series without each thing that could hide its cycle, and also as it is.

    Each comes with the longest period that is left intact in it.
    """

    def dominates(whole: Floats, rest: Floats) -> bool:
        return not np.isnan(rest).all(axis=0).any() and _variance(rest) < DOMINATED * _variance(whole)

    despiked = series
    for mend in (without_glitches, without_shifts):
        if dominates(despiked, mended := mend(despiked, age)):
            despiked = standardise(mended)
    rest = despiked
    width = (np.quantile(age, 1 - LEAST_PAIRS) + 1) / 2
    while width >= SHORTEST_DRIFT and dominates(rest, rest := despiked - centred_mean(despiked, age, width)):
        yield standardise(rest), width / 2
        width /= 3
    if despiked is not series:
        yield despiked, np.inf
    yield series, np.inf


def _variance(series: Floats) -> float:
    return float(np.nanvar(series, axis=0).sum())


def _behind_hum(series: Floats, age: Integers, period: float) -> TimeScale | None:
    """If the rhythm of this `period` is one weak, pure tone, return the time scale of the rest."""
    size = fft.next_fast_len(len(series), real=True)
    spectrum, frequencies = fft.rfft(np.nan_to_num(series), size, axis=0), fft.rfftfreq(size)
    power = 2 * np.square(np.abs(spectrum)).sum(axis=1) / size / len(series)
    line = frequencies[np.argmax(power * (frequencies > 0.8 / period))]
    is_tone = np.abs(frequencies - line) < TONE_WIDTH * line + 3 / size
    least_variance = HUM_WEAKER * power[is_tone].sum()
    if least_variance > power[frequencies < 0.5 / period].sum():
        return None
    rest = series - fft.irfft(spectrum * is_tone[:, None], size, axis=0)[: len(series)]
    scale = _read_variogram(rest, age)
    if not scale.period or not HUM_FASTER * period < scale.period < len(series) / MANY_CYCLES:
        return None
    waves, lag = np.nan_to_num(without_drift(rest, age, scale.period)), round(scale.period)
    waves -= waves.mean(axis=0)
    recurring_variance = np.mean(waves[lag:] * waves[:-lag], axis=0).sum()
    return scale if recurring_variance > least_variance else None


def _read_variogram(series: Floats, age: Integers) -> TimeScale:
    variogram, n_pairs = _variogram(_compressed(series), age)
    if len(variogram) < 2 or not variogram.any():
        return TimeScale(series, 1)
    period = _period(variogram, n_pairs)
    # The variogram levels off at twice the variance. Measured over one cycle, that variance excludes drift.
    correlation = 1 - variogram / variogram[1 : round(period) + 1 if period else None].mean()
    # Noise on the readings lowers the correlation at all lags but 0 alike. White noise stays below 3/√n.
    faded = correlation <= np.maximum(correlation[1] / np.e, 3 / np.sqrt(n_pairs))
    correlation_time = int(faded[1:].argmax()) + 1
    diffusive = not period and _is_diffusive(variogram, correlation_time)
    return TimeScale(series, correlation_time, period, diffusive)


def standardise(series: Floats) -> Floats:
    """Return a few clipped channels of at most unit variance. A constant series gives one of zeros."""
    scaler = ChannelScaler.fit(series, CLIPPED_SHARE, margin=0)
    if not scaler.varies.any():
        return np.zeros((len(series), 1))
    scaled = scaler(series)
    return scaled if scaler.axes is None else scaled / np.nanstd(scaled[:, 0])


def without_drift(series: Floats, age: Integers, period: float) -> Floats:
    """Subtract the mean of the whole cycles around each row, within its run."""
    first, stop = run_bounds(age)
    n_periods = np.clip((stop - first) // period, 1, max(DRIFT_PERIODS, DRIFT_STEPS // period))
    width = np.rint(n_periods * period).astype(np.intp)
    start = np.maximum(np.minimum(np.arange(len(age)) - width // 2, stop - width), first)
    drift = np.nan_to_num(mean_between(series, start, np.minimum(start + width, stop)))
    return series - drift * (drift.var(axis=0) > LEAST_DRIFT * np.nanvar(series, axis=0))


def time_between_pulses(series: Floats, period: float) -> float:
    """Return the steps of each cycle in which a series without drift hardly moves: 0 for a wave."""
    squares = np.square(series - np.nanmean(series, axis=0))
    kurtosis = np.nanmean(squares**2, axis=0).sum() / np.square(np.nanmean(squares, axis=0)).sum()
    return period * max(0.0, 1 - GAUSSIAN_KURTOSIS / kurtosis)


def vertex(before: Floats, at: Floats, after: Floats) -> tuple[Floats, Floats]:
    """Return the vertex of the parabola through three values a step apart: its offset, and its value."""
    bend = before - 2 * at + after
    offset = (before - after) / np.where(bend == 0, np.inf, 2 * bend)
    return offset, at - (before - after) * offset / 4


def _compressed(series: Floats) -> Floats:
    """Take the logarithm of large deviations, or the few tallest pulses alone would set the period."""
    sample = np.nan_to_num(series[subsample(len(series), MAX_QUANTILE_ROWS)])
    low, middle, high = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
    unit = np.maximum(high - low, LEAST_RANGE)
    return unit * np.arcsinh((series - middle) / unit)


def _variogram(series: Floats, age: Integers) -> tuple[Floats, Floats]:
    """Return the variance of the change, summed over channels, and the number of pairs, at lags 0, 1, ..."""
    longest = int(np.quantile(age, 1 - LEAST_PAIRS))
    first, stop = run_bounds(age)
    in_long_run = stop - first > longest
    series, age = series[in_long_run], age[in_long_run]
    # With this much room after each run, one correlation by FFT pairs no rows of different runs.
    place = np.arange(len(age)) + longest * (np.cumsum(age == 0) - 1)
    size = fft.next_fast_len(place[-1] + longest + 1, real=True)

    def spectrum(values: Floats) -> Complexes:
        spaced = np.zeros(size)
        spaced[place] = values
        return fft.rfft(spaced)

    def lagged_sums(product: Complexes | Floats) -> Floats:
        return fft.irfft(product, size)[: longest + 1]

    variogram, most_pairs = np.zeros(longest + 1), np.ones(longest + 1)
    for channel in series.T:
        present, values = spectrum(1.0 - np.isnan(channel)).conj(), np.nan_to_num(channel)
        linear, squared = spectrum(values), spectrum(values**2)
        n_pairs = np.maximum(lagged_sums(np.abs(present) ** 2), 1)
        mean = lagged_sums(2j * (linear * present).imag) / n_pairs
        variogram += lagged_sums(2 * (squared * present).real - 2 * np.abs(linear) ** 2) / n_pairs - mean**2
        most_pairs = np.maximum(most_pairs, n_pairs)
    # What is left of an exact repeat, or of a straight line, is rounding.
    return np.where(variogram > 1e-12, variogram, 0), most_pairs


def _period(variogram: Floats, n_pairs: Floats) -> float | None:
    """Return the lag of the first deep dip, if any dip is deeper than chance."""
    lags = np.arange(1, len(variogram) + 1)
    level = np.cumsum(variogram) / np.maximum(lags - 1, 1)
    dips, shape = find_peaks(-variogram, prominence=0)
    # A period is seldom a whole number of steps.
    offset, bottom = vertex(variogram[dips - 1], variogram[dips], variogram[dips + 1])
    bottom = np.maximum(bottom, 1e-12)
    # Bartlett's formula, from the sum of the squared autocorrelations up to each dip.
    top = np.maximum.accumulate(variogram)[dips]
    squared_correlations = np.cumsum(variogram**2)[dips] / level[dips] ** 2 - (dips - 1)
    error = 2 * np.sqrt(squared_correlations / n_pairs[dips])
    # The range of m independent normal values is about 2 √log m standard errors of a difference.
    chance = 2 * np.sqrt(np.log(np.maximum(dips / squared_correlations, 1)))
    rim = np.minimum(top, variogram[shape["left_bases"]])
    depth = np.where(np.log(rim / bottom) > (chance + SIGNIFICANCE) * error, 1 - bottom / top, 0)
    if not (depth > 0).any():
        return None
    # Noise splits a dip into many. Take the lowest of those before the variogram has risen again.
    first = np.argmax(depth >= FIRST_DIP * depth.max())
    best = first + depth[first:][dips[first:] < 1.4 * dips[first]].argmax()
    return float(dips[best] + offset[best])


def _is_diffusive(variogram: Floats, correlation_time: int) -> bool:
    """With the lag, the variogram's rise doubles for a random walk, and quadruples for a smooth path."""
    if correlation_time < 8:
        return False
    first, second = np.diff(variogram[max(1, correlation_time // 16) * np.array([1, 2, 4])])
    return bool(second < 2.5 * first)
