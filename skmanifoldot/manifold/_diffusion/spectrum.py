"""The diffusion operator (Coifman and Lafon 2006) on an affinity, and its leading eigenvectors.

A *contrast* is a non-trivial eigenvector of eigenvalue 1, constant on each connected component. An
eigenvector's *rate* is 1 - eigenvalue, its decay in one step.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.eigensolver import Eigensolver
from skmanifoldot._geometry.graphs import with_entries
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.affinity import Affinity

# A tail or a background on which a mode is localized is left out if it holds under this part of the sample.
_LOCALIZED_FRACTION = 0.1
# Noise holds localized modes in proportion to its rows. To keep the time linear, their removal ends after
# solves of this many nodes in all, but no sooner than after this many rounds.
_ROUND_NODES, _FEWEST_ROUNDS = 300_000, 2
# Outliers are found from this many modes whatever n_components is, so that it does not change them.
LEADING_MODES = 6
# The search for new directions ends after this many eigenvectors: a strip 40 times as long as it is wide.
MAX_EIGENVECTORS = 40


@dataclass
class DiffusionOperator:
    """The Markov matrix on the `kept` nodes of an affinity."""

    affinity: Affinity
    kept: Mask
    alpha: float
    tolerance: float
    n_threads: int
    seed: int = 0
    max_contrasts: int = MAX_EIGENVECTORS  # Thousands of components would otherwise take a dense vector each.

    def __post_init__(self) -> None:
        affinity, kept = self.affinity, self.kept
        self.links, self.components = affinity.subgraph(kept)
        self.component_rows = np.bincount(self.components, affinity.counts[kept])
        self.n_contrasts = min(len(self.component_rows) - 1, self.max_contrasts)
        # The other eigenvectors, which are not constant on each component.
        self.n_modes = len(self.components) - len(self.component_rows)
        self.mass = affinity.mass[kept] / affinity.mass[kept].sum()
        self.weights, self.holding_times = affinity.walk(kept, self.links, self.alpha)
        self.degrees = self.weights * (self.links @ self.weights)
        # The eigenvectors are orthonormal under this measure.
        self.stationary = self.degrees * self.holding_times
        self.stationary /= self.stationary.sum()
        self._volumes = np.bincount(self.components, self.stationary)
        null = np.sqrt(self.stationary / self._volumes[self.components])
        null = csr_array((null, self.components, np.arange(len(null) + 1)))
        self._solver = Eigensolver(self._symmetric(), null, affinity.dimension, self.seed, self.n_threads)

    def solve(self, k: int, guess: Floats | None = None) -> "Spectrum":
        """Return the contrasts and up to `k` more eigenpairs, starting from a `guess` at all nodes."""
        root, k = np.sqrt(self.stationary)[:, None], min(k, self.n_modes)
        rates, vectors = self._solver(k, self.tolerance, None if guess is None else guess[self.kept] * root)
        vectors = np.c_[self._contrasts(), vectors]
        vectors /= root
        return Spectrum(self, np.r_[np.zeros(self.n_contrasts), rates], vectors)

    def _symmetric(self) -> csr_array:
        """Return the symmetric matrix that is similar to the Markov matrix, in the precision of the links."""
        K, times = self.links, self.holding_times
        factor = (self.weights / np.sqrt(self.degrees * times)).astype(K.dtype)
        S = with_entries(K, factor[K.indices] * np.repeat(factor, np.diff(K.indptr)) * K.data)
        if (times != 1).any():
            S.setdiag(S.diagonal() + 1 - 1 / times)
        return S

    def _contrasts(self) -> Floats:
        """Return a basis whose first vector tells all components apart, and whose others single one out."""
        levels = np.argsort(np.argsort(np.unique(self.components, return_index=True)[1]))
        largest = np.argsort(-self.component_rows, kind="stable")[1 : self.n_contrasts]
        singled_out = np.arange(len(levels))[:, None] == largest
        basis = np.c_[np.ones(len(levels)), levels, singled_out] * np.sqrt(self._volumes)[:, None]
        return self._solver.null @ np.linalg.qr(basis)[0][:, 1:]


@dataclass(frozen=True)
class Spectrum:
    """Non-trivial eigenpairs of the Markov matrix, largest first. The contrasts lead."""

    operator: DiffusionOperator
    rates: Floats  # 1 - eigenvalue.
    vectors: Floats

    @property
    def laplacian_eigenvalues(self) -> Floats:
        return -4 * np.log1p(-self.rates.clip(0, 1 - 1e-15)) / self.operator.affinity.epsilon

    def participation(self, column: int) -> float:
        """Return a vector's participation ratio, 1 / kurtosis: the fraction of the sample it lives on."""
        vector, ratios = self.vectors[:, column].copy(), []
        for mass in (self.operator.affinity.capped_mass[self.operator.kept], self.operator.mass):
            squares = (vector - mass @ vector / mass.sum()) ** 2
            ratios.append((mass @ squares) ** 2 / (mass @ squares**2))
        return float(max(ratios))

    def local_energies(self, columns: Any) -> Floats:
        """Return each node's mean squared change of some vectors in one step."""
        operator, squares = self.operator, self.vectors[:, columns] ** 2
        weights = operator.weights[:, None]
        after = operator.links @ (weights * squares) * (weights / operator.degrees[:, None])
        return (after - squares) / operator.holding_times[:, None] + 2 * self.rates[columns] * squares

    def at(self, affinity: Affinity) -> Floats:
        """Return the vectors past the contrasts on any affinity of the sample, with 0 where not known."""
        vectors = np.zeros((len(self.operator.kept), len(self.rates)))
        vectors[self.operator.kept] = self.vectors
        middles = affinity.starts + affinity.counts // 2
        nodes = np.searchsorted(self.operator.affinity.starts, middles, side="right") - 1
        return vectors[nodes, self.operator.n_contrasts :]

    def extended(self, k: int) -> "Spectrum":
        """Return the contrasts and `k` more eigenpairs, starting from these."""
        return self.operator.solve(k, self.at(self.operator.affinity))

    def without_localized_modes(self, keep_clusters: bool) -> "Spectrum":
        """Solve again without the nodes on which a leading mode is localized."""
        spectrum, affinity, k = self, self.operator.affinity, len(self.rates) - self.operator.n_contrasts

        def without(support: Integers, kept: Mask) -> Mask:
            """Remove a support and what it cuts off, unless too many rows would then be gone."""
            others = kept & (np.bincount(support, minlength=len(kept)) == 0)
            fewer = kept & (affinity.clusters_among if keep_clusters else affinity.large_among)(others)
            return fewer if affinity.fraction_of(self.operator.kept & ~fewer) <= _LOCALIZED_FRACTION else kept

        for _ in range(max(_FEWEST_ROUNDS, _ROUND_NODES // len(self.vectors))):
            kept, supports = spectrum.operator.kept, list(spectrum._localized_supports())
            if supports and (kept := without(np.concatenate(supports), kept)) is spectrum.operator.kept:
                # Not all can go, so the supports of the slowest modes go first.
                for support in supports:
                    kept = without(support, kept)
            if (kept == spectrum.operator.kept).all():
                break
            spectrum = replace(self.operator, kept=kept).solve(k, spectrum.at(affinity))
        return spectrum

    def _localized_supports(self) -> Iterator[Integers]:
        """Yield the nodes that support each localized mode, the slowest first."""
        operator, affinity, nodes = self.operator, self.operator.affinity, np.flatnonzero(self.operator.kept)
        # A disconnected piece of a tail is the support of a contrast.
        ends = np.cumsum(np.bincount(operator.components))[:-1]
        pieces = np.split(nodes[np.argsort(operator.components, kind="stable")], ends)
        for piece, mass in zip(pieces, np.bincount(operator.components, operator.mass), strict=True):
            if mass < _LOCALIZED_FRACTION and affinity.is_negligible(piece, _LOCALIZED_FRACTION):
                yield piece
        for column in range(operator.n_contrasts, len(self.rates))[:LEADING_MODES]:
            if (fraction := self.participation(column)) < _LOCALIZED_FRACTION:
                # On its support, a mode's square is about its mean square over its participation ratio.
                squares = (self.vectors[:, column] - operator.mass @ self.vectors[:, column]) ** 2
                support = nodes[4 * squares * fraction > operator.mass @ squares]
                if affinity.is_negligible(support, fraction):
                    yield support


def leading_spectrum(
    affinity: Affinity, alpha: float, n_modes: int | None, seed: int, n_threads: int
) -> Spectrum:
    """Leave the outliers out, and solve for `n_modes` eigenvectors beyond the contrasts, or for a few."""
    kept = affinity.inliers
    if kept.sum() <= (n_modes or 1):
        raise ValueError(
            f"Only {kept.sum()} distinct rows are not outliers. Pass more rows, or lower n_components."
        )
    # A second vector shows whether the first is half of a loop.
    n_modes = max(n_modes or LEADING_MODES, 2)
    operator = DiffusionOperator(
        affinity, kept, alpha, affinity.tolerance, n_threads, seed, max(n_modes, MAX_EIGENVECTORS)
    )
    if not affinity.is_automatic:
        return operator.solve(n_modes)
    # Each round of removal solves again, so where tails make many rounds likely they solve for few modes.
    n_first = LEADING_MODES if affinity.has_tails else max(n_modes, LEADING_MODES)
    spectrum = operator.solve(n_first, affinity.guess).without_localized_modes(keep_clusters=True)
    return spectrum.extended(n_modes) if n_modes > n_first else spectrum
