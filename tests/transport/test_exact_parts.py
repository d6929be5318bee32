"""The multiscale solver's cells, search and simplex, each against plain NumPy or POT."""

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array, csr_array
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.partition import balanced_order
from skmanifoldot.transport._exact.boxes import BoxedCosts, BoxTree
from skmanifoldot.transport._exact.shortlist import _greedy_plan, split_rows
from skmanifoldot.transport._exact.simplex import Simplex
from skmanifoldot.transport._exact.tables import BRANCHING, listing
from skmanifoldot.transport._plan import SparseCoupling


def test_splitting_rows_keeps_every_mass_however_light():
    random = np.random.default_rng(0)
    fine, mass = BoxTree(random.random((101, 2))), 10 ** random.uniform(-30, 0, 101)
    coarse, cell_mass = (
        BoxedCosts(fine, fine, 1).coarsened(mass).source,
        np.bincount(np.arange(101) // BRANCHING, mass),
    )
    plan = cell_mass[:, None] * random.dirichlet(np.ones(5), len(cell_mass))
    split = split_rows(SparseCoupling.of(coo_array(plan)), mass).matrix().toarray()
    assert_allclose(split.sum(axis=1), mass, rtol=1e-12)
    assert_allclose(np.add.reduceat(split, np.arange(0, 101, BRANCHING)), plan, rtol=1e-12)
    assert_allclose(cell_mass @ coarse.points, mass @ fine.points)


def test_a_greedy_plan_keeps_every_mass_however_light_and_short_the_lists():
    random = np.random.default_rng(0)
    a, b = (mass / mass.sum() for mass in np.split(10 ** random.uniform(-30, 0, 170), [100]))
    listed = listing(random.integers(-1, 70, (100, 3), dtype=np.int32), random.random((100, 3)), 70)
    rows, columns, flows = _greedy_plan(listed.indptr, listed.indices, listed.data, random.random(70), a, b)
    assert_allclose(np.r_[np.bincount(rows, flows), np.bincount(columns, flows)], np.r_[a, b], rtol=1e-12)


@pytest.mark.parametrize("n_features", [1, 2, 9])
@pytest.mark.parametrize("wrong_partners", [False, True])
def test_the_search_finds_the_least_values_whatever_the_partners(n_features, wrong_partners):
    random = np.random.default_rng(1)
    points, queries = random.normal(size=(2, 700, n_features))
    points = points[balanced_order(points, BRANCHING)]
    potential = 0.5 * (points**2).sum(axis=1) + 0.01 * random.random(700)
    partners = random.normal(size=points.shape) if wrong_partners else points / 2
    values = cdist(queries, points, "sqeuclidean") - potential
    ranks = values.argsort(axis=1).argsort(axis=1)

    def search(ceilings):
        found, bounds = BoxTree(points).cheapest(potential, partners, queries, ceilings, 6, 2)
        return listing(found, np.ones(found.shape), 700), bounds

    ceilings = values.min(axis=1) + random.normal(scale=0.1, size=700)
    marks, bounds = search(ceilings)
    assert_array_equal(marks.toarray(), (ranks < 6) & (values < ceilings[:, None]))
    assert_allclose(bounds, np.minimum(ceilings, values.min(axis=1)), atol=1e-12)

    marks, bounds = search(np.full(700, np.inf))
    counts = marks.sum(axis=1)
    assert set(counts) <= {4, 5, 6}
    assert_array_equal(marks.toarray(), ranks < counts[:, None])
    assert_allclose(bounds, values.min(axis=1), atol=1e-12)


@pytest.mark.parametrize("start", ["product", "diagonal"])
def test_the_simplex_recovers_from_any_feasible_start(start):
    """The product plan is full of cycles, and the diagonal one is as degenerate as can be."""
    random = np.random.default_rng(2)
    n = 60 if start == "product" else 500
    X, Y = random.normal(size=(2, n, 2))
    plan = np.outer(*random.random((2, n))) if start == "product" else np.eye(n)
    plan /= plan.sum()
    # An empty arc from each row, as an earlier tree would leave.
    rows, columns = np.c_[plan.nonzero(), [np.arange(n), random.integers(n, size=n)]]
    arcs, costs = (
        SparseCoupling(rows, columns, np.r_[plan[plan > 0], np.zeros(n)], (n, n)),
        cdist(X, Y, "sqeuclidean"),
    )
    # A shortlist may leave some rows without any arc.
    half = csr_array(costs * (np.arange(n)[:, None] < n // 2))
    simplex = Simplex(arcs, costs[rows, columns], random.normal(size=n), half)
    assert simplex.optimise()
    simplex.shortlist = csr_array(costs)
    assert simplex.optimise()
    assert not simplex.optimise()
    best = ot.emd(plan.sum(axis=1), plan.sum(axis=0), costs)
    assert_allclose(simplex.plan().matrix().toarray(), best, atol=1e-14)
