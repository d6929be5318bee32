"""The centre and size of a sample, which a few outliers do not move, and a fair part of it."""

import numpy as np

from skmanifoldot._typing import Floats, Integers

# The bulk's radius holds this share of the points. A point `_OUTLIER_RADII` times as far out is an outlier.
_BULK, _OUTLIER_RADII = 0.9, 20


def centre_of(points: Floats) -> Floats:
    """Return a centre that outliers do not move."""
    return np.median(points, axis=0)


def bulk_radius(points: Floats) -> tuple[float, Floats]:
    """Return the radius about the centre that holds most points, and each point's own."""
    radii = np.linalg.norm(points - centre_of(points), axis=1)
    return float(np.quantile(radii, _BULK, method="lower") or radii.max()), radii


def outlyingness(points: Floats) -> Floats:
    """Return each point's distance from the centre, in units of that beyond which it is an outlier."""
    radius, radii = bulk_radius(points)
    return radii / (_OUTLIER_RADII * radius or 1.0)


def without_outliers(points: Floats, mass: Floats) -> Floats:
    """Return the masses, with 0 for points so far out that they alone would set the scale."""
    return np.where(outlyingness(points) <= 1, mass, 0)


def subsample(n_rows: int, size: int) -> Integers:
    """Return up to `size` row numbers, ascending: always the same ones, but in step with no row order."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False, shuffle=False))
