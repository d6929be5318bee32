"""Approximate neighbours against exact ones."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skmanifoldot._geometry import inverted_file
from skmanifoldot._geometry.inverted_file import Cells
from skmanifoldot._geometry.neighbors import NeighborIndex, Points, nearest


def index_of(X):
    cells, order, nodes = Cells.of(X, np.arange(len(X)), n_threads=2)
    assert_array_equal(nodes, X[order])
    return NeighborIndex(Points.euclidean(nodes), cells=cells), nodes


def recall(found, exact):
    return (found[:, :, None] == exact[:, None]).any(axis=1).mean()


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-60), (0, 1e60)])
def test_most_neighbours_are_found_at_their_exact_distances(offset, unit):
    X, new = np.split(offset + unit * np.random.default_rng(0).normal(size=(6300, 10)), [6000])
    index, nodes = index_of(X)
    squared, found = index.query(new, 12, n_threads=2)
    assert recall(found, nearest(new, nodes, 12)[1]) > 0.93
    assert_allclose(squared, ((new[:, None] - nodes[found]) ** 2).sum(axis=2))
    assert (np.diff(squared) > 0).all()


@pytest.mark.parametrize("k", [5, 40])
def test_a_node_gets_the_same_list_as_a_new_point_alone_or_after_pickling(k):
    index, nodes = index_of(np.random.default_rng(0).normal(size=(3000, 30)))
    found = index.query(nodes, k, n_threads=2)[1]
    assert_array_equal(found[:, 0], np.arange(3000))
    assert_array_equal(pickle.loads(pickle.dumps(index)).query(nodes[::-30], k)[1], found[::-30])
    assert_array_equal(index.query(nodes[7:8], k)[1], found[7:8])


def test_a_group_that_is_scattered_over_the_cells_is_found_through_its_members(monkeypatch):
    monkeypatch.setattr(inverted_file, "_CELL_NODES", 40)
    monkeypatch.setattr(inverted_file, "_SAMPLED", 4)
    X = np.pad(np.random.default_rng(0).normal(size=(6000, 20)), ((0, 0), (0, 1)))
    X[5:305:10, -1] = 20  # k-means reads every tenth row, and misses these.
    index, nodes = index_of(X)
    is_member = nodes[:, -1] > 0
    assert is_member[index.cells.lists[is_member]].mean() < 0.4
    assert is_member[index.query(nodes[is_member], 18)[1]].mean() > 0.7


def test_removed_nodes_are_not_found_and_missing_ones_are_infinitely_far():
    index, nodes = index_of(np.random.default_rng(0).normal(size=(3000, 6)))
    kept = nodes[:, 0] > 0
    assert recall(index[kept].query(nodes[kept], 8)[1], nearest(nodes[kept], nodes[kept], 8)[1]) > 0.95
    squared, found = index.query(nodes[:1], 2900)
    assert np.isinf(squared[0, -1])
    assert len(set(found[np.isfinite(squared)])) == np.isfinite(squared).sum()
