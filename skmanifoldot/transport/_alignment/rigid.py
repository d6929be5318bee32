"""The shift, orthogonal map and scale that lay one sample on another, with or without anchors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft
from scipy.linalg import orthogonal_procrustes, polar

from skmanifoldot._geometry.moments import (
    about_mean,
    covariance,
    effective_size,
    principal_axes,
    skewness_signs,
)
from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._typing import Floats
from skmanifoldot.transport._alignment.rotation import ANCHOR_MARGIN, find_rotation
from skmanifoldot.transport._plan import Measure

# The search covers this many principal axes. Its time grows like their number to the eighth power.
_MOST_DIMENSIONS = 12
# With more than this fraction of the variance on further axes, the map is ambiguous.
_MINOR_FRACTION = 0.01
# An axis with less than this fraction of the variance is the rounding of a redundant column.
_REDUNDANT = 1e-12
# The error of an anchor, as a fraction of the radius, is at least the first of these if the anchors are too
# few to estimate it, and at least the second otherwise.
_ASSUMED_ERROR, _LEAST_ERROR = 0.05, 1e-6
# The anchors' residuals estimate their error once they have this many degrees of freedom.
_LEAST_DOF = 3
# A map can follow one short trial so closely that its residuals keep only this part of a degree of freedom.
_LEAST_EFFECTIVE_DOF = 0.1
# A misfit of this many times the expected one shows that the rows are not independent draws from one
# distribution.
_OVERDISPERSED = 2.0
# Along a trajectory, the low moments, which decide the map, are up to this much noisier than the average one.
_SLOW_MOMENTS = 10.0
# The autocorrelation is read from this many principal axes, and from about this many rows.
_AUTOCORRELATION_AXES, _AUTOCORRELATION_ROWS = 3, 2**15


@dataclass(frozen=True)
class RigidMap:
    """The map `target_centre + scale * (x - source_centre) @ rotation`."""

    source_centre: Floats
    target_centre: Floats
    rotation: Floats
    scale: float
    margin: float  # See `find_rotation`.


@dataclass(frozen=True)
class Shape:
    """A sample that is centred, of radius 1 and on its principal axes."""

    points: Floats
    mass: Floats
    n_rows: float  # The effective sample size.
    centre: Floats
    radius: float
    axes: Floats
    rank: int
    correlation_time: float  # In rows, in the order that they came in.

    @classmethod
    def of(cls, rows: Floats, weights: Floats) -> "Shape":
        """Standardise a weighted sample. Whole weights count as repeated rows."""
        measure = Measure.of(rows, weights)
        points, mass, places = measure.points, measure.mass, measure.place[measure.place >= 0]
        # A run of equal rows is one step.
        places = places[np.diff(places, prepend=-1) != 0]
        n_rows = effective_size(weights)
        centre, points = about_mean(points, mass)
        variances, axes = principal_axes(covariance(points, mass))
        radius, axes = float(np.sqrt(variances.sum())) or 1.0, axes.T
        rank = int((variances > _REDUNDANT * variances.sum()).sum())
        points = points @ (axes / radius)
        time = _correlation_time(points[places, : np.clip(rank, 1, _AUTOCORRELATION_AXES)])
        return cls(points, mass, n_rows, centre, radius, axes, rank, time)

    def standardise(self, rows: Floats) -> Floats:
        """Return other rows in the coordinates of `points`."""
        return (rows - self.centre) @ self.axes / self.radius


def _correlation_time(series: Floats) -> float:
    """Return the longest integrated autocorrelation time of the columns, summed up to the first zero."""
    stride = len(series) // _AUTOCORRELATION_ROWS + 1
    series = series[::stride] - series.mean(axis=0)
    size = fft.next_fast_len(2 * len(series), real=True)
    covariances = fft.irfft(np.abs(fft.rfft(series, size, axis=0)) ** 2, size, axis=0)[: len(series)]
    sums = (covariances * np.cumprod(covariances > 0, axis=0))[1:].sum(axis=0)
    return 1 + 2 * stride * float((sums / np.maximum(covariances[0], np.finfo(float).tiny)).max())


def fit_rigid_map(source: Shape, target: Shape, points: Floats, images: Floats, scale: bool) -> RigidMap:
    """Return the map that fits the shapes and takes the anchor `points` to their `images`.

    Rows count as independent if the shapes agree as well as that implies, in whatever order they come.
    Otherwise their number is divided by their correlation time or, with anchors, by an upper bound on it.
    """
    rigid_map, overdispersion = _fit(source, target, points, images, scale)
    times = [np.inf if len(points) else shape.correlation_time for shape in (source, target)]
    if min(overdispersion, max(times)) <= _OVERDISPERSED:
        return rigid_map
    source, target = (
        replace(shape, n_rows=shape.n_rows / min(time, _SLOW_MOMENTS * overdispersion))
        for shape, time in zip((source, target), times, strict=True)
    )
    return _fit(source, target, points, images, scale)[0]


def _fit(source: Shape, target: Shape, points: Floats, images: Floats, scale: bool) -> tuple[RigidMap, float]:
    """Return the map, and the overdispersion of the shapes under it.

    Shapes and anchors each count by their precision, so exact anchors fix the map, and rough ones only choose
    among the maps that fit the shapes.
    """
    points, images = source.standardise(points), target.standardise(images)
    n_anchors, n_columns = points.shape
    # The variance of the means, and about that of the radii, through sampling.
    sampling = (1 / source.n_rows + 1 / target.n_rows) / max(target.rank, 1)
    if not n_anchors:
        rotation, margin, overdispersion = _rotation(source, target, points, images)
        stretch, miss = 1.0, np.zeros(n_columns)
    else:
        middle, image_middle = points.mean(axis=0), images.mean(axis=0)
        points, images = points - middle, images - image_middle
        error = _anchor_error(points, images)
        # Only the anchors' mean is measured from the samples' centres, and shares their noise.
        mean_error = np.sqrt(sampling + error**2 / n_anchors)
        rotation, margin, overdispersion = _rotation(
            source,
            target,
            np.r_[points / error, [middle / mean_error]],
            np.r_[images / error, [image_middle / mean_error]],
        )
        stretch = (np.vdot(points @ rotation, images) + error**2 / sampling) / (
            np.vdot(points, points) + error**2 / sampling
        )
    factor = stretch * target.radius / source.radius if scale else 1.0
    if n_anchors:
        miss = image_middle - factor * source.radius / target.radius * middle @ rotation
        miss *= sampling / mean_error**2
    target_centre = target.centre + target.radius * target.axes @ miss
    rotation = source.axes @ rotation @ target.axes.T
    return RigidMap(source.centre, target_centre, rotation, float(factor), margin), overdispersion


def _anchor_error(points: Floats, images: Floats) -> float:
    """Return the error that centred anchors would have in each coordinate, if they were independent.

    It comes from how well they agree with each other. Anchors from one trial err alike, and count as few.
    """
    n_anchors, n_columns = points.shape
    rotation, overlap = orthogonal_procrustes(points, images)
    residuals = overlap / (np.vdot(points, points) or 1.0) * points @ rotation - images
    squares, spanned = float(np.vdot(residuals, residuals)), min(n_anchors - 1, n_columns)
    # The shift, the angles that the anchors can show, and the scale.
    n_fitted = n_columns + spanned * (2 * n_columns - spanned - 1) // 2 + 1
    if residuals.size - n_fitted < _LEAST_DOF:
        return max(squares**0.5, _ASSUMED_ERROR)
    # Neighbours in a trial are consecutive rows or, if those are shuffled, the closest ones.
    closest = nearest(points, points, 2)[1][:, 1]
    shared = max(np.vdot(residuals[1:], residuals[:-1]), np.vdot(residuals, residuals[closest]), 0)
    correlation = shared / (squares or 1.0)
    n_effective = n_anchors * (1 - correlation) / (1 + correlation)
    dof = max(n_effective * n_columns - n_fitted, _LEAST_EFFECTIVE_DOF)
    return max(float(np.sqrt(squares / dof)), _LEAST_ERROR)


def _rotation(source: Shape, target: Shape, points: Floats, images: Floats) -> tuple[Floats, float, float]:
    """Return the map between the principal axes, its margin, and the overdispersion."""
    rank = max(source.rank, target.rank, 1)
    searched = min(rank, _MOST_DIMENSIONS)
    cross_products = points.T @ images
    rotation = np.zeros(cross_products.shape)
    if rank < len(rotation):
        # The samples say nothing about the directions that they lack, so those move as little as they can.
        rotation[rank:, rank:] = polar(source.axes[:, rank:].T @ target.axes[:, rank:])[0]
    if searched < rank and np.linalg.svdvals(cross_products[:rank, :rank]).min() > ANCHOR_MARGIN:
        rotation[:rank, :rank] = polar(cross_products[:rank, :rank])[0]
        return rotation, np.inf, 1.0

    # The R of a QR factorisation has the anchors' sums of squares and products, in a few rows.
    anchors = np.hsplit(np.linalg.qr(np.c_[points[:, :searched], images[:, :searched]], mode="r"), 2)
    X, Y = source.points[:, :searched], target.points[:, :searched]
    rotation[:searched, :searched], margin, overdispersion = find_rotation(
        (X, source.mass, source.n_rows), (Y, target.mass, target.n_rows), *anchors
    )
    # Minor axes are only paired in order, with their longer tails the same way.
    minor = np.arange(searched, rank)
    source_signs, target_signs = (
        skewness_signs(shape.points[:, minor], shape.mass) for shape in (source, target)
    )
    rotation[minor, minor] = source_signs * target_signs
    unsearched = source.mass @ (source.points[:, minor] ** 2).sum(axis=1)
    return rotation, 0.0 if unsearched > _MINOR_FRACTION else margin, overdispersion
