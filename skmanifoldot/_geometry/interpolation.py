"""Continuous interpolation between scattered nodes, exact at the nodes and in the hull of their values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._geometry.neighbours import nearest
from skmanifoldot._geometry.points import Points
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers

# Numbers gathered for one block of rows: enough to hide Python's overhead, few enough to stay in cache.
_BLOCK_ENTRIES = 2**18
# Rows whose neighbours are held at once: some 25 MB.
_BATCH_ROWS = 2**16
# Up to this many columns the tree is worth keeping between calls. Beyond, it prunes next to nothing.
_TREE_COLUMNS = 8
# A row farther away than this many extents of the nodes sees them all at one distance, to rounding.
_HORIZON = 1e6
# Bounds the tilt where the neighbours do not surround a row, and so keeps it continuous there.
_RIDGE = 0.1


@dataclass(frozen=True)
class Interpolator:
    """Weighted means of the `values` at the nearest of the distinct `nodes`; a broken line for one column.

    More neighbours average more noise out of the values, and reach farther across a gap in the nodes.
    """

    nodes: Floats
    values: Floats
    n_neighbors: int = 24

    def __call__(self, rows: Floats, n_threads: int = 1) -> Floats:
        """Return the value at each row."""
        if self.nodes.shape[1] == 1:
            order = np.argsort(self.nodes[:, 0])
            knots = self.nodes[order, 0]
            return np.column_stack([np.interp(rows[:, 0], knots, column) for column in self.values[order].T])
        if len(self.nodes) == 1:
            return np.repeat(self.values, len(rows), axis=0)

        tree = self._tree
        reach = _HORIZON * (tree.maxes - tree.mins).max()
        rows = np.clip(rows, tree.mins - reach, tree.maxes + reach)
        # A row on a node gives that node all the weight, and this search is far cheaper than the full one.
        distance, node = tree.query(rows, distance_upper_bound=1e-150, workers=n_threads)
        result = self.values.take(node, axis=0, mode="clip")
        between = np.flatnonzero(distance > 0)
        for batch in blocks(len(between), _BATCH_ROWS):
            result[between[batch]] = self._between_nodes(rows[between[batch]], n_threads)
        return result

    def _between_nodes(self, rows: Floats, n_threads: int) -> Floats:
        wanted = min(self.n_neighbors, len(self.nodes)) + 1
        if rows.shape[1] <= _TREE_COLUMNS or wanted > len(self.nodes):
            # Past the last node, the tree gives an infinite distance.
            distances, neighbours = self._tree.query(rows, wanted, workers=n_threads)
        else:
            squared, neighbours = nearest(
                Points.euclidean(rows), Points.euclidean(self.nodes), wanted, n_threads
            )
            distances = np.sqrt(squared)

        def blend(block: slice) -> Floats:
            return self._blend(rows[block], distances[block], neighbours[block, :-1])

        size = _BLOCK_ENTRIES // (wanted * max(rows.shape[1], self.values.shape[1])) + 1
        return np.concatenate(thread_map(blend, blocks(len(rows), size), n_threads))

    def _blend(self, rows: Floats, distances: Floats, neighbours: Integers) -> Floats:
        k = neighbours.shape[1]
        # Shepard's weights, less that of the first node left out: a node joins and leaves with weight 0.
        closeness = distances[:, :1] / distances
        weights = closeness[:, :k] - closeness[:, k:]
        weights[weights[:, 0] == 0] = 1
        weights /= weights.sum(axis=1, keepdims=True)
        offsets = (self.nodes[neighbours] - rows[:, None]) / distances[:, k - 1, None, None]
        return np.einsum("rk,rkc->rc", _tilted(weights, offsets), self.values[neighbours])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.nodes, balanced_tree=False)

    def __getstate__(self) -> dict[str, object]:
        # The tree is quicker to rebuild than to ship.
        return {name: value for name, value in vars(self).items() if name != "_tree"}


def _tilted(weights: Floats, offsets: Floats) -> Floats:
    """Tilt the weights until the neighbours' mean lies near the row, but let none turn negative.

    Plain weights pull every row toward the side with more nodes, and so shrink the map at its edges.
    """
    bias = np.einsum("rk,rkc->rc", weights, offsets)
    size = np.einsum("rc,rc->r", bias, bias)[:, None]
    along = np.einsum("rkc,rc->rk", offsets, bias) - size
    variance = np.einsum("rk,rk->r", weights, along**2)[:, None] + _RIDGE * size**2
    slope = np.divide(size, variance, out=np.zeros_like(size), where=variance > 0)
    weights = weights * np.maximum(1 - slope * along, 0)
    return weights / weights.sum(axis=1, keepdims=True)
