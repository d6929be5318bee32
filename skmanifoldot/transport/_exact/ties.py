"""A choice among equally cheap plans that rounding, and so a change of units, does not affect.

The optimal plans are those that use only tight pairs, whose reduced cost is zero. Among them, the
one taken is the cheapest for a second, random cost, which depends only on the order of the points.
"""

import numpy as np
from scipy.spatial.distance import cdist

from skmanifoldot._compiled import compiled
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.simplex import (
    Arcs,
    Rows,
    Simplex,
    WarmStart,
    drop_tiny_flows,
    solve_with_pot,
    suits_pot,
)

# A pair is tight if its reduced cost is below this fraction of the cost of a typical move: far above
# rounding, and negligible in the total.
TIE = 1e-10
# The second cost is the squared distance between random points. In several dimensions it is quick to solve.
_DIMENSIONS = 4


def break_ties(arcs: Arcs, tight: Rows, a: Floats, b: Floats) -> Arcs:
    """Return the chosen plan, given an optimal one between the masses `a` and `b`, and the tight pairs."""
    if not _has_cycle(tight.indptr, tight.indices, np.arange(len(a) + len(b))):
        return arcs
    X, Y = random_points(len(a), len(b))
    if suits_pot(a, b):
        is_allowed, rows = np.zeros((len(a), len(b)), bool), np.arange(len(a)).repeat(np.diff(tight.indptr))
        is_allowed[rows, tight.indices] = is_allowed[arcs[:2]] = True
        # No cycle of tight pairs saves as much as any other pair costs.
        costs = np.where(is_allowed, cdist(X, Y, "sqeuclidean"), _DIMENSIONS * (len(a) + len(b)))
        return drop_tiny_flows(solve_with_pot(costs, a, b)[0], a, b)
    start = WarmStart(X, Y, Rows.of(arcs, len(a)), np.zeros(len(a)), np.full(len(a), -1))
    simplex = Simplex(start, np.arange(len(a)), np.zeros(len(b), np.uint32))
    simplex.optimise(tight)
    return drop_tiny_flows(simplex.arcs(), a, b)


def random_points(n: int, m: int) -> tuple[Floats, Floats]:
    """Return a point for each source and each target. Their squared distance is the second cost."""
    points = np.random.default_rng(0).random((n + m, _DIMENSIONS))
    return points[:n], points[n:]


@compiled()
def second_costs(costs: Floats, u: Floats, v: Floats, tolerance: float, X: Floats, Y_axes: Floats) -> Floats:
    """Return the second costs of a block's tight pairs, and infinity for the others."""
    table = np.empty(costs.shape)
    for row in range(len(u)):
        for column in range(len(v)):
            total = 0.0
            for axis in range(_DIMENSIONS):
                total += (X[row, axis] - Y_axes[axis, column]) ** 2
            table[row, column] = total if costs[row, column] - (u[row] + v[column]) < tolerance else np.inf
    return table


@compiled()
def _has_cycle(starts: Indices, columns: Indices, parent: Integers) -> bool:
    """Tell, by union-find, whether compressed rows close a cycle, along which mass could be moved.

    `parent` starts with each node's own number. Columns count from its front, and rows from its back.
    """
    for row in range(len(starts) - 1):
        for arc in range(starts[row], starts[row + 1]):
            node = np.intp(columns[arc])
            while parent[node] != node:
                parent[node] = parent[parent[node]]
                node = parent[node]
            if node == len(parent) - 1 - row:
                return True
            parent[node] = len(parent) - 1 - row
    return False
