"""The causal filter that gives one random signal the spectrum of another.

The source's autoregression whitens it, and the inverse of the target's colours the result. Of all filters
with that effect on the spectrum, this one responds soonest (it has minimum phase).
"""

import numpy as np

from skmanifoldot._geometry.robust import thin
from skmanifoldot._typing import Floats
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import LinearMap, leading_axes

# Lags enough for a few resonances or the edge of a band, and rows that fix so many coefficients to under 1%.
ORDER, MAX_ROWS = 32, 50_000
# The response is cut where the rest holds this fraction of its energy.
TAIL = 1e-4


def impulse_response(source: Recording, target: Recording, at_most: int) -> Floats:
    """Return the filter between two scaled signals, with shape (lags, source channels, target channels)."""
    order = min(ORDER, at_most)
    whitening, ours = _autoregression(source, order)
    colouring, theirs = _autoregression(target, order)
    mixing = _mixing(ours, theirs)
    response = np.zeros((order + max(at_most, order + 1), *mixing.shape))
    response[order], response[order + 1 : 2 * order + 1] = mixing, -whitening @ mixing
    for lag in range(order, len(response)):
        response[lag] += (response[lag - order : lag][::-1] @ colouring).sum(axis=0)
    response = response[order : order + at_most]
    energy = np.square(response).sum(axis=(1, 2)).cumsum()
    return response[: 1 + energy.searchsorted((1 - TAIL) * energy[-1])]


def _autoregression(signal: Recording, order: int) -> tuple[Floats, Floats]:
    """Return the coefficients at lags 1 to `order`, and the innovations."""
    n_channels = signal.values.shape[1]
    ends = thin(np.flatnonzero(signal.age >= order), MAX_ROWS // n_channels)
    past, present = signal.windows(ends, np.arange(1, order + 1)), signal.values[ends]
    forecast = LinearMap.fit(past, present)
    return forecast.coefficients.reshape(order, n_channels, n_channels), present - forecast(past)


def _mixing(ours: Floats, theirs: Floats) -> Floats:
    """Return the matrix that carries each principal axis of our innovations onto that of theirs."""
    rank = min(ours.shape[1], theirs.shape[1])
    our_axes, their_axes = leading_axes(ours, rank), leading_axes(theirs, rank)
    our_sizes, their_sizes = (ours @ our_axes).std(axis=0), (theirs @ their_axes).std(axis=0)
    # With as many channels on both sides, each is taken to answer its own.
    turn = our_axes.T @ their_axes if ours.shape[1] == theirs.shape[1] else np.eye(rank)
    return (our_axes / (our_sizes + 1e-6 * our_sizes[0] + 1e-12)) @ turn @ (their_axes * their_sizes).T
