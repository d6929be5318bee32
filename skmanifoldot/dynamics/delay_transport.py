"""The map from one sensor to another, from recordings that were not made at the same time."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._fitting import Sampling, fitting
from skmanifoldot._lazy import causal
from skmanifoldot._parallel import single_threaded_blas, thread_count
from skmanifoldot._typing import Floats
from skmanifoldot._validation import (
    check_generator,
    check_number,
    check_weights,
    warn_user,
)
from skmanifoldot.delay._base import SeriesTransformer
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._anchors import read_anchors, refuse_codes
from skmanifoldot.dynamics._calibration import calibrate
from skmanifoldot.dynamics._mismatch import LARGE_MISMATCH
from skmanifoldot.dynamics._problem import Problem, Settings
from skmanifoldot.dynamics._sensor import Sensor
from skmanifoldot.dynamics._signal import bridge_dropouts
from skmanifoldot.dynamics._solvers import solve

# With a lower R² on held-out anchors, the translation misses more than it explains.
LOW_ANCHOR_SCORE = 0.5
# Mean steps this close are one sampling step, up to the error of a clock or the lengths of months.
SAME_STEP = 0.02


class DelayTransport(ClassNamePrefixFeaturesOutMixin, SeriesTransformer):
    """Translate one sensor into another that watched the same system at another time.

    Many maps give the target's histogram. This one also gives its motion: it is a function of the source's
    recent readings whose windows are distributed like the target's. It needs no simultaneous readings.

    If a map fits, so does the same map some steps later, and nothing shows whether the target's gain or
    waveform was the same on the source's day. A few dozen anchors, passed to `fit`, settle both. They also
    weigh the translation against regressions on the source's windows, which suit slow sensors better.

    Read more in the :doc:`guide </guide/two_sensors>`.

    Parameters
    ----------
    target : array-like or data frame
        A recording of the second sensor, of any length and any number of channels, in the same layout as
        `X`. A frame has the same `group` and `time` columns.
    rate : float or "auto", default="auto"
        How many steps of `X` one step of the target is worth: 1.25 for a heart that beats 25% faster, and 2
        for half the sampling rate. "auto" takes the ratio of the sampling steps from the times, if both
        recordings have them, and finds the rest, from 0.7 to 1.4.
    window : int or "auto", default="auto"
        How many steps the map reads, the present one included. "auto" tries the present reading alone,
        0.3 cycles and 0.8 cycles, and takes a longer window only if it fits clearly better. Histories that
        lie on a curve are read whole. Anchors may choose up to a cycle, or 25 steps if that is more.
    layout : {"series", "histories"}, default="series"
        As in `DelayEmbedder`. A history is translated into the target's reading at its last step.
    group, time : column names, optional
        As in `DelayEmbedder`.
    n_jobs : int, optional
        Threads; by default all cores. The result does not depend on it.
    random_state : int, RandomState or None, default=0
        Seeds the choice of the windows that are matched.
    verbose : bool, default=False
        Whether to show the progress of the search.

    Attributes
    ----------
    rate_ : float
        The rate that was stated or found.
    solver_ : {"matching", "likelihood", "filter", "curve"}
        How the map was found: for cycles and chaos, for a random walk, for a system that a random input
        drives, or for histories that lie on a curve.
    window_ : int
        The steps that the map reads.
    cycle_ : int
        The steps of `X` in a typical cycle of the system, or what stands in for it where there is none.
    anchor_score_ : float
        R² on anchors that were held out, averaged over the channels. Those within a window or a cycle of
        each other are held out together, and with fewer than five such stretches it is NaN. Below 0.5, `fit`
        warns.
    wrong_anchors_ : ndarray of int
        The positions in `X` of the anchors that the others contradict. They are neither fitted nor scored.
    mismatch_ : float
        How much worse held-out rows of the translation, before any calibration, follow the target's motion
        than the target's own do, as a fraction of its variance. It is about 0 where the map exists. Above
        0.15, `fit` warns, unless there is an `anchor_score_`.
    n_channels_ : int
        The source's readings at each time step.
    n_features_in_ : int
        Columns seen in `fit`, those of `group` and `time` included.
    feature_names_in_ : ndarray of str
        Their names, if they had any.

    See Also
    --------
    CumulativeTransport1D : The monotone map, for sensors whose readings rise together.
    DiffusionRegressor : Prediction from a few labels, without a recording of the second sensor.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, section 3. arXiv:1907.08260.

    Takens (1981). Detecting strange attractors in turbulence. Lecture Notes in Mathematics 898, 366.

    Examples
    --------
    >>> from skmanifoldot import DelayTransport
    >>> from skmanifoldot.datasets import make_lorenz
    >>> readings, _ = make_lorenz(20_000, random_state=0)
    >>> model = DelayTransport(target=readings[["z"]][10_000:]).fit(readings[["x"]][:10_000])
    >>> model.get_feature_names_out()
    array(['z'], dtype=object)
    >>> model.mismatch_ < 0.1
    True
    """

    _short_runs_remedy = "Or fit with a shorter `window`."

    def __init__(
        self,
        target: Any,
        *,
        rate: float | str = "auto",
        window: int | str = "auto",
        layout: str = "series",
        group: Hashable | Sequence[Hashable] = None,
        time: Hashable = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.target = target
        self.rate = rate
        self.window = window
        self.layout = layout
        self.group = group
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @fitting
    @single_threaded_blas()
    def fit(self, X: Any, y: Any = None, *, anchors: Any = None) -> Self:
        """Find the map from the sensor that recorded `X` to the target's.

        Parameters
        ----------
        X : array-like or data frame
            A recording of the first sensor. NaN is a missing reading.
        y : ignored
            One that looks like anchors, with blanks or fewer rows, is refused.
        anchors : array-like of shape (n_rows,) or (n_rows, n_target_channels), optional
            The target sensor's readings at the rows of `X` where they are known, and NaN elsewhere. A few
            dozen calibrate the shift, gain, offset and waveform, and all give a regression. A frame may hold
            those rows alone. Each then goes to the row of `X` that has its index label, or to the nearest
            within half a step, by the times in its index or by its `time` and `group` columns.

        Returns
        -------
        self
        """
        recording, other = self._read(X, reset=True), self._read_target()
        known = self._read_anchors(anchors, X, y, recording)
        settings = self._settings(anchored=known is not None)
        source = Sensor.of(recording, "X", settings.window)
        target = Sensor.of(other, "target", settings.window)

        rate = None if self.rate == "auto" else float(self.rate)
        step_ratio = rate or _step_ratio(recording.step, other.step)
        problem = Problem.of(source, target, rate, step_ratio, settings)
        if known is not None:
            refuse_codes(known, target.as_recorded.scaler)
        solution = solve(problem)
        self._scaler, self._scorer = problem.source.input_scaler(), solution.scorer
        self._uncalibrated = self._map = solution.maps[0]
        self._map_scaler, self.anchor_score_, wrong = self._scaler, np.nan, np.empty(0, np.intp)
        if known is not None:
            self._map, self.anchor_score_, wrong = calibrate(solution, known)
            self._map_scaler = self._scaler.without_clipping()
        self.wrong_anchors_ = np.flatnonzero(np.isin(recording.places, wrong))

        self.rate_, self.cycle_, self.solver_ = problem.rate, problem.cycle, solution.solver
        self.window_, self.mismatch_ = int(self._map.lags[-1]) + 1, max(0.0, solution.misfit)
        self._warn_if_poor()
        return self

    @causal
    def transform(self, X: Any) -> Floats:
        """Return the target sensor's readings at each row of `X`, from that row and earlier ones.

        Readings that a window lacks, at the start of a run or as NaN, come from the nearest training window.
        A row without any reading of its own gives NaN.
        """
        check_is_fitted(self)
        recording = self._read(X)
        self._refuse_made_up_lags(recording)
        scaled = recording.with_values(self._map_scaler(recording.values))
        return self._map.apply(scaled, scaled.places, thread_count(self.n_jobs))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the misfit of the translation of `X`, measured like `mismatch_`.

        It can be a little above 0, as the translation lacks the target's noise. The windows that it is
        measured on do not depend on `window`, so a search can compare those. Each counts by the
        `sample_weight` of its last row.
        """
        check_is_fitted(self)
        recording = self._read(X)
        values = self._scaler(bridge_dropouts(recording.values, recording.age))
        signal, rows = recording.with_values(values).cut_at_missing(), np.sort(recording.places)
        if sample_weight is not None:
            weights = recording.at_places(check_weights(sample_weight, len(rows)))[rows]
            rows = np.sort(np.random.default_rng(0).choice(rows, len(rows), p=weights / weights.sum()))
        return -self._scorer.misfit(self._uncalibrated, signal, rows, thread_count(self.n_jobs))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the target's column names, or ``delaytransport0, delaytransport1, ...`` if it has none."""
        numbered = super().get_feature_names_out(input_features)
        return numbered if self._names is None else np.array(self._names, dtype=object)

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        return replace(super()._sampling(arguments), sparse="anchors")

    @property
    def _longest_lag(self) -> int:
        return self.window_ - 1

    def _settings(self, anchored: bool) -> Settings:
        check_number(self.rate, "rate", above=0, auto=True)
        check_number(self.window, "window", integer=True, at_least=1, auto=True)
        window = None if self.window == "auto" else int(self.window)
        rng, n_threads = check_generator(self.random_state), thread_count(self.n_jobs)
        return Settings(window, self.layout == "histories", anchored, rng, n_threads, self.verbose)

    def _read_target(self) -> Recording:
        if self.target is None or np.isscalar(self.target) or hasattr(self.target, "rvs"):
            raise ValueError(f"target must be a recording of the second sensor; got {self.target!r}.")
        target = self._read_other(self.target, "target")
        names, self._n_features_out = target.names, target.values.shape[1]
        self._names = names if names and all(isinstance(name, str) and name for name in names) else None
        return target

    def _read_anchors(self, anchors: Any, X: Any, y: Any, recording: Recording) -> Floats | None:
        """Return the anchors at each place of the recording, if there are any."""
        if anchors is None:
            blanks = None if y is None or issparse(y) else pd.isna(np.atleast_1d(np.asarray(y)))
            if blanks is not None and (len(blanks) != len(recording.places) or blanks.any()):
                raise ValueError(
                    "y lacks values for some rows of X, as anchors do, but it is ignored. Use fit(X, anchors="
                    "...). If y is for a later pipeline step, pass anchors too: all NaN if there are none."
                )
            return None
        known = read_anchors(anchors, X, recording, self.group, self.time, self._names)
        if known is None:
            return None
        if known.shape[1] != self._n_features_out:
            raise ValueError(
                f"anchors has {known.shape[1]} columns, but target has {self._n_features_out} channels. "
                "Pass one column for each, with NaN for the readings that are not known."
            )
        known = np.where(np.isnan(recording.values).all(axis=1, keepdims=True), np.nan, known)
        if np.isnan(known).all():
            raise ValueError("X has no reading at any row that has an anchor. Pass anchors at other rows.")
        return known

    def _warn_if_poor(self) -> None:
        if self.anchor_score_ < LOW_ANCHOR_SCORE:
            warn_user(
                "The translation misses anchors that were held out: anchor_score_ is "
                f"{self.anchor_score_:.2f}, so do not trust it. Check that the anchors are at the right "
                "rows, or pass more of them. X may also not tell apart states that the target does."
            )
        elif np.isnan(self.anchor_score_) and self.mismatch_ > LARGE_MISMATCH:
            warn_user(
                f"The translation does not move like the target: mismatch_ is {self.mismatch_:.2f} of its "
                "variance, so do not trust it. The recordings may come from different systems or regimes, X "
                "may not tell apart states that the target does, or `window` may be too short. If their "
                "sampling steps differ, state `rate`."
            )


def _step_ratio(source: Any, target: Any) -> float:
    """Return the target's sampling step in steps of the source, or 1 unless both have times."""
    if source is None or target is None:
        return 1.0
    if isinstance(source, pd.Timedelta) != isinstance(target, pd.Timedelta):
        raise ValueError(
            f"The sampling step is {source} in X and {target} in target, which cannot be compared. Give both "
            "the same kind of times, or state `rate`."
        )
    return float(target / source) if abs(target / source - 1) > SAME_STEP else 1.0
