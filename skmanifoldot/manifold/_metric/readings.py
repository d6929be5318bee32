"""Rows on a common scale, with the wild ones set aside."""

from dataclasses import dataclass

import numpy as np

from skmanifoldot._geometry.bulk import subsample
from skmanifoldot._typing import Floats

# A row is wild this many times farther from the middle than the 95th percentile.
WILD_DISTANCE = 10.0
# Quantiles of the columns are read from about this many rows.
QUANTILE_ROWS = 20_000


@dataclass(frozen=True)
class Readings:
    """Rows as given, and as ``(rows - middle) / width``."""

    rows: Floats
    scaled: Floats
    weights: Floats  # 0 for a row that is wildly far from the bulk.
    middle: Floats
    width: Floats

    @classmethod
    def of(cls, rows: Floats, weights: Floats) -> "Readings":
        """Scale each column by its quantiles, which a few wild rows do not move."""
        counted = np.flatnonzero(weights)
        sample = rows[counted[subsample(len(counted), QUANTILE_ROWS)]]
        low, middle, high = np.quantile(sample, [0.02, 0.5, 0.98], axis=0, method="nearest")
        width = np.where(high > low, high - low, np.ptp(sample, axis=0))
        width[width == 0] = 1.0
        scaled = (rows - middle) / width

        squares = np.einsum("nd,nd->n", scaled, scaled)
        usual = max(np.quantile(squares[counted], 0.95, method="lower"), 1.0)
        return cls(rows, scaled, np.where(squares <= WILD_DISTANCE**2 * usual, weights, 0.0), middle, width)
