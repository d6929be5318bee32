import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.spatial.distance import pdist

from skmanifoldot import DelayEmbedder, DiffusionMap, MahalanobisDiffusionMap
from skmanifoldot._geometry.neighbors import Points
from skmanifoldot.datasets import mushroom
from skmanifoldot.manifold._metric.field import WideLocalMetric
from tests.oracles import rank_correlation, rectangle, unexplained

SPREAD = 0.01


def square(n, seed=0):
    return np.random.default_rng(seed).random((n, 2))


def in_bursts(observe, centres, size=40):
    labels = np.repeat(np.arange(len(centres)), size)
    return observe(np.random.default_rng(1).normal(centres[labels], SPREAD)), labels


def covariances_of(observe, hidden):
    slopes = (
        np.stack([observe(hidden + step) - observe(hidden - step) for step in 1e-6 * np.eye(2)], 2) / 2e-6
    )
    return slopes @ slopes.mT


def isometric(**parameters):
    return MahalanobisDiffusionMap("auto", coordinates="isometric", **parameters)


def distance_error(model, observe, hidden, unit=SPREAD):
    """Root mean square error of the distances between some noiseless rows."""
    return np.sqrt(np.mean((unit * pdist(model.transform(observe(hidden[:200]))) - pdist(hidden[:200])) ** 2))


def roll(z):
    angle = 4 + 7 * z[:, 0]
    return np.c_[angle * np.cos(angle), 15 * z[:, 1], angle * np.sin(angle)]


def sensors(z):
    rng = np.random.default_rng(2)
    return np.cos(z @ rng.normal(scale=2, size=(2, 30)) + rng.uniform(0, 6, 30))


def test_given_covariances_give_the_kernel_of_equation_15():
    hidden = square(150)
    rows, covariances = mushroom(hidden), covariances_of(mushroom, hidden)
    squares = np.array(
        [
            ((rows - row) @ np.linalg.inv(c) * (rows - row)).sum(1)
            for row, c in zip(rows, covariances, strict=True)
        ]
    )
    kernel = np.exp(-(squares + squares.T) / 2 / 0.1)
    expected = np.sort(np.linalg.eigvals(kernel / kernel.sum(axis=1, keepdims=True)).real)[-2:-5:-1]
    model = MahalanobisDiffusionMap(3, epsilon=0.1, alpha=0, drop_harmonics=False)
    assert_allclose(model.fit(rows, covariances=covariances).eigenvalues_, expected, rtol=1e-6)


def test_blended_metrics_in_many_dimensions_give_the_mean_of_their_quadratic_forms():
    rng = np.random.default_rng(0)
    patches = Points(rng.normal(size=(7, 9)), 3 + rng.random(7), 0.2 * rng.normal(size=(7, 5, 9)))
    rows = np.r_[patches.positions[:2], rng.normal(size=(20, 9))]
    points = WideLocalMetric(np.zeros(9), np.eye(9), patches).locate(rows, 1)
    forms = patches.scale[:, None, None] * np.eye(9) - patches.shrink.mT @ patches.shrink
    steps = rows[:, None] - rows
    squares = np.einsum("ip,pab,ija,ijb->ij", points.weights, forms, steps, steps)
    assert_allclose(points.weights[:2], np.eye(2, 7), atol=1e-12)
    assert_allclose(points[:, None].squared_distances(points), (squares + squares.T) / 2, atol=1e-10)


def test_the_slowest_of_many_hidden_coordinates_comes_first():
    rng = np.random.default_rng(0)
    hidden = np.c_[[lfilter([1], [1, -a], rng.normal(size=3000)) for a in [0.98] + [0.5] * 11]].T
    model = MahalanobisDiffusionMap(1)
    E = model.fit_transform(hidden @ rng.normal(size=(12, 40)))
    assert model.solver_ == "neighbors"
    assert rank_correlation(E[:, 0], hidden[:, 0]) > 0.97


def test_a_linear_observation_gives_the_diffusion_map_of_the_hidden_state():
    hidden = square(300) * [1.6, 1]
    mixing = np.array([[3, 1, 4, 0], [0, 0.2, 0.2, 0]])
    model = MahalanobisDiffusionMap(epsilon=0.05)
    result = model.fit_transform(hidden @ mixing, covariances=np.tile(mixing.T @ mixing, (300, 1, 1)))
    assert_allclose(abs(result), abs(DiffusionMap(epsilon=0.05).fit_transform(hidden)), atol=1e-4)


@pytest.mark.parametrize("size", [4, 40])
def test_bursts_give_the_spectrum_of_the_hidden_rectangle(size):
    rows, labels = in_bursts(mushroom, square(1200) * [1, 0.7], size)
    model = MahalanobisDiffusionMap().fit(rows, bursts=labels)
    assert_allclose(model.laplacian_eigenvalues_, (np.pi * SPREAD / np.array([1, 0.7])) ** 2, rtol=0.25)
    assert (model.intrinsic_dim_, model.horizon_, model.stress_) == (2, None, None)


@pytest.mark.parametrize("observe", [mushroom, roll, sensors])
def test_isometric_coordinates_give_the_hidden_distances_between_new_rows(observe):
    rows, labels = in_bursts(observe, square(1000))
    model = isometric().fit(rows, bursts=labels)
    assert model.n_components_ == 2
    assert model.stress_ < 0.005
    assert distance_error(model, observe, square(200, seed=5)) < 0.008
    assert (
        np.std(model.inverse_transform(model.transform(rows[::99])) - rows[::99]) < 0.03 * rows.std(0).max()
    )


@pytest.mark.parametrize("opening", [0, 0.5], ids=["ring", "horseshoe"])
def test_distances_are_recovered_on_domains_that_are_not_convex(opening):
    radius, angle = (square(600) * [0.15, 2 * np.pi - opening] + [0.35, 0]).T
    hidden = 0.5 + radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    model = isometric().fit(mushroom(hidden), covariances=covariances_of(mushroom, hidden))
    assert distance_error(model, mushroom, hidden, unit=1) < 1e-3


def test_a_thin_horseshoe_seen_through_bursts_is_not_bent():
    radius, angle = (square(1500) * [0.1, 5.8] + [0.4, 0]).T
    hidden = 0.5 + radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    rows, labels = in_bursts(mushroom, hidden, 20)
    assert distance_error(isometric().fit(rows, bursts=labels), mushroom, hidden) < 0.03


@pytest.mark.parametrize("n_hidden", [1, 3])
def test_distances_are_recovered_in_one_and_three_hidden_dimensions(n_hidden):
    def observe(z):
        return np.c_[z + 0.4 * np.roll(z, 1, axis=1) ** 2, np.sin(2 * z[:, 0])]

    hidden = np.random.default_rng(0).random((800, n_hidden))
    rows, labels = in_bursts(observe, hidden)
    model = isometric().fit(rows, bursts=labels)
    assert model.intrinsic_dim_ == n_hidden
    assert distance_error(model, observe, hidden) < 0.012


def test_sensor_noise_is_not_taken_for_motion():
    def observe(z):
        return np.c_[z, np.sin(3 * z), z.prod(axis=1)]

    rows, labels = in_bursts(observe, square(1000))
    model = isometric().fit(np.random.default_rng(3).normal(rows, SPREAD / 2), bursts=labels)
    assert model.intrinsic_dim_ == 2
    assert distance_error(model, observe, square(200)) < 0.012


def test_outliers_and_a_burst_without_spread_do_not_distort_the_distances():
    rows, labels = in_bursts(mushroom, square(1000))
    rows[:40] = rows[0] + 1e-4 * (rows[:40] - rows[0])
    rows[45::170] = mushroom(square(len(rows[45::170]), seed=4))
    rows[-1] = 1e9
    model = isometric().fit(rows, bursts=labels)
    assert distance_error(model, mushroom, square(200)) < 0.008
    assert abs(model.transform([[1e50, -1e50], [9, 9]])).max() < 1.2 / SPREAD


@pytest.mark.parametrize(
    "jacobian", [lambda rows: np.eye(2, 3) / rows[:, None], lambda row: np.eye(2, 3) / row]
)
def test_a_jacobian_is_restricted_to_the_tangent_space(jacobian):
    def observe(z):
        return np.c_[np.exp(z), 2 + z[:, 0] * z[:, 1]]

    model = isometric(jacobian=jacobian).fit(observe(square(500)))
    assert distance_error(model, observe, square(200), unit=1) < 0.003


def test_distances_are_recovered_from_interleaved_trajectories_with_a_strong_drift():
    def observe(z):
        return z + 0.3 * np.sin(z[:, ::-1])

    hidden = lfilter([0.2], [1, -0.8], np.random.default_rng(0).normal(size=(1000, 20, 2)), axis=0).reshape(
        -1, 2
    )
    model = isometric().fit(observe(hidden), trajectories=np.tile(np.arange(20), 1000))
    assert model.horizon_ == 1
    assert distance_error(model, observe, hidden, unit=0.2) < 0.012
    assert len(pickle.dumps(model)) < 1e6


@pytest.mark.parametrize(("intrinsic_dim", "horizon"), [("auto", 3), (2, 2)])
def test_the_horizon_of_delay_vectors_is_long_enough_for_new_noise_in_every_direction(intrinsic_dim, horizon):
    series = lfilter([1], [1, -1.8, 0.9], np.random.default_rng(0).normal(size=(1500, 1)), axis=0)
    rows = DelayEmbedder(n_delays=2).fit_transform(series)
    assert MahalanobisDiffusionMap(intrinsic_dim=intrinsic_dim).fit(rows).horizon_ == horizon


def test_unordered_rows_get_the_global_covariance_and_a_warning():
    rows = square(500) @ [[5, 1], [0, 0.3]]
    with pytest.warns(UserWarning, match="unordered"):
        result = isometric().fit_transform(rows)
    assert_allclose(np.cov(result.T, bias=True), np.eye(2), atol=1e-9)


def test_a_torus_gets_a_warning_that_no_flat_coordinates_fit():
    def observe(z):
        return np.c_[np.cos(2 * np.pi * z), np.sin(2 * np.pi * z)]

    rows, labels = in_bursts(observe, square(400))
    with pytest.warns(UserWarning, match="No flat coordinates"):
        assert isometric().fit(rows, bursts=labels).stress_ > 0.05


@settings(max_examples=5)
@given(seed=st.integers(0, 99), power=st.integers(-9, 9))
def test_order_batch_and_linear_maps_do_not_matter(seed, power):
    rng = np.random.default_rng(seed)
    rows, labels = in_bursts(mushroom, square(200, seed))
    mixed = (rows @ rng.normal(size=(2, 3)) + 100) * 10.0**power
    order = rng.permutation(len(rows))
    expected = isometric().fit_transform(rows, bursts=labels)
    model = isometric().fit(mixed[order], bursts=labels[order].astype(str))
    assert_allclose(model.transform(mixed[:7]), expected[:7], atol=0.02)


def test_weights_are_repeated_readings():
    rows, labels = in_bursts(mushroom, square(200))
    counts = np.random.default_rng(0).integers(3, size=len(rows)) * (labels > 0)
    weighted = MahalanobisDiffusionMap().fit(rows, bursts=labels, sample_weight=counts)
    repeated = MahalanobisDiffusionMap().fit(rows.repeat(counts, axis=0), bursts=labels.repeat(counts))
    assert_allclose(weighted.transform(rows), repeated.transform(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "metadata", "message"),
    [
        ({}, {"bursts": np.arange(200)}, "single reading"),
        ({}, {"bursts": np.arange(200) // 2}, "at least 3 readings"),
        ({}, {"bursts": np.zeros(200)}, "all equal"),
        ({}, {"bursts": [None, "a"] * 100}, "missing labels"),
        ({}, {"trajectories": np.zeros(9)}, "trajectories has shape"),
        ({}, {"times": np.arange(200) // 2}, "same time"),
        ({}, {"times": np.arange(200) ** 3}, "equal intervals"),
        ({}, {"times": ["noon"] * 200}, "to_datetime"),
        ({}, {"times": np.r_[np.nan, 1:200]}, "times.* has missing"),
        ({}, {"times": np.arange(200), "bursts": np.zeros(200)}, "bursts and times"),
        ({}, {"covariances": np.ones((200, 3, 3))}, "covariances has shape"),
        ({}, {"covariances": np.zeros((200, 2, 2))}, "all zero"),
        ({}, {"covariances": np.tile([[1, 2], [2, 1]], (200, 1, 1))}, "negative eigenvalues"),
        ({"jacobian": np.exp}, {"bursts": np.zeros(200)}, "jacobian and bursts"),
        ({"jacobian": lambda rows: np.eye(3)}, {}, "jacobian returned shape"),
        ({"jacobian": lambda row: np.eye(3) * float(row[0])}, {}, r"returned shape \(3, 3\) for one row"),
        ({"jacobian": np.eye(2)}, {}, "must be a function"),
        ({"intrinsic_dim": 3}, {"bursts": np.arange(200) // 4}, "intrinsic_dim=3"),
        ({"coordinates": "flat"}, {}, "coordinates must be"),
    ],
)
def test_bad_input_is_named(parameters, metadata, message):
    with pytest.raises(ValueError, match=message):
        MahalanobisDiffusionMap(**parameters).fit(in_bursts(mushroom, square(50), 4)[0], **metadata)


def test_a_faint_sensor_that_holds_mostly_noise_adds_no_dimension():
    def observe(z):
        return np.c_[z, 0.1 * z.prod(axis=1)]

    rows, labels = in_bursts(observe, square(1000))
    model = isometric().fit(np.random.default_rng(3).normal(rows, SPREAD / 10), bursts=labels)
    assert model.intrinsic_dim_ == 2
    assert distance_error(model, observe, square(200)) < 0.025


def test_a_series_without_noise_gets_the_global_covariance():
    rows = DelayEmbedder().fit_transform(np.sin(0.3 * np.arange(1000.0))[:, None])
    with pytest.warns(UserWarning, match="free of noise"):
        assert MahalanobisDiffusionMap().fit(rows).horizon_ == 1


@pytest.mark.parametrize(("n_bursts", "size"), [(30, 20), (100, 5)])
@pytest.mark.parametrize("seed", range(3))
def test_a_few_bursts_on_a_bent_curve_do_not_fold(n_bursts, size, seed):
    def observe(z):
        return np.c_[np.cos(5 * z), np.sin(5 * z)]

    hidden = square(n_bursts, seed)[:, :1]
    rows, labels = in_bursts(observe, hidden, size)
    model = isometric().fit(rows, bursts=labels)
    assert model.intrinsic_dim_ == 1
    assert distance_error(model, observe, hidden) < 0.05


@pytest.mark.parametrize(("n_bursts", "size"), [(200, 50), (1500, 6)])
def test_a_thinly_sampled_roll_keeps_its_sheets_apart(n_bursts, size):
    rows, labels = in_bursts(roll, square(n_bursts), size)
    model = isometric().fit(rows, bursts=labels)
    assert model.intrinsic_dim_ == 2
    assert distance_error(model, roll, square(200)) < 0.03


def test_a_densely_sampled_curve_with_sensor_noise_has_low_stress():
    def observe(z):
        return np.cos(z * [5, 2, 4] + [0, 1, 2])

    hidden = square(10_000)[:, :1]
    rows, labels = in_bursts(observe, hidden, 5)
    model = isometric().fit(np.random.default_rng(3).normal(rows, SPREAD), bursts=labels)
    assert model.stress_ < 0.01
    assert distance_error(model, observe, hidden) < 0.02


def test_a_direction_that_the_observation_compresses_counts_as_a_dimension():
    def observe(z):
        return (1 + 0.3 * z[:, 1:]) * np.c_[np.cos(3 * z[:, 0]), np.sin(3 * z[:, 0])]

    grid = np.mgrid[:25, :25].reshape(2, -1).T / 24
    model = MahalanobisDiffusionMap().fit(observe(grid), covariances=covariances_of(observe, grid))
    assert model.intrinsic_dim_ == 2


def walk(n, seed=0):
    """Brownian motion in the unit square, with steps of twice the usual spread."""
    return np.abs((np.random.default_rng(seed).normal(0, 2 * SPREAD, (n, 2)).cumsum(axis=0) + 0.5) % 2 - 1)


@pytest.mark.parametrize(("n_wild", "value"), [(1, 1e9), (100, 1e9), (100, 30)])
def test_wild_readings_in_a_series_are_left_out(n_wild, value):
    hidden = walk(8000)
    rows = mushroom(hidden)
    rows[4000 : 4000 + n_wild, 0] = value
    assert distance_error(isometric().fit(rows), mushroom, hidden[::40], unit=2 * SPREAD) < 0.025


def test_a_direction_fainter_than_the_sensors_noise_keeps_its_length():
    def observe(z):
        x = 2 * z[:, :1] + [-1.6, -1, -0.4]
        return x**3 / 2 - (z[:, 1:] - 0.5) * x

    rows, labels = in_bursts(observe, square(1500), 30)
    model = isometric().fit(np.random.default_rng(3).normal(rows, 0.5 * SPREAD), bursts=labels)
    assert distance_error(model, observe, square(200)) < 0.03


def test_distances_are_recovered_from_a_walk_with_hardly_more_steps_than_sensors():
    hidden, rng = walk(400), np.random.default_rng(1)
    rows = rng.normal(mushroom(hidden) @ rng.normal(size=(2, 250)), 0.02)
    assert np.corrcoef(pdist(isometric().fit_transform(rows)), pdist(hidden))[0, 1] > 0.95


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_times_order_the_steps_and_leave_out_those_over_gaps(zone):
    hidden, rng = walk(16_000), np.random.default_rng(1)
    rows = rng.permutation(np.flatnonzero(rng.random(16_000) < 0.7))
    runs, steps = np.divmod(rows, 4000)
    times = pd.Series(pd.Timestamp("2024-03-01", tz=zone) + pd.to_timedelta(steps, "h")) if zone else steps
    model = isometric().fit(mushroom(hidden[rows]), trajectories=runs, times=times)
    assert distance_error(model, mushroom, hidden[::80], unit=2 * SPREAD) < 0.015


@pytest.mark.parametrize("n_runs", [2, 5, 300])
def test_interleaved_runs_without_labels_are_refused(n_runs):
    rows = (walk(6000) + square(n_runs).repeat(6000 // n_runs, axis=0)).reshape(n_runs, -1, 2)
    with pytest.raises(ValueError, match=r"interleaved.*trajectories"):
        MahalanobisDiffusionMap().fit(rows.swapaxes(0, 1).reshape(-1, 2))


def test_a_cycle_is_not_taken_for_interleaved_runs():
    angle = 2 * np.pi * np.arange(1500) / 6
    rows = np.random.default_rng(0).normal(np.c_[np.cos(angle), np.sin(angle)], 0.05)
    assert MahalanobisDiffusionMap().fit(rows).horizon_ == 1


def test_the_subsample_covers_both_regions_when_rows_alternate_between_them(monkeypatch):
    monkeypatch.setattr("skmanifoldot.manifold.mahalanobis._KEPT_ROWS", 1500)
    rows = square(2000) + [1, 0] * (np.arange(2000)[:, None] % 2)
    model = isometric().fit(rows, covariances=np.eye(2) * (1 + 0.1 * rows[:, :1, None]))
    assert_allclose(model.inverse_transform(model.transform(rows[:20])), rows[:20], atol=0.03)


def test_the_readings_of_an_outlying_burst_are_marked():
    rows, labels = in_bursts(np.copy, np.r_[square(500), [[2.5, 2.5]]])
    assert (MahalanobisDiffusionMap().fit(rows, bursts=labels).outlier_mask_ == (labels == 500)).all()


def test_rounding_does_not_change_the_coordinates_of_many_hidden_dimensions():
    rng = np.random.default_rng(0)
    memories = np.r_[np.linspace(0.99, 0.9, 12), np.full(28, 0.7)]
    X = np.column_stack([lfilter([1], [1, -memory], rng.normal(size=1500)) for memory in memories])
    first, second = (MahalanobisDiffusionMap().fit_transform(X * (1 + error)) for error in (0, 1e-14))
    assert_allclose(first, second, atol=1e-4)


def test_isometric_coordinates_ignore_the_parameters_of_the_kernel():
    rows, labels = in_bursts(mushroom, square(300), 20)
    plain, other = (isometric(**options).fit(rows, bursts=labels) for options in ({}, {"epsilon": 1e-9}))
    hidden = plain.transform(rows[::100])
    assert_allclose(other.transform(rows[::100]), hidden)
    assert_allclose(other.inverse_transform(hidden), plain.inverse_transform(hidden))
    assert_allclose(other.score_samples(rows[::100]), plain.score_samples(rows[::100]))


def test_many_sensors_get_a_frame_that_is_not_flat_at_the_boundary():
    rows, labels = in_bursts(sensors, square(400), 20)
    assert distance_error(isometric().fit(rows, bursts=labels), sensors, square(200, seed=5)) < 0.0085


def test_cells_follow_a_metric_that_varies_a_hundredfold():
    hidden, waves = rectangle(10_000, 1.5)
    X = np.exp(3 * hidden)
    E = MahalanobisDiffusionMap().fit_transform(X, covariances=np.eye(2) * X[:, None] ** 2)
    assert unexplained(E, waves[:, :2]) < 0.1
