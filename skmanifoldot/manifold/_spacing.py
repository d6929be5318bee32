"""How far apart a sample's rows lie, and how wide that makes the narrowest usable kernel."""

from dataclasses import dataclass

import numpy as np

from skmanifoldot._typing import Floats

# A kernel is widened until it covers about this many rows. A curve needs more, as one gap would cut it.
_NEIGHBOURS, _NEIGHBOURS_ON_CURVE = 10, 20
# Its bandwidth is then this share of the squared distance to the last of them.
_SHARE = 0.5
# Below this dimension, neighbours lie along a curve.
CURVE_DIMENSION = 1.4
# The ranks of the two neighbours whose distances give a dimension.
_NEAR, _FAR = 5, 20
RANKS_NEEDED = max(_FAR, _NEIGHBOURS_ON_CURVE)


@dataclass(frozen=True)
class Spacing:
    dimension: float  # Among nearest neighbours.
    n_neighbours: int
    epsilon: float  # The narrowest bandwidth that suits a typical row: rung 0 of the ladder.

    @classmethod
    def from_distances(cls, squared: Floats, n_rows: int) -> "Spacing":
        """Read it from some rows' squared distances to their nearest others, ascending."""
        dimension = growth_dimension(squared)
        wanted = _NEIGHBOURS_ON_CURVE if dimension < CURVE_DIMENSION else _NEIGHBOURS
        n_neighbours = min(wanted, n_rows // 10 + 2, squared.shape[1])
        return cls(
            dimension, n_neighbours, float(np.median(bandwidth_to_cover(squared[:, n_neighbours - 1])))
        )

    @property
    def is_curve(self) -> bool:
        return self.dimension < CURVE_DIMENSION


def bandwidth_to_cover(squared_distance: Floats) -> Floats:
    return _SHARE * squared_distance


def growth_dimension(squared: Floats) -> float:
    """Return the power of the distance with which the number of neighbours grows."""
    far = min(_FAR, max(4, squared.shape[1] // 4), squared.shape[1])
    near = max(1, far * _NEAR // _FAR)
    growth = np.median(np.log(squared[:, far - 1] / squared[:, near - 1]))
    return float(2 * np.log(far / near) / growth) if growth > 0 else np.inf
