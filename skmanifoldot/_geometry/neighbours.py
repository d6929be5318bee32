"""Nearest neighbours among points with a local metric."""

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._geometry.points import Points
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers

# Up to this many columns a k-d tree beats comparing all pairs.
_TREE_COLUMNS = 12
# A local metric reorders neighbours, so this many times as many Euclidean ones are looked at.
_SHORTLIST = 3
# Numbers in one block of work: a few megabytes.
_BLOCK = 2**20


def nearest(points: Points, nodes: Points, k: int, n_threads: int = 1) -> tuple[Floats, Integers]:
    """Return the squared distances to each point's `k` nearest nodes, ascending, and those nodes."""
    euclidean = nodes.is_euclidean and points.is_euclidean
    wanted = min(len(nodes), k if euclidean else _SHORTLIST * k)
    if nodes.positions.shape[1] <= _TREE_COLUMNS:
        tree = KDTree(nodes.positions, balanced_tree=False)
        distances, found = tree.query(points.positions, range(1, wanted + 1), workers=n_threads)
        if euclidean:
            return distances**2, found
    else:
        found = _nearest_by_products(points.positions, nodes.positions, wanted, n_threads)

    def rank(rows: slice) -> tuple[Floats, Integers]:
        squared = points[rows, None].squared_distances(nodes[found[rows]])
        best = np.argsort(squared, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(squared, best, 1), np.take_along_axis(found[rows], best, 1)

    size = max(1, _BLOCK // (wanted * nodes.positions.shape[1]))
    squared, indices = zip(*thread_map(rank, blocks(len(points), size), n_threads), strict=True)
    return np.concatenate(squared), np.concatenate(indices)


def _nearest_by_products(points: Floats, nodes: Floats, k: int, n_threads: int) -> Integers:
    from sklearn.neighbors import NearestNeighbors

    centre = np.median(nodes, axis=0)
    search = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(nodes - centre)
    return search.kneighbors(points - centre, return_distance=False)
