"""The distributions of many samples at once, each a sorted segment of one array.

Columns, groups and moving windows are all segments. Every method takes, beside each value or level, the
number of its segment; without those, all belong to the first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._splits import Partition, ranges
from skmanifoldot._typing import Floats, Integers, Mask

# The values that a thread sorts at a time.
_SORTED_AT_ONCE = 2**17
# The fewest columns that are copied together, so that each cache line of the input is read about once.
_COLUMNS_AT_ONCE = 32
# Binary searches that advance together. Their cache misses overlap, and no branch is mispredicted.
_LANES = 32
# Rounded readings tie by chance. An end is an atom if it has this many standard deviations more rows than
# the mean of this many next values, ...
_ATOM_DEVIATIONS, _ATOM_NEIGHBOURS = 5, 20
# ... or this many rows and this fraction of the sample, which a tail does not leave in its last bin.
_ATOM_ROWS, _ATOM_FRACTION = 50, 0.01
# A level this close to that of a row gives the row's value exactly, so that an atom stays an atom.
_ROUNDING = 1e-15
_NONE = np.empty(0)

# `Samples` for a kernel. The number is the most of a tie's mass over which the line slopes.
Arrays = tuple[Floats, Floats, Integers, Integers, float]


@dataclass(frozen=True)
class Samples:
    """Segment `k` is the ascending `values[starts[k]:stops[k]]`. Its distribution is a broken line.

    With `keeps_atoms` the line passes through each row at the middle of its mass, so the quantiles repeat a
    value as often as the sample does. Without, it passes once through each distinct value, and is invertible.
    """

    values: Floats
    cumulative: Floats
    """The weight of each row and of those before it in its segment; empty if all weigh the same."""
    starts: Integers
    stops: Integers
    unit: float = 1.0
    """The weight that stands for one row."""
    are_counts: bool = True
    """Whether the weights are whole numbers. Others do not say how often a value was seen."""
    keeps_atoms: bool = True

    @classmethod
    def of(
        cls, rows: Floats, weights: Floats | None = None, parts: Partition | None = None, n_threads: int = 1
    ) -> "Samples":
        """Sort each part of each column, as the segment `column * parts.count + part`. NaN is left out."""
        weights = _NONE if weights is None or weights.min() == weights.max() else weights
        parts = parts or Partition.whole(len(rows))
        strips = blocks(rows.shape[1], max(_COLUMNS_AT_ONCE, _SORTED_AT_ONCE // max(len(rows), 1)))

        def deal(cursors: Integers, *room: Floats) -> None:
            jobs = [(rows, weights, parts.codes, strip.start, cursors[strip], *room) for strip in strips]
            thread_map(lambda job: _deal(*job), jobs, n_threads)

        sizes = np.zeros((rows.shape[1], parts.count), np.intp)
        deal(sizes, _NONE, _NONE)
        are_counts = bool((weights == weights.round()).all())
        unit = 1.0 if are_counts else float(weights[weights > 0].min())
        samples = cls(*_allocate(sizes.ravel(), len(weights) > 0), unit, are_counts)
        deal(samples.starts.reshape(sizes.shape).copy(), samples.values, samples.cumulative)
        return _sort(samples, n_threads)

    def take(self, segments: Integers) -> "Samples":
        """Return some of the segments, without a copy."""
        return replace(self, starts=self.starts[segments], stops=self.stops[segments])

    def pooled(self, counts: Integers, function: Callable[..., Floats] | None = None) -> "Samples":
        """Join the next `counts[k]` segments into each new one, as `function(values, segments)` if given."""
        owners = np.repeat(np.arange(len(counts)), counts)
        sizes = np.bincount(owners, self.sizes, len(counts)).astype(np.intp)
        new = Samples(*_allocate(sizes, len(self.cumulative) > 0), self.unit, self.are_counts)
        _copy(self._arrays, owners, new.starts.copy(), new.values, new.cumulative)
        if function is not None:
            rows = ranges(new.starts, new.stops)
            new.values[rows] = function(new.values[rows], np.repeat(np.arange(len(sizes)), sizes))
        return _sort(new)

    @property
    def sizes(self) -> Integers:
        return self.stops - self.starts

    @cached_property
    def ends(self) -> Floats:
        """The least and the greatest value of each segment; 0 for an empty one."""
        return np.where(self.sizes > 0, self.values[np.array([self.starts, self.stops - 1])], 0).T

    @cached_property
    def atoms(self) -> Mask:
        """Whether rows pile up at each of the `ends`, like dry days at 0."""
        counts = self.cumulative if self.are_counts else _NONE
        return _find_atoms(self.values, counts, self.starts, self.stops)

    @property
    def closed(self) -> Mask:
        """Whether nothing can lie beyond each of the `ends`."""
        return self.atoms

    def levels(self, values: Floats, segments: Any = None, draws: Any = None) -> tuple[Floats, Floats]:
        """Return the mass below each value and the mass above. `draws` in (0, 1) divide that of a tie."""
        segments = in_first(values) if segments is None else segments
        rows = _search(self.values, self.starts, self.stops, values, segments)
        draws = _NONE if draws is None else draws
        below = _interpolate(self._arrays, values, segments, rows, draws, False)
        return below, 1 - below

    def quantiles(self, below: Floats, above: Floats | None = None, segments: Any = None) -> Floats:
        """Return the value at each level. No sample has a tail so thin that it needs `above`."""
        segments, rows = in_first(below) if segments is None else segments, np.empty(0, np.intp)
        if len(self.cumulative):
            masses = below * self.cumulative[self.stops - 1][segments]
            rows = _search(self.cumulative, self.starts, self.stops, masses, segments)
            rows += self.cumulative[rows] <= masses
        return _interpolate(self._arrays, below, segments, rows, _NONE, True)

    def sums(self, floors: Floats) -> Floats:
        """Return the sums of the values above each segment's floor, and the sums of their squares."""
        return _sums(self.values, self.starts, self.stops, floors)

    def rows(self, segment: int = 0) -> Floats:
        """Return the ascending rows of a segment."""
        return self.values[self.starts[segment] : self.stops[segment]]

    def nodes(self) -> tuple[Floats, Floats]:
        """Return the rows of the first segment, and weights that average a function of them."""
        own = self.cumulative[self.starts[0] : self.stops[0]]
        masses = np.diff(own, prepend=0) if len(own) else np.ones(self.sizes[0])
        return self.rows(), masses / masses.sum()

    @property
    def _arrays(self) -> Arrays:
        return (
            self.values,
            self.cumulative,
            self.starts,
            self.stops,
            self.unit if self.keeps_atoms else np.inf,
        )


def in_first(values: Floats) -> Integers:
    """Return the segment of each value, where there is only one."""
    return np.zeros(len(values), np.intp)


def _allocate(sizes: Integers, is_weighted: bool) -> tuple[Floats, Floats, Integers, Integers]:
    """Lay out segments from the shortest to the longest, so that those of one size form a matrix."""
    order, stops = sizes.argsort(kind="stable"), np.empty_like(sizes)
    stops[order] = sizes[order].cumsum()
    # The spare entry is what a search in an empty segment reads.
    values = np.zeros(sizes.sum() + 1)
    return values, np.zeros(len(values) if is_weighted else 0), stops - sizes, stops


def _sort(samples: Samples, n_threads: int = 1) -> Samples:
    """Sort the segments that `_allocate` laid out in place, and sum up the weights of their rows."""
    values, weights = samples.values, samples.cumulative

    def sort(job: tuple[slice, int]) -> None:
        span, size = job
        block = values[span].reshape(-1, size)
        if len(weights):
            masses = np.take_along_axis(weights[span].reshape(-1, size), block.argsort(axis=1), axis=1)
            weights[span] = masses.cumsum(axis=1).ravel()
        block.sort(axis=1)

    sizes, counts = np.unique(samples.sizes[samples.sizes > 0], return_counts=True)
    jobs, start = [], 0
    for size, count in zip(sizes.tolist(), counts.tolist(), strict=True):
        for part in blocks(count, max(1, _SORTED_AT_ONCE // size)):
            jobs.append((slice(start + part.start * size, start + part.stop * size), size))
        start += size * count
    thread_map(sort, jobs, n_threads)
    return samples


@compiled()
def _deal(
    rows: Floats,
    weights: Floats,
    parts: Integers,
    first: int,
    cursors: Integers,
    values: Floats,
    masses: Floats,
) -> None:
    """Advance the cursor of each value's segment, and write it there unless `values` is empty."""
    for row in range(len(rows)):
        if len(weights) == 0 or weights[row] > 0:
            part = parts[row]
            for column in range(len(cursors)):
                value, place = rows[row, first + column], cursors[column, part]
                if not np.isnan(value):
                    cursors[column, part] = place + 1
                    if len(values):
                        values[place] = value
                    if len(masses):
                        masses[place] = weights[row]


@compiled()
def _copy(arrays: Arrays, owners: Integers, cursors: Integers, values: Floats, masses: Floats) -> None:
    table, cumulative, starts, stops, _ = arrays
    for member, owner in enumerate(owners):
        start, place, size = starts[member], cursors[owner], stops[member] - starts[member]
        for k in range(size):
            values[np.uint64(place + k)] = table[np.uint64(start + k)]
        for k in range(size if len(masses) else 0):
            masses[place + k] = cumulative[start + k] - (cumulative[start + k - 1] if k else 0.0)
        cursors[owner] += size


@compiled()
def _search(table: Floats, starts: Integers, stops: Integers, values: Floats, segments: Integers) -> Integers:
    """Return the last row of its segment that is not above each value, or else the first."""
    rows = np.empty(len(values), np.intp)
    # Unsigned, since numba checks a signed index for a wrap-around.
    lows, sizes, one = np.empty(_LANES, np.uint64), np.empty(_LANES, np.uint64), np.uint64(1)
    for first in range(0, len(values), _LANES):
        wanted, longest, k = values[first : first + _LANES], 0, first
        while 0 < k < first + len(wanted) and values[k] >= values[k - 1] and segments[k] == segments[k - 1]:
            k += 1
        if k == first + len(wanted):
            # Ascending values lie between the last row found and a bound that doubles its distance.
            low, stop, longest = rows[first - 1], stops[segments[first]], _LANES
            while low + longest < stop and table[low + longest] <= wanted[-1]:
                longest *= 2
            lows[:], sizes[:] = low, min(longest, stop - low)
        else:
            for lane in range(len(wanted)):
                segment = segments[first + lane]
                lows[lane], sizes[lane] = starts[segment], stops[segment] - starts[segment]
                longest = max(longest, stops[segment] - starts[segment])
        while longest > 1:
            for lane in range(len(wanted)):
                half = sizes[lane] >> one
                lows[lane] += half * np.uint64(table[lows[lane] + half] <= wanted[lane])
                sizes[lane] -= half
            longest -= longest >> 1
        for lane in range(len(wanted)):
            rows[first + lane] = lows[lane]
    return rows


@compiled(inline="always")
def _tie_end(table: Floats, row: int, limit: int, sign: int) -> int:
    """Return the farthest row toward `limit`, in the direction `sign`, that equals this one."""
    step = 1
    while step <= sign * (limit - row) and table[row + sign * step] == table[row]:
        row, step = row + sign * step, 2 * step
    while step > 1:
        step >>= 1
        if step <= sign * (limit - row) and table[row + sign * step] == table[row]:
            row += sign * step
    return row


@compiled(inline="always")
def _mass_before(cumulative: Floats, start: int, row: int) -> float:
    return cumulative[row - 1] if len(cumulative) and row > start else float(row - start)


@compiled(error_model="numpy")
def _interpolate(
    arrays: Arrays, wanted: Floats, segments: Integers, rows: Integers, draws: Floats, back: bool
) -> Floats:
    """Return the level of each value or, going `back`, the value at each level.

    `rows` has the row at each, except for levels among equal weights, whose rows need no search.
    """
    table, cumulative, starts, stops, step = arrays
    found = np.full(len(wanted), 0.0 if back else 0.5)
    # Each row is then a point of the line, whether it ties or not.
    is_even = back and step == 1 and not len(cumulative)

    # As a function of its own, this would spend most of its time counting references to the arrays.
    def tie(row: int, start: int, stop: int) -> tuple[int, int, float, float]:
        """Return the span of the rows that equal this one, and the masses where the line comes and goes."""
        if is_even:
            return row, row + 1, row - start + 0.5, row - start + 0.5
        first, after = _tie_end(table, row, start, -1), _tie_end(table, row, stop - 1, 1) + 1
        low, high = _mass_before(cumulative, start, first), _mass_before(cumulative, start, after)
        margin = min(step, high - low) / 2
        return first, after, low + margin, high - margin

    for k, value in enumerate(wanted):
        start, stop = starts[segments[k]], stops[segments[k]]
        if start == stop:
            continue
        if k and value == wanted[k - 1] and segments[k] == segments[k - 1] and not len(draws):
            found[k] = found[k - 1]
            continue
        total = _mass_before(cumulative, start, stop)
        row = rows[k] if len(rows) else start + int((value + _ROUNDING) * total - 0.5)
        first, after, low, high = tie(min(row, stop - 1), start, stop)
        if back:
            mass = value * total
            if mass < low - _ROUNDING * total and first > start:
                first, after, low, high = tie(first - 1, start, stop)
            found[k] = table[first]
            if mass > high + _ROUNDING * total and after < stop:
                rise = tie(after, start, stop)[2] - high
                found[k] += (table[after] - table[first]) * ((mass - high) / rise)
        elif value > table[first] and after < stop:
            rise = tie(after, start, stop)[2] - high
            found[k] = (high + rise * ((value - table[first]) / (table[after] - table[first]))) / total
        elif len(draws):
            fraction = draws[k] if value == table[first] else value > table[first]
            found[k] = (low + (high - low) * fraction) / total
        else:
            found[k] = (low + high) / 2 / total
    return found


@compiled()
def _find_atoms(table: Floats, cumulative: Floats, starts: Integers, stops: Integers) -> Mask:
    atoms, counts = np.zeros((len(starts), 2), np.bool_), np.empty(1 + _ATOM_NEIGHBOURS)
    for segment in range(len(starts)):
        start, stop = starts[segment], stops[segment]
        for side in range(2 if stop > start else 0):
            sign, row, limit = (-1, stop - 1, start) if side else (1, start, stop - 1)
            # Count the rows of each value from this end on. The other end is left out, as it may be an atom.
            n = 0
            while n == 0 or (counts[0] > 2 and n < len(counts) and table[row] != table[limit]):
                end = _tie_end(table, row, limit, sign)
                counts[n] = _mass_before(cumulative, start, max(row, end) + 1)
                counts[n] -= _mass_before(cumulative, start, min(row, end))
                n, row = n + 1, limit if end == limit else end + sign
            own, repeats = counts[0], counts[1:n].mean() - 1 if n > 1 else 0.0
            is_piled = own > 2 + repeats + _ATOM_DEVIATIONS * np.sqrt(repeats)
            is_large = own >= max(_ATOM_ROWS, _ATOM_FRACTION * _mass_before(cumulative, start, stop))
            atoms[segment, side] = is_piled or is_large
    return atoms


@compiled()
def _sums(table: Floats, starts: Integers, stops: Integers, floors: Floats) -> Floats:
    sums = np.zeros((2, len(starts)))
    for segment in range(len(starts)):
        for value in table[starts[segment] : stops[segment]]:
            if value > floors[segment]:
                sums[0, segment] += value
                sums[1, segment] += value * value
    return sums
