"""The map between histories of a state with one degree of freedom.

As in section 3 of Moosmüller, Dietrich and Kevrekidis (2019), each sensor's histories lie on a curve, and
their arclength ranks them along it. Equal ranks are the same state, in one of two directions. In the right
one, both sensors see the same motion of the rank.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from skmanifoldot._geometry.moments import centroids
from skmanifoldot._typing import Floats
from skmanifoldot.manifold.arclength import ArcLength

# A curve is cut into *levels*, stretches of equally many histories: as many as can each hold a few.
MAX_LEVELS, HISTORIES_PER_LEVEL = 256, 4
FEWEST_LEVELS = 8
# Histories lie on a curve if their rank leaves less than this fraction of their variance unexplained.
MAX_OFF_CURVE = 0.1
# Two motions are the same if they differ by less than this fraction of their size.
SAME_MOTION = 0.35


@dataclass(frozen=True)
class Curve:
    """Histories, ranked along the curve that they form."""

    ranks: Floats
    displacements: Floats
    """How far the rank of each level moves in a third of a history."""

    @classmethod
    def of(cls, histories: Floats, n_levels: int) -> Self | None:
        """Rank histories of shape (rows, lags, channels), newest first; None if they form no open curve."""
        flat = histories.reshape(len(histories), -1)
        try:
            arclength = ArcLength(closed=False).fit_transform(flat)[:, 0]
        except ValueError:
            return None
        ranks = (rankdata(arclength) - 0.5) / len(flat)
        means = level_means(ranks, histories, n_levels)
        if np.square(histories - at_ranks(ranks, means)).mean() > MAX_OFF_CURVE * flat.var(axis=0).mean():
            return None
        # On a loop the two ends meet, and the origin of the ranks is arbitrary.
        strides = np.square(means - np.roll(means, 1, axis=0)).sum(axis=(1, 2))
        if strides[0] <= 2 * strides[1:].max():
            return None
        # The newer part of a history is the older part of the history some steps later.
        steps = max(1, histories.shape[1] // 3)
        newer, older = (part.reshape(n_levels, -1) for part in (means[:, :-steps], means[:, steps:]))
        return cls(ranks, (cdist(newer, older).argmin(axis=1) - np.arange(n_levels)) / n_levels)


class Direction(NamedTuple):
    """The source's ranks, and how far their motion is from the target's, as a fraction of its size."""

    ranks: Floats
    error: float


def matching_ranks(source: Floats, target: Floats) -> tuple[list[Direction], Floats] | None:
    """Rank the source's histories in each direction that moves like the target's, and rank the target's."""
    n_levels = count_levels(min(len(source), len(target)))
    if n_levels < FEWEST_LEVELS or not (source_curve := Curve.of(source, n_levels)):
        return None
    if not (target_curve := Curve.of(target, n_levels)):
        return None
    directions = [
        (source_curve.ranks, source_curve.displacements),
        (1 - source_curve.ranks, -source_curve.displacements[::-1]),
    ]
    # Medians, as histories near an end move out of the sample.
    errors = [np.median(np.abs(moved - target_curve.displacements)) for _, moved in directions]
    size = np.median(np.abs(target_curve.displacements))
    fitting = [
        Direction(ranks, error / size)
        for (ranks, _), error in zip(directions, errors, strict=True)
        if error < SAME_MOTION * size
    ]
    return (fitting, target_curve.ranks) if fitting else None


def count_levels(n_histories: int) -> int:
    """How finely that many histories resolve a curve."""
    return min(MAX_LEVELS, n_histories // HISTORIES_PER_LEVEL)


def level_means(ranks: Floats, values: Floats, n_levels: int) -> Floats:
    """Return the means of `values` over equally many consecutive ranks."""
    starts = len(ranks) * np.arange(n_levels) // n_levels
    ordered = values.reshape(len(values), -1)[ranks.argsort(kind="stable")]
    return centroids(ordered, np.ones(len(ranks)), starts).reshape(n_levels, *values.shape[1:])


def at_ranks(ranks: Floats, means: Floats) -> Floats:
    """Return the mean of the level that each rank in (0, 1) falls in."""
    return means[(ranks * len(means)).astype(np.intp)]
