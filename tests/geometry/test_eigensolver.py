"""Both iterative methods against a dense solver, on graphs that are hard for one or the other."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skmanifoldot._geometry import eigensolver

N = 600
rng, nodes = np.random.default_rng(0), np.arange(1, N)


def linked(starts, ends, weights=1.0):
    links = sparse.csr_array((np.broadcast_to(weights, len(starts)), (starts, ends)), (N, N))
    return links + links.T


def path(n):
    return sparse.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1])


expander = linked(np.repeat(np.arange(N // 4), 4), rng.integers(N // 4, size=N))[: N // 4, : N // 4]
GRAPHS = {
    "cycle": linked(np.arange(N), np.roll(np.arange(N), 1)),
    "uneven path": linked(nodes, nodes - 1, np.exp(2 * rng.normal(size=N - 1))),
    "square grid": sparse.kronsum(path(25), path(25)),
    "star": linked(nodes, 0 * nodes),
    "tree": linked(nodes, (nodes - 1) // 2),
    "four equal components": sparse.block_diag([expander] * 4),
    "weakly joined clusters": sparse.block_diag([expander] * 4) + 1e-6 * path(N),
    "lazy walk": expander.toarray().repeat(2, 0).repeat(2, 1) + 500 * np.eye(N // 2),
}


def solver_of(links, dimension):
    links = sparse.csr_array(links)
    roots, labels = np.sqrt(links.sum(axis=1)), connected_components(links)[1]
    null = sparse.csr_array(
        (roots / np.sqrt(np.bincount(labels, roots**2))[labels], labels, np.arange(len(roots) + 1))
    )
    return eigensolver.Eigensolver(sparse.csr_array(links / roots / roots[:, None]), null, dimension, 0, 2)


@pytest.mark.parametrize(
    ("dimension", "single_links"),
    [(0.01, np.inf), (100, np.inf), (100, 0)],
    ids=["lobpcg", "filter", "single"],
)
@pytest.mark.parametrize("name", GRAPHS)
def test_every_copy_of_the_smallest_eigenvalues_is_found(name, dimension, single_links, monkeypatch):
    monkeypatch.setattr(eigensolver, "_SINGLE_LINKS", single_links)
    solver = solver_of(GRAPHS[name], dimension)
    laplacian = np.eye(solver.S.shape[0]) - solver.S.toarray()
    values, vectors = solver(6, 1e-4, None)
    assert_allclose(values, np.linalg.eigvalsh(laplacian)[solver.null.shape[1] :][:6], rtol=1e-4)
    assert_allclose(vectors.T @ vectors, np.eye(6), atol=1e-9)
    assert_allclose(solver.null.T @ vectors, 0, atol=1e-7)
    assert_allclose(laplacian @ vectors, vectors * values, atol=1e-4)


def test_a_long_chain_takes_few_steps(monkeypatch):
    monkeypatch.setattr(eigensolver, "_MAX_STEPS", 40)
    assert_allclose(solver_of(path(30_000), 1)(1, 1e-4, None)[0], 1 - np.cos(np.pi / 29_999), rtol=1e-4)


@pytest.mark.parametrize("dimension", [0.01, 100], ids=["lobpcg", "filter"])
@pytest.mark.parametrize("link", [1e-3, 1e-8, 1e-14])
def test_a_matrix_in_single_precision_is_solved_however_weak_its_links(link, dimension):
    solver = solver_of(sparse.block_diag([expander] * 4) + link * path(N), dimension)
    expected = np.linalg.eigvalsh(np.eye(N) - solver.S.toarray())[1:7]
    values, vectors = replace(solver, S=solver.S.astype(np.float32))(6, 1e-2, None)
    assert_allclose(values, expected, rtol=1e-2, atol=1e-7)
    assert_allclose(vectors.T @ vectors, np.eye(6), atol=1e-6)
