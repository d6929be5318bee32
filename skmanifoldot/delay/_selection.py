"""The delay, by mutual information, and the number of delays, by false nearest neighbours."""

from dataclasses import replace
from math import ceil

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import entr

from skmanifoldot._geometry.neighbors import NeighborIndex, coarse_dimension
from skmanifoldot._geometry.robust import subsample, thin
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.delay._recording import Recording
from skmanifoldot.delay._time_scale import standardise, time_between_pulses, time_scale, without_drift

# Pairs for each lag, and windows and queries for each dimension: beyond these the curves hardly move.
MAX_PAIRS, MAX_WINDOWS, MAX_QUERIES = 50_000, 10_000, 4_000
# Every lag is tried up to 20, and from there each is 5% longer than the last.
LAG_GROWTH = 1.05
# A fine histogram, blurred over a few bins. Hard bins put ripples on the curve, which pass for minima.
N_BINS, BLUR = 64, 3.0
# A clear minimum comes after a fall, and before a rise, of these shares of the information at lag 1.
MIN_FALL, MIN_RISE = 0.1, 0.02
# A clear minimum comes within this many correlation times. A sine has its own at 1.3.
MINIMUM_WITHIN = 1.5
# Neighbours are false if their next readings differ by this many standard deviations, plus the noise below.
# Kennel's ratio to their present distance would call nearly all of them false in a long, noisy series.
FALSE_DISTANCE = 0.4
# The noise is the median difference that no number of delays removes. Gaussian noise exceeds this multiple of
# it less than once in a hundred.
FALSE_IN_NOISE = 4
# Readings are weighted so that each of this many bins of their value counts alike. Otherwise the quiet time
# between spikes would outweigh the spikes.
N_LEVELS = 10
# A bin with under this fraction of the readings counts for less, so that a few of them cannot decide.
RARE_LEVEL = 0.01
# In standard deviations. Without it, the neighbours in a periodic series are exact repeats, never false.
JITTER = 0.01
# Each delay must cut the false share by this factor. Less is gained just by averaging out noise.
DELAY_PENALTY = 1.15
# Added to the share first, so that removing the last few false neighbours does not count as a cut.
RESIDUAL_SHARE = 0.04
# Nearest neighbours mean little in more dimensions than this.
MAX_DELAYS = 10
# Each search asks for this many times more candidates than the last.
GROWTH = 3
# A search may have to skip every point in the Theiler window. With a wider window than this, the series moves
# so slowly that it can be thinned.
MAX_CLOSE_TIMES = 50
# The index picks its method by the dimension. That is worth measuring only for many points, and in more
# columns than a tree always wins in.
MANY_POINTS, FEW_COLUMNS = 10_000, 4


def choose_lags(
    recording: Recording, delay: int | None, n_delays: int | None, longest: int
) -> tuple[int, int, Floats | None, Floats | None]:
    """Choose whichever of the delay and the number of delays is None, to reach at most `longest` back.

    Returns both, and the mutual information and the false share where those were needed.
    """
    if delay is not None and n_delays is not None:
        return delay, n_delays, None, None
    series = standardise(recording.values)
    scale, quiet_time = time_scale(series, recording.age), 0.0
    if scale.period:
        # Drift says nothing of the place in the cycle, yet would pass for a long memory.
        series = standardise(without_drift(scale.series, recording.age, scale.period))
        # Windows that are shorter than the quiet time between two pulses all look alike there.
        quiet_time = time_between_pulses(series, scale.period)
    recording, information, false_shares = recording.with_values(series), None, None
    if delay is None:
        # Leave room for the two delays that most systems need.
        at_most = max(1, longest // (2 if n_delays is None else max(1, n_delays)))
        at_least = ceil(quiet_time / max(MAX_DELAYS, n_delays or 0))
        delay, information = _choose_delay(recording, min(scale.correlation_time, at_most), at_least)
        delay = min(delay, at_most)
    if n_delays is None:
        at_most = min(MAX_DELAYS, max(1, longest // delay))
        # In a finely sampled wave, the very next reading is like the present one whichever way it moves.
        horizon = max(delay, min(scale.correlation_time, longest // 4) if scale.period else 0)
        n_delays, false_shares = _choose_n_delays(recording, delay, horizon, at_most)
        n_delays = max(n_delays, min(at_most, round(quiet_time / delay)))
    return delay, n_delays, information, false_shares


def _choose_delay(recording: Recording, correlation_time: int, at_least: int) -> tuple[int, Floats]:
    """Take the first clear minimum of the mutual information (Fraser and Swinney, 1986).

    Where the information only decays, as for maps and for noise, take the correlation time.
    """
    # Twice as far as a minimum may lie, to see the rise after it.
    lags = _growing_lags(min(max(int(2 * MINIMUM_WITHIN * correlation_time), at_least), recording.age.max()))
    # The same places at every lag, so that the sampling error does not ripple the curve.
    ends = subsample(len(recording.age), MAX_PAIRS)
    information = np.array([_mutual_information(recording, ends, lag) for lag in lags])
    minima = [lag for lag in lags[_clear_minima(information)] if lag <= MINIMUM_WITHIN * correlation_time]
    delay = max(minima[0] if minima else correlation_time, at_least)
    return int(delay), np.interp(np.arange(lags[-1] + 1), lags, information)


def _choose_n_delays(recording: Recording, delay: int, horizon: int, most: int) -> tuple[int, Floats]:
    """Take the fewest delays, up to `most`, past which false neighbours (Kennel et al.) hardly get rarer."""
    times, trials = recording.clock(), list[tuple[Floats, Floats]]()
    for n_delays in range(most + 1):
        trial = _compare_neighbours(recording, times, delay * np.arange(n_delays + 1), horizon)
        if trial is None:
            # The runs are too short to test this window. If only one or two shorter ones were tried, their
            # failure may be due to a fold and not to noise, so take this one.
            if n_delays == 0 or (n_delays <= 2 and _false_share(*trials[-1]) > RESIDUAL_SHARE):
                return n_delays, np.array([_false_share(*each) for each in trials])
            break
        trials.append(trial)
        # Stop once even a false share of zero could not offset the penalty on the delay just tried.
        if n_delays and _false_share(*trials[-2]) <= (DELAY_PENALTY - 1) * RESIDUAL_SHARE:
            break
    noise = np.min([np.median(differences, axis=0) for differences, _ in trials], axis=0)
    shares = np.array([_false_share(*trial, noise) for trial in trials])
    return int(np.argmin((shares + RESIDUAL_SHARE) * DELAY_PENALTY ** np.arange(len(shares)))), shares


def _growing_lags(longest: int) -> Integers:
    lags = [0]
    while lags[-1] < longest:
        lags.append(min(longest, max(lags[-1] + 1, round(lags[-1] * LAG_GROWTH))))
    return np.array(lags)


def _mutual_information(recording: Recording, ends: Integers, lag: int) -> float:
    """The mean over channels, in nats, between the readings at `ends` and those `lag` steps earlier."""
    pairs = recording.windows(ends[recording.age[ends] >= lag], np.array([0, lag]))
    pairs = pairs[~np.isnan(pairs).any(axis=(1, 2))]
    if not pairs.any():
        return 0.0
    information = []
    for channel in np.moveaxis(pairs, 2, 0):
        bins = _bin(channel, N_BINS)
        counts = np.bincount(bins[:, 0] * N_BINS + bins[:, 1], minlength=N_BINS**2)
        joint = gaussian_filter(counts.reshape(N_BINS, N_BINS) / len(bins), BLUR)
        information.append(entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum())
    return float(np.mean(information))


def _clear_minima(information: Floats) -> list[int]:
    """The place of the lowest point so far, wherever the curve has really fallen to it and risen since."""
    if len(information) < 3:
        return []
    lowest = np.minimum.accumulate(information)
    real = (lowest < (1 - MIN_FALL) * information[1]) & (information - lowest > MIN_RISE * information[1])
    return [max(1, int(information[:end].argmin())) for end in np.flatnonzero(real)]


def _compare_neighbours(
    recording: Recording, times: Integers, lags: Integers, horizon: int
) -> tuple[Floats, Floats] | None:
    """Return how far nearest windows are apart `horizon` steps later, and the weight of each pair, if any."""
    lags, exclusion = np.r_[0, horizon + lags], 2 * horizon
    n_windows = min(MAX_WINDOWS, max_search_points(len(recording.age), exclusion))
    if not len(ends := thin(recording.complete_ends(lags), n_windows)):
        return None
    readings, queries = recording.windows(ends, lags), subsample(len(ends), MAX_QUERIES)
    later, windows = readings[:, 0], readings[:, 1:]
    points = np.random.default_rng(0).normal(windows.reshape(len(ends), -1), JITTER)
    nearest, found = neighbours_apart_in_time(points, times[ends], queries, 1, exclusion)
    if not found.any():
        return None
    levels = [_bin(channel, N_LEVELS) for channel in windows[queries[found], 0].T]
    weights = np.mean([1 / (np.bincount(level)[level] / len(level) + RARE_LEVEL) for level in levels], axis=0)
    return np.abs(later[queries[found]] - later[nearest[found, 0]]), weights


def _false_share(differences: Floats, weights: Floats, noise: float | Floats = 0.0) -> float:
    is_false = (differences > FALSE_DISTANCE + FALSE_IN_NOISE * noise).any(axis=1)
    return float(np.average(is_false, weights=weights))


def _bin(values: Floats, n_bins: int) -> Integers:
    return np.rint((values - values.min()) * (n_bins - 1) / (np.ptp(values) or 1)).astype(np.intp)


def max_search_points(n_points: int, exclusion: int) -> int:
    """How many of `n_points` consecutive times to keep, for a Theiler window of `exclusion` steps."""
    return n_points * MAX_CLOSE_TIMES // max(exclusion, MAX_CLOSE_TIMES)


def neighbours_apart_in_time(
    points: Floats, times: Integers, queries: Integers, n_neighbours: int, exclusion: int
) -> tuple[Integers, Mask]:
    """Find the nearest `points` to each of `points[queries]` that are over `exclusion` away in time.

    The `times` ascend. Returns indices of shape (queries, n_neighbours), and which queries have that many.
    """
    index, n_candidates = NeighborIndex.of(points), GROWTH * n_neighbours
    if len(points) > MANY_POINTS and points.shape[1] > FEW_COLUMNS:
        index = replace(index, dimension=coarse_dimension(index, points, len(points)) or 0)
    neighbours = np.zeros((len(queries), n_neighbours), dtype=np.intp)
    found = np.zeros(len(queries), dtype=bool)
    # Most queries have few close times among their neighbours, so only the others search further.
    while len(points) > n_neighbours and not found.all():
        pending = np.flatnonzero(~found)
        candidates = index.query(points[queries[pending]], n_candidates)[1]
        apart = np.abs(times[candidates] - times[queries[pending], None]) > exclusion
        first_apart = np.argsort(~apart, axis=1, kind="stable")[:, :n_neighbours]
        neighbours[pending] = np.take_along_axis(candidates, first_apart, axis=1)
        found[pending] = apart.sum(axis=1) >= n_neighbours
        if n_candidates >= len(points):
            break
        n_candidates *= GROWTH
    return neighbours, found
