"""A transport problem, and the route to its solution: by sorting, multiscale, dense or entropic."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.robust import centre_of, without_outliers
from skmanifoldot._memory import check_memory, exceeds_memory
from skmanifoldot._typing import Floats
from skmanifoldot.transport._costs import CostMatrix, class_penalty, inner_products
from skmanifoldot.transport._entropic import Marginals, solve_entropic
from skmanifoldot.transport._exact.any_cost import UnprovenError, certify, solve_table
from skmanifoldot.transport._exact.multiscale import solve_multiscale
from skmanifoldot.transport._exact.overlay import are_mismatched, overlay
from skmanifoldot.transport._exact.sorting import solve_by_sorting
from skmanifoldot.transport._exact.tables import ALL, ComputedTable, StoredTable, Table
from skmanifoldot.transport._geodesic import geodesic_costs
from skmanifoldot.transport._ground_metric import GroundMetric
from skmanifoldot.transport._new_rows import EntropicMap, InterpolatedMap, Map
from skmanifoldot.transport._plan import Measure, Plan, SparseCoupling

# On a line, these are all the plain distance.
_LINE_METRICS = ("euclidean", "cityblock", "chebyshev", "minkowski", "geodesic")
# Entropic costs are kept, not recomputed on each sweep, up to this many pairs (130 MB) ...
_STORED_PAIRS = 2**24
# ... unless they are inner products of so few columns that computing is faster than reading.
_CHEAP_COLUMNS = 16
# Stored costs take 8 bytes. A class penalty may add one such table, and a round on reduced costs two.
_BYTES_PER_PAIR = 32
# From this many columns on, a tree of boxes prunes so little that the solver for any cost is faster.
_WIDE = 24
# In few columns, the dense solver is faster up to this many pairs times the number of columns squared.
_PAIRS_IN_FEW_COLUMNS = 100_000
# In many, it is faster up to this many pairs, and as many again for each `_COSTLY_COLUMNS` columns, since it
# computes each cost only once.
_PAIRS_IN_MANY_COLUMNS, _COSTLY_COLUMNS = 5_000_000, 40
# Any other cost is faster to store than to compute again up to this many pairs for each column.
_PAIRS_FOR_OTHER_COSTS = 2_000_000
# Keeps the dense solver's table of costs under 540 MB.
_MOST_DENSE_PAIRS = 2**26


def multiscale_wins(n: int, m: int, n_features: int, is_quadratic: bool = True) -> bool:
    """Tell whether it is better not to store the costs of `n` by `m` points."""
    if not is_quadratic:
        return n * m >= min(_PAIRS_FOR_OTHER_COSTS * n_features, _MOST_DENSE_PAIRS)
    few = _PAIRS_IN_FEW_COLUMNS * n_features**2
    many = _PAIRS_IN_MANY_COLUMNS * (1 + n_features / _COSTLY_COLUMNS)
    return n * m >= min(few, many, _MOST_DENSE_PAIRS)


@dataclass(frozen=True)
class Problem:
    """Two measures, the cost between them, and the estimator's parameters that shape the plan."""

    source: Measure
    target: Measure
    ground: GroundMetric
    solver: str
    reg: float
    reg_mass: float | None
    class_reg: float
    n_threads: int
    verbose: bool

    @cached_property
    def coordinates(self) -> tuple[Floats, Floats]:
        """The points of both measures in the chart of the metric."""
        return self.ground.chart(self.source.points), self.ground.chart(self.target.points)

    @cached_property
    def route(self) -> str:
        """The solver to use. A problem that none can hold is refused."""
        solver, reg = self.solver, self.reg
        n, m, n_columns = len(self.source), len(self.target), self.source.points.shape[1]
        size = f"{n:,} by {m:,} distinct points"
        if self.source.labels is not None:
            # Each thread's sum, and each step that makes the penalty, holds a table of classes by targets.
            table = 8 * m * (int(self.source.labels.max()) + 1)
            check_memory(64 * table, f"class_reg with these labels on {size}", "Use fewer classes.")
        # Paths in a graph and a caller's function are too slow to compute more than once.
        can_multiscale = not (reg or self.ground.metric == "geodesic" or callable(self.ground.metric))
        is_line = n_columns == 1 and self.ground.metric in _LINE_METRICS and self.ground.p >= 1
        can_sort = is_line and not self.class_reg and not reg
        if solver == "multiscale" and not (can_multiscale or can_sort):
            raise ValueError(
                "solver='multiscale' finds exact plans for a named metric other than 'geodesic': it needs "
                "reg=0, and takes no function as metric. Use solver='auto'."
            )
        if reg:
            if self.ground.metric == "geodesic":
                check_memory(8 * n * m, f"metric='geodesic' on {size}", "Fit on a subsample.")
            if solver == "dense":
                check_memory(8 * n * m, f"Storing the costs of {size}", "Use solver='auto', which does not.")
            return "entropic"
        if can_sort:
            return "sorting"
        if solver == "multiscale":
            return solver
        n_bytes, is_quadratic = _BYTES_PER_PAIR * n * m, self.ground.is_quadratic and not self.class_reg
        may_choose = solver == "auto" and can_multiscale
        if may_choose and (multiscale_wins(n, m, n_columns, is_quadratic) or exceeds_memory(n_bytes)):
            return "multiscale"
        if can_multiscale:
            remedy = "Use solver='multiscale', whose memory is linear."
        else:
            remedy = "Fit on a subsample: transform reaches the other rows."
        check_memory(n_bytes, f"The dense solver on {size}", remedy)
        return "dense"

    @cached_property
    def costs(self) -> CostMatrix:
        """The costs of all pairs, stored where that pays."""
        ground, (X, Y) = self.ground, self.coordinates
        if ground.metric == "geodesic":
            return geodesic_costs(X, Y, ground.p, self.n_threads).store(self.n_threads, self.verbose)
        is_bilinear = ground.is_quadratic and self.route == "entropic"
        costs = inner_products(X, Y) if is_bilinear else CostMatrix(ground.costs, X, Y)
        is_cheap = is_bilinear and X.shape[1] <= _CHEAP_COLUMNS
        is_worth_storing = self.route == "entropic" and not is_cheap and len(X) * len(Y) <= _STORED_PAIRS
        if not (is_worth_storing or "dense" in (self.solver, self.route)):
            return costs
        if ground.is_euclidean:
            # One matrix product, which has threads of its own.
            return replace(costs, stored=costs.between(costs.source, costs.target))
        return costs.store(self.n_threads, self.verbose)

    @cached_property
    def spread(self) -> float:
        """The unit of `reg`, `reg_mass` and `class_reg`.

        Far rows count in the plan but not in this unit, or one of them would blur the map of all the others.
        """
        costs = inner_products(*self.coordinates) if self.ground.is_quadratic else self.costs
        a, b = map(without_outliers, self.coordinates, (self.source.mass, self.target.mass))
        # Without any spread all plans cost the same, and any positive scale serves.
        return costs.spread(a, b) or costs.extent() or 1.0

    def solve(self) -> Plan:
        """Return the optimal plan."""
        a, b, (X, Y) = self.source.mass, self.target.mass, self.coordinates
        if self.route == "sorting":
            return solve_by_sorting(X[:, 0], a, Y[:, 0], b, self.ground.p)
        if self.route == "entropic":
            return self._entropic_plan()
        plan = self._exact_plan(None)
        if self.class_reg:
            arrivals = (self._classes().T @ plan.coupling.matrix()).toarray()
            plan = self._exact_plan(self.class_reg * self.spread * class_penalty(arrivals))
            rows, columns, flows, _ = plan.coupling
            plan = replace(plan, cost=float(flows @ self._table(self.costs).at(rows, columns)))
        return plan

    def _exact_plan(self, penalty: Floats | None) -> Plan:
        a, b, (X, Y) = self.source.mass, self.target.mass, self.coordinates
        if self.ground.is_quadratic and self.route == "multiscale" and penalty is None and X.shape[1] < _WIDE:
            if plan := solve_multiscale(X, a, Y, b, n_threads=self.n_threads, verbose=self.verbose):
                return plan
        elif self.ground.is_quadratic and are_mismatched(X, Y):
            copy = overlay(X, a, Y, b)
            copied = CostMatrix(self.ground.costs, copy.source, copy.target)
            guess = self._solve_table(copied, None if penalty is None else penalty / copy.unit)
            plan = certify(
                guess.coupling, copy.restore(guess.target_potential), self._table(self.costs, penalty)
            )
            if plan.is_proven:
                return plan
        return self._solve_table(self.costs, penalty)

    def _solve_table(self, costs: CostMatrix, penalty: Floats | None) -> Plan:
        a, b = self.source.mass, self.target.mass
        if self.route == "multiscale" and self.ground.uses_products(costs.source, costs.target):
            with suppress(UnprovenError):
                return solve_table(self._table(costs, penalty), a, b, self.verbose, n_rounds=1)
            # Further rounds work on the last digits of the costs, which must not vary from block to block.
            costs = replace(costs, between=partial(self.ground.costs, allow_products=False))
        return solve_table(self._table(costs, penalty), a, b, self.verbose)

    def _table(self, costs: CostMatrix, penalty: Floats | None = None) -> Table:
        """Return the costs for an exact solver, plus any penalty on the pairs of a class and a target."""
        table: Table
        if self.route == "dense":
            table = StoredTable(costs.plain(ALL) if costs.stored is None else costs.stored)
        else:
            table = ComputedTable.of(costs.between, costs.source, costs.target, self.n_threads)
        labels = self.source.labels
        if penalty is None or labels is None:
            return table
        return table.changed(lambda block, rows, columns: block + penalty[:, columns][labels[rows]])

    def _entropic_plan(self) -> Plan:
        costs, reg = self.costs, self.reg * self.spread
        marginals = Marginals(self.source.mass, self.target.mass, (self.reg_mass or np.inf) * self.spread)
        plan = solve_entropic(costs, marginals, reg, self.n_threads, self.verbose)
        if self.class_reg:
            penalty = class_penalty(plan.coupling.arrivals(self._classes(), self.n_threads))
            # The penalty has to outweigh both the cost and the entropy.
            penalty *= self.class_reg * (self.spread + reg)
            costs = replace(costs, penalty=penalty, labels=self.source.labels)
            plan = solve_entropic(costs, marginals, reg, self.n_threads, self.verbose)
        return plan

    def _classes(self) -> csr_array:
        """Return the matrix of source points by classes that marks each point's class."""
        n = len(self.source)
        return csr_array((np.ones(n), (np.arange(n), self.source.labels)))

    def maps(self, plan: Plan) -> tuple[Map, Map]:
        """Return the barycentric projections of a plan, from the source and back, for any rows."""
        source, target, ground, coupling = self.source, self.target, self.ground, plan.coupling
        if isinstance(coupling, SparseCoupling):
            return (
                InterpolatedMap(source, target, ground, coupling),
                InterpolatedMap(target, source, ground, coupling.transposed()),
            )
        if self.class_reg or ground.metric == "geodesic":
            # A new row has no label and no place in the graph, so it has no costs: it follows its neighbours.
            X, Y = source.points, target.points
            images = coupling.forward.collect(lambda weights: weights @ Y, Y.shape[1], self.n_threads)
            origins = (coupling.arrivals(X, self.n_threads) / coupling.arrived).T
            return (
                InterpolatedMap(source, target, ground, (images, coupling.sent)),
                InterpolatedMap(target, source, ground, (origins, coupling.arrived)),
            )
        x_centre, y_centre = (centre_of(Z) if ground.is_quadratic else np.zeros(1) for Z in self.coordinates)
        return (
            EntropicMap(coupling.without_table().forward, ground, x_centre, target.points),
            EntropicMap(coupling.backward, ground, y_centre, source.points),
        )
