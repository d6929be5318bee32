"""The operator, its solvers and the estimator's interface."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

from skmanifoldot import DiffusionMap
from skmanifoldot._geometry import eigensolver
from tests.oracles import circle, markov_eigenpairs, rectangle, ring, unexplained

seeds = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("alpha", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("n", [120, 600])
def test_a_given_bandwidth_gives_the_eigenpairs_of_the_dense_markov_matrix(n, alpha):
    X, weights = rectangle(n)[0], np.random.default_rng(1).uniform(0.1, 10, n)
    values, vectors = markov_eigenpairs(cdist(X, X, "sqeuclidean"), 0.05, alpha, weights, 3)
    model = DiffusionMap(3, epsilon=0.05, alpha=alpha, diffusion_time=2.5, drop_harmonics=False)
    E = model.fit_transform(X, sample_weight=weights)
    assert_allclose(model.eigenvalues_, values, rtol=1e-8)
    assert_allclose(model.laplacian_eigenvalues_, -4 * np.log(values) / 0.05, rtol=1e-6)
    assert_allclose(E * np.sign((E * vectors).sum(axis=0)), vectors * values**2.5, atol=1e-5)


def test_the_cells_solver_agrees_with_the_exact_one():
    X = rectangle(3000)[0]
    exact, cells = (DiffusionMap(3, epsilon=0.03, solver=solver).fit(X) for solver in ("exact", "cells"))
    assert_allclose(cells.laplacian_eigenvalues_, exact.laplacian_eigenvalues_, rtol=0.02)
    assert_allclose(cells.transform(X), exact.transform(X), atol=0.02)


def test_every_copy_of_a_repeated_eigenvalue_is_found():
    angle = np.linspace(0, 2 * np.pi, 1400, endpoint=False)
    model = DiffusionMap(6, epsilon=1e-4, drop_harmonics=False).fit(circle(angle))
    assert_allclose(model.laplacian_eigenvalues_, [1, 1, 4, 4, 9, 9], rtol=1e-3)


def test_an_unconverged_solver_raises(monkeypatch):
    monkeypatch.setattr(eigensolver, "_MAX_STEPS", 2)
    monkeypatch.setattr(eigensolver, "_MAX_PASSES", 1)
    with pytest.raises(RuntimeError, match="did not converge"):
        DiffusionMap(epsilon=0.01).fit(rectangle(800)[0])


def test_harmonics_come_after_the_independent_coordinates():
    X, waves = rectangle(8000, length=3.5)
    model = DiffusionMap(3)
    assert unexplained(model.fit_transform(X)[:, :2], waves) < 0.1
    assert model.eigenvector_indices_.tolist() == [0, 3, 1]
    assert model.n_independent_ == 2
    assert model.is_harmonic_[:4].tolist() == [False, True, True, False]
    assert DiffusionMap(3, drop_harmonics=False).fit(X).eigenvector_indices_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("length", [4, 6.5])
def test_the_eigenfunction_across_a_strip_is_not_mixed_with_harmonics_along_it(length, seed):
    X, waves = rectangle(3000, length, seed)
    assert unexplained(DiffusionMap().fit_transform(X), waves) < 0.2


@pytest.mark.parametrize(("columns", "expected"), [([0], 1), ([0, 1], 2), ([2, 3], 2), ([0, 2, 3], 3)])
def test_automatic_n_components_is_the_number_that_embeds_the_manifold(columns, expected):
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 4000)
    X = np.c_[rng.random((4000, 2)) * [5, 2], np.cos(angle), np.sin(angle)]
    assert DiffusionMap("auto").fit(X[:, columns]).n_components_ == expected


@pytest.mark.parametrize(("epsilon", "tolerance"), [("auto", 0.05), (0.02, 1e-4)])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_precomputed_distances_act_like_their_metric(metric, epsilon, tolerance):
    X, new = rectangle(290)[0], rectangle(40, seed=1)[0]
    name = {"manhattan": "cityblock"}.get(metric, metric)
    direct = DiffusionMap(metric=metric, epsilon=epsilon).fit(X).transform(new)
    model = DiffusionMap(metric="precomputed", epsilon=epsilon).fit(cdist(X, X, name))
    assert_allclose(np.abs(model.transform(cdist(new, X, name))), np.abs(direct), atol=tolerance)
    assert not hasattr(model, "inverse_transform")


def test_sparse_precomputed_distances_give_the_eigenfunctions():
    X, waves = rectangle(1000)
    graph = radius_neighbors_graph(X, 0.5, mode="distance", include_self=True)
    E = DiffusionMap(metric="precomputed", epsilon=0.01).fit_transform(graph)
    assert_allclose(np.abs(E), np.abs(DiffusionMap(epsilon=0.01).fit_transform(X)), atol=1e-4)
    E = DiffusionMap(metric="precomputed").fit_transform(kneighbors_graph(X, 40, mode="distance"))
    assert unexplained(E, waves) < 0.2


def test_the_bandwidth_search_stays_below_the_largest_sparse_distance():
    graph = kneighbors_graph(rectangle(1000)[0], 60, mode="distance")
    model = DiffusionMap(metric="precomputed").fit(graph)
    assert model.ladder_epsilons_.max() < graph.max() ** 2
    assert_allclose(model.laplacian_eigenvalues_, [(np.pi / 1.6) ** 2, np.pi**2], rtol=0.3)


def test_inverse_transform_returns_to_the_manifold():
    model, new = DiffusionMap().fit(ring(3000)[0]), ring(200, seed=1)[0]
    assert_allclose(model.inverse_transform(model.transform(new)), new, atol=0.01)
    assert_allclose(np.linalg.norm(model.inverse_transform([[0.1, 0.0], [1e9, 3.0]]), axis=1), 1, atol=0.03)
    with pytest.raises(ValueError, match="3 columns"):
        model.inverse_transform(np.zeros((1, 3)))


def test_scores_are_densities_along_the_manifold():
    model = DiffusionMap(epsilon=0.005).fit(ring(50_000, concentration=1)[0])
    scores = model.score_samples([[1, 0], [-1, 0], [1.5, 0], [1e9, 0]])
    assert_allclose(np.exp(scores[:2]), np.exp([1, -1]) / (2 * np.pi * np.i0(1)), rtol=0.1)
    assert -np.inf < scores[3] < scores[2] < -30


def test_epsilon_factor_multiplies_an_automatic_or_a_given_bandwidth():
    X = rectangle(400)[0]
    for epsilon in ("auto", 0.02):
        plain, wide = (DiffusionMap(epsilon=epsilon, epsilon_factor=factor).fit(X) for factor in (1, 3))
        assert wide.epsilon_ == pytest.approx(3 * plain.epsilon_)
        assert wide.eigenvalues_[0] < plain.eigenvalues_[0]


def test_the_model_of_a_large_sample_is_small_and_survives_pickling():
    X = rectangle(100_000)[0]
    model = DiffusionMap().fit(X)
    stored = pickle.dumps(model)
    assert len(stored) < X.nbytes / 5
    assert_array_equal(pickle.loads(stored).transform(X[:50]), model.transform(X[:50]))


def test_progress_is_shown_on_request(capsys):
    DiffusionMap(verbose=True).fit_transform(rectangle(200)[0])
    assert "Choosing epsilon" in capsys.readouterr().err


@given(seeds, st.sampled_from([(150, 2), (150, 12), (2500, 2)]), st.integers(-9, 9))
def test_row_order_batch_units_and_threads_do_not_matter(seed, shape, decade):
    rng = np.random.default_rng(seed)
    X = rng.random(shape) * np.linspace(1.6, 1, shape[1])
    order, scale = rng.permutation(len(X)), 10.0**decade
    model = DiffusionMap(n_jobs=1)
    E = model.fit_transform(X)
    assert_allclose(model.transform(X[order[:3]]), E[order[:3]], atol=1e-10)
    assert_allclose(DiffusionMap(n_jobs=3).fit_transform((X[order] + 100) * scale), E[order], atol=1e-3)


@given(seeds)
def test_rotation_changes_at_most_the_signs(seed):
    X = rectangle(200, seed=seed)[0]
    turned = np.c_[X, np.zeros(200)] @ ortho_group.rvs(3, random_state=seed)
    model = DiffusionMap(epsilon=0.05, drop_harmonics=False)
    assert_allclose(np.abs(model.fit_transform(turned)), np.abs(model.fit_transform(X)), atol=1e-7)


@given(seeds, st.sampled_from([0.0, 1.0]), st.sampled_from(["euclidean", "chebyshev"]))
def test_integer_weights_equal_repeated_rows(seed, alpha, metric):
    X, counts = rectangle(150, seed=seed)[0], np.random.default_rng(seed).integers(4, size=150)
    model = DiffusionMap(alpha=alpha, metric=metric)
    weighted = model.fit(X, sample_weight=counts).transform(X)
    assert_allclose(weighted, model.fit(np.repeat(X, counts, axis=0)).transform(X), atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components must be"),
        ({"n_components": 50}, "50 distinct rows"),
        ({"epsilon": -1.0}, "epsilon must be"),
        ({"epsilon": "wide"}, "epsilon must be"),
        ({"epsilon_factor": np.nan}, "epsilon_factor must be"),
        ({"alpha": 2}, "alpha must be"),
        ({"diffusion_time": -1}, "diffusion_time must be"),
        ({"diffusion_time": "long"}, "diffusion_time must be"),
        ({"drop_harmonics": "yes"}, "drop_harmonics must be"),
        ({"metric": "se"}, "each batch"),
        ({"solver": "arpack"}, "solver must be"),
        ({"metric": "straight"}, "metric must be"),
        ({"metric": "cosine", "solver": "cells"}, "needs metric='euclidean'"),
        ({"metric": "precomputed"}, "square matrix"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        DiffusionMap(**options).fit(rectangle(50)[0])


def test_similarities_are_not_taken_for_distances():
    X = rectangle(50)[0]
    with pytest.raises(ValueError, match="not similarities"):
        DiffusionMap(metric="precomputed").fit(np.exp(-cdist(X, X)))


def test_the_error_for_a_fragmented_graph_names_a_bandwidth_that_works():
    X, waves = rectangle(500)
    with pytest.raises(ValueError, match="fragments") as error:
        DiffusionMap(epsilon=1e-9).fit(X)
    remedy = float(str(error.value).rstrip(".").rsplit("=", 1)[1])
    assert unexplained(DiffusionMap(epsilon=remedy).fit_transform(X), waves) < 0.3


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_graph_too_large_for_memory_is_refused(metric):
    with pytest.raises(ValueError, match="pairs of nodes"):
        DiffusionMap(epsilon=1.0, solver="exact", metric=metric).fit(rectangle(50_000)[0])
