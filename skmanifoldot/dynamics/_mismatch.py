"""How far a translation is from moving like the target, judged without simultaneous readings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._geometry.robust import thin
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._channels import ChannelScaler
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import SAMPLED_ROWS, spaced_lags
from skmanifoldot.dynamics._matching import squared_differences
from skmanifoldot.dynamics._problem import N_LAGS, SPAN, Problem
from skmanifoldot.dynamics._sensor import WindowMap

# Lies between the mismatch of sensors that have a map and of those that have none.
LARGE_MISMATCH = 0.15
# One block of windows in this many is held out. A block is at most this many cycles long.
FOLDS, CYCLES_PER_BLOCK = 5, 4
# A random walk's cycle is a few steps, in which it hardly moves. Its windows span this fraction of its
# correlation time.
LEAST_SPAN = 0.5
# Windows that the target's forecast model averages, and those that it is tried on.
N_NEIGHBORS, N_PROBES = 4, 768
# Probes from which the error to be expected at a window is taken.
N_ALIKE = 16
# Errors count up to this fraction of the variance, or a rare state that the target never visited would
# decide.
WORST_ERROR = 1.0


def hold_out(ends: Integers, reach: int, cycle: int) -> tuple[Integers, Integers]:
    """Split the ascending ends of windows into blocks, and return those for training and those held out.

    A training window that reaches back to a held-out end is dropped.
    """
    block = max(1, min(len(ends) // FOLDS, CYCLES_PER_BLOCK * cycle))
    held = ends[np.arange(len(ends)) // block % FOLDS == min(FOLDS, len(ends)) // 2]
    apart = held.searchsorted(ends, side="right") == held.searchsorted(ends - reach)
    return ends[apart] if apart.any() else ends, held


@dataclass(frozen=True)
class MismatchScorer:
    """The target's own windows, and the errors that its held-out ones make against them."""

    scaler: ChannelScaler
    lags: Integers
    least_age: int
    """The earlier readings that a row needs, so that no window that "auto" could choose is incomplete."""
    stored: Floats
    probes: Floats
    forecast_errors: Floats
    """The target's own, at each probe."""
    coverage_error: float
    earlier: WindowMap | None = None
    """For a map that reads a whole history, the target's scaled readings at `lags`."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Measure the target. Nothing here depends on the window of the map."""
        target = problem.target.signal
        span = max(SPAN * problem.cycle, LEAST_SPAN * problem.target.time_scale.correlation_time)
        lags = spaced_lags(int(min(span, problem.run_length // 2 + 1)), N_LAGS)
        least_age = min(lags[-1] + problem.cycle, problem.run_length - 1)
        stored, held_out = hold_out(np.flatnonzero(target.age >= least_age), lags[-1], problem.cycle)
        windows, probes = (
            target.windows(thin(*ends), lags) for ends in ((stored, SAMPLED_ROWS), (held_out, N_PROBES))
        )
        errors = _forecast_errors(probes, windows, problem.settings.n_threads)
        # A held-out fold of the translation is compared with as small a part of the target.
        fold = target.windows(
            thin(stored[np.arange(len(stored)) // problem.cycle % FOLDS == 0], N_PROBES), lags
        )
        coverage = squared_differences(probes, fold).min(axis=1).mean()
        return cls(problem.target.scaler, lags, least_age, windows, probes, errors, float(coverage))

    def misfit(self, translation: WindowMap, source: Recording, places: Integers, n_threads: int) -> float:
        """Return the worse of two errors of the translation up to `places`, less the target's own.

        The target's forecast model fails on a translation that moves in ways that the target never does. It
        does well on one that stands still, so the target's windows must also be found in the translation.
        """
        ends = self._ends(source.age, places)
        if self.earlier:
            windows = self.earlier.apply(source, ends, n_threads).reshape(len(ends), len(self.lags), -1)
        else:
            places, positions = np.unique(ends[:, None] - self.lags, return_inverse=True)
            windows = self.scaler(translation.apply(source, places, n_threads))[positions]
        costs = squared_differences(self.probes, windows)
        # Each window is held to the error of the probes like it, as some regimes are harder to forecast.
        alike = np.argpartition(costs, min(N_ALIKE, len(costs)) - 1, axis=0)[:N_ALIKE]
        forecast = (
            _forecast_errors(windows, self.stored, n_threads).mean() - self.forecast_errors[alike].mean()
        )
        forecast /= max(1, windows.var(axis=(0, 1)).mean())
        return float(max(forecast, costs.min(axis=1).mean() - self.coverage_error))

    def _ends(self, age: Integers, places: Integers) -> Integers:
        """Choose among `places`, as far as they allow, the ends of the windows that are judged."""
        if age.max() < self.lags[-1]:
            raise ValueError(
                f"Judging the motion takes {self.lags[-1] + 1} consecutive readings without NaN, but X has "
                f"at most {age.max() + 1}. Pass longer runs or larger folds."
            )
        ends = places[age[places] >= min(self.least_age, age.max())]
        return thin(ends if len(ends) else np.flatnonzero(age == age.max()), N_PROBES)


def _forecast_errors(windows: Floats, stored: Floats, n_threads: int) -> Floats:
    """Forecast the newest third of each window from the stored ones with the nearest past."""
    n_future = max(1, windows.shape[1] // 3)
    past, stored_past = (
        np.ascontiguousarray(part[:, n_future:]).reshape(len(part), -1) for part in (windows, stored)
    )
    forecast = stored[nearest(past, stored_past, N_NEIGHBORS, n_threads)[1], :n_future].mean(axis=1)
    return np.square(forecast - windows[:, :n_future]).mean(axis=(1, 2)).clip(max=WORST_ERROR)
