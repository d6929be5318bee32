"""The sensors' own noise, which adds to every covariance without being motion.

It is seen alone only in the directions normal to the manifold, but every column has some part in those.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from skmanifoldot._geometry.bulk import subsample
from skmanifoldot._typing import Floats
from skmanifoldot.manifold._metric.field import Patches, principal_axes

# Normal directions with less than this share of the thinnest tangent variance are left alone.
QUIET = 0.01
# The noise is read from this many patches, and left at zero for a column that is hardly ever normal.
N_PATCHES, RIDGE = 600, 0.02
# Neighbours, for each hidden dimension, whose positions give the normals; the covariances are too noisy to.
NEIGHBOURS = 10
# The noise is at most this many times a covariance's own normal variance, which chance makes too small.
ROOM = 1.5
# Where less than this share of a variance is left, it is mostly chance.
LEAST_LEFT = 0.1
# Patches farther than this many neighbours have another covariance.
MOST_AVERAGED = 40


def without_sensor_noise(patches: Patches, frame: Floats, n_hidden: int) -> Patches:
    """Subtract the independent noise of each column that best explains the normal directions.

    What is left of a faint direction is a small difference of large numbers. It is averaged over enough
    neighbours to be as precise as it would have been without the sensors' noise.
    """
    if np.median(patches.variances[:, n_hidden] / patches.variances[:, n_hidden - 1]) < QUIET:
        return patches
    noise, normals = _sensor_noise(patches, frame, n_hidden), patches.axes[:, n_hidden:]
    # On a bent manifold the positions' normals catch some motion, which the covariances' own do not.
    claimed = np.median((normals @ noise * normals).sum(axis=(1, 2)))
    room = ROOM * np.median(patches.variances[:, n_hidden:].sum(axis=1))
    levels, directions = np.linalg.eigh(noise * room / max(claimed, room))
    # Chance affects all directions alike only in coordinates in which the sensors' noise is round.
    units = np.sqrt(levels.clip(0) + LEAST_LEFT * np.median(patches.variances[:, n_hidden - 1]))
    levels = levels.clip(0) / units**2
    motion = (directions / units).T @ patches.covariances @ (directions / units) - np.diag(levels)

    variances, axes = (part[:, :n_hidden] for part in principal_axes(motion))
    noisiness = axes**2 @ levels
    n_patches = len(variances)
    near = KDTree(patches.positions).query(patches.positions, range(1, min(MOST_AVERAGED, n_patches) + 1))[1]
    # The relative variance of the difference has grown by this factor, and the axes need its square.
    loss = (1 + noisiness / variances[near].mean(axis=1).clip(1e-12)) ** 2
    shares = np.arange(1, near.shape[1] + 1)[:, None] <= loss[:, None] ** 2
    shares = shares / shares.sum(axis=1, keepdims=True)

    mean = csr_array((shares[..., -1].ravel(), near.ravel(), near.shape[1] * np.arange(n_patches + 1)))
    projectors = (mean @ (axes.mT @ axes).reshape(n_patches, -1)).reshape(motion.shape)
    tangents = principal_axes(projectors)[1][:, :n_hidden]
    variances, axes = principal_axes(tangents @ motion @ tangents.mT)
    variances = np.maximum((shares * variances[near]).sum(axis=1), LEAST_LEFT * noisiness)
    factors = np.sqrt(variances)[..., None] * axes @ tangents @ (directions * units).T
    variances, axes = principal_axes(factors.mT @ factors)
    return replace(patches, variances=variances, axes=axes)


def sensors_fill_gap(patches: Patches, frame: Floats, n_hidden: int, no_gap: float) -> bool:
    """Tell whether sensor noise accounts for the directions past `n_hidden`, but not for the rest."""
    variances = principal_axes(patches.covariances - _sensor_noise(patches, frame, n_hidden))[0]
    thinnest, normal = variances[:, n_hidden - 1], np.abs(variances[:, n_hidden:]).max(axis=1)
    clear = (normal < no_gap * thinnest) & (thinnest > 2 * LEAST_LEFT * patches.variances[:, n_hidden - 1])
    return bool(clear.mean() > 0.5)


def _sensor_noise(patches: Patches, frame: Floats, n_hidden: int) -> Floats:
    """Return the covariance of the sensors' noise in the coordinates of `frame`."""
    lengths = np.linalg.norm(frame, axis=1)
    sensors = frame[lengths > 0] / lengths[lengths > 0, None]
    sample = patches[subsample(len(patches.positions), N_PATCHES)]
    size = min(NEIGHBOURS * n_hidden, len(patches.positions))
    around = patches.positions[KDTree(patches.positions).query(sample.positions, size)[1]]
    around -= around.mean(axis=1, keepdims=True)
    normals = principal_axes(around.mT @ around)[1][:, n_hidden:]

    # Least squares for the columns' variances, through the normal equations.
    seen = sensors @ normals.mT
    gram = np.zeros((len(sensors), len(sensors)))
    for view in seen:
        gram += (view @ view.T) ** 2 / len(seen)
    gram += RIDGE * gram.diagonal().mean() * np.eye(len(sensors))
    explained = (seen @ (normals @ sample.covariances @ normals.mT) * seen).sum(axis=2).mean(axis=0)
    root = np.linalg.cholesky(gram)
    return sensors.T * nnls(root.T, np.linalg.solve(root, explained))[0] @ sensors
