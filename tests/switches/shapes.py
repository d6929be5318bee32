"""Switches of `Phase`, `OrthogonalTransport` and `density/`."""

import numpy as np
from scipy import stats

import skmanifoldot as sm
from tests.oracles import circle
from tests.switching import NEVER, Case, relative_error


def on_the_circle(result, answer):
    return np.sqrt(np.mean(((result - answer + 0.5) % 1 - 0.5) ** 2))


def past_the_start(result, answer):
    """The first rows have too short a past to show their phase."""
    return relative_error(result[20:], answer[20:])


turns = np.arange(1400)[:, None] / 37.3
wave = np.random.default_rng(0).normal(np.cos(2 * np.pi * turns), 0.02)
phase = Case(
    sm.Phase(),
    wave[:1000],
    wave[1000:],
    {"transform": turns[1000:]},
    errors={"transform": on_the_circle, "fit_transform": on_the_circle, "inverse_transform": past_the_start},
    same={"dynamics._cycle.ROWS_PER_JOB": 130},
    close={
        "dynamics._cycle.MAX_HARMONICS": 5,
        "dynamics._cycle.MAX_WINDOWS": 500,
        "dynamics._cycle.N_TRIAL_WINDOWS": NEVER,
    },
)

X, Y, new = np.random.default_rng(0).gamma([1, 3], [2, 0.5], (3, 1500, 2))
turn = circle(np.array([1, 1 + np.pi / 2]))
rotation = Case(
    sm.OrthogonalTransport(Y @ turn),
    X,
    new,
    {"transform": new @ turn},
    given={"transport._alignment.moments._NOISE_ROWS": 800},
    same={"transport._alignment.moments._ROWS_PER_BLOCK": 400},
    close={
        "transport._alignment.moments._NOISE_ROWS": 12_000,
        "transport._alignment.moments._ROWS_PER_MOMENT": 60,
        "transport._alignment.moments._TENSOR_ENTRIES": NEVER,
        "transport._alignment.rigid._AUTOCORRELATION_AXES": 1,
        "transport._alignment.rigid._AUTOCORRELATION_ROWS": 500,
        "transport._alignment.rotation._MIRRORED_AXES": 1,
    },
)

X, Y, new = np.random.default_rng(0).gamma([1, 3, 1], [2, 0.5, 0.2], (3, 1500, 3))
minor_axes = Case(
    sm.OrthogonalTransport(-Y[:, ::-1]),
    X,
    new,
    {"transform": -new[:, ::-1]},
    0.15,
    close={"transport._alignment.rigid._MOST_DIMENSIONS": 2},
)

uniform = np.random.default_rng(0).random(3000)
jumps = Case(
    lambda sample: sm.find_singularities(sample)["location"],
    np.r_[uniform[:1500], uniform[1500:] / 2],
    answers={"call": 0.5},
    same={"density._scan._WINDOWS_PER_BLOCK": 3},
    close={"density._scan._VARIOGRAM_PLACES": NEVER},
)
heights = np.linspace(0.1, 4, 100)
density = Case(
    lambda heights: sm.pushforward_density(np.square, stats.norm(), heights),
    heights,
    answers={"call": stats.chi2(1).pdf(heights)},
    tolerance=1e-4,
    same={"density.pushforward._PREIMAGES_PER_BLOCK": 33},
)

NOT_MOVED = {
    "dynamics._period.MOST_CYCLES": "caps a number in a formula",
    "density.pushforward._MOST_NODES": "only refuses",
    "transport._alignment.rotation._RANDOM_STARTS": "a number of starts",
}
