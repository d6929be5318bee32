"""The compiled distance kernels against their NumPy twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.gaussian import GaussianKernel, exp
from skmanifoldot._geometry.neighbors import MetricIndex, NeighborIndex, Points, nearest
from skmanifoldot._geometry.partition import build_metric_tree
from skmanifoldot._geometry.smoothing import regress


def random_points(n, rank, seed):
    rng = np.random.default_rng(seed)
    positions = rng.random((n, 3)) * [4, 2, 0.1]
    if rank is None:
        return Points.euclidean(positions)
    return Points(positions, 1 + rng.random(n), rng.uniform(-0.4, 0.4, (n, rank, 3)))


def all_squared_distances(points, nodes):
    def metrics(p):
        return p.scale[:, None, None] * np.eye(3) - np.einsum("nra,nrb->nab", p.shrink, p.shrink)

    step = points.positions[:, None] - nodes.positions
    mean_metric = (metrics(points)[:, None] + metrics(nodes)) / 2
    return np.einsum("ija,ijab,ijb->ij", step, mean_metric, step)


def random_kernel(rank):
    nodes = random_points(400, rank, 0)
    nodes = nodes[build_metric_tree(nodes).order]
    return GaussianKernel(nodes, np.maximum(0.01, 0.01 * nodes.positions[:, 0]), 9.0)


def test_exponential():
    x = np.linspace(-700, 700, 2001)
    assert_allclose([exp(value) for value in x], np.exp(x), rtol=1e-13)
    assert 0 < exp(-1e300) < 1e-300


@pytest.mark.parametrize("rank", [None, 0, 2])
def test_every_pair_in_reach_is_found(rank):
    kernel = random_kernel(rank)
    bandwidths = np.minimum.outer(kernel.bandwidths, kernel.bandwidths)
    expected = all_squared_distances(kernel.nodes, kernel.nodes) / bandwidths
    found = kernel.exponents(n_threads=2)
    assert found.nnz == (expected < 9).sum()
    assert_allclose(found.toarray(), expected * (expected < 9), atol=1e-12)


@pytest.mark.parametrize("rank", [None, 2])
def test_averages_near_and_far(rank):
    kernel, points, rng = random_kernel(rank), random_points(300, rank, 1), np.random.default_rng(2)
    points.positions[:40] *= np.geomspace(1, 1e4, 40)[:, None]
    weights, values = rng.random(400), rng.normal(size=(400, 2))
    squared, sharpness = all_squared_distances(points, kernel.nodes), 1 / kernel.bandwidths

    def weigh(exponents):
        least = exponents.min(axis=1, keepdims=True)
        return weights * (np.exp(least - exponents) - np.exp(-9)).clip(0), least[:, 0]

    own = weigh(squared * sharpness)[0] @ sharpness / weigh(squared * sharpness)[0].sum(axis=1)
    K, least = weigh(squared * np.maximum(sharpness, own[:, None]))
    means, log_totals, bandwidths = kernel.average(points, weights, values, n_threads=2)
    assert_allclose(means, K @ values / K.sum(axis=1, keepdims=True), atol=1e-9)
    assert_allclose(log_totals, np.log(K.sum(axis=1)) - least, atol=1e-9)
    assert_allclose(bandwidths, 1 / own)


@pytest.mark.parametrize("n_columns", [2, 9, 40])
def test_nearest_neighbours_far_from_the_origin(n_columns):
    rng = np.random.default_rng(0)
    X, Y = 1e8 + rng.random((300, n_columns)), 1e8 + rng.random((333, n_columns))
    squared, found = nearest(Points.euclidean(X), Points.euclidean(Y), 7, n_threads=2)
    expected = cdist(X, Y, "sqeuclidean")
    assert_array_equal(found, np.argsort(expected, axis=1)[:, :7])
    assert_allclose(squared, np.sort(expected, axis=1)[:, :7])


def test_the_single_precision_sieve_loses_no_neighbour():
    rng = np.random.default_rng(0)
    nodes = rng.normal(size=(600, 20)) + rng.choice([0, 1e3, 1e7], (600, 1))
    points = np.r_[nodes[:100] + 0.1, np.full((1, 20), 1e40)]
    squared, _ = nearest(Points.euclidean(points), Points.euclidean(nodes), 5)
    assert_allclose(squared, np.sort(cdist(points, nodes, "sqeuclidean"))[:, :5])


@pytest.mark.parametrize(("n_nodes", "k"), [(5, 5), (70, 69), (3000, 1), (3000, 200)])
def test_the_sieve_breaks_ties_by_node(n_nodes, k):
    rng = np.random.default_rng(0)
    points, nodes = (rng.integers(3, size=(n, 12)).astype(float) for n in (40, n_nodes))
    found = nearest(Points.euclidean(points), Points.euclidean(nodes), k, n_threads=2)[1]
    assert_array_equal(found, np.argsort(cdist(points, nodes, "sqeuclidean"), kind="stable")[:, :k])


@pytest.mark.parametrize(
    ("metric", "form"),
    [(name, np.array) for name in ("sqeuclidean", "cosine", "correlation", "canberra")]
    + [(name, csr_array) for name in ("euclidean", "cosine", "cityblock")],
)
def test_an_index_of_rows_under_a_metric(metric, form):
    rows, nodes = np.random.default_rng(0).normal(size=(2, 60, 15)).clip(0)
    squared, _ = MetricIndex(form(nodes), metric).query(form(rows), 4)
    assert_allclose(squared, np.sort(cdist(rows, nodes, metric))[:, :4] ** 2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_sparse_rows_among_many_nodes_that_nearly_equal_them(metric):
    nodes = np.random.default_rng(0).normal(size=(1003, 40)).clip(1.1) - 1.1
    nodes[:, 0] += 1
    rows = nodes[-50:] * (1 + 1e-9 * np.arange(40))
    squared, found = MetricIndex(csr_array(nodes), metric).query(csr_array(rows), 5)
    expected = cdist(rows, nodes, metric) ** 2
    assert_allclose(squared, np.sort(expected)[:, :5], rtol=1e-5, atol=1e-28)
    assert_allclose(squared, np.take_along_axis(expected, found, 1), rtol=1e-5, atol=1e-28)


def test_nearest_neighbours_under_a_metric():
    points, nodes = random_points(50, 1, 0), random_points(200, 1, 1)
    assert_allclose(nearest(points, nodes, 5)[0], np.sort(all_squared_distances(points, nodes))[:, :5])


def test_regression_follows_a_linear_function_and_stays_bounded():
    rng = np.random.default_rng(0)
    nodes, points, slope = rng.random((500, 2)), rng.uniform(0.1, 0.9, (100, 2)), np.array([[2.0], [-3.0]])
    index = NeighborIndex(Points.euclidean(nodes))
    assert_allclose(regress(points, index, nodes @ slope, 1), points @ slope, atol=5e-3)
    assert abs(regress(np.array([[1e6, 0.0]]), index, nodes @ slope, 1)) < 4
