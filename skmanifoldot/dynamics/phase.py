"""The phase of a cyclic recording."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._fitting import fitting
from skmanifoldot._lazy import causal, rowwise
from skmanifoldot._parallel import single_threaded_blas, thread_count
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_coordinates, check_generator, check_number, warn_user
from skmanifoldot.delay._base import SeriesTransformer
from skmanifoldot.delay._channels import ChannelScaler
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._cycle import GRID, fit_cycle, mean_waveform
from skmanifoldot.dynamics._period import find_period
from skmanifoldot.dynamics._signal import bridge_dropouts, find_sentinels, fit_scaler

FEWEST_CYCLES = 3
# A stated period may be off by this factor.
PERIOD_TOLERANCE = 4 / 3
# In periods: a dropout this short is interpolated in training.
LONGEST_BRIDGE = 0.25
# Readings are clipped this many amplitudes from their median. That leaves room for any trend, and keeps one
# absurd reading from swamping a running sum.
FARTHEST = 1e6


class Phase(ClassNamePrefixFeaturesOutMixin, SeriesTransformer):
    """Give each row its place in the cycle of a heartbeat, a season or an oscillator.

    The phase is in [0, 1), rises evenly with time, and is 0 at the peak of the mean waveform. It is the
    shift at which that waveform best matches the last period of readings. So no row uses a later one, and
    drift, trends, changes of amplitude, glitches and dropouts hardly disturb it.

    Parameters
    ----------
    period : float or "auto", default="auto"
        The rough length of a cycle in steps. State it to pick one of several rhythms. It is refined
        if the readings recur at about that length, and is otherwise kept as it is.
    group, time : column names, optional
        As in `DelayEmbedder`.
    n_jobs : int, optional
        Threads; by default all cores. The result does not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the choice of training windows in a long recording.

    Attributes
    ----------
    period_ : float
        The typical length of a cycle, in steps.
    n_channels_ : int
        Readings at each time step. The peak is that of the first channel that varies.
    n_features_in_ : int
        Columns seen in `fit`, those of `group` and `time` included.
    feature_names_in_ : ndarray of str
        Their names, if they had any.

    See Also
    --------
    ArcLength : The place along a closed curve, for rows that are not in order of time.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 6. arXiv:1907.08260.

    Woody (1967). Characterization of an adaptive filter for the analysis of variable latency neuroelectric
    signals. Medical and Biological Engineering 5, 539.

    Examples
    --------
    >>> import numpy as np
    >>> from skmanifoldot import Phase
    >>> steps = np.arange(2000)[:, None]
    >>> series = np.exp(np.cos(2 * np.pi * steps / 40.3)) + steps / 100
    >>> model = Phase().fit(series)
    >>> round(model.period_, 1)
    40.3
    >>> model.transform(series)[[411, 423, 435], 0].round(1)
    array([0.2, 0.5, 0.8])
    """

    _n_features_out = 1

    def __init__(
        self,
        period: float | str = "auto",
        *,
        group: Hashable | Sequence[Hashable] = None,
        time: Hashable = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.period = period
        self.group = group
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state

    @fitting
    @single_threaded_blas()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the cycle of the series `X`, in which NaN is a missing reading, and return the estimator."""
        check_number(self.period, "period", above=2, auto=True)
        recording, rng = self._read(X, reset=True), check_generator(self.random_state)
        self._sentinels = find_sentinels(recording.values)
        readings, age = self._without_sentinels(recording.values), recording.age
        filled = pd.DataFrame(readings).interpolate(limit_direction="both").to_numpy()
        searched = recording.with_values(fit_scaler(readings, "X")(filled))
        period, recurs = self._rough_period(searched)
        readings = bridge_dropouts(readings, age, ceil(LONGEST_BRIDGE * period))
        self._scaler = _fit_scaler(filled, age, period)
        scaled = recording.with_values(self._scaler(readings))
        cycle, ends, measured = fit_cycle(scaled, period, rng)
        self.period_ = measured if self.period == "auto" else self._refined(measured, recurs, searched)
        waveform = mean_waveform(cycle, scaled, readings, ends)
        peak = waveform[:, self._scaler.varies.argmax()].argmax()
        self._cycle, self._waveform = replace(cycle, origin=GRID[peak]), np.roll(waveform, -peak, axis=0)
        return self

    @causal
    def transform(self, X: Any) -> Floats:
        """Return the phase of each row, as one column. A row without any reading of its own gives NaN."""
        check_is_fitted(self)
        recording, window = self._read(X), self._cycle.window
        self._refuse_made_up_lags(recording)
        held = window.hold(recording.with_values(self._without_sentinels(recording.values)))
        smoothed = window.smooth(recording.with_values(self._scaler(held)))
        phases = self._cycle.phases(smoothed, np.arange(len(held)), thread_count(self.n_jobs))
        phases[(np.isnan(recording.values) | np.isnan(held)).all(axis=1)] = np.nan
        return phases[recording.places, None]

    @rowwise
    def inverse_transform(self, X: Any) -> Floats:
        """Return the mean waveform at the phases `X`, one column for each channel, at the median level."""
        check_is_fitted(self)
        phases = check_coordinates(X, 1, ensure_all_finite="allow-nan")[:, 0]
        return np.column_stack([np.interp(phases, GRID, channel, period=1) for channel in self._waveform.T])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the one name ``phase``."""
        check_is_fitted(self)
        return np.full_like(super().get_feature_names_out(input_features), "phase")

    @property
    def _longest_lag(self) -> int:
        return self._cycle.window.longest_lag

    def _without_sentinels(self, readings: Floats) -> Floats:
        if np.isnan(self._sentinels).all():
            return readings
        return np.where(readings == self._sentinels, np.nan, readings)

    def _rough_period(self, recording: Recording) -> tuple[float, bool]:
        """Return the period, and whether the readings recur at it. If not, it is the stated one."""
        stated, longest_run = None if self.period == "auto" else float(self.period), recording.age.max() + 1
        found = None if stated and longest_run < FEWEST_CYCLES * stated else find_period(recording, stated)
        if not (period := found or stated):
            raise ValueError(
                f"X shows no cycle in its {len(recording.age)} samples: no period predicts it better than "
                "chance. Record more cycles in a row, or state a rough `period`."
            )
        if longest_run < FEWEST_CYCLES * (stated or round(period)):
            raise ValueError(
                f"A cycle takes about {period:.0f} steps, and the longest run of X has {longest_run} "
                f"samples. Record at least {FEWEST_CYCLES} cycles in a row."
            )
        return period, bool(found)

    def _refined(self, measured: float, recurs: bool, recording: Recording) -> float:
        """Return the `measured` period if it bears out the stated one, and otherwise the stated one."""
        stated = float(self.period)
        if recurs and stated / PERIOD_TOLERANCE < measured < stated * PERIOD_TOLERANCE:
            return measured
        if other := find_period(recording):
            warn_user(
                f"X shows a cycle of {other:.1f} steps, and none of about {stated:g}, so the phase may mean "
                "nothing. Check `period`, which counts rows."
            )
        return stated


def _fit_scaler(readings: Floats, age: Integers, period: float) -> ChannelScaler:
    """Scale each channel by how much it changes within a cycle, which drift and shifts hardly affect."""
    # At the golden section of a period, no low harmonic repeats.
    lag = ceil(0.382 * period)
    scaler = ChannelScaler.fit((readings[lag:] - readings[:-lag])[age[lag:] >= lag], tail=0.05)
    if not scaler.varies.any():
        scaler = ChannelScaler.fit(readings)
    level, margin = np.median(readings, axis=0), FARTHEST * scaler.scale
    return replace(scaler, mean=level, low=level - margin, high=level + margin)
