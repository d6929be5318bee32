"""Rows that a plan has not seen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skmanifoldot import WassersteinTransport
from skmanifoldot.transport._gaussian import Moments


@pytest.mark.parametrize("n_columns", [3, 80])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "mahalanobis", "canberra"])
def test_they_have_the_spread_of_the_other_sample_both_ways(n_columns, metric):
    X, Y, new = np.random.default_rng(0).normal(size=(3, 400, n_columns))
    model = WassersteinTransport(2 * Y + 1, metric=metric).fit(X + 1)
    assert model.transform(new + 1).std(axis=0).mean() == pytest.approx(2, rel=0.12)
    assert model.inverse_transform(2 * new + 1).std(axis=0).mean() == pytest.approx(1, rel=0.12)


@pytest.mark.parametrize("options", [{}, {"class_reg": 0.1}, {"metric": "seuclidean"}])
def test_a_gain_and_an_offset_in_each_column_are_followed_exactly(options):
    X, new = np.random.default_rng(0).normal(size=(2, 300, 40))
    gains = np.geomspace(0.5, 3, 40)
    model = WassersteinTransport(gains * X + 3, **options).fit(X, X[:, 0] > 0)
    new = new.clip(X.min(axis=0), X.max(axis=0))
    assert_allclose(model.transform(new), gains * new + 3, atol=1e-6)
    assert_allclose(model.inverse_transform(gains * new + 3), new, atol=1e-6)


def test_under_entropy_and_labels_they_are_spread_like_the_training_rows():
    X, Y, new = np.random.default_rng(0).normal(size=(3, 300, 30))
    model = WassersteinTransport(Y, reg=1, class_reg=0.5).fit(X, X[:, 0] > 0)
    assert model.transform(new).std() == pytest.approx(model.transform(X).std(), rel=0.1)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_the_map_is_continuous_in_many_columns(metric):
    X, Y = np.random.default_rng(0).normal(size=(2, 100, 20))
    model = WassersteinTransport(Y, metric=metric).fit(X)
    coarse, fine = (
        np.abs(np.diff(model.transform(np.linspace(X[0], X[1], n)), axis=0)).max() for n in (300, 3000)
    )
    assert fine < coarse / 5


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "seuclidean"])
def test_units_and_batches_do_not_matter(metric):
    X, Y, new = np.random.default_rng(0).gamma(2, size=(3, 200, 10))
    expected = WassersteinTransport(Y, metric=metric).fit(X).transform(new)
    model = WassersteinTransport(1e-6 * Y + 1e-3, metric=metric).fit(1e-6 * X + 1e-3)
    moved = np.concatenate([model.transform(1e-6 * rows + 1e-3) for rows in (new[:1], new[1:])])
    assert_allclose((moved - 1e-3) * 1e6, expected, atol=1e-6)


def test_neighbours_are_those_of_the_cost():
    def around(u, v):
        return np.abs(np.angle(np.exp(1j * (u - v)))).sum()

    X, Y, new = np.random.default_rng(0).uniform(0, 6, (3, 40, 2))
    for metric, same in (("cosine", 30 * new), (around, new + 2 * np.pi)):
        model = WassersteinTransport(Y, metric=metric).fit(X)
        assert_allclose(model.transform(same), model.transform(new))


def test_outliers_of_the_target_drag_no_more_than_their_share():
    X, Y, new = np.random.default_rng(0).normal(size=(3, 800, 8))
    Y[:8] *= 25
    assert (np.linalg.norm(WassersteinTransport(Y).fit(X).transform(new), axis=1) > 8).mean() <= 0.01


def test_nearly_equal_rows_are_close_under_jensen_shannon():
    X, Y = np.random.default_rng(0).random((2, 50, 4))
    model = WassersteinTransport(Y, metric="jensenshannon").fit(X)
    assert_allclose(model.transform(X + 1e-10), model.transform(X), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_past_the_subsample_of_the_moments_they_follow_the_true_map_both_ways(seed):
    X, Y, new = np.random.default_rng(seed).normal(size=(3, 5000, 2))
    gains = np.array([0.5, 3])
    model = WassersteinTransport(gains * Y).fit(X)
    assert np.median(np.abs(model.transform(new) / gains - new)) < 0.1
    assert np.median(np.abs(model.inverse_transform(gains * new) - new)) < 0.1


def test_the_moments_of_many_pairs_keep_each_row_beside_its_image():
    rows = np.random.default_rng(0).lognormal(size=(6000, 3))
    source, target = Moments.of_pairs(rows, 1 / rows, np.ones(len(rows)))
    assert len(source.centred) < len(rows)
    assert_allclose((source.centred + source.mean) * (target.centred + target.mean), 1)
    assert_allclose(target.covariance(), np.cov(1 / rows.T, bias=True))
