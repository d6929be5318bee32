"""Samples of the local noise from bursts, given covariances or a Jacobian."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skmanifoldot._geometry.moments import (
    about_mean,
    correlation_axes,
    effective_sizes,
    group_means,
    group_totals,
    squared_norms,
)
from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._geometry.partition import even_cells
from skmanifoldot._geometry.robust import is_far_out, thin
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_numbers

# A deviation is outlying when its square is this many times the local geometric mean, which is 5.3 standard
# deviations in one dimension.
OUTLYING_SQUARE = 100.0
# Rounds of outlier removal. An outlier masks milder ones by shifting its burst's mean.
MAX_SCREENINGS = 5
# Enough deviations in a cell that a few outliers hardly move their geometric mean.
SCREENING_CELL = 128
# A row within this many column widths of the median is never left out, so a spiking signal keeps its peaks.
SPIKE_WIDTHS = 10.0
# Quantiles of the columns are read from about this many rows.
QUANTILE_ROWS = 20_000
# With fewer rows than this for each direction, some mixture of the sensors' noise looks slow by chance.
ROWS_PER_DIRECTION = 32
# But this many directions are always read.
FEWEST_DIRECTIONS = 12


@dataclass(frozen=True)
class NoiseSamples:
    """Sites, each with deviations whose outer products sum to its covariance times its weight."""

    sites: Floats  # (m, D)
    weights: Floats  # (m,)
    dof: Floats  # (m,): degrees of freedom of each covariance, infinite if it was given.
    deviations: Floats  # (n, D)
    owners: Integers  # (n,): the site of each deviation.
    site_noise: float = 0.0  # The fraction of the noise that is also in the sites' own positions.

    @classmethod
    def from_factors(cls, sites: Floats, weights: Floats, factors: Floats) -> "NoiseSamples":
        """Return samples with the known covariances ``factors[i].T @ factors[i]``."""
        deviations = (factors * np.sqrt(weights)[:, None, None]).reshape(-1, sites.shape[1])
        owners = np.repeat(np.arange(len(sites)), factors.shape[1])
        return cls(sites, weights, np.full(len(sites), np.inf), deviations, owners).select(weights > 0)

    @property
    def is_sampled(self) -> bool:
        return bool(np.isfinite(self.dof[0]))

    def select(self, keep: Mask) -> "NoiseSamples":
        if keep.all():
            return self
        kept = keep[self.owners]
        owners = (np.cumsum(keep) - 1)[self.owners[kept]]
        sites, weights, dof = self.sites[keep], self.weights[keep], self.dof[keep]
        return NoiseSamples(sites, weights, dof, self.deviations[kept], owners, self.site_noise)


@dataclass(frozen=True)
class Readings:
    """Rows as given, and as ``(rows - middle) / width``."""

    rows: Floats
    scaled: Floats
    weights: Floats  # 0 for a row that is very far out, such as a code for a missing reading.
    middle: Floats
    width: Floats

    @classmethod
    def of(cls, rows: Floats, weights: Floats) -> "Readings":
        """Scale each column by its quantiles, which a few outliers do not move."""
        sample = rows[sampled := thin(np.flatnonzero(weights), QUANTILE_ROWS)]
        low, middle, high = np.quantile(sample, [0.02, 0.5, 0.98], axis=0, method="nearest")
        width = np.where(high > low, high - low, np.ptp(sample, axis=0))
        width[width == 0] = 1.0
        scaled, weights = (rows - middle) / width, weights.copy()
        if len(far := np.flatnonzero(squared_norms(scaled) > SPIKE_WIDTHS**2)):
            weights[far[is_far_out(scaled[far], scaled[sampled])]] = 0
        return cls(rows, scaled, weights, middle, width)


def most_directions(n_rows: int, n_hidden: int | None) -> int:
    """Return the number of principal directions in which so many rows can estimate the noise."""
    return max(n_rows // ROWS_PER_DIRECTION, 2 * (n_hidden or 0), FEWEST_DIRECTIONS)


def whitening(X: Floats, weights: Floats, n_directions: int | None = None) -> Floats:
    """Return a matrix that gives the rows unit covariance in their leading directions, or all that vary."""
    units, deviations, axes = correlation_axes(about_mean(X, weights)[1], weights / weights.sum())
    if not len(axes):
        raise ValueError(
            f"The rows, or the bursts' means, are all equal (n_samples={len(X)}). Pass distinct ones."
        )
    # Fix the signs against a vector with irrational ratios, to which no symmetric axis is orthogonal.
    signs = np.where(axes @ np.sqrt(np.arange(2, len(units) + 2)) < 0, -1, 1)
    return (axes.T * signs / deviations / units[:, None])[:, :n_directions]


def outlying_deviations(squares: Floats, cells: Integers) -> Mask:
    """Mark the deviations, given by their squared lengths, that are far longer than is usual in a cell."""
    # Rounded readings often have a deviation of zero, which must not lower the usual length.
    moved = squares > 1e-12 * np.median(squares)
    logs = np.log(squares, where=moved, out=np.zeros(len(squares)))
    usual = np.bincount(cells, logs) / np.maximum(np.bincount(cells, moved), 1)
    return moved & (logs > usual[cells] + np.log(OUTLYING_SQUARE))


def burst_noise(readings: Readings, bursts: Integers) -> tuple[NoiseSamples, Floats, Floats]:
    """Return the scaled noise within bursts, and each burst's mean reading and weight, without outliers."""
    X, weights = readings.scaled, readings.weights
    means = group_means(X, bursts, weights)
    cells = even_cells(means, max(8, SCREENING_CELL * len(means) / len(X)))[bursts]
    for _ in range(MAX_SCREENINGS):
        squares = squared_norms((X - means.take(bursts, axis=0)) * (weights > 0)[:, None])
        outlying = outlying_deviations(squares, cells)
        if not outlying.any():
            break
        # Remove only a burst's worst readings: the others seem outlying because those have shifted the mean.
        outlying &= squares >= group_means(squares[:, None], bursts, weights)[bursts, 0]
        weights = np.where(outlying, 0.0, weights)
        means = group_means(X, bursts, weights)

    sizes, mass = effective_sizes(bursts, weights), group_totals(bursts, weights)
    deviations = (X - means.take(bursts, axis=0)) * np.sqrt(weights)[:, None]
    # Bessel's correction: the mean takes one reading's worth of the weight.
    spread = mass * (1 - 1 / np.maximum(sizes, 1))
    several = sizes > 1 + 1e-9
    if mass[several].sum() < mass.sum() / 2:
        raise ValueError(
            "Most bursts hold a single reading, which gives no covariance. "
            "In bursts, give all the readings of one state the same label."
        )
    samples = NoiseSamples(means, spread, sizes - 1, deviations, bursts, float(mass.sum() / (mass @ sizes)))
    return samples.select(several), means * readings.width + readings.middle, mass


def jacobian_noise(X: Floats, jacobians: Floats, weights: Floats) -> NoiseSamples:
    """Return the covariances that unit noise in the hidden coordinates would have at distinct rows."""
    n_hidden, n_columns = jacobians.shape[1:]
    if n_hidden >= n_columns:
        return NoiseSamples.from_factors(X, weights, np.linalg.pinv(jacobians).mT.astype(float))
    # The Jacobian is invertible only on the tangent space, which is regressed from the neighbours.
    first, second = np.triu_indices(n_hidden)
    steps = X[nearest(X, X, 3 * (n_hidden + len(first)))[1]] - X[:, None]
    hidden = steps @ jacobians.mT
    # Quadratic terms take up the curvature, which would otherwise tilt the tangents.
    quadratic = hidden[..., first] * hidden[..., second] / np.abs(hidden).max()
    tangents = (np.linalg.pinv(np.concatenate([hidden, quadratic], axis=2), rtol=1e-8) @ steps)[:, :n_hidden]
    return NoiseSamples.from_factors(X, weights, tangents)


def covariance_noise(X: Floats, covariances: Floats, weights: Floats) -> NoiseSamples:
    variances, axes = np.linalg.eigh(covariances)
    errors = np.maximum(-variances[:, 0], np.abs(covariances - covariances.mT).max(axis=(1, 2)))
    # Single precision leaves relative errors of about 1e-7.
    if (errors > 1e-4 * np.abs(variances[:, -1])).any():
        raise ValueError("covariances must be symmetric and have no negative eigenvalues. Check each matrix.")
    # With many columns, most eigenvalues are zero at every row.
    used = (variances >= 1e-14 * variances[:, -1:]).any(axis=0)
    factors = np.sqrt(np.maximum(variances[:, used], 0))[..., None] * axes.mT[:, used]
    return NoiseSamples.from_factors(X, weights, factors)


def evaluate_jacobian(jacobian: Callable[[Floats], Any], X: Floats) -> Floats:
    """Return a finite matrix for each row, from a function of all rows or of one."""
    try:
        matrices = np.asarray(jacobian(X.copy()), dtype=float)
    except (IndexError, TypeError, ValueError):
        # A function of one row fails on many. If it fails on one too, that error is the one to see.
        matrices = np.empty(0)
    if matrices.ndim != 3 or matrices.shape[::2] != X.shape:
        for_all = f"shape {matrices.shape} for rows of shape {X.shape}, and " if matrices.size else ""
        matrices = np.array([np.atleast_2d(jacobian(row)) for row in X.copy()])
        if matrices.ndim != 3 or matrices.shape[::2] != X.shape:
            raise ValueError(
                f"jacobian returned {for_all}shape {matrices.shape[1:]} for one row. Return "
                f"({len(X)}, n_hidden, {X.shape[1]}) for all rows, or (n_hidden, {X.shape[1]}) for one."
            )
    return check_numbers(matrices, "jacobian", allow_nd=True)
