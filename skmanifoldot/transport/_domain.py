"""Telling when a batch of rows is plainly not from the target domain."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.cells import distinct_rows
from skmanifoldot._typing import Floats

# Rows kept of the target, and looked at in a batch: the check must cost less than a prediction.
_LANDMARKS, _PROBES = 256, 32
# A row is foreign when it is this many times as far from the landmarks as they are from each other.
_FOREIGN = 2.0
# A batch is the source's when its means and deviations are this many times closer to the source's.
_CLOSER = 4.0
# A centre or a bound this close to a round value, in deviations, was put there by a scaler.
_SCALED = 1e-5


@dataclass(frozen=True)
class Domains:
    """A sketch of the source and the target. A part of the target, such as one class, passes as target."""

    units: Floats
    landmarks: Floats
    reach: float
    source_summary: Floats
    target_summary: Floats
    is_source_scaled: bool  # The source shows the mark of a scaler, and the target does not.

    @classmethod
    def of(cls, source: Floats, target: Floats) -> "Domains":
        """Sketch the two samples, in units of the target's columns."""
        units = target.std(axis=0)
        units[np.ptp(target, axis=0) == 0] = units.max() or 1.0
        landmarks = _spread_out(distinct_rows(target, np.ones(len(target)))[0], _LANDMARKS) / units
        gaps = cdist(landmarks, landmarks)
        np.fill_diagonal(gaps, np.inf)
        reach = float(np.quantile(gaps.min(axis=1), 0.95, method="higher"))
        summaries = _summary(source) / units, _summary(target) / units
        is_scaled = _is_scaled(source) and not _is_scaled(target)
        return cls(units, landmarks, reach, *summaries, is_scaled)

    def is_foreign(self, batch: Floats) -> bool:
        """Say whether the batch lies away from the target, or is the image of the source."""
        distances = cdist(_spread_out(batch, _PROBES) / self.units, self.landmarks).min(axis=1)
        # A few rows may all come from the tail.
        if np.median(distances) > _FOREIGN * self.reach * (1 + 4 / len(distances)):
            return True
        summary = _summary(batch) / self.units
        noise = np.sqrt(len(self.units)) * max(0.1, 1 / np.sqrt(len(batch)))
        to_source = max(float(np.linalg.norm(summary - self.source_summary)), noise)
        return bool(np.linalg.norm(summary - self.target_summary) > _CLOSER * to_source)

    def suggests_earlier_steps(self, batch: Floats) -> bool:
        """Say whether a foreign batch is more likely a changed target than source rows or a few outliers."""
        if self.is_source_scaled or len(batch) < _PROBES:
            return self.is_source_scaled
        miss = np.linalg.norm(_summary(batch) / self.units - self.source_summary)
        return bool(miss > _CLOSER * np.linalg.norm(self.source_summary[1]) / np.sqrt(len(batch)))


def _is_scaled(rows: Floats) -> bool:
    """Tell whether every column has the mean 0, the median 0 or the largest size 1."""
    tolerance, live = _SCALED * rows.std(axis=0), np.ptp(rows, axis=0) > 0
    marks = rows.mean(axis=0), np.median(rows, axis=0), np.abs(rows).max(axis=0) - 1
    return bool(live.any()) and any((np.abs(mark) <= tolerance)[live].all() for mark in marks)


def _spread_out(rows: Floats, count: int) -> Floats:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(np.intp)]


def _summary(rows: Floats) -> Floats:
    return np.array([rows.mean(axis=0), rows.std(axis=0)])
