"""Delay coordinates, one row out for each row in, and series cut into short histories."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._fitting import fitting
from skmanifoldot._geometry.robust import thin
from skmanifoldot._groups import key_names
from skmanifoldot._lazy import causal, rowwise, with_known_chunks
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_coordinates, check_number, check_option, is_lazy
from skmanifoldot.delay._base import ROWS_PER_INCOMPLETE, SeriesTransformer
from skmanifoldot.delay._completion import nearest_donors
from skmanifoldot.delay._frames import read_series
from skmanifoldot.delay._recording import Recording
from skmanifoldot.delay._selection import choose_lags

# The training windows that are kept, times the root of their width: enough for a close match, and few enough
# to keep the model small and `transform` quick.
DONOR_BUDGET = 32_000


class DelayEmbedder(SeriesTransformer):
    """Give each row its own readings and a few earlier ones, newest first.

    A few consecutive readings tell apart hidden states that a single reading confuses (Takens's theorem).
    No row is dropped or moved, so `y`, weights and folds stay aligned.

    Read more in the :doc:`guide </guide/delays>`.

    Parameters
    ----------
    n_delays : int or "auto", default=2
        Earlier readings of each channel. "auto" adds them until false nearest neighbours stop falling.
    delay : int or "auto", default=1
        Steps between those readings. "auto" takes the first clear minimum of the mutual information.
    layout : {"series", "histories"}, default="series"
        In a series, rows are time steps and columns are channels. In histories, each row is one short
        trajectory, oldest first, and `X` has shape (rows, steps) or (rows, steps, channels).
    group : column name or list of them, optional
        What tells the series of a long frame apart. Index levels may be named too.
    time : column name, optional
        What orders the rows. By default a datetime, timedelta or period index, or else their position.
    max_gap : "auto", number, duration or None, default="auto"
        A longer step in time is a gap, and starts a new run. "auto" is 1.5 times the usual step in
        `fit`, not counting the weekends of business-day data. If such data closes at the turn of the year, as
        markets do, up to three consecutive missing weekdays are holidays, and no gap. None sees no gaps.
    incomplete : {"nearest", "nan"}, default="nearest"
        What stands for the lags before the start of a run. "nearest" takes a reading from before a short gap
        if there is one at that time, and otherwise from the complete training window that best matches the
        lags that the row has. NaN readings stay NaN in either case.

    Attributes
    ----------
    n_delays_ : int
        The number of delays in use.
    delay_ : int
        The delay in use.
    max_gap_ : float, pandas.Timedelta or None
        The longest step within a run. None if the training rows had no times.
    business_days_ : bool
        Whether weekends are left out of the steps.
    mutual_information_ : ndarray or None
        With ``delay="auto"``, the information in nats at the lags 0, 1, 2, ...
    false_neighbors_ : ndarray or None
        With ``n_delays="auto"``, the fraction of false neighbours with 0, 1, 2, ... delays.
    n_channels_ : int
        Readings at each time step.
    n_features_in_ : int
        Columns seen in `fit`, those of `group` and `time` included.
    feature_names_in_ : ndarray of str
        Their names, if they had any.

    See Also
    --------
    to_histories : Cut a series or a long frame into histories.
    DiffusionMap : Coordinates on the manifold of the windows.
    DiffusionRegressor : Predict from the windows and a few labels.

    References
    ----------
    Takens (1981). Detecting strange attractors in turbulence. Lecture Notes in Mathematics 898, 366.

    Fraser and Swinney (1986). Independent coordinates for strange attractors from mutual information.
    Physical Review A 33, 1134.

    Kennel, Brown and Abarbanel (1992). Determining embedding dimension for phase-space reconstruction using a
    geometrical construction. Physical Review A 45, 3403.

    Examples
    --------
    >>> import pandas as pd
    >>> from skmanifoldot import DelayEmbedder
    >>> frame = pd.DataFrame({"run": list("abab"), "t": [1, 0, 0, 1], "y": [2.0, 10.0, 1.0, 20.0]})
    >>> embedder = DelayEmbedder(1, group="run", time="t", incomplete="nan")
    >>> embedder.set_output(transform="pandas").fit_transform(frame)
       y_lag0  y_lag1
    0     2.0     1.0
    1    10.0     NaN
    2     1.0     NaN
    3    20.0    10.0
    """

    _short_runs_remedy = (
        "Or use fewer or shorter delays, raise max_gap if the long steps are no gaps, or cut short runs with "
        "to_histories and use layout='histories'."
    )

    def __init__(
        self,
        n_delays: int | str = 2,
        delay: int | str = 1,
        *,
        layout: str = "series",
        group: Hashable | Sequence[Hashable] = None,
        time: Hashable = None,
        max_gap: Any = "auto",
        incomplete: str = "nearest",
    ) -> None:
        self.n_delays = n_delays
        self.delay = delay
        self.layout = layout
        self.group = group
        self.time = time
        self.max_gap = max_gap
        self.incomplete = incomplete

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the gaps, the lags and the complete windows of `X`, and return the embedder."""
        self._fit(X)
        return self

    @causal
    def transform(self, X: Any) -> Floats:
        """Return the windows of `X`, with shape `(n_rows, (n_delays_ + 1) * n_channels_)`."""
        check_is_fitted(self)
        recording = self._read(X)
        if self._donors is not None:
            self._refuse_made_up_lags(recording)
        return self._embed(recording)

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Return ``fit(X).transform(X)``, sorting the rows once instead of twice."""
        recording = self._fit(X)
        return self.transform(X) if is_lazy(X) else self._embed(recording)

    def inverse_transform(self, X: Any) -> Floats:
        """Return each row's readings, as the mean of all windows that hold them.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features_out)
            Windows, such as denoised ones. For a long frame, add its `group` and `time` columns, or keep its
            index of times. NaN is left out of the means.

        Returns
        -------
        ndarray of shape (n_rows, n_channels)
            In the order of `X`. Histories come back in their own shape, with NaN at the steps between lags.
        """
        check_is_fitted(self)
        if self.layout == "histories":
            steps = self._histories(X)
            return (
                steps if self.n_channels_ == 1 else steps.reshape(-1, self.n_features_in_, self.n_channels_)
            )
        if is_lazy(X):
            return self._readings_backwards(with_known_chunks(X)[::-1])[::-1]
        recording = self._read_windows(X)
        return _mean_readings(recording, self._lags)[recording.places]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names ``a_lag0, b_lag0, a_lag3, b_lag3, ...``. Unnamed channels are ``x0, x1, ...``."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            if names is not None and list(input_features) != list(names):
                raise ValueError(f"input_features is not equal to feature_names_in_, which is {list(names)}.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
            names = input_features
        keys = key_names(self.group, self.time)
        channels = [] if names is None else [name for name in names if name not in keys]
        if self.layout == "histories" or len(channels) != self.n_channels_:
            channels = [f"x{channel}" for channel in range(self.n_channels_)]
        return np.array([f"{name}_lag{lag}" for lag in self._lags for name in channels], dtype=object)

    @property
    def _lags(self) -> Integers:
        return self.delay_ * np.arange(self.n_delays_ + 1)

    @property
    def _longest_lag(self) -> int:
        return self.delay_ * self.n_delays_

    @property
    def _closes_gaps(self) -> bool:
        return self.incomplete == "nearest"

    def _lacks_past(self, recording: Recording) -> Mask:
        lacking = recording.age < self._reach
        if len(recording.places) < len(lacking):
            absent = np.flatnonzero(recording.absent)[:, None]
            lacking[(absent + self._lags)[recording.ahead[absent] >= self._lags]] = True
        return lacking

    @fitting
    def _fit(self, X: Any) -> Recording:
        check_number(self.n_delays, "n_delays", integer=True, at_least=0, auto=True)
        check_number(self.delay, "delay", integer=True, at_least=1, auto=True)
        check_option(self.incomplete, "incomplete", ["nearest", "nan"])
        recording = self._read(X, reset=True)
        self.max_gap_ = recording.rule.max_gap if recording.rule else None
        self.business_days_ = bool(recording.rule and recording.rule.business_days)
        self._needs_times = recording.rule is not None and not _is_one_run(recording)
        self._choose_lags(recording)
        if self.layout == "histories" and self._longest_lag >= self.n_features_in_:
            raise ValueError(
                f"With n_delays={self.n_delays_} and delay={self.delay_}, each history needs "
                f"{self._longest_lag + 1} readings, but X has {self.n_features_in_} feature(s). "
                "Lower n_delays or delay, or pass longer histories."
            )
        self._donors: Floats | None = None
        if self.incomplete == "nearest" and self._reach:
            self._refuse_made_up_lags(recording, training=True)
            self._donors = self._collect_donors(recording)
        return recording

    def _read_windows(self, X: Any) -> Recording:
        recording = read_series(X, "X", self.group, self.time, self._gap_rule or "auto", strict=False)
        if recording.rule is None and self._needs_times:
            raise ValueError(
                "The rows in fit were unsorted or had gaps, so the windows need their times too. Pass a "
                "frame with the index of the readings."
            )
        windows, names = recording.values, list(self.get_feature_names_out())
        if set(recording.names or ()) == set(names):
            windows = windows[:, pd.Index(recording.names).get_indexer(names)]
        windows = check_coordinates(windows, len(names), ensure_all_finite="allow-nan")
        return recording.with_values(windows).with_absent_rows()

    @causal
    def _readings_backwards(self, X: Any) -> Floats:
        """A reading lies in later windows, so the inverse is causal when time runs backwards."""
        return self.inverse_transform(X[::-1])[::-1]

    @rowwise
    def _histories(self, X: Any) -> Floats:
        windows = check_coordinates(X, len(self._lags) * self.n_channels_, ensure_all_finite="allow-nan")
        steps = np.full((len(windows), self.n_features_in_, self.n_channels_), np.nan)
        steps[:, -1 - self._lags] = windows.reshape(len(windows), -1, self.n_channels_)
        return steps.reshape(len(windows), -1)

    def _choose_lags(self, recording: Recording) -> None:
        delay, n_delays = (None if value == "auto" else int(value) for value in (self.delay, self.n_delays))
        longest = 0
        if self.layout == "histories":
            # The window of a history ends at its last reading, so false neighbours are tested on older ones.
            recording, longest = recording.with_values(recording.values[::-1]), self.n_features_in_ - 1
        elif None in (delay, n_delays):
            n_incomplete = len(recording.age) // ROWS_PER_INCOMPLETE
            longest = int(np.partition(recording.age, n_incomplete)[n_incomplete])
        choices = choose_lags(recording, delay, n_delays, longest)
        self.delay_, self.n_delays_, self.mutual_information_, self.false_neighbors_ = choices

    def _collect_donors(self, recording: Recording) -> Floats:
        ends = recording.complete_ends(self._lags)
        if not len(ends):
            raise ValueError(
                "Every window of X holds a NaN, so none can complete the first rows of a run. "
                "Drop channels that are mostly missing, or use incomplete='nan'."
            )
        n_donors = 1 + int(DONOR_BUDGET / np.sqrt(len(self._lags) * self.n_channels_))
        return recording.windows(thin(ends, n_donors), self._lags)

    def _embed(self, recording: Recording) -> Floats:
        places, lags = recording.places, self._lags
        if self.layout == "histories":
            return recording.windows(places, lags).reshape(len(places), -1)
        windows = _all_windows(recording.values, self.delay_, len(lags))
        early = np.flatnonzero(self._lacks_past(recording))
        lacking = recording.age[early, None] < lags
        if len(places) < len(windows):
            lacking |= recording.absent.take(early[:, None] - lags, mode="clip")
        partial = np.where(lacking[..., None], np.nan, windows.take(early, axis=0))
        if self._donors is not None:
            partial = np.where(lacking[..., None], nearest_donors(partial, self._donors), partial)
        windows[early] = partial
        is_in_order = np.array_equal(places, np.arange(len(windows)))
        return (windows if is_in_order else windows.take(places, axis=0)).reshape(len(places), -1)


def _is_one_run(recording: Recording) -> bool:
    return np.array_equal(recording.age[recording.places], np.arange(len(recording.places)))


def _mean_readings(windows: Recording, lags: Integers) -> Floats:
    """Average the copies of each reading. Lags before the start of a run were made up, and do not count."""
    n_places = len(windows.values)
    by_lag = windows.values.reshape(n_places, len(lags), -1).swapaxes(0, 1)
    totals, counts = np.zeros((2, *by_lag.shape[1:]))
    for lag, copies in zip(lags[lags < n_places], by_lag, strict=False):
        copies = np.where(windows.age[lag:, None] >= lag, copies[lag:], np.nan)
        is_known = ~np.isnan(copies)
        np.add(totals[: n_places - lag], copies, out=totals[: n_places - lag], where=is_known)
        counts[: n_places - lag] += is_known
    return totals / np.where(counts > 0, counts, np.nan)


def _all_windows(values: Floats, delay: int, n_lags: int) -> Floats:
    """Return `n_lags` readings, `delay` apart, back from each place. Those before the first are 0."""
    (n_places, n_channels), reach = values.shape, delay * (n_lags - 1)
    padded = np.zeros((reach + n_places, n_channels))
    padded[reach:] = values
    # As one item, the channels of a reading are copied several times faster.
    readings = padded.view(np.dtype((np.void, padded.strides[0]))).ravel()
    windows = sliding_window_view(readings, reach + 1)[:, ::-delay].copy()
    return windows.view(np.float64).reshape(n_places, n_lags, n_channels)


def to_histories(
    X: Any,
    length: int,
    *,
    group: Hashable | Sequence[Hashable] = None,
    time: Hashable = None,
    max_gap: Any = "auto",
    stride: int | None = None,
    return_index: bool = False,
) -> Floats | tuple[Floats, Integers]:
    """Cut a series or a long frame into complete histories, for ``DelayEmbedder(layout="histories")``.

    Each run is cut from its start, and readings left over at its end are dropped. A history crosses
    neither a gap nor a group. NaN readings stay NaN.

    Parameters
    ----------
    X : array-like, series or data frame of shape (n_rows,) or (n_rows, n_columns)
        One row for each time step.
    length : int
        Readings in each history.
    group, time, max_gap
        As in `DelayEmbedder`.
    stride : int, optional
        Steps from one history to the next. The default is `length`, because histories that overlap
        leak across shuffled folds.
    return_index : bool, default=False
        Whether to return `index` too.

    Returns
    -------
    histories : ndarray of shape (n_histories, length) or (n_histories, length, n_channels)
        Oldest reading first, sorted by group and time. One channel gives the first shape.
    index : ndarray of shape (n_histories,)
        The position in `X` of each history's last row: ``y.iloc[index]`` is aligned with the histories.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, section 3.3. arXiv:1907.08260.

    Takens (1981). Detecting strange attractors in turbulence. Lecture Notes in Mathematics 898, 366.

    Examples
    --------
    >>> from skmanifoldot import to_histories
    >>> histories, index = to_histories([10, 11, 12, 13, 14, 15, 16], 3, return_index=True)
    >>> histories
    array([[10., 11., 12.],
           [13., 14., 15.]])
    >>> index
    array([2, 5])
    """
    stride = length if stride is None else stride
    check_number(length, "length", integer=True, at_least=1)
    check_number(stride, "stride", integer=True, at_least=1)
    recording = read_series(X, "X", group, time, max_gap)

    since_first = recording.age - (length - 1)
    ends = np.flatnonzero((since_first >= 0) & (since_first % stride == 0))
    if not len(ends):
        raise ValueError(
            f"No run has {length} consecutive readings; the longest has {recording.age.max() + 1}. "
            "Lower `length`, or raise `max_gap` if gaps cut the runs short."
        )
    histories = recording.windows(ends, np.arange(length)[::-1])
    if histories.shape[2] == 1:
        histories = histories[:, :, 0]
    return (histories, recording.places.argsort()[ends]) if return_index else histories
