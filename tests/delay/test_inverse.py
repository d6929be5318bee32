"""Readings from their windows."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from skmanifoldot import DelayEmbedder, DiffusionMap
from skmanifoldot.datasets import make_lorenz

SERIES = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.parametrize("incomplete", ["nearest", "nan"])
def test_windows_give_back_their_series_and_its_holes(incomplete):
    series = SERIES.copy()
    series[50, 1] = np.nan
    embedder = DelayEmbedder(3, 2, incomplete=incomplete)
    assert_allclose(embedder.inverse_transform(embedder.fit_transform(series)), series)


def test_a_reading_is_the_mean_of_the_windows_that_hold_it():
    embedder = DelayEmbedder(1, 2, incomplete="nan").fit(SERIES[:, :1])
    windows = [[1, 99], [2, 99], [3, 11], [np.nan, 22], [5, np.nan], [6, 44]]
    assert_allclose(embedder.inverse_transform(windows)[:, 0], [6, 12, 3, 44, 5, 6])
    assert_allclose(embedder.inverse_transform(windows[:1]), [[1]])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_shuffled_long_frame_with_gaps_keeps_its_series_apart(library):
    frame = pd.DataFrame({"id": np.arange(200) // 100, "t": np.arange(200) % 100, "a": SERIES[:, 0]})
    frame = frame.drop([30, 31, 160]).sample(frac=1, random_state=0)
    embedder = DelayEmbedder(3, group="id", time="t").set_output(transform="pandas")
    windows = embedder.fit_transform(frame)
    with pytest.raises(ValueError, match="'id'"):
        embedder.inverse_transform(windows)
    beside = windows.join(frame[["id", "t"]]).iloc[:, ::-1]
    assert_allclose(embedder.inverse_transform(library(beside)), frame[["a"]])


def test_windows_that_lost_the_times_which_ordered_them_are_refused():
    frame = pd.DataFrame(SERIES, pd.date_range("2024", periods=200), ["a", "b"])
    embedder = DelayEmbedder()
    assert_allclose(embedder.inverse_transform(embedder.fit_transform(frame)), SERIES)
    with pytest.raises(ValueError, match="index of the readings"):
        embedder.inverse_transform(embedder.fit_transform(frame[::-1]))
    embedder.set_output(transform="pandas")
    assert_allclose(embedder.inverse_transform(embedder.transform(frame[::-1])), SERIES[::-1])


@pytest.mark.parametrize("form", [np.asarray, lambda rows: da.from_array(rows, chunks=(7, 2))])
@pytest.mark.parametrize("shape", [(80, 5), (40, 5, 2)])
def test_histories_come_back_with_nan_at_the_steps_between_lags(shape, form):
    histories, embedder = SERIES.reshape(shape).copy(), DelayEmbedder(1, 3, layout="histories")
    back = embedder.inverse_transform(form(embedder.fit_transform(histories)))
    histories[:, [0, 2, 3]] = np.nan
    assert_allclose(back, histories, strict=False)


@pytest.mark.parametrize("chunk", [3, 64])
def test_a_dask_array_stays_lazy_and_gives_the_same(chunk):
    embedder, windows = DelayEmbedder(2, 3).fit(SERIES), np.random.default_rng(1).normal(size=(200, 6))
    lazy = embedder.inverse_transform(da.from_array(windows, chunks=(chunk, 3)))
    assert_allclose(lazy.compute(), embedder.inverse_transform(windows))


def test_other_columns_are_refused():
    with pytest.raises(ValueError, match="Pass the 6"):
        DelayEmbedder().fit(SERIES).inverse_transform(SERIES)


def test_the_inverse_of_a_pipeline_denoises_more_than_that_of_its_map():
    clean = make_lorenz(4000, random_state=0)[0][["x"]].to_numpy()
    noisy = np.random.default_rng(0).normal(clean, 0.3 * clean.std())
    pipeline = make_pipeline(DelayEmbedder(15), DiffusionMap(10))
    coordinates = pipeline.fit_transform(noisy)
    newest, averaged = (
        pipeline[1].inverse_transform(coordinates)[:, :1],
        pipeline.inverse_transform(coordinates),
    )
    assert np.var(averaged - clean) < 0.7 * np.var(newest - clean) < 0.7 * np.var(noisy - clean)
