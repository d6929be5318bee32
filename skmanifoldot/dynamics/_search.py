"""The search for a map whose windows are distributed like the target's.

From each start, pair windows of the translation with windows of the target, move the map toward the
paired readings, and repeat. After each stage only the best candidates go on.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.robust import stratified_sample, thin
from skmanifoldot._parallel import thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.dynamics._basis import CellBasis, first_component, spaced_lags
from skmanifoldot.dynamics._curves import at_ranks, level_means
from skmanifoldot.dynamics._matching import (
    Pairs,
    in_even_order,
    in_spatial_order,
    pair_by_transport,
    pair_with_nearest,
    rise,
    squared_differences,
)
from skmanifoldot.dynamics._problem import Problem

# More cells fit the chance differences between two recordings, and fewer blur a spike.
N_CELLS = 128
# Windows that are matched, and single rows on which cells, starts and shifts are found.
N_WINDOWS, N_ROWS = 1024, 4096
# Fractions of the readings below the place where a start folds. A fold at 0 is a monotone map. Long windows
# need only two starting folds.
FOLDS, LONG_FOLDS = (0, 0.25, 0.5, 0.75), (0, 0.5)
# The levels at which a start matches the two histograms.
N_LEVELS = 40
# Over-relaxation of each update. The pairs are made under the current map, so they understate its error.
RELAXATION = 1.3
# Added to each cell's weight in an update, so that a nearly empty cell keeps its value.
LEAST_MASS = 0.5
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
    """Rounds of pairing, each on one of `n_batches` parts of the windows."""

    name: str
    pair: Callable[[Floats, Floats], Pairs]
    n_batches: int
    n_rounds: int


EXPLORE = Stage("Trying starts", pair_by_transport, n_batches=8, n_rounds=6)
REFINE = Stage("Refining the best", pair_by_transport, n_batches=4, n_rounds=8)
COMPARE = Stage("Comparing them", pair_with_nearest, n_batches=1, n_rounds=3)
N_REFINED, N_COMPARED = 5, 3
# Maps are the same if they differ by this fraction of the variance, and fit alike within this loss.
SAME_MAP, ALIKE = 0.03, 0.8


@dataclass(frozen=True)
class Candidate:
    """A map, as its value in each cell of the basis for one window length."""

    window: int
    values: Floats
    loss: float = np.inf
    partners: Integers = field(default_factory=lambda: np.empty((2, 0), np.intp))
    """From the last round: positions among the search's rows, and the rows of the target paired with them."""


class Batch(NamedTuple):
    """What all candidates are matched on in one round."""

    positions: Integers
    shares: dict[int, csr_array]
    target_rows: Integers
    wanted: Floats


@dataclass(frozen=True)
class Search:
    """The source's windows on which maps are tried, encoded once in the basis of each window length."""

    problem: Problem
    rows: Integers
    windows: Integers
    """Shape (windows, lags): positions in `rows`. In spatial order, so every k-th covers them evenly."""
    sample: Integers
    """A random few positions in `rows`."""
    bases: dict[int, CellBasis]
    shares: dict[int, csr_array]
    target_ends: Integers
    """In spatial order."""

    @classmethod
    def among(cls, ends: Integers, problem: Problem, evenly: bool = False) -> Self:
        """Draw the source's windows from among those at `ends`. `evenly` gives all regimes equal shares."""
        source, target, rng = problem.source.signal, problem.target.signal, problem.settings.rng
        order = in_even_order if evenly else in_spatial_order
        target_ends = order(target, np.flatnonzero(target.age >= problem.depth), problem.lags, rng)
        ends = stratified_sample(order(source, ends, problem.lags, rng), N_WINDOWS, rng)
        rows, windows = np.unique(ends[:, None] - problem.lags, return_inverse=True)
        sample = rng.choice(windows.ravel(), min(N_ROWS, windows.size), replace=False)
        # The present reading alone is needed in any case, to choose the shift.
        lengths = sorted({1, *problem.windows})

        def encode(window: int) -> tuple[CellBasis, csr_array]:
            readings = source.windows(rows, spaced_lags(window))
            basis = CellBasis.fit(readings[sample], N_CELLS, level_free=problem.source.drifts)
            return basis, basis.encode(readings).shares

        encoded = thread_map(encode, lengths, problem.settings.n_threads)
        bases, shares = (dict(zip(lengths, part, strict=True)) for part in zip(*encoded, strict=True))
        return cls(problem, rows, windows, sample, bases, shares, target_ends)

    def run(self, starts: list[Candidate]) -> list[Candidate]:
        """Return the best map that these starts lead to, and after it any others that fit alike."""
        survivors = self._advance(EXPLORE, starts)[:N_REFINED]
        refined = self._advance(REFINE, thread_map(self._aligned, survivors, self.problem.settings.n_threads))
        best, *others = self._advance(COMPARE, self.distinct(refined)[:N_COMPARED])
        return [self._aligned(best), *(other for other in others if other.loss < best.loss + ALIKE)]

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
        """Fit a value in each cell to `readings`: local means, plus those of the residuals."""
        shares = self.shares[window][positions]
        mass = shares.sum(axis=0)[:, None] + 1e-9
        means = shares.T @ readings / mass
        return Candidate(window, means + shares.T @ (readings - shares @ means) / mass)

    def translation(self, candidate: Candidate) -> Floats:
        """Return a map's values at `rows`."""
        return self.shares[candidate.window] @ candidate.values

    def _advance(self, stage: Stage, candidates: list[Candidate]) -> list[Candidate]:
        """Improve all candidates on the same batches, so that chance favours none, and sort them."""
        problem, settings = self.problem, self.problem.settings
        batches, lengths = [], {candidate.window for candidate in candidates}
        for round_number in range(stage.n_rounds):
            # An odd stride visits every batch, and dissimilar ones in succession.
            positions = self.windows[3 * round_number % stage.n_batches :: stage.n_batches]
            rows = stratified_sample(self.target_ends, len(positions), settings.rng)[:, None] - problem.lags
            shares = {window: self.shares[window][positions.ravel()] for window in lengths}
            batches.append(Batch(positions, shares, rows, problem.target.signal.values.take(rows, axis=0)))
        improve, progress = partial(self._improved, stage, batches), stage.name if settings.verbose else None
        return sorted(
            thread_map(improve, candidates, settings.n_threads, progress), key=lambda each: each.loss
        )

    def _improved(self, stage: Stage, batches: list[Batch], candidate: Candidate) -> Candidate:
        window, values, costs = candidate.window, candidate.values, []
        for batch in batches:
            shares = batch.shares[window]
            translation = (shares @ values).reshape(batch.wanted.shape)
            pairs = stage.pair(translation, batch.wanted)
            costs.append(pairs.cost)
            totals, counts = pairs.sums(batch.wanted, len(translation))
            residuals = (totals - counts[:, None, None] * translation).reshape(-1, values.shape[1])
            sums = shares.T @ np.column_stack([counts.repeat(len(self.problem.lags)), residuals])
            values = values + RELAXATION * sums[:, 1:] / (sums[:, :1] + LEAST_MASS)

        loss = np.log(np.mean(costs[-2:]).clip(0) + LEAST_COST)
        loss += WINDOW_PENALTY * self.problem.windows.index(window)
        present = self.problem.source.signal.values[self.rows[batch.positions[:, 0]]]
        loss -= RISING_BONUS * rise(present, translation[:, 0])
        partners = np.stack([batch.positions[pairs.source].ravel(), batch.target_rows[pairs.target].ravel()])
        return Candidate(window, values, loss, partners)

    def _aligned(self, candidate: Candidate) -> Candidate:
        """Shift a map in time so that the present reading best predicts it."""
        target, longest = self.problem.target, self.problem.longest_shift
        positions, partners = candidate.partners
        usable = np.flatnonzero(target.signal.has_room(partners, longest, longest))
        if candidate.window == 1 or not len(usable):
            return candidate
        some, shifts = thin(usable, N_ROWS), np.arange(-longest, longest + 1)
        shifted = target.signal.windows(partners[some], -shifts)
        cells = self.shares[1][positions[some]]
        sums = cells.T @ (shifted - shifted.mean(axis=0)).reshape(len(some), -1)
        explained = (np.square(sums) / (cells.sum(axis=0)[:, None] + 1e-9)).sum(axis=0) / len(some)
        present = self.problem.source.signal.values[self.rows[positions[some]]]
        loss = -explained.reshape(len(shifts), -1).mean(axis=1) - RISING_SHIFT * rise(
            present, shifted.swapaxes(0, 1)
        )
        readings = target.signal.values[partners[usable] + shifts[loss.argmin()]]
        return self.fitted(candidate.window, readings, positions[usable])
