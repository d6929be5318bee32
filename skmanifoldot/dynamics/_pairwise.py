"""The map of a noise-driven state, from the joint distributions of two readings some steps apart.

No two paths of a random walk are alike, so their windows match poorly under any map. Pairs of readings are
few enough to count in a table, and a map is judged by how likely it makes the target's table, given the
source's (a composite likelihood). This uses the whole of both recordings, and can move a fold of the map any
distance.
"""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import minimize
from scipy.special import softmax

from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._geometry.partition import cell_centres
from skmanifoldot._geometry.robust import thin
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import SAMPLED_ROWS, first_component
from skmanifoldot.dynamics._matching import rise
from skmanifoldot.dynamics._sensor import Sensor

N_SOURCE_BINS, N_TARGET_CELLS, N_KNOTS = 64, 32, 16
# In multiples of the shortest lag. Short ones show the slope of the map, and long ones the slow transitions.
LAGS = 1, 3, 9, 27
# Each start folds at one of this many places, upward or downward.
N_FOLDS = 7
# In nats for a unit second difference of the spline: small, so that it acts only where rows are few.
CURVATURE_PENALTY = 3e-5
# The Gaussian noise on the map's output, in standard deviations: at the start, and the least that the cells
# can resolve.
FIRST_NOISE, LEAST_NOISE = 0.2, 0.06
# In nats for each independent stretch of the recordings. Between equally good maps, chance makes about this
# difference, so the one that rises with the source is given so much.
RISING_BONUS = 4
MAX_ITERATIONS, MAX_PAIRS = 60, 200_000


def maximum_likelihood_maps(first: Sensor, second: Sensor, step: int, rows: Integers) -> list[Floats]:
    """Return maps of the source's present reading, evaluated at `rows`, the likeliest first."""
    source, target = first.signal, second.signal
    position = _unit_positions(source)
    centres = cell_centres(target.values[thin(np.flatnonzero(target.age >= 0), SAMPLED_ROWS)], N_TARGET_CELLS)
    centres = centres[first_component(centres).argsort()]
    cells = nearest(np.nan_to_num(target.values), centres, 1)[1][:, 0]
    bins = np.minimum(position * N_SOURCE_BINS, N_SOURCE_BINS - 1).astype(np.intp)
    longest = min(source.typical_length(), target.typical_length()) // 2
    lags = sorted({max(1, min(step * multiple, longest)) for multiple in LAGS})
    source_tables, target_tables = (
        _tables(bins, N_SOURCE_BINS, source, lags),
        _tables(cells, len(centres), target, lags),
    )

    grid, knots = (np.arange(N_SOURCE_BINS) + 0.5) / N_SOURCE_BINS, np.arange(-3, N_KNOTS + 1) / (N_KNOTS - 3)
    spline = BSpline.design_matrix(grid, knots, 3).toarray()
    objective, fits = _objective(source_tables, target_tables, centres, spline), []
    for start in _folded_maps(grid, source_tables[0].sum(axis=1), centres, target_tables[0].sum(axis=1)):
        guess = np.r_[np.linalg.lstsq(spline, start)[0].ravel(), np.log(FIRST_NOISE)]
        bounds = [(None, None)] * (len(guess) - 1) + [(np.log(LEAST_NOISE), 1)]
        fits.append(minimize(objective, guess, jac=True, bounds=bounds, options={"maxiter": MAX_ITERATIONS}))
    maps = np.array([BSpline(knots, fit.x[:-1].reshape(N_KNOTS, -1), 3)(position[rows]) for fit in fits])
    n_stretches = min(len(source.age), len(target.age), MAX_PAIRS) / first.time_scale.correlation_time
    losses = np.array([fit.fun for fit in fits]) - RISING_BONUS / n_stretches * rise(
        source.values[rows], maps
    )
    return list(maps[losses.argsort()])


def _unit_positions(source: Recording) -> Floats:
    """Map the readings to [0, 1], half by rank and half by value, so that both peaks and gaps get bins."""
    level = first_component(np.nan_to_num(source.values))
    quantiles = np.quantile(level[source.age >= 0], np.linspace(0.001, 0.999, N_SOURCE_BINS))
    by_rank = np.interp(level, quantiles, np.linspace(0, 1, N_SOURCE_BINS))
    return (by_rank + np.interp(level, quantiles[[0, -1]], [0, 1])) / 2


def _tables(labels: Integers, n_labels: int, signal: Recording, lags: list[int]) -> Floats:
    """For each lag, the fraction of the pairs with each earlier and each later label."""
    ends = thin(np.flatnonzero(signal.age >= lags[-1]), MAX_PAIRS)
    counts = [
        np.bincount(labels[ends - lag] * n_labels + labels[ends], minlength=n_labels**2) for lag in lags
    ]
    return np.reshape(counts, (-1, n_labels, n_labels)) / len(ends)


def _folded_maps(grid: Floats, mass: Floats, centres: Floats, target_mass: Floats) -> list[Floats]:
    """Maps with one fold that give the target's distribution."""
    maps, target_ranks = [], np.cumsum(target_mass) - target_mass / 2
    for fold in np.arange(N_FOLDS) / N_FOLDS:
        for sign in (1, -1):
            order = np.argsort(sign * np.abs(grid - fold))
            ranks = (np.cumsum(mass[order]) - mass[order] / 2)[order.argsort()]
            maps.append(np.column_stack([np.interp(ranks, target_ranks, channel) for channel in centres.T]))
    return maps


def _objective(
    source_tables: Floats, target_tables: Floats, centres: Floats, spline: Floats
) -> Callable[[Floats], tuple[float, Floats]]:
    """Return minus the log-likelihood and its gradient, in the spline's coefficients and the log noise."""
    curvature = np.diff(np.eye(N_KNOTS), 2, axis=0)
    penalty = CURVATURE_PENALTY * curvature.T @ curvature

    def objective(parameters: Floats) -> tuple[float, Floats]:
        coefficients, noise = parameters[:-1].reshape(N_KNOTS, -1), np.exp(parameters[-1])
        offsets = (centres - (spline @ coefficients)[:, None]) / noise
        squared = np.square(offsets).sum(axis=2)
        # The chance that each bin of the source gives a reading in each cell of the target.
        emission = softmax(-squared / 2, axis=1)
        half = source_tables @ emission
        expected = emission.T @ half + 1e-6
        ratio = target_tables / expected
        slope = (half @ ratio.mT + source_tables.mT @ emission @ ratio).mean(axis=0)
        slope = emission * (slope - (slope * emission).sum(axis=1, keepdims=True))
        bend = penalty @ coefficients
        value = (coefficients * bend).sum() - (target_tables * np.log(expected)).sum() / len(target_tables)
        by_coefficient = 2 * bend - spline.T @ np.einsum("bk,bkc->bc", slope, offsets) / noise
        return value, np.r_[by_coefficient.ravel(), -(slope * squared).sum()]

    return objective
