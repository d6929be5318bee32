"""The distributions of many samples at once, each a sorted segment of one array.

Columns, groups and moving windows are all segments. Every method takes, beside each value or level, the
number of its segment; without those, all belong to the first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._splits import ranges
from skmanifoldot._typing import Floats, Integers, Mask

# The values that a thread sorts at a time.
_SORTED_AT_ONCE = 2**17
# Segments whose sizes are within this factor are padded to one width, and sorted as the rows of a matrix.
_PADDING = 1.1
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
_UNWEIGHTED = np.empty(0)

# The fields of `Samples` that a kernel needs.
Arrays = tuple[Floats, Floats, Integers, Integers, float, bool]


@dataclass(frozen=True)
class Samples:
    """Segment `k` is the ascending `values[starts[k]:stops[k]]`. Its distribution is a broken line.

    With `keeps_atoms` the line passes through each row at the middle of its mass, so the quantiles repeat a
    value as often as the sample does. Without, it passes once through each distinct value, and is invertible.
    """

    values: Floats
    starts: Integers
    stops: Integers
    cumulative: Floats
    """The weight of each row and of those before it in its segment; empty if all weigh the same."""
    unit: float = 1.0
    """The weight that stands for one row."""
    are_counts: bool = True
    """Whether the weights are whole numbers. Others do not say how often a value was seen."""
    keeps_atoms: bool = True

    @classmethod
    def of(
        cls,
        rows: Floats,
        weights: Floats | None = None,
        parts: Integers | None = None,
        n_parts: int = 1,
        n_threads: int = 1,
    ) -> "Samples":
        """Sort each part of each column, as the segment `column * n_parts + part`. NaN is left out."""
        if weights is None or weights.min() == weights.max():
            weights = _UNWEIGHTED
        parts = np.zeros(len(rows), np.intp) if parts is None else parts
        sizes = np.zeros((rows.shape[1], n_parts), np.intp)
        strips = blocks(rows.shape[1], max(_COLUMNS_AT_ONCE, _SORTED_AT_ONCE // max(len(rows), 1)))
        thread_map(lambda strip: _count(rows, weights, parts, strip.start, sizes[strip]), strips, n_threads)

        def fill(starts: Integers, values: Floats, masses: Floats) -> None:
            cursors = starts.reshape(sizes.shape).copy()
            thread_map(
                lambda strip: _deal(rows, weights, parts, strip.start, cursors[strip], values, masses),
                strips,
                n_threads,
            )

        are_counts = bool((weights == weights.round()).all())
        unit = 1.0 if are_counts else float(weights[weights > 0].min())
        return cls(*_sorted(sizes.ravel(), len(weights) > 0, fill, n_threads), unit, are_counts)

    def take(self, segments: Integers) -> "Samples":
        """Return some of the segments, without a copy."""
        return replace(self, starts=self.starts[segments], stops=self.stops[segments])

    def pooled(self, segments: Integers, counts: Integers) -> "Samples":
        """Return new segments, each of which joins the next `counts[k]` of the given ones."""
        members, bounds = self.take(segments), np.r_[0, counts.cumsum()]
        offsets = np.r_[0, members.sizes.cumsum()]

        def fill(starts: Integers, values: Floats, masses: Floats) -> None:
            places = offsets[:-1] + np.repeat(starts - offsets[bounds[:-1]], counts)
            _copy(members._arrays, places, values, masses)

        arrays = _sorted(np.diff(offsets[bounds]), len(self.cumulative) > 0, fill, 1)
        return Samples(*arrays, self.unit, self.are_counts)

    @property
    def sizes(self) -> Integers:
        """The number of rows in each segment."""
        return self.stops - self.starts

    @cached_property
    def ends(self) -> Floats:
        """The least and the greatest value of each segment; 0 for an empty one."""
        ends = self.values[np.array([self.starts, self.stops - 1]).T]
        ends[self.starts == self.stops] = 0
        return ends

    @cached_property
    def atoms(self) -> Mask:
        """Whether rows pile up at each of the `ends`, like dry days at 0."""
        counts = self.cumulative if self.are_counts else _UNWEIGHTED
        return _find_atoms(self.values, counts, self.starts, self.stops)

    @property
    def closed(self) -> Mask:
        """Whether nothing can lie beyond each of the `ends`."""
        return self.atoms

    def levels(
        self, values: Floats, segments: Integers | None = None, draws: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the mass below each value and the mass above. `draws` in (0, 1) divide that of a tie."""
        segments = in_first(values) if segments is None else segments
        rows = _search(self.values, self.starts, self.stops, values, segments)
        below = _levels(self._arrays, values, segments, rows, _UNWEIGHTED if draws is None else draws)
        return below, 1 - below

    def quantiles(
        self, below: Floats, above: Floats | None = None, segments: Integers | None = None
    ) -> Floats:
        """Return the value at each level. No sample has a tail so thin that it needs `above`."""
        segments = in_first(below) if segments is None else segments
        if self.keeps_atoms and not len(self.cumulative):
            return _even_quantiles(self.values, self.starts, self.stops, below, segments)
        return _quantiles(self._arrays, below, segments)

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

    def mapped(self, function: Callable[[Floats, Integers], Floats]) -> "Samples":
        """Return the sorted `function(values, segments)` of all rows. The weights stay at their ranks."""
        segments, rows = np.repeat(np.arange(len(self.starts)), self.sizes), ranges(self.starts, self.stops)
        images = function(self.values[rows], segments)
        result = Samples.of(images[:, None], None, segments, len(self.starts))
        if not len(self.cumulative):
            return result
        cumulative = np.zeros(len(result.values))
        cumulative[ranges(result.starts, result.stops)] = self.cumulative[rows]
        return replace(result, cumulative=cumulative, unit=self.unit, are_counts=self.are_counts)

    @property
    def _arrays(self) -> Arrays:
        return self.values, self.cumulative, self.starts, self.stops, self.unit, self.keeps_atoms


def in_first(values: Floats) -> Integers:
    """Return the segment of each value, where there is only one."""
    return np.zeros(len(values), np.intp)


def _sorted(
    sizes: Integers, is_weighted: bool, fill: Callable[[Integers, Floats, Floats], None], n_threads: int
) -> tuple[Floats, Integers, Integers, Floats]:
    """Lay out segments, let `fill(starts, values, weights)` write them, and sort each."""
    classes = (np.log1p(sizes) / np.log(_PADDING)).astype(np.int16)
    order = np.argsort(classes, kind="stable")
    firsts = np.flatnonzero(np.diff(classes[order], prepend=-1))
    widths, counts = np.maximum.reduceat(sizes[order], firsts), np.diff(firsts, append=len(sizes))
    offsets, starts = np.r_[0, np.repeat(widths, counts).cumsum()], np.empty_like(sizes)
    starts[order] = offsets[:-1]
    # The spare entry is what a search in an empty segment reads.
    values = np.empty(offsets[-1] + 1)
    values[ranges(starts[order] + sizes[order], offsets[1:])] = values[-1] = np.inf
    weights = np.zeros(len(values) if is_weighted else 0)
    fill(starts, values, weights)

    def sort(job: tuple[slice, int]) -> None:
        span, width = job
        block = values[span].reshape(-1, width)
        if is_weighted:
            masses = np.take_along_axis(weights[span].reshape(-1, width), block.argsort(axis=1), axis=1)
            weights[span] = masses.cumsum(axis=1).ravel()
        block.sort(axis=1)

    jobs = [
        (slice(offsets[first + part.start], offsets[first + part.stop]), width)
        for first, count, width in zip(firsts, counts, widths, strict=True)
        if width
        for part in blocks(count, max(1, _SORTED_AT_ONCE // width))
    ]
    thread_map(sort, jobs, n_threads)
    return values, starts, starts + sizes, weights


@compiled()
def _count(rows: Floats, weights: Floats, parts: Integers, first: int, sizes: Integers) -> None:
    for row in range(len(rows)):
        if len(weights) == 0 or weights[row] > 0:
            for column in range(len(sizes)):
                sizes[column, parts[row]] += not np.isnan(rows[row, first + column])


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
    for row in range(len(rows)):
        if len(weights) == 0 or weights[row] > 0:
            part = parts[row]
            for column in range(len(cursors)):
                value, place = rows[row, first + column], cursors[column, part]
                if not np.isnan(value):
                    values[place], cursors[column, part] = value, place + 1
                    if len(weights):
                        masses[place] = weights[row]


@compiled()
def _copy(arrays: Arrays, places: Integers, values: Floats, masses: Floats) -> None:
    table, cumulative, starts, stops, _, _ = arrays
    for member in range(len(starts)):
        start, place, size = starts[member], places[member], stops[member] - starts[member]
        for k in range(size):
            values[np.uint64(place + k)] = table[np.uint64(start + k)]
        for k in range(size if len(masses) else 0):
            masses[place + k] = cumulative[start + k] - (cumulative[start + k - 1] if k else 0.0)


@compiled()
def _search(table: Floats, starts: Integers, stops: Integers, values: Floats, segments: Integers) -> Integers:
    """Return the last row of its segment that is not above each value, or else the first."""
    rows, n_ascending = np.empty(len(values), np.intp), 1
    while (
        n_ascending < len(values)
        and segments[n_ascending] == segments[0]
        and values[n_ascending] >= values[n_ascending - 1]
    ):
        n_ascending += 1
    # Unsigned, since numba checks a signed index for a wrap-around.
    lows, sizes, one = np.empty(_LANES, np.uint64), np.empty(_LANES, np.uint64), np.uint64(1)
    for first in range(0, len(values), _LANES):
        wanted, longest = values[first : first + _LANES], 0
        if first + _LANES <= n_ascending:
            # The rows lie between the last one found and a bound that doubles its distance.
            low, stop, longest = rows[first - 1] if first else starts[segments[0]], stops[segments[0]], _LANES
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


@compiled(inline="always")
def _knots(
    cumulative: Floats, start: int, first: int, last: int, unit: float, keeps_atoms: bool
) -> tuple[float, float]:
    """Return the masses at which the line reaches the tie of the rows `first` to `last`, and leaves it."""
    low, high = _mass_before(cumulative, start, first), _mass_before(cumulative, start, last + 1)
    margin = min(unit, high - low) if keeps_atoms else high - low
    return low + margin / 2, high - margin / 2


@compiled(error_model="numpy")
def _levels(arrays: Arrays, values: Floats, segments: Integers, rows: Integers, draws: Floats) -> Floats:
    table, cumulative, starts, stops, unit, keeps_atoms = arrays
    levels = np.full(len(values), 0.5)
    for k, value in enumerate(values):
        start, stop, row = starts[segments[k]], stops[segments[k]], rows[k]
        if k and value == values[k - 1] and segments[k] == segments[k - 1] and not len(draws):
            levels[k] = levels[k - 1]
            continue
        if start == stop:
            continue
        last = _tie_end(table, row, stop - 1, 1) if value < table[row] else row
        low, high = _knots(cumulative, start, _tie_end(table, row, start, -1), last, unit, keeps_atoms)
        if table[row] < value and row < stop - 1:
            after = _tie_end(table, row + 1, stop - 1, 1)
            rise = _knots(cumulative, start, row + 1, after, unit, keeps_atoms)[0] - high
            mass = high + rise * ((value - table[row]) / (table[row + 1] - table[row]))
        elif len(draws):
            mass = low + (high - low) * (draws[k] if value == table[row] else value > table[row])
        else:
            mass = (low + high) / 2
        levels[k] = mass / _mass_before(cumulative, start, stop)
    return levels


@compiled(error_model="numpy")
def _quantiles(arrays: Arrays, levels: Floats, segments: Integers) -> Floats:
    table, cumulative, starts, stops, unit, keeps_atoms = arrays
    values = np.zeros(len(levels))
    for k, level in enumerate(levels):
        start, stop = starts[segments[k]], stops[segments[k]]
        if k and level == levels[k - 1] and segments[k] == segments[k - 1]:
            values[k] = values[k - 1]
            continue
        if start == stop:
            continue
        total = _mass_before(cumulative, start, stop)
        mass, row, size = level * total, start, stop - start
        while len(cumulative) and size > 1:
            half = size >> 1
            row, size = row + half * (cumulative[row + half - 1] <= mass), size - half
        row = row if len(cumulative) else min(start + int(mass), stop - 1)
        first, last = _tie_end(table, row, start, -1), _tie_end(table, row, stop - 1, 1)
        low, high = _knots(cumulative, start, first, last, unit, keeps_atoms)
        values[k] = table[row]
        if mass < low - _ROUNDING * total and first > start:
            before = _tie_end(table, first - 1, start, -1)
            other = _knots(cumulative, start, before, first - 1, unit, keeps_atoms)[1]
            values[k] += (table[first - 1] - table[row]) * ((low - mass) / (low - other))
        elif mass > high + _ROUNDING * total and last < stop - 1:
            after = _tie_end(table, last + 1, stop - 1, 1)
            other = _knots(cumulative, start, last + 1, after, unit, keeps_atoms)[0]
            values[k] += (table[last + 1] - table[row]) * ((mass - high) / (other - high))
    return values


@compiled()
def _even_quantiles(
    table: Floats, starts: Integers, stops: Integers, levels: Floats, segments: Integers
) -> Floats:
    """`_quantiles` where each row is a knot and all weigh the same, so that nothing is searched."""
    values = np.zeros(len(levels))
    for k, level in enumerate(levels):
        start, size = starts[segments[k]], stops[segments[k]] - starts[segments[k]]
        if size:
            place = min(max(level * size - 0.5, 0.0), size - 1.0)
            rank = int(place + _ROUNDING * size)
            fraction = place - rank if place - rank > _ROUNDING * size else 0.0
            low, high = table[start + rank], table[start + min(rank + 1, size - 1)]
            values[k] = low + (high - low) * fraction
    return values


@compiled()
def _find_atoms(table: Floats, cumulative: Floats, starts: Integers, stops: Integers) -> Mask:
    atoms = np.zeros((len(starts), 2), np.bool_)
    for segment in range(len(starts)):
        start, stop = starts[segment], stops[segment]
        for side in range(2 if stop > start else 0):
            sign, row, limit = (-1, stop - 1, start) if side else (1, start, stop - 1)
            own, others, n_others = 0.0, 0.0, 0
            # The other end is no neighbour, as it may be an atom too.
            while own == 0 or (own > 2 and n_others < _ATOM_NEIGHBOURS and table[row] != table[limit]):
                end = _tie_end(table, row, limit, sign)
                count = _mass_before(cumulative, start, max(row, end) + 1)
                count -= _mass_before(cumulative, start, min(row, end))
                own, others, n_others = (own, others + count, n_others + 1) if own else (count, 0.0, 0)
                row = limit if end == limit else end + sign
            repeats = others / n_others - 1 if n_others else 0.0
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
