"""Two recordings at one rate, and the lengths over which they are read and compared."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.stats import gmean

from skmanifoldot._typing import Integers
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import spaced_lags
from skmanifoldot.dynamics._rate import estimate_rate, resampled
from skmanifoldot.dynamics._sensor import Sensor

# In cycles: the windows that are tried besides the present reading alone, and the span that is matched. With
# a shorter span, each wing of an attractor may settle at a shift of its own.
WINDOWS, SPAN = (0.3, 0.8), 2
# An iterated map has no time scale but its step, and this many steps embed its state.
SHORTEST_CYCLE = 4
# Without a period, this many correlation times stand in for the cycle.
EXCURSION = 2.5
# With fewer cycles, wrong maps fit as well as the right one.
FEWEST_CYCLES = 6
# Readings of each window that are matched.
N_LAGS = 24
# No two long paths of a random walk are alike, so it is matched over steps of this fraction of its
# correlation time.
DIFFUSION_STEP = 0.03


@dataclass(frozen=True)
class Settings:
    """What the user asked for."""

    window: int | None
    histories: bool
    anchored: bool
    rng: np.random.Generator
    n_threads: int
    verbose: bool


@dataclass(frozen=True)
class Problem:
    """What a solver is given. Lengths are in steps of the source."""

    source: Sensor
    target: Sensor
    rate: float
    forced: bool
    """Whether both sensors follow a random input, so that their windows do not recur."""
    diffusive: bool
    """Whether the source moves like a random walk."""
    cycle: int
    windows: tuple[int, ...]
    """The windows among which to choose, ascending."""
    lags: Integers
    """The lags at which windows of the translation are matched with the target's."""
    run_length: int
    """The length of a typical run, in the recording that has the shorter ones."""
    settings: Settings

    @classmethod
    def of(
        cls, source: Sensor, target: Sensor, rate: float | None, step_ratio: float, settings: Settings
    ) -> Self:
        """Resample the target at the stated or estimated rate, and set the lengths by both time scales."""
        _run_length(source.signal, target.signal, None)
        has_cycle = source.has_lasting_cycle() and target.has_lasting_cycle()
        if forced := not has_cycle and source.is_like_noise() and target.is_like_noise():
            source, target = source.as_recorded, target.as_recorded
        has_period, cycle = _cycle(source, target, step_ratio, forced)
        # Noise never returns to a state, so it shows no rate.
        if not (rate or forced or (source.time_scale.diffusive and not has_period)):
            rate = estimate_rate(source.signal, target.signal, max(SHORTEST_CYCLE, cycle), step_ratio)
        rate = rate or step_ratio
        if rate != 1:
            target = target.with_readings(resampled(target.readings, rate), rate)
        cycle = _cycle(source, target, 1.0, forced)[1]
        if settings.histories:
            source, target = _equally_long(source, target)
        run_length = _run_length(source.signal, target.signal, settings.window)
        # Anchors tell the right map from others, or do without one.
        if not settings.anchored:
            _refuse_few_cycles(source.signal, "X", cycle, 1.0)
            _refuse_few_cycles(target.signal, "target", max(cycle, 1), rate)

        if diffusive := not has_period and source.time_scale.diffusive:
            shorter = min(source.time_scale.correlation_time, target.time_scale.correlation_time)
            step = max(1, round(DIFFUSION_STEP * shorter))
            cycle, windows, span, n_lags = 2 * step, [1, 2 * step, 8 * step], 2 * step + 1, 3
        else:
            cycle = max(SHORTEST_CYCLE, round(cycle))
            # It takes a whole cycle to tell the baseline from the waveform.
            windows = [cycle] if source.drifts else [1, *(max(2, round(part * cycle)) for part in WINDOWS)]
            span, n_lags = min(SPAN * cycle, run_length // 2 + 1), N_LAGS
        windows = sorted({settings.window or min(length, (run_length + 1) // 2) for length in windows})
        lags = spaced_lags(min(span, run_length + 1 - windows[-1]), n_lags)
        if not diffusive:
            # Matched at every k-th step alone, each of the k interleaved series could take its own shift.
            lags[1:-1] += np.random.default_rng(0).integers(np.diff(lags)[1:])
        return cls(source, target, rate, forced, diffusive, cycle, tuple(windows), lags, run_length, settings)

    def window_near(self, length: int) -> int:
        """Return the stated window, or else as much of `length` as the runs leave room for."""
        return self.settings.window or min(length, (self.run_length + 1) // 2)

    @property
    def depth(self) -> int:
        """The earlier readings that a matched window needs."""
        return self.windows[-1] - 1 + int(self.lags[-1])

    @property
    def longest_shift(self) -> int:
        """Short runs start and end at a set place in the motion, which leaves no room for a shift."""
        return min(self.cycle, (self.run_length - self.depth - 1) // 4)


def _cycle(source: Sensor, target: Sensor, rate: float, forced: bool) -> tuple[bool, float]:
    """Tell whether there is a period, and return the cycle. Either sensor alone may show a multiple of it."""
    scales = (source.time_scale, 1.0), (target.time_scale, rate)
    periods = [scale.period * unit for scale, unit in scales if scale.period and not forced]
    return bool(periods), gmean(
        periods or [EXCURSION * scale.correlation_time * unit for scale, unit in scales]
    )


def _equally_long(*sensors: Sensor) -> list[Sensor]:
    """Align histories at their ends, and cut the longer to the shorter."""
    ages = [sensor.readings.age for sensor in sensors]
    last = min(age[-1] for age in ages)
    return [
        sensor.with_readings(replace(sensor.readings, age=(age - age[-1] + last).clip(0)))
        for sensor, age in zip(sensors, ages, strict=True)
    ]


def _run_length(source: Recording, target: Recording, window: int | None) -> int:
    lengths, least = (source.typical_length(), target.typical_length()), 1 + (window or 1)
    if min(lengths) < least:
        raise ValueError(
            f"Matching the motion takes runs of at least {least} consecutive readings, without NaN, but "
            f"those of X and target have {lengths[0]} and {lengths[1]}. "
            "Pass longer runs, fill short gaps, or lower `window`."
        )
    return min(lengths)


def _refuse_few_cycles(signal: Recording, name: str, cycle: float, rate: float) -> None:
    if (n_readings := np.count_nonzero(signal.age >= 0)) < FEWEST_CYCLES * cycle:
        raise ValueError(
            f"{name} has {n_readings / rate:.0f} samples, and a cycle takes about {cycle / rate:.0f}. That "
            f"is too few cycles to tell the right map from others. Record at least {FEWEST_CYCLES}, and "
            "better some dozens, or pass anchors."
        )
