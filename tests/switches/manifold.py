"""Switches of `manifold/` and `_geometry/`."""

import numpy as np

import skmanifoldot as sm
from tests.oracles import circle, rectangle, unexplained
from tests.switching import NEVER, Case


def sheet(n, seed, width=3):
    """A rectangle that is bent without stretching and turned into `width` columns, and its slowest mode."""
    flat, modes = rectangle(n, 2.5, seed)
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(width, 3)))[0]
    rows = np.c_[circle(flat[:, 0]), flat[:, 1]] @ axes.T
    return np.random.default_rng(seed).normal(rows, 0.002), modes[:, :1]


def shape_error(result, answer):
    """Coordinates are fixed up to their signs and scales."""
    return unexplained(result.reshape(len(result), -1), answer)


UP_TO_SCALE = {
    "transform": shape_error,
    "fit_transform": shape_error,
    # A log density, whose constant and smoothness depend on the bandwidth.
    "score_samples": lambda result, answer: (result - answer).std() / 2,
}


def on_a_sheet(model, n, width=3, **case):
    new, mode = sheet(100, 1, width)
    return Case(model, sheet(n, 0, width)[0], new, {"transform": mode}, 0.25, UP_TO_SCALE, **case)


def in_a_box(model, **case):
    """A long box of eight dimensions, which gets the graph of nearest neighbours."""
    X, new = np.split(np.random.default_rng(0).random((700, 8)) * [8, *np.ones(7)], [600])
    return Case(model, X, new, {"transform": np.cos(np.pi / 8 * new[:, :1])}, 0.4, UP_TO_SCALE, **case)


automatic = on_a_sheet(
    sm.DiffusionMap(2),
    280,
    same={
        "_geometry.neighbors._THREADED_NEIGHBORS": 10,
        "_geometry.partition._ROWS_PER_JOB": 50,
    },
    close={
        "_geometry.eigensolver._DENSE_NODES": NEVER,
        "manifold._diffusion.coordinates._PROBES": 100,
        "manifold._diffusion.diagnostics._PROBES": 100,
        "manifold._diffusion.route._EXACT_ROWS_AUTO": 100,
        "manifold._diffusion.route._FEW_COLUMNS": 2,
        "manifold._diffusion.samples._FINE_CELLS": 150,
    },
)
cells = on_a_sheet(
    sm.DiffusionMap(2),
    790,
    close={
        "manifold._diffusion.samples._CHEAP_CELLS": 200,
        "manifold._diffusion.samples._SCAN_CELLS": 30,
    },
)
fixed_bandwidth = on_a_sheet(
    sm.DiffusionMap(2, epsilon=0.02),
    1000,
    given={"_geometry.gaussian._TILES_PER_JOB": 2},
    same={
        "_geometry.eigensolver._JOB_NODES": 300,
        "_geometry.gaussian._THREADED_POINTS": 10,
        "_geometry.gaussian._TILES_PER_JOB": NEVER,
    },
    close={
        "_geometry.eigensolver._COARSE_START": 1,
        "_geometry.eigensolver._FACTOR_COST": 0,
        "manifold._diffusion.route._EXACT_ROWS_FIXED": 100,
    },
)
fixed_cells = on_a_sheet(
    sm.DiffusionMap(2, epsilon=0.02, solver="cells"),
    1000,
    close={"manifold._diffusion.samples._CHEAP_CELLS_ONCE": 100},
)
wide = on_a_sheet(
    sm.DiffusionMap(2),
    400,
    width=30,
    same={
        "_geometry.neighbors._TREE_COLUMNS": NEVER,
        "_geometry.sieve._BLOCK_BOUNDS": 1000,
    },
    close={
        "_geometry.neighbors._NODES": 200,
        "_geometry.neighbors._PROBES": NEVER,
        "manifold._diffusion.metrics.MAX_NODES": 250,
    },
)
neighbors = in_a_box(
    sm.DiffusionMap(1),
    same={
        "_geometry.eigensolver._JOB_PRODUCTS": 20_000,
        "_geometry.kernels._COMPARED": 50,
        "manifold._diffusion.coordinates._BLOCK_ROWS": 70,
    },
    close={
        "_geometry.eigensolver._FILTERED_LINKS": 1,
        "manifold._diffusion.metrics.MAX_NODES": 400,
    },
)
approximate_neighbors = in_a_box(
    sm.DiffusionMap(1),
    given={"manifold._diffusion.metrics.MAX_NODES": 400, "_geometry.inverted_file._CELL_NODES": 20},
    same={"_geometry.inverted_file._POINTS_PER_JOB": 40},
    close={"_geometry.inverted_file._CELL_NODES": NEVER},
)
cityblock = on_a_sheet(
    sm.DiffusionMap(2, metric="cityblock"),
    400,
    same={
        "_geometry.kernels._BLOCK_PAIRS": 2000,
        "_geometry.neighbors._BLOCK": 5000,
    },
    close={
        "manifold._diffusion.metrics.MAX_NODES": 250,
        "manifold._diffusion.samples._LISTED_PAIRS": 1000,
    },
)


def in_bursts(model, noise=0, **case):
    """Bursts of equal spread in the plane, seen through sensors that stretch it."""
    (centres, _), (new, modes) = rectangle(300, 2.5), rectangle(100, 2.5, seed=1)
    bursts = np.repeat(np.arange(300), 20)

    def observe(flat):
        return np.c_[np.exp(flat[:, 0] / 2), flat[:, 1] + flat[:, 0] / 2, np.sin(2 * flat[:, 0])]

    rng = np.random.default_rng(1)
    X = rng.normal(observe(rng.normal(centres[bursts], 0.01)), noise)
    answer = new if model.coordinates == "isometric" else modes[:, :1]
    return Case(model, X, observe(new), {"transform": answer}, 0.25, UP_TO_SCALE, {"bursts": bursts}, **case)


bursts = in_bursts(
    sm.MahalanobisDiffusionMap(2),
    same={"_geometry.smoothing._BLOCK_NUMBERS": 1000},
    close={
        "manifold._metric.covariances.FEW_COLUMNS": 1,
        "manifold._metric.covariances.MAX_PATCHES": 100,
        "manifold._metric.sources.QUANTILE_ROWS": 500,
    },
)
isometric = in_bursts(
    sm.MahalanobisDiffusionMap(2, coordinates="isometric"),
)
many_hidden = in_a_box(
    sm.MahalanobisDiffusionMap(1, intrinsic_dim=8),
    fit={"covariances": np.eye(8) * np.random.default_rng(0).uniform(1, 1.3, (600, 8, 1))},
    given={"manifold._metric.field._PATCHES_PER_COLUMN": 100},
    close={
        "_geometry.distinct._KEY_COLUMNS": 2,
        "manifold._metric.field._FEW_HIDDEN": NEVER,
        "manifold._metric.field._PATCHES_PER_COLUMN": 1,
    },
)
noisy_sensors = in_bursts(
    sm.MahalanobisDiffusionMap(2), noise=0.003, close={"manifold._metric.covariances.PROBED_DIRECTIONS": 100}
)


def along_a_walk(**case):
    """A reflected random walk on a segment, seen through sensors that bend and stretch it."""
    state = np.abs(np.cumsum(np.random.default_rng(0).normal(0, 0.03, 1900)) % 2 - 1)
    new = np.linspace(0.02, 0.98, 100)
    X, rows = circle(np.exp(state)), circle(np.exp(new))
    model = sm.MahalanobisDiffusionMap(1, coordinates="isometric")
    return Case(model, X, rows, {"transform": new[:, None]}, 0.25, UP_TO_SCALE, **case)


walk = along_a_walk(
    close={
        "manifold._metric.covariances.MAX_CURVE_PATCHES": 30,
        "manifold._metric.steps.HORIZON_STEPS": 500,
        "manifold._metric.steps.MAX_DRIFT_CELLS": 4,
        "manifold._metric.steps._COLUMNS": 1,
        "manifold._metric.steps._MOST_RUNS": 50,
        "manifold._metric.steps._PROBES": NEVER,
        "manifold.mahalanobis._KEPT_ROWS": 1000,
    },
)

angles, new_angles = np.random.default_rng(0).uniform(0, 3, 500), np.linspace(0.1, 2.9, 50)
arc = Case(
    sm.ArcLength(),
    np.random.default_rng(1).normal(circle(angles), 0.005),
    circle(new_angles),
    {"transform": new_angles[:, None]},
    0.02,
    UP_TO_SCALE,
    same={"manifold._curves.ROWS_PER_JOB": 33},
    close={
        "manifold._curves.MAX_CELLS": 100,
        "manifold.arclength._LONG_BACKBONE": NEVER,
        "manifold.arclength._MAX_ROWS": 300,
    },
)
dimension = Case(
    sm.intrinsic_dimension,
    sheet(1000, 0)[0],
    answers={"call": 2},
    close={
        "manifold.dimension.MAX_NEIGHBOURS": NEVER,
        "manifold.dimension.MAX_ROWS": 150,
    },
)

NOT_MOVED = {
    "_geometry.neighbors._LONG_ROW": "test_kernels.py checks both sides against all distances",
    "manifold._diffusion.spectrum._ROUND_NODES": "limits a number of rounds; test_affinity.py lowers it",
    "_geometry.eigensolver._SINGLE_LINKS": "changes only a precision; test_eigensolver.py runs both",
    "_geometry.inverted_file._PROBES": "a number of cells",
    "manifold._diffusion.coordinates._NEAREST": "a number of neighbours",
    "manifold._diffusion.diagnostics._LINKS": "a number of neighbours",
    "manifold._isometry.layout.CHARTS_ON_A_CURVE": "a number of charts",
    "manifold._metric.steps.STEPS_PER_COEFFICIENT": "the size of a cell, of which every walk has many",
    "manifold.mahalanobis._N_STRETCHES": "the shape of a dask array's sample, which SAMPLE_ROWS switches on",
    "_geometry.sieve._FEWEST_ROWS": "the floor of a block that _BLOCK_BOUNDS sets",
    "manifold._curves.MIN_SEGMENTS": "a floor on the segments that stand in for a spline",
    "manifold._diffusion.affinity._MAX_PAIRS": "only refuses",
    "manifold._diffusion.samples._FEWEST_CELLS": "the floor of _CHEAP_CELLS",
    "manifold._diffusion.samples._ROWS_PER_SCAN_CELL": "adds to _SCAN_CELLS",
    "manifold._diffusion.samples._SHORTEST_LIST": "the floor of _LISTED_PAIRS",
    "manifold._metric.sources.SCREENING_CELL": "the size of a cell, of which every case has many",
}
