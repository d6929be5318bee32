"""The optimal linear map between two Gaussians, estimated from samples that may be few, wide or dirty.

Each column is first given its own gain. The covariances that remain are diagonalised together, and the
logarithms of their ratios are shrunk toward 0. Shrinking the ratios, and not each covariance on its own,
leaves thin directions and small units as they are.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq

from skmanifoldot._typing import Floats

# A sample resolves about this many directions for each row. A ridge evens out the thinner ones.
_DIRECTIONS_PER_ROW = 0.25
# A variance below this share of a column's own is the rounding of a redundant column.
_ROUNDING = 1e-12
# A sample is flat along a direction where it has less than this share of the other's variance.
_FLAT = 1e-9
# The radius of the bulk holds this share of the points.
_BULK = 0.9
# Outliers lie beyond that radius times the cube of its ratio to the median radius, kept between these
# bounds: a heavy tail moves the limit out, and no Gaussian sample reaches it.
_OUTLIER_FACTORS = 3.0, 20.0


@dataclass(frozen=True)
class Moments:
    """A sample about its mean."""

    mean: Floats
    steps: Floats
    mass: Floats
    n_rows: float  # How many independent rows it is worth.

    @classmethod
    def of(cls, points: Floats, mass: Floats, n_rows: float) -> "Moments":
        """Centre the points of positive mass."""
        points, mass = points[mass > 0], mass[mass > 0] / mass.sum()
        # Measured from a point of the sample, a constant column is exactly zero.
        origin = points[0].copy()
        points -= origin
        mean = mass @ points
        points -= mean
        return cls(origin + mean, points, mass, n_rows)


@dataclass(frozen=True)
class GaussianMap:
    """The map `target_mean + ((x - source_mean) * root_gains @ core) * root_gains`.

    With more columns than rows, `core` acts on the orthonormal `basis`, and is the identity beside it.
    """

    source_mean: Floats
    target_mean: Floats
    root_gains: Floats
    basis: Floats | None
    core: Floats
    inverse_core: Floats
    shrinkage: float

    def __call__(self, rows: Floats) -> Floats:
        """Return the images of the rows."""
        return self.target_mean + self.linear(rows - self.source_mean)

    def linear(self, steps: Floats) -> Floats:
        """Return the images of differences between rows."""
        steps = steps * self.root_gains
        if self.basis is None:
            return steps @ self.core * self.root_gains
        inside = steps @ self.basis
        return (steps + (inside @ self.core - inside) @ self.basis.T) * self.root_gains

    def inverse(self) -> "GaussianMap":
        """Return the map that undoes this one."""
        means, cores = (self.target_mean, self.source_mean), (self.inverse_core, self.core)
        return GaussianMap(*means, 1 / self.root_gains, self.basis, *cores, self.shrinkage)


def fit_gaussian_map(
    source: Moments, target: Moments, shrinkage: float | None = None, paired: bool = False
) -> GaussianMap:
    """Return the map from `source` to `target`. A `shrinkage` of None is estimated from their noise.

    In `paired` samples each target row is the image of a source row, so the noise that they share cancels.
    """
    # Stretching a column in one sample and shrinking it alike in the other keeps the optimal map optimal.
    root_gains = np.sqrt(_gains(source, target, paired, shrink=shrinkage is None))
    X, Y, basis = source.steps * root_gains, target.steps / root_gains, None
    if X.shape[1] > len(X) + len(Y):
        basis = np.linalg.qr(np.r_[X, Y].T).Q
        X, Y = X @ basis, Y @ basis

    n_rows = None if shrinkage == 0 else 2 / (1 / source.n_rows + 1 / target.n_rows)
    axes, duals, ridge = _common_axes(_covariance(X, source.mass), _covariance(Y, target.mass), n_rows)
    X, Y = X @ duals, Y @ duals
    before, after = source.mass @ X**2 + ridge, target.mass @ Y**2 + ridge
    # No map can spread a flat source, and trying would blow up any new row that leaves its plane.
    before = np.where(before < _FLAT * after, after, before)
    log_ratios = np.where(after < _FLAT * before, 0, np.log(after / before))
    if shrinkage is None:
        noise = _covariance_noise(X, Y, source, target, paired)
        shrinkage = noise / max(float(log_ratios @ log_ratios), noise) if noise > 0 else 0.0
    pull = np.exp(shrinkage * log_ratios / 2)
    before, after = np.sqrt(before * pull), np.sqrt(after / pull)

    # Between factors of the covariances the map is orthogonal, and the cheapest solves Procrustes' problem.
    left, _, right = np.linalg.svd((axes * before).T @ (axes * after))
    turn = left @ right
    core, inverse = (duals / before) @ turn @ (axes * after).T, (duals / after) @ turn.T @ (axes * before).T
    return GaussianMap(source.mean, target.mean, root_gains, basis, core, inverse, float(shrinkage))


def outlyingness(points: Floats, mass: Floats) -> Floats:
    """Return each point's distance from the centre, over that at which a few would set the covariance."""
    core = np.ones(len(points), dtype=bool)
    for _ in range(3):
        steps = points - points[core].mean(axis=0)
        radii = np.sqrt(np.einsum("ij,ij->i", steps, steps))
        median, bulk = np.quantile(radii, [0.5, _BULK], method="higher")
        core = radii <= bulk
    limit = bulk * np.clip((bulk / (median or 1.0)) ** 3, *_OUTLIER_FACTORS)
    # Points that carry much of the mass are no outliers, however few.
    return radii / limit if limit and mass @ (radii <= limit) >= _BULK * mass.sum() else np.zeros(len(points))


def _covariance(steps: Floats, mass: Floats) -> Floats:
    weighted = steps * np.sqrt(mass)[:, None]
    return weighted.T @ weighted


def _gains(source: Moments, target: Moments, paired: bool, shrink: bool) -> Floats:
    """Return each column's ratio of deviations, drawn toward the common one as far as it is noise."""
    x_squares, y_squares = source.steps**2, target.steps**2
    before, after = source.mass @ x_squares, target.mass @ y_squares
    live = (before > 0) & (after > 0)
    if not live.any():
        return np.ones(len(live))
    logs = np.log(after[live]) - np.log(before[live])
    common = logs.mean()
    if shrink and len(logs) > 1:
        x_squares, y_squares = x_squares[:, live] / before[live], y_squares[:, live] / after[live]
        if paired:
            noise = source.mass @ (x_squares - y_squares) ** 2 / source.n_rows
        else:
            noise = source.mass @ (x_squares - 1) ** 2 / source.n_rows
            noise += target.mass @ (y_squares - 1) ** 2 / target.n_rows
        # The empirical Bayes estimate, with the variance of the true logarithms from their moments.
        signal, noise = max(logs.var(ddof=1) - noise.mean(), 0), noise + _ROUNDING**2
        common = np.average(logs, weights=1 / (signal + noise))
        logs = common + (logs - common) * signal / (signal + noise)
    gains = np.full(len(live), common)
    gains[live] = logs
    return np.exp(gains / 2)


def _common_axes(first: Floats, second: Floats, n_rows: float | None) -> tuple[Floats, Floats, Floats]:
    """Return axes on which both covariances are diagonal, their dual basis, and the ridge along each.

    The mean covariance, with the ridge that `n_rows` call for, is the identity on these axes.
    """
    pooled = (first + second) / 2
    variances = pooled.diagonal()
    ridge = _ROUNDING * np.where(variances > 0, variances, variances.max() or 1.0)
    if n_rows is not None:
        ridge += _ridge(pooled, _DIRECTIONS_PER_ROW * n_rows)
    factor = np.linalg.cholesky(pooled + np.diag(ridge))
    whitening = solve_triangular(factor, np.eye(len(factor)), lower=True)
    turn = np.linalg.eigh(whitening @ (second - first) @ whitening.T).eigenvectors
    duals = whitening.T @ turn
    return factor @ turn, duals, ridge @ duals**2


def _ridge(covariance: Floats, n_directions: float) -> float:
    """Return the least ridge that leaves at most `n_directions` effective degrees of freedom."""
    if len(covariance) <= n_directions or not covariance.any():
        return 0.0
    total = covariance.trace()
    shares = np.linalg.eigvalsh(covariance / total).clip(0)

    def excess(log_ridge: float) -> float:
        return (shares / (shares + np.exp(log_ridge))).sum() - n_directions

    least = np.log(_ROUNDING)
    return total * np.exp(brentq(excess, least, np.log(2 / n_directions))) if excess(least) > 0 else 0.0


def _covariance_noise(X: Floats, Y: Floats, source: Moments, target: Moments, paired: bool) -> float:
    """Return the squared norm that sampling alone gives the difference of two diagonal covariances.

    This is the estimate of Ledoit and Wolf (2004), from the fourth moments of the rows.
    """
    x_norms, y_norms = np.einsum("ij,ij->i", X, X), np.einsum("ij,ij->i", Y, Y)
    before, after = source.mass @ X**2, target.mass @ Y**2
    if paired:
        fourth = source.mass @ (x_norms**2 + y_norms**2 - 2 * np.einsum("ij,ij->i", X, Y) ** 2)
        return float(fourth - ((after - before) ** 2).sum()) / source.n_rows
    x_noise, y_noise = source.mass @ x_norms**2 - before @ before, target.mass @ y_norms**2 - after @ after
    return float(x_noise / source.n_rows + y_noise / target.n_rows)
