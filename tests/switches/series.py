"""Switches of `delay/` and of `DelayTransport`."""

import numpy as np
from scipy.signal import lfilter

import skmanifoldot as sm
from skmanifoldot.datasets import fold, make_fold, make_many_folds
from tests.oracles import logistic_orbit
from tests.switching import NEVER, Case


def waves(steps, n_channels=1):
    return np.sin(2 * np.pi * (steps[:, None] / 24.3 + np.arange(n_channels) / 7))


def windows(steps, lags, n_channels=1):
    return np.hstack([waves(steps - lag, n_channels) for lag in lags])


steps, new_steps = np.arange(1000), np.arange(1000, 1300)

automatic_delays = Case(
    sm.DelayEmbedder("auto", "auto"),
    waves(steps),
    waves(new_steps),
    {"transform": windows(new_steps, [0, 6])},
    0.05,
    close={
        "delay._channels.MAX_READINGS": 500,
        "delay._channels.MAX_ROWS": 500,
        "delay._selection.MAX_PAIRS": 500,
        "delay._selection.MAX_QUERIES": 300,
        "delay._selection.MAX_WINDOWS": 500,
        "delay._time_scale.MAX_QUANTILE_ROWS": 300,
    },
)
many_channels = Case(
    sm.DelayEmbedder("auto", 6),
    waves(steps, 6),
    waves(new_steps, 6),
    {"transform": windows(new_steps, [0], 6)},
    0.05,
    given={"delay._selection.MANY_POINTS": 100},
    close={
        "_geometry.neighbors._THIN_COLUMNS": 2,
        "delay._selection.FEW_COLUMNS": NEVER,
        "delay._selection.MANY_POINTS": NEVER,
    },
)
principal_components = Case(
    sm.DelayEmbedder(1, "auto"),
    waves(steps, 6),
    waves(new_steps, 6),
    {"transform": windows(new_steps, [0, 6], 6)},
    0.2,
    close={"delay._channels.MAX_CHANNELS": 3},
)
incomplete_windows = Case(
    sm.DelayEmbedder(3, 3),
    waves(steps),
    waves(new_steps),
    {"transform": windows(new_steps, [0, 3, 6, 9])},
    0.2,
    same={"delay._completion.TABLE_SIZE": 2000},
    close={
        "delay._completion.FEW_QUERIES": 1,
        "delay.embedder.DONOR_BUDGET": 600,
    },
)

orbit = logistic_orbit(1800)[:, None]
source, target, new = orbit[:700], np.sin(2.5 * orbit[700:1400]), orbit[1400:]
matching = Case(
    sm.DelayTransport(target),
    source,
    new,
    {"transform": np.sin(2.5 * new)},
    0.2,
    same={"dynamics._sensor.ROWS_PER_JOB": 130},
    close={
        "dynamics._basis.SAMPLED_ROWS": 300,
        "dynamics._mismatch.N_PROBES": 100,
        "dynamics._rate.N_WINDOWS": NEVER,
        "dynamics._sensor.N_PROBES": 300,
    },
)
anchored = Case(
    sm.DelayTransport(target),
    source,
    new,
    {"transform": np.sin(2.5 * new)},
    0.2,
    fit={"anchors": np.where(np.arange(700)[:, None] % 10, np.nan, np.sin(2.5 * source))},
    close={
        "dynamics._calibration.MAX_ANCHORS": 30,
        "dynamics._models.EVIDENCE_ANCHORS": 20,
        "dynamics._models.INDUCING_ANCHORS": 20,
        "dynamics._basis.SAMPLED_ROWS": 300,
    },
)

histories, states = make_many_folds(200, length=4, step=0.08, random_state=2)
curve = Case(
    sm.DelayTransport(
        make_fold(900, length=4, step=0.08, noise=0.005, random_state=1)[0], layout="histories"
    ),
    make_many_folds(1000, length=4, step=0.08, noise=0.005, random_state=0)[0],
    histories,
    {"transform": fold(states)},
    0.3,
    close={
        "dynamics._curves.MAX_LEVELS": 100,
        "dynamics._solvers.MAX_RANKED": 700,
    },
)

kicks = np.random.default_rng(0).normal(size=(8000, 2))
walk = np.linalg.norm(lfilter([0.3], [1, -0.95], kicks, axis=0), axis=1, keepdims=True)
likelihood = Case(
    sm.DelayTransport(walk[4000:] ** 2),
    np.exp(walk[:4000]),
    np.exp(walk[4000:5000]),
    {"transform": walk[4000:5000] ** 2},
    0.3,
    close={
        "dynamics._basis.SAMPLED_ROWS": 1000,
        "dynamics._pairwise.MAX_PAIRS": 3000,
    },
)
filtered = lfilter([1], [1, -1.2, 0.7], kicks[:, :1], axis=0)
linear_filter = Case(
    sm.DelayTransport(filtered[4000:]),
    kicks[:4000, :1],
    kicks[4000:5000, :1],
    {"transform": filtered[4000:5000]},
    0.3,
    close={
        "dynamics._filter.MAX_ROWS": 3000,
        "dynamics._solvers.LONGEST_FILTER": NEVER,
        "dynamics._solvers.MAX_RANKED": 2000,
    },
)

NOT_MOVED = {
    "delay._clock.FIRST_TIMED_YEAR": "a year",
    "delay._clock.FIRST_YEAR": "a year",
}
