"""The diffusion operator of appendix B on a weighted graph, and its leading eigenvectors."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.eigensolver import smallest_eigenpairs
from skmanifoldot.manifold._diffusion.graph import Graph, submatrix, with_entries

# Stop setting aside the rows that carry an eigenvector alone once they add up to this share.
_EROSION_SHARE = 0.08
# A thin background can carry an eigenvector with up to this share of the sample.
_BACKGROUND_SHARE = 0.1


@dataclass(frozen=True)
class Spectrum:
    """Non-trivial eigenpairs of the Markov matrix, largest first, on the nodes that are not strays.

    With `c` clusters the first ``c - 1`` have the eigenvalue 1, and are constant on each cluster.
    """

    graph: Graph
    kept: Mask
    n_clusters: int
    weights: Floats  # Of the kept nodes, after the density is divided out.
    rates: Floats  # 1 - eigenvalue.
    vectors: Floats  # Of unit variance.

    @property
    def mass(self) -> Floats:
        return self.graph.mass[self.kept] / self.graph.mass[self.kept].sum()

    @property
    def actual_mass(self) -> Floats:
        return self.graph.actual_mass[self.kept] / self.graph.actual_mass[self.kept].sum()

    @property
    def eigenvalues(self) -> Floats:
        return 1 - self.rates

    @property
    def laplacian_eigenvalues(self) -> Floats:
        return -4 * np.log1p(-self.rates.clip(0, 1 - 1e-15)) / self.graph.epsilon

    @property
    def participation(self) -> Floats:
        """The share of the sample that takes part in each vector: the inverse of its fourth moment."""
        shares = []
        for mass in (self.mass, self.actual_mass):
            squares = _centred(self.vectors, mass) ** 2
            shares.append((mass @ squares) ** 2 / (mass @ squares**2))
        return np.maximum(*shares)

    def at(self, graph: Graph) -> tuple[Floats, Mask]:
        """Return the vectors on another graph of the sample, and which of its nodes are not strays."""
        middles = (graph.starts + np.append(graph.starts[1:], len(graph.rows))) // 2
        nodes = np.searchsorted(self.graph.starts, middles, side="right") - 1
        return self.vectors[np.cumsum(self.kept)[nodes] - 1], self.kept[nodes]


@dataclass(frozen=True)
class Solver:
    """Finds spectra. Unless `robust`, they are the textbook's, whatever few rows may carry them."""

    alpha: float
    robust: bool
    rng: np.random.Generator

    def __call__(self, graph: Graph, k: int, tolerance: float, near: Spectrum | None) -> Spectrum | None:
        """Return up to `k` eigenpairs beyond those of the clusters, or `None` if the graph is dust."""
        clusters = graph.clusters(near.kept if near and near.graph is graph else None)
        if graph.is_dust(clusters):
            return None
        allowance = graph.presence[clusters < 0].sum() + _EROSION_SHARE
        spectrum = self._solve(graph, clusters, k, tolerance, near)
        while self.robust and (strays := _lone_carriers(spectrum)).any():
            clusters = graph.clusters(spectrum.kept & ~strays)
            if graph.presence[clusters < 0].sum() > allowance:
                break
            spectrum = self._solve(graph, clusters, k, tolerance, spectrum)
        return spectrum

    def deepen(self, spectrum: Spectrum, k: int, tolerance: float) -> Spectrum:
        """Return more eigenpairs on the same nodes. Deep in a spectrum, local vectors are usual."""
        return self._solve(spectrum.graph, spectrum.graph.clusters(spectrum.kept), k, tolerance, spectrum)

    def _solve(
        self, graph: Graph, clusters: Integers, k: int, tolerance: float, near: Spectrum | None
    ) -> Spectrum:
        kept = clusters >= 0
        K = submatrix(graph.affinity, kept)
        mass, clusters = graph.actual_mass[kept], clusters[kept]
        n_clusters = int(clusters.max()) + 1

        shape = graph.mass[kept] if self.robust else mass
        density = K @ shape / (K.sum(axis=1) if graph.evens_density else 1)
        weights = mass * (mass / shape * density) ** -self.alpha
        root_degree = np.sqrt(weights * (K @ weights))
        factor = weights / root_degree
        entries = K.data * factor.take(K.indices) * np.repeat(factor, np.diff(K.indptr))
        volumes = np.bincount(clusters, root_degree**2)
        null = csr_array((root_degree / np.sqrt(volumes[clusters]), clusters, np.arange(len(mass) + 1)))

        k = min(k, len(mass) - n_clusters)
        guess = (
            None
            if near is None
            else near.at(graph)[0][kept, near.n_clusters - 1 :][:, :k] * root_degree[:, None]
        )
        rates, vectors = smallest_eigenpairs(with_entries(K, entries), null, k, tolerance, self.rng, guess)
        vectors = np.c_[_contrasts(clusters, mass), vectors / root_degree[:, None]]
        vectors /= np.sqrt(np.average(_centred(vectors, shape) ** 2, axis=0, weights=shape))
        return Spectrum(graph, kept, n_clusters, weights, np.r_[np.zeros(n_clusters - 1), rates], vectors)


def _contrasts(clusters: Integers, mass: Floats) -> Floats:
    """Return a basis of the functions constant on clusters, whose first alone tells all of them apart."""
    masses, first_nodes = np.bincount(clusters, mass), np.unique(clusters, return_index=True)[1]
    rank = np.argsort(np.argsort(first_nodes))
    waves = np.cos(np.pi * np.outer((rank + 0.5) / len(rank), np.arange(len(rank))))
    root = np.sqrt(masses)[:, None]
    return (np.linalg.qr(waves * root)[0] / root)[clusters, 1:]


def _centred(vectors: Floats, mass: Floats) -> Floats:
    return vectors - mass @ vectors / mass.sum()


def _lone_carriers(spectrum: Spectrum) -> Mask:
    """Mark the few nodes, or the background, that carry an eigenvector which is flat on all the rest."""
    graph, strays = spectrum.graph, np.zeros(len(spectrum.kept), bool)
    first = spectrum.n_clusters - 1
    for vector, share in zip(spectrum.vectors.T[first:], spectrum.participation[first:], strict=True):
        if share < max(_BACKGROUND_SHARE, graph.stray_share):
            squares = _centred(vector, spectrum.mass) ** 2
            carriers = np.zeros(len(spectrum.kept), np.intp)
            carriers[spectrum.kept] = squares * share > 0.25 * spectrum.mass @ squares
            if share < graph.stray_share or graph.widening.hangs(carriers, graph.epsilon)[-1]:
                strays |= carriers > 0
    return strays
