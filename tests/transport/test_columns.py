"""Matching the columns of a second frame, which all transports share."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from skmanifoldot import CumulativeTransport1D, GaussianTransport, OrthogonalTransport, WassersteinTransport

WIND, RAIN = np.random.default_rng(0).gamma([[1], [3]], size=(2, 300))
every_transport = pytest.mark.parametrize(
    "transport", [CumulativeTransport1D, GaussianTransport, OrthogonalTransport, WassersteinTransport]
)


@every_transport
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_match_in_any_letter_case_and_position_only_without_them(transport, frame):
    here = frame({"wind": WIND, "rain": RAIN})
    for there in ({"Rain": RAIN + 100, "site": RAIN, " WIND": WIND + 5}, {"u": WIND + 5, "v": RAIN + 100}):
        model = transport(frame(there)).fit(here)
        assert_allclose(model.transform(here), np.c_[WIND + 5, RAIN + 100], atol=1e-6)
        assert_allclose(model.inverse_transform(frame(there)), np.c_[WIND, RAIN], atol=1e-6)


@pytest.mark.parametrize(
    "there",
    [
        pd.DataFrame({"wind": WIND}),
        pd.Series(WIND, name="Wind"),
        pd.DataFrame({"wind": WIND, "snow": RAIN}),
        pd.DataFrame({"wind": WIND, "Rain": RAIN, "RAIN": RAIN}),
    ],
)
def test_a_frame_with_only_some_of_the_names_is_refused(there):
    with pytest.raises(ValueError, match=r"no single column for \['rain'\]"):
        CumulativeTransport1D(there).fit(pd.DataFrame({"wind": WIND, "rain": RAIN}))


def test_names_that_differ_only_in_case_are_kept_apart():
    here = pd.DataFrame({"t": WIND, "T": RAIN})
    assert_allclose(GaussianTransport(here[["T", "t"]]).fit_transform(here), here)
    with pytest.raises(ValueError, match="'T'"):
        GaussianTransport(here[["t"]].assign(u=RAIN)).fit(here)


def test_anchors_are_matched_by_name():
    here = pd.DataFrame({"wind": WIND, "rain": RAIN})
    anchors = pd.DataFrame({"Rain": RAIN, "Wind": WIND}).iloc[:9].reindex(here.index)
    assert_allclose(OrthogonalTransport(here).fit_transform(here, anchors=anchors), here, atol=1e-6)


def test_coordinates_that_single_precision_confuses_are_matched_too():
    here = xr.DataArray(np.c_[WIND, RAIN], {"northing": [5e6 + 0.1, 5e6 + 0.2]}, ("time", "northing"))
    assert_allclose(CumulativeTransport1D(here[:, ::-1]).fit_transform(here), here)


@every_transport
@pytest.mark.parametrize("sites", [["wind", "rain"], [49.1, 7.0]])
def test_the_columns_of_a_data_array_are_matched_by_their_coordinate(transport, sites):
    here = xr.DataArray(np.c_[WIND, RAIN], {"site": sites}, ("time", "site"))
    there = (here + np.array([5, 100]))[:, ::-1]
    there["site"] = there["site"].astype(np.float32 if 7 in sites else str)
    model = transport(there).fit(here)
    assert_allclose(model.transform(here), np.c_[WIND + 5, RAIN + 100], atol=1e-6)
    assert_allclose(model.inverse_transform(there), here, atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        model.transform(here[:, ::-1])
