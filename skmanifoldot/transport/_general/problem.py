"""A transport problem, and the route to its solution: by sorting, multiscale, dense or entropic."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.bulk import centre_of, without_wild_rows
from skmanifoldot._typing import Floats
from skmanifoldot.transport._general.classes import class_penalty
from skmanifoldot.transport._general.costs import CostMatrix, Distance, inner_products, squared_distances
from skmanifoldot.transport._general.dense import BYTES_PER_PAIR, solve_dense
from skmanifoldot.transport._general.entropic import Softmax, solve_entropic
from skmanifoldot.transport._general.geodesic import geodesic_costs
from skmanifoldot.transport._general.memory import check_memory, memory_limit
from skmanifoldot.transport._general.solution import (
    EntropicMap,
    Map,
    Solution,
    barycentric_map,
    interpolated_map,
)
from skmanifoldot.transport._general.sorting import solve_by_sorting
from skmanifoldot.transport._measure import Measure
from skmanifoldot.transport._multiscale.solve import multiscale_wins, solve_multiscale
from skmanifoldot.transport._plan import Plan

# On a line, these are all the plain distance.
_LINE_METRICS = ("euclidean", "cityblock", "chebyshev", "minkowski", "geodesic")
# Entropic costs are kept, not recomputed on each sweep, up to this many pairs (130 MB) ...
_STORED_PAIRS = 2**24
# ... unless they are inner products of so few columns that computing is faster than reading.
_CHEAP_COLUMNS = 16
# Neighbours that a new row is interpolated from. Fewer keep to one sheet of a folded manifold.
_NEIGHBOURS, _MANIFOLD_NEIGHBOURS = 24, 8


@dataclass(frozen=True)
class Problem:
    """Two measures, and the cost `metric ** p` between them."""

    source: Measure
    target: Measure
    metric: Any
    p: float
    class_reg: float
    n_threads: int
    verbose: bool

    @property
    def is_quadratic(self) -> bool:
        return (self.metric, self.p) in (("euclidean", 2), ("sqeuclidean", 1))

    @property
    def n_pairs(self) -> int:
        return len(self.source) * len(self.target)

    @property
    def n_neighbors(self) -> int:
        return _MANIFOLD_NEIGHBOURS if self.metric == "geodesic" else _NEIGHBOURS

    def choose_solver(self, solver: str, reg: float) -> str:
        """Return the route to take, or refuse a problem that no route can hold."""
        n, m, n_columns = len(self.source), len(self.target), self.source.points.shape[1]
        size = f"{n:,} by {m:,} distinct points"
        if self.source.labels is not None:
            # The threads' sums, and the steps that make the penalty, each hold one such table.
            table = 8 * m * (int(self.source.labels.max()) + 1)
            check_memory(64 * table, f"class_reg with these labels on {size}", "Use fewer classes.")
        if reg:
            if self.metric == "geodesic":
                check_memory(8 * n * m, f"metric='geodesic' on {size}", "Fit on a subsample.")
            if solver == "dense":
                check_memory(8 * n * m, f"Storing the costs of {size}", "Use solver='auto', which does not.")
            return "entropic"
        if n_columns == 1 and self.metric in _LINE_METRICS and self.p >= 1 and not self.class_reg:
            return "sorting"
        scales = self.is_quadratic and not self.class_reg
        if solver == "multiscale" and not scales:
            raise ValueError(
                "solver='multiscale' needs metric='euclidean', p=2 and class_reg=0. Use solver='auto'."
            )
        dense_loses = multiscale_wins(n, m, n_columns) or BYTES_PER_PAIR * n * m > memory_limit()
        if solver == "multiscale" or (solver == "auto" and scales and dense_loses):
            return "multiscale"
        if scales:
            remedy = "Use solver='multiscale', whose memory is linear."
        elif self.metric == "geodesic":
            remedy = "Fit on a subsample: transform reaches the other rows."
        else:
            remedy = "Use reg > 0, whose memory is linear, or fit on a subsample."
        check_memory(BYTES_PER_PAIR * n * m, f"The dense solver on {size}", remedy)
        return "dense"

    def solve_exactly(self, solver: str) -> Solution:
        """Return the optimal plan, and the maps through its barycentres."""
        source, target = self.source, self.target
        X, a, Y, b = source.points, source.mass, target.points, target.mass
        if solver == "sorting":
            plan = solve_by_sorting(X[:, 0], a, Y[:, 0], b, self.p)
        elif solver == "multiscale":
            plan = solve_multiscale(X, a, Y, b, n_threads=self.n_threads, verbose=self.verbose)
        else:
            plan = self._dense_plan()
        forward = barycentric_map(plan.coupling, source, Y, self.n_neighbors)
        backward = barycentric_map(plan.coupling.T.tocsr(), target, X, self.n_neighbors)
        proof = plan.source_potential, plan.target_potential, plan.cost, plan.duality_gap
        return Solution(source, target, forward, backward, plan.coupling, *proof, reg=0.0)

    def _dense_plan(self) -> Plan:
        source, target = self.source, self.target
        costs = squared_distances(source.points, target.points) if self.is_quadratic else self._costs()
        costs = costs.store(self.n_threads, self.verbose)
        plan = solve_dense(costs[:], source.mass, target.mass, self.verbose)
        if self.class_reg:
            arrivals = (self._classes().T @ plan.coupling).toarray()
            costs = self._penalised(costs, arrivals, self._spread(costs))
            plan = solve_dense(costs[:], source.mass, target.mass, self.verbose)
        return replace(
            plan,
            source_potential=plan.source_potential + costs.source_offset,
            target_potential=plan.target_potential + costs.target_offset,
            cost=float(plan.coupling.multiply(costs.stored).sum()) + costs.offset(source.mass, target.mass),
        )

    def solve_with_entropy(self, relative_reg: float, store_costs: bool) -> Solution:
        """Return the entropic plan, and its maps."""
        source, target, n_threads = self.source, self.target, self.n_threads
        a, b = source.mass, target.mass
        costs = inner_products(source.points, target.points) if self.is_quadratic else self._costs()
        is_cheap = self.is_quadratic and source.points.shape[1] <= _CHEAP_COLUMNS
        if store_costs or self.metric == "geodesic" or (self.n_pairs <= _STORED_PAIRS and not is_cheap):
            costs = costs.store(n_threads, self.verbose)
        spread = self._spread(costs)
        reg = relative_reg * spread
        plan = solve_entropic(costs, a, b, reg, n_threads, self.verbose)
        if self.class_reg:
            classes = csr_array(self._classes() * a[:, None])
            arrivals = plan.softmax.sweep(lambda rows, shares: classes[rows].T @ shares, n_threads)[0]
            # The penalty has both the cost and the blur to overcome.
            costs = self._penalised(costs, arrivals, spread + reg)
            plan = solve_entropic(costs, a, b, reg, n_threads, self.verbose)

        def moving_cost(rows: slice, shares: Floats) -> float:
            return a[rows] @ np.einsum("ij,ij->i", shares, costs.plain(rows))

        cost = float(plan.softmax.sweep(moving_cost, n_threads)[0]) + costs.offset(a, plan.arrived)
        u = plan.least - reg * plan.log_sums
        v = plan.softmax.potential + reg * (plan.softmax.logits - np.log(b))
        gap = abs(float((plan.arrived - b) @ v))
        # The fitted model keeps no table of all pairs.
        softmax = replace(plan.softmax, costs=replace(costs, stored=None))
        if self.class_reg or self.metric == "geodesic":
            maps = self._interpolated_maps(plan.softmax, plan.arrived)
        else:
            reverse = CostMatrix(costs.between, costs.target, costs.source)
            maps = self._entropic_maps(softmax, Softmax(reverse, reg, plan.least, np.log(a) - plan.log_sums))
        return Solution(
            source, target, *maps, softmax, u + costs.source_offset, v + costs.target_offset, cost, gap, reg
        )

    def _entropic_maps(self, forward: Softmax, backward: Softmax) -> tuple[Map, Map]:
        X, Y = self.source.points, self.target.points
        x_centre, y_centre = (centre_of(Z) if self.is_quadratic else np.zeros(1) for Z in (X, Y))
        return EntropicMap(forward, x_centre, Y), EntropicMap(backward, y_centre, X)

    def _interpolated_maps(self, softmax: Softmax, arrived: Floats) -> tuple[Map, Map]:
        """A new row has no label and no place in the graph, so it has no costs: it follows its neighbours."""
        X, a, Y = self.source.points, self.source.mass, self.target.points
        images = softmax.collect(lambda shares: shares @ Y, Y.shape[1], self.n_threads)
        moments = softmax.sweep(lambda rows, shares: shares.T @ (a[rows, None] * X[rows]), self.n_threads)[0]
        return (
            interpolated_map(self.source, images, a, self.n_neighbors),
            interpolated_map(self.target, moments / arrived[:, None], arrived, self.n_neighbors),
        )

    def _costs(self) -> CostMatrix:
        X, Y = self.source.points, self.target.points
        if self.metric == "geodesic":
            return geodesic_costs(X, Y, self.p, self.n_threads)
        return CostMatrix(Distance.of(self.metric, self.p, self.source, self.target), X, Y)

    def _spread(self, costs: CostMatrix) -> float:
        a, b = (without_wild_rows(side.points, side.mass) for side in (self.source, self.target))
        # Without any spread all plans cost the same, and any positive scale serves.
        return costs.spread(a, b) or costs.extent() or 1.0

    def _classes(self) -> csr_array:
        """Return the matrix of source points by classes that marks each point's class."""
        n = len(self.source)
        return csr_array((np.ones(n), (np.arange(n), self.source.labels)))

    def _penalised(self, costs: CostMatrix, arrivals: Floats, scale: float) -> CostMatrix:
        return replace(
            costs, penalty=self.class_reg * scale * class_penalty(arrivals), labels=self.source.labels
        )
