"""Samples beyond the exact search for neighbours, and replicates."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from skmanifoldot import DiffusionMap, MahalanobisDiffusionMap
from tests.oracles import rank_correlation, rectangle, unexplained
from tests.switching import moved

FEW_NODES = {"manifold._diffusion.metrics.MAX_NODES": 500}


def with_a_rare_group(n=5000):
    """A cloud whose first 25 rows lie a little apart, and whose next row is far out."""
    X = np.random.default_rng(0).normal(size=(n, 20)) * np.r_[2, np.ones(19)] + 3
    X[:25] = 0.6 * X[:25] + 5 * (-1) ** np.arange(20) / 2
    X[25] *= 50
    return X


@pytest.mark.parametrize(
    ("metric", "form"), [("euclidean", np.array), ("cosine", np.array), ("cosine", sparse.csr_array)]
)
def test_a_rare_group_of_a_large_sample_keeps_a_place_of_its_own(metric, form):
    X = with_a_rare_group()
    with moved(FEW_NODES):
        model = DiffusionMap(3, metric=metric)
        E = model.fit_transform(form(X))
    assert cdist(E[:25], E[26:]).min() > cdist(E[:25], E[:25]).max()
    assert_allclose(model.transform(form(X[::40] * (1 + 1e-12))), E[::40], atol=1e-6)
    assert model.outlier_mask_[25] == (metric == "euclidean")


def test_order_unit_and_threads_do_not_change_an_approximate_graph():
    X, order = with_a_rare_group(), np.random.default_rng(1).permutation(5000)
    with moved(FEW_NODES):
        E = DiffusionMap(3, n_jobs=1).fit_transform(X)
        assert_allclose(DiffusionMap(3, n_jobs=3).fit_transform(1e-5 * (X[order] + 100)), E[order], atol=1e-4)


def test_a_graph_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("skmanifoldot._memory.memory_limit", lambda: 2e7)
    with pytest.raises(ValueError, match="neighbour graph of 30,000 rows needs"):
        DiffusionMap().fit(with_a_rare_group(30_000))


def test_a_local_metric_ranks_approximate_neighbours():
    rng = np.random.default_rng(0)
    hidden = rng.random((2000, 6)) * [4, 1, 1, 1, 1, 1]
    covariances = np.eye(6) * np.exp(hidden / 2)[:, None] / 4
    with moved(FEW_NODES):
        model = MahalanobisDiffusionMap(1).fit(2 * np.exp(hidden / 4), covariances=covariances)
    assert model.solver_ == "neighbors"
    assert rank_correlation(model.transform(2 * np.exp(hidden / 4))[:, 0], hidden[:, 0]) > 0.98


@pytest.mark.parametrize(("n_columns", "metric"), [(2, "euclidean"), (2, "cityblock"), (8, "euclidean")])
def test_replicates_act_like_exact_copies(n_columns, metric):
    rng = np.random.default_rng(0)
    sites = np.r_[
        rng.random((700, n_columns)) * np.r_[3, np.ones(n_columns - 1)], np.full((1, n_columns), 40)
    ]
    X = np.repeat(sites, rng.integers(2, 12, len(sites)), axis=0)
    copies, replicates = (DiffusionMap(metric=metric).fit(rng.normal(X, noise)) for noise in (0, 1e-5))
    assert replicates.epsilon_ == pytest.approx(copies.epsilon_, rel=0.05)
    assert_allclose(replicates.transform(X), copies.transform(X), atol=0.05)
    assert (replicates.outlier_mask_ == (X[:, 0] == 40)).all()


def test_a_few_tight_clusters_are_no_replicates():
    X, waves = rectangle(1200)
    E = DiffusionMap(12).fit_transform(X + 100 * (np.arange(1200)[:, None] % 3))
    assert unexplained(E[::3, 2:], waves[::3, :1]) < 0.2


@pytest.mark.parametrize("n", [400, 5000], ids=["exact neighbours", "approximate ones"])
def test_rows_in_single_precision_give_what_their_values_give_in_double(n):
    X = (1e25 * (with_a_rare_group(n) + 1000)).astype(np.float32)
    with moved(FEW_NODES):
        single, double = DiffusionMap(3).fit(X), DiffusionMap(3).fit(X.astype(float))
    for rows in (X, X[:50] * np.float32(1.00001)):
        E = double.transform(rows.astype(float))
        assert_allclose(single.transform(rows), E, atol=1e-9)
    assert_allclose(single.inverse_transform(E), double.inverse_transform(E))


def test_a_large_graph_keeps_rows_in_single_precision():
    X = np.tile(with_a_rare_group(2000), 30).astype(np.float32)
    with moved(FEW_NODES):
        assert len(pickle.dumps(DiffusionMap(3).fit(X))) < 1.5 * X.nbytes
