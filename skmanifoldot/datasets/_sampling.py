"""The random draws that the generators share, each with the checks of its parameters."""

from typing import TypeAlias

import numpy as np
from numpy.random import Generator, RandomState

from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_number

Seed: TypeAlias = int | Generator | RandomState | None


def make_generator(seed: Seed) -> Generator:
    """Return a generator for any of scikit-learn's or NumPy's kinds of seed."""
    # NumPy takes a RandomState here only from version 2.2.
    return np.random.default_rng(seed.randint(2**31, size=4) if isinstance(seed, RandomState) else seed)


def uniform_states(n_samples: int, dimension: int, generator: Generator) -> Floats:
    """Draw points from the unit cube."""
    check_number(n_samples, "n_samples", integer=True, at_least=1)
    return generator.random((n_samples, dimension))


def burst_states(
    n_bursts: int, burst_size: int, spread: float, lowest: float, generator: Generator
) -> tuple[Floats, Integers]:
    """Draw round clouds with centres in the square from `lowest` to 1, and label each row with its cloud."""
    check_number(n_bursts, "n_bursts", integer=True, at_least=1)
    check_number(burst_size, "burst_size", integer=True, at_least=1)
    check_number(spread, "spread", above=0)
    bursts = np.arange(n_bursts * burst_size) // burst_size
    return generator.normal(generator.uniform(lowest, 1, (n_bursts, 2))[bursts], spread), bursts


def time_offsets(length: int, step: float) -> Floats:
    """Return the state at each reading of a history, relative to the last."""
    check_number(length, "length", integer=True, at_least=1)
    check_number(step, "step", above=0)
    return step * np.arange(1.0 - length, 1)


def add_noise(readings: Floats, noise: float, generator: Generator) -> Floats:
    """Add independent Gaussian noise to each reading."""
    check_number(noise, "noise", at_least=0)
    return generator.normal(readings, noise) if noise else readings
