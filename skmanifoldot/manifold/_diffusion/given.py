"""The user's own graph or kernel, as an affinity."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, issparse
from scipy.sparse.csgraph import connected_components
from scipy.special import entr

from skmanifoldot._geometry.distinct import DistinctRows
from skmanifoldot._geometry.graphs import submatrix, with_entries
from skmanifoldot._geometry.kernels import GivenKernel
from skmanifoldot._geometry.robust import thin
from skmanifoldot._memory import check_memory
from skmanifoldot._typing import Floats, Mask
from skmanifoldot.manifold._diffusion.affinity import FRAGMENTED_FRACTION, PAIR_BYTES, Affinity
from skmanifoldot.manifold._diffusion.diagnostics import N_NEIGHBORS

# Random walks from this many nodes show the graph's dimension.
_WALKS = 15
# A few nodes are outliers if the walk leaves them less than this fraction as often as it leaves most nodes.
_WEAK = 0.1


class GivenAffinity(Affinity):
    def limits(self, values: Floats, eigenvalues: Floats) -> tuple[Floats, Floats]:
        # A row linked to one node alone gets its coordinates over the eigenvalues, which may be small.
        return (values * eigenvalues).min(axis=0), (values * eigenvalues).max(axis=0)

    @cached_property
    def dimension(self) -> float:
        """The number of nodes over which a walk spreads grows as steps ** (dimension / 2)."""
        walks = eye_array(len(self.starts), format="csr")[thin(np.flatnonzero(self.inliers), _WALKS)]
        degrees, entropies = self.links.sum(axis=1), []
        for _ in range(3):
            walks = with_entries(walks, walks.data / degrees[walks.indices]) @ self.links
            entropies.append(with_entries(walks, entr(walks.data)).sum(axis=1))
        # A walk that fills the graph in a few steps stops spreading, and shows no manifold.
        if np.median(entropies[2]) > np.log(len(self.starts) / 3):
            return 100.0
        return float(max(1, 2 * np.median(entropies[2] - entropies[1]) / np.log(3 / 2)))


def given_affinity(X: Any, weights: Floats) -> Affinity:
    """Return the user's own matrix as an affinity, with each row of positive weight as a node."""
    rows, links = np.flatnonzero(weights), _without_negligible(submatrix(_symmetric(X), weights > 0))
    own, degrees = links.diagonal(), links.sum(axis=1)
    affinity = GivenAffinity(
        links=links,
        distinct=DistinctRows.from_order(rows, np.ones(len(rows), bool), weights),
        starts=np.arange(len(rows)),
        kernel=GivenKernel(rows),
        outliers=degrees == 0,
        tolerance=1e-4,
        # A kernel is highest at the row itself, and its sums are a density. A network's degrees are none.
        usual_alpha=float(np.mean(own * np.diff(links.indptr) > (1 + 1e-9) * degrees) > 0.5),
    )
    without_weak = replace(affinity, outliers=affinity.outliers | _weakly_linked(links, degrees))
    # Weak links are the graph's own structure if they hold many of its nodes.
    for each in (without_weak, affinity):
        if each.fraction_of(~each.inliers) <= FRAGMENTED_FRACTION:
            return each
    raise ValueError("The affinities leave the graph in fragments. Link each row to more neighbours.")


def _symmetric(X: Any) -> csr_array:
    """Return the matrix with links below 1, which would mark equal rows."""
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"metric='affinity' needs a square matrix; X has shape {X.shape}.")
    check_memory(PAIR_BYTES * X.size, f"An affinity of {X.size:,} entries", "Keep each row's largest.")
    largest, turned = X.max(), X.T.tocsr() if issparse(X) else X.T
    # Single precision leaves relative errors of about 1e-7.
    if abs(X - turned).max() > 1e-5 * largest:
        raise ValueError("metric='affinity' needs a symmetric matrix. Pass (X + X.T) / 2.")
    links = csr_array(X + turned)
    links.data /= 4 * largest
    return links


def _without_negligible(links: csr_array) -> csr_array:
    """Drop the links that are lost in rounding both their rows' sums, as most of a narrow kernel are."""
    # Dividing by a sum of weaker links would overflow.
    least = np.maximum(1e-15 * links.sum(axis=1), 1e-100)
    if links.data.min(initial=1) < least.max():
        links.data[links.data < np.minimum(np.repeat(least, np.diff(links.indptr)), least[links.indices])] = 0
        links.eliminate_zeros()
    return links


def _weakly_linked(links: csr_array, degrees: Floats) -> Mask:
    """Mark the small groups, joined by strong links, that the walk hardly leaves. Each would take a mode."""
    if links.data.min(initial=1) >= _WEAK * links.data.max(initial=0):
        return np.zeros(len(degrees), bool)
    pairs, least = links.tocoo(), _WEAK * links.max(axis=1).toarray()
    is_strong = pairs.data >= np.maximum(least[pairs.row], least[pairs.col])
    strong = csr_array((pairs.data[is_strong], (pairs.row[is_strong], pairs.col[is_strong])), links.shape)
    groups = connected_components(strong, connection="strong")[1]
    leaving = np.bincount(pairs.row, pairs.data * (groups[pairs.row] != groups[pairs.col]), len(groups))
    usual = np.median(1 - links.diagonal() / degrees.clip(1e-300))
    is_weak = np.bincount(groups, leaving) < _WEAK * usual * np.bincount(groups, degrees)
    return (is_weak & (np.bincount(groups) < min(N_NEIGHBORS, len(groups) / 10)))[groups]
