"""The local noise of a process, from its consecutive steps."""

import numpy as np

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.manifold._metric.frame import whitening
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


def step_scatter(
    X: Floats, trajectories: Integers, weights: Floats, n_directions: int | None
) -> tuple[Scatter | None, int]:
    """Return the noise in the next step at each position, and the horizon that counts as a step.

    A step must be noisy in `n_directions`, by default all. There is no scatter for rows that have no order.
    """
    order = np.argsort(trajectories, kind="stable")
    X, trajectories, weights = X.take(order, axis=0), trajectories[order], weights[order]
    usable = weights > 0
    bulk = X[usable]
    white = (X - bulk.mean(axis=0)) @ whitening(bulk, weights[usable])
    n_columns = white.shape[1]

    def starts_of(horizon: int) -> Integers:
        together = trajectories[:-horizon] == trajectories[horizon:]
        return np.flatnonzero(together & usable[:-horizon] & usable[horizon:])

    # Each further step shifts at least one new reading into a window of delays.
    ranks = [0]
    while ranks[-1] < min(n_directions or n_columns, n_columns):
        horizon = len(ranks)
        starts = starts_of(horizon)
        starts = starts[:: 1 + len(starts) // HORIZON_STEPS]
        if len(starts) < STEPS_PER_COEFFICIENT + 4 * n_columns:
            break
        rank = _noisy_directions(white[starts], white[starts + horizon] - white[starts])
        if rank <= ranks[-1]:
            break
        ranks.append(rank)
    horizon = max(1, len(ranks) - 1)

    starts = starts_of(horizon)
    if len(starts) < 2 * (n_columns + 2):
        return None, horizon
    sites, steps = white[starts], white[starts + horizon] - white[starts]
    cell_size = max(
        SCREENING_CELL, 2 * STEPS_PER_COEFFICIENT * (n_columns + 1), len(starts) / MAX_DRIFT_CELLS
    )
    cells = even_cells(sites, cell_size)
    step_weights = weights[starts] * ~wild_deviations(steps, cells)
    noise, freedom = _remove_drift(sites, X[starts + horizon] - X[starts], cells, step_weights)
    scatter = Scatter(
        X[starts],
        step_weights,
        freedom,
        noise * np.sqrt(step_weights)[:, None],
        np.arange(len(starts)),
        blur=1.0,
    )
    scatter = scatter.select(step_weights > 0)
    return (scatter if _has_memory(scatter) else None), horizon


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
    return int((variances > max(QUIET * variances[-1], 1e-20)).sum())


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


def _has_memory(scatter: Scatter) -> bool:
    """Tell whether in some direction the next row is more certain, given this one, than a random row."""
    white = scatter.deviations @ whitening(scatter.sites, scatter.weights)
    least = np.linalg.eigvalsh(white.T @ white / scatter.weights.sum())[0]
    # Chance alone explains about this much, and more with more columns.
    chance = 4 * np.sqrt(white.shape[1]) * (white.shape[1] + 1) / len(white) + 4 / np.sqrt(len(white))
    return bool(least < 1 - MEMORYLESS - min(chance, 0.5))
