"""Arrays, histories and long frames of any library, with times as users keep them, read into recordings."""

import re
from collections.abc import Hashable
from dataclasses import replace
from datetime import timezone
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skmanifoldot._groups import key_column, key_names, missing_keys, number_groups
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_sample, unmasked
from skmanifoldot.delay._clock import (
    GapRule,
    Times,
    groups_at_other_rates,
    learn_rule,
    refuse_repeats,
    sort_rows,
    stated_rule,
)
from skmanifoldot.delay._recording import Recording, ages

# What pandas infers for times of any kind.
TIME_TYPES = {"date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64"}
# Text that starts like a date or a time: 2024-01, 2024/1/31, 2024Q1, 1/2/24, 01/2024, 10:30, or the name of a
# month beside a number, as in 31-Jan-24 and Mon, Jan 1.
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
LIKE_A_DATE = re.compile(
    rf"""\s*((mon|tue|wed|thu|fri|sat|sun)[a-z]*[,\s]+)?(
        (1[5-9]|2\d)\d\d([-/](0?[1-9]|1[0-2])\b | \.\d\d?\.\d | -?[QMW]\d | [01]\d[0-3]\d(\b|T))
        | \d\d?([-/.]\d\d?[-/.]\d\d | [-/][12]\d{{3}}\b | :\d\d)
        | (\d{{1,4}}[-/.\s]*)?{MONTH}[-/.,\s]*\d | \d{{4}}[-/\s]{MONTH}\b)""",
    re.IGNORECASE | re.VERBOSE,
)
# The end of an ISO 8601 time that has an offset from UTC.
UTC_OFFSET = r"\s*(Z|[+-]\d\d(:?\d\d)?)\s*$"


def read_series(
    series: Any, name: str, group: Any, time: Hashable, max_gap: Any = "auto", *, strict: bool = True
) -> Recording:
    """Read a series or a long frame. `max_gap` is the parameter, or the rule that a fit learned."""
    if len(getattr(series, "shape", ())) == 3:
        raise ValueError(
            f"{name} has shape {series.shape}, but a series has two axes. Use layout='histories'."
        )
    if nw.dependencies.is_into_series(series):
        series = nw.from_native(series, series_only=True).to_frame().to_native()
    readings, names, groups, times = _split_frame(series, name, group, time)
    values, rule = check_sample(readings, name, ensure_all_finite="allow-nan"), stated_rule(max_gap, times)
    if groups is None and times is None:
        return replace(Recording.of_runs(values, [len(values)]), names=names)
    return replace(_in_order(values, groups, times, rule, strict), names=names)


def read_histories(histories: Any, name: str) -> Recording:
    """Read histories, each as a run."""
    rows = check_sample(histories, name, allow_nd=True, ensure_all_finite="allow-nan")
    if rows.ndim > 3 or not rows.size:
        raise ValueError(
            f"Histories have shape (rows, steps) or (rows, steps, channels); {name} has {rows.shape}."
        )
    n_rows, n_steps, n_channels = np.atleast_3d(rows).shape
    recording = Recording.of_runs(rows.reshape(-1, n_channels), np.full(n_rows, n_steps))
    return replace(recording, places=recording.group_starts + n_steps - 1)


def _in_order(
    values: Floats, groups: Integers | None, times: Times | None, rule: GapRule | None, strict: bool
) -> Recording:
    """Sort the rows, and cut them at each new group and each gap. Without a `rule`, learn one."""
    order, continues = sort_rows(len(values), groups, times)
    places, group_starts = np.empty_like(order), np.flatnonzero(np.r_[True, ~continues])
    places[order] = np.arange(len(order))
    values = values.take(order, axis=0)
    if times is None:
        return Recording(values, ages(np.r_[True, ~continues]), places, group_starts)
    times = times.take(order)
    refuse_repeats(times, continues, order, "Name the columns that tell series apart in `group`")
    rule = rule or learn_rule(times, continues)
    gaps, steps = rule.measure(times)
    if (other := groups_at_other_rates(steps, gaps, continues, group_starts, strict)).any():
        raise ValueError(
            f"The series that holds the row at position {order[group_starts[other][0]]} has another "
            f"sampling rate: its steps are not the usual {rule.step}, so its lags would not mean the "
            "same. Resample it, or give it a model of its own."
        )
    intervals = None if steps is None else np.where(continues, steps, np.nan)
    return Recording(values, ages(np.r_[True, gaps | ~continues]), places, group_starts, rule, intervals)


def _split_frame(
    X: Any, name: str, group: Any, time: Hashable
) -> tuple[Any, list[Any] | None, Integers | None, Times | None]:
    """Return the columns of readings, their names, and each row's group number and time."""
    frame, keys = nw.from_native(X, eager_only=True, pass_through=True), key_names(group, time)
    if not isinstance(frame, nw.DataFrame):
        if keys:
            raise ValueError(
                f"group and time name columns, so {name} must be a data frame; got a {type(X).__name__}. "
                "Collect a lazy frame. After another pipeline step, call set_output(transform='pandas')."
            )
        return X, None, None, None
    groups = number_groups([key_column(frame, key, name) for key in key_names(group)])
    times, readings = frame_times(frame, keys, time, name), frame.drop(keys, strict=False)
    if keys and not readings.columns:
        raise ValueError(f"{name} has no columns besides {keys}. Add at least one column of readings.")
    return readings.to_native(), readings.columns, groups, times


def frame_times(
    frame: nw.DataFrame[Any], groups: list[Any], time: Hashable = None, name: str = "X"
) -> Times | None:
    """Read the column `time`, or else the last index level that holds times and does not name the groups."""
    if time is not None:
        return read_times(key_column(frame, time, name).to_native())
    index = nw.maybe_get_index(frame)
    levels = [] if index is None else [index.get_level_values(level) for level in range(index.nlevels)]
    for level in reversed(levels):
        if level.name not in groups and holds_times(level):
            return read_times(pd.Series(level, name=level.name or "index"))
    return None


def holds_times(index: pd.Index) -> bool:
    """Tell an index of times from one of row labels, which plain numbers and other text are."""
    if isinstance(index, pd.CategoricalIndex):
        index = index.categories
    if isinstance(index, pd.RangeIndex) or not len(index):
        return False
    if index.dtype.kind in "mM" or pd.api.types.infer_dtype(index) in TIME_TYPES:
        return True
    # The middle one, as a file's first and last lines may hold units or totals.
    text = index[len(index) // 2]
    return isinstance(text, str) and bool(LIKE_A_DATE.match(text))


def read_times(values: Any, name: str = "times") -> Times:
    """Read a column or an array with one time for each row."""
    column = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(column, nw.Series) and not isinstance(values, pd.Series):
        name, zone = column.name or name, getattr(column.dtype, "time_zone", None)
        values = pd.Series((column.cast(nw.Float64) if column.dtype == nw.Decimal else column).to_numpy())
        values = values.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else values
    name, times = getattr(values, "name", None) or name, pd.Index(unmasked(values))
    if times.hasnans or (times.dtype.kind == "f" and np.isinf(times.to_numpy()).any()):
        raise missing_keys(name)
    if isinstance(times, pd.CategoricalIndex):
        times = times.astype(times.categories.dtype)
    given, times = times, _as_numbers_or_dates(times, name)
    if isinstance(times, pd.DatetimeIndex) and times.tz:
        return Times(times.tz_convert(None).to_numpy(), _wall_clock(given, times).to_numpy())
    instants = times.to_numpy()
    return Times(instants, instants)


def _wall_clock(given: pd.Index, zoned: pd.DatetimeIndex) -> pd.Index:
    """Return the local times. Text and objects may each have their own offset, which `zoned` has lost."""
    if isinstance(given[0], str):
        return pd.to_datetime(given.str.replace(UTC_OFFSET, "", regex=True), format="ISO8601")
    if given.dtype == object:
        return pd.DatetimeIndex([time.replace(tzinfo=None) for time in given])
    return zoned.tz_localize(None)


def _as_numbers_or_dates(times: pd.Index, name: Any) -> pd.Index:
    kind = pd.api.types.infer_dtype(times)
    if kind == "period":
        return pd.PeriodIndex(times).start_time
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return (
            pd.Index(times.to_numpy(np.int64 if kind == "integer" else np.float64))
            if times.dtype.kind == "O"
            else times
        )
    if kind.startswith("timedelta"):
        return pd.TimedeltaIndex(times)
    try:
        if kind == "string":
            # Only this order of year, month and day cannot be mistaken.
            return pd.to_datetime(
                times, format="ISO8601", utc=pd.to_datetime(times[0], format="ISO8601").tz is not None
            )
        if kind.startswith("date"):
            # Fixed offsets may differ from row to row, on the two sides of a clock change.
            return pd.to_datetime(times, utc=isinstance(getattr(times[0], "tzinfo", None), timezone))
    except ValueError:
        pass
    raise ValueError(
        f"The times in {name!r}, such as {times[len(times) // 2]!r}, are neither numbers nor dates in one "
        "unmistakable form. Convert them with pandas.to_datetime and a format. If an index holds mere "
        "labels, drop it with reset_index(drop=True)."
    )
