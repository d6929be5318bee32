"""What every solver takes and returns: two measures, and a plan between them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from skmanifoldot._geometry.distinct import distinct_rows
from skmanifoldot._typing import Floats, Integers

# An exact plan is certified when its duality gap is below this fraction of its cost.
GAP_TOLERANCE = 1e-9
# Entries of the largest coupling that is written out on request: about a gigabyte.
_LARGEST_COUPLING = 10**8
# Up to this many columns, a sum for each is quicker than building a sparse array.
_FEW_COLUMNS = 24


class CouplingTooLargeError(ValueError, AttributeError):
    """Raised for `coupling_`. As an `AttributeError`, it leaves `dir` and `hasattr` working."""


@dataclass(frozen=True)
class Measure:
    """Distinct points with positive masses that sum to 1.

    Equal rows with different labels stay apart, since a class penalty may send them to different places.
    """

    points: Floats
    mass: Floats
    labels: Integers | None
    place: Integers  # Each of the caller's rows among the points; -1 for a row of weight 0.
    row_mass: Floats | None  # Each such row's mass; None where it is its point's.

    @classmethod
    def of(
        cls, rows: Floats, weights: Floats, labels: Integers | None = None, n_threads: int = 1
    ) -> "Measure":
        """Drop the rows of weight 0, and merge the equal ones."""
        keys = rows if labels is None else np.column_stack([rows, labels])
        points, mass, place = distinct_rows(keys, weights, n_threads)
        if labels is not None:
            points, labels = np.ascontiguousarray(points[:, :-1]), points[:, -1].astype(np.intp)
        total = mass.sum()
        return cls(points, mass / total, labels, place, None if len(mass) == len(rows) else weights / total)

    def __len__(self) -> int:
        return len(self.mass)

    def spreading(self) -> csr_array:
        """Return the matrix of rows by points that spreads each point's mass over its rows."""
        rows = np.flatnonzero(self.place >= 0)
        points = self.place[rows]
        fractions = np.ones(len(rows)) if self.row_mass is None else self.row_mass[rows] / self.mass[points]
        return csr_array((fractions, (rows, points)), shape=(len(self.place), len(self)))

    def at_rows(self, values: Floats, default: float) -> Floats:
        """Return each row's entry of the points' `values`, and `default` for a row of weight 0."""
        return np.concatenate([values, [default]])[self.place]


class SparseCoupling(NamedTuple):
    """The pairs of an exact plan, and the mass that each carries."""

    rows: Integers
    columns: Integers
    flows: Floats
    shape: tuple[int, int]

    @classmethod
    def of(cls, flows: coo_array) -> "SparseCoupling":
        return cls(flows.row, flows.col, flows.data, flows.shape)

    def renumbered(self, rows: Integers, columns: Integers) -> "SparseCoupling":
        return SparseCoupling(rows[self.rows], columns[self.columns], self.flows, self.shape)

    def transposed(self) -> "SparseCoupling":
        return SparseCoupling(self.columns, self.rows, self.flows, (self.shape[1], self.shape[0]))

    def barycentres(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return the mean of the targets that each source sends to, and the mass that it sends."""
        sent = np.bincount(self.rows, self.flows, self.shape[0]).astype(float)
        weights, images = self.flows / sent[self.rows], np.empty((len(sent), targets.shape[1]))
        if targets.shape[1] > _FEW_COLUMNS:
            return self._replace(flows=weights).matrix() @ targets, sent
        for axis, values in enumerate(targets.T):
            images[:, axis] = np.bincount(self.rows, weights * values[self.columns], len(sent))
        return images, sent

    def matrix(self) -> csr_array:
        """Return the sparse array. It is built on request, as that takes as long as a small solve."""
        return csr_array(
            (self.flows, (self.rows.astype(np.int32), self.columns.astype(np.int32))), self.shape
        )


@dataclass(frozen=True)
class Plan:
    """A coupling between the points of two measures, with its dual solution in the units of the cost.

    For an exact plan, `source_potential[i] + target_potential[j]` is at most the cost of each pair, so no
    plan can cost less than `cost - duality_gap`.
    """

    coupling: Any  # A `SparseCoupling` or, with entropy, a `GibbsCoupling`.
    source_potential: Floats
    target_potential: Floats
    cost: float
    duality_gap: float

    @property
    def is_proven(self) -> bool:
        return self.duality_gap <= GAP_TOLERANCE * self.cost

    def reversed(self) -> "Plan":
        """Return an exact plan from the target to the source."""
        potentials = self.target_potential, self.source_potential
        return Plan(self.coupling.transposed(), *potentials, self.cost, self.duality_gap)

    def between_rows(self, source: Measure, target: Measure) -> csr_array | Floats:
        """Return the coupling of the caller's rows. Equal rows share their point's mass by weight."""
        left, right = source.spreading(), target.spreading()
        coupling, n_entries = self.coupling, left.shape[0] * right.shape[0]
        if isinstance(coupling, SparseCoupling):
            n_entries = (
                np.bincount(left.indices)[coupling.rows] @ np.bincount(right.indices)[coupling.columns]
            )
            coupling = coupling.matrix()
        if n_entries > _LARGEST_COUPLING:
            raise CouplingTooLargeError(
                f"coupling_ would have {n_entries:,} entries, over the limit of {_LARGEST_COUPLING:,}. "
                "transform does not need it. For a small plan use reg=0, and give repeated rows once, with "
                "weights."
            )
        return left @ (coupling @ right.T)
