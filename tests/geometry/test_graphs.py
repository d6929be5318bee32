import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.graphs import join_components, shortest_bridges


@pytest.mark.parametrize("n_labels", [2, 3, 11])
def test_each_label_gets_its_shortest_link_to_another(n_labels):
    points, labels = np.random.default_rng(0).random((80, 3)), np.arange(80) % n_labels
    across = np.where(labels[:, None] == labels, np.inf, cdist(points, points))
    starts, ends = shortest_bridges(points, labels)
    assert_array_equal(labels[starts], np.arange(n_labels))
    assert_allclose(across[starts, ends], [across[labels == label].min() for label in range(n_labels)])


def test_joining_single_points_gives_their_minimum_spanning_tree():
    points = np.random.default_rng(0).random((60, 2))
    links, distances = join_components(csr_array((60, 60), dtype=bool), points), cdist(points, points)
    assert triu(links).nnz == 59
    assert_allclose(distances[triu(links).nonzero()].sum(), minimum_spanning_tree(distances).sum())
