"""Regression from few labels, and what both predictors share."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy.sparse import coo_matrix
from scipy.spatial.distance import cdist
from sklearn.datasets import make_swiss_roll
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline

from skmanifoldot import DelayEmbedder, DiffusionMap, DiffusionRegressor, MahalanobisDiffusionMap
from skmanifoldot.datasets import make_mushroom, make_mushroom_bursts

ROWS, POSITION = make_swiss_roll(1800, random_state=0)
X, NEW, TRUTH = ROWS[:1500], ROWS[1500:], POSITION[1500:]


def first(count, y=POSITION[:1500]):
    return np.where(np.arange(len(y)) < count, y, np.nan)


@pytest.fixture(scope="module")
def model():
    return DiffusionRegressor().fit(X, first(20))


def test_the_unlabelled_rows_carry_twenty_labels_along_a_roll(model):
    trees = ExtraTreesRegressor(30, random_state=0).fit(X[:20], POSITION[:20])
    assert 1 - model.score(NEW, TRUTH) < min(0.02, (1 - trees.score(NEW, TRUTH)) / 10)


def test_a_line_goes_on_beyond_the_rows():
    rows = np.random.default_rng(0).random((500, 2))
    line = DiffusionRegressor().fit(rows, first(30, rows @ [3, 1]))
    assert line.predict([[3, 3]]).item() == pytest.approx(12, rel=0.05)


@pytest.mark.parametrize(("n_labels", "n_draws"), [(15, 20), (200, 2)])
def test_intervals_hold_about_their_fraction_of_new_labels(n_labels, n_draws):
    held = []
    for seed in range(n_draws):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(450, 2))
        y = rng.normal(np.sin(rows[:, 0]) + rows[:, 1], 0.3)
        mean, std = (
            DiffusionRegressor()
            .fit(rows[:200], first(n_labels, y[:200]))
            .predict(rows[200:], return_std=True)
        )
        held.append(np.mean(np.abs(mean - y[200:]) < 1.645 * std))
    assert np.mean(held) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(
    "form",
    [
        lambda y: [None if np.isnan(each) else each for each in y],
        lambda y: pd.Series(y, index=np.arange(len(y))[::-1], dtype="Float64"),
        lambda y: pl.Series(y, nan_to_null=True),
        lambda y: np.ma.array(np.nan_to_num(y, nan=-9999), mask=np.isnan(y)),
        lambda y: da.from_array(y, chunks=400),
    ],
)
def test_every_form_of_a_blank_is_unlabelled(model, form):
    assert_allclose(DiffusionRegressor().fit(X, form(first(20))).predict(NEW), model.predict(NEW))


def test_the_order_the_unit_and_the_diffusion_time_do_not_matter(model):
    other = DiffusionRegressor(DiffusionMap(30, diffusion_time=50))
    other.fit(1e6 + 1e3 * X[::-1], 7 + 1e-6 * first(20)[::-1])
    assert_allclose((other.predict(1e6 + 1e3 * NEW) - 7) * 1e6, model.predict(NEW), atol=0.01)


def test_outputs_have_their_own_blanks_and_their_own_processes(model):
    heights = np.where(np.arange(1500) >= 1470, X[:, 1], np.nan)
    both = DiffusionRegressor().fit(X, pd.DataFrame({"position": first(20), "height": heights}))
    means, deviations = both.predict(NEW, return_std=True)
    assert_allclose(np.c_[means[:, 0], deviations[:, 0]].T, model.predict(NEW, return_std=True))
    assert_allclose(means[:, 1], NEW[:, 1], atol=0.1)
    assert both.score(NEW, np.c_[TRUTH, first(0, TRUTH)]) == pytest.approx(model.score(NEW, TRUTH))


def test_a_dask_array_loses_no_label_to_its_sample_and_predicts_lazily(monkeypatch):
    monkeypatch.setattr("skmanifoldot._fitting.SAMPLE_READINGS", 900)
    rows = np.random.default_rng(0).random((6000, 3))
    lazy, y = da.from_array(rows, chunks=(2500, 2)), first(8, rows @ [1, 2, 3])
    model = DiffusionRegressor().fit(lazy, y)
    assert len(model.embedding_.outlier_mask_) == 300
    means, deviations = model.predict(lazy, return_std=True)
    assert_allclose(da.compute(means, deviations), model.predict(rows, return_std=True), atol=1e-9)
    assert model.score(lazy, rows @ [1, 2, 3]) > 0.9


def test_sparse_rows_and_given_distances_serve_too():
    sparse = DiffusionRegressor().fit(coo_matrix(X), first(20))
    assert sparse.score(coo_matrix(NEW), TRUTH) > 0.95
    given = DiffusionRegressor(DiffusionMap(10, metric="precomputed"))
    assert given.fit(cdist(X, X), first(20)).score(cdist(NEW, X), TRUTH) > 0.95
    assert sklearn.utils.get_tags(given).input_tags.pairwise


@pytest.mark.parametrize("coordinates", ["diffusion", "isometric"])
def test_a_mahalanobis_map_gets_its_routed_bursts(coordinates):
    (rows, state, bursts), (new, truth) = make_mushroom_bursts(300, 30, random_state=0), make_mushroom(200)
    y = np.where(np.arange(len(rows)) % 450, np.nan, state[:, 0])
    pipeline = make_pipeline(DiffusionRegressor(MahalanobisDiffusionMap(10, coordinates=coordinates)))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline.fit(rows, y, bursts=bursts)
    assert pipeline[0].embedding_.horizon_ is None
    assert pipeline.score(new, truth[:, 0]) > 0.98


def test_a_search_finds_the_window_although_a_fold_has_no_label():
    angle = 2 * np.pi * np.arange(900) / 31.7
    series = np.random.default_rng(0).normal(np.sin(angle), 0.05)[:, None]
    y = np.where((np.arange(900) % 23 == 0) & (np.arange(900) < 600), np.cos(angle), np.nan)
    grid = {"delayembedder__n_delays": [0, 20], "diffusionregressor__embedding__epsilon_factor": [1, 2]}
    search = GridSearchCV(make_pipeline(DelayEmbedder(), DiffusionRegressor()), grid, cv=KFold(3))
    with pytest.warns(UserWarning, match="no label among these rows"):
        search.fit(series, y)
    assert search.best_params_["delayembedder__n_delays"] == 20
    assert search.score(series, np.cos(angle)) > 0.95


def test_the_score_is_r2_over_the_labelled_rows_and_a_single_one_has_a_score(model):
    weights = np.linspace(1, 3, len(NEW))
    expected = r2_score(TRUTH[:50], model.predict(NEW[:50]), sample_weight=weights[:50])
    assert model.score(NEW, first(50, TRUTH), weights) == pytest.approx(expected)
    error = model.predict(NEW[:1]).item() - TRUTH[0]
    assert model.score(NEW, first(1, TRUTH)) == pytest.approx(1 - error**2 / POSITION[:20].var())


def test_a_training_fold_without_labels_fails_aloud():
    with pytest.raises(ValueError, match="folds whose training rows all hold labels"):
        cross_val_score(DiffusionRegressor(), X, first(20), cv=2, error_score="raise")


def test_constant_labels_give_that_constant():
    mean, std = DiffusionRegressor().fit(X, first(9, np.full(1500, 0.1))).predict(NEW, return_std=True)
    assert (mean == 0.1).all()
    assert not std.any()


@pytest.mark.parametrize(
    ("embedding", "rows", "y", "metadata", "message"),
    [
        (None, X, first(0), {}, "0 labels"),
        (None, X, first(1), {}, "at least 2"),
        (None, X, first(20), {"sample_weight": np.arange(1500) >= 20}, "0 labels of positive weight"),
        (None, X, np.c_[first(20), first(1)], {}, r"columns \[1\]"),
        (None, X, POSITION[:20], {}, "one entry for each row"),
        (None, np.r_[X[1:], [[np.nan] * 3]], first(20), {}, "X contains NaN"),
        (None, X, first(20), {"bursts": np.arange(1500)}, "MahalanobisDiffusionMap"),
        (PCA(2), X, first(20), {}, "must be a DiffusionMap"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_model(embedding, rows, y, metadata, message):
    model = DiffusionRegressor(embedding)
    with pytest.raises(ValueError, match=message):
        model.fit(rows, y, **metadata)
    assert not hasattr(model, "embedding_")
