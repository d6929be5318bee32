"""The phase of a cycle, as the angle of an eigenfunction of the transfer operator."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid

from skmanifoldot._typing import Complexes, Floats
from skmanifoldot.dynamics._basis import CellBasis, spaced_lags
from skmanifoldot.dynamics._operator import OPERATOR_STEP, TransferOperator
from skmanifoldot.dynamics._reader import WindowReader
from skmanifoldot.dynamics._signal import Signal

# Enough lags that a narrow spike is never lost between two.
N_LAGS = 64
N_CELLS, MAX_WINDOWS = 96, 8192
# The eigenfunction must turn within this factor of the period's rate.
RATE_TOLERANCE = 1.4
# The most harmonics of the angle's density, and of the mean waveform. Either stops at the sampling's limit.
DENSITY_HARMONICS, WAVEFORM_HARMONICS = 16, 96
# Functions on the circle are kept at these places, in turns.
GRID = np.linspace(0, 1, 2049)
# A wave with less than this share of the power at the phases that occur is not fitted.
UNSEEN_HARMONIC = 0.05
FEWEST_CYCLES = 3
# In periods. A sharp spike moves so fast through the windows that they would form a tangle, not a ring.
BLUR = 0.03


@dataclass(frozen=True)
class Cycle:
    """The phase as a function of a window."""

    reader: WindowReader
    basis: CellBasis
    eigenfunction: Complexes
    phases: Floats
    """The phase at each angle of the grid, not yet wrapped."""
    waveforms: Floats
    """The mean readings at each phase of the grid."""
    period: float

    def __call__(self, windows: Floats) -> Floats:
        angles = _turns(self.basis.encode(_shapes(windows)).shares @ self.eigenfunction)
        # Twice, as the remainder of a tiny negative number rounds to 1.
        return np.interp(angles, GRID, self.phases)[:, None] % 1 % 1

    def waveform(self, phases: Floats) -> Floats:
        """Return the mean readings at any phases."""
        return np.column_stack([np.interp(phases % 1, GRID, channel) for channel in self.waveforms.T])


def fit_cycle(signal: Signal, waves: Floats, channel: int, period: float, rng: np.random.Generator) -> Cycle:
    """Find the cycle of about `period` steps. `waves` are the readings without drift, in their own units."""
    lags, step = spaced_lags(max(round(period), 2) + 1, N_LAGS), max(1, round(OPERATOR_STEP * period))
    rows = np.flatnonzero(signal.age >= lags[-1] + step)
    if signal.age.max() + 1 < FEWEST_CYCLES * period:
        raise ValueError(
            f"A cycle takes about {period:.0f} steps, and X has too few of them in runs without NaN: the "
            f"longest has {signal.age.max() + 1} samples. Record at least {FEWEST_CYCLES} cycles on end."
        )
    rows = rng.choice(rows, min(len(rows), MAX_WINDOWS), replace=False)
    # With one step alone, a period that is a multiple of it would fall apart into separate orbits.
    steps = step - np.arange(len(rows)) % 2
    before, after = (_shapes(signal.windows(ends, lags)) for ends in (rows - steps, rows))
    basis = CellBasis.fit(after, N_CELLS, fading=0)
    shares = basis.encode(before).shares, basis.encode(after).shares
    eigenvalues, eigenfunctions = TransferOperator.between(*shares).oscillations()
    rates = np.angle(eigenvalues) * period / (2 * np.pi * steps.mean())
    if not len(modes := np.flatnonzero(np.abs(np.log(rates)) < np.log(RATE_TOLERANCE))):
        raise ValueError(f"X has no cycle of about {period:.1f} steps. State another `period`.")
    eigenfunction = eigenfunctions[:, modes[0]]

    angles = _turns(shares[1] @ eigenfunction)
    even = _distribution_function(angles, min(DENSITY_HARMONICS, round(period) // 2))
    later = np.interp(angles, GRID, even)

    # What the phase gains on a whole turn in the rough period. A circular mean is not biased by noise.
    deep = signal.age[rows] >= 2 * lags[-1]
    last_turn = basis.encode(_shapes(signal.windows(rows[deep] - lags[-1], lags))).shares @ eigenfunction
    gains = later[deep] - np.interp(_turns(last_turn), GRID, even)
    turns = 1 + np.angle(np.exp(2j * np.pi * gains).sum()) / (2 * np.pi)

    n_harmonics = min(WAVEFORM_HARMONICS, round(period) // 2)
    design = _harmonics(later, n_harmonics)
    coefficients = np.linalg.lstsq(design.T @ design, design.T @ waves[rows], rcond=UNSEEN_HARMONIC)[0]
    peak = GRID[(_harmonics(GRID, n_harmonics) @ coefficients[:, channel]).argmax()]
    waveforms = _harmonics(GRID + peak, n_harmonics) @ coefficients
    reader = WindowReader.fit(signal, lags, relative=True)
    return Cycle(reader, basis, eigenfunction, even - peak, waveforms, float(lags[-1] / turns))


def _shapes(windows: Floats) -> Floats:
    """Take the level and the amplitude out of each window, and blur it."""
    lags = np.linspace(0, 1, windows.shape[1])
    blur = np.exp(-0.5 * np.square((lags[:, None] - lags) / BLUR))
    blur /= blur.sum(axis=0)
    blur -= blur.mean(axis=1, keepdims=True)
    shapes = np.tensordot(windows, blur, (1, 0)).transpose(0, 2, 1)
    return shapes / (np.sqrt(np.einsum("nlc,nlc->n", shapes, shapes))[:, None, None] + 1e-300)


def _turns(values: Complexes) -> Floats:
    return np.angle(values).astype(np.float64, copy=False) / (2 * np.pi) % 1


def _harmonics(turns: Floats, n_harmonics: int) -> Floats:
    """Return 1, and the cosine and sine of each multiple of the angle."""
    powers = np.vander(np.exp(2j * np.pi * turns), n_harmonics + 1, increasing=True)
    return np.column_stack([powers.real, powers.imag[:, 1:]])


def _distribution_function(angles: Floats, n_harmonics: int) -> Floats:
    """Return on the grid the share of `angles` below, which rises evenly with time.

    It is smooth, unlike their ranks, which would smear the few phases of a period of a whole number of steps.
    """
    density = 2 * _harmonics(GRID, n_harmonics) @ _harmonics(angles, n_harmonics).mean(axis=0) - 1
    shares = cumulative_trapezoid(density.clip(0), initial=0)
    return shares / shares[-1]
