"""A copy of two samples with a common centre and spread, which has the same optimal plan.

The plan depends on the products x·y alone. So it stays as it is when either sample is shifted, or when an
axis is stretched in one and shrunk alike in the other. Overlaid, the two have cells of the same shape, and
the rounding of their costs is as small as the problem allows. The copy is rounded itself, so a plan that is
found on it has yet to be certified on the caller's points.
"""

from dataclasses import dataclass

import numpy as np

from skmanifoldot._geometry.moments import squared_norms
from skmanifoldot._geometry.robust import evenly_spaced
from skmanifoldot._typing import Floats

# The centre is this quantile. The median or another round level could fall in the gap between two clusters.
CENTRE_QUANTILE = 0.4142
# The spread is this quantile of the distances from the centre, which is not a round level either.
SPREAD_QUANTILE = 0.866
# Stretching may magnify outliers by this power of two, and so the rounding of the cost 1024 times.
OUTLIER_DOUBLINGS = 5
# Sums of squares of larger values overflow.
LARGEST_COORDINATE = 1e145
# The quantiles are read from about this many values, and from at least this many rows.
QUANTILE_VALUES, QUANTILE_ROWS = 2**17, 128
# Samples that differ in size or place by more than this factor lose digits in their distances.
MISMATCH = 12
# That is judged from this many points of each.
_PROBES = np.arange(16)


@dataclass(frozen=True)
class Overlay:
    """The cost of a pair is `unit` times its squared distance in the copy, plus an offset for each point."""

    source: Floats
    target: Floats
    unit: float = 1.0
    target_offset: Floats | float = 0.0

    def restore(self, v: Floats) -> Floats:
        """Return the potential of the copy's targets as that of the caller's."""
        return v * self.unit + self.target_offset


def are_mismatched(X: Floats, Y: Floats) -> bool:
    """Tell quickly whether two samples differ so much in size or place that an overlay saves digits."""
    # Points come in spatial order, so evenly spaced ones miss no region, and opposite ones lie far apart.
    x, y = X[_PROBES * len(X) // len(_PROBES)], Y[_PROBES * len(Y) // len(_PROBES)]
    steps = np.array([x - x[::-1], y - y[::-1], x - y])
    *sizes, apart = np.sort(np.vecdot(steps, steps))[:, len(x) * 2 // 3].tolist()
    return min(sizes) > 0 and max(max(sizes) / min(sizes), apart / max(sizes)) > MISMATCH**2


def overlay(X: Floats, a: Floats, Y: Floats, b: Floats) -> Overlay:
    """Give both samples the same centre, and the same spread along each axis."""
    (x_centre, x_spread, x_extent), (y_centre, y_spread, y_extent) = (_summarise(X, a), _summarise(Y, b))
    # An axis along which either sample is constant adds nothing to the products.
    varies = (x_spread > 0) & (y_spread > 0)
    x_log, y_log, x_far, y_far = np.log2(np.where(varies, [x_spread, y_spread, x_extent, y_extent], 1.0))
    farthest = max(np.maximum(x_far, y_far)[varies], default=0.0) + OUTLIER_DOUBLINGS
    # Powers of two multiply without rounding, so ties stay ties.
    exponents = np.round(np.clip((y_log - x_log) / 2, y_far - farthest, farthest - x_far))
    unit = float(2.0 ** np.round(max((x_log + y_log)[varies], default=0.0) / 2))

    steps, shift = Y - y_centre, y_centre - x_centre
    source, target = (X - x_centre) * (varies * 2**exponents / unit), steps * (varies * 2**-exponents / unit)
    largest, copied = (max(np.abs(x).max(), np.abs(y).max()) for x, y in ((X, Y), (source, target)))
    if max(largest, copied) > LARGEST_COORDINATE:
        raise ValueError(
            f"Squared distances overflow: values reach {largest:.3g}, and must stay under "
            f"{LARGEST_COORDINATE:g}, and under that many times the usual spread. "
            "Rescale the data, or drop the rows that lie that far out."
        )
    offset = squared_norms(steps) - squared_norms(target) * unit**2 + (2 * steps + shift / 2) @ shift
    return Overlay(source, target, unit**2, offset)


def _summarise(points: Floats, mass: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each column's centre and spread, which ignore outliers, and its extent, which does not.

    Only a constant column has no spread.
    """
    few = evenly_spaced(len(points), max(QUANTILE_VALUES // points.shape[1], QUANTILE_ROWS))
    centre = np.quantile(points[few], CENTRE_QUANTILE, axis=0, weights=mass[few], method="inverted_cdf")
    offsets = np.abs(points - centre)
    # The values at the centre are left out, so that the few ones in a column of zeros have a spread.
    ordered = np.sort(offsets[few].T, axis=1)
    n_beyond = ((1 - SPREAD_QUANTILE) * np.count_nonzero(ordered, axis=1)).astype(np.intp)
    spread = ordered[np.arange(len(ordered)), -1 - n_beyond]
    extent = (offsets * np.sqrt(mass)[:, None]).max(axis=0, initial=np.finfo(float).tiny)
    return centre, np.where(spread > 0, spread, offsets.max(axis=0)), extent
