"""One level of the multiscale solver: a plan between two clouds, and the steps that improve it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._hierarchy import BRANCHING, Cloud, balanced_order, split_rows
from skmanifoldot.transport._pricing import BoxTree
from skmanifoldot.transport._simplex import TOLERANCE, Arcs, Simplex

# Candidate arcs for each point. In the plane they hold the optimal arcs of all but a row in 300.
N_CANDIDATES = 16
# Arcs that a point may add when a proof fails.
N_REPAIRS = 4
# Sources in the subdomains of each sweep. The first fit the fastest cache; the last take about a second.
SUBDOMAIN_SIZES = (256, 1024, 4096, 16384, 65536)
# A sweep with fewer subdomains saves less than it costs.
FEWEST_SUBDOMAINS = 4
# Rounding leaves crumbs of flow. Under both this mass, and this share of either end, they are dropped.
CRUMB_MASS, CRUMB_SHARE = 2.0**-50, 2.0**-30


@dataclass
class Level:
    """A feasible plan, and potentials that are a guess until `prove` has run."""

    source: Cloud
    target: Cloud
    plan: csr_array
    u: Floats
    v: Floats
    n_threads: int

    def refined(self, source: Cloud, target: Cloud) -> "Level":
        """Carry the plan and the potentials down to clouds that are the same or one step finer."""
        plan, u, v = self.plan, self.u, self.v
        if target is not self.target:
            plan = split_rows(plan.T.tocsr(), target.mass).T.tocsr()
            v = _extend(v, self.target.points, self._origins(), target.points)
        if source is not self.source:
            plan = split_rows(plan, source.mass)
            u = _extend(u, self.source.points, self._images(), source.points)
        return Level(source, target, plan, u, v, self.n_threads)

    def solve(self, prove: bool) -> None:
        """Optimise in subdomains, then as a whole, then with the arcs that a proof finds missing."""
        X, Y = self.source.points, self.target.points
        sources, targets = BoxTree(X, self.n_threads), BoxTree(Y, self.n_threads)
        candidates = targets.cheapest(self.v, self._origins(), X, N_CANDIDATES)[0]
        candidates += sources.cheapest(self.u, self._images(), Y, N_CANDIDATES)[0].T
        for subdomains in _partitions(X):
            self._sweep(subdomains, candidates)
        simplex = Simplex(X, Y, self.plan, self.u, np.arange(len(X)), np.zeros(len(Y), np.uint32))
        simplex.optimise(candidates)
        while True:
            self.plan = self._assemble(simplex.arcs())
            self.u, self.v[simplex.columns] = simplex.potentials()
            if not prove:
                return
            origins, images = self._origins(), self._images()
            missing, proven = targets.cheapest(self.v, origins, X, N_REPAIRS, _ceilings(self.u, X, images))
            if missing.nnz:
                candidates += missing
                if np.diff(missing.indptr).max() == N_REPAIRS:
                    candidates += sources.cheapest(
                        self.u, images, Y, N_REPAIRS, _ceilings(self.v, Y, origins)
                    )[0].T
            if not (missing.nnz and simplex.optimise(candidates)):
                self.u = proven
                return

    def _sweep(self, subdomains: list[Integers], candidates: csr_array) -> None:
        """Optimise each set of rows on its own. They share no row, so threads cannot disagree."""
        X, Y, u = self.source.points, self.target.points, self.u

        def improve(task: slice) -> list[Arcs]:
            number, results = np.zeros(len(Y), np.uint32), []
            for rows in subdomains[task]:
                simplex = Simplex(X, Y, self.plan, u, rows, number)
                simplex.optimise(candidates)
                simplex.release()
                results.append(simplex.arcs())
                # Pivots drive potentials one way, to the edge of what is feasible. Half a step, less
                # the drift, agrees better with the neighbouring subdomains.
                step = simplex.potentials()[0] - u[rows]
                u[rows] += (step - np.partition(step, len(step) // 2)[len(step) // 2]) / 2
            return results

        tasks = blocks(len(subdomains), 1 + len(subdomains) // 32)
        results = [arcs for task in thread_map(improve, tasks, self.n_threads) for arcs in task]
        rows, columns, flows = map(np.concatenate, zip(*results, strict=True))
        self.plan = self._assemble((rows, columns, flows))

    def _assemble(self, arcs: Arcs) -> csr_array:
        rows, columns, flows = arcs
        lighter = np.minimum(self.source.mass[rows], self.target.mass[columns])
        keep = flows > np.minimum(CRUMB_MASS, CRUMB_SHARE * lighter)
        ends = rows[keep].astype(np.int32), columns[keep].astype(np.int32)
        return csr_array((flows[keep], ends), shape=self.plan.shape)

    def _images(self) -> Floats:
        return self.plan @ self.target.points / self.source.mass[:, None]

    def _origins(self) -> Floats:
        return self.plan.T @ self.source.points / self.target.mass[:, None]


def squared_distances(X: Floats, Y: Floats) -> Floats:
    """Return the squared distance between each row of `X` and the same row of `Y`."""
    offsets = X - Y
    return np.einsum("ij,ij->i", offsets, offsets)


def _extend(potential: Floats, centres: Floats, partners: Floats, points: Floats) -> Floats:
    """Give each point the potential at which it would trade with its cell's partner."""
    cells = np.arange(len(points)) // BRANCHING
    return (potential - squared_distances(centres, partners))[cells] + squared_distances(
        points, partners[cells]
    )


def _ceilings(potential: Floats, points: Floats, partners: Floats) -> Floats:
    """Lower potentials just past the simplex's tolerance, so that a search skips ties."""
    return potential - 4 * TOLERANCE * (np.abs(potential) + squared_distances(points, partners))


def _partitions(points: Floats) -> Iterator[list[Integers]]:
    """Cut the rows into ever larger subdomains, along turned axes so that seams never coincide."""
    n, n_features = points.shape
    random = np.random.default_rng(0)
    for sweep, size in enumerate(SUBDOMAIN_SIZES):
        if size * FEWEST_SUBDOMAINS > n:
            return
        order = np.arange(n)
        if sweep:
            axes = np.linalg.qr(random.normal(size=(n_features, min(n_features, 16))))[0]
            cells = balanced_order(points[::BRANCHING] @ axes, size // BRANCHING)
            order = (BRANCHING * cells[:, None] + np.arange(BRANCHING)).ravel()
            order = order[order < n]
        yield [np.sort(order[block]) for block in blocks(n, size)]
