import pickle

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial import distance
from scipy.spatial.distance import cdist

from skmanifoldot import WassersteinTransport
from skmanifoldot import _memory as memory
from skmanifoldot._geometry.distances import squared_distances

seeds = st.integers(0, 2**31)
ROUTES = [{"solver": "dense"}, {"solver": "multiscale"}, {"reg": 0.1}]


def rms(errors):
    return np.sqrt((errors**2).sum(axis=1).mean())


@pytest.mark.parametrize(
    ("n_columns", "options"),
    [
        (2, {"solver": "dense"}),
        (2, {"solver": "multiscale"}),
        (1, {}),
        (1, {"p": 1}),
        (1, {"p": 3.5}),
        (1, {"p": 0.5}),
        (3, {"metric": "cityblock", "p": 1}),
        (3, {"metric": "chebyshev", "p": 3}),
    ],
)
@given(seed=seeds, n=st.integers(1, 40), m=st.integers(1, 40), decimals=st.sampled_from([0, 8]))
def test_the_potentials_prove_the_plan_optimal(n_columns, options, seed, n, m, decimals):
    rng = np.random.default_rng(seed)
    X, Y = (rng.normal(size=(size, n_columns)).round(decimals) for size in (n, m))
    a, b = (np.r_[1, rng.integers(4, size=size - 1)] for size in (n, m))
    model = WassersteinTransport(Y, target_weight=b, **options).fit(X, sample_weight=a)
    a, b, plan = a / a.sum(), b / b.sum(), model.coupling_.toarray()
    costs = cdist(X, Y, model.metric) ** model.p

    assert plan.min() >= 0
    assert_allclose(np.r_[plan.sum(axis=1), plan.sum(axis=0)], np.r_[a, b], atol=1e-12)
    assert (costs - model.source_potential_[:, None] - model.target_potential_).min() > -1e-9
    dual = a @ model.source_potential_ + b @ model.target_potential_
    assert_allclose([(plan * costs).sum(), dual], model.cost_, atol=1e-9)
    assert 0 <= model.duality_gap_ < 1e-9
    assert_allclose(model.transform(X[a > 0]), (plan @ Y)[a > 0] / a[a > 0, None], atol=1e-9)
    assert_allclose(model.inverse_transform(Y[b > 0]), (plan.T @ X)[b > 0] / b[b > 0, None], atol=1e-9)


@pytest.mark.parametrize("options", ROUTES)
@given(seed=seeds, exponents=st.tuples(st.integers(-9, 9), st.integers(-9, 9)))
def test_order_batch_rotation_and_units_do_not_matter(options, seed, exponents):
    rng = np.random.default_rng(seed)
    X, Y, new = rng.normal(size=(3, 40, 2))
    # The bounding box of the target, and the columns' gains, do not turn with the samples.
    new = X if "solver" in options else new
    expected = WassersteinTransport(Y, **options).fit(X).transform(new)
    turn, (x_unit, y_unit) = stats.ortho_group.rvs(2, random_state=rng), 10.0 ** np.array(exponents)

    model = WassersteinTransport((rng.permutation(Y) @ turn - 1e5) * y_unit, **options)
    model.fit((rng.permutation(X) @ turn + 1e4) * x_unit)
    moved = np.concatenate([model.transform((rows @ turn + 1e4) * x_unit) for rows in (new[:1], new[1:])])
    assert_allclose((moved / y_unit + 1e5) @ turn.T, expected, atol=1e-5)


@pytest.mark.parametrize("options", [*ROUTES, {"metric": "geodesic"}, {"metric": "mahalanobis", "reg": 0.1}])
@given(seed=seeds)
def test_integer_weights_are_repeated_rows(options, seed):
    rng = np.random.default_rng(seed)
    (X, Y, new), counts = rng.normal(size=(3, 30, 2)), rng.integers(4, size=30)
    weighted = WassersteinTransport(Y, **options).fit(X, sample_weight=counts)
    repeated = WassersteinTransport(Y, **options).fit(X.repeat(counts, axis=0))
    assert_allclose(weighted.transform(new), repeated.transform(new), atol=1e-9)


@given(seed=seeds, reg=st.sampled_from([0, 0.01]))
def test_one_column_is_mapped_monotonically_both_ways(seed, reg):
    rng = np.random.default_rng(seed)
    model = WassersteinTransport(rng.poisson(4, 70), reg=reg).fit(rng.normal(size=(45, 1)).round(1))
    line = np.linspace(-5, 15, 500)[:, None]
    assert np.diff(model.transform(line)[:, 0]).min() > -1e-12
    assert np.diff(model.inverse_transform(line)[:, 0]).min() > -1e-12


def test_new_rows_are_closer_to_the_true_map_than_pots():
    def gradient(x):
        return np.exp(x) + x.sum(axis=1, keepdims=True) / 3

    X, Z, new = np.random.default_rng(0).random((3, 600, 3))
    model = WassersteinTransport(gradient(Z)).fit(X)
    peer = ot.da.EMDTransport().fit(Xs=X, Xt=gradient(Z))
    assert rms(model.transform(new) - gradient(new)) < 0.75 * rms(peer.transform(Xs=new) - gradient(new))
    back = rms(peer.inverse_transform(Xt=gradient(new)) - new)
    assert rms(model.inverse_transform(gradient(new)) - new) < 0.75 * back


@pytest.mark.parametrize("options", [{}, {"reg": 0.01}, {"reg": 0.01, "metric": "cityblock"}])
def test_any_row_lands_in_the_bounding_box_of_the_target(options):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(2, 200, 2))
    moved = WassersteinTransport(Y, **options).fit(X).transform(X * np.geomspace(1, 1e100, 200)[:, None])
    assert (np.abs(moved.clip(Y.min(axis=0), Y.max(axis=0)) - moved) < 1e-12).all()


@pytest.mark.parametrize("far", [1e3, 1e9])
@pytest.mark.parametrize("n_far", [1, 60])
@pytest.mark.parametrize(("p", "solver"), [(1, "dense"), (1, "multiscale"), (2, "dense")])
def test_far_rows_take_no_digits_from_the_rest(far, n_far, p, solver):
    rng = np.random.default_rng(0)
    X, Y = rng.random((2, 100 + n_far, 2))
    X[100:] += far
    Y[100:] += far
    moved = WassersteinTransport(Y, p=p, solver=solver).fit_transform(X)
    for part in (slice(100), slice(100, None)):
        assert_array_equal(moved[part], Y[part][linear_sum_assignment(cdist(X[part], Y[part]) ** p)[1]])


@pytest.mark.parametrize(("n", "solver"), [(150, "dense"), (600, "multiscale")])
def test_a_high_power_is_solved_in_its_smallest_costs_too(n, solver):
    X, Y = np.random.default_rng(0).random((2, n, 2))
    costs = cdist(X, Y) ** 16
    expected = costs[linear_sum_assignment(costs)].mean()
    assert_allclose(WassersteinTransport(Y, p=16, solver=solver).fit(X).cost_, expected, rtol=1e-9)


def test_a_high_power_is_solved_by_blocks_in_many_columns():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(2, 600, 12)) * 10 ** rng.uniform(-30, 0, (2, 600, 12))
    dense, by_blocks = (WassersteinTransport(Y, p=8, solver=name).fit(X) for name in ("dense", "multiscale"))
    assert_allclose(by_blocks.cost_, dense.cost_, rtol=1e-11)
    assert by_blocks.duality_gap_ < 1e-9 * by_blocks.cost_


@pytest.mark.parametrize("solver", ["dense", "multiscale"])
@pytest.mark.parametrize("far", [0, 1e9])
def test_matrix_products_lose_no_digits_in_many_columns(solver, far):
    X, Y = np.random.default_rng(0).normal(size=(2, 120, 60))
    X[60:] += far
    Y[60:] += far
    costs = cdist(X, Y, "sqeuclidean")
    assert_allclose(squared_distances(X, Y), costs, rtol=1e-13)
    parts = (slice(60), slice(60, None)) if far else (slice(None),)
    least = sum(costs[part, part][linear_sum_assignment(costs[part, part])].sum() for part in parts) / 120
    assert_allclose(WassersteinTransport(Y, solver=solver).fit(X).cost_, least, rtol=1e-12)


@pytest.mark.parametrize(
    "options", [{"solver": "dense"}, {"solver": "multiscale"}, {"metric": "cityblock", "p": 1}]
)
@pytest.mark.parametrize("n_columns", [2, 4, 30])
def test_ties_are_broken_alike_in_any_unit(options, n_columns):
    X, Y = np.random.default_rng(0).poisson(np.array([6, 9])[:, None, None] / n_columns, (2, 400, n_columns))
    expected = WassersteinTransport(Y, **options).fit(X).coupling_.toarray()
    for unit, offset in ((0.1, 0), (1 / 3, 7.7), (1e7 / 7, -1e9)):
        model = WassersteinTransport(Y * unit + offset, **options).fit(X * unit + offset)
        assert_allclose(model.coupling_.toarray(), expected, atol=1e-12)


@pytest.mark.parametrize("cost", [{}, {"metric": "cityblock", "p": 1}])
def test_both_exact_solvers_break_ties_alike(cost):
    X, Y = np.random.default_rng(0).poisson(4, (2, 700, 3))
    dense, multiscale = (
        WassersteinTransport(Y, solver=name, **cost).fit(X) for name in ("dense", "multiscale")
    )
    assert_allclose(dense.coupling_.toarray(), multiscale.coupling_.toarray(), atol=1e-12)


@pytest.mark.parametrize(
    ("metric", "p", "meant"),
    [
        ("Manhattan", 1, {"metric": "cityblock"}),
        ("minkowski", 1, {"metric": "cityblock"}),
        ("minkowski", 3, {"metric": "minkowski", "p": 3}),
        ("cos", 1, {"metric": "cosine"}),
        (distance.correlation, 2, {"metric": "correlation"}),
        ("l2", 1, {"metric": "euclidean"}),
    ],
)
def test_a_metric_costs_what_it_is_meant_to(metric, p, meant):
    X, Y = np.random.default_rng(0).normal(size=(2, 40, 9))
    costs = cdist(X, Y, **meant) ** p
    least = costs[linear_sum_assignment(costs)].mean()
    assert_allclose(WassersteinTransport(Y, metric=metric, p=p).fit(X).cost_, least)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_standardised_metrics_ignore_units_and_constant_columns(metric):
    X, Y = np.random.default_rng(0).normal(size=(2, 60, 2))
    expected = WassersteinTransport(Y, metric=metric, reg=0.1).fit_transform(X)
    X, Y = (np.c_[Z * [1e6, 1e-6], np.full(60, 0.1)] for Z in (X, Y))
    moved = WassersteinTransport(Y, metric=metric, reg=0.1).fit(X).transform(X[:3])
    assert_allclose(moved[:, :2] / [1e6, 1e-6], expected[:3], atol=1e-6)


@pytest.mark.parametrize(
    ("target", "marginals"),
    [
        ("uniform", [stats.uniform()] * 2),
        ("normal", [stats.norm()] * 2),
        (stats.Normal(mu=3), [stats.norm(3)] * 2),
        ([stats.expon(), stats.beta(2, 5)], [stats.expon(), stats.beta(2, 5)]),
        (stats.multivariate_normal([1, 2], [[4, 1], [1, 1]]), [stats.norm(1, 2), stats.norm(2)]),
    ],
)
def test_a_distribution_is_drawn_more_evenly_than_at_random(target, marginals):
    moved = WassersteinTransport(target).fit_transform(np.random.default_rng(0).random((600, 2)))
    for column, marginal in zip(moved.T, marginals, strict=True):
        assert stats.kstest(column, marginal.cdf).statistic < 0.02


def test_a_joint_distribution_without_quantiles_is_sampled():
    moved = WassersteinTransport(stats.dirichlet([1, 2, 3])).fit_transform(np.eye(3))
    assert_allclose(moved.sum(axis=1), 1)


@pytest.mark.parametrize(
    "options", [{}, {"reg": 0.1, "metric": "cityblock"}, {"reg": 0.1, "metric": "geodesic"}]
)
def test_a_shipped_model_holds_no_table_of_pairs(options):
    X = np.random.default_rng(0).random((700, 2))
    model = WassersteinTransport(**options).fit(X)
    moved = model.transform(X + 0.01)
    shipped = pickle.dumps(model)
    assert len(shipped) < 8 * 700**2 / 3
    assert_array_equal(pickle.loads(shipped).transform(X + 0.01), moved)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"solver": "dense"}, "multiscale"),
        ({"solver": "dense", "reg": 1}, "auto"),
        ({"metric": lambda x, y: 1}, "subsample"),
        ({"metric": "geodesic"}, "subsample"),
        ({"metric": "geodesic", "reg": 1}, "subsample"),
        ({"class_reg": 1, "reg": 1}, "fewer classes"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_its_size(options, remedy, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 8e9)
    X = np.random.default_rng(0).random((60_000, 2))
    with pytest.raises(ValueError, match=f"60,000 by 60,000 .* GB.*{remedy}"):
        WassersteinTransport(X, **options).fit(X, np.arange(len(X)))


def test_a_coupling_too_large_to_write_out_is_refused_alone():
    X = np.eye(2).repeat(20_000, axis=0)
    model = WassersteinTransport(X + 1).fit(X)
    assert_array_equal(model.transform(X), X + 1)
    assert "cost_" in dir(model)
    with pytest.raises(ValueError, match="800,000,000 entries"):
        _ = model.coupling_


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reg": -1}, "reg must"),
        ({"p": 0}, "p must"),
        ({"metric": "nearest"}, "metric must"),
        ({"metric": "cosine"}, "row of zeros"),
        ({"solver": "fast"}, "solver must"),
        ({"solver": "multiscale", "metric": "geodesic"}, "named metric"),
        ({"solver": "multiscale", "reg": 1}, "reg=0"),
        ({"reg_mass": 1}, "Set reg"),
        ({"reg_mass": 0, "reg": 1}, "reg_mass must"),
        ({"target": "gaussian"}, "target must"),
        ({"target": np.ones((4, 3))}, "3 features"),
        ({"target": [[np.nan, 1]]}, "target contains NaN"),
        ({"target_weight": [1]}, "needs a sample"),
        ({"target": np.eye(2), "target_weight": [1, 2, 3]}, "target_weight has shape"),
        ({"class_reg": 1}, "requires y"),
    ],
)
def test_bad_parameters_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        WassersteinTransport(**options).fit([[0, 0], [1, 2], [3, 1]])


@pytest.mark.parametrize("solver", ["dense", "multiscale"])
def test_a_solve_for_any_cost_shows_itself(solver, capsys):
    X = np.random.default_rng(0).random((600, 2))
    WassersteinTransport(X, p=1, solver=solver, verbose=True).fit(X)
    assert "Exact transport" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean"])
def test_a_far_cluster_counts_in_the_units_of_a_metric(metric):
    X, Y = np.random.default_rng(0).random((2, 100, 2))
    X[:5, 0] += 100
    pooled = np.cov(np.r_[X, Y].T, bias=True)
    scales = {"VI": np.linalg.inv(pooled)} if metric == "mahalanobis" else {"V": pooled.diagonal()}
    expected = ot.emd2([], [], cdist(X, Y, metric, **scales) ** 2)
    assert_allclose(WassersteinTransport(Y, metric=metric).fit(X).cost_, expected)


def test_new_rows_are_spread_like_the_target_when_columns_differ_in_units():
    X, new = np.random.default_rng(0).random((2, 1000, 2)) * [1000, 1]
    assert_allclose(WassersteinTransport().fit(X).transform(new).std(axis=0), 12**-0.5, rtol=0.1)
