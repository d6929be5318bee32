"""Quantile maps of many groups, many columns and one row, and a climate grid beside xsdba.

python examples/benchmarks/quantiles.py [--cells 1000]

The grid has thirty years of daily temperature in each cell, for the observed past, the model's past and its
future. Both tools correct it by quantile delta mapping, with a window of 31 days. The error is the root mean
square distance from the known, true correction.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.preprocessing import QuantileTransformer
from timing import best_time, print_table
from xsdba import Grouper, QuantileDeltaMapping

from skmanifoldot import CumulativeTransport1D, GroupTransport


def jobs():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"cell": rng.integers(10_000, size=10**6), "value": rng.normal(size=10**6)})
    yield (
        "10,000 groups of 100 rows",
        partial(GroupTransport(CumulativeTransport1D(), "cell").fit_transform, frame),
        "`groupby.rank`",
        lambda: frame.groupby("cell")["value"].rank(pct=True),
    )
    X, Y = rng.normal(size=(2, 365, 10_000))
    yield (
        "365 × 10,000",
        partial(CumulativeTransport1D(Y).fit_transform, X),
        "Two NumPy sorts",
        lambda: np.put_along_axis(np.empty_like(X), X.argsort(axis=0), np.sort(Y, axis=0), axis=0),
    )
    rows = rng.normal(size=(10**6, 10))
    ours, peer = (model.fit(rows).transform for model in (CumulativeTransport1D(), QuantileTransformer()))
    yield (
        "1000 single rows, after a fit on a million",
        lambda: [ours(row[None]) for row in rows[:1000]],
        "`QuantileTransformer`",
        lambda: [peer(row[None]) for row in rows[:1000]],
    )


def climate(n_cells):
    """The observed past, the model's past and future, and the future without the model's bias."""
    rng = np.random.default_rng(0)
    time = xr.date_range("1981-01-01", periods=30 * 365, calendar="noleap", use_cftime=True)
    angle, cells = np.arange(len(time))[:, None] * 2 * np.pi / 365, rng.normal(0, 5, n_cells)
    real, modelled = cells - 7 * np.cos(angle), cells + 2 - 11 * np.cos(angle - 0.3)
    weather = rng.normal(size=(3, len(time), n_cells))
    grids = real + 3 * weather[0], modelled + 4 * weather[1], modelled + 4 + 4 * weather[2]
    coordinates = {"time": time, "cell": np.arange(n_cells)}
    return [xr.DataArray(grid, coordinates, attrs={"units": "K"}) for grid in grids], real + 4 + 3 * weather[
        2
    ]


def ours(observed, past, future):
    transport = CumulativeTransport1D(observed, source=past, preserve="difference")
    return GroupTransport(transport, "time.dayofyear", window=31, period=365).fit_transform(future)


def peer(observed, past, future):
    # Chunks let xsdba use every core, and bound its memory.
    observed, past, future = (grid.chunk(cell=50) for grid in (observed, past, future))
    model = QuantileDeltaMapping.train(observed, past, nquantiles=50, group=Grouper("time.dayofyear", 31))
    return model.adjust(future).transpose(*future.dims).to_numpy()


def on_a_grid(n_cells):
    (grids, truth), few = climate(n_cells), climate(2)[0]
    for name, correct in (("`GroupTransport`", ours), ("xsdba", peer)):
        correct(*few)
        seconds, corrected = best_time(partial(correct, *grids), 1)
        yield name, seconds, np.sqrt(np.mean((corrected - truth) ** 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=1000, help="the number of cells in the grid")
    n_cells = parser.parse_args().cells
    warnings.simplefilter("ignore")
    timings = ((name, best_time(job)[0], other, best_time(theirs)[0]) for name, job, other, theirs in jobs())
    print_table(["Work", "Seconds", "Peer", "Its seconds"], timings)
    print_table([f"Thirty years of {n_cells} cells", "Seconds", "Error, °C"], on_a_grid(n_cells))
