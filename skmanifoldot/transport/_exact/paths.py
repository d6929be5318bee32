"""Exact transport for a small table of costs, by shortest augmenting paths.

This is the method of Jonker and Volgenant (1987) for assignments, with masses that may be split. Each row in
turn sends its mass to the nearest *open* columns, those that still want some. Distances are reduced costs,
and a path may pass through a full column by diverting a row that sends to it.
"""

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._typing import Floats
from skmanifoldot.transport._exact.basis import Nodes
from skmanifoldot.transport._exact.simplex import ROUNDING_MASS, Arcs

# Paths are faster than the simplex up to this many pairs, and on any assignment that the keys can hold.
MOST_PAIRS = 20_000
# Flows are rounded in proportion to the total mass, so no point may be lighter than this.
_LEAST_MASS = 1e-6
# Non-negative floats sort as integers do, and a minimum of integers is vectorised. So a distance gives up its
# last bits to make a key: this bit marks a full column, which loses a tie, and the lower ones name it.
_FULL = 512
# The first potentials come from a solve on every fourth point, which saves most steps after a shift.
_STRIDE = 4


def suits_paths(a: Floats, b: Floats) -> bool:
    """Tell whether a problem between these `scaled_masses` is one for `solve_by_paths`."""
    n, m, lightest = len(a), len(b), min(a.min(), b.min())
    is_quick = n * m <= MOST_PAIRS or lightest == max(a.max(), b.max())
    return is_quick and max(n, m) <= _FULL and lightest >= _LEAST_MASS


@compiled()
def solve_by_paths(costs: Floats, a: Floats, b: Floats) -> tuple[Arcs, Floats, Floats]:
    """Return a plan and its potentials, which resolve the costs to about 1e-13 of the largest."""
    n, m = costs.shape
    coarse = np.empty((-(-n // _STRIDE), -(-m // _STRIDE)))
    coarse_a, coarse_b, v = np.zeros(coarse.shape[0]), np.zeros(coarse.shape[1]), np.full(m, np.inf)
    for row in range(n):
        coarse_a[row // _STRIDE] += a[row]
    for column in range(m):
        coarse_b[column // _STRIDE] += b[column]
        for row in range(len(coarse) if column % _STRIDE == 0 else 0):
            coarse[row, column // _STRIDE] = costs[_STRIDE * row, column]
    coarse_u = _send_rows(coarse, coarse_a, coarse_b, np.zeros(len(coarse_b)))[1]
    for row in range(len(coarse)):
        for column in range(m):
            v[column] = min(v[column], costs[_STRIDE * row, column] - coarse_u[row])
    arcs, u = _send_rows(costs, a, b.copy(), v)
    return arcs, u, v


@compiled(fastmath={"nnan", "nsz"})
def _send_rows(costs: Floats, a: Floats, wanted: Floats, v: Floats) -> tuple[Arcs, Floats]:
    """Return the plan and `u`, by one of Dijkstra's searches after another. `v` is improved in place."""
    n, m = costs.shape
    # `senders` lists the rows that send to each column.
    plan = flows, senders, n_senders = np.zeros((n, m)), np.empty((m, n), np.uint32), np.zeros(m, np.uint32)
    # The search's tree: the row before each column, and the column before each row.
    tree = before_column, before_row = np.empty(m, np.uint32), np.empty(n, np.uint32)
    reached, depths, is_reached = np.empty(n, np.uint32), np.empty(n), np.zeros(n, np.bool_)
    distances, prices, settled, tags = np.empty(m), np.empty(m), np.empty(m), np.arange(m)
    keys, u, n_open = distances.view(np.int64), np.zeros(n), m
    for turn in range(n):
        # In spatial order, the first rows would take the columns that their neighbours need.
        start = np.uint32(turn * 1_000_003 % n)
        offered = a[start]
        while offered > ROUNDING_MASS and n_open:
            least = np.inf
            for column in range(m):
                distances[column], prices[column], settled[column] = np.inf, v[column], np.inf
                least = min(least, costs[start, column] - v[column])
            u[start], reached[0], depths[0], is_reached[start] = least, start, 0.0, True
            n_scanned, n_reached = 0, 1
            while True:
                for place in range(n_scanned, n_reached):
                    row = reached[place]
                    offset = depths[place] - u[row]
                    for column in range(m):
                        distance = max(costs[row, column] - prices[column] + offset, 0.0)
                        is_nearer = distance < distances[column]
                        before_column[column] = row if is_nearer else before_column[column]
                        distances[column] = distance if is_nearer else distances[column]
                n_scanned, key = n_reached, np.iinfo(np.int64).max
                for column in range(m):
                    key = min(key, keys[column] & -2 * _FULL | tags[column])
                end = np.uint32(key % _FULL)
                depth = distances[end]
                if not key & _FULL:
                    flow, is_cut = _augment(plan, tree, start, end, min(offered, wanted[end]))
                    offered, wanted[end] = offered - flow, wanted[end] - flow
                    if wanted[end] <= ROUNDING_MASS:
                        tags[end], n_open = tags[end] | _FULL, n_open - 1
                    if is_cut or offered <= ROUNDING_MASS or not n_open:
                        break
                settled[end], distances[end], prices[end] = depth, np.inf, -np.inf
                for place in range(n_senders[end]):
                    row = senders[end, place]
                    if not is_reached[row]:
                        reached[n_reached], depths[n_reached], before_row[row] = row, depth, end
                        is_reached[row], n_reached = True, n_reached + 1
            for place in range(n_reached):
                u[reached[place]] += depth - depths[place]
                is_reached[reached[place]] = False
            for column in range(m):
                v[column] -= depth - min(depth, settled[column])
    size, count = n_senders.sum(), 0
    rows, columns, amounts = np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
    for column in range(m):
        for row in senders[column, : n_senders[column]]:
            rows[count], columns[count], amounts[count] = row, column, flows[row, column]
            count += 1
    return (rows, columns, amounts), u


@compiled(inline="always")
def _augment(
    plan: tuple[Floats, Nodes, Nodes], tree: tuple[Nodes, Nodes], start: int, end: int, most: float
) -> tuple[float, bool]:
    """Send up to `most` along the path from row `start` to column `end`. Tell too if an arc was emptied."""
    (flows, senders, n_senders), (before_column, before_row) = plan, tree
    flow, row, is_cut = most, before_column[end], False
    while row != start:
        flow = min(flow, flows[row, before_row[row]])
        row = before_column[before_row[row]]
    column = end
    while True:
        row = before_column[column]
        if flows[row, column] == 0:
            senders[column, n_senders[column]] = row
            n_senders[column] += 1
        flows[row, column] += flow
        if row == start:
            return flow, is_cut
        column = before_row[row]
        flows[row, column] -= flow
        if flows[row, column] == 0:
            place, is_cut = 0, True
            while senders[column, place] != row:
                place += 1
            n_senders[column] -= 1
            senders[column, place] = senders[column, n_senders[column]]
