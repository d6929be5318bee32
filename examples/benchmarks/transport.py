"""The transports beside POT's best routes.

python examples/benchmarks/transport.py [--million] [table ...]
"""

import argparse
from functools import partial

import numpy as np
import ot
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group
from timing import best_time, peak_megabytes, print_table

from skmanifoldot import GaussianTransport, OrthogonalTransport, WassersteinTransport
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


def wide():
    for n, n_columns in [(100, 3), (400, 20), (1000, 20), (200, 800), (2000, 30), (2000, 800), (4000, 800)]:
        X, Y = np.random.default_rng(0).normal(size=(2, n, n_columns))
        repeat = 20 if n < 1000 else 2
        ours, model = best_time(partial(fit, X, Y), repeat)
        peer = best_time(lambda X=X, Y=Y: ot.emd([], [], ot.dist(X, Y), numItermax=10**9), repeat)[0]
        yield n, n_columns, model.solver_, ours, peer, peer / ours


def newer_routes():
    """POT's exact solver that keeps no table, and its approximate one. Each cost is given over the least."""
    cases = [
        ("Plane", *plane(4096, 4096)),
        ("30 columns", *np.random.default_rng(0).normal(size=(2, 4096, 30))),
    ]
    for name, X, Y in [*cases, ("Plane", *plane(100_000, 100_000))]:
        ours, model = best_time(partial(fit, X, Y), 2)
        rough, (_, partners, _) = best_time(partial(ot.bsp.compute_bspot_bijection, X, Y), 1)
        exact = ["", ""]
        if len(X) < 10_000:
            seconds, (cost, _) = best_time(partial(ot.lp.emd2_lazy, X, Y, numItermax=10**10, log=True), 1)
            exact = seconds, f"{cost / model.cost_:.4f}"
        yield name, f"{len(X):,}", ours, *exact, rough, f"{rms(X - Y[partners]) ** 2 / model.cost_:.4f}"


def gaussian():
    for n, n_columns in [(500, 30), (2000, 800), (100_000, 100), (1_000_000, 10)]:
        X, Y = np.random.default_rng(0).normal(size=(2, n, n_columns))
        ours, model = best_time(partial(GaussianTransport(Y).fit, X))
        peer, (matrix, shift) = best_time(partial(ot.gaussian.empirical_bures_wasserstein_mapping, X, Y))
        # Both samples have one distribution, so the true map moves nothing.
        new = np.random.default_rng(1).normal(size=(1000, n_columns))
        errors = (rms(moved - new) / rms(new) for moved in (model.transform(new), new @ matrix + shift))
        yield f"{n:,}", n_columns, ours, peer, *errors


def entropic():
    X, Y = plane(3000, 3000)
    mass, costs = ot.unif(3000), cdist(X, Y, "sqeuclidean")
    ours, model = best_time(partial(fit, X, Y, reg=0.02))
    sinkhorn = partial(ot.sinkhorn, mass, mass, costs, model.reg_, numItermax=10**5, stopThr=1e-7)
    peer, plan = best_time(sinkhorn, 1)
    yield "Balanced", ours, peer, peer / ours, float(np.abs(model.coupling_ - plan).sum())
    ours, model = best_time(partial(fit, X, Y, reg=0.02, reg_mass=1))
    problem = mass, mass, costs, model.reg_, model.reg_mass_
    peer, plan = best_time(partial(ot.sinkhorn_unbalanced, *problem, numItermax=10**5, stopThr=1e-7), 1)
    yield "reg_mass=1", ours, peer, peer / ours, float(np.abs(model.coupling_ - plan).sum())


def entropic_growth():
    for n, reg in [(1500, 0.02), (1500, 0.001), (15_000, 0.02)]:
        job = partial(fit, *plane(n, n), reg=reg)
        yield f"{n:,}", reg, best_time(job, 1)[0], peak_megabytes(job)


def new_rows():
    def true_map(x):
        """The gradient of a convex function, and so an optimal map."""
        return np.exp(x) + x.mean(axis=1, keepdims=True)

    for n_columns in (2, 5, 10, 30, 100):
        X, Z, new = np.random.default_rng(0).random((3, 2000, n_columns))
        peer = ot.da.EMDTransport(max_iter=10**9).fit(Xs=X, Xt=true_map(Z))
        moved = fit(X, true_map(Z)).transform(new), peer.transform(Xs=new)
        truth = true_map(new)
        radius = rms(truth - truth.mean(axis=0))
        errors = [rms(images - truth) / radius for images in moved]
        yield n_columns, *errors, *(rms(images - images.mean(axis=0)) / radius for images in moved)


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
    parser.add_argument("tables", nargs="*", help="the tables to measure, by the name of their function")
    arguments = parser.parse_args()
    sizes = [10_000, 100_000, 1_000_000] if arguments.million else [10_000, 100_000]

    # Compilation is not part of any timing.
    for options in ({"solver": "multiscale"}, {"solver": "dense"}, {"reg": 1}):
        fit(*plane(600, 500), **options)

    tables = {
        exact(): ["Exact", "Seconds", "ot.emd", "Speed-up", "Relative difference in cost"],
        growth(sizes): ["Exact, points a side", "Seconds", "Growth", "Peak MB", "Relative gap"],
        wide(): ["Points a side", "Columns", "Route", "Seconds", "ot.dist and ot.emd", "Speed-up"],
        newer_routes(): ["Data", "Points a side", "Seconds", "emd2_lazy", "Its cost", "ot.bsp", "Its cost"],
        gaussian(): ["Gaussian, rows", "Columns", "Seconds", "POT's", "Error", "POT's"],
        entropic(): ["Entropic, 3000 a side", "Seconds", "POT's Sinkhorn", "Speed-up", "Mass that differs"],
        entropic_growth(): ["Entropic, points a side", "reg", "Seconds", "Peak MB"],
        new_rows(): ["New rows, columns", "Error", "EMDTransport's", "Spread", "EMDTransport's"],
        orthogonal(sizes): ["Orthogonal, columns", "Rows", "Seconds", "RMS error"],
    }
    for rows, header in tables.items():
        if rows.__name__ in arguments.tables or not arguments.tables:
            print_table(header, rows)
