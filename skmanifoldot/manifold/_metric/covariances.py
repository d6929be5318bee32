"""From samples of the local noise to covariances along the manifold, without the sensors' own noise.

Sensor noise adds to every covariance, but is no motion of the hidden process. It can be estimated from the
directions normal to the manifold, where it is alone, since every column has some component in those.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.distinct import distinct_rows
from skmanifoldot._geometry.graphs import neighbor_matrix
from skmanifoldot._geometry.moments import (
    REDUNDANT,
    about_mean,
    group_means,
    group_sums,
    group_totals,
    principal_axes,
    skewness_signs,
    squared_norms,
)
from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._geometry.partition import even_cells
from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._metric.field import LocalCovariances
from skmanifoldot.manifold._metric.sources import FEWEST_DIRECTIONS, NoiseSamples, most_directions, whitening
from skmanifoldot.manifold.dimension import WIDEST_FRACTION, local_pca_dimension

# Directions whose signal-to-noise ratio is this many times below the best one's are damped.
DAMPED_BELOW = 25.0
# But none is damped whose ratio is above this, such as the width of a narrow strip.
HIGH_SNR = 10.0
# Beyond this many independent columns, this fraction of each one's noise variance is added as a ridge.
FEW_COLUMNS, FRAME_RIDGE = 6, 0.3
# A direction is dropped when its length is damped below the first. Past the leading few, which show the
# sensors' noise well enough, it is dropped below the second: a local metric would blow it up again.
NEGLIGIBLE, FAINT = 1e-3, 0.1
# Degrees of freedom that a pooled covariance should have for each hidden dimension, for a stable inverse.
DOF_PER_DIMENSION = 12
# Sites are pooled down to this many patches, which bounds the size of the model and the cost of a layout.
MAX_PATCHES = 4096
# On a noisy curve, more patches than this would lie side by side and no longer show their order.
MAX_CURVE_PATCHES = 512
# A small sample keeps this many patches even if that leaves their covariances rough.
MIN_PATCHES = 8
# Below this fraction of the largest eigenvalue, an eigenvalue of a covariance counts as zero.
SINGULAR = 1e-8
# There is a spectral gap where an eigenvalue is below this fraction of the previous one. Sensor noise narrows
# the gap of a sampled covariance; in a given one, even a small eigenvalue counts as a dimension.
GAP_SAMPLED, GAP_GIVEN = 0.4, 0.03
# The same ratio after sensor noise is subtracted, which leaves only sampling error past the gap.
SENSOR_GAP = 0.6
# Local PCA of the positions uses a radius of this many noise deviations, and at least this many patches.
DIMENSION_RADIUS, DIMENSION_PATCHES = 3.0, 24
# Axes are tangent if they miss less than this fraction of a squared step; a plane in space misses 0.25.
MISSED_FRACTION = 0.05
# Sensor noise is ignored if the normal variance is below this fraction of the smallest tangent variance.
NEGLIGIBLE_NOISE = 0.01
# Sensor noise is fitted on patches with this many directions in all.
PROBED_DIRECTIONS = 4000
# This ridge keeps it near 0 for a column that is always tangent.
RIDGE = 0.02
# Neighbours for each hidden dimension. Their positions give the normals, as the covariances are too noisy.
NEIGHBOURS = 10
# Sensor noise is capped at this many times a covariance's trailing eigenvalues, which are biased low.
MAX_NOISE_RATIO = 1.5
# If subtraction leaves less than this fraction of a variance, the remainder is mostly sampling error.
MIN_REMAINDER = 0.1
# A variance is averaged over at most this many patches, as the true covariance changes with position.
MAX_AVERAGED = 40


def working_frame(samples: NoiseSamples, n_hidden: int | None) -> Floats:
    """Return the linear map to coordinates in which the mean covariance of the noise is isotropic.

    The axes are those of slow feature analysis, so they do not depend on the units of the columns.
    Plain whitening would blow up the directions that hold only sensor noise; these are damped or dropped.
    """
    n_directions = most_directions(len(samples.sites), n_hidden) if samples.is_sampled else None
    frame = whitening(samples.sites, samples.weights, n_directions)
    if n_hidden and n_hidden > frame.shape[1]:
        raise ValueError(
            f"intrinsic_dim={n_hidden}, but the rows span only {frame.shape[1]} dimensions. Lower it."
        )
    if not samples.deviations.any():
        raise ValueError("The local covariances are all zero, so there is no noise to learn a metric from.")
    white, total = samples.deviations @ frame, samples.weights.sum()
    covariance = white.T @ white / total
    # With many columns, the slowest features are like cosines, flat at the boundary. They also have low
    # variance, so a ridge favours features that are closer to linear.
    ridge = np.zeros_like(covariance)
    if frame.shape[1] > FEW_COLUMNS:
        ridge = frame.T * (FRAME_RIDGE * squared_norms(samples.deviations.T) / total) @ frame
    regularised, axes = np.linalg.eigh(covariance + ridge)
    noise = np.einsum("da,da->a", axes, covariance @ axes)
    # A direction without noise is normal to the manifold everywhere. It gets the smallest other variance.
    noise = np.maximum(noise, noise[noise > REDUNDANT * noise.max()].min())

    # The sites have unit variance in each direction, of which their own noise is no signal.
    snr = np.maximum(1 - samples.site_noise * noise, NEGLIGIBLE) / np.maximum(regularised, noise)
    threshold = min(snr[0] / DAMPED_BELOW, HIGH_SNR, snr[(n_hidden or 1) - 1])
    damping = np.minimum(1, snr / threshold) ** 2
    kept = damping > np.where(np.arange(len(damping)) < FEWEST_DIRECTIONS, NEGLIGIBLE, FAINT) ** 2
    frame = frame @ (axes * np.sqrt(damping / noise))[:, kept]
    return frame * skewness_signs(about_mean(samples.sites @ frame, samples.weights)[1], samples.weights)


def learn_patches(
    samples: NoiseSamples, frame: Floats, n_hidden: int | None, keep_sites: bool
) -> LocalCovariances:
    """Return covariances of rank `n_hidden`, estimated if it is None, in the coordinates of `frame`.

    With `keep_sites`, sites are not pooled merely because there are many.
    """
    samples = replace(samples, sites=samples.sites @ frame, deviations=samples.deviations @ frame)
    patches = _pool(samples, n_hidden or 2, keep_sites)
    if n_hidden is None:
        n_hidden = _hidden_dimension(patches, samples, frame)
        if n_hidden != 2 and samples.is_sampled:
            patches = _pool(samples, n_hidden, keep_sites)
    if samples.is_sampled and n_hidden < frame.shape[1]:
        patches = without_sensor_noise(patches, frame, n_hidden)

    variances = patches.variances[:, :n_hidden]
    # An axis of zero variance is a normal direction at that patch, so it gets the smallest other variance.
    filled = variances > SINGULAR * variances[:, :1]
    variances = np.minimum.accumulate(np.where(filled, variances, np.inf), axis=1)
    return replace(patches, variances=variances, axes=patches.axes[:, :n_hidden].copy())


def _pool(samples: NoiseSamples, n_hidden: int, keep_sites: bool) -> LocalCovariances:
    """Pool nearby sites into few enough patches, each with enough samples; drop any without noise."""
    n_sites = len(samples.sites)
    n_needed = min(DOF_PER_DIMENSION * n_hidden / samples.dof.mean(), n_sites / MIN_PATCHES)
    max_patches = MAX_CURVE_PATCHES if n_hidden == 1 and samples.is_sampled else MAX_PATCHES
    n_pooled = max(n_needed, 0 if keep_sites else n_sites / max_patches)
    if n_pooled > 1:
        cells = even_cells(samples.sites, 2 * n_pooled)
        # Only large cells reach across to another sheet.
        if n_pooled > n_sites / MAX_PATCHES and samples.sites.shape[1] > n_hidden:
            cells = _on_one_sheet(samples.sites, cells)
        positions = group_means(samples.sites, cells, samples.weights)
    else:
        positions, _, cells = distinct_rows(samples.sites, samples.weights)
    weights, owners = group_totals(cells, samples.weights), cells[samples.owners]
    sums = np.stack(
        [group_sums(samples.deviations, owners, column) for column in samples.deviations.T], axis=1
    )
    covariances, dof = sums / weights[:, None, None], group_totals(cells, samples.dof)
    variances, axes = principal_axes(covariances)
    noisy = variances[:, 0] > SINGULAR**2 * variances.max()
    if noisy.sum() < 2:
        raise ValueError("There is noise at fewer than two distinct positions. Pass more rows or bursts.")
    return LocalCovariances(positions, variances, axes, weights, dof)[noisy]


def _on_one_sheet(sites: Floats, cells: Integers) -> Integers:
    """Regroup the sites around the most central one of each cell, since a box may hold bits of two sheets."""
    sizes = np.bincount(cells)
    offsets = sites - group_means(sites, cells, np.ones(len(sites)))[cells]
    seeds = sites[np.lexsort((np.linalg.norm(offsets, axis=1), cells))[sizes.cumsum() - sizes]]
    is_kept = np.bincount(nearest(sites, seeds, 1)[1][:, 0], minlength=len(seeds)) > sizes / 2
    return nearest(sites, seeds[is_kept], 1)[1][:, 0]


def _hidden_dimension(patches: LocalCovariances, samples: NoiseSamples, frame: Floats) -> int:
    """Return the rank of the covariances, less the directions that hold only curvature or sensor noise."""
    profile = np.median(patches.variances / patches.variances[:, :1], axis=0)
    rank = int((profile > SINGULAR).sum())
    has_shape = len(samples.sites) >= DIMENSION_PATCHES
    gap_ratio = GAP_SAMPLED if samples.is_sampled and has_shape else GAP_GIVEN
    gaps = np.r_[profile[1:rank] < gap_ratio * profile[: rank - 1], True]
    spanned = min(_spanned_dimension(patches, samples), rank) if has_shape else 1
    # With few patches, curvature and nearby sheets inflate local PCA. So test any sharp gap below it.
    for n_wide in range(1, spanned):
        is_sharp = profile[n_wide] < GAP_GIVEN * profile[n_wide - 1]
        if is_sharp and _neighbours_lie_along(patches, n_wide):
            return n_wide
    if gaps[spanned - 1]:
        return spanned
    if samples.is_sampled and has_shape and sensors_fill_gap(patches, frame, spanned):
        return spanned
    return spanned + int(gaps[spanned - 1 :].argmax())


def _neighbours_lie_along(patches: LocalCovariances, n_axes: int) -> bool:
    """Tell whether the steps to the nearest patches mostly stay within the leading axes."""
    positions = patches.positions
    near = nearest(positions, positions, n_axes + 2)[1]
    steps = positions[near[:, 1:]] - positions[:, None]
    along = ((steps @ patches.axes[:, :n_axes].mT) ** 2).sum(axis=2)
    return bool((along > (1 - MISSED_FRACTION) * (steps**2).sum(axis=2)).mean() > 0.5)


def _spanned_dimension(patches: LocalCovariances, samples: NoiseSamples) -> int:
    """Return the number of directions in which the positions extend, just above the scale of the noise."""
    # Pooling averages the noise out of the positions, but a handful of patches show no shape.
    rows = patches.positions if len(patches.positions) >= 4 * DIMENSION_PATCHES else samples.sites
    rows = np.random.default_rng(0).permutation(rows)
    # The scale of a given covariance is arbitrary, so it says nothing about the thickness of the data.
    radius = DIMENSION_RADIUS * np.sqrt(np.median(patches.variances[:, 0])) if samples.is_sampled else 0.0
    n_within = np.median((cdist(rows[:100], rows) <= radius).sum(axis=1))
    size = max(min(n_within, WIDEST_FRACTION * len(rows)), min(DIMENSION_PATCHES, len(rows) // 2))
    return round(local_pca_dimension(rows, size)[0])


def without_sensor_noise(patches: LocalCovariances, frame: Floats, n_hidden: int) -> LocalCovariances:
    """Subtract the independent noise of each column that best explains the normal directions.

    A small tangent variance is then a small difference of large numbers. It is averaged over enough
    neighbours to be as precise as it would have been without the sensors' noise.
    """
    if np.median(patches.variances[:, n_hidden] / patches.variances[:, n_hidden - 1]) < NEGLIGIBLE_NOISE:
        return patches
    noise, normals = _sensor_noise(patches, frame, n_hidden), patches.axes[:, n_hidden:]
    # On a curved manifold, normals from the positions pick up some tangent variance, so cap the estimate.
    estimated = np.median((normals @ noise * normals).sum(axis=(1, 2)))
    cap = MAX_NOISE_RATIO * np.median(patches.variances[:, n_hidden:].sum(axis=1))
    levels, directions = np.linalg.eigh(noise * cap / max(estimated, cap))
    # Sampling error is isotropic only in coordinates that whiten the sensors' noise.
    units = np.sqrt(levels.clip(0) + MIN_REMAINDER * np.median(patches.variances[:, n_hidden - 1]))
    levels = levels.clip(0) / units**2
    motion = (directions / units).T @ patches.covariances @ (directions / units) - np.diag(levels)

    variances, axes = (part[:, :n_hidden] for part in principal_axes(motion))
    noisiness = axes**2 @ levels
    n_patches = len(variances)
    near = nearest(patches.positions, patches.positions, MAX_AVERAGED)[1]
    # The relative variance of the difference has grown by this factor, and the axes need its square.
    inflation = (1 + noisiness / variances[near].mean(axis=1).clip(1e-12)) ** 2
    fractions = np.arange(1, near.shape[1] + 1)[:, None] <= inflation[:, None] ** 2
    fractions = fractions / fractions.sum(axis=1, keepdims=True)

    mean = neighbor_matrix(fractions[..., -1], near, n_patches)
    projectors = (mean @ (axes.mT @ axes).reshape(n_patches, -1)).reshape(motion.shape)
    tangents = principal_axes(projectors)[1][:, :n_hidden]
    variances, axes = principal_axes(tangents @ motion @ tangents.mT)
    variances = np.maximum((fractions * variances[near]).sum(axis=1), MIN_REMAINDER * noisiness)
    factors = np.sqrt(variances)[..., None] * axes @ tangents @ (directions * units).T
    variances, axes = principal_axes(factors.mT @ factors)
    return replace(patches, variances=variances, axes=axes)


def sensors_fill_gap(patches: LocalCovariances, frame: Floats, n_hidden: int) -> bool:
    """Tell whether sensor noise accounts for the directions past `n_hidden`, but not for the rest."""
    noise, patches = _sensor_noise(patches, frame, n_hidden), _some(patches)
    variances = np.linalg.eigvalsh(patches.covariances - noise)[:, ::-1]
    thinnest, normal = variances[:, n_hidden - 1], np.abs(variances[:, n_hidden:]).max(axis=1)
    remains = thinnest > 2 * MIN_REMAINDER * patches.variances[:, n_hidden - 1]
    return bool(np.mean(remains & (normal < SENSOR_GAP * thinnest)) > 0.5)


def _some(patches: LocalCovariances) -> LocalCovariances:
    return patches[subsample(len(patches.positions), 1 + PROBED_DIRECTIONS // patches.positions.shape[1])]


def _sensor_noise(patches: LocalCovariances, frame: Floats, n_hidden: int) -> Floats:
    """Return the covariance of the sensors' noise in the coordinates of `frame`."""
    lengths = np.linalg.norm(frame, axis=1)
    sensors = frame[lengths > 0] / lengths[lengths > 0, None]
    sample = _some(patches)
    around = patches.positions[nearest(sample.positions, patches.positions, NEIGHBOURS * n_hidden)[1]]
    around -= around.mean(axis=1, keepdims=True)
    # If there are too few patches to span the tangent space, the covariance supplies the rest of it.
    normals = principal_axes(around.mT @ around + 1e-6 * sample.covariances)[1][:, n_hidden:]

    # Least squares for the columns' variances, through the normal equations.
    projections = sensors @ normals.mT
    gram = np.zeros((len(sensors), len(sensors)))
    for projection in projections:
        gram += (projection @ projection.T) ** 2 / len(projections)
    gram += RIDGE * gram.diagonal().mean() * np.eye(len(sensors))
    explained = np.vecdot(projections @ (normals @ sample.covariances @ normals.mT), projections).mean(axis=0)
    root = np.linalg.cholesky(gram)
    return sensors.T * nnls(root.T, np.linalg.solve(root, explained))[0] @ sensors
