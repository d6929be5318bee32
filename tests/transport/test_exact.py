"""The exact solvers, against POT and against their own certificates checked pair by pair."""

import _thread
import signal
import threading

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skmanifoldot.transport._exact import simplex
from skmanifoldot.transport._exact.any_cost import solve_table
from skmanifoldot.transport._exact.multiscale import solve_multiscale
from skmanifoldot.transport._exact.tables import ComputedTable, StoredTable
from skmanifoldot.transport._problem import multiscale_wins


def solve(X, Y, a=None, b=None, **options):
    a, b = (ot.unif(len(Z)) if w is None else w / w.sum() for Z, w in ((X, a), (Y, b)))
    return solve_multiscale(X, a, Y, b, **{"n_threads": 1, **options}), a, b


def assert_optimal(plan, X, a, Y, b):
    """A feasible plan, and feasible potentials of the same value, are optimal by weak duality."""
    costs, u, v = cdist(X, Y, "sqeuclidean"), plan.source_potential, plan.target_potential
    assert plan.coupling.matrix().data.min() > 0
    assert plan.coupling.matrix().nnz < len(X) + len(Y)
    assert_allclose(plan.coupling.matrix().sum(axis=1), a, rtol=1e-8)
    assert_allclose(plan.coupling.matrix().sum(axis=0), b, rtol=1e-8)
    assert_allclose(plan.coupling.matrix().multiply(costs).sum(), plan.cost, rtol=1e-12)
    size = np.abs(u)[:, None] + np.abs(v) + plan.cost
    assert (u[:, None] + v - costs <= 1e-13 * size).all()
    rounding = 1e-10 * (a @ np.abs(u) + b @ np.abs(v)) + 1e-30
    assert abs(plan.cost - a @ u - b @ v) <= rounding
    assert 0 <= plan.duality_gap <= rounding


def lattice(side):
    return np.indices((side, side), float).reshape(2, -1).T


def on_circle(angles):
    return np.c_[np.cos(angles), np.sin(angles)]


def problems(random):
    X, Y = random.normal(size=(400, 2)), random.random((311, 2))
    towns = 1e4 * random.normal(size=(5, 2))
    return {
        "equal": (X, random.random((400, 2))),
        "unequal": (X, Y),
        "more targets": (Y, X),
        "very unequal": (random.normal(size=(5000, 2)), Y[:7]),
        "one target": (X, Y[:1]),
        "one each": (X[:1], Y[:1]),
        "weights": (X, Y, random.random(400), random.exponential(size=311)),
        "wide weights": (X, Y, 10 ** random.uniform(-40, 0, 400), 10 ** random.uniform(-9, 0, 311)),
        "heavy points": (X, Y, np.r_[400, np.ones(399)], np.r_[np.ones(310), 200]),
        "lattices": (lattice(20), lattice(20) * [1, 0.5] + 3),
        "decimal lattices": (0.1 * lattice(21), 0.3 * lattice(14) + 0.7),
        "duplicates": (np.round(X), np.round(3 * Y)),
        "same sample": (X, X[::-1]),
        "one place": (np.ones((50, 2)), Y),
        "crossed lines": (X * [1, 0], Y * [0, 1]),
        "crossed needles": (X * [1e4, 1], Y * [1, 1e4]),
        "curve": (on_circle(6 * random.random(400)), Y),
        "clusters": (X + towns[random.integers(5, size=400)], Y + towns[random.integers(5, size=311)]),
        "heavy tails": (random.standard_cauchy((400, 2)), random.standard_cauchy((311, 2))),
        "outlier in small units": (np.r_[1e-9 * X, [[1e3, 0]]], Y),
        "offset": (X + 1e8, Y + 1e8),
        **{
            f"{d} columns": (random.normal(size=(300, d)), random.random((257, d))) for d in (1, 3, 5, 10, 60)
        },
    }


@pytest.mark.parametrize("kind", problems(np.random.default_rng(0)))
def test_agrees_with_pot(kind):
    X, Y, *weights = problems(np.random.default_rng(1))[kind]
    plan, a, b = solve(X, Y, *weights)
    assert_optimal(plan, X, a, Y, b)
    costs = cdist(X, Y, "sqeuclidean")
    peer = costs.max() * ot.emd2(a, b, costs / costs.max())
    assert_allclose(plan.cost, peer, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("p", [0.5, 1, 2])
@pytest.mark.parametrize("kind", problems(np.random.default_rng(0)))
def test_the_solver_for_any_cost_proves_its_plan(kind, p, is_stored):
    X, Y, *weights = problems(np.random.default_rng(0))[kind]
    X, weights = X[:1000], weights or (np.ones(len(X[:1000])), np.ones(len(Y)))
    costs, (a, b) = cdist(X, Y) ** p, (w / w.sum() for w in weights)
    table = StoredTable(costs) if is_stored else ComputedTable.of(lambda x, y: cdist(x, y) ** p, X, Y, 1)
    plan = solve_table(table, a, b)
    u, v = plan.source_potential, plan.target_potential
    assert_allclose(plan.coupling.matrix().sum(axis=1), a, rtol=1e-8)
    assert_allclose(plan.coupling.matrix().sum(axis=0), b, rtol=1e-8)
    assert (u[:, None] + v - costs <= 1e-13 * (np.abs(u)[:, None] + np.abs(v) + plan.cost)).all()
    assert_allclose(
        [plan.coupling.matrix().multiply(costs).sum(), a @ u + b @ v], plan.cost, rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize(
    ("m", "n_features", "weighted"), [(3000, 2, False), (2203, 2, True), (3000, 9, False)]
)
def test_subdomains_give_the_same_optimal_plan_on_any_number_of_threads(m, n_features, weighted):
    random = np.random.default_rng(2)
    X, Y = random.normal(size=(3000, n_features)), random.random((m, n_features))
    weights = (random.random(3000), random.random(m)) if weighted else ()
    plan, a, b = solve(X, Y, *weights)
    assert_optimal(plan, X, a, Y, b)
    threaded = solve(X, Y, *weights, n_threads=3)[0]
    assert (plan.coupling.matrix() != threaded.coupling.matrix()).nnz == 0
    assert_array_equal(plan.source_potential, threaded.source_potential)


def test_the_gradient_of_a_convex_function_is_recovered_one_to_one():
    X = np.random.default_rng(3).normal(size=(20_001, 2))
    plan = solve(X, X * (1 + (X**2).sum(axis=1, keepdims=True)), n_threads=2)[0]
    assert_array_equal(plan.coupling.matrix().indices, np.arange(len(X)))


@pytest.mark.parametrize("distance", [1e3, 1e9])
def test_clusters_that_trade_nothing_are_each_solved_in_full(distance):
    random = np.random.default_rng(4)
    X, Y = random.normal(size=(2, 150, 2)), random.random((2, 100, 2))
    X[1] += distance
    Y[1] += distance
    apart = np.mean([ot.emd2([], [], cdist(x, y, "sqeuclidean")) for x, y in zip(X, Y, strict=True)])
    plan = solve(np.concatenate(X), np.concatenate(Y))[0]
    assert_allclose(plan.cost, apart, rtol=1e-10)
    assert plan.duality_gap < 1e-10 * plan.cost


def test_an_outlier_leaves_the_others_optimal():
    X, Y = np.random.default_rng(5).normal(size=(2, 500, 2))
    X[0] = 1e10
    matched = Y[solve(X, Y)[0].coupling.matrix().indices[1:]]
    costs = cdist(X[1:], matched, "sqeuclidean")
    assert_allclose(costs.diagonal().mean(), ot.emd2([], [], costs), rtol=1e-12)


def test_an_outlying_target_of_no_weight_does_not_spoil_the_proof():
    X, Y = np.random.default_rng(5).normal(size=(2, 200, 2))
    Y[0] = 1e10
    plan, a, b = solve(X, Y, None, np.r_[1e-40, np.ones(199)])
    assert_optimal(plan, X, a, Y, b)


@given(
    seed=st.integers(0, 2**32 - 1),
    n=st.integers(1, 80),
    m=st.integers(1, 80),
    n_features=st.integers(1, 4),
    decimals=st.sampled_from([0, 1, 12]),
)
def test_small_problems_with_ties_are_optimal(seed, n, m, n_features, decimals):
    random = np.random.default_rng(seed)
    X, Y = (random.normal(size=(size, n_features)).round(decimals) for size in (n, m))
    plan, a, b = solve(X, Y, random.integers(1, 4, n), random.integers(1, 4, m))
    assert_optimal(plan, X, a, Y, b)


@given(seed=st.integers(0, 2**32 - 1), x_power=st.integers(-100, 100), y_power=st.integers(-100, 100))
def test_the_plan_ignores_row_order_rotation_shift_and_units(seed, x_power, y_power):
    random = np.random.default_rng(seed)
    X, Y = random.normal(size=(90, 3)), random.normal(size=(70, 3))
    rows, rotation = random.permutation(90), np.linalg.qr(random.normal(size=(3, 3)))[0]
    moved = solve((X[rows] @ rotation + 50) * 10.0**x_power, (Y @ rotation - 7) * 10.0**y_power)[0]
    assert_allclose(
        moved.coupling.matrix().toarray(), solve(X, Y)[0].coupling.matrix().toarray()[rows], atol=1e-14
    )


def test_weights_that_underflow_are_still_sent_somewhere():
    X, Y = np.random.default_rng(6).normal(size=(2, 100, 2))
    plan = solve(X, Y, np.r_[1, np.full(99, 5e-324)])[0]
    assert (plan.coupling.matrix().sum(axis=1) > 0).all()
    assert_allclose(plan.cost, ((Y - X[0]) ** 2).sum(axis=1).mean())


@pytest.mark.parametrize(("unit", "outlier"), [(1, 1e200), (1e-100, 1e100), (1e200, 1e200)])
def test_values_whose_squares_overflow_are_refused(unit, outlier):
    X, Y = unit * np.random.default_rng(6).normal(size=(2, 100, 2))
    X[0] = outlier
    with pytest.raises(ValueError, match="overflow"):
        solve(X, Y)


def test_read_only_input_and_a_progress_bar(capsys):
    samples = np.random.default_rng(6).random((2, 100, 2))
    samples.flags.writeable = False
    solve(*samples)
    assert capsys.readouterr().err == ""
    solve(*samples, verbose=True)
    assert "Exact transport" in capsys.readouterr().err


def test_an_interrupt_during_a_sweep_stops_the_solve(monkeypatch, request):
    # A shell starts background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    plan, once = simplex.Simplex.plan, threading.Lock()

    def interrupt(simplex):
        if threading.current_thread() is not threading.main_thread() and once.acquire(blocking=False):
            _thread.interrupt_main()
        return plan(simplex)

    monkeypatch.setattr(simplex.Simplex, "plan", interrupt)
    with pytest.raises(KeyboardInterrupt):
        solve(*np.random.default_rng(7).random((2, 5000, 2)), n_threads=2)


def test_only_small_problems_are_left_to_the_dense_solver():
    assert not multiscale_wins(100, 100, 2)
    assert all(multiscale_wins(5000, 5000, n_features) for n_features in (2, 3, 5, 10))
