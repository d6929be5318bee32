"""Approximate Euclidean neighbours among many rows, in a time per row that hardly grows with their number.

An inverted file compares a point with the nodes in its few nearest k-means cells. A rare
group has no cell of its own and is scattered over many, so the search goes on through neighbours' neighbours.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list, ward

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.moments import group_means
from skmanifoldot._geometry.robust import evenly_spaced
from skmanifoldot._geometry.sieve import Bounds, Sieve, insert
from skmanifoldot._memory import check_memory
from skmanifoldot._parallel import blocks, single_threaded_blas, thread_map
from skmanifoldot._typing import Floats, Indices, Integers, Mask

# Nodes in a cell, and cells that a point searches. In 50 noisy columns they hold 70% of its true neighbours.
_CELL_NODES, _PROBES = 128, 8
# k-means reads this many nodes for each cell, twice. More would hardly improve the cells.
_SAMPLED = 16
# The search goes on from a point's nearest this many nodes, to this many neighbours of each.
_EXPANDED, _FOLLOWED = 6, 12
# The nodes' own lists are as long as a neighbour graph needs. A longer query of the nodes searches again.
_LISTED = 16
# A thread takes this many points at a time, enough for large matrix products in each cell.
_POINTS_PER_JOB = 10_000
# What a node takes in its lists and in a graph of those, beside its position and a rounded copy.
_NODE_BYTES = 1200
# A key is the bits of a squared distance with a node's number in these last ones, so keys sort by distance.
_NODE_BITS = 2**30 - 1


@dataclass(frozen=True)
class Cells:
    """k-means cells of nodes that are sorted by cell."""

    centres: Floats
    probes: Indices  # Each node's nearest cells. The first is its own.
    lists: Indices  # Each node's nearest nodes in those cells, or -1.

    @classmethod
    def of(cls, points: Floats, rows: Integers, n_threads: int) -> tuple["Cells", Integers, Floats]:
        """Return the cells of some `rows` of the points, the order that sorts those, and them as nodes."""
        n_bytes = len(rows) * ((points.itemsize + 4) * points.shape[1] + _NODE_BYTES)
        check_memory(
            n_bytes, f"A neighbour graph of {len(rows):,} rows", "Fit fewer rows, or reduce them with PCA."
        )
        # Beyond 150,000 nodes the cells grow, or choosing some would cost more than searching them.
        n_cells = int(min(np.ceil(len(rows) / _CELL_NODES), 3 * np.sqrt(len(rows))))
        sample = points[rows[evenly_spaced(len(rows), _SAMPLED * n_cells)]].astype(float)
        centres = sample[::_SAMPLED]
        for _ in range(2):
            labels = np.unique(Sieve(centres).query(sample, 1, n_threads)[1][:, 0], return_inverse=True)[1]
            centres = group_means(sample, labels, np.ones(len(sample)))
        # With near cells side by side, the search and every pass over the graph stay in the cache.
        centres = centres[leaves_list(ward(centres))] if len(centres) > 2 else centres
        probes = _nearest_cells(Sieve(centres), points, n_threads)[rows]
        order = np.argsort(probes[:, 0], kind="stable")
        nodes, probes = points.take(rows[order], axis=0), probes[order]
        cells = cls(centres, probes, np.empty((len(nodes), _LISTED), np.int32))
        cells.lists[:] = InvertedFile(nodes, cells).shortlists(nodes, probes, _LISTED, n_threads)
        return cells, order, nodes

    def __getitem__(self, kept: Mask) -> "Cells":
        places = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
        return Cells(self.centres, self.probes[kept], places[self.lists[kept]])


class InvertedFile:
    """Searches the nodes through their cells. A point's result does not depend on the other points."""

    def __init__(self, nodes: Floats, cells: Cells) -> None:
        self.nodes, self.cells, self.centres = nodes, cells, Sieve(cells.centres)
        self.labels = cells.probes[:, 0].copy()
        self.starts = np.searchsorted(self.labels, np.arange(len(cells.centres) + 1))
        # The sieves share one array. The allocator would not hand back thousands of small ones.
        storage = np.empty((len(nodes), nodes.shape[1] + 1), np.float32)
        self._sieve = cache(lambda start, stop: Sieve(nodes[start:stop], storage[start:stop]))

    def query(self, points: Floats, k: int, n_threads: int) -> tuple[Floats, Any]:
        """Return exact squared distances to `k` near nodes, ascending, and those. Infinity marks none."""
        points, lists = np.ascontiguousarray(points), self.cells.lists
        is_nodes = points is self.nodes
        probes = self.cells.probes if is_nodes else _nearest_cells(self.centres, points, n_threads)
        first = lists if is_nodes and k <= _LISTED else self.shortlists(points, probes, k, n_threads)
        squared, found = np.full((len(points), k), np.inf), np.zeros((len(points), k), np.int32)

        def refine(rows: Integers) -> None:
            _refine((self.nodes, self.labels, lists), (points, probes, first), rows, squared, found)

        thread_map(refine, _jobs(probes, n_threads), n_threads)
        return squared, found

    def shortlists(self, points: Floats, probes: Indices, k: int, n_threads: int) -> Indices:
        """Return each point's `k` nearest nodes in the cells that it probes, in single precision, or -1."""
        keys = np.full((len(points), k), np.inf).view(np.int64)

        def search(rows: Integers) -> None:
            # After a point's own cell, few nodes of the others are near enough to enter its list.
            for cells in (probes[rows, :1], probes[rows, 1:]):
                order = np.argsort(cells, axis=None, kind="stable")
                visited, firsts = np.unique(cells.ravel()[order], return_index=True)
                for cell, visitors in zip(visited, np.split(order, firsts[1:]), strict=False):
                    if (start := self.starts[cell]) < self.starts[cell + 1]:
                        sieve = self._sieve(start, self.starts[cell + 1])
                        for block in sieve.bounds(points, rows[visitors // cells.shape[1]]):
                            _shortlist(block, sieve.unit**2, start, keys)

        with single_threaded_blas():
            thread_map(search, _jobs(probes, n_threads), n_threads)
        return np.where(np.isfinite(keys.view(float)), keys.astype(np.int32) & _NODE_BITS, -1)


def _nearest_cells(centres: Sieve, points: Floats, n_threads: int) -> Indices:
    # In few columns, few cells border on a point's own.
    n_probes = min(_PROBES, max(4, points.shape[1] - 2), len(centres.nodes))
    return centres.query(points, n_probes, n_threads)[1].astype(np.int32)


def _jobs(probes: Indices, n_threads: int) -> list[Integers]:
    """Group the points by their nearest cell, so that those of a job read the same nodes."""
    order = np.argsort(probes[:, 0], kind="stable")
    return [order[job] for job in blocks(len(order), min(_POINTS_PER_JOB, 1 + len(order) // n_threads))]


@compiled()
def _shortlist(block: Bounds, scale: float, first: int, keys: Integers) -> None:
    """Insert the nodes of one cell, numbered from `first`, into the sorted `keys` of a block's rows."""
    (rows, bounds, lengths), last = block, np.uintp(keys.shape[1] - 1)
    for place, row in enumerate(rows):
        limit = np.float32(np.int64(keys[row, last]).view(np.float64) / scale - lengths[place])
        for node in range(bounds.shape[1]):
            if bounds[place, node] < limit:
                squared = np.float64(abs(bounds[place, node] + lengths[place]) * scale)
                key = squared.view(np.int64) & ~_NODE_BITS | first + node
                # An insertion without branches, which the compiler vectorises given unsigned indices.
                for back in range(last):
                    keys[row, last - back] = min(
                        keys[row, last - back], max(keys[row, last - back - np.uintp(1)], key)
                    )
                keys[row, 0] = min(keys[row, 0], key)
                limit = np.float32(np.int64(keys[row, last]).view(np.float64) / scale - lengths[place])


@compiled()
def _refine(index: Any, queries: Any, rows: Integers, squared: Floats, found: Integers) -> None:
    """Measure the rows' shortlists, and then the neighbours of their nearest nodes until those stay."""
    (nodes, labels, lists), (points, probes, shortlists) = index, queries
    # Each holds the last row that has probed a cell, measured a node, or followed a node's list.
    probed = np.full(max(probes[rows].max(), labels[-1]) + 1, -1, np.int32)
    measured, followed = np.full(len(nodes), -1, np.int32), np.full(len(nodes), -1, np.int32)
    for row in rows:
        point, distances, nearest, place = points[row], squared[row], found[row], 0
        for cell in probes[row]:
            probed[cell] = row
        for node in shortlists[row, : len(nearest)]:
            if node >= 0:
                insert(point, nodes[node], node, distances, nearest)
        while place < min(_EXPANDED, len(nearest)):
            near, place = nearest[place], place + 1
            if followed[near] != row:
                followed[near], place = row, 0
                for node in lists[near, :_FOLLOWED]:
                    if node >= 0 and probed[labels[node]] != row and measured[node] != row:
                        measured[node] = row
                        insert(point, nodes[node], node, distances, nearest)
