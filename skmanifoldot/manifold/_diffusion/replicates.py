"""Replicates: small groups of rows that are far closer to each other than to any other row.

Their neighbours show the noise of a reading and not the manifold, so they are merged as equal rows are.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from skmanifoldot._geometry.graphs import from_lists
from skmanifoldot._geometry.neighbors import fill_missing
from skmanifoldot._geometry.robust import subsample
from skmanifoldot._typing import Integers
from skmanifoldot.manifold._diffusion.diagnostics import N_NEIGHBORS, SMALL_FRACTION
from skmanifoldot.manifold._diffusion.samples import Sample

# Most rows must have a neighbour within some radius, and none from there to this many times the radius.
# Among independent rows at most a fifth do, whatever the radius.
_GAP = 2.5
# Rows that are examined for such a gap, and the most neighbours that are listed for each.
_PROBES, _MOST_LISTED = 64, 300


def first_replicates(sample: Sample) -> Integers | None:
    """Return for each distinct row the first of its replicates, or None if most rows have none."""
    starts, counts, n_nodes = sample.starts, np.diff(sample.starts, append=len(sample)), len(sample.starts)
    # A larger group is a cluster.
    largest = int(np.clip(SMALL_FRACTION * n_nodes, min(N_NEIGHBORS - 1, n_nodes // 20), _MOST_LISTED))
    if largest < 2:
        return None
    squared = fill_missing(sample.lists(subsample(n_nodes, _PROBES), largest + 1)[0])[:, 1:].clip(1e-300)
    probes, last = np.arange(len(squared)), np.diff(np.log(squared)).argmax(axis=1)
    inner, outer = squared[probes, last], squared[probes, last + 1]
    in_gap = ((inner <= inner[:, None]) & (_GAP**2 * inner[:, None] < outer)).mean(axis=1)
    if in_gap.max() <= 0.5:
        return None

    squared, found = sample.lists(slice(None), min(largest, N_NEIGHBORS))
    links = from_lists(squared <= inner[in_gap == in_gap.max()].max(), found, n_nodes)
    groups = connected_components(links, directed=False)[1]
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    is_merged = np.repeat(sizes[groups] <= largest, counts)
    return np.where(is_merged, np.repeat(starts[firsts[groups]], counts), np.arange(len(sample)))
