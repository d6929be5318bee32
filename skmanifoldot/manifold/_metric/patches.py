"""From samples of the local noise to sound covariances along the manifold."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from skmanifoldot._geometry.cells import distinct_rows
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._metric.field import Patches, principal_axes
from skmanifoldot.manifold._metric.scatter import Scatter, even_cells, group_means, group_sums, group_totals
from skmanifoldot.manifold._metric.sensors import sensors_fill_gap, without_sensor_noise
from skmanifoldot.manifold.dimension import WIDEST_SHARE, count_wide_directions

# Degrees of freedom that a pooled covariance should have for each hidden dimension, for a stable inverse.
FREEDOM_PER_DIMENSION = 12
# Sites are pooled down to this many patches, which bounds the size of the model and the cost of a layout.
MAX_PATCHES = 4096
# On a noisy curve, more than this would lie side by side and no longer show their order.
MAX_CURVE_PATCHES = 512
# A small sample keeps this many patches even if that leaves their covariances rough.
MIN_PATCHES = 8
# Below this share of the largest variance, a direction of a covariance is empty.
SINGULAR = 1e-8
# The noise runs in one more direction than the patches do if that has this share of the previous one's
# variance. A sample's noise includes the sensors'; a covariance that was given is believed more readily.
NO_GAP_SAMPLED, NO_GAP_GIVEN = 0.4, 0.03
# With the sensors' noise taken out, what is left past a gap is the chance in a large covariance.
SENSOR_GAP = 0.6
# The patches' dimension is read over this many standard deviations, and at least this many patches.
DIMENSION_RADIUS, DIMENSION_PATCHES = 3.0, 24
# Axes are tangent if they miss less than this share of a squared step; a plane in space misses 0.25.
MISSED_SHARE = 0.05
# A patch is edge-on to some columns if they leave it less than this share of its roundness.
EDGE_ON = 0.3


def learn_patches(
    scatter: Scatter, frame: Floats, n_hidden: int | None, keep_sites: bool
) -> tuple[Patches, Floats]:
    """Return covariances of rank `n_hidden`, estimated if it is None, and the part of `frame` they need.

    With `keep_sites`, sites are not pooled merely because there are many.
    """
    scatter = replace(scatter, sites=scatter.sites @ frame, deviations=scatter.deviations @ frame)
    patches = _pool(scatter, n_hidden or 2, keep_sites)
    if n_hidden is None:
        n_hidden = _hidden_dimension(patches, scatter, frame)
        if n_hidden != 2 and scatter.is_sampled:
            patches = _pool(scatter, n_hidden, keep_sites)
    if scatter.is_sampled and n_hidden < frame.shape[1]:
        patches = without_sensor_noise(patches, frame, n_hidden)
    patches = _in_fewer_columns(patches, n_hidden)

    variances = patches.variances[:, :n_hidden]
    # An empty axis is a normal direction at that patch, so it is charged like the thinnest other.
    filled = variances > SINGULAR * variances[:, :1]
    variances = np.minimum.accumulate(np.where(filled, variances, np.inf), axis=1)
    patches = replace(patches, variances=variances, axes=patches.axes[:, :n_hidden].copy())
    return patches, frame[:, : patches.positions.shape[1]]


def _pool(scatter: Scatter, n_hidden: int, keep_sites: bool) -> Patches:
    """Pool nearby sites until each covariance is sound and there are few enough; drop any without noise."""
    n_sites = len(scatter.sites)
    n_needed = min(FREEDOM_PER_DIMENSION * n_hidden / scatter.freedom.mean(), n_sites / MIN_PATCHES)
    max_patches = MAX_CURVE_PATCHES if n_hidden == 1 and scatter.is_sampled else MAX_PATCHES
    n_pooled = max(n_needed, 0 if keep_sites else n_sites / max_patches)
    if n_pooled > 1:
        cells = even_cells(scatter.sites, 2 * n_pooled)
        # Only large cells reach across to another sheet.
        if n_pooled > n_sites / MAX_PATCHES and scatter.sites.shape[1] > n_hidden:
            cells = _on_one_sheet(scatter.sites, cells)
        positions = group_means(scatter.sites, cells, scatter.weights)
    else:
        positions, _, cells = distinct_rows(scatter.sites, scatter.weights)
    weights, owners = group_totals(cells, scatter.weights), cells[scatter.owners]
    sums = np.stack(
        [group_sums(scatter.deviations, owners, column) for column in scatter.deviations.T], axis=1
    )
    covariances, freedom = sums / weights[:, None, None], group_totals(cells, scatter.freedom)
    variances, axes = principal_axes(covariances)
    noisy = variances[:, 0] > SINGULAR**2 * variances.max()
    if noisy.sum() < 2:
        raise ValueError("There is noise at fewer than two distinct positions. Pass more rows or bursts.")
    return Patches(positions, variances, axes, weights, freedom)[noisy]


def _on_one_sheet(sites: Floats, cells: Integers) -> Integers:
    """Regroup the sites around the most central one of each cell, since a box may hold bits of two sheets."""
    sizes = np.bincount(cells)
    offsets = sites - group_means(sites, cells, np.ones(len(sites)))[cells]
    seeds = sites[np.lexsort((np.linalg.norm(offsets, axis=1), cells))[sizes.cumsum() - sizes]]
    sound = np.bincount(KDTree(seeds).query(sites)[1], minlength=len(seeds)) > sizes / 2
    return KDTree(seeds[sound]).query(sites)[1]


def _hidden_dimension(patches: Patches, scatter: Scatter, frame: Floats) -> int:
    """Return the rank of the covariances, less the directions that hold only curvature or sensor noise."""
    profile = np.median(patches.variances / patches.variances[:, :1], axis=0)
    rank = int((profile > SINGULAR).sum())
    has_shape = len(scatter.sites) >= DIMENSION_PATCHES
    no_gap = NO_GAP_SAMPLED if scatter.is_sampled and has_shape else NO_GAP_GIVEN
    gaps = np.r_[profile[1:rank] < no_gap * profile[: rank - 1], True]
    spanned = min(_spanned_dimension(patches, scatter), rank) if has_shape else 1
    # Among few patches, bends and other sheets pass for a dimension. A sharp gap calls for a closer look.
    for n_wide in range(1, spanned):
        is_sharp = profile[n_wide] < NO_GAP_GIVEN * profile[n_wide - 1]
        if is_sharp and _neighbours_lie_along(patches, n_wide):
            return n_wide
    if gaps[spanned - 1]:
        return spanned
    if scatter.is_sampled and has_shape and sensors_fill_gap(patches, frame, spanned, SENSOR_GAP):
        return spanned
    return spanned + int(gaps[spanned - 1 :].argmax())


def _neighbours_lie_along(patches: Patches, n_axes: int) -> bool:
    """Tell whether the steps to the nearest patches mostly stay within the leading axes."""
    positions = patches.positions
    near = KDTree(positions).query(positions, range(1, min(n_axes + 2, len(positions)) + 1))[1]
    steps = positions[near[:, 1:]] - positions[:, None]
    along = ((steps @ patches.axes[:, :n_axes].mT) ** 2).sum(axis=2)
    return bool((along > (1 - MISSED_SHARE) * (steps**2).sum(axis=2)).mean() > 0.5)


def _spanned_dimension(patches: Patches, scatter: Scatter) -> int:
    """Return the number of directions in which the positions extend, just above the scale of the noise."""
    # Pooling averages the noise out of the positions, but a handful of patches show no shape.
    rows = patches.positions if len(patches.positions) >= 4 * DIMENSION_PATCHES else scatter.sites
    rows = np.random.default_rng(0).permutation(rows)
    # The scale of a given covariance is arbitrary, so it says nothing about the thickness of the data.
    radius = DIMENSION_RADIUS * np.sqrt(np.median(patches.variances[:, 0])) if scatter.is_sampled else 0.0
    blurred = np.median(KDTree(rows).query_ball_point(rows[:100], radius, return_length=True))
    size = max(min(blurred, WIDEST_SHARE * len(rows)), min(DIMENSION_PATCHES, len(rows) // 2))
    return round(count_wide_directions(rows, size)[0])


def _in_fewer_columns(patches: Patches, n_hidden: int) -> Patches:
    """Keep the leading columns, which are the smoothest, if the manifold is nowhere edge-on to them."""
    # Whitney: 2k + 1 generic columns embed a manifold of dimension k.
    n_columns = 2 * n_hidden + 2
    roundness = patches.variances[:, n_hidden - 1] / patches.variances[:, 0]
    while n_columns < patches.positions.shape[1]:
        variances, axes = principal_axes(replace(patches, axes=patches.axes[..., :n_columns]).covariances)
        seen = variances[:, n_hidden - 1] > EDGE_ON * roundness * variances[:, 0]
        if seen.mean() >= 0.995:
            positions = patches.positions[:, :n_columns].copy()
            return replace(patches, positions=positions, variances=variances, axes=axes)[seen]
        n_columns *= 2
    return patches
