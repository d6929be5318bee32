"""Continuous weights on the nearest nodes: Shepard's inverse distances, and local linear regression."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.graphs import neighbor_matrix
from skmanifoldot._geometry.neighbors import LEAST_DISTANCE, NeighborIndex
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats

# Distances this close count as equal, so that rounding does not choose among the nodes of a lattice.
_TIE = 1e-9
# Nodes that share in a blend at one position.
_N_BLENDED = 4
# Numbers in one block of a blend's temporary arrays, so that they stay in the cache.
_BLOCK_NUMBERS = 100_000
# A ridge of this fraction of the neighbours' total variance damps the slope where they hardly spread.
_RIDGE = 1e-3
# A fit extrapolates at most this many standard deviations of the neighbours from their mean.
_FARTHEST = 3.0


def shepard_weights(distances: Floats) -> Floats:
    """Return positive weights, not normalised, for all but the last of each row's ascending `distances`.

    They are inverse distances less that of the last node, so a node joins and leaves with weight 0.
    """
    distances = distances.clip(LEAST_DISTANCE)
    closeness = distances[:, :1] / distances
    return closeness[:, :-1] - (1 - _TIE) * closeness[:, -1:]


def blend_nearest(
    nodes: Floats, positions: Floats, fill: Callable[[slice, csr_array], None], row_cost: int, n_threads: int
) -> None:
    """Call `fill` on blocks of rows with weights on the nodes, continuous in the position and 1 at a node."""
    index = NeighborIndex.of(nodes)

    def weigh(rows: slice) -> None:
        squared, near = index.query(positions[rows], _N_BLENDED + 1)
        weights = shepard_weights(np.sqrt(squared))
        weights /= weights.sum(axis=1, keepdims=True)
        fill(rows, neighbor_matrix(weights, near[:, :-1], len(nodes)))

    thread_map(weigh, blocks(len(positions), 1 + _BLOCK_NUMBERS // row_cost), n_threads)


def local_linear_weights(offsets: Floats, closeness: Floats) -> Floats:
    """Return weights of each point's neighbours whose sum over their values is a linear fit at the point.

    `offsets` (points, neighbours, columns) lead from a point to its neighbours, weighted by `closeness`.
    """
    fractions = closeness / closeness.sum(axis=1, keepdims=True)
    mean = np.einsum("pk,pkd->pd", fractions, offsets)
    centred = offsets - mean[:, None]
    covariance = (centred * fractions[..., None]).transpose(0, 2, 1) @ centred
    ridge = _RIDGE * np.einsum("pdd->p", covariance) + 1e-24 * (1 + (mean**2).sum(axis=1))
    step = np.linalg.solve(covariance + ridge[:, None, None] * np.eye(offsets.shape[2]), -mean[..., None])
    slopes = (centred @ step)[..., 0]
    deviations = np.sqrt((fractions * slopes**2).sum(axis=1, keepdims=True))
    return fractions * (1 + slopes * _FARTHEST / np.maximum(deviations, _FARTHEST))


def regress(points: Floats, index: NeighborIndex, values: Any, n_threads: int) -> Any:
    """Return a continuous, bounded estimate at `points` of the function that has `values` at the nodes.

    Sparse values give a sparse estimate.
    """
    nodes = index.nodes.positions
    k = min(len(nodes), 6 + 3 * nodes.shape[1])
    squared, found = index.query(points, k, n_threads)

    def weigh(rows: slice) -> Floats:
        # Weights vanish at the last neighbour, so that a change of neighbours makes no jump.
        closeness = (1 - squared[rows] / squared[rows, -1:].clip(1e-300)) ** 2 + 1e-12
        return local_linear_weights(nodes[found[rows]] - points[rows, None], closeness)

    weights = np.concatenate(
        thread_map(weigh, blocks(len(points), 1 + _BLOCK_NUMBERS // (k * nodes.shape[1])), n_threads)
    )
    return neighbor_matrix(weights, found, len(nodes)) @ values
