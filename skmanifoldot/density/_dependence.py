"""The test of a window's model when the rows are a slowly varying series.

Each turn of a smooth series leaves a pole in the density of its own readings, and each pause a peak. Only a
feature that recurs belongs to the distribution. So the variance of the evidence is estimated between blocks
of time, and the test statistic is divided by the resulting design effect.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.density import _thresholds as thresholds
from skmanifoldot.density._binning import Cells
from skmanifoldot.density._local_models import WindowFit

# Enough places, spread over a sample, to tell whether it is a series.
_INSPECTED_PLACES = 3000


@dataclass(frozen=True)
class TimeBlocks:
    """The ascending `values` of a series, and the block of time that each was read in."""

    values: Floats
    blocks: Integers

    def p_value(self, cells: Cells, window: Integers, fit: WindowFit) -> float:
        """Return the p-value of a fit to the bins with edges `window`, with blocks as independent units."""
        values = cells.values[window[0] : window[-1]]
        rows = slice(
            np.searchsorted(self.values, values[0]), np.searchsorted(self.values, values[-1], "right")
        )
        cell = np.searchsorted(values, self.values[rows])
        # Atoms have no cell, and copies of a row count once.
        has_cell = values[cell] == self.values[rows]
        cell, blocks = cell[has_cell], self.blocks[rows][has_cell]
        weights = cells.counts[window[0] + cell] / np.bincount(cell)[cell]
        scores = np.repeat(fit.scores, np.diff(window))[cell]
        scores -= np.average(scores, weights=weights)

        sizes = np.bincount(blocks, weights)
        freedom = sizes.sum() ** 2 / (sizes @ sizes) - 1
        if freedom < 1:
            return 1.0
        between = np.sum(np.bincount(blocks, weights * scores) ** 2) * (freedom + 1) / freedom
        design_effect = max(between / (weights @ scores**2), np.finfo(float).eps)
        return float(special.fdtrc(fit.n_terms, freedom, fit.deviance_saved / design_effect / fit.n_terms))


def time_blocks(sample: Floats) -> TimeBlocks | None:
    """Cut a slowly varying series into blocks of time. Return `None` for any other sample."""
    if len(sample) < 2 * thresholds.SLOW_LAG:
        return None
    places = np.arange(len(sample) - thresholds.SLOW_LAG)
    if len(places) > _INSPECTED_PLACES:
        # Even spacing could lock on to a period of the series.
        places = np.random.default_rng(0).choice(places, _INSPECTED_PLACES)
    readings = sample[places + np.c_[[0, 1, thresholds.SLOW_LAG]]]
    ranks = np.unique(readings, return_inverse=True)[1].reshape(readings.shape)
    near, far = np.mean((ranks[1:] - ranks[0]) ** 2, axis=1)
    if far <= thresholds.SLOW_RATIO * near:
        return None
    steps = np.diff(sample)
    if np.count_nonzero(np.diff(steps[steps != 0] > 0)) <= thresholds.GRID_TURNS:
        return None
    order = np.argsort(sample)
    return TimeBlocks(sample[order], order * thresholds.TIME_BLOCKS // len(sample))
