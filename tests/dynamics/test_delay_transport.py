from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn import config_context
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from skmanifoldot import DelayTransport, to_histories
from skmanifoldot.datasets import fold, make_fold, make_lorenz, make_many_folds
from tests.oracles import logistic_orbit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@cache
def lorenz(day):
    return make_lorenz(8000, noise=0.2, random_state=day)[0]


def x_of(day):
    return lorenz(day)[["x"]].copy()


def z_of(day):
    return lorenz(day)[["z"]].copy()


@cache
def x_to_z():
    return DelayTransport(z_of(1)).fit(x_of(0))


def r2(guess, truth, shifts=0):
    """R² away from the ends, at the best shift."""
    guess, truth = np.asarray(guess), np.asarray(truth)[100:-100]
    kept = [np.roll(guess, shift, axis=0)[100:-100] for shift in range(-shifts, shifts + 1)]
    return max(r2_score(truth, shifted) for shifted in kept)


def sparse_readings(truth, count):
    known = np.full(np.shape(truth), np.nan)
    rows = np.random.default_rng(0).choice(len(known), count, replace=False)
    known[rows] = np.asarray(truth)[rows]
    return known


def test_lorenz_x_gives_z_up_to_a_shift():
    model = x_to_z()
    assert r2(model.transform(x_of(2)), z_of(2), shifts=10) > 0.96
    assert model.cycle_ == pytest.approx(0.75 / 0.02, abs=2)
    assert 1 < model.window_ <= model.cycle_
    assert model.mismatch_ < 0.1
    assert (model.solver_, model.rate_) == ("matching", 1)
    assert np.isnan(model.anchor_score_)


def test_anchors_at_every_row_give_the_regression():
    model = DelayTransport(z_of(1)).fit(x_of(0), anchors=z_of(0).to_numpy())
    assert r2(model.transform(x_of(2)), z_of(2)) > 0.995
    assert model.anchor_score_ > 0.99


@pytest.mark.parametrize("sign", [1, -1])
def test_anchors_resolve_a_sign_ambiguity(sign):
    """Lorenz's y and -y have the same distribution and the same dynamics."""
    anchors = sparse_readings(sign * lorenz(0)["y"], 10)
    model = DelayTransport(lorenz(1)["y"]).fit(x_of(0), anchors=anchors)
    assert r2(model.transform(x_of(2)), sign * lorenz(2)[["y"]]) > 0.9


def test_anchors_are_matched_by_name_and_may_lack_a_channel():
    def readings(day):
        return pd.DataFrame({"z": lorenz(day)["z"], "power": lorenz(day)["y"] ** 2})

    anchors = pd.DataFrame({"Power": np.nan, "Z": sparse_readings(z_of(0), 30)[:, 0]})
    model = DelayTransport(readings(1)).fit(x_of(0), anchors=anchors).set_output(transform="pandas")
    out = model.transform(x_of(2))
    assert list(out.columns) == ["z", "power"]
    assert r2(out, readings(2)) > 0.9


def test_a_few_anchors_placed_by_index_fix_the_time_shift_despite_an_outlier():
    anchors = z_of(0).sample(25, random_state=0)
    anchors.iloc[3] = -9999
    assert r2(DelayTransport(z_of(1)).fit(x_of(0), anchors=anchors).transform(x_of(2)), z_of(2)) > 0.96


def test_a_routed_pipeline_scores_the_rows_that_have_weight():
    spoiled = x_of(2)
    spoiled[4000:] = spoiled[4000:].to_numpy()[::-1]
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(DelayTransport(z_of(1)).set_score_request(sample_weight=True)).fit(x_of(0))
        assert model.score(spoiled, sample_weight=np.arange(8000) < 4000) > model.score(spoiled) + 0.05


def test_a_function_of_the_logistic_map_is_recovered_with_a_window_of_one():
    x = logistic_orbit(6000)[:, None]
    model = DelayTransport(np.sin(7 * x[3000:])).fit(x[:3000])
    assert model.window_ == 1
    assert r2(model.transform(x), np.sin(7 * x)) > 0.99


def test_a_non_monotone_function_of_a_stochastic_state_is_recovered():
    """The state is skewed, or its mirror image would fit as well."""
    kicks = np.random.default_rng(0).normal(size=(80_000, 2))
    state = np.linalg.norm(lfilter([0.2], [1, -0.98], kicks, axis=0), axis=1, keepdims=True)
    model = DelayTransport(np.cos(2 * state[40_000:] - 2)).fit(np.exp(state[:40_000]))
    assert (model.solver_, model.window_) == ("likelihood", 1)
    assert r2(model.transform(np.exp(state)), np.cos(2 * state - 2)) > 0.92


@pytest.mark.parametrize("their_length", [4, 6])
def test_histories_that_lie_on_curves_are_translated_from_all_their_readings(their_length):
    ours, _ = make_many_folds(3000, length=4, step=0.08, noise=0.005, random_state=0)
    theirs, _ = make_fold(2500, length=their_length, step=0.08, noise=0.005, random_state=1)
    new, state = make_many_folds(500, length=4, step=0.08, random_state=2)
    model = DelayTransport(theirs, layout="histories").fit(ours)
    assert (model.solver_, model.window_) == ("curve", 4)
    assert r2_score(fold(state), model.transform(new)) > 0.98
    assert model.score(new) > -0.02


def test_histories_of_the_lorenz_attractor_are_translated():
    ours, theirs = (to_histories(series, 50, stride=5) for series in (x_of(0), z_of(1)))
    model = DelayTransport(theirs, layout="histories").fit(ours)
    assert r2(model.transform(to_histories(x_of(2), 50, stride=1)), z_of(2)[49:], shifts=38) > 0.93


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(lambda: z_of(0), lambda: x_of(1), id="z does not determine the sign of x"),
        pytest.param(lambda: x_of(0), lambda: z_of(1)[::3], id="another sampling step"),
        pytest.param(lambda: x_of(0).sample(frac=1, random_state=0), lambda: z_of(1), id="shuffled rows"),
    ],
)
def test_recordings_that_no_map_relates_get_a_warning_and_a_low_score(source, target):
    with pytest.warns(UserWarning, match="mismatch_ is 0"):
        model = DelayTransport(target()).fit(source())
    assert model.score(source()) < -0.15


def test_the_score_prefers_a_window_that_determines_the_state():
    with pytest.warns(UserWarning, match="mismatch"):
        too_short = DelayTransport(z_of(1), window=1).fit(x_of(0))
    assert x_to_z().score(x_of(2)) > too_short.score(x_of(2)) + 0.1


def test_no_row_depends_on_later_ones_and_transform_needs_a_whole_window():
    whole = x_to_z().transform(x_of(2))
    assert_allclose(x_to_z().transform(x_of(2)[:50]), whole[:50])
    with pytest.raises(ValueError, match=f"at least {x_to_z().window_} consecutive"):
        x_to_z().transform(x_of(2)[:3])


def test_units_and_constant_channels_do_not_matter():
    model = DelayTransport((1e6 + 1e3 * z_of(1)).assign(constant=7)).fit((1e-7 * x_of(0)).assign(off=0.1))
    out = model.transform((1e-7 * x_of(2)).assign(off=0.1))
    assert r2((out[:, :1] - 1e6) / 1e3, x_to_z().transform(x_of(2))) > 0.99
    assert_allclose(out[:, 1], 7)


def test_missing_readings_and_outliers_affect_only_their_own_rows():
    def spoiled(frame):
        frame[np.random.default_rng(0).random(len(frame)) < 0.05] = np.nan
        frame.iloc[3000:3200], frame.iloc[[500, 5000]] = np.nan, 1e9
        return frame

    new = spoiled(x_of(2))
    out = DelayTransport(spoiled(z_of(1))).fit(spoiled(x_of(0))).transform(new)
    assert_array_equal(np.isnan(out), new.isna())
    assert r2(pd.DataFrame(out).interpolate()[3300:], z_of(2)[3300:], shifts=10) > 0.92


def test_forty_channels_are_translated_to_forty_others():
    mixing = np.random.default_rng(0).normal(size=(2, 2, 40))

    def seen(day, side):
        state = lorenz(day) / 8
        return (state[["x", "z"]] if side == 0 else state[["y", "z"]] ** 2).to_numpy() @ mixing[side]

    model = DelayTransport(seen(1, 1)).fit(seen(0, 0), anchors=sparse_readings(seen(0, 1), 30))
    assert r2(model.transform(seen(2, 0)), seen(2, 1)) > 0.9


def runs(readings, every="1s"):
    run, step = np.divmod(np.arange(len(readings)), 500)
    times = (
        pd.Timestamp("2024-05-01") + step * pd.Timedelta(every) if isinstance(every, str) else step * every
    )
    return readings.assign(run=run, at=times).sample(frac=1, random_state=0)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_anchors_follow_the_rows_of_shuffled_long_frames(kind):
    source, new = runs(x_of(0)), runs(x_of(2))
    model = DelayTransport(kind(runs(z_of(1))), group="run", time="at")
    model.fit(kind(source), anchors=sparse_readings(z_of(0), 30)[source.index])
    assert list(model.get_feature_names_out()) == ["z"]
    assert r2(model.transform(kind(new)), z_of(2).loc[new.index]) > 0.93


def test_threads_and_a_progress_bar_do_not_change_the_result(capsys):
    model = DelayTransport(z_of(1), n_jobs=3, verbose=True).fit(x_of(0))
    assert "Trying starts" in capsys.readouterr().err
    assert_array_equal(model.transform(x_of(2)), x_to_z().transform(x_of(2)))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: DelayTransport(z_of(1)[:150]).fit(x_of(0)), "target has 150 samples.*too few cycles"),
        (lambda: DelayTransport(z_of(1)).fit(x_of(0)[:150]), "X has 150 samples.*too few cycles"),
        (lambda: DelayTransport(0 * z_of(1)).fit(x_of(0)), "target is constant"),
        (lambda: DelayTransport(z_of(1)).fit(x_of(0).assign(lost=np.nan)), r"channels \[1\] of X"),
        (lambda: DelayTransport(z_of(1).mask(z_of(0) > 40, -999)).fit(x_of(0)), "target is -999 in"),
        (lambda: DelayTransport(z_of(1)).fit(x_of(0), anchors=z_of(0)[::-1]), "another order"),
        (lambda: DelayTransport(z_of(1)).fit(x_of(0), anchors=z_of(0).mask(z_of(0) < 40, -999)), "are -999"),
        (
            lambda: DelayTransport(to_histories(z_of(1), 5), layout="histories").fit(
                to_histories(x_of(0), 5)
            ),
            "hardly moves",
        ),
        (lambda: DelayTransport("normal").fit(x_of(0)), "target must be a recording"),
        (lambda: DelayTransport(z_of(1), rate=0).fit(x_of(0)), "rate must be"),
        (lambda: DelayTransport(z_of(1), rate=1e9).fit(x_of(0)), "Resampling target .* GB"),
        (lambda: DelayTransport(z_of(1), rate=2e-4).fit(x_of(0)), "too few cycles|runs of at least"),
        (lambda: DelayTransport(z_of(1), window=0).fit(x_of(0)), "window must be"),
        (lambda: DelayTransport(z_of(1), window=9000).fit(x_of(0)), "at least 9001 consecutive"),
        (lambda: DelayTransport(z_of(1)).fit(x_of(0), anchors=np.ones(9)), "one entry for each row"),
        (lambda: DelayTransport(z_of(1)).fit(x_of(0), anchors=np.ones((8000, 2))), "2 columns"),
        (lambda: DelayTransport(z_of(1), group="run").fit(runs(x_of(0))[["x", "run"]]), "column of target"),
        (
            lambda: DelayTransport(runs(z_of(1), 2), group="run", time="at").fit(runs(x_of(0))),
            "sampling step",
        ),
    ],
)
def test_bad_input_is_named(job, message):
    with pytest.raises(ValueError, match=message):
        job()
