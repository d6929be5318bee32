"""Isometric coordinates of the mushroom: their error, and their time beside a plain diffusion map.

The stress is the mean squared error of the distances between 2000 rows, with no rescaling. LOCA, a
neural network, has a published stress of 1.5e-5 on 2000 bursts of 200.
"""

import numpy as np
from scipy.spatial.distance import pdist
from timing import best_time, peak_megabytes, print_table

from skmanifoldot import DiffusionMap, MahalanobisDiffusionMap
from skmanifoldot.datasets import make_mushroom_bursts, make_mushroom_walk

SPREAD, STEP = 0.01, 0.02


def bursts(n_rows):
    X, state, labels = make_mushroom_bursts(n_rows // 200, 200, spread=SPREAD, random_state=0)
    return X, state / SPREAD, SPREAD, {"bursts": labels}


def walk(n_rows):
    X, state = make_mushroom_walk(n_rows, step=STEP, random_state=0)
    return X, state / STEP, STEP, {}


def measure(source, n_rows):
    X, truth, unit, metadata = source(n_rows)

    def flatten():
        return MahalanobisDiffusionMap(coordinates="isometric").fit_transform(X, **metadata)

    plain, _ = best_time(lambda: DiffusionMap().fit_transform(X))
    diffusion, _ = best_time(lambda: MahalanobisDiffusionMap().fit_transform(X, **metadata))
    isometric, hidden = best_time(flatten)
    some = slice(None, None, n_rows // 2000)
    stress = np.mean((unit * (pdist(hidden[some]) - pdist(truth[some]))) ** 2)
    memory = peak_megabytes(flatten)
    return source.__name__, f"{n_rows:,}", plain, diffusion, isometric, isometric / plain, memory, stress


if __name__ == "__main__":
    times = ["DiffusionMap, s", "Mahalanobis, s", "Isometric, s", "Isometric / DiffusionMap"]
    print_table(
        ["Noise from", "Rows", *times, "Isometric, MB", "Stress"],
        (measure(source, n_rows) for source in (bursts, walk) for n_rows in (40_000, 400_000)),
    )
