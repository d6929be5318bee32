"""Find the right map between two distributions.

With no argument, translate one generated sensor into another, and recover a folded map from short histories.
With a CSV file and a column name, delay-embed that series and unfold it.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline

from skmanifoldot import (
    CumulativeTransport1D,
    DelayEmbedder,
    DelayTransport,
    DiffusionMap,
    WassersteinTransport,
)
from skmanifoldot.datasets import fold, make_fold, make_lorenz
from skmanifoldot.plotting import TranslationDisplay

CSV_FORMAT = "UTF-8, commas, names in line 1, then one line per time step, numbers like -1234.5"
DOTS = {"s": 3, "linewidths": 0}


def translate_sensors():
    """Translate Lorenz's x into its z, from recordings of different days. Return the picture."""
    monday, tuesday, friday = (make_lorenz(noise=0.2, random_state=day)[0] for day in range(3))
    model = DelayTransport(tuesday[["z"]]).fit(monday[["x"]])
    plain = CumulativeTransport1D(tuesday[["z"]]).fit(monday[["x"]])

    print("R² of z from x, with no simultaneous readings, at the best shift in time")
    for name, fitted in (("motion matched:", model), ("histograms matched:", plain)):
        guess = fitted.transform(friday[["x"]])
        best = max(
            r2_score(friday["z"], np.roll(guess, shift)) for shift in range(-model.cycle_, model.cycle_)
        )
        print(f"  {name:30}{best:.3f}")

    figure, axes = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[1, 2], layout="constrained")
    TranslationDisplay.from_estimator(model, friday[["x"]], truth=friday[["z"]], ax=axes)
    axes[0].set_title("The translation moves like the target", pad=28)
    axes[1].set_title("So it follows the truth, up to a shift in time", pad=28)
    return figure


def unfold_histories():
    """Recover the hidden state behind each reading, and with it the map. Return the picture."""
    histories, state = make_fold(5000, random_state=0)
    readings = histories[:, -1]
    # Histories cannot tell x from 1 - x. Five known states settle that.
    known = np.where(np.arange(len(state)) < 5, state, np.nan)

    unfold = make_pipeline(
        DelayEmbedder(layout="histories"), DiffusionMap(1), CumulativeTransport1D(increasing="auto")
    )
    unfolded = unfold.fit_transform(histories, known)[:, 0]
    plain = WassersteinTransport().fit_transform(readings[:, None])[:, 0]

    print(f"RMS error of the hidden state, from {len(histories)} histories of three readings")
    print(f"  unfolded first:               {root_mean_squared_error(state, unfolded):.4f}")
    print(f"  plain Wasserstein transport:  {root_mean_squared_error(state, plain):.4f}")

    figure, right = draw_readings(readings, histories[:, 0], lag=2, colour=unfolded)
    x = np.linspace(0, 1, 200)
    right.plot(x, fold(x), color="0.85", linewidth=8, zorder=0, label="true map")
    right.scatter(unfolded, readings, c=unfolded, label="unfolded first", **DOTS)
    right.plot(np.sort(plain), np.sort(readings), "--", color="tab:red", label="plain Wasserstein")
    right.set(title="Transport then finds the map", xlabel="hidden state", ylabel="reading")
    right.legend(frameon=False, markerscale=4)
    return figure


def unfold_series(series):
    """Return the diffusion coordinates of each reading, and the picture."""
    embedder = DelayEmbedder("auto", "auto").set_output(transform="pandas")
    windows = embedder.fit_transform(series.to_frame()).dropna()
    coordinates = DiffusionMap(2).set_output(transform="pandas").fit_transform(windows)

    print(f"{len(series)} readings of {series.name}, {series.isna().sum()} of them missing")
    print(f"{len(windows)} windows unfolded, with n_delays={embedder.n_delays_}, delay={embedder.delay_}")

    readings, earlier = series[windows.index], series.shift(embedder.delay_)[windows.index]
    first, second = coordinates.to_numpy().T
    figure, right = draw_readings(readings, earlier, embedder.delay_, colour=first)
    right.scatter(first, second, c=first, **DOTS)
    right.set(title="The diffusion map gives coordinates", xlabel="first", ylabel="second")
    return coordinates.reindex(series.index), figure


def draw_readings(readings, earlier, lag, colour):
    """Draw the histogram and the delay plot. Return the figure and its third, empty panel."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
    left.hist(readings, bins=64, density=True, color="0.6")
    left.set(title="One reading shows only a shadow", xlabel="reading", ylabel="density")
    middle.scatter(readings, earlier, c=colour, **DOTS)
    middle.set(title="Delays unfold it", xlabel="reading", ylabel=f"reading at lag {lag}")
    return figure, right


def read_series(path, column):
    """Read one column of a CSV file, indexed by line number. An empty cell is a missing reading."""
    # All as text and with no header, so that pandas guesses nothing and refuses a row with extra fields.
    table = pd.read_csv(path, header=None, dtype=str, na_filter=False, skip_blank_lines=False)
    table = table.set_axis(table.index + 1).map(str.strip)
    names, filled = table.loc[1].tolist(), (table != "").any(axis=1)
    if names.count(column) != 1:
        raise ValueError(f"line 1 must name {column!r} once, but it holds {names}")
    cells = table.loc[2 : table.index[filled][-1], names.index(column)]
    if cells.empty:
        raise ValueError("there are no rows below the header")
    if not filled[cells.index].all():
        raise ValueError(f"line {filled.idxmin()} is empty; delete it, or write NaN for a missing reading")
    series = pd.to_numeric(cells, errors="coerce").rename(column)
    unread = cells[~np.isfinite(series) & ~cells.str.lower().isin(["", "nan", "na", "n/a"])]
    if len(unread):
        raise ValueError(f"line {unread.index[0]} has {unread.iloc[0]!r}, which is not a plain number")
    if abs(series.iloc[-1] - series.iloc[:-1].sum()) < 1e-6 * abs(series.iloc[-1]):
        raise ValueError(f"line {series.index[-1]} is the total of the lines above it; delete it")
    return series


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help=f"CSV file: {CSV_FORMAT}")
    parser.add_argument("column", nargs="?", help="name of the column to unfold")
    parser.add_argument("--output", type=Path, default=Path(), help="folder for the results")
    options = parser.parse_args(arguments)
    if options.file and not options.column:
        parser.error("give the name of a column after the file")

    options.output.mkdir(parents=True, exist_ok=True)
    if options.file:
        try:
            series = read_series(options.file, options.column)
        except (OSError, ValueError) as error:
            parser.exit(1, f"Cannot read {options.file}: {str(error).strip()}\nExpected: {CSV_FORMAT}.\n")
        try:
            coordinates, figure = unfold_series(series)
        except ValueError as error:
            parser.exit(1, f"Cannot unfold {options.column}: {error}\n")
        coordinates.to_csv(options.output / "unfolded.csv", index_label="line")
        print(f"Saved {options.output / 'unfolded.csv'}")
    else:
        translate_sensors().savefig(options.output / "translated.png", dpi=130)
        print(f"Saved {options.output / 'translated.png'}")
        figure = unfold_histories()
    figure.savefig(options.output / "unfolded.png", dpi=130)
    print(f"Saved {options.output / 'unfolded.png'}")


if __name__ == "__main__":
    main()
