import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from skmanifoldot import DelayEmbedder, to_histories


@given(st.integers(1, 20), st.none() | st.integers(1, 7))
def test_histories_are_strided_windows(length, stride):
    series = np.arange(20.0) ** 2
    expected = sliding_window_view(series, length)[:: stride or length]
    for form in (series, series[:, None], pd.Series(series), pl.Series(series)):
        assert_array_equal(to_histories(form, length, stride=stride), expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_histories_stay_within_runs_and_index_their_last_row(library):
    frame = library(
        {"id": list("babaaaba"), "t": [1, 4, 0, 0, 3, 1, 2, 5], "y": [21, 14, 20, 10, 13, 11, 22, 15]}
    )
    histories, index = to_histories(frame, 2, group="id", time="t", return_index=True)
    assert_array_equal(histories, [[10, 11], [13, 14], [20, 21]])
    assert_array_equal(index, [5, 1, 0])


def test_a_series_is_cut_at_the_gaps_of_its_index():
    series = pd.Series(range(5), index=pd.to_timedelta([0, 2, 3, 4, 5], "min"))
    assert_array_equal(to_histories(series, 2), [[1, 2], [3, 4]])
    assert_array_equal(to_histories(series, 2, max_gap="2min"), [[0, 1], [2, 3]])


def test_both_layouts_give_the_same_windows():
    series = np.random.default_rng(0).normal(size=(40, 2))
    histories, index = to_histories(series, 5, return_index=True)
    from_histories = DelayEmbedder(2, 2, layout="histories").fit_transform(histories)
    assert_array_equal(from_histories, DelayEmbedder(2, 2).fit_transform(series)[index])


def test_runs_that_are_all_too_short_are_refused():
    with pytest.raises(ValueError, match="the longest has 3"):
        to_histories([1, 2, 3], 4)
