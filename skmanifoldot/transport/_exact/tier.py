"""One tier of the multiscale solver: two clouds of cells, a plan between them, and its improvement."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.moments import centroids, squared_norms
from skmanifoldot._geometry.partition import balanced_order
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.basis import TOLERANCE
from skmanifoldot.transport._exact.pricing import BoxTree
from skmanifoldot.transport._exact.simplex import Arcs, Simplex, WarmStart, assemble
from skmanifoldot.transport._exact.ties import TIE

# Points to a cell. Two would double the work on coarse tiers; eight guides the next tier poorly.
BRANCHING = 4
# Candidate arcs for each point. In the plane they hold the optimal arcs of all but a row in 250.
# From four columns on, a cell says less about its points, and more arcs pay.
FEW_CANDIDATES, MANY_CANDIDATES = 12, 20
# Arcs of negative reduced cost that a point may add after each search of all pairs.
N_REPAIRS = 8
# Sources in the smallest and largest subdomains. Python's overhead dominates smaller ones; larger ones delay
# an interrupt.
SMALLEST_SUBDOMAIN, LARGEST_SUBDOMAIN = 512, 65536
# About the ratio of one sweep's subdomains to the last one's. Anything from 4 to 16 is about as fast.
GROWTH = 5
# Tasks in a sweep: enough to balance the threads' load, and few enough that their scratch space is
# negligible.
N_TASKS = 32
# A partition is at most a dozen splits deep, and has no use for more axes.
N_ROTATED_AXES = 12
# Potentials up to this many times an arc's cost still resolve it to about 1e-10.
SAFE_POTENTIAL = 1e4
# Centring larger potentials must recover this fraction of the lost digits to be worth a second solve.
LEAST_SAVING = 0.25
# A row has more ties than this only between samples in orthogonal subspaces, where listing them is too slow.
MOST_TIES = 512


@dataclass(frozen=True)
class Cloud:
    """Weighted points in the order of a balanced k-d tree, so that consecutive ones form a cell."""

    points: Floats
    mass: Floats

    def __len__(self) -> int:
        return len(self.mass)

    @cached_property
    def search(self) -> BoxTree:
        return BoxTree(self.points)

    def coarsened(self) -> "Cloud":
        """Merge each `BRANCHING` consecutive points into their centre of mass."""
        starts = np.arange(0, len(self), BRANCHING)
        return Cloud(centroids(self.points, self.mass, starts), np.add.reduceat(self.mass, starts))


def split_rows(plan: csr_array, mass: Floats) -> csr_array:
    """Share out each row of `plan` among the points of its cell, which have the given `mass`."""
    size = plan.nnz + len(mass)
    rows, columns, flows = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size)
    count = _share_out(plan.indptr, plan.indices, plan.data, mass, rows, columns, flows)
    return csr_array((flows[:count], (rows[:count], columns[:count])), shape=(len(mass), plan.shape[1]))


@compiled()
def _share_out(
    starts: Indices,
    heads: Indices,
    supply: Floats,
    mass: Floats,
    rows: Indices,
    columns: Indices,
    flows: Floats,
) -> int:
    """Apply the north-west corner rule within each cell, and return the number of arcs written.

    The heaviest point and the fullest arc come last and take up the rounding, so that a light point
    keeps its mass to full relative precision.
    """
    count = 0
    for cell in range(len(starts) - 1):
        first_arc, n_arcs = starts[cell], starts[cell + 1] - starts[cell]
        first_point = BRANCHING * cell
        n_points = min(BRANCHING, len(mass) - first_point)
        fullest = heaviest = 0
        for k in range(n_arcs):
            if supply[first_arc + k] >= supply[first_arc + fullest]:
                fullest = k
        for k in range(n_points):
            if mass[first_point + k] >= mass[first_point + heaviest]:
                heaviest = k
        arcs_left, points_left = n_arcs, n_points
        arc = point = 0
        offered = wanted = 0.0
        while arcs_left or points_left:
            if offered <= 0 and arcs_left:
                arcs_left -= 1
                arc = first_arc + (fullest + arcs_left) % n_arcs
                offered = supply[arc]
            if wanted <= 0 and points_left:
                points_left -= 1
                point = first_point + (heaviest + points_left) % n_points
                wanted = mass[point]
            flow = min(offered, wanted) if offered > 0 and wanted > 0 else max(offered, wanted)
            rows[count], columns[count], flows[count] = point, heads[arc], flow
            count += 1
            offered, wanted = offered - flow, wanted - flow
    return count


@dataclass
class Tier:
    """A feasible plan, and potentials that are only a guess until `solve` has made them feasible."""

    source: Cloud
    target: Cloud
    plan: csr_array
    u: Floats
    v: Floats
    n_threads: int

    def refined(self, source: Cloud, target: Cloud) -> "Tier":
        """Carry the plan and the potentials down to clouds that are the same or one step finer."""
        # Adding to u what is taken from v changes nothing, but small potentials keep more digits.
        gauge = (np.median(self.u) - np.median(self.v)) / 2
        coarse_u, coarse_v = self.u - gauge, self.v + gauge
        plan, u, v = self.plan, coarse_u, coarse_v
        images, origins = self._barycentres()
        # A point that is far from its cell's centre would get too high a potential from its cell alone,
        # and be a candidate for every row. So it is also made feasible with all cells of the other side.
        if target is not self.target:
            plan = split_rows(plan.T.tocsr(), target.mass).T.tocsr()
            v = _extend(coarse_v, self.target.points, origins, target.points)
            v = self.source.search.cheapest(coarse_u, images, target.points, v, 1, self.n_threads)[1]
        if source is not self.source:
            plan = split_rows(plan, source.mass)
            u = _extend(coarse_u, self.source.points, images, source.points)
            u = self.target.search.cheapest(coarse_v, origins, source.points, u, 1, self.n_threads)[1]
        return Tier(source, target, plan, u, v, self.n_threads)

    def solve(self, slack: float, report: Callable[[str], object]) -> None:
        """Optimise in subdomains, then as a whole, then with the arcs that a search finds missing.

        Stop when at most `slack` are missing for each source. Either way, `u` and `v` end up feasible.
        """
        X, Y = self.source.points, self.target.points
        candidates = self._candidates()
        start = WarmStart(X, Y, self.plan, self.u, np.full(len(X), -1))
        for subdomains in _partitions(X):
            report(f"{len(X):,} points in {len(subdomains)} subdomains")
            start = replace(start, plan=self._sweep(start, subdomains, candidates))
        report(f"{len(X):,} points as a whole")
        simplex = Simplex(start, np.arange(len(X)), np.zeros(len(Y), np.uint32))
        simplex.optimise(candidates)
        while True:
            self.plan = assemble(simplex.arcs(), self.source.mass, self.target.mass)
            self.u, v = simplex.potentials()
            # Each target's potential absorbs the rounding of its own costs, as a source's may be far smaller.
            self.v[simplex.columns] = v - TOLERANCE * np.abs(v)
            missing, feasible = self._search(N_REPAIRS, improving=True)
            report(f"{len(X):,} points, {missing.nnz:,} arcs missing")
            # Arcs that the simplex turns down looked better only through rounding.
            if missing.nnz <= slack * len(X) or not simplex.optimise(candidates := candidates + missing):
                self.u = feasible
                return

    def centre_potentials(self) -> bool:
        """Centre `u` and `-v` in each cluster, if that saves digits. Tell whether to solve again.

        Between clusters that exchange no mass, the potentials have a free constant. It can be huge when it
        comes from a coarse cell that spanned both, or that held an outlier.
        """
        n, size, arcs = len(self.source), len(self.source) + len(self.target), self.plan.tocoo()
        costs = self._arc_costs(arcs)
        safe = SAFE_POTENTIAL * np.maximum(costs, np.median(costs) or costs.mean() or 1.0)

        def lost_digits(u: Floats, v: Floats) -> float:
            return np.log10(np.maximum((np.abs(u)[arcs.row] + np.abs(v)[arcs.col]) / safe, 1)).sum()

        if not (lost := lost_digits(self.u, self.v)):
            return False
        near = self._candidates().tocoo()
        short = self._arc_costs(near) <= costs.max()
        graph = coo_array((near.data[short], (near.row[short], n + near.col[short])), shape=(size, size))
        n_clusters, clusters = connected_components(graph, directed=False)
        gauge = np.asarray(ndimage.median(np.r_[self.u, -self.v], clusters, np.arange(n_clusters)))[clusters]
        u, v = self.u - gauge[:n], self.v + gauge[n:]
        if lost_digits(u, v) > (1 - LEAST_SAVING) * lost:
            return False
        self.u, self.v = u, v
        return True

    def certify(self) -> tuple[float, float]:
        """Lower `u` until it is feasible with `v` on every pair. Return the cost and the duality gap."""
        arcs, X, (images, origins) = self.plan.tocoo(), self.source.points, self._barycentres()
        ceilings = _ceilings(self.u, X, images)
        self.u = self.target.search.cheapest(self.v, origins, X, ceilings, 1, self.n_threads)[1]
        costs = self._arc_costs(arcs)
        slack = np.abs(costs - (self.u[arcs.row] + self.v[arcs.col]))
        return float(arcs.data @ costs), float(arcs.data @ slack)

    def spacing(self) -> float:
        """Return the cost between neighbouring sources: the scale where most points stay in place."""
        X = self.source.points
        return float(np.median(paired_costs(X, np.roll(X, 1, axis=0))))

    def tight_pairs(self) -> csr_array:
        """Mark the pairs that an equally cheap plan may use, for a tier that is solved."""
        X, costs = self.source.points, self._arc_costs(self.plan.tocoo())
        ceilings = self.u + TIE * max(np.median(costs), self.spacing())
        origins, tight = self._barycentres()[1], self.plan.astype(bool)
        rows, k = np.arange(len(X)), N_REPAIRS
        while len(rows) and k <= MOST_TIES and k * len(rows) <= MOST_TIES * (len(X) // 8 + MOST_TIES):
            found, _ = self.target.search.cheapest(
                self.v, origins, X[rows], ceilings[rows], k, self.n_threads
            )
            counts = np.zeros(len(X) + 1, np.int32)
            counts[rows + 1] = np.diff(found.indptr)
            tight += csr_array((found.data, found.indices, counts.cumsum(dtype=np.int32)), shape=tight.shape)
            rows, k = rows[counts[rows + 1] == k], 8 * k
        return tight

    def _candidates(self) -> csr_array:
        k = FEW_CANDIDATES if self.source.points.shape[1] < 4 else MANY_CANDIDATES
        return self.plan.astype(bool) + self._search(k, improving=False)[0]

    def _search(self, k: int, improving: bool) -> tuple[csr_array, Floats]:
        """Mark each point's `k` arcs of least reduced cost, and return a `u` that is feasible with `v`."""
        X, Y = self.source.points, self.target.points
        images, origins = self._barycentres()
        ceilings = _ceilings(self.u, X, images) if improving else np.full(len(X), np.inf)
        arcs, feasible = self.target.search.cheapest(self.v, origins, X, ceilings, k, self.n_threads)
        # If no row reached the limit of `k`, every improving arc is found, and the columns need no search.
        if not improving or np.diff(arcs.indptr).max() == k:
            ceilings = _ceilings(self.v, Y, origins) if improving else np.full(len(Y), np.inf)
            arcs += self.source.search.cheapest(self.u, images, Y, ceilings, k, self.n_threads)[0].T
        return arcs, feasible

    def _sweep(self, start: WarmStart, subdomains: list[Integers], candidates: csr_array) -> csr_array:
        """Optimise each set of rows on its own. The sets are disjoint, so they can run on threads."""

        def improve(task: slice) -> list[Arcs]:
            number, results = np.zeros(len(self.target), np.uint32), []
            for rows in subdomains[task]:
                simplex = Simplex(start, rows, number)
                simplex.optimise(candidates)
                simplex.write_back()
                results.append(simplex.arcs())
            return results

        tasks = blocks(len(subdomains), 1 + len(subdomains) // N_TASKS)
        results = [arcs for task in thread_map(improve, tasks, self.n_threads) for arcs in task]
        rows, columns, flows = map(np.concatenate, zip(*results, strict=True))
        return assemble((rows, columns, flows), self.source.mass, self.target.mass)

    def _arc_costs(self, arcs: coo_array) -> Floats:
        return paired_costs(self.source.points[arcs.row], self.target.points[arcs.col])

    def _barycentres(self) -> tuple[Floats, Floats]:
        """Return where each source's mass goes on average, and where each target's comes from."""
        images = self.plan @ self.target.points / self.source.mass[:, None]
        return images, self.plan.T @ self.source.points / self.target.mass[:, None]


def paired_costs(X: Floats, Y: Floats) -> Floats:
    """Return the squared distance between each row of `X` and the same row of `Y`."""
    return squared_norms(X - Y)


def _extend(potential: Floats, centres: Floats, partners: Floats, points: Floats) -> Floats:
    """Give each point the potential that makes its arc to its cell's partner tight."""
    cells = np.arange(len(points)) // BRANCHING
    at_partners = potential - paired_costs(centres, partners)
    return at_partners[cells] + paired_costs(points, partners[cells])


def _ceilings(potential: Floats, points: Floats, partners: Floats) -> Floats:
    """Lower potentials just past the simplex's tolerance, so that a search skips ties."""
    return potential - 4 * TOLERANCE * (np.abs(potential) + paired_costs(points, partners))


def _partitions(points: Floats) -> Iterator[list[Integers]]:
    """Cut the rows into ever larger subdomains, along random axes so that their borders differ."""
    n, n_features = points.shape
    random = np.random.default_rng(0)
    most, fewest = math.ceil(n / SMALLEST_SUBDOMAIN), max(2, n / LARGEST_SUBDOMAIN)
    if most < 2 * fewest:
        return
    yield [np.arange(block.start, block.stop) for block in blocks(n, SMALLEST_SUBDOMAIN)]
    for count in np.geomspace(most, fewest, 1 + round(math.log(most / fewest, GROWTH)))[1:]:
        axes = np.linalg.qr(random.normal(size=(n_features, min(n_features, N_ROTATED_AXES))))[0]
        centres = points[::BRANCHING] @ axes
        size = math.ceil(len(centres) / 2 ** round(math.log2(count)))
        order = (BRANCHING * balanced_order(centres, size)[:, None] + np.arange(BRANCHING)).ravel()
        cells = (order[block] for block in blocks(len(order), BRANCHING * size))
        yield [np.sort(rows[rows < n]) for rows in cells]
