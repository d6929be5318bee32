"""The transports beside their peers.

python examples/benchmarks/transport.py [--million] [--reaches reach_two_days.npz] [table ...]

That file holds, for the days 1 and 2, the spike counts `neural<day>`, the hand's positions `pos<day>` and the
direction `label<day>` of each reach.
"""

import argparse
import warnings
from functools import partial

import lap
import numpy as np
import ot
from scipy.linalg import orthogonal_procrustes
from scipy.ndimage import gaussian_filter1d
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import QuantileTransformer
from timing import best_time, peak_megabytes, print_table

from skmanifoldot import CumulativeTransport1D, GaussianTransport, OrthogonalTransport, WassersteinTransport


def normal(n, n_columns):
    return np.random.default_rng(0).normal(size=(2, n, n_columns))


def exact(sizes):
    for n, n_columns in [(100, 3), (400, 20), (2000, 30), (4000, 800), (8192, 2), *((n, 2) for n in sizes)]:
        X, Y = normal(n, n_columns)
        fit, repeat = partial(WassersteinTransport(Y).fit, X), 20 if n < 1000 else 1
        ours, model = best_time(fit, repeat + (n < 10**6))
        peers = ["", ""]
        if n < 10_000:
            peers[0], cost = best_time(
                lambda X=X, Y=Y: ot.emd2([], [], ot.dist(X, Y), numItermax=10**10), repeat
            )
            peers[1] = best_time(lambda X=X, Y=Y: lap.lapjv(ot.dist(X, Y)), repeat)[0]
            assert np.isclose(model.cost_, cost, rtol=1e-9)
        yield f"{n:,}", n_columns, ours, *peers, peak_megabytes(fit) if n > 1000 else ""


def other_costs():
    """POT is timed where its table is small. A shift of the target lengthens a solve."""
    for metric, p, n, n_columns, shift in (
        ("euclidean", 1, 6000, 2, 0),
        ("euclidean", 1, 30_000, 2, 0),
        ("euclidean", 1, 30_000, 2, 1),
        ("cityblock", 1, 30_000, 2, 1),
        ("chebyshev", 3, 30_000, 2, 1),
        ("cosine", 2, 15_000, 50, 1),
    ):
        X, Y = normal(n, n_columns)
        Y += shift
        fit, peer = partial(WassersteinTransport(Y, metric=metric, p=p).fit, X), ""
        ours, model = best_time(fit, 1)
        if n < 10_000:
            peer, cost = best_time(partial(pots_cost, X, Y, metric, p), 1)
            assert np.isclose(model.cost_, cost, rtol=1e-9)
        yield metric, p, f"{n:,}", n_columns, shift, ours, peer, peak_megabytes(fit)


def pots_cost(X, Y, metric, p):
    return ot.emd2([], [], ot.dist(X, Y, metric) ** p, numItermax=10**10)


def small_fits():
    rng, images = np.random.default_rng(0), load_digits().data
    pixels = np.argwhere(np.ones((8, 8))).astype(float)
    clouds = [(rng.normal(size=(50, 2)), rng.normal(size=(64, 2)), None) for _ in images]
    digits = [(7 * rng.random((50, 2)), pixels, image / image.sum()) for image in images]
    for name, jobs in (("normal points", clouds), ("weighted pixels of a digit", digits)):
        ours, costs = best_time(
            lambda jobs=jobs: [WassersteinTransport(Y, target_weight=b).fit(X).cost_ for X, Y, b in jobs]
        )
        peer, expected = best_time(
            lambda jobs=jobs: [ot.emd2([], [] if b is None else b, ot.dist(X, Y)) for X, Y, b in jobs]
        )
        assert np.allclose(costs, expected, rtol=1e-9)
        yield f"{len(jobs)} exact fits of 50 points to 64 {name}", ours, "`ot.emd2`", peer


def others():
    X, Y = normal(3000, 2)
    problem, options = (ot.unif(3000), ot.unif(3000), ot.dist(X, Y)), {"numItermax": 10**5, "stopThr": 1e-7}
    ours, model = best_time(partial(WassersteinTransport(Y, reg=0.05).fit, X))
    peer = best_time(partial(ot.sinkhorn, *problem, model.reg_, **options), 1)[0]
    yield "`reg=0.05`, 3000 points a side in the plane", ours, "`ot.sinkhorn`", peer

    X, Y = normal(100_000, 100)
    for ours, name, peer in (
        (
            GaussianTransport(Y),
            "LinearTransport",
            lambda: ot.da.LinearTransport().fit(Xs=X, Xt=Y).transform(Xs=X),
        ),
        (CumulativeTransport1D(Y), "QuantileTransformer", partial(QuantileTransformer().fit_transform, X)),
    ):
        seconds = best_time(partial(ours.fit_transform, X))[0]
        yield f"`{type(ours).__name__}`, 100,000 × 100", seconds, f"`{name}`", best_time(peer)[0]


def reaches(path):
    """Median R² of the first day's decoder of hand velocity, on held-out reaches of the second."""
    data = dict(np.load(path))
    old, new = (
        PCA(6, svd_solver="full").fit_transform(np.concatenate(rates)).reshape(*rates.shape[:2], 6)
        for rates in (
            gaussian_filter1d(np.sqrt(data[f"neural{day}"] * 1.0), 2, axis=1, mode="nearest") for day in "12"
        )
    )
    old, new, rows = old / old.std(), new / new.std(), np.concatenate
    decoder = Ridge().fit(rows(old), rows(np.gradient(data["pos1"], axis=1)))
    typical = np.array([old[data["label1"] == direction].mean(axis=0) for direction in data["label2"]])
    scores = []
    for split in range(9):
        test, train = np.split(np.random.default_rng(split).permutation(len(new)), [len(new) // 4])
        anchors = np.where(np.arange(len(train))[:, None, None] < 2, typical[train], np.nan)
        model, X = OrthogonalTransport(rows(old)), rows(new[train])
        moved = [
            rows(new[test]),
            model.fit(X).transform(rows(new[test])),
            model.fit(X, anchors=rows(anchors)).transform(rows(new[test])),
            rows(new[test]) @ orthogonal_procrustes(X, rows(typical[train]))[0],
        ]
        scores.append([decoder.score(Z, rows(np.gradient(data["pos2"], axis=1)[test])) for Z in moved])
    yield np.median(scores, axis=0).round(2).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--million", action="store_true", help="also run a million points a side")
    parser.add_argument("--reaches", help="the path of two days of neural recordings")
    parser.add_argument("tables", nargs="*", help="the tables to measure, by the name of their function")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)

    # Compilation is not part of any timing.
    for options in (
        {"solver": "multiscale"},
        {"solver": "dense"},
        {"p": 1, "solver": "multiscale"},
        {"reg": 1},
    ):
        WassersteinTransport(**options).fit(normal(600, 2)[0])

    sizes = [100_000, 1_000_000] if arguments.million else [100_000]
    tables = {
        exact(sizes): ["Points a side", "Columns", "Seconds", "POT", "lap", "MB"],
        other_costs(): ["Metric", "p", "Points a side", "Columns", "Shift", "Seconds", "POT", "MB"],
        small_fits(): ["Work", "Seconds", "Peer", "Its seconds"],
        others(): ["Work", "Seconds", "Peer", "Its seconds"],
    }
    if arguments.reaches:
        tables[reaches(arguments.reaches)] = ["Unaligned", "No labels", "Two anchored trials", "Supervised"]
    for rows, header in tables.items():
        if rows.__name__ in arguments.tables or not arguments.tables:
            print_table(header, rows)
