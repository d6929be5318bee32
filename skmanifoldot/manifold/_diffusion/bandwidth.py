"""The bandwidth: a scan measures one candidate at a time, and `select` picks from the records.

Where the kernel covers too few rows, sampling noise dominates the Laplacian's eigenvalues. They level off
on a plateau, which ends where the kernel takes shortcuts between sheets, or oversmooths the manifold.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.distances import unsigned_parts
from skmanifoldot._geometry.graphs import with_entries
from skmanifoldot._parallel import ProgressBar
from skmanifoldot._typing import Floats
from skmanifoldot.manifold._diffusion.affinity import CUTOFF, GaussianAffinity
from skmanifoldot.manifold._diffusion.diagnostics import CURVE_DIMENSION, DETOUR, MAX_DISPERSION, FineScale
from skmanifoldot.manifold._diffusion.samples import Sample
from skmanifoldot.manifold._diffusion.spectrum import DiffusionOperator, Spectrum

# Accuracy of a candidate's eigenvectors; its eigenvalues are good to the square of this.
_TOLERANCE = 0.08
# The scan starts no lower than this many times the spacing, where a kernel covers some 15 rows.
_START = 2**1.5
# Shortcuts that hold this fraction of a function's energy move the eigenvectors by a few percent.
_SHORTCUT_FRACTION = 0.05
# This part even at the smallest bandwidth means bad geodesics: they follow one trajectory, or stop at a gap.
_MOSTLY_SHORTCUTS = 0.5
# Curvature lifts the dimension that a kernel measures above a whole number by less than this.
_DIMENSION_SLACK = 0.05
# A plateau score below the first marks a plateau. Below the second, the scan need look no further.
_PLATEAU, _CLEAR_PLATEAU = 0.3, 0.15
# A steep log-log slope of eigenvalue on epsilon: up as sampling gaps close, down as tails are oversmoothed.
_STEEP = 0.25
# The scan stops after this many candidates without a steep rise, as heavy tails may have no plateau.
_PATIENCE = 4
# A kernel oversmooths once it covers this fraction of the rows, or 1 - its first eigenvalue is this large.
_OVERSMOOTHING = 0.03


@dataclass(frozen=True)
class BandwidthCandidate:
    """The measurements at one bandwidth."""

    epsilon: float
    shortcut_energy: float
    eigenvalues: Floats  # The first two non-zero ones of the Laplacian.
    n_components: int  # Connected components of the graph.
    dimension: float
    coverage: float  # The fraction of the distinct rows under a typical kernel.
    noise: float  # One over the number of independent rows under a kernel.
    widened_energy: float  # The fraction of an eigenvector's energy that lies where the kernel is widened.
    spectrum: Spectrum = field(repr=False)

    @property
    def rate(self) -> float:
        return float(self.eigenvalues[0] * self.epsilon / 4)

    @property
    def has_shortcuts(self) -> bool:
        return self.shortcut_energy > _SHORTCUT_FRACTION

    def slopes(self, other: "BandwidthCandidate") -> Floats:
        """Return the powers of epsilon with which the eigenvalues grow."""
        growth = np.log(self.eigenvalues) - np.log(other.eigenvalues)
        return growth / (np.log(self.epsilon / other.epsilon) or 1)

    def plateau_score(self, neighbor: "BandwidthCandidate") -> float:
        """Return a penalty that is near 0 where the eigenvalues are those of the manifold.

        It is their log-log slope plus terms for noise, oversmoothing and widening. Few rows under the kernel
        lower the eigenvalues and widening raises them, so the slope alone can be small by cancellation.
        """
        slope = np.abs(self.slopes(neighbor)).max()
        return float(slope + 2 * (self.noise + self.coverage) + self.widened_energy)


class Choice(NamedTuple):
    candidate: BandwidthCandidate
    plateau_score: float
    is_final: bool  # Whether no wider candidate could change it.

    def survives_shortcuts(self, dimension: float) -> bool:
        """Tell whether this choice holds, given that wider kernels take shortcuts and show `dimension`."""
        # Bridging sheets raises the dimension. Bridging the bands of an attractor, on one surface, does not.
        highest = np.ceil(self.candidate.dimension - 4 * _DIMENSION_SLACK) + _DIMENSION_SLACK
        return self.plateau_score < _PLATEAU or dimension > highest


def select(candidates: list[BandwidthCandidate]) -> Choice:
    """Choose among candidates in ascending order, if possible below the first that takes shortcuts."""
    overall = _best_plateau(candidates)
    if candidates[0].shortcut_energy > _MOSTLY_SHORTCUTS or not any(c.has_shortcuts for c in candidates):
        return overall
    below = _best_plateau(candidates[: [c.has_shortcuts for c in candidates].index(True) or 1])
    if below.survives_shortcuts(max(c.dimension for c in candidates)):
        return below._replace(is_final=True)
    return overall if overall.plateau_score < _PLATEAU else below._replace(is_final=overall.is_final)


def _best_plateau(candidates: list[BandwidthCandidate]) -> Choice:
    """Choose the best of a plateau or, without one, the best before the eigenvalues begin to fall."""
    neighbors = [candidates[min(1, len(candidates) - 1)], *candidates[:-1]]
    scores = list(map(BandwidthCandidate.plateau_score, candidates, neighbors))
    # Where two components merge, the first eigenvalue starts from zero.
    slopes = [a.slopes(b)[0] if a.n_components == b.n_components else np.inf for a, b in pairwise(candidates)]
    # The first eigenvalue's logarithm, with jumps at such merges capped, and -inf as a sentinel at the end.
    log_eigenvalues = np.cumsum(np.r_[0, np.minimum(slopes, 1), -np.inf])
    has_fallen = log_eigenvalues < np.maximum.accumulate(log_eigenvalues) - _STEEP
    n_eligible = len(scores) if min(scores) < _PLATEAU else has_fallen.argmax()
    best = int(np.argmin(scores[:n_eligible]))
    is_found = len(scores) > 1 and scores[best] < np.clip(scores[-1] / 2, _CLEAR_PLATEAU, _PLATEAU)
    is_stalled = len(slopes) >= _PATIENCE and max(slopes[-_PATIENCE:]) < _STEEP
    is_final = is_found or is_stalled or candidates[-1].rate > _OVERSMOOTHING
    return Choice(candidates[best], scores[best], is_final)


def scanned_affinity(sample: Sample, factor: float, n_nodes: int, verbose: bool) -> GaussianAffinity:
    """Return the affinity of at least `n_nodes` nodes at `factor` times the bandwidth that a scan selects."""
    with ProgressBar(desc="Choosing epsilon", unit=" bandwidths", disable=not verbose) as bar:
        candidates = _scan(sample, bar)
    chosen = select(candidates).candidate
    affinity, outliers = chosen.spectrum.operator.affinity, ~chosen.spectrum.operator.kept
    assert isinstance(affinity, GaussianAffinity)
    if factor != 1 or len(affinity.starts) < n_nodes:
        affinity = sample.affinity(factor * affinity.epsilon, adaptive=True, n_nodes=n_nodes)
        outliers = affinity.outliers
    if factor < 1 and affinity.is_fragmented:
        raise ValueError(f"epsilon_factor={factor} leaves the graph in fragments. Raise it.")
    scanned = np.array([[candidate.epsilon, *candidate.eigenvalues] for candidate in candidates])
    guess = chosen.spectrum.at(affinity)
    return replace(affinity, outliers=outliers, guess=guess, scanned=scanned, slowest_rate=chosen.rate)


def _scan(sample: Sample, bar: ProgressBar) -> list[BandwidthCandidate]:
    """Measure bandwidths a factor of 2 apart, from one that is not too wide, until the selection is final."""
    fine, candidates = sample.fine, list[BandwidthCandidate]()
    affinity_at = lru_cache(8)(partial(sample.affinity, adaptive=True))
    energy_at = cache(lambda epsilon: _shortcut_energy(affinity_at(epsilon), fine))

    starts = fine.spacing * _START * np.sqrt(2) ** np.arange(400)
    start = starts[bisect_left(starts[:-1], True, key=sample.is_affordable)]
    while sample.is_truncated(start) and start > fine.spacing:
        start /= 2
    lowest, floor = start, fine.spacing * fine.narrowest
    while lowest > 2 * floor and not affinity_at(lowest).is_fragmented:
        if energy_at(lowest) <= _SHORTCUT_FRACTION and affinity_at(lowest).coverage <= _OVERSMOOTHING:
            break
        lowest /= 2

    epsilon = lowest / 2
    while (epsilon := 2 * epsilon) <= start or not (candidates and select(candidates).is_final):
        if epsilon > 1e250 or (epsilon > start and sample.is_truncated(epsilon)):
            break
        if affinity_at(epsilon).is_fragmented:
            continue
        is_below_shortcuts = bool(candidates) and not any(c.has_shortcuts for c in candidates)
        if is_below_shortcuts and energy_at(epsilon) > _SHORTCUT_FRACTION:
            # The dimension here or one step on often ends the scan, without a solve for either.
            choice, wider = select(candidates), [epsilon, 2 * epsilon][: 2 - sample.is_truncated(2 * epsilon)]
            dimensions = (affinity_at(each).dimension for each in wider)
            if choice.plateau_score < _PLATEAU or any(map(choice.survives_shortcuts, dimensions)):
                break
        guess = candidates[-1].spectrum.at(affinity_at(epsilon)) if candidates else None
        candidates.append(_measure(affinity_at(epsilon), energy_at(epsilon), guess))
        bar.update()
    if not candidates:
        raise ValueError("The distances leave the graph in fragments. Link each row to more neighbours.")
    return candidates


def _measure(affinity: GaussianAffinity, shortcuts: float, guess: Floats | None) -> BandwidthCandidate:
    """Solve roughly at one bandwidth."""
    # The scan measures geometry alone, so it uses alpha = 1 whatever the estimator's alpha is.
    operator = DiffusionOperator(affinity, affinity.bulk, 1.0, _TOLERANCE, affinity.sample.n_threads)
    spectrum = operator.solve(2, guess).without_localized_modes(keep_clusters=False)
    operator, fine = spectrum.operator, affinity.sample.fine
    modes = slice(operator.n_contrasts, None)
    energies = spectrum.local_energies(modes) * operator.stationary[:, None]
    widened = (1 - affinity.epsilon / affinity.kernel.bandwidths[operator.kept]) @ energies
    # Along a known curve, the walk makes up for the widening.
    widened *= affinity.local.curve is None
    return BandwidthCandidate(
        affinity.epsilon,
        shortcuts,
        np.resize(np.r_[spectrum.laplacian_eigenvalues[modes], 1 / affinity.epsilon], 2).clip(1e-300),
        len(operator.component_rows),
        # A kernel that covers few rows underestimates the dimension of a surface.
        max(affinity.dimension, CURVE_DIMENSION * (not fine.is_curve)),
        affinity.coverage,
        fine.dispersion / (affinity.coverage * len(affinity.distinct)),
        float((widened / energies.sum(axis=0).clip(1e-300)).max(initial=0)),
        spectrum,
    )


def fixed_affinity(sample: Sample, epsilon: float, n_nodes: int) -> GaussianAffinity:
    """Return the affinity at a given bandwidth. If it is fragmented, raise an error that suggests another."""

    def connected_at(epsilon: float) -> GaussianAffinity | None:
        affinity = sample.affinity(epsilon, adaptive=False, n_nodes=n_nodes)
        # Links beyond three kernel widths are too weak to count toward connectivity.
        near = with_entries(affinity.links, affinity.links.data * (affinity.exponents < CUTOFF)).copy()
        near.eliminate_zeros()
        return None if replace(affinity, links=near).is_fragmented else affinity

    if affinity := connected_at(epsilon):
        return affinity
    problem = f"epsilon={epsilon:.3g} (with epsilon_factor) leaves the graph in fragments."
    enough = max(epsilon, sample.fine.spacing)
    for _ in range(64):
        # Try round numbers, so that the one printed is the one that was tried.
        if connected_at(enough := float(f"{2 * enough:.2g}")):
            raise ValueError(f"{problem} Use epsilon='auto', or a value such as epsilon={enough:g}.")
    raise ValueError(f"{problem} No epsilon helps: pass distances that link each row to more neighbours.")


def _shortcut_energy(affinity: GaussianAffinity, fine: FineScale) -> float:
    """Return the fraction of a geodesic distance's Dirichlet energy that lies on shortcuts.

    Shortest paths cost far less than eigenvectors, so they can resolve gaps of nearly the row spacing.
    """
    if fine.dispersion == MAX_DISPERSION:
        return 0.0
    distances, radius = (part[fine.holding(affinity.starts)] for part in fine.geodesics)
    weights = affinity.capped_mass / affinity.density * (affinity.bulk & ~np.isnan(distances[:, 0]))
    # A node's distances are those of one of its rows, which may be a cell's width from its centre.
    widths = np.sqrt(affinity.kernel.bandwidths)
    nodes = weights, widths, (widths + radius) / 2
    total, shortcuts = _energies(unsigned_parts(affinity.links), affinity.exponents, nodes, distances)
    return float((shortcuts / total.clip(1e-300)).max())


@compiled()
def _energies(links: Any, exponents: Floats, nodes: tuple[Floats, ...], distances: Floats) -> Floats:
    """Return each distance function's Dirichlet energy, and the part of it that lies on shortcuts."""
    (bounds, columns, affinities), (weights, widths, slack) = links, nodes
    energies = np.zeros((2, distances.shape[1]))
    for node in range(len(weights)):
        for pair in range(bounds[node], bounds[node + 1]):
            other = columns[pair]
            weight = affinities[pair] * weights[node] * weights[other]
            if other < node and weight > 0:
                chord = np.sqrt(exponents[pair]) * min(widths[node], widths[other])
                longest = DETOUR * (chord + slack[node] + slack[other])
                for function in range(distances.shape[1]):
                    path = abs(distances[node, function] - distances[other, function])
                    energies[0, function] += weight * path * path
                    energies[1, function] += weight * path * path * (path > longest)
    return energies
