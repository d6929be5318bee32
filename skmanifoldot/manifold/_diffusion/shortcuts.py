"""Signs that a kernel joins parts of the manifold that are near in space but far along the manifold."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from skmanifoldot._geometry.neighbours import nearest
from skmanifoldot._typing import Floats
from skmanifoldot.manifold._diffusion.graph import Graph, with_entries
from skmanifoldot.manifold._diffusion.sample import PointSample
from skmanifoldot.manifold._diffusion.spectrum import Spectrum

# A pair is long beyond this exponent. A smooth function has a tenth of its energy on such pairs.
_LONG = 4.0
# Chance alone rarely widens a bandwidth by this factor.
_MUCH_WIDENED = 3.0
# The fine graph has this many cells, plus one for this many rows: a fifth of the time of a fit.
_FINE_CELLS, _ROWS_PER_FINE_CELL = 12_000, 25
# A fine cell is linked to at least so many cells, and so many rows. One gap in its rows would cut a curve.
_LINKS, _LINKS_ON_CURVE = (7, 7), (4, 20)
# No path along a smooth manifold is this many times as long as a short chord.
_DETOUR = 3.0
# Shortcuts that hold this share of a function's energy move the eigenvectors by a few percent.
_SHORTCUT_SHARE = 0.1


def leak(graph: Graph, narrower: Spectrum) -> float:
    """Return the largest excess share of a vector's energy that lies on the graph's longest pairs.

    The vectors come from a narrower kernel. Where this one begins to bridge a gap, they differ widely
    across it. Pairs with a much widened node do not count: they span a step in density, or lie in a tail.
    """
    K, exponents = graph.affinity, graph.exponents.data
    vectors, known = narrower.at(graph)
    weights = known * graph.mass / graph.density
    ordinary = np.logical_and(*graph.at_both_ends(graph.kernel.bandwidths < _MUCH_WIDENED * graph.epsilon))
    long = with_entries(K, K.data * (ordinary & (exponents > _LONG)))

    def second_moment(pairs: csr_array) -> float:
        return float(weights @ (with_entries(pairs, pairs.data * exponents) @ weights))

    # A vector that is constant on each piece of the graph has no energy but rounding error.
    total = _energies(K, weights, vectors).sum(axis=0) + 1e-13 * weights @ (K @ weights)
    shares = _energies(long, weights, vectors).sum(axis=0) / total
    return float(shares.max()) - second_moment(long) / max(second_moment(K), 1e-300)


def widened_energy(spectrum: Spectrum) -> float:
    """Return the largest share of an eigenvector's energy that lies where the kernel is widened."""
    graph = spectrum.graph
    vectors = spectrum.at(graph)[0][:, spectrum.n_clusters - 1 :]
    energies = _energies(graph.affinity, spectrum.kept * graph.mass / graph.density, vectors)
    shares = (1 - graph.epsilon / graph.kernel.bandwidths) @ energies / energies.sum(axis=0).clip(1e-300)
    return float(shares.max(initial=0))


def _energies(pairs: csr_array, weights: Floats, vectors: Floats) -> Floats:
    """Return each node's weighted sum of squared differences from its neighbours, for each vector."""
    sums = pairs @ (weights[:, None] * np.c_[np.ones(len(weights)), vectors, vectors**2])
    degrees, means, squares = np.split(sums, [1, 1 + vectors.shape[1]], axis=1)
    return weights[:, None] * (degrees * vectors**2 - 2 * vectors * means + squares)


class Geodesics:
    """Distances along the manifold from two far-apart places, on cells much finer than the ladder's.

    The ladder starts where cells are affordable, which may be past a narrow gap. Shortest paths cost
    far less than eigenvectors, so they can look for such gaps at nearly the scale of the rows.
    """

    def __init__(self, sample: PointSample) -> None:
        self.starts = sample.starts(sample.size_for(_FINE_CELLS + len(sample) // _ROWS_PER_FINE_CELL))
        nodes = sample.nodes(self.starts)
        fewest, n_rows = _LINKS_ON_CURVE if sample.spacing.is_curve else _LINKS
        squared, found = nearest(nodes, nodes, n_rows + 1, sample.n_threads)
        counts = np.diff(self.starts, append=len(sample))[found[:, 1:]]
        n_links = np.maximum((np.cumsum(counts, axis=1) <= n_rows).sum(axis=1), fewest)
        lengths = np.sqrt(squared[:, 1:])
        radius = lengths[np.arange(len(nodes)), n_links - 1]
        # A stray row between two sheets would link them, but it is not near to either by their measure.
        linked = lengths <= np.minimum(radius[:, None], 2 * radius[found[:, 1:]])
        bounds = np.r_[0, np.cumsum(linked.sum(axis=1))].astype(np.int32)
        links = csr_array(
            (lengths[linked], found[:, 1:][linked].astype(np.int32), bounds), shape=(len(nodes),) * 2
        )

        pieces = connected_components(links, directed=False)[1]
        first = dijkstra(links, False, np.unique(pieces, return_index=True)[1], min_only=True)
        by_distance = np.argsort(-first)
        farthest = by_distance[np.unique(pieces[by_distance], return_index=True)[1]]
        self.distances = np.c_[first, dijkstra(links, False, farthest, min_only=True), pieces * first.max()]
        self.distances[
            np.bincount(pieces, np.add.reduceat(sample.masses.capped, self.starts))[pieces] < 0.01
        ] = np.nan
        self.radius = radius

    def are_cut_by(self, graph: Graph) -> bool:
        """Tell whether the graph takes shortcuts."""
        fine = np.searchsorted(self.starts, graph.starts, side="right") - 1
        one, other = graph.at_both_ends(graph.kernel.bandwidths)
        chords = np.sqrt(graph.exponents.data * np.minimum(one, other))
        # A node's distances are those of one of its rows, which may be a cell's width from its centre.
        chords += np.add(*graph.at_both_ends(np.sqrt(graph.kernel.bandwidths) + self.radius[fine])) / 2
        pair_weights = graph.affinity.data * np.multiply(*graph.at_both_ends(graph.mass / graph.density))
        for distances in self.distances[fine].T:
            paths = np.nan_to_num(np.abs(np.subtract(*graph.at_both_ends(distances))))
            shortcuts = paths > _DETOUR * chords
            if pair_weights[shortcuts] @ paths[shortcuts] ** 2 > _SHORTCUT_SHARE * pair_weights @ paths**2:
                return True
        return False
