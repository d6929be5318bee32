"""Neighbours in space that are not merely neighbours in time (Theiler's window)."""

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from skmanifoldot._typing import Floats, Integers, Mask

# Each search asks for this many times more candidates than the last.
GROWTH = 3
# A search may have to pass all close times. A series with more of them moves so slowly that a sample serves.
MAX_CLOSE_TIMES = 50
# In more columns than this a tree visits most points, and matrix products are faster.
MAX_TREE_COLUMNS = 15


def worth_searching(n_points: int, exclusion: int) -> int:
    """How many of `n_points` consecutive times to keep, if searches skip `exclusion` either way."""
    return n_points * MAX_CLOSE_TIMES // max(exclusion, MAX_CLOSE_TIMES)


def neighbours_apart_in_time(
    points: Floats, clock: Integers, queries: Integers, n_neighbours: int, exclusion: int
) -> tuple[Integers, Mask]:
    """Find the nearest `points` to each of `points[queries]` that are over `exclusion` away on the `clock`.

    The `clock` rises. Returns indices of shape (queries, n_neighbours), and which queries have that many.
    """
    if points.shape[1] <= MAX_TREE_COLUMNS or len(points) <= n_neighbours:
        search, n_candidates = KDTree(points).query, GROWTH * n_neighbours
    else:
        # Matrix products lose digits far from the origin.
        points = points - points.mean(axis=0)
        search = NearestNeighbors(algorithm="brute").fit(points).kneighbors
        # Each search costs a pass over all points, so the first asks for enough.
        first, stop = np.searchsorted(clock, [clock[queries] - exclusion, clock[queries] + exclusion + 1])
        n_candidates = n_neighbours + int((stop - first).max(initial=0))
    neighbours = np.zeros((len(queries), n_neighbours), dtype=np.intp)
    found = np.zeros(len(queries), dtype=bool)
    # Most queries have few close times among their neighbours, so only the others search further.
    while len(points) > n_neighbours and not found.all():
        pending = np.flatnonzero(~found)
        candidates = search(points[queries[pending]], min(n_candidates, len(points)))[1]
        apart = np.abs(clock[candidates] - clock[queries[pending], None]) > exclusion
        first_apart = np.argsort(~apart, axis=1, kind="stable")[:, :n_neighbours]
        neighbours[pending] = np.take_along_axis(candidates, first_apart, axis=1)
        found[pending] = apart.sum(axis=1) >= n_neighbours
        if n_candidates >= len(points):
            break
        n_candidates *= GROWTH
    return neighbours, found
