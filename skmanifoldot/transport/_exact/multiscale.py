"""Exact transport under squared Euclidean cost, from coarse cells to points, in linear memory.

Each tier is solved on a sparse set of candidate arcs, which grows until no pair has a negative reduced cost.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.partition import balanced_order
from skmanifoldot._parallel import ProgressBar
from skmanifoldot._typing import Floats
from skmanifoldot.transport._exact.overlay import Overlay, overlay
from skmanifoldot.transport._exact.simplex import Rows, scaled_masses
from skmanifoldot.transport._exact.tier import BRANCHING, Cloud, Tier, paired_costs
from skmanifoldot.transport._exact.ties import break_ties
from skmanifoldot.transport._plan import GAP_TOLERANCE, Plan, SparseCoupling

# A coarse tier only guides the next, and may stop short by this many arcs for each source.
COARSE_SLACK = 0.02
# From this many columns on, a tree of boxes prunes so little that the solver for any cost is faster.
WIDE = 24
# In few columns, the dense solver is faster up to this many pairs times the number of columns squared.
PAIRS_IN_FEW_COLUMNS = 100_000
# In many, it is faster up to this many pairs, and as many again for each `COSTLY_COLUMNS` columns, since it
# computes each cost only once.
PAIRS_IN_MANY_COLUMNS, COSTLY_COLUMNS = 5_000_000, 40
# Any other cost is faster to store than to compute again up to this many pairs for each column.
PAIRS_FOR_OTHER_COSTS = 2_000_000
# Keeps the dense solver's table of costs under 540 MB.
MOST_DENSE_PAIRS = 2**26


def multiscale_wins(n: int, m: int, n_features: int, is_quadratic: bool = True) -> bool:
    """Tell whether it is better not to store the costs of `n` by `m` points."""
    if not is_quadratic:
        return n * m >= min(PAIRS_FOR_OTHER_COSTS * n_features, MOST_DENSE_PAIRS)
    few = PAIRS_IN_FEW_COLUMNS * n_features**2
    many = PAIRS_IN_MANY_COLUMNS * (1 + n_features / COSTLY_COLUMNS)
    return n * m >= min(few, many, MOST_DENSE_PAIRS)


def solve_multiscale(
    X: Floats, a: Floats, Y: Floats, b: Floats, *, n_threads: int, verbose: bool = False
) -> Plan:
    """Find the optimal plan from `X` to `Y`, whose weights `a` and `b` are positive and sum to 1."""
    if len(X) < len(Y):
        # Subdomains are sets of rows, so the larger sample makes the better source.
        return solve_multiscale(Y, b, X, a, n_threads=n_threads, verbose=verbose).reversed()
    a, b = scaled_masses(a, b)
    for copy in (overlay(X, a, Y, b), Overlay(X, Y)):
        x_order, y_order = balanced_order(copy.source, BRANCHING), balanced_order(copy.target, BRANCHING)
        x_place, y_place = x_order.argsort(), y_order.argsort()
        source, target = Cloud(copy.source[x_order], a[x_order]), Cloud(copy.target[y_order], b[y_order])
        tier = _solve_tiers(source, target, n_threads, verbose)

        # Ties are broken in the caller's order, as that of the cells depends on rounding.
        arcs, tight = tier.plan.tocoo(), tier.tight_pairs().tocoo()
        tight = Rows.of((x_order[tight.row], y_order[tight.col], tight.data), len(X))
        rows, columns, flows = break_ties((x_order[arcs.row], y_order[arcs.col], arcs.data), tight, a, b)

        u, v = copy.restore(tier.u[x_place], tier.v[y_place])
        source, target = Cloud(X[x_order], source.mass), Cloud(Y[y_order], target.mass)
        arcs = csr_array((flows, (x_place[rows], y_place[columns])), arcs.shape)
        tier = Tier(source, target, arcs, u[x_order], v[y_order], n_threads)
        cost, gap = tier.certify()
        if gap > GAP_TOLERANCE * cost:
            # Where points hardly move, the rounding of the potentials outweighs the cost. If each goes to its
            # nearest target, v = 0 proves that.
            nearest = replace(
                tier, u=np.full(len(X), 2 * paired_costs(X[rows], Y[columns]).max()), v=np.zeros(len(Y))
            )
            if (nearest_gap := nearest.certify()[1]) < gap:
                tier, gap = nearest, nearest_gap
        cost, gap = cost / float(a.sum()), gap / float(a.sum())
        if gap <= GAP_TOLERANCE * max(cost, tier.spacing()):
            coupling = SparseCoupling(rows, columns, flows / a.sum(), arcs.shape)
            return Plan(coupling, tier.u[x_place], tier.v[y_place], cost, gap)
    raise ValueError(
        f"The distances span too many orders of magnitude to prove a plan optimal: it costs {cost:.3g}, with "
        f"a duality gap of {gap:.3g}. Use solver='dense', or transport far-apart clusters one by one."
    )


def _solve_tiers(source: Cloud, target: Cloud, n_threads: int, verbose: bool) -> Tier:
    pairs = [(source, target)]
    while (largest := max(len(source), len(target))) > 1:
        # A much smaller cloud waits until the other has shrunk to its size.
        source, target = (cloud.coarsened() if 2 * len(cloud) > largest else cloud for cloud in pairs[-1])
        pairs.append((source, target))
    distance = paired_costs(source.points, target.points)
    tier = Tier(source, target, csr_array(source.mass[:, None]), distance, np.zeros(1), n_threads)
    total = sum(len(source) for source, _ in pairs[:-1])
    with ProgressBar(desc="Exact transport", total=total, unit="point", disable=not verbose) as bar:
        for depth in reversed(range(len(pairs) - 1)):
            tier = tier.refined(*pairs[depth])
            slack = COARSE_SLACK if depth else 0.0
            tier.solve(slack, bar.set_postfix_str)
            if tier.centre_potentials():
                tier.solve(slack, bar.set_postfix_str)
            bar.update(len(tier.source))
    return tier
