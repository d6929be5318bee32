"""From eigenvectors to coordinates: which to keep, their signs and scales, and their extension to any row."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from scipy.linalg import eigh

from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._geometry.robust import systematic_sample
from skmanifoldot._geometry.smoothing import local_linear_weights
from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.diagnostics import HIGH_DIMENSION
from skmanifoldot.manifold._diffusion.spectrum import (
    LEADING_MODES,
    MAX_EIGENVECTORS,
    DiffusionOperator,
    Spectrum,
)

# Rank a separate cluster of m rows as if 1 - eigenvalue = 0.15 / m, which one link among a row's seven gives.
_ESCAPE_RATE = 0.15
# A vector separates clusters if its median local energy is below this fraction of the mean; 1 for a cosine.
_FLAT = 0.1
# The sample is clustered if such a vector has this participation ratio, as one of twenty equal clusters has.
_CLUSTER_FRACTION = 0.05
# A cosine has a kurtosis of 1.5, and the axis of a cloud 3. A product is among some vectors if they hold
# this fraction of it.
_COSINE_KURTOSIS, _PRODUCT_FRACTION = 2.0, 0.95
# Nodes at which vectors are predicted from the coordinates so far.
_PROBES = 500
# A harmonic leaves a residual near 0 and a new direction one near 1, as a fraction of the vector's spread.
_NEW_DIRECTION = 0.3
# Sampling noise and uneven shapes spread a new direction over eigenvectors up to this many times its rate.
_BLENDED_RATES = 1.5
# A blend of eigenvectors beats the best single one by about this fraction by overfitting the probes alone.
_CHANCE_GAIN = 0.02
# An eigenvector with a higher rate varies on a finer scale than the kernel resolves.
_FASTEST_RATE = 0.8
# The coordinates are complete when they preserve neighbours: for this fraction of the nodes, the nearest node
# in the coordinates is among so many nearest in the graph.
_COMPLETE, _NEAREST = 0.8, 12
# Rows in single precision are converted this many at a time.
_BLOCK_ROWS = 20_000


@dataclass(frozen=True)
class Selection:
    """The eigenvectors that become coordinates, in order."""

    spectrum: Spectrum  # With blends in place of the eigenvectors that they are closest to.
    columns: Integers
    is_harmonic: Mask


def effective_rates(spectrum: Spectrum) -> Floats:
    """Return rates by which contrasts can be ranked among the other vectors.

    The first contrast tells all components apart, so it leads. The others add only separation, and small
    components would otherwise use up the leading coordinates.
    """
    rates, n_contrasts = spectrum.rates.clip(1e-12), spectrum.operator.n_contrasts
    if n_contrasts:
        rates[:n_contrasts] = _ESCAPE_RATE / np.sort(spectrum.operator.component_rows)[::-1][:n_contrasts]
        rates[0] = rates.min()
    return rates


def separates_clusters(spectrum: Spectrum, column: int) -> bool:
    """Tell whether a vector is flat on most of the manifold, and steps between its parts."""
    if column < spectrum.operator.n_contrasts:
        return True
    is_flat = spectrum.local_energies([column])[:, 0] < _FLAT * 2 * spectrum.rates[column]
    return bool(spectrum.operator.stationary @ is_flat > 0.5)


def is_clustered(spectrum: Spectrum) -> bool:
    """Tell whether the leading vectors separate groups that hold a fair part of the sample."""
    return any(
        spectrum.participation(column) > _CLUSTER_FRACTION and separates_clusters(spectrum, column)
        for column in range(len(spectrum.rates))[: spectrum.operator.n_contrasts + 1]
    )


def _has_products(spectrum: Spectrum) -> bool:
    """Tell whether the first vector is a cosine, and its product with a vector is among the next few."""
    measure, first = spectrum.operator.stationary, spectrum.operator.n_contrasts
    vectors = spectrum.vectors[:, first : first + LEADING_MODES]
    products = vectors[:, :1] * vectors
    products -= measure @ products
    variances, overlaps = measure @ products**2, products.T * measure @ vectors
    is_found = (np.triu(overlaps, 1) ** 2).sum(axis=1) > _PRODUCT_FRACTION * variances
    return bool(is_found.any() and 1 + variances[0] < _COSINE_KURTOSIS)


def select_coordinates(spectrum: Spectrum, n_components: int | None, drop_harmonics: bool | str) -> Selection:
    """Put the eigenvectors in the order in which they become coordinates, and solve for more if need be."""
    affinity, wanted = spectrum.operator.affinity, n_components or np.inf
    # Noise in many columns hides a low dimension from the neighbours, but not from the eigenvectors.
    is_thin = affinity.dimension <= HIGH_DIMENSION or _has_products(spectrum)
    has_harmonics = is_thin and not is_clustered(spectrum)
    if n_components is None or (has_harmonics if drop_harmonics == "auto" else drop_harmonics):
        return _find_directions(spectrum, wanted, blend=affinity.is_automatic and has_harmonics)
    rates = effective_rates(spectrum) if drop_harmonics == "auto" else spectrum.rates
    is_harmonic = np.zeros(len(rates), bool)
    if has_harmonics:
        is_harmonic = directions_among(spectrum, wanted, blend=False)[0].is_harmonic
    return Selection(spectrum, np.argsort(rates, kind="stable")[:n_components], is_harmonic)


def _find_directions(spectrum: Spectrum, wanted: float, blend: bool) -> Selection:
    """Solve for more eigenvectors until `wanted` directions are among them, or all that there are."""
    operator = spectrum.operator
    while True:
        selection, is_enough = directions_among(spectrum, wanted, blend)
        n_solved = len(spectrum.rates) - operator.n_contrasts
        if is_enough or n_solved >= min(MAX_EIGENVECTORS, operator.n_modes):
            return selection
        spectrum = spectrum.extended(min(2 * n_solved + 4, MAX_EIGENVECTORS))


def directions_among(spectrum: Spectrum, wanted: float, blend: bool) -> tuple[Selection, bool]:
    """Put first the vectors that are not functions of earlier ones (Dsilva et al. 2018).

    With `blend`, a new direction is the least predictable linear combination of eigenvectors of similar rate.
    Also tells whether more eigenvectors would leave the result as it is.
    """
    rates, vectors = effective_rates(spectrum), spectrum.vectors.copy()
    order, places = np.argsort(rates, kind="stable"), np.arange(len(rates)) - spectrum.operator.n_contrasts
    n_separating = len(list(takewhile(partial(separates_clusters, spectrum), order)))
    # A loop needs its sine, even if most rows lie where the cosine predicts it.
    n_leading = int(np.clip(max(n_separating, 2 * is_loop(spectrum)), 1, wanted))
    chosen, is_enough = list(order[:n_leading]), True
    is_harmonic = np.zeros(len(rates), bool)
    probes = _Probes(spectrum.operator)
    while len(chosen) < wanted:
        # Divided by the root of its rate, each vector has about the same gradient.
        coordinates = vectors[:, chosen] / np.sqrt(rates[chosen])
        residuals, nearest_nodes = probes.regress(vectors, coordinates)
        is_candidate, is_complete = ~np.isin(np.arange(len(rates)), chosen), probes.are_near(nearest_nodes)
        errors = probes.mass @ np.abs(residuals)
        is_harmonic = is_candidate & (errors < _NEW_DIRECTION * probes.spreads(vectors))
        is_candidate &= places < MAX_EIGENVECTORS
        is_new = is_candidate & ~is_harmonic
        last_rate = rates[is_new].min(initial=_FASTEST_RATE) * (_BLENDED_RATES if blend else 1)
        is_enough &= is_complete or rates[-1] >= last_rate
        if is_complete or not is_new.any():
            break
        new = order[is_new[order]][0]
        group = np.flatnonzero(is_candidate & (places >= 0) & (rates <= last_rate))
        if blend and places[new] >= 0 and len(group) > 1:
            # A small window would predict part of a true direction from the coordinates' own errors. This one
            # is half as large as the lobes of the harmonics that it has to follow.
            n_lobes = 1 + len(chosen) + (is_harmonic & (rates <= last_rate)).sum()
            residuals = probes.regress(vectors[:, group], coordinates, fraction=1 / max(2 * n_lobes, 6))[0]
            mixture = _least_predictable(residuals, probes.volume, (rates[group] / rates[new]).clip(1))
            place = int(np.argmax(np.abs(mixture) * is_new[group]))
            # A Householder reflection puts the blend in that column, and keeps the others orthogonal to it.
            normal = np.copysign(1, mixture[place]) * mixture + np.eye(len(group))[place]
            vectors[:, group] -= np.outer(vectors[:, group] @ normal, 2 * normal / (normal @ normal))
            new = group[place]
        chosen.append(new)
    n_columns = len(chosen) if np.isinf(wanted) else int(wanted)
    columns = np.r_[chosen, order[~np.isin(order, chosen)]][:n_columns]
    return Selection(replace(spectrum, vectors=vectors), columns, is_harmonic), is_enough


class _Probes:
    """Some nodes, at which vectors are predicted from a few coordinates."""

    def __init__(self, operator: DiffusionOperator) -> None:
        # Importance weights let one set of probes represent both the rows and the manifold's volume.
        both = (operator.mass + operator.stationary) / 2
        self.nodes, importance = np.arange(len(both)), np.ones(len(both))
        if len(both) > _PROBES:
            self.nodes = systematic_sample(both, _PROBES)
            importance = 1 / (_PROBES * both[self.nodes])
        self.mass, self.volume = (m[self.nodes] * importance for m in (operator.mass, operator.stationary))
        self.links = operator.links[self.nodes]
        # Near-duplicates would predict any vector, so each group of them counts once. Their links are 1.
        n_full = np.add.reduceat(self.links.data > 0.999, self.links.indptr[:-1])
        self.n_copies = int(np.clip(np.median(n_full), 1, len(both) - 1))

    def regress(self, vectors: Floats, coordinates: Floats, fraction: float = 0) -> tuple[Floats, Integers]:
        """Return the residuals of leave-one-out local linear fits, and each probe's nearest other node.

        A fit's window holds a few nodes, or this `fraction` of them.
        """
        (n_nodes, n_coordinates), skip = coordinates.shape, self.n_copies
        k = max(2 * n_coordinates + 2, min(n_nodes // 6, 20 + 4 * n_coordinates))
        # Nodes are in spatial order, so every few of them fill a large window evenly.
        stride = max(1, round(fraction * n_nodes / (2 * k * skip)))
        k = max(k, int(fraction * n_nodes / (stride * skip)))
        # Jitter breaks ties on a component with constant coordinates, where a search would return one clump.
        points = coordinates + 1e-6 * np.random.default_rng(0).random(coordinates.shape)
        found = stride * nearest(points[self.nodes], points[::stride], k * skip + 1)[1][:, skip::skip]
        offsets = coordinates.take(found, axis=0) - coordinates[self.nodes, None]
        weights = local_linear_weights(offsets, np.ones(found.shape))
        return vectors[self.nodes] - (weights[:, None] @ vectors.take(found, axis=0))[:, 0], found[:, 0]

    def are_near(self, others: Integers) -> bool:
        """Tell whether most probes have one of their strongest links to the given other node."""
        links = self.links
        own = links[np.arange(len(others)), others]
        n_nearer = np.add.reduceat(links.data > np.repeat(own, np.diff(links.indptr)), links.indptr[:-1])
        is_near = (own > 0) & (n_nearer <= min(_NEAREST * self.n_copies, links.shape[1] // 10 + 2))
        return bool(is_near.mean() > _COMPLETE)

    def spreads(self, vectors: Floats) -> Floats:
        """Return the rows' standard deviations, raised for vectors that vary in far tails alone."""
        return np.sqrt(self.mass @ (vectors[self.nodes] - self.mass @ vectors[self.nodes]) ** 2 + 0.02)


def _least_predictable(residuals: Floats, volume: Floats, costs: Floats) -> Floats:
    """Return the unit mixture of vectors with the largest mean absolute residual for its cost.

    A mixture that misses a direction in some places, or flips its sign along the way, has the same mean
    square as the direction itself, but a smaller mean size. This is L1 principal component analysis with a
    smoothed absolute value, by fixed-point iteration from several starts.
    """
    residuals, few = residuals / np.sqrt(costs), residuals[::3]
    # Probes with equal coordinates have parallel residuals, or opposite ones across the new direction.
    # The leading eigenvector of their agreement gives consistent signs, and so a start without flips.
    agreement = few @ few.T
    agreement *= np.square(agreement * agreement)
    roots = np.sqrt(np.abs(agreement).sum(axis=1)) + 1e-100
    signs = np.sign(eigh(agreement / roots / roots[:, None], subset_by_index=[len(few) - 1] * 2)[1])

    def sizes(mixtures: Floats) -> Floats:
        return np.sqrt((residuals @ mixtures) ** 2 + 0.1)

    plain = np.eye(len(costs))[np.argmax(volume @ sizes(np.eye(len(costs))))]
    mixtures = np.c_[few.T @ signs, np.eye(len(costs))]
    for _ in range(20):
        mixtures = (residuals.T * volume) @ (residuals @ mixtures / sizes(mixtures))
        mixtures /= np.linalg.norm(mixtures, axis=0).clip(1e-300)
    best = mixtures[:, np.argmax(volume @ sizes(mixtures))]
    gain = volume @ sizes(best) / (volume @ sizes(plain)) - 1
    blend = (gain**2 * np.copysign(1, best @ plain) * best + _CHANCE_GAIN**2 * plain) / np.sqrt(costs)
    return blend / np.linalg.norm(blend)


def is_loop(spectrum: Spectrum) -> bool:
    """Tell whether the first two vectors are the cosine and the sine of an angle."""
    if spectrum.operator.n_contrasts or len(spectrum.rates) < 2 or spectrum.rates[1] > 2 * spectrum.rates[0]:
        return False
    # The squared radius has a mean of 2. Its variance is 1 on a square, and 0.8 on a sphere.
    return bool(spectrum.operator.stationary @ ((spectrum.vectors[:, :2] ** 2).sum(axis=1) - 2) ** 2 < 0.4)


@dataclass(frozen=True)
class Extension:
    """The fitted diffusion map: values at the nodes, and their Nyström extension to any row."""

    kernel: Any
    weights: Floats
    values: Floats
    mass: Floats
    dimension: int
    far_kernel: Any
    limits: tuple[Floats, Floats] | None

    @classmethod
    def of(cls, selection: Selection, kernel: Any, rows: Any, time: float | str) -> "Extension":
        """`kernel` and `rows` are those of the nodes that are no outliers."""
        spectrum, columns, operator = selection.spectrum, selection.columns, selection.spectrum.operator
        # One step of the kernel multiplies an eigenvector by its eigenvalue, so the scales lack that factor.
        if isinstance(time, str):
            scales = 1 / effective_rates(spectrum)[columns]
        else:
            scales = np.abs(1 - spectrum.rates[columns]).clip(1e-10) ** (time - 1)
        values, mass = spectrum.vectors[:, columns], operator.mass
        values -= (means := mass @ values)
        values /= (spreads := np.sqrt(np.einsum("n,nk,nk->k", mass, values, values)))
        signs = _orientation(values, mass, rows)
        values += means / spreads
        values *= signs * scales
        affinity, dimension = operator.affinity, max(1, round(operator.affinity.dimension))
        limits = affinity.limits(values, 1 - spectrum.rates[columns])
        return cls(kernel, operator.weights, values, mass, dimension, affinity.far_kernel(kernel), limits)

    def coordinates(self, queries: Any, n_threads: int, progress: str | None) -> Floats:
        """Return the kernel's mean of the values. Far from all nodes, pass smoothly to the nearest ones'."""
        means, log_totals, _ = self.kernel.average(queries, self.weights, self.values, n_threads, progress)
        # At a node the total is at least the smallest weight, so a lower total marks a row far from them.
        log_fractions = log_totals - np.log(self.weights.min())
        if self.far_kernel and len(far := np.flatnonzero(log_fractions < 0)):
            nearby = self.far_kernel.average(queries[far], self.weights, self.values, n_threads)[0]
            means[far] = nearby + np.exp(log_fractions[far, None]) * (means[far] - nearby)
        return means.clip(*self.limits) if self.limits else means

    def log_density(self, queries: Any, n_threads: int) -> Floats:
        _, log_mass, bandwidths = self.kernel.average(queries, self.mass, self.values[:, :0], n_threads)
        return log_mass - self.dimension / 2 * np.log(np.pi * bandwidths)


def _orientation(vectors: Floats, mass: Floats, rows: Any) -> Floats:
    """Return the signs that make each standardised vector rise with the column it covaries with most.

    Unlike the sign of its largest entry, this carries over from one sample of a manifold to another.
    Without rows, as for precomputed distances, the sign makes the skewness positive.
    """
    evidence = np.einsum("n,nk,nk,nk->k", mass, vectors, vectors, vectors) + 1e-6 * vectors[0]
    if rows is not None:
        parts = blocks(len(mass), _BLOCK_ROWS)
        covariances = np.sum([rows[part].T @ (mass[part, None] * vectors[part]) for part in parts], axis=0)
        # Of columns with about equal covariance, the first decides.
        leading = np.argmax(np.abs(covariances) >= 0.7 * np.abs(covariances).max(axis=0), axis=0)
        strongest = covariances[leading, np.arange(vectors.shape[1])]
        evidence = strongest + 1e-6 * np.abs(covariances).max() * evidence
    return np.where(evidence < 0, -1.0, 1.0)
