"""Exact transport for any table of costs: the plan of a shortlist, its certificate, and its ties."""

import numpy as np

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._exact.boxes import Costs
from skmanifoldot.transport._exact.shortlist import REPAIRS, optimise
from skmanifoldot.transport._exact.simplex import POT_POINTS, scaled_masses
from skmanifoldot.transport._exact.tables import ALL, Table
from skmanifoldot.transport._exact.ties import TIE, break_ties, break_unlisted_ties
from skmanifoldot.transport._plan import GAP_TOLERANCE, Plan, SparseCoupling

# Each round resolves about eight more digits of the costs.
_MAX_ROUNDS = 8
# Slack below this fraction of a pair's own cost is the rounding of that cost.
_ROUNDING = 1e-15
# A reduced cost below this fraction of the cost counts as zero.
_NO_CHANGE = 1e-11
# About this many rows of reduced costs set the scale of the tolerances.
_SCALE_ROWS = 16
# The scale of costs that are all zero.
_HUGE = 1e305


class UnprovenError(ValueError):
    """The rounds ran out before the potentials proved a plan optimal."""


def solve_table(
    costs: Table, a: Floats, b: Floats, verbose: bool = False, n_rounds: int = _MAX_ROUNDS
) -> Plan:
    """Return the optimal plan for non-negative costs, however wide their range, and positive masses.

    A solver resolves costs only relative to its potentials. Where that leaves a gap, it runs again on
    the reduced costs, with those too large to matter capped, so that the small ones are resolved.
    """
    n, m = len(a), len(b)
    if n < m:
        # Arcs are shortlisted by row, so the larger sample makes the better source.
        return solve_table(costs.transposed(), b, a, verbose, n_rounds).reversed()
    a, b = scaled_masses(a, b)
    reduced, capped, removed = costs, costs, 0.0
    u, v, mass, few = np.zeros(n), np.zeros(m), a.sum(), slice(0, None, 1 + n // _SCALE_ROWS)
    for _ in range(n_rounds):
        arcs, du, dv = optimise(capped, a, b, 0.0, verbose)
        rows, columns, flows, _ = arcs
        moves, reduced_moves = costs.at(rows, columns), reduced.at(rows, columns)
        if not np.count_nonzero(reduced_moves):
            # Potentials of 0 prove that a plan of cost 0 is optimal, without any rounding.
            du, dv = np.zeros(n), np.zeros(m)
        cost, sample = flows @ moves, reduced.block(few, ALL) - (du[few, None] + dv)
        scale = _scale(moves, cost / mass, costs.block(few, ALL), sample)
        least, tight = _tight_pairs(reduced, arcs, du, dv, TIE * scale)
        u, v = u + du + least, v + dv

        slack = reduced_moves - (du[rows] + dv[columns]) - least[rows]
        # What is taken off a cost leaves its rounding behind, and that could pass for a proof.
        removed += float(flows @ (np.abs(reduced_moves - slack) - least[rows]))
        if _ROUNDING * removed > GAP_TOLERANCE * cost > 0:
            u, v, removed = np.zeros(n), np.zeros(m), 0.0
            reduced, capped = _reduce(costs, u, v, u, cap=2 * m * moves.max())
            continue
        if flows @ np.maximum(slack - _ROUNDING * moves, 0) <= GAP_TOLERANCE / 2 * scale * mass:
            if tight is None:
                chosen = break_unlisted_ties(arcs, reduced, du, dv, TIE * scale, a, b)
            else:
                chosen = break_ties(arcs, *tight, a, b)
            if chosen is not arcs:
                rows, columns, flows, _ = chosen
                moves = costs.at(rows, columns)
                slack = reduced.at(rows, columns) - (du[rows] + dv[columns]) - least[rows]
            flows = flows / mass
            coupling = SparseCoupling(rows, columns, flows, (n, m))
            return Plan(coupling, u, v, float(flows @ moves), float(flows @ np.abs(slack)))
        # A pair that costs more than this is on no improving cycle, as the slack cannot offset it.
        reduced, capped = _reduce(reduced, du, dv, least, cap=2 * m * slack.max())
    raise UnprovenError(
        "The costs span too many orders of magnitude to prove a plan optimal. Lower p, or drop outliers."
    )


def certify(coupling: SparseCoupling, v: Floats, costs: Costs) -> Plan:
    """Return the plan with the duality gap that the target's potential `v` leaves it under these costs."""
    rows, columns, flows, (n, _) = coupling
    u, moves = costs.cheapest(np.zeros(n), v, np.inf, 1, coupling)[1], costs.at(rows, columns)
    # Huge potentials can cancel on the plan's own pairs and prove nothing, so their rounding counts too.
    slack = np.abs(moves - (u[rows] + v[columns])) + np.finfo(float).eps * np.abs(u[rows])
    return Plan(coupling, u, v, float(flows @ moves), float(flows @ slack))


def _tight_pairs(
    costs: Table, plan: SparseCoupling, u: Floats, v: Floats, tolerance: float
) -> tuple[Floats, tuple[Integers, Integers] | None]:
    """Return each row's least reduced cost, or 0 if none is negative, and the pairs under the `tolerance`.

    In a large table they are None if some row has too many to list.
    """
    if len(u) <= POT_POINTS:
        # NumPy alone, so that a first small fit compiles no search.
        reduced = costs.block(ALL, ALL) - (u[:, None] + v)
        is_tight = reduced < tolerance
        # Rounding must not leave the plan's own pairs out.
        is_tight[plan.rows, plan.columns] = True
        return reduced.min(axis=1, initial=0), np.divmod(is_tight.ravel().nonzero()[0], len(v))
    tight, least = costs.cheapest(u, v, tolerance, REPAIRS, plan)
    return np.minimum(least, 0), tight.nonzero() if np.diff(tight.indptr).max() < REPAIRS else None


def _reduce(costs: Table, u: Floats, v: Floats, least: Floats, cap: float) -> tuple[Table, Table]:
    """Return the reduced costs, less each row's `least`, and the same capped."""
    # Summed first, two huge potentials of opposite sign cancel without rounding.
    reduced = costs.changed(lambda block, i, j: block - (u[i, None] + v[j]) - least[i, None])
    return reduced, reduced.changed(lambda block, i, j: np.minimum(block, cap))


def _scale(moves: Floats, cost: float, costs: Floats, reduced: Floats) -> float:
    """Return the least of the plan's `cost`, its median move, and the first decile of some reduced costs.

    Between far-apart samples every move costs much, while the differences between plans stay small.
    """
    move = _quantile(moves[moves > 0], 0.5)
    change = _quantile(reduced[reduced > _NO_CHANGE * (costs + (move if cost else 0))], 0.1)
    return min(cost or _HUGE, move, change)


def _quantile(values: Floats, level: float) -> float:
    """Return a quantile of values that may be reordered."""
    if not len(values):
        return _HUGE
    values.partition(rank := int(level * len(values)))
    return float(values[rank])
