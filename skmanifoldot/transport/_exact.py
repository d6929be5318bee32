"""Exact transport under squared Euclidean cost, from coarse cells to points, in linear memory."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._hierarchy import BRANCHING, Cloud, balanced_order
from skmanifoldot.transport._level import Level, squared_distances
from skmanifoldot.transport._plan import Plan

# Centre and spread are read at these quantiles: no round shares, where two clusters might meet.
CENTRE_QUANTILE, SPREAD_QUANTILE = 0.4142, 0.866
# A coarse level only guides the next, and may stop short by this many arcs for each source.
COARSE_SLACK = 0.02
# A gap beyond this share of the cost means that large potentials have drowned small costs.
ROUNDING_GAP = 1e-10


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
    source, target, unit = _overlay(X, a, Y, b)
    level = _solve_levels(source.cloud, target.cloud, n_threads, verbose)
    arcs = level.plan.tocoo()
    rows, columns = source.order[arcs.row], target.order[arcs.col]
    return Plan(
        csr_array((arcs.data, (rows, columns)), shape=arcs.shape),
        source.restore(X, level.u, target.centre, unit),
        target.restore(Y, level.v, source.centre, unit),
        float(arcs.data @ squared_distances(X[rows], Y[columns])),
        max(level.costs()[1], 0.0) * unit**2,
    )


def _solve_levels(source: Cloud, target: Cloud, n_threads: int, verbose: bool) -> Level:
    pairs = [(source, target)]
    while (largest := max(len(source), len(target))) > 1:
        # A much smaller cloud waits until the other has shrunk to its size.
        source, target = (cloud.coarsened() if 2 * len(cloud) > largest else cloud for cloud in pairs[-1])
        pairs.append((source, target))
    distance = squared_distances(source.points, target.points)
    level = Level(source, target, csr_array(source.mass[:, None]), distance, np.zeros(1), n_threads)
    for depth in tqdm(range(len(pairs) - 2, -1, -1), desc="Exact transport", disable=not verbose):
        level = level.refined(*pairs[depth])
        level.solve(COARSE_SLACK if depth else 0.0)
    cost, gap = level.costs()
    if gap > ROUNDING_GAP * cost:
        level.balance_clusters()
        level.solve()
    return level


@dataclass(frozen=True)
class _Frame:
    """A sample as the solver sees it: `(points[order] - centre) * stretch / unit`."""

    cloud: Cloud
    order: Integers
    centre: Floats
    stretch: Floats

    def restore(self, points: Floats, potential: Floats, other_centre: Floats, unit: float) -> Floats:
        """Return this sample's potential in the caller's units and order."""
        offsets, shift = points - self.centre, self.centre - other_centre
        restored = offsets**2 @ (1 - self.stretch**2) + 2 * offsets @ shift + shift @ shift / 2
        restored[self.order] += potential * unit**2
        return restored


def _overlay(X: Floats, a: Floats, Y: Floats, b: Floats) -> tuple[_Frame, _Frame, float]:
    """Give both samples the same centre, and the same spread along each axis.

    The optimal plan depends on the products x·y alone. So it stays as it is when either sample is shifted,
    or when an axis is stretched in one and shrunk alike in the other. Overlaid, the two have cells of
    the same shape, and costs, with their rounding, as small as the problem allows.
    """
    (x_centre, x_spread), (y_centre, y_spread) = _measure(X, a), _measure(Y, b)
    # An axis along which either sample is constant adds nothing to the products.
    live = (x_spread > 0) & (y_spread > 0)
    x_log, y_log = np.log2(np.where(live, [x_spread, y_spread], 1.0))
    # Powers of two multiply without rounding, so ties stay ties.
    exponents = np.round((y_log - x_log) / 2)
    unit = float(2.0 ** np.round(max((x_log + y_log)[live], default=0.0) / 2))

    def frame(points: Floats, mass: Floats, centre: Floats, stretch: Floats) -> _Frame:
        points = (points - centre) * (stretch / unit)
        order = balanced_order(points, BRANCHING)
        return _Frame(Cloud(points[order], mass[order]), order, centre, stretch)

    return frame(X, a, x_centre, live * 2**exponents), frame(Y, b, y_centre, live * 2**-exponents), unit


def _measure(points: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """Return each column's centre and spread, unmoved by wild rows. Only a constant one has no spread."""
    centre = np.quantile(points, CENTRE_QUANTILE, axis=0, weights=mass, method="inverted_cdf")
    spread = [
        np.quantile(column[column > 0], SPREAD_QUANTILE, method="lower") if column.any() else 0.0
        for column in np.abs(points - centre).T
    ]
    return centre, np.array(spread)
