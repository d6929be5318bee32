"""The ways to find a map between two sensors, and the choice among them.

Each solver takes a `Problem`, and returns a `Solution`, or None where it does not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skmanifoldot._geometry.robust import stratified_sample, thin
from skmanifoldot._parallel import thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.dynamics._basis import CellBasis, LinearMap, LocalLinearMap, spaced_lags, uneven_lags
from skmanifoldot.dynamics._curves import at_ranks, count_levels, level_means, matching_ranks
from skmanifoldot.dynamics._filter import impulse_response
from skmanifoldot.dynamics._matching import in_spatial_order, pair_with_nearest, rise
from skmanifoldot.dynamics._mismatch import LARGE_MISMATCH, MismatchScorer, hold_out
from skmanifoldot.dynamics._pairwise import maximum_likelihood_maps
from skmanifoldot.dynamics._problem import Problem
from skmanifoldot.dynamics._rate import measured_weights
from skmanifoldot.dynamics._search import N_CELLS, N_REFINED, N_WINDOWS, RISING_BONUS, Candidate, Search
from skmanifoldot.dynamics._sensor import WindowMap

# The last rounds match this fraction of the span. Once the map is nearly right, short windows pair more
# exactly.
FINAL_SPAN = 0.5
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
    scorer, tried = MismatchScorer.of(problem), []
    for solver in _solvers_for(problem):
        if solution := solver(problem, scorer):
            if solution.misfit < LARGE_MISMATCH:
                return solution
            tried.append(solution)
    return min(tried, key=lambda solution: solution.misfit)


def _solvers_for(problem: Problem) -> list[Solver]:
    one_walk = problem.diffusive and problem.source.signal.values.shape[1] == 1
    solvers: list[Solver] = [by_likelihood] if one_walk else [by_matching, partial(by_matching, evenly=True)]
    if problem.forced:
        # A function of a random walk's present reading is a random walk too, and is the simpler map.
        solvers.insert(int(problem.diffusive and problem.target.time_scale.diffusive), by_filter)
    return [by_curve, *solvers] if problem.settings.histories else solvers


def by_matching(problem: Problem, scorer: MismatchScorer, evenly: bool = False) -> Solution:
    """Search for the map whose windows match the target's; `evenly`, whatever the shares of the regimes."""
    search = Search.among(_split(problem)[0], problem, evenly)
    if not (problem.settings.anchored or problem.longest_shift or problem.diffusive):
        _require_motion(problem.target.signal.windows(search.target_ends, problem.lags), problem.run_length)
    starts = _likeliest(search) if problem.diffusive else []
    return _finish("matching", search, search.run(starts + search.folded_starts()), scorer)


def by_likelihood(problem: Problem, scorer: MismatchScorer) -> Solution:
    """Find the function of a random walk that makes the target's pairs of readings likeliest."""
    search = Search.among(_split(problem)[0], problem)
    return _finish("likelihood", search, search.distinct(_likeliest(search))[:2], scorer)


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
    (directions, target_ranks), n_levels = found, count_levels(len(target_ends))
    readings = level_means(target_ranks, problem.target.readings.values[target_ends], n_levels)
    pasts = level_means(target_ranks, target.windows(target_ends, scorer.lags), n_levels)
    directions.sort(
        key=lambda way: way.error - RISING_BONUS * rise(source.values[ends], at_ranks(way.ranks, pasts[:, 0]))
    )
    windows = source.windows(ends, lags)
    basis = CellBasis.fit(windows, N_CELLS, decay=0, level_free=problem.source.drifts)
    encoding, held_out = basis.encode(windows), hold_out(ends, 0, problem.cycle)[1]

    def learn(values: Floats, weights: Floats) -> WindowMap:
        return WindowMap.of(LocalLinearMap.fit(basis, encoding, values, weights), problem.source, lags)

    maps = [learn(at_ranks(way.ranks, readings), np.ones(len(ends))) for way in directions]
    past = at_ranks(directions[0].ranks, pasts).reshape(len(ends), -1)
    scorer = replace(scorer, earlier=learn(past, np.where(np.isin(ends, held_out), 0.0, 1.0)))
    return Solution(
        problem, "curve", maps, scorer, scorer.misfit(maps[0], source, held_out, problem.settings.n_threads)
    )


def _split(problem: Problem) -> tuple[Integers, Integers]:
    """Return the ends of the source's windows for training, and of those that are held out."""
    return hold_out(
        np.flatnonzero(problem.source.signal.age >= problem.depth), problem.lags[-1], problem.cycle
    )


def _likeliest(search: Search) -> list[Candidate]:
    problem = search.problem
    maps = maximum_likelihood_maps(problem.source, problem.target, int(problem.lags[1]), search.rows)
    return [search.fitted(problem.windows[0], values) for values in maps[:N_REFINED]]


def _finish(solver: str, search: Search, candidates: list[Candidate], scorer: MismatchScorer) -> Solution:
    """Refine the best candidate to a local linear map, and the others if there are anchors to choose by."""
    problem, (training, held_out) = search.problem, _split(search.problem)
    source, ends = problem.source.signal, np.flatnonzero(problem.source.signal.age >= problem.depth)
    best, others = search.at_best_window(candidates[0]), candidates[1:] if problem.settings.anchored else []
    settings = problem.settings
    jobs = [(best, training), *((other, ends) for other in others)]
    generators = settings.rng.spawn(len(jobs))
    first, *rest = thread_map(
        lambda k: _refit(search, *jobs[k], generators[k]), range(len(jobs)), settings.n_threads
    )
    maps = [_refit(search, best, ends, settings.rng, first), *rest]
    return Solution(problem, solver, maps, scorer, scorer.misfit(first, source, held_out, settings.n_threads))


def _refit(
    search: Search,
    candidate: Candidate,
    ends: Integers,
    rng: np.random.Generator,
    before: WindowMap | None = None,
) -> WindowMap:
    """Pair fresh windows under the map so far, and regress on the readings of their partners."""
    problem, basis = search.problem, search.bases[candidate.window]
    source, target, longest = problem.source.signal, problem.target, problem.lags[-1]
    lags = uneven_lags(int(min(longest, max(3, FINAL_SPAN * longest))) + 1, len(problem.lags))
    ends = stratified_sample(in_spatial_order(source, ends, lags, rng), N_WINDOWS, rng)
    rows, positions = np.unique(ends[:, None] - lags, return_inverse=True)
    windows = source.windows(rows, spaced_lags(candidate.window))
    encoding = basis.encode(windows)
    translation = target.scaler(before.function(windows)) if before else encoding.shares @ candidate.values

    partners = stratified_sample(search.target_ends, 2 * N_WINDOWS, rng)[:, None] - lags
    pairs = pair_with_nearest(translation[positions], target.signal.values[partners])
    pairs = pairs._replace(source=positions[pairs.source].ravel(), target=partners[pairs.target].ravel())
    weights = measured_weights(target.readings, pairs.target, problem.rate)
    totals, counts = pairs.sums(target.readings.values, len(rows), weights)
    function = LocalLinearMap.fit(basis, encoding, totals / counts[:, None], counts / counts.mean())
    return WindowMap.of(function, problem.source, spaced_lags(candidate.window))


def _require_motion(windows: Floats, run_length: int) -> None:
    """Refuse windows so short that they show little more than the histogram, which many maps would match."""
    if np.square(windows[:, 0] - windows[:, -1]).mean() < LEAST_MOTION:
        raise ValueError(
            f"In runs of {run_length} readings the target hardly moves, so the motion cannot tell the right "
            "map from others. Record longer runs or histories, at best a cycle or more, or pass anchors."
        )
