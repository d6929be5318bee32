"""Where rows are sparse: how wide the kernel must be there, and which rows only lean on denser ones."""

from dataclasses import dataclass

import numpy as np

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.manifold._diffusion.spacing import bandwidth_to_cover

# A node leans on the last of its neighbours if it needs a bandwidth this many times as large.
_LEANING = 4.0
# It is alone if its nearest neighbour is at least this share of the way to that last one.
_ALONE = 0.5
# And it lies clear of the denser region if it needs this share of the bandwidth: cells are closer than that.
_CLEAR = 0.75
# A group hangs on the rest if this share of its nodes have the last of their neighbours outside it.
_HANGING = 0.15


@dataclass(frozen=True)
class Widening:
    """For each node: the bandwidth that covers its neighbours, the last of them, and that for the first."""

    needed: Floats
    anchors: Integers
    nearest: Floats

    @classmethod
    def none(cls, n_nodes: int) -> "Widening":
        return cls(np.zeros(n_nodes), np.arange(n_nodes), np.zeros(n_nodes))

    @classmethod
    def from_lists(
        cls, counts: Integers, thin: Integers, squared: Floats, found: Integers, last: Integers
    ) -> "Widening":
        """Read it from the `thin` nodes' lists of neighbours, each of which counts up to its `last` entry."""
        widening, lists = cls.none(len(counts)), np.arange(len(thin))
        widening.needed[thin] = bandwidth_to_cover(squared[lists, last])
        widening.anchors[thin] = found[lists, last]
        widening.nearest[thin] = bandwidth_to_cover(squared[lists, np.minimum(last, 1)]) * (counts[thin] == 1)
        return widening

    def outliers(self, epsilon: float) -> Mask:
        """Mark lone nodes beside a denser region, which could join sheets that the kernel does not."""
        leaning = self.needed > np.maximum(_LEANING * self.needed[self.anchors], epsilon * _CLEAR)
        return leaning & (self.nearest > _ALONE**2 * self.needed)

    def hangs(self, groups: Integers, epsilon: float) -> Mask:
        """Tell for each group whether it is a thin background to the others, not a cluster apart."""
        hanging = groups[self.anchors] != groups
        widened = self.needed > _LEANING * epsilon
        sizes = np.bincount(groups)
        return (np.bincount(groups, hanging) > _HANGING * sizes) & (np.bincount(groups, widened) > sizes / 2)
