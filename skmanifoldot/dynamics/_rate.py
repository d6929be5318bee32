"""How much faster one recording runs than another, and resampling it to the other's rate.

When the system returns to a state, every sensor repeats its window. So the times after which windows recur,
which are the periods of the system's closed orbits, are the same for both sensors up to the rate.
"""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import find_peaks

from skmanifoldot._geometry.robust import thin
from skmanifoldot._memory import check_memory
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import spaced_lags

# The rates that are tried: an octave, in steps of 0.5%. Beyond it, a cycle would fit one twice as fast.
RATES = np.exp(0.005 * np.arange(-72, 73))
# In cycles: the length of a window, and the shortest and longest time after which it may recur.
WINDOW, SOONEST, LATEST = 1.5, 0.6, 7.5
N_WINDOWS, N_LAGS, N_TIMES = 512, 16, 192
# A window recurs if it is within this fraction of its mean squared distance from the others.
CLOSE = 0.15
# A rate must raise the correlation between the recurrence times by this much, or it may be chance.
LEAST_GAIN = 0.05
# Some recurrences also agree at other rates, such as 3/2. This favours the rate nearer 1.
PULL = 0.5
# Resampling holds about a dozen arrays of the result's size.
RESAMPLED_BYTES = 100


def estimate_rate(source: Recording, target: Recording, cycle: float, step_ratio: float) -> float:
    """Return the rate at which both recur after the same times, or `step_ratio` if that does about as well.

    `cycle` is in steps of the source.
    """
    room = min(source.typical_length(), step_ratio * target.typical_length()) / cycle
    window = min(WINDOW, room / 5)
    latest = min(LATEST, 0.9 * room - window)
    if latest < RATES[-1]:
        return step_ratio
    times = np.linspace(SOONEST, latest / np.sqrt(RATES[-1]), 2 * N_TIMES)
    ours = _recurrence(source, cycle, window, latest, times * np.sqrt(RATES[:, None]))
    theirs = _recurrence(target, cycle / step_ratio, window, latest, times / np.sqrt(RATES[:, None]))
    agreement = (ours * theirs).mean(axis=1) - PULL * np.abs(np.log(RATES))
    peaks = find_peaks(agreement, height=agreement[len(RATES) // 2] + LEAST_GAIN)[0]
    return step_ratio * float(RATES[peaks[agreement[peaks].argmax()]] if len(peaks) else 1)


def _recurrence(signal: Recording, cycle: float, window: float, latest: float, times: Floats) -> Floats:
    """Return how often a window recurs after each of `times`, in cycles, standardised in each row."""
    lags = spaced_lags(max(2, int(window * cycle)), N_LAGS)
    delays = 1 + spaced_lags(max(2, int(latest * cycle)), N_TIMES)
    ends = thin(np.flatnonzero(signal.age >= min(lags[-1] + delays[-1], signal.age.max())), N_WINDOWS)
    # Compressed, or the few tallest pulses alone would count.
    values = np.arcsinh(2 * signal.values, dtype=np.float32)
    distances = np.zeros((len(ends), len(delays)), np.float32)
    for rows in ends - lags[:, None]:
        changes = values.take(rows[:, None] - delays, axis=0, mode="clip") - values[rows, None]
        distances += np.einsum("wdc,wdc->wd", changes, changes)
    # Each window has its own yardstick, as in a pause all windows are close at all times.
    closeness = np.exp(-distances / (CLOSE * distances.mean(axis=1, keepdims=True) + 1e-12))
    curves = CubicSpline(delays / cycle, np.sqrt(closeness.mean(axis=0)))(times)
    return (curves - curves.mean(axis=1, keepdims=True)) / (curves.std(axis=1, keepdims=True) + 1e-12)


def resampled(recording: Recording, rate: float) -> Recording:
    """Interpolate `rate` readings for each step, by Catmull-Rom splines. Each run keeps its last reading."""
    values, lengths = recording.values, recording.lengths
    job = f"Resampling target at a rate of {rate:.3g}"
    check_memory(RESAMPLED_BYTES * rate * values.size, job, "Check `rate` and the times, or thin X.")
    counts = np.floor((lengths - 1) * rate + 1e-9).astype(np.intp) + 1
    result = Recording.of_runs(np.empty(counts.sum()), counts)
    positions = np.repeat(lengths.cumsum() - 1, counts) - result.ahead / rate

    places = np.arange(len(values))
    before, after = places - (recording.age > 0), places + (recording.ahead > 0)
    slopes = (values[after] - values[before]) / np.maximum(after - before, 1)[:, None]
    left = np.floor(positions + 1e-9).astype(np.intp)
    right, part = after[left], (positions - left)[:, None]
    rise = values[right] - values[left]
    bend = (1 - part) * (slopes[left] - rise) - part * (slopes[right] - rise)
    return result.with_values(values[left] + part * (rise + (1 - part) * bend))


def measured_weights(recording: Recording, places: Integers, rate: float) -> Floats:
    """Weigh `resampled` readings by their nearness to measured ones, as interpolation blunts the peaks."""
    positions = recording.ahead[places] / rate
    return 0.05 + np.exp(-4 * np.square(rate * (positions - positions.round())))
