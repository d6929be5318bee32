"""DiffusionMap at its defaults, the search for epsilon included, beside SpectralEmbedding with multigrid.

python examples/benchmarks/diffusion.py [--large]

Needs the `bench` extra. `--large` adds a million rows, on which the peer takes about a minute.
"""

import argparse
import warnings

import numpy as np
from scipy.signal import lfilter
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


def cloud(n):
    return rng.normal(size=(n, 30)) * np.linspace(3, 1, 30), None


def error(coordinates, truth):
    """The share of the truth's spread that no linear function of the coordinates explains."""
    if truth is None:
        return ""
    basis, truth = np.linalg.qr(coordinates - coordinates.mean(axis=0))[0], truth - truth.mean(axis=0)
    return float(np.linalg.norm(truth - basis @ (basis.T @ truth)) / np.linalg.norm(truth))


def compare(name, make, n, k):
    X, truth = make(n)
    ours, peer = (
        DiffusionMap(k),
        SpectralEmbedding(k, n_neighbors=30, eigen_solver="amg", n_jobs=-1, random_state=0),
    )
    seconds, coordinates = best_time(lambda: ours.fit_transform(X))
    megabytes = peak_megabytes(lambda: ours.fit_transform(X))
    with warnings.catch_warnings(action="ignore"):
        peer_seconds, peer_coordinates = best_time(lambda: peer.fit_transform(X), repeat=1)
    errors = error(coordinates, truth), error(peer_coordinates, truth)
    return name, f"{n:,}", seconds, peer_seconds, peer_seconds / seconds, *errors, megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    jobs = [("Swiss roll", swiss_roll, n, 4) for n in [100_000, 1_000_000][: 1 + parser.parse_args().large]]
    jobs += [("Delays of a spike train", spike_train, 100_000, 3), ("30-dimensional cloud", cloud, 20_000, 3)]
    header = ["Data", "Rows", "Seconds", "Peer's", "Speed-up", "Error", "Peer's", "Peak MB"]
    print_table(header, (compare(*job) for job in jobs))
