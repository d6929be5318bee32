"""Two ways to make the nodes of an affinity: cells of nearby rows, or rows with lists of neighbours.

The finest nodes of either begin at `starts` among the distinct rows. `lists(some, k)` gives their neighbours.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import eye_array

from skmanifoldot._geometry.distinct import DistinctRows
from skmanifoldot._geometry.gaussian import GaussianKernel
from skmanifoldot._geometry.graphs import from_lists, with_entries
from skmanifoldot._geometry.kernels import KNNKernel, TruncatedKernel
from skmanifoldot._geometry.metrics import SQUARED
from skmanifoldot._geometry.moments import centroids
from skmanifoldot._geometry.neighbors import (
    Lists,
    NeighborIndex,
    Points,
    coarse_dimension,
    fill_missing,
    nearest,
)
from skmanifoldot._geometry.partition import build_metric_tree
from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._diffusion.affinity import (
    CUTOFF,
    FULL_CUTOFF,
    GaussianAffinity,
    NeighborAffinity,
    refuse_too_many_pairs,
)
from skmanifoldot.manifold._diffusion.diagnostics import (
    N_NEIGHBORS,
    SPARSITY_RATIO,
    FineScale,
    LocalBandwidths,
)
from skmanifoldot.manifold._diffusion.metrics import Metric

# Diameters of cells in kernel widths. Finer than the first gains nothing. The others keep the error of
# the eigenvectors under a percent; a curve needs smaller cells, as their errors add up along it.
_FINEST_CELL, _COARSEST_CELL, _COARSEST_CELL_ON_CURVE = 0.5, 1.3, 0.8
# Cells are refined until there are this many, which is cheap: for each graph of a scan, and for a single one.
_CHEAP_CELLS, _CHEAP_CELLS_ONCE = 800, 5000
# However wide the kernel, keep enough cells to resolve some dozens of eigenvectors.
_FEWEST_CELLS = 100
# The bandwidth scan starts where the bulk has this many cells, plus one for every so many rows.
_SCAN_CELLS, _ROWS_PER_SCAN_CELL = 1500, 400
# The same two numbers for the cells of `FineScale`, whose shortest paths then take a fifth of a fit's time.
_FINE_CELLS, _ROWS_PER_FINE_CELL = 12_000, 25
# The bulk is this fraction of the rows, those in the fullest cells. Thin tails do not set the resolution.
_BULK = 0.85
# Under automatic epsilon a Gaussian kernel's lists hold about this many pairs, and this many for each node.
_LISTED_PAIRS, _SHORTEST_LIST = 1_000_000, 150
# The neighbour graph links each of up to 70 nodes to 4 others, and to 8 more for each tenfold increase.
_FEWEST_LINKS, _FEW_NODES, _LINKS_PER_DECADE = 4, 70, 8
# More links than this would tie a group of a few dozen rows to the rows around it.
_MOST_LINKS = 14
# Its kernel's exponent at the first neighbour that is not linked, where the kernel is cut off.
_NEIGHBOR_CUTOFF = 2.0


class CellSample:
    """The distinct rows of positive weight, ordered so that every cell is a contiguous range of them."""

    def __init__(self, metric: Metric, rows: Floats, weights: Floats, n_threads: int) -> None:
        self.locate, self.n_threads = partial(metric.locate, n_threads=n_threads), n_threads
        present = np.flatnonzero(weights)
        points = self.locate(np.asarray(rows if weights.all() else rows[present], float))
        tree = build_metric_tree(points, 0.0, n_threads)
        is_new = tree.split_size > 0
        self.distinct = DistinctRows.from_order(present[tree.order], is_new, weights)
        self.points, self._split_size = points[tree.order[is_new]], tree.split_size[is_new]
        self._sorted_sizes = np.sort(self._split_size)
        self._adapted: dict[int, tuple[Points, LocalBandwidths]] = {}
        self.starts = self._starts(self._size_for(_FINE_CELLS + len(self) // _ROWS_PER_FINE_CELL))
        index = NeighborIndex(self._nodes(self.starts, self.distinct.capped_mass))
        self.lists = lambda some, k: index.query(index.nodes[some], k, n_threads)

    def __len__(self) -> int:
        return len(self.distinct)

    @cached_property
    def fine(self) -> FineScale:
        return FineScale(self.starts, len(self), self.lists)

    def affinity(self, epsilon: float, *, adaptive: bool, n_nodes: int = 0) -> GaussianAffinity:
        """Return the kernel on at least `n_nodes` cells. Unless `adaptive`, it is not widened anywhere."""
        # A given bandwidth needs one graph, not a scan of them, and can afford more cells.
        cheap = self._size_for(_CHEAP_CELLS if adaptive else _CHEAP_CELLS_ONCE)
        size = np.clip(cheap, _FINEST_CELL * np.sqrt(epsilon), self._coarsest_size(epsilon))
        starts = self._starts(min(size, self._size_for(max(_FEWEST_CELLS, n_nodes))))
        if adaptive:
            # Neighbouring bandwidths often have the same cells.
            if len(starts) not in self._adapted:
                nodes = self._nodes(starts, self.distinct.capped_mass)
                self._adapted = {len(starts): (nodes, self._local(nodes, starts))}
            nodes, local = self._adapted[len(starts)]
        else:
            nodes, local = self._nodes(starts, self.distinct.mass), LocalBandwidths.none(len(starts))
        bandwidths = local.bandwidths(epsilon)
        cutoff = CUTOFF if adaptive or n_nodes < len(self) else FULL_CUTOFF
        if len(nodes) > _CHEAP_CELLS_ONCE:
            probes = subsample(len(nodes), 16)
            n_within = [np.sum(nodes[[i]].squared_distances(nodes) < cutoff * bandwidths[i]) for i in probes]
            refuse_too_many_pairs(len(nodes) * float(np.mean(n_within)), epsilon)
        kernel = GaussianKernel(nodes, bandwidths, cutoff)
        return GaussianAffinity.of(self, starts, local, kernel, kernel.exponents(self.n_threads), epsilon)

    def is_affordable(self, epsilon: float) -> bool:
        """Tell whether a graph for this bandwidth costs no more than extending it to the rows."""
        counts = np.sort(np.diff(self._starts(self._coarsest_size(epsilon)), append=len(self)))[::-1]
        n_cells = int(np.searchsorted(np.cumsum(counts), _BULK * len(self))) + 1
        return n_cells <= _SCAN_CELLS + len(self) // _ROWS_PER_SCAN_CELL

    def is_truncated(self, epsilon: float) -> bool:
        return False

    def squared_distances(self, rows: Integers, others: Integers) -> Floats:
        """Return the squared distance from some distinct rows to the nearest of some others."""
        return nearest(self.points[rows], self.points[others], 1)[0][:, 0]

    def _starts(self, size: float) -> Integers:
        return np.flatnonzero(self._split_size > size)

    def _nodes(self, starts: Integers, mass: Floats) -> Points:
        is_rows = len(starts) == len(self)
        return self.points if is_rows else self.locate(centroids(self.points.positions, mass, starts))

    def _size_for(self, n_cells: int) -> float:
        """Return the largest cell size that gives at least `n_cells` cells, or a cell for every row."""
        return float(self._sorted_sizes[-n_cells]) * (1 - 1e-6) if n_cells < len(self) else 0.0

    def _coarsest_size(self, epsilon: float) -> float:
        return (_COARSEST_CELL_ON_CURVE if self.fine.is_curve else _COARSEST_CELL) * np.sqrt(epsilon)

    def _local(self, nodes: Points, starts: Integers) -> LocalBandwidths:
        """Return the bandwidths that cover each node's nearest rows."""
        n_listed = min(len(nodes), self.fine.n_neighbors + 1)
        # A node with enough rows of its own lists only itself.
        squared, found = np.zeros((len(nodes), n_listed)), np.tile(np.arange(len(nodes))[:, None], n_listed)
        if (thin := np.diff(starts, append=len(self)) <= self.fine.n_neighbors).any():
            squared[thin], found[thin] = nearest(nodes[thin], nodes, n_listed, self.n_threads)
        return self.fine.covering(starts, squared, found)


class KNNSample:
    """Distinct rows as nodes. `queries` are the nodes in the form that `index` takes."""

    def __init__(self, metric: Metric, X: Any, limit: float | None, weights: Floats, n_threads: int) -> None:
        self.distinct, self.index, self.queries = metric.nodes(X, weights, limit, n_threads)
        self.metric, self.starts, self.n_threads = metric, np.arange(len(self)), n_threads
        self._lists = np.empty((len(self), 0)), np.empty((len(self), 0), np.intp)

    def __len__(self) -> int:
        return len(self.distinct)

    def dimension(self) -> float:
        coarse = coarse_dimension(self.index, self.queries, len(self), self.n_threads)
        return (coarse or self.fine.dimension) * (2 if self.metric.name in SQUARED else 1)

    @cached_property
    def fine(self) -> FineScale:
        squared, found = self._nearest(self._list_length)
        return FineScale(self.starts, len(self), lambda some, k: (squared[some, :k], found[some, :k]))

    def lists(self, some: Any, k: int) -> Lists:
        return self.index.query(self.queries[some], k, self.n_threads)

    def affinity(self, epsilon: float, *, adaptive: bool, n_nodes: int = 0) -> GaussianAffinity:
        """Return the Gaussian kernel on all nodes. Unless `adaptive`, the lists extend to the cutoff."""
        if adaptive:
            k, cutoff = self._list_length, CUTOFF
            squared, found = self._nearest(self.fine.n_neighbors + 1)
            local = self.fine.covering(self.starts, fill_missing(squared), found)
        else:
            k, cutoff, local = self._length_to_cutoff(epsilon), FULL_CUTOFF, LocalBandwidths.none(len(self))
        kernel = TruncatedKernel(self.index, k, local.bandwidths(epsilon), cutoff)
        own = kernel.bandwidths[:, None]
        squared, found = self._nearest(int(((self._nearest(k)[0] / own).min(axis=0) < cutoff).sum()))
        # Symmetrise cutoff - exponent, which is positive, as sparse arithmetic would drop zero exponents.
        margin = from_lists(cutoff - squared / np.minimum(own, kernel.bandwidths[found]), found, len(self))
        margin = margin.maximum(margin.T).maximum(cutoff * eye_array(len(self), format="csr"))
        exponents = with_entries(margin, cutoff - margin.data)
        return GaussianAffinity.of(self, self.starts, local, kernel, exponents, epsilon)

    def neighbor_affinity(self, factor: float, dimension: float) -> NeighborAffinity:
        """Link each node to its nearest few. A `factor` above 1 adds links, and one below sharpens them."""
        self.index = replace(self.index, dimension=dimension)
        usual = np.clip(
            _FEWEST_LINKS + _LINKS_PER_DECADE * np.log10(len(self) / _FEW_NODES), _FEWEST_LINKS, _MOST_LINKS
        )
        # Small clusters link only among themselves, until the lists are longer than they are.
        for n_links in max(factor, 1) * usual * 4.0 ** np.arange(4):
            # A list starts with the node itself, and ends with the one at which the kernel vanishes.
            graph = self._knn_graph(*self._nearest(2 + round(n_links)), _NEIGHBOR_CUTOFF / min(factor, 1))
            if not graph.is_fragmented:
                break
        return graph

    def _knn_graph(self, squared: Floats, found: Integers, cutoff: float) -> NeighborAffinity:
        filled, k = fill_missing(squared), found.shape[1]
        kernel = KNNKernel(self.index, k, filled[:, -1], cutoff, (squared, found))
        heights = kernel.heights(squared)
        # A Gaussian kernel with this bandwidth would take steps of the same mean square.
        steps = np.einsum("nk,nk->n", heights, filled) / heights.sum(axis=1).clip(1)
        epsilon = float(2 * np.median(steps[steps > 0]) / self.index.dimension) if steps.any() else 1.0
        # A few remote rows would be linked so weakly that an eigenvector localized on them.
        needed, kth_neighbors = filled[:, min(N_NEIGHBORS, k - 1)] / 2, found[:, min(N_NEIGHBORS, k - 1)]
        local = LocalBandwidths(needed, kth_neighbors, needed > SPARSITY_RATIO**2 * np.median(needed))
        # Approximate neighbours are many, and deserve no more than single precision.
        heights = heights.astype(np.float32 if self.index.cells else float, copy=False)
        # Given distances need not list the node itself.
        links = from_lists(heights, found, len(self)).maximum(eye_array(len(self), dtype=heights.dtype))
        links = links + links.T
        links.data /= 2
        return NeighborAffinity(links, self.distinct, self.starts, kernel, local.outliers(epsilon), epsilon)

    def is_affordable(self, epsilon: float) -> bool:
        return True

    def is_truncated(self, epsilon: float) -> bool:
        """Tell whether most neighbour lists end before a kernel of this bandwidth has decayed."""
        squared = self._nearest(self._list_length)[0]
        lacking = np.isinf(squared[:, -1]) | (squared.shape[1] < len(self))
        return bool(np.mean(lacking & (fill_missing(squared)[:, -1] < CUTOFF / 2 * epsilon)) > 0.5)

    def squared_distances(self, rows: Integers, others: Integers) -> Floats:
        return self.index[others].query(self.queries[rows], 1)[0][:, 0]

    @property
    def _list_length(self) -> int:
        return min(len(self), max(_SHORTEST_LIST, _LISTED_PAIRS // len(self)))

    def _length_to_cutoff(self, epsilon: float) -> int:
        n_within = (self.lists(subsample(len(self), 16), len(self))[0] < FULL_CUTOFF * epsilon).sum(axis=1)
        k = min(len(self), int(1.25 * n_within.max()) + 8)
        while True:
            refuse_too_many_pairs(len(self) * k, epsilon)
            if k == len(self) or self._nearest(k)[0][:, -1].min() >= FULL_CUTOFF * epsilon:
                return k
            k = min(len(self), 2 * k)

    def _nearest(self, k: int) -> Lists:
        if self._lists[0].shape[1] < min(k, len(self)):
            self._lists = self.index.query(self.queries, min(k, len(self)), self.n_threads)
        return self._lists[0][:, :k], self._lists[1][:, :k]


Sample = CellSample | KNNSample
