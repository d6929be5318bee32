"""WassersteinTransport beside POT, and OrthogonalTransport at scale.

python examples/benchmarks/transport.py [--million]
"""

import argparse
from functools import partial

import numpy as np
import ot
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group
from timing import best_time, peak_megabytes, print_table

from skmanifoldot import OrthogonalTransport, WassersteinTransport
from skmanifoldot.datasets import make_mushroom


def plane(n, m):
    """The mushroom, and the square that it is the image of."""
    return make_mushroom(n, random_state=0)[0], np.random.default_rng(1).random((m, 2))


def fit(X, Y, **options):
    return WassersteinTransport(Y, **options).fit(X)


def rms(errors):
    return float(np.sqrt((errors**2).sum(axis=1).mean()))


def exact():
    for n, m in [(8192, 8192), (8000, 6001)]:
        X, Y = plane(n, m)
        ours, model = best_time(partial(fit, X, Y))
        peer, cost = best_time(partial(ot.emd2, [], [], cdist(X, Y, "sqeuclidean"), numItermax=10**10), 1)
        yield f"{n} × {m}", ours, peer, peer / ours, abs(model.cost_ / cost - 1)


def growth(sizes):
    first = None
    for n in sizes:
        job = partial(fit, *plane(n, n))
        seconds, model = best_time(job, 3 if n == sizes[0] else 1)
        first = first or seconds
        yield f"{n:,}", seconds, seconds / first, peak_megabytes(job), model.duality_gap_ / model.cost_


def dimensions():
    for n_columns in (2, 3, 5, 10):
        for n in (500, 2500):
            rng = np.random.default_rng(0)
            X, Y = rng.normal(size=(n, n_columns)), rng.random((n, n_columns))
            seconds = [
                best_time(partial(fit, X, Y, solver=solver), 1)[0] for solver in ("multiscale", "dense")
            ]
            yield n_columns, n, *seconds, fit(X, Y).solver_


def entropic():
    X, Y = plane(3000, 3000)
    mass, costs = ot.unif(3000), cdist(X, Y, "sqeuclidean")
    ours, model = best_time(partial(fit, X, Y, reg=0.02))
    sinkhorn = partial(ot.sinkhorn, mass, mass, costs, model.reg_, numItermax=10**5, stopThr=1e-7)
    peer, plan = best_time(sinkhorn, 1)
    yield "3000 × 3000", ours, peer, peer / ours, float(np.abs(model.transform(X) - 3000 * plan @ Y).max())


def entropic_growth():
    for n, reg in [(1500, 0.02), (1500, 0.001), (15_000, 0.02)]:
        job = partial(fit, *plane(n, n), reg=reg)
        yield f"{n:,}", reg, best_time(job, 1)[0], peak_megabytes(job)


def new_rows():
    def true_map(x):
        """The gradient of a convex function, and so an optimal map."""
        return np.exp(x) + x.mean(axis=1, keepdims=True)

    for n_columns in (2, 3, 5):
        X, Z, new = np.random.default_rng(0).random((3, 2000, n_columns))
        peer = ot.da.EMDTransport(max_iter=10**9).fit(Xs=X, Xt=true_map(Z))
        moved = fit(X, true_map(Z)).transform(new), peer.transform(Xs=new)
        yield n_columns, *(rms(images - true_map(new)) for images in moved)


def orthogonal(sizes):
    for n_columns in (2, 10):
        for n in sizes:
            X, Y = np.random.default_rng(0).exponential(np.geomspace(1, 0.1, n_columns), (2, n, n_columns))
            turn = ortho_group.rvs(n_columns, random_state=0)
            seconds, model = best_time(partial(OrthogonalTransport(Y @ turn).fit, X), 1)
            yield n_columns, f"{n:,}", seconds, rms(model.transform(X) - X @ turn)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--million", action="store_true", help="also run a million points a side")
    sizes = [10_000, 100_000, 1_000_000] if parser.parse_args().million else [10_000, 100_000]

    # Compilation is not part of any timing.
    fit(*plane(3000, 2000), solver="multiscale")
    fit(*plane(100, 100), reg=1)

    print_table(["Exact", "Seconds", "ot.emd", "Speed-up", "Relative difference in cost"], exact())
    print_table(["Exact, points a side", "Seconds", "Growth", "Peak MB", "Relative gap"], growth(sizes))
    print_table(["Columns", "Points a side", "Multiscale, s", "Dense, s", "auto picks"], dimensions())
    print_table(
        ["Entropic, reg=0.02", "Seconds", "ot.sinkhorn", "Speed-up", "Largest difference"], entropic()
    )
    print_table(["Entropic, points a side", "reg", "Seconds", "Peak MB"], entropic_growth())
    print_table(["New rows, columns", "RMS error", "ot.da.EMDTransport"], new_rows())
    print_table(["Orthogonal, columns", "Rows", "Seconds", "RMS error"], orthogonal(sizes))
