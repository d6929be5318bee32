"""The jump that goes with a pole at the top of a sample, where the shorter branch of the fold ends.

Against the root of the depth below a fold's top, the density is nearly level but for that step. So one fit to
the whole sample finds it in a few hundred rows, where a search that assumes no fold needs thousands.
"""

import numpy as np

from skmanifoldot._typing import Floats
from skmanifoldot.density._cells import connected_parts

# The step is tried at the edges of at most this many bins, and of no fewer than that.
_MOST_BINS, _FEWEST_BINS = 100, 20
# Bins that the step must leave on each side.
_MARGIN = 3
# Deviance by which the step must lead the smooth rival, and that it must add to the rival's own terms. About
# one sample in seventy that has a pole and no jump passes both.
_LEAD, _GAIN = 3.0, 6.0
# Two branches that meet in a fold have much the same slope, so the second about doubles the density.
_SMALLEST_RISE = np.log(1.5)
# A log density that falls by more over the range is a tail, which a step would only help to follow.
_STEEPEST_FALL = -1.5
# The fits start from the bins' own densities, and settle in half as many.
_NEWTON_STEPS = 12
# A log ratio of densities that rules a fit out, and keeps a heavy tail from overflowing it.
_WORST_MISFIT = 20.0


def branch_end(rows: Floats, top: float) -> tuple[float, float, float] | None:
    """Return where the density steps up below a pole at `top`, and its value on each side; else `None`."""
    parts = connected_parts(top - rows[rows <= top], _FEWEST_BINS)
    if not parts:
        return None
    cells = parts[0]
    first = (cells.ends[0] + cells.values[0]) / 2
    roots = np.sqrt(np.r_[first, (cells.values[:-1] + cells.values[1:]) / 2, cells.values[-1]])
    edges = cells.bin_edges(0, len(cells.values), max(2, int(cells.counts.sum() / _MOST_BINS)))
    counts, widths = cells.totals(edges)[0], np.diff(roots[edges])
    if len(counts) < _FEWEST_BINS:
        return None
    at = (roots[edges[1:]] - widths / 2) / np.sqrt(cells.ends[1])

    splits = np.arange(_MARGIN, len(counts) - _MARGIN + 1)
    steps = (np.arange(len(counts)) < splits[:, None]).astype(np.float64)
    deviances, coefficients = _regress(counts, widths, [1.0, at**2, steps])
    best = np.argmin(deviances)
    level, curvature, rise = coefficients[best]
    if rise < _SMALLEST_RISE or curvature < _STEEPEST_FALL:
        return None
    # The rival has a pole of any order, and any power law or thin tail at the far end.
    rival: list[Floats | float] = [1.0, at[None] ** 2, np.log(at), np.log1p(-at), at]
    smooth = _regress(counts, widths, rival)[0][0]
    both = _regress(counts, widths, [*rival, steps[best]])[0][0]
    dispersion = max(1.0, both / (len(counts) - len(rival) - 1))
    if smooth - deviances[best] < _LEAD * dispersion or smooth - both < _GAIN * dispersion:
        return None

    outer = np.exp(level + curvature * at[splits[best]] ** 2)
    near = slice(edges[splits[best] - 2], edges[splits[best] + 2])
    log_likelihood = np.cumsum(cells.counts[near] * rise - np.diff(roots)[near] * outer * np.expm1(rise))
    root = roots[near.start + 1 + np.argmax(log_likelihood)]
    below = outer / (2 * root * len(rows))
    return top - root**2, below, below * np.exp(rise)


def _regress(counts: Floats, widths: Floats, terms: list[Floats | float]) -> tuple[Floats, Floats]:
    """Return the deviance and coefficients of a log-linear density, for each row of the broadcast `terms`."""
    design = np.stack(np.broadcast_arrays(*terms), axis=-1)
    observed = np.log(counts / widths)
    expected, fitted = counts, observed
    for _ in range(_NEWTON_STEPS):
        weighted = design.mT * expected[..., None, :]
        working = fitted + counts / expected - 1
        coefficients = np.linalg.pinv(weighted @ design, hermitian=True) @ (weighted @ working[..., None])
        fitted = np.clip((design @ coefficients)[..., 0], observed - _WORST_MISFIT, observed + _WORST_MISFIT)
        expected = widths * np.exp(fitted)
    deviances = 2 * (counts * np.log(counts / expected) - counts + expected).sum(axis=-1)
    return deviances, coefficients[..., 0]
