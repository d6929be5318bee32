"""Functions of a window of readings, in a basis of overlapping cells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.graphs import neighbor_matrix
from skmanifoldot._geometry.moments import principal_axes
from skmanifoldot._geometry.neighbors import NeighborIndex
from skmanifoldot._geometry.partition import cell_centres
from skmanifoldot._geometry.robust import evenly_spaced
from skmanifoldot._typing import Floats, Integers

# From windows of shape (rows, lags, channels) to some values for each.
Function = Callable[[Floats], Floats]

# Rows or windows that stand for a whole recording: a few dozen for each cell.
SAMPLED_ROWS = 4096
# A longer window is read at this many evenly spaced lags.
MAX_LAGS = 32
# Principal components of a window that are kept. The rest is mostly noise.
N_COMPONENTS = 8
# The oldest reading of a window counts e^-1.5 times as much as the newest, so cells resolve the present best.
DECAY = 1.5
# Cells that a window has a share in: as many as surround a point on a surface.
OVERLAP = 6
# A cell needs this many windows, on average, for its mean to say anything.
WINDOWS_PER_CELL = 8
# The slopes of a cell are shrunk as if it held this many more windows that show no slope.
RIDGE = 4.0


def spaced_lags(length: int, at_most: int = MAX_LAGS) -> Integers:
    """Return evenly spaced lags from 0 to `length - 1`."""
    return evenly_spaced(length, at_most)


def leading_axes(centred: Floats, n_axes: int) -> Floats:
    """Return the leading axes as columns, each with its largest entry positive."""
    axes = principal_axes(centred.T @ centred)[1][:n_axes].T
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def first_component(rows: Floats) -> Floats:
    """Return the first principal component of each row."""
    centred = rows - rows.mean(axis=0)
    return centred @ leading_axes(centred, 1)[:, 0]


@dataclass(frozen=True)
class LinearMap:
    """An affine function of windows."""

    coefficients: Floats
    """Shape (lags * channels, outputs)."""
    offset: Floats

    @classmethod
    def fit(cls, windows: Floats, values: Floats) -> Self:
        """Fit by least squares, with no slope along directions in which the windows hardly vary."""
        flat = windows.reshape(len(windows), -1)
        centre, mean = flat.mean(axis=0), values.mean(axis=0)
        flat = flat - centre
        coefficients = np.linalg.lstsq(flat.T @ flat, flat.T @ (values - mean), rcond=1e-8)[0]
        return cls(coefficients.astype(float), mean - centre @ coefficients)

    @classmethod
    def onto_components(
        cls, windows: Floats, n_components: int, decay: float, level_free: bool = False
    ) -> Self:
        """Project onto principal components, with the oldest reading weighted by `exp(-decay)`.

        With `level_free`, a straight line through each channel's readings is ignored.
        """
        _, n_lags, n_channels = windows.shape
        weights = np.diag(np.exp(-np.linspace(0, decay, n_lags)))
        if level_free and n_lags > 2:
            line = np.vander(np.arange(n_lags), 2)
            weights -= line @ np.linalg.lstsq(line, weights)[0]
        flat = (weights.T @ windows).reshape(len(windows), -1)
        mean = flat.mean(axis=0)
        axes = leading_axes(flat - mean, n_components)
        return cls((weights @ axes.reshape(n_lags, -1)).reshape(n_lags * n_channels, -1), -mean @ axes)

    def __call__(self, windows: Floats) -> Floats:
        return windows.reshape(len(windows), -1) @ self.coefficients + self.offset


@dataclass(frozen=True)
class CellBasis:
    """A partition of unity on the leading principal components of windows."""

    components: LinearMap
    centres: NeighborIndex

    @classmethod
    def fit(cls, windows: Floats, n_cells: int, decay: float = DECAY, level_free: bool = False) -> Self:
        """Cover windows of shape (rows, lags, channels) with cells."""
        components = LinearMap.onto_components(windows, N_COMPONENTS, decay, level_free)
        centres = cell_centres(components(windows), min(n_cells, 2 + len(windows) // WINDOWS_PER_CELL))
        return cls(components, NeighborIndex.of(centres))

    def encode(self, windows: Floats) -> "Cells":
        """Share each window among its nearest cells. A share falls to 0 where the next cell takes over."""
        components = self.components(windows)
        squared, cells = self.centres.query(components, OVERLAP + 1)
        shares = np.square(squared[:, -1:] - squared) + 1e-300
        shares = neighbor_matrix(shares / shares.sum(axis=1, keepdims=True), cells, len(self.centres.nodes))
        return Cells(self, shares, np.c_[np.ones(len(cells)), components])


class Cells(NamedTuple):
    """Windows in a basis: their `shares` in each cell, and as `coordinates` 1 and their components."""

    basis: CellBasis
    shares: csr_array
    coordinates: Floats


@dataclass(frozen=True)
class LocalLinearMap:
    """An affine map in each cell, blended by the shares, and clipped to the range of the training values."""

    basis: CellBasis
    coefficients: Floats
    """Shape (cells, coordinates, channels)."""
    low: Floats
    high: Floats

    @classmethod
    def fit(cls, cells: Cells, values: Floats, weights: Any = 1) -> Self:
        """Fit each cell's affine map to the windows that have a share in it, by ridge regression."""
        (basis, shares, coordinates), mean = cells, values.mean(axis=0)
        size, both = coordinates.shape[1], np.column_stack([coordinates, values - mean])
        weighted = np.repeat(weights * coordinates.T, np.diff(shares.indptr), axis=1) * shares.data
        sums = np.stack(
            [csr_array((w, shares.indices, shares.indptr), shares.shape).T @ both for w in weighted], 1
        )
        gram, mass = sums[:, :, :size], sums[:, 0, 0] + 1e-9
        spread = np.einsum("kii->k", gram[:, 1:, 1:]) - np.square(gram[:, 0, 1:]).sum(axis=1) / mass
        ridge = 1e-9 + RIDGE * np.median(spread / mass) * (np.arange(size) > 0)
        coefficients = np.linalg.solve(gram + np.diag(ridge), sums[:, :, size:])
        coefficients[:, 0] += mean
        return cls(basis, coefficients, values.min(axis=0), values.max(axis=0))

    def __call__(self, windows: Floats) -> Floats:
        return self.at(self.basis.encode(windows))

    def at(self, cells: Cells) -> Floats:
        """Return the values at windows that are encoded already."""
        planes = cells.shares @ self.coefficients.reshape(len(self.coefficients), -1)
        planes = planes.reshape(-1, *self.coefficients.shape[1:])
        return np.einsum("nd,ndc->nc", cells.coordinates, planes).clip(self.low, self.high)
