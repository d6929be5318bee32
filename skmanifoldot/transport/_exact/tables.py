"""The costs of all pairs as the exact solvers search them: stored, or computed a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import blocks, single_threaded_blas, thread_map
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._plan import SparseCoupling

Index = slice | Integers
# Takes a block of a table, with its rows and its columns, and returns a new block.
Change = Callable[[Floats, Index, Index], Floats]
# The costs of some pairs, and each row's least reduced cost.
Cheapest = tuple[csr_array, Floats]

ALL = slice(None)
# Consecutive points to a cell. Two would double the coarse solves' work; eight guides the next one poorly.
BRANCHING = 4
# Bounds are lowered by this fraction of their terms, so that rounding cannot hide a pair.
SAFETY = 2.0**-50
# Columns that a search compares at once, with vector instructions.
_RUN = 32
# Rows in a tile. Wide points take more, up to the second number, to share the work of reading the target.
_TILE_ROWS, _MOST_TILE_ROWS = 64, 256
# Columns in a tile. Tiles widen where a row would cross more than the second number, so memory stays linear.
_TILE_COLUMNS, _MOST_TILES = 32, 1024
# The costs of single pairs are read off the diagonals of blocks of this size.
_DIAGONAL = 64


@dataclass(frozen=True)
class StoredTable:
    """A table that is held in memory."""

    costs: Floats

    def block(self, rows: Index, columns: Index) -> Floats:
        return self.costs[rows, columns]

    def at(self, rows: Integers, columns: Integers) -> Floats:
        return self.costs[rows, columns]

    def transposed(self) -> "StoredTable":
        return StoredTable(np.ascontiguousarray(self.costs.T))

    def coarsened(self, mass: Floats) -> "StoredTable":
        """Let one row stand for each cell of the rows, which are in spatial order and have this `mass`."""
        return StoredTable(self.costs[::BRANCHING].copy())

    def changed(self, change: Change, keep_under: float = np.inf) -> "StoredTable":
        return StoredTable(change(self.costs, ALL, ALL))

    def cheapest(self, u: Floats, v: Floats, ceiling: float, k: int, plan: SparseCoupling) -> Cheapest:
        """Find each row's `k` least `cost - (u + v)` under the ceiling. A row with none gets the ceiling.

        The `plan` is a hint at where they lie, which only a tree of boxes uses.
        """
        found, costs, least = _cheapest_in_block(self.costs, u, v, ceiling, k)
        return listing(found, costs, len(v)), least


@dataclass
class ComputedTable:
    """A table with the methods of a `StoredTable`, of which `block(rows, columns)` computes a part.

    Points come in spatial order, so a *tile* of consecutive rows and columns holds pairs that are alike, and
    most tiles hold none that a good plan could use. A search keeps each tile's least reduced cost as its
    *floor*. The next search lowers that by the most that the tile's potentials have risen, and computes the
    tile again only if the floor is then negative. This assumes nothing about the cost.
    """

    block: Callable[[Index, Index], Floats]
    shape: tuple[int, int]
    height: int
    n_threads: int
    # The potentials that the floors refer to.
    _last: tuple[Floats, Floats] | None = field(default=None, init=False)

    @classmethod
    def of(
        cls, between: Callable[[Floats, Floats], Floats], X: Floats, Y: Floats, n_threads: int
    ) -> "ComputedTable":
        """Return the table of a symmetric cost between two sets of points."""

        def block(rows: Index, columns: Index) -> Floats:
            # The solver transposes a table with more columns than rows, which then needs no copies.
            x, y = X[rows], Y[columns]
            return between(x, y) if len(X) >= len(Y) else between(y, x).T

        return cls(block, (len(X), len(Y)), min(max(X.shape[1], _TILE_ROWS), _MOST_TILE_ROWS), n_threads)

    @property
    def _width(self) -> int:
        return max(_TILE_COLUMNS, -(-self.shape[1] // _MOST_TILES))

    @cached_property
    def _floors(self) -> Floats:
        return np.full((-(-self.shape[0] // self.height), -(-self.shape[1] // self._width)), -np.inf)

    def at(self, rows: Integers, columns: Integers) -> Floats:
        parts = blocks(len(rows), _DIAGONAL)
        return np.concatenate([self.block(rows[part], columns[part]).diagonal().copy() for part in parts])

    def transposed(self) -> "ComputedTable":
        return replace(self, block=lambda rows, columns: self.block(columns, rows).T, shape=self.shape[::-1])

    def coarsened(self, mass: Floats) -> "ComputedTable":
        kept = np.arange(0, len(mass), BRANCHING)
        shape = len(kept), self.shape[1]
        return replace(self, block=lambda rows, columns: self.block(kept[rows], columns), shape=shape)

    def changed(self, change: Change, keep_under: float = np.inf) -> "ComputedTable":
        """Apply `change`. Tiles whose floor is over `keep_under` are left out of all later searches."""
        table = replace(self, block=lambda rows, columns: change(self.block(rows, columns), rows, columns))
        table._floors[self._floors > keep_under] = np.inf
        return table

    def cheapest(self, u: Floats, v: Floats, ceiling: float, k: int, plan: SparseCoupling) -> Cheapest:
        (n, m), width, floors = self.shape, self._width, self._floors
        if self._last is not None:
            floors *= 1 - SAFETY
            floors -= _rise(self._last[0], u + ceiling, self.height)[:, None]
            floors -= _rise(self._last[1], v, width)
        found, costs, least = np.full((n, k), -1, np.int32), np.zeros((n, k)), np.full(n, ceiling)
        bands = blocks(n, self.height)

        def search(band: int) -> None:
            rows, tiles = bands[band], np.flatnonzero(floors[band] < 0)
            columns = (width * tiles[:, None] + np.arange(width)).ravel()
            columns = columns[columns < m]
            table = np.ascontiguousarray(self.block(rows, ALL if len(columns) == m else columns))
            places, costs[rows], least[rows] = _cheapest_in_block(table, u[rows], v[columns], ceiling, k)
            found[rows] = np.where(places < 0, -1, columns[places])
            floors[band, tiles] = _least_in_tiles(table, u[rows] + least[rows], v[columns], width)

        with single_threaded_blas():
            thread_map(search, np.flatnonzero((floors < 0).any(axis=1)).tolist(), self.n_threads)
        self._last = u + least, v.copy()
        return listing(found, costs, m), least


Table = StoredTable | ComputedTable


def listing(found: Indices, costs: Floats, n_columns: int) -> csr_array:
    """Compress some columns for each row, padded with -1, and their costs."""
    kept = (found.ravel() >= 0).nonzero()[0]
    starts = kept.searchsorted(np.arange(0, found.size + 1, found.shape[1])).astype(np.int32)
    # A sparse array would lose a cost of 0.
    positive = np.maximum(costs.take(kept), np.finfo(float).tiny)
    return csr_array((positive, found.take(kept), starts), (len(found), n_columns))


def _rise(old: Floats, new: Floats, width: int) -> Floats:
    """Return the most that a potential rose in each run of `width`, with a margin for rounding."""
    rises = new - old + SAFETY * (np.abs(new) + np.abs(old))
    return np.maximum.reduceat(rises, np.arange(0, len(old), width))


@compiled()
def _cheapest_in_block(
    costs: Floats, u: Floats, v: Floats, limit: float, k: int
) -> tuple[Indices, Floats, Floats]:
    """Return each row's `k` columns of least `costs - (u + v)` under the `limit`, padded with -1.

    Also return their costs, and the least such value, or the limit if there is none.
    """
    found, minima = np.full((len(costs), k), -1, np.int32), np.empty(len(costs))
    found_costs = np.zeros(found.shape)
    values, columns = np.empty(2 * k + _RUN), np.empty(2 * k + _RUN, np.intp)
    n_runs = (len(v) + _RUN - 1) // _RUN
    for row in range(len(costs)):
        ceiling, count = limit, 0
        for visit in range(n_runs):
            # In spatial order each run of columns could improve on the last, so a prime stride mixes them.
            first = np.uintp(visit * 1_000_003 % n_runs * _RUN)
            last, hits = min(first + np.uintp(_RUN), np.uintp(len(v))), 0
            for column in range(first, last):
                hits += costs[row, column] - (u[row] + v[column]) < ceiling
            for column in range(first, last if hits else first):
                value = costs[row, column] - (u[row] + v[column])
                values[np.uintp(count)], columns[np.uintp(count)] = value, column
                count += value < ceiling
            if count >= 2 * k:
                ceiling, count = keep_least(values, columns, count, k), k
        if count > k:
            ceiling, count = keep_least(values, columns, count, k), k
        for entry in range(count):
            found[row, entry], ceiling = columns[entry], min(ceiling, values[entry])
            found_costs[row, entry] = costs[row, columns[entry]]
        minima[row] = ceiling
    return found, found_costs, minima


@compiled()
def keep_least(values: Floats, points: Integers, count: int, k: int) -> float:
    """Move the least `k` of `count` entries to the front, and return their greatest value.

    Counting ranks is quadratic, but free of branches, and several times faster than a heap here.
    """
    highest, room = -np.inf, 0
    for entry in range(count):
        rank, value = 0, values[entry]
        for other in range(count):
            rank += values[other] < value
        if (rank < k) & (value > highest):
            highest, room = value, k - rank
    kept = 0
    for entry in range(count):
        value = values[entry]
        tied = (value == highest) & (room > 0)
        values[kept], points[kept] = value, points[entry]
        kept, room = kept + ((value < highest) | tied), room - tied
    return highest


@compiled()
def _least_in_tiles(costs: Floats, u: Floats, v: Floats, width: int) -> Floats:
    """Return the least `costs - u - v` in each run of `width` columns."""
    in_column, in_tile = np.full(len(v), np.inf), np.full(-(-len(v) // width), np.inf)
    for row in range(len(u)):
        for column in range(len(v)):
            in_column[column] = min(in_column[column], costs[row, column] - u[row])
    for tile in range(len(in_tile)):
        for column in range(tile * width, min((tile + 1) * width, len(v))):
            in_tile[tile] = min(in_tile[tile], in_column[column] - v[column])
    return in_tile
