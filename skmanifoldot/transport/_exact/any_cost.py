"""Exact transport for any table of costs: the plan of a shortlist, its certificate, and its ties."""

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._typing import Floats
from skmanifoldot.transport._exact.shortlist import CANDIDATES, REPAIRS, improve, optimise
from skmanifoldot.transport._exact.simplex import (
    Arcs,
    Rows,
    assemble,
    drop_tiny_flows,
    scaled_masses,
    suits_pot,
)
from skmanifoldot.transport._exact.tables import ALL, Index, Table
from skmanifoldot.transport._exact.tier import paired_costs
from skmanifoldot.transport._exact.ties import TIE, break_ties, random_points, second_costs
from skmanifoldot.transport._plan import GAP_TOLERANCE, Plan

# Each round resolves about eight more digits of the costs.
_MAX_ROUNDS = 8
# Slack below this fraction of a pair's own cost is the rounding of that cost.
_ROUNDING = 1e-15
# A reduced cost below this fraction of the cost counts as zero.
_NO_CHANGE = 1e-11
# About this many rows of reduced costs set the scale of the tolerances.
_SCALE_ROWS = 16


def solve_table(costs: Table, a: Floats, b: Floats, verbose: bool = False) -> Plan:
    """Return the optimal plan for non-negative costs, however wide their range, and positive masses."""
    # Arcs are shortlisted by row, so the larger sample makes the better source.
    if len(a) < len(b):
        (columns, rows, flows), v, u, cost, gap = _solve(costs.transposed(), *scaled_masses(b, a), verbose)
    else:
        (rows, columns, flows), u, v, cost, gap = _solve(costs, *scaled_masses(a, b), verbose)
    plan = Rows.of((rows, columns, flows), len(a))
    return Plan(csr_array((plan.data, plan.indices, plan.indptr), (len(a), len(b))), u, v, cost, gap)


def certify(coupling: csr_array, v: Floats, costs: Table) -> Plan | None:
    """Return the plan if the target's potential `v` proves it optimal for these costs."""
    u, arcs = costs.cheapest(np.zeros(coupling.shape[0]), v, np.inf, 1).least, coupling.tocoo()
    moves = costs.at(arcs.row, arcs.col)
    # Huge potentials can cancel on the plan's own pairs and prove nothing, so their rounding counts too.
    slack = np.abs(moves - (u[arcs.row] + v[arcs.col])) + np.spacing(np.abs(u))[arcs.row]
    cost, gap = float(arcs.data @ moves), float(arcs.data @ slack)
    return Plan(coupling, u, v, cost, gap) if gap <= GAP_TOLERANCE * cost else None


def _solve(costs: Table, a: Floats, b: Floats, verbose: bool) -> tuple[Arcs, Floats, Floats, float, float]:
    """Return the plan for masses that sum to 1, its potentials, its cost and its duality gap.

    The simplex resolves costs only relative to its potentials. Where that leaves a gap, it runs again on
    the reduced costs, with those too large to matter capped, so that the small ones are resolved.
    """
    reduced = capped = costs
    u, v, mass, few = np.zeros(len(a)), np.zeros(len(b)), a.sum(), slice(0, None, 1 + len(a) // _SCALE_ROWS)
    n_listed = len(b) if suits_pot(a, b) else min(len(b), REPAIRS)
    for _ in range(_MAX_ROUNDS):
        arcs, du, dv = optimise(capped, a, b, verbose=verbose)
        rows, columns, flows = arcs = drop_tiny_flows(arcs, a, b)
        moves, reduced_moves = costs.at(rows, columns), reduced.at(rows, columns)
        if not reduced_moves.any():
            # Potentials of 0 prove a free plan optimal, without any rounding.
            du, dv = np.zeros(len(a)), np.zeros(len(b))
        sample = reduced.block(few, ALL) - (du[few, None] + dv)
        scale = _scale(moves, flows / mass, costs.block(few, ALL), sample)
        tight = reduced.cheapest(du, dv, TIE * scale, n_listed)
        least = np.minimum(tight.least, 0)
        u, v = u + du + least, v + dv

        slack = reduced_moves - (du[rows] + dv[columns]) - least[rows]
        if flows @ np.maximum(slack - _ROUNDING * moves, 0) <= GAP_TOLERANCE / 2 * scale * mass:
            if n_listed < len(b) and tight.columns[:, -1].max() >= 0:
                chosen = _break_unlisted_ties(arcs, reduced, du, dv, TIE * scale, a, b)
            else:
                chosen = break_ties(arcs, Rows.marking(tight.columns), a, b)
            if chosen is not arcs:
                rows, columns, flows = chosen
                moves = costs.at(rows, columns)
                slack = reduced.at(rows, columns) - (du[rows] + dv[columns]) - least[rows]
            flows = flows / mass
            return (rows, columns, flows), u, v, float(flows @ moves), float(flows @ np.abs(slack))
        # A pair that costs more than this is on no improving cycle, as the slack cannot offset it.
        reduced, capped = _reduce(reduced, du, dv, least, cap=2 * len(b) * slack.max())
    raise ValueError(
        "The costs span too many orders of magnitude to prove a plan optimal. Lower p, or drop outliers."
    )


def _reduce(costs: Table, u: Floats, v: Floats, least: Floats, cap: float) -> tuple[Table, Table]:
    """Return the reduced costs, less each row's `least`, and the same capped."""
    # Summed first, two huge potentials of opposite sign cancel without rounding.
    reduced = costs.changed(lambda block, i, j: block - (u[i, None] + v[j]) - least[i, None])
    return reduced, reduced.changed(lambda block, i, j: np.minimum(block, cap))


def _break_unlisted_ties(
    arcs: Arcs, costs: Table, u: Floats, v: Floats, tolerance: float, a: Floats, b: Floats
) -> Arcs:
    """Do as `break_ties` by searches of the table. Under "cityblock", half of all pairs can be tight."""
    X, Y = random_points(len(a), len(b))

    def second(block: Floats, i: Index, j: Index) -> Floats:
        return second_costs(np.ascontiguousarray(block), u[i], v[j], tolerance, X[i], Y[j].T.copy())

    table, plan = costs.changed(second, keep_under=tolerance), assemble(arcs, a, b)
    rows, columns = plan.tocoo().coords
    # No two of the random points are farther apart than this ceiling.
    first = table.cheapest(np.zeros(len(a)), np.zeros(len(b)), float(X.shape[1]), CANDIDATES)
    return drop_tiny_flows(improve(table, plan, paired_costs(X[rows], Y[columns]), first)[0], a, b)


def _scale(moves: Floats, flows: Floats, costs: Floats, reduced: Floats) -> float:
    """Return the least of the mean cost of a move, the median, and the first decile of the reduced costs.

    Between far-apart samples every move costs much, while the differences between plans stay small.
    """
    move = _quantile(moves[moves > 0], 0.5)
    change = _quantile(reduced[reduced > _NO_CHANGE * (costs + (move if move < np.inf else 0))], 0.1)
    return min(float(flows @ moves) or np.inf, move, change, 1e305)


def _quantile(values: Floats, level: float) -> float:
    rank = int(level * len(values))
    return float(np.partition(values, rank)[rank]) if len(values) else np.inf
