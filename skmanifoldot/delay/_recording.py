"""Series, long frames and histories, all read as runs of readings in order of time."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import validate_data

from skmanifoldot._fitting import Stretches
from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_option, check_rows, check_sample
from skmanifoldot.delay._clock import GapRule, stated_rule
from skmanifoldot.delay._frames import LongFrame, key_names, split_frame
from skmanifoldot.delay._runs import Runs, find_runs


class Recording(NamedTuple):
    """Readings of shape (steps, channels), sorted by group and time, and their runs."""

    readings: Floats
    runs: Runs


def read_input(estimator: Any, X: Any, max_gap: Any, n_channels: int | None) -> Recording:
    """Read the `X` of an estimator that has `group`, `time` and perhaps `layout`.

    In `fit`, `n_channels` is None, and the columns are recorded. Later they are compared, and `max_gap` is
    the rule that `fit` found.
    """
    reset, keys = n_channels is None, key_names(estimator.group, estimator.time)
    layout = getattr(estimator, "layout", "series")
    check_option(layout, "layout", ["series", "histories"])
    if layout == "histories":
        if keys:
            raise ValueError(
                "group and time describe a long frame, which needs layout='series'. "
                "To cut it into histories, pass them to to_histories instead."
            )
        rows = check_rows(estimator, X, reset=reset, allow_nd=True, ensure_all_finite="allow-nan")
        recording = _of_histories(rows, "X")
        if not reset and recording.readings.shape[1] != n_channels:
            raise ValueError(
                f"X has {recording.readings.shape[1]} channels, but there were {n_channels} in fit."
            )
        return recording
    X, stretches = (X.rows, X.labels) if isinstance(X, Stretches) else (X, None)
    _refuse_three_axes(X, "X")
    frame = split_frame(X, estimator.group, estimator.time)
    frame = frame if stretches is None else LongFrame(X, stretches)
    if keys:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        readings = check_sample(frame.readings, "X", ensure_all_finite="allow-nan")
    else:
        readings = check_rows(estimator, X, reset=reset, ensure_all_finite="allow-nan")
    return _in_order(readings, frame, stated_rule(max_gap, frame.times) if reset else max_gap)


def read_series(
    series: Any, name: str, group: Any, time: Any, max_gap: Any = "auto"
) -> tuple[Recording, list[Any] | None]:
    """Read a series that is not an estimator's `X`. Return it, and its channels' names if it has any."""
    _refuse_three_axes(series, name)
    if nw.dependencies.is_into_series(series):
        series = nw.from_native(series, series_only=True).to_frame().to_native()
    frame = split_frame(series, group, time, name)
    readings = check_sample(frame.readings, name, ensure_all_finite="allow-nan")
    table = nw.from_native(frame.readings, eager_only=True, pass_through=True)
    names = table.columns if isinstance(table, nw.DataFrame) else None
    return _in_order(readings, frame, stated_rule(max_gap, frame.times)), names


def read_histories(histories: Any, name: str) -> Recording:
    """Read histories that are not an estimator's `X`."""
    return _of_histories(check_sample(histories, name, allow_nd=True, ensure_all_finite="allow-nan"), name)


def _of_histories(rows: Floats, name: str) -> Recording:
    if rows.ndim > 3 or not rows.size:
        raise ValueError(
            f"Histories have shape (rows, steps) or (rows, steps, channels); {name} has {rows.shape}."
        )
    return Recording(rows.reshape(-1, np.atleast_3d(rows).shape[2]), Runs.of_equal_length(*rows.shape[:2]))


def _in_order(readings: Floats, frame: LongFrame, rule: GapRule | None) -> Recording:
    runs = find_runs(len(readings), frame.groups, frame.times, rule)
    return Recording(readings.take(runs.order, axis=0), runs)


def _refuse_three_axes(series: Any, name: str) -> None:
    if len(getattr(series, "shape", ())) == 3:
        raise ValueError(
            f"{name} has shape {series.shape}, but a series has two axes. Use layout='histories'."
        )
