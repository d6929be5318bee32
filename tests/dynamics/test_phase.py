import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.signal import lfilter

from skmanifoldot import Phase

WAVEFORMS = {
    "sine": lambda angle: np.cos(angle),
    "spike": lambda angle: np.exp(60 * (np.cos(angle) - 1)),
    "two humps": lambda angle: np.exp(4 * np.cos(angle) - 4) + 0.4 * np.exp(6 * np.cos(angle - 2.5) - 6),
}


def wandering_turns(period, n=6000):
    return np.cumsum(1 + lfilter([0.004], [1, -0.99], np.random.default_rng(0).normal(size=n))) / period


def recording(turns, waveform="sine"):
    return np.random.default_rng(1).normal(WAVEFORMS[waveform](2 * np.pi * turns), 0.02)[:, None]


def error(phase, turns):
    """RMS distance on the circle, in turns, with no freedom of origin or direction."""
    return np.sqrt(np.mean(np.square((np.ravel(phase) - turns + 0.5) % 1 - 0.5)))


@pytest.mark.parametrize("period", [37.3, 211.8])
@pytest.mark.parametrize("waveform", WAVEFORMS)
def test_the_phase_is_uniform_and_zero_at_the_peak(waveform, period):
    turns = wandering_turns(period)
    model = Phase()
    phase = model.fit_transform(recording(turns, waveform))[300:, 0]
    assert error(phase, turns[300:]) < 0.03
    assert stats.kstest(phase, "uniform").statistic < 0.02
    assert model.period_ == pytest.approx(len(turns) / turns[-1], rel=0.01)


@pytest.mark.parametrize("period", [2.9, 3.1, 3.6])
def test_a_cycle_of_about_three_steps_is_not_taken_for_its_multiple(period):
    assert Phase().fit(recording(np.arange(300) / period)).period_ == pytest.approx(period, rel=0.01)


@pytest.mark.parametrize("period", [4, 7, 12, 24])
def test_a_period_of_a_whole_number_of_steps_is_found(period):
    turns = np.arange(40 * period) / period
    for series in (recording(turns), np.cos(2 * np.pi * turns)[:, None]):
        model = Phase().fit(series)
        assert model.period_ == pytest.approx(period, rel=0.01)
        assert error(model.transform(series)[period:], turns[period:]) < 0.03
        assert_allclose(model.inverse_transform(turns[:period]), series[:period], atol=0.2)


def test_the_phase_ignores_a_trend_and_a_growing_amplitude_even_past_the_training_range():
    turns, growth = wandering_turns(52.2), np.linspace(1, 3, 6000)[:, None]
    series = growth * recording(turns) + 8 * growth**2
    assert error(Phase().fit(series[:2000]).transform(series[4000:])[60:], turns[4060:]) < 0.03


def test_the_inverse_is_the_mean_waveform_of_each_channel():
    turns, grid = wandering_turns(80.4), np.linspace(0, 1, 50)
    series = np.c_[np.full(6000, 3.0), 10 + recording(turns, "two humps"), -5 * recording(turns)]
    expected = np.c_[
        np.full(50, 3), 10 + WAVEFORMS["two humps"](2 * np.pi * grid), -5 * np.cos(2 * np.pi * grid)
    ]
    assert_allclose(Phase().fit(series).inverse_transform(grid) / [1, 1, 5], expected / [1, 1, 5], atol=0.08)


@pytest.mark.parametrize("period", [24, 170])
def test_a_stated_period_picks_one_of_two_rhythms(period):
    steps = np.arange(8000)
    series = recording(steps / 23.3) + recording(steps / 163.7)
    turns = steps / {24: 23.3, 170: 163.7}[period]
    assert error(Phase(period).fit_transform(series)[200:], turns[200:]) < 0.06


def test_shuffled_runs_get_a_phase_wherever_they_have_a_reading():
    turns = wandering_turns(41.7)
    frame = pd.DataFrame({"id": np.arange(6000) // 600, "t": np.arange(6000), "y": recording(turns)[:, 0]})
    frame.loc[::37, "y"] = np.nan
    model = Phase(group="id", time="t").set_output(transform="pandas")
    phase = model.fit_transform(frame.sample(frac=1, random_state=0)).sort_index()["phase"]
    assert_array_equal(phase.isna(), frame["y"].isna())
    assert error(phase.dropna(), turns[phase.notna()]) < 0.04


def test_no_row_depends_on_later_ones():
    series = recording(wandering_turns(30.1))
    model = Phase().fit(series)
    assert_allclose(model.transform(series[:40]), model.transform(series)[:40])


@pytest.mark.parametrize("memory", [0, 0.95, 1])
def test_noise_has_no_cycle(memory):
    with pytest.raises(ValueError, match="no cycle"):
        Phase().fit(lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4000, 1)), axis=0))


def test_too_few_cycles_are_refused():
    with pytest.raises(ValueError, match="at least 3 cycles"):
        Phase(100).fit(recording(np.arange(220) / 100))


def stuck(series, rng):
    return np.where(np.arange(6000)[:, None] < 2000, rng.choice([0, -50]), series)


FLAWS = {
    "stuck": stuck,
    "glitches": lambda series, rng: (
        series + 1e3 * rng.normal(size=series.shape) * (rng.random(series.shape) < 0.005)
    ),
    "a code for missing readings": lambda series, rng: np.where(
        rng.random(series.shape) < 0.05, -999, series
    ),
    "hum": lambda series, rng: series + 0.1 * np.sin(0.48 * np.pi * np.arange(6000))[:, None],
    "a shift": lambda series, rng: series + 100 * (np.arange(6000) > 1500)[:, None],
    "a steep trend": lambda series, rng: series + 5 * np.exp(np.arange(6000) / 1500)[:, None],
    "off at night": lambda series, rng: (series > 0.2) * rng.normal(50 + 5 * series, 0.1),
}


@pytest.mark.parametrize("waveform", WAVEFORMS)
@pytest.mark.parametrize("flaw", FLAWS)
def test_ordinary_flaws_leave_the_period_and_the_phase(flaw, waveform):
    turns = wandering_turns(97.3)
    model = Phase()
    phase = model.fit_transform(FLAWS[flaw](recording(turns, waveform), np.random.default_rng(0)))
    assert model.period_ == pytest.approx(len(turns) / turns[-1], rel=0.02)
    assert error(phase[2200:], turns[2200:]) < 0.035


def test_absent_rows_are_missing_readings():
    frame = pd.DataFrame(recording(wandering_turns(365.2)), pd.date_range("2000", periods=6000))
    kept = np.random.default_rng(0).random(6000) > 0.02
    blank = frame.where(pd.Series(kept, frame.index), axis=0)
    assert_allclose(Phase().fit_transform(frame[kept]), Phase().fit_transform(blank)[kept])


def test_long_dropouts_of_some_channels_are_filled_in_from_the_others():
    turns = wandering_turns(50.5)
    series = np.c_[recording(turns), 100 + recording(turns + 0.2, "two humps")]
    model = Phase().fit(series)
    series[1000:2000, 0] = series[3000:4000, 1] = np.nan
    assert error(model.transform(series)[60:], turns[60:]) < 0.03


def test_a_channel_that_is_mostly_missing_is_named_as_the_cause():
    series = recording(np.arange(1200) / 12)
    with pytest.raises(ValueError, match="channels that are mostly missing"):
        Phase().fit(np.c_[series, np.where(np.arange(1200) % 7, np.nan, series[:, 0])])


def test_a_real_spike_of_one_reading_is_no_glitch():
    turns = np.arange(2400) / 48
    series = np.random.default_rng(0).normal(turns % 1 == 0, 0.05)[:, None]
    assert error(Phase().fit_transform(series)[50:], turns[50:]) < 0.02


@pytest.mark.parametrize("waveform", WAVEFORMS)
def test_three_cycles_are_enough_for_a_stated_period(waveform):
    turns = np.arange(150) / 50
    model = Phase(50).fit(recording(turns, waveform))
    assert model.period_ == pytest.approx(50, rel=0.01)
    assert error(model.transform(recording(turns, waveform))[50:], turns[50:]) < 0.03


@pytest.mark.parametrize("waveform", WAVEFORMS)
def test_a_little_over_four_cycles_show_their_period(waveform):
    assert Phase().fit(recording(np.arange(160) / 37.3, waveform)).period_ == pytest.approx(37.3, rel=0.01)


def test_a_stated_period_is_refined_or_else_kept():
    series = recording(np.arange(3000) / 48.3)
    assert Phase(40).fit(series).period_ == pytest.approx(48.3, rel=0.002)
    with pytest.warns(UserWarning, match="cycle of 48.3 steps"):
        assert Phase(30).fit(series).period_ == 30


@pytest.mark.parametrize("waveform", ["sine", "two humps"])
def test_a_change_of_pace_does_not_give_the_common_multiple(waveform):
    turns = np.cumsum(np.where(np.arange(6000) < 3000, 1, 1.5)) / 60
    model = Phase()
    phase = model.fit_transform(recording(turns, waveform))[:, 0]
    assert 39 < model.period_ < 61
    assert abs(np.exp(2j * np.pi * (phase - turns)).mean()) > 0.8


def test_a_weak_cycle_is_found_on_a_random_walk():
    walk = np.random.default_rng(0).normal(0, 0.4, (6000, 1)).cumsum(axis=0)
    assert Phase().fit(recording(np.arange(6000) / 24) + walk).period_ == pytest.approx(24, rel=0.02)


def test_a_day_outweighs_a_somewhat_stronger_year():
    hours = np.arange(5 * 8766)
    assert Phase().fit(recording(hours / 24) + 1.5 * recording(hours / 8766)).period_ == pytest.approx(
        24, 0.01
    )


def test_a_stated_period_is_not_pulled_toward_a_stretch_of_artefacts():
    steps = np.arange(9000)
    artefacts = 3 * recording(steps / 80, "two humps") * (np.abs(steps - 4500) < 1700)[:, None]
    assert Phase(58).fit(recording(steps / 60, "spike") + artefacts).period_ == pytest.approx(60, rel=0.02)


def test_a_shift_in_one_channel_does_not_hand_the_phase_to_another():
    turns, walk = wandering_turns(23.3), np.random.default_rng(0).normal(size=6000).cumsum()
    series = np.c_[recording(turns) + 100 * (turns > 100)[:, None], walk]
    assert error(Phase().fit_transform(series)[3000:], turns[3000:]) < 0.06


def test_a_straight_line_has_no_cycle_and_keeps_a_stated_period():
    line = np.arange(500.0)[:, None]
    assert Phase(20).fit(line).period_ == 20
    with pytest.raises(ValueError, match="no cycle"):
        Phase().fit(line / 10)
