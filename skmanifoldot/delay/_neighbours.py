"""Neighbours in space that are not merely neighbours in time (Theiler's window)."""

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._typing import Floats, Integers, Mask


def neighbours_apart_in_time(
    points: Floats, clock: Integers, queries: Integers, n_neighbours: int, exclusion: int
) -> tuple[Integers, Mask]:
    """Find the nearest `points` to each of `points[queries]` that are over `exclusion` away on the `clock`.

    The clock increases. Returns indices of shape (queries, n_neighbours), and which queries have that many.
    """
    close = np.searchsorted(clock, clock + exclusion, "right") - np.searchsorted(clock, clock - exclusion)
    n_candidates = min(len(points), n_neighbours + close.max())
    candidates = KDTree(points).query(points[queries], n_candidates)[1].reshape(len(queries), -1)
    apart = np.abs(clock[candidates] - clock[queries, None]) > exclusion
    first_apart = np.argsort(~apart, axis=1, kind="stable")[:, :n_neighbours]
    return np.take_along_axis(candidates, first_apart, axis=1), apart.sum(axis=1) >= n_neighbours
