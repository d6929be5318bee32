"""One bandwidth of the ladder, solved roughly, and what its spectrum says about the manifold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from skmanifoldot._typing import Floats
from skmanifoldot.manifold._diffusion.shortcuts import leak, widened_energy
from skmanifoldot.manifold._diffusion.spacing import CURVE_DIMENSION, Spacing
from skmanifoldot.manifold._diffusion.spectrum import Spectrum

# A rung whose doubt is below this is on a plateau.
_PLATEAU = 0.3
# How much a rate counts toward the doubt. It counts more where long steps do harm: a local metric misjudges
# them, and on an open curve they cut the bends.
_BLUR, _DELICATE_BLUR = 2.0, 10.0
# At a rate above this, the kernel spans a seventh of the manifold, and blurs it.
_WIDEST = 0.05
# Leaks on a smooth manifold stay below half of this; the first rung to bridge a gap has 0.2 to 0.9.
_LEAK = 0.12
# Ranges of the second eigenvalue over the first, and of the strands: ideally 4 and 1, and 1 and 2.
_THREAD, _LOOP = ((3.0, 6.0), (0.7, 1.2)), ((1.0, 1.8), (1.3, 2.25))
# From this many strands on, the graph is a tangle.
_TANGLED = 5.0
# Ranks that differ by a hundredth of the sample have a correlation this far from 1.
_REORDERED = 6e-4


@dataclass(frozen=True)
class Rung:
    index: int
    spectrum: Spectrum
    spacing: Spacing
    slope: float  # The steeper of the eigenvalues' slopes from the rung below, in size; infinite without one.
    has_local_metric: bool

    @property
    def eigenvalues(self) -> Floats:
        return watched_eigenvalues(self.spectrum)

    @property
    def rate(self) -> float:
        """How much of the slowest mode one step of the kernel takes away."""
        rates = self.spectrum.rates[self.spectrum.n_clusters - 1 :]
        return float(rates[0]) if len(rates) else 1.0

    @cached_property
    def widened(self) -> float:
        return widened_energy(self.spectrum)

    @cached_property
    def doubt(self) -> float:
        """How far the rung is from showing the manifold's own spectrum.

        Few rows under the kernel lower the eigenvalues and widening raises them, so the two can fake a
        plateau between them. Each counts beside the slope, as does a kernel wide enough to blur.
        """
        sparseness = 2 * self.spacing.clump / self.spectrum.graph.rows_covered
        is_delicate = self.has_local_metric or self.is_plain_thread
        blur = (_DELICATE_BLUR if is_delicate else _BLUR) * self.rate
        return self.slope + sparseness + self.widened + blur

    @property
    def is_on_plateau(self) -> bool:
        return self.doubt < _PLATEAU

    @property
    def is_too_wide(self) -> bool:
        return self.rate > _WIDEST

    @property
    def is_plain_thread(self) -> bool:
        """Whether the graph is one open curve that nowhere touches itself."""
        return self._has_shape(*_THREAD)

    @property
    def is_plain_loop(self) -> bool:
        return self._has_shape(*_LOOP)

    @property
    def strands(self) -> float:
        """How many curves side by side would mix as fast: 1 for an open curve, 2 for a loop."""
        graph = self.spectrum.graph
        volume = (graph.mass / graph.density)[self.spectrum.kept].sum() / self.spectrum.n_clusters
        return float(volume * np.sqrt(4 * self.rate / np.pi))

    @property
    def is_tangled(self) -> bool:
        """Whether the graph follows the strands of a trajectory, not the surface that they fill."""
        is_thread = self.spacing.is_curve and self.spectrum.graph.dimension < CURVE_DIMENSION
        return is_thread and self.strands > _TANGLED

    def bridges_gap(self, lower: "Rung", slope: float) -> bool:
        """Tell whether the eigenvalues rise from a lower rung faster than `slope`, through long pairs."""
        merged = self.spectrum.n_clusters < lower.spectrum.n_clusters
        rises = merged or slopes(lower.spectrum, self.spectrum).max() > slope
        return bool(rises and leak(self.spectrum.graph, lower.spectrum) > _LEAK)

    def reorders(self, other: "Rung") -> bool:
        """Tell whether the two rungs' first vectors put the rows in different orders."""
        kept = other.spectrum.kept
        vectors, known = self.spectrum.at(other.spectrum.graph)
        ranks = rankdata([other.spectrum.vectors[known[kept], 0], vectors[known & kept, 0]], axis=1)
        return bool(1 - abs(np.corrcoef(ranks)[0, 1]) > _REORDERED)

    def _has_shape(self, ratios: tuple[float, float], strands: tuple[float, float]) -> bool:
        first, second = self.eigenvalues
        fits = ratios[0] <= second / first <= ratios[1] and strands[0] <= self.strands <= strands[1]
        return fits and self.spacing.is_curve and self.spectrum.n_clusters == 1


def watched_eigenvalues(spectrum: Spectrum) -> Floats:
    """Return the first two Laplacian eigenvalues beyond those of the clusters."""
    values = spectrum.laplacian_eigenvalues[spectrum.n_clusters - 1 :]
    return np.resize(values if len(values) else [np.nan], 2).clip(1e-300)


def slopes(one: Spectrum, other: Spectrum) -> Floats:
    """Return the powers of epsilon with which the watched eigenvalues grow between two spectra."""
    growth = np.log(watched_eigenvalues(other) / watched_eigenvalues(one))
    return growth / np.log(other.graph.epsilon / one.graph.epsilon)
