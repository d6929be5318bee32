"""Telling when a batch of rows is plainly not from the target domain."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.cells import distinct_rows
from skmanifoldot._typing import Floats

# Rows kept of the target, and looked at in a batch: the check must cost less than a prediction.
_LANDMARKS, _PROBES = 256, 32
# A row is a stranger when it is this many times as far from the landmarks as they are from each other.
_STRANGE = 2.0
# A batch is the source's when its means and deviations are this many times closer to the source's.
_CLOSER = 4.0


@dataclass(frozen=True)
class Domains:
    """A sketch of the source and the target. A part of the target, such as one class, passes as target."""

    units: Floats
    landmarks: Floats
    reach: float
    source_summary: Floats
    target_summary: Floats

    @classmethod
    def of(cls, source: Floats, target: Floats) -> "Domains":
        """Sketch the two samples, in units of the target's columns."""
        units = target.std(axis=0)
        units[np.ptp(target, axis=0) == 0] = units.max() or 1.0
        landmarks = _spread_out(distinct_rows(target, np.ones(len(target)))[0], _LANDMARKS) / units
        gaps = cdist(landmarks, landmarks)
        np.fill_diagonal(gaps, np.inf)
        reach = float(np.quantile(gaps.min(axis=1), 0.95, method="higher"))
        return cls(units, landmarks, reach, _summary(source) / units, _summary(target) / units)

    def is_foreign(self, batch: Floats) -> bool:
        """Say whether the batch lies away from the target, or is the image of the source."""
        distances = cdist(_spread_out(batch, _PROBES) / self.units, self.landmarks).min(axis=1)
        # A few rows may all come from the tail.
        if np.median(distances) > _STRANGE * self.reach * (1 + 4 / len(distances)):
            return True
        summary = _summary(batch) / self.units
        noise = np.sqrt(len(self.units)) * max(0.1, 1 / np.sqrt(len(batch)))
        to_source = max(float(np.linalg.norm(summary - self.source_summary)), noise)
        return bool(np.linalg.norm(summary - self.target_summary) > _CLOSER * to_source)


def _spread_out(rows: Floats, count: int) -> Floats:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(np.intp)]


def _summary(rows: Floats) -> Floats:
    return np.array([rows.mean(axis=0), rows.std(axis=0)])
