"""Weighted means, covariances and principal axes of rows, as a whole or in groups."""

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._typing import Floats, Integers

# A mix of standardised columns with less than this fraction of the largest variance is redundant.
REDUNDANT = 1e-10


def squared_norms(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)


def about_mean(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the weighted mean, and the step from it to each row."""
    # Measured from a row of the sample, a constant column is exactly zero, and an offset costs no digits.
    origin = rows[weights.argmax()]
    steps = rows - origin
    shift = weights @ steps / weights.sum()
    steps -= shift
    return origin + shift, steps


def deviation(rows: Floats, weights: Floats) -> float:
    """Return the root mean square distance of the rows from their mean."""
    return float(np.sqrt(weights @ squared_norms(about_mean(rows, weights)[1]) / weights.sum()))


def covariance(steps: Floats, mass: Floats) -> Floats:
    """Return the weighted sum of the outer products of the rows."""
    weighted = steps * np.sqrt(mass)[:, None]
    return weighted.T @ weighted


def principal_axes(covariances: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues of one symmetric matrix or many, descending, and the eigenvectors as rows."""
    variances, axes = np.linalg.eigh(covariances)
    return variances[..., ::-1], axes.mT[..., ::-1, :]


def correlation_axes(steps: Floats, mass: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the deviations of the columns and, in those units, the principal deviations and axes.

    Redundant axes are left out, so dividing by both deviations whitens the rows.
    """
    matrix = covariance(steps, mass)
    units = np.sqrt(matrix.diagonal())
    units[units == 0] = 1
    variances, axes = principal_axes(matrix / units / units[:, None])
    kept = variances > REDUNDANT * variances[0]
    return units, np.sqrt(variances[kept]), axes[kept]


def skewness_signs(steps: Floats, weights: Floats) -> Floats:
    """Return the sign that turns each centred column so that its longer tail is the upper one."""
    return np.where(weights @ (steps * steps * steps) < 0, -1.0, 1.0)


def group_totals(groups: Integers, weights: Floats) -> Floats:
    return np.bincount(groups, weights).astype(float, copy=False)


def group_sums(values: Floats, groups: Integers, weights: Floats) -> Floats:
    """Return the weighted sum of the rows in each group."""
    return csr_array((weights, groups, np.arange(len(groups) + 1))).T @ values


def group_means(values: Floats, groups: Integers, weights: Floats) -> Floats:
    """Return the weighted mean of each group: exactly its row if it has one, and 0 if it has no weight."""
    mass = np.bincount(groups, weights)
    return group_sums(values, groups, weights / np.where(mass > 0, mass, 1.0).take(groups))


def centroids(rows: Floats, weights: Floats, starts: Integers, order: Integers | None = None) -> Floats:
    """Return the weighted mean of each range of `rows[order]` from one of `starts` to the next."""
    bounds, order = np.append(starts, len(weights)), np.arange(len(rows)) if order is None else order
    mass = np.add.reduceat(weights, starts)
    fractions = weights / np.repeat(np.where(mass > 0, mass, 1.0), np.diff(bounds))
    return csr_array((fractions, order, bounds), (len(starts), len(rows))) @ rows


def effective_sizes(groups: Integers, weights: Floats) -> Floats:
    """Return how many independent rows each group is worth: whole weights are counts, others follow Kish."""
    if (weights == np.rint(weights)).all():
        return group_totals(groups, weights)
    fractions = weights / weights.max()
    return group_totals(groups, fractions) ** 2 / group_totals(groups, fractions**2).clip(1e-300)


def effective_size(weights: Floats) -> float:
    """Return how many independent rows a whole sample is worth."""
    return float(effective_sizes(np.zeros(len(weights), np.intp), weights)[0])
