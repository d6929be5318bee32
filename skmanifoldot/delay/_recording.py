"""Readings in order of time, cut into runs: stretches of consecutive steps, which lags never leave."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.delay._clock import GapRule


@dataclass(frozen=True)
class Recording:
    """A series, a long frame or histories. A *place* is a position in `values`, and a *row* one in `X`."""

    values: Floats
    """Shape (places, channels), sorted by group and time."""
    age: Integers
    """How many places of the same run come before each."""
    places: Integers
    """The place of each row. That of a history is its last step."""
    group_starts: Integers
    """The first place of each group."""
    rule: GapRule | None = None
    """What counted as a gap, if the rows have times."""
    intervals: Floats | None = None
    """The time from each place to the next, in usual steps, where those are known. NaN between groups."""
    names: list[Any] | None = None
    """The names of the channels, if they have any."""

    @classmethod
    def of_runs(cls, values: Floats, lengths: Integers | list[int]) -> Self:
        """Cut `values` into consecutive runs of these positive `lengths`, each a group of its own."""
        places, starts = np.arange(len(values)), np.cumsum(lengths) - lengths
        return cls(values, places - np.repeat(starts, lengths), places, starts)

    @property
    def step(self) -> float | pd.Timedelta | None:
        """The usual time from one reading to the next, if the rows have times."""
        return self.rule.step if self.rule else None

    @property
    def lengths(self) -> Integers:
        """The length of each run."""
        return np.diff(np.flatnonzero(self.age <= 0), append=len(self.age))

    @cached_property
    def ahead(self) -> Integers:
        """How many places of the same run come after each."""
        return run_bounds(self.age)[1] - np.arange(len(self.age)) - 1

    @property
    def absent(self) -> Mask:
        """Which places of a series stand for a row that is absent."""
        return np.bincount(self.places, minlength=len(self.age)) == 0

    def with_values(self, values: Floats) -> Self:
        """Return the same runs with other values."""
        return replace(self, values=values)

    def at_places(self, rows: Floats) -> Floats:
        """Put a value, or several, for each row at the row's place, and NaN at any other places."""
        values = np.full((len(self.age), *rows.shape[1:]), np.nan)
        values[self.places] = rows
        return values

    def cut_at_missing(self) -> Self:
        """Cut the runs wherever a reading is NaN. Such a place is a run of its own, with the age -1."""
        missing = np.isnan(self.values).any(axis=1)
        age = ages((self.age <= 0) | missing | np.roll(missing, 1))
        return replace(self, age=np.where(missing, -1, age))

    def with_absent_rows(self) -> Self:
        """Close gaps with places of NaN, so that an absent row is a missing reading like any other.

        The shortest gaps are closed first, as long as no more than half of the places are empty.
        """
        if self.intervals is None:
            return self
        after = np.flatnonzero((self.age[1:] == 0) & ~np.isnan(self.intervals)) + 1
        absent = np.rint(self.intervals[after - 1]) - 1
        ascending = np.sort(absent)
        closed = absent < ascending[ascending.cumsum() > len(self.age)].min(initial=np.inf)
        if not closed.any():
            return self
        added = np.zeros(len(self.age), dtype=np.intp)
        added[after[closed]] = absent[closed]
        moved = np.arange(len(added)) + added.cumsum()
        values = np.full((moved[-1] + 1, self.values.shape[1]), np.nan)
        is_first = np.zeros(len(values), dtype=bool)
        values[moved], is_first[moved] = self.values, self.age == 0
        is_first[moved[after[closed]]] = False
        places, group_starts = moved[self.places], moved[self.group_starts]
        return type(self)(values, ages(is_first), places, group_starts, self.rule, None, self.names)

    def typical_length(self) -> int:
        """Return the median, over the readings, of the length of their run."""
        lengths = (self.age + self.ahead + 1)[self.age >= 0]
        return int(np.quantile(lengths, 0.5, method="lower")) if len(lengths) else 0

    def has_room(self, places: Integers, before: int, after: int) -> Mask:
        """Tell which places have that many others before and after them in their run."""
        return (self.age[places] >= before) & (self.ahead[places] >= after)

    def windows(self, ends: Integers, lags: Integers) -> Floats:
        """Gather the values `lags` before each of `ends`, with shape (ends, lags, channels)."""
        return self.values.take(ends[:, None] - lags, axis=0)

    def partial_windows(self, ends: Integers, lags: Integers) -> Floats:
        """Gather windows that may reach past the start of their run, with NaN at those lags."""
        windows = self.values.take(ends[:, None] - lags, axis=0, mode="clip")
        early = np.flatnonzero(self.age[ends] < lags[-1])
        windows[early] = np.where((self.age[ends[early], None] < lags)[..., None], np.nan, windows[early])
        return windows

    def complete_ends(self, lags: Integers) -> Integers:
        """Return the places whose window stays within their run and holds no NaN."""
        ends = np.flatnonzero(self.age >= lags.max())
        if not np.isnan(self.values.min()):
            return ends
        return ends[~np.isnan(self.values.sum(axis=1))[ends[:, None] - lags].any(axis=1)]

    def clock(self) -> Integers:
        """Return a time for each place, with a jump between runs that exceeds any Theiler window."""
        return np.arange(len(self.age)) + len(self.age) * np.cumsum(self.age == 0)


def ages(is_first: Mask) -> Integers:
    """Count the earlier places in the same run, given where the runs start."""
    places = np.arange(len(is_first))
    return places - np.maximum.accumulate(np.where(is_first, places, 0))


def run_bounds(age: Integers) -> tuple[Integers, Integers]:
    """Return where the run of each place starts and stops."""
    starts = np.flatnonzero(age <= 0)
    lengths = np.diff(starts, append=len(age))
    return np.repeat(starts, lengths), np.repeat(starts + lengths, lengths)
