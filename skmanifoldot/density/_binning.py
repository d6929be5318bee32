"""A sample as a row of cells, one for each distinct value, which treats rounded and exact readings alike."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import correlate1d

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.density import _thresholds as thresholds


@dataclass(frozen=True)
class Cells:
    """The inner values of one connected part of the support, with their rows and the length that each owns.

    The outermost two values are its `ends`. They have no cells, as their part of the support is unknown.
    """

    values: Floats
    counts: Floats
    widths: Floats
    ends: tuple[float, float]

    def bin_edges(self, start: int, stop: int, size: float) -> Integers:
        """Return edges that group the cells from `start` to `stop` into bins of about `size` rows."""
        filled = np.cumsum(self.counts[start:stop])
        n_bins = max(1, round(filled[-1] / size))
        bins = np.floor((filled - self.counts[start:stop] / 2) * n_bins / filled[-1])
        return start + np.r_[0, 1 + np.flatnonzero(np.diff(bins)), stop - start]

    def totals(self, edges: Integers) -> tuple[Floats, Floats]:
        """Return the count and the width of each bin."""
        span, firsts = slice(edges[0], edges[-1]), edges[:-1] - edges[0]
        return np.add.reduceat(self.counts[span], firsts), np.add.reduceat(self.widths[span], firsts)


def connected_parts(sample: Floats, fewest: int) -> list[Cells]:
    """Split a sample at its gaps, drop its atoms, and return the parts with at least `fewest` cells."""
    values, counts = np.unique(sample, return_counts=True)
    if len(values) < fewest:
        return []
    starts = np.r_[0, 1 + _gaps(np.diff(values))]
    parts = [
        _cells(values[start:stop], counts[start:stop])
        for start, stop in zip(starts, np.r_[starts[1:], len(values)], strict=True)
        if stop - start >= fewest
    ]
    return [part for part in parts if len(part.values) >= fewest]


def _gaps(spacings: Floats) -> Integers:
    reach = thresholds.GAP_NEIGHBOURS
    before = np.r_[np.full(reach, 1 / reach), np.zeros(reach + 1)]
    left, right = correlate1d(spacings, before), correlate1d(spacings, before[::-1])
    # A few outliers beyond an end must not hide it, so there only the inner side counts.
    left[:reach] = right[-reach:] = 0
    return np.flatnonzero(spacings > thresholds.GAP_RATIO * np.maximum(left, right))


def inner_atoms(counts: Integers) -> Mask:
    """Mark the inner values with twice the rows of either neighbour, and more than chance could add."""
    neighbour = np.maximum(counts[:-2], counts[2:])
    return counts[1:-1] > 2 * neighbour + 2 * np.sqrt(neighbour)


def _cells(values: Floats, counts: Integers) -> Cells:
    kept = ~inner_atoms(counts)
    spacings = np.diff(values)
    before, after, rows = spacings[:-1][kept], spacings[1:][kept], counts[1:-1][kept].astype(np.float64)
    evenly_spaced = np.minimum(before, after) > thresholds.EVEN_RATIO * np.maximum(before, after)
    if (rows - 1) @ (evenly_spaced - thresholds.EVEN_FRACTION) < 0:
        # These ties are copies of rows, as after resampling, and say nothing new about the density.
        rows = np.ones(len(rows))
    return Cells(values[1:-1][kept], rows, (before + after) / 2, (values[0], values[-1]))
