"""The optimal linear map between two Gaussians, estimated from samples that may be small or wide.

Each column is first scaled by its *gain*, the ratio of its standard deviations in the two samples. The
covariances that remain are diagonalised together, and the logarithms of their ratios are shrunk toward 0.
Shrinking the ratios, and not each covariance on its own, does not inflate directions of small variance, or
columns in small units.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from skmanifoldot._geometry.moments import about_mean, covariance, effective_size, squared_norms
from skmanifoldot._geometry.robust import thin
from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats

# A sample resolves about this many directions for each row. A ridge regularises those of less variance.
_DIRECTIONS_PER_ROW = 0.25
# A variance below this fraction of a column's own is the rounding of a redundant column.
_ROUNDING = 1e-12
# A sample is flat along a direction where it has less than this fraction of the other's variance.
_FLAT = 1e-9
# Rows from which a large sample's fourth moments are estimated. They set only the shrinkage.
_SUBSAMPLE = 4096
# A block of rows stays in the cache, but has enough of them for a matrix product to run at full speed.
_BLOCK_NUMBERS, _FEWEST_BLOCK_ROWS = 2**16, 1024
# The farthest rows join that subsample, as a variance may rest on one of them.
_FARTHEST = 32


def _row_blocks(rows: Floats) -> list[slice]:
    return blocks(len(rows), max(_BLOCK_NUMBERS // rows.shape[1], _FEWEST_BLOCK_ROWS))


@dataclass(frozen=True)
class Moments:
    """The moments of a weighted sample. Of a large one, `centred` and `mass` are a subsample."""

    mean: Floats
    centred: Floats
    mass: Floats
    n_rows: float  # The effective sample size.
    full_covariance: Floats | None = None  # That of all rows, where they are subsampled.

    @classmethod
    def of(cls, rows: Floats, weights: Floats) -> "Moments":
        """Summarise all rows of positive weight, in one pass."""
        chosen = thin(np.flatnonzero(weights), max(_SUBSAMPLE, rows.shape[1]))
        mass, n_rows = weights[chosen] / weights[chosen].sum(), effective_size(weights)
        mean, centred = about_mean(rows[chosen], mass)
        if len(chosen) == np.count_nonzero(weights):
            return cls(mean, centred, mass, n_rows)

        # About the subsample's mean, the sums lose no digits to an offset.
        first, second = np.zeros(len(mean)), np.zeros((len(mean),) * 2)
        spreads, squares = mass @ centred**2, np.empty(len(rows))
        precisions = 1 / np.where(spreads > 0, spreads, _ROUNDING * spreads.max() or 1.0)
        for block in _row_blocks(rows):
            offsets, weight = rows[block] - mean, weights[block]
            first += weight @ offsets
            second += offsets.T @ offsets if (weight == 1).all() else covariance(offsets, weight)
            squares[block] = np.square(offsets, out=offsets) @ precisions
        first, second = first / weights.sum(), second / weights.sum()

        farthest = np.argpartition(squares * weights, -_FARTHEST)[-_FARTHEST:]
        rest = np.setdiff1d(chosen, farthest, assume_unique=True)
        far_mass, mean = weights[farthest] / weights.sum(), mean + first
        mass = np.r_[far_mass, weights[rest] * (1 - far_mass.sum()) / weights[rest].sum()]
        return cls(mean, rows[np.r_[farthest, rest]] - mean, mass, n_rows, second - np.outer(first, first))

    @classmethod
    def of_pairs(cls, rows: Floats, images: Floats, weights: Floats) -> tuple["Moments", "Moments"]:
        """Summarise rows and their images on one subsample, so that they stay paired."""
        both, width = cls.of(np.hstack([rows, images]), weights), rows.shape[1]
        return both._columns(slice(width)), both._columns(slice(width, None))

    def _columns(self, kept: slice) -> "Moments":
        full = None if self.full_covariance is None else self.full_covariance[kept, kept]
        return Moments(self.mean[kept], self.centred[:, kept], self.mass, self.n_rows, full)

    def covariance(self) -> Floats:
        """Return the covariance of all rows."""
        return covariance(self.centred, self.mass) if self.full_covariance is None else self.full_covariance

    def variances(self) -> Floats:
        """Return the variance of each column."""
        return (
            self.mass @ self.centred**2 if self.full_covariance is None else self.full_covariance.diagonal()
        )


@dataclass(frozen=True)
class GaussianMap:
    """The map `target_mean + ((x - source_mean) * root_gains @ core) * root_gains`.

    With more columns than rows, `core` acts on the orthonormal `basis`, and is the identity on its
    complement.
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
        images = np.empty(rows.shape)
        for block in _row_blocks(rows):
            np.add(self.linear(rows[block] - self.source_mean), self.target_mean, out=images[block])
        return images

    def linear(self, steps: Floats) -> Floats:
        """Return the images of differences between rows."""
        if self.basis is None:
            return steps @ (self.root_gains[:, None] * self.core * self.root_gains)
        steps = steps * self.root_gains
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

    `paired` samples come from `Moments.of_pairs`. The noise that a row shares with its image cancels.
    """
    # Stretching a column in one sample and shrinking it alike in the other keeps the optimal map optimal.
    root_gains = np.sqrt(_gains(source, target, paired, shrink=shrinkage is None))
    X, Y, basis = source.centred * root_gains, target.centred / root_gains, None
    if X.shape[1] > len(X) + len(Y):
        basis = np.linalg.qr(np.r_[X, Y].T).Q
        X, Y = X @ basis, Y @ basis
        first, second = covariance(X, source.mass), covariance(Y, target.mass)
    else:
        factors = np.outer(root_gains, root_gains)
        first, second = source.covariance() * factors, target.covariance() / factors

    n_rows = None if shrinkage == 0 else 2 / (1 / source.n_rows + 1 / target.n_rows)
    axes, duals, ridge = _common_axes(first, second, n_rows)
    before, after = (ridge + ((side @ duals) * duals).sum(axis=0).clip(0) for side in (first, second))
    # No map can spread a flat source, and trying would blow up any new row that leaves its plane.
    before = np.where(before < _FLAT * after, after, before)
    log_ratios = np.where(after < _FLAT * before, 0, np.log(after / before))
    fractions: Any = shrinkage
    if shrinkage is None:
        X, Y = X @ duals, Y @ duals
        noise = np.full(len(ridge), _covariance_noise(X, Y, source, target, paired) / len(ridge))
        if not paired:
            own = _log_variance_noise(X, before, source) + _log_variance_noise(Y, after, target)
            noise = np.maximum(noise, own)
        fractions = _shrunk_fractions(log_ratios, noise, is_centred=True)[0]
    shrink_factors = np.exp(fractions * log_ratios / 2)
    before, after = np.sqrt(before * shrink_factors), np.sqrt(after / shrink_factors)

    # Between factors of the covariances the map is orthogonal, and the cheapest solves Procrustes' problem.
    left, _, right = np.linalg.svd((axes * before).T @ (axes * after))
    rotation = left @ right
    core, inverse = (
        (duals / before) @ rotation @ (axes * after).T,
        (duals / after) @ rotation.T @ (axes * before).T,
    )
    return GaussianMap(source.mean, target.mean, root_gains, basis, core, inverse, float(np.mean(fractions)))


def _gains(source: Moments, target: Moments, paired: bool, shrink: bool) -> Floats:
    """Return each column's ratio of standard deviations, shrunk toward the common one if `shrink`."""
    before, after = source.variances(), target.variances()
    varies = (before > 0) & (after > 0)
    if not varies.any():
        return np.ones(len(varies))
    logs = np.log(after[varies]) - np.log(before[varies])
    common = logs.mean()
    if shrink and len(logs) > 1:
        X, Y = source.centred[:, varies], target.centred[:, varies]
        before, after = before[varies], after[varies]
        if paired:
            noise = source.mass @ (X**2 / before - Y**2 / after) ** 2 / source.n_rows
        else:
            noise = _log_variance_noise(X, before, source) + _log_variance_noise(Y, after, target)
        fractions, common = _shrunk_fractions(logs, noise, is_centred=False)
        logs = logs + fractions * (common - logs)
    gains = np.full(len(varies), common)
    gains[varies] = logs
    return np.exp(gains / 2)


def _log_variance_noise(steps: Floats, variances: Floats, sample: Moments) -> Floats:
    """Return the jackknife's variance of the logarithm of each of the `variances` of the columns of `steps`.

    It is large for a variance that rests on one row, and small for one that a whole cluster makes.
    """
    own = sample.mass.clip(_ROUNDING, min(1 / sample.n_rows, 0.5))[:, None]
    squares = steps**2 / variances
    loss = own / (1 - own) * (squares / (1 - own) - sample.mass @ squares)
    return sample.mass @ (np.log1p(-loss.clip(max=1 - _ROUNDING)) ** 2 / own)


def _shrunk_fractions(values: Floats, noise: Floats, is_centred: bool) -> tuple[Floats, float]:
    """Return how far the empirical Bayes estimate moves each noisy value to a common mean, and that mean.

    The true values get the variance at which the residuals are as large as expected (Paule and Mandel, 1982).
    """
    noise = np.maximum(noise, _ROUNDING**2)

    def mean(signal: float) -> float:
        return 0.0 if is_centred else float(np.average(values, weights=1 / (signal + noise)))

    def excess(signal: float) -> float:
        return float(((values - mean(signal)) ** 2 / (signal + noise)).sum()) - len(values) + (not is_centred)

    signal = brentq(excess, 0, 2 * values @ values, xtol=_ROUNDING**2, maxiter=500) if excess(0) > 0 else 0.0
    return noise / (signal + noise), mean(signal)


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
    # SciPy's triangular solver has a BLAS of its own, whose threads would compete with NumPy's.
    units = np.linalg.norm(factor, axis=1)
    whitening = np.linalg.inv(factor / units[:, None]) / units
    rotation = np.linalg.eigh(whitening @ (second - first) @ whitening.T).eigenvectors
    duals = whitening.T @ rotation
    return factor @ rotation, duals, ridge @ duals**2


def _ridge(covariance: Floats, n_directions: float) -> float:
    """Return the least ridge that leaves at most `n_directions` effective degrees of freedom."""
    if len(covariance) <= n_directions or not covariance.any():
        return 0.0
    total = covariance.trace()
    fractions = np.linalg.eigvalsh(covariance / total).clip(0)

    def excess(log_ridge: float) -> float:
        return (fractions / (fractions + np.exp(log_ridge))).sum() - n_directions

    least = np.log(_ROUNDING)
    return total * np.exp(brentq(excess, least, np.log(2 / n_directions))) if excess(least) > 0 else 0.0


def _covariance_noise(X: Floats, Y: Floats, source: Moments, target: Moments, paired: bool) -> float:
    """Return the squared norm that sampling alone gives the difference of two diagonal covariances.

    This is the estimate of Ledoit and Wolf (2004), from the fourth moments of the rows.
    """
    x_norms, y_norms = squared_norms(X), squared_norms(Y)
    before, after = source.mass @ X**2, target.mass @ Y**2
    if paired:
        fourth = source.mass @ (x_norms**2 + y_norms**2 - 2 * np.einsum("ij,ij->i", X, Y) ** 2)
        return float(fourth - ((after - before) ** 2).sum()) / source.n_rows
    x_noise, y_noise = source.mass @ x_norms**2 - before @ before, target.mass @ y_norms**2 - after @ after
    return float(x_noise / source.n_rows + y_noise / target.n_rows)
