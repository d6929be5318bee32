"""Robust estimates of a sample's centre and scale, its outliers, and reproducible subsamples."""

import numpy as np

from skmanifoldot._geometry.moments import squared_norms
from skmanifoldot._typing import Floats, Integers, Mask

# The radius of the bulk holds this fraction of the points.
_BULK = 0.9
# An outlier is this many such radii out. A few points at the first distance would dominate a covariance,
# and no Gaussian sample reaches it. A heavy tail moves the limit out, as far as the second.
NEAR_MARGIN, FAR_MARGIN = 3.0, 20.0
# Subsample sizes: for the bulk of a large sample, and for a rough median that costs next to nothing.
_BULK_POINTS, _FEW_POINTS = 4096, 15


def centre_of(points: Floats) -> Floats:
    """Return the median of each column."""
    return np.median(points, axis=0)


def rough_extent(points: Floats) -> tuple[Floats, float]:
    """Return the median of a few of the points, and a distance from it that holds most of those."""
    few = points[subsample(len(points), _FEW_POINTS)].astype(float)
    centre = np.sort(few, axis=0)[len(few) // 2]
    squares = np.sort(squared_norms(few - centre))
    return centre, float(np.sqrt(squares[3 * (len(few) - 1) // 4] or squares[-1]))


def outlyingness(points: Floats, mass: Floats | None = None) -> Floats:
    """Return a number for each point, above 1 for an outlier that would distort the sample's covariance."""
    return _beyond_bulk(points, points, mass, NEAR_MARGIN)


def is_far_out(points: Floats, sample: Floats | None = None) -> Mask:
    """Mark the points so far out that they alone would set the scale of `sample`, by default their own."""
    return _beyond_bulk(points, points if sample is None else sample, None, FAR_MARGIN) > 1


def _beyond_bulk(points: Floats, sample: Floats, mass: Floats | None, margin: float) -> Floats:
    """Measure the points in radii of a ball about the sample. One that excludes much `mass` is infinite."""
    chosen = thin(np.arange(len(sample)) if mass is None else np.flatnonzero(mass), _BULK_POINTS)
    few, core = sample[chosen], np.ones(len(chosen), dtype=bool)
    # A trimmed mean, as the median of many columns is slow.
    for _ in range(3):
        centre = core @ few / core.sum()
        radii = np.sqrt(squared_norms(few - centre))
        median, radius = np.quantile(radii, [0.5, _BULK], method="lower")
        core = radii <= radius
    limit = float(radius * np.clip((radius / (median or 1.0)) ** 3, margin, FAR_MARGIN))
    is_enough = mass is None or np.average(radii <= limit, weights=mass[chosen]) >= _BULK
    return np.sqrt(squared_norms((points - centre) / (limit if limit and is_enough else np.inf)))


def without_outliers(points: Floats, mass: Floats) -> Floats:
    """Return the masses, with 0 for the points that are far out."""
    return np.where(is_far_out(points), 0, mass)


def subsample(n_rows: int, size: int) -> Integers:
    """Return up to `size` row numbers, ascending. A seeded draw, unlike a stride, cannot alias a period."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False, shuffle=False))


def thin(rows: Integers, size: int) -> Integers:
    """Return a `subsample` of some row numbers."""
    return rows[subsample(len(rows), size)]


def evenly_spaced(n_rows: int, size: int) -> Integers:
    """Return up to `size` row numbers from the first to the last. In spatial order, they miss no region."""
    return np.linspace(0, n_rows - 1, min(n_rows, size)).round().astype(np.intp)


def systematic_sample(mass: Floats, size: int) -> Integers:
    """Return the row at the middle of each of `size` equal parts of a mass that sums to 1."""
    return np.searchsorted(np.cumsum(mass)[:-1], (np.arange(size) + 0.5) / size)


def stratified_sample(rows: Integers, size: int, rng: np.random.Generator) -> Integers:
    """Draw one from each of `size` equal stretches of some row numbers."""
    return rows[((np.arange(size) + rng.random(size)) * (len(rows) / size)).astype(np.intp)]
