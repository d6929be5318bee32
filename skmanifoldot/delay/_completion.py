"""The lags that rows lack at the start of a run, taken from complete windows."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import blocks, thread_count, thread_map
from skmanifoldot._typing import Floats, Integers, Mask

# In standard deviations: too small to change a best match, but enough to settle ties between
# rounded readings the same way in every unit.
TIE_BREAK = 1e-9
# Up to this many queries, comparing with every candidate is quicker than building a tree.
FEW_QUERIES = 50
# Comparing with this many candidates costs about as much as ruling them out.
LEAF_SIZE = 16
# A few milliseconds of work for a thread.
QUERIES_PER_JOB = 16_384


def nearest_donors(windows: Floats, donors: Floats) -> Floats:
    """Return for each window the complete one that is closest in the readings that are not NaN.

    `windows` and `donors` have shape (rows, lags, channels).
    """
    centre, spread = donors.mean(axis=(0, 1)), donors.std(axis=(0, 1))
    varies = np.ptp(donors, axis=(0, 1)) > 0
    weight = varies / np.where(varies, spread, 1)
    known = ((windows - centre) * weight).reshape(len(windows), -1)
    candidates = ((donors - centre) * weight).reshape(len(donors), -1)

    # A window without any reading matches nothing, and takes the row of NaN added here.
    donors = np.concatenate([donors, np.full_like(donors[:1], np.nan)])
    best = np.full(len(windows), -1)
    for rows in _rows_by_pattern(np.isnan(known)):
        has = ~np.isnan(known[rows[0]])
        if has.any():
            best[rows] = _nearest(candidates[:, has], known.take(rows, axis=0)[:, has])
    return donors.take(best, axis=0)


def _rows_by_pattern(missing: Mask) -> list[Integers]:
    packed = pd.DataFrame(np.packbits(missing, axis=1))
    return list(packed.groupby(list(packed.columns)).indices.values())


def _nearest(candidates: Floats, queries: Floats) -> Integers:
    """The index of each query's nearest candidate, the first among copies."""
    queries = queries + TIE_BREAK * np.exp(np.linspace(0, 1, queries.shape[1]))
    if len(queries) <= FEW_QUERIES:
        return cdist(queries, candidates).argmin(axis=1)
    distinct = np.flatnonzero(~pd.DataFrame(candidates).duplicated())
    # SciPy's tree spends more on starting each query than this one does on answering it.
    leaves, low, high = _halve(candidates[distinct])
    leaves = distinct[leaves]
    rows = candidates.take(leaves, axis=0)
    # In this order, a query takes much the same path as the one before it.
    order = queries[:, 0].argsort()
    best = np.empty_like(order)

    def search(block: slice) -> None:
        best[order[block]] = _descend(queries.take(order[block], axis=0), rows, low, high)

    thread_map(search, blocks(len(order), QUERIES_PER_JOB), thread_count(None))
    return leaves.take(best)


def _halve(rows: Floats) -> tuple[Integers, Floats, Floats]:
    """Split boxes at the median of their longest side. Return the rows of each leaf, and all corners."""
    n_leaves = 2 ** (len(rows) // LEAF_SIZE).bit_length()
    # A few rows come twice, so that all boxes of a level are equally full.
    boxes = np.arange(len(rows) + -len(rows) % n_leaves)[None] % len(rows)
    columns, lows, highs = np.ascontiguousarray(rows.T), [], []
    while True:
        values = columns.take(boxes, axis=1)
        lows.append(values.min(axis=2).T)
        highs.append(values.max(axis=2).T)
        if len(boxes) == n_leaves:
            return boxes, np.ascontiguousarray(np.vstack(lows)), np.ascontiguousarray(np.vstack(highs))
        longest = values[(highs[-1] - lows[-1]).argmax(axis=1), np.arange(len(boxes))]
        half = boxes.shape[1] // 2
        boxes = np.take_along_axis(boxes, longest.argpartition(half), axis=1).reshape(-1, half)


@compiled(fastmath={"nnan", "nsz"})
def _descend(queries: Floats, rows: Floats, low: Floats, high: Floats) -> Integers:
    """Return the flat index of the nearest of `rows`, which have shape (leaves, rows, columns).

    Box `i` holds the boxes `2i + 1` and `2i + 2`. The nearer one is opened first.
    """
    best, first_leaf = np.zeros(len(queries), np.intp), len(low) // 2
    pending, distances = np.empty(64, np.intp), np.empty(64)
    for query in range(len(queries)):
        pending[0], distances[0], depth, shortest = 0, 0.0, 1, np.inf
        while depth:
            depth -= 1
            box = pending[depth]
            if distances[depth] >= shortest:
                continue
            if box >= first_leaf:
                leaf = box - first_leaf
                for row in range(rows.shape[1]):
                    squared = 0.0
                    for column in range(queries.shape[1]):
                        squared += (queries[query, column] - rows[leaf, row, column]) ** 2
                    if squared < shortest:
                        shortest, best[query] = squared, leaf * rows.shape[1] + row
                continue
            left, to_left, to_right = 2 * box + 1, 0.0, 0.0
            for column in range(queries.shape[1]):
                value = queries[query, column]
                to_left += max(low[left, column] - value, value - high[left, column], 0.0) ** 2
                to_right += max(low[left + 1, column] - value, value - high[left + 1, column], 0.0) ** 2
            pending[depth], pending[depth + 1] = left + (to_left <= to_right), left + (to_left > to_right)
            distances[depth], distances[depth + 1] = max(to_left, to_right), min(to_left, to_right)
            depth += 2
    return best
