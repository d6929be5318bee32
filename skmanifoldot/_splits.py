"""Rows in numbered parts, and the parts that each group is fitted on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._typing import Integers


def ranges(starts: Integers, stops: Integers) -> Integers:
    """Return the integers from each start up to its stop, one range after another."""
    sizes = stops - starts
    return np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())


@dataclass(frozen=True)
class Partition:
    """Rows, each with the number of its part."""

    codes: Integers
    sizes: Integers

    @classmethod
    def whole(cls, n_rows: int) -> "Partition":
        return cls(np.zeros(n_rows, np.intp), np.array([n_rows]))

    @classmethod
    def of(cls, labels: Integers) -> "Partition":
        """Return a part for each of these small natural numbers that occurs, in ascending order."""
        sizes = np.bincount(labels)
        return cls(labels if sizes.all() else ((sizes > 0).cumsum() - 1)[labels], sizes[sizes > 0])

    @property
    def count(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Integers:
        """Where each part starts in `order`, and where the last one stops."""
        return np.r_[0, self.sizes.cumsum()]

    @cached_property
    def order(self) -> Integers:
        """The rows, part by part."""
        return _counting_sort(self.codes, self.starts.copy())

    def rows(self, part: int) -> Integers:
        """Return the ascending rows of a part."""
        return self.order[self.starts[part] : self.starts[part + 1]]


@compiled()
def _counting_sort(codes: Integers, cursors: Integers) -> Integers:
    order = np.empty(len(codes), np.intp)
    for row, code in enumerate(codes):
        order[cursors[code]] = row
        cursors[code] += 1
    return order


@dataclass(frozen=True)
class Windows:
    """Group `k` is fitted on the parts `parts[starts[k]:stops[k]]` of a table: one, unless a window moves."""

    parts: Integers
    starts: Integers
    stops: Integers

    @classmethod
    def whole(cls, n_parts: int = 1) -> "Windows":
        """Return one window with all parts, which serves every group."""
        return cls(np.arange(n_parts), np.zeros(1, np.intp), np.array([n_parts]))

    @property
    def sizes(self) -> Integers:
        return self.stops - self.starts

    def members(self, groups: Integers) -> tuple[Integers, Integers]:
        """Return the parts of these groups in a row, and how many each has."""
        starts, stops = self.starts.take(groups, mode="clip"), self.stops.take(groups, mode="clip")
        return self.parts[ranges(starts, stops)], stops - starts

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum the last axis, which has a number for each part, over each window."""
        # The last stop must be an index too.
        listed, edges = values[..., np.append(self.parts, 0)], np.array([self.starts, self.stops]).T.ravel()
        return np.add.reduceat(listed, edges, axis=-1)[..., ::2] * (self.sizes > 0)


class Split(NamedTuple):
    """The parts of a table, and those that each group of `X` is fitted on."""

    parts: Partition
    windows: Windows

    @classmethod
    def whole(cls, n_rows: int) -> "Split":
        """Give every group all rows."""
        return cls(Partition.whole(n_rows), Windows.whole())

    def rows(self, group: int) -> Integers:
        """Return the ascending rows that a group is fitted on."""
        own = self.windows.members(np.array([group]))[0]
        return np.sort(self.parts.order[ranges(self.parts.starts[own], self.parts.starts[own + 1])])
