"""The one place where the kind of affinity is chosen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from skmanifoldot._typing import Floats
from skmanifoldot.manifold._diffusion.affinity import Affinity, GaussianAffinity
from skmanifoldot.manifold._diffusion.bandwidth import fixed_affinity, scanned_affinity
from skmanifoldot.manifold._diffusion.diagnostics import HIGH_DIMENSION
from skmanifoldot.manifold._diffusion.given import given_affinity
from skmanifoldot.manifold._diffusion.metrics import MAX_NODES, GivenAffinities, Metric
from skmanifoldot.manifold._diffusion.replicates import first_replicates
from skmanifoldot.manifold._diffusion.samples import CellSample, KNNSample, Sample

Kind = TypeVar("Kind", bound=Sample)

# Up to this many distinct rows, every row is a node: under a given bandwidth, and under an automatic one.
_EXACT_ROWS_FIXED, _EXACT_ROWS_AUTO = 1500, 500
# Estimates of the dimension run low, so rows in this few columns get a Gaussian kernel whatever theirs is.
_FEW_COLUMNS = 4
# A kernel is not local if even its slowest mode decays this much in a step: a few steps cross the sample.
_NOT_LOCAL = 0.06


@dataclass(frozen=True)
class Router:
    """The estimator's parameters that bear on the affinity."""

    epsilon: float | None  # None is automatic.
    factor: float
    solver: str
    n_components: int
    n_threads: int
    verbose: bool

    def affinity(self, metric: Metric, X: Any, weights: Floats) -> tuple[Affinity, str]:
        """Return the affinity between validated rows, and the name of the route to it."""
        if isinstance(metric, GivenAffinities):
            self._require_rows(int(np.count_nonzero(weights)), len(weights))
            return given_affinity(X, weights), "exact"

        positions, is_automatic = metric.positions(X), self.epsilon is None
        may_be_high = is_automatic and self.solver != "cells" and positions.shape[1] > _FEW_COLUMNS
        limit = MAX_NODES if is_automatic and self.solver != "exact" else np.inf
        cells, rows = partial(CellSample, metric, positions), partial(KNNSample, metric, positions, limit)
        if not may_be_high:
            return self._gaussian(self._sample(cells if metric.has_cells else rows, weights))
        lists = self._sample(rows, weights)
        if (dimension := lists.dimension()) <= HIGH_DIMENSION:
            affinity, route = self._gaussian(self._sample(cells, weights) if metric.has_cells else lists)
            # In many columns, a few rows are all about equally far apart, whatever their dimension.
            if affinity.slowest_rate < _NOT_LOCAL:
                return affinity, route
        if lists.distinct.is_thinned:
            lists = self._sample(partial(KNNSample, metric, positions, None), weights)
        return lists.neighbor_affinity(self.factor, dimension), "neighbors"

    def _sample(self, make: Callable[[Floats, int], Kind], weights: Floats) -> Kind:
        """Make a sample of the rows. Unless epsilon is given, the first of some replicates stands for all."""
        sample = make(weights, self.n_threads)
        self._require_rows(len(sample), len(weights))
        firsts = first_replicates(sample) if self.epsilon is None else None
        if firsts is None or len(np.unique(firsts)) <= self.n_components:
            return sample
        distinct = sample.distinct
        weights = np.bincount(distinct.rows[firsts], distinct.weights, len(weights)).astype(float)
        merged = make(weights, self.n_threads)
        labels = np.append(merged.distinct.labels[distinct.rows[firsts]], -1)[distinct.labels]
        merged.distinct = replace(merged.distinct, labels=labels, is_thinned=distinct.is_thinned)
        return merged

    def _gaussian(self, sample: Sample) -> tuple[GaussianAffinity, str]:
        n_nodes, route = len(sample), "subsample" if sample.distinct.is_thinned else "exact"
        is_large = n_nodes > (_EXACT_ROWS_AUTO if self.epsilon is None else _EXACT_ROWS_FIXED)
        wants_cells = self.solver == "cells" or (self.solver == "auto" and is_large)
        if wants_cells and isinstance(sample, CellSample):
            route, n_nodes = "cells", min(n_nodes, 4 * self.n_components)
        if self.epsilon is None:
            return scanned_affinity(sample, self.factor, n_nodes, self.verbose), route
        return fixed_affinity(sample, self.epsilon * self.factor, n_nodes), route

    def _require_rows(self, n_distinct: int, n_rows: int) -> None:
        if n_distinct <= self.n_components:
            raise ValueError(
                f"X has {n_distinct} distinct rows of positive weight (n_samples={n_rows}), but "
                f"needs at least {self.n_components + 1}. Pass more distinct rows, or lower n_components."
            )
