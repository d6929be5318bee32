"""The centre and size of a sample, which a few wild rows do not move."""

import numpy as np

from skmanifoldot._typing import Floats

# The bulk's radius holds this share of the points. A point `_WILD` times as far out is wild.
_BULK, _WILD = 0.9, 20


def centre_of(points: Floats) -> Floats:
    """Return a centre that wild rows do not move."""
    return np.median(points, axis=0)


def bulk_radius(points: Floats) -> tuple[float, Floats]:
    """Return the radius about the centre that holds most points, and each point's own."""
    radii = np.linalg.norm(points - centre_of(points), axis=1)
    return float(np.quantile(radii, _BULK, method="lower") or radii.max()), radii


def wildness(points: Floats) -> Floats:
    """Return each point's distance from the centre, in units of that beyond which it is wild."""
    radius, radii = bulk_radius(points)
    return radii / (_WILD * radius or 1.0)


def without_wild_rows(points: Floats, mass: Floats) -> Floats:
    """Return the masses, with 0 for points so far out that they alone would set the scale."""
    return np.where(wildness(points) <= 1, mass, 0)
