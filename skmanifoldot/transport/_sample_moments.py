"""The mean and covariance of a weighted sample, in one pass, and the outliers that would set them."""

from dataclasses import dataclass

import numpy as np

from skmanifoldot._geometry.bulk import subsample
from skmanifoldot._geometry.cells import distinct_rows
from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._ground_metric import squared_norms

# Rows that show a large sample's bulk and its fourth moments, which need only be rough.
_SUBSAMPLE = 4096
# Numbers in a block of rows, which stays in a core's cache. Fewer rows would slow the matrix product.
_BLOCK_ENTRIES, _FEWEST_BLOCK_ROWS = 2**15, 1024
# The radius of the bulk holds this share of the points.
_BULK = 0.9
# Outliers lie beyond that radius times the cube of its ratio to the median radius, kept between these
# bounds: a heavy tail moves the limit out, and no Gaussian sample reaches it.
_OUTLIER_FACTORS = 3.0, 20.0


@dataclass(frozen=True)
class Moments:
    """A sample about its mean. Of a large one, `steps` and `mass` are a subsample."""

    mean: Floats
    steps: Floats
    mass: Floats
    n_rows: float  # How many independent rows it is worth.
    full_covariance: Floats | None = None  # That of all rows, where they are subsampled.

    @classmethod
    def of(cls, rows: Floats, weights: Floats, n_rows: float, drop_outliers: bool = False) -> "Moments":
        """Summarise the rows of positive weight."""
        chosen = _subsample(weights, rows.shape[1])
        points, mass, centre, limit = rows[chosen], weights[chosen], rows[chosen[0]], np.inf
        if drop_outliers:
            centre, limit = _outlier_limit(*distinct_rows(points, mass)[:2])
            kept = squared_norms(points - centre) <= limit**2
            points, mass = points[kept], mass[kept]
        # Measured from a point of the sample, a constant column is exactly zero.
        mass, steps = mass / mass.sum(), points - points[0]
        shift = mass @ steps
        mean, steps = points[0] + shift, steps - shift
        if len(chosen) == np.count_nonzero(weights):
            return cls(mean, steps, mass, n_rows)

        # About the subsample's mean, the sums lose no digits to an offset.
        limit += float(np.linalg.norm(mean - centre))
        total, first, second = 0.0, np.zeros(len(mean)), np.zeros((len(mean),) * 2)
        for block in blocks(len(rows), max(_BLOCK_ENTRIES // len(mean), _FEWEST_BLOCK_ROWS)):
            offsets = rows[block] - mean
            share = weights[block] * (squared_norms(offsets) <= limit**2)
            total, first = total + share.sum(), first + share @ offsets
            second += offsets.T @ offsets if (share == 1).all() else covariance(offsets, share)
        first /= total
        return cls(mean + first, steps - first, mass, n_rows, second / total - np.outer(first, first))

    def covariance(self) -> Floats:
        """Return the covariance of all rows."""
        return covariance(self.steps, self.mass) if self.full_covariance is None else self.full_covariance

    def variances(self) -> Floats:
        """Return its diagonal."""
        return self.mass @ self.steps**2 if self.full_covariance is None else self.full_covariance.diagonal()


def covariance(steps: Floats, mass: Floats) -> Floats:
    """Return the weighted sum of the outer products of the rows."""
    weighted = steps * np.sqrt(mass)[:, None]
    return weighted.T @ weighted


def outlyingness(points: Floats, mass: Floats) -> Floats:
    """Return each point's distance from the centre, over that at which a few would set the covariance."""
    chosen = _subsample(mass, 0)
    centre, limit = _outlier_limit(points[chosen], mass[chosen])
    return np.sqrt(squared_norms(points - centre)) / limit


def _outlier_limit(points: Floats, mass: Floats) -> tuple[Floats, float]:
    """Return the centre of distinct points, and the distance from it beyond which they are outliers."""
    core = np.ones(len(points), dtype=bool)
    for _ in range(3):
        centre = core @ points / core.sum()
        radii = np.sqrt(squared_norms(points - centre))
        median, bulk = np.quantile(radii, [0.5, _BULK], method="higher")
        core = radii <= bulk
    limit = float(bulk * np.clip((bulk / (median or 1.0)) ** 3, *_OUTLIER_FACTORS))
    # Points that carry much of the mass are no outliers, however few.
    return centre, limit if limit and mass @ (radii <= limit) >= _BULK * mass.sum() else np.inf


def _subsample(weights: Floats, fewest: int) -> Integers:
    """Return the rows of positive weight, or a seeded draw of them if they are many."""
    rows = np.flatnonzero(weights)
    return rows[subsample(len(rows), max(_SUBSAMPLE, fewest))]
