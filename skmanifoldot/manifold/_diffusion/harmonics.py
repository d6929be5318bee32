"""Which eigenvectors are new directions, and which are functions of earlier ones (Dsilva et al. 2018)."""

import numpy as np

from skmanifoldot._geometry.neighbours import nearest
from skmanifoldot._geometry.points import Points
from skmanifoldot._geometry.regression import local_linear_weights
from skmanifoldot._typing import Floats, Mask
from skmanifoldot.manifold._diffusion.graph import submatrix
from skmanifoldot.manifold._diffusion.spectrum import Solver, Spectrum
from skmanifoldot.manifold._diffusion.unmixing import blur, unmix

# Nodes at which a vector is predicted from earlier ones.
_PROBES = 400
# A vector carried by less than this many times a stray group's share of the rows is no direction.
_FEW = 1.5
# A harmonic leaves a residual near 0 and a new direction one near 1, as a share of the vector's spread.
_NEW_DIRECTION = 0.35
# A harmonic is seldom below this many times the first rate, so half that residual is enough there.
_FIRST_HARMONIC = 2.8
# The search for new directions ends after this many eigenvectors: a strip 40 times as long as it is wide.
_DEEPEST = 40
# A large neighbour graph converges slowly, so there it ends at this many entries, or a dozen vectors.
_ENTRIES, _SHALLOWEST = 200_000, 12
# An eigenvector that loses more than this in one step is finer than the kernel can show.
_FASTEST_RATE = 0.8
# Along a curve, each rate is at most 2.25 times the last from the second on. A wider gap marks clusters.
_CLUSTER_GAP = 5.0
# Coordinates are complete once this share of nodes have their nearest in them among their dozen nearest.
_COMPLETE, _DOZEN = 0.8, 12
# Sampling noise mixes eigenvectors whose rates are within this factor.
_MIXING = 1.15
# One of them is as good as the best if its residual is at least this share of that one's.
_MOSTLY = 0.75
# Nodes closer than this exponent, a thirtieth of the kernel's width, are near-duplicates.
_TWIN = 1e-3
# This share at each end of a vector is its tail, and a variance below `_FLAT` without the tails is none.
_TAIL, _FLAT = 0.03, 0.02


def find_directions(
    spectrum: Spectrum, solve: Solver, tolerance: float, wanted: int | None, unmixed: bool
) -> tuple[Spectrum, Mask]:
    """Extend the spectrum until it has `wanted` independent vectors or all there are, and mark those."""
    deepest = _DEEPEST
    if spectrum.graph.evens_density:
        deepest = int(np.clip(_ENTRIES // len(spectrum.vectors), _SHALLOWEST, _DEEPEST))
    while True:
        independent, complete = mark_independent(spectrum, wanted)
        n_solved = len(spectrum.rates) - spectrum.n_clusters + 1
        exhausted = len(spectrum.rates) >= spectrum.kept.sum() - 1 or spectrum.rates[-1] > _FASTEST_RATE
        # A direction found among harmonics may be blended with the next ones, so those are needed too.
        last = np.flatnonzero(independent)[-1]
        clear = (
            not unmixed
            or independent[:last].all()
            or spectrum.rates[-1] > (1 + blur(spectrum)) * spectrum.rates[last]
        )
        if ((complete or independent.sum() == wanted) and clear) or exhausted or n_solved >= deepest:
            return unmix(spectrum, independent) if unmixed else spectrum, independent
        spectrum = solve.deepen(spectrum, min(deepest, 2 * n_solved + 4), tolerance)


def mark_independent(spectrum: Spectrum, wanted: int | None = None) -> tuple[Mask, bool]:
    """Mark up to `wanted` independent vectors, and tell whether they already fix every node's place."""
    rates = spectrum.rates
    gaps = np.flatnonzero(rates[2:] > _CLUSTER_GAP * rates[1:-1])
    n_separating = max(spectrum.n_clusters - 1, gaps[-1] + 2 if len(gaps) else 1)
    independent = np.arange(len(rates)) < min(n_separating, wanted or n_separating)
    if independent.sum() == wanted:
        return independent, False

    judge = _Judge(spectrum)
    is_shared = spectrum.participation > _FEW * spectrum.graph.stray_share
    is_early = rates < _FIRST_HARMONIC * rates[min(spectrum.n_clusters, len(rates)) - 1]
    needed = np.where(is_early, _NEW_DIRECTION / 2, _NEW_DIRECTION)
    while independent.sum() != wanted:
        residuals, complete = judge(independent)
        if complete and independent.sum() >= spectrum.n_clusters:
            return independent, True
        later = np.arange(len(rates)) > np.flatnonzero(independent)[-1]
        new = (residuals > needed) & is_shared & later
        if not new.any():
            break
        # Vectors of nearly equal rates mix. Of those, take the first that is mostly new.
        new &= rates <= _MIXING * rates[new].min()
        independent[np.argmax(new & (residuals > _MOSTLY * residuals[new].max()))] = True
    return independent, False


class _Judge:
    """Predicts every vector, at some probes, from the nodes nearest in a few of the vectors."""

    def __init__(self, spectrum: Spectrum) -> None:
        exponents = submatrix(spectrum.graph.exponents, spectrum.kept)
        # A near-duplicate would predict any vector, so each group of them counts as its first node.
        twins = np.where(exponents.data < _TWIN, exponents.indices, len(spectrum.vectors))
        nodes, place = np.unique(np.minimum.reduceat(twins, exponents.indptr[:-1]), return_inverse=True)
        self.exponents = submatrix(exponents, np.isin(np.arange(len(place)), nodes))
        # Probes are drawn by mass, so that the residual is that of the sample's rows.
        self.probes = place[np.searchsorted(np.cumsum(spectrum.mass), (np.arange(_PROBES) + 0.5) / _PROBES)]
        vectors = spectrum.vectors[nodes]
        # Over its rate's root, a vector changes by about the distance covered. Clusters stay far apart.
        self.coordinates = vectors / np.sqrt((spectrum.rates / spectrum.rates.max().clip(1e-300)).clip(1e-8))
        # What the far tails do says nothing about the directions of the bulk.
        self.targets = vectors.clip(*np.quantile(vectors[self.probes], [_TAIL, 1 - _TAIL], axis=0))

    def __call__(self, chosen: Mask) -> tuple[Floats, bool]:
        """Return each vector's leave-one-out error over its spread, and whether `chosen` is complete."""
        coordinates, probes = self.coordinates[:, chosen], self.probes
        n_nodes, n_coordinates = coordinates.shape
        if n_nodes < 3:
            return np.zeros(len(chosen)), True
        k = min(n_nodes - 1, max(2 * n_coordinates + 2, min(n_nodes // 6, 20 + 4 * n_coordinates)))
        # Where only clusters are chosen their nodes tie, and a search would return a clump of them.
        points = Points.euclidean(coordinates + 1e-6 * np.random.default_rng(0).random(coordinates.shape))
        found = nearest(points[probes], points, k + 1)[1][:, 1:]
        weights = local_linear_weights(coordinates[found] - coordinates[probes, None], np.ones(found.shape))
        errors = self.targets[probes] - np.einsum("pk,pkv->pv", weights, self.targets[found])
        residuals = np.sqrt((errors**2).mean(axis=0) / (self.targets[probes].var(axis=0) + _FLAT))
        return residuals, bool(np.mean(list(map(self._are_neighbours, probes, found[:, 0]))) >= _COMPLETE)

    def _are_neighbours(self, node: int, other: int) -> bool:
        pairs = slice(self.exponents.indptr[node], self.exponents.indptr[node + 1])
        row = self.exponents.data[pairs]
        own = row[self.exponents.indices[pairs] == other]
        return bool(len(own) and np.count_nonzero(row < own[0]) <= min(_DOZEN, len(self.targets) // 10 + 2))
