"""A sample known by lists of nearest neighbours: other metrics, given distances, many dimensions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.special import gammaln

from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.graph import (
    REACH,
    Graph,
    Masses,
    gaussian,
    refuse_too_many_pairs,
    with_entries,
)
from skmanifoldot.manifold._diffusion.lookups import Lookup
from skmanifoldot.manifold._diffusion.spacing import RANK, Spacing, growth_dimension
from skmanifoldot.manifold._diffusion.widening import Widening

# Under automatic epsilon the lists hold about this many pairs, and at least this many for each node.
_LISTED_PAIRS, _SHORTEST_LIST = 3_000_000, 150
# The neighbour graph links each of up to 70 nodes to 4 others, and to 8 more for each tenfold increase.
_FEWEST_LINKS, _FEW_NODES, _LINKS_PER_DECADE = 4, 70, 8
# The exponent at which its kernel ends, at the first neighbour that is not linked.
_NEIGHBOUR_REACH = 2.0
# Rows looked up at a time, which bounds the memory of a transform.
_ROWS_PER_BLOCK = 20_000


@dataclass(frozen=True)
class ListedKernel:
    """The Gaussian kernel of `GaussianKernel`, on each row's `k` nearest nodes."""

    lookup: Lookup
    k: int
    bandwidths: Floats
    reach: float

    def restricted(self, kept: Mask) -> "ListedKernel":
        lookup, k = self.lookup.restricted(kept), min(self.k, int(kept.sum()))
        return replace(self, lookup=lookup, k=k, bandwidths=self.bandwidths[kept])

    def average(
        self, rows: Any, weights: Floats, values: Floats, n_threads: int, progress: str | None = None
    ) -> tuple[Floats, Floats, Floats]:
        def average_block(block: slice) -> tuple[Floats, Floats, Floats]:
            squared, found = self.lookup(rows[block], self.k, n_threads)
            # A sparse row may list no node at all. It gets the mean, and no density.
            listed = np.isfinite(squared[:, 0])
            squared[~listed, 0] = 0
            kernel, log_peak, bandwidths = self._weigh(squared, found, weights)
            total = kernel.sum(axis=1)
            means = _sparse(kernel / total[:, None], found, len(values)) @ values
            return means * listed[:, None], np.where(listed, np.log(total) + log_peak, -np.inf), bandwidths

        size = min(_ROWS_PER_BLOCK, 1 + _LISTED_PAIRS // self.k)
        parts = thread_map(average_block, blocks(_length(rows), size), 1, progress)
        means, log_totals, bandwidths = map(np.concatenate, zip(*parts, strict=True))
        return means, log_totals, bandwidths

    def _weigh(self, squared: Floats, found: Integers, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the weighted kernel relative to its peak, the peak's logarithm, and the rows' bandwidths."""

        def weigh(exponents: Floats) -> tuple[Floats, Floats]:
            least = exponents.min(axis=1)
            return weights[found] * _taper(exponents - least[:, None], self.reach), -least

        sharpness = 1 / self.bandwidths[found]
        kernel = weigh(squared * sharpness)[0]
        own = (kernel * sharpness).sum(axis=1) / kernel.sum(axis=1)
        return *weigh(squared * np.maximum(sharpness, own[:, None])), 1 / own


@dataclass(frozen=True)
class NeighbourKernel(ListedKernel):
    """A kernel that falls from 1 at a row's nearest other node to 0 at its `k`-th node.

    In many dimensions all distances are nearly equal, so only their excess over the nearest tells them apart.
    """

    dimension: int

    def heights(self, squared: Floats) -> Floats:
        """Return the kernel. It counts from the second node, as the first may be the row itself."""
        squared = _fill_missing(squared)
        excess = (squared - squared[:, 1:2]).clip(0)
        exponents = self.reach * excess / excess[:, -1:].clip(1e-300)
        return _taper(exponents, self.reach) / -np.expm1(-self.reach)

    def _weigh(self, squared: Floats, found: Integers, weights: Floats) -> tuple[Floats, Floats, Floats]:
        heights = self.heights(squared) * np.isfinite(squared)
        # With this peak, the kernel has the volume that a Gaussian of the returned bandwidth would have.
        log_peak = gammaln(self.dimension / 2 + 1) + np.log(self.k / heights.sum(axis=1))
        return weights[found] * heights, log_peak, _fill_missing(squared)[:, -1].clip(1e-300)


class ListedSample:
    """Nodes that stand for runs of distinct rows. `queries` are the nodes in the form that `lookup` takes."""

    def __init__(
        self, lookup: Lookup, queries: Any, rows: Integers, starts: Integers, masses: Masses, n_threads: int
    ) -> None:
        self.lookup, self.queries, self.n_threads = lookup, queries, n_threads
        self.rows, self.starts, self.masses = rows, starts, masses
        self._lists = np.empty((len(starts), 0)), np.empty((len(starts), 0), np.intp)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def spacing(self) -> Spacing:
        return Spacing.from_distances(self._distances_to_others(self._list_length), len(self))

    @cached_property
    def dimension(self) -> float:
        """The dimension at the largest scale listed, up to a fiftieth of the sample, to get above noise."""
        stride = min(self._list_length, len(self) // 50) // RANK
        if stride < 2 or not np.isfinite(self._nearest(stride * RANK)[0]).all():
            return self.spacing.dimension
        squared = self._distances_to_others(stride * RANK)[:, stride - 1 :: stride]
        return growth_dimension(squared)

    def graph(
        self, epsilon: float, *, widening: float, exact: bool = True, reach: float = REACH, n_vectors: int = 0
    ) -> Graph:
        """Return the Gaussian graph of the nodes. Without widening, the lists grow to hold all in reach."""
        k = self._list_length if widening else self._length_to_reach(epsilon, reach)
        squared, found = self._nearest(k)
        sparse = self._widening if widening else Widening.none(len(self))
        bandwidths = np.maximum(epsilon, widening * sparse.needed)
        exponents = squared / np.minimum(bandwidths[:, None], bandwidths[found])
        # Offsets from the end of the reach are positive, so sparse arithmetic keeps every pair.
        room = _sparse((reach - exponents).clip(0), found, len(self))
        room = room.maximum(room.T).maximum(reach * eye_array(len(self), format="csr"))
        kernel = ListedKernel(self.lookup, k, bandwidths, reach)
        pairs = with_entries(room, reach - room.data)
        return Graph(kernel, epsilon, pairs, gaussian(pairs, reach), self.starts, self.masses, sparse)

    def neighbour_graph(self, factor: float, links: float, dimension: int) -> Graph:
        """Return the graph that links each node to its nearest few, `links` times as many as usual."""
        usual = _FEWEST_LINKS + _LINKS_PER_DECADE * max(0, np.log10(len(self) / _FEW_NODES))
        # A list starts with the node itself, and ends with the one at which the kernel vanishes.
        k = min(len(self), 2 + round(links * max(factor, 1) * usual))
        squared, found = self._nearest(k)
        reach = _NEIGHBOUR_REACH / min(factor, 1)
        kernel = NeighbourKernel(self.lookup, k, _fill_missing(squared)[:, -1], reach, dimension)
        heights = kernel.heights(squared) * np.isfinite(squared)
        affinity = _sparse(heights, found, len(self))
        affinity = ((affinity + affinity.T) / 2).maximum(eye_array(len(self), format="csr"))
        exponents = with_entries(affinity, -np.log(affinity.data))
        # A Gaussian kernel with this bandwidth would take steps of the same mean square.
        steps = (heights * _fill_missing(squared)).sum(axis=1) / heights.sum(axis=1).clip(1)
        epsilon = float(2 * np.median(steps[steps > 0]) / dimension)
        return Graph(
            kernel, epsilon, exponents, affinity, self.starts, self.masses, Widening.none(len(self)), True
        )

    def is_cut_short(self, epsilon: float) -> bool:
        """Tell whether most lists lack some nodes, and end before this kernel has faded."""
        squared = self._nearest(self._list_length)[0]
        lacking = np.isfinite(squared).sum(axis=1) < len(self)
        return bool(np.mean(lacking & (_fill_missing(squared)[:, -1] < REACH / 2 * epsilon)) > 0.5)

    @cached_property
    def _widening(self) -> Widening:
        squared, found = self._nearest(self._list_length)
        last = (squared == 0).sum(axis=1) + self.spacing.n_neighbours - 1
        last = np.minimum(last, np.isfinite(squared).sum(axis=1) - 1).clip(0)
        return Widening.from_lists(
            np.ones(len(self), np.intp), np.arange(len(self)), _fill_missing(squared), found, last
        )

    @property
    def _list_length(self) -> int:
        return min(len(self), max(_SHORTEST_LIST, _LISTED_PAIRS // len(self)))

    def _length_to_reach(self, epsilon: float, reach: float) -> int:
        probes = self.queries[np.unique(np.linspace(0, len(self) - 1, 16).astype(int))]
        in_reach = (self.lookup(probes, len(self), self.n_threads)[0] < reach * epsilon).sum(axis=1)
        k = min(len(self), int(1.25 * in_reach.max()) + 8)
        while True:
            refuse_too_many_pairs(len(self) * k, epsilon)
            if k == len(self) or self._nearest(k)[0][:, -1].min() >= reach * epsilon:
                return k
            k = min(len(self), 2 * k)

    def _nearest(self, k: int) -> tuple[Floats, Integers]:
        k = min(k, len(self))
        if self._lists[0].shape[1] < k:
            size = 1 + _LISTED_PAIRS // k
            parts = [self.lookup(self.queries[block], k, self.n_threads) for block in blocks(len(self), size)]
            self._lists = np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])
        return self._lists[0][:, :k], self._lists[1][:, :k]

    def _distances_to_others(self, k: int) -> Floats:
        """Return each node's first `k` positive squared distances; a short list repeats its last."""
        squared = self._nearest(self._list_length)[0]
        k = min(k, max(1, int(np.median(np.isfinite(squared).sum(axis=1))) - 1))
        squared = _fill_missing(squared)
        if not (squared[:, -1] > 0).any():
            raise ValueError("All distances between the rows are zero. A diffusion map needs distinct rows.")
        ranks = (squared == 0).sum(axis=1, keepdims=True) + np.arange(k)
        squared = np.take_along_axis(squared, ranks.clip(max=squared.shape[1] - 1), 1)
        return np.where(squared > 0, squared, squared[squared > 0].min())


def _taper(exponents: Floats, reach: float) -> Floats:
    return (np.exp(-exponents) - np.exp(-reach)).clip(0)


def _fill_missing(squared: Floats) -> Floats:
    """Repeat each list's last distance in place of those that are missing."""
    listed = np.isfinite(squared)
    return squared if listed.all() else np.maximum.accumulate(np.where(listed, squared, 0), axis=1)


def _sparse(entries: Floats, columns: Integers, n_columns: int) -> csr_array:
    stored = entries > 0
    bounds = np.r_[0, np.cumsum(stored.sum(axis=1))]
    return csr_array((entries[stored], columns[stored], bounds), shape=(len(entries), n_columns))


def _length(rows: Any) -> int:
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)
