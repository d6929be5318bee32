"""Undo the mixing that sampling noise causes between a new direction and harmonics of nearly its rate.

On a long strip, the wave across it comes out blended with waves along it. A blend has a larger fourth
moment than the pure wave, so the pair is turned to lower that, as in independent component analysis.
"""

from dataclasses import replace

import numpy as np

from skmanifoldot._typing import Mask
from skmanifoldot.manifold._diffusion.graph import submatrix
from skmanifoldot.manifold._diffusion.spectrum import Spectrum

# Rates whose relative gap is below this over the root of the number of rows cannot be told apart.
_NOISE = 10.0
# In a small sample that would be most of them, so the gap is also below this.
_WIDEST_GAP = 0.25
# The second derivative of the fourth moment, as a cosine turns toward an independent vector.
_CURVATURE = 6.0
_SWEEPS = 8


def unmix(spectrum: Spectrum, independent: Mask) -> Spectrum:
    """Turn each later independent vector against the harmonics, as far as their rates leave it open."""
    graph, rates, vectors = spectrum.graph, spectrum.rates, spectrum.vectors.copy()
    volume = spectrum.weights * (submatrix(graph.affinity, spectrum.kept) @ spectrum.weights)
    volume /= volume.sum()
    # The vectors are orthogonal under the diffusion's own volume.
    lengths = np.sqrt(volume @ vectors**2)
    vectors /= lengths
    blur = min(_WIDEST_GAP, _NOISE / np.sqrt(len(graph.rows)))
    for direction in np.flatnonzero(independent)[spectrum.n_clusters :]:
        gaps = np.abs(rates / max(rates[direction], 1e-300) - 1) / blur
        partners = np.flatnonzero(~independent & (gaps < 3))
        turned = np.zeros(len(rates))
        for partner in np.tile(partners, _SWEEPS):
            pair, stiffness = vectors[:, [direction, partner]], _CURVATURE * gaps[partner] ** 2
            slope = 4 * volume @ (pair[:, 0] ** 3 * pair[:, 1]) + stiffness * turned[partner]
            curvature = max(_CURVATURE, 12 * volume @ pair.prod(axis=1) ** 2 - 4 * volume @ pair[:, 0] ** 4)
            angle = np.clip(-slope / (curvature + stiffness), -0.3, 0.3)
            turned[partner] += angle
            cos, sin = np.cos(angle), np.sin(angle)
            vectors[:, [direction, partner]] = pair @ [[cos, -sin], [sin, cos]]
    return replace(spectrum, vectors=vectors * lengths)
