"""Cutting space into cells of nearby rows: of equal size with a `CellTree`, or of equally many rows.

The tree is implicit. Rows are ordered so that every cell is a contiguous range, and each boundary between
two consecutive rows records the size of the cell that was split there. Any level is then one comparison away.
The order depends on the set of rows alone, not on the order in which they came.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.moments import centroids
from skmanifoldot._geometry.neighbors import Parts, Points
from skmanifoldot._parallel import thread_map
from skmanifoldot._typing import Floats, Integers

# Just off the middle, so that rounding does not decide the side of rows on a lattice.
_MIDDLE = 0.499871
# Extents this close count as equal, for the same reason.
_TIE = 1 + 1e-6
# Below this many rows a thread costs more than it saves.
_ROWS_PER_JOB = 16_384


@dataclass(frozen=True)
class CellTree:
    """Row order, and for each position `i` in it the cell that was split just before that position."""

    order: Integers
    split_size: Floats  # The cell's diameter: infinite at 0, and 0 between rows that were not separated.

    def starts(self, size: float) -> Integers:
        """Return where each cell starts when cells are split until none is over `size` across."""
        return np.flatnonzero(self.split_size > size)


def build_tree(positions: Floats, min_size: float = 0.0, n_threads: int = 1) -> CellTree:
    """Halve bounding boxes across their longest side, until their diagonals are `min_size` or less."""
    n = len(positions)
    columns = np.array(positions.T, order="C")
    tree = _unsplit_tree(n)

    def split(span: tuple[int, int], max_rows: int = 1) -> None:
        _split_boxes(columns, tree.order, tree.split_size, span, float(min_size), max_rows)

    if n <= _ROWS_PER_JOB:
        split((0, n))
        return tree
    split((0, n), max(_ROWS_PER_JOB, n // (3 * n_threads)))
    starts = tree.starts(0).tolist()
    thread_map(split, zip(starts, [*starts[1:], n], strict=True), n_threads)
    return tree


def build_metric_tree(points: Points, min_size: float = 0.0, n_threads: int = 1) -> CellTree:
    """Build cells that are compact in the points' own metric, with diameters measured in it."""
    if points.is_euclidean:
        return build_tree(points.positions, min_size, n_threads)
    tree = _unsplit_tree(len(points))
    # Pivots are found from a cell's first row, so begin with an order that the caller's does not affect.
    first = build_tree(points.positions, 0.0, n_threads).order
    _split_at_pivots(points[first].parts, tree.order, tree.split_size, min_size)
    return CellTree(first[tree.order], tree.split_size)


def cell_centres(points: Floats, n_cells: int) -> Floats:
    """Return the means of up to `n_cells` cells of about equal size, so that rare points get their own."""
    tree = build_tree(points)
    n_cells = min(n_cells, int(np.count_nonzero(tree.split_size)))
    largest = np.argsort(-tree.split_size, kind="stable")[:n_cells]
    return centroids(points, np.ones(len(points)), np.sort(largest), tree.order)


def even_cells(positions: Floats, max_rows: float) -> Integers:
    """Label the rows by cells of nearby ones, each with between half of `max_rows` and all of it.

    Equal rows stay together, however many they are.
    """
    # KDTree would wrap each node of the same tree in a Python object.
    tree = cKDTree(positions, leafsize=max(1, int(max_rows)))
    labels = np.empty(len(positions), np.intp)
    pending, n_cells = [tree.tree], 0
    while pending:
        node = pending.pop()
        if node.lesser is None:
            labels[node.indices] = n_cells
            n_cells += 1
        else:
            pending += [node.greater, node.lesser]
    return labels


def balanced_order(points: Floats, cell_size: int) -> Integers:
    """Order the rows so that each aligned block of `cell_size * 2**k` of them is a cell of a k-d tree.

    Unlike `even_cells`, this may split equal rows and leaves the last cell short, so position gives the cell.
    """
    columns = np.ascontiguousarray(points.T)
    order = np.arange(len(points))
    half = cell_size << ((len(points) - 1) // cell_size).bit_length()
    while (half := half // 2) >= cell_size:
        starts = np.arange(0, len(points), 2 * half)
        extent = np.maximum.reduceat(columns, starts, axis=1) - np.minimum.reduceat(columns, starts, axis=1)
        # Infinite keys fill up the last cell, and sort to its end.
        keys = np.full((len(starts), 2 * half), np.inf)
        widest = np.repeat(extent.argmax(axis=0), 2 * half)[: len(points)]
        keys.ravel()[: len(points)] = columns[widest, np.arange(len(points))]
        moves = (np.argpartition(keys, half, axis=1) + starts[:, None]).ravel()
        moves = moves[moves < len(points)]
        order, columns = order[moves], columns.take(moves, axis=1)
    return order


def _unsplit_tree(n: int) -> CellTree:
    split_size = np.zeros(n)
    split_size[0] = np.inf
    return CellTree(np.arange(n), split_size)


@compiled(fastmath={"nnan", "nsz"})
def _split_boxes(
    columns: Floats,
    order: Integers,
    split_size: Floats,
    span: tuple[int, int],
    min_size: float,
    max_rows: int,
) -> None:
    """Split one run of rows in place, leaving alone any box with `max_rows` rows or fewer."""
    # The smaller half goes first, so 64 levels of pending work are never exceeded.
    pending, (start, stop) = np.empty(128, np.intp), span
    misplaced = np.empty(stop - start + 2, np.intp)
    pending[0], pending[1], depth = start, stop, 2
    while depth:
        depth -= 2
        start, stop = pending[depth], pending[depth + 1]
        if stop - start <= max_rows:
            continue
        # Unsigned indices spare numba the test for negative ones, which would keep these loops scalar.
        first, last = np.uintp(start), np.uintp(stop)
        squared_size, longest, middle, axis = 0.0, 0.0, 0.0, 0
        for column in range(len(columns)):
            low = high = columns[column, first]
            for row in range(first, last):
                value = columns[column, row]
                low = value if value < low else low
                high = value if value > high else high
            squared_size += (high - low) * (high - low)
            if high - low > _TIE * longest:
                longest, middle, axis = high - low, low + _MIDDLE * (high - low), column
        # The longest side stands in where its square underflows.
        size = np.sqrt(squared_size) if squared_size > 0 else longest
        if size <= min_size:
            continue

        cut = start
        for row in range(first, last):
            cut += columns[axis, row] <= middle
        count = 0
        for row in range(first, last):
            misplaced[np.uintp(count)] = row
            count += (columns[axis, row] <= middle) != (np.intp(row) < cut)
        half = count // 2
        for column in range(len(columns)):
            for swap in range(half):
                i, j = np.uintp(misplaced[swap]), np.uintp(misplaced[half + swap])
                columns[column, i], columns[column, j] = columns[column, j], columns[column, i]
        for swap in range(half):
            i, j = np.uintp(misplaced[swap]), np.uintp(misplaced[half + swap])
            order[i], order[j] = order[j], order[i]

        split_size[cut] = size
        left, right = (depth + 2, depth) if cut - start < stop - cut else (depth, depth + 2)
        pending[left], pending[left + 1], pending[right], pending[right + 1] = start, cut, cut, stop
        depth += 4


@compiled(fastmath=True)
def _farthest(points: Parts, rows: Integers, origin: int, squared: Floats) -> int:
    """Fill `squared` with the squared distances from `origin` to `rows`; return the place of the largest."""
    (positions, scale, shrink), farthest = points, 0
    for place in range(len(rows)):
        row, total = rows[place], 0.0
        for column in range(positions.shape[1]):
            total += (positions[row, column] - positions[origin, column]) ** 2
        total *= scale[row] + scale[origin]
        # Rounding must not make distinct rows coincide.
        least = 1e-14 * total
        for direction in range(shrink.shape[1]):
            here = there = 0.0
            for column in range(positions.shape[1]):
                step = positions[row, column] - positions[origin, column]
                here += shrink[origin, direction, column] * step
                there += shrink[row, direction, column] * step
            total -= here * here + there * there
        squared[place] = max(total, least) / 2
        if squared[place] > squared[farthest]:
            farthest = place
    return farthest


@compiled()
def _split_at_pivots(points: Parts, order: Integers, split_size: Floats, min_size: float) -> None:
    """Split each cell by which of two far-apart rows, its pivots, a row is nearer to, as in a ball tree."""
    to_left, to_right = np.empty(len(order)), np.empty(len(order))
    pending = [(0, len(order), np.inf)]
    while pending:
        start, stop, parent_size = pending.pop()
        if stop - start < 2:
            continue
        rows = order[start:stop]
        left = rows[_farthest(points, rows, rows[0], to_left)]
        right = _farthest(points, rows, left, to_left)
        size = min(np.sqrt(to_left[right]), parent_size)
        if size <= min_size:
            continue
        _farthest(points, rows, rows[right], to_right)
        cut = 0
        for place in range(len(rows)):
            if to_left[place] < to_right[place]:
                rows[cut], rows[place] = rows[place], rows[cut]
                cut += 1
        cut += start
        split_size[cut] = size
        pending.append((start, cut, size))
        pending.append((cut, stop, size))
