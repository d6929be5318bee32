"""The solver's maps at every shift in time, among which anchors choose."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import (
    SAMPLED_ROWS,
    CellBasis,
    Function,
    LinearMap,
    LocalLinearMap,
    spaced_lags,
)
from skmanifoldot.dynamics._problem import Problem
from skmanifoldot.dynamics._sensor import WindowMap

# Each shifted map is learned in this many cells.
N_CELLS = 256
# The shifts that are tried, as fractions of the longest. They are denser near the solver's own guess.
DELAYS, LEADS = np.linspace(0, 1, 64) ** 1.5, np.linspace(0, 1, 17)[1:] ** 2
# Delays reach a cycle. Leads are forecasts, and reach this fraction of one.
LONGEST_LEAD = 0.3

# A function of the readings at some lags, and the matrix that takes it to the target's channels.
Term = tuple[Function, Integers, Floats]


@dataclass(frozen=True)
class ShiftedMaps:
    """Each map at each shift, learned as a function of the present window, so that none reads the future."""

    maps: list[WindowMap]
    lags: Integers
    windows: Floats
    values: Floats
    """At those windows. Shape (channels, windows, maps, shifts)."""
    learn: Callable[[Floats], Function]

    @classmethod
    def of(cls, problem: Problem, maps: list[WindowMap], source: Recording) -> Self:
        """Translate some stretches of the scaled source."""
        signal, longest = problem.source.signal, max(int(each.lags[-1]) + 1 for each in maps)
        span = max(problem.cycle, problem.windows[-1], longest)
        window = max(longest, problem.window_near(span))
        lags = np.unique(np.concatenate([spaced_lags(window), *(each.lags for each in maps)]))

        room = problem.run_length - window
        delay, lead = min(span, room // 2), min(round(LONGEST_LEAD * span), room // 4)
        ends = np.flatnonzero((signal.age >= max(window, longest + delay) - 1) & (signal.ahead >= lead))
        # Consecutive rows have most of their shifted rows in common, so fewer need translating.
        length = max(1, min(span // 4, len(ends) // SAMPLED_ROWS))
        starts = length * subsample(len(ends) // length, SAMPLED_ROWS // length)
        ends, steps = ends[starts[:, None] + np.arange(length)].ravel(), np.arange(-lead, delay + 1)
        rows, positions = np.unique(ends[:, None] - steps, return_inverse=True)
        translations = np.array([each.apply(source, rows, problem.settings.n_threads) for each in maps])
        interpolation = (1 - np.abs(np.r_[delay * DELAYS, -lead * LEADS][:, None] - steps)).clip(0)
        values = np.einsum("sk,mnkc->cnms", interpolation, translations[:, positions], optimize=True)

        windows = source.windows(ends, lags)
        # The shifts of a filter are filters too.
        if isinstance(maps[0].function, LinearMap):
            return cls(maps, lags, windows, values, partial(LinearMap.fit, windows))
        basis = CellBasis.fit(windows, N_CELLS, decay=0.5, level_free=problem.source.drifts)
        return cls(maps, lags, windows, values, partial(LocalLinearMap.fit, basis.encode(windows)))

    def __call__(self, windows: Floats) -> Floats:
        """Return all translations of windows at `lags`, with shape (channels, windows, maps * shifts)."""
        values = np.array([self.learn(each.reshape(len(each), -1))(windows) for each in self.values])
        # Learning blunts a spike, so an unshifted map serves as it is.
        unshifted = [each.function(windows[:, self.lags.searchsorted(each.lags)]) for each in self.maps]
        values[..., :: self.values.shape[-1]] = np.transpose(unshifted)
        return values

    def mixed(self, gains: Floats) -> list[Term]:
        """Return terms that add up to the translations times `gains`, of shape (channels, maps * shifts)."""
        gains = gains.reshape(len(gains), len(self.maps), -1)
        shifted = self.learn(np.einsum("cnms,cms->nc", self.values[..., 1:], gains[..., 1:]))
        unshifted = [(each.function, each.lags, np.diag(gains[:, k, 0])) for k, each in enumerate(self.maps)]
        return [(shifted, self.lags, np.diag(1.0 * gains[..., 1:].any(axis=(1, 2)))), *unshifted]

    def recent_motion(self, scale: Floats) -> Function:
        """Return the principal components of the best translation's last cycle, with channels of `scale`."""
        delays = DELAYS.searchsorted(np.linspace(0, 1, 24))
        translated = np.moveaxis(self.values[:, :, 0, delays], 0, -1) / scale
        return self.learn(LinearMap.onto_components(translated, 8, decay=1)(translated))
