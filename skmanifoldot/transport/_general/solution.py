"""A solved transport problem: its maps in both directions, its plan and its proof."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._geometry.cells import distinct_rows
from skmanifoldot._geometry.interpolation import Interpolator
from skmanifoldot._typing import Floats
from skmanifoldot.transport._general.costs import CostMatrix
from skmanifoldot.transport._general.entropic import Softmax
from skmanifoldot.transport._measure import Measure

# Entries of the largest coupling that is written out on request: about a gigabyte.
_LARGEST_COUPLING = 10**8

Map = Callable[[Floats, int], Floats]


class CouplingTooLargeError(ValueError, AttributeError):
    """Raised for `coupling_`. As an `AttributeError`, it leaves `dir` and `hasattr` working."""


@dataclass(frozen=True)
class Solution:
    """The potentials and the `plan` are those of the two measures' points, not of the caller's rows."""

    source: Measure
    target: Measure
    forward: Map
    backward: Map
    plan: csr_array | Softmax
    source_potential: Floats
    target_potential: Floats
    cost: float
    duality_gap: float
    reg: float

    def coupling(self) -> csr_array | Floats:
        """Return the plan between the caller's rows. Equal rows share their point's mass by weight."""
        left, right = self.source.shares(), self.target.shares()
        if isinstance(self.plan, Softmax):
            _check_entries(left.shape[0] * right.shape[0])
            shares = self.plan.collect(lambda block: block @ right.T, right.shape[0], n_threads=1)
            return (left * self.source.mass) @ shares
        rows, columns = self.plan.nonzero()
        _check_entries(np.bincount(left.indices)[rows] @ np.bincount(right.indices)[columns])
        return left @ self.plan @ right.T

    def potentials(self) -> tuple[Floats, Floats]:
        """Return the potentials of the caller's rows. A row of weight 0 gets one low enough for any cost."""
        u, v = self.source_potential, self.target_potential
        u = np.append(u, -v.max())[self.source.place]
        return u, np.append(v, -u.max())[self.target.place]


def _check_entries(n_entries: int) -> None:
    if n_entries > _LARGEST_COUPLING:
        raise CouplingTooLargeError(
            f"coupling_ would have {n_entries:,} entries, over the limit of {_LARGEST_COUPLING:,}. transform "
            "does not need it. For a small plan use reg=0, and give repeated rows once, with weights."
        )


@dataclass(frozen=True)
class EntropicMap:
    """The mean of `values` under the softmax that a new row would have had as a source."""

    softmax: Softmax
    centre: Floats  # What was taken off the sources before their costs were computed.
    values: Floats

    def __call__(self, rows: Floats, n_threads: int) -> Floats:
        costs = CostMatrix(self.softmax.costs.between, rows - self.centre, self.softmax.costs.target)
        # About one of the values, the mean keeps its digits at any offset.
        offsets = self.values - self.values[0]
        softmax = replace(self.softmax, costs=costs)
        return self.values[0] + softmax.collect(lambda shares: shares @ offsets, rows.shape[1], n_threads)


def barycentric_map(plan: csr_array, source: Measure, targets: Floats, n_neighbors: int) -> Interpolator:
    """Return the map that takes each source point to the mean of the targets that `plan` sends it to."""
    sent = plan.sum(axis=1)
    shares = csr_array(
        (plan.data / np.repeat(sent, np.diff(plan.indptr)), plan.indices, plan.indptr), plan.shape
    )
    return interpolated_map(source, shares @ targets, sent, n_neighbors)


def interpolated_map(source: Measure, images: Floats, sent: Floats, n_neighbors: int) -> Interpolator:
    """Return a continuous map through the `images` of the points, which have `sent` this much mass."""
    nodes = source.points
    if not sent.all():
        # A mass below the rounding of the others is lost from the plan.
        nodes, images, sent = nodes[sent > 0], images[sent > 0], sent[sent > 0]
    if source.labels is not None:
        # A map cannot tell equal rows apart by their labels.
        nodes, total, node = distinct_rows(nodes, sent)
        images = csr_array((sent / total[node], (node, np.arange(len(node))))) @ images
    return Interpolator(nodes, images, n_neighbors)
