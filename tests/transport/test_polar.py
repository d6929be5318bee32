import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skmanifoldot import polar_factorization

X = np.random.default_rng(0).normal(size=(80, 2))


def test_a_shuffle_before_a_convex_gradient_is_recovered():
    shuffled = np.random.default_rng(1).permutation(X)
    transport, rearranged = polar_factorization(X, np.sinh(shuffled))
    assert_array_equal(rearranged, shuffled)
    assert_allclose(transport.transform(X), np.sinh(X))


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "geodesic"])
def test_a_map_that_merges_rows_is_factorised(metric):
    images = np.round(X[:, ::-1])
    transport, rearranged = polar_factorization(X, images, metric=metric)
    assert_array_equal(np.unique(rearranged, axis=0), np.unique(X, axis=0))
    assert_allclose(transport.transform(rearranged), images, atol=1e-12)


def test_frames_are_matched_by_name_and_flat_samples_are_columns():
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert_array_equal(polar_factorization(frame, 2 * frame[["b", "a"]])[1], X)
    assert_array_equal(polar_factorization([1, 2, 3], [9, 5, 7])[1], [[3], [1], [2]])


def test_samples_without_a_factorisation_are_refused():
    with pytest.raises(ValueError, match="repeated rows"):
        polar_factorization([0, 0, 1], [5, 5, 3])
    with pytest.raises(ValueError, match="SX has shape"):
        polar_factorization(X, X[:5])
