"""Random readings of the example systems, each with the hidden state behind it."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.random import Generator, RandomState

from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_number, check_option
from skmanifoldot.datasets._systems import (
    closed_curve,
    cusp,
    fold,
    heartbeat,
    lorenz_orbit,
    many_folds,
    mushroom,
)

Seed: TypeAlias = int | Generator | RandomState | None


def make_fold(
    n_samples: int = 2000,
    *,
    length: int = 3,
    step: float = 0.1,
    noise: float = 0.0,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate histories of `fold`, whose density has a jump and a pole.

    Parameters
    ----------
    n_samples : int, default=2000
        The number of histories.
    length : int, default=3
        The number of readings in each history.
    step : float, default=0.1
        How far the hidden state moves between readings.
    noise : float, default=0.0
        The standard deviation of Gaussian noise on each reading.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    histories : ndarray of shape (n_samples, length)
        The readings, oldest first, for `DelayEmbedder(layout="histories")`.
    state : ndarray of shape (n_samples,)
        The hidden `x` at the last reading, uniform on [0, 1].

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figures 1 to 4. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_fold
    >>> histories, state = make_fold(100, random_state=0)
    >>> histories.shape, state.shape
    ((100, 3), (100,))
    """
    return _histories(fold, n_samples, length, step, noise, random_state)


def make_many_folds(
    n_samples: int = 2000,
    *,
    length: int = 3,
    step: float = 0.1,
    noise: float = 0.0,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate histories of `many_folds`, whose density has five poles.

    Parameters
    ----------
    n_samples, length, step, noise, random_state
        As in `make_fold`.

    Returns
    -------
    histories : ndarray of shape (n_samples, length)
        The readings, oldest first, for `DelayEmbedder(layout="histories")`.
    state : ndarray of shape (n_samples,)
        The hidden `x` at the last reading, uniform on [0, 1].

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 5. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_many_folds
    >>> histories, state = make_many_folds(100, random_state=0)
    >>> histories.shape, state.shape
    ((100, 3), (100,))
    """
    return _histories(many_folds, n_samples, length, step, noise, random_state)


def make_closed_curve(
    n_samples: int = 2000,
    *,
    length: int = 3,
    step: float = 0.1,
    noise: float = 0.0,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate histories of the height along `closed_curve`.

    Parameters
    ----------
    n_samples, length, step, noise, random_state
        As in `make_fold`.

    Returns
    -------
    histories : ndarray of shape (n_samples, length)
        The readings, oldest first, for `DelayEmbedder(layout="histories")`.
    state : ndarray of shape (n_samples,)
        The hidden arclength at the last reading, uniform on [0, 1].

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 6. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_closed_curve
    >>> histories, state = make_closed_curve(100, random_state=0)
    >>> histories.shape, state.shape
    ((100, 3), (100,))
    """
    return _histories(lambda s: closed_curve(s)[..., 1], n_samples, length, step, noise, random_state)


def _histories(
    read: Callable[[Floats], Floats], n_samples: int, length: int, step: float, noise: float, seed: Seed
) -> tuple[Floats, Floats]:
    generator = _make_generator(seed)
    states = _uniform_states(n_samples, 1, generator)
    return _add_noise(read(states + _time_offsets(length, step)), noise, generator), states[:, 0]


def make_cusp(
    n_samples: int = 5000,
    *,
    moving: str = "x",
    length: int = 3,
    step: float = 0.5,
    noise: float = 0.0,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate histories on the `cusp` surface.

    Parameters
    ----------
    n_samples : int, default=5000
        The number of histories.
    moving : {"x", "beta1"}, default="x"
        The coordinate that grows along a history. With `"x"`, only β₂ is read (section 4.2).
        With `"beta1"`, both β₁ and β₂ are (section 4.1).
    length : int, default=3
        The number of readings in each history.
    step : float, default=0.5
        How far that coordinate moves between readings.
    noise : float, default=0.0
        The standard deviation of Gaussian noise on each reading.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    histories : ndarray of shape (n_samples, length) or (n_samples, length, 2)
        The readings, oldest first, for `DelayEmbedder(layout="histories")`.
    state : ndarray of shape (n_samples, 2)
        The hidden `(x, β₁)` at reading `length // 2`, the middle one, uniform on [-1, 1]².

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, sections 4.1 and 4.2, figures 7 and 8. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_cusp
    >>> histories, state = make_cusp(100, moving="beta1", random_state=0)
    >>> histories.shape, state.shape
    ((100, 3, 2), (100, 2))
    """
    check_option(moving, "moving", ("x", "beta1"))
    generator = _make_generator(random_state)
    state = 2 * _uniform_states(n_samples, 2, generator) - 1
    return _add_noise(_cusp_histories(state, moving, length, step), noise, generator), state


def make_cusp_bursts(
    n_bursts: int = 2000,
    burst_size: int = 50,
    *,
    spread: float = 0.01,
    length: int = 3,
    step: float = 0.5,
    noise: float = 0.0,
    random_state: Seed = None,
) -> tuple[Floats, Floats, Integers]:
    """Generate histories of β₂ on the `cusp`, moving in x, from bursts of nearby states.

    Parameters
    ----------
    n_bursts : int, default=2000
        The number of bursts. Their centres are uniform on the square.
    burst_size : int, default=50
        The number of rows in each burst.
    spread : float, default=0.01
        The standard deviation of each hidden coordinate within a burst.
    length : int, default=3
        The number of readings in each history.
    step : float, default=0.5
        How far x moves between readings.
    noise : float, default=0.0
        The standard deviation of Gaussian noise on each reading.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    histories : ndarray of shape (n_bursts * burst_size, length)
        The readings, as in `make_cusp`.
    state : ndarray of shape (n_bursts * burst_size, 2)
        The hidden state of each row.
    bursts : ndarray of shape (n_bursts * burst_size,)
        The burst of each row, for `MahalanobisDiffusionMap.fit`. A burst's rows are adjacent.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 9. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_cusp_bursts
    >>> histories, state, bursts = make_cusp_bursts(2, 3, random_state=0)
    >>> bursts
    array([0, 0, 0, 1, 1, 1])
    """
    generator = _make_generator(random_state)
    state, bursts = _burst_states(n_bursts, burst_size, spread, -1, generator)
    return _add_noise(_cusp_histories(state, "x", length, step), noise, generator), state, bursts


def _cusp_histories(state: Floats, moving: str, length: int, step: float) -> Floats:
    offsets = _time_offsets(length, step)
    path = state[:, None] + np.outer(offsets - offsets[length // 2], [moving == "x", moving == "beta1"])
    return cusp(path) if moving == "x" else np.stack([path[..., 1], cusp(path)], axis=-1)


def make_mushroom(
    n_samples: int = 2000, *, noise: float = 0.0, random_state: Seed = None
) -> tuple[Floats, Floats]:
    """Generate the images of independent points under the `mushroom` map.

    Parameters
    ----------
    n_samples : int, default=2000
        The number of points.
    noise : float, default=0.0
        The standard deviation of Gaussian noise on each reading.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The readings.
    state : ndarray of shape (n_samples, 2)
        The hidden points, uniform on the unit square.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, figure 13. arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_mushroom
    >>> X, state = make_mushroom(100, random_state=0)
    >>> X.shape
    (100, 2)
    """
    generator = _make_generator(random_state)
    state = _uniform_states(n_samples, 2, generator)
    return _add_noise(mushroom(state), noise, generator), state


def make_mushroom_bursts(
    n_bursts: int = 2000,
    burst_size: int = 50,
    *,
    spread: float = 0.01,
    noise: float = 0.0,
    random_state: Seed = None,
) -> tuple[Floats, Floats, Integers]:
    """Generate bursts of nearby points in the unit square, read through the `mushroom` map.

    Parameters
    ----------
    n_bursts : int, default=2000
        The number of bursts. Their centres are uniform on the square.
    burst_size : int, default=50
        The number of rows in each burst.
    spread : float, default=0.01
        The standard deviation of each hidden coordinate within a burst.
    noise : float, default=0.0
        The standard deviation of Gaussian noise on each reading.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    X : ndarray of shape (n_bursts * burst_size, 2)
        The readings.
    state : ndarray of shape (n_bursts * burst_size, 2)
        The hidden state of each row.
    bursts : ndarray of shape (n_bursts * burst_size,)
        The burst of each row, for `MahalanobisDiffusionMap.fit`. A burst's rows are adjacent.

    References
    ----------
    Singer and Coifman (2008). Non-linear independent component analysis with diffusion maps. Applied and
    Computational Harmonic Analysis 25, 226.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_mushroom_bursts
    >>> X, state, bursts = make_mushroom_bursts(100, 20, random_state=0)
    >>> X.shape
    (2000, 2)
    """
    generator = _make_generator(random_state)
    state, bursts = _burst_states(n_bursts, burst_size, spread, 0, generator)
    return _add_noise(mushroom(state), noise, generator), state, bursts


def make_mushroom_walk(
    n_samples: int = 50_000, *, step: float = 0.02, noise: float = 0.0, random_state: Seed = None
) -> tuple[Floats, Floats]:
    """Generate one random walk in the unit square, read through the `mushroom` map.

    Parameters
    ----------
    n_samples : int, default=50_000
        The number of time steps.
    step : float, default=0.02
        The standard deviation of a step in each hidden coordinate. The walls reflect.
    noise : float, default=0.0
        The standard deviation of Gaussian noise on each reading.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The readings, in time order.
    state : ndarray of shape (n_samples, 2)
        The hidden positions.

    References
    ----------
    Singer and Coifman (2008). Non-linear independent component analysis with diffusion maps. Applied and
    Computational Harmonic Analysis 25, 226.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_mushroom_walk
    >>> X, state = make_mushroom_walk(1000, random_state=0)
    >>> bool(0 <= state.min() and state.max() <= 1)
    True
    """
    check_number(n_samples, "n_samples", integer=True, at_least=1)
    check_number(step, "step", above=0)
    generator = _make_generator(random_state)
    unbounded = generator.random(2) + generator.normal(0, step, (n_samples, 2)).cumsum(axis=0)
    # Reflection at every integer keeps the walk in the unit square.
    state = np.abs(unbounded - 2 * np.round(unbounded / 2))
    return _add_noise(mushroom(state), noise, generator), state


def make_lorenz(
    n_samples: int = 10_000, *, step: float = 0.02, noise: float = 0.0, random_state: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Record the three variables of the Lorenz system, with the parameters 10, 28 and 8/3.

    Parameters
    ----------
    n_samples : int, default=10_000
        The number of time steps.
    step : float, default=0.02
        The time between readings. One turn round a wing of the attractor takes about 0.75.
    noise : float, default=0.0
        The standard deviation of Gaussian noise on each reading. The variables' own are about 8.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    readings : DataFrame with the columns x, y and z
        One row for each time step.
    state : DataFrame
        The same without noise.

    References
    ----------
    Lorenz (1963). Deterministic nonperiodic flow. Journal of the Atmospheric Sciences 20, 130.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_lorenz
    >>> readings, state = make_lorenz(100, random_state=0)
    >>> readings.shape
    (100, 3)
    """
    check_number(n_samples, "n_samples", integer=True, at_least=1)
    check_number(step, "step", above=0)
    generator = _make_generator(random_state)
    state = lorenz_orbit(generator.normal(1, 0.1, 3), n_samples, step)
    readings = _add_noise(state, noise, generator)
    return pd.DataFrame(readings, columns=list("xyz")), pd.DataFrame(state, columns=list("xyz"))


def make_heartbeats(
    n_samples: int = 3000, *, noise: float = 0.03, random_state: Seed = None
) -> tuple[pd.DataFrame, Floats]:
    """Record a stylised ECG and blood pressure, at a wandering rate of about 40 steps a beat.

    Parameters
    ----------
    n_samples : int, default=3000
        The number of time steps.
    noise : float, default=0.03
        The standard deviation of Gaussian noise on each reading. Both signals peak at about 1.
    random_state : int, Generator, RandomState or None, default=None
        An integer makes the data repeatable.

    Returns
    -------
    readings : DataFrame with the columns ecg and pressure
        One row for each time step.
    phase : ndarray of shape (n_samples,)
        The time since the last R wave, as a fraction of the beat.

    Examples
    --------
    >>> from skmanifoldot.datasets import make_heartbeats
    >>> readings, phase = make_heartbeats(random_state=0)
    >>> print(f"{phase[readings['pressure'] > 0.9].mean():.2f}")
    0.25
    """
    check_number(n_samples, "n_samples", integer=True, at_least=1)
    generator = _make_generator(random_state)
    beats = generator.uniform(36, 44, n_samples // 36 + 2).cumsum()
    phase = np.interp(beats[0] + np.arange(n_samples), beats, np.arange(len(beats))) % 1
    return pd.DataFrame(_add_noise(heartbeat(phase), noise, generator), columns=["ecg", "pressure"]), phase


def _make_generator(seed: Seed) -> Generator:
    """Return a generator for any of scikit-learn's or NumPy's kinds of seed."""
    # NumPy takes a RandomState here only from version 2.2.
    return np.random.default_rng(seed.randint(2**31, size=4) if isinstance(seed, RandomState) else seed)


def _uniform_states(n_samples: int, dimension: int, generator: Generator) -> Floats:
    check_number(n_samples, "n_samples", integer=True, at_least=1)
    return generator.random((n_samples, dimension))


def _burst_states(
    n_bursts: int, burst_size: int, spread: float, lowest: float, generator: Generator
) -> tuple[Floats, Integers]:
    """Draw round clouds with centres in the square from `lowest` to 1, and label each row with its cloud."""
    check_number(n_bursts, "n_bursts", integer=True, at_least=1)
    check_number(burst_size, "burst_size", integer=True, at_least=1)
    check_number(spread, "spread", above=0)
    bursts = np.arange(n_bursts * burst_size) // burst_size
    return generator.normal(generator.uniform(lowest, 1, (n_bursts, 2))[bursts], spread), bursts


def _time_offsets(length: int, step: float) -> Floats:
    """Return the state at each reading of a history, relative to the last."""
    check_number(length, "length", integer=True, at_least=1)
    check_number(step, "step", above=0)
    return step * np.arange(1.0 - length, 1)


def _add_noise(readings: Floats, noise: float, generator: Generator) -> Floats:
    check_number(noise, "noise", at_least=0)
    return generator.normal(readings, noise) if noise else readings
