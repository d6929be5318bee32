"""The multiscale solver's cells, search and simplex, each against plain NumPy or POT."""

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.partition import balanced_order
from skmanifoldot.transport._exact.pricing import BoxTree
from skmanifoldot.transport._exact.shortlist import _greedy_plan
from skmanifoldot.transport._exact.simplex import Simplex, WarmStart
from skmanifoldot.transport._exact.tier import BRANCHING, Cloud, split_rows


def test_splitting_rows_keeps_every_mass_however_light():
    random = np.random.default_rng(0)
    fine = Cloud(random.random((101, 2)), 10 ** random.uniform(-30, 0, 101))
    coarse = fine.coarsened()
    plan = coarse.mass[:, None] * random.dirichlet(np.ones(5), len(coarse))
    split = split_rows(csr_array(plan), fine.mass).toarray()
    assert_allclose(split.sum(axis=1), fine.mass, rtol=1e-12)
    assert_allclose(np.add.reduceat(split, np.arange(0, 101, BRANCHING)), plan, rtol=1e-12)
    assert_allclose(coarse.mass @ coarse.points, fine.mass @ fine.points)


def test_a_greedy_plan_keeps_every_mass_however_light_and_short_the_lists():
    random = np.random.default_rng(0)
    a, b = (mass / mass.sum() for mass in np.split(10 ** random.uniform(-30, 0, 170), [100]))
    listed = random.integers(-1, 70, (100, 3), dtype=np.int32)
    rows, columns, flows = _greedy_plan(listed, random.random((100, 3)), random.random(70), a, b)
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

    ceilings = values.min(axis=1) + random.normal(scale=0.1, size=700)
    marks, bounds = BoxTree(points).cheapest(potential, partners, queries, ceilings, 6, 2)
    assert_array_equal(marks.toarray(), (ranks < 6) & (values < ceilings[:, None]))
    assert_allclose(bounds, np.minimum(ceilings, values.min(axis=1)), atol=1e-12)

    marks, bounds = BoxTree(points).cheapest(potential, partners, queries, np.full(700, np.inf), 6, 2)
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
    warm = WarmStart(X, Y, csr_array(plan), random.normal(size=n), random.integers(-1, n, n))
    simplex = Simplex(warm, np.arange(n), np.zeros(n, np.uint32))
    every_arc = csr_array(np.ones((n, n), bool))
    assert simplex.optimise(every_arc)
    assert not simplex.optimise(every_arc)

    rows, columns, flows = simplex.arcs()
    best = ot.emd(plan.sum(axis=1), plan.sum(axis=0), cdist(X, Y, "sqeuclidean"))
    assert_allclose(csr_array((flows, (rows, columns)), shape=(n, n)).toarray(), best, atol=1e-14)
