"""Continuous interpolation between scattered nodes, exact at the nodes and in the hull of their values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._geometry.bulk import centre_of, wildness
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
# The least distance whose square is no rounding of zero.
_TOUCHING = 1e-150
# A linear fit needs this many nodes for each column, and ignores directions thinner than this share.
_NODES_PER_COLUMN, _REDUNDANT = 10, 1e-12
# Stretched distances must cut the error at so many nodes to this share, which chance seldom does.
_PROBES, _CLEAR_GAIN = 512, 0.75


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

        tree = self._plain.tree
        reach = _HORIZON * (tree.maxes - tree.mins).max()
        rows = np.clip(rows, tree.mins - reach, tree.maxes + reach)
        # A row on a node gives that node all the weight, and this search is far cheaper than the full one.
        distance, node = tree.query(rows, distance_upper_bound=_TOUCHING, workers=n_threads)
        result = self.values.take(node, axis=0, mode="clip")
        between = np.flatnonzero(distance > 0)
        for batch in blocks(len(between), _BATCH_ROWS):
            result[between[batch]] = self._chosen.estimate(rows[between[batch]], n_threads)
        return result

    @cached_property
    def _plain(self) -> "_Blend":
        return _Blend(self.nodes, self.values, self.n_neighbors)

    @cached_property
    def _chosen(self) -> "_Blend":
        """Measure distances plainly, unless stretched ones predict left-out nodes clearly better.

        Where the columns differ in units, the plainly nearest nodes are near in the widest column alone.
        """
        n_nodes, n_columns = self.nodes.shape
        if n_nodes <= max(_NODES_PER_COLUMN * n_columns, self.n_neighbors + 1):
            return self._plain
        centre, stretch = _stretch(self.nodes, self.values)
        stretched = _Blend((self.nodes - centre) @ stretch, self.values, self.n_neighbors, (centre, stretch))
        return stretched if stretched.error() < _CLEAR_GAIN * self._plain.error() else self._plain

    def __getstate__(self) -> dict[str, object]:
        # The trees are quicker to rebuild than to ship.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True)
class _Blend:
    """Weighted means by the distances among `nodes`, which a row joins as `(row - centre) @ stretch`."""

    nodes: Floats
    values: Floats
    n_neighbors: int
    frame: tuple[Floats, Floats] | None = None

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.nodes, balanced_tree=False)

    @cached_property
    def trust(self) -> Floats:
        """A wild value fades so fast with distance that it drags no other node's surroundings along."""
        return np.clip(wildness(self.values), 1, 1e50) ** -2

    def estimate(self, rows: Floats, n_threads: int) -> Floats:
        if self.frame is not None:
            # Unlike BLAS, this rounds a row the same way in any batch.
            rows = np.einsum("rc,cd->rd", rows - self.frame[0], self.frame[1])
        distances, neighbours = self._search(rows, min(self.n_neighbors, len(self.nodes)) + 1, n_threads)
        return self._means(rows, distances, neighbours, n_threads)

    def error(self) -> float:
        """Return the median error at some nodes, each estimated from the others."""
        probes = slice(None, None, len(self.nodes) // _PROBES + 1)
        distances, neighbours = self._search(self.nodes[probes], self.n_neighbors + 2, 1)
        estimates = self._means(self.nodes[probes], distances[:, 1:], neighbours[:, 1:], 1)
        return float(np.median(np.linalg.norm(estimates - self.values[probes], axis=1)))

    def _search(self, rows: Floats, wanted: int, n_threads: int) -> tuple[Floats, Integers]:
        if rows.shape[1] <= _TREE_COLUMNS or wanted > len(self.nodes):
            # Past the last node, the tree gives an infinite distance.
            return self.tree.query(rows, wanted, workers=n_threads)
        squared, neighbours = nearest(Points.euclidean(rows), Points.euclidean(self.nodes), wanted, n_threads)
        return np.sqrt(squared), neighbours

    def _means(self, rows: Floats, distances: Floats, neighbours: Integers, n_threads: int) -> Floats:
        k, trust = neighbours.shape[1] - 1, self.trust

        def blend(block: slice) -> Floats:
            near, apart = neighbours[block, :k], distances[block].clip(_TOUCHING)
            # Shepard's weights, less that of the first node left out: a node joins and leaves with weight 0.
            closeness = apart[:, :1] / apart
            weights = closeness[:, :k] - closeness[:, k:]
            weights[weights[:, 0] == 0] = 1
            weights *= trust[near]
            weights /= weights.sum(axis=1, keepdims=True)
            offsets = (self.nodes[near] - rows[block, None]) / apart[:, k - 1, None, None]
            return np.einsum("rk,rkc->rc", _tilted(weights, offsets), self.values[near])

        size = _BLOCK_ENTRIES // (k * max(rows.shape[1], self.values.shape[1])) + 1
        return np.concatenate(thread_map(blend, blocks(len(rows), size), n_threads))


def _stretch(nodes: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return a centre and a matrix under which a step counts both for itself and for its linear effect."""
    bulk = (wildness(nodes) <= 1) & (wildness(values) <= 1)
    centre = centre_of(nodes)
    steps, effects = (side[bulk] - centre_of(side) for side in (nodes, values))
    steps, effects = ((side - side.mean(axis=0)) / (np.linalg.norm(side) or 1.0) for side in (steps, effects))
    slopes = np.linalg.lstsq(steps, effects, rcond=_REDUNDANT)[0]
    return centre, np.linalg.qr(np.r_[np.eye(len(slopes)), slopes.T]).R.T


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
