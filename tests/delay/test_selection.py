import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from skmanifoldot import DelayEmbedder
from skmanifoldot.delay._selection import neighbours_apart_in_time
from tests.oracles import logistic_orbit, lorenz_flow


def noisy(series, noise, seed=0):
    return np.random.default_rng(seed).normal(series, noise * series.std())[:, None]


def sine(period, n=3000):
    return np.sin(2 * np.pi * np.arange(n) / period)


def choices(X, **parameters):
    embedder = DelayEmbedder("auto", "auto", **parameters).fit(X)
    return embedder.delay_, embedder.n_delays_


@pytest.mark.parametrize("noise", [0, 0.03, 0.1])
@pytest.mark.parametrize("period", [12, 57.7, 300])
def test_a_sine_gets_one_delay_of_a_quarter_period(period, noise):
    assert choices(noisy(sine(period), noise)) == (pytest.approx(period / 4, rel=0.15), 1)


@pytest.mark.parametrize("noise", [0, 0.03, 0.1])
def test_the_lorenz_attractor_needs_three_readings(noise):
    x = odeint(lorenz_flow, [1, 1, 20], 0.02 * np.arange(8000), tfirst=True)[500:, 0]
    delay, chosen = choices(noisy(x, noise))
    assert 0.14 <= 0.02 * delay <= 0.26
    assert chosen == 2


@pytest.mark.parametrize("noise", [0, 0.1])
def test_two_tones_need_four_readings(noise):
    assert choices(noisy(sine(31.4) + sine(19.4), noise))[1] == 3


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_window_of_a_spike_train_spans_the_interval_between_spikes(noise):
    spikes = np.exp(40 * sine(148.3, 6000))
    delay, n_delays = choices(noisy(spikes, noise))
    assert 0.7 * 148.3 < delay * n_delays < 1.2 * 148.3


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("period", [45.2, 410.7])
def test_a_finely_sampled_wave_gets_delays_even_at_the_default_delay(period, noise):
    assert DelayEmbedder("auto").fit(noisy(sine(period, 8000), noise)).n_delays_ >= 1


@pytest.mark.parametrize("drift", [lambda t: 20 * t, lambda t: 12 * t**2, lambda t: 3 * np.sin(15 * t)])
def test_a_slow_drift_changes_neither_delay_nor_n_delays(drift):
    series = noisy(sine(44.4), 0.03) + drift(np.linspace(0, 1, 3000))[:, None]
    assert choices(series) == (pytest.approx(11, abs=2), 1)


def test_hum_and_a_shift_of_the_level_change_neither_delay_nor_n_delays():
    series = noisy(sine(100.4) + 0.3 * sine(4.17) + 50 * (np.arange(3000) > 1000), 0.001)
    assert choices(series) == (pytest.approx(25, abs=3), 1)


def test_frequent_glitches_change_neither_delay_nor_n_delays():
    rng = np.random.default_rng(0)
    series = noisy(sine(100.4) + 1e3 * rng.normal(size=3000) * (rng.random(3000) < 0.015), 0)
    assert choices(series) == (pytest.approx(25, abs=3), 1)


def test_the_logistic_map_depends_on_its_last_value():
    assert choices(noisy(logistic_orbit(3000), 0.05)) == (1, 0)


@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_the_henon_map_depends_on_its_last_two_values(noise):
    x = [0.1, 0.1]
    while len(x) < 3000:
        x.append(1 - 1.4 * x[-1] ** 2 + 0.3 * x[-2])
    assert choices(noisy(np.array(x), noise)) == (1, 1)


@pytest.mark.parametrize("memory", [0, 0.9])
def test_a_markov_process_needs_no_delays_and_gets_its_correlation_time(memory):
    series = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(5000, 1)), axis=0)
    assert choices(series) == (pytest.approx(1 / (1 - memory), rel=0.3), 0)


def test_units_outliers_missing_readings_and_constant_channels_change_nothing():
    clean = noisy(sine(40.3), 0.02)
    spoiled = clean.copy()
    spoiled[::500], spoiled[7::300] = 1e6, np.nan
    for X in (clean, 1e-9 * clean, 1e9 + clean, spoiled, np.c_[clean, np.full_like(clean, 0.1)]):
        assert choices(X) == (10, 1)


def test_short_runs_and_histories_are_pooled():
    rng = np.random.default_rng(0)
    histories = np.sin(2 * np.pi * (rng.random((200, 1)) + np.arange(40) / 20))
    frame = pd.DataFrame(
        {"id": np.repeat(range(200), 40), "t": np.tile(range(40), 200), "y": histories.ravel()}
    )
    assert choices(frame.sample(frac=1, random_state=rng), group="id", time="t") == (5, 1)
    assert choices(histories, layout="histories") == (5, 1)


@pytest.mark.parametrize(("n_waves", "n_delays"), [(1, 1), (2, 2)])
def test_three_readings_are_all_used_only_if_two_do_not_determine_the_state(n_waves, n_delays):
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (2000, 1, n_waves))
    histories = np.sin(phases + np.outer(range(3), [1.2, 2.1][:n_waves])).sum(axis=2)
    assert choices(histories, layout="histories") == (1, n_delays)


@pytest.mark.parametrize("n", [6, 15, 60])
def test_choices_fit_into_a_short_series(n):
    delay, n_delays = choices(sine(200, n)[:, None])
    assert 3 * delay * n_delays <= n


def test_a_constant_series_gets_no_delays():
    assert choices(np.ones((100, 1))) == (1, 0)


def test_mutual_information_and_false_neighbors_agree_with_the_chosen_parameters():
    X = noisy(sine(40.3), 0.05)
    embedder = DelayEmbedder("auto", "auto").fit(X)
    assert embedder.mutual_information_[:20].argmin() == embedder.delay_
    # Half of the neighbours of a single reading are moving the other way.
    assert embedder.false_neighbors_[:2] == pytest.approx([0.45, 0], abs=0.05)
    embedder.set_params(n_delays=1, delay=1).fit(X)
    assert embedder.mutual_information_ is embedder.false_neighbors_ is None


@pytest.mark.parametrize("exclusion", [0, 3, 60])
def test_neighbours_agree_with_a_full_search(exclusion):
    points, clock = np.random.default_rng(0).normal(size=(100, 2)).cumsum(axis=0), np.arange(100)
    distances = np.where(abs(clock - clock[:, None]) > exclusion, cdist(points, points), np.inf)
    neighbours, found = neighbours_apart_in_time(points, clock, clock, 4, exclusion)
    assert np.array_equal(found, np.isfinite(distances).sum(axis=1) >= 4)
    assert np.array_equal(neighbours[found], distances.argsort(axis=1)[found, :4])
