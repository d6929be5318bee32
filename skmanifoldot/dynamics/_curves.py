"""The map between histories of a state with one degree of freedom.

As in section 3 of Moosmüller, Dietrich and Kevrekidis (2019), each sensor's histories lie on a curve, and
their arclength ranks them along it. Equal ranks are the same state, in one of two directions. In the right
one, both sensors see the same motion of the rank.
"""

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


def matching_ranks(source: Floats, target: Floats) -> tuple[Floats, Floats, Floats] | None:
    """Return the source's ranks in each direction that fits, their errors, and the target's ranks."""
    n_levels = count_levels(min(len(source), len(target)))
    if n_levels < FEWEST_LEVELS or not (
        (ours := _curve(source, n_levels)) and (theirs := _curve(target, n_levels))
    ):
        return None
    (ranks, motion), (target_ranks, target_motion) = ours, theirs
    # Medians, as histories near an end move out of the sample.
    errors = np.median(np.abs([motion - target_motion, motion[::-1] + target_motion]), axis=1)
    fits = errors < SAME_MOTION * (size := np.median(np.abs(target_motion)))
    return (np.array([ranks, 1 - ranks])[fits], errors[fits] / size, target_ranks) if fits.any() else None


def _curve(histories: Floats, n_levels: int) -> tuple[Floats, Floats] | None:
    """If histories form an open curve, return their ranks, and how far each level moves in a third of one."""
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
    return ranks, (cdist(newer, older).argmin(axis=1) - np.arange(n_levels)) / n_levels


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
