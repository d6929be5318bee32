"""Switches of `GaussianTransport`, `DomainAdapter`, the scorers, and the sample of a dask array."""

import dask.array as da
import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import skmanifoldot as sm
from skmanifoldot.metrics import reconstruction_scorer
from tests.oracles import circle, even_cube, unexplained
from tests.switching import Case, relative_error

X, Y, new = (even_cube(500, seed=seed) for seed in range(3))
gains = np.array([2, 3])


def lazy(rows):
    return da.from_array(rows, chunks=(170, -1))


def stretching(transport, form=np.asarray, **case):
    answers = {"transform": gains * new + 1, "inverse_transform": new}
    return Case(transport.set_params(target=gains * Y + 1), form(X), form(new), answers, 0.2, **case)


gaussian = stretching(sm.GaussianTransport(None), close={"transport._gaussian._SUBSAMPLE": 100})
gaussian_blocks = stretching(
    sm.GaussianTransport(None),
    given={"transport._gaussian._BLOCK_NUMBERS": 100, "transport._gaussian._SUBSAMPLE": 100},
    same={"transport._gaussian._FEWEST_BLOCK_ROWS": 70},
)
lazy_quantiles = stretching(
    sm.CumulativeTransport1D(),
    lazy,
    close={
        "_fitting.SAMPLE_READINGS": 600,
        "_fitting.SAMPLE_ROWS": 300,
    },
)
lazy_plan = stretching(sm.WassersteinTransport(), lazy, close={"_fitting.PLAN_ROWS": 300})
lazy_entropic_plan = stretching(
    sm.WassersteinTransport(reg=0.02), lazy, close={"_fitting.ENTROPIC_PLAN_ROWS": 300}
)

wave = np.sin(np.arange(2400)[:, None] / 3.87)
lazy_series = Case(
    sm.DelayEmbedder(1, "auto"),
    lazy(wave[:2000]),
    lazy(wave[2000:]),
    {"transform": np.c_[wave[2000:], wave[1994:-6]]},
    0.01,
    # The first rows have no past, so theirs is taken from whichever windows the sample holds.
    errors=dict.fromkeys(
        ["transform", "fit_transform"], lambda *pair: relative_error(*(z[6:] for z in pair))
    ),
    close={"_fitting.SAMPLE_ROWS": 1600},
)
walk = np.abs(np.cumsum(np.random.default_rng(0).normal(0, 0.05, (3000, 1)), axis=0) % 2 - 1)
lazy_walk = Case(
    sm.MahalanobisDiffusionMap(1, coordinates="isometric"),
    lazy(np.exp(walk)),
    lazy(np.exp(new[:, :1])),
    {"transform": new[:, :1]},
    errors={
        "transform": unexplained,
        "fit_transform": unexplained,
        "score_samples": lambda result, answer: np.median(np.abs(result - answer)) / 2,
    },
    given={"manifold.mahalanobis._N_STRETCHES": 10},
    close={"_fitting.SAMPLE_ROWS": 2000},
)


def two_classes(n, fraction, seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < fraction).astype(int)
    return rng.normal(6 * labels[:, None], 1, (n, 2)), labels


(source, labels), (target, truth) = two_classes(400, 0.5, 0), two_classes(400, 0.25, 1)
adapter = Case(
    sm.DomainAdapter(sm.GaussianTransport(2 * target + 5), LogisticRegression(), class_shares="auto"),
    source,
    2 * target + 5,
    {"predict": truth, "predict_proba": np.c_[1 - truth, truth], "score": 1, "score_source": 1},
    fit={"y": labels},
    arguments={"score": (2 * target + 5, truth), "score_source": two_classes(200, 0.5, 2)},
    close={"transport._class_shares._POINTS": 100},
)
lazy_adapter = Case(
    sm.DomainAdapter(sm.GaussianTransport(None), LogisticRegression(), class_shares={0: 3, 1: 1}),
    lazy(np.r_[source, 2 * target + 5]),
    lazy(2 * target + 5),
    adapter.answers,
    0.15,
    fit={"y": np.r_[labels, truth], "target_rows": np.arange(800) >= 400},
    arguments=adapter.arguments,
    close={"_fitting.ENTROPIC_PLAN_ROWS": 600},
)
scorer = Case(
    lambda rows: reconstruction_scorer(PCA(2).fit(rows), rows),
    circle(7 * X[:, 0]),
    answers={"call": 1},
    tolerance=0.01,
    close={"metrics.MAX_SCORED_ROWS": 100},
)

NOT_MOVED = {
    "transport._gaussian._BLOCK_NUMBERS": "sets the same block as _FEWEST_BLOCK_ROWS",
    "_memory._NEGLIGIBLE_BYTES": "only refuses",
    "metrics.FEWEST_TESTED_ROWS": "only warns",
    "plotting._translation.MAX_WINDOWS": "thins the points of a plot",
}
