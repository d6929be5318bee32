"""The cost of each pair of a source and a target point, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from skmanifoldot._geometry.bulk import bulk_radius, centre_of, without_wild_rows
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._measure import Measure

# Pairs in one block: 1 MB, which stays in a core's cache between the steps that read it.
_BLOCK_PAIRS = 2**17
# Fewer rows than this would read the whole target from memory for too little work.
_FEWEST_BLOCK_ROWS = 8
# Samples that differ in size or place by more than this factor lose digits in their distances.
_MISMATCH = 16
# A spread below this share of the costs is their rounding.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Distance:
    """One of SciPy's metrics, to the power `p`."""

    metric: Any
    p: float
    options: dict[str, Floats]

    @classmethod
    def of(cls, metric: Any, p: float, source: Measure, target: Measure) -> "Distance":
        """Fix what SciPy would estimate anew from each batch, from the bulk of both samples."""
        if metric not in ("seuclidean", "mahalanobis"):
            return cls(metric, p, {})
        points = np.r_[source.points, target.points]
        mass = np.concatenate([without_wild_rows(side.points, side.mass) for side in (source, target)])
        points, mass = points[mass > 0], mass[mass > 0] / mass.sum()
        # Measured from a point of the sample, a constant column is exactly zero.
        points -= points[0].copy()
        points -= mass @ points
        variances = mass @ points**2
        variances[variances == 0] = 1
        if metric == "seuclidean":
            return cls(metric, p, {"V": variances})
        units = np.sqrt(np.outer(variances, variances))
        correlations = (points.T * mass) @ points / units
        return cls(metric, p, {"VI": np.linalg.pinv(correlations, rtol=1e-10, hermitian=True) / units})

    def __call__(self, X: Floats, Y: Floats) -> Floats:
        costs = cdist(X, Y, self.metric, **self.options)
        if not (costs.min() >= 0 and costs.max() < 1e300 ** min(1 / self.p, 1)):
            raise ValueError(
                f"metric={self.metric!r} with p={self.p:g} gives costs that are negative or not finite, "
                "as 'cosine' does for a row of zeros. Drop such rows, or choose another metric or p."
            )
        costs **= self.p
        return costs


@dataclass(frozen=True)
class CostMatrix:
    """`between(source, target)`, plus `penalty[labels]` if there is one.

    The true cost of a pair also has its two points' offsets. They do not change the plan, and are kept
    apart because they can be large enough to drown the rest.
    """

    between: Callable[[Any, Any], Floats]
    source: NDArray[Any]  # Points, or their nodes in a graph.
    target: NDArray[Any]
    source_offset: Floats | float = 0.0
    target_offset: Floats | float = 0.0
    penalty: Floats | None = None
    labels: Integers | None = None
    stored: Floats | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.source), len(self.target)

    def blocks(self) -> list[slice]:
        """Return runs of rows that are worth computing at once."""
        return blocks(len(self.source), max(_BLOCK_PAIRS // len(self.target), _FEWEST_BLOCK_ROWS))

    def plain(self, rows: slice) -> Floats:
        """Return the costs of some rows without the penalty, in a new array."""
        return (
            self.between(self.source[rows], self.target) if self.stored is None else self.stored[rows].copy()
        )

    def __getitem__(self, rows: slice) -> Floats:
        block = self.plain(rows)
        if self.penalty is not None and self.labels is not None:
            block += self.penalty[self.labels[rows]]
        return block

    def store(self, n_threads: int, verbose: bool) -> "CostMatrix":
        """Compute every cost once, and keep it."""
        stored = np.empty(self.shape)

        def fill(rows: slice) -> None:
            stored[rows] = self.plain(rows)

        thread_map(fill, self.blocks(), n_threads, "Costs" if verbose else None)
        return replace(self, stored=stored)

    def offset(self, a: Floats, b: Floats) -> float:
        """Return what the offsets add to the cost of any plan with these marginals."""
        return float((a * self.source_offset).sum() + (b * self.target_offset).sum())

    def extent(self) -> float:
        """Return a bound on the size of the costs."""
        if self.between is _bilinear:
            plain = 2 * np.sqrt(_squared_norms(self.source).max() * _squared_norms(self.target).max())
        else:
            plain = max(self.plain(rows).max() for rows in self.blocks())
        return float(plain + (0 if self.penalty is None else self.penalty.max()))

    def spread(self, a: Floats, b: Floats) -> float:
        """Return the standard deviation of the doubly centred cost: all of it that a plan can feel."""
        a, b = a / a.sum(), b / b.sum()
        if self.between is _bilinear and self.source.shape[1] ** 2 < len(a) * len(b):
            X, Y = self.source - a @ self.source, self.target - b @ self.target
            return 2 * float(np.sqrt(max(np.vdot((X.T * a) @ X, (Y.T * b) @ Y), 0)))
        # Less one of its rows, the matrix has no large column means left to cancel in the variance.
        heaviest = int(a.argmax())
        reference = self.plain(slice(heaviest, heaviest + 1))
        column_means, square = np.zeros(len(b)), 0.0
        for rows in self.blocks():
            centred = self.plain(rows) - reference
            centred -= (centred @ b)[:, None]
            column_means += a[rows] @ centred
            square += a[rows] @ centred**2 @ b
        spread = float(np.sqrt(max(square - b @ column_means**2, 0)))
        return spread if spread > _ROUNDING * (reference[0] @ b) else 0.0


def inner_products(X: Floats, Y: Floats) -> CostMatrix:
    """Return squared distances as inner products of the centred samples, which is the fastest way."""
    x_centre, y_centre = centre_of(X), centre_of(Y)
    X, Y, shift = X - x_centre, Y - y_centre, x_centre - y_centre
    return CostMatrix(_bilinear, X, Y, _squared_norms(X + shift), _squared_norms(Y) - 2 * Y @ shift)


def squared_distances(X: Floats, Y: Floats) -> CostMatrix:
    """Return squared distances, taken after the samples are laid over each other if they are not yet.

    Shifting or scaling one sample changes this cost only by offsets and a factor.
    """
    distance = Distance("sqeuclidean", 1, {})
    small, large = sorted([x_radius := bulk_radius(X)[0], y_radius := bulk_radius(Y)[0]])
    apart = np.linalg.norm(centre_of(X) - centre_of(Y))
    if small == 0 or (large <= _MISMATCH * small and apart <= _MISMATCH * large):
        return CostMatrix(distance, X, Y)
    centred = inner_products(X, Y)
    stretch = np.sqrt(y_radius / x_radius)
    X, Y = centred.source * stretch, centred.target / stretch
    offsets = centred.source_offset - _squared_norms(X), centred.target_offset - _squared_norms(Y)
    return CostMatrix(distance, X, Y, *offsets)


def _bilinear(X: Floats, Y: Floats) -> Floats:
    return (-2 * X) @ Y.T


def _squared_norms(X: Floats) -> Floats:
    return np.einsum("ij,ij->i", X, X)
