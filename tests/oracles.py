"""Samples and systems whose answers are known, and the measures that compare a result with them."""

import numpy as np
from scipy.stats import qmc, spearmanr


def circle(angle):
    return np.c_[np.cos(angle), np.sin(angle)]


def rectangle(n, length=1.6, seed=0):
    """Uniform rows of a rectangle of height 1, and the lowest eigenfunction along each side."""
    unit = np.random.default_rng(seed).random((n, 2))
    return unit * [length, 1], np.cos(np.pi * unit)


def even_cube(n, width=2, seed=0):
    """Rows of the unit cube at low discrepancy, so that small samples give nearly the true map."""
    return qmc.Halton(width, seed=seed).random(n)


def ring(n, concentration=0.5, seed=0):
    """Rows of the unit circle, crowded toward one side, and their angles."""
    angle = np.random.default_rng(seed).vonmises(0, concentration, n)
    return circle(angle), angle


def lorenz_flow(_, state):
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def logistic_orbit(n):
    x = [0.3]
    while len(x) < n:
        x.append(3.9 * x[-1] * (1 - x[-1]))
    return np.array(x)


def rank_correlation(coordinate, truth):
    """Without its sign, which is arbitrary for an eigenvector."""
    return abs(spearmanr(coordinate, truth).statistic)


def unexplained(coordinates, truth):
    """The root of the share of the truth's variance that is not linear in the coordinates."""
    basis = np.linalg.qr(coordinates - coordinates.mean(axis=0))[0]
    truth = truth - truth.mean(axis=0)
    return np.linalg.norm(truth - basis @ (basis.T @ truth)) / np.linalg.norm(truth)


def markov_eigenpairs(squared_distances, epsilon, alpha, weights, k):
    """Appendix B with dense matrices: eigenvalues, and eigenvectors of unit weighted variance."""
    kernel = np.exp(-squared_distances / epsilon)
    transitions = kernel * weights / (kernel @ weights) ** alpha
    values, vectors = np.linalg.eig(transitions / transitions.sum(axis=1, keepdims=True))
    leading = np.argsort(-values.real)[1 : k + 1]
    vectors = vectors[:, leading].real
    return values[leading].real, vectors / np.sqrt(np.cov(vectors.T, aweights=weights, ddof=0).diagonal())
