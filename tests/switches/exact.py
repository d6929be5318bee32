"""Switches of `WassersteinTransport` and its solvers."""

import numpy as np

import skmanifoldot as sm
from tests.oracles import even_cube
from tests.switching import NEVER, Case


def stretched(model, n, m, width=2, **case):
    """Two samples of a cube, one of them stretched along the axes, which is an optimal map."""
    X, Y, new = (even_cube(size, width, seed=size) for size in (n, m, 100))
    gains = np.linspace(2, 3, width)
    return Case(model.set_params(target=gains * Y + 1), X, new, {"transform": gains * new + 1}, 0.15, **case)


def arc(n, start):
    angles = start + np.linspace(0, 3, n)
    return np.c_[np.cos(angles), np.sin(angles)]


few_rows = stretched(
    sm.WassersteinTransport(),
    250,
    240,
    same={
        "_geometry.interpolator._BATCH_ROWS": 33,
        "_geometry.interpolator._BLOCK_ENTRIES": 500,
        "transport._problem._MOST_DENSE_PAIRS": 1000,
        "transport._problem._PAIRS_IN_FEW_COLUMNS": 1000,
        "transport._problem._PAIRS_IN_MANY_COLUMNS": 1000,
        "transport._exact.simplex.POT_POINTS": 50,
        "transport._plan._FEW_COLUMNS": 1,
        "transport.wasserstein._FEW_ROWS": 10,
    },
    close={
        "_geometry.interpolator._NODES_PER_COLUMN": NEVER,
        "_geometry.interpolator._PROBES": 50,
        "_geometry.robust._BULK_POINTS": 100,
        "transport._gaussian._SUBSAMPLE": 100,
    },
)
dense = stretched(
    sm.WassersteinTransport(p=3),
    350,
    330,
    same={
        "transport._exact.any_cost._SCALE_ROWS": NEVER,
        "transport._problem._PAIRS_FOR_OTHER_COSTS": 1000,
    },
)
by_blocks = stretched(
    sm.WassersteinTransport(p=3, solver="multiscale"),
    330,
    350,
    same={
        "transport._exact.shortlist._MOST_ARCS": 8,
        "transport._exact.tables._DIAGONAL": NEVER,
        "transport._exact.tables._MOST_TILES": 3,
        "transport._exact.tables._TILE_COLUMNS": 100,
        "transport._exact.tables._TILE_ROWS": 200,
    },
)
products = stretched(
    sm.WassersteinTransport(p=3),
    400,
    400,
    given={"transport._ground_metric._NARROW": 2, "_geometry.distances._PRODUCT_COLUMNS": 2},
    same={
        "_geometry.distances._PRODUCT_COLUMNS": NEVER,
        "_geometry.robust._FEW_POINTS": NEVER,
        "transport._ground_metric._FEW_TERMS": NEVER,
        "transport._ground_metric._NARROW": NEVER,
    },
)
multiscale = stretched(
    sm.WassersteinTransport(solver="multiscale"),
    450,
    500,
    same={
        "transport._exact.overlay.QUANTILE_VALUES": 100,
        "transport._exact.boxes.MANY_FEATURES": 2,
        "transport._exact.boxes.TASK_SIZE": 33,
        "transport._exact.multiscale.SMALLEST_SUBDOMAIN": 64,
        "transport._problem._WIDE": 2,
    },
)
subdomains = stretched(
    sm.WassersteinTransport(solver="multiscale"),
    450,
    500,
    given={"transport._exact.multiscale.SMALLEST_SUBDOMAIN": 16},
    same={
        "transport._exact.multiscale.LARGEST_SUBDOMAIN": 64,
    },
)
geodesic = Case(
    sm.WassersteinTransport(arc(270, 2), metric="geodesic"),
    arc(280, 0),
    arc(100, 0),
    {"transform": arc(100, 2)},
    same={"transport._geodesic._BLOCK_LINKS": 500, "transport._geodesic._BLOCK_POINTS": NEVER},
)
entropic = stretched(
    sm.WassersteinTransport(reg=0.02),
    250,
    240,
    same={
        "transport._costs._BLOCK_PAIRS": 2000,
        "transport._problem._CHEAP_COLUMNS": 1,
    },
)
unbalanced = stretched(
    sm.WassersteinTransport(reg=0.02, reg_mass=100, p=3),
    250,
    240,
    given={"transport._costs._BLOCK_PAIRS": 2000},
    same={
        "transport._problem._STORED_PAIRS": 1000,
        "transport._softmax._JOBS": 2,
    },
)

NOT_MOVED = {
    "transport._costs._FEWEST_BLOCK_ROWS": "the floor of _BLOCK_PAIRS",
    "transport._exact.overlay.QUANTILE_ROWS": "the floor of QUANTILE_VALUES",
    "transport._exact.tables._MOST_TILE_ROWS": "the ceiling of _TILE_ROWS",
    "transport._ground_metric._RUN": "compiled in, and crossed by every case with more than 256 targets",
    "transport._exact.multiscale.MOST_TIES": "needs samples in orthogonal subspaces, whose plan is arbitrary",
    "transport._plan._LARGEST_COUPLING": "only refuses",
}
