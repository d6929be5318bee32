"""Samples of the local noise, from bursts, from consecutive steps or from a Jacobian."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from skmanifoldot._typing import Floats, Integers, Mask

# A row is wild this many times farther from the middle than the 95th percentile.
WILD_DISTANCE = 10.0
# A deviation is wild when its square is this many times the local geometric mean, which is 5.3 standard
# deviations in one dimension.
WILD_SQUARE = 100.0
# A wild reading hides milder ones by dragging its burst's mean; each round uncovers the next.
MAX_SCREENINGS = 5
# Enough deviations in a cell that a few wild ones hardly move their geometric mean.
SCREENING_CELL = 128
# Medians and quantiles are read from about this many rows.
QUANTILE_ROWS = 20_000


@dataclass(frozen=True)
class Scatter:
    """Sites, each with deviations whose outer products sum to its covariance times its weight."""

    sites: Floats  # (m, D)
    weights: Floats  # (m,)
    freedom: Floats  # (m,): degrees of freedom of each covariance, infinite if it was given.
    deviations: Floats  # (n, D)
    owners: Integers  # (n,): the site of each deviation.
    blur: float = 0.0  # The share of the noise that is also in the sites' own positions.

    @classmethod
    def from_factors(cls, sites: Floats, weights: Floats, factors: Floats) -> "Scatter":
        """Return the scatter with known covariances ``factors[i].T @ factors[i]``."""
        deviations = (factors * np.sqrt(weights)[:, None, None]).reshape(-1, sites.shape[1])
        owners = np.repeat(np.arange(len(sites)), factors.shape[1])
        return cls(sites, weights, np.full(len(sites), np.inf), deviations, owners).select(weights > 0)

    @property
    def is_sampled(self) -> bool:
        return bool(np.isfinite(self.freedom[0]))

    def select(self, keep: Mask) -> "Scatter":
        """Return the scatter of some of the sites."""
        if keep.all():
            return self
        kept = keep[self.owners]
        owners = (np.cumsum(keep) - 1)[self.owners[kept]]
        return Scatter(
            self.sites[keep], self.weights[keep], self.freedom[keep], self.deviations[kept], owners, self.blur
        )


def group_sums(values: Floats, groups: Integers, weights: Floats) -> Floats:
    """Return the weighted sum of the rows in each group."""
    return csr_array((weights, groups, np.arange(len(groups) + 1))).T @ values


def group_means(values: Floats, groups: Integers, weights: Floats) -> Floats:
    """Return the weighted mean of the rows in each group, and zeros for a group without weight."""
    mass = np.bincount(groups, weights)
    return group_sums(values, groups, weights) / np.where(mass > 0, mass, 1.0)[:, None]


def effective_sizes(groups: Integers, weights: Floats) -> Floats:
    """Return how many readings each group is worth: whole weights are counts, others follow Kish."""
    mass = np.bincount(groups, weights).astype(float)
    if (weights == np.round(weights)).all():
        return mass
    return mass**2 / np.maximum(np.bincount(groups, weights**2), np.finfo(float).tiny)


def even_cells(positions: Floats, max_rows: float) -> Integers:
    """Label the rows by cells of nearby ones, each with between half of `max_rows` and all of it."""
    tree = KDTree(positions, leafsize=max(1, int(max_rows)))
    labels = np.empty(len(positions), np.intp)
    pending, n_cells = [tree.tree], 0
    while pending:
        node = pending.pop()
        if isinstance(node, KDTree.leafnode):
            labels[node.idx] = n_cells
            n_cells += 1
        else:
            pending += [node.greater, node.less]
    return labels


def robust_scale(X: Floats) -> tuple[Floats, Floats]:
    """Return the middle and the width of each column, unmoved by a few wild rows."""
    low, middle, high = np.quantile(
        X[:: 1 + len(X) // QUANTILE_ROWS], [0.02, 0.5, 0.98], axis=0, method="nearest"
    )
    width = high - low
    sparse = width == 0
    width[sparse] = np.ptp(X[:, sparse], axis=0)
    return middle, np.where(width > 0, width, 1.0)


def without_wild_rows(scaled: Floats, weights: Floats) -> Floats:
    """Return the weights, with zeros for robustly scaled rows that are wildly far from the bulk."""
    squares = np.einsum("nd,nd->n", scaled, scaled)
    usual = max(np.quantile(squares[weights > 0], 0.95, method="lower"), 1.0)
    return np.where(squares <= WILD_DISTANCE**2 * usual, weights, 0.0)


def wild_deviations(deviations: Floats, cells: Integers) -> Mask:
    """Mark the deviations that are far longer than is usual in their cell."""
    squares = np.einsum("nd,nd->n", deviations, deviations)
    # Rounded readings often do not move at all, which says nothing about the length of a move.
    moved = squares > 1e-12 * np.median(squares)
    logs = np.log(squares, where=moved, out=np.zeros(len(squares)))
    usual = np.bincount(cells, logs) / np.maximum(np.bincount(cells, moved), 1)
    return moved & (logs > usual[cells] + np.log(WILD_SQUARE))


def burst_scatter(X: Floats, bursts: Integers, weights: Floats) -> tuple[Scatter, Floats, Floats]:
    """Return the scatter within bursts, and the mean and the weight of every burst, without wild readings."""
    means = group_means(X, bursts, weights)
    cells = even_cells(means, max(8, SCREENING_CELL * len(means) / len(X)))[bursts]
    for _ in range(MAX_SCREENINGS):
        deviations = (X - means.take(bursts, axis=0)) * (weights > 0)[:, None]
        wild = wild_deviations(deviations, cells)
        if not wild.any():
            break
        # The others of a burst only seem wild, because the worst reading has dragged their mean.
        squares = np.einsum("nd,nd->n", deviations, deviations)
        wild &= squares >= group_means(squares[:, None], bursts, weights)[bursts, 0]
        weights = np.where(wild, 0.0, weights)
        means = group_means(X, bursts, weights)

    sizes, mass = effective_sizes(bursts, weights), np.bincount(bursts, weights).astype(float)
    deviations = (X - means.take(bursts, axis=0)) * np.sqrt(weights)[:, None]
    # Bessel's correction: the mean takes one reading's worth of the weight.
    spread = mass * (1 - 1 / np.maximum(sizes, 1))
    several = sizes > 1 + 1e-9
    if mass[several].sum() < mass.sum() / 2:
        raise ValueError(
            "Most bursts hold a single reading, which gives no covariance. "
            "In bursts, give all the readings of one state the same label."
        )
    scatter = Scatter(means, spread, sizes - 1, deviations, bursts, blur=float(mass.sum() / (mass @ sizes)))
    return scatter.select(several), means, mass


def jacobian_scatter(X: Floats, jacobians: Floats, weights: Floats) -> Scatter:
    """Return the covariances that unit noise in the hidden coordinates would have at distinct rows."""
    n_hidden, n_columns = jacobians.shape[1:]
    if n_hidden >= n_columns:
        return Scatter.from_factors(X, weights, np.linalg.pinv(jacobians).mT.astype(float))
    # An inverse is only defined along the manifold, so the neighbours must say which way that runs.
    n_neighbours = min(len(X), 6 * n_hidden)
    steps = X[KDTree(X).query(X, n_neighbours)[1]] - X[:, None]
    return Scatter.from_factors(X, weights, np.linalg.pinv(steps @ jacobians.mT) @ steps)


def covariance_scatter(X: Floats, covariances: Floats, weights: Floats) -> Scatter:
    """Return given covariances as a scatter."""
    variances, axes = np.linalg.eigh(covariances)
    flaws = np.maximum(-variances[:, 0], np.abs(covariances - covariances.mT).max(axis=(1, 2)))
    # Single precision leaves flaws of about 1e-7.
    if (flaws > 1e-4 * np.abs(variances[:, -1])).any():
        raise ValueError("covariances must be symmetric and have no negative eigenvalues. Pass covariances.")
    return Scatter.from_factors(X, weights, np.sqrt(np.maximum(variances, 0))[..., None] * axes.mT)
