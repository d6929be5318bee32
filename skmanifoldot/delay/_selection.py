"""The delay, by mutual information, and the number of delays, by false nearest neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import entr

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._neighbours import neighbours_apart_in_time, worth_searching
from skmanifoldot.delay._runs import Runs, complete_ends, thin, windows_at

# The share of readings clipped at each end, so that a few wild ones do not set the scale.
WILD_SHARE = 0.005
# Pairs for each lag, and windows and queries for each dimension: beyond these the curves hardly move.
MAX_PAIRS, MAX_WINDOWS, MAX_QUERIES = 50_000, 10_000, 4_000
# Every lag is tried up to 20, and from there each is 5% longer than the last.
LAG_GROWTH = 1.05
# A fine histogram, blurred over a few bins. Hard bins put ripples on the curve, which pass for minima.
N_BINS, BLUR = 64, 3.0
# A real minimum comes after a fall, and before a rise, of these shares of the information at lag 1.
MIN_FALL, MIN_RISE = 0.1, 0.02
# A real minimum comes within this many correlation times. A sine has its own at 1.3.
MINIMUM_WITHIN = 1.5
# Neighbours are false if their next readings differ by this many standard deviations. Kennel's ratio to
# their present distance would call nearly all neighbours false in a long, slightly noisy series.
FALSE_DISTANCE = 0.4
# Plus this many times the noise, the median difference that no more delays remove. Gaussian noise exceeds
# that less than once in a hundred, and the sum leaves room for dynamics that amplify it.
FALSE_IN_NOISE = 4
# Each of this many levels of a reading counts alike. By time, the rest between spikes would outweigh them.
N_LEVELS = 10
# A level with under this share of the readings counts for less, so that a few of them cannot decide.
RARE_LEVEL = 0.01
# In standard deviations. Without it, the neighbours in a periodic series are exact repeats, never false.
JITTER = 0.01
# Each delay must cut the false share by this factor. Less is gained just by averaging out noise.
PRICE_OF_DELAY = 1.15
# Added to the share first, so that removing the last few stray neighbours does not count as a cut.
STRAY_SHARE = 0.04
# Nearest neighbours mean little in more dimensions than this.
MAX_DELAYS = 10


@dataclass(frozen=True)
class Choice:
    """A chosen value, and the curve that it was read from, indexed by the candidate values."""

    value: int
    curve: Floats | None = None


@dataclass(frozen=True)
class Parting:
    """How far the next readings of nearest neighbours are apart, for each pair and channel."""

    distances: Floats
    weights: Floats

    def false_share(self, noise: float | Floats = 0.0) -> float:
        is_false = (self.distances > FALSE_DISTANCE + FALSE_IN_NOISE * noise).any(axis=1)
        return float(np.average(is_false, weights=self.weights))


def choose_delay(series: Floats, runs: Runs, longest: int) -> Choice:
    """Take the first real minimum of the mutual information (Fraser and Swinney), at most `longest`.

    Where the information only decays, as for maps and for noise, take the correlation time.
    """
    series = standardise(series)
    memory = correlation_time(series, runs.age, longest)
    # Twice as far as a minimum may lie, to see the rise after it.
    lags = _lag_ladder(min(int(2 * MINIMUM_WITHIN * memory), runs.age.max()))
    information = np.array([_mutual_information(pairs) for pairs in _pairs(series, runs.age, lags)])
    minima = [lag for lag in lags[_real_minima(information)] if lag <= MINIMUM_WITHIN * memory]
    delay = min(minima[0] if minima else memory, longest)
    return Choice(int(delay), np.interp(np.arange(lags[-1] + 1), lags, information))


def choose_n_delays(series: Floats, runs: Runs, delay: int, most: int) -> Choice:
    """Take the fewest delays, up to `most`, past which false neighbours (Kennel et al.) hardly get rarer."""
    series, clock = standardise(series), runs.clock()
    exclusion = 2 * delay
    n_windows = min(MAX_WINDOWS, worth_searching(len(series), exclusion))
    partings: list[Parting] = []
    for n_delays in range(min(most, MAX_DELAYS) + 1):
        # Column 0 is the reading that follows the window.
        lags = delay * np.arange(n_delays + 2)
        ends = thin(complete_ends(series, runs.age, lags), n_windows)
        parting = _parting_of_neighbours(windows_at(series, ends, lags), clock[ends], exclusion)
        if parting is None:
            return _choose_in_short_runs(partings)
        partings.append(parting)
        # Stop once even a share of zero could not pay for the delay just tried.
        if n_delays and partings[-2].false_share() <= (PRICE_OF_DELAY - 1) * STRAY_SHARE:
            break
    return _cheapest(partings)


def standardise(series: Floats) -> Floats:
    """Clip the wild readings of each channel and scale it to unit variance. A constant one is dropped."""
    channels = []
    for channel in series.T:
        present = channel[~np.isnan(channel)]
        if len(present) and np.ptp(present) > 0:
            low, high = np.quantile(present, [WILD_SHARE, 1 - WILD_SHARE])
            clipped = channel.clip(low, high) if low < high else channel
            channels.append((clipped - np.nanmean(clipped)) / np.nanstd(clipped))
    return np.column_stack(channels) if channels else np.zeros((len(series), 1))


def correlation_time(series: Floats, age: Integers, longest: int) -> int:
    """Return the first lag, at most `longest`, with under 1/e of the autocorrelation at lag 1.

    `series` is standardised. Noise on the readings lowers the correlation at all lags but 0 alike.
    """
    at_lag_one = None
    lags = _lag_ladder(longest)[1:]
    for lag, pairs in zip(lags, _pairs(series, age, lags), strict=True):
        correlation = 1 - np.square(np.diff(pairs, axis=1)).mean() / 2 if pairs.any() else 0
        at_lag_one = at_lag_one or correlation
        # Three standard errors of the correlation of white noise.
        if correlation <= max(at_lag_one * np.exp(-1), 3 / np.sqrt(max(len(pairs), 1))):
            return int(lag)
    return longest


def _cheapest(partings: list[Parting]) -> Choice:
    """Weigh the false share of each number of delays against their price."""
    noise = np.min([np.median(parting.distances, axis=0) for parting in partings], axis=0)
    shares = np.array([parting.false_share(noise) for parting in partings])
    cost = (shares + STRAY_SHARE) * PRICE_OF_DELAY ** np.arange(len(shares))
    return Choice(int(cost.argmin()), shares)


def _choose_in_short_runs(partings: list[Parting]) -> Choice:
    """A window as long as its run has no next reading to test it by. Take it if shorter ones fall short."""
    shares = np.array([parting.false_share() for parting in partings])
    # It takes a third candidate to tell a fold that persists from noise.
    if len(shares) > 2 or (len(shares) and shares[-1] <= STRAY_SHARE):
        return _cheapest(partings)
    return Choice(len(shares), shares)


def _lag_ladder(longest: int) -> Integers:
    lags = [0]
    while lags[-1] < longest:
        lags.append(min(longest, max(lags[-1] + 1, round(lags[-1] * LAG_GROWTH))))
    return np.array(lags)


def _pairs(series: Floats, age: Integers, lags: Integers) -> Iterator[Floats]:
    """For each lag, pairs of readings that far apart, with shape (pairs, 2, channels)."""
    # The same places at every lag, so that the sampling error does not ripple the curve.
    ends = thin(np.arange(len(series)), MAX_PAIRS)
    for lag in lags:
        pairs = windows_at(series, ends[age[ends] >= lag], np.array([0, lag]))
        yield pairs[~np.isnan(pairs).any(axis=(1, 2))]


def _mutual_information(pairs: Floats) -> float:
    """The mean over channels, in nats, between the two readings of each pair."""
    if not pairs.any():
        return 0.0
    information = []
    for channel in np.moveaxis(pairs, 2, 0):
        bins = _bin(channel, N_BINS)
        counts = np.bincount(bins[:, 0] * N_BINS + bins[:, 1], minlength=N_BINS**2)
        joint = gaussian_filter(counts.reshape(N_BINS, N_BINS) / len(bins), BLUR)
        information.append(entr(joint.sum(0)).sum() + entr(joint.sum(1)).sum() - entr(joint).sum())
    return float(np.mean(information))


def _real_minima(information: Floats) -> list[int]:
    """The place of the lowest point so far, wherever the curve has really fallen to it and risen since."""
    if len(information) < 3:
        return []
    lowest = np.minimum.accumulate(information)
    real = (lowest < (1 - MIN_FALL) * information[1]) & (information - lowest > MIN_RISE * information[1])
    return [max(1, int(information[:end].argmin())) for end in np.flatnonzero(real)]


def _parting_of_neighbours(windows: Floats, clock: Integers, exclusion: int) -> Parting | None:
    """Compare `windows[:, 0]` between nearest neighbours in `windows[:, 1:]`, if there are any."""
    if not len(windows):
        return None
    queries = thin(np.arange(len(windows)), MAX_QUERIES)
    past = np.random.default_rng(0).normal(windows[:, 1:].reshape(len(windows), -1), JITTER)
    nearest, found = neighbours_apart_in_time(past, clock, queries, 1, exclusion)
    if not found.any():
        return None
    own, other = windows[queries[found]], windows[nearest[found, 0]]
    return Parting(np.abs(own[:, 0] - other[:, 0]), _rarity(own[:, 1]))


def _rarity(readings: Floats) -> Floats:
    """Weigh each row by one over the share of the rows at its level, averaged over the channels."""
    shares = [np.bincount(level)[level] / len(level) for level in (_bin(x, N_LEVELS) for x in readings.T)]
    return np.mean(1 / np.add(shares, RARE_LEVEL), axis=0)


def _bin(values: Floats, n_bins: int) -> Integers:
    return np.rint((values - values.min()) * (n_bins - 1) / (np.ptp(values) or 1)).astype(np.intp)
