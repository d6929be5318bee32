"""Switches of `GaussianTransport`, `DomainAdapter`, the scorers, and the sample of a dask array."""

import dask.array as da
import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import skmanifoldot as sm
from skmanifoldot.metrics import reconstruction_scorer
from tests.oracles import circle, even_cube
from tests.switching import Case

X, Y, new = (even_cube(500, seed=seed) for seed in range(3))
gains = np.array([2, 3])


def lazy(rows):
    return da.from_array(rows, chunks=(170, -1))


def stretching(transport, form=np.asarray, **case):
    answers = {"transform": gains * new + 1, "inverse_transform": new}
    return Case(transport.set_params(target=gains * Y + 1), form(X), form(new), answers, 0.2, **case)


gaussian = stretching(sm.GaussianTransport(None), close={"transport._gaussian._SUBSAMPLE": 100})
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
scorer = Case(
    lambda rows: reconstruction_scorer(PCA(2).fit(rows), rows),
    circle(7 * X[:, 0]),
    answers={"call": 1},
    tolerance=0.01,
    close={"metrics.MAX_SCORED_ROWS": 100},
)

NOT_MOVED = {
    "_memory._NEGLIGIBLE_BYTES": "only refuses",
    "metrics.FEWEST_TESTED_ROWS": "only warns",
    "plotting._translation.MAX_WINDOWS": "thins the points of a plot",
}
