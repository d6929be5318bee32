"""What the diffusion map knows of a sample at one scale: a kernel between weighted nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.widening import Widening

# The kernel ends at this exponent, three widths out, where a thousandth of its second moment is left.
REACH = 9.0
# For the textbook operator it ends where it has fallen to 1e-11.
FULL_REACH = 25.0
# Pairs of nodes in one graph. Each takes about 45 bytes at the peak.
MAX_PAIRS = 100_000_000
# A group with less than this share of the sample is a few stray rows, not a cluster.
_STRAY_SHARE = 0.01
# In a small sample the same holds for fewer than this many rows, up to a tenth of the sample.
_STRAY_ROWS = 4.5
# A graph with more than this share of its sample in stray groups is dust.
_DUST_SHARE = 0.2
# Masses are capped at this many times the median of those that are not negligible beside the heavy ones.
_CAP, _NEGLIGIBLE = 3.0, 1e-3


class Kernel(Protocol):
    """The kernel between a graph's nodes and any rows, which is all that a fitted model keeps."""

    @property
    def bandwidths(self) -> Floats: ...

    def restricted(self, kept: Mask) -> "Kernel": ...

    def average(
        self, rows: Any, weights: Floats, values: Floats, n_threads: int, progress: str | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Return each row's weighted mean of `values`, the log of its total weight, and its bandwidth."""


@dataclass(frozen=True)
class Masses:
    """Each distinct row's share of the sample, as it is and with the heaviest rows cut down.

    Dividing by a kernel's density cannot even out an atom, such as the dry days of a rain gauge: it digs
    a moat around it. So automatic kernels judge the manifold's shape by the capped masses.
    """

    actual: Floats
    capped: Floats

    @classmethod
    def of(cls, weights: Floats) -> "Masses":
        actual = weights / weights.sum()
        if actual.max() <= _CAP * actual.min():
            return cls(actual, actual)
        counted = actual[actual > _NEGLIGIBLE * np.quantile(actual, 0.95, method="lower")]
        capped = np.minimum(actual, _CAP * np.median(counted))
        return cls(actual, capped / capped.sum())

    def __len__(self) -> int:
        return len(self.actual)


@dataclass(frozen=True)
class Graph:
    """Nodes that each stand for a run of the sample's distinct rows, and the kernel between them."""

    kernel: Kernel
    epsilon: float
    exponents: csr_array  # Of the pairs in reach, each node with itself included.
    affinity: csr_array  # The kernel's values on the same pairs.
    starts: Integers
    rows: Masses
    widening: Widening
    # In a neighbour graph a node's degree tells how often others list it, which is no density.
    evens_density: bool = False

    @cached_property
    def mass(self) -> Floats:
        return np.add.reduceat(self.rows.capped, self.starts)

    @cached_property
    def actual_mass(self) -> Floats:
        return np.add.reduceat(self.rows.actual, self.starts)

    @property
    def presence(self) -> Floats:
        """A stray group is small both by its weight and by its number of distinct rows."""
        return np.maximum(self.mass, self.actual_mass)

    @cached_property
    def density(self) -> Floats:
        """The share of the sample under each node's kernel."""
        return self.affinity @ self.mass

    @cached_property
    def dimension(self) -> float:
        """The manifold's dimension at the kernel's scale: twice the mean exponent, as for any Gaussian."""
        moments = with_entries(self.affinity, self.affinity.data * self.exponents.data) @ self.mass
        return float(2 * self.mass @ (moments / self.density))

    @property
    def rows_covered(self) -> float:
        """The number of distinct rows under a typical row's kernel."""
        counts = np.diff(self.starts, append=len(self.rows))
        return float(np.exp(self.mass @ np.log(self.affinity @ counts)))

    @property
    def share_covered(self) -> float:
        """The share of the sample under a typical row's kernel."""
        return float(np.exp(self.mass @ np.log(self.density)))

    @property
    def stray_share(self) -> float:
        return float(np.clip(_STRAY_ROWS / len(self.rows), _STRAY_SHARE, 0.1))

    def clusters(self, among: Mask | None = None) -> Integers:
        """Number the connected pieces of the nodes, or of some. Other nodes and strays get -1."""
        among = ~self.widening.outliers(self.epsilon) if among is None else among
        # On a symmetric matrix the strong components are the weak ones, found without a transpose.
        pieces = np.zeros(len(among), np.intp)
        pieces[among] = 1 + connected_components(submatrix(self.affinity, among), connection="strong")[1]
        is_cluster = np.bincount(pieces, self.presence * among) >= self.stray_share
        is_cluster &= ~self.widening.hangs(pieces, self.epsilon)
        return np.where(is_cluster, np.cumsum(is_cluster) - 1, -1)[pieces]

    def is_dust(self, clusters: Integers) -> bool:
        return bool(self.presence[clusters < 0].sum() > _DUST_SHARE)

    def at_both_ends(self, values: Floats | Mask) -> tuple[Any, Any]:
        """Return the values of the first and of the second node of every pair."""
        return np.repeat(values, np.diff(self.affinity.indptr), axis=0), values.take(
            self.affinity.indices, axis=0
        )


def gaussian(exponents: csr_array, reach: float) -> csr_array:
    """Return the kernel's values, lowered so that they end at zero."""
    return with_entries(exponents, np.exp(-exponents.data) - np.exp(-reach))


def with_entries(matrix: csr_array, entries: Floats) -> csr_array:
    """Return a matrix with other entries in the same places."""
    return csr_array((entries, matrix.indices, matrix.indptr), shape=matrix.shape)


def submatrix(matrix: csr_array, kept: Mask) -> csr_array:
    return matrix if kept.all() else matrix[kept][:, kept]


def refuse_too_many_pairs(n_pairs: float, epsilon: float) -> None:
    if n_pairs > MAX_PAIRS:
        raise ValueError(
            f"A kernel with epsilon={epsilon:.3g} links about {n_pairs:.2g} pairs of nodes, and the limit is "
            f"{MAX_PAIRS:.0e}. Use solver='auto' with epsilon='auto' (tune it through epsilon_factor), "
            "a smaller epsilon, or fewer rows."
        )
