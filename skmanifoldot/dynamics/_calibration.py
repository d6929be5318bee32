"""Calibrating a translation by anchors: readings of the target's sensor at some rows of the source."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from sklearn.linear_model import Ridge

from skmanifoldot._geometry.gaussian_process import Covariance, GaussianProcess
from skmanifoldot._geometry.robust import thin
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import Function, LinearMap, spaced_lags
from skmanifoldot.dynamics._models import Anchors, Average, View
from skmanifoldot.dynamics._sensor import WindowMap, probes
from skmanifoldot.dynamics._shifts import ShiftedMaps, Term
from skmanifoldot.dynamics._solvers import Solution

# More anchors add little but time.
MAX_ANCHORS = 4096
# The longest window is a cycle, and at least this many steps: a slow sensor may lag by more than its cycle.
LEAST_REACH = 25
# Prior: the best map has this probability as it is. Its shifts and the other maps divide the rest.
UNSHIFTED = 0.3
# Motion identifies a map only as far as it can be forecast. So the prior log odds of a translation are this
# much for an exact cycle, and fall to 0 where the target's forecasts miss this fraction of its variance.
MOST_LOG_ODDS, EVEN_ODDS_ERROR = 5.5, 0.4
# Beyond the training range, a result follows its least-squares line if that has this R² within the range.
STRAIGHT = 0.8


def calibrate(solution: Solution, known: Floats) -> tuple[WindowMap, float, Integers]:
    """Return the likeliest map, its R² on held-out anchors, and the places of wrong anchors."""
    problem, sensor, target = (
        solution.problem,
        solution.problem.source,
        solution.problem.target.as_recorded.scaler,
    )
    source = sensor.as_recorded.readings.with_values(
        sensor.input_scaler()(sensor.as_recorded.readings.values)
    )
    spread = np.where(target.varies, target.scale, 1)
    span = np.where(target.varies, target.high - target.low, 1e100)
    shifted, clock = ShiftedMaps.of(problem, solution.maps, source), source.clock()
    views, n_candidates = (
        _views(solution, source.cut_at_missing(), shifted, spread),
        shifted.values[0, 0].size,
    )
    chances = np.r_[UNSHIFTED, np.full(n_candidates - 1, (1 - UNSHIFTED) / (n_candidates - 1))]

    def at_anchors(function: Function, lags: Integers) -> Floats:
        return function(WindowMap.of(function, sensor, lags).windows(source, places))

    gains, offset, terms, scores = np.zeros((len(spread), n_candidates)), np.zeros(len(spread)), [], []
    wrong = np.empty(0, np.intp)
    # Channels with few anchors, or none, take the shift that those with more have shown.
    for channels, places in _read_together(known):
        if not len(places):
            gains[channels] = chances
            continue
        readings, features = known[places][:, channels], [(v, at_anchors(v.features, v.lags)) for v in views]
        anchors = Anchors(
            readings,
            spread[channels],
            (span / spread)[channels],
            features,
            at_anchors(shifted, shifted.lags)[channels],
            chances,
        )
        average = Average.without_wrong_anchors(anchors, _in_range(readings, span[channels]))
        wrong = np.union1d(wrong, places[~average.trusted])
        gains[channels], offset[channels], chances = (
            average.gains,
            average.offset,
            average.translation_chances,
        )
        units = average.unit[:, None] * np.eye(len(spread))[channels]
        for (model, _, process, _), chance in zip(average.posteriors, average.chances, strict=True):
            terms.append(
                Term(partial(_forecast, process, model.view.features), model.view.lags, chance * units)
            )
        reach = max(problem.cycle, *(term.lags[-1] + 1 for term in terms))
        scores += average.held_out_scores(clock[places], reach)

    total = Sum.of([*shifted.mixed(gains), *terms], offset)
    calibrated = WindowMap.of(total, sensor, total.lags)
    if not sensor.drifts:
        calibrated = replace(calibrated, function=Extrapolated.of(total, calibrated.donors, source.values))
    return calibrated, float(np.mean(scores)) if scores else np.nan, wrong


def _views(solution: Solution, signal: Recording, shifted: ShiftedMaps, spread: Floats) -> list[View]:
    """Return views of the source, from its present reading to a cycle, and one of the translation."""

    def view(features: Function, lags: Integers, windows: Floats, translates: bool) -> View:
        covariance = Covariance.even([features(windows)], np.ones(len(windows)))
        return View(features, lags, covariance, translates, translates * log_odds)

    log_odds = MOST_LOG_ODDS * (1 - solution.scorer.forecast_errors.mean() / EVEN_ODDS_ERROR)
    views, longest = [], solution.problem.window_near(max(LEAST_REACH, shifted.lags[-1] + 1))
    for length in np.unique(np.geomspace(1, longest, 4).round().astype(int)):
        windows = probes(signal, lags := spaced_lags(length))
        views.append(view(LinearMap.onto_components(windows, 16, decay=1), lags, windows, length == longest))
    return [*views, view(shifted.recent_motion(spread), shifted.lags, shifted.windows, True)]


def _forecast(process: GaussianProcess, features: Function, windows: Floats) -> Floats:
    return process.predict([features(windows)])


def _read_together(known: Floats) -> list[tuple[list[int], Integers]]:
    """Return sets of channels that have anchors at the same places, and those places; the most first."""
    places = np.flatnonzero(~np.isnan(known).all(axis=1))
    sets: dict[bytes, list[int]] = {}
    for channel, is_known in enumerate(~np.isnan(known[places].T)):
        sets.setdefault(is_known.tobytes(), []).append(channel)
    pairs = [(each, thin(places[np.frombuffer(key, bool)], MAX_ANCHORS)) for key, each in sets.items()]
    return sorted(pairs, key=lambda pair: -len(pair[1]))


def _in_range(readings: Floats, span: Floats) -> Mask:
    """Mark the anchors within twice the target's range of the middle one. They may be in a larger unit."""
    deviations = np.abs(readings - np.quantile(readings, 0.5, axis=0, method="lower"))
    is_near = (deviations <= np.maximum(2 * span, 10 * np.median(deviations, axis=0))).all(axis=1)
    return is_near | ~is_near.any()


@dataclass(frozen=True)
class Sum:
    """An offset plus terms, as a function of the readings at all their `lags`."""

    terms: list[Term]
    offset: Floats
    lags: Integers

    @classmethod
    def of(cls, terms: list[Term], offset: Floats) -> Self:
        """Leave out the terms that have no weight, and their lags."""
        terms = [term for term in terms if term.weights.any()]
        return cls(terms, offset, np.unique(np.concatenate([term.lags for term in terms])))

    def __call__(self, windows: Floats) -> Floats:
        parts = (f(windows[:, self.lags.searchsorted(lags)]) @ weights for f, lags, weights in self.terms)
        return sum(parts, self.offset)


@dataclass(frozen=True)
class Extrapolated:
    """A function within the range of the training readings, and beyond it a line, or else a constant."""

    function: Function
    low: Floats
    high: Floats
    slopes: LinearMap

    @classmethod
    def of(cls, function: Function, windows: Floats, readings: Floats) -> Self:
        """Fit the line to the function at some windows. The ridge keeps collinear lags from cancelling."""
        flat, values = windows.reshape(len(windows), -1), function(windows)
        line = Ridge(0.01 * len(flat)).fit(flat, values)
        slopes = line.coef_.reshape(values.shape[1], -1).T
        is_straight = (values - flat @ slopes).var(axis=0) < (1 - STRAIGHT) * values.var(axis=0)
        low, high = np.fmin.reduce(readings), np.fmax.reduce(readings)
        return cls(function, low, high, LinearMap(slopes * is_straight, np.zeros(values.shape[1])))

    def __call__(self, windows: Floats) -> Floats:
        within = windows.clip(self.low, self.high)
        return self.function(within) + self.slopes(windows - within)
