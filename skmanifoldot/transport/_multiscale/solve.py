"""Exact transport under squared Euclidean cost, from coarse cells to points, in linear memory."""

import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from skmanifoldot._typing import Floats
from skmanifoldot.transport._multiscale.hierarchy import Cloud
from skmanifoldot.transport._multiscale.level import Level, squared_distances
from skmanifoldot.transport._multiscale.overlay import overlay
from skmanifoldot.transport._plan import Plan

# A coarse level only guides the next, and may stop short by this many arcs for each source.
COARSE_SLACK = 0.02
# Lighter points are given this mass, so that their flows do not underflow.
LEAST_MASS = 1e-280
# Up to this many pairs of few columns, a dense solve takes as little time: some 20 ms.
BREAK_EVEN_PAIRS = 250_000
# Here columns have doubled the time for each point. The dense solver hardly notices them.
COSTLY_COLUMNS = 25


def multiscale_wins(n: int, m: int, n_features: int) -> bool:
    """Tell whether `solve_multiscale` is faster than a dense network simplex on `n` by `m` points."""
    # However small one sample is, the dense solver is still quadratic in the other.
    pairs = n * m + max(n, m) ** 2 / 100
    return pairs >= BREAK_EVEN_PAIRS * (1 + n_features / COSTLY_COLUMNS) ** 1.5


def solve_multiscale(
    X: Floats, a: Floats, Y: Floats, b: Floats, *, n_threads: int, verbose: bool = False
) -> Plan:
    """Find the optimal plan from `X` to `Y`, whose weights `a` and `b` are positive and sum to 1."""
    if len(X) < len(Y):
        # Subdomains are sets of rows, so the larger sample makes the better source.
        back = solve_multiscale(Y, b, X, a, n_threads=n_threads, verbose=verbose)
        return Plan(
            back.coupling.T.tocsr(), back.target_potential, back.source_potential, back.cost, back.duality_gap
        )
    a, b = _whole_masses(a, b)
    source, target, unit = overlay(X, a, Y, b)
    level = _solve_levels(source.cloud, target.cloud, n_threads, verbose)
    arcs = level.plan.tocoo() / a.sum()
    rows, columns = source.order[arcs.row], target.order[arcs.col]
    return Plan(
        csr_array((arcs.data, (rows, columns)), shape=arcs.shape),
        source.restore(X, level.u, target.centre, unit),
        target.restore(Y, level.v, source.centre, unit),
        float(arcs.data @ squared_distances(X[rows], Y[columns])),
        max(level.gap(), 0.0) * unit**2 / float(a.sum()),
    )


def _whole_masses(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Rescale to a common total near 1. Equal weights become whole multiples of a power of two.

    Their flows then carry no rounding, and equal samples are matched exactly one to one.
    """
    a, b = a / a.max(), b / b.max()
    scale = 2.0 ** -np.round(np.log2(a.sum() * b.sum()))
    return np.maximum(a * (b.sum() * scale), LEAST_MASS), np.maximum(b * (a.sum() * scale), LEAST_MASS)


def _solve_levels(source: Cloud, target: Cloud, n_threads: int, verbose: bool) -> Level:
    pairs = [(source, target)]
    while (largest := max(len(source), len(target))) > 1:
        # A much smaller cloud waits until the other has shrunk to its size.
        source, target = (cloud.coarsened() if 2 * len(cloud) > largest else cloud for cloud in pairs[-1])
        pairs.append((source, target))
    distance = squared_distances(source.points, target.points)
    level = Level(source, target, csr_array(source.mass[:, None]), distance, np.zeros(1), n_threads)
    total = sum(len(source) for source, _ in pairs[:-1])
    with tqdm(desc="Exact transport", total=total, unit="point", disable=not verbose) as bar:
        for depth in reversed(range(len(pairs) - 1)):
            level = level.refined(*pairs[depth])
            slack = COARSE_SLACK if depth else 0.0
            level.solve(slack, bar.set_postfix_str)
            if level.shrink_potentials():
                level.solve(slack, bar.set_postfix_str)
            bar.update(len(level.source))
    return level
