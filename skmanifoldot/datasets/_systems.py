"""The equations of the example systems: maps from hidden states to readings, and the Lorenz flow."""

from functools import cache
from math import ceil

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline

from skmanifoldot._compiled import compiled
from skmanifoldot._typing import Floats

# With this many knots the loop's speed is constant to six digits.
_LOOP_KNOTS = 4097
# In units of time: the longest step of the integrator, and the transient that is discarded.
_LONGEST_STEP, _TRANSIENT = 0.005, 30
# Places and widths in beats, and heights: of the P, R and T waves, and of a pulse and its reflection.
_ECG_WAVES = (-0.18, 0.0, 0.3), (0.04, 0.03, 0.07), (0.15, 1.0, 0.3)
_PRESSURE_WAVES = (0.25, 0.55), (0.07, 0.13), (1.0, 0.5)


def fold(x: ArrayLike) -> Floats:
    """Evaluate a cubic that folds [0, 1] over at x = 1/2.

    Parameters
    ----------
    x : array-like
        Hidden states.

    Returns
    -------
    ndarray
        `-2 (1 - x)³ + 1.5 (1 - x) + 0.5`, in the shape of `x`.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 1. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import fold
    >>> fold([0, 0.5, 1])
    array([0. , 1. , 0.5])
    """
    rest = 1 - np.asarray(x, dtype=np.float64)
    return 0.5 + rest * (1.5 - 2 * rest**2)


def many_folds(x: ArrayLike) -> Floats:
    """Evaluate a rising wave with five folds in [0, 1], modelled on the figure cited below.

    Parameters
    ----------
    x : array-like
        Hidden states.

    Returns
    -------
    ndarray
        `x + 0.2 sin(5 π x)`, in the shape of `x`.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 5. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import many_folds
    >>> many_folds([0.1, 0.3, 0.5]).round(2)
    array([0.3, 0.1, 0.7])
    """
    x = np.asarray(x, dtype=np.float64)
    return x + 0.2 * np.sin(5 * np.pi * x)


def closed_curve(s: ArrayLike) -> Floats:
    """Evaluate a loop with a dent at constant speed, modelled on the figure cited below.

    Parameters
    ----------
    s : array-like
        Arclength, as a fraction of one turn.

    Returns
    -------
    ndarray of shape (..., 2)
        The position across, and the height.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 6. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import closed_curve
    >>> closed_curve([0, 1]).round(2)
    array([[1. , 0.5],
           [1. , 0.5]])
    """
    return _loop()(s)


@cache
def _loop() -> CubicSpline:
    angle = np.linspace(0, 2 * np.pi, _LOOP_KNOTS)
    height = 0.7 * np.sin(angle) + 0.5 * np.cos(2 * angle) + 0.15 * np.sin(2 * angle)
    points = np.c_[np.cos(angle), height]
    points[-1] = points[0]
    speed = np.linalg.norm(CubicSpline(angle, points, bc_type="periodic")(angle, 1), axis=1)
    arc = cumulative_trapezoid(speed, angle, initial=0)
    return CubicSpline(arc / arc[-1], points, bc_type="periodic")


def cusp(state: ArrayLike) -> Floats:
    """Evaluate the surface of the cusp catastrophe.

    Parameters
    ----------
    state : array-like of shape (..., 2)
        Hidden states `(x, β₁)`.

    Returns
    -------
    ndarray of shape (...)
        `β₂ = x³ - β₁ x`.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, section 4.1. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import cusp
    >>> cusp([[1, 0.5], [-0.5, 1]])
    array([0.5  , 0.375])
    """
    x, beta1 = _coordinates(state)
    return x * (x**2 - beta1)


def mushroom(state: ArrayLike) -> Floats:
    """Evaluate the mushroom map, which bends the unit square.

    Parameters
    ----------
    state : array-like of shape (..., 2)
        Hidden states `(x₁, x₂)`.

    Returns
    -------
    ndarray of shape (..., 2)
        `(x₁ + x₂³, x₂ - x₁³)`.

    References
    ----------
    Singer and Coifman (2008). Non-linear independent component analysis with diffusion maps. Applied and
    Computational Harmonic Analysis 25, 226.

    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, equation (11). arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import mushroom
    >>> mushroom([1, 0.5])
    array([ 1.125, -0.5  ])
    """
    first, second = _coordinates(state)
    return np.stack([first + second**3, second - first**3], axis=-1)


def _coordinates(state: ArrayLike) -> Floats:
    state = np.asarray(state, dtype=np.float64)
    if state.shape[-1:] != (2,):
        raise ValueError(f"state has shape {state.shape}. Put the two hidden coordinates on its last axis.")
    return np.moveaxis(state, -1, 0)


def heartbeat(phase: Floats) -> Floats:
    """Return a stylised ECG and arterial pressure, as two columns, at phases in beats."""
    channels = []
    for places, widths, heights in (_ECG_WAVES, _PRESSURE_WAVES):
        offsets = (phase[:, None] - places + 0.5) % 1 - 0.5
        channels.append(np.exp(-((offsets / widths) ** 2) / 2) @ heights)
    return np.column_stack(channels)


def lorenz_orbit(start: Floats, n_samples: int, step: float) -> Floats:
    """Return the states of the Lorenz system, `step` apart, once it has settled from `start`."""
    n_substeps = ceil(step / _LONGEST_STEP)
    settled = _integrate(*start, 1, round(_TRANSIENT / _LONGEST_STEP), _LONGEST_STEP)[0]
    return _integrate(*settled, n_samples, n_substeps, step / n_substeps)


@compiled()
def _integrate(x: float, y: float, z: float, n_samples: int, n_substeps: int, h: float) -> Floats:
    """The classical Runge-Kutta method."""
    states = np.empty((n_samples, 3))
    for sample in range(n_samples):
        for _ in range(n_substeps):
            dx = dy = dz = sum_x = sum_y = sum_z = 0.0
            for ahead, weight in ((0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
                u, v, w = x + ahead * h * dx, y + ahead * h * dy, z + ahead * h * dz
                dx, dy, dz = 10 * (v - u), u * (28 - w) - v, u * v - 8 / 3 * w
                sum_x, sum_y, sum_z = sum_x + weight * dx, sum_y + weight * dy, sum_z + weight * dz
            x, y, z = x + h / 6 * sum_x, y + h / 6 * sum_y, z + h / 6 * sum_z
        states[sample, 0], states[sample, 1], states[sample, 2] = x, y, z
    return states
