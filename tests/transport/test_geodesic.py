import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from skmanifoldot import WassersteinTransport
from skmanifoldot.transport._geodesic import geodesic_costs


def on_circle(angles):
    return np.c_[np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n", [100, 400])
def test_a_closed_curve_is_crossed_the_short_way(n, seed):
    s, t = np.random.default_rng(seed).uniform(0, 2 * np.pi, (2, n))
    t = t + 0.7 * np.sin(t + 1)
    arc = WassersteinTransport(
        t[:, None], metric=lambda u, v: np.pi - abs(np.pi - abs(u[0] - v[0]) % (2 * np.pi))
    )
    model = WassersteinTransport(on_circle(t), metric="geodesic").fit(on_circle(s))
    assert_allclose(model.cost_, arc.fit(s[:, None]).cost_, rtol=0.03)


@pytest.mark.parametrize("reg", [0, 0.01])
def test_a_rolled_sheet_is_transported_as_the_flat_one(reg):
    angles = np.linspace(4, 14, 2000)
    spiral = angles[:, None] * on_circle(angles)
    length = np.r_[0, np.linalg.norm(np.diff(spiral, axis=0), axis=1).cumsum()]

    def rolled(flat):
        return np.column_stack([*(np.interp(flat[:, 0], length, axis) for axis in spiral.T), flat[:, 1]])

    rng = np.random.default_rng(0)
    X, Y, new = (
        np.c_[length[-1] * rng.beta(*shape, 600), 15 * rng.random(600)] for shape in [(1, 2), (2, 1), (1, 2)]
    )
    flat = WassersteinTransport(Y, reg=reg).fit(X)
    model = WassersteinTransport(rolled(Y), metric="geodesic", reg=reg).fit(rolled(X))
    assert_allclose(model.cost_, flat.cost_, rtol=0.03)
    assert np.median(np.linalg.norm(model.transform(rolled(new)) - rolled(flat.transform(new)), axis=1)) < 2


def test_separate_pieces_are_bridged_at_their_nearest_points():
    line = np.concatenate([np.linspace(start, start + 1, 40) for start in (0, 5, 20, 24, 60)])
    points = np.outer(line, [0.6, 0.8])
    model = WassersteinTransport(points[100:], metric="geodesic", p=1).fit(points[:100])
    assert_allclose(model.cost_, line[100:].mean() - line[:100].mean())


def test_bursts_on_a_flat_sheet_are_joined_nearly_straight():
    rng = np.random.default_rng(0)
    X, Y = rng.random((2, 30, 2)).repeat(15, axis=1) + 1e-3 * rng.normal(size=(2, 450, 2))
    costs = [WassersteinTransport(Y, metric=metric, p=1).fit(X).cost_ for metric in ("geodesic", "euclidean")]
    assert_allclose(*costs, rtol=0.15)


def test_a_single_point_stays_where_it_is():
    assert WassersteinTransport([[1, 2]], metric="geodesic").fit([[1, 2]]).cost_ == 0


@pytest.mark.parametrize("seed", range(4))
def test_scan_lines_are_crossed_without_detours(seed):
    rng = np.random.default_rng(seed)
    points = np.c_[rng.random(1500), rng.integers(12, size=1500) / 12]
    lengths = geodesic_costs(points[:50], points, p=1, n_threads=1)[:]
    assert_allclose(lengths.mean(), cdist(points[:50], points).mean(), rtol=0.15)


def test_a_spiral_keeps_to_its_turns_where_the_next_is_among_the_nearest_points():
    angles = np.sqrt(np.linspace(4**2, 14**2, 60))
    points = angles[:, None] * on_circle(angles)
    length = (angles * np.hypot(1, angles) + np.arcsinh(angles)) / 2
    lengths = geodesic_costs(points, points, p=1, n_threads=1)[:]
    assert_allclose(lengths.mean(), np.abs(length[:, None] - length).mean(), rtol=0.03)
