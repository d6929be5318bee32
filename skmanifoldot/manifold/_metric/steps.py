"""The local noise of a process: which rows follow which, and what is random in their steps."""

from dataclasses import replace
from typing import Any

import numpy as np

from skmanifoldot._geometry.moments import covariance, effective_sizes, group_means, squared_norms
from skmanifoldot._geometry.partition import even_cells
from skmanifoldot._geometry.robust import subsample, thin
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_labels, check_length
from skmanifoldot.delay._clock import Times, learn_rule, refuse_repeats, sort_rows
from skmanifoldot.delay._frames import read_times
from skmanifoldot.manifold._metric.sources import (
    SCREENING_CELL,
    NoiseSamples,
    most_directions,
    outlying_deviations,
    whitening,
)

# An interval within this factor of the usual one is one step. That admits months, and a clock's jitter.
_SAME_STEP = 1.4
# The test for interleaved runs probes this many rows and columns, for up to this many runs.
_PROBES, _COLUMNS, _MOST_RUNS = 64, 8, 5000
# They show as a lag at which the squared steps are below this fraction of those to the next row.
_MUCH_NEARER = 0.2
# Below this fraction of the largest residual variance, a direction is deterministic, like a delayed copy.
DETERMINISTIC = 1e-5
# The horizon, the number of rows that one step spans, is chosen from this many steps.
HORIZON_STEPS = 2000
# Rounds of least trimmed squares, and the fraction kept: at the start of a run, padded lags are outliers.
TRIMMINGS, TRIMMED_FRACTION = 8, 0.6
# Steps in a cell for each coefficient of its linear drift, which then costs little of the data.
STEPS_PER_COEFFICIENT = 16
MAX_DRIFT_CELLS = 2048
# Rows count as unordered when a row explains less than this fraction of the next one's variance.
MEMORYLESS = 0.05
# Noise with less than this fraction of the rows' variance is rounding error.
ROUNDING = 1e-13


def order_steps(
    X: Floats, trajectories: Any, times: Any, stretches: Integers | None
) -> tuple[Integers, Integers]:
    """Return an order of the rows by run and time, and along it a label for each stretch without a gap."""
    runs = None if trajectories is None else check_labels(trajectories, len(X), "trajectories")
    if times is None:
        if runs is None:
            _refuse_interleaved_runs(X)
        if stretches is not None:
            runs = stretches if runs is None else runs + len(X) * stretches
        order, is_step = sort_rows(len(X), runs, None)
    else:
        check_length(times, len(X), "times")
        times = read_times(np.ravel(times) if np.ndim(times) > 1 else times)
        order, same_run = sort_rows(len(X), runs, times)
        times = times.take(order)
        refuse_repeats(times, same_run, order, "Label the runs with trajectories")
        is_step = _usual_steps(times, same_run)
    return order, np.r_[0, np.cumsum(~is_step)]


def _usual_steps(times: Times, same_run: Mask) -> Mask:
    """Mark the intervals of about the usual length. The noise of a step grows with its length."""
    # A process goes on over a weekend, whether or not it is read.
    lengths = replace(learn_rule(times, same_run), business_days=False).measure(times)[1]
    is_step = same_run if lengths is None else same_run & (lengths < _SAME_STEP) & (lengths > 1 / _SAME_STEP)
    if is_step.sum() < same_run.sum() / 2:
        raise ValueError(
            "Most intervals in times differ from the usual one, and the noise of a step grows with its "
            "length. Resample the rows to equal intervals."
        )
    return is_step


def _refuse_interleaved_runs(X: Floats) -> None:
    """Refuse rows that jump about from one to the next, yet return at a fixed lag."""
    n_lags = min(_MOST_RUNS, len(X) // 3)
    if len(X) - n_lags < _PROBES:
        return
    X = X[:, subsample(X.shape[1], _COLUMNS)]
    squares = [
        ((X[row + 1 : row + 1 + n_lags] - X[row]) ** 2).sum(1) for row in subsample(len(X) - n_lags, _PROBES)
    ]
    steps = np.median(squares, axis=0)
    is_near = steps < _MUCH_NEARER * steps[0]
    # A periodic series returns too, but its distance grows steadily over the first lags.
    if is_near.any() and steps[1] < 1.7 * steps[0]:
        raise ValueError(
            f"Each row is far from the next, but near the one {is_near.argmax() + 1} rows on, as if several "
            "runs were interleaved. Pass their labels to fit as trajectories. If this is one run after all, "
            "give all rows the same label."
        )


def step_noise(
    X: Floats, order: Integers, trajectories: Integers, weights: Floats, n_directions: int | None
) -> tuple[NoiseSamples | None, int]:
    """Return the noise in the next step at each position, and the horizon that counts as a step.

    `order` puts the rows of each trajectory together, in time order, and `trajectories` follows it.
    A step must be noisy in `n_directions`, by default all. Rows without order or noise give None.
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
    weights = weights[starts] * ~outlying_deviations(squared_norms(steps), cells)
    noise, dof = _remove_drift(white, steps, cells, weights)
    # A reading that is merely repeated adds no degrees of freedom.
    dof *= steps.any(axis=1).mean()
    noise *= np.sqrt(weights)[:, None]
    samples = NoiseSamples(sites, weights, dof, noise, np.arange(len(sites)), site_noise=1.0)
    samples = samples.select(weights > 0)
    return (samples if _is_noisy_process(samples, frame.shape[1]) else None), horizon


def _starts(trajectories: Integers, usable: Mask, horizon: int) -> Integers:
    """Return the rows that have another of their run `horizon` rows on."""
    together = trajectories[:-horizon] == trajectories[horizon:]
    return np.flatnonzero(together & usable[:-horizon] & usable[horizon:])


def _shortest_horizon(white: Floats, trajectories: Integers, usable: Mask, n_directions: int) -> int:
    """Return the shortest lag whose steps are noisy in `n_directions`, or in as many as at any lag."""
    # Each further row shifts at least one new reading into a window of delays.
    horizon = rank = 0
    while rank < n_directions:
        starts = thin(_starts(trajectories, usable, horizon + 1), HORIZON_STEPS)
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
        # The positions are white, so the normal equations lose no digits that matter.
        rows = design[kept]
        residuals = steps - design @ np.linalg.lstsq(rows.T @ rows, rows.T @ steps[kept])[0]
        variances, axes = np.linalg.eigh(covariance(residuals[kept], np.full(len(kept), 1 / len(kept))))
        distances = (residuals @ axes) ** 2 @ (1 / (np.abs(variances) + 1e-14))
        kept = np.argsort(distances)[: int(TRIMMED_FRACTION * len(steps))]
    return int((variances > max(DETERMINISTIC * variances[-1], ROUNDING)).sum())


def _remove_drift(sites: Floats, steps: Floats, cells: Integers, weights: Floats) -> tuple[Floats, Floats]:
    """Return the residuals of an affine drift in each cell, of unbiased variance, and each one's `dof`."""
    offsets = sites - group_means(sites, cells, weights)[cells]
    noise = steps - group_means(steps, cells, weights)[cells]
    counts, sizes = np.bincount(cells), effective_sizes(cells, weights)
    dof = np.empty(len(counts))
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
        dof[batch] = np.maximum(sizes[batch] - 1 - np.einsum("cij,cji->c", inverse, gram), 0.5)
    noise *= np.sqrt(sizes / dof)[cells, None]
    return noise, (dof / counts)[cells]


def _is_noisy_process(samples: NoiseSamples, n_directions: int) -> bool:
    """Tell whether the next row is uncertain, yet in some direction less so than a random row."""
    white = samples.deviations @ whitening(samples.sites, samples.weights, n_directions)
    if np.median(squared_norms(white) / samples.weights) < ROUNDING:
        return False
    least = np.linalg.eigvalsh(white.T @ white / samples.weights.sum())[0]
    # Chance alone explains about this much, and more with more columns.
    chance = 4 * np.sqrt(white.shape[1]) * (white.shape[1] + 1) / len(white) + 4 / np.sqrt(len(white))
    return bool(least < 1 - MEMORYLESS - min(chance, 0.5))
