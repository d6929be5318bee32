"""The costs of all pairs as the solver for any cost reads them: stored, or computed a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import blocks, single_threaded_blas, thread_map
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.pricing import SAFETY, cheapest_in_table

Index = slice | Integers
# Takes a block of a table, with its rows and its columns, and returns a new block.
Change = Callable[[Floats, Index, Index], Floats]

ALL = slice(None)
# Rows in a tile. Wide points take more, up to the second number, to share the work of reading the target.
_TILE_ROWS, _MOST_TILE_ROWS = 64, 256
# Columns in a tile. Tiles widen where a row would cross more than the second number, so memory stays linear.
_TILE_COLUMNS, _MOST_TILES = 32, 1024
# The costs of single pairs are read off the diagonals of blocks of this size.
_DIAGONAL = 64


class Cheapest(NamedTuple):
    """Some columns for each row, padded with -1, their costs, and the row's least reduced cost."""

    columns: Indices
    costs: Floats
    least: Floats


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

    def thinned(self, row_step: int, column_step: int) -> "StoredTable":
        return StoredTable(self.costs[::row_step, ::column_step].copy())

    def changed(self, change: Change, keep_under: float = np.inf) -> "StoredTable":
        return StoredTable(change(self.costs, ALL, ALL))

    def cheapest(self, u: Floats, v: Floats, ceiling: float, k: int) -> Cheapest:
        """Find each row's `k` least `cost - (u + v)` under the ceiling. A row with none gets the ceiling."""
        return Cheapest(*cheapest_in_table(self.costs, u, v, ceiling, k))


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

    def thinned(self, row_step: int, column_step: int) -> "ComputedTable":
        left, right = np.arange(0, self.shape[0], row_step), np.arange(0, self.shape[1], column_step)
        shape = len(left), len(right)
        return replace(self, block=lambda rows, columns: self.block(left[rows], right[columns]), shape=shape)

    def changed(self, change: Change, keep_under: float = np.inf) -> "ComputedTable":
        """Apply `change`. Tiles whose floor is over `keep_under` are left out of all later searches."""
        table = replace(self, block=lambda rows, columns: change(self.block(rows, columns), rows, columns))
        table._floors[self._floors > keep_under] = np.inf
        return table

    def cheapest(self, u: Floats, v: Floats, ceiling: float, k: int) -> Cheapest:
        (n, m), width, floors = self.shape, self._width, self._floors
        if self._last is not None:
            floors *= 1 - SAFETY
            floors -= _rise(self._last[0], u + ceiling, self.height)[:, None]
            floors -= _rise(self._last[1], v, width)
        result = Cheapest(np.full((n, k), -1, np.int32), np.zeros((n, k)), np.full(n, ceiling))

        def search(band: int) -> None:
            rows, tiles = (
                slice(band * self.height, (band + 1) * self.height),
                np.flatnonzero(floors[band] < 0),
            )
            columns = (width * tiles[:, None] + np.arange(width)).ravel()
            columns = columns[columns < m]
            table = np.ascontiguousarray(self.block(rows, ALL if len(columns) == m else columns))
            found, costs, least = cheapest_in_table(table, u[rows], v[columns], ceiling, k)
            result.columns[rows] = np.where(found < 0, -1, columns[found])
            result.costs[rows], result.least[rows] = costs, least
            floors[band, tiles] = _least_in_tiles(table, u[rows] + least, v[columns], width)

        with single_threaded_blas():
            thread_map(search, np.flatnonzero((floors < 0).any(axis=1)).tolist(), self.n_threads)
        self._last = u + result.least, v.copy()
        return result


Table = StoredTable | ComputedTable


def _rise(old: Floats, new: Floats, width: int) -> Floats:
    """Return the most that a potential rose in each run of `width`, with a margin for rounding."""
    rises = new - old + SAFETY * (np.abs(new) + np.abs(old))
    return np.maximum.reduceat(rises, np.arange(0, len(old), width))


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
