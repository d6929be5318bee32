"""Two network simplex solvers: POT's for small problems, and a warm-started one on a shortlist of arcs."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array

from skmanifoldot._compiled import compiled
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.basis import (
    GROUP,
    NODE,
    PROGRESS,
    STATE,
    Groups,
    Nodes,
    build_basis,
    descend,
    pivot,
    recompute_potentials,
)
from skmanifoldot.transport._exact.tour import RUN, STOP
from skmanifoldot.transport._plan import SparseCoupling

# A plan and its potentials, u and v.
Solution = tuple[SparseCoupling, Floats, Floats]

# Each pivot takes the best of a group of one source's arcs. A source with more arcs has several groups.
GROUP_SIZE = 32
# The length of a run of the Euler tour, and the spare runs that pivots may use up before the tour is cut
# afresh. Both are multiples of the square root of the tree's size, which balances the time that each takes.
RUN_LENGTH, SPARE_RUNS = 0.4, 30
# Lighter points are given this mass, so that their flows do not underflow.
LEAST_MASS = 1e-280
# POT is about as fast up to this many points a side, and needs no compilation.
POT_POINTS = 300
# Its flows are rounded in proportion to the total mass, so it gets no point that is lighter than this.
POT_LEAST_MASS = 1e-6
# Rounding leaves tiny flows. Under both this mass, and this fraction of either end, they are dropped.
ROUNDING_MASS, ROUNDING_FRACTION = 2.0**-50, 2.0**-30


def scaled_masses(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Rescale to a common total near 1. Equal weights become whole multiples of a power of two.

    Their flows then carry no rounding, and equal samples are matched exactly one to one.
    """
    a, b = a / a.max(), b / b.max()
    a_total, b_total = a.sum(), b.sum()
    scale = 2.0 ** -round(math.log2(a_total * b_total))
    return np.maximum(a * (b_total * scale), LEAST_MASS), np.maximum(b * (a_total * scale), LEAST_MASS)


def drop_tiny_flows(plan: SparseCoupling, a: Floats, b: Floats) -> SparseCoupling:
    """Drop the arcs whose flow is mere rounding. `a` and `b` are the `scaled_masses`."""
    rows, columns, flows, shape = plan
    kept = flows > np.minimum(ROUNDING_MASS, ROUNDING_FRACTION * np.minimum(a[rows], b[columns]))
    return SparseCoupling(rows[kept], columns[kept], flows[kept], shape)


def suits_pot(a: Floats, b: Floats) -> bool:
    """Tell whether to leave a problem between these `scaled_masses` to POT."""
    return max(len(a), len(b)) <= POT_POINTS and min(a.min(), b.min()) >= POT_LEAST_MASS


def pot_emd(costs: Floats | coo_array, a: Floats, b: Floats) -> tuple[Any, dict[str, Any]]:
    """Return POT's plan on all pairs, or on those of a sparse array, and its log."""
    import ot  # On first use, as it imports every array library that is installed.

    return ot.emd(a, b, costs, numItermax=10**9, log=True, center_dual=False, check_marginals=False)


def solve_with_pot(costs: Floats, a: Floats, b: Floats) -> Solution:
    """Return a plan and its potentials, which resolve the costs to about 1e-13 of the largest."""
    # POT's rounding is in proportion to the largest cost plus one. A power of two scales them exactly.
    unit = 2.0 ** math.frexp(costs.max())[1]
    flows, log = pot_emd(costs / unit, a, b)
    rows, columns = np.divmod((flows.ravel() != 0).nonzero()[0], len(b))
    plan = SparseCoupling(rows, columns, flows[rows, columns], flows.shape)
    return drop_tiny_flows(plan, a, b), *centred(log["u"] * unit, log["v"] * unit)


def centred(u: Floats, v: Floats) -> tuple[Floats, Floats]:
    """Shift `u` to a median of 0, so that most potentials keep their precision beside an outlier's."""
    shift = np.sort(u)[len(u) // 2]
    return u - shift, v + shift


class Simplex:
    """Improves a plan, which may have cycles, or its part in some ascending `rows`, and keeps its marginals.

    `moves` are the costs of the plan's arcs, `guess` has a potential for each such row, and the `shortlist`
    holds the costs of the arcs to try. Empty arcs from an earlier tree save a quarter of the pivots.
    """

    def __init__(
        self,
        plan: SparseCoupling,
        moves: Floats,
        guess: Floats,
        shortlist: csr_array,
        rows: Integers | None = None,
    ) -> None:
        self.shortlist, self.rows = shortlist, np.arange(len(guess)) if rows is None else rows
        # In the order of the arcs, which keeps the neighbours in the tree close in memory.
        self.columns = pd.unique(plan.columns[plan.flows > 0])
        n, size = len(self.rows), len(self.rows) + len(self.columns) + 1
        # Each column's node in the tree, or 0.
        self.nodes = np.zeros(plan.shape[1], np.uint32)
        self.nodes[self.columns] = np.arange(n, size - 1)
        run_length = 16 + int(RUN_LENGTH * math.sqrt(size))
        self.tree, self.tour = np.zeros(size, NODE), np.zeros(3 * size - 2, STOP)
        runs = np.zeros(3 * size // run_length + int(SPARE_RUNS * math.sqrt(size)), RUN)
        states = np.zeros(1, STATE)
        states["n_sources"], states["run_length"] = n, run_length
        self.basis = self.tree, self.tour, runs, np.empty((2, size + 1), np.uint32), states
        kept = np.flatnonzero(self.nodes[plan.columns])
        sources, targets = self.rows.searchsorted(plan.rows[kept]), self.nodes[plan.columns[kept]]
        ends, flows, moves = (
            np.column_stack([sources, targets]).astype(np.uint32),
            plan.flows[kept],
            moves[kept],
        )
        # Potentials are summed from the source that joins each component to the root, and a large one there
        # would cost digits. So the smallest come first, and sources with an empty arc last.
        anchor_keys = np.abs(guess)
        anchor_keys[sources[flows == 0]] = np.inf
        build_basis(self.tree, self.tour, ends.ravel(), flows, moves, np.argsort(anchor_keys), guess)
        recompute_potentials(self.basis)
        for arc in np.flatnonzero(flows):
            pivot(self.basis, *ends[arc], moves[arc], flows[arc])

    def optimise(self) -> bool:
        """Pivot until no arc of the shortlist lowers the cost, and tell whether any did."""
        listed = self.shortlist
        arcs = _grouped(listed.indptr, listed.indices, listed.data, self.rows, self.nodes)
        queue, progress = np.empty(len(arcs[0]) - 1, np.uint32), np.zeros(1, PROGRESS)
        last_recomputed = 0
        while not descend(self.basis, arcs, queue, progress):
            # Rounding that accumulates in the potentials could pass for a gain, and pivot forever.
            if progress["pivots"][0] > last_recomputed + len(self.tree):
                recompute_potentials(self.basis)
                last_recomputed = progress["pivots"][0]
        recompute_potentials(self.basis)
        return bool(progress["pivots"][0])

    def plan(self) -> SparseCoupling:
        """Return the plan as it stands, with the empty arcs of the tree."""
        nodes = np.flatnonzero(self.tree["parent"] < len(self.tree) - 1)
        parents = self.tree["parent"][nodes]
        sources, targets = np.minimum(nodes, parents), np.maximum(nodes, parents) - len(self.rows)
        flows = self.tree["flow"][nodes]
        return SparseCoupling(self.rows[sources], self.columns[targets], flows, self.shortlist.shape)

    def potentials(self) -> tuple[Floats, Floats]:
        """Return u for `rows` and v for `columns`."""
        values = self.tour["potential"][:-1:3]
        return values[: len(self.rows)].copy(), -values[len(self.rows) :]


@compiled()
def _grouped(starts: Indices, columns: Indices, listed_costs: Floats, rows: Integers, nodes: Nodes) -> Groups:
    """List the arcs from `rows` to the columns that have nodes, as `descend` takes them."""
    total = 0
    for row in rows:
        total += starts[row + 1] - starts[row]
    groups, first_group = np.empty(len(rows) + total // GROUP_SIZE + 1, GROUP), np.empty(len(rows), np.uint32)
    heads, costs = np.empty(total, np.uint32), np.empty(total)
    count = n_groups = 0
    for source, row in enumerate(rows):
        # Even a row without arcs has a group, as it may be queued.
        first_group[source], groups[n_groups].source, groups[n_groups].start = n_groups, source, count
        for arc in range(starts[row], starts[row + 1]):
            head = nodes[columns[arc]]
            if head:
                if count == groups[n_groups].start + GROUP_SIZE:
                    n_groups += 1
                    groups[n_groups].source, groups[n_groups].start = source, count
                heads[count], costs[count] = head, listed_costs[arc]
                count += 1
        n_groups += 1
    groups[n_groups].start = count
    return groups[: n_groups + 1], first_group, heads, costs
