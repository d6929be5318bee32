import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from skmanifoldot.delay._recording import Recording
from skmanifoldot.delay._time_scale import _variogram, standardise, time_scale
from skmanifoldot.dynamics import _pairwise
from skmanifoldot.dynamics._filter import impulse_response
from skmanifoldot.dynamics._matching import pair_by_transport, pair_with_nearest
from skmanifoldot.dynamics._mismatch import hold_out
from skmanifoldot.dynamics._rate import resampled


def test_the_variogram_is_the_variance_of_changes_within_runs():
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(3, 40, 2)).cumsum(axis=1)
    runs[rng.random(runs.shape) < 0.1] = np.nan
    variogram = _variogram(runs.reshape(-1, 2), np.tile(np.arange(40), 3))[0]
    for lag in (1, 7, len(variogram) - 1):
        assert variogram[lag] == pytest.approx(np.nanvar(runs[:, lag:] - runs[:, :-lag], axis=(0, 1)).sum())


def test_the_costs_of_pairs_agree_with_pot_and_with_a_full_search():
    first, second = np.random.default_rng(0).normal(size=(2, 60, 4, 2))
    costs = cdist(first.reshape(60, 8), second.reshape(60, 8), "sqeuclidean") / 8
    pairs = pair_by_transport(first, second)
    cheapest = (
        ot.partial.partial_wasserstein2(np.ones(30), np.ones(60), half, 30)
        for half in (costs[::2], costs.T[::2])
    )
    assert costs[pairs.source, pairs.target].sum() == pytest.approx(sum(cheapest), rel=1e-5)
    pairs = pair_with_nearest(first, second)
    assert_allclose(costs[pairs.source, pairs.target], np.r_[costs.min(1), costs.min(0)])
    assert pairs.cost == pytest.approx(np.mean([costs.min(0), costs.min(1)]), rel=1e-5)


def test_the_gradient_of_the_pairwise_likelihood_agrees_with_finite_differences():
    rng = np.random.default_rng(0)
    ours, theirs = (rng.dirichlet(np.ones(n * n), 2).reshape(2, n, n) for n in (9, 5))
    objective = _pairwise._objective(
        ours, theirs, rng.normal(size=(5, 2)), rng.random((9, _pairwise.N_KNOTS)) / 4
    )
    point = np.r_[rng.normal(size=2 * _pairwise.N_KNOTS), 0.1]
    assert_allclose(objective(point)[1], approx_fprime(point, lambda at: objective(at)[0]), atol=1e-5)


def test_no_training_window_holds_the_end_of_a_held_out_one():
    training, held_out = hold_out(np.arange(30, 5000), reach=30, cycle=20)
    assert len(held_out) == pytest.approx(1000, rel=0.05)
    assert not np.isin(training[:, None] - np.arange(31), held_out).any()
    assert len(training) > 3500


@pytest.mark.parametrize("rate", [0.4, 1, 2.5])
def test_resampling_keeps_the_end_of_each_run_and_never_mixes_runs(rate):
    times = np.r_[np.arange(-20.0, 1), 0, np.arange(-10.0, 1)]
    levels = np.repeat([0, 50, 100], [21, 1, 11])
    result = resampled(Recording.of_runs((levels + np.sin(times / 4))[:, None], [21, 1, 11]), rate)
    assert list(result.lengths) == [20 * rate + 1, 1, 10 * rate + 1]
    expected = np.repeat([0, 50, 100], result.lengths) + np.sin(-result.ahead / rate / 4)
    assert_allclose(result.values[:, 0], expected, atol=0.01)


def test_the_filter_between_two_autoregressions_is_their_ratio():
    kicks = np.random.default_rng(0).normal(size=(2, 50_000, 1))
    source, target = (
        Recording.of_runs(lfilter([1], [1, -pole], each, axis=0), [50_000])
        for pole, each in zip((0.3, 0.8), kicks, strict=True)
    )
    response = impulse_response(source, target, 10)[:, 0, 0]
    assert_allclose(response, lfilter([1, -0.3], [1, -0.8], np.eye(10)[0]), atol=0.03)


@pytest.mark.parametrize("seed", [1, 3])
def test_tall_uneven_spikes_do_not_hide_their_period(seed):
    rng = np.random.default_rng(seed)
    turns = np.interp(np.arange(6000), np.cumsum(rng.uniform(75, 125, 90)) - 125, np.arange(90)) % 1
    beats = np.exp(-(((turns - 0.2) / 0.02) ** 2)) + 0.3 * np.exp(-(((turns - 0.5) / 0.07) ** 2))
    series = standardise(rng.normal(beats, 0.02)[:, None])
    assert time_scale(series, np.arange(6000)).period == pytest.approx(100, rel=0.15)
