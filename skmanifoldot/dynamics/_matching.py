"""Drawing windows, and pairing those of a translation with those of the target."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array

from skmanifoldot._geometry.distances import rough_squared_distances
from skmanifoldot._geometry.robust import subsample, systematic_sample, thin
from skmanifoldot._typing import Floats, Integers, Singles
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import SAMPLED_ROWS

# Windows within this fraction of the variance count toward each other's density. That is coarse enough to
# weigh regimes, and to leave the detail of each alone.
REGIME_WIDTH = 0.3


class Pairs(NamedTuple):
    """Positions of paired windows in their two samples."""

    source: Integers
    target: Integers
    cost: float
    """The mean squared difference from a window to the nearest on the other side."""

    def sums(self, values: Floats, n_sources: int, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """Return for each source the weighted sum of its partners' `values`, and the sum of the weights."""
        weights = np.ones(len(self.source)) if weights is None else weights
        matrix = coo_array((weights, (self.source, self.target)), (n_sources, len(values)))
        totals = (matrix @ values.reshape(len(values), -1)).reshape(n_sources, *values.shape[1:])
        return totals, np.bincount(self.source, weights, n_sources).astype(float)


def evenly_drawn(recording: Recording, ends: Integers, lags: Integers) -> Integers:
    """Draw windows by the inverse of their density, so that each regime counts alike, long or short."""
    ends = thin(ends, SAMPLED_ROWS)
    windows = recording.windows(ends, lags)
    distances = squared_differences(windows, windows[subsample(len(ends), 1 + len(ends) // 8)])
    closeness = np.exp(-distances / (REGIME_WIDTH * windows.var() + 1e-12))
    weights = 1 / (closeness.sum(axis=1, dtype=float) + 0.5)
    return ends[systematic_sample(weights / weights.sum(), len(ends))]


def squared_differences(first: Floats, second: Floats) -> Singles:
    """Return the mean squared difference between all pairs of scaled windows."""
    root = np.sqrt(first[0].size)
    return rough_squared_distances(*(windows.reshape(len(windows), -1) / root for windows in (first, second)))


def pair_by_transport(translation: Floats, target: Floats) -> Pairs:
    """Carry every other window, of either side, onto the other side by exact optimal transport.

    Transport can move mass a long way. With twice as many places as windows, a state may be up to twice as
    common in one recording as in the other.
    """
    costs = squared_differences(translation, target)
    rows, columns = linear_sum_assignment(costs[::2])
    other_columns, other_rows = linear_sum_assignment(costs[:, ::2].T)
    cost = float(costs.min(axis=0).mean() + costs.min(axis=1).mean()) / 2
    return Pairs(np.append(2 * rows, other_rows), np.append(columns, 2 * other_columns), cost)


def pair_with_nearest(translation: Floats, target: Floats) -> Pairs:
    """Pair each window, on either side, with the nearest on the other.

    These pairs ask only that both sides show the same windows, however often.
    """
    columns, forth = nearest_windows(translation, target)
    rows, back = nearest_windows(target, translation)
    cost = float(forth.mean() + back.mean()) / 2
    return Pairs(np.r_[np.arange(len(translation)), rows], np.r_[columns, np.arange(len(target))], cost)


def nearest_windows(windows: Floats, others: Floats) -> tuple[Integers, Singles]:
    """Return for each window the position of the nearest of `others`, and their mean squared difference."""
    costs = squared_differences(windows, others)
    nearest = costs.argmin(axis=1)
    return nearest, costs[np.arange(len(costs)), nearest]


def rise(source: Floats, translations: Floats) -> Floats:
    """Return how much scaled translations rise with the scaled source, from about -1 to 1.

    Equally many channels are compared one to one, and others by their means.
    """
    if source.shape[-1] != translations.shape[-1]:
        source = source.mean(axis=-1, keepdims=True)
    return ((source - source.mean(axis=0)) * translations).mean(axis=(-2, -1))
