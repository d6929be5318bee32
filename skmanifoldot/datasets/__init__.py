"""The systems of Moosmüller, Dietrich and Kevrekidis (2019), the Lorenz system and a heartbeat.

Each `make_*` returns the readings and the hidden state behind each row. The maps are here as well.
"""

from skmanifoldot.datasets._generators import (
    make_closed_curve,
    make_cusp,
    make_cusp_bursts,
    make_fold,
    make_heartbeats,
    make_lorenz,
    make_many_folds,
    make_mushroom,
    make_mushroom_bursts,
    make_mushroom_walk,
)
from skmanifoldot.datasets._systems import closed_curve, cusp, fold, many_folds, mushroom

__all__ = [
    "closed_curve",
    "cusp",
    "fold",
    "make_closed_curve",
    "make_cusp",
    "make_cusp_bursts",
    "make_fold",
    "make_heartbeats",
    "make_lorenz",
    "make_many_folds",
    "make_mushroom",
    "make_mushroom_bursts",
    "make_mushroom_walk",
    "many_folds",
    "mushroom",
]
