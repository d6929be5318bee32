"""Prediction from few labels beside the usual tools: learning curves, classes and speed.

The folder holds these files. The first three have an array for each channel.

- icu_records.npz, as r06_II: the BIDMC recordings of PhysioNet, at 125 Hz
- body_sensors.npz, as flat_p1_rleg_gz: Daily and Sports Activities, from the UCI repository
- tides.npz, as hoek_1976: hourly sea levels of Rijkswaterstaat
- coil20_32x32.npz, isolet.npz and embryo_cells_guo.npz: rows and classes, under the names in TABLES
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from graphlearning import ssl, weightmatrix
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_classification
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from sklearn.semi_supervised import LabelSpreading
from timing import best_time, print_table

from skmanifoldot import DelayEmbedder, DiffusionClassifier, DiffusionRegressor, rows_to_label
from skmanifoldot._geometry.gaussian_process import GaussianProcess

COUNTS, N_DRAWS = (10, 20, 50, 200), 3
MODELS = ["Ours, chosen rows", "Ours", "The same process on raw windows", "Extra trees", "Ridge"]
HEARTS = [("II", "ABP", 6), ("II", "PLETH", 9), ("II", "PLETH", 22), ("PLETH", "ABP", 7)]
WALKS = ["flat_p1", "flat_p2", "parking_p1", "parking_p3"]
# None of these pairs was looked at in tuning.
UNSEEN_HEARTS = [("II", "ABP", n) for n in (7, 9, 22, 47)] + [("II", "PLETH", n) for n in (4, 8, 21, 39)]
UNSEEN_WALKS = ["incline_p2", "run_p1", "run_p3", "cycle_p2", "cycle_p3", "crosstrainer_p1", "row_p1"]
TABLES = {
    "Objects on a turntable (COIL-20)": ("coil20_32x32", "X_times_4080", "object"),
    "Spoken letters (ISOLET)": ("isolet", "X", "y"),
    "Stages of embryo cells": ("embryo_cells_guo", "X", "stage"),
}


def recordings(folder, hearts, walks, year):
    """Yield a cheap channel, a dear one, and the delays and the delay of a window of about a cycle."""
    icu, body, tides = (np.load(folder / f"{name}.npz") for name in ("icu_records", "body_sensors", "tides"))
    for *channels, record in hearts:
        yield *(icu[f"r{record:02d}_{name}"][:16_000:2] for name in channels), 31, 2
    for walk in walks:
        yield body[f"{walk}_lleg_ax"], body[f"{walk}_rleg_gz"], 31, 1
    yield tides[f"hoek_{year}"], tides[f"vlissingen_{year}"], 24, 1


def only(y, rows, blank=np.nan):
    return np.where(np.isin(np.arange(len(y)), rows), y, blank)


def learning_curves(cheap, dear, n_delays, delay):
    """Return for each count the R² of each model on the last 40%, and how much of it our 95% band holds."""
    n, series = int(0.6 * len(cheap)), cheap.astype(float)[:, None]
    X, new = np.split(DelayEmbedder(n_delays, delay).fit(series[:n]).transform(series), [n])
    y, truth = np.split(dear.astype(float), [n])
    for count in COUNTS:
        chosen, draws = DiffusionRegressor().fit(X, only(y, rows_to_label(X, count))).score(new, truth), []
        for seed in range(N_DRAWS):
            rows = np.random.default_rng(seed).choice(n, count, replace=False)
            mean, std = DiffusionRegressor().fit(X, only(y, rows)).predict(new, return_std=True)
            raw = GaussianProcess.fit([X[rows]], y[rows, None], np.ones(count)).predict([new])
            peers = ExtraTreesRegressor(random_state=0), RidgeCV(X.var() * np.logspace(-3, 3, 13))
            guesses = mean, raw, *(peer.fit(X[rows], y[rows]).predict(new) for peer in peers)
            draws.append(
                [*(r2_score(truth, each) for each in guesses), np.mean(abs(mean - truth) < 1.96 * std)]
            )
        yield chosen, *np.mean(draws, axis=0)


def regression(folder, picture):
    sets = {
        "9 pairs used in tuning": (HEARTS, WALKS, 1976),
        "16 others": (UNSEEN_HEARTS, UNSEEN_WALKS, 1994),
    }
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    for ax, (name, pairs) in zip(axes, sets.items(), strict=True):
        means = np.mean([list(learning_curves(*each)) for each in recordings(folder, *pairs)], axis=0)
        rows = ([count, *row.round(2)] for count, row in zip(COUNTS, means, strict=True))
        print_table([f"Labels, on {name}", *MODELS, "In our 95% band"], rows)
        for model, curve, style in zip(
            MODELS, means.T, ["o--C0", "o-C0", "s-C1", "^-C2", "v-C7"], strict=False
        ):
            ax.plot(COUNTS, curve, style, label=model)
        ax.set(title=f"Heartbeats, gait and tides: {name}", xscale="log", xlabel="labels", ylim=(0, 1))
        ax.set_xticks(COUNTS, COUNTS)
        ax.minorticks_off()
    axes[0].set_ylabel("mean held-out R²")
    axes[1].legend(frameon=False, loc="lower right")
    if picture:
        figure.savefig(picture, dpi=110)


def accuracies(X, y, each=3, n_draws=10):
    """Return the accuracy on the unlabelled rows, with chosen labels and with `each` of every class."""
    X, y, draws = X / X.std(), np.unique(y, return_inverse=True)[1], []
    graph = weightmatrix.knn(X, 10, knn_data=NearestNeighbors(n_neighbors=11).fit(X).kneighbors(X)[::-1])
    for rng in map(np.random.default_rng, range(n_draws)):
        rows = np.concatenate([rng.permutation(np.flatnonzero(y == k))[:each] for k in np.unique(y)])
        few = only(y, rows, -1)
        guesses = (
            DiffusionClassifier().fit(X, few).predict(X),
            LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=200).fit(X, few).transduction_,
            ssl.poisson(graph, solver="gradient_descent").fit_predict(rows, y[rows]),
            LogisticRegression(max_iter=500).fit(X[rows], y[rows]).predict(X),
        )
        draws.append([np.mean((guess == y)[few < 0]) for guess in guesses])
    few = only(y, rows_to_label(X, len(rows)), -1)
    return DiffusionClassifier().fit(X, few).score(X[few < 0], y[few < 0]), *np.mean(draws, axis=0)


def classification(folder):
    tables = {"Digits": load_digits(return_X_y=True)}
    for name, table in {"Wine": load_wine(), "Tumours": load_breast_cancer()}.items():
        tables[name] = scale(table.data), table.target
    for name, (file, rows, classes) in TABLES.items():
        stored = np.load(folder / f"{file}.npz")
        tables[name] = stored[rows].astype(float), stored[classes]
    found = {name: 100 * np.array(accuracies(*table)) for name, table in tables.items()}
    found["Mean"] = np.mean(list(found.values()), axis=0)
    header = ["Data", *MODELS[:2], "`LabelSpreading`", "Poisson learning", "Logistic regression"]
    print_table(header, ([name, *row] for name, row in found.items()))


def speed():
    def seconds(model, X, y):
        return best_time(lambda: model.fit(X, y).predict(X[:10_000]), repeat=2)[0]

    for n_rows, n_columns in product((2000, 50_000), (20, 200)):
        X, y = make_classification(
            n_rows, n_columns, n_informative=12, n_classes=8, class_sep=3, random_state=0
        )
        few, peer = only(y, range(100), -1), LabelSpreading("knn", n_neighbors=10, n_jobs=-1)
        times = seconds(DiffusionClassifier(), X, few), "`LabelSpreading`", seconds(peer, X, few)
        yield f"100 labels, {n_rows:,} × {n_columns}", *times
    for n_rows, n_columns in (2000, 3), (100_000, 3), (20_000, 30):
        X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
        y, peer = np.sin(X[:, :3]).sum(axis=1), ExtraTreesRegressor(n_jobs=-1)
        times = seconds(DiffusionRegressor(), X, y), "Extra trees", seconds(peer, X, y)
        yield f"All labelled, {n_rows:,} × {n_columns}", *times


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="measure accuracy on these data, and not speed")
    parser.add_argument("--picture", help="where to save the learning curves")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.folder:
        regression(options.folder, options.picture)
        classification(options.folder)
    else:
        print_table(["Fit, and predict 10,000 rows at most", "Seconds", "Peer", "Its seconds"], speed())
