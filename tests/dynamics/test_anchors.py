"""Anchors as people get them: of slow sensors, from one visit, with their own times, and a few wrong."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmanifoldot import DelayTransport
from skmanifoldot.delay._frames import read_series
from skmanifoldot.dynamics._anchors import read_anchors
from tests.dynamics.test_delay_transport import r2, sparse_readings, x_of, z_of
from tests.dynamics.test_visits import heart

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def dust(season, level=1.0, n_days=400):
    """Return a cheap sensor's readings of a skewed, slow quantity, and those of the reference."""
    rng = np.random.default_rng(season)
    truth = level * np.exp(lfilter([0.3], [1, -0.7], rng.normal(size=(n_days, 1)), axis=0))
    return rng.normal(2 * truth + 1, 0.2), rng.normal(truth, 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_sensor_does_as_well_as_ridge_and_follows_its_line_beyond_the_range(seed):
    (cheap, reference), (new, truth) = dust(seed), dust(10 + seed, level=4)
    anchors = sparse_readings(reference, 30)
    model, known = (
        DelayTransport(dust(20 + seed, 0.7)[1]).fit(cheap, anchors=anchors),
        ~np.isnan(anchors[:, 0]),
    )
    ridge = RidgeCV().fit(cheap[known], reference[known])
    assert r2_score(truth, model.transform(new)) > r2_score(truth, ridge.predict(new)) - 0.03
    assert model.anchor_score_ > 0.8


def test_anchors_need_no_number_of_cycles():
    (spikes, pulse), (new, truth) = heart(0, n_steps=160), heart(2)
    model = DelayTransport(heart(1, n_steps=160)[1]).fit(spikes, anchors=pulse)
    assert r2(model.transform(new), truth) > 0.9


def test_a_glitch_gives_no_wild_result_where_no_line_fits():
    new = x_of(2)
    new.iloc[500] = 1e9
    out = DelayTransport(z_of(1)).fit(x_of(0), anchors=z_of(0).sample(30, random_state=0)).transform(new)
    assert -50 < out.min() < out.max() < 100


def test_an_anchor_far_beyond_the_range_of_the_target_is_kept_if_the_others_forecast_it():
    cheap, reference = dust(0)
    cheap[200:202, 0] = 41, 42
    anchors = sparse_readings(reference, 30)
    anchors[200] = 20
    model = DelayTransport(dust(1)[1]).fit(cheap, anchors=anchors)
    assert model.transform(cheap)[200] == pytest.approx(20, rel=0.02)
    assert not len(model.wrong_anchors_)


def test_anchors_keep_the_peaks_of_a_map_that_needs_no_shift():
    here, there, later = (np.exp(x_of(day).to_numpy() / 3) for day in range(3))
    model = DelayTransport(there).fit(x_of(0), anchors=sparse_readings(here, 30))
    assert r2(model.transform(x_of(2)), later) > 0.97


def test_four_anchors_already_fix_the_shift():
    (spikes, pulse), (new, truth) = heart(0), heart(2)
    model = DelayTransport(heart(1)[1]).fit(
        spikes, anchors=pd.DataFrame(pulse).iloc[[500, 1110, 2030, 3000]].reindex(range(4000))
    )
    assert r2(model.transform(new), truth) > 0.9


@pytest.mark.parametrize("wrong", [[0], [0, 60], [-9999] * 4])
def test_wrong_anchors_do_no_harm(wrong):
    anchors = z_of(0).sample(30, random_state=4)
    anchors.iloc[: len(wrong), 0] = wrong
    model = DelayTransport(z_of(1)).fit(x_of(0), anchors=anchors)
    assert r2(model.transform(x_of(2)), z_of(2)) > 0.97
    assert model.anchor_score_ > 0.9
    assert_array_equal(model.wrong_anchors_, sorted(anchors.index[: len(wrong)]))


def test_neighbouring_anchors_do_not_vouch_for_each_other():
    """No function of z gives x."""
    with pytest.warns(UserWarning, match="mismatch_"):
        assert np.isnan(DelayTransport(x_of(1)).fit(z_of(0), anchors=x_of(0)[500:530]).anchor_score_)
    with pytest.warns(UserWarning, match="anchor_score_"):
        DelayTransport(x_of(1)).fit(z_of(0), anchors=x_of(0)[np.arange(8000) % 800 < 4])


def test_anchors_in_the_first_window_of_each_run_are_used():
    def runs(readings):
        return pd.DataFrame({"run": np.arange(400) // 50, "reading": readings[:, 0]})

    cheap, reference = dust(0)
    anchors = runs(100 + reference)[np.arange(400) % 50 < 2]
    model = DelayTransport(runs(dust(1)[1]), group="run").fit(runs(cheap), anchors=anchors)
    assert r2_score(100 + reference, model.transform(runs(cheap))) > 0.8


CLOCK = pd.date_range("2024", periods=4, freq="s", name="t")
SERIES = pd.DataFrame({"x": np.arange(4.0)}, CLOCK)
RUNS = pd.concat([SERIES.assign(run=run) for run in "ab"])
FEW = pd.DataFrame({"z": [5.0, 1, 3]}, CLOCK[[2, 0, 0]])
LATE = FEW.set_axis(FEW.index + pd.to_timedelta([400, -100, 0], "ms")).rename_axis("t")


def placed(X, anchors, group=None, time=None):
    return read_anchors(anchors, X, read_series(X, "X", group, time), group, time, ["z"])[:, 0]


@pytest.mark.parametrize(
    ("X", "anchors", "group", "time"),
    [
        (SERIES, FEW["z"], None, None),
        (SERIES[::-1], LATE, None, None),
        (SERIES, pd.concat([LATE, FEW[:1]]), None, None),
        (SERIES.tz_localize("UTC"), LATE.tz_localize("UTC").tz_convert("Asia/Tokyo"), None, None),
        (SERIES.set_axis(CLOCK.astype(str)), LATE.set_axis(LATE.index.as_unit("ms")), None, None),
        (SERIES.set_axis(list("abcd")), FEW.set_axis(list("caa")), None, None),
        (SERIES.reset_index(), LATE, None, "t"),
        (SERIES.reset_index(), FEW.set_axis([2, 0, 0]), None, "t"),
        (SERIES.assign(t=[10, 20, 30, 40]), FEW.assign(t=[33, 9, 10.5]), None, "t"),
        (RUNS, LATE.assign(run="b"), "run", None),
        (RUNS.set_index("run", append=True), LATE.assign(run="b"), "run", "t"),
        (*(pl.from_pandas(each.reset_index()) for each in (RUNS, LATE.assign(run="b"))), "run", "t"),
        (
            RUNS.reset_index(),
            pd.DataFrame({"t": CLOCK[::2], "z": [2, 5]}, [4, 6]).reindex(range(8)),
            "run",
            "t",
        ),
    ],
)
def test_anchors_go_to_the_nearest_row_and_repeats_are_averaged(X, anchors, group, time):
    assert_array_equal(placed(X, anchors, group, time), [np.nan] * (len(X) - 4) + [2, np.nan, 5, np.nan])


@pytest.mark.parametrize(
    ("X", "anchors", "group", "cause"),
    [
        (SERIES, FEW.shift(freq="-600ms"), None, "2 of the 3 rows of anchors fit no row"),
        (SERIES, FEW.reset_index(drop=True), None, "3 of the 3 rows of anchors fit no row"),
        (SERIES[1:3], FEW, None, "2 of the 3.*cross-validation"),
        (SERIES, FEW.tz_localize("UTC"), None, "time zone"),
        (RUNS, FEW, "run", "3 of the 3 rows of anchors fit several rows"),
        (RUNS, FEW.assign(run=list("abc")), "run", "1 of the 3 rows of anchors fit no row"),
    ],
)
def test_anchors_that_cannot_be_placed_are_counted(X, anchors, group, cause):
    with pytest.raises(ValueError, match=cause):
        placed(X, anchors, group)


def test_anchors_after_a_scaler_or_as_y_or_without_a_reading_get_the_remedy():
    anchors, model = z_of(0).sample(30, random_state=0), DelayTransport(z_of(1))
    with pytest.raises(ValueError, match="set_output"):
        make_pipeline(StandardScaler(), model).fit(x_of(0), delaytransport__anchors=anchors)
    for y in (anchors, anchors.reindex(x_of(0).index)):
        with pytest.raises(ValueError, match="anchors="):
            model.fit(x_of(0), y)
    with pytest.raises(ValueError, match="no reading"):
        model.fit(x_of(0).drop(anchors.index).reindex(x_of(0).index), anchors=anchors)
