"""Every exact route against POT, on coordinates and weights that span many orders of magnitude."""

import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import expit

from skmanifoldot import WassersteinTransport

SHAPES = {
    "normal": lambda rng, Z: Z,
    "ties": lambda rng, Z: np.round(2 * Z),
    "near ties": lambda rng, Z: np.round(2 * Z) + 10 ** rng.uniform(-15, -6) * rng.normal(size=Z.shape),
    "saturated": lambda rng, Z: expit(3 * Z - 45 * (rng.random((len(Z), 1)) < 0.9)),
    "any magnitude": lambda rng, Z: Z * 10 ** rng.uniform(-30, 0, Z.shape),
    "heavy tails": lambda rng, Z: Z / rng.random((len(Z), 1)) ** 3,
    "units": lambda rng, Z: Z * 10 ** rng.uniform(-8, 8, Z.shape[1]),
    "clusters": lambda rng, Z: Z + 1e6 * (np.arange(len(Z))[:, None] % 2),
    "offset": lambda rng, Z: Z + 10 ** rng.uniform(0, 9),
}
# Columns, the most rows, and the solver. Past 300 rows the dense route leaves POT for the simplex.
ROUTES = {"sorting": (1, 300, "auto"), "pot": (2, 60, "dense"), "simplex": (3, 420, "dense")}
ROUTES["multiscale"] = (2, 420, "multiscale")


def draw(route, seed, x_shape, y_shape, decades):
    rng, (n_columns, most, solver) = np.random.default_rng(seed), ROUTES[route]
    n, m = 2 * rng.integers(3 * most // 8, most // 2, 2)
    X, Y = (SHAPES[shape](rng, rng.normal(size=(k, n_columns))) for shape, k in ((x_shape, n), (y_shape, m)))
    a, b = (w / w.sum() for w in np.split(10 ** rng.uniform(-decades, 0, n + m), [n]))
    return X, a, Y, b, WassersteinTransport(Y, target_weight=b, solver=solver).fit(X, sample_weight=a)


def assert_certified(X, a, Y, b, model):
    costs, plan = cdist(X, Y, "sqeuclidean"), model.coupling_.toarray()
    assert_allclose(np.r_[plan.sum(axis=1), plan.sum(axis=0)], np.r_[a, b], rtol=1e-8, atol=1e-14)
    assert_allclose(model.cost_, (plan * costs).sum(), rtol=1e-11)
    assert 0 <= model.duality_gap_ <= 2e-9 * model.cost_
    rival = (ot.emd(a, b, costs / costs.max(), numItermax=10**8) * costs).sum()
    # POT rounds each flow by a share of the total mass, which may spare it some of the dearest moves.
    assert model.cost_ <= rival * (1 + 2e-9) + 1e-15 * costs.max()
    u, v = model.source_potential_[:, None], model.target_potential_
    assert (u + v - costs <= 1e-14 * (np.abs(u) + np.abs(v) + costs) + 1e-10 * model.cost_).all()


shapes = st.sampled_from(list(SHAPES))


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=40)
@given(seed=st.integers(0, 2**31), x_shape=shapes, y_shape=shapes, decades=st.sampled_from([0, 3, 12]))
def test_the_plan_is_certified_on_the_callers_costs(route, seed, x_shape, y_shape, decades):
    assert_certified(*draw(route, seed, x_shape, y_shape, decades))


@pytest.mark.parametrize("solver", ["dense", "multiscale"])
@pytest.mark.parametrize("move", [0, 1e-12, 1e-6])
def test_so_is_a_plan_that_hardly_moves_anything(solver, move):
    X, noise = np.random.default_rng(0).normal(size=(2, 350, 2))
    model = WassersteinTransport(X + move * noise, solver=solver).fit(X)
    assert_allclose(model.cost_, ((X + move * noise - X) ** 2).sum(axis=1).mean())
    assert model.duality_gap_ <= 1e-9 * model.cost_ + 1e-40


@pytest.mark.parametrize("solver", ["dense", "multiscale"])
@pytest.mark.parametrize("seed", [0, 114, 183, 661, 871])
def test_clusters_of_every_size_and_distance_are_each_solved_in_full(solver, seed):
    """Potentials of 1e22 can swamp the costs, and the tree of boxes has to hand some of these over."""
    rng = np.random.default_rng(seed)
    k = rng.integers(2, 30)
    centres, counts = rng.normal(size=(k, 2)) * 10 ** rng.uniform(0, 12, (k, 1)), rng.integers(1, 8, k)
    spreads = (10 ** rng.uniform(-6, 0, (k, 1))).repeat(counts, axis=0)
    X, Y = centres.repeat(counts, axis=0) + spreads * rng.normal(size=(2, counts.sum(), 2))
    costs = cdist(X, Y, "sqeuclidean")
    model = WassersteinTransport(Y, solver=solver).fit(X)
    assert_allclose(model.cost_, costs[linear_sum_assignment(costs)].mean(), rtol=2e-9)
