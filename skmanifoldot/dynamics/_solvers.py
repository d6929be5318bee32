"""The ways to find a map between two sensors, and the choice among them.

Each solver takes a `Problem`, and returns a `Solution`, or None where it does not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skmanifoldot._geometry.robust import thin
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.dynamics._basis import CellBasis, LinearMap, LocalLinearMap, spaced_lags
from skmanifoldot.dynamics._curves import at_ranks, count_levels, level_means, matching_ranks
from skmanifoldot.dynamics._filter import impulse_response
from skmanifoldot.dynamics._matching import rise
from skmanifoldot.dynamics._mismatch import LARGE_MISMATCH, MismatchScorer, hold_out
from skmanifoldot.dynamics._pairwise import maximum_likelihood_maps
from skmanifoldot.dynamics._problem import Problem
from skmanifoldot.dynamics._search import N_CELLS, REFINE, RISING_BONUS, Candidate, Search
from skmanifoldot.dynamics._sensor import WindowMap, probes

# The least mean squared change across a window, as a fraction of the variance: that of a sine over a ninth of
# its period.
LEAST_MOTION = 0.5
# Ranks among this many histories are as exact as the cells can follow.
MAX_RANKED = 20_000
# A filter reads at most this many steps, unless `window` asks for more.
LONGEST_FILTER = 512


@dataclass(frozen=True)
class Solution:
    """Maps into the target's own channels and units."""

    problem: Problem
    solver: str
    maps: list[WindowMap]
    """The best first. Others, such as its mirror image, follow where there are anchors to choose by."""
    scorer: MismatchScorer
    misfit: float
    """That of the best map, on held-out rows."""


Solver = Callable[[Problem, MismatchScorer], Solution | None]


def solve(problem: Problem) -> Solution:
    """Try the solvers that apply, until one fits. Return the best solution."""
    one_walk = problem.diffusive and problem.source.signal.values.shape[1] == 1
    solvers: list[Solver] = [by_likelihood] if one_walk else [by_matching, partial(by_matching, evenly=True)]
    if problem.forced:
        # A function of a random walk's present reading is a random walk too, and is the simpler map.
        solvers.insert(int(problem.diffusive and problem.target.time_scale.diffusive), by_filter)
    scorer, tried = MismatchScorer.of(problem), []
    for solver in [by_curve, *solvers] if problem.settings.histories else solvers:
        if solution := solver(problem, scorer):
            if solution.misfit < LARGE_MISMATCH:
                return solution
            tried.append(solution)
    return min(tried, key=lambda solution: solution.misfit)


def by_matching(problem: Problem, scorer: MismatchScorer, evenly: bool = False) -> Solution:
    """Search for the map whose windows match the target's; `evenly`, whatever the shares of the regimes."""
    if not (problem.settings.anchored or problem.longest_shift or problem.diffusive):
        # Windows so short show little more than the histogram, which many maps would match.
        windows = probes(problem.target.signal, problem.lags)
        if np.square(windows[:, 0] - windows[:, -1]).mean() < LEAST_MOTION:
            raise ValueError(
                f"In runs of {problem.run_length} readings the target hardly moves, so the motion cannot "
                "tell the right map from others. Record longer runs or histories, at best a cycle or more, "
                "or pass anchors."
            )
    training, held_out = _split(problem)
    search = Search.among(training, problem, evenly)
    starts = _likeliest(search) if problem.diffusive else []
    return _finish("matching", search, search.run(starts + search.folded_starts()), scorer, held_out)


def by_likelihood(problem: Problem, scorer: MismatchScorer) -> Solution:
    """Find the function of a random walk that makes the target's pairs of readings likeliest."""
    training, held_out = _split(problem)
    search = Search.among(training, problem)
    candidates = search.distinct(_likeliest(search))[: 2 if problem.settings.anchored else 1]
    return _finish("likelihood", search, candidates, scorer, held_out)


def by_filter(problem: Problem, scorer: MismatchScorer) -> Solution:
    """Give the source the target's spectrum."""
    source, target, settings = problem.source.signal, problem.target, problem.settings
    response = impulse_response(source, target.signal, problem.window_near(LONGEST_FILTER))
    rows = thin(np.flatnonzero(target.signal.age >= 0), MAX_RANKED)
    to_units = LinearMap.fit(target.signal.values[rows], target.readings.values[rows])
    function = replace(to_units, coefficients=np.concatenate(response) @ to_units.coefficients)
    found, held_out = WindowMap.of(function, problem.source, np.arange(len(response))), _split(problem)[1]
    # The other solvers give the target's histogram by design. A filter misses it if a sensor is not linear.
    output = target.scaler(found.apply(source, thin(held_out, MAX_RANKED), settings.n_threads))
    ours, theirs = (
        np.quantile(each, np.arange(0.5, 100) / 100, axis=0) for each in (output, target.signal.values[rows])
    )
    misfit = max(scorer.misfit(found, source, held_out, settings.n_threads), np.square(ours - theirs).mean())
    return Solution(problem, "filter", [found], scorer, float(misfit))


def by_curve(problem: Problem, scorer: MismatchScorer) -> Solution | None:
    """Match whole histories by their rank, if those of both sensors lie on curves that move alike."""
    source, target, length = problem.source.signal, problem.target.signal, problem.run_length
    ends, target_ends = (thin(np.flatnonzero(x.age >= length - 1), MAX_RANKED) for x in (source, target))
    whole, lags = spaced_lags(length), spaced_lags(problem.settings.window or length)
    if not (found := matching_ranks(source.windows(ends, whole), target.windows(target_ends, whole))):
        return None
    (directions, errors, target_ranks), n_levels = found, count_levels(len(target_ends))
    readings = level_means(target_ranks, problem.target.readings.values[target_ends], n_levels)
    pasts = level_means(target_ranks, target.windows(target_ends, scorer.lags), n_levels)
    rises = [rise(source.values[ends], at_ranks(ranks, pasts[:, 0])) for ranks in directions]
    directions = directions[np.argsort(errors - RISING_BONUS * np.array(rises))]
    windows = source.windows(ends, lags)
    basis = CellBasis.fit(windows, N_CELLS, decay=0, level_free=problem.source.drifts)
    cells, held_out = basis.encode(windows), hold_out(ends, 0, problem.cycle)[1]

    def learn(values: Floats, weights: Any = 1) -> WindowMap:
        return WindowMap.of(LocalLinearMap.fit(cells, values, weights), problem.source, lags)

    maps = [learn(at_ranks(ranks, readings)) for ranks in directions]
    past = at_ranks(directions[0], pasts).reshape(len(ends), -1)
    scorer = replace(scorer, earlier=learn(past, ~np.isin(ends, held_out)))
    misfit = scorer.misfit(maps[0], source, held_out, problem.settings.n_threads)
    return Solution(problem, "curve", maps, scorer, misfit)


def _split(problem: Problem) -> tuple[Integers, Integers]:
    """Return the ends of the source's windows for training, and of those that are held out."""
    ends = np.flatnonzero(problem.source.signal.age >= problem.depth)
    return hold_out(ends, problem.lags[-1], problem.cycle)


def _likeliest(search: Search) -> list[Candidate]:
    problem = search.problem
    maps = maximum_likelihood_maps(problem.source, problem.target, int(problem.lags[1]), search.rows)
    return [search.fitted(problem.windows[0], values) for values in maps[: REFINE.n_best]]


def _finish(
    solver: str, search: Search, candidates: list[Candidate], scorer: MismatchScorer, held_out: Integers
) -> Solution:
    problem = search.problem
    maps = [search.refined(each) for each in (search.at_best_window(candidates[0]), *candidates[1:])]
    misfit = scorer.misfit(maps[0], problem.source.signal, held_out, problem.settings.n_threads)
    return Solution(problem, solver, maps, scorer, misfit)
