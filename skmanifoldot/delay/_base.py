"""What the estimators of series share: how they read `X`, and how much of its past they may make up."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from skmanifoldot._fitting import N_STRETCHES, Sampling, Stretches
from skmanifoldot._groups import key_names
from skmanifoldot._typing import Mask
from skmanifoldot._validation import check_option, check_rows
from skmanifoldot.delay._clock import GapRule
from skmanifoldot.delay._frames import read_histories, read_series
from skmanifoldot.delay._recording import Recording

# At most one row in this many may have lags that are taken from other windows.
ROWS_PER_INCOMPLETE = 3
# A short series may have this many gaps by chance, whatever fraction of it they spoil.
FEW_GAPS = 3


class SeriesTransformer(TransformerMixin, BaseEstimator):
    """A transformer whose result at a row depends on that row and on the `_longest_lag` steps before it."""

    group: Hashable | Sequence[Hashable]
    time: Hashable
    n_channels_: int
    _gap_rule: GapRule | None
    # For the subclasses that lack these parameters.
    layout: str = "series"
    max_gap: Any = "auto"
    # What a user of this estimator can do about runs that are too short, besides passing longer ones.
    _short_runs_remedy = ""

    @property
    def _longest_lag(self) -> int:
        raise NotImplementedError

    @property
    def _closes_gaps(self) -> bool:
        """Whether a gap of a few steps is read as so many missing readings, and does not end the run."""
        return True

    @property
    def _reach(self) -> int:
        """The earlier rows of `X` that a row needs."""
        return 0 if self.layout == "histories" else self._longest_lag

    def _read(self, X: Any, *, reset: bool = False) -> Recording:
        """Read `X`. With `reset`, learn its columns and its usual step; otherwise hold it to them."""
        check_option(self.layout, "layout", ["series", "histories"])
        keys = key_names(self.group, self.time)
        if self.layout == "histories" and keys:
            raise ValueError(
                "group and time describe a long frame, which needs layout='series'. "
                "To cut it into histories, pass them to to_histories instead."
            )
        X, stretches = (X.rows, X.labels) if isinstance(X, Stretches) else (X, None)
        if keys:
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            rows = check_rows(self, X, reset=reset, allow_nd=True, ensure_all_finite="allow-nan")
            # A pandas frame may have its times in its index.
            X = X if isinstance(X, pd.DataFrame) else rows

        if self.layout == "histories":
            recording = read_histories(rows, "X")
        elif stretches is not None:
            recording = Recording.of_runs(rows, np.unique(stretches, return_counts=True)[1])
        else:
            max_gap = self.max_gap if reset else self._gap_rule or "auto"
            # Lags that are NaN mislead nobody, so then no row is refused for the rest of its batch.
            recording = read_series(X, "X", self.group, self.time, max_gap, strict=reset or self._closes_gaps)
        n_channels = recording.values.shape[1]
        if reset:
            self._gap_rule, self.n_channels_ = recording.rule, n_channels
        elif n_channels != self.n_channels_:
            raise ValueError(f"X has {n_channels} channels, but there were {self.n_channels_} in fit.")
        return recording.with_absent_rows() if self._closes_gaps else recording

    def _read_other(self, series: Any, name: str) -> Recording:
        """Read another recording in the layout of `X`. It has its own channels and its own step."""
        if self.layout == "histories":
            return read_histories(series, name)
        return read_series(series, name, self.group, self.time).with_absent_rows()

    def _read_raw(self, X: Any) -> Recording:
        """Read the input of a pipeline that holds this step, by the step's groups, times and gaps."""
        return read_series(X, "X", self.group, self.time, self._gap_rule or "auto", strict=False)

    def _refuse_made_up_lags(self, recording: Recording, *, training: bool = False) -> None:
        """Refuse `X`, or one of its series, if over a third of the rows lack part of their past.

        A new batch has no past before its first rows, so those do not count where a whole window follows.
        """
        reach, starts = self._reach, recording.group_starts
        sizes = np.diff(starts, append=len(recording.age))
        lacking = np.add.reduceat(self._lacks_past(recording), starts, dtype=np.intp)
        has_window = lacking < sizes
        counted = lacking if training else lacking - reach * has_window
        by_chance = FEW_GAPS * reach if has_window.all() and not training else 0
        spoiled = np.flatnonzero(lacking - (1 + FEW_GAPS) * reach > sizes / ROWS_PER_INCOMPLETE)
        if counted.sum() - by_chance > sizes.sum() / ROWS_PER_INCOMPLETE:
            rows = f"{lacking.sum()} of the {sizes.sum()} samples of X"
        elif len(spoiled):
            rows = f"{lacking[spoiled[0]]} of the {sizes[spoiled[0]]} samples of one series in X"
        else:
            return
        needed = ROWS_PER_INCOMPLETE * reach if training else reach + 1
        raise ValueError(
            f"{rows} lack part of their past, which is over a third. Pass runs of at least {needed} "
            f"consecutive readings, at the usual step and without a gap. {self._short_runs_remedy}".strip()
        )

    def _lacks_past(self, recording: Recording) -> Mask:
        return recording.age < self._reach

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        return Sampling(n_stretches=None if self.layout == "histories" else N_STRETCHES)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = self.layout == "histories"
        return tags
