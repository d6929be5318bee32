"""The cost of each pair of a source and a target point, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skmanifoldot._geometry.moments import squared_norms
from skmanifoldot._geometry.robust import centre_of
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers

# Pairs in one block: 1 MB, which stays in a core's cache between the steps that read it.
_BLOCK_PAIRS = 2**17
# Fewer rows than this would read the whole target from memory for too little work.
_FEWEST_BLOCK_ROWS = 8
# A spread below this fraction of the costs is their rounding.
_ROUNDING = 1e-14
# A class that sends a target this fraction of an even split, or less, counts as absent from it.
_ABSENT = 0.01


@dataclass(frozen=True)
class CostMatrix:
    """`between(source, target)`, plus `penalty[labels]` if there is one.

    The true cost of a pair also has its two points' offsets. They do not change the plan, and are kept
    apart because they can be so large that the rest would be lost to rounding.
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
        # In many columns, more rows share the work of reading the target.
        fewest = max(_FEWEST_BLOCK_ROWS, self.target[0].size // 4)
        return blocks(len(self.source), max(_BLOCK_PAIRS // len(self.target), fewest))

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
            plain = 2 * np.sqrt(squared_norms(self.source).max() * squared_norms(self.target).max())
        else:
            plain = max(self.plain(rows).max() for rows in self.blocks())
        return float(plain + (0 if self.penalty is None else self.penalty.max()))

    def spread(self, a: Floats, b: Floats) -> float:
        """Return the standard deviation of the doubly centred cost: the part that affects the plan."""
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
    return CostMatrix(_bilinear, X, Y, squared_norms(X + shift), squared_norms(Y) - 2 * Y @ shift)


def class_penalty(arrivals: Floats) -> Floats:
    """Return a penalty, of spread 1, on each pair of a class and a target point.

    `arrivals` is the mass that a plan without labels moves between them. The penalty is the negative
    log fraction of that class at that point: one step of majorisation for the entropy of the point's classes.
    Further steps fix early mistakes in place, and lower the accuracy of domain adaptation.
    """
    class_mass, target_mass = arrivals.sum(axis=1), arrivals.sum(axis=0)
    fractions = np.divide(arrivals, target_mass, out=np.zeros_like(arrivals), where=target_mass > 0)
    penalty = -np.log(fractions + _ABSENT / np.count_nonzero(class_mass))
    centred = penalty - class_mass @ penalty
    centred -= (centred @ target_mass)[:, None]
    spread = np.sqrt(class_mass @ centred**2 @ target_mass)
    # Below the solvers' tolerance, every target point has the same mix of classes.
    return (penalty - penalty.min(axis=0)) / spread if spread > 1e-7 else np.zeros_like(penalty)


def _bilinear(X: Floats, Y: Floats) -> Floats:
    return (-2 * X) @ Y.T
