"""Nearest neighbours among points with a local metric."""

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.points import Points
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers, Singles

# Up to this many columns a k-d tree beats comparing all pairs.
_TREE_COLUMNS = 8
# A local metric reorders neighbours, so this many times as many Euclidean ones are looked at.
_SHORTLIST = 3
# Numbers in one block of work: a few megabytes.
_BLOCK = 2**20
# A tile of nodes stays in the cache while a job's points pass over it, some columns at a time in registers.
_NODES_AT_ONCE, _COLUMNS_AT_ONCE, _POINTS_PER_JOB = 256, 8, 256


def nearest(points: Points, nodes: Points, k: int, n_threads: int = 1) -> tuple[Floats, Integers]:
    """Return the squared distances to each point's `k` nearest nodes, ascending, and those nodes."""
    euclidean = nodes.is_euclidean and points.is_euclidean
    wanted = min(len(nodes), k if euclidean else _SHORTLIST * k)
    search = _search_tree if nodes.positions.shape[1] <= _TREE_COLUMNS else _search_all
    lengths, found = search(points.positions, nodes.positions, wanted, n_threads)
    if euclidean:
        return lengths, found

    def rank(rows: slice) -> tuple[Floats, Integers]:
        squared = points[rows, None].squared_distances(nodes[found[rows]])
        best = np.argsort(squared, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(squared, best, 1), np.take_along_axis(found[rows], best, 1)

    size = max(1, _BLOCK // (wanted * nodes.positions.shape[1]))
    squared, indices = zip(*thread_map(rank, blocks(len(points), size), n_threads), strict=True)
    return np.concatenate(squared), np.concatenate(indices)


def _search_tree(points: Floats, nodes: Floats, k: int, n_threads: int) -> tuple[Floats, Integers]:
    workers = n_threads if len(points) > 4 * _POINTS_PER_JOB else 1
    distances, found = KDTree(nodes, balanced_tree=False).query(points, range(1, k + 1), workers=workers)
    return distances**2, found


def _search_all(points: Floats, nodes: Floats, k: int, n_threads: int) -> tuple[Floats, Integers]:
    """Sift all pairs by inner products in single precision, and measure those that pass exactly."""
    centre = np.median(nodes, axis=0)
    unit = max(np.abs(nodes - centre).max(), 1e-100)
    # Less than the squared lengths by more than the rounding error, so that the sieve loses no pair.
    shrunk = 1 - (nodes.shape[1] + 8) * np.finfo(np.float32).eps
    spare_columns = (0, -nodes.shape[1] % _COLUMNS_AT_ONCE)
    rough = np.pad((nodes - centre) / unit, [(0, -len(nodes) % _NODES_AT_ONCE), spare_columns])
    lengths = (shrunk * (rough**2).sum(axis=1)).astype(np.float32).reshape(-1, _NODES_AT_ONCE)
    tiles = rough.reshape(*lengths.shape, -1).transpose(0, 2, 1).reshape(len(lengths), -1)
    tiles, nodes = _aligned(tiles), np.ascontiguousarray(nodes)
    squared, found = np.full((len(points), k), np.inf), np.zeros((len(points), k), np.intp)

    def search(rows: slice) -> None:
        scaled = np.pad((points[rows] - centre) / unit, [(0, 0), spare_columns])
        # A point too far out for single precision lets every pair pass.
        in_range = np.abs(scaled).max(axis=1) < 1e15
        scaled[~in_range] = 0
        offsets = np.where(in_range, shrunk * (scaled**2).sum(axis=1) - 1e-30, -np.inf)
        sieve = np.ascontiguousarray(-2 * scaled, np.float32), offsets, tiles, lengths, unit**-2
        _keep_nearest(np.ascontiguousarray(points[rows]), nodes, *sieve, squared[rows], found[rows])

    thread_map(search, blocks(len(points), _POINTS_PER_JOB), n_threads)
    return squared, found


def _aligned(values: Floats) -> Singles:
    """Copy to single precision at the start of a cache line, so that no vector load spans two."""
    room = np.empty(values.size + 16, np.float32)
    aligned = room[-room.ctypes.data % 64 // 4 :][: values.size].reshape(values.shape)
    aligned[...] = values
    return aligned


@compiled(fastmath={"reassoc", "contract", "nnan", "nsz"})
def _keep_nearest(
    points: Floats,
    nodes: Floats,
    factors: Singles,
    offsets: Floats,
    tiles: Singles,
    lengths: Singles,
    scale: float,
    squared: Floats,
    found: Integers,
) -> None:
    """Insert every node that is near enough into each point's sorted list."""
    last, totals = squared.shape[1] - 1, np.empty(_NODES_AT_ONCE, np.float32)
    words = np.empty(_NODES_AT_ONCE // 8, np.uint64)
    passed = words.view(np.uint8)
    for turn in range(len(tiles)):
        # In spatial order each tile could improve on the last, so a prime stride mixes them up.
        tile = turn * 1_000_003 % len(tiles)
        for point in range(len(points)):
            for node in range(_NODES_AT_ONCE):
                totals[node] = lengths[tile, node]
            for first in range(0, factors.shape[1], _COLUMNS_AT_ONCE):
                here, there = factors[point, first:], tiles[tile, first * _NODES_AT_ONCE :]
                for node in range(_NODES_AT_ONCE):
                    total = totals[node]
                    for column in range(_COLUMNS_AT_ONCE):
                        total += there[column * _NODES_AT_ONCE + node] * here[column]
                    totals[node] = total
            bound = np.float32(squared[point, last] * scale - offsets[point])
            for node in range(_NODES_AT_ONCE):
                passed[node] = totals[node] <= bound
            # Few pass, so they are looked for eight at a time.
            for word in range(len(words)):
                if words[word]:
                    for node in range(8 * word, 8 * word + 8):
                        if totals[node] <= bound:
                            _insert(points, point, nodes, tile * _NODES_AT_ONCE + node, squared, found)
                            bound = np.float32(squared[point, last] * scale - offsets[point])


@compiled(inline="always")
def _insert(points: Floats, point: int, nodes: Floats, node: int, squared: Floats, found: Integers) -> None:
    """Put a node in its place in a point's sorted list, if it has one and is not padding."""
    if node >= len(nodes):
        return
    total, place = 0.0, squared.shape[1] - 1
    for column in range(points.shape[1]):
        total += (nodes[node, column] - points[point, column]) ** 2
    if total < squared[point, place]:
        while place and squared[point, place - 1] > total:
            squared[point, place], found[point, place] = squared[point, place - 1], found[point, place - 1]
            place -= 1
        squared[point, place], found[point, place] = total, node
