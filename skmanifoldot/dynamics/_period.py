"""The period of a cycle: of a few proposals, the one that best predicts the phase of held-out readings."""

from dataclasses import dataclass, replace

import numpy as np

from skmanifoldot._geometry.robust import subsample, thin
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._recording import Recording
from skmanifoldot.delay._smoothing import running_median
from skmanifoldot.delay._time_scale import vertex
from skmanifoldot.dynamics._cycle import MAX_WINDOWS, N_TRIAL_WINDOWS, PeriodWindow, align, usual_ends

# The proposals that are scored. Multiples of the period are among them, and a fifth seldom wins.
N_PROPOSALS = 4
# The pace of one stretch of a recording, as a multiple of the proposed pace.
PACES = np.geomspace(0.8, 1.25, 15)
# Further cycles do not lower the agreement that counts as chance, so a phase must always agree by 0.2.
MOST_CYCLES = 100
# Scores are divided by this power of the period, so a day outweighs a year of twice its amplitude.
BREVITY = 1 / 8


@dataclass(frozen=True)
class _Proposal:
    period: float
    correlation: float
    amplitude: float
    """The correlation times the size of the changes."""
    means: Floats
    """The means of each `step` readings, which leaves up to 32 in a period."""
    step: int


def find_period(recording: Recording, stated: float | None = None) -> float | None:
    """Return the period of the strongest cycle, or of one near the `stated` period. No reading may be NaN."""
    # A median removes glitches, but also a real spike of one reading.
    versions = recording.values, running_median(recording.values, recording.age, 3)
    totals = [np.cumsum(np.pad(values, [(1, 0), (0, 0)]), axis=0) for values in versions]
    octaves = [
        max((_propose(sums, 2**power) for sums in totals), key=lambda p: p.amplitude)
        for power in range(1, int((recording.age.max() + 1) // 3).bit_length())
    ]
    proposals = sorted(octaves, key=lambda p: -p.amplitude)[:N_PROPOSALS]
    if stated:
        proposals = [p for p in proposals if PACES[0] < p.period / stated < PACES[-1]]
        proposals += [replace(_propose(sums, int(stated / 1.5)), period=stated) for sums in totals]
        # A stronger rhythm may hide this one from the autocorrelation.
        proposals = [replace(p, amplitude=1, correlation=1) for p in proposals]
    # What recurs by less than this is rounding.
    trials = [_score(recording, proposal) for proposal in proposals if proposal.amplitude > 1e-8]
    score, period = max(trials, default=(0, None))
    return period if score > 0 else None


def _propose(totals: Floats, shortest: int) -> _Proposal:
    """Return the top peak of the autocorrelation in the octave from `shortest`, from running `totals`."""
    step = max(1, shortest // 16)
    sums, n = totals[::step], max(1, shortest // step // 4)
    # Haar's wavelet turns a trend into a constant, and a shift of level into a blip that can be clipped.
    changes = (sums[2 * n :] - 2 * sums[n:-n] + sums[: -2 * n]) / (n * step)
    sample = changes[subsample(len(changes), MAX_WINDOWS)]
    centre = np.median(sample, axis=0)
    units = np.quantile(np.abs(sample - centre), 0.95, axis=0) + 1e-9
    changes = ((changes - centre) / units).clip(-1, 1)
    changes -= changes.mean(axis=0)

    lags = np.arange(max(shortest // step - 1, 1), 2 * shortest // step + 2)
    products = np.array([np.vdot(changes[lag:], changes[:-lag]) / max(len(changes) - lag, 1) for lag in lags])
    correlations = products / (np.vdot(changes, changes) / len(changes) + 1e-300)
    before, at, after = correlations[:-2], correlations[1:-1], correlations[2:]
    offsets, tops = vertex(before, at, after)
    periods = lags[1:-1] + offsets
    is_peak = (at > before) & (at >= after) & (periods > 2) & (3 * periods < len(sums))
    # Less a standard error, or the few long swings of any drift would crowd out the other proposals.
    tops = (tops - np.sqrt(lags[1:-1] / len(changes)) / 2) * is_peak
    means = np.diff(sums, axis=0) / (step * units / units.mean())
    return _Proposal(float(step * periods[tops.argmax()]), tops.max(), tops.max() * units.mean(), means, step)


def _score(recording: Recording, proposal: _Proposal) -> tuple[float, float]:
    """Return a lower bound on the `_agreement` times the size of what recurs, and the refined period."""
    period, step = proposal.period, proposal.step
    coarse = replace(recording, values=proposal.means, age=(recording.age[step - 1 :: step] + 1) // step - 1)
    window = PeriodWindow(period / step, median_width=1, drift_degree=1)
    ends = thin(np.flatnonzero(coarse.age >= window.lags[-1]), N_TRIAL_WINDOWS)
    n_cycles = min(len(recording.age) / period, MOST_CYCLES)
    if n_cycles <= 3 or not len(ends):
        return 0, period
    ends = usual_ends(window, coarse, ends)
    agreement, pace = _agreement(coarse, window, ends, n_cycles)
    # Three standard errors, after Fisher's transform: a few cycles suffice if they agree closely.
    bound = np.tanh(np.arctanh(np.clip(agreement, 0, 0.999)) - 2 / np.sqrt(n_cycles - 3))
    size = np.median(window.sizes(coarse.windows(ends, window.lags))) / np.sqrt(len(window.lags))
    return bound * proposal.correlation * size / period**BREVITY, float(period / pace)


def _agreement(
    coarse: Recording, window: PeriodWindow, ends: Integers, n_cycles: float
) -> tuple[float, float]:
    """Return the correlation of each phase with its forecast from 1 to 2 periods away, and the mean pace.

    Under a multiple of the true period, the phase cannot tell the cycles apart. Under drift, it stands still.
    Neither agrees over a whole turn of distances. Each of 8 stretches of the recording is held out: its
    waveform comes from the 4 that alternate with it, and its pace from its 2 neighbours.
    """
    lags, eighths = window.lags, np.arange(8)
    # Alternately ahead and behind, and far enough that two windows share no reading, even through the median.
    distances = np.rint((lags[-1] + 3 + window.period * eighths / 8) * (-1) ** eighths).astype(np.intp)
    stretch, place = np.divmod(ends, max(2 * lags[-1], len(coarse.age) // 8 + 1))
    products, n_pairs = np.zeros((8, len(distances)), complex), 0
    for fold in (0, 1):
        train, test = (np.flatnonzero((place >= lags[-1]) & (stretch % 2 == k)) for k in (fold, 1 - fold))
        test = thin(test, N_TRIAL_WINDOWS // len(distances))
        rows, columns = np.nonzero(coarse.has_room(ends[test, None], lags[-1] - distances, distances))
        if len(train) and len(rows):
            cycle = align(window, coarse.windows(ends[train], lags))
            here, there = (
                np.exp(2j * np.pi * cycle.match(coarse.windows(places, lags)))
                for places in (ends[test], ends[test[rows]] + distances[columns])
            )
            np.add.at(products, (stretch[test[rows]], columns), (there - there.mean()) / here[rows])
            n_pairs += len(rows)
    forecasts = np.exp(2j * np.pi * np.outer(distances / window.period, PACES))
    fits = (products @ forecasts.conj()).real / max(n_pairs, 1)
    neighbours = (np.abs(eighths[:, None] - eighths) == 1) @ fits
    # Prior: the logarithm of the pace is N(0, 0.07²).
    best = (n_cycles * neighbours - np.square(np.log(PACES) / 0.07) / 2).argmax(axis=1)
    agreements = fits[eighths, best]
    return agreements.sum(), np.average(PACES[best], weights=agreements.clip(1e-9))
