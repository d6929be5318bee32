"""Monthly bias correction of a climate model beside xsdba, and the time for many groups.

python examples/benchmarks/groups.py [climate_vancouver.npz]

The file holds daily temperature and rain as `model` and `station`, with `year` and `month`, from 1950 on in
years of 365 days.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance
from timing import best_time, print_table

from skmanifoldot import CumulativeTransport1D, GroupTransport, WassersteinTransport

COLUMNS = ["temperature", "rain"]


def thirty_years(data, name, first):
    frame = pd.DataFrame(data[name].astype(float), columns=COLUMNS)
    frame["month"], year = data["month"][: len(frame)], data["year"][: len(frame)]
    return frame[(year >= first) & (year < first + 30)]


def ours(observed, past, period):
    transport = CumulativeTransport1D(observed, source=past, preserve=["difference", "ratio"])
    return GroupTransport(transport, "month").fit_transform(period)


def by_window(*frames):
    observed, past, period = (frame[COLUMNS].assign(day=np.arange(len(frame)) % 365) for frame in frames)
    transport = CumulativeTransport1D(observed, source=past, preserve=["difference", "ratio"])
    return GroupTransport(transport, "day", window=31, period=365).fit_transform(period)


def peer(observed, past, period):
    import xarray as xr
    from xsdba import QuantileDeltaMapping

    time = xr.date_range("1951-01-01", periods=len(past), calendar="noleap", use_cftime=True)

    def correct(column, kind):
        ref, hist, sim = (
            xr.DataArray(frame[column].to_numpy(), {"time": time}, attrs={"units": "1"})
            for frame in (observed, past, period)
        )
        model = QuantileDeltaMapping.train(ref, hist, nquantiles=50, group="time.month", kind=kind)
        return model.adjust(sim).to_numpy()

    return np.column_stack(list(map(correct, COLUMNS, "+*")))


def climate(path):
    data = dict(np.load(path))
    observed, past = (thirty_years(data, name, 1951) for name in ("station", "model"))
    later, future = (thirty_years(data, "model", first) for first in (1981, 2071))
    seen, month = thirty_years(data, "station", 1981).dropna(), later["month"].to_numpy()

    def monthly_error(values, column):
        pairs = ((values[month == m], seen[column][seen["month"] == m]) for m in range(1, 13))
        return np.mean([wasserstein_distance(days[np.isfinite(days)], truth) for days, truth in pairs])

    def summer(days):
        return np.median(days[np.isin(month, [7, 8]), 0])

    for name, correct in (
        ("The model", lambda observed, past, period: period[COLUMNS].to_numpy()),
        ("`GroupTransport`", ours),
        ("With `window=31`", by_window),
        ("xsdba", peer),
    ):
        seconds, days = best_time(partial(correct, observed, past, later))
        errors = [monthly_error(values, column) for column, values in zip(COLUMNS, days.T, strict=True)]
        warming = summer(correct(observed, past, future)) - summer(correct(observed, past, past))
        yield name, *errors, f"{np.mean(days[:, 1] == 0):.0%}", warming, seconds
    yield "Observed", "", "", f"{np.mean(seen['rain'] == 0):.0%}", "", ""


def many_groups():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1_000_000, 2)), columns=["a", "b"]).assign(
        site=np.arange(1_000_000) % 2000
    )
    for transport in (CumulativeTransport1D, WassersteinTransport):
        model = GroupTransport(transport(rng.normal(size=(500, 2))), "site")
        model.fit_transform(X[X["site"] < 2])
        seconds = [best_time(partial(model.set_params(n_jobs=n).fit_transform, X), 1)[0] for n in (1, None)]
        yield transport.__name__, *seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="the path of the climate data")
    warnings.simplefilter("ignore")
    if path := parser.parse_args().path:
        header = ["", "Error, °C", "Error, mm", "Dry days", "Summer warming, °C", "Seconds"]
        print_table(header, climate(path))
    print_table(["2000 groups of 500 rows", "Seconds with n_jobs=1", "By default"], many_groups())
