"""Kernels on lists of nearest nodes, or given outright. Like `GaussianKernel`, each averages node values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from skmanifoldot._geometry.distinct import projection, rows_differ
from skmanifoldot._geometry.graphs import from_lists
from skmanifoldot._geometry.neighbors import Lists, NeighborIndex, fill_missing
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers, Mask

# Pairs of a row and a node that are held at once.
_BLOCK_PAIRS = 300_000
# Rows are compared with nodes in blocks of this many numbers, which stay in the cache.
_COMPARED = 50_000


@dataclass(frozen=True)
class TruncatedKernel:
    """The Gaussian kernel of `GaussianKernel`, on each row's `k` nearest nodes."""

    index: NeighborIndex
    k: int
    bandwidths: Floats
    cutoff: float

    @property
    def nodes(self) -> Any:
        return self.index.nodes

    def restricted(self, kept: Mask) -> Self:
        k = min(self.k, int(kept.sum()))
        return replace(self, index=self.index[kept], k=k, bandwidths=self.bandwidths[kept])

    def average(
        self, rows: Any, weights: Floats, values: Floats, n_threads: int, progress: str | None = None
    ) -> tuple[Floats, Floats, Floats]:
        n_rows = positions_of(rows).shape[0]
        means, (log_totals, bandwidths) = np.empty((n_rows, values.shape[1])), np.empty((2, n_rows))

        def fill(block: slice) -> None:
            squared, found = self._lists(rows[block], n_threads // n_jobs)
            # A row of sparse distances may list no node at all. It gets the mean, and no density.
            listed = np.isfinite(squared[:, 0])
            squared[~listed, 0] = 0
            kernel, log_peak, bandwidths[block] = self._weigh(squared, found, weights)
            total = kernel.sum(axis=1)
            means[block] = from_lists(kernel, found, len(values)) @ values * (listed / total)[:, None]
            log_totals[block] = np.where(listed, np.log(total) + log_peak, -np.inf)

        jobs = blocks(n_rows, 1 + _BLOCK_PAIRS // self.k)
        n_jobs = n_threads if len(jobs) >= 2 * n_threads else 1
        thread_map(fill, jobs, n_jobs, progress)
        return means, log_totals, bandwidths

    def _lists(self, rows: Any, n_threads: int) -> Lists:
        return self.index.query(rows, self.k, n_threads)

    def _weigh(self, squared: Floats, found: Integers, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the weighted kernel relative to its peak, the peak's logarithm, and the rows' bandwidths."""

        def weigh(exponents: Floats) -> tuple[Floats, Floats]:
            least = exponents.min(axis=1)
            return weights[found] * _shifted_gaussian(exponents - least[:, None], self.cutoff), -least

        # As in `GaussianKernel`, a row's inverse bandwidth is the kernel's mean of those of the nodes.
        precision = 1 / self.bandwidths[found]
        kernel = weigh(squared * precision)[0]
        own = (kernel * precision).sum(axis=1) / kernel.sum(axis=1)
        return *weigh(squared * np.maximum(precision, own[:, None])), 1 / own


@dataclass(frozen=True)
class KNNKernel(TruncatedKernel):
    """A kernel that falls from 1 at a row's nearest other node to 0 at its `k`-th node.

    In many dimensions all distances are nearly equal, so only their excess over the nearest tells them apart.
    """

    own_lists: Lists  # The nodes' neighbour lists, which save training rows a search.

    def restricted(self, kept: Mask) -> Self:
        kernel = super().restricted(kept)
        squared, found = self.own_lists[0][kept, : kernel.k], self.own_lists[1][kept, : kernel.k]
        return replace(kernel, own_lists=(squared, np.where(kept, np.cumsum(kept) - 1, -1)[found]))

    def heights(self, squared: Floats) -> Floats:
        """Return the kernel's values. Excess is measured from the second node: the first may be the row."""
        filled = fill_missing(squared)
        excess = (filled - filled[:, 1:2]).clip(0)
        # Divide first. The last height is then exactly 0, and rounding cannot link two clusters.
        exponents = excess / excess[:, -1:].clip(1e-300) * self.cutoff
        return _shifted_gaussian(exponents, self.cutoff) * (np.isfinite(squared) / -np.expm1(-self.cutoff))

    def _lists(self, rows: Any, n_threads: int) -> Lists:
        if self._keys is None:
            return super()._lists(rows, n_threads)
        positions, nodes = positions_of(rows), positions_of(self.nodes)
        keys, (known, order) = projection(positions), self._keys
        places = np.searchsorted(known, keys).clip(max=len(known) - 1)
        is_node, places = known[places] == keys, order[places]
        squared, found = (part.take(places, axis=0) for part in self.own_lists)
        is_node &= (found >= 0).all(axis=1)
        for some in np.array_split(np.flatnonzero(is_node), 1 + positions.size // _COMPARED):
            is_node[some] = ~rows_differ(positions[some], nodes[places[some]])
        if not is_node.all():
            squared[~is_node], found[~is_node] = super()._lists(rows[~is_node], n_threads)
        return squared, found

    @cached_property
    def _keys(self) -> tuple[Floats, Integers] | None:
        """The sorted projections of the nodes, and their order. Given distances have no rows to project."""
        nodes = positions_of(self.nodes)
        if nodes.ndim != 2:
            return None
        order = np.argsort(keys := projection(nodes))
        return keys[order], order

    def _weigh(self, squared: Floats, found: Integers, weights: Floats) -> tuple[Floats, Floats, Floats]:
        heights = self.heights(squared)
        # With this peak, the kernel has the volume that a Gaussian of the returned bandwidth would have.
        log_peak = gammaln(self.index.dimension / 2 + 1) + np.log(self.k / heights.sum(axis=1))
        return weights[found] * heights, log_peak, fill_missing(squared)[:, -1].clip(1e-300)


@dataclass(frozen=True)
class GivenKernel:
    """The rows are the kernel's values already, in these columns."""

    columns: Integers

    def restricted(self, kept: Mask) -> "GivenKernel":
        return GivenKernel(self.columns[kept])

    def average(
        self, rows: Any, weights: Floats, values: Floats, n_threads: int, progress: str | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """As `GaussianKernel.average`. A row without links gets the mean of the coordinates, which is 0.

        The kernel has no unit of length, so it is given the bandwidth at which its volume is 1.
        """
        table = np.zeros((rows.shape[1], 1 + values.shape[1]))
        table[self.columns] = np.c_[weights, weights[:, None] * values]
        totals, sums = np.split(rows @ table, [1], axis=1)
        log_totals = np.log(totals, where=totals > 0, out=np.full_like(totals, -np.inf))
        return sums / np.where(totals > 0, totals, 1), log_totals[:, 0], np.full(len(totals), 1 / np.pi)


def positions_of(rows: Any) -> Any:
    return getattr(rows, "positions", rows)


def _shifted_gaussian(exponents: Floats, cutoff: float) -> Floats:
    return (np.exp(-exponents) - np.exp(-cutoff)).clip(0)
