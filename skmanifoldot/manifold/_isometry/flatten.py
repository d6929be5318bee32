"""Flat coordinates in which the local noise has unit covariance everywhere.

A first layout comes from chords between neighbours. It is refined through a spline from the hidden
coordinates to the observed ones: in that direction the map is smooth even where sheets lie close, and
its derivative can be compared with the covariances without the error of a chord.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._isometry.layout import chord_layout, neighbourhoods
from skmanifoldot.manifold._metric.field import Patches, blend_nearest
from skmanifoldot.manifold._metric.scatter import even_cells, group_means

# Knots are doubled for as long as that improves the generalised cross-validation.
KNOT_COUNTS = (16, 32, 64, 128, 256, 512)
MIN_PATCHES_PER_KNOT = 3
# Width of a multiquadric in knot spacings. Wide ones converge fastest on a smooth map.
KNOT_WIDTH = 5.0
# Keeps the coefficients finite where the patches leave them open.
RIDGE = 1e-7
# A doubling, or a round, must take this share off the misfit to be worth a further one.
WORTHWHILE = 0.01
# Two rounds usually do; a thin domain that has to unbend takes more.
MAX_ROUNDS = 6
# Holds the rotation of the whole layout, which no strain resists.
DAMPING = 1e-5
# The chord layout follows the noise of every patch, so its misfit is too good by about this factor.
CHORD_OVERFIT = 2.0
# A misfit of one part in two thousand of a short length is not worth more work.
SMALL_MISFIT = 1e-6
# A patch loses its say at this many times the median squared strain.
WILD_STRAIN = 50.0
# A patch is left out if a variance is this many times above or below the median of so many around it.
WILD_VARIANCE, N_COMPARED = 30.0, 11


@dataclass(frozen=True)
class FlatMap:
    """Hidden coordinates and their derivatives at a few positions, and a continuous blend of them."""

    positions: Floats  # (m, D)
    values: Floats  # (m, k)
    derivatives: Floats  # (m, D, k)

    def at(self, positions: Floats, n_threads: int = 1) -> Floats:
        """Return the hidden coordinates, held to within a quarter of their range beyond the data."""
        values = np.empty((len(positions), self.values.shape[1]))
        intercepts = self.values - np.einsum("md,mdk->mk", self.positions, self.derivatives) / 2
        table = np.c_[intercepts, self.positions, self.derivatives.reshape(len(self.values), -1)]

        def fill(rows: slice, weights: csr_array) -> None:
            # The trapezoid rule from each node, whose error is of third order, summed by the weights.
            intercept, centre, slope = np.split(
                weights @ table, np.cumsum(self.derivatives.shape[:0:-1]), axis=1
            )
            lever = positions[rows] - centre / 2
            values[rows] = intercept + np.einsum("nd,ndk->nk", lever, slope.reshape(*lever.shape, -1))

        blend_nearest(self.positions, positions, fill, table.shape[1], n_threads)
        margin = np.ptp(self.values, axis=0) / 4
        return values.clip(self.values.min(axis=0) - margin, self.values.max(axis=0) + margin)


@dataclass(frozen=True)
class _Fit:
    """A layout, with the hidden image of one standard deviation along each axis of each patch."""

    layout: Floats  # (m, k)
    derivatives: Floats  # (m, D, k)
    images: Floats  # (m, k, k)
    weights: Floats  # (m,), with wild patches turned down.
    misfit: float


def flatten(patches: Patches) -> tuple[FlatMap, float]:
    """Return the map that best turns each covariance into the identity, and the stress that is left."""
    n_hidden = patches.variances.shape[1]
    if n_hidden == patches.positions.shape[1] and np.allclose(patches.variances, 1):
        return FlatMap(patches.positions, patches.positions, patches.axes.mT @ patches.axes), 0.0
    patches = patches[_like_their_neighbours(patches)]
    near = neighbourhoods(patches)
    weights = patches.weights / patches.weights.sum()
    layout = chord_layout(patches, near)
    # Knots are placed by axis, so the arbitrary turn of the layout must not reach them.
    layout = layout @ _principal_axes(layout - weights @ layout, weights)
    hidden_steps, steps = (rows[near] - rows[:, None] for rows in (layout, patches.positions))
    fit = _best_fit(patches, _judge(patches, layout, np.linalg.pinv(np.linalg.pinv(hidden_steps) @ steps)))

    # The likeliest unit, which also mends the bias of given covariances that were themselves samples.
    covariances = fit.images.mT @ fit.images
    variance = fit.weights @ np.trace(covariances, axis1=1, axis2=2) / n_hidden
    centred = fit.layout - weights @ fit.layout
    turn = _principal_axes(centred, weights) / np.sqrt(variance)
    stress = _stress(covariances / variance, fit.weights, near) + _overlap(patches, fit.layout, near)
    return FlatMap(patches.positions, centred @ turn, fit.derivatives @ turn), stress


def _like_their_neighbours(patches: Patches) -> Mask:
    """Tell the patches whose variances are within reach of the median of those around them."""
    size = min(N_COMPARED, len(patches.positions))
    logs = np.log(patches.variances)
    usual = np.median(logs[KDTree(patches.positions).query(patches.positions, size)[1]], axis=1)
    alike = np.abs(logs - usual).max(axis=1) < np.log(WILD_VARIANCE)
    return alike if alike.mean() > 0.5 else np.ones_like(alike)


def _best_fit(patches: Patches, chords: _Fit) -> _Fit:
    """Refine the chord layout with ever more knots, and return the fit with the best score."""
    n_patches, n_hidden = chords.layout.shape
    best, best_score = chords, CHORD_OVERFIT * chords.misfit
    for n_knots in KNOT_COUNTS:
        if n_knots * MIN_PATCHES_PER_KNOT > n_patches or best_score < SMALL_MISFIT:
            break
        fit = _refine(patches, chords.layout, even_cells(chords.layout, np.ceil(n_patches / n_knots)))
        # Each knot moves k coordinates, and each patch has k (k + 1) / 2 strains.
        score = fit.misfit / (1 - 2 * n_knots / (n_patches * (n_hidden + 1))) ** 2
        stalled = score > (1 - WORTHWHILE) * best_score and best is not chords
        # Of two fits that score alike, the finer has less of the bias that adds up over long distances.
        if score < (1 + WORTHWHILE) * best_score:
            best, best_score = fit, score
        if stalled:
            break
    return best


def _refine(patches: Patches, layout: Floats, cells: Integers) -> _Fit:
    """Alternate between fitting the spline and deforming the layout, with one knot in each cell."""
    fits = [_project(patches, layout, cells)]
    for _ in range(MAX_ROUNDS):
        fits.append(_project(patches, _relax(fits[-1], _targets(patches), cells), cells))
        if len(fits) > 2 and fits[-1].misfit > (1 - WORTHWHILE) * fits[-2].misfit:
            break
    return min(fits[1:], key=lambda fit: fit.misfit)


def _project(patches: Patches, layout: Floats, cells: Integers) -> _Fit:
    """Fit the positions as a spline of the layout, and move the layout onto the spline's inverse."""
    values, slopes = _multiquadrics(layout, cells)
    # An error counts in units of the local noise.
    weights = 1 / np.sqrt(patches.variances).mean(axis=1, keepdims=True)
    basis, triangle = _orthonormalise(values * weights)
    coefficients = np.linalg.solve(triangle, basis.T @ (patches.positions * weights))
    derivatives = np.linalg.pinv(slopes @ coefficients).astype(float)
    residuals = patches.positions - values @ coefficients
    return _judge(patches, layout + np.einsum("md,mdk->mk", residuals, derivatives), derivatives)


def _relax(fit: _Fit, targets: Floats, cells: Integers) -> Floats:
    """Return a smooth deformation of the layout that brings the images closer to orthonormal."""
    values, slopes = _multiquadrics(fit.layout, cells)
    n_hidden, root = fit.layout.shape[1], np.sqrt(fit.weights)[:, None, None]
    # In an orthonormal basis the problem is well conditioned, but for the bending of long, thin domains.
    basis, triangle = _orthonormalise((fit.images @ slopes[..., 1:] * root).reshape(-1, values.shape[1] - 1))

    def pull(strains: Floats) -> Floats:
        return (basis.T @ (strains @ fit.images).reshape(-1, n_hidden)).ravel()

    def stiffness(change: Floats) -> Floats:
        half = (basis @ change.reshape(-1, n_hidden)).reshape(fit.images.shape) @ fit.images.mT
        return pull(half + half.mT) + DAMPING * change

    # One Gauss-Newton step. The next round goes on from wherever it stops, and the result is judged.
    load = pull(root * (targets - fit.images @ fit.images.mT))
    change, _ = cg(LinearOperator((len(load),) * 2, stiffness, dtype=float), load, rtol=1e-3, maxiter=100)
    return fit.layout + values[:, 1:] @ np.linalg.solve(triangle, change.reshape(-1, n_hidden))


def _judge(patches: Patches, layout: Floats, derivatives: Floats) -> _Fit:
    """Measure how far the derivatives are from making each patch's noise round and of unit size."""
    images = np.sqrt(patches.variances)[..., None] * patches.axes @ derivatives
    squares = ((images @ images.mT - _targets(patches)) ** 2).sum(axis=(1, 2)) / layout.shape[1]
    wild = WILD_STRAIN * max(np.median(squares), SMALL_MISFIT)
    weights = patches.weights / (1 + (squares / wild) ** 2)
    misfit = np.average(np.minimum(squares, wild), weights=patches.weights)
    return _Fit(layout, derivatives, images, weights / weights.sum(), float(misfit))


def _targets(patches: Patches) -> Floats:
    """Return identities, enlarged by the factor by which least squares shrinks a Wishart matrix."""
    n_hidden = patches.variances.shape[1]
    return (1 + (n_hidden + 1) / patches.freedom)[:, None, None] * np.eye(n_hidden)


def _multiquadrics(layout: Floats, cells: Integers) -> tuple[Floats, Floats]:
    """Return the values (m, b) and the gradients (m, k, b) of 1, the coordinates and a term for each cell."""
    n_patches, n_hidden = layout.shape
    knots = group_means(layout, cells, np.ones(n_patches))
    spacings = KDTree(knots).query(knots, range(2, 2 + min(2 * n_hidden, len(knots) - 1)))[0].mean(axis=1)
    radial = np.sqrt(
        cdist(layout, knots, "sqeuclidean") + (KNOT_WIDTH * spacings) ** 2 + np.finfo(float).tiny
    )
    affine = np.broadcast_to(np.eye(n_hidden, n_hidden + 1, 1), (n_patches, n_hidden, n_hidden + 1))
    slopes = np.concatenate([affine, (layout[..., None] - knots.T) / radial[:, None]], axis=2)
    return np.c_[np.ones(n_patches), layout, radial], slopes


def _orthonormalise(design: Floats) -> tuple[Floats, Floats]:
    """Return the QR factors of a design matrix under a slight ridge."""
    norms = np.linalg.norm(design, axis=0)
    ridge = np.diag(RIDGE * np.where(norms > 0, norms, 1.0))
    basis, triangle = np.linalg.qr(np.r_[design, ridge])
    return basis[: len(design)], triangle


def _principal_axes(centred: Floats, weights: Floats) -> Floats:
    """Return the principal axes, longest first, each pointing toward its longer tail."""
    axes = np.linalg.eigh((centred.T * weights) @ centred)[1][:, ::-1]
    return axes * np.where(weights @ (centred @ axes) ** 3 < 0, -1, 1)


def _stress(covariances: Floats, weights: Floats, near: Integers) -> float:
    """Return the mean squared relative error of short lengths along the principal directions."""
    # Averaged over neighbours, so that a patch's sampling noise does not count as stress.
    shares = weights[near] / weights[near].sum(axis=1, keepdims=True)
    stretches = np.sqrt(np.abs(np.linalg.eigvalsh(np.einsum("ms,msab->mab", shares, covariances[near]))))
    return float(weights @ ((stretches - 1) ** 2).mean(axis=1))


def _overlap(patches: Patches, layout: Floats, near: Integers) -> float:
    """Return the share of patches that lie beside a distant one, each a length that is wholly wrong."""
    points = patches.metric()
    beside = KDTree(layout).query(layout, 2)[1][:, 1]
    reach = points.squared_distances(points[near[:, -1]])
    return float((points.squared_distances(points[beside]) > 9 * reach).mean())
