"""Undo the mixing that sampling noise causes between a new direction and harmonics of nearly its rate.

On a long strip, the wave across it comes out blended with waves along it. A blend has a larger fourth
moment than the pure wave, so the pair is turned to lower that, as in independent component analysis.
"""

from dataclasses import replace
from math import comb

import numpy as np

from skmanifoldot._typing import Floats, Mask
from skmanifoldot.manifold._diffusion.graph import submatrix
from skmanifoldot.manifold._diffusion.spectrum import Spectrum

# Rates whose relative gap is below this over the root of the number of rows cannot be told apart.
_NOISE = 10.0
# In a small sample that would be most of them, so the gap is also below this.
_WIDEST_GAP = 0.25
# What a turn by one radian across that gap must gain in fourth moment.
_STIFFNESS = 3.0
# A cosine has a fourth moment of 1.5. A vector that stays above this is no wave, and is left as it was.
_WAVE = 1.8
# A long strip has a dozen vectors in the blend, and each takes a turn or two.
_TURNS = 30
# Beyond 45 degrees a turn would swap the vector for the harmonic, which is a pure wave too.
_ANGLES = np.linspace(-np.pi / 4, np.pi / 4, 801)


def blur(spectrum: Spectrum) -> float:
    """Return the relative gap between rates below which sampling noise blends their vectors."""
    return min(_WIDEST_GAP, _NOISE / np.sqrt(len(spectrum.graph.rows)))


def unmix(spectrum: Spectrum, independent: Mask) -> Spectrum:
    """Turn each later independent vector against the harmonics, as far as their rates leave it open."""
    rates, weights = spectrum.rates, spectrum.weights
    # The vectors are orthogonal under the diffusion's own volume.
    volume = weights * (submatrix(spectrum.graph.affinity, spectrum.kept) @ weights)
    volume /= volume.sum()
    lengths = np.sqrt(volume @ spectrum.vectors**2)
    vectors = spectrum.vectors / lengths
    for direction in np.flatnonzero(independent)[spectrum.n_clusters :]:
        gaps = np.abs(rates / max(rates[direction], 1e-300) - 1) / blur(spectrum)
        group = np.r_[direction, np.flatnonzero(~independent & (gaps < 3))]
        if len(group) > 1:
            turned = _turn(vectors[:, group], gaps[group[1:], None], volume)
            if volume @ turned[:, 0] ** 4 < _WAVE:
                vectors[:, group] = turned
    return replace(spectrum, vectors=vectors * lengths)


def _turn(vectors: Floats, gaps: Floats, volume: Floats) -> Floats:
    """Turn the first vector against the others, each time against the one that gains most."""
    cos, sin, turned = np.cos(_ANGLES), np.sin(_ANGLES), np.zeros(gaps.shape)
    terms = np.array([comb(4, k) * cos ** (4 - k) * sin**k for k in range(5)])
    for _ in range(_TURNS):
        moments = np.array([(volume * vectors[:, 0] ** (4 - k)) @ vectors[:, 1:] ** k for k in range(5)])
        costs = moments.T @ terms + _STIFFNESS * gaps**2 * ((turned + _ANGLES) ** 2 - turned**2)
        costs[np.abs(turned + _ANGLES) > _ANGLES[-1]] = np.inf
        other, at = divmod(int(np.argmin(costs)), len(_ANGLES))
        turned[other] += _ANGLES[at]
        vectors[:, [0, other + 1]] = vectors[:, [0, other + 1]] @ [[cos[at], -sin[at]], [sin[at], cos[at]]]
    return vectors
