"""Three ways to list a row's nearest nodes: by position, by a named metric, or from given distances."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.neighbors import NearestNeighbors

from skmanifoldot._geometry.neighbours import nearest
from skmanifoldot._typing import Floats, Integers


@dataclass(frozen=True)
class Lookup:
    """Finds the nearest of `nodes`, which are `Points`."""

    nodes: Any

    def restricted(self, kept: Any) -> "Lookup":
        return replace(self, nodes=self.nodes[kept])

    def __call__(self, rows: Any, k: int, n_threads: int) -> tuple[Floats, Integers]:
        """Return squared distances, ascending, and nodes. An infinite distance marks a missing one."""
        return nearest(rows, self.nodes, k, n_threads)


@dataclass(frozen=True)
class MetricLookup(Lookup):
    """The nodes are rows, under one of scikit-learn's metrics."""

    metric: Any

    def __call__(self, rows: Floats, k: int, n_threads: int) -> tuple[Floats, Integers]:
        # scikit-learn takes this one from inner products, which lose their digits far from the origin.
        centre = np.median(self.nodes, axis=0) if self.metric == "sqeuclidean" else 0
        search = NearestNeighbors(n_neighbors=k, metric=self.metric, n_jobs=n_threads).fit(
            self.nodes - centre
        )
        distances, found = search.kneighbors(rows - centre)
        if not np.isfinite(distances).all():
            raise ValueError(
                f"metric={self.metric!r} is undefined for some rows. Drop them or change the metric."
            )
        return distances**2, found


@dataclass(frozen=True)
class PrecomputedLookup(Lookup):
    """The nodes are column numbers, and the rows are distances, dense or sparse."""

    def __call__(self, rows: Any, k: int, n_threads: int) -> tuple[Floats, Integers]:
        distances, columns = (
            _padded(csr_array(rows)[:, self.nodes], k) if issparse(rows) else (rows[:, self.nodes], None)
        )
        found = np.argpartition(distances, k - 1, axis=1)[:, :k]
        found = np.take_along_axis(found, np.argsort(np.take_along_axis(distances, found, 1), axis=1), 1)
        squared = np.take_along_axis(distances, found, 1) ** 2
        return squared, found if columns is None else np.take_along_axis(columns, found, 1)


def _padded(matrix: csr_array, width: int) -> tuple[Floats, Integers]:
    """Return each row's stored entries and their columns, padded with infinities to at least `width`."""
    lengths = np.diff(matrix.indptr)
    stored = np.arange(max(width, lengths.max())) < lengths[:, None]
    distances, columns = np.full(stored.shape, np.inf), np.zeros(stored.shape, np.intp)
    distances[stored], columns[stored] = matrix.data, matrix.indices
    return distances, columns
