"""DiffusionMap at its defaults, the search for epsilon included, beside SpectralEmbedding's faster solver.

python examples/benchmarks/diffusion.py [--large | --ordinary [FILE ...]]

Needs the `bench` extra. `--large` adds a million rows, on which the peer takes about a minute.
`--ordinary` runs small and wide data in their place, and the array `X` of each .npz file given.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from sklearn.datasets import load_digits
from sklearn.manifold import SpectralEmbedding
from timing import best_time, peak_megabytes, print_table

from skmanifoldot import DelayEmbedder, DiffusionMap

rng = np.random.default_rng(0)


def swiss_roll(n):
    """A roll of height 35, and its first four eigenfunctions."""
    angle, height = np.pi * rng.uniform(1.5, 4.5, n), rng.random(n)
    length = angle * np.sqrt(1 + angle**2) + np.arcsinh(angle)
    along = (length - length.min()) / np.ptp(length)
    waves = [
        np.cos(np.pi * i * along) * np.cos(np.pi * j * height) for i, j in [(1, 0), (2, 0), (0, 1), (1, 1)]
    ]
    return np.c_[angle * np.cos(angle), angle * np.sin(angle), 35 * height], np.transpose(waves)


def spike_train(n):
    """Delays of sharp pulses on a wandering baseline, rounded as by a converter. It has no known answer."""
    phase = np.cumsum(rng.normal(1, 0.3, n)) % 300
    baseline = lfilter([1], [1, -0.999], rng.normal(0, 0.5, n)) + rng.normal(0, 2, n)
    signal = np.round(250 * np.exp(-(((phase - 150) / 6) ** 2)) + baseline)
    return DelayEmbedder(5, 4).fit_transform(signal[:, None]), None


def cloud(n, d=30, widest=3):
    return rng.normal(size=(n, d)) * np.linspace(widest, 1, d), None


def error(coordinates, truth):
    """The share of the truth's spread that no linear function of the coordinates explains."""
    if truth is None:
        return ""
    basis, truth = np.linalg.qr(coordinates - coordinates.mean(axis=0))[0], truth - truth.mean(axis=0)
    return float(np.linalg.norm(truth - basis @ (basis.T @ truth)) / np.linalg.norm(truth))


def curved(n):
    """Eight dimensions, bent into 50 noisy columns."""
    rows = np.tanh(rng.normal(size=(n, 8)) @ rng.normal(size=(8, 50)) / 3)
    return rng.normal(rows, 0.05), None


def compare(name, make, n, k, n_neighbors=30):
    X, truth = make(n)
    ours = DiffusionMap(k)
    seconds, coordinates = best_time(lambda: ours.fit_transform(X), repeat=5 if n <= 10_000 else 3)
    megabytes = peak_megabytes(lambda: ours.fit_transform(X))

    def run_peer(solver):
        peer = SpectralEmbedding(k, n_neighbors=n_neighbors, eigen_solver=solver, n_jobs=-1, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            return best_time(lambda: peer.fit_transform(X), repeat=5 if n <= 10_000 else 1)

    runs = map(run_peer, ["amg", "arpack"] if n <= 5000 else ["amg"])
    peer_seconds, peer_coordinates = min(runs, key=lambda run: run[0])
    errors = error(coordinates, truth), error(peer_coordinates, truth)
    return name, f"{n:,}", seconds, peer_seconds, peer_seconds / seconds, *errors, megabytes


def ordinary_jobs(paths):
    """Five coordinates of small or wide data, against a peer with 15 neighbours."""
    tables = {"Digits": load_digits().data} | {path.stem: np.load(path)["X"].astype(float) for path in paths}
    jobs = [("Swiss roll", swiss_roll, n) for n in (500, 2000, 10_000)]
    jobs += [(name, lambda n, X=X: (X, None), len(X)) for name, X in tables.items()]
    jobs += [("8 dimensions in 50 columns", curved, 20_000)]
    jobs += [
        (f"{d}-dimensional cloud", partial(cloud, d=d, widest=2), n) for d, n in [(3, 20_000), (5, 50_000)]
    ]
    return [(*job, 5, 15) for job in jobs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--ordinary", nargs="*", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    jobs = [("Swiss roll", swiss_roll, n, 4) for n in [100_000, 1_000_000][: 1 + arguments.large]]
    jobs += [("Delays of a spike train", spike_train, 100_000, 3), ("30-dimensional cloud", cloud, 20_000, 3)]
    if arguments.ordinary is not None:
        jobs = ordinary_jobs(arguments.ordinary)
    header = ["Data", "Rows", "Seconds", "Peer's", "Speed-up", "Error", "Peer's", "Peak MB"]
    print_table(header, (compare(*job) for job in jobs))
