"""Exact transport on a line, where a convex cost makes the monotone plan optimal."""

import numpy as np

from skmanifoldot._typing import Floats
from skmanifoldot.transport._plan import Plan, SparseCoupling

# Two running sums of mass this close, relative to the lighter point, differ by rounding alone.
_ROUNDING = 1e-9


def solve_by_sorting(x: Floats, a: Floats, y: Floats, b: Floats, p: float) -> Plan:
    """Return the optimal plan for the cost `|x - y| ** p`, with `p >= 1`."""
    x_order, y_order = np.argsort(x), np.argsort(y)
    # The north-west corner rule: a staircase that steps to the next point of whichever side runs out of mass
    # first.
    ends = np.r_[_running_fraction(a[x_order]), _running_fraction(b[y_order])]
    steps = np.argsort(ends, kind="stable")
    source_steps = steps < len(x) - 1
    rows = x_order[np.r_[0, np.cumsum(source_steps)]]
    columns = y_order[np.r_[0, np.cumsum(~source_steps)]]
    mass = np.diff(ends[steps], prepend=0, append=1)
    costs = np.abs(x[rows] - y[columns]) ** p

    used = mass > _ROUNDING * np.minimum(a[rows], b[columns])

    # Potentials that are tight on the staircase are feasible everywhere, by Monge's inequality.
    rises = np.diff(costs)
    # Where both sides run out together, the source's rise may be anything between those by the two ways round
    # the corner. The least in size keeps the gap between two clusters out of the potentials.
    corners = 1 + np.flatnonzero(~used[1:-1] & (source_steps[:-1] != source_steps[1:]))
    corners = corners[used[corners - 1] & used[corners + 1]]
    before, after = corners - 1, corners + 1
    highest = np.abs(x[rows[after]] - y[columns[before]]) ** p - costs[before]
    lowest = costs[after] - np.abs(x[rows[before]] - y[columns[after]]) ** p
    source_rise, source_first = np.clip(0, lowest, highest), source_steps[before]
    rises[np.where(source_first, before, corners)] = source_rise
    rises[np.where(source_first, corners, before)] = costs[after] - costs[before] - source_rise
    # Summed outward from the cheapest arc, the potentials lose no digits to an outlier at one end.
    start = int(np.argmin(np.where(used, costs, np.inf)))
    u, v = np.empty(len(x)), np.empty(len(y))
    u[rows] = _sums_from(start, rises * source_steps)
    v[columns] = _sums_from(start, rises * ~source_steps) + costs[start]

    rows, columns, mass, costs = rows[used], columns[used], mass[used], costs[used]
    coupling = SparseCoupling(rows, columns, mass, (len(x), len(y)))
    return Plan(coupling, u, v, float(mass @ costs), abs(float(mass @ (costs - (u[rows] + v[columns])))))


def _sums_from(start: int, rises: Floats) -> Floats:
    return np.r_[-np.cumsum(rises[:start][::-1])[::-1], 0, np.cumsum(rises[start:])]


def _running_fraction(mass: Floats) -> Floats:
    # In units of the lightest point, equal masses are ones and sum without rounding.
    running = np.cumsum(mass / max(mass.min(), 1e-100))
    return running[:-1] / running[-1]
