"""How rows are compared: each metric checks its input, and indexes the rows that become nodes."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, safely_cast_index_arrays
from sklearn.utils.validation import check_non_negative

from skmanifoldot._geometry.distinct import DistinctRows
from skmanifoldot._geometry.inverted_file import Cells
from skmanifoldot._geometry.metrics import SQUARED, check_metric_defined, polar
from skmanifoldot._geometry.neighbors import MetricIndex, NeighborIndex, Points, PrecomputedIndex
from skmanifoldot._typing import Floats

# Squared distances between larger values would overflow.
LARGEST = 1e100
# These are computed without making the rows dense.
SPARSE_METRICS = ("euclidean", "cosine", "cityblock")
# Exact lists of neighbours compare all pairs, which takes too long beyond this many nodes, or sparse ones.
MAX_NODES, _SPARSE_NODES = 20_000, 100_000

# Distinct rows, their index, and the queries that stand for them.
Nodes = tuple[DistinctRows, NeighborIndex, Any]


class Metric:
    """The Euclidean distance between dense rows, and the base of all other metrics."""

    has_cells = True  # Whether `locate` gives `Points`, which can be merged into cells.
    keeps_rows = True  # Whether `positions` are the rows themselves.
    accept_sparse: str | bool = "csr"
    name: Any = "euclidean"

    def check(self, X: Any) -> Any:
        """Return validated rows in the form of the training rows."""
        return within_range(X.toarray() if issparse(X) else X)

    def positions(self, X: Any) -> Any:
        """Return rows in the linear coordinates in which they are merged and averaged."""
        return X

    def locate(self, positions: Any, n_threads: int) -> Any:
        """Return positions in the form that an index or a kernel takes."""
        return Points.euclidean(positions)

    def nodes(self, positions: Any, weights: Floats, limit: float | None, n_threads: int) -> Nodes:
        """Return up to about `limit` nodes. With None, return as many as an approximate index can afford."""
        distinct = DistinctRows.by_projection(positions, weights, limit or np.inf)
        if limit:
            cells, rows = None, positions[distinct.rows].astype(float, copy=False)
        else:
            # Only here do rows in single precision stay so, which halves the largest array of the model.
            cells, order, rows = Cells.of(positions, distinct.rows, n_threads)
            distinct = distinct[order]
        nodes = self.locate(rows, n_threads)
        return distinct, NeighborIndex(nodes, cells=cells), nodes


class OtherMetric(Metric):
    """A metric that gives only distances, so that its rows are compared as they are."""

    has_cells = False

    def locate(self, positions: Any, n_threads: int) -> Any:
        return positions


class NamedMetric(OtherMetric):
    """A metric of SciPy or a function of two rows, or the Euclidean distance between sparse rows."""

    def __init__(self, name: Any, is_sparse: bool) -> None:
        self.name, self.is_sparse = name, is_sparse

    def check(self, X: Any) -> Any:
        if self.is_sparse and self.name not in SPARSE_METRICS:
            raise ValueError(
                f"metric={self.name!r} is not defined for sparse rows. Use 'euclidean', 'cosine' or "
                "'manhattan', or pass X.toarray()."
            )
        X = within_range(_canonical(X)) if self.is_sparse else super().check(X)
        check_metric_defined(self.name, X)
        return X

    def nodes(self, positions: Any, weights: Floats, limit: float | None, n_threads: int) -> Nodes:
        if not limit and (self.is_sparse or self.name not in SQUARED):
            limit = _SPARSE_NODES if self.is_sparse and self.name != "cityblock" else MAX_NODES
        distinct, cells = DistinctRows.by_projection(positions, weights, limit or np.inf), None
        if not limit:
            cells, order, _ = Cells.of(polar(self.name, positions)[0], distinct.rows, n_threads)
            distinct = distinct[order]
        nodes = positions[distinct.rows]
        return distinct, MetricIndex(nodes, self.name, cells=cells), nodes


class GivenDistances(OtherMetric):
    """Each row holds its distances to the training rows."""

    def check(self, X: Any) -> Any:
        check_non_negative(X, "DiffusionMap(metric='precomputed'), which takes distances")
        return _canonical(X) if issparse(X) else X

    def nodes(self, positions: Any, weights: Floats, limit: float | None, n_threads: int) -> Nodes:
        X, firsts = positions, np.arange(len(weights))
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"metric='precomputed' needs a square matrix of distances; X is {X.shape}.")
        if X.diagonal().max() > 1e-3 * X.max():
            raise ValueError(
                "metric='precomputed' needs distances, with zeros on the diagonal, not similarities. "
                "For those, use metric='affinity'."
            )
        # Rows at distance zero are merged into the first of them.
        if not issparse(X):
            firsts = np.argmax((X == 0) | np.eye(len(X), dtype=bool), axis=1)
        order = np.flatnonzero(weights)[np.argsort(firsts[weights > 0], kind="stable")]
        distinct = DistinctRows.from_order(order, np.diff(firsts[order], prepend=-1) > 0, weights)
        queries = X if np.array_equal(distinct.rows, np.arange(len(weights))) else X[distinct.rows]
        return distinct, PrecomputedIndex(distinct.rows), queries


class GivenAffinities(OtherMetric):
    """Each row holds its affinities to the training rows."""

    def check(self, X: Any) -> Any:
        check_non_negative(X, "DiffusionMap(metric='affinity'). Clip them to zero, or take absolute values")
        return within_range(_canonical(X) if issparse(X) else X)


def within_range(X: Any) -> Any:
    if float(max(X.max(), -X.min())) > LARGEST:
        raise ValueError(f"X has values beyond {LARGEST:g}, whose squares overflow. Rescale it.")
    return X


def _canonical(X: Any) -> csr_array:
    """Return a sparse copy with sorted columns. SciPy would sort the caller's own matrix in place."""
    X = csr_array(X, dtype=float, copy=True)
    X.sum_duplicates()
    X.indices, X.indptr = safely_cast_index_arrays(X, np.int32, "scikit-learn's distances")
    return X
