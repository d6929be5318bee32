"""Nearest neighbours: one index for points with local metrics, for named metrics and for given distances."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.spatial import KDTree
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

from skmanifoldot._geometry.distances import SparseDistances
from skmanifoldot._geometry.inverted_file import Cells, InvertedFile
from skmanifoldot._geometry.metrics import SQUARED, Metric, polar
from skmanifoldot._geometry.robust import subsample, thin
from skmanifoldot._geometry.sieve import Sieve
from skmanifoldot._parallel import blocks, single_threaded_blas, thread_map
from skmanifoldot._typing import Floats, Integers

# A k-d tree beats comparing all pairs in up to this many columns, unless the rows fill this many dimensions.
_TREE_COLUMNS, _TREE_DIMENSION = 8, 4.5
# On a curve it wins in any number of columns, and in up to this many below this dimension.
_THIN_COLUMNS, _THIN_DIMENSION = 24, 2.5
# A local metric reorders neighbours, so this many times as many Euclidean ones are looked at.
_SHORTLIST = 3
# Numbers in one block of work: a few megabytes.
_BLOCK = 2**20
# A row of a table is sifted before it is partitioned if it has this many entries for each one wanted.
_LONG_ROW = 64
# Below this many neighbours in all, a tree's threads cost more than they save.
_THREADED_NEIGHBORS = 30_000
# The least distance whose square does not underflow.
LEAST_DISTANCE = 1e-150
# Nodes and probes that `coarse_dimension` reads, and the longest list of neighbours.
_NODES, _PROBES, _NEIGHBORS = 1000, 100, 80

# For each row, the squared distances to its nearest nodes, ascending, and those nodes.
Lists = tuple[Floats, Integers]
# The positions, scale and shrink of `Points`, as a compiled kernel takes them.
Parts = tuple[Floats, Floats, Floats]


@dataclass(frozen=True)
class Points:
    """Positions with a local metric.

    The metric at point `i` is a multiple of the identity less a low-rank term: a step `s` has the squared
    length ``scale[i] * |s|² - |shrink[i] @ s|²``. The squared distance between two points is the mean under
    their two metrics, as in equation (15) of Moosmüller et al. (2019). This form takes memory in proportion
    to the intrinsic dimension times the number of columns, not to the square of that number.
    """

    positions: Floats  # (n, D)
    scale: Floats  # (n,)
    shrink: Floats  # (n, r, D), where r may be 0

    @classmethod
    def euclidean(cls, positions: Floats) -> "Points":
        n, n_columns = positions.shape
        return cls(positions, np.ones(n), np.empty((n, 0, n_columns)))

    @classmethod
    def of(cls, rows: "Points | Floats") -> "Points":
        """Return points as they are, and plain rows with the Euclidean metric."""
        return cls.euclidean(rows) if isinstance(rows, np.ndarray) else rows

    @cached_property
    def is_euclidean(self) -> bool:
        return self.shrink.shape[1] == 0 and bool((self.scale == 1).all())

    @property
    def parts(self) -> Parts:
        return np.asarray(self.positions, float), self.scale, self.shrink

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> "Points":
        if isinstance(rows, np.ndarray) and rows.dtype != bool:
            # `take` is several times faster than indexing on short rows.
            return Points(*(part.take(rows, axis=0) for part in (self.positions, self.scale, self.shrink)))
        return Points(self.positions[rows], self.scale[rows], self.shrink[rows])

    def squared_distances(self, other: "Points") -> Floats:
        """Return the squared distances of corresponding points; leading axes broadcast."""
        step = self.positions - other.positions
        total = (self.scale + other.scale) * np.einsum("...d,...d->...", step, step)
        for shrink in (self.shrink, other.shrink):
            if shrink.size:
                total -= (np.einsum("...rd,...d->...r", shrink, step) ** 2).sum(-1)
        return np.maximum(total, 0) / 2


def nearest(points: Points | Floats, nodes: Points | Floats, k: int, n_threads: int = 1) -> Lists:
    """List each point's `k` nearest nodes, or all if they are fewer. Plain rows have the Euclidean metric."""
    return NeighborIndex.of(nodes).query(points, k, n_threads)


def nearest_by(table: Callable[[slice], Floats], n_rows: int, row_cost: int, k: int, n_threads: int) -> Lists:
    """Return the `k` smallest entries in each row of a table that comes in blocks, and their columns."""
    return _in_blocks(lambda block: _smallest(table(block), k), n_rows, row_cost, n_threads)


@dataclass(frozen=True)
class NeighborIndex:
    """Finds the nearest of `nodes`, which are `Points`. Search structures are built on first use."""

    nodes: Any
    dimension: float = field(default=0, kw_only=True)  # That of the nodes' manifold, or 0 if unknown.
    cells: Cells | None = field(default=None, kw_only=True)  # With these, the search is approximate.

    @staticmethod
    def of(nodes: Points | Floats, dimension: float = 0) -> "NeighborIndex":
        return NeighborIndex(Points.of(nodes), dimension=dimension)

    def __getitem__(self, kept: Any) -> Self:
        return replace(self, nodes=self.nodes[kept], cells=self.cells and self.cells[kept])

    def __getstate__(self) -> dict[str, Any]:
        # Search structures are quicker to rebuild than to ship.
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def query(self, rows: Any, k: int, n_threads: int = 1) -> Lists:
        """List each row's `k` nearest nodes. An infinite distance marks a missing one."""
        rows, nodes = Points.of(rows), self.nodes
        if nodes.is_euclidean and rows.is_euclidean:
            return self._query_positions(rows.positions, min(k, len(nodes)), n_threads)
        found = self._query_positions(rows.positions, min(_SHORTLIST * k, len(nodes)), n_threads)[1]

        def rank(block: slice) -> Lists:
            return _smallest(rows[block, None].squared_distances(nodes[found[block]]), k, found[block])

        return _in_blocks(rank, len(rows), found.shape[1] * nodes.positions.shape[1], n_threads)

    @cached_property
    def _search(self) -> KDTree | Sieve | InvertedFile:
        positions = self.nodes.positions
        if self.cells:
            return InvertedFile(positions, self.cells)
        n_columns, dimension = positions.shape[1], self.dimension
        is_thin = dimension == 1 or (0 < dimension < _THIN_DIMENSION and n_columns <= _THIN_COLUMNS)
        # A thin manifold is searched as if it had no more columns than dimensions.
        effective_columns = round(dimension) if is_thin else n_columns
        if effective_columns > _TREE_COLUMNS or dimension >= _TREE_DIMENSION:
            return Sieve(positions)
        # In more columns a box rules out less, so larger leaves pay. Median splits are slow off the nodes.
        return KDTree(positions, max(12, 6 * effective_columns - 6), balanced_tree=False)

    def _query_positions(self, positions: Floats, k: int, n_threads: int) -> Lists:
        if not isinstance(self._search, KDTree):
            return self._search.query(positions, k, n_threads)
        workers = n_threads if len(positions) * (k + 4) > _THREADED_NEIGHBORS else 1
        distances, found = self._search.query(positions, range(1, k + 1), workers=workers)
        return distances**2, found


@dataclass(frozen=True)
class MetricIndex(NeighborIndex):
    """The nodes are rows, dense or sparse, under a resolved metric."""

    metric: Metric

    def query(self, rows: Any, k: int, n_threads: int = 1) -> Lists:
        n_rows, n_nodes = rows.shape[0], self.nodes.shape[0]
        if issparse(rows) and self.metric in ("euclidean", "cosine"):
            table, (dense, sparse) = self._sparse, self._sparse.split(self._unit(rows))
            squared, found = nearest_by(
                lambda at: table(dense[at], sparse[at]), n_rows, n_nodes, k, n_threads
            )
            return squared**2 if self.metric == "cosine" else squared, found
        if self.metric in SQUARED:
            points = self._directions.nodes if rows is self.nodes else polar(self.metric, rows)[0]
            distances, found = self._directions.query(points, k, n_threads)
        else:
            distances, found = nearest_by(lambda at: self._table(rows[at]), n_rows, n_nodes, k, n_threads)
        return distances**2, found

    def _table(self, rows: Any) -> Floats:
        distances = pairwise_distances(rows, self.nodes, metric=self.metric)
        if not np.isfinite(distances).all():
            raise ValueError(
                f"metric={self.metric!r} is undefined for some rows. Drop them or change the metric."
            )
        return distances

    def _unit(self, rows: csr_array) -> csr_array:
        """Return sparse rows whose squared distances are the metric, or its square if it is Euclidean."""
        return normalize(rows) * np.sqrt(0.5) if self.metric == "cosine" else rows

    @cached_property
    def _sparse(self) -> SparseDistances:
        return SparseDistances(self._unit(self.nodes))

    @cached_property
    def _directions(self) -> NeighborIndex:
        return NeighborIndex(Points.euclidean(polar(self.metric, self.nodes)[0]), cells=self.cells)


class PrecomputedIndex(NeighborIndex):
    """The nodes are column numbers, and the rows are distances, dense or sparse."""

    def query(self, rows: Any, k: int, n_threads: int = 1) -> Lists:
        def search(block: slice) -> Lists:
            part = rows[block][:, self.nodes]
            if not issparse(part):
                return _smallest(part, k)
            stored = np.arange(row_cost) < np.diff(part.indptr)[:, None]
            distances, columns = np.full(stored.shape, np.inf), np.zeros(stored.shape, np.intp)
            distances[stored], columns[stored] = part.data, part.indices
            return _smallest(distances, k, columns)

        row_cost = max(k, np.diff(rows.indptr).max()) if issparse(rows) else len(self.nodes)
        distances, found = _in_blocks(search, rows.shape[0], row_cost, n_threads)
        return distances**2, found


def growth_dimension(squared: Floats, ranks: Any) -> float:
    """Return the power of the distance with which the number of neighbours grows, from sorted lists.

    It is the median over the intervals between `ranks`, so that a jump to the next cluster is ignored.
    """
    ranks = np.unique(np.clip(ranks, 1, squared.shape[1] - 1).astype(int))
    if len(ranks) < 2:
        return 1.0
    growth = np.median(np.diff(np.log(squared[:, ranks].clip(1e-300))), axis=0) / np.diff(np.log(ranks))
    return float(np.clip(2 / max(np.median(growth), 1e-9), 1, 100))


def coarse_dimension(index: NeighborIndex, queries: Any, n_nodes: int, n_threads: int = 1) -> float | None:
    """Return the dimension at the scale of a fiftieth of the nodes, which is above most noise.

    `queries` are the nodes in the form that `index` takes. Sparse distances that list too few give None.
    """
    nodes = subsample(n_nodes, _NODES)
    ranks = np.ceil(min(_NEIGHBORS, len(nodes) / 4 + 1) / 2.0 ** np.arange(5))
    squared = index[nodes].query(queries[thin(nodes, _PROBES)], int(ranks[0]) + 1, n_threads)[0]
    return None if np.isinf(squared).any() else growth_dimension(squared, ranks)


def fill_missing(squared: Floats) -> Floats:
    """Replace the infinite distances in sorted neighbour lists by the last finite one."""
    if np.isfinite(squared[:, -1]).all():
        return squared
    return np.maximum.accumulate(np.where(np.isfinite(squared), squared, 0), axis=1)


def _in_blocks(search: Any, n_rows: int, row_cost: int, n_threads: int) -> Lists:
    with single_threaded_blas():
        parts = thread_map(search, blocks(n_rows, 1 + _BLOCK // row_cost), n_threads)
    squared, found = map(np.concatenate, zip(*parts, strict=True))
    return squared, found


def _smallest(values: Floats, k: int, labels: Integers | None = None) -> Lists:
    """Return each row's `k` smallest values and their `labels` or columns, by a stable sort."""
    if labels is None and values.shape[1] > _LONG_ROW * k:
        # Deal the columns into lanes. The smallest values lie in the `k` lanes that have the lowest minima.
        depth = _LONG_ROW // 4
        n_lanes, n_left = divmod(values.shape[1], depth)
        minima = values[:, : depth * n_lanes].reshape(-1, depth, n_lanes).min(axis=1)
        lanes = np.sort(np.argpartition(minima, k - 1, axis=1)[:, :k])
        left = np.tile(depth * n_lanes + np.arange(n_left), (len(values), 1))
        labels = np.c_[(lanes[:, None] + n_lanes * np.arange(depth)[:, None]).reshape(-1, depth * k), left]
        values = np.take_along_axis(values, labels, 1)
    places = np.sort(np.argpartition(values, min(k, values.shape[1]) - 1, axis=1)[:, :k])
    places = np.take_along_axis(places, np.take_along_axis(values, places, 1).argsort(kind="stable"), 1)
    found = places if labels is None else np.take_along_axis(labels, places, 1)
    return np.take_along_axis(values, places, 1), found
