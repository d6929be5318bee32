"""Switches of the Gaussian process."""

import numpy as np

from skmanifoldot._geometry.gaussian_process import GaussianProcess
from tests.oracles import even_cube
from tests.switching import Case

X, new = even_cube(200, seed=0), even_cube(100, seed=1)

process = Case(
    lambda rows: GaussianProcess.fit([rows], np.sin(4 * rows[:, :1]), np.ones(len(rows))).predict([new]),
    X,
    answers={"call": np.sin(4 * new[:, :1])},
    same={"_geometry.gaussian_process._BLOCK_ROWS": 7},
    close={
        "_geometry.gaussian_process.EVIDENCE_ROWS": 40,
        "_geometry.gaussian_process.INDUCING_ROWS": 60,
    },
)
