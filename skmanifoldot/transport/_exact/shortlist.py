"""A plan for any table of costs, by a simplex on a shortlist of pairs that searches of the table renew."""

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import ProgressBar
from skmanifoldot._typing import Floats, Indices
from skmanifoldot.transport._exact.basis import TOLERANCE
from skmanifoldot.transport._exact.simplex import (
    Arcs,
    Rows,
    Simplex,
    WarmStart,
    assemble,
    centred,
    solve_with_pot,
    suits_pot,
)
from skmanifoldot.transport._exact.tables import ALL, Cheapest, Table
from skmanifoldot.transport._exact.tier import BRANCHING, split_rows

# Arcs that a row starts with, and that it may add after each search of the table.
CANDIDATES, REPAIRS = 20, 8
# A row with more arcs than this drops the worse half.
_MOST_ARCS = 64
# A coarse solve only guides the next, and may stop with this fraction of its rows still improving.
_COARSE_SLACK = 0.05
_NO_POINTS = np.empty((0, 0))


def optimise(
    costs: Table, a: Floats, b: Floats, slack: float = 0.0, verbose: bool = False
) -> tuple[Arcs, Floats, Floats]:
    """Return a plan and its potentials, once at most a fraction `slack` of the rows can improve on it."""
    n, m = len(a), len(b)
    if suits_pot(a, b):
        return solve_with_pot(costs.block(ALL, ALL), a, b)
    if n == 1:
        return (np.zeros(m, np.intp), np.arange(m), b), np.zeros(1), costs.block(ALL, ALL)[0]
    # Points come in spatial order, so each one that is kept stands for the next few. A much smaller sample
    # waits until the other has shrunk to its size.
    step = BRANCHING if 2 * m > n else 1
    coarse_a = np.add.reduceat(a, np.arange(0, n, BRANCHING))
    coarse_b = np.add.reduceat(b, np.arange(0, m, step))
    arcs, coarse_u, v = optimise(costs.thinned(BRANCHING, step), coarse_a, coarse_b, _COARSE_SLACK)
    refined = assemble(arcs, coarse_a, coarse_b)
    if step > 1:
        refined = split_rows(refined.T.tocsr(), b).T.tocsr()
        v = costs.thinned(BRANCHING, 1).transposed().cheapest(np.zeros(m), coarse_u, np.inf, 1).least
    first = costs.cheapest(np.zeros(n), v, np.inf, CANDIDATES)
    # The coarse plan is the better start in few columns. In many, a point says little about the next.
    plans = split_rows(refined, a), assemble(_greedy_plan(first.columns, first.costs, v, a, b), a, b)
    starts = [(plan, costs.at(*plan.tocoo().coords)) for plan in plans]
    return improve(costs, *min(starts, key=lambda start: start[0].data @ start[1]), first, slack, verbose)


def improve(
    costs: Table, plan: csr_array, moves: Floats, first: Cheapest, slack: float = 0.0, verbose: bool = False
) -> tuple[Arcs, Floats, Floats]:
    """Do as `optimise`, from a feasible plan whose arcs cost `moves`, and a first shortlist."""
    (n, m), (listed, listed_costs, u) = plan.shape, first
    start, v = WarmStart(_NO_POINTS, _NO_POINTS, plan, u, np.full(n, -1), moves), np.zeros(m)
    simplex = Simplex(start, np.arange(n), np.zeros(m, np.uint32))
    simplex.optimise(Rows.marking(listed), listed_costs[listed >= 0])
    with ProgressBar(desc="Exact transport", unit=" searches", disable=not verbose) as bar:
        while True:
            u, v[simplex.columns] = simplex.potentials()
            missing = costs.cheapest(u - 4 * TOLERANCE * np.abs(u), v - TOLERANCE * np.abs(v), 0.0, REPAIRS)
            n_improving = np.count_nonzero(missing.least)
            bar.set_postfix_str(f"{n_improving:,} rows improving", refresh=False)
            bar.update()
            if listed.shape[1] > _MOST_ARCS:
                values = np.where(listed >= 0, listed_costs - v[listed], np.inf)
                best = np.arange(n)[:, None], values.argpartition(_MOST_ARCS // 2)[:, : _MOST_ARCS // 2]
                listed, listed_costs = listed[best], listed_costs[best]
            listed, listed_costs = (
                np.hstack([listed, missing.columns]),
                np.hstack([listed_costs, missing.costs]),
            )
            # Arcs that the simplex turns down looked better only through rounding.
            if n_improving <= slack * n or not simplex.optimise(
                Rows.marking(listed), listed_costs[listed >= 0]
            ):
                return simplex.arcs(), *centred(u, v)


@compiled()
def _greedy_plan(listed: Indices, listed_costs: Floats, v: Floats, a: Floats, b: Floats) -> Arcs:
    """Let each row in turn fill the cheapest open columns on its list. What is left is paired in order.

    The heaviest row goes last and absorbs the rounding error, which would swamp the mass of a light one.
    """
    n, m, heaviest = len(a), len(b), int(np.argmax(a))
    rows, columns, flows = np.empty(n + m, np.intp), np.empty(n + m, np.intp), np.empty(n + m)
    offered, wanted, count, first_open = a.copy(), b.copy(), 0, 0
    offered[heaviest] = 0
    for turn in range(2 * n + 1):
        # In spatial order, the first rows would take the columns that their neighbours need.
        row = turn * 1_000_003 % n if turn < n else turn - n
        if turn == 2 * n:
            row, offered[heaviest] = heaviest, np.inf
        while offered[row] > 0:
            while first_open < m and wanted[first_open] == 0:
                first_open += 1
            best, least = m if turn < n else first_open, np.inf
            for place in range(listed.shape[1]):
                column, cost = listed[row, place], listed_costs[row, place]
                if column >= 0 and wanted[column] > 0 and cost - v[column] < least:
                    best, least = column, cost - v[column]
            if best == m:
                break
            rows[count], columns[count], flows[count] = row, best, min(offered[row], wanted[best])
            offered[row], wanted[best], count = (
                offered[row] - flows[count],
                wanted[best] - flows[count],
                count + 1,
            )
    return rows[:count], columns[:count], flows[:count]
