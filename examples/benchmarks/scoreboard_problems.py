"""Problems for the scoreboard: samples whose right coordinates are known, and a pass mark for each.

A problem takes a random generator and returns a `Case`. The defaults were tuned on `TUNING` alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter, rotate
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group, rankdata, spearmanr
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, load_wine, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, kneighbors_graph
from sklearn.preprocessing import scale

from skmanifoldot import datasets

FOLDS = KFold(3, shuffle=True, random_state=0)


@dataclass
class Case:
    X: np.ndarray
    score: Callable  # Of the coordinates; 1 is perfect.
    mark: float
    n_components: int = 2
    options: dict = field(default_factory=dict)
    metadata: dict = field(default_factory=dict)  # If there is any, the map is the Mahalanobis one.
    attribute: str = ""  # A fitted attribute to score in place of the coordinates.


# Scores. Each reads as many rows as it has truths, so a problem may append rows that have none.


def ranks(*truths):
    """The least rank correlation of a coordinate with its truth."""
    return lambda E: min(abs(spearmanr(E[: len(t), k], t).statistic) for k, t in enumerate(truths))


def spans(F):
    """One less the share of the functions' spread that is not linear in the coordinates."""

    def score(E):
        E, centred = E[: len(F)], F - F.mean(axis=0)
        basis = np.linalg.qr(E - E.mean(axis=0))[0]
        return 1 - np.linalg.norm(centred - basis @ (basis.T @ centred)) / np.linalg.norm(centred)

    return score


def winds(angle):
    """How closely the angle of the first two coordinates follows the true one."""
    return lambda E: max(
        abs(np.exp(1j * (np.arctan2(E[:, 1], E[:, 0]) - sign * angle)).mean()) for sign in (1, -1)
    )


def circles(turn):
    """One less the error, in turns, of the order in which the first two coordinates go around."""

    def score(E):
        found = rankdata(np.arctan2(E[:, 1], E[:, 0]))
        offsets = [np.exp(2j * np.pi * (found - sign * rankdata(turn)) / len(E)) for sign in (1, -1)]
        return 1 - min(np.angle(z / z.mean()).std() for z in offsets) / (2 * np.pi)

    return score


def predicts(y):
    model = KNeighborsRegressor() if y.dtype.kind == "f" else KNeighborsClassifier()
    return lambda E: cross_val_score(model, E[:5000], y[:5000], cv=FOLDS).mean()


def clusters(labels):
    model = KMeans(len(set(labels)), n_init=4, random_state=0)
    return lambda E: adjusted_rand_score(labels, model.fit_predict(E))


def lifted(X, n_columns, noise, rng):
    """Turn the rows into more columns, and add noise to each."""
    turned = X @ ortho_group.rvs(n_columns, random_state=rng)[: X.shape[1]]
    return turned + noise * rng.normal(size=turned.shape)


def noisy(problem, n_columns, noise, rng):
    case = problem(rng)
    return replace(case, X=lifted(case.X, n_columns, noise, rng))


def as_sparse(problem, constant, rng):
    """The rows beside a constant column, with unsorted indices, and read-only as in a parallel search."""
    case = problem(rng)
    X = csr_array(np.c_[case.X, np.full(len(case.X), constant)])[:, ::-1]
    X.data.flags.writeable = X.indices.flags.writeable = False
    return replace(case, X=X)


def as_graph(problem, rng, **changes):
    case = problem(rng)
    links = kneighbors_graph(case.X, 12)
    return replace(case, X=links + links.T, options={"metric": "affinity"}, **changes)


# Sheets


def roll(n, rng, noise=0.0, turns=1.5, height=21.0, n_columns=3, background=0.0):
    angle, across = 1.5 * np.pi + 2 * np.pi * turns * rng.random(n), rng.random(n)
    X = np.c_[angle * np.cos(angle), angle * np.sin(angle), height * across]
    X = np.r_[X, rng.uniform(1.5 * X.min(axis=0), 1.5 * X.max(axis=0), (int(background * n), 3))]
    truths = (angle, across) if turns < 3 else (angle,)
    return Case(lifted(X, n_columns, noise, rng), ranks(*truths), 0.9, len(truths))


def strip(n, length, rng, twists=0.0, metric="euclidean"):
    u, v = rng.random((2, n))
    turn = 2 * np.pi * twists * u
    X = np.c_[length * u, (v - 0.5) * np.cos(turn), (v - 0.5) * np.sin(turn)]
    return Case(cdist(X, X) if metric == "precomputed" else X, ranks(u, v), 0.9, options={"metric": metric})


def rectangle(n, rng, copies=1, jitter=0.0, levels=None, extra=()):
    Z = rng.random((n, 2))
    X = np.tile(Z * [1.6, 1], (copies, 1)) + jitter * rng.normal(size=(n * copies, 2))
    X = np.r_[X if levels is None else np.round(levels * X), np.reshape(extra, (-1, 2))]
    return Case(X, spans(np.cos(np.pi * Z)), 0.85)


def rare_group(n, size, rng, n_columns=2):
    Z = rng.random((n, 2))
    X = np.r_[Z * [1.6, 1], rng.normal([-2, 3], 0.04, (size, 2))]

    def score(E):
        apart = cdist(E[n:], E[:n:10]).min() > 1
        return apart * spans(np.cos(np.pi * Z))(E)

    return Case(lifted(X, n_columns, 0, rng), score, 0.85, 3)


def slit_tube(n, rng):
    u, v = rng.random((2, n))
    return Case(np.c_[np.cos(6.15 * u), np.sin(6.15 * u), 2 * v], ranks(u, v), 0.97)


def close_sheets(n, rng):
    side = rng.integers(2, size=n)
    return Case(np.c_[rng.random((n, 2)), 0.035 * side], clusters(side), 0.95, 1)


def cusp(n, rng):
    x, b = rng.uniform(-1, 1, (2, n))
    path = x[:, None] + [-0.5, 0, 0.5]
    return Case(path**3 - b[:, None] * path, predicts(b), 0.8)


def s_curve(n, rng, noise=0.0):
    t, v = 3 * np.pi * (rng.random(n) - 0.5), rng.random(n)
    X = np.c_[np.sin(t), 2 * v, np.sign(t) * (np.cos(t) - 1)]
    return Case(X + noise * rng.normal(size=X.shape), ranks(t, v), 0.9)


def holed_sheet(n, rng):
    Z = rng.random((n, 2)) * [3, 1]
    Z = Z[np.hypot(*(Z - [1.2, 0.5]).T) > 0.25]
    return Case(np.c_[np.sin(Z[:, 0]), np.cos(Z[:, 0]), Z[:, 1]], predicts(Z[:, 1]), 0.85)


def sphere(n, rng, dimension=2):
    X = rng.normal(size=(n, dimension + 1)) + 0.7 * np.eye(dimension + 1)[0]
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return Case(X, spans(X), 0.9, dimension + 1)


def torus(n, rng, radius=2.5, mark=0.85):
    a, b = rng.uniform(0, 2 * np.pi, (2, n))
    F = np.c_[np.cos(a), np.sin(a), np.cos(b), np.sin(b)]
    return Case(F * [radius, radius, 1, 1], spans(F), mark, 4)


def box(n, sides, rng):
    Z = rng.random((n, len(sides)))
    return Case(Z * sides, spans(np.cos(np.pi * Z)), 0.8, len(sides))


def bent_bursts(n, rng, sweep=5.4):
    bursts = np.arange(20 * n) // 20
    Z = rng.normal(rng.random((n, 2))[bursts], 0.01)
    X = (1 + Z[:, 1:]) * np.c_[np.cos(sweep * Z[:, 0]), np.sin(sweep * Z[:, 0])]
    return Case(X, spans(np.cos(np.pi * Z)), 0.9, metadata={"bursts": bursts})


def flat_bursts(n, rng, **options):
    """Isometric coordinates, in units of the bursts' spread."""
    X, Z, bursts = datasets.make_mushroom_bursts(n, 40, spread=0.01, random_state=int(rng.integers(2**31)))
    return Case(X, spans(Z), 0.95, 2, {"coordinates": "isometric", **options}, {"bursts": bursts})


# Curves


def folds(make, n, rng, noise=0.0):
    histories, state = make(n, random_state=int(rng.integers(2**31)))
    X = histories + noise * rng.normal(size=histories.shape)
    return Case(X, ranks(np.ravel(state)), 0.999 if noise else 0.9999, 1)


def helix(n, turns, pitch, rng, noise=0.0):
    t = turns * rng.random(n)
    X = np.c_[np.cos(2 * np.pi * t), np.sin(2 * np.pi * t), pitch * t]
    return Case(X + noise * rng.normal(size=X.shape), ranks(t), 0.999, 1)


def spiral(n, turns, rng):
    t = 3 + turns * rng.random(n)
    return Case(t[:, None] * np.c_[np.cos(2 * np.pi * t), np.sin(2 * np.pi * t)], ranks(t), 0.999, 1)


def loop(n, rng, concentration=0.5, crowded=0.0, noise=0.0, n_columns=2):
    angle = np.where(rng.random(n) < crowded, rng.normal(0, 0.05, n), rng.vonmises(0, concentration, n))
    F = np.c_[np.cos(angle), np.sin(angle)]
    return Case(lifted(F, n_columns, noise, rng), spans(F), 0.85)


def line(n, power, rng):
    """Uneven rows, judged by the first two eigenvalues of their interval."""
    x = rng.random((n, 1)) ** power
    truth = (np.pi * np.array([1, 2]) / np.ptp(x)) ** 2
    options = {"drop_harmonics": False}
    return Case(
        x, lambda found: 1 - abs(found / truth - 1).max(), 0.9, 2, options, {}, "laplacian_eigenvalues_"
    )


def turntable(n, rng):
    """Pictures of a random pattern at equal steps of a turn."""
    pattern = gaussian_filter(rng.normal(size=(32, 32)), 1.5) * (np.hypot(*(np.mgrid[:32, :32] - 15.5)) < 14)
    turn = np.arange(n) / n
    X = np.array([rotate(pattern, 360 * t, reshape=False, order=1).ravel() for t in turn])
    return Case(X, circles(turn), 0.97)


def knot(n, rng):
    t = rng.uniform(0, 2 * np.pi, n)
    X = np.c_[np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)]
    return Case(X, spans(np.c_[np.cos(t), np.sin(t)]), 0.7)


def moving_bump(n, n_pixels, rng):
    place = rng.uniform(0.1, 0.9, n)
    X = np.exp(-(((np.linspace(0, 1, n_pixels) - place[:, None]) / 0.05) ** 2))
    return Case(X + 0.01 * rng.normal(size=X.shape), ranks(place), 0.999, 1)


# Attractors


def orbit(velocity, n, step, rng):
    """States of a flow at intervals of `step`, by the midpoint rule, after a transient."""
    state, states = (1 + rng.random(3)).tolist(), []
    substeps = int(np.ceil(step / velocity.longest_step))
    h = step / substeps
    for _ in range(n + int(3000 / substeps)):
        for _ in range(substeps):
            middle = [s + h / 2 * v for s, v in zip(state, velocity(*state), strict=True)]
            state = [s + h * v for s, v in zip(state, velocity(*middle), strict=True)]
        states.append(state)
    return np.array(states[-n:])


def rossler_velocity(x, y, z):
    return -y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)


def lorenz_velocity(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


rossler_velocity.longest_step, lorenz_velocity.longest_step = 0.025, 0.005


def rossler(n, step, rng, lag=None, column=1):
    S = orbit(rossler_velocity, n, step, rng)
    if lag is None:
        return Case(S * [1, 1, 0.3], winds(np.arctan2(S[:, 1], S[:, 0])), 0.8)
    X = np.c_[S[2 * lag :, column], S[lag:-lag, column], S[: -2 * lag, column]]
    return Case(X, winds(np.arctan2(S[2 * lag :, 1], S[2 * lag :, 0])), 0.85)


def lorenz(n, step, rng):
    S = orbit(lorenz_velocity, n, step, rng)
    return Case(S, ranks(S[:, 0]), 0.8, 1)


def two_tones(n, rng):
    """A quasi-periodic orbit, which fills a torus."""
    a, b = np.outer([0.05, 0.05 * rng.uniform(0.55, 0.65)], np.arange(n))
    F = np.c_[np.cos(a), np.sin(a), np.cos(b), np.sin(b)]
    return Case(F * [1.3, 1.3, 1, 1], spans(F), 0.8, 4)


# Clouds and clusters


def cloud(n, widths, rng, freedom=None, n_judged=1, mark=0.95):
    X = rng.normal(size=(n, len(widths))) * widths
    if freedom:
        X /= np.sqrt(rng.chisquare(freedom, (n, 1)))
    return Case(X, ranks(*X.T[:n_judged]), mark, n_judged)


def blobs(sizes, n_columns, apart, rng):
    centres = rng.normal(size=(len(sizes), n_columns))
    centres *= apart / np.sort(cdist(centres, centres), axis=1)[:, 1].min()
    X, labels = make_blobs(sizes, centers=centres, random_state=int(rng.integers(2**31)))
    return Case(X, clusters(labels), 0.9, len(sizes) - 1)


def shapes(make, n, rng, **options):
    X, labels = make(n, random_state=int(rng.integers(2**31)), **options)
    return Case(X, clusters(labels), 0.95, 1)


def tree(n, n_columns, noise, rng):
    """A trunk that forks into two branches."""
    time, branch = rng.random(n), rng.choice([-1, 1], n)
    X = np.c_[np.minimum(time, 0.5), (time - 0.5).clip(0)[:, None] * (branch[:, None] == [-1, 1])]
    return Case(lifted(X, n_columns, noise, rng), predicts(time), 0.93)


def cell_types(n, rng, n_columns=50, rare=(200, 40, 30)):
    """Ten common types and some rare ones, each spread along six directions of its own, and the types."""
    common = rng.choice(10, n - sum(rare), p=rng.dirichlet(np.full(10, 5)))
    types = rng.permutation(np.r_[common, np.repeat(10 + np.arange(len(rare)), rare)])
    X = rng.normal(0, 0.7, (n, n_columns))
    for kind in np.unique(types):
        axes, size = np.linalg.qr(rng.normal(size=(n_columns, 6)))[0], np.sum(types == kind)
        X[types == kind] += rng.normal(0, 0.9, n_columns) + rng.normal(0, 1.3, (size, 6)) @ axes.T
    return X.astype(np.float32), types


def purity(types):
    """The fraction of the ten nearest rows, in standardised coordinates, that share the two rarest types."""

    def score(E):
        E, rarest = scale(E), np.argsort(np.bincount(types))[:2]
        search = NearestNeighbors(n_neighbors=11, algorithm="brute").fit(E)
        return np.mean([np.mean(types[search.kneighbors(E[types == k])[1][:, 1:]] == k) for k in rarest])

    return score


def rare_types(n, rng, metric="euclidean", **options):
    X, types = cell_types(n, rng, **options)
    return Case(X, purity(types), 0.7, 20, {"metric": metric})


def replicates(n, copies, jitter, rng, n_columns=2):
    """Each point of a strip is read a random number of times."""
    Z = np.repeat(rng.random((n, 2)), rng.integers(*copies, n, endpoint=True), axis=0)
    return Case(lifted(Z * [3, 1], n_columns, jitter, rng), ranks(*Z.T), 0.9)


# Users' own graphs


def graph(starts, ends, score, mark, n_components=1):
    links = csr_array((np.ones(len(starts)), (starts, ends)), (1 + max(starts.max(), ends.max()),) * 2)
    return Case(links + links.T, score, mark, n_components, {"metric": "affinity"})


def as_kernel(problem, epsilon, rng, n_strays=0):
    """A Gaussian kernel, with some rows that are three to five of its widths away from any other."""
    case = problem(rng)
    lifts = np.r_[np.zeros(len(case.X)), np.sqrt(epsilon) * rng.uniform(3, 5, n_strays)]
    X = np.c_[np.r_[case.X, case.X[:n_strays]], lifts]
    kernel = np.exp(-cdist(X, X, "sqeuclidean") / epsilon)
    return replace(case, X=csr_array(kernel * (kernel > 1e-12)), options={"metric": "affinity"})


def communities(n, n_groups, tail, rng):
    """Nodes with a heavy tail of degrees, which link ten times as often within their own group."""
    groups, pull = np.arange(n) % n_groups, 1 + rng.pareto(tail, n)
    chances = np.where(groups[:, None] == groups, 3, 0.3) * n_groups / n * pull * pull[:, None]
    return graph(*np.nonzero(np.triu(rng.random((n, n)) < chances, 1)), clusters(groups), 0.8, n_groups - 1)


def chain(n, reach, rng):
    """Shuffled nodes, each linked to the next few."""
    place = rng.permutation(n)
    nodes = np.argsort(place)
    starts, ends = np.concatenate([[nodes[:-step], nodes[step:]] for step in range(1, reach + 1)], axis=1)
    return graph(starts, ends, spans(np.cos(np.pi * place[:, None] / n)), 0.99)


def cliques(n, size, rng):
    """Separate groups, which the first coordinate must all tell apart."""
    nodes = rng.permutation(n * size).reshape(n, size)
    first, second = np.triu_indices(size, 1)

    def score(E):
        levels = E[nodes, 0]
        return np.mean(np.diff(np.sort(levels[:, 0])) > 10 * np.ptp(levels, axis=1).max())

    return graph(nodes[:, first].ravel(), nodes[:, second].ravel(), score, 1)


# Measured data, of which each seed draws nine tenths.


def measured(X, y, judge, mark, n_components, rng, **options):
    rows = rng.permutation(len(X))[: int(0.9 * len(X))]
    return Case(X[rows].astype(float), judge(y[rows]), mark, n_components, options)


def bundled(load, judge, mark, n_components, rng, prepare=np.asarray):
    X, y = load(return_X_y=True)
    return measured(prepare(X), y, judge, mark, n_components, rng)


def stored(path, rows, labels, judge, mark, n_components, rng, **options):
    data = np.load(path)
    return measured(data[rows], data[labels], judge, mark, n_components, rng, **options)


def follows_in_any_column(truth):
    return lambda E: max(abs(spearmanr(column, truth).statistic) for column in E.T)


TUNING = {
    "roll 800": partial(roll, 800, height=25.0),
    "roll 1000": partial(roll, 1000),
    "roll 2000": partial(roll, 2000),
    "roll 3000, noisy": partial(roll, 3000, noise=0.5),
    "roll 10,000, tall": partial(roll, 10_000, height=35.0),
    "roll 4000 in 40 noisy columns": partial(roll, 4000, noise=0.1, n_columns=40),
    "roll 15,000 with background": partial(roll, 15_000, background=0.05),
    "roll 60,000 of five turns": partial(roll, 60_000, turns=5, height=50.0),
    "roll 4000 of three turns": partial(roll, 4000, turns=3, height=30.0),
    "strip 20:1": partial(strip, 8000, 20),
    "strip 4:1, 600": partial(strip, 600, 4),
    "twisted strip": partial(strip, 4000, 9, twists=1),
    "strip, precomputed": partial(strip, 1000, 5, metric="precomputed"),
    "two close sheets": partial(close_sheets, 60_000),
    "slit tube": partial(slit_tube, 50_000),
    "cusp": partial(cusp, 5000),
    "sphere": partial(sphere, 3000),
    "torus": partial(torus, 5000),
    "box": partial(box, 6000, [3.3, 1.5, 1]),
    "five near-copies": partial(rectangle, 1500, copies=5, jitter=4e-3),
    "45 near-copies": partial(rectangle, 800, copies=45, jitter=1e-6),
    "ten near-copies": partial(rectangle, 1500, copies=10, jitter=1e-9),
    "rounded": partial(rectangle, 10_000, levels=15),
    "wild rows": partial(rectangle, 1000, extra=[[9, 9], [9, 9.01], [-1e8, 0], [0.5, 1.8]]),
    "rare group": partial(rare_group, 20_000, 40),
    "bent bursts": partial(bent_bursts, 1500),
    "fold 250": partial(folds, datasets.make_fold, 250),
    "many folds 250": partial(folds, datasets.make_many_folds, 250),
    "many folds 1000, noisy": partial(folds, datasets.make_many_folds, 1000, noise=0.01),
    "many folds 20,000, noisy": partial(folds, datasets.make_many_folds, 20_000, noise=0.01),
    "helix of 8 turns": partial(helix, 2000, 8, 0.5),
    "spiral of 10 turns": partial(spiral, 30_000, 10),
    "spiral 600": partial(spiral, 600, 2),
    "uneven loop": partial(loop, 5000, concentration=2),
    "crowded loop": partial(loop, 3000, crowded=0.9),
    "knot 350": partial(knot, 350),
    "moving bump": partial(moving_bump, 500, 100),
    "Rössler delays": partial(rossler, 6000, 0.2, lag=7),
    "Rössler, finely sampled": partial(rossler, 10_000, 0.05),
    "Lorenz, finely sampled": partial(lorenz, 20_000, 0.002),
    "Lorenz": partial(lorenz, 5000, 0.02),
    "Gaussian 300": partial(cloud, 300, [3, 1]),
    "Gaussian, both axes": partial(cloud, 10_000, [3, 1], n_judged=2, mark=0.8),
    "Gaussian, three axes": partial(cloud, 20_000, [2.2, 1.5, 1], n_judged=3, mark=0.85),
    "t(2) 400": partial(cloud, 400, [3, 1], freedom=2),
    "t(3), both axes": partial(cloud, 10_000, [3, 1], freedom=3, n_judged=2, mark=0.7),
    "Gaussian in 12 columns": partial(cloud, 4000, [3] + [1] * 11),
    "3 far blobs": partial(blobs, [300] * 3, 2, 60),
    "5 touching blobs": partial(blobs, [400] * 5, 2, 6),
    "unequal blobs in 20 columns": partial(blobs, [1500, 300, 100, 40], 20, 9),
    "moons": partial(shapes, make_moons, 1000, noise=0.07),
    "tree in 30 columns": partial(tree, 2000, 30, 0.03),
    "torus in 30 noisy columns": partial(noisy, partial(torus, 30_000, radius=1.67, mark=0.95), 30, 0.017),
    "strip in 50 noisy columns": partial(noisy, partial(strip, 3000, 4), 50, 0.05),
    "box in 20 noisy columns": partial(noisy, partial(box, 10_000, [2.2, 1.5, 1]), 20, 0.02),
    "turntable 72": partial(turntable, 72),
    "crowded loop 1000": partial(loop, 1000, crowded=0.9),
    "uneven line 90": partial(line, 90, 2),
    "roll, sparse with an offset": partial(as_sparse, partial(roll, 1500), 1.7e9),
    "rare types among 60,000": partial(rare_types, 60_000),
    "30 replicates": partial(replicates, 1000, (30, 30), 1e-3),
    "isometric, with a useless epsilon": partial(flat_bursts, 600, epsilon=1e-3),
    "roll as a graph": partial(as_graph, partial(roll, 3000), mark=0.7),
    "roll as a kernel": partial(as_kernel, partial(roll, 2000), 3.5),
    "kernel with strays": partial(as_kernel, partial(rectangle, 1500), 0.01, n_strays=3),
    "two communities with hubs": partial(communities, 2000, 2, 2),
    "chain of 3000": partial(chain, 3000, 1),
    "2000 cliques": partial(cliques, 2000, 30),
    "digits, clusters": partial(bundled, load_digits, clusters, 0.75, 10),
    "digits, picture": partial(bundled, load_digits, predicts, 0.8, 2),
}

HELD_OUT = {
    "roll 1500, noisy": partial(roll, 1500, noise=0.3),
    "roll 6000 of two turns": partial(roll, 6000, turns=2, height=30.0),
    "roll 5000 in 100 noisy columns": partial(roll, 5000, noise=0.05, n_columns=100),
    "S-curve 1000": partial(s_curve, 1000),
    "S-curve 20,000, noisy": partial(s_curve, 20_000, noise=0.1),
    "strip 12:1": partial(strip, 3000, 12),
    "strip, half a twist": partial(strip, 3000, 6, twists=0.5),
    "strip, Manhattan": partial(strip, 2000, 7, metric="manhattan"),
    "sheet with a hole": partial(holed_sheet, 3000),
    "cusp 20,000": partial(cusp, 20_000),
    "3-sphere": partial(sphere, 8000, dimension=3),
    "4-box": partial(box, 20_000, [1.9, 1.5, 1.2, 1]),
    "twelve near-copies": partial(rectangle, 700, copies=12, jitter=1e-3),
    "rare group in 10 columns": partial(rare_group, 8000, 25, n_columns=10),
    "bursts, half bent": partial(bent_bursts, 800, sweep=3.0),
    "fold 5000, noisy": partial(folds, datasets.make_fold, 5000, noise=0.005),
    "noisy helix": partial(helix, 5000, 5, 0.8, noise=0.05),
    "loop 150": partial(loop, 150),
    "noisy loop in 20 columns": partial(loop, 2000, noise=0.05, n_columns=20),
    "half-crowded loop": partial(loop, 1000, crowded=0.5),
    "Rössler x delays": partial(rossler, 4000, 0.25, lag=5, column=0),
    "Rössler 20,000": partial(rossler, 20_000, 0.1, lag=14),
    "Lorenz 3000": partial(lorenz, 3000, 0.01),
    "two tones": partial(two_tones, 8000),
    "t(4) in 3 columns": partial(cloud, 5000, [3, 1, 1], freedom=4),
    "Gaussian in 5 columns": partial(cloud, 10_000, [2, 1, 1, 1, 1]),
    "8 blobs in 3 columns": partial(blobs, [250] * 8, 3, 7),
    "10 blobs in 50 columns": partial(blobs, [200] * 10, 50, 8),
    "circles": partial(shapes, make_circles, 1500, noise=0.05, factor=0.5),
    "tree in 3 columns": partial(tree, 3000, 3, 0.02),
    "torus 12,000 in 12 noisy columns": partial(
        noisy, partial(torus, 12_000, radius=1.3, mark=0.93), 12, 0.03
    ),
    "S-curve in 40 noisy columns": partial(noisy, partial(s_curve, 4000), 40, 0.07),
    "turntable 100": partial(turntable, 100),
    "crowded loop 6000 in 6 columns": partial(loop, 6000, crowded=0.95, n_columns=6),
    "uneven line 70": partial(line, 70, 1.5),
    "strip, sparse with an offset": partial(as_sparse, partial(strip, 800, 3), -4e11),
    "S-curve as a graph": partial(as_graph, partial(s_curve, 3000)),
    "rare types among 40,000, cosine": partial(
        rare_types, 40_000, metric="cosine", n_columns=80, rare=(35, 25)
    ),
    "2 to 40 replicates in 12 columns": partial(replicates, 600, (2, 40), 5e-4, n_columns=12),
    "strip as a kernel with 40 strays": partial(as_kernel, partial(strip, 2000, 5), 0.03, n_strays=40),
    "five communities with hubs": partial(communities, 3000, 5, 1.5),
    "chain of 50,000": partial(chain, 50_000, 4),
    "digits as a graph": partial(as_graph, partial(bundled, load_digits, clusters, 0.75, 10)),
    "iris": partial(bundled, load_iris, predicts, 0.88, 2),
    "wine": partial(bundled, load_wine, clusters, 0.8, 2, prepare=scale),
}


def from_files(folder):
    """Return the tuning and the held-out problems on the data sets in a folder."""
    embryo, coil = folder / "embryo_cells_guo.npz", folder / "coil20_32x32.npz"
    tuning = {
        "embryo cells": partial(stored, embryo, "X", "stage", follows_in_any_column, 0.75, 2),
        "COIL-20": partial(stored, coil, "X_times_4080", "object", predicts, 0.6, 2),
    }
    held_out = {
        "spoken letters": partial(stored, folder / "isolet.npz", "X", "y", predicts, 0.7, 10),
        "cell lines": partial(stored, folder / "cell_lines.npz", "X", "y", predicts, 0.97, 2),
    }
    return tuning, held_out
