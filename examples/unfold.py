"""Find the right map between two distributions.

With no argument, run three jobs on generated data: search for a model that predicts from few labels,
translate one sensor into another, and recover a folded map from short histories.
With a CSV file and a column name, delay-embed that series and unfold it (needs the extra `examples`).
"""

import argparse
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skmanifoldot import (
    CumulativeTransport1D,
    DelayEmbedder,
    DelayTransport,
    DiffusionMap,
    DiffusionRegressor,
    WassersteinTransport,
)
from skmanifoldot.datasets import fold, make_fold, make_heartbeats, make_lorenz
from skmanifoldot.plotting import TranslationDisplay

DOTS = {"s": 3, "linewidths": 0}


def search_pipeline():
    """Search delays, bandwidth and dimension to predict a pressure from an ECG. Return the picture."""
    today, tomorrow = (make_heartbeats(random_state=day)[0] for day in range(2))
    y = today["pressure"].where(today.index % 100 == 50)
    pipeline = make_pipeline(DelayEmbedder(), DiffusionRegressor(DiffusionMap()))
    grid = {
        "delayembedder__n_delays": [3, 39],
        "diffusionregressor__embedding__epsilon_factor": [1, 2],
        "diffusionregressor__embedding__n_components": [2, 10],
    }
    search = GridSearchCV(pipeline, grid, cv=3).fit(today[["ecg"]], y)

    print("Chosen:", *(f"{name.split('__')[-1]}={value}" for name, value in search.best_params_.items()))
    score = search.score(tomorrow[["ecg"]], tomorrow["pressure"])
    print(f"R² of the pressure on another day, from {y.count()} labels: {score:.3f}")

    mean, std = (each[:200] for each in search.best_estimator_.predict(tomorrow[["ecg"]], return_std=True))
    figure, ax = plt.subplots(figsize=(12, 4), layout="constrained")
    ax.fill_between(range(200), mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, label="95% band")
    ax.plot(mean, label="predicted from the ECG")
    ax.plot(tomorrow["pressure"][:200], "k.", markersize=4, label="measured")
    ax.set(title=f"Blood pressure from {y.count()} labels", xlabel="step", ylim=(-0.4, 1.5))
    ax.legend(frameon=False, ncols=3)
    return figure


def translate_sensors():
    """Translate Lorenz's x into its z, from recordings of different days. Return the picture."""
    monday, tuesday, friday = (make_lorenz(noise=0.2, random_state=day)[0] for day in range(3))
    anchors = monday[["z"]].sample(30, random_state=0)
    model = DelayTransport(tuesday[["z"]]).fit(monday[["x"]], anchors=anchors)
    plain = CumulativeTransport1D(tuesday[["z"]]).fit(monday[["x"]])

    print("R² of z from x on a third day")
    for name, fitted in (("motion matched, 30 anchors:", model), ("histograms matched:", plain)):
        print(f"  {name:30}{r2_score(friday['z'], fitted.transform(friday[['x']])):.3f}")

    figure, axes = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[1, 2], layout="constrained")
    TranslationDisplay.from_estimator(model, friday[["x"]], truth=friday[["z"]], ax=axes)
    axes[0].set_title("The translation moves like the target", pad=28)
    axes[1].set_title("With 30 anchors, it follows the truth", pad=28)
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

    figure, right = draw_readings(readings, histories[:, 0], "reading", lag=2, colour=unfolded)
    x = np.linspace(0, 1, 200)
    right.plot(x, fold(x), color="0.85", linewidth=8, zorder=0, label="true map")
    right.scatter(unfolded, readings, c=unfolded, label="unfolded first", **DOTS)
    right.plot(np.sort(plain), np.sort(readings), "--", color="tab:red", label="plain Wasserstein")
    right.set(title="Transport then finds the map", xlabel="hidden state", ylabel="reading")
    right.legend(frameon=False, markerscale=4)
    return figure


def describe(frame, series, group, time):
    """Say how the file was read, so that a code for missing readings or a wrong date shows."""
    extent = f"from {series.min():g} to {series.max():g}"
    print(f"{len(series)} readings of {series.name}, {extent}, {series.isna().sum()} of them missing")
    order = f"{time}, from {frame[time].min()} to {frame[time].max()}" if time else "the lines"
    print(f"{frame.groupby(group).ngroups if group else 1} series, in the order of {order}")


def unfold_series(frame, group, time):
    """Return the diffusion coordinates of each reading, and the picture."""
    series = frame.iloc[:, len(group or [])]
    describe(frame, series, group, time)
    embedder = DelayEmbedder("auto", "auto", group=group, time=time).set_output(transform="pandas")
    windows = embedder.fit_transform(frame).dropna()
    coordinates = DiffusionMap(2).set_output(transform="pandas").fit_transform(windows)
    print(f"{len(windows)} windows unfolded, with n_delays={embedder.n_delays_}, delay={embedder.delay_}")

    lagged = DelayEmbedder(1, embedder.delay_, group=group, time=time, incomplete="nan")
    earlier = lagged.set_output(transform="pandas").fit_transform(frame).iloc[:, 1]
    first, second = coordinates.to_numpy().T
    figure, right = draw_readings(
        series[windows.index], earlier[windows.index], series.name, embedder.delay_, first
    )
    right.scatter(first, second, c=first, **DOTS)
    right.set(title="The diffusion map gives coordinates", xlabel="first", ylabel="second")
    return coordinates.reindex(frame.index), figure


def draw_readings(readings, earlier, name, lag, colour):
    """Draw the histogram and the delay plot. Return the figure and its third, empty panel."""
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
    left.hist(readings, bins=64, density=True, color="0.6")
    left.set(title="One reading shows only a shadow", xlabel=name, ylabel="density")
    middle.scatter(readings, earlier, c=colour, **DOTS)
    middle.set(title="Delays unfold it", xlabel=name, ylabel=f"{name} at lag {lag}")
    return figure, right


def make_parser():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a table saved as text, with one line for each reading")
    parser.add_argument("column", nargs="?", help="name of the column to unfold")
    parser.add_argument("--output", type=Path, default=Path(), help="folder for the results")
    flag = parser.add_argument_group("what the file may leave open").add_argument
    several = {"nargs": "+", "action": "extend", "default": []}
    flag("--na", metavar="CODE", help="what stands for a missing reading, such as -200", **several)
    flag("--group", metavar="COLUMN", help="the columns that tell separate series apart", **several)
    flag("--one-series", action="store_true", help="no column of labels marks separate series")
    flag("--time", metavar="COLUMN", help="the columns of the time; by default, ISO dates", **several)
    flag("--time-format", metavar="FORMAT", help="how those are written, such as %%d/%%m/%%Y")
    flag("--in-order", action="store_true", help="take the lines as consecutive steps of each series")
    flag("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: a point or a comma")
    flag("--encoding", help="the encoding, if not UTF-8")
    return parser


def unfold_file(file, column, output, **flags):
    """Save the coordinates of each row of `file` in the folder `output`. Return the picture."""
    try:
        from series_file import read_series
    except ModuleNotFoundError as error:
        sys.exit(f'Reading a file needs {error.name}. In the repository, run: pip install ".[examples]"')
    try:
        frame, group, time = read_series(file, column, **flags)
    except (OSError, LookupError, ValueError) as error:
        sys.exit(f"Cannot read {file}: {error}")
    try:
        coordinates, figure = unfold_series(frame, group, time)
    except ValueError as error:
        hint = f"\nThe times came from {time}. See --group, --time and --in-order in --help." if time else ""
        sys.exit(f"Cannot unfold {column}: {error}{hint}")
    coordinates.to_csv(output / "unfolded.csv")
    print(f"Saved {output / 'unfolded.csv'}")
    return figure


def main(arguments=None):
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.file and not options.column:
        parser.error("give the name of a column after the file")

    options.output.mkdir(parents=True, exist_ok=True)
    if options.file:
        name = re.sub(r"\W+", "_", options.column)
        pictures = {f"unfolded_{name}.png": unfold_file(**vars(options))}
    else:
        pictures = {
            "predicted.png": search_pipeline(),
            "translated.png": translate_sensors(),
            "unfolded.png": unfold_histories(),
        }
    for name, figure in pictures.items():
        figure.savefig(options.output / name, dpi=130)
        print(f"Saved {options.output / name}")


if __name__ == "__main__":
    main()
