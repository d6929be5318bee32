"""One sensor's recording made ready for matching, and functions of its windows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from skmanifoldot._geometry.robust import thin
from skmanifoldot._parallel import blocks, single_threaded_blas, thread_map
from skmanifoldot._typing import Floats, Integers, Singles
from skmanifoldot.delay._channels import ChannelScaler
from skmanifoldot.delay._completion import nearest_donors
from skmanifoldot.delay._recording import Recording
from skmanifoldot.delay._time_scale import TimeScale, time_scale, without_drift
from skmanifoldot.dynamics._basis import Function, spaced_lags
from skmanifoldot.dynamics._matching import nearest_windows
from skmanifoldot.dynamics._signal import bridge_dropouts, fit_scaler, refuse_sentinels

# Windows that are compared with those in the other half of the recording.
N_PROBES = 1024
# A baseline is drift if the part that the waveform cannot predict holds this fraction of the variance.
LEAST_DRIFT = 0.1
# Windows of noise are about as far apart as their surrogates. Those of cycles and chaos are under 0.7 times
# as far.
LIKE_NOISE = 0.8
# A cycle lasts if readings this many periods apart still have this correlation. A resonance dies out sooner.
LASTING_PERIODS, LASTING_CORRELATION = 4, 0.2
# Rows whose windows take a few megabytes.
ROWS_PER_JOB = 4096


@dataclass(frozen=True)
class Sensor:
    """A recording, and what it shows of the system's motion."""

    readings: Recording
    """In the sensor's own units."""
    scaler: ChannelScaler
    signal: Recording
    """The scaled readings, cut wherever one is missing."""
    time_scale: TimeScale
    with_drift: "Sensor | None" = None
    """The sensor as it was recorded, if a wandering baseline was taken out of these readings."""

    @classmethod
    def of(cls, recording: Recording, name: str, window: int | None) -> Self:
        """Prepare the recording that the user calls `name`. A short `window` cannot see past drift."""
        refuse_sentinels(recording.values, name)
        sensor = cls._measured(recording.with_values(bridge_dropouts(recording.values, recording.age)), name)
        period, values = sensor.time_scale.period, sensor.readings.values
        if not period or (window and 2 * window < period) or not _drifts(sensor.signal, period):
            return sensor
        steady = without_drift(values - sensor.scaler.mean, recording.age, period) + sensor.scaler.mean
        return replace(cls._measured(recording.with_values(steady), name), with_drift=sensor)

    @classmethod
    def _measured(cls, recording: Recording, name: str) -> Self:
        scaler = fit_scaler(recording.values, name)
        signal = recording.with_values(scaler(recording.values)).cut_at_missing()
        readings = recording.with_values(scaler.tidy(recording.values))
        return cls(readings, scaler, signal, time_scale(signal.values, signal.age.clip(0)))

    @property
    def drifts(self) -> bool:
        return self.with_drift is not None

    @property
    def as_recorded(self) -> "Sensor":
        return self.with_drift or self

    def input_scaler(self) -> ChannelScaler:
        """Return the scaler for new readings. Drift may carry those to any level, so it clips none."""
        return self.scaler.without_clipping() if self.drifts else self.scaler

    def with_readings(self, readings: Recording, rate: float = 1.0) -> Self:
        """Return the same sensor with other readings, `rate` times as many for each cycle."""
        period, correlation_time = self.time_scale.period, self.time_scale.correlation_time
        scale = replace(
            self.time_scale,
            period=period and period * rate,
            correlation_time=max(1, round(correlation_time * rate)),
        )
        signal = readings.with_values(self.scaler(readings.values)).cut_at_missing()
        return replace(self, readings=readings, signal=signal, time_scale=scale)

    def has_lasting_cycle(self) -> bool:
        """Tell whether the readings repeat over several periods."""
        if not (period := self.time_scale.period):
            return False
        n_periods = np.clip(self.signal.typical_length() // (2 * period), 1, LASTING_PERIODS)
        pairs = probes(self.signal, np.array([0, round(n_periods * period)]))
        return bool(len(pairs) and (pairs[:, 0] * pairs[:, 1]).mean() > LASTING_CORRELATION)

    def is_like_noise(self) -> bool:
        """Tell whether windows recur no more closely than in noise with the same spectrum and histogram."""
        span = min(max(8, 4 * self.time_scale.correlation_time), self.signal.typical_length())
        windows = probes(self.signal, spaced_lags(span, 16))
        error, by_chance = (np.median(recurrences(each)[1]) for each in (windows, _surrogate(windows)))
        return bool(error > LIKE_NOISE * by_chance)


@dataclass(frozen=True)
class WindowMap:
    """Reads each row's window, and completes those that lack readings from the nearest training window."""

    function: Function
    lags: Integers
    donors: Floats
    drifts: bool
    """Whether a window is completed from those at any level."""

    @classmethod
    def of(cls, function: Function, source: Sensor, lags: Integers) -> Self:
        """Keep some complete windows of the source."""
        return cls(function, lags, probes(source.signal, lags), source.drifts)

    @single_threaded_blas()
    def apply(self, recording: Recording, places: Integers, n_threads: int) -> Floats:
        """Return the function of the scaled windows that end at `places`; NaN where one has no reading."""

        def apply_to_block(block: slice) -> Floats:
            result = self.function(self.windows(recording, places[block]))
            result[np.isnan(recording.values[places[block]]).all(axis=1)] = np.nan
            return result

        return np.concatenate(thread_map(apply_to_block, blocks(len(places), ROWS_PER_JOB), n_threads))

    def windows(self, recording: Recording, ends: Integers) -> Floats:
        """Return the completed windows. One whose newest row has no reading is all zeros."""
        windows = recording.partial_windows(ends, self.lags)
        windows[np.isnan(windows[:, 0]).all(axis=1)] = 0
        if len(partial := np.flatnonzero(np.isnan(windows.sum(axis=(1, 2))))):
            windows[partial] = self._completed(windows[partial])
        return windows

    def _completed(self, windows: Floats) -> Floats:
        level, donor_level = (each[:, :1] if self.drifts else 0 for each in (windows, self.donors))
        filled = nearest_donors(windows - level, self.donors - donor_level) + np.nan_to_num(level)
        return np.where(np.isnan(windows), filled, windows)


def probes(signal: Recording, lags: Integers) -> Floats:
    """Return a sample of the windows, in order of time."""
    return signal.windows(thin(np.flatnonzero(signal.age >= lags[-1]), N_PROBES), lags)


def recurrences(windows: Floats) -> tuple[Integers, Singles]:
    """Return for each of the later half of the windows the nearest of the earlier half, and how far it is."""
    return nearest_windows(windows[len(windows) // 2 :], windows[: (len(windows) + 1) // 2])


def _drifts(signal: Recording, period: float) -> bool:
    """Tell whether cycles of the same shape lie at different levels.

    A level that goes with the shape, as on the two wings of an attractor, is part of the motion.
    """
    n_periods = min(2, signal.typical_length() // period)
    if n_periods < 1:
        return False
    windows = probes(signal, spaced_lags(round(n_periods * period), 256))
    levels = windows.mean(axis=1)
    nearest = recurrences(windows - levels[:, None])[0]
    return bool(np.square(levels[len(levels) // 2 :] - levels[nearest]).mean() / 2 > LEAST_DRIFT)


def _surrogate(windows: Floats) -> Floats:
    """Draw Gaussian windows with the covariance of the normal scores, and give them the same histogram."""
    readings = windows.reshape(-1, windows.shape[2])
    scores = ndtri((rankdata(readings, axis=0) - 0.5) / len(readings)).reshape(len(windows), -1)
    _, spread, axes = np.linalg.svd(scores, full_matrices=False)
    noise = np.random.default_rng(0).normal(size=(len(windows), len(spread))) * spread @ axes
    ranks = noise.reshape(readings.shape).argsort(axis=0).argsort(axis=0)
    return np.take_along_axis(np.sort(readings, axis=0), ranks, axis=0).reshape(windows.shape)
