"""The search for a map whose windows are distributed like the target's.

From each start, pair windows of the translation with windows of the target, move the map toward the
paired readings, and repeat. After each stage only the best candidates go on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from skmanifoldot._geometry.robust import stratified_sample, thin
from skmanifoldot._parallel import thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.dynamics._basis import CellBasis, Cells, LocalLinearMap, first_component, spaced_lags
from skmanifoldot.dynamics._curves import at_ranks, level_means
from skmanifoldot.dynamics._matching import (
    Pairs,
    evenly_drawn,
    pair_by_transport,
    pair_with_nearest,
    rise,
    squared_differences,
)
from skmanifoldot.dynamics._problem import Problem
from skmanifoldot.dynamics._rate import measured_weights
from skmanifoldot.dynamics._sensor import WindowMap

# More cells fit the chance differences between two recordings, and fewer blur a spike.
N_CELLS = 128
# Windows that are matched.
N_WINDOWS = 1024
# Fractions of the readings below the place where a start folds. A fold at 0 is a monotone map. Long windows
# need only two starting folds.
FOLDS, LONG_FOLDS = (0, 0.25, 0.5, 0.75), (0, 0.5)
# The levels at which a start matches the two histograms.
N_LEVELS = 40
# Each update is over-relaxed, as pairs that are made under the current map understate its error. This weight
# is added to each cell's, so that a nearly empty one keeps its value.
RELAXATION, LEAST_MASS = 1.3, 0.5
# A longer window must cut the cost by this fraction, since it also lets the map shift by a fraction of a
# step.
WINDOW_PENALTY = 0.1
# A map that rises with the source may cost this fraction more than one that does neither. Between equally
# good maps, chance makes about that difference.
RISING_BONUS = 0.15
# Among shifts, rising is worth this fraction of the variance: enough to settle a tie, as on a sine.
RISING_SHIFT = 0.03
# Costs below this fraction of the variance are all as good as none.
LEAST_COST = 1e-4


class Stage(NamedTuple):
    """Rounds of pairing for the `n_best` candidates, each on one of `n_batches` parts of the windows."""

    name: str
    pair: Callable[[Floats, Floats], Pairs]
    n_best: int | None
    n_batches: int
    n_rounds: int


EXPLORE = Stage("Trying starts", pair_by_transport, n_best=None, n_batches=8, n_rounds=6)
REFINE = Stage("Refining the best", pair_by_transport, n_best=5, n_batches=4, n_rounds=8)
COMPARE = Stage("Comparing them", pair_with_nearest, n_best=3, n_batches=1, n_rounds=3)
# Maps are the same if they differ by this fraction of the variance, and fit alike within this loss.
SAME_MAP, ALIKE = 0.03, 0.8


class Candidate(NamedTuple):
    """A map, as its value in each cell of the basis for one window length."""

    window: int
    values: Floats
    loss: float = np.inf


@dataclass(frozen=True)
class Search:
    """The source's windows on which maps are tried, encoded once in the basis of each window length."""

    problem: Problem
    rows: Integers
    windows: Integers
    """Shape (windows, lags): positions in `rows`. In order of time, so every k-th covers it evenly."""
    sample: Integers
    """A few positions of each window, on which cells and starts are found."""
    cells: dict[int, Cells]
    target_ends: Integers

    @classmethod
    def among(cls, ends: Integers, problem: Problem, evenly: bool = False) -> Self:
        """Draw the source's windows from among those at `ends`. `evenly` gives all regimes equal shares."""
        source, target, rng = problem.source.signal, problem.target.signal, problem.settings.rng
        target_ends = np.flatnonzero(target.age >= problem.depth)
        if evenly:
            ends = evenly_drawn(source, ends, problem.lags)
            target_ends = evenly_drawn(target, target_ends, problem.lags)
        ends = stratified_sample(ends, N_WINDOWS, rng)
        rows, windows = np.unique(ends[:, None] - problem.lags, return_inverse=True)
        sample = windows[:, spaced_lags(len(problem.lags), 4)].ravel()
        # The present reading alone is needed in any case, to choose the shift.
        lengths = sorted({1, *problem.windows})

        def encode(window: int) -> Cells:
            readings = source.windows(rows, spaced_lags(window))
            return CellBasis.fit(readings[sample], N_CELLS, level_free=problem.source.drifts).encode(readings)

        cells = dict(zip(lengths, thread_map(encode, lengths, problem.settings.n_threads), strict=True))
        return cls(problem, rows, windows, sample, cells, target_ends)

    def run(self, starts: list[Candidate]) -> list[Candidate]:
        """Return the best map that these starts lead to, and for anchors any others that fit alike."""
        best = self._advance(COMPARE, self.distinct(self._advance(REFINE, self._advance(EXPLORE, starts))))
        alike = [each for each in best if each.loss < best[0].loss + ALIKE]
        return [self._aligned(each) for each in (alike if self.problem.settings.anchored else best[:1])]

    def distinct(self, candidates: list[Candidate]) -> list[Candidate]:
        """Drop each map that is much the same as an earlier one."""
        values = np.array([self.translation(candidate)[self.sample] for candidate in candidates])
        is_copy = np.tril(squared_differences(values, values) < SAME_MAP, -1).any(axis=1)
        return [candidates[index] for index in np.flatnonzero(~is_copy)]

    def at_best_window(self, candidate: Candidate) -> Candidate:
        """Refit a map at each window length, and return the best."""
        refitted = [
            candidate if window == candidate.window else self.fitted(window, self.translation(candidate))
            for window in self.problem.windows
        ]
        return self._advance(COMPARE, refitted)[0]

    def folded_starts(self) -> list[Candidate]:
        """Return monotone and once-folded maps of the present reading that give the target's histogram."""
        problem, rng, n_rows = self.problem, self.problem.settings.rng, len(self.sample)
        target_rows = rng.choice(self.target_ends, n_rows) - rng.choice(problem.lags, n_rows)
        readings = problem.target.signal.values[target_rows]
        levels = level_means(first_component(readings), readings, min(N_LEVELS, n_rows))
        present, starts = first_component(problem.source.signal.values[self.rows[self.sample]]), []
        for fold in FOLDS:
            ranks = (np.abs(present - np.quantile(present, fold)).argsort().argsort() + 0.5) / n_rows
            for window in sorted({problem.windows[0], problem.windows[-1 if fold in LONG_FOLDS else 0]}):
                starts += [
                    self.fitted(window, at_ranks(way, levels), self.sample) for way in (ranks, 1 - ranks)
                ]
        return starts

    def fitted(self, window: int, readings: Floats, positions: Integers | slice = slice(None)) -> Candidate:
        """Fit each cell to `readings`: local means, which blunt a fold, plus those of the residuals."""
        shares = self.cells[window].shares[positions]
        mass = shares.sum(axis=0)[:, None] + 1e-9
        means = shares.T @ readings / mass
        return Candidate(window, means + shares.T @ (readings - shares @ means) / mass)

    def translation(self, candidate: Candidate) -> Floats:
        """Return a map's values at `rows`."""
        return self.cells[candidate.window].shares @ candidate.values

    def refined(self, candidate: Candidate) -> WindowMap:
        """Return the local linear map that fits the readings with which a candidate's are paired."""
        problem, cells = self.problem, self.cells[candidate.window]

        def regression(translation: Floats) -> LocalLinearMap:
            pairs = self._partners(translation)
            weights = measured_weights(problem.target.readings, pairs.target, problem.rate)
            totals, counts = pairs.sums(problem.target.readings.values, len(self.rows), weights)
            return LocalLinearMap.fit(cells, totals / counts[:, None], counts / counts.mean())

        # The candidate's means blunt a steep tail, and so mislead the first pairs there.
        first = regression(self.translation(candidate))
        function = regression(problem.target.scaler(first.at(cells)))
        return WindowMap.of(function, problem.source, spaced_lags(candidate.window))

    def _partners(self, translation: Floats) -> Pairs:
        """Pair all windows with fresh ones of the target. Return positions in `rows`, and target places."""
        rng, target = self.problem.settings.rng, self.problem.target.signal
        places = stratified_sample(self.target_ends, 2 * N_WINDOWS, rng)[:, None] - self.problem.lags
        pairs = pair_with_nearest(translation[self.windows], target.values[places])
        return pairs._replace(source=self.windows[pairs.source].ravel(), target=places[pairs.target].ravel())

    def _advance(self, stage: Stage, candidates: list[Candidate]) -> list[Candidate]:
        """Improve all candidates on the same batches, so that chance favours none, and sort them."""
        problem, settings, candidates = self.problem, self.problem.settings, candidates[: stage.n_best]
        batches, lengths = [], {candidate.window for candidate in candidates}
        for round_number in range(stage.n_rounds):
            positions = self.windows[round_number % stage.n_batches :: stage.n_batches]
            ends = stratified_sample(self.target_ends, len(positions), settings.rng)
            sliced = {window: self.cells[window].shares[positions.ravel()] for window in lengths}
            batches.append((sliced, problem.target.signal.windows(ends, problem.lags)))
        present = problem.source.signal.values[self.rows[positions[:, 0]]]

        def improved(candidate: Candidate) -> Candidate:
            (window, values, _), costs = candidate, []
            for shares, wanted in batches:
                translation = (shares[window] @ values).reshape(wanted.shape)
                pairs = stage.pair(translation, wanted)
                costs.append(pairs.cost)
                totals, counts = pairs.sums(wanted, len(translation))
                residuals = (totals - counts[:, None, None] * translation).reshape(-1, values.shape[1])
                sums = shares[window].T @ np.column_stack([counts.repeat(len(problem.lags)), residuals])
                values = values + RELAXATION * sums[:, 1:] / (sums[:, :1] + LEAST_MASS)
            loss = np.log(np.mean(costs[-2:]).clip(0) + LEAST_COST)
            loss += WINDOW_PENALTY * problem.windows.index(window)
            return Candidate(window, values, loss - RISING_BONUS * rise(present, translation[:, 0]))

        progress = stage.name if settings.verbose else None
        return sorted(thread_map(improved, candidates, settings.n_threads, progress), key=lambda c: c.loss)

    def _aligned(self, candidate: Candidate) -> Candidate:
        """Shift a map in time so that the present reading best predicts it."""
        target, longest = self.problem.target.signal, self.problem.longest_shift
        if candidate.window == 1:
            return candidate
        positions, partners, _ = self._partners(self.translation(candidate))
        if not len(usable := np.flatnonzero(target.has_room(partners, longest, longest))):
            return candidate
        some, shifts = thin(usable, len(self.sample)), np.arange(-longest, longest + 1)
        shifted, cells = target.windows(partners[some], -shifts), self.cells[1].shares[positions[some]]
        sums = cells.T @ (shifted - shifted.mean(axis=0)).reshape(len(some), -1)
        explained = (np.square(sums) / (cells.sum(axis=0)[:, None] + 1e-9)).sum(axis=0) / len(some)
        present = self.problem.source.signal.values[self.rows[positions[some]]]
        fits = explained.reshape(len(shifts), -1).mean(axis=1)
        best = np.argmax(fits + RISING_SHIFT * rise(present, shifted.swapaxes(0, 1)))
        return self.fitted(
            candidate.window, target.values[partners[usable] + shifts[best]], positions[usable]
        )
