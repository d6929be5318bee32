"""Continuous interpolation between scattered nodes, exact at the nodes, by Shepard's weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._geometry.graphs import neighbor_matrix
from skmanifoldot._geometry.moments import deviation
from skmanifoldot._geometry.neighbors import LEAST_DISTANCE, Lists, NeighborIndex, nearest_by
from skmanifoldot._geometry.robust import centre_of, evenly_spaced
from skmanifoldot._geometry.smoothing import shepard_weights
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats

# Numbers gathered for one block of rows: enough to hide Python's overhead, few enough to stay in cache.
_BLOCK_ENTRIES = 2**16
# Rows whose neighbours are held at once: some 25 MB.
_BATCH_ROWS = 2**16
# A row farther away than this many extents of the nodes sees them all at one distance, to rounding.
_FARTHEST = 1e6
# Nodes that are left out, one at a time, to choose the distance and the power of the weights.
_PROBES = 400
# A learned distance needs this many nodes for each column, and must cut the error to this fraction.
_NODES_PER_COLUMN, _CLEAR_GAIN = 10, 0.75
# Bounds the bias correction where the neighbours do not surround a row, and so keeps it continuous there.
_RIDGE = 0.1
# The powers that the weights may be raised to. Past the last, the nearest node has nearly all the weight.
_POWERS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24)
# A higher power adds noise, and is not worth a gain of less than this fraction of the spread.
_LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Interpolator:
    """Weighted means of the `values` at the nearest of the distinct `nodes`; piecewise linear in one column.

    More neighbours average more noise out of the values, and reach farther across a gap in the nodes.
    Without a `trend`, the result lies in the hull of the values.
    """

    nodes: Floats
    values: Floats
    n_neighbors: int = 24
    # Rows are compared in these coordinates, by this function's table of distances or else Euclidean ones.
    chart: Callable[[Floats], Floats] = np.asarray
    distances: Callable[[Floats, Floats], Floats] | None = None
    # Fits a smooth function to the nodes' coordinates. Only the values' residuals from it are averaged.
    fit_trend: Callable[[Floats], Callable[[Floats], Floats]] | None = None
    # The weights are sharpened until estimates keep this fraction of the spread of the values under `mass`.
    spread: float = 0.0
    mass: Floats | None = None

    def __call__(self, rows: Floats, n_threads: int = 1) -> Floats:
        """Return the value at each row."""
        if self.nodes.shape[1] == 1:
            order = np.argsort(self.nodes[:, 0])
            knots = self.nodes[order, 0]
            return np.column_stack([np.interp(rows[:, 0], knots, column) for column in self.values[order].T])
        if len(self.nodes) == 1:
            return np.repeat(self.values, len(rows), axis=0)

        # A row on a node gives that node all the weight, and this search is far cheaper than the full one.
        gaps, node = self._tree.query(rows, p=np.inf, distance_upper_bound=LEAST_DISTANCE, workers=n_threads)
        result, between = self.values.take(node, axis=0, mode="clip"), np.flatnonzero(gaps)
        for batch in blocks(len(between), _BATCH_ROWS):
            result[between[batch]] = self._estimate(self.chart(rows[between[batch]]), n_threads)
        return result

    def _estimate(self, rows: Floats, n_threads: int) -> Floats:
        means = self._means
        if self.distances is None:
            low, high = means.nodes.min(axis=0), means.nodes.max(axis=0)
            rows = np.clip(rows, low - _FARTHEST * (high - low).max(), high + _FARTHEST * (high - low).max())
        return self._trend(rows) + means.at(
            rows, means.query(rows, means.k, n_threads), self._power, n_threads
        )

    @cached_property
    def _tree(self) -> KDTree:
        # A match follows one branch, so a tree serves in any number of columns, and the crudest will do.
        return KDTree(self.nodes, balanced_tree=False, compact_nodes=False)

    @cached_property
    def _trend(self) -> Callable[[Floats], Floats]:
        if self.fit_trend is None:
            return lambda rows: np.zeros((len(rows), 1))
        return self.fit_trend(self.chart(self.nodes))

    @cached_property
    def _means(self) -> "_LocalMeans":
        """In unlike units, Euclidean neighbours are near in the widest column alone, so try a stretch."""
        nodes, k = self.chart(self.nodes), min(self.n_neighbors, len(self.nodes))
        corrects_bias = self.fit_trend is None and self.distances is None
        plain = _LocalMeans(nodes, self.values - self._trend(nodes), k, self.distances, corrects_bias)
        if self.distances or len(nodes) <= max(_NODES_PER_COLUMN * nodes.shape[1], self.n_neighbors):
            return plain
        stretched = replace(plain, stretch=_fit_stretch(nodes, self.values))
        before, after = (np.median(np.linalg.norm(means.errors(1), axis=1)) for means in (plain, stretched))
        return stretched if after < _CLEAR_GAIN * before else plain

    @cached_property
    def _power(self) -> float:
        """The least power of the weights that keeps the spread, at nodes that are left out in turn.

        In many dimensions all neighbours are about equally far, so a low power regresses to the overall mean.
        """
        probes, spreads = evenly_spaced(len(self.nodes), _PROBES), []
        mass = np.ones(len(probes)) if self.mass is None else self.mass[probes]
        whole = deviation(self.values[probes], mass) if len(probes) > 2 and mass.any() else 0
        if not (self.spread and whole):
            return 1
        for power in _POWERS:
            spreads.append(deviation(self.values[probes] + self._means.errors(power), mass) / whole)
            if spreads[-1] >= self.spread + _LEAST_GAIN:
                break
        return _POWERS[np.argmax(np.array(spreads) >= min(self.spread, max(spreads) - _LEAST_GAIN))]


@dataclass(frozen=True)
class _LocalMeans:
    """Means over the `k` nearest nodes, by a table of `distances` or by Euclidean ones after a `stretch`."""

    nodes: Floats
    values: Floats
    k: int
    distances: Callable[[Floats, Floats], Floats] | None
    corrects_bias: bool
    stretch: Callable[[Floats], Floats] = np.asarray

    def query(self, rows: Floats, k: int, n_threads: int) -> Lists:
        """Return the distances, not squared, to the `k` + 1 nearest nodes: infinite past the last."""
        nodes, n_found = self.nodes, min(k + 1, len(self.nodes))
        if table := self.distances:
            # A table a quarter of the usual size is still in the cache when it is searched.
            cost = 4 * len(nodes)
            lengths, found = nearest_by(
                lambda at: table(rows[at], nodes), len(rows), cost, n_found, n_threads
            )
        else:
            squared, found = self._index.query(self.stretch(rows), n_found, n_threads)
            lengths = np.sqrt(squared)
        return np.pad(lengths, ((0, 0), (0, k + 1 - n_found)), constant_values=np.inf), found

    def at(self, rows: Floats, lists: Lists, power: float, n_threads: int = 1) -> Floats:
        (lengths, found), k = lists, lists[0].shape[1] - 1

        def blend(block: slice) -> Floats:
            near, weights = found[block, :k], shepard_weights(lengths[block])
            weights = (weights / weights[:, :1]) ** power
            weights /= weights.sum(axis=1, keepdims=True)
            if self.corrects_bias:
                offsets = self._index.nodes.positions[near] - self.stretch(rows[block])[:, None]
                weights = _bias_corrected(weights, offsets)
            return neighbor_matrix(weights, near, len(self.nodes)) @ self.values

        return np.concatenate(thread_map(blend, blocks(len(rows), _BLOCK_ENTRIES // k + 1), n_threads))

    def errors(self, power: float) -> Floats:
        """Return the error of each probe's estimate from the other nodes."""
        probes = evenly_spaced(len(self.nodes), _PROBES)
        return self.at(self.nodes[probes], self._around_probes, power) - self.values[probes]

    @cached_property
    def _around_probes(self) -> Lists:
        probes = self.nodes[evenly_spaced(len(self.nodes), _PROBES)]
        lengths, found = self.query(probes, min(self.k + 1, len(self.nodes)), 1)
        return lengths[:, 1:], found[:, 1:]

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex.of(self.stretch(self.nodes))


def _fit_stretch(nodes: Floats, values: Floats) -> Callable[[Floats], Floats]:
    """Return a linear map whose metric adds a step's length and its linear effect on the values."""
    centre = centre_of(nodes)
    steps, effects = nodes - centre, values - centre_of(values)
    steps, effects = ((side - side.mean(axis=0)) / (np.linalg.norm(side) or 1.0) for side in (steps, effects))
    slopes = np.linalg.lstsq(steps, effects, rcond=1e-12)[0]
    matrix = np.linalg.qr(np.r_[np.eye(len(slopes)), slopes.T]).R.T
    return lambda rows: (rows - centre) @ matrix


def _bias_corrected(weights: Floats, offsets: Floats) -> Floats:
    """Change the weights until the neighbours' mean lies near the row, but let none turn negative.

    Plain weights are biased toward the side with more nodes, and so shrink the map at its boundary.
    """
    offsets = offsets / np.abs(offsets).max(axis=(1, 2), keepdims=True)
    bias = np.einsum("rk,rkc->rc", weights, offsets)
    size = np.einsum("rc,rc->r", bias, bias)[:, None]
    along = np.einsum("rkc,rc->rk", offsets, bias) - size
    variance = np.einsum("rk,rk->r", weights, along**2)[:, None] + _RIDGE * size**2
    slope = np.divide(size, variance, out=np.zeros_like(size), where=variance > 0)
    weights = weights * np.maximum(1 - slope * along, 0)
    return weights / weights.sum(axis=1, keepdims=True)
