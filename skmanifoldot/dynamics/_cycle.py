"""The phase of a cycle: the shift at which the typical waveform best matches the last period of readings.

The waveform and the shifts are learned in turns, as in Woody's adaptive filter.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import pinvh

from skmanifoldot._geometry.robust import thin
from skmanifoldot._parallel import blocks, single_threaded_blas, thread_map
from skmanifoldot._typing import Complexes, Floats, Integers
from skmanifoldot.delay._recording import Recording
from skmanifoldot.delay._smoothing import centred_mean, mean_between, running_median
from skmanifoldot.delay._time_scale import vertex

# A longer period is averaged down to this many readings. As many shifts are tried, and then interpolated.
N_LAGS = 64
SHIFTS = np.arange(N_LAGS) / N_LAGS
# In periods: the smoothing of each window, so that spikes still overlap when a cycle is early or late.
BLUR = 0.03
# The oldest reading counts e^-1.25 times as much as the newest, as the cycle may have changed its pace since.
DECAY = 1.25
# In periods: a dropout this short is filled with the reading before it.
LONGEST_HOLD = 1 / 16
# From this period on, a running median hardly harms the cycle. It is then the default, for later glitches.
SHORTEST_FILTERED = 20
# Going against that default, or adding a degree of drift, must make the phase this many times as steady.
PENALTY = 1.2
# Added to the unsteadiness first, so that errors of under 1% of a cycle decide nothing.
STEADY_ENOUGH = 0.002
# Far below any real difference between two matches, and above rounding. A flat window gets the phase 0.
TIE_BREAK = 1e-7 * np.cos(2 * np.pi * SHIFTS)
# An incomplete window gets a slope of its own once its readings span about a third of it.
SLOPE_RIDGE = 0.03
# The windows that give the period and the mean waveform, and the fewer on which each remedy is tried.
MAX_WINDOWS, N_TRIAL_WINDOWS = 8192, 1024
# Rounds of the iterations for the waveform and for the period. More change little.
N_ROUNDS = 3
# A window this many times weaker or stronger than most holds a stuck sensor or a jump, and is left out.
ODD_AMPLITUDE = 4
# The most harmonics of the mean waveform, and the cutoff that drops those which the phases do not determine.
MAX_HARMONICS, WAVEFORM_RCOND = 96, 0.05
# The mean waveform is kept at these phases.
GRID = np.arange(2048) / 2048
# Rows whose windows fit in the processor's cache.
ROWS_PER_JOB = 2048


@dataclass(frozen=True)
class Waveform:
    """A Fourier series for each channel."""

    coefficients: Complexes
    """Shape (harmonics, channels). The series is the real part of their sum, each times exp(2πi k phase)."""

    @classmethod
    def fit(cls, phases: Floats, readings: Floats, n_harmonics: int) -> Self:
        """Fit the readings at these phases by least squares."""
        design = _rotations(phases, n_harmonics + 1).view(np.float64)
        solution = pinvh(design.T @ design, rtol=WAVEFORM_RCOND) @ (design.T @ readings)
        return cls(solution[::2] - 1j * solution[1::2])

    def __call__(self, phases: Floats, earlier: Floats) -> Floats:
        """Return the values some turns `earlier` than each phase, with shape (phases, earlier, channels)."""
        n_terms = len(self.coefficients)
        delayed = _rotations(-earlier, n_terms)[:, :, None] * self.coefficients
        return np.tensordot(_rotations(phases, n_terms), delayed, (1, 1)).real.copy()


@dataclass(frozen=True)
class PeriodWindow:
    """How the last period of a recording is read: without glitches, and at up to `N_LAGS` lags."""

    period: float
    median_width: int
    """The readings in the running median that removes glitches; 1 for none."""
    drift_degree: int = 0
    """The degree of the polynomial that each window loses."""

    @property
    def stride(self) -> int:
        """The readings that are averaged at each lag."""
        return ceil(self.period / N_LAGS)

    @property
    def lags(self) -> Integers:
        return self.stride * np.arange(round(self.period / self.stride) + 1)

    @property
    def longest_lag(self) -> int:
        """How far back a reading can affect a window."""
        return int(self.lags[-1]) + self.stride + self.median_width - 2 + int(LONGEST_HOLD * self.period)

    def hold(self, recording: Recording) -> Floats:
        """Return the values, with the last reading in place of each short dropout."""
        if not (longest := int(LONGEST_HOLD * self.period)) or not np.isnan(recording.values.min()):
            return recording.values
        return pd.DataFrame(recording.values).groupby(np.cumsum(recording.age == 0)).ffill(longest).to_numpy()

    def smooth(self, recording: Recording) -> Recording:
        """Take the running median and then the mean of each stride, from earlier readings only."""
        values, age = running_median(recording.values, recording.age, self.median_width), recording.age
        if self.stride > 1:
            stop = np.arange(1, len(age) + 1)
            values = mean_between(values, stop - np.minimum(age + 1, self.stride), stop)
        return recording.with_values(values)

    @cached_property
    def shape(self) -> Floats:
        """The matrix that blurs and weights a window, and takes out its drift."""
        turns = self.lags / self.period
        blur = np.exp(-0.5 * np.square((turns[:, None] - turns) / BLUR))
        blur *= (np.exp(-DECAY * turns) / blur.sum(axis=1))[:, None]
        drift = blur @ np.vander(turns, self.drift_degree + 1)
        return blur - drift @ np.linalg.pinv(drift) @ blur

    def sizes(self, windows: Floats) -> Floats:
        """Return how much each window moves, apart from its drift."""
        shapes = np.tensordot(windows, self.shape, (1, 1))
        return np.sqrt(np.einsum("ncl,ncl->n", shapes, shapes))


@dataclass(frozen=True)
class Cycle:
    """The phase as a function of a window."""

    window: PeriodWindow
    waveform: Waveform
    origin: float = 0.0
    """The place in the waveform at which the phase is 0."""

    @cached_property
    def templates(self) -> Floats:
        """The typical window at each of the `SHIFTS`, with shape (shifts, lags, channels)."""
        return self.waveform(self.origin + SHIFTS, self.window.lags / self.window.period)

    def match(self, windows: Floats) -> Floats:
        """Return the phase of complete windows."""
        matches = windows.reshape(len(windows), -1) @ self._filters + TIE_BREAK
        best = matches.argmax(axis=1)
        around = np.take_along_axis(matches, (best[:, None] + [-1, 0, 1]) % N_LAGS, axis=1)
        # Twice, as the remainder of a tiny negative number rounds to 1.
        return (best + vertex(*around.T)[0]) / N_LAGS % 1 % 1

    @single_threaded_blas()
    def phases(self, smoothed: Recording, ends: Integers, n_threads: int = 1) -> Floats:
        """Return the phase at the places `ends`, whatever readings their windows lack."""

        def of_block(block: slice) -> Floats:
            windows = smoothed.partial_windows(ends[block], self.window.lags)
            if np.isnan(windows.min()):
                partial = np.isnan(windows.reshape(len(windows), -1).sum(axis=1))
                windows[partial] = self._complete(windows[partial])
            return self.match(windows)

        return np.concatenate(thread_map(of_block, blocks(len(ends), ROWS_PER_JOB), n_threads))

    @cached_property
    def _filters(self) -> Floats:
        filters = (self.window.shape.T @ self.window.shape @ self.templates).reshape(N_LAGS, -1)
        return filters.T / (self.window.sizes(self.templates) + 1e-300)

    def _complete(self, windows: Floats) -> Floats:
        """Fill in NaN from the template that fits the other readings best, up to a line in each channel."""
        windows, templates = windows.transpose(2, 0, 1), self.templates.transpose(2, 1, 0)
        known = 1.0 - np.isnan(windows)
        n_known, lags = known.sum(axis=2, keepdims=True).clip(1), np.linspace(0, 1, windows.shape[2])
        readings = np.nan_to_num(windows)
        level = readings.sum(axis=2, keepdims=True) / n_known
        readings = known * (readings - level)
        # A constant and a slope, orthonormal over the known lags.
        slope = lags - (known @ lags)[..., None] / n_known
        ridge = SLOPE_RIDGE * len(lags) * lags.var() if self.window.drift_degree else np.inf
        lines = 1 / np.sqrt(n_known), slope / np.sqrt(np.vecdot(known, slope**2)[..., None] + ridge)
        sizes = [np.sum(line * readings, 2, keepdims=True) - (known * line) @ templates for line in lines]
        costs = known @ templates**2 - 2 * readings @ templates - sizes[0] ** 2 - sizes[1] ** 2
        best = (costs.sum(axis=0) - TIE_BREAK).argmin(axis=1)
        fitted = self.templates[best].transpose(2, 0, 1)
        for line, size in zip(lines, sizes, strict=True):
            fitted += line * size[:, np.arange(len(best)), best, None]
        return np.where(known, readings, fitted).transpose(1, 2, 0)


def glitch_width(period: float) -> int:
    """Return the width of a running median that is short beside the features of a cycle."""
    return min(3 + 2 * int(period // 128), 7)


def fit_cycle(scaled: Recording, period: float, rng: np.random.Generator) -> tuple[Cycle, Integers, float]:
    """Learn the cycle with each remedy for glitches and drift, and keep the one with the steadiest phase.

    Neither remedy is free: a median also removes a real spike of one reading. Returns the cycle, the
    ends of the windows that show it, and its measured period.
    """
    filtered = PeriodWindow(period, glitch_width(period))
    ends = np.flatnonzero(scaled.cut_at_missing().age >= filtered.longest_lag)
    if not len(ends):
        raise ValueError(
            f"X has no cycle of {period:.0f} steps without a long dropout in some channel. "
            "Drop the channels that are mostly missing, or fill them in."
        )
    ends, trials = np.sort(rng.choice(ends, min(len(ends), MAX_WINDOWS), replace=False)), []
    for plain in (filtered, replace(filtered, median_width=1)):
        smoothed, is_default = plain.smooth(scaled), (plain is filtered) == (period >= SHORTEST_FILTERED)
        for degree in range(3):
            window = replace(plain, drift_degree=degree)
            usual = usual_ends(window, smoothed, thin(ends, N_TRIAL_WINDOWS))
            cycle = align(window, smoothed.windows(usual, window.lags))
            unsteadiness = _follow(cycle, smoothed, usual)[1] + STEADY_ENOUGH
            trials.append((unsteadiness * PENALTY ** (degree + (not is_default)), cycle, smoothed))
    _, cycle, smoothed = min(trials, key=lambda trial: trial[0])
    ends = usual_ends(cycle.window, smoothed, ends)
    return cycle, ends, _follow(cycle, smoothed, ends)[0]


def mean_waveform(cycle: Cycle, scaled: Recording, readings: Floats, ends: Integers) -> Floats:
    """Return the mean of the readings at each phase of the `GRID`, without glitches, at the median level."""
    window = cycle.window
    filtered = running_median(readings, scaled.age, window.median_width)
    drift = centred_mean(filtered, scaled.age, window.period)
    # In the middle of a training window, no jump is near enough to spoil the drift.
    rows = ends - round(window.period / 2)
    calm, waves = filtered[rows] - drift[rows], readings[rows] - drift[rows]
    span = np.fmax.reduce(calm) - np.fmin.reduce(calm)
    waves = waves.clip(calm - span, calm + span)
    # A missing reading adds nothing, and the others of its channel make up for it.
    waves = np.nan_to_num(waves) / np.isfinite(waves).mean(axis=0).clip(1e-9)
    phases = cycle.phases(window.smooth(scaled), rows)
    waveform = Waveform.fit(phases, waves, min(MAX_HARMONICS, round(window.period) // 2))
    return waveform(GRID, np.zeros(1))[:, 0] + pd.DataFrame(drift[rows]).median().to_numpy()


def usual_ends(window: PeriodWindow, smoothed: Recording, ends: Integers) -> Integers:
    """Keep the `ends` whose windows move about as much as most of those that move at all."""
    sizes = window.sizes(smoothed.windows(ends, window.lags))
    typical = np.quantile(sizes[sizes >= 1e-6 * np.quantile(sizes, 0.95)], 0.5, method="lower")
    return ends[(sizes >= typical / ODD_AMPLITUDE) & (sizes <= typical * ODD_AMPLITUDE)]


def align(window: PeriodWindow, windows: Floats) -> Cycle:
    """Start from a single cycle, and learn the shifts of the `windows` and their waveform in turns."""
    turns, middle = window.lags / window.period, len(window.lags) // 2
    n_harmonics = (len(turns) - 1) // 2
    # The two ends of a window are at about the same phase, so the line between them is drift.
    waves = windows - (windows[:, -1:] - windows[:, :1]) * (turns / turns[-1])[:, None]
    waves -= waves[:, 1:].mean(axis=1, keepdims=True)
    # Each window has an equal vote, or a stretch of large artefacts would set the waveform.
    waves /= window.sizes(windows)[:, None, None] + 1e-300

    cycle = Cycle(window, Waveform.fit(-turns, waves[len(waves) // 2], n_harmonics))
    # A shift is most exact at the middle of its window, where a change of pace has not yet moved it.
    for _ in range(N_ROUNDS):
        cycle = Cycle(
            window, Waveform.fit(cycle.match(windows) - turns[middle], waves[:, middle], n_harmonics)
        )
    return cycle


def _follow(cycle: Cycle, smoothed: Recording, ends: Integers) -> tuple[float, float]:
    """Return the period at which the phase advances toward `ends`, and how unsteadily it does so.

    The unsteadiness is 1 minus the mean cosine of the error in the phase that is gained over half a period.
    """
    turn, half = round(cycle.window.period), round(cycle.window.period / 2)
    ends = ends[smoothed.age[ends] >= cycle.window.lags[-1] + turn]
    if not len(ends):
        return cycle.window.period, 0.0
    now, half_ago, turn_ago = (np.exp(2j * np.pi * cycle.phases(smoothed, ends - n)) for n in (0, half, turn))
    # The mode of the phase gained in a period, by mean shift with a kernel of 0.08 turns. A mean would be
    # pulled toward any second rhythm.
    gains, mode = np.angle(now / turn_ago), 0.0
    for _ in range(N_ROUNDS):
        mode = np.angle(np.sum(np.exp(4 * np.cos(gains - mode) + 1j * gains)))
    period = turn / (1 + mode / (2 * np.pi))
    errors = now / half_ago / np.exp(2j * np.pi * half / period)
    return float(period), 1 - float(errors.real.mean())


def _rotations(turns: Floats, n_terms: int) -> Complexes:
    """Return exp(2πi k turns) for k = 0, 1, ..., in columns."""
    return np.vander(np.exp(2j * np.pi * turns), n_terms, increasing=True)
