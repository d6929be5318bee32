"""Exact Euclidean neighbours in many columns, at the speed of a matrix product in single precision.

The product gives a lower bound on every squared distance. Only the few pairs that it cannot rule out are
measured in double precision.
"""

from collections.abc import Iterator

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.robust import rough_extent
from skmanifoldot._parallel import blocks, single_threaded_blas, thread_map
from skmanifoldot._typing import Floats, Integers, Singles

# Lower bounds computed in one block: they stay in the cache between the product and the selection.
_BLOCK_BOUNDS = 2**19
# But a product with fewer rows than this, or than a quarter of the columns, is limited by reading the nodes.
_FEWEST_ROWS = 48

# Some rows, a table, and a number to add to each of its rows. The sums are just below the squared distances
# from those rows to the nodes, over the square of the sieve's unit.
Bounds = tuple[Integers, Singles, Floats]


class Sieve:
    """Brute-force search. The nodes' factors of the product are kept in `storage`, if that is given."""

    def __init__(self, nodes: Floats, storage: Singles | None = None) -> None:
        self.nodes = np.ascontiguousarray(nodes)
        # The centre and the unit affect the speed alone.
        self.centre, radius = rough_extent(nodes)
        self.unit = max(radius, 1e-100)
        rounded, lengths = _rounded(self.nodes, np.arange(len(nodes)), self.centre, 1 / self.unit)
        rounded[:, -1] = lengths / -2
        out = None if storage is None else storage.reshape(rounded.T.shape)
        self.factors = np.multiply(-2, rounded.T, out=out, order="C")
        self._block_rows = max(_FEWEST_ROWS, nodes.shape[1] // 4, _BLOCK_BOUNDS // len(nodes))

    def query(self, points: Floats, k: int, n_threads: int) -> tuple[Floats, Integers]:
        """Return the squared distances to each point's `k` nearest nodes, ascending, and those nodes."""
        squared, found = np.full((len(points), k), np.inf), np.zeros((len(points), k), np.intp)
        points = np.ascontiguousarray(points)

        def search(job: slice) -> None:
            for block in self.bounds(points, np.arange(job.start, job.stop)):
                some = points.take(block[0], axis=0).astype(float, copy=False)
                _select(block, self.unit**-2, some, self.nodes, squared, found)

        with single_threaded_blas():
            size = min(32 * self._block_rows, 1 + len(points) // n_threads)
            thread_map(search, blocks(len(points), size), n_threads)
        return squared, found

    def bounds(self, points: Floats, rows: Integers) -> Iterator[Bounds]:
        """Yield the bounds for some `rows` of the points, block by block."""
        # Fresh memory for each block would cost a fifth of the product.
        buffer = np.empty((min(self._block_rows, len(rows)), len(self.nodes)), np.float32)
        for block in blocks(len(rows), self._block_rows):
            rounded, lengths = _rounded(points, rows[block], self.centre, 1 / self.unit)
            yield rows[block], np.matmul(rounded, self.factors, out=buffer[: len(rounded)]), lengths


@compiled(fastmath={"reassoc", "contract"})
def _rounded(points: Floats, rows: Integers, centre: Floats, scale: float) -> tuple[Singles, Floats]:
    """Return some centred and scaled points with a column of ones, and their squared lengths."""
    rounded, lengths = np.empty((len(rows), len(centre) + 1), np.float32), np.empty(len(rows))
    for point, row in enumerate(rows):
        length, rounded[point, -1] = 0.0, 1
        for column in range(len(centre)):
            offset = (points[row, column] - centre[column]) * scale
            rounded[point, column] = offset
            length += offset * offset
        # Lower the length by more than the product's rounding error, so that the bounds stay lower bounds.
        lengths[point] = length * (1 - (2 * len(centre) + 8) * 2.0**-23) - 1e-30
        if length > 1e30:
            # A point too far out for single precision lets every pair pass.
            lengths[point] = -1e35
            for column in range(len(centre)):
                rounded[point, column] = 0
    return rounded, lengths


@compiled(fastmath={"reassoc", "contract", "nnan", "nsz"})
def _select(
    block: Bounds, scale: float, points: Floats, nodes: Floats, squared: Floats, found: Integers
) -> None:
    """Fill the sorted lists of a block's `points`. `scale` takes squared distances to the bounds' unit."""
    (rows, bounds, lengths), k = block, squared.shape[1]
    n_few = min(len(nodes), 64 * (1 + k // 16))
    n_lanes = n_few * max(1, int(np.sqrt(len(nodes) / (4 * n_few))))
    least, fewer = np.empty(n_lanes, np.float32), np.empty(n_few, np.float32)
    passed = np.empty(len(nodes) + 1, np.intp)
    for place, point in enumerate(rows):
        # A lane is a strided subset of the nodes. The k-th lowest lane minimum admits a few more than k.
        row = bounds[place]
        _lane_minima(row, least)
        _lane_minima(least, fewer)
        low, high = np.float32(-np.inf), _about_kth(fewer, k)
        while low < high:
            for node in passed[: _between(row, low, high, least, passed)]:
                insert(points[place], nodes[node], node, squared[point], found[point])
            # Rounding may have put a nearer node above the threshold.
            needed = min(squared[point, k - 1] * scale - lengths[place], 1e38)
            low, high = high, np.float32(needed + 1e-6 * abs(needed))


@compiled(fastmath={"nnan", "nsz"})
def _lane_minima(values: Singles, least: Singles) -> None:
    """Fill `least[lane]` with the minimum of ``values[lane::len(least)]``."""
    for lane in range(len(least)):
        least[lane] = values[lane]
    for first in range(len(least), len(values), len(least)):
        chunk = values[first : first + len(least)]
        for lane in range(len(chunk)):
            least[lane] = chunk[lane] if chunk[lane] < least[lane] else least[lane]


@compiled(fastmath={"nnan", "nsz"})
def _about_kth(values: Singles, k: int) -> np.float32:
    """Return a threshold that `k` of the values, or slightly more, do not exceed."""
    low = high = values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    for _ in range(30):
        middle, count = np.float32(0.75 * low + 0.25 * high), 0
        for place in range(len(values)):
            count += values[place] <= middle
        if k <= count <= k + 1:
            return middle
        low, high = (middle, high) if count < k else (low, middle)
    return high


@compiled(fastmath={"nnan", "nsz"})
def _between(row: Singles, low: float, high: float, least: Singles, passed: Integers) -> int:
    """List the places of `row` with values in (low, high], and return their number."""
    count = 0
    for lane in range(len(least)):
        if least[lane] <= high:
            for place in range(lane, len(row), len(least)):
                passed[count] = place
                count += (row[place] <= high) & (row[place] > low)
    return count


@compiled(fastmath={"reassoc", "contract", "nnan", "nsz"})
def insert(point: Floats, node: Floats, label: int, squared: Floats, found: Integers) -> None:
    """Insert a node into a point's sorted list, if it is near enough. Ties go to the lower `label`."""
    total, place = 0.0, len(squared)
    for column in range(len(point)):
        total += (np.float64(node[column]) - point[column]) ** 2
    while place and (
        squared[place - 1] > total or (squared[place - 1] == total and found[place - 1] > label)
    ):
        if place < len(squared):
            squared[place], found[place] = squared[place - 1], found[place - 1]
        place -= 1
    if place < len(squared):
        squared[place], found[place] = total, label
