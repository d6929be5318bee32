"""The directions that tell classes apart, learned from unlabelled rows by self-training.

Classes that the graph joins, such as letters that sound alike, often differ along a direction of little
variance. A few labels cannot find it, but many rows with a rough guess of their class can.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import issparse
from scipy.special import softmax
from sklearn.utils.extmath import randomized_svd

from skmanifoldot._geometry.gaussian_process import Covariance
from skmanifoldot._geometry.moments import about_mean, covariance
from skmanifoldot._parallel import single_threaded_blas
from skmanifoldot._typing import Floats

# The directions lie within this many principal axes of the rows.
_N_AXES = 100
# Each round guesses better, and by the fourth the gain is under half a point of accuracy.
_N_ROUNDS = 4
# The guesses come from a process with this noise, through a softmax of this sharpness.
_NOISE, _SHARPNESS = 0.05, 12.0
# In it the discriminants weigh as much as this many other views. With less, wrong guesses persist.
_DISCRIMINANT_WEIGHT = 10.0


@single_threaded_blas()
def discriminants(views: list[Any], weights: Floats, labelled: list[Any], indicators: Floats) -> Floats:
    """Return Fisher's discriminants as columns, given the views of many rows and of the `labelled` ones."""
    rows, mass = views[0], weights / weights.sum()
    axes = randomized_svd(
        rows if issparse(rows) else about_mean(rows, mass)[1], _N_AXES, n_iter=3, random_state=0
    )[2].T
    scores = about_mean(rows @ axes, mass)[1]
    total, directions = covariance(scores, mass), axes[:, :0]
    for _ in range(_N_ROUNDS):
        guesses = _guess([*views, rows @ directions], [*labelled, labelled[0] @ directions], indicators)
        memberships = softmax(_SHARPNESS * guesses, axis=1) * mass[:, None]
        fractions = memberships.sum(axis=0).clip(1e-300)
        between = covariance(memberships.T @ scores / fractions[:, None], fractions)
        within = total - between
        # Shrunk halfway to a sphere, or directions of next to no variance would lead.
        within += np.eye(len(total)) * max(within.trace() / len(total), 1e-9 * total.trace())
        directions = axes @ eigh(between, within)[1][:, -(indicators.shape[1] - 1) :]
    return directions


def _guess(views: list[Any], labelled: list[Any], indicators: Floats) -> Floats:
    """Return the indicators that a process predicts. The last view holds the discriminants."""
    even = Covariance.even(labelled, np.ones(len(indicators)))
    variances = even.linear * np.r_[np.ones(len(views) - 1), _DISCRIMINANT_WEIGHT]
    kernel = replace(even, linear=variances, gaussian=variances)
    rows, known = kernel.centred(views), kernel.centred(labelled)
    matrix = kernel.between(known, known) + _NOISE * np.eye(len(indicators))
    return kernel.between(rows, known) @ np.linalg.solve(matrix, indicators)
