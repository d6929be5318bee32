"""Flat coordinates in which the local noise has unit covariance everywhere.

A first layout is refined through a spline from the hidden coordinates to the observed ones. In that direction
the map is smooth even where sheets lie close, and its derivative can be compared with the covariances.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.moments import covariance, group_means, principal_axes, skewness_signs
from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._geometry.partition import even_cells
from skmanifoldot._geometry.smoothing import blend_nearest
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._isometry.layout import chord_layout, curve_layout
from skmanifoldot.manifold._metric.field import LocalCovariances

# A patch is left out if a variance is this many times above or below the median of so many around it.
OUTLYING_VARIANCE, N_COMPARED = 30.0, 11
# Knots are doubled for as long as that improves the generalised cross-validation.
KNOT_COUNTS = (16, 32, 64, 128, 256, 512)
MIN_PATCHES_PER_KNOT = 3
# Width of a multiquadric in knot spacings. Wide ones converge fastest on a smooth map.
KNOT_WIDTH = 5.0
# Keeps the coefficients finite where the patches do not determine them.
RIDGE = 1e-7
# Doubling the knots, or iterating, stops once it lowers the misfit by less than this fraction.
MIN_IMPROVEMENT = 0.01
# Two rounds usually do; a thin domain that has to unbend takes more.
MAX_ROUNDS = 6
# Makes the Gauss-Newton system definite: a rotation of the whole layout changes no strain.
DAMPING = 1e-5
# The chord layout overfits the noise of every patch, so its misfit is too low by about this factor.
CHORD_OVERFIT = 2.0
# A misfit of one part in two thousand of a short length is not worth more work.
SMALL_MISFIT = 1e-6
# A patch's strain is its mapped covariance less the identity. Its weight halves at this many median squares.
OUTLYING_STRAIN = 50.0


@dataclass(frozen=True)
class FlatMap:
    """Hidden coordinates and their derivatives at a few positions, and a continuous blend of them."""

    positions: Floats  # (m, D)
    values: Floats  # (m, k)
    derivatives: Floats  # (m, D, k)

    def at(self, positions: Floats, n_threads: int = 1) -> Floats:
        """Return the hidden coordinates, clipped to a quarter of their range beyond the data."""
        values = np.empty((len(positions), self.values.shape[1]))
        intercepts = self.values - np.einsum("md,mdk->mk", self.positions, self.derivatives) / 2
        table = np.c_[intercepts, self.positions, self.derivatives.reshape(len(self.values), -1)]

        def fill(rows: slice, weights: csr_array) -> None:
            # The trapezoid rule from each node, whose error is of third order, summed by the weights.
            intercept, centre, slope = np.split(
                weights @ table, np.cumsum(self.derivatives.shape[:0:-1]), axis=1
            )
            offsets = positions[rows] - centre / 2
            values[rows] = intercept + np.einsum("nd,ndk->nk", offsets, slope.reshape(*offsets.shape, -1))

        blend_nearest(self.positions, positions, fill, table.shape[1], n_threads)
        margin = np.ptp(self.values, axis=0) / 4
        return values.clip(self.values.min(axis=0) - margin, self.values.max(axis=0) + margin)


def flatten(patches: LocalCovariances) -> tuple[FlatMap, float]:
    """Return the map that brings each covariance closest to the identity, and the stress that is left."""
    n_hidden = patches.variances.shape[1]
    if n_hidden == patches.positions.shape[1] and np.allclose(patches.variances, 1):
        return FlatMap(patches.positions, patches.positions, patches.axes.mT @ patches.axes), 0.0
    patches = patches[_inliers(patches)]
    weights = patches.weights / patches.weights.sum()
    layout, near = curve_layout(patches) if n_hidden == 1 else chord_layout(patches)
    # Knots are placed by axis-aligned cells, so first remove the layout's arbitrary rotation.
    layout = layout @ _standard_rotation(layout - weights @ layout, weights)
    fit = refine(patches, near, layout)

    # The maximum-likelihood scale, which also corrects the bias of given covariances that were estimates.
    covariances = fit.images.mT @ fit.images
    variance = fit.weights @ np.trace(covariances, axis1=1, axis2=2) / n_hidden
    centred = fit.layout - weights @ fit.layout
    rotation = _standard_rotation(centred, weights) / np.sqrt(variance)
    stress = _stress(covariances / variance, fit.weights, near)
    return FlatMap(patches.positions, centred @ rotation, fit.derivatives @ rotation), stress


def _inliers(patches: LocalCovariances) -> Mask:
    """Mark the patches whose variances are not outliers among those of their neighbours."""
    logs = np.log(patches.variances)
    usual = np.median(logs[nearest(patches.positions, patches.positions, N_COMPARED)[1]], axis=1)
    alike = np.abs(logs - usual).max(axis=1) < np.log(OUTLYING_VARIANCE)
    return alike if alike.mean() > 0.5 else np.ones_like(alike)


def _standard_rotation(centred: Floats, weights: Floats) -> Floats:
    """Return the rotation onto the principal axes, longest first, each pointing toward its longer tail."""
    axes = principal_axes(covariance(centred, weights))[1].T
    return axes * skewness_signs(centred @ axes, weights)


def _stress(covariances: Floats, weights: Floats, near: Integers) -> float:
    """Return the mean squared relative error of short lengths along the principal directions."""
    # Averaged over neighbours, so that a patch's sampling noise does not count as stress.
    fractions = weights[near] / weights[near].sum(axis=1, keepdims=True)
    stretches = np.sqrt(np.abs(np.linalg.eigvalsh(np.einsum("ms,msab->mab", fractions, covariances[near]))))
    return float(weights @ ((stretches - 1) ** 2).mean(axis=1))


@dataclass(frozen=True)
class Fit:
    """A layout, with the hidden image of one standard deviation along each axis of each patch."""

    layout: Floats  # (m, k)
    derivatives: Floats  # (m, D, k)
    images: Floats  # (m, k, k)
    weights: Floats  # (m,), lower for outlying patches.
    misfit: float


def refine(patches: LocalCovariances, near: Integers, layout: Floats) -> Fit:
    """Refine the chord layout with ever more knots, and return the fit with the best score."""
    n_patches, n_hidden = layout.shape
    hidden_steps, steps = (rows[near] - rows[:, None] for rows in (layout, patches.positions))
    chords = _measure_fit(patches, layout, np.linalg.pinv(np.linalg.pinv(hidden_steps) @ steps).astype(float))
    best, best_score = chords, CHORD_OVERFIT * chords.misfit
    for n_knots in KNOT_COUNTS:
        if n_knots * MIN_PATCHES_PER_KNOT > n_patches or best_score < SMALL_MISFIT:
            break
        fit = _fit_spline(patches, layout, near, even_cells(layout, np.ceil(n_patches / n_knots)))
        # Each knot moves k coordinates, and each patch has k (k + 1) / 2 strains.
        score = fit.misfit / (1 - 2 * n_knots / (n_patches * (n_hidden + 1))) ** 2
        stalled = score > (1 - MIN_IMPROVEMENT) * best_score and best is not chords
        # Of two fits that score alike, the finer has less of the bias that adds up over long distances.
        if score < (1 + MIN_IMPROVEMENT) * best_score:
            best, best_score = fit, score
        if stalled:
            break
    return best


def _fit_spline(patches: LocalCovariances, start: Floats, near: Integers, cells: Integers) -> Fit:
    """Alternate between fitting the spline and deforming the layout, with one knot in each cell."""
    radii = np.linalg.norm(start[near] - start[:, None], axis=2).max(axis=1)

    def limit_moves(layout: Floats) -> tuple[Floats, Mask]:
        # Where a coarse spline is nearly singular, it moves a patch far from its neighbours.
        moves = layout - start
        shared = np.median(moves[near], axis=1)
        is_displaced = np.linalg.norm(moves - shared, axis=1) > radii
        return start + np.where(is_displaced[:, None], shared, moves) - np.median(moves, axis=0), is_displaced

    def fit_to(layout: Floats) -> Fit:
        layout, derivatives = _project(patches, layout, cells)
        layout, is_displaced = limit_moves(layout)
        derivatives[is_displaced] = np.median(derivatives[near[is_displaced]], axis=1)
        return _measure_fit(patches, layout, derivatives)

    fits = [fit_to(start)]
    for _ in range(MAX_ROUNDS):
        fits.append(fit_to(limit_moves(_reduce_strain(fits[-1], _targets(patches), cells))[0]))
        if len(fits) > 2 and fits[-1].misfit > (1 - MIN_IMPROVEMENT) * fits[-2].misfit:
            break
    return min(fits[1:], key=lambda fit: fit.misfit)


def _project(patches: LocalCovariances, layout: Floats, cells: Integers) -> tuple[Floats, Floats]:
    """Fit the positions as a spline of the layout; return its inverse at them, and that one's derivatives."""
    values, slopes = _multiquadrics(layout, cells)
    # An error counts in units of the local noise.
    weights = 1 / np.sqrt(patches.variances).mean(axis=1, keepdims=True)
    basis, triangle = _orthonormalise(values * weights)
    coefficients = np.linalg.solve(triangle, basis.T @ (patches.positions * weights))
    derivatives = np.linalg.pinv(slopes @ coefficients).astype(float)
    residuals = patches.positions - values @ coefficients
    return layout + np.einsum("md,mdk->mk", residuals, derivatives), derivatives


def _reduce_strain(fit: Fit, targets: Floats, cells: Integers) -> Floats:
    """Return a smooth deformation of the layout that brings the images closer to orthonormal."""
    values, slopes = _multiquadrics(fit.layout, cells)
    n_hidden, root = fit.layout.shape[1], np.sqrt(fit.weights)[:, None, None]
    # In an orthonormal basis the problem is well conditioned, but for the bending of long, thin domains.
    basis, triangle = _orthonormalise((fit.images @ slopes[..., 1:] * root).reshape(-1, values.shape[1] - 1))

    def adjoint(strains: Floats) -> Floats:
        return (basis.T @ (strains @ fit.images).reshape(-1, n_hidden)).ravel()

    def normal_operator(change: Floats) -> Floats:
        half = (basis @ change.reshape(-1, n_hidden)).reshape(fit.images.shape) @ fit.images.mT
        return adjoint(half + half.mT) + DAMPING * change

    # One Gauss-Newton step. The next round goes on from wherever it stops, and the best result is kept.
    rhs = adjoint(root * (targets - fit.images @ fit.images.mT))
    change, _ = cg(LinearOperator((len(rhs),) * 2, normal_operator, dtype=float), rhs, rtol=1e-3, maxiter=100)
    return fit.layout + values[:, 1:] @ np.linalg.solve(triangle, change.reshape(-1, n_hidden))


def _measure_fit(patches: LocalCovariances, layout: Floats, derivatives: Floats) -> Fit:
    """Measure how far the derivatives are from mapping each patch's covariance to the identity."""
    images = np.sqrt(patches.variances)[..., None] * patches.axes @ derivatives
    squares = ((images @ images.mT - _targets(patches)) ** 2).sum(axis=(1, 2)) / layout.shape[1]
    limit = OUTLYING_STRAIN * max(np.median(squares), SMALL_MISFIT)
    weights = patches.weights / (1 + (squares / limit) ** 2)
    misfit = np.average(np.minimum(squares, limit), weights=patches.weights)
    return Fit(layout, derivatives, images, weights / weights.sum(), float(misfit))


def _targets(patches: LocalCovariances) -> Floats:
    """Return identities, enlarged by the factor by which least squares shrinks a Wishart matrix."""
    n_hidden = patches.variances.shape[1]
    return (1 + (n_hidden + 1) / patches.dof)[:, None, None] * np.eye(n_hidden)


def _multiquadrics(layout: Floats, cells: Integers) -> tuple[Floats, Floats]:
    """Return the values (m, b) and the gradients (m, k, b) of 1, the coordinates and a term for each cell."""
    n_patches, n_hidden = layout.shape
    knots = group_means(layout, cells, np.ones(n_patches))
    spacings = np.sqrt(nearest(knots, knots, 2 * n_hidden + 1)[0][:, 1:]).mean(axis=1)
    radial = np.sqrt(cdist(layout, knots, "sqeuclidean") + (KNOT_WIDTH * spacings) ** 2 + 1e-300)
    affine = np.broadcast_to(np.eye(n_hidden, n_hidden + 1, 1), (n_patches, n_hidden, n_hidden + 1))
    slopes = np.concatenate([affine, (layout[..., None] - knots.T) / radial[:, None]], axis=2)
    return np.c_[np.ones(n_patches), layout, radial], slopes


def _orthonormalise(design: Floats) -> tuple[Floats, Floats]:
    """Return the QR factors of a design matrix under a slight ridge."""
    norms = np.linalg.norm(design, axis=0)
    ridge = np.diag(RIDGE * np.where(norms > 0, norms, 1.0))
    basis, triangle = np.linalg.qr(np.r_[design, ridge])
    return basis[: len(design)], triangle
