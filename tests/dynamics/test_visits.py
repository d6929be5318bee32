"""DelayTransport between recordings that differ in rate, step, baseline, gain, waveform or regime."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter
from sklearn.metrics import r2_score

from skmanifoldot import DelayTransport, to_histories
from tests.dynamics.test_delay_transport import lorenz, r2, sparse_readings, x_of, z_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def heart(day, period=40.3, n_steps=4000, echo=0.5):
    """Return a spike and a pulse with an echo, on a beat whose length varies a little."""
    rng = np.random.default_rng(day)
    turns = rng.random() + np.cumsum(rng.normal(1, 0.05, n_steps))[:, None] / period

    def bump(at, sharpness):
        return np.exp(sharpness * (np.cos(2 * np.pi * (turns - at)) - 1))

    return rng.normal([bump(0, 12) - 0.3 * bump(0.3, 4), bump(0.25, 3) + echo * bump(0.6, 6)], 0.01)


def wander(day, n_steps=4000):
    turns = np.arange(n_steps)[:, None] / [900, 2300] + np.random.default_rng(day).random(2)
    return 0.5 * np.sin(2 * np.pi * turns).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("rate", [0.75, 1.3])
def test_the_rate_of_chaos_is_found(rate):
    target = CubicSpline(np.arange(8000), z_of(1))(np.arange(0, 7999, rate))
    model = DelayTransport(target).fit(x_of(0))
    assert model.rate_ == pytest.approx(rate, rel=0.02)
    assert r2(model.transform(x_of(2)), z_of(2), shifts=10) > 0.94


def test_times_give_the_ratio_of_the_steps_and_the_motion_gives_the_rest():
    def frame(values, step):
        run, at = np.divmod(np.arange(len(values)), 800)
        return pd.DataFrame({"run": run, "at": step * at, "reading": values[:, 0]})

    model = DelayTransport(frame(heart(1, period=40.3 / 2.4)[1], 0.02), group="run", time="at")
    spikes, pulse = heart(2)
    out = model.fit(frame(heart(0)[0], 0.01)).transform(frame(spikes, 0.01))
    assert model.rate_ == pytest.approx(2.4, rel=0.02)
    assert r2(out, pulse, shifts=40) > 0.95


def test_histories_take_a_stated_rate_and_anchors():
    (spikes, pulse), (new, truth) = heart(0), heart(2)
    model = DelayTransport(to_histories(heart(1)[1][::2], 45, stride=3), rate=2, layout="histories")
    model.fit(to_histories(spikes, 80, stride=7), anchors=sparse_readings(pulse[79::7], 30))
    assert r2_score(truth[79:], model.transform(to_histories(new, 80, stride=1))) > 0.95


@pytest.mark.parametrize("seed", range(2))
def test_of_two_equally_good_maps_the_rising_one_is_taken(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.normal(
        np.sin(2 * np.pi * (np.arange(2000)[:, None] / 24 + rng.random((2, 1, 1)))), 0.05
    )
    assert r2(DelayTransport(1.8 * theirs + 32).fit(ours).transform(ours), 1.8 * ours + 32) > 0.95
    assert r2(DelayTransport(x_of(1 + seed)).fit(x_of(0)).transform(x_of(0)), x_of(0)) > 0.95


def test_anchors_choose_the_mirror_image_of_a_map():
    """The two wings of the attractor differ in the sign of y, so y + z moves just like z - y."""

    def mirrored(day):
        return (lorenz(day)["z"] - lorenz(day)["y"]).to_numpy()[:, None]

    model = DelayTransport(mirrored(1)).fit(x_of(0), anchors=sparse_readings(mirrored(0), 12))
    assert r2(model.transform(x_of(2)), mirrored(2)) > 0.95


def test_drift_is_ignored_at_any_level_and_no_row_sees_its_future():
    model = DelayTransport(heart(1)[1] + wander(1)).fit(heart(0)[0] + wander(0))
    spikes, pulse = heart(2)
    out = model.transform(spikes + wander(2))
    assert r2(out - out.mean(), pulse - pulse.mean(), shifts=40) > 0.9
    assert_allclose(model.transform((spikes + wander(2))[:500] + 100), out[:500], atol=1e-6)


def test_anchors_calibrate_gain_offset_and_waveform_and_tell_how_well():
    (spikes, pulse), (new, truth) = heart(0), heart(2)
    model = DelayTransport(5 + 0.1 * heart(1, period=33, echo=0.1)[1])
    score = r2(model.fit(spikes, anchors=sparse_readings(pulse, 30)).transform(new), truth)
    assert score > 0.95
    assert model.anchor_score_ == pytest.approx(score, abs=0.05)


@pytest.mark.parametrize("count", [30, 400])
def test_anchors_at_the_wrong_rows_get_a_low_score_and_a_warning(count):
    spikes, pulse = heart(0)
    anchors = sparse_readings(np.random.default_rng(0).permutation(pulse), count)
    with pytest.warns(UserWarning, match="anchor_score_"):
        model = DelayTransport(heart(1)[1]).fit(spikes, anchors=anchors)
    assert model.anchor_score_ < 0.1


def test_a_forced_system_is_translated_by_a_filter_and_anchors_find_its_dead_time():
    kicks = np.random.default_rng(0).normal(size=(3, 10_000, 1))
    forces = lfilter([1], [1, -0.5], kicks, axis=1)
    responses = lfilter([1, 0.5], [1, -1.5, 0.8], forces, axis=1)
    model = DelayTransport(responses[1]).fit(forces[0])
    assert model.solver_ == "filter"
    assert r2(model.transform(forces[2]), responses[2]) > 0.97
    late = np.roll(responses, 6, axis=1)
    assert r2(model.fit(forces[0], anchors=sparse_readings(late[0], 30)).transform(forces[2]), late[2]) > 0.95


def test_the_recordings_may_hold_other_shares_of_motion_and_rest():
    def with_rests(readings, share):
        rest = np.random.default_rng(0).normal(readings.mean(), 0.01, readings.shape)
        return np.where(np.arange(len(readings))[:, None] % 2000 < 2000 * share, readings, rest)

    model = DelayTransport(with_rests(heart(1)[1], 0.3)).fit(with_rests(heart(0)[0], 0.8))
    spikes, pulse = heart(2)
    assert r2(model.transform(with_rests(spikes, 0.5)), with_rests(pulse, 0.5), shifts=40) > 0.85


def test_a_noisy_wave_is_not_taken_for_noise_and_shows_its_rate():
    rng, angles = np.random.default_rng(0), 2 * np.pi * np.arange(4000)[:, None] / 40.3
    model = DelayTransport(rng.normal(np.sin(1.2 * angles + 1), 0.6)).fit(rng.normal(np.sin(angles), 0.6))
    assert model.rate_ == pytest.approx(1.2, rel=0.02)


def test_a_coarsely_sampled_target_keeps_the_height_of_its_peaks():
    (spikes, _), (new, truth) = heart(0)[::-1], heart(2)[::-1]
    out = DelayTransport(heart(1)[0][::4], rate=4).fit(spikes).transform(new)
    assert np.quantile(out, 0.99) > 0.9 * np.quantile(truth, 0.99)


def test_a_map_is_refitted_at_the_shortest_window_that_serves():
    model = DelayTransport(heart(1)[0]).fit(heart(0)[1])
    assert model.window_ < model.cycle_ / 2
