"""Automatic epsilon finds the manifold's own eigenfunctions, on easy samples and on hard ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array
from sklearn.datasets import load_digits, make_blobs
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from skmanifoldot import DiffusionMap, MahalanobisDiffusionMap, datasets
from skmanifoldot._geometry.distances import unsigned_parts
from skmanifoldot.manifold._diffusion.bandwidth import BandwidthCandidate, _energies, select
from tests.oracles import circle, lorenz_flow, rank_correlation, rectangle, ring, unexplained


def swiss_roll(n, turns=1.5, height=25.0):
    """A rolled sheet whose layers are 2π apart, and its first eigenfunction."""
    rng = np.random.default_rng(0)
    angle = 5 + 2 * np.pi * turns * rng.random(n)
    length = angle * np.sqrt(1 + angle**2) + np.arcsinh(angle)
    X = np.c_[angle * np.cos(angle), angle * np.sin(angle), height * rng.random(n)]
    return X, np.cos(np.pi * (length - length.min()) / np.ptp(length))[:, None]


@pytest.mark.parametrize(("n", "limit"), [(800, 0.15), (4000, 0.05), (60_000, 0.012)])
def test_the_kernel_stays_below_the_gap_between_layers(n, limit):
    X, wave = swiss_roll(n)
    model = DiffusionMap(1)
    assert unexplained(model.fit_transform(X), wave) < limit
    assert model.epsilon_ in model.ladder_epsilons_


def test_layers_closer_than_the_size_of_the_initial_cells_stay_apart():
    X, wave = swiss_roll(60_000, turns=5, height=50.0)
    assert unexplained(DiffusionMap(1).fit_transform(X), wave) < 0.05


def test_a_slit_in_a_tube_is_not_bridged():
    u, v = np.random.default_rng(0).random((2, 50_000))
    E = DiffusionMap(1).fit_transform(np.c_[np.cos(6.15 * u), np.sin(6.15 * u), 2 * v])
    assert unexplained(E, np.cos(np.pi * u)[:, None]) < 0.02


@pytest.mark.parametrize("concentration", [0.5, 2.0])
def test_uneven_sampling_changes_neither_eigenfunctions_nor_eigenvalues(concentration):
    X, _ = ring(30_000, concentration=concentration)
    model = DiffusionMap(2)
    assert unexplained(model.fit_transform(X), X) < 0.03
    assert_allclose(model.laplacian_eigenvalues_, 1, rtol=0.05)


@pytest.mark.parametrize("make", [datasets.make_fold, datasets.make_many_folds])
def test_a_small_sample_of_a_curve_keeps_its_order(make):
    histories, state = make(250, random_state=0)
    assert rank_correlation(DiffusionMap(1).fit_transform(histories)[:, 0], np.ravel(state)) > 0.9999


@pytest.mark.parametrize(("n", "n_turns"), [(600, 2), (30_000, 10)], ids=["thinly sampled", "fills a disc"])
def test_the_first_coordinate_runs_along_a_spiral(n, n_turns):
    turn = np.random.default_rng(0).uniform(3, 3 + n_turns, n)
    X = turn[:, None] * circle(2 * np.pi * turn)
    assert rank_correlation(DiffusionMap(1).fit_transform(X)[:, 0], turn) > 0.999


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [1000, 5000])
def test_a_loop_with_most_rows_at_one_spot_is_embedded_as_a_circle(n, seed):
    rng = np.random.default_rng(seed)
    X = circle(np.r_[rng.normal(0, 0.05, n - n // 10), rng.uniform(-np.pi, np.pi, n // 10)])
    model = DiffusionMap()
    assert unexplained(model.fit_transform(X), X) < 0.07
    assert_allclose(model.laplacian_eigenvalues_, 1, rtol=0.1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("power", [1, 2])
def test_a_few_uneven_rows_have_the_eigenvalues_of_their_interval(power, seed):
    x = np.random.default_rng(seed).random((80, 1)) ** power
    model = DiffusionMap(2, drop_harmonics=False).fit(x)
    assert_allclose(model.laplacian_eigenvalues_, (np.pi * np.array([1, 2]) / np.ptp(x)) ** 2, rtol=0.1)


def test_a_few_turns_of_an_image_form_a_loop():
    image = gaussian_filter1d(np.random.default_rng(0).normal(size=720), 12, mode="wrap")
    E = DiffusionMap().fit_transform([np.roll(image, 10 * step) for step in range(72)])
    assert unexplained(E, circle(2 * np.pi * np.arange(72) / 72)) < 0.01


def test_two_close_sheets_stay_apart_in_a_large_sample():
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((30_000, 2)), 0.06 * rng.integers(2, size=30_000)]
    assert unexplained(DiffusionMap(1).fit_transform(X), X[:, 2:]) < 0.05


def test_a_small_lattice_has_the_eigenvalues_of_the_interval():
    model = DiffusionMap(3, drop_harmonics=False).fit(np.linspace(0, 1, 120)[:, None])
    assert_allclose(model.laplacian_eigenvalues_, (np.pi * np.arange(1, 4)) ** 2, rtol=0.05)


def test_a_thinly_sampled_trefoil_knot_is_embedded_as_a_circle():
    t = np.random.default_rng(0).uniform(0, 2 * np.pi, 350)
    X = np.c_[np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)]
    assert unexplained(DiffusionMap().fit_transform(X), np.c_[np.cos(t), np.sin(t)]) < 0.3


@pytest.mark.parametrize("share", [0.01, 0.05])
def test_a_uniform_background_neither_takes_a_coordinate_nor_joins_layers(share):
    rng, loop, (roll, wave) = np.random.default_rng(1), ring(8000)[0], swiss_roll(15_000)
    for X, truth in [(loop, loop), (roll, wave)]:
        background = rng.uniform(1.5 * X.min(axis=0), 1.5 * X.max(axis=0), (int(share * len(X)), X.shape[1]))
        E = DiffusionMap(truth.shape[1]).fit_transform(np.r_[X, background])
        assert unexplained(E[: len(X)], truth) < 0.1


@pytest.mark.parametrize(("spreads", "limit"), [([3, 1], 0.8), ([2, 1.5, 1], 0.85)])
def test_the_last_coordinate_of_a_gaussian_is_its_shortest_axis(spreads, limit):
    X = np.random.default_rng(0).normal(size=(10_000, len(spreads))) * spreads
    assert rank_correlation(DiffusionMap(len(spreads)).fit_transform(X)[:, -1], X[:, -1]) > limit


def test_one_huge_weight_or_a_near_duplicate_of_every_row_keeps_the_coordinates():
    X = rectangle(700, length=3.4)[0]
    plain = DiffusionMap().fit_transform(X)
    heavy = DiffusionMap().fit(X, sample_weight=np.r_[1e6, np.ones(699)])
    twinned = DiffusionMap().fit(np.r_[X, X.astype(np.float32)])
    for model in (heavy, twinned):
        assert unexplained(model.transform(X), plain) < 0.15


def test_the_mahalanobis_bandwidth_stays_local_under_a_strongly_curved_observation():
    rng = np.random.default_rng(1)
    bursts = np.arange(30_000) // 20
    state = rng.normal(rng.random((1500, 2))[bursts], 0.01)
    X = (1 + state[:, 1:]) * np.c_[np.cos(5.4 * state[:, 0]), np.sin(5.4 * state[:, 0])]
    model = MahalanobisDiffusionMap().fit(X, bursts=bursts)
    assert unexplained(model.transform(X[::20]), np.cos(np.pi * state[::20])) < 0.08


def test_a_roll_is_unrolled_despite_noise_in_many_columns():
    X, wave = swiss_roll(4000)
    rng = np.random.default_rng(1)
    X = X @ np.linalg.qr(rng.normal(size=(40, 3)))[0].T + 0.1 * rng.normal(size=(4000, 40))
    assert unexplained(DiffusionMap(1).fit_transform(X), wave) < 0.05


def test_a_finely_sampled_orbit_is_embedded_as_its_attractor_and_not_as_a_curve():
    X = solve_ivp(lorenz_flow, (0, 40), [-8, 7, 27], t_eval=np.linspace(0, 40, 20_000), rtol=1e-5).y.T
    assert rank_correlation(DiffusionMap(1).fit_transform(X)[:, 0], X[:, 0]) > 0.8


@pytest.mark.parametrize(("copies", "jitter"), [(2, 1e-4), (5, 4e-3), (12, 1e-9), (45, 1e-6)])
def test_near_duplicates_leave_the_eigenfunctions_alone(copies, jitter):
    X, waves = rectangle(1500)
    X = np.tile(X, (copies, 1)) + jitter * np.random.default_rng(1).normal(size=(1500 * copies, 2))
    assert unexplained(DiffusionMap().fit_transform(X)[:1500], waves) < 0.15


def test_near_duplicates_do_not_make_the_width_of_a_strip_a_harmonic():
    X, waves = rectangle(150, length=4.5)
    X = np.tile(X, (3, 1)) + 1e-6 * np.random.default_rng(1).normal(size=(450, 2))
    assert unexplained(DiffusionMap().fit_transform(X)[:150], waves) < 0.35


def test_rounded_readings_give_the_eigenfunctions():
    X, waves = rectangle(10_000)
    assert unexplained(DiffusionMap().fit_transform(np.round(15 * X).astype(np.int8)), waves) < 0.1


@pytest.mark.parametrize("atom", [[0.0, 0.0], [0.8, 0.5]])
def test_an_atom_with_most_of_the_mass_leaves_the_shape_alone(atom):
    X, waves = rectangle(1200)
    E = DiffusionMap().fit_transform(np.r_[X, np.tile(atom, (20_000, 1))])
    assert unexplained(E[:1200], waves) < 0.1


@pytest.mark.parametrize("epsilon", ["auto", 0.01])
@pytest.mark.parametrize("n", [1000, 20_000])
def test_outliers_get_bounded_coordinates_and_leave_those_of_the_other_rows_alone(n, epsilon):
    X, waves = rectangle(n)
    E = DiffusionMap(epsilon=epsilon).fit_transform(np.r_[X, [[9, 9], [9, 9.01], [-1e8, 0], [0.5, 1.8]]])
    assert unexplained(E[:n], waves) < 0.1
    assert np.abs(E[n:]).max() < 1.2 * np.abs(E[:n]).max()


def correlation_with_the_long_axis(n, freedom, seed=0):
    """Of the first coordinate of a sample from Student's t, three times as long as it is wide."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) * [3, 1] / np.sqrt(rng.chisquare(freedom, (n, 1)))
    return rank_correlation(DiffusionMap(1).fit_transform(X)[:, 0], X[:, 0])


@pytest.mark.parametrize("freedom", [2, 4, 1000])
@pytest.mark.parametrize("n", [400, 10_000])
def test_the_first_coordinate_of_a_cloud_with_tails_is_its_long_axis(n, freedom):
    assert correlation_with_the_long_axis(n, freedom) > 0.95


@pytest.mark.parametrize(("n", "freedom", "n_seeds"), [(400, 2, 20), (400, 1, 1), (50_000, 1.5, 3)])
def test_chance_groups_and_outliers_in_very_heavy_tails_do_not_hide_the_long_axis(n, freedom, n_seeds):
    assert min(correlation_with_the_long_axis(n, freedom, seed) for seed in range(n_seeds)) > 0.9


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_far_row_goes_to_the_nearest_end_and_not_to_the_sparsest(metric):
    X = np.random.default_rng(0).exponential(size=(300, 1))
    model = DiffusionMap(1, metric=metric).fit(X)
    assert_allclose(model.transform([[-50.0]]), model.transform([[0.0]]), atol=0.05)


def test_constant_and_repeated_columns_change_nothing():
    X = rectangle(280)[0]
    wide = np.c_[X, np.full(280, 7.0), X]
    assert_allclose(DiffusionMap().fit_transform(wide), DiffusionMap().fit_transform(X), atol=1e-4)


@pytest.mark.parametrize("n_columns", [2, 30])
@pytest.mark.parametrize("n_clusters", [2, 6])
def test_one_coordinate_tells_all_clusters_apart(n_clusters, n_columns):
    centres = 40 * np.arange(n_clusters)[:, None] * np.linspace(-1, 1, n_columns)
    X, labels = make_blobs(
        900, centers=centres, cluster_std=np.geomspace(0.01, 2, n_clusters), random_state=0
    )
    E = DiffusionMap(1).fit_transform(X)
    assert cross_val_score(KNeighborsClassifier(), E, labels).min() == 1


def test_clusters_that_touch_are_not_harmonics_of_each_other():
    X, labels = make_blobs(3000, centers=[[0, 0], [7, 0], [14, 0]], random_state=0)
    model = DiffusionMap()
    assert unexplained(model.fit_transform(X), np.eye(3)[labels]) < 0.3
    assert model.eigenvector_indices_.tolist() == [0, 1]


def test_rows_of_high_dimension_use_the_neighbors_solver():
    X, y = load_digits(return_X_y=True)
    model = DiffusionMap(10).fit(X[::2])
    assert model.solver_ == "neighbors"
    classifier = KNeighborsClassifier().fit(model.transform(X[::2]), y[::2])
    assert classifier.score(model.transform(X[1::2]), y[1::2]) > 0.9
    assert model.score_samples(X[:20] + 30).max() < model.score_samples(X[:20]).min()


def test_two_coordinates_separate_the_digits():
    X, y = load_digits(return_X_y=True)
    assert cross_val_score(KNeighborsClassifier(), DiffusionMap().fit_transform(X), y).mean() > 0.85


def test_beyond_the_limit_on_nodes_the_other_rows_are_reached_by_extension(monkeypatch):
    monkeypatch.setattr("skmanifoldot.manifold._diffusion.route.MAX_NODES", 1500)
    X = np.random.default_rng(0).normal(size=(6000, 12)) * np.r_[3, np.ones(11)]
    X[:3] *= 100
    model = DiffusionMap(1)
    assert rank_correlation(model.fit_transform(X)[:, 0], X[:, 0]) > 0.95
    assert model.outlier_mask_.nonzero()[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("eigenvalues", "shortcuts", "dimensions", "noise", "expected"),
    [
        ([0.5, 0.9, 1, 1.01], [0, 0, 0, 0], [2, 2, 2, 2], 0.1, 3),
        ([0.9, 1, 5, 5.01], [0, 0, 0.6, 0.9], [2, 2, 2, 2], 0.1, 1),
        ([1, 4, 5, 5.01], [0, 0.6, 0.8, 0.9], [1.6, 1.9, 2.2, 2.5], 0.2, 0),
        ([1, 2, 2.2, 2.21], [0, 0.4, 0.6, 0.6], [1.5, 1.6, 1.7, 1.8], 0.2, 3),
        ([1, 0.7, 0.5, 0.35], [0, 0, 0, 0], [2, 2, 2, 2], 0.1, 0),
    ],
    ids=["plateau", "slit", "small roll", "bands of an attractor", "heavy tails"],
)
def test_select_picks_the_expected_bandwidth_candidate(eigenvalues, shortcuts, dimensions, noise, expected):
    candidates = [
        BandwidthCandidate(2.0**k * 1e-4, cut, np.array([value] * 2), 1, dimension, 0, noise / 2**k, 0, None)
        for k, (value, cut, dimension) in enumerate(zip(eigenvalues, shortcuts, dimensions, strict=True))
    ]
    assert select(candidates).candidate is candidates[expected]


def test_the_compiled_shortcut_energy_agrees_with_numpy():
    rng = np.random.default_rng(0)
    exponents, (bandwidths, weights, slack) = rng.random((30, 30)), rng.random((3, 30))
    exponents, distances = exponents + exponents.T, 20 * rng.random((30, 2))
    pairs = csr_array(np.exp(-exponents))
    paths = np.abs(distances[:, None] - distances)
    longest = 3 * (np.sqrt(exponents * np.minimum.outer(bandwidths, bandwidths)) + np.add.outer(slack, slack))
    energies = (np.exp(-exponents) * np.outer(weights, weights))[..., None] * paths**2 / 2
    expected = energies.sum(axis=(0, 1)), (energies * (paths > longest[..., None])).sum(axis=(0, 1))
    nodes = weights, np.sqrt(bandwidths), slack
    assert_allclose(_energies(unsigned_parts(pairs), exponents.ravel(), nodes, distances), expected)


def test_outliers_in_line_with_a_curve_do_not_lengthen_it():
    u = np.random.default_rng(0).random(300)
    E = DiffusionMap(1).fit_transform(np.c_[np.r_[u, 2, 2.1, -1], np.zeros(303)])
    assert unexplained(E[:300], np.cos(np.pi * u)[:, None]) < 0.03


def test_near_copies_do_not_hide_a_direction_under_a_given_bandwidth():
    rng = np.random.default_rng(0)
    sites = np.repeat(rng.random((300, 2)) * [3.5, 1], 10, axis=0)
    E = DiffusionMap(epsilon=0.03, solver="exact").fit_transform(rng.normal(sites, 1e-6))
    assert rank_correlation(E[:, 1], sites[:, 1]) > 0.7
