"""A plan from coarse to fine, by a simplex on a shortlist of pairs that searches of the costs renew."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import ProgressBar
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.basis import TOLERANCE
from skmanifoldot.transport._exact.boxes import Costs
from skmanifoldot.transport._exact.simplex import (
    Simplex,
    Solution,
    centred,
    drop_tiny_flows,
    solve_with_pot,
    suits_pot,
)
from skmanifoldot.transport._exact.tables import ALL, BRANCHING, Table
from skmanifoldot.transport._plan import SparseCoupling

# Arcs that a row starts with, and that it may add after each search.
CANDIDATES, REPAIRS = 20, 8
# A shortlist with more arcs than this for each row drops the worse half.
_MOST_ARCS = 64
# A coarse solve only guides the next, and may stop with this fraction of its rows still improving.
_COARSE_SLACK = 0.05


def optimise(
    costs: Table, a: Floats, b: Floats, slack: float = _COARSE_SLACK, verbose: bool = False
) -> Solution:
    """Return a plan and its potentials, once at most a fraction `slack` of the rows can improve on it."""
    if suits_pot(a, b):
        return solve_with_pot(costs.block(ALL, ALL), a, b)
    refined, v = start_from_coarse(costs, a, b, optimise)
    shortlist, u = costs.cheapest(np.zeros(len(a)), v, np.inf, CANDIDATES, refined)
    # The coarse plan is the better start in few columns. In many, a point says little about the next.
    rows, columns, flows = _greedy_plan(shortlist.indptr, shortlist.indices, shortlist.data, v, a, b)
    plans = refined, drop_tiny_flows(SparseCoupling(rows, columns, flows, refined.shape), a, b)
    starts = [(plan, costs.at(plan.rows, plan.columns)) for plan in plans]
    simplex = Simplex(*min(starts, key=lambda start: start[0].flows @ start[1]), u, shortlist)
    return improve(simplex, costs, a, b, slack, verbose)


def start_from_coarse(
    costs: Costs, a: Floats, b: Floats, solve: Callable[..., Solution]
) -> tuple[SparseCoupling, Floats]:
    """Return a feasible plan and a guess at v, from what `solve` finds between cells of the points."""
    n, m = len(a), len(b)
    if n == 1:
        plan = SparseCoupling(np.zeros(m, np.intp), np.arange(m), b, (1, m))
        return plan, costs.at(plan.rows, plan.columns)
    to_cells, cell_mass = costs.coarsened(a), np.add.reduceat(a, np.arange(0, n, BRANCHING))
    if 2 * m <= n:
        # A much smaller sample waits until the other has shrunk to its size.
        plan, _, v = solve(to_cells, cell_mass, b)
        return split_rows(plan, a), v
    to_cells, target_mass = to_cells.transposed(), np.add.reduceat(b, np.arange(0, m, BRANCHING))
    plan, u, _ = solve(to_cells.coarsened(b).transposed(), cell_mass, target_mass)
    plan = split_rows(plan.transposed(), b)
    return split_rows(plan.transposed(), a), to_cells.cheapest(np.zeros(m), u, np.inf, 1, plan)[1]


def improve(simplex: Simplex, costs: Costs, a: Floats, b: Floats, slack: float, verbose: bool) -> Solution:
    """Do as `optimise`, from a simplex that has a feasible plan and a first shortlist."""
    simplex.optimise()
    v = np.zeros(len(b))
    with ProgressBar(desc="Exact transport", unit=" searches", disable=not verbose) as bar:
        while True:
            plan, (u, v[simplex.columns]) = simplex.plan(), simplex.potentials()
            lowered = u - 4 * TOLERANCE * np.abs(u), v - 4 * TOLERANCE * np.abs(v)
            missing, least = costs.cheapest(*lowered, 0.0, REPAIRS, plan)
            n_improving = np.count_nonzero(least)
            bar.set_postfix_str(f"{n_improving:,} rows improving", refresh=False)
            bar.update()
            simplex.shortlist = _pruned(simplex.shortlist, u, v).maximum(missing)
            # Arcs that the simplex turns down looked better only through rounding.
            if n_improving <= slack * len(a) or not simplex.optimise():
                return drop_tiny_flows(plan, a, b), *centred(u, v)


def _pruned(shortlist: csr_array, u: Floats, v: Floats) -> csr_array:
    if shortlist.nnz > _MOST_ARCS * len(u):
        reduced = shortlist.data - u.repeat(np.diff(shortlist.indptr)) - v[shortlist.indices]
        shortlist.data[reduced > np.median(reduced)] = 0
        shortlist.eliminate_zeros()
    return shortlist


def split_rows(plan: SparseCoupling, mass: Floats) -> SparseCoupling:
    """Share out each row of `plan` among the points of its cell, which have the given `mass`."""
    order = np.argsort(plan.rows, kind="stable")
    starts = np.searchsorted(plan.rows[order], np.arange(plan.shape[0] + 1))
    rows, columns, flows = _share_out(starts, plan.columns[order], plan.flows[order], mass)
    return SparseCoupling(rows, columns, flows, (len(mass), plan.shape[1]))


@compiled()
def _share_out(
    starts: Integers, heads: Integers, supply: Floats, mass: Floats
) -> tuple[Integers, Integers, Floats]:
    """Apply the north-west corner rule within each cell, and return the arcs.

    The heaviest point and the fullest arc come last and take up the rounding, so that a light point
    keeps its mass to full relative precision.
    """
    size, count = len(supply) + len(mass), 0
    rows, columns, flows = np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
    for cell in range(len(starts) - 1):
        first_arc, first_point = starts[cell], BRANCHING * cell
        supplies, masses = supply[first_arc : starts[cell + 1]], mass[first_point : first_point + BRANCHING]
        fullest, heaviest = int(np.argmax(supplies)), int(np.argmax(masses))
        arcs_left, points_left = len(supplies), len(masses)
        arc = point = 0
        offered = wanted = 0.0
        while arcs_left or points_left:
            if offered <= 0 and arcs_left:
                arcs_left -= 1
                arc = first_arc + (fullest + arcs_left) % len(supplies)
                offered = supply[arc]
            if wanted <= 0 and points_left:
                points_left -= 1
                point = first_point + (heaviest + points_left) % len(masses)
                wanted = mass[point]
            flow = min(offered, wanted) if offered > 0 and wanted > 0 else max(offered, wanted)
            rows[count], columns[count], flows[count] = point, heads[arc], flow
            count += 1
            offered, wanted = offered - flow, wanted - flow
    return rows[:count], columns[:count], flows[:count]


@compiled()
def _greedy_plan(
    starts: Indices, listed: Indices, costs: Floats, v: Floats, a: Floats, b: Floats
) -> tuple[Integers, Integers, Floats]:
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
            for arc in range(starts[row], starts[row + 1]):
                column = listed[arc]
                if wanted[column] > 0 and costs[arc] - v[column] < least:
                    best, least = column, costs[arc] - v[column]
            if best == m:
                break
            flow = min(offered[row], wanted[best])
            rows[count], columns[count], flows[count] = row, best, flow
            offered[row], wanted[best], count = offered[row] - flow, wanted[best] - flow, count + 1
    return rows[:count], columns[:count], flows[:count]
