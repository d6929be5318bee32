"""A user's own affinities, and sparse input."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_swiss_roll
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph
from sklearn.pipeline import make_pipeline

from skmanifoldot import DiffusionMap
from tests.oracles import markov_eigenpairs, rank_correlation, rectangle, unexplained


def neighbor_graph(X):
    """Connectivities without a diagonal, as single-cell tools store them."""
    graph = kneighbors_graph(X, 15)
    return (graph + graph.T) / 2


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.0])
def test_an_affinity_gives_the_eigenpairs_of_its_markov_matrix(alpha, form):
    X, weights = rectangle(300)[0], np.random.default_rng(1).uniform(0.1, 10, 300)
    squared = cdist(X, X, "sqeuclidean")
    values, vectors = markov_eigenpairs(squared, 0.05, alpha, weights, 3)
    model = DiffusionMap(3, metric="affinity", alpha=alpha, diffusion_time=2, drop_harmonics=False)
    E = model.fit_transform(form(7e-9 * np.exp(-squared / 0.05)), sample_weight=weights)
    assert_allclose(model.eigenvalues_, values, rtol=1e-7)
    assert_allclose(E * np.sign((E * vectors).sum(axis=0)), vectors * values**2, atol=1e-3)


def test_a_graph_of_a_strip_passes_over_harmonics_and_is_sliced_by_folds():
    X, waves = rectangle(2000, length=2.5)
    model = DiffusionMap(metric="affinity")
    assert unexplained(model.fit_transform(neighbor_graph(X)), waves) < 0.25
    assert cross_val_score(make_pipeline(model, KNeighborsRegressor()), neighbor_graph(X), X).min() > 0.9


def test_rows_without_links_are_outliers_at_the_origin_and_a_separate_group_is_a_cluster():
    graph = sparse.block_diag([neighbor_graph(rectangle(2000)[0]), np.ones((12, 12)), np.zeros((2, 2))])
    model = DiffusionMap(metric="affinity").fit(graph)
    E = model.transform(graph)
    assert model.outlier_mask_.nonzero()[0].tolist() == [2012, 2013]
    assert_array_equal(E[2012:], 0)
    assert abs(E[2000, 0] - E[0, 0]) > 1 > 1e6 * np.ptp(E[:2000, 0])


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.ones((30, 20)), {}, "square"),
        (np.tri(30), {}, "symmetric"),
        (np.ones((30, 30)) - 2 * np.eye(30), {}, "Negative"),
        (np.eye(30), {}, "fragments"),
        (np.zeros((30, 30)), {}, "fragments"),
        (np.ones((30, 30)), {"epsilon_factor": 2}, "no bandwidth"),
    ],
)
def test_a_matrix_that_is_no_affinity_is_refused(matrix, options, message):
    with pytest.raises(ValueError, match=message):
        DiffusionMap(metric="affinity", **options).fit(matrix)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed", "affinity"])
def test_sparse_input_is_only_read(metric):
    X = rectangle(300)[0]
    X = kneighbors_graph(X, 30, mode="distance") if metric != "affinity" else neighbor_graph(X)
    order = np.random.default_rng(0).permutation(300)
    X = sparse.csr_array(X)[order][:, order]
    assert not sparse.csr_array((X.data, X.indices, X.indptr)).has_sorted_indices
    for part in (X.data, X.indices, X.indptr):
        part.flags.writeable = False
    model = DiffusionMap(metric=metric)
    assert_array_equal(model.fit_transform(X), model.fit_transform(X.sorted_indices()))


@pytest.mark.parametrize("share", [1, 0.2])
def test_sparse_rows_keep_their_distances_beside_a_huge_column(share):
    X = rectangle(600)[0]
    rows = np.c_[X, 1.7e9 * (np.arange(600) < 600 * share)]
    model = DiffusionMap(3, epsilon=0.05)
    assert_allclose(model.fit(sparse.csr_array(rows)).spectrum_[:4], model.fit(rows).spectrum_[:4], rtol=1e-6)


def test_the_graph_of_a_roll_gives_its_width():
    X = make_swiss_roll(1500, random_state=0)[0]
    E = DiffusionMap(metric="affinity").fit_transform(np.exp(-0.3 * cdist(X, X, "sqeuclidean")))
    assert rank_correlation(E[:, 1], X[:, 1]) > 0.9


def test_weakly_linked_rows_and_pairs_are_outliers_with_the_coordinates_of_near_rows():
    X, waves = rectangle(600)
    X = np.r_[X, [[0.5, 1.5], [1, -0.5], [1.01, -0.5]]]
    model = DiffusionMap(metric="affinity")
    E = model.fit_transform(np.exp(-cdist(X, X, "sqeuclidean") / 0.02))
    assert model.outlier_mask_.nonzero()[0].tolist() == [600, 601, 602]
    assert unexplained(E[:600], waves) < 0.15
    assert np.abs(E[600:]).max() <= np.abs(E[:600]).max() + 1e-3
    assert E[600, 1] * E[601, 1] < -1


def test_hundreds_of_weakly_linked_pairs_are_left_out_at_once(monkeypatch):
    monkeypatch.setattr("skmanifoldot.manifold._diffusion.spectrum._ROUND_NODES", 0)
    X, waves = rectangle(3000)
    pairs, ties = sparse.kron(sparse.eye_array(200), np.ones((2, 2))), 1e-4 * sparse.eye_array(3000, 400)
    model = DiffusionMap(metric="affinity")
    E = model.fit_transform(sparse.block_array([[neighbor_graph(X), ties], [ties.T, pairs]]))
    assert model.outlier_mask_.nonzero()[0].tolist() == list(range(3000, 3400))
    assert unexplained(E[:3000], waves) < 0.2


@pytest.mark.parametrize("diagonal", [0, 1])
def test_the_degrees_of_a_network_are_no_density(diagonal):
    rng, groups = np.random.default_rng(0), np.arange(1000) % 2
    pull = 1 + rng.pareto(2, 1000)
    links = np.triu(
        rng.random((1000, 1000)) < np.where(groups[:, None] == groups, 6e-3, 6e-4) * pull * pull[:, None], 1
    )
    model = DiffusionMap(1, metric="affinity")
    E = model.fit_transform(links + links.T + diagonal * np.eye(1000))
    assert model.alpha_ == 0
    assert abs(np.corrcoef(E[:, 0], groups)[0, 1]) > 0.9


def test_thousands_of_components_take_memory_in_proportion_to_the_links():
    graph = sparse.kron(sparse.eye_array(3000), np.ones((10, 10)), "csr")
    DiffusionMap(metric="affinity").fit(graph[:3000, :3000])
    tracemalloc.start()
    E = DiffusionMap(metric="affinity").fit_transform(graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * graph.nnz
    assert len(np.unique(E[:, 0].round(9))) == 3000
