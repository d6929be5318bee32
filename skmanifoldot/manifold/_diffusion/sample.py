"""A sample of points, seen at any scale as a graph of cells."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from skmanifoldot._geometry.cells import build_metric_tree, centroids
from skmanifoldot._geometry.gaussian import GaussianKernel
from skmanifoldot._geometry.neighbours import nearest
from skmanifoldot._geometry.points import Points
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._diffusion.graph import (
    MAX_PAIRS,
    REACH,
    Graph,
    Masses,
    gaussian,
    refuse_too_many_pairs,
)
from skmanifoldot.manifold._diffusion.spacing import Spacing, growth_dimension
from skmanifoldot.manifold._diffusion.widening import Widening

# Diameters of cells in kernel widths. Finer than the first gains nothing. The others keep the error of
# the eigenvectors under a percent; a curve needs smaller cells, as their errors add up along it.
_FINEST_CELL, _COARSEST_CELL, _COARSEST_CELL_ON_CURVE = 0.5, 1.3, 0.8
# A graph of this many cells costs a few milliseconds, so cells are made finer until there are as many.
_CHEAP_CELLS = 800
# A given bandwidth needs one graph, not a ladder of them, and can afford more.
_CHEAP_CELLS_ONCE = 5000
# However wide the kernel, keep enough cells to carry some dozens of eigenvectors.
_FEWEST_CELLS = 100
# The bulk is this share of the rows, those in the fullest cells. Thin tails do not set the resolution.
_BULK = 0.85
# Rows whose neighbours are looked up to judge the spacing, and the rows searched for each.
_PROBES, _WINDOW = 300, 512


class PointSample:
    """The distinct rows of positive weight, in an order in which every cell is a run."""

    def __init__(
        self, positions: Floats, weights: Floats, locate: Callable[[Floats], Points], n_threads: int
    ):
        self.locate, self.n_threads = locate, n_threads
        present = None if weights.all() else np.flatnonzero(weights)
        points = locate(positions if present is None else positions[present])
        self.is_euclidean = points.is_euclidean
        tree = build_metric_tree(points, 0.0, n_threads)
        order, self._split_size, self._split_span = tree.order, tree.split_size, tree.split_span
        weights = (weights if present is None else weights[present]).take(order)
        is_new = tree.split_size > 0
        if not is_new.all():
            first = np.flatnonzero(is_new)
            order, self._split_size = order[first], self._split_size[first]
            self._split_span = np.r_[0, np.cumsum(is_new)][self._split_span[first]]
            weights = np.add.reduceat(weights, first)
        self.masses = Masses.of(weights)
        self.points, self.rows = points[order], order if present is None else present[order]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def spacing(self) -> Spacing:
        return Spacing.from_distances(self._probe(stride=1), len(self))

    @cached_property
    def dimension(self) -> float:
        """The dimension at the scale of a hundredth of the sample, which is above most noise."""
        stride = len(self) // (2 * _WINDOW)
        return (
            growth_dimension(self._probe(stride)) if stride > self.spacing.clump else self.spacing.dimension
        )

    def graph(
        self,
        epsilon: float,
        *,
        widening: float,
        exact: bool = False,
        reach: float = REACH,
        n_vectors: int = 0,
    ) -> Graph:
        """Return the graph of cells, or of all rows if `exact`.

        Where rows are sparse, the bandwidth rises to `widening` times the one that covers their neighbours.
        """
        fill = 1
        if exact:
            starts = np.arange(len(self))
        else:
            cheap = _CHEAP_CELLS if widening else _CHEAP_CELLS_ONCE
            starts = self.starts(self._cell_size(epsilon, cheap, max(_FEWEST_CELLS, 4 * n_vectors)))
            if widening:
                starts, fill = self._merge_tails(starts)
        nodes = self.nodes(starts, capped=bool(widening))
        sparse = self._widening(nodes, starts, fill) if widening else Widening.none(len(nodes))
        bandwidths = np.maximum(epsilon, widening * sparse.needed)
        if len(nodes) ** 2 > MAX_PAIRS:
            probes = np.linspace(0, len(nodes) - 1, 16).astype(int)
            in_reach = [np.sum(nodes[[i]].squared_distances(nodes) < reach * bandwidths[i]) for i in probes]
            refuse_too_many_pairs(len(nodes) * float(np.mean(in_reach)), epsilon)
        kernel = GaussianKernel(nodes, bandwidths, reach)
        exponents = kernel.exponents(self.n_threads)
        return Graph(kernel, epsilon, exponents, gaussian(exponents, reach), starts, self.masses, sparse)

    def starts(self, size: float) -> Integers:
        return np.flatnonzero(self._split_size > size)

    def nodes(self, starts: Integers, capped: bool = True) -> Points:
        if len(starts) == len(self):
            return self.points
        return self.locate(
            centroids(self.points.positions, self.masses.capped if capped else self.masses.actual, starts)
        )

    def size_for(self, n_cells: int) -> float:
        """Return the largest cell size that gives at least `n_cells` cells, or a cell for every row."""
        if n_cells >= len(self):
            return 0.0
        sizes = self._largest_sizes if n_cells <= len(self._largest_sizes) else self._split_size
        return float(np.partition(sizes, -n_cells)[-n_cells]) * (1 - 1e-6)

    def bulk_cells(self, epsilon: float) -> int:
        """Return the fewest cells that hold the bulk of the rows, for a kernel of this bandwidth."""
        return self._bulk_cells(self.starts(self._coarsest_cell * np.sqrt(epsilon)))

    @cached_property
    def _largest_sizes(self) -> Floats:
        return np.partition(self._split_size, -min(len(self), _CHEAP_CELLS))[-_CHEAP_CELLS:]

    @property
    def _coarsest_cell(self) -> float:
        return _COARSEST_CELL_ON_CURVE if self.spacing.is_curve else _COARSEST_CELL

    def _cell_size(self, epsilon: float, cheap: int, fewest: int) -> float:
        width = np.sqrt(epsilon)
        size = np.clip(self.size_for(cheap), _FINEST_CELL * width, self._coarsest_cell * width)
        return min(size, self.size_for(fewest))

    def _bulk_cells(self, starts: Integers) -> int:
        counts = np.sort(np.diff(starts, append=len(self)))[::-1]
        return int(np.searchsorted(np.cumsum(counts), _BULK * len(self))) + 1

    def _merge_tails(self, starts: Integers) -> tuple[Integers, int]:
        """Undo the splits of cells with few rows, until the tails have no more cells than the bulk.

        Returns the new starts, and the fewest rows that a cell needed to be split.
        """
        limit = 2 * max(_CHEAP_CELLS, self._bulk_cells(starts))
        if len(starts) <= limit:
            return starts, 1
        counts = np.diff(self._split_span[starts])[:, 0]
        fill = int(np.partition(counts, -limit)[-limit])
        return starts[counts >= fill], fill

    def _widening(self, nodes: Points, starts: Integers, fill: int) -> Widening:
        """Find what covers each node's neighbouring rows, and several of any merged cells."""
        wanted = max(self.spacing.n_neighbours, 4 * fill)
        counts = np.diff(starts, append=len(self))
        thin = np.flatnonzero(counts <= wanted)
        if not len(thin):
            return Widening.none(len(nodes))
        k = min(len(nodes), self.spacing.n_neighbours + (1 if fill == 1 else 7))
        squared, found = nearest(nodes[thin], nodes, k, self.n_threads)
        last = (np.cumsum(counts[found], axis=1) <= wanted).sum(axis=1).clip(max=k - 1)
        return Widening.from_lists(counts, thin, squared, found, last)

    def _probe(self, stride: int) -> Floats:
        """Return sorted squared distances from a few rows to those around them in the tree's order."""
        points = self.points[::stride]
        width = min(len(points), _WINDOW)
        probes = np.unique(np.linspace(0, len(points) - 1, _PROBES).astype(int))
        firsts = (probes - width // 2).clip(0, len(points) - width)
        squared = [
            points[i : i + 1].squared_distances(points[a : a + width])
            for i, a in zip(probes, firsts, strict=True)
        ]
        return np.sort(squared, axis=1)[:, 1:]
