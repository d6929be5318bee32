"""The local noise of a process, from its consecutive steps."""

import numpy as np

from skmanifoldot._geometry.bulk import subsample
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._metric.frame import most_directions, whitening
from skmanifoldot.manifold._metric.scatter import (
    SCREENING_CELL,
    Scatter,
    effective_sizes,
    even_cells,
    group_means,
    wild_deviations,
)

# A direction is a copy of an earlier reading if its noise is below this share of the noisiest one's.
QUIET = 1e-5
# The horizon is judged on this many steps.
HORIZON_STEPS = 2000
# Rounds of refitting on the closer steps; the start of a run has lags that were filled in, not copied.
TRIMMINGS, TRIMMED_SHARE = 8, 0.6
# Steps in a cell for each coefficient of its linear drift, which then costs little of the data.
STEPS_PER_COEFFICIENT = 16
MAX_DRIFT_CELLS = 2048
# Rows count as unordered when a row explains less than this share of the next one's variance.
MEMORYLESS = 0.05
# Noise with less than this share of the rows' variance is that of the arithmetic.
ROUNDING = 1e-13


def step_scatter(
    X: Floats, order: Integers, trajectories: Integers, weights: Floats, n_directions: int | None
) -> tuple[Scatter | None, int]:
    """Return the noise in the next step at each position, and the horizon that counts as a step.

    `order` puts the rows of each trajectory together, in time order, and `trajectories` follows it.
    A step must be noisy in `n_directions`, by default all. Rows without order or noise have no scatter.
    """
    X, weights = X.take(order, axis=0), weights[order]
    frame = whitening(X, weights, most_directions(len(X), n_directions))
    white = X @ frame
    n_columns = white.shape[1]
    horizon = _shortest_horizon(white, trajectories, weights > 0, min(n_directions or n_columns, n_columns))
    starts = _starts(trajectories, weights > 0, horizon)
    if len(starts) < 2 * (n_columns + 2):
        return None, horizon

    sites, steps = X.take(starts, axis=0), X.take(starts + horizon, axis=0) - X.take(starts, axis=0)
    white = white.take(starts, axis=0)
    cell_size = max(2 * STEPS_PER_COEFFICIENT * (n_columns + 1), len(starts) / MAX_DRIFT_CELLS)
    cells = even_cells(white, max(cell_size, SCREENING_CELL))
    weights = weights[starts] * ~wild_deviations(steps, cells)
    noise, freedom = _remove_drift(white, steps, cells, weights)
    # A reading that is held for some steps tells no more than one that is not.
    freedom *= steps.any(axis=1).mean()
    noise *= np.sqrt(weights)[:, None]
    scatter = Scatter(sites, weights, freedom, noise, np.arange(len(sites)), blur=1.0).select(weights > 0)
    return (scatter if _is_noisy_process(scatter, frame.shape[1]) else None), horizon


def _starts(trajectories: Integers, usable: Mask, horizon: int) -> Integers:
    """Return the rows that have another of their run `horizon` rows on."""
    together = trajectories[:-horizon] == trajectories[horizon:]
    return np.flatnonzero(together & usable[:-horizon] & usable[horizon:])


def _shortest_horizon(white: Floats, trajectories: Integers, usable: Mask, n_directions: int) -> int:
    """Return the fewest rows ahead that are noisy in `n_directions`, or in as many as any are."""
    # Each further row shifts at least one new reading into a window of delays.
    horizon = rank = 0
    while rank < n_directions:
        starts = _starts(trajectories, usable, horizon + 1)
        starts = starts[subsample(len(starts), HORIZON_STEPS)]
        steps = white[starts + horizon + 1] - white[starts]
        moved = steps.any(axis=1)
        if moved.sum() < STEPS_PER_COEFFICIENT + 4 * white.shape[1]:
            break
        previous, rank = rank, _noisy_directions(white[starts[moved]], steps[moved])
        if rank <= previous:
            break
        horizon += 1
    return max(1, horizon)


def _noisy_directions(positions: Floats, steps: Floats) -> int:
    """Count the directions in which most steps are not an affine function of the position."""
    design = np.c_[np.ones(len(steps)), positions]
    if not np.ptp(steps, axis=0).any():
        return 0
    steps = steps @ whitening(steps, np.ones(len(steps)))
    kept = np.arange(len(steps))
    for _ in range(TRIMMINGS):
        residuals = steps - design @ np.linalg.lstsq(design[kept], steps[kept])[0]
        variances, axes = np.linalg.eigh(residuals[kept].T @ residuals[kept] / len(kept))
        distances = (residuals @ axes) ** 2 @ (1 / (np.abs(variances) + 1e-14))
        kept = np.argsort(distances)[: int(TRIMMED_SHARE * len(steps))]
    return int((variances > max(QUIET * variances[-1], ROUNDING)).sum())


def _remove_drift(sites: Floats, steps: Floats, cells: Integers, weights: Floats) -> tuple[Floats, Floats]:
    """Return the steps less an affine drift in each cell, at their full variance, and each one's freedom."""
    offsets = sites - group_means(sites, cells, weights)[cells]
    noise = steps - group_means(steps, cells, weights)[cells]
    counts, sizes = np.bincount(cells), effective_sizes(cells, weights)
    freedom = np.empty(len(counts))
    order, ends = np.argsort(cells, kind="stable"), np.cumsum(counts)
    # Cells come in few sizes, and all those of one size are solved at once.
    for count in np.unique(counts):
        batch = np.flatnonzero(counts == count)
        rows = order[ends[batch, None] - count + np.arange(count)]
        design = offsets[rows]
        weighted = design.mT * weights[rows][:, None]
        gram = weighted @ design
        inverse = np.linalg.pinv(gram, rtol=1e-8, hermitian=True)
        noise[rows] -= design @ (inverse @ (weighted @ noise[rows]))
        freedom[batch] = np.maximum(sizes[batch] - 1 - np.einsum("cij,cji->c", inverse, gram), 0.5)
    noise *= np.sqrt(sizes / freedom)[cells, None]
    return noise, (freedom / counts)[cells]


def _is_noisy_process(scatter: Scatter, n_directions: int) -> bool:
    """Tell whether the next row is uncertain, yet in some direction less so than a random row."""
    white = scatter.deviations @ whitening(scatter.sites, scatter.weights, n_directions)
    if np.median(np.einsum("nd,nd->n", white, white) / scatter.weights) < ROUNDING:
        return False
    least = np.linalg.eigvalsh(white.T @ white / scatter.weights.sum())[0]
    # Chance alone explains about this much, and more with more columns.
    chance = 4 * np.sqrt(white.shape[1]) * (white.shape[1] + 1) / len(white) + 4 / np.sqrt(len(white))
    return bool(least < 1 - MEMORYLESS - min(chance, 0.5))
