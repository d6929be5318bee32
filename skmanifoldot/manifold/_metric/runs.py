"""Which rows follow which: the order of steps, from labels and times."""

from typing import Any

import numpy as np
import pandas as pd

from skmanifoldot._geometry.bulk import subsample
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_length, check_sample
from skmanifoldot.manifold._metric.metadata import check_labels

# An interval within this factor of the usual one is one step. That admits months, and a clock's jitter.
_SAME_STEP = 1.4
# Interleaved runs are looked for at so many rows and columns, up to this many runs.
_PROBES, _COLUMNS, _MOST_RUNS = 64, 8, 5000
# They show as a lag at which the squared steps are below this share of those to the next row.
_MUCH_NEARER = 0.2


def order_steps(X: Floats, trajectories: Any, times: Any) -> tuple[Integers, Integers]:
    """Return an order of the rows by run and time, and along it a label for each stretch without a gap."""
    runs = np.zeros(len(X), np.intp)
    if trajectories is not None:
        runs = check_labels(trajectories, len(X), "trajectories")
    if times is None:
        if trajectories is None:
            _refuse_interleaved_runs(X)
        order = np.argsort(runs, kind="stable")
        return order, runs[order]

    clock = _check_times(times, len(X))
    order = np.lexsort((clock, runs))
    intervals, same_run = np.diff(clock[order]), np.diff(runs[order]) == 0
    if (intervals[same_run] == 0).any():
        raise ValueError(
            "times has the same time for several rows of one run. Label the runs with trajectories, "
            "or drop the repeated rows."
        )
    usual = np.quantile(intervals[same_run], 0.5, method="lower") if same_run.any() else 1
    is_step = same_run & (intervals < _SAME_STEP * usual) & (intervals > usual / _SAME_STEP)
    if is_step.sum() < same_run.sum() / 2:
        raise ValueError(
            "Most intervals in times differ from the usual one, and the noise of a step grows with its "
            "length. Resample the rows to equal intervals."
        )
    return order, np.r_[0, np.cumsum(~is_step)]


def _check_times(times: Any, n_rows: int) -> Floats:
    check_length(times, n_rows, "times")
    index = (
        pd.Index(np.asarray(times).ravel())
        if not isinstance(times, pd.Series | pd.Index)
        else pd.Index(times)
    )
    if index.inferred_type in ("date", "datetime"):
        index = pd.to_datetime(index, utc=True)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        times = (index - index.min()) / pd.Timedelta(1, "s")
    elif index.inferred_type in ("string", "categorical"):
        raise ValueError("times holds text or categories. Pass numbers, or convert them with pd.to_datetime.")
    return check_sample(times, "times").reshape(n_rows)


def _refuse_interleaved_runs(X: Floats) -> None:
    """Refuse rows that jump about from one to the next, yet return at a fixed lag."""
    n_lags = min(_MOST_RUNS, len(X) // 3)
    if len(X) - n_lags < _PROBES:
        return
    X = X[:, subsample(X.shape[1], _COLUMNS)]
    squares = [
        ((X[row + 1 : row + 1 + n_lags] - X[row]) ** 2).sum(1) for row in subsample(len(X) - n_lags, _PROBES)
    ]
    steps = np.median(squares, axis=0)
    is_near = steps < _MUCH_NEARER * steps[0]
    # A cycle returns too, but its first steps lead steadily away.
    if is_near.any() and steps[1] < 1.7 * steps[0]:
        raise ValueError(
            f"Each row is far from the next, but near the one {is_near.argmax() + 1} rows on, as if several "
            "runs were interleaved. Pass their labels to fit as trajectories. If this is one run after all, "
            "give all rows the same label."
        )
