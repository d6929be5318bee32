"""Distance along the manifold that two samples lie on, as shortest paths in a graph of neighbours.

This is the ground metric of Moosmüller, Dietrich and Kevrekidis (2019), appendix C.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree

from skmanifoldot._geometry.distinct import distinct_rows
from skmanifoldot._geometry.graphs import join_components, undirected_links
from skmanifoldot._geometry.neighbors import nearest
from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.transport._costs import CostMatrix

# This many nearest points are always candidates for links, and estimate the tangent space.
_TANGENT_NEIGHBOURS = 6
# A random sample of a curve has gaps of about log2(n) spacings, which the graph must cross.
_NEIGHBOURS_PER_DOUBLING = 1.5
# A tangent direction of a surface holds about half the spread of the nearest points, and a normal none.
_TANGENT_FRACTION = 0.2
# With more than this fraction of the spread along one direction, the neighbourhood is a piece of curve.
_CURVE_FRACTION = 0.9
# More connected components than this come from how the sample was taken, and not from the manifold.
_FEW_COMPONENTS = 3
# A link may be a shortcut if it is this many times the longest edge of the minimum spanning tree, ...
_LONG_LINK = 1.2
# ... and less than this fraction of the spread of the `_CLOSEST` nearest points lies along it.
_OBLIQUE_FRACTION, _CLOSEST = 0.5, 2
# It is a shortcut across a fold if the way round by the other links is this many times as long.
_DETOUR = 3.0
# Links, and points with their neighbours or paths, that are worked on at once. This bounds the memory.
_BLOCK_LINKS, _BLOCK_POINTS = 4096, 256


@dataclass(frozen=True)
class PathLength:
    """The length of the shortest path between nodes of a graph, to the power `p`."""

    graph: csr_array
    p: float

    def __call__(self, sources: Integers, targets: Integers) -> Floats:
        return dijkstra(self.graph, indices=sources).take(targets, axis=1) ** self.p


def geodesic_costs(X: Floats, Y: Floats, p: float, n_threads: int) -> CostMatrix:
    """Return the costs of moving the points `X` to the points `Y` along their common manifold."""
    points, _, node = distinct_rows(np.r_[X, Y], n_threads=n_threads)
    graph = _lengths(_links_at_all_scales(points, n_threads), points)
    return CostMatrix(PathLength(graph, p), node[: len(X)], node[len(X) :])


def _lengths(links: csr_array, points: Floats) -> csr_array:
    starts, ends = triu(links, k=1).nonzero()
    lengths = np.concatenate(
        [
            np.linalg.norm(points[starts[run]] - points[ends[run]], axis=1)
            for run in blocks(len(starts) + 1, _BLOCK_LINKS)
        ]
    )
    # Older versions of SciPy's Dijkstra take only 32-bit indices.
    graph = csr_array((lengths, (starts.astype(np.int32), ends.astype(np.int32))), shape=links.shape)
    return graph + graph.T


def _links_at_all_scales(points: Floats, n_threads: int) -> csr_array:
    """Link the points, and join components, such as bursts or scan lines, where a thinned sample does."""
    links = _tangent_links(points, n_threads)
    n_components, component = connected_components(links, directed=False)
    links = join_components(links, points)
    kept, counts = np.arange(len(points)), [n_components]
    # Paths in a barely connected graph are far too long, so the thinning goes two steps further.
    while max(counts[-3:]) > _FEW_COMPONENTS and len(kept) > n_components:
        # The points are in spatial order, so every other one is an even half.
        kept = kept[::2]
        coarse = _tangent_links(points[kept], n_threads)
        starts, ends = kept[np.array(coarse.nonzero())]
        joining = component[starts] != component[ends]
        links += undirected_links(starts[joining], ends[joining], len(points))
        counts.append(connected_components(coarse, directed=False, return_labels=False))
    return links


def _tangent_links(points: Floats, n_threads: int) -> csr_array:
    """Link each point to its neighbours, but not to those across a fold."""
    n = len(points)
    k = min(max(int(_NEIGHBOURS_PER_DOUBLING * np.log2(n)), _TANGENT_NEIGHBOURS), n - 1)
    if k == 0:
        return csr_array((1, 1), dtype=bool)
    squared, neighbours = nearest(points, points, k + 1, n_threads)
    squared, neighbours = squared[:, 1:], neighbours[:, 1:]
    fraction, closest_fraction = (
        _tangent_fractions(points, neighbours, count) for count in (_TANGENT_NEIGHBOURS, _CLOSEST)
    )
    starts, ranks = np.nonzero((fraction > _TANGENT_FRACTION) | (np.arange(k) < _TANGENT_NEIGHBOURS))
    ends, lengths = neighbours[starts, ranks], np.sqrt(squared[starts, ranks])
    kept = ~_shortcuts(points, starts, ends, lengths, closest_fraction[starts, ranks] < _OBLIQUE_FRACTION)
    links = undirected_links(starts[kept], ends[kept], n)
    # A path of short links zigzags. Links that skip a point straighten it, and open no new way across a
    # gap. A curve has no zigzag, and there they would only cut corners.
    off_curve = fraction.max(axis=1) <= _CURVE_FRACTION
    return links + (links @ links).multiply(off_curve[:, None]).multiply(off_curve)


def _tangent_fractions(points: Floats, neighbours: Integers, count: int) -> Floats:
    """Return the fraction of the spread of each point's `count` nearest that lies toward each neighbour."""
    fraction = np.empty(neighbours.shape)
    for rows in blocks(len(points), _BLOCK_POINTS):
        offsets = points[neighbours[rows]] - points[rows, None]
        squared = (offsets**2).sum(axis=2)
        along = ((offsets @ offsets[:, :count].transpose(0, 2, 1)) ** 2).sum(axis=2) / squared
        fraction[rows] = along / squared[:, :count].sum(axis=1, keepdims=True)
    return fraction


def _shortcuts(points: Floats, starts: Integers, ends: Integers, lengths: Floats, is_oblique: Mask) -> Mask:
    """Mark the links that cut across a fold. In a small sample, even the shortest may."""
    widest = minimum_spanning_tree(_lengths(undirected_links(starts, ends, len(points)), points)).max()
    shortcuts = is_oblique & (lengths > _LONG_LINK * widest)
    others = _lengths(undirected_links(starts[~shortcuts], ends[~shortcuts], len(points)), points)
    candidates = np.flatnonzero(shortcuts)
    for run in blocks(len(candidates), _BLOCK_POINTS):
        links = candidates[run]
        limits = _DETOUR * lengths[links]
        origins, origin = np.unique(starts[links], return_inverse=True)
        shortcuts[links] = dijkstra(others, indices=origins, limit=limits.max())[origin, ends[links]] > limits
    return shortcuts
