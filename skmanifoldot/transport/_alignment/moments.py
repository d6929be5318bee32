"""A sample's damped moments, which rotate with it, and the sampling noise in their differences.

A row `x` becomes the unit vector `u` along `(x, 1)`. The moments of `u` of one degree hold those of `x` up
to that degree, with far rows damped. They are summed once; after that, trying an orthogonal map costs
nothing that grows with the sample.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from skmanifoldot._geometry.robust import evenly_spaced, systematic_sample
from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats, Integers

# The lowest degree that tells a shape from its mirror image, and the highest worth its noise.
_LOWEST_DEGREE, _HIGHEST_DEGREE = 3, 10
# The largest tensor that is quick to rotate: degree 9 in the plane, 7 in space and 4 in ten dimensions.
_TENSOR_ENTRIES = 20_000
# The covariance of the moments is read from this many rows at most, and wants a few for each moment.
_NOISE_ROWS, _ROWS_PER_MOMENT = 8192, 4
# Bounds the memory of the monomials.
_ROWS_PER_BLOCK = 4096
# Detail finer than this fraction of a sample's radius is treated as noise.
_JITTER = 0.02
# The ridge on the moments' correlation matrix is this times the number of moments over the number of rows.
_SHRINKAGE = 0.3

# Points, their masses, and the effective sample size.
WeightedPoints = tuple[Floats, Floats, float]


def choose_degree(n_columns: int, n_rows: float) -> int:
    """Return the highest degree that is both affordable and supported by so many rows."""
    degrees = range(_LOWEST_DEGREE + 1, _HIGHEST_DEGREE + 1)
    return _LOWEST_DEGREE + sum(
        (n_columns + 1) ** degree <= _TENSOR_ENTRIES
        and _ROWS_PER_MOMENT * comb(n_columns + degree, degree) <= n_rows
        for degree in degrees
    )


def moment_tensor(points: Floats, mass: Floats, degree: int) -> Floats:
    """Return the symmetric tensor of the moments."""
    width, halves = points.shape[1] + 1, (degree // 2, degree - degree // 2)
    products = sum(
        (_monomials(points[rows], halves[0]) * mass[rows]) @ _monomials(points[rows], halves[1]).T
        for rows in blocks(len(points), _ROWS_PER_BLOCK)
    )
    places = np.ix_(*(_indices(width, half)[1].ravel() for half in halves))
    return np.asarray(products)[places].reshape((width,) * degree)


@dataclass(frozen=True)
class MomentFit:
    """How far the source's moments, once rotated, are from the target's, in standard errors."""

    source: Floats  # The tensor.
    target: Floats  # Its distinct entries.
    whitening: Floats
    dof: float  # The degrees of freedom: the misfit that sampling alone would give.

    @classmethod
    def between(cls, source: WeightedPoints, target: WeightedPoints, degree: int) -> "MomentFit":
        """Compare centred samples of radius 1."""
        (X, a, n), (Y, b, m) = source, target
        covariance = _moment_covariance(Y, b, degree)
        deviations = np.sqrt(covariance.diagonal()) + 1e-12
        variances, axes = np.linalg.eigh(covariance / np.outer(deviations, deviations))
        shrunk = variances + _SHRINKAGE * len(variances) / min(m, _NOISE_ROWS)
        whitening = (axes / np.sqrt(shrunk * (1 / n + 1 / m))).T / deviations
        moments = _distinct(moment_tensor(Y, b, degree))
        return cls(moment_tensor(X, a, degree), moments, whitening, max(float((variances / shrunk).sum()), 1))

    def rotated(self, rotation: Floats) -> Floats:
        """Return the distinct moments of `X @ rotation`."""
        tensor, padded = self.source, np.eye(len(self.source))
        padded[:-1, :-1] = rotation
        for _ in range(self.source.ndim):
            tensor = tensor.reshape(len(padded), -1).T @ padded
        return _distinct(tensor.reshape(self.source.shape))

    def residuals(self, moments: Floats) -> Floats:
        """Return the whitened differences from the target's moments."""
        return self.whitening @ (moments - self.target)

    def misfit(self, rotation: Floats) -> float:
        """Return the sum of the squared residuals of `X @ rotation`."""
        return float((self.residuals(self.rotated(rotation)) ** 2).sum())

    def slopes(self, moments: Floats) -> Floats:
        """Return the residuals' derivatives by a further rotation in each plane of two columns."""
        width = len(self.source)
        factors = _indices(width, self.source.ndim)[0]
        # By the product rule, each factor in turn is replaced by another column.
        replaced = moments[_replacements(width, self.source.ndim)].transpose(0, 2, 1)
        by_entry = replaced @ np.eye(width)[factors]
        first, second = np.triu_indices(width - 1, 1)
        return self.whitening @ (by_entry[:, first, second] - by_entry[:, second, first])


def _moment_covariance(points: Floats, mass: Floats, degree: int) -> Floats:
    """Return the covariance of one row's influence on the moments, through the centre and radius too."""
    n_rows = int(np.clip(len(points), _NOISE_ROWS // 8, _NOISE_ROWS))
    rows = points[systematic_sample(mass, n_rows)]
    rows += _JITTER * np.random.default_rng(0).normal(size=rows.shape)
    influence = _monomials(rows, degree)
    step, few = 1e-4, rows[evenly_spaced(n_rows, _NOISE_ROWS // 8)]
    moves = [*(few - step * axis for axis in np.eye(rows.shape[1])), few * (1 - step)]
    before = _monomials(few, degree).mean(axis=1)
    slopes = np.column_stack([(_monomials(moved, degree).mean(axis=1) - before) / step for moved in moves])
    influence += slopes @ np.vstack([rows.T, (rows**2).sum(axis=1) / 2])
    return np.cov(influence)


def _monomials(points: Floats, degree: int) -> Floats:
    """Return the products of `degree` entries of `u`, with one column for each point."""
    unit = np.vstack([points.T, np.ones(len(points))])
    unit /= np.linalg.norm(unit, axis=0)
    products = unit
    for lower in range(1, degree):
        factors = _indices(len(unit), lower + 1)[0]
        products = products[_indices(len(unit), lower)[1][tuple(factors[:, :-1].T)]] * unit[factors[:, -1]]
    return products


def _distinct(tensor: Floats) -> Floats:
    return tensor[tuple(_indices(len(tensor), tensor.ndim)[0].T)]


@cache
def _indices(width: int, degree: int) -> tuple[Integers, Integers]:
    """Return each distinct monomial's factors, and the tensor that gives each entry's monomial."""
    shape = (width,) * degree
    factors = np.array(list(combinations_with_replacement(range(width), degree)))
    in_order = np.ravel_multi_index(tuple(np.sort(np.indices(shape), axis=0)), shape)
    return factors, np.searchsorted(np.ravel_multi_index(tuple(factors.T), shape), in_order)


@cache
def _replacements(width: int, degree: int) -> Integers:
    """Return, for each monomial, factor and column, the monomial with that column for that factor."""
    factors, monomial = _indices(width, degree)
    return np.stack([monomial[tuple(np.delete(factors, place, axis=1).T)] for place in range(degree)], axis=1)
