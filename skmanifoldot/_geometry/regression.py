"""Local linear regression on nearest nodes."""

import numpy as np

from skmanifoldot._geometry.neighbours import nearest
from skmanifoldot._geometry.points import Points
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats

# Directions in which the neighbours spread less than this share of their variance carry no slope.
_RIDGE = 1e-3
# A fit is followed this many standard deviations of the neighbours from their mean, and no farther.
_FARTHEST = 3.0


def local_linear_weights(offsets: Floats, closeness: Floats) -> Floats:
    """Return weights of each point's neighbours whose sum over their values is a linear fit at the point.

    `offsets` (points, neighbours, columns) lead from a point to its neighbours, weighted by `closeness`.
    """
    shares = closeness / closeness.sum(axis=1, keepdims=True)
    mean = np.einsum("pk,pkd->pd", shares, offsets)
    centred = offsets - mean[:, None]
    covariance = (centred * shares[..., None]).transpose(0, 2, 1) @ centred
    ridge = _RIDGE * np.einsum("pdd->p", covariance) + 1e-24 * (1 + (mean**2).sum(axis=1))
    step = np.linalg.solve(covariance + ridge[:, None, None] * np.eye(offsets.shape[2]), -mean[..., None])
    slopes = (centred @ step)[..., 0]
    deviations = np.sqrt((shares * slopes**2).sum(axis=1, keepdims=True))
    return shares * (1 + slopes * _FARTHEST / np.maximum(deviations, _FARTHEST))


def regress(points: Floats, nodes: Floats, values: Floats, n_threads: int) -> Floats:
    """Return a continuous, bounded estimate at `points` of the function that has `values` at `nodes`."""
    k = min(len(nodes), 6 + 3 * nodes.shape[1])
    squared, found = nearest(Points.euclidean(points), Points.euclidean(nodes), k, n_threads)

    def regress_block(rows: slice) -> Floats:
        # Weights vanish at the last neighbour, so that a change of neighbours makes no jump.
        closeness = (1 - squared[rows] / squared[rows, -1:].clip(1e-300)) ** 2 + 1e-12
        weights = local_linear_weights(nodes[found[rows]] - points[rows, None], closeness)
        return np.einsum("pk,pkv->pv", weights, values[found[rows]])

    size = 1 + 2**20 // (k * max(nodes.shape[1], values.shape[1]))
    return np.concatenate(thread_map(regress_block, blocks(len(points), size), n_threads))
