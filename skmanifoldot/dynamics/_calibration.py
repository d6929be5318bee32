"""Calibrating a translation by anchors: readings of the target's sensor at some rows of the source."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from skmanifoldot._geometry.gaussian_process import Covariance, GaussianProcess
from skmanifoldot._geometry.robust import thin
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.delay._recording import Recording
from skmanifoldot.dynamics._basis import Function, LinearMap, spaced_lags
from skmanifoldot.dynamics._models import Average, View, model_chances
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
# An error is no sign of a wrong anchor up to this fraction of the target's range, as on a narrow spike. That
# grows where the source's window is extreme, beyond this many deviations.
GROSS, EXTREME = 0.25, 2


def calibrate(solution: Solution, known: Floats) -> tuple[WindowMap, float, Integers]:
    """Return the likeliest map, its R² on held-out anchors, and the places of wrong anchors."""
    problem, sensor = solution.problem, solution.problem.source
    readings, target = sensor.as_recorded.readings, problem.target.as_recorded.scaler
    source = readings.with_values(sensor.input_scaler()(readings.values))
    spread = np.where(target.varies, target.scale, 1)
    span = np.where(target.varies, target.high - target.low, 1e100)
    shifted, clock = ShiftedMaps.of(problem, solution.maps, source), source.clock()
    views = _views(solution, source.cut_at_missing(), shifted, spread)
    n_channels, n_candidates = len(spread), shifted.values[0, 0].size
    chances = np.r_[UNSHIFTED, np.full(n_candidates - 1, (1 - UNSHIFTED) / (n_candidates - 1))]

    def at_anchors(function: Function, lags: Integers) -> Floats:
        return function(WindowMap.of(function, sensor, lags).windows(source, places))

    gains, offset = np.zeros((n_channels, n_candidates)), np.zeros(n_channels)
    terms, scores, wrong = list[Term](), [], np.empty(0, np.intp)
    # Channels with few anchors, or none, take the shift that those with more have shown.
    for channels, places in _read_together(known):
        if not len(places):
            gains[channels] = chances
            continue
        anchors, translations = known[places][:, channels], at_anchors(shifted, shifted.lags)[channels]
        views = [view._replace(at_anchors=at_anchors(view.features, view.lags)) for view in views]
        squares = np.max([view.covariance.centred([view.at_anchors])[0].norms for view in views], axis=0)
        tolerance = GROSS * np.outer((squares / EXTREME**2).clip(1), (span / spread)[channels])
        trusted = _in_range(anchors, span[channels])
        average = Average(anchors, trusted, spread[channels], tolerance, views, translations, chances)
        average = average.without_wrong_anchors()

        wrong, chances = np.union1d(wrong, places[~average.trusted]), average.translation_chances()
        gains[channels], offset[channels] = average.gains_and_offset()
        for model, chance in zip(average.models, model_chances(average.models), strict=True):
            weights = chance * average.unit[:, None] * np.eye(n_channels)[channels]
            terms.append((partial(_forecast, model.process, model.view.features), model.view.lags, weights))
        reach = max(problem.cycle, *(lags[-1] + 1 for _, lags, _ in terms))
        scores += average.held_out_scores(clock[places], reach)

    terms = [term for term in shifted.mixed(gains) + terms if term[2].any()]
    lags = np.unique(np.concatenate([lags for _, lags, _ in terms]))
    total = WindowMap.of(partial(_sum, terms, offset, lags), sensor, lags)
    if not sensor.drifts:
        total = replace(total, function=_extrapolated(total.function, total.donors, source.values))
    return total, float(np.mean(scores)) if scores else np.nan, wrong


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


def _forecast(process: GaussianProcess, features: Function, windows: Floats) -> Floats:
    return process.predict([features(windows)])


def _sum(terms: list[Term], offset: Floats, all_lags: Integers, windows: Floats) -> Floats:
    return sum((f(windows[:, all_lags.searchsorted(lags)]) @ weights for f, lags, weights in terms), offset)


def _extrapolated(function: Function, windows: Floats, readings: Floats) -> Function:
    """Continue a function beyond the range of `readings`: along its line if it is straight, or level."""
    flat, values = windows.reshape(len(windows), -1), function(windows)
    # The ridge keeps collinear lags from cancelling.
    slopes = Ridge(0.01 * len(flat)).fit(flat, values).coef_.reshape(values.shape[1], -1).T
    is_straight = (values - flat @ slopes).var(axis=0) < (1 - STRAIGHT) * values.var(axis=0)
    return partial(
        _continued, function, np.fmin.reduce(readings), np.fmax.reduce(readings), slopes * is_straight
    )


def _continued(function: Function, low: Floats, high: Floats, slopes: Floats, windows: Floats) -> Floats:
    within = windows.clip(low, high)
    return function(within) + (windows - within).reshape(len(windows), -1) @ slopes
