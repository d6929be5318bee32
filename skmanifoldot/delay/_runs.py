"""Runs: stretches of consecutive readings, which lags never leave."""

from dataclasses import dataclass

import numpy as np

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.delay._clock import GapRule, Times, learn_rule


@dataclass(frozen=True)
class Runs:
    """The rows of a table, sorted by group and time and cut into runs."""

    order: Integers
    """The row of the table at each sorted place."""
    age: Integers
    """How many readings of the same run come before each sorted place."""
    rule: GapRule | None = None
    """What counted as a gap, if the rows have times."""

    @classmethod
    def of_equal_length(cls, n_runs: int, length: int) -> "Runs":
        return cls(np.arange(n_runs * length), np.tile(np.arange(length), n_runs))

    def unsort(self, values: Floats) -> Floats:
        """Put one value, or row of values, for each sorted place back in the table's order."""
        place = np.empty_like(self.order)
        place[self.order] = np.arange(len(place))
        return values.take(place, axis=0)

    def clock(self) -> Integers:
        """Count the sorted places, jumping so far at each new run that two runs are never close in time."""
        return np.arange(len(self.age)) + len(self.age) * np.cumsum(self.age == 0)


def find_runs(n_rows: int, groups: Integers | None, times: Times | None, rule: GapRule | None) -> Runs:
    """Sort the rows, and cut them at each new group and each gap. Without a `rule`, learn one."""
    places = np.arange(n_rows)
    order = places if times is None else times.argsort()
    continues = np.ones(n_rows - 1, dtype=bool)
    if groups is not None:
        # Group and place packed in one integer: a plain sort of those is stable, and far faster than lexsort.
        bits = n_rows.bit_length()
        packed = np.sort(groups.take(order).astype(np.int64, copy=False) << bits | places)
        order = order.take(packed & (1 << bits) - 1)
        continues = np.diff(packed >> bits) == 0
    if times is not None:
        times = times.take(order)
        _refuse_repeats(times, continues, order)
        rule = rule or learn_rule(times, continues)
        continues &= ~rule.gaps(times)
    run_start = np.maximum.accumulate(np.where(np.r_[False, continues], 0, places))
    return Runs(order, places - run_start, None if times is None else rule)


def run_bounds(age: Integers) -> tuple[Integers, Integers]:
    """Return where the run of each sorted place starts and stops."""
    starts = np.flatnonzero(age == 0)
    lengths = np.diff(starts, append=len(age))
    return np.repeat(starts, lengths), np.repeat(starts + lengths, lengths)


def windows_at(series: Floats, ends: Integers, lags: Integers) -> Floats:
    """Gather the readings `lags` before each of `ends`, with shape (ends, lags, channels)."""
    return series.take(ends[:, None] - lags, axis=0)


def all_windows(series: Floats, age: Integers, lags: Integers) -> Floats:
    """Return the window of every sorted place, with NaN for lags that reach past the start of its run."""
    windows = np.empty((len(series), len(lags), series.shape[1]))
    for column, lag in enumerate(lags):
        windows[lag:, column] = series[: max(len(series) - lag, 0)]
        windows[np.flatnonzero(age < lag), column] = np.nan
    return windows


def complete_ends(series: Floats, age: Integers, lags: Integers) -> Integers:
    """Return the sorted places whose window stays within their run and holds no NaN."""
    ends = np.flatnonzero(age >= lags.max())
    missing = np.isnan(series.sum(axis=1))
    return ends[~missing[ends[:, None] - lags].any(axis=1)] if missing.any() else ends


def thin(places: Integers, at_most: int) -> Integers:
    """Keep a repeatable random subset, in order. Even spacing could lock on to a period of the series."""
    if len(places) <= at_most:
        return places
    return np.sort(np.random.default_rng(0).choice(places, at_most, replace=False))


def _refuse_repeats(times: Times, within_group: Mask, order: Integers) -> None:
    repeats = np.flatnonzero(within_group & (times.instants[1:] == times.instants[:-1]))
    if len(repeats):
        first, second = sorted(order[repeats[0] : repeats[0] + 2])
        raise ValueError(
            f"X has duplicate times: the rows at positions {first} and {second} are both at "
            f"{times.local[repeats[0]]}. Name the columns that tell series apart in `group`, or drop the "
            "duplicates. Local times need their time zone where the clocks go back."
        )
