"""How far apart a sample's rows lie, and how wide that makes the narrowest usable kernel."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import iqr

from skmanifoldot._typing import Floats

# A kernel is widened until it covers about this many rows. A curve needs more, as one gap would cut it.
_NEIGHBOURS, _NEIGHBOURS_ON_CURVE = 10, 20
# Its bandwidth is then this share of the squared distance to the last of them.
_SHARE = 0.5
# Below this dimension, neighbours lie along a curve.
CURVE_DIMENSION = 1.4
# Distances are compared between the neighbour of this rank and the one of a quarter of it.
RANK = 20
# Edges and curvature make even independent rows look up to this clumped. Larger clumps show as dust.
_LEAST_CLUMP, _LARGEST_CLUMP = 2.3, 8
# Near-duplicates lie within the radius that holds this many rows by chance, reckoned in at most this
# dimension, as the curvature of a small sample makes it look higher.
_BY_CHANCE, _TWIN_DIMENSION = 0.3, 1.6


@dataclass(frozen=True)
class Spacing:
    dimension: float  # Among nearest neighbours.
    clump: int  # Rows that sample one place between them, such as near-duplicates or a burst.
    n_neighbours: int
    epsilon: float  # The narrowest bandwidth that suits a typical row: rung 0 of the ladder.

    @classmethod
    def from_distances(cls, squared: Floats, n_rows: int) -> "Spacing":
        """Read it from some rows' squared distances to their nearest others, ascending."""
        clump = 1
        while n_rows >= 20 * RANK * clump and (larger := _clump(squared[:, clump - 1 :: clump])) > 1:
            clump *= larger
        squared = squared[:, clump - 1 :: clump]
        dimension = growth_dimension(squared[:, : n_rows // 4 + 4])
        wanted = _NEIGHBOURS_ON_CURVE if dimension < CURVE_DIMENSION else _NEIGHBOURS
        rank = min(wanted, n_rows // clump // 10 + 2, squared.shape[1])
        return cls(dimension, clump, clump * rank, float(np.median(bandwidth_to_cover(squared[:, rank - 1]))))

    @property
    def is_curve(self) -> bool:
        return self.dimension < CURVE_DIMENSION


def bandwidth_to_cover(squared_distance: Floats) -> Floats:
    return _SHARE * squared_distance


def growth_dimension(squared: Floats) -> float:
    """Return the power of the distance with which the number of neighbours grows."""
    far = min(RANK, squared.shape[1])
    near = max(1, far // 4)
    growth = np.median(np.log(squared[:, far - 1] / squared[:, near - 1]))
    return float(2 * np.log(far / near) / growth) if growth > 0 else np.inf


def _clump(squared: Floats) -> int:
    """Return the size of groups of near-duplicates, or how much more distances vary than by chance."""
    near, far = RANK // 2, 2 * RANK
    if squared.shape[1] < far:
        return 1
    ratio = (_BY_CHANCE / far) ** (2 / np.clip(growth_dimension(squared), 1, _TWIN_DIMENSION))
    if twins := int(np.median((squared < ratio * squared[:, far - 1, None]).sum(axis=1))):
        return twins + 1
    if growth_dimension(squared[:, 7::8]) < CURVE_DIMENSION:
        # Along a noisy curve the distances vary with its thickness, which is no clumping.
        return 1
    growth = np.log(squared[:, far - 1] / squared[:, near - 1])
    # For independent rows in any dimension, the logarithm of the volume ratio has this mean and variance.
    mean, variance = np.log(far / near), 1 / near - 1 / far
    ratio = (mean * iqr(growth, scale="normal") / max(np.median(growth), 1e-300)) ** 2 / variance
    return round(min(ratio, _LARGEST_CLUMP)) if ratio > _LEAST_CLUMP else 1
