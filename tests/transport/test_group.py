import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skmanifoldot as sm
from skmanifoldot import CumulativeTransport1D, GroupTransport


def sites(seed, n=600):
    rng = np.random.default_rng(seed)
    site = rng.integers(3, size=n)
    readings = rng.gamma([1, 3], size=(n, 2)) * [1, 3] + (10 + seed) * site[:, None]
    return pd.DataFrame(readings, columns=["a", "b"]).assign(site=np.array(list("xyz"))[site])


HERE, THERE = sites(0), sites(1)


def by_hand(make, X=HERE, **metadata):
    moved = np.empty((len(X), 2))
    for site, rows in X.groupby("site").indices.items():
        own = {name: values[rows] for name, values in metadata.items()}
        moved[rows] = make(site).fit_transform(X.iloc[rows][["a", "b"]], **own)
    return moved


@pytest.mark.parametrize("is_split", [True, False])
@pytest.mark.parametrize(
    "transport",
    [
        sm.CumulativeTransport1D,
        sm.FoldedTransport1D,
        sm.GaussianTransport,
        sm.OrthogonalTransport,
        sm.WassersteinTransport,
    ],
)
@pytest.mark.filterwarnings("ignore:Another map")
def test_it_equals_a_loop_over_the_groups(transport, is_split):
    target = THERE if is_split else THERE[THERE["site"] == "x"][["b", "a"]]
    weights = 1.0 + np.arange(600) % 3
    model = GroupTransport(transport(target), "site", n_jobs=2)
    expected = by_hand(
        lambda site: transport(THERE[THERE["site"] == site] if is_split else target), sample_weight=weights
    )
    assert_allclose(model.fit_transform(HERE, sample_weight=weights), expected)
    assert_allclose(model.transform(HERE[7:9]), expected[7:9])
    assert list(model.transports_) == list("xyz")


@pytest.mark.parametrize(
    "form",
    [
        pl.from_pandas,
        lambda frame: frame.set_index("site"),
        lambda frame: frame.astype({"site": pd.CategoricalDtype(list("zwyx"))}),
        lambda frame: pl.from_pandas(frame).cast({"site": pl.Categorical}),
    ],
)
def test_every_form_of_the_labels_gives_the_same_rows(form):
    expected = GroupTransport(CumulativeTransport1D(THERE), "site").fit_transform(HERE)
    for X, target in ((form(HERE), THERE.rename(columns=str.upper)), (HERE, form(THERE))):
        model = GroupTransport(CumulativeTransport1D(target), "site")
        assert_allclose(model.fit_transform(X), expected)
        assert list(model.get_feature_names_out()) == ["a", "b"]


def test_an_array_is_grouped_by_the_position_of_a_column():
    model = GroupTransport(CumulativeTransport1D(), 0)
    moved = model.fit_transform([[1, 5], [2, 60], [1, 3], [2, 70]])
    assert_allclose(moved[:, 0], [0.75, 0.25, 0.25, 0.75])
    assert list(model.get_feature_names_out()) == ["x1"]


def test_a_target_is_split_by_the_keys_that_it_has():
    X = HERE.assign(batch=np.arange(600) % 2)
    model = GroupTransport(sm.GaussianTransport(THERE), ["batch", "site"]).set_output(transform="pandas")
    means = model.fit_transform(X).groupby([X["batch"], X["site"]]).mean()
    assert (1, "z") in model.transports_
    assert_allclose(means, np.tile(THERE.groupby("site").mean(), (2, 1)))


def test_the_weights_of_a_target_and_a_target_in_a_pipeline_are_split_too():
    weights = pd.Series(1.0 + np.arange(600) % 5)
    inner = make_pipeline(FunctionTransformer(), sm.GaussianTransport(THERE, target_weight=weights))
    expected = by_hand(
        lambda site: sm.GaussianTransport(THERE, target_weight=weights * (THERE["site"] == site))
    )
    assert_allclose(GroupTransport(inner, "site").fit_transform(HERE), expected, rtol=1e-6)


@pytest.mark.parametrize(("routing", "n_rows"), [(False, 600), (True, 600), (False, 40)])
def test_anchors_are_split_with_the_rows(routing, n_rows):
    turned = HERE.assign(a=-HERE["b"], b=HERE["a"])
    anchors = turned[["a", "b"]][:40].reindex(HERE.index[:n_rows])
    name = "anchors" if routing else "grouptransport__anchors"
    with config_context(enable_metadata_routing=routing):
        model = make_pipeline(GroupTransport(sm.OrthogonalTransport(turned), "site")).fit(
            HERE, **{name: anchors}
        )
    assert_allclose(model.transform(HERE), turned[["a", "b"]], atol=1e-6)


def test_each_machine_gets_its_own_translation_between_sensors():
    steps, machine = np.tile(np.arange(1500), 2), np.repeat([1, 2], 1500)
    wave = np.sin(0.21 * steps) + 0.4 * np.sin(0.42 * steps + 1)
    volts = pd.DataFrame({"machine": machine, "volts": machine * np.exp(wave)})
    model = GroupTransport(sm.DelayTransport(volts), "machine").set_output(transform="pandas")
    moved = model.fit_transform(pd.DataFrame({"machine": machine, "metres": wave}))
    assert_allclose(moved.groupby(machine).std(), volts.groupby("machine").std(), rtol=0.1)
    assert list(moved.columns) == ["volts"]


def test_the_output_goes_back_with_the_labels_beside_it():
    model = GroupTransport(CumulativeTransport1D("normal"), "site").set_output(transform="pandas")
    moved = model.fit_transform(HERE)
    assert_allclose(model.inverse_transform(moved.assign(site=HERE["site"])), HERE[["a", "b"]])
    with pytest.raises(ValueError, match="'site'"):
        model.inverse_transform(moved)
    assert not hasattr(GroupTransport(sm.FoldedTransport1D("normal"), "site"), "inverse_transform")


def test_a_search_reaches_the_transport(capsys):
    y = HERE["b"] - HERE.groupby("site")["b"].transform("median") > 0
    pipeline = make_pipeline(
        GroupTransport(CumulativeTransport1D(), "site", verbose=True), LogisticRegression()
    )
    grid = {"grouptransport__transport__target": [[0.0, 0.0], "normal"]}
    search = GridSearchCV(pipeline, grid, error_score="raise").fit(HERE, y)
    assert search.best_params_ == {"grouptransport__transport__target": "normal"}
    assert search.best_score_ > 0.93
    assert "Groups" in capsys.readouterr().err


@pytest.mark.parametrize("wrap", [lambda transport: transport, make_pipeline])
def test_samples_are_kept_once_more_than_the_constructor_has_them(wrap):
    sample = np.random.default_rng(0).normal(size=(50_000, 2))
    transport = wrap(CumulativeTransport1D(sample, source=sample + 1, preserve="difference"))
    model = GroupTransport(transport, "site").fit(HERE)
    assert len(pickle.dumps(model)) < 4.1 * sample.nbytes
    assert_allclose(model.transform(HERE), HERE[["a", "b"]] - 1)


def seasons(seed, n=500):
    rng = np.random.default_rng(seed)
    day, cell = rng.integers(1, 13, n), rng.choice(["east", "west"], n)
    warmth = rng.normal(seed + np.cos(day / 2), 1 + (cell == "east")).round(1)
    rain = rng.exponential(1 + seed, n) * (rng.random(n) < 0.7)
    return pd.DataFrame(
        {"day": day, "cell": cell, "t": np.where(rng.random(n) < 0.05, np.nan, warmth), "rain": rain}
    )


@pytest.mark.parametrize(
    ("window", "period"), [(None, None), (3, 12), (4, None), (2, 11), (12, 12), (40, 12)]
)
@pytest.mark.parametrize(
    ("preserve", "wrap"),
    [(None, None), (["difference", "ratio"], None), (["difference", "ratio"], make_pipeline)],
)
def test_each_label_is_fitted_on_the_rows_in_its_window(window, period, preserve, wrap):
    observed, past, X, new = map(seasons, range(4))
    weights, columns = 1 + np.arange(500) % 3, ["t", "rain"]
    transport = CumulativeTransport1D(
        pl.from_pandas(observed), source=past if preserve else None, preserve=preserve
    )
    model = GroupTransport(
        wrap(transport) if wrap else transport, ["cell", "day"], window=window, period=period
    )
    model.fit(X, **{"cumulativetransport1d__" * bool(wrap) + "sample_weight": weights})
    moved, back = model.transform(new), model.inverse_transform(new)

    def near(frame, cell, day):
        gaps = abs(frame["day"] - day)
        gaps = np.minimum(gaps % period, -gaps % period) if period else gaps
        return (frame["cell"] == cell) & (gaps <= (window or 0) / 2)

    for label, rows in list(new.groupby(["cell", "day"]).indices.items())[::11]:
        target, source, own = (
            frame[near(frame, *label)][columns].to_numpy() for frame in (observed, past, X)
        )
        alone = CumulativeTransport1D(target, source=source if preserve else None, preserve=preserve)
        alone.fit(own, sample_weight=weights[near(X, *label)])
        values = new[columns].to_numpy()[rows]
        assert_allclose(moved[rows], alone.transform(values), atol=1e-9)
        assert_allclose(back[rows], alone.inverse_transform(values), atol=1e-9)
        if not wrap:
            built = model.transports_[label]
            assert_allclose(built.transform(values), moved[rows])
            assert built.cost_ == pytest.approx(alone.cost_)
            assert_allclose(
                clone(built).fit(own, sample_weight=weights[near(X, *label)]).transform(values), moved[rows]
            )


@pytest.mark.parametrize(
    ("group", "options", "cause"),
    [
        (["day", "cell"], {"window": 3}, "numbers in the last column"),
        (["cell", "day"], {"period": 12}, "period needs a window"),
        (["cell", "day"], {"window": 0}, "window must be"),
        (None, {"window": 3}, "column in group"),
    ],
)
def test_a_window_that_cannot_move_is_refused(group, options, cause):
    with pytest.raises(ValueError, match=cause):
        GroupTransport(CumulativeTransport1D(), group, **options).fit(seasons(0))


@pytest.mark.parametrize("cells", [{"cell": [7, 3]}, {}])
def test_a_data_array_is_split_by_a_coordinate_of_its_rows(cells):
    time = pd.date_range("2000", periods=600)
    X = xr.DataArray(HERE[["a", "b"]].to_numpy(), {"time": time} | cells, ("time", "cell"))
    target = 2 * X + X["time.month"]
    model = GroupTransport(CumulativeTransport1D(target.sortby("cell")[::-1]), "time.month")
    assert_allclose(model.fit_transform(X), target)
    assert_allclose(model.inverse_transform(target), X)
    assert_allclose(model.set_params(transport__target=target[:, 0]).fit_transform(X)[:, 0], target[:, 0])
    with pytest.raises(ValueError, match=r"time\.month.*valid_time"):
        model.set_params(transport__target=target.rename(time="valid_time")).fit(X)


@pytest.mark.parametrize("wrap", [clone, make_pipeline])
@pytest.mark.parametrize(("period", "nearest"), [(None, [9, 0, 9]), (10, [0, 0, 9])])
def test_a_new_label_takes_the_nearest_one_within_half_a_window(wrap, period, nearest):
    X = HERE.assign(day=np.arange(600) % 10, site=HERE["site"].replace("z", "y"))
    model = GroupTransport(wrap(CumulativeTransport1D()), ["site", "day"], window=3, period=period).fit(X)
    new, known = (X[:300].assign(day=np.resize(days, 300)) for days in ([10, 0.4, 9], nearest))
    assert_allclose(model.transform(new), model.transform(known))
    with pytest.raises(ValueError, match="did not see"):
        model.transform(new.assign(site="z") if period else new.assign(day=11))


def test_each_group_has_its_own_direction():
    y = HERE["a"] * np.where(HERE["site"] == "y", -1, 1)
    model = GroupTransport(CumulativeTransport1D(increasing="auto"), "site").fit(HERE[["a", "site"]], y[:60])
    assert [own.increasing_.item() for own in model.transports_.values()] == [True, False, True]


def test_an_empty_group_needs_no_target_and_maps_nothing():
    X = HERE.assign(**HERE[["a", "b"]].mask(HERE["site"] == "z"))
    model = GroupTransport(CumulativeTransport1D(THERE[THERE["site"] != "z"]), "site").fit(X)
    assert (np.isnan(model.transform(X)) == X[["a", "b"]].isna()).all(axis=None)
    assert model.transports_["z"].cost_ == 0
    assert np.isnan(
        clone(model).fit_transform(X.sort_values("site")[: (X["site"] != "z").sum() + 1])[-1]
    ).all()
    with pytest.raises(ValueError, match="no values in the group 'z', in column 'a', 'b'"):
        model.transform(HERE)


def test_the_first_rain_of_a_dry_season_takes_the_factor_of_the_others():
    past = HERE.assign(a=HERE["a"] * (HERE["site"] != "z"))[["a", "site"]]
    transport = CumulativeTransport1D(past, source=past.assign(a=past["a"] / 24), preserve="ratio")
    moved = GroupTransport(transport, "site").fit_transform(THERE[["a", "site"]])
    assert_allclose(moved, 24 * THERE[["a"]])


def test_samples_that_would_be_pooled_by_mistake_are_refused():
    observed, past, X = map(seasons, range(3))
    for transport, cause in (
        (CumulativeTransport1D(observed.rename(columns={"day": "doy"})), r"\['day'\].*'doy'"),
        (CumulativeTransport1D(observed.set_index("day").rename_axis("doy")), r"\['day'\].*'doy'"),
        (
            CumulativeTransport1D(observed, source=past.drop(columns="day"), preserve="difference"),
            "source lacks",
        ),
        (CumulativeTransport1D(observed, source=X[::-1], preserve="difference"), "lose their trend"),
    ):
        with pytest.raises(ValueError, match=cause):
            GroupTransport(transport, ["cell", "day"]).fit(X).transform(past)


@pytest.mark.parametrize(
    ("X", "target", "cause"),
    [
        (HERE.assign(site=["lone", *HERE["site"][1:]]), "normal", "fewer than 2 rows.*'lone'"),
        (HERE, THERE[THERE["site"] != "y"], "target has fewer than 2 rows.*'y'"),
        (HERE, THERE.assign(a=THERE["a"].mask(THERE["site"] == "z")), "target has no.*'z', in column 'a'"),
        (HERE.assign(site=HERE["site"].mask(HERE["a"] > 22)), "normal", "missing"),
        (HERE[["a", "b"]], "normal", "'site'"),
    ],
)
def test_a_group_that_cannot_be_fitted_is_named(X, target, cause):
    with pytest.raises(ValueError, match=cause):
        GroupTransport(CumulativeTransport1D(target), "site").fit(X)


def test_a_new_group_is_named():
    model = clone(GroupTransport(CumulativeTransport1D(), "site")).fit(HERE)
    with pytest.raises(ValueError, match="did not see: 'w'"):
        model.transform(HERE.replace({"site": {"x": "w"}}))


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_processes_can_share_the_groups(backend):
    model = GroupTransport(sm.GaussianTransport(THERE), "site", n_jobs=2)
    expected = model.fit_transform(HERE)
    with parallel_config(backend):
        assert_allclose(model.fit_transform(HERE), expected)


def test_threads_keep_the_configuration_and_leave_the_warning_filters():
    weights, filters = 1 + np.arange(600) % 3, list(warnings.filters)
    with config_context(enable_metadata_routing=True):
        scaler = make_pipeline(StandardScaler().set_fit_request(sample_weight=True))
        moved = GroupTransport(scaler, "site", n_jobs=2).fit(HERE, sample_weight=weights).transform(HERE)
    assert_allclose(moved, by_hand(lambda site: StandardScaler(), sample_weight=weights))
    assert warnings.filters == filters


class KeepsAnchors(BaseEstimator):
    def __init__(self, time=None):
        self.time = time

    def fit(self, X, anchors=None):
        self.anchors_ = None if anchors is None else np.ravel(pd.DataFrame(anchors)["z"]).tolist()
        return self


CLOCK = pd.date_range("2024", periods=9, freq="s", name="t")
RUNS = pd.DataFrame({"run": np.repeat(list("abc"), 3), "x": 0.0}, CLOCK)
FEW = pd.DataFrame({"run": list("baa"), "z": [1, 2, 3]}, CLOCK[[3, 2, 2]])
LATE = FEW.shift(freq="300ms")


@pytest.mark.parametrize(
    ("X", "anchors", "time"),
    [
        (RUNS, FEW["z"], None),
        (RUNS[::-1], LATE[["z"]], None),
        (RUNS.set_axis(CLOCK[[0, 1, 2] * 3]), FEW, None),
        (RUNS.reset_index(), FEW[["z"]].set_axis([3, 2, 2]), None),
        (RUNS.reset_index(), LATE[["z"]].reset_index(), "t"),
        (RUNS.set_index("run", append=True), FEW.set_index("run", append=True)["z"], None),
        (
            RUNS.assign(at=[0, 1, 2] * 3).set_index("at", append=True),
            FEW.assign(at=[0, 2, 2]).set_index("at", append=True)["z"],
            "at",
        ),
    ],
)
def test_a_few_anchors_reach_their_groups(X, anchors, time):
    models = GroupTransport(KeepsAnchors(time), "run").fit(X, anchors=anchors).transports_
    assert [model.anchors_ for model in models.values()] == [[2, 3], [1], None]


@pytest.mark.parametrize(
    ("X", "anchors", "cause"),
    [
        (RUNS, FEW.replace({"a": "d"}), "2 of the 3 rows.*'d'"),
        (RUNS.reset_index(drop=True), FEW[["z"]].set_axis([1, 20, 30]), "2 of the 3 rows.*no row"),
        (RUNS, FEW[["z"]].reset_index(drop=True), "3 of the 3 rows.*no row"),
        (RUNS.set_axis(CLOCK[[0, 1, 2] * 3]), FEW[["z"]], r"several rows.*\['run'\]"),
        (RUNS.assign(run=list("abc") * 3), LATE[["z"]], "several rows"),
        (RUNS, FEW[["z"]].tz_localize("UTC"), "zone"),
        (pl.from_pandas(RUNS), pl.from_pandas(FEW[["z"]]), r"no index.*\['run'\]"),
    ],
)
def test_anchors_that_fit_no_group_are_counted(X, anchors, cause):
    with pytest.raises(ValueError, match=cause):
        GroupTransport(KeepsAnchors(), "run").fit(X, anchors=anchors)


def test_labels_in_place_of_their_column_are_refused():
    with pytest.raises(ValueError, match="not their values"):
        GroupTransport(CumulativeTransport1D(), HERE["site"]).fit(HERE)
