"""The shift, orthogonal map and scale that lay one sample on another, with or without anchors."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orthogonal_procrustes, polar

from skmanifoldot._geometry.bulk import without_wild_rows
from skmanifoldot._typing import Floats
from skmanifoldot.transport._alignment.rotation import ANCHOR_MARGIN, find_rotation
from skmanifoldot.transport._measure import Measure

# The search covers this many principal axes. Its time grows like their number to the eighth power.
_MOST_DIMENSIONS = 12
# With more than this share of the variance on further axes, the answer is open.
_MINOR_SHARE = 0.01
# An axis with less than this share of the variance is the rounding of a redundant column.
_REDUNDANT = 1e-12
# The error of an anchor, as a share of the radius: assumed where too few check each other, and the least.
_ASSUMED_ERROR, _LEAST_ERROR = 0.05, 1e-6
# Anchors show their own error once they have this many more numbers than the map.
_SPARE_NUMBERS = 3


@dataclass(frozen=True)
class RigidMap:
    """The map `target_centre + scale * (x - source_centre) @ rotation`."""

    source_centre: Floats
    target_centre: Floats
    rotation: Floats
    scale: float
    ambiguous: bool


@dataclass(frozen=True)
class Shape:
    """A sample without its wild rows: centred, of radius 1 and on its principal axes."""

    points: Floats
    mass: Floats
    n_rows: float  # How many independent rows it is worth.
    centre: Floats
    radius: float
    axes: Floats
    rank: int

    @classmethod
    def of(cls, rows: Floats, weights: Floats) -> "Shape":
        """Standardise a weighted sample. Whole weights count as repeated rows."""
        measure = Measure.of(rows, weights)
        mass = without_wild_rows(measure.points, measure.mass)
        points, mass = measure.points[mass > 0], mass[mass > 0] / mass.sum()
        n_rows = weights.sum() if (weights % 1 == 0).all() else 1 / (mass @ mass)
        centre = points[0] + mass @ (points - points[0])
        points -= centre
        variances, axes = np.linalg.eigh((points.T * mass) @ points)
        radius, axes = float(np.sqrt(variances.sum())) or 1.0, axes[:, ::-1]
        rank = int((variances > _REDUNDANT * variances.sum()).sum())
        return cls(points @ (axes / radius), mass, n_rows, centre, radius, axes, rank)

    def standardise(self, rows: Floats) -> Floats:
        """Return other rows in the coordinates of `points`."""
        return (rows - self.centre) @ self.axes / self.radius


def fit_rigid_map(source: Shape, target: Shape, points: Floats, images: Floats, scale: bool) -> RigidMap:
    """Return the map that fits the shapes and takes the anchor `points` to their `images`.

    Shapes and anchors each count by their precision, so exact anchors decide, and rough ones only choose.
    """
    points, images = source.standardise(points), target.standardise(images)
    n_anchors, n_columns = points.shape
    # The variance of the means, and about that of the radii, through sampling.
    sampling = (1 / source.n_rows + 1 / target.n_rows) / max(target.rank, 1)
    if not n_anchors:
        rotation, ambiguous = _rotation(source, target, points, images)
        stretch, miss = 1.0, np.zeros(n_columns)
    else:
        middle, image_middle = points.mean(axis=0), images.mean(axis=0)
        points, images = points - middle, images - image_middle
        error = _anchor_error(points, images)
        # Only the anchors' mean is measured from the samples' centres, and shares their noise.
        mean_error = np.sqrt(sampling + error**2 / n_anchors)
        rotation, ambiguous = _rotation(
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
        # A miss beyond all noise shows that the samples cover different ground.
        miss *= 1 - error**2 / n_anchors / max(mean_error**2, miss @ miss / n_columns)
    target_centre = target.centre + target.radius * target.axes @ miss
    return RigidMap(
        source.centre, target_centre, source.axes @ rotation @ target.axes.T, float(factor), ambiguous
    )


def _anchor_error(points: Floats, images: Floats) -> float:
    """Return the error in each coordinate of centred anchors, from how well they agree with each other."""
    n_anchors, n_columns = points.shape
    spanned = min(n_anchors - 1, n_columns)
    spare = (n_anchors - 1 - spanned) * n_columns + spanned * (spanned + 1) // 2 - 1
    rotation, overlap = orthogonal_procrustes(points, images)
    stretch = overlap / (np.vdot(points, points) or 1.0)
    error = np.linalg.norm(stretch * points @ rotation - images) / np.sqrt(max(spare, 1))
    return max(float(error), _LEAST_ERROR if spare >= _SPARE_NUMBERS else _ASSUMED_ERROR)


def _rotation(source: Shape, target: Shape, points: Floats, images: Floats) -> tuple[Floats, bool]:
    """Return the orthogonal map between the principal axes, and whether it is ambiguous."""
    rank = max(source.rank, target.rank, 1)
    searched = min(rank, _MOST_DIMENSIONS)
    pull = points.T @ images
    rotation = np.zeros(pull.shape)
    if rank < len(rotation):
        # The samples say nothing about the directions that they lack, so those move as little as they can.
        rotation[rank:, rank:] = polar(source.axes[:, rank:].T @ target.axes[:, rank:])[0]
    if searched < rank and np.linalg.svdvals(pull[:rank, :rank]).min() > ANCHOR_MARGIN:
        rotation[:rank, :rank] = polar(pull[:rank, :rank])[0]
        return rotation, False

    # However many the anchors, a few rows have the same sums of squares.
    anchors = np.hsplit(np.linalg.qr(np.c_[points[:, :searched], images[:, :searched]], mode="r"), 2)
    X, Y = source.points[:, :searched], target.points[:, :searched]
    rotation[:searched, :searched], ambiguous = find_rotation(
        (X, source.mass, source.n_rows), (Y, target.mass, target.n_rows), *anchors
    )
    # Minor axes are only paired in order, with their longer tails the same way.
    minor = np.arange(searched, rank)
    tails = (source.mass @ source.points[:, minor] ** 3) * (target.mass @ target.points[:, minor] ** 3)
    rotation[minor, minor] = np.where(tails < 0, -1, 1)
    return rotation, ambiguous or bool(
        source.mass @ (source.points[:, minor] ** 2).sum(axis=1) > _MINOR_SHARE
    )
