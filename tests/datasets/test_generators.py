import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import odeint
from scipy.spatial.distance import pdist

from skmanifoldot import datasets
from tests.oracles import lorenz_flow

GENERATORS = [getattr(datasets, name) for name in datasets.__all__ if name.startswith("make_")]
CURVES = [
    (datasets.make_fold, datasets.fold),
    (datasets.make_many_folds, datasets.many_folds),
    (datasets.make_closed_curve, lambda s: datasets.closed_curve(s)[:, 1]),
]


@pytest.mark.parametrize("make", GENERATORS)
def test_a_seed_fixes_the_state_and_noise_changes_only_the_readings(make):
    clean, state, *_ = make(1000, noise=0, random_state=3)
    noisy, same_state, *_ = make(1000, noise=0.1, random_state=3)
    assert_array_equal(state, same_state)
    assert np.std(np.asarray(noisy - clean)) == pytest.approx(0.1, rel=0.06)
    assert not np.allclose(make(1000, random_state=np.random.RandomState(0))[1], state)


@pytest.mark.parametrize("make", GENERATORS)
def test_bad_parameters_are_named(make):
    with pytest.raises(ValueError, match=r"n_samples|n_bursts"):
        make(0)
    with pytest.raises(ValueError, match="noise"):
        make(5, noise=-1)


@pytest.mark.parametrize(("make", "read"), CURVES)
def test_histories_end_at_a_uniform_state(make, read):
    histories, state = make(length=4, step=0.05, random_state=0)
    assert_allclose(histories[:, -1], read(state))
    assert_allclose(histories[:, 0], read(state - 0.15), atol=1e-12)
    assert stats.kstest(state, "uniform").pvalue > 0.01


@pytest.mark.parametrize(("make", "read"), CURVES)
def test_default_histories_keep_distant_states_apart(make, read):
    histories, state = make(600, random_state=0)
    apart = pdist(state[:, None])
    assert pdist(histories)[np.minimum(apart, 1 - apart) > 0.1].min() > 0.08


def test_the_loop_has_constant_speed_and_closes():
    points = datasets.closed_curve(np.linspace(-0.5, 0.5, 20_001))
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    assert_allclose(steps, steps.mean(), rtol=1e-4)
    assert_allclose(points[0], points[-1])


def test_cusp_histories_move_in_the_chosen_coordinate():
    histories, state = datasets.make_cusp(50, random_state=0)
    x, beta1 = state.T
    assert_allclose(histories[:, 2], (x + 0.5) ** 3 - beta1 * (x + 0.5))
    histories, _ = datasets.make_cusp(50, moving="beta1", random_state=0)
    assert_allclose(histories[:, 0], np.c_[beta1 - 0.5, x**3 - (beta1 - 0.5) * x])


@pytest.mark.parametrize("make", [datasets.make_cusp_bursts, datasets.make_mushroom_bursts])
def test_bursts_are_isotropic_in_the_hidden_coordinates(make):
    _, state, bursts = make(3, 4000, spread=0.02, random_state=0)
    assert_allclose(np.cov(state[bursts == 1].T) / 0.02**2, np.eye(2), atol=0.1)


def test_the_walk_fills_the_square_in_small_steps():
    X, state = datasets.make_mushroom_walk(random_state=0)
    assert_allclose(X[:, 0], state[:, 0] + state[:, 1] ** 3)
    assert_allclose(np.diff(state, axis=0).std(axis=0), 0.02, rtol=0.03)
    assert_allclose([state.min(), state.max()], [0, 1], atol=1e-3)


def test_the_lorenz_states_follow_the_equations():
    state = datasets.make_lorenz(20, step=0.05, random_state=0)[1]
    assert_allclose(state, odeint(lorenz_flow, state.iloc[0], 0.05 * np.arange(20), tfirst=True), atol=1e-2)
