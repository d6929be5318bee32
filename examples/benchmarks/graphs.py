"""Twenty coordinates of many wide rows, and how well they keep types of 30 and 40 rows apart.

python examples/benchmarks/graphs.py [--rows 100000 300000] [--seeds 3] [--peers scanpy manifolds-rs]

Each peer that is named must be installed, and gets 15 neighbours. The seconds are processor time, after a
small fit that compiles each method's loops.
"""

import argparse
import time

import numpy as np
from scoreboard_problems import cell_types, purity
from timing import print_table

from skmanifoldot import DiffusionMap


def ours(X):
    return DiffusionMap(20).fit_transform(X)


def by_scanpy(X):
    import scanpy

    cells = scanpy.AnnData(X)
    scanpy.pp.neighbors(cells, 15, use_rep="X")
    scanpy.tl.diffmap(cells, 21)
    return cells.obsm["X_diffmap"][:, 1:]


def by_manifolds_rs(X):
    from manifolds_rs import DiffusionMaps

    # The inverted file is the fastest of its searches on these rows.
    return DiffusionMaps(20, k=15, t=1, ann="ivf").fit_transform(X)


def measure(name, n_rows, n_seeds):
    seconds, purities = [], []
    for seed in range(n_seeds):
        X, types = cell_types(n_rows, np.random.default_rng(seed))
        start = time.process_time()
        coordinates = METHODS[name](X)
        seconds.append(time.process_time() - start)
        purities.append(purity(types)(coordinates))
    return name, f"{n_rows:,}", np.median(seconds), np.mean(purities), min(purities)


METHODS = {"ours": ours, "scanpy": by_scanpy, "manifolds-rs": by_manifolds_rs}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--peers", nargs="*", choices=list(METHODS)[1:], default=[])
    arguments = parser.parse_args()
    names = ["ours", *arguments.peers]
    for name in names:
        METHODS[name](cell_types(25_000, np.random.default_rng(0))[0])
    rows = (measure(name, n_rows, arguments.seeds) for n_rows in arguments.rows for name in names)
    print_table(["Method", "Rows", "Seconds", "Purity", "Worst"], rows)
