"""Times of any kind, the steps between them, and which steps are gaps."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_number

# Halfway between a usual step and a step with one reading missing.
GAP_IN_STEPS = 1.5
# Months, and rounded times such as 0.02, 0.05, 0.07, stay within this factor of the median step.
STEP_SPREAD = 1.75
# Daily data has 2/7 of its rows on weekends. Business-day data may have a rare extra session.
WEEKEND_SHARE = 0.03
# Holidays close most markets for at most this many consecutive weekdays, as from 24 to 26 December.
LONGEST_HOLIDAY = 3
# Data skips holidays if it lacks over this fraction of the weekdays from 24 December to 3 January (one day a
# year is enough), and over twice the fraction that it lacks in the rest of the year.
YEAR_END_CLOSED = 0.1
# The allowance for rounding in the times is at most this fraction of max_gap, so a doubled step is always a
# gap.
MAX_ROUNDING = 0.1
SECOND, SECONDS_IN_DAY = pd.Timedelta(seconds=1), 86_400.0
# Whole numbers may be dates of these years, written without separators. Seconds since 1970 look like hours
# of the 1700s and 1800s, so times of day count from a later year.
FIRST_YEAR, FIRST_TIMED_YEAR, LAST_YEAR = 1500, 1900, 2500
# A group has another sampling rate if its mean step is off by this fraction, which is more than February's
# is.
OTHER_RATE = 0.1
# So has a group with `IRREGULAR_SHARE` of its steps far from the usual one. Either counts only if the group
# has `ENOUGH_STEPS` steps, or if such groups hold `OTHER_RATE_SHARE` of all steps.
IRREGULAR_SHARE, ENOUGH_STEPS, OTHER_RATE_SHARE = 0.8, 10, 0.05


@dataclass(frozen=True)
class Times:
    """One time for each row: numbers, datetime64 or timedelta64."""

    instants: NDArray[Any]
    """In UTC, where the times have a zone."""
    local: NDArray[Any]
    """As the clock on the wall showed them."""

    @property
    def are_numbers(self) -> bool:
        return self.instants.dtype.kind not in "mM"

    @property
    def kind(self) -> str:
        """What the times are, in words. Those of different kinds cannot be compared."""
        dates = "dates without a time zone" if self.local is self.instants else "dates with a time zone"
        return {"m": "durations", "M": dates}.get(self.instants.dtype.kind, "numbers")

    def take(self, rows: Integers) -> "Times":
        instants = self.instants.take(rows)
        return Times(instants, instants if self.local is self.instants else self.local.take(rows))

    def unpack_dates(self) -> "Times":
        """Read whole numbers such as 202401, 20240131 or 202401311230 as dates, if every one is a date."""
        if not self.are_numbers:
            return self
        first, last = self.instants.min(), self.instants.max()
        n_fields, odd = divmod(len(str(int(first))) - 4, 2)
        years = first // 100**n_fields, last // 100**n_fields
        is_recent = years[0] >= (FIRST_YEAR if n_fields < 3 else FIRST_TIMED_YEAR) and years[1] <= LAST_YEAR
        if odd or not 1 <= n_fields <= 5 or not is_recent or (self.instants % 1).any():
            return self
        packed = self.instants.astype(np.int64)
        packed = (100 * packed + 1 if n_fields == 1 else packed) * 100 ** (5 - max(n_fields, 2))
        month, day, hour, minute, second = (packed // 100**place % 100 for place in range(4, -1, -1))
        months = (12 * (packed // 100**5 - 1970) + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        exist = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
        dates = days.astype("datetime64[s]") + (3600 * hour + 60 * minute + second)
        return Times(dates, dates) if (exist & (hour < 24) & (minute < 60) & (second < 60)).all() else self

    def argsort(self) -> Integers:
        # NumPy sorts integers with vector instructions, and dates without.
        return np.argsort(self.instants if self.are_numbers else self.instants.view(np.int64))


@dataclass(frozen=True)
class GapRule:
    """A step longer than `max_gap` is a gap. Weekends take no time in `business_days`."""

    max_gap: float | pd.Timedelta
    business_days: bool = False
    step: float | pd.Timedelta | None = None
    """The usual step, if the rule was learned from it."""

    def measure(self, times: Times) -> tuple[Mask, Floats | None]:
        """Mark the steps between sorted `times` that are gaps, and give each in usual steps if known."""
        if self.max_gap == np.inf:
            return np.zeros(len(times.instants) - 1, dtype=bool), None
        if isinstance(self.max_gap, pd.Timedelta):
            times = times.unpack_dates()
        if isinstance(self.max_gap, pd.Timedelta) == times.are_numbers:
            kind = "numbers" if times.are_numbers else "dates or durations"
            raise ValueError(
                f"The times are {kind}, but max_gap is {self.max_gap!r}. Use a number for numeric times, "
                "a duration such as '90min' for the others, and the same kind of times as in fit."
            )
        if not isinstance(self.max_gap, pd.Timedelta):
            # In floating point, 0.4 - 0.3 is more than 0.1.
            rounding = np.spacing(np.abs(times.instants).max()) if times.instants.dtype.kind == "f" else 0
            limit = self.max_gap + min(float(rounding), MAX_ROUNDING * self.max_gap)
            steps = _steps(times.instants)
            return steps > limit, None if self.step is None else steps / self.step
        limit = self.max_gap / SECOND
        # A day with a clock change is still one day, while an hour is always 3600 seconds.
        steps = _steps(times.local if limit >= SECONDS_IN_DAY else times.instants)
        if self.business_days:
            days = times.local.astype("datetime64[D]")
            steps -= SECONDS_IN_DAY * (np.diff(days).astype(int) - np.busday_count(days[:-1], days[1:]))
        return steps > limit, None if self.step is None else steps / (self.step / SECOND)


def stated_rule(max_gap: Any, times: Times | None) -> GapRule | None:
    """Return the rule that the parameter `max_gap` states, or None if it is left to the data."""
    if isinstance(max_gap, GapRule):
        return max_gap
    if isinstance(max_gap, str) and max_gap == "auto":
        return None
    if max_gap is None or (isinstance(max_gap, float) and max_gap == np.inf):
        return GapRule(np.inf)
    rule = GapRule(_check_gap(max_gap))
    if times is None:
        raise ValueError("max_gap is set, but X has no times. Name their column or index level in `time`.")
    return rule


def learn_rule(times: Times, within_group: Mask) -> GapRule:
    """Set the longest step from the usual one, among the steps of sorted `times` that stay in a group."""
    times = times.unpack_dates()
    steps = _steps(times.instants)[within_group]
    if not len(steps):
        return GapRule(np.inf)
    median = np.quantile(steps, 0.5, method="lower")
    usual = float(steps[(steps > median / STEP_SPREAD) & (steps < median * STEP_SPREAD)].mean())
    if times.are_numbers:
        return GapRule(GAP_IN_STEPS * usual, step=usual)
    daily = times.local.dtype.kind == "M" and round(usual / SECONDS_IN_DAY, 1) == 1
    business_days, n_steps = False, GAP_IN_STEPS
    if daily:
        days = times.local.astype("datetime64[D]")
        business_days = bool(np.is_busday(days).mean() > 1 - WEEKEND_SHARE)
        if business_days and _skips_holidays(days):
            n_steps += LONGEST_HOLIDAY
    return GapRule(pd.Timedelta(seconds=n_steps * usual), business_days, pd.Timedelta(seconds=usual))


def sort_rows(n_rows: int, groups: Integers | None, times: Times | None) -> tuple[Integers, Mask]:
    """Return the order of the rows by group and time, and which steps along it stay within a group."""
    places = np.arange(n_rows)
    order = places if times is None else times.argsort()
    if groups is None:
        return order, np.ones(n_rows - 1, dtype=bool)
    # Group and place packed in one integer: a plain sort of those is stable, and far faster than lexsort.
    bits = n_rows.bit_length()
    packed = np.sort(groups.take(order).astype(np.int64, copy=False) << bits | places)
    return order.take(packed & (1 << bits) - 1), np.diff(packed >> bits) == 0


def refuse_repeats(times: Times, within_group: Mask, order: Integers, remedy: str) -> None:
    """Refuse sorted `times` at which a group has two rows. The `remedy` says how to tell the groups apart."""
    repeats = np.flatnonzero(within_group & (times.instants[1:] == times.instants[:-1]))
    if len(repeats):
        first, second = sorted(order[repeats[0] : repeats[0] + 2])
        raise ValueError(
            f"X has duplicate times: the rows at positions {first} and {second} have the same time, "
            f"{times.local[repeats[0]]}. {remedy}, or drop the duplicates. Local times need their time zone "
            "where the clocks go back."
        )


def groups_at_other_rates(
    steps: Floats | None, gaps: Mask, within_group: Mask, group_starts: Integers, strict: bool
) -> Mask:
    """Mark the groups whose `steps`, which are in units of the usual one, are off by more than chance.

    Unless `strict`, gaps do not count, and nor do groups with few steps, however many such there are.
    """
    within_group = within_group if strict else within_group & ~gaps
    if steps is None or not (within_group & (np.abs(steps - 1) > OTHER_RATE)).any():
        return np.zeros(len(group_starts), dtype=bool)

    def total(values: Floats | Mask) -> Floats:
        return np.add.reduceat(np.r_[np.where(within_group, values, 0.0), 0.0], group_starts)

    is_step = ~gaps & (steps > 1 / STEP_SPREAD) & (steps < STEP_SPREAD)
    n_steps, n_usual = total(within_group), total(is_step)
    mean, square = (total(is_step * (steps - 1) ** power) / n_usual.clip(1) for power in (1, 2))
    three_errors = 3 * np.sqrt((square - mean**2).clip(0) / n_usual.clip(1))
    other = (n_usual < (1 - IRREGULAR_SHARE) * n_steps) | (np.abs(mean) > OTHER_RATE + three_errors)
    other &= n_steps > 1
    are_many = strict and n_steps[other].sum() > OTHER_RATE_SHARE * n_steps.sum()
    return other & ((n_steps >= ENOUGH_STEPS) | are_many)


def _skips_holidays(days: NDArray[np.datetime64]) -> bool:
    """Tell holidays from lost readings by the turn of the year, when nearly every market closes."""
    calendar = np.arange(days.min(), days.max() + 1)
    calendar = calendar[np.is_busday(calendar)]
    closed = ~np.isin(calendar.view(np.int64), days.view(np.int64))
    year_end = (calendar - 3).astype("datetime64[Y]") != (calendar + 8).astype("datetime64[Y]")
    if year_end.all() or not year_end.any():
        return False
    return bool(closed[year_end].mean() > max(YEAR_END_CLOSED, 2 * closed[~year_end].mean()))


def _check_gap(max_gap: Any) -> float | pd.Timedelta:
    if not isinstance(max_gap, str | timedelta | np.timedelta64):
        check_number(max_gap, "max_gap", above=0, auto=True)
        return float(max_gap)
    duration = pd.to_timedelta(max_gap, errors="coerce")
    # pandas would read digits without a unit as nanoseconds.
    if not duration > pd.Timedelta(0) or (isinstance(max_gap, str) and max_gap.isdigit()):
        raise ValueError(
            f"max_gap must be 'auto', None, a positive number or a duration such as '90min'; got {max_gap!r}."
        )
    return duration


def _steps(times: NDArray[Any]) -> Floats:
    """Differences as floats, in seconds for dates. Subtracting first keeps the digits of large integers."""
    if times.dtype.kind in "mM":
        return np.diff(times) / np.timedelta64(1, "s")
    return np.diff(times.astype(np.float64 if times.dtype.kind == "f" else np.int64)).astype(np.float64)
