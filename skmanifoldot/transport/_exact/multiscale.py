"""Exact transport under squared Euclidean cost in few columns, in about linear time.

It goes from coarse to fine as the solver for any cost does, but searches a tree of boxes in place of a table.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from skmanifoldot._geometry.partition import balanced_order
from skmanifoldot._parallel import thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._exact.any_cost import certify
from skmanifoldot.transport._exact.basis import TOLERANCE
from skmanifoldot.transport._exact.boxes import BoxedCosts, BoxTree, paired_costs
from skmanifoldot.transport._exact.overlay import Overlay, overlay
from skmanifoldot.transport._exact.shortlist import REPAIRS, improve, start_from_coarse
from skmanifoldot.transport._exact.simplex import Simplex, Solution, scaled_masses
from skmanifoldot.transport._exact.tables import BRANCHING
from skmanifoldot.transport._exact.ties import TIE, break_ties
from skmanifoldot.transport._plan import GAP_TOLERANCE, Plan, SparseCoupling

# The fraction of a coarse solve's rows that may still improve. With ten times as many, a million points can
# take twice as long.
COARSE_SLACK = 0.002
# Arcs that each point of either side lists at first. In the plane they serve all but a row in 250.
CANDIDATES_A_SIDE = 12
# Sources in the smallest and largest subdomains. Python's overhead dominates smaller ones; larger ones delay
# an interrupt.
SMALLEST_SUBDOMAIN, LARGEST_SUBDOMAIN = 512, 65536
# About the ratio of one sweep's subdomains to the last one's. Anything from 4 to 16 is about as fast.
GROWTH = 5
# Potentials up to this many times an arc's cost still resolve it to about 1e-10.
SAFE_POTENTIAL = 1e4
# Centring larger potentials must recover this fraction of the lost digits to be worth a second solve.
LEAST_SAVING = 0.25
# A row has more ties than this only between samples in orthogonal subspaces, where listing them is too slow.
MOST_TIES = 512


def solve_multiscale(
    X: Floats, a: Floats, Y: Floats, b: Floats, *, n_threads: int, verbose: bool = False
) -> Plan | None:
    """Return the optimal plan between positive masses that sum to 1, or None if rounding spoils its proof."""
    if len(X) < len(Y):
        # Subdomains are sets of rows, so the larger sample makes the better source.
        reverse = solve_multiscale(Y, b, X, a, n_threads=n_threads, verbose=verbose)
        return reverse and reverse.reversed()
    a, b = scaled_masses(a, b)
    for copy in (overlay(X, a, Y, b), Overlay(X, Y)):
        x_order, y_order = balanced_order(copy.source, BRANCHING), balanced_order(copy.target, BRANCHING)
        x_place, y_place = x_order.argsort(), y_order.argsort()
        costs = BoxedCosts(BoxTree(copy.source[x_order]), BoxTree(copy.target[y_order]), n_threads)
        arcs, u, v = _optimise(costs, a[x_order], b[y_order], 0.0, verbose)
        # Each target's potential absorbs the rounding of its own costs, as a source's may be far smaller.
        v -= TOLERANCE * np.abs(v)

        # Ties are broken in the caller's order, as that of the cells depends on rounding.
        rows, columns = _tight_pairs(costs, arcs, u, v)
        arcs = break_ties(arcs.renumbered(x_order, y_order), x_order[rows], y_order[columns], a, b)
        arcs = arcs._replace(flows=arcs.flows / a.sum())

        costs = BoxedCosts(BoxTree(X[x_order]), BoxTree(Y[y_order]), n_threads)
        v, in_cells = copy.restore(v[y_place])[y_order], arcs.renumbered(x_place, y_place)
        plan = certify(in_cells, v, costs)
        if not plan.is_proven:
            # Where points hardly move, the rounding of the potentials outweighs the cost. If each goes to its
            # nearest target, v = 0 proves that.
            plan = min(plan, certify(in_cells, np.zeros(len(Y)), costs), key=lambda plan: plan.duality_gap)
        # Where nearly all mass stays in place, the few moves set the scale.
        scale = min(_spacing(costs), costs.at(in_cells.rows, in_cells.columns).max())
        if plan.duality_gap <= GAP_TOLERANCE * max(plan.cost, scale):
            u, v = plan.source_potential[x_place], plan.target_potential[y_place]
            return Plan(arcs, u, v, plan.cost, plan.duality_gap)
    return None


def _optimise(
    costs: BoxedCosts, a: Floats, b: Floats, slack: float = COARSE_SLACK, verbose: bool = False
) -> Solution:
    """Do as `optimise`, in subdomains first, and once more if the potentials have lost digits."""

    def swept(plan: SparseCoupling, v: Floats) -> Simplex:
        shortlist, u = _shortlist(costs, plan, v)
        for labels in _partitions(costs.source.points):
            plan = _sweep(costs, plan, u, shortlist, labels, verbose)
        return Simplex(plan, costs.at(plan.rows, plan.columns), u, shortlist)

    solution = improve(swept(*start_from_coarse(costs, a, b, _optimise)), costs, a, b, slack, verbose)
    v = _centred_in_clusters(costs, *solution)
    return solution if v is None else improve(swept(solution[0], v), costs, a, b, slack, verbose)


def _shortlist(costs: BoxedCosts, plan: SparseCoupling, v: Floats) -> tuple[csr_array, Floats]:
    """Return the plan's arcs and the cheapest of each point, and the `u` that is feasible with `v`."""
    forward, u = costs.cheapest(np.zeros(plan.shape[0]), v, np.inf, CANDIDATES_A_SIDE, plan)
    backward, _ = costs.transposed().cheapest(v, u, np.inf, CANDIDATES_A_SIDE, plan.transposed())
    arcs = plan.matrix()
    arcs.data = costs.at(*arcs.tocoo().coords)
    return forward.maximum(arcs.maximum(backward.T)), u


def _partitions(points: Floats) -> Iterator[Integers]:
    """Label the rows by ever larger subdomains, cut along random axes so that their borders differ."""
    n, n_features = points.shape
    random = np.random.default_rng(0)
    most, fewest = math.ceil(n / SMALLEST_SUBDOMAIN), max(2, n / LARGEST_SUBDOMAIN)
    if most < 2 * fewest:
        return
    yield np.arange(n) // SMALLEST_SUBDOMAIN
    for count in np.geomspace(most, fewest, 1 + round(math.log(most / fewest, GROWTH)))[1:]:
        centres = points[::BRANCHING] @ np.linalg.qr(random.normal(size=(n_features, n_features))).Q
        size = math.ceil(len(centres) / 2 ** round(math.log2(count)))
        yield (balanced_order(centres, size).argsort() // size).repeat(BRANCHING)[:n]


def _sweep(
    costs: BoxedCosts, plan: SparseCoupling, u: Floats, shortlist: csr_array, labels: Integers, verbose: bool
) -> SparseCoupling:
    """Optimise each subdomain on its own, and update `u`. They share no row, so they run on threads."""

    def members(labels: Integers) -> list[Integers]:
        return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])

    def optimise(subdomain: tuple[Integers, Integers]) -> tuple[Integers, Integers, Floats]:
        rows, arcs = subdomain
        part = SparseCoupling(plan.rows[arcs], plan.columns[arcs], plan.flows[arcs], plan.shape)
        simplex = Simplex(part, costs.at(part.rows, part.columns), u[rows], shortlist, rows)
        simplex.optimise()
        step = simplex.potentials()[0] - u[rows]
        # Pivots shift these potentials as a whole. Less that shift, they agree better with the other rows'.
        u[rows] += step - np.sort(step)[len(step) // 2]
        return simplex.plan()[:3]

    subdomains = zip(members(labels), members(labels[plan.rows]), strict=True)
    parts = thread_map(optimise, subdomains, costs.n_threads, "Subdomains" if verbose else None)
    rows, columns, flows = map(np.concatenate, zip(*parts, strict=True))
    return SparseCoupling(rows, columns, flows, plan.shape)


def _centred_in_clusters(costs: BoxedCosts, plan: SparseCoupling, u: Floats, v: Floats) -> Floats | None:
    """Return `v` with `u` and `-v` centred in each cluster, if that saves digits.

    Between clusters that exchange no mass, the potentials have a free constant. It can be huge when it
    comes from a coarse cell that spanned both, or that held an outlier.
    """
    n, size, moves = len(u), len(u) + len(v), costs.at(plan.rows, plan.columns)
    safe = SAFE_POTENTIAL * np.maximum(moves, np.median(moves) or moves.mean() or 1.0)

    def lost_digits(u: Floats, v: Floats) -> float:
        return np.log10(np.maximum((np.abs(u)[plan.rows] + np.abs(v)[plan.columns]) / safe, 1)).sum()

    if not (lost := lost_digits(u, v)):
        return None
    near = _shortlist(costs, plan, v)[0].tocoo()
    short = near.data <= moves.max()
    graph = coo_array((np.ones(short.sum()), (near.row[short], n + near.col[short])), shape=(size, size))
    n_clusters, clusters = connected_components(graph, directed=False)
    gauge = np.asarray(ndimage.median(np.r_[u, -v], clusters, np.arange(n_clusters)))[clusters]
    u, v = u - gauge[:n], v + gauge[n:]
    return v if lost_digits(u, v) <= (1 - LEAST_SAVING) * lost else None


def _tight_pairs(costs: BoxedCosts, plan: SparseCoupling, u: Floats, v: Floats) -> tuple[Integers, Integers]:
    """Return the rows and columns of the pairs that an equally cheap plan may use."""
    X, tight = costs.source.points, plan.matrix()
    ceilings = u + TIE * max(np.median(costs.at(plan.rows, plan.columns)), _spacing(costs))
    origins, rows, k = plan.transposed().barycentres(X)[0], np.arange(len(X)), REPAIRS
    while len(rows) and k <= MOST_TIES and k * len(rows) <= MOST_TIES * (len(X) // 8 + MOST_TIES):
        found, _ = costs.target.cheapest(v, origins, X[rows], ceilings[rows], k, costs.n_threads)
        queries, places = (found >= 0).nonzero()
        tight += coo_array((np.ones(len(queries)), (rows[queries], found[queries, places])), plan.shape)
        rows, k = rows[found[:, -1] >= 0], 8 * k
    return tight.nonzero()


def _spacing(costs: BoxedCosts) -> float:
    """Return the cost between neighbouring sources: the scale where most points stay in place."""
    X, rows = costs.source.points, np.arange(len(costs.source.points))
    return float(np.median(paired_costs(X, X, rows, rows - 1)))
