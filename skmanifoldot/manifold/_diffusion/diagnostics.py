"""What the nearest neighbours tell of a sample: its dimension, its spacing, and distances along it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from skmanifoldot._geometry.graphs import double_sweep, from_lists, with_entries
from skmanifoldot._geometry.neighbors import Lists, fill_missing, growth_dimension
from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Floats, Integers, Mask

# A component with less than this fraction of the sample is small.
SMALL_FRACTION = 0.01
# One region counts as sparser than another if its local bandwidth is this many times as large.
SPARSITY_RATIO = 4.0
# Above this dimension, cells as small as a useful kernel hold one row each.
HIGH_DIMENSION = 3.3
# A kernel is widened until it covers this many rows, and a group with fewer is no cluster.
N_NEIGHBORS = 10
# Rows whose neighbours are looked up to judge the spacing.
_PROBES = 300
# Below this dimension, neighbours lie along a curve.
CURVE_DIMENSION = 1.4
# The cap on `FineScale.dispersion`. Rows this clumped have all their neighbours in their own clump.
MAX_DISPERSION = 6.0
# Neighbours of a node in the graph for shortest paths; with more, paths cut through background noise.
# A curve gets this many for each doubling of the nodes instead, if that is more, to cross its longest gap.
_LINKS, _LINKS_PER_DOUBLING = 7, 1.5
# A pair is a shortcut if its geodesic distance is over this many times its straight-line distance.
DETOUR = 3.0
# A sample is one plain curve if this fraction of its nodes are neighbours of the next one along it.
_IN_ORDER = 0.95
# This many rows at each end of a curve may be outliers that line up with it.
_END_ROWS = 5


@dataclass(frozen=True)
class Curve:
    """Where the nodes lie along one unbranched curve."""

    arc: Floats
    gaps: Floats  # The longer of the two steps along the curve from each node; 0 for an outlier.
    period: float  # The length of a loop, or 0 for an open curve.

    def lengths(self, kept: Mask) -> Floats:
        """Return the fraction of the curve that is nearest to each of some nodes."""
        order = np.argsort(self.arc[kept], kind="stable")
        arc, lengths = self.arc[kept][order], np.empty(len(order))
        closing = self.period and self.period - np.ptp(arc)
        steps = np.r_[closing, np.diff(arc), closing]
        lengths[order] = (steps[1:] + steps[:-1]) / (steps.sum() or 1) + 1e-9 / len(arc)
        return lengths / lengths.sum()


@dataclass(frozen=True)
class LocalBandwidths:
    """What a variable-bandwidth kernel needs to know of each node's `k` nearest rows."""

    needed: Floats  # The bandwidth that covers them: half the squared distance to the k-th.
    kth_neighbors: Integers  # The node that holds the k-th.
    is_isolated: Mask  # Whether the node is far from all others.
    spacing: float = 1.0  # The median of `needed` over the rows.
    narrowest: float = 0.0  # The least fraction of `needed` that a node gets.
    curve: Curve | None = None

    @classmethod
    def none(cls, n_nodes: int) -> "LocalBandwidths":
        return cls(np.zeros(n_nodes), np.arange(n_nodes), np.zeros(n_nodes, bool))

    def bandwidths(self, epsilon: float) -> Floats:
        """Return epsilon, raised where rows are sparse. If it is below `spacing`, those shrink with it."""
        bandwidths = np.maximum(epsilon, np.clip(epsilon / self.spacing, self.narrowest, 1) * self.needed)
        # Where a crowded stretch ends, all near neighbours lie on one side. The kernel must reach the other.
        return bandwidths if self.curve is None else np.maximum(bandwidths, self.curve.gaps**2 / 2)

    def outliers(self, epsilon: float) -> Mask:
        """Mark isolated nodes beside a much denser region. Their wide kernels could join its sheets."""
        beside = SPARSITY_RATIO * self.needed[self.kth_neighbors]
        return self.is_isolated & (self.needed > np.maximum(beside, epsilon))


class FineScale:
    """Nearest-neighbour statistics of a sample. Its nodes are the rows or, if those are many, tiny cells.

    Node `i` holds the rows from `starts[i]` on. `lists` gives the nearest `k` nodes to some of them.
    """

    def __init__(self, starts: Integers, n_rows: int, lists: Callable[[Any, int], Lists]) -> None:
        self.starts, self.n_rows, self.lists = starts, n_rows, lists
        self.counts = np.diff(starts, append=n_rows)
        k = min(4 * N_NEIGHBORS, len(starts) // 4 + 4, len(starts) - 1)
        squared, found = lists(self.holding(subsample(n_rows, _PROBES)), k + 1)
        n_listed = max(2, int(np.median(np.isfinite(squared).sum(axis=1))))
        self._probed = squared, found = fill_missing(squared)[:, :n_listed], found[:, :n_listed]

        self.dimension = growth_dimension(squared, [N_NEIGHBORS // 2, 2 * N_NEIGHBORS])
        self.dispersion = _dispersion(squared)
        # A noisy curve shows only among farther neighbours, and a coiled one only among near ones.
        scales = np.array([[1 / 3, 1], [1, 4]]) * N_NEIGHBORS
        lowest = min(growth_dimension(squared, ranks) for ranks in scales)
        self.is_curve = lowest < CURVE_DIMENSION and self.dispersion < MAX_DISPERSION
        # The rows that a kernel must cover. A curve needs more, as one gap would cut it.
        self.n_neighbors = min(N_NEIGHBORS * (1 + self.is_curve), n_rows // 10 + 2)
        # The least part of its bandwidth that a node gets. It keeps four neighbours, or six on a curve.
        self.narrowest = 0.17 if self.is_curve else 0.4

    @cached_property
    def spacing(self) -> float:
        """The bandwidth that covers the neighbours of a typical row."""
        (squared, found), k = self._probed, min(self.n_neighbors, self._probed[0].shape[1] - 1)
        needed = squared[:, k] / 2 * (k / self.counts[found[:, 1 : k + 1]].sum(1)) ** (2 / self.dimension)
        if not needed.any():
            raise ValueError("All neighbours are at distance zero. A diffusion map needs distinct rows.")
        return float(np.median(needed[needed > 0]))

    def holding(self, rows: Integers) -> Integers:
        """Return the node that holds each of some distinct rows."""
        return np.searchsorted(self.starts, rows, side="right") - 1

    def covering(self, starts: Integers, squared: Floats, found: Integers) -> LocalBandwidths:
        """Return the bandwidths that cover `n_neighbors` rows, given a graph's nodes and their lists."""
        counts = np.diff(starts, append=self.n_rows)
        last = (np.cumsum(counts[found], axis=1) <= self.n_neighbors).sum(axis=1)
        entries = np.arange(len(found)), last.clip(max=found.shape[1] - 1)
        is_isolated = (counts == 1) & (SPARSITY_RATIO * squared[:, 1] > squared[entries])
        if (curve := self._curve) is not None:
            gaps = np.maximum.reduceat(curve.gaps, self.holding(starts))
            curve = Curve(curve.arc[self.holding(starts + counts // 2)], gaps, curve.period)
            is_isolated &= gaps == 0
        needed = squared[entries] / 2
        return LocalBandwidths(needed, found[entries], is_isolated, self.spacing, self.narrowest, curve)

    @cached_property
    def _links(self) -> Lists:
        """The distances from each node to its neighbours in the graph for shortest paths, and those."""
        n_listed = max(_LINKS, round(_LINKS_PER_DOUBLING * np.log2(len(self.starts)) * self.is_curve))
        squared, found = self.lists(slice(None), n_listed + 1)
        return np.sqrt(squared), found

    @cached_property
    def _curve(self) -> Curve | None:
        """The arclength of each node, if the sample is one thin curve without branches."""
        if not self.is_curve:
            return None
        lengths, found = self._links
        lengths = np.where(np.isfinite(lengths), lengths, 0)
        links = from_lists(lengths, found, len(found))
        tree = minimum_spanning_tree(links)
        # Counted in links, the longest path does not run out to an outlier.
        hops, components = double_sweep(with_entries(tree, np.ones(tree.nnz)))
        if components.any():
            return None
        start, end = hops[:, 1].argmin(), hops[:, 1].argmax()
        along = dijkstra(tree, False, start)
        # The tree zigzags through noise. Longer links cut the corners, but may not jump between coils.
        is_along = np.abs(along[found] - along[:, None]) < DETOUR * lengths
        arc = dijkstra(from_lists(lengths * is_along, found, len(found)).maximum(tree), False, start)

        order, links = np.argsort(arc), links.maximum(links.T)
        steps = np.diff(arc[order]) * (links[order[:-1], order[1:]] > 0)
        # Under a squared distance, such as the cosine distance, short steps do not add up to long ones.
        adds_up = np.mean(np.abs(arc[found[:, -1]] - arc) >= 0.8 * lengths[:, -1]) > 0.5
        if np.mean(steps > 0) < _IN_ORDER or not adds_up:
            return None
        # The tree cuts a loop at its longest step, which is hardly ever three times the next longest.
        closing = links[start, end] * (links[start, end] < min(3 * steps.max(), arc[end] / 4))
        if not closing:
            # Near an end, a step far beyond the neighbours on one side of it leads to outliers.
            radii, ends = lengths[order].max(axis=1), np.arange(-_END_ROWS, _END_ROWS) % len(steps)
            steps[ends] *= steps[ends] < 2 * np.minimum(radii[ends], radii[ends + 1])
        steps, gaps = np.r_[closing, steps, closing], np.empty(len(arc))
        gaps[order] = np.maximum(steps[1:], steps[:-1])
        return Curve(arc.clip(max=arc[end]) if closing else arc, gaps, closing and arc[end] + closing)

    @cached_property
    def geodesics(self) -> tuple[Floats, Floats]:
        """Return geodesic distances from two far-apart nodes, and each node's neighbourhood radius.

        A third column of distances is constant on each connected component. Small components get NaN.
        """
        lengths, found = self._links
        radii = fill_missing(lengths)
        # Drop links longer than twice the far end's radius, so that an isolated row joins no two sheets.
        lengths = np.where(lengths <= 2 * radii[found, -1], lengths + 1e-9 * radii[:, -1:], 0)
        if (curve := self._curve) is not None:
            # Keep only links along the curve, or across the place where a loop was cut.
            apart = np.abs(curve.arc[found] - curve.arc[:, None])
            lengths *= np.minimum(apart, np.abs(curve.period - apart)) < DETOUR * lengths
        distances, components = double_sweep(from_lists(lengths, found, len(found)))
        distances = np.c_[distances, components * distances.max()]
        distances[np.bincount(components, self.counts)[components] < SMALL_FRACTION * self.n_rows] = np.nan
        return distances, radii[:, min(_LINKS, radii.shape[1] - 1)]


def _dispersion(squared: Floats) -> float:
    """Return how much the spacing varies: 0 on a lattice, 1 for independent rows, and more for clumps."""
    logs, far = np.log(squared.clip(1e-300)), squared.shape[1] - 1
    near = max(1, far // 4)
    low, middle, high = np.quantile(logs[:, far] - logs[:, near], [0.16, 0.5, 0.84])
    # For independent rows in any dimension, the logarithm of the volume ratio has this mean and variance.
    mean, variance = np.log(far / near), max(1 / near - 1 / far, 1e-300)
    return float(min((mean * (high - low) / 2 / max(middle, 1e-100)) ** 2 / variance, MAX_DISPERSION))
