"""A warm-started network simplex on a list of candidate arcs, for all of a plan's rows or for some."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._compiled import compiled
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.basis import (
    GROUP,
    NODE,
    PROGRESS,
    STATE,
    Nodes,
    build_basis,
    descend,
    pivot,
    recompute_potentials,
)
from skmanifoldot.transport._exact.tour import RUN, STOP, Records

Arcs = tuple[Integers, Integers, Floats]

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
_UNLISTED = np.empty(0)


def scaled_masses(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Rescale to a common total near 1. Equal weights become whole multiples of a power of two.

    Their flows then carry no rounding, and equal samples are matched exactly one to one.
    """
    a, b = a / a.max(), b / b.max()
    a_total, b_total = a.sum(), b.sum()
    scale = 2.0 ** -round(math.log2(a_total * b_total))
    return np.maximum(a * (b_total * scale), LEAST_MASS), np.maximum(b * (a_total * scale), LEAST_MASS)


def drop_tiny_flows(arcs: Arcs, a: Floats, b: Floats) -> Arcs:
    """Drop the arcs whose flow is mere rounding. `a` and `b` are the `scaled_masses`."""
    rows, columns, flows = arcs
    kept = flows > np.minimum(ROUNDING_MASS, ROUNDING_FRACTION * np.minimum(a[rows], b[columns]))
    return rows[kept], columns[kept], flows[kept]


def assemble(arcs: Arcs, a: Floats, b: Floats) -> csr_array:
    """Return the plan as a sparse array, without its tiny flows."""
    rows, columns, flows = drop_tiny_flows(arcs, a, b)
    return csr_array((flows, (rows.astype(np.int32), columns.astype(np.int32))), (len(a), len(b)))


def suits_pot(a: Floats, b: Floats) -> bool:
    """Tell whether to leave a problem between these `scaled_masses` to POT."""
    return max(len(a), len(b)) <= POT_POINTS and min(a.min(), b.min()) >= POT_LEAST_MASS


def solve_with_pot(costs: Floats, a: Floats, b: Floats) -> tuple[Arcs, Floats, Floats]:
    """Return a plan and its potentials, which resolve the costs to about 1e-13 of the largest."""
    import ot  # On first use, as it imports every array library that is installed.

    # POT's rounding is in proportion to the largest cost plus one. A power of two scales them exactly.
    unit = 2.0 ** math.frexp(costs.max())[1]
    plan, dual = ot.emd(
        a, b, costs / unit, numItermax=10**9, log=True, center_dual=False, check_marginals=False
    )
    rows, columns = np.divmod((plan.ravel() != 0).nonzero()[0], len(b))
    return (rows, columns, plan[rows, columns]), *centred(dual["u"] * unit, dual["v"] * unit)


def centred(u: Floats, v: Floats) -> tuple[Floats, Floats]:
    """Shift `u` to a median of 0, so that most potentials keep their precision beside an outlier's."""
    shift = np.sort(u)[len(u) // 2]
    return u - shift, v + shift


class Rows(NamedTuple):
    """The arrays of a `csr_array`, without its checks, which take longer than a small solve."""

    indptr: Indices
    indices: Indices
    data: Floats = np.empty(0)

    @classmethod
    def of(cls, arcs: Arcs, n_rows: int) -> "Rows":
        """Sort arcs by row, and then by column."""
        rows, columns, flows = arcs
        order = np.lexsort((columns, rows))
        starts = np.searchsorted(rows[order], np.arange(n_rows + 1))
        return cls(starts.astype(np.int32), columns[order].astype(np.int32), flows[order])

    @classmethod
    def marking(cls, found: Indices) -> "Rows":
        """Compress a table that lists some columns for each row, padded with -1."""
        kept = (found.ravel() >= 0).nonzero()[0]
        starts = kept.searchsorted(np.arange(0, found.size + 1, found.shape[1]))
        return cls(starts.astype(np.int32), found.ravel()[kept])


@dataclass(frozen=True)
class WarmStart:
    """A feasible plan from `X` to `Y`, which may have cycles, and what is known of its rows.

    The cost is the squared distance, unless the costs of the arcs are listed. Then no points are needed.
    """

    X: Floats
    Y: Floats
    plan: csr_array | Rows
    # Potentials, which need not be feasible.
    u: Floats
    # Each row's parent column in the last tree, if the arc between them had no flow; otherwise -1.
    empty_arc_heads: Integers
    costs: Floats = field(default_factory=lambda: _UNLISTED)


class Simplex:
    """Improves the given `rows` of a plan, and keeps the total that they send to each column.

    `number` is scratch space of one zero for each column, which `write_back` leaves clean.
    """

    def __init__(self, start: WarmStart, rows: Integers, number: Nodes) -> None:
        self.start, self.rows, self.number = start, rows, number
        plan = start.plan.indptr, start.plan.indices, start.plan.data, start.costs
        ends, flows, costs, self.columns = _gather(
            start.X, start.Y, *plan, start.empty_arc_heads, rows, number
        )
        size = len(rows) + len(self.columns) + 1
        run_length = 16 + int(RUN_LENGTH * math.sqrt(size))
        self.tree, self.tour = np.zeros(size, NODE), np.zeros(3 * size - 2, STOP)
        runs = np.zeros(3 * size // run_length + int(SPARE_RUNS * math.sqrt(size)), RUN)
        self.states = np.zeros(1, STATE)
        self.states["n_sources"], self.states["run_length"] = len(rows), run_length
        self.basis = self.tree, self.tour, runs, np.empty((2, size + 1), np.uint32), self.states
        # Potentials are summed from the source that joins each component to the root, and a large one there
        # would cost digits. So the smallest come first, and sources with an empty arc last.
        guess = start.u[rows]
        anchor_keys = np.abs(guess)
        anchor_keys[ends[::2][flows == 0]] = np.inf
        build_basis(self.tree, self.tour, ends, flows, costs, np.argsort(anchor_keys), guess)
        recompute_potentials(*self.basis)
        for arc in np.flatnonzero(flows):
            pivot(*self.basis, ends[2 * arc], ends[2 * arc + 1], costs[arc], flows[arc])

    def optimise(self, candidates: csr_array | Rows, costs: Floats = _UNLISTED) -> bool:
        """Pivot until no candidate arc lowers the cost, and tell whether any did."""
        arcs = _restrict(
            self.start.X, self.start.Y, candidates.indptr, candidates.indices, costs, self.rows, self.number
        )
        queue, progress = np.empty(len(arcs[0]) - 1, np.uint32), np.zeros(1, PROGRESS)
        last_recomputed = 0
        while not descend(*self.basis, *arcs, queue, progress):
            # Rounding that accumulates in the potentials could pass for a gain, and pivot forever.
            if progress["pivots"][0] > last_recomputed + len(self.tree):
                recompute_potentials(*self.basis)
                last_recomputed = progress["pivots"][0]
        recompute_potentials(*self.basis)
        return bool(progress["pivots"][0])

    def potentials(self) -> tuple[Floats, Floats]:
        """Return u for `rows` and v for `columns`."""
        values = self.tour["potential"][:-1:3]
        return values[: len(self.rows)].copy(), -values[len(self.rows) :]

    def arcs(self) -> Arcs:
        """Return the row, column and flow of each arc in use."""
        nodes = np.flatnonzero(self.tree["flow"])
        parents = self.tree["parent"][nodes]
        sources, targets = np.minimum(nodes, parents), np.maximum(nodes, parents) - len(self.rows)
        return self.rows[sources], self.columns[targets], self.tree["flow"][nodes]

    def write_back(self) -> None:
        """Update the warm start's potentials and empty arcs, for these rows alone."""
        step = self.potentials()[0] - self.start.u[self.rows]
        # Pivots shift these potentials as a whole. Less that shift, they agree better with the other rows'.
        self.start.u[self.rows] += step - np.partition(step, len(step) // 2)[len(step) // 2]
        sources = self.tree[: len(self.rows)]
        parents = np.append(self.columns, -1)[sources["parent"] - len(self.rows)]
        self.start.empty_arc_heads[self.rows] = np.where(sources["flow"] == 0, parents, -1)
        self.number[self.columns] = 0


@compiled(fastmath={"reassoc"})
def _cost(X: Floats, Y: Floats, row: int, column: int | np.intp) -> float:
    cost = 0.0
    for axis in range(X.shape[1]):
        offset = X[row, axis] - Y[column, axis]
        cost += offset * offset
    return cost


@compiled()
def _gather(
    X: Floats,
    Y: Floats,
    starts: Indices,
    indices: Indices,
    data: Floats,
    listed: Floats,
    empty_arc_heads: Integers,
    rows: Integers,
    number: Nodes,
) -> tuple[Nodes, Floats, Floats, Integers]:
    """Number the columns that `rows` send to. Return the arcs' ends, flows and costs, and those columns."""
    total = len(rows)
    for row in rows:
        total += starts[row + 1] - starts[row]
    ends, columns = np.empty(2 * total, np.uint32), np.empty(total, np.intp)
    flows, costs = np.empty(total), np.empty(total)
    count = n_columns = 0
    for source, row in enumerate(rows):
        for arc in range(starts[row], starts[row + 1]):
            column = np.intp(indices[arc])
            if not number[column]:
                number[column], columns[n_columns] = len(rows) + n_columns, column
                n_columns += 1
            ends[2 * count], ends[2 * count + 1] = source, number[column]
            flows[count], costs[count] = data[arc], listed[arc] if len(listed) else _cost(X, Y, row, column)
            count += 1
    for source, row in enumerate(rows):
        if empty_arc_heads[row] >= 0 and number[empty_arc_heads[row]]:
            ends[2 * count], ends[2 * count + 1] = source, number[empty_arc_heads[row]]
            flows[count], costs[count] = 0.0, _cost(X, Y, row, empty_arc_heads[row])
            count += 1
    return ends[: 2 * count], flows[:count], costs[:count], columns[:n_columns]


@compiled()
def _restrict(
    X: Floats, Y: Floats, starts: Indices, indices: Indices, listed: Floats, rows: Integers, number: Nodes
) -> tuple[Records, Nodes, Nodes, Floats]:
    """List the arcs from `rows` to numbered columns, as `descend` takes them."""
    total = 0
    for row in rows:
        total += starts[row + 1] - starts[row]
    groups, first_group = np.empty(len(rows) + total // GROUP_SIZE + 1, GROUP), np.empty(len(rows), np.uint32)
    heads, costs = np.empty(total, np.uint32), np.empty(total)
    count = n_groups = 0
    for source, row in enumerate(rows):
        first_group[source], room = n_groups, 0
        for arc in range(starts[row], starts[row + 1]):
            column = np.intp(indices[arc])
            if number[column]:
                if room == 0:
                    groups[n_groups].source, groups[n_groups].start = source, count
                    n_groups, room = n_groups + 1, GROUP_SIZE
                heads[count] = number[column]
                costs[count] = listed[arc] if len(listed) else _cost(X, Y, row, column)
                count, room = count + 1, room - 1
    groups[n_groups].start = count
    return groups[: n_groups + 1], first_group, heads, costs
