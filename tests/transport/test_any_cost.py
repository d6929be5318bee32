"""Exact plans under every named metric, from stored costs and by blocks, against POT."""

import pickle
import tracemalloc

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skmanifoldot import WassersteinTransport
from skmanifoldot._geometry.metrics import BATCH_DEPENDENT, SCIPY_METRICS
from skmanifoldot.transport._exact.tables import ComputedTable
from skmanifoldot.transport._plan import Measure

SOLVERS = ("dense", "multiscale")
BOOLEAN = ("dice", "hamming", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SHAPES = {
    "normal": lambda rng, n: rng.normal(size=(n, 2)),
    "grid": lambda rng, n: 0.1 * np.c_[np.divmod(np.arange(n), 23)],
    "collinear": lambda rng, n: rng.normal(size=(n, 1)) * [1, 2],
    "duplicates": lambda rng, n: rng.normal(size=(n, 2)).round(1),
    "wide": lambda rng, n: rng.normal(size=(n, 40)),
}


def assert_optimal(model, costs, a, b):
    a, b, plan = a / a.sum(), b / b.sum(), model.coupling_.toarray()
    u, v = model.source_potential_, model.target_potential_
    assert plan.min() >= 0
    assert_allclose(np.r_[plan.sum(axis=1), plan.sum(axis=0)], np.r_[a, b], atol=1e-13)
    assert (u[:, None] + v - costs).max() < 1e-11 * costs.max()
    values = [model.cost_, (plan * costs).sum(), a @ u + b @ v]
    assert_allclose(values, ot.emd2(a, b, costs, numItermax=10**8), rtol=1e-9)
    assert model.duality_gap_ <= 1e-9 * model.cost_


@pytest.mark.parametrize("metric", sorted(set(SCIPY_METRICS) - set(BATCH_DEPENDENT)))
def test_every_named_metric_is_solved_by_blocks(metric):
    rng = np.random.default_rng(0)
    X, Y = np.split(rng.random((500, 14)), [230])
    if metric in BOOLEAN:
        X, Y = (np.c_[Z < 0.4, np.ones(len(Z))] for Z in (X, Y))
    a, b = rng.integers(4, size=230), rng.random(270)
    model = WassersteinTransport(Y, target_weight=b, metric=metric, p=1.5, solver="multiscale")
    costs = cdist(X, Y, metric, **({"p": 1.5} if metric == "minkowski" else {})) ** 1.5
    assert_optimal(model.fit(X, sample_weight=a), costs, a, b)


# Past 300 points a side, the simplex takes over from POT.
@pytest.mark.parametrize(("n", "m"), [(50, 64), (330, 250), (480, 480)])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("shape", SHAPES)
def test_both_solvers_choose_the_same_optimal_plan_in_any_unit(shape, metric, n, m):
    rng = np.random.default_rng(1)
    X, Y = SHAPES[shape](rng, n), SHAPES[shape](rng, m)
    Y += 2 * Y[1]
    dense = WassersteinTransport(Y, metric=metric, p=1, solver="dense").fit(X)
    assert_optimal(dense, cdist(X, Y, metric), np.ones(n), np.ones(m))
    by_blocks = WassersteinTransport(Y / 3, metric=metric, p=1, solver="multiscale").fit(X / 3)
    assert_allclose(3 * by_blocks.cost_, dense.cost_, rtol=1e-9)
    assert abs(by_blocks.coupling_ - dense.coupling_).max() < 1e-12


@pytest.mark.parametrize(("p", "offset"), [(1, 0), (2, 0), (2, 1e4)])
def test_classes_are_solved_by_blocks(p, offset):
    rng = np.random.default_rng(2)
    X, Y, labels = rng.normal(size=(300, 2)), rng.normal(offset, size=(380, 2)), rng.integers(3, size=300)
    X[:, 0] += labels
    dense, by_blocks = (
        WassersteinTransport(Y, p=p, class_reg=1, solver=name).fit(X, labels) for name in SOLVERS
    )
    assert abs(by_blocks.coupling_ - dense.coupling_).max() < 1e-12
    assert_allclose(by_blocks.cost_, by_blocks.coupling_.multiply(cdist(X, Y) ** p).sum())
    assert by_blocks.cost_ > WassersteinTransport(Y, p=p).fit(X).cost_


def test_a_search_skips_tiles_and_misses_no_pair():
    rng, computed = np.random.default_rng(3), []
    X, Y = (Measure.of(Z, np.ones(1500)).points for Z in rng.random((2, 1500, 2)))
    table = ComputedTable.of(lambda x, y: computed.append(len(x) * len(y)) or cdist(x, y), X, Y, 2)
    u, v, costs = np.full(1500, 0.02), np.zeros(1500), cdist(X, Y)
    for step in range(6):
        computed.clear()
        (found, least), reduced = table.cheapest(u, v, 0.0, 3, plan=None), costs - (u[:, None] + v)
        assert_array_equal(least, reduced.min(axis=1, initial=0))
        assert_array_equal(np.diff(found.indptr), (reduced < 0).sum(axis=1).clip(max=3))
        assert step == 0 or sum(computed) < 0.7 * costs.size
        u[rng.integers(1500)] += 0.3
        v = v + 0.01 * rng.normal(size=1500)


def test_a_large_fit_holds_no_table_and_serves_every_method():
    X, Y, new = np.random.default_rng(4).normal(size=(3, 6000, 2))
    WassersteinTransport(Y[:600], p=1, solver="multiscale").fit(X[:600])
    tracemalloc.start()
    model = WassersteinTransport(Y, p=1, n_jobs=2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 5
    assert_array_equal(
        model.source_potential_, WassersteinTransport(Y, p=1, n_jobs=1).fit(X).source_potential_
    )
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.transform(X), Y[model.coupling_.indices])
    assert_array_equal(model.inverse_transform(model.transform(X)), X)
    assert np.median(np.abs([model.transform(new) - new, model.inverse_transform(new) - new])) < 0.1
