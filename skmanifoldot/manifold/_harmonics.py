"""Which eigenvectors are new directions, and which are functions of earlier ones (Dsilva et al. 2018)."""

from dataclasses import replace

import numpy as np

from skmanifoldot._geometry.neighbours import nearest
from skmanifoldot._geometry.points import Points
from skmanifoldot._geometry.regression import local_linear_weights
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._spectrum import Solver, Spectrum

# Nodes at which a vector is predicted from earlier ones.
_PROBES = 400
# A vector carried by less than this many times a stray group's share of the rows is no direction.
_FEW = 1.5
# A harmonic leaves a residual near 0 and a new direction one near 1, as a share of the vector's spread.
_NEW_DIRECTION = 0.5
# The search for new directions ends after this many eigenvectors: a strip 40 times as long as it is wide.
_DEEPEST = 40
# An eigenvector that loses more than this in one step is finer than the kernel can show.
_FASTEST_RATE = 0.8
# Along a curve, each rate is at most 2.25 times the last from the second on. A wider gap marks clusters.
_CLUSTER_GAP = 5.0
# Coordinates are complete once this share of nodes have their nearest in them among their dozen nearest.
_COMPLETE, _DOZEN = 0.8, 12


def find_directions(
    spectrum: Spectrum, solve: Solver, tolerance: float, wanted: int | None
) -> tuple[Spectrum, Mask]:
    """Extend the spectrum until it has `wanted` independent vectors or all there are, and mark those."""
    # Deep in the spectrum a few rows often have a vector of their own. It is passed over, and they stay.
    solve = replace(solve, robust=False)
    while True:
        independent, complete = mark_independent(spectrum, wanted)
        n_solved = len(spectrum.rates) - spectrum.n_clusters + 1
        exhausted = len(spectrum.rates) >= spectrum.kept.sum() - 1 or spectrum.rates[-1] > _FASTEST_RATE
        if complete or independent.sum() == wanted or exhausted or n_solved >= _DEEPEST:
            return spectrum, independent
        spectrum = solve(spectrum.graph, min(_DEEPEST, 2 * n_solved + 4), tolerance, spectrum) or spectrum


def mark_independent(spectrum: Spectrum, wanted: int | None = None) -> tuple[Mask, bool]:
    """Mark up to `wanted` independent vectors, and tell whether they already fix every node's place."""
    vectors, rates = spectrum.vectors, spectrum.rates
    gaps = np.flatnonzero(rates[2:] > _CLUSTER_GAP * rates[1:-1])
    n_separating = max(spectrum.n_clusters - 1, gaps[-1] + 2 if len(gaps) else 1)
    independent = np.arange(len(rates)) < min(n_separating, wanted or n_separating)
    # Probes are drawn by mass, so that the residual is that of the sample's rows.
    probes = np.searchsorted(np.cumsum(spectrum.mass), (np.arange(_PROBES) + 0.5) / _PROBES)
    is_shared = spectrum.participation > _FEW * spectrum.graph.stray_share
    while independent.sum() != wanted:
        coordinates = vectors[:, independent]
        found = _nearest_others(coordinates, probes)
        if independent.sum() >= spectrum.n_clusters and _are_neighbours(spectrum, probes, found[:, 0]):
            return independent, True
        residuals = _residuals(vectors, coordinates, probes, found)
        residuals[: np.flatnonzero(independent)[-1] + 1] = 0
        new = np.flatnonzero((residuals > _NEW_DIRECTION) & is_shared)
        if not len(new):
            break
        independent[new[0]] = True
    return independent, False


def _nearest_others(coordinates: Floats, probes: Integers) -> Integers:
    n_nodes, n_coordinates = coordinates.shape
    k = min(n_nodes - 1, max(2 * n_coordinates + 2, min(n_nodes // 6, 20 + 4 * n_coordinates)))
    if len(np.unique(coordinates[probes], axis=0)) <= n_coordinates + 1:
        # Within a cluster all nodes tie, and the tree would return a clump of them.
        coordinates = coordinates + 1e-9 * np.random.default_rng(0).random(coordinates.shape)
    nodes = Points.euclidean(coordinates)
    return nearest(nodes[probes], nodes, k + 1)[1][:, 1:]


def _residuals(vectors: Floats, coordinates: Floats, probes: Integers, found: Integers) -> Floats:
    """Return the leave-one-out error of each vector's local linear fit, as a share of its spread."""
    weights = local_linear_weights(coordinates[found] - coordinates[probes, None], np.ones(found.shape))
    errors = vectors[probes] - np.einsum("pk,pkv->pv", weights, vectors[found])
    return np.sqrt((errors**2).mean(axis=0) / (vectors[probes].var(axis=0) + 1e-3))


def _are_neighbours(spectrum: Spectrum, probes: Integers, others: Integers) -> bool:
    nodes, exponents = np.flatnonzero(spectrum.kept), spectrum.graph.exponents
    hits = 0
    for node, other in zip(nodes[probes], nodes[others], strict=True):
        pairs = slice(exponents.indptr[node], exponents.indptr[node + 1])
        row = exponents.data[pairs]
        own = row[exponents.indices[pairs] == other]
        hits += bool(len(own) and np.count_nonzero(row < own[0]) <= min(_DOZEN, len(nodes) // 10 + 2))
    return hits >= _COMPLETE * len(probes)
