"""Mahalanobis metrics at a few patches, and their continuous blend at any position."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.moments import principal_axes, squared_norms
from skmanifoldot._geometry.neighbors import Points
from skmanifoldot._geometry.smoothing import blend_nearest
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.metrics import Metric
from skmanifoldot.manifold._metric.sources import Readings

# Beyond this many hidden dimensions cells are of no use, and a matrix for each row is costly. Doing
# without it takes two numbers for each patch, which pays up to this many patches for each column.
_FEW_HIDDEN, _PATCHES_PER_COLUMN = 4, 8


@dataclass(frozen=True)
class LocalCovariances:
    """Patches: small regions, each with a position and a noise covariance given by its principal axes."""

    positions: Floats  # (m, D)
    variances: Floats  # (m, k), descending.
    axes: Floats  # (m, k, D)
    weights: Floats  # (m,)
    dof: Floats  # (m,): degrees of freedom, infinite for a covariance that was given.

    @classmethod
    def constant(cls, white: Floats) -> "LocalCovariances":
        """Return unit covariances at two opposite corners of the rows' bounding box."""
        corners = np.array([white.min(axis=0), white.max(axis=0)])
        axes = np.tile(np.eye(white.shape[1]), (2, 1, 1))
        return cls(corners, np.ones_like(corners), axes, np.ones(2), np.full(2, np.inf))

    def __getitem__(self, rows: Mask | Integers) -> "LocalCovariances":
        return LocalCovariances(*(part[rows] for part in vars(self).values()))

    @property
    def covariances(self) -> Floats:
        return self.axes.mT * self.variances[:, None] @ self.axes

    def metric(self) -> Points:
        """Invert the covariances, with the smallest tangent variance in every normal direction."""
        # The inverse of a Wishart matrix is too large by this factor on average.
        unbiased = np.maximum(1 - (self.variances.shape[1] + 1) / self.dof, 0.25)
        precisions = unbiased[:, None] / self.variances
        shrink = np.sqrt(precisions[:, -1:] - precisions[:, :-1])[..., None] * self.axes[:, :-1]
        if (precisions == 1).all():
            return Points.euclidean(self.positions)
        return Points(self.positions, precisions[:, -1].copy(), shrink)


@dataclass
class LocalMetric(Metric):
    """The metric at a position is a weighted mean of the nearest patches', truncated to their rank."""

    middle: Floats
    frame: Floats
    patches: Points
    accept_sparse = keeps_rows = False

    def positions(self, X: Floats) -> Floats:
        return (X - self.middle) @ self.frame

    def locate(self, positions: Floats, n_threads: int) -> Any:
        patches = self.patches
        if patches.is_euclidean:
            return Points.euclidean(positions)
        rank, n_columns = patches.shrink.shape[1:]
        points = Points(positions, np.empty(len(positions)), np.empty((len(positions), rank, n_columns)))
        forms = (patches.shrink.mT @ patches.shrink).reshape(len(patches), -1)

        def fill(rows: slice, weights: csr_array) -> None:
            values, axes = principal_axes((weights @ forms).reshape(-1, n_columns, n_columns))
            # Truncation must leave the normal directions the precision of the narrowest tangent one.
            points.scale[rows] = weights @ patches.scale - values[:, rank]
            points.shrink[rows] = (
                np.sqrt(values[:, :rank] - values[:, rank, None])[..., None] * axes[:, :rank]
            )

        blend_nearest(patches.positions, positions, fill, n_columns**2, n_threads)
        return points


class WideLocalMetric(LocalMetric):
    """The same mean without truncation, for few patches in many dimensions. No row gets its own matrix."""

    has_cells = False

    def locate(self, positions: Floats, n_threads: int) -> Any:
        patches = self.patches
        points = BlendedPoints(
            positions, np.zeros(positions.shape), *np.empty((2, len(positions), len(patches)))
        )

        def fill(rows: slice, weights: csr_array) -> None:
            block = points[rows]
            block.weights[:] = weights.toarray()
            for patch, (scale, shrink) in enumerate(zip(patches.scale, patches.shrink, strict=True)):
                along, near = block.positions @ shrink.T, np.flatnonzero(block.weights[:, patch])
                block.squares[:, patch] = scale * squared_norms(block.positions) - squared_norms(along)
                pulls = scale * block.positions[near] - along[near] @ shrink
                block.pulls[near] += block.weights[near, patch, None] * pulls

        blend_nearest(patches.positions, positions, fill, positions.shape[1], n_threads)
        return points


@dataclass(frozen=True)
class BlendedPoints:
    """Stands in for `Points` where the metric at `x` is ``M(x) = Σ w_p(x) M_p``, over a few patches `p`."""

    positions: Floats
    pulls: Floats  # M(x) x
    weights: Floats  # w_p(x)
    squares: Floats  # x M_p x
    is_euclidean = False

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> "BlendedPoints":
        return BlendedPoints(*(part[rows] for part in vars(self).values()))

    def squared_distances(self, other: "BlendedPoints") -> Floats:
        mean_squares = np.vecdot(self.weights + other.weights, self.squares + other.squares) / 2
        products = np.vecdot(self.pulls, other.positions) + np.vecdot(self.positions, other.pulls)
        return (mean_squares - products).clip(0)


def local_metric(rows: Readings, frame: Floats, patches: LocalCovariances, needs_cells: bool) -> LocalMetric:
    """Return the metric of rows whose positions are ``rows.scaled @ frame``."""
    n_patches, n_hidden, n_columns = patches.axes.shape
    points = patches.metric()
    is_wide = n_hidden > _FEW_HIDDEN and n_patches <= _PATCHES_PER_COLUMN * n_columns
    kind = WideLocalMetric if is_wide and not (needs_cells or points.is_euclidean) else LocalMetric
    return kind(rows.middle, frame / rows.width[:, None], points)
