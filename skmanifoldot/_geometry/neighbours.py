"""Nearest neighbours among points with a local metric."""

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.points import Points
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers

# Up to this many columns a k-d tree beats comparing all pairs.
_TREE_COLUMNS = 8
# A local metric reorders neighbours, so this many times as many Euclidean ones are looked at.
_SHORTLIST = 3
# Numbers in one block of work: a few megabytes.
_BLOCK = 2**20
# A tile of nodes stays in the cache while a job's points pass over it, some columns at a time in registers.
_NODES_AT_ONCE, _COLUMNS_AT_ONCE, _POINTS_PER_JOB = 128, 8, 256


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
    """Compare all pairs by their differences, which unlike inner products keep their digits at any offset."""
    spare_columns = -nodes.shape[1] % _COLUMNS_AT_ONCE
    padded = np.pad(nodes, [(0, -len(nodes) % _NODES_AT_ONCE), (0, spare_columns)])
    tiles = (
        padded.reshape(-1, _NODES_AT_ONCE, padded.shape[1])
        .transpose(0, 2, 1)
        .reshape(-1, _NODES_AT_ONCE * padded.shape[1])
    )
    squared, found = np.full((len(points), k), np.inf), np.zeros((len(points), k), np.intp)

    def search(rows: slice) -> None:
        block = np.pad(points[rows], [(0, 0), (0, spare_columns)])
        _keep_nearest(block, tiles, len(nodes), squared[rows], found[rows])

    thread_map(search, blocks(len(points), _POINTS_PER_JOB), n_threads)
    return squared, found


@compiled(fastmath={"contract", "nnan", "nsz"})
def _keep_nearest(points: Floats, tiles: Floats, n_nodes: int, squared: Floats, found: Integers) -> None:
    """Insert every node that is near enough into each point's sorted list."""
    last, totals = squared.shape[1] - 1, np.empty(_NODES_AT_ONCE)
    for turn in range(len(tiles)):
        # In spatial order each tile could improve on the last, so a prime stride mixes them up.
        tile = turn * 1_000_003 % len(tiles)
        for point in range(len(points)):
            for node in range(_NODES_AT_ONCE):
                totals[node] = 0.0
            for first in range(0, points.shape[1], _COLUMNS_AT_ONCE):
                here, there = points[point, first:], tiles[tile, first * _NODES_AT_ONCE :]
                for node in range(_NODES_AT_ONCE):
                    total = totals[node]
                    for column in range(_COLUMNS_AT_ONCE):
                        step = there[column * _NODES_AT_ONCE + node] - here[column]
                        total += step * step
                    totals[node] = total
            bound, n_nearer = squared[point, last], 0
            for node in range(_NODES_AT_ONCE):
                n_nearer += totals[node] < bound
            if not n_nearer:
                continue
            for node in range(min(_NODES_AT_ONCE, n_nodes - tile * _NODES_AT_ONCE)):
                if totals[node] < bound:
                    place = last
                    while place and squared[point, place - 1] > totals[node]:
                        squared[point, place] = squared[point, place - 1]
                        found[point, place] = found[point, place - 1]
                        place -= 1
                    squared[point, place], found[point, place] = totals[node], tile * _NODES_AT_ONCE + node
                    bound = squared[point, last]
