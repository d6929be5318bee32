"""Exact transport under squared Euclidean cost, from coarse cells to points, in linear memory."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from skmanifoldot._parallel import thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._hierarchy import BRANCHING, Cloud, balanced_order
from skmanifoldot.transport._level import Level, squared_distances
from skmanifoldot.transport._plan import Plan

# Centre and spread are read at this quantile: no round share, where two clusters might meet.
QUANTILE = 0.4142


def multiscale_wins(n: int, m: int, n_features: int) -> bool:
    """Tell whether `solve_multiscale` is faster than a dense network simplex on `n` by `m` points."""
    return n * m >= 1_000_000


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
    source, target = thread_map(lambda sample: _Frame.around(*sample), [(X, a), (Y, b)], n_threads)
    level = _solve_levels(source.cloud, target.cloud, n_threads, verbose)

    arcs = level.plan.tocoo()
    costs = squared_distances(source.cloud.points[arcs.row], target.cloud.points[arcs.col])
    gap = source.scale * target.scale * (arcs.data @ (costs - level.u[arcs.row] - level.v[arcs.col]))
    rows, columns = source.order[arcs.row], target.order[arcs.col]
    return Plan(
        csr_array((arcs.data, (rows, columns)), shape=arcs.shape),
        source.restore(level.u, target),
        target.restore(level.v, source),
        float(arcs.data @ squared_distances(X[rows], Y[columns])),
        max(float(gap), 0.0),
    )


def _solve_levels(source: Cloud, target: Cloud, n_threads: int, verbose: bool) -> Level:
    pairs = [(source, target)]
    while (largest := max(len(source), len(target))) > 1:
        # A much smaller cloud waits until the other has shrunk to its size.
        source, target = (cloud.coarsened() if 2 * len(cloud) > largest else cloud for cloud in pairs[-1])
        pairs.append((source, target))
    distance = squared_distances(source.points, target.points)
    level = Level(source, target, csr_array(source.mass[:, None]), distance, np.zeros(1), n_threads)
    for source, target in tqdm(pairs[-2::-1], desc="Exact transport", disable=not verbose):
        level = level.refined(source, target)
        level.solve(prove=source is pairs[0][0] and target is pairs[0][1])
    return level


@dataclass(frozen=True)
class _Frame:
    """A sample, shifted, scaled and put in balanced order.

    Shifting or scaling either sample alone leaves the optimal plan as it is. Laying the two over each
    other keeps the costs, and so their rounding, as small as the problem allows.
    """

    cloud: Cloud
    order: Integers
    centre: Floats
    scale: float

    @classmethod
    def around(cls, points: Floats, mass: Floats) -> "_Frame":
        centre = np.quantile(points, QUANTILE, axis=0, weights=mass, method="inverted_cdf")
        points = points - centre
        radii = np.abs(points).max(axis=1)
        spread = np.quantile(radii[radii > 0], QUANTILE, method="lower") if radii.any() else 1.0
        # A power of two divides without rounding, so ties stay ties.
        scale = float(2.0 ** np.round(np.log2(spread)))
        order = balanced_order(points, BRANCHING)
        return cls(Cloud(points[order] / scale, mass[order]), order, centre, scale)

    def restore(self, potential: Floats, other: "_Frame") -> Floats:
        """Return this sample's potential in the caller's units and order."""
        points, shift = self.cloud.points, self.centre - other.centre
        stretch = (self.scale - other.scale) * np.einsum("ij,ij->i", points, points)
        restored = np.empty_like(potential)
        restored[self.order] = self.scale * (other.scale * potential + stretch + 2 * points @ shift)
        return restored + shift @ shift / 2
