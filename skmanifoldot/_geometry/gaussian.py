"""The truncated Gaussian kernel between points and nodes, in time proportional to its non-zero pairs.

A pair's exponent is its squared distance over the smaller of its two bandwidths, so a wide kernel in a
sparse region never reaches into a dense one. Points go in tiles of near neighbours: each tile gathers the
nodes within the cutoff once, and its points then run over those in vectorised loops.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.neighbors import Parts, Points
from skmanifoldot._geometry.partition import build_metric_tree
from skmanifoldot._parallel import thread_map
from skmanifoldot._typing import Floats, Integers, Mask

# Diameter of a tile in kernel widths: larger ones gather less often, but gather more nodes past the cutoff.
_TILE = 1.5
# Tiles in one job. A job first gathers the nodes near all of them, so few tiles look at every node.
_TILES_PER_JOB = 128
# Below this many points, threads cost more than they save.
_THREADED_POINTS = 3000
# Most points have a node within this exponent. The others are done again with a larger search radius.
_FIRST_SLACK = 1.0


@dataclass(frozen=True)
class GaussianKernel:
    """``exp(-t) - exp(-cutoff)`` where the exponent `t` is below `cutoff`, and 0 beyond."""

    nodes: Points
    bandwidths: Floats
    cutoff: float

    def restricted(self, kept: Mask) -> "GaussianKernel":
        return GaussianKernel(self.nodes[kept], self.bandwidths[kept], self.cutoff)

    def exponents(self, n_threads: int) -> csr_array:
        """Return the exponent of each pair of nodes within the cutoff. The nodes must be in tree order."""
        n_threads = n_threads if len(self.nodes) > _THREADED_POINTS / 2 else 1
        nodes, table = self.nodes, self._table(np.arange(len(self.nodes), dtype=float)[:, None])
        steps = nodes[1:].squared_distances(nodes[:-1])
        # A tile starts at every eighth node, and at each long jump, across which it would gather everything.
        opens_tile = np.r_[True, steps > 2 * self.cutoff * self.bandwidths[1:]]
        opens_tile[::8] = True
        job = partial(_pairs, table, nodes.parts, self.cutoff)
        parts = thread_map(job, _jobs(np.flatnonzero(opens_tile), len(nodes)), n_threads)
        lengths, columns, exponents = map(np.concatenate, zip(*parts, strict=True))
        bounds = np.r_[0, np.cumsum(lengths)].astype(np.int32)
        return csr_array((exponents, columns, bounds), shape=(len(nodes),) * 2)

    def average(
        self, points: Points, weights: Floats, values: Floats, n_threads: int, progress: str | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Return each point's mean of the nodes' `values` under the kernel times `weights`.

        The cutoff counts from a point's nearest node, so the mean exists however far away the point is.
        Also returns the logarithm of the total weight, and the point's bandwidth.
        """
        table = self._table(np.c_[weights, values])
        results = np.empty((len(points), values.shape[1] + 2))
        n_threads = n_threads if len(points) > _THREADED_POINTS else 1
        points, todo, slack = Points(*points.parts), np.arange(len(points)), _FIRST_SLACK
        while len(todo):
            tile = _TILE * np.sqrt(slack) * np.sqrt(np.median(self.bandwidths))
            tree = build_metric_tree(points, tile, n_threads)
            points, todo = points[tree.order], todo[tree.order]
            job = partial(_average, table, points.parts, self.cutoff, slack, todo, results)
            again = np.concatenate(thread_map(job, _jobs(tree.starts(tile), len(todo)), n_threads, progress))
            points, todo, progress = points[again], todo[again], None
            slack = 8 * slack if slack < 500 else 1e300
        return results[:, 2:], results[:, 0], results[:, 1]

    def _table(self, extra: Floats) -> Floats:
        """Return a column for each node: position, shrink, scale, inverse bandwidth, then `extra`."""
        nodes = self.nodes
        metrics = np.c_[nodes.shrink.reshape(len(nodes), -1), nodes.scale]
        return np.c_[nodes.positions, metrics, 1 / self.bandwidths, extra].T.copy()


def _jobs(starts: Integers, n_points: int) -> list[Integers]:
    bounds = np.append(starts, n_points)
    return [bounds[first : first + _TILES_PER_JOB + 1] for first in range(0, len(starts), _TILES_PER_JOB)]


@compiled(fastmath={"contract", "nnan", "nsz"})
def exp(x: float) -> float:
    """Return e**x to 13 digits for x <= 700. Below -700 it stays at e**-700.

    Unlike the C library's, this exponential lets numba vectorise a loop.
    """
    x = x if x > -700.0 else -700.0
    twos = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - twos * 0.6931471805599453
    # Taylor's series to degree 11 suffices, as |r| <= log(2) / 2.
    tail = 1 / 720 + r * (
        1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800))))
    )
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))
    return series * np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)


@compiled(fastmath=True)
def _squared_distances(
    table: Floats, count: int, position: Floats, scale: float, shrink: Floats, work: Floats
) -> None:
    """Fill `work[0]` with the squared distances from one point to the first `count` nodes."""
    rank, n_columns = shrink.shape
    squared, here, there = work[0], work[1], work[2]
    for node in range(count):
        squared[node] = 0.0
    for column in range(n_columns):
        coordinates, coordinate = table[column], position[column]
        for node in range(count):
            step = coordinates[node] - coordinate
            squared[node] += step * step
    scales = table[n_columns * (rank + 1)]
    for node in range(count):
        squared[node] *= 0.5 * (scale + scales[node])
    for direction in range(rank):
        for node in range(count):
            here[node] = there[node] = 0.0
        for column in range(n_columns):
            coordinates, coordinate = table[column], position[column]
            own, theirs = shrink[direction, column], table[n_columns * (direction + 1) + column]
            for node in range(count):
                step = coordinates[node] - coordinate
                here[node] += own * step
                there[node] += theirs[node] * step
        for node in range(count):
            rest = squared[node] - 0.5 * (here[node] * here[node] + there[node] * there[node])
            squared[node] = rest if rest > 0 else 0.0


@compiled()
def _gather(table: Floats, count: int, points: Parts, tiles: Integers, cutoff: float, near: Floats) -> int:
    """Copy to `near` the nodes that may be within the cutoff of some tiles, and return their number."""
    (positions, scale, shrink), start, stop = points, tiles[0], tiles[-1]
    rank, n_columns = shrink.shape[1:]
    centre, no_shrink, work = np.zeros(n_columns), np.zeros((rank, n_columns)), np.empty((3, count))
    for point in range(start, stop):
        for column in range(n_columns):
            centre[column] += positions[point, column] / (stop - start)
    # `radius` bounds the points' squared distances from the centre, and `least_scale` their metrics below.
    radius, least_scale = 0.0, np.inf
    for point in range(start, stop):
        squared, lower_bound = 0.0, scale[point]
        for column in range(n_columns):
            step = positions[point, column] - centre[column]
            squared += step * step
            for direction in range(rank):
                lower_bound -= shrink[point, direction, column] * shrink[point, direction, column]
        radius = squared if squared > radius else radius
        least_scale = lower_bound if lower_bound < least_scale else least_scale
    least_scale = least_scale if least_scale > 0 else 0.0

    _squared_distances(table, count, centre, least_scale, no_shrink, work)
    beyond, scales, precision = work[0], table[n_columns * (rank + 1)], table[n_columns * (rank + 1) + 1]
    for node in range(count):
        gap = np.sqrt(beyond[node]) - np.sqrt(0.5 * (least_scale + scales[node]) * radius)
        beyond[node] = gap * abs(gap) * precision[node]
    found = 0
    for node in range(count):
        if beyond[node] <= cutoff:
            for row in range(len(table)):
                near[row, found] = table[row, node]
            found += 1
    return found


@compiled()
def _pairs(table: Floats, nodes: Parts, cutoff: float, tiles: Integers) -> tuple[Integers, Integers, Floats]:
    """Return the rows of the sparse matrix of exponents for the nodes of some tiles."""
    region, near, work = np.empty(table.shape), np.empty(table.shape), np.empty((3, table.shape[1]))
    (positions, scale, shrink), first, last = nodes, tiles[0], tiles[-1]
    in_region = _gather(table, table.shape[1], nodes, tiles, cutoff, region)
    lengths, capacity = np.empty(last - first, np.intp), (last - first) * in_region + 1
    columns, exponents = np.empty(capacity, np.int32), np.empty(capacity)
    own, precision, indices, filled = table[-2], near[-2], near[-1], 0
    for tile in range(len(tiles) - 1):
        count = _gather(region, in_region, nodes, tiles[tile : tile + 2], cutoff, near)
        for point in range(tiles[tile], tiles[tile + 1]):
            _squared_distances(near, count, positions[point], scale[point], shrink[point], work)
            before = filled
            for node in range(count):
                exponent = work[0, node] * (precision[node] if precision[node] > own[point] else own[point])
                columns[filled], exponents[filled] = indices[node], exponent
                filled += exponent < cutoff
            lengths[point - first] = filled - before
    return lengths, columns[:filled], exponents[:filled]


@compiled(fastmath={"reassoc", "contract", "nnan", "nsz"})
def _weigh(
    squared: Floats, precision: Floats, own: float, weights: Floats, count: int, cutoff: float, kernel: Floats
) -> tuple[float, float]:
    """Fill `kernel` with the weighted kernel over its peak. Return the least exponent and the sum."""
    least = 1e300
    for node in range(count):
        exponent = squared[node] * (precision[node] if precision[node] > own else own)
        kernel[node] = exponent
        least = exponent if exponent < least else least
    total, edge = 0.0, exp(-cutoff)
    for node in range(count):
        height = exp(least - kernel[node]) - edge
        kernel[node] = weights[node] * (height if height > 0 else 0.0)
        total += kernel[node]
    return least, total


@compiled(fastmath={"reassoc", "contract", "nsz"})
def _average(
    table: Floats, points: Parts, cutoff: float, slack: float, places: Integers, out: Floats, tiles: Integers
) -> Integers:
    """Fill in the results of some tiles at their `places`. Return the points with no node within `slack`."""
    region, near, work = np.empty(table.shape), np.empty(table.shape), np.empty((3, table.shape[1]))
    positions, scale, shrink = points
    in_region = _gather(table, table.shape[1], points, tiles, cutoff + slack, region)
    row = shrink.shape[2] * (shrink.shape[1] + 1) + 1
    precision, weights, squared, kernel = near[row], near[row + 1], work[0], work[1]
    again, n_again = np.empty(tiles[-1] - tiles[0], np.intp), 0
    for tile in range(len(tiles) - 1):
        count = _gather(region, in_region, points, tiles[tile : tile + 2], cutoff + slack, near)
        varies = False
        for node in range(count):
            varies |= precision[node] != precision[0]
        for point in range(tiles[tile], tiles[tile + 1]):
            _squared_distances(near, count, positions[point], scale[point], shrink[point], work)
            least, total = _weigh(squared, precision, 0.0, weights, count, cutoff, kernel)
            own = precision[0]
            if varies:
                # A point's inverse bandwidth is the kernel's mean of those of the nodes.
                own = 0.0
                for node in range(count):
                    own += kernel[node] * precision[node]
                own /= total
                least, total = _weigh(squared, precision, own, weights, count, cutoff, kernel)
            if least > slack:
                again[n_again] = point
                n_again += 1
                continue
            result = out[places[point]]
            result[0], result[1] = np.log(total) - least, 1 / own
            for column in range(len(result) - 2):
                values, mean = near[row + 2 + column], 0.0
                for node in range(count):
                    mean += kernel[node] * values[node]
                result[column + 2] = mean / total
    return again[:n_again]
