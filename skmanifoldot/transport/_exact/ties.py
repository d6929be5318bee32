"""A choice among equally cheap plans that rounding, and so a change of units, does not affect.

The optimal plans are those that use only tight pairs, whose reduced cost is zero. Among them, the
one taken is the cheapest for a second, random cost, which depends only on the order of the points.
"""

import numpy as np
from scipy.sparse import coo_array

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.moments import squared_norms
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._exact.shortlist import CANDIDATES, improve
from skmanifoldot.transport._exact.simplex import Simplex, drop_tiny_flows, pot_emd, suits_pot
from skmanifoldot.transport._exact.tables import Index, Table
from skmanifoldot.transport._plan import SparseCoupling

# A pair is tight if its reduced cost is below this fraction of the cost of a typical move: far above
# rounding, and negligible in the total.
TIE = 1e-10
# The second cost is the squared distance between random points. In several dimensions it is quick to solve.
_DIMENSIONS = 4


def break_ties(
    plan: SparseCoupling, rows: Integers, columns: Integers, a: Floats, b: Floats
) -> SparseCoupling:
    """Return the chosen plan, given an optimal one and the tight pairs, which come row by row."""
    if not _has_cycle(rows, columns, np.arange(len(a) + len(b))):
        return plan
    X, Y = _random_points(*plan.shape)
    costs = squared_norms(X.take(rows, axis=0) - Y.take(columns, axis=0))
    tight = coo_array((costs, (rows.astype(np.int32), columns.astype(np.int32))), plan.shape)
    if suits_pot(a, b):
        return drop_tiny_flows(SparseCoupling.of(pot_emd(tight, a, b)[0]), a, b)
    simplex = Simplex(plan, squared_norms(X[plan.rows] - Y[plan.columns]), np.zeros(len(a)), tight.tocsr())
    simplex.optimise()
    return drop_tiny_flows(simplex.plan(), a, b)


def break_unlisted_ties(
    plan: SparseCoupling, costs: Table, u: Floats, v: Floats, tolerance: float, a: Floats, b: Floats
) -> SparseCoupling:
    """Do as `break_ties` by searches of the table. Under "cityblock", half of all pairs can be tight."""
    X, Y = _random_points(*plan.shape)

    def second(block: Floats, i: Index, j: Index) -> Floats:
        return _second_costs(np.ascontiguousarray(block), u[i], v[j], tolerance, X[i], Y[j].T.copy())

    table = costs.changed(second, keep_under=tolerance)
    # No two of the random points are farther apart than this ceiling.
    shortlist, guess = table.cheapest(
        np.zeros(len(a)), np.zeros(len(b)), float(_DIMENSIONS), CANDIDATES, plan
    )
    simplex = Simplex(plan, squared_norms(X[plan.rows] - Y[plan.columns]), guess, shortlist)
    return improve(simplex, table, a, b, 0.0, verbose=False)[0]


def _random_points(n: int, m: int) -> tuple[Floats, Floats]:
    """Return a point for each source and each target. Their squared distance is the second cost."""
    points = np.random.default_rng(0).random((n + m, _DIMENSIONS))
    return points[:n], points[n:]


@compiled()
def _second_costs(costs: Floats, u: Floats, v: Floats, tolerance: float, X: Floats, Y_axes: Floats) -> Floats:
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
def _has_cycle(rows: Integers, columns: Integers, parent: Integers) -> bool:
    """Tell, by union-find, whether pairs that come row by row close a cycle, along which mass could move.

    `parent` starts with each node's own number. Columns count from its front, and rows from its back.
    """
    for pair in range(len(rows)):
        node, row = np.intp(columns[pair]), len(parent) - 1 - rows[pair]
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        if node == row:
            return True
        parent[node] = row
    return False
