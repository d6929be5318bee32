"""Affinities between weighted nodes: a Gaussian kernel or a neighbour graph. The user's own is in `given`.

An affinity owns its bandwidth and its outliers. It offers the matrix (`links`), the masses under which the
walk runs (`walk`) and the kernel for new rows. Later steps use nothing else, and never ask for its kind.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from skmanifoldot._geometry.distinct import DistinctRows
from skmanifoldot._geometry.graphs import submatrix, with_entries
from skmanifoldot._memory import check_memory
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.diagnostics import (
    N_NEIGHBORS,
    SMALL_FRACTION,
    SPARSITY_RATIO,
    LocalBandwidths,
)

# The kernel is cut off at this d² / epsilon, three widths out, which loses a thousandth of its second moment.
CUTOFF = 9.0
# The exact fixed-bandwidth kernel is cut off where it has fallen to 1e-11.
FULL_CUTOFF = 25.0
# Pairs of nodes in one graph, and the bytes that each takes at the peak.
_MAX_PAIRS, PAIR_BYTES = 100_000_000, 45
# A graph with more than this fraction of its sample in small components is fragmented.
FRAGMENTED_FRACTION = 0.2
# Rounds of Sinkhorn's scaling along a curve. The eigenvalues have settled to a percent by then.
_SCALINGS = 12


@dataclass
class Affinity:
    """A symmetric matrix between nodes. Node `i` merges the distinct rows from `starts[i]` to the next."""

    links: csr_array
    distinct: DistinctRows
    starts: Integers
    kernel: Any  # Averages values at the nodes for any row.
    outliers: Mask  # Nodes to leave out, beside those in small components.
    epsilon: float = np.nan
    is_automatic: bool = True  # With a fixed epsilon, no mode is removed and no eigenvectors are blended.
    guess: Floats | None = None  # Rough eigenvectors to start from.
    scanned: Floats = field(default_factory=lambda: np.empty((0, 3)))  # Its epsilons, and two eigenvalues.
    usual_alpha: float = 1.0
    tolerance: float = 1e-2  # The accuracy that the eigenvectors deserve.
    has_tails = False  # Whether thin tails are likely to hold localized modes.

    def __post_init__(self) -> None:
        self.counts = np.diff(self.starts, append=len(self.distinct))
        self.mass = np.add.reduceat(self.distinct.mass, self.starts)
        self.capped_mass = np.add.reduceat(self.distinct.capped_mass, self.starts)
        # The fraction below which a group is small. In a tiny sample, so is a group of up to four rows.
        self.small_fraction = float(np.clip(4.5 / len(self.distinct), SMALL_FRACTION, 0.1))
        self._last: dict[bytes, tuple[csr_array, Integers]] = {}

    def walk(self, kept: Mask, links: csr_array, alpha: float) -> tuple[Floats, Floats]:
        """Return the masses of the `kept` nodes with the density divided out, and the time spent at each.

        `links` are those among the kept nodes. The walk steps to a node in proportion to link times mass.
        """
        mass = self.mass[kept] / self.mass[kept].sum()
        return mass * self._density(kept, links, mass) ** -alpha, np.ones(len(mass))

    def _density(self, kept: Mask, links: csr_array, mass: Floats) -> Floats:
        return links @ mass

    @property
    def dimension(self) -> float:
        """The manifold's dimension, at the scale of the links."""
        raise NotImplementedError

    def far_kernel(self, kernel: Any) -> Any:
        """Return another kernel for rows far from all nodes, if the `kernel` on them misplaces those."""
        return None

    def limits(self, values: Floats, eigenvalues: Floats) -> tuple[Floats, Floats] | None:
        """Return bounds on any row's coordinates, if the kernel's means of the nodes' `values` need them."""
        return None

    def is_negligible(self, nodes: Integers, fraction: float) -> bool:
        """Tell whether to leave out the nodes that support a mode with this participation ratio."""
        return fraction < self.small_fraction and self.counts[nodes].sum() < N_NEIGHBORS

    @cached_property
    def bulk(self) -> Mask:
        """The nodes that are neither outliers nor in small components."""
        return self.large_among(~self.outliers)

    @property
    def is_fragmented(self) -> bool:
        return self.fraction_of(~self.bulk) > FRAGMENTED_FRACTION

    def fraction_of(self, nodes: Mask) -> float:
        return float(np.maximum(self.mass, self.capped_mass) @ nodes)

    def components(self, among: Mask) -> Integers:
        """Number the connected components of some nodes from 1. The other nodes get 0."""
        labels = np.zeros(len(among), np.intp)
        labels[among] = 1 + self.subgraph(among)[1]
        return labels

    def subgraph(self, among: Mask) -> tuple[csr_array, Integers]:
        """Return the links among some nodes, and their components. The last answer is kept for reuse."""
        if (key := among.tobytes()) not in self._last:
            self._last.clear()
            links = submatrix(self.links, among)
            # On a symmetric matrix the strong components are the weak ones, found without a transpose.
            self._last[key] = links, connected_components(links, connection="strong")[1]
        return self._last[key]

    def large_among(self, among: Mask, enough_rows: float = np.inf) -> Mask:
        """Mark the components of some nodes that are not small, or have `enough_rows`."""
        labels = self.components(among)
        is_large = np.bincount(labels, np.maximum(self.mass, self.capped_mass)) >= self.small_fraction
        return among & (is_large | (np.bincount(labels, self.counts) >= enough_rows))[labels]

    def clusters_among(self, among: Mask) -> Mask:
        """Return the large components of some nodes, and the small groups that are clusters."""
        return self.large_among(among, N_NEIGHBORS)

    @cached_property
    def inliers(self) -> Mask:
        return self.clusters_among(~self.outliers)


class NeighborAffinity(Affinity):
    """Each node is linked to its nearest few."""

    @property
    def dimension(self) -> float:
        return self.kernel.index.dimension

    def _density(self, kept: Mask, links: csr_array, mass: Floats) -> Floats:
        # A node's degree tells how often others list it, which is no density.
        shape = self.capped_mass[kept]
        return mass / shape * (links @ shape) / links.sum(axis=1)


@dataclass(kw_only=True)
class GaussianAffinity(Affinity):
    """A Gaussian of the distance, shifted to reach 0 at its cutoff. Its bandwidth may vary."""

    exponents: Floats  # The d² / bandwidth of each link.
    local: LocalBandwidths
    sample: Any  # The `CellSample` or `KNNSample` behind the nodes.
    has_tails = True
    slowest_rate: float = 0.0  # 1 - the first eigenvalue, at the bandwidth that a scan selected.

    @classmethod
    def of(
        cls,
        sample: Any,
        starts: Integers,
        local: LocalBandwidths,
        kernel: Any,
        exponents: Any,
        epsilon: float,
    ) -> Self:
        return cls(
            links=with_entries(exponents, np.exp(-exponents.data) - np.exp(-kernel.cutoff)),
            distinct=sample.distinct,
            starts=starts,
            kernel=kernel,
            outliers=local.outliers(epsilon),
            epsilon=epsilon,
            is_automatic=bool(local.narrowest),
            tolerance=1e-2 if local.narrowest or len(starts) < len(sample) else 1e-6,
            exponents=exponents.data,
            local=local,
            sample=sample,
        )

    def walk(self, kept: Mask, links: csr_array, alpha: float) -> tuple[Floats, Floats]:
        """Along a curve whose order is known, return Brownian motion however uneven the nodes are.

        The time at a node is the mean square of its steps. Sinkhorn's scaling then finds the masses under
        which each node's fraction of the time is its fraction of the curve's length.
        """
        if self.local.curve is None:
            return super().walk(kept, links, alpha)
        lengths, widths = self.local.curve.lengths(kept), self.kernel.bandwidths / self.epsilon
        narrower = np.minimum(np.repeat(widths, np.diff(self.links.indptr)), widths[self.links.indices])
        # The small constant serves a node that is linked only to itself.
        squares = (2 * self.exponents * narrower + 1e-6) * self.links.data
        squares = submatrix(with_entries(self.links, squares), kept)
        weights = lengths * widths[kept] ** -0.75
        for _ in range(_SCALINGS):
            weights = np.sqrt(weights * lengths / (squares @ weights))
        weights *= (self.mass[kept] / lengths) ** (1 - alpha)
        return weights, (squares @ weights / (links @ weights)).clip(0.1)

    def _density(self, kept: Mask, links: csr_array, mass: Floats) -> Floats:
        shape = self.capped_mass[kept] if self.is_automatic else mass
        return mass / shape * (links @ shape)

    @cached_property
    def density(self) -> Floats:
        """The fraction of the sample under each node's kernel."""
        return self.links @ self.capped_mass

    @cached_property
    def coverage(self) -> float:
        """The fraction of the distinct rows under a typical kernel."""
        return float(np.exp(self.capped_mass @ np.log(self.links @ self.counts))) / len(self.distinct)

    @cached_property
    def dimension(self) -> float:
        """Twice the mean exponent, which is the manifold's dimension at the kernel's scale."""
        moments = with_entries(self.links, self.links.data * self.exponents) @ self.capped_mass
        return float(2 * self.capped_mass @ (moments / self.density))

    def far_kernel(self, kernel: Any) -> Any:
        # Far out the widest kernel outweighs all others, even from the opposite side of the sample.
        even = np.full_like(kernel.bandwidths, kernel.bandwidths.min())
        return replace(kernel, bandwidths=even) if np.ptp(kernel.bandwidths) else None

    def is_negligible(self, nodes: Integers, fraction: float) -> bool:
        local = self.local
        if local.curve is not None and local.curve.gaps[nodes].all():
            return fraction < SMALL_FRACTION
        is_background = np.median(local.needed[nodes]) > SPARSITY_RATIO * self.epsilon
        return bool(is_background) or fraction < self.small_fraction

    def clusters_among(self, among: Mask) -> Mask:
        """A cluster has enough rows, and is farther from the bulk than it is wide."""
        bulk = self.large_among(among)
        groups, kept = self.components(~bulk), bulk.copy()
        for group in 1 + np.flatnonzero(np.bincount(groups, self.counts)[1:] >= N_NEIGHBORS):
            rows = np.flatnonzero(np.repeat(groups == group, self.counts))
            width = self.sample.squared_distances(rows, rows[[len(rows) // 2]]).max()
            gap = self.sample.squared_distances(rows, self.starts[bulk]).min()
            kept[groups == group] = gap > max(width, CUTOFF * self.epsilon)
        return kept


def refuse_too_many_pairs(n_pairs: float, epsilon: float) -> None:
    job = f"A kernel with epsilon={epsilon:.3g}, which links about {n_pairs:.2g} pairs of nodes,"
    remedy = "Use solver='auto' with epsilon='auto' (tune epsilon_factor), a smaller epsilon, or fewer rows."
    if n_pairs > _MAX_PAIRS:
        raise ValueError(f"{job} is over the limit of {_MAX_PAIRS:.0e}. {remedy}")
    check_memory(PAIR_BYTES * n_pairs, job, remedy)
