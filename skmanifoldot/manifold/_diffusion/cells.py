"""A sample of points in few dimensions, seen at any scale as a graph of cells."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from skmanifoldot._geometry.bulk import subsample
from skmanifoldot._geometry.cells import build_metric_tree, centroids
from skmanifoldot._geometry.gaussian import GaussianKernel
from skmanifoldot._geometry.neighbours import NeighborIndex, nearest
from skmanifoldot._geometry.points import Points
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._diffusion.affinity import (
    REACH,
    DistinctRows,
    Graph,
    LocalBandwidths,
    refuse_too_many_pairs,
)
from skmanifoldot.manifold._diffusion.diagnostics import FineScale

# Diameters of cells in kernel widths. Finer than the first gains nothing. The others keep the error of
# the eigenvectors under a percent; a curve needs smaller cells, as their errors add up along it.
_FINEST_CELL, _COARSEST_CELL, _COARSEST_CELL_ON_CURVE = 0.5, 1.3, 0.8
# A graph of this many cells costs a few milliseconds, so cells are made finer until there are as many.
_CHEAP_CELLS = 800
# The bulk is this share of the rows, those in the fullest cells. Thin tails do not set the resolution.
_BULK = 0.85


class CellSample:
    """The distinct rows of positive weight, in an order in which every cell is a run."""

    def __init__(
        self, positions: Floats, weights: Floats, locate: Callable[[Floats], Points], n_threads: int
    ):
        self.locate, self.n_threads = locate, n_threads
        present = np.flatnonzero(weights)
        points = locate(positions if weights.all() else positions[present])
        tree = build_metric_tree(points, 0.0, n_threads)
        is_new = tree.split_size > 0
        self.distinct = DistinctRows.from_order(present[tree.order], is_new, weights)
        self.points, self._split_size = points[tree.order[is_new]], tree.split_size[is_new]
        self._split_span = tree.split_span
        if not is_new.all():
            self._split_span = np.r_[0, np.cumsum(is_new)][tree.split_span[is_new]]

    def __len__(self) -> int:
        return len(self.distinct)

    @cached_property
    def fine(self) -> FineScale:
        # So many cells take about a fifth of the time of a fit.
        starts = self._starts(self._size_for(12_000 + len(self) // 25))
        nodes = self._nodes(starts, self.distinct.capped_mass)
        return FineScale(
            starts, np.diff(starts, append=len(self)), NeighborIndex(nodes), nodes, self.n_threads
        )

    def graph(
        self,
        epsilon: float,
        *,
        adaptive: bool = False,
        exact: bool = False,
        reach: float = REACH,
        n_vectors: int = 0,
    ) -> Graph:
        """Return the graph of cells that can carry `n_vectors`, or of all rows if `exact`."""
        # However wide the kernel, a hundred cells carry some dozens of eigenvectors.
        size = (
            0.0 if exact else min(self._cell_size(epsilon, adaptive), self._size_for(max(100, 4 * n_vectors)))
        )
        starts, merged_rows = self._starts(size), 1
        if adaptive and not exact:
            starts, merged_rows = self._merge_tails(starts, n_vectors)
        nodes = self._nodes(starts, self.distinct.capped_mass if adaptive else self.distinct.mass)
        local = self._local(nodes, starts, merged_rows) if adaptive else LocalBandwidths.none(len(nodes))
        bandwidths = local.bandwidths(epsilon, self.fine.spacing)
        if len(nodes) > 5 * _CHEAP_CELLS:
            probes = subsample(len(nodes), 16)
            in_reach = [np.sum(nodes[[i]].squared_distances(nodes) < reach * bandwidths[i]) for i in probes]
            refuse_too_many_pairs(len(nodes) * float(np.mean(in_reach)), epsilon)
        kernel = GaussianKernel(nodes, bandwidths, reach)
        return Graph.gaussian(
            kernel,
            epsilon,
            kernel.exponents(self.n_threads),
            starts,
            self.distinct,
            local,
            self.fine.is_curve,
        )

    def is_affordable(self, epsilon: float) -> bool:
        """Tell whether a graph for this bandwidth costs no more than extending it to the rows."""
        return (
            self._bulk_cells(self._starts(self._coarsest_cell * np.sqrt(epsilon))) <= 1500 + len(self) // 400
        )

    def is_truncated(self, epsilon: float) -> bool:
        return False

    def squared_distances(self, graph: Graph, nodes: Integers, others: Integers) -> Floats:
        """Return the squared distance from some nodes of a graph to the nearest of some others."""
        points = graph.kernel.nodes
        return nearest(points[nodes], points[others], 1)[0][:, 0]

    def _starts(self, size: float) -> Integers:
        return np.flatnonzero(self._split_size > size)

    def _nodes(self, starts: Integers, mass: Floats) -> Points:
        return (
            self.points
            if len(starts) == len(self)
            else self.locate(centroids(self.points.positions, mass, starts))
        )

    def _size_for(self, n_cells: int) -> float:
        """Return the largest cell size that gives at least `n_cells` cells, or a cell for every row."""
        return float(self._sorted_sizes[-n_cells]) * (1 - 1e-6) if n_cells < len(self) else 0.0

    @cached_property
    def _sorted_sizes(self) -> Floats:
        return np.sort(self._split_size)

    @property
    def _coarsest_cell(self) -> float:
        return _COARSEST_CELL_ON_CURVE if self.fine.is_curve else _COARSEST_CELL

    def _cell_size(self, epsilon: float, adaptive: bool) -> float:
        # A given bandwidth needs one graph, not a scan of them, and can afford more cells.
        cheap = self._size_for(_CHEAP_CELLS * (1 if adaptive else 6))
        return float(np.clip(cheap, *np.sqrt(epsilon) * np.array([_FINEST_CELL, self._coarsest_cell])))

    def _bulk_cells(self, starts: Integers) -> int:
        counts = np.sort(np.diff(starts, append=len(self)))[::-1]
        return int(np.searchsorted(np.cumsum(counts), _BULK * len(self))) + 1

    def _merge_tails(self, starts: Integers, n_vectors: int) -> tuple[Integers, int]:
        """Undo the splits of cells with few rows, until the tails have no more cells than the bulk.

        Returns the new starts, and the fewest rows that a cell needed to be split.
        """
        limit = 2 * max(_CHEAP_CELLS, 2 * n_vectors, self._bulk_cells(starts))
        if len(starts) <= limit:
            return starts, 1
        counts = np.diff(self._split_span[starts])[:, 0]
        fewest = int(np.partition(counts, -limit)[-limit])
        return starts[counts >= fewest], fewest

    def _local(self, nodes: Points, starts: Integers, merged_rows: int) -> LocalBandwidths:
        """Find what covers each node's neighbouring rows, and several of any merged cells."""
        k = self.fine.n_neighbors
        n_rows, counts = max(k, 4 * merged_rows), np.diff(starts, append=len(self))
        thin = counts <= n_rows
        n_listed = min(len(nodes), k + (1 if merged_rows == 1 else 7))
        # A node with enough rows of its own lists only itself.
        squared, found = np.zeros((len(nodes), n_listed)), np.tile(np.arange(len(nodes))[:, None], n_listed)
        if thin.any():
            squared[thin], found[thin] = nearest(nodes[thin], nodes, n_listed, self.n_threads)
        return LocalBandwidths.covering(n_rows, counts, squared, found)
