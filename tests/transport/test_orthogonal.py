import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import orthogonal_procrustes
from scipy.ndimage import gaussian_filter1d
from scipy.stats import ortho_group

from skmanifoldot import OrthogonalTransport
from skmanifoldot.transport._alignment.moments import MomentFit, moment_tensor

pytestmark = pytest.mark.filterwarnings("error")


def lopsided(rng, n, n_columns):
    return rng.exponential(size=(n, n_columns)) * np.geomspace(1, 0.1, n_columns)


def error(model, X, truth):
    return np.linalg.norm(model.transform(X) - truth) / np.linalg.norm(truth - truth.mean(axis=0))


def anchors_of(truth, count):
    return np.where(np.arange(len(truth))[:, None] < count, truth, np.nan)


@pytest.mark.parametrize("n_columns", [1, 2, 3, 6, 10])
def test_a_lopsided_shape_needs_no_pairs(n_columns):
    rng = np.random.default_rng(0)
    turn = -np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0]
    X, Y = lopsided(rng, 3000, n_columns), lopsided(rng, 2500, n_columns)
    model = OrthogonalTransport(Y @ turn - 4).fit(X)
    assert not model.ambiguous_
    assert model.margin_ > 1
    assert error(model, X, X @ turn - 4) < 0.08
    assert_allclose(model.transform(X), X @ model.rotation_ + model.shift_, atol=1e-12)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)


def test_columns_that_differ_only_a_little_in_scale_are_told_apart():
    X, Y = np.random.default_rng(0).beta(2, 5, (2, 4000, 6)) * np.arange(1, 7)
    assert error(OrthogonalTransport(-Y[:, ::-1]).fit(X), X, -X[:, ::-1]) < 0.08


def test_columns_of_equal_variance_are_told_apart_by_their_skewness():
    shapes, turn = np.geomspace(0.7, 12, 7), ortho_group.rvs(7, random_state=0)
    X, Y = np.random.default_rng(0).gamma(shapes, shapes**-0.5, (2, 10_000, 7))
    with warnings.catch_warnings(action="ignore"):
        assert error(OrthogonalTransport(Y @ turn).fit(X), X, X @ turn) < 0.08


def test_two_like_columns_among_many_are_admitted_as_a_symmetry():
    X, Y = np.random.default_rng(9).exponential(size=(2, 4000, 11)) * 1.35 ** np.r_[0:10, 9]
    with pytest.warns(UserWarning, match="Another map fits"):
        OrthogonalTransport(Y @ ortho_group.rvs(11, random_state=9)).fit(X)


@given(seed=st.integers(0, 2**31), exponent=st.integers(-9, 9))
def test_a_shuffled_copy_is_matched_exactly_in_any_unit(seed, exponent):
    rng = np.random.default_rng(seed)
    X = lopsided(rng, 40, 2)
    truth = (X @ ortho_group.rvs(2, random_state=rng) + 100) * 10.0**exponent
    assert error(OrthogonalTransport(rng.permutation(truth), scale=True).fit(X), X, truth) < 1e-7


SYMMETRIC = {
    "interval": lambda rng: rng.random((1000, 1)),
    "disc": lambda rng: rng.normal(size=(1000, 2)),
    "one mirror": lambda rng: np.c_[lopsided(rng, 1000, 2), rng.normal(size=1000)],
    "equal columns": lambda rng: rng.exponential(size=(1000, 2)),
    "half turn": lambda rng: (lopsided(rng, 1000, 2) + 0.3) * rng.choice([-1, 1], (1000, 1)),
}


@pytest.mark.parametrize("draw", SYMMETRIC.values(), ids=SYMMETRIC)
def test_a_symmetry_is_admitted_and_anchors_settle_it(draw):
    rng = np.random.default_rng(0)
    X, Y = draw(rng), -draw(rng)
    with pytest.warns(UserWarning, match="anchors"):
        assert OrthogonalTransport(Y).fit(X).margin_ < 1
    assert error(OrthogonalTransport(Y).fit(X, anchors=anchors_of(-X, 6)), X, -X) < 1e-5


def test_an_anchor_settles_a_mirror_unless_it_lies_on_it():
    rng = np.random.default_rng(0)
    X, Y = np.stack([rng.exponential(size=(2, 2000)), rng.uniform(-1, 1, (2, 2000))], axis=2)
    X[0] = 2, 0.9
    assert error(OrthogonalTransport(Y).fit(X, anchors=anchors_of(X, 1)), X, X) < 0.08
    X[0] = 2, 0
    with pytest.warns(UserWarning, match="anchors"):
        OrthogonalTransport(Y).fit(X, anchors=anchors_of(X, 1))


def test_rough_anchors_only_choose_among_the_symmetries():
    rng = np.random.default_rng(0)
    X, Y = rng.random((2, 20_000, 2))
    anchors = anchors_of(X[:, ::-1] + 0.06 * rng.normal(size=X.shape), 8)
    assert error(OrthogonalTransport(Y).fit(X, anchors=anchors), X, X[:, ::-1]) < 0.02


def test_exact_anchors_outweigh_a_target_that_covers_other_ground():
    X = np.random.default_rng(0).random((5000, 2))
    model = OrthogonalTransport(3 * X[X.sum(axis=1) < 0.9], scale=True).fit(X, anchors=anchors_of(3 * X, 5))
    assert error(model, X, 3 * X) < 1e-4


def test_redundant_columns_change_nothing():
    rng = np.random.default_rng(0)
    X, Y = (lopsided(rng, 2000, 2) @ ortho_group.rvs(30, random_state=0)[:2] for _ in range(2))
    model = OrthogonalTransport(Y[:, ::-1]).fit(X)
    assert error(model, X, X[:, ::-1]) < 0.08
    assert_allclose(model.rotation_ @ model.rotation_.T, np.eye(30), atol=1e-12)


def test_integer_weights_are_repeated_rows():
    rng = np.random.default_rng(0)
    X, Y, counts = lopsided(rng, 500, 2), lopsided(rng, 500, 2), rng.integers(3, size=500)
    repeated = OrthogonalTransport(Y).fit(X.repeat(counts, axis=0))
    assert_allclose(OrthogonalTransport(Y).fit_transform(X, sample_weight=counts), repeated.transform(X))


def test_a_flat_shape_is_matched_through_noise_in_many_columns():
    rng = np.random.default_rng(0)
    X, Y = np.pad(lopsided(rng, 2000, 3), [(0, 0), (0, 17)]).reshape(2, 1000, 20) + 0.005 * rng.normal(
        size=(2, 1000, 20)
    )
    assert error(OrthogonalTransport(Y[:, ::-1]).fit(X), X, X[:, ::-1]) < 0.12


def test_many_dimensions_need_anchors():
    X = np.random.default_rng(0).normal(size=(200, 25))
    with pytest.warns(UserWarning, match="26 or more"):
        OrthogonalTransport(-X).fit(X)
    assert error(OrthogonalTransport(-X).fit(X, anchors=anchors_of(-X, 40)), X, -X) < 1e-9


@pytest.mark.parametrize(
    ("anchors", "cause"), [(np.ones((2, 3)), "one entry"), (np.diag([np.nan] * 3), "partly")]
)
def test_bad_anchors_are_refused(anchors, cause):
    with pytest.raises(ValueError, match=cause):
        OrthogonalTransport(np.eye(3)).fit(np.eye(3), anchors=anchors)


def test_moments_turn_with_the_sample_at_the_stated_slopes():
    X, mass = np.random.default_rng(0).normal(size=(300, 3)) / 2, np.full(300, 1 / 300)
    unit = np.c_[X, np.ones(300)] / np.sqrt(1 + (X**2).sum(axis=1, keepdims=True))
    assert_allclose(
        moment_tensor(X, mass, 3), np.einsum("n,ni,nj,nk->ijk", mass, unit, unit, unit), atol=1e-15
    )

    turn = ortho_group.rvs(3, random_state=0)
    fit = MomentFit.between((X, mass, 300), (X @ turn, mass, 300), 5)
    assert_allclose(fit.residuals(fit.rotated(turn)), 0, atol=1e-9)
    nudged = turn @ [[1, 0, 1e-7], [0, 1, 0], [-1e-7, 0, 1]]
    assert_allclose(fit.residuals(fit.rotated(nudged)) / 1e-7, fit.slopes(fit.rotated(turn))[:, 1], atol=1e-3)


def walks(seed, n=3000):
    """Two random walks in a box, which have met only a part of it."""
    steps = 0.02 * np.random.default_rng(seed).normal(size=(2, n, 2))
    return np.abs((steps.cumsum(axis=1) + 0.5) % 2 - 1) * [1.6, 1]


@pytest.mark.parametrize("seed", range(3))
def test_short_walks_are_no_evidence_against_a_symmetry(seed):
    X, Y = walks(seed)
    with pytest.warns(UserWarning, match="trajectory"):
        assert OrthogonalTransport(Y).fit(X).ambiguous_


def test_the_shapes_of_short_walks_do_not_spoil_rough_anchors():
    errors = []
    for seed in range(4):
        (X, Y), rng = walks(seed), np.random.default_rng(seed)
        anchors = np.full(X.shape, np.nan)
        points, images = X[::300], X[::300] + 0.03 * rng.normal(size=(10, 2))
        anchors[::300] = images
        turn = orthogonal_procrustes(points - points.mean(axis=0), images - images.mean(axis=0))[0]
        alone = (X - points.mean(axis=0)) @ turn + images.mean(axis=0)
        moved = OrthogonalTransport(Y).fit_transform(X, anchors=anchors)
        errors.append([np.linalg.norm(moved - X), np.linalg.norm(alone - X)])
    ours, procrustes = np.mean(errors, axis=0)
    assert ours < 1.1 * procrustes


def test_sorted_rows_are_not_taken_for_a_walk():
    X, Y = (lopsided(np.random.default_rng(seed), 2000, 2) for seed in range(2))
    expected = OrthogonalTransport(Y).fit(X).rotation_
    assert_allclose(OrthogonalTransport(Y[Y[:, 0].argsort()]).fit(X[X[:, 1].argsort()]).rotation_, expected)


def test_the_warning_does_not_ask_for_anchors_that_it_has():
    X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 1000, 2))
    X[:30, 1] = 0
    with pytest.warns(UserWarning, match="The 30 anchors do not settle"):
        OrthogonalTransport(Y).fit(X, anchors=anchors_of(X, 30))


def test_a_far_cluster_counts_in_both_shapes():
    X, Y = (lopsided(np.random.default_rng(seed), 4000, 2) for seed in range(2))
    X[:396] += 200
    Y[:404] += 200
    assert error(OrthogonalTransport(-Y).fit(X), X, -X) < 0.03


@pytest.mark.parametrize("shuffled", [False, True])
def test_anchors_from_two_rough_trials_do_not_spoil_the_shapes(shuffled):
    errors = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        motion = gaussian_filter1d(rng.normal(size=(3, 6000, 3)), 4, axis=1) * 3.8
        X, Y = np.exp(motion[:2] / 2) * [2, 1.4, 1]
        in_trial = np.arange(6000)[:, None] % 3000 < 15
        anchors = np.where(in_trial, X + 0.4 * motion[2], np.nan)
        order = rng.permutation(6000) if shuffled else slice(None)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            errors.append(error(OrthogonalTransport(Y).fit(X[order], anchors=anchors[order]), X, X))
    assert np.median(errors) < 0.2
