"""Switches of `prediction/` and of the Gaussian process."""

import dask.array as da
import numpy as np

import skmanifoldot as sm
from tests.oracles import even_cube
from tests.switching import Case

X, new = even_cube(200, seed=0), even_cube(100, seed=1)
wave, new_wave = (np.sin(4 * rows[:, 0]) for rows in (X, new))


def regression(form=np.asarray, **case):
    fit, answers = {"y": np.where(np.arange(200) < 150, wave, np.nan)}, {"predict": new_wave, "score": 1}
    return Case(
        sm.DiffusionRegressor(), form(X), new, answers, fit=fit, arguments={"score": (new, new_wave)}, **case
    )


regressor = regression(
    same={
        "_geometry.gaussian_process._BLOCK_ROWS": 7,
        "prediction._base.CALIBRATION_ROWS": 30,
        "prediction._features.SAMPLED_ROWS": 100,
    },
    close={
        "_geometry.gaussian_process.EVIDENCE_ROWS": 40,
        "_geometry.gaussian_process.INDUCING_ROWS": 60,
    },
)
lazy_regressor = regression(lambda rows: da.from_array(rows, 70), close={"_fitting.SAMPLE_READINGS": 240})

classes = np.arange(300) % 3
wide, new_wide = np.random.default_rng(0).normal(12 * np.eye(3, 70)[classes], 1, (2, 300, 70))
classifier = Case(
    sm.DiffusionClassifier(),
    wide,
    new_wide,
    {"predict": classes, "predict_proba": np.eye(3)[classes], "score": 1},
    fit={"y": np.where(np.arange(300) < 60, classes, -1)},
    arguments={"score": (new_wide, classes)},
    close={
        "_geometry.gaussian_process.EVIDENCE_ROWS": 20,
        "_geometry.gaussian_process.INDUCING_ROWS": 30,
        "prediction._base.CALIBRATION_ROWS": 30,
        "prediction._discriminants._N_AXES": 10,
        "prediction._features.SAMPLED_ROWS": 100,
    },
)
choice = Case(
    lambda rows: np.bincount(classes[sm.rows_to_label(rows, 30)]).min() > 5,
    wide,
    answers={"call": True},
    errors={"call": lambda result, answer: result != answer},
    close={
        "_geometry.gaussian_process.INDUCING_ROWS": 25,
        "prediction._features.SAMPLED_ROWS": 100,
    },
)
