"""Pricing: a search of all pairs for the least `|x - y|² - v(y)`, the c-transform of v.

It finds the arcs of negative reduced cost, and certifies that a plan is optimal when there are none.

Near the optimum that quantity is almost flat in y, although its two terms are steep, so a box that
bounds each term alone prunes nothing. Each box here has an affine bound instead. With c its centre,
w its half-widths and p the mean of its points' *partners*, their barycentres under the plan,

    |x - y|² - v = |x - c|² - 2 (x - p)·(y - c) + [(y - c)·(y + c - 2p) - v]
                 ≥ |x - c|² - 2 |x - p|·w + the least bracket in the box.

That holds for any p. A good p only makes it tight.
"""

import numpy as np
from scipy.sparse import csr_array

from skmanifoldot._compiled import compiled
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.simplex import Rows

# Points in a leaf and boxes in a box: wide enough for vector instructions and few mispredicted branches.
LEAF_SIZE, FAN_OUT = 32, 8
# From here on boxes prune little, and wider leaves are faster.
MANY_FEATURES = 8
# Bounds are lowered by this fraction of their terms, so that rounding cannot hide a pair.
SAFETY = 2.0**-50
# Queries in one thread's task. Where nothing can be pruned that is still only seconds at a million points.
TASK_SIZE = 512
# Boxes waiting in a search: `FAN_OUT` for each level of the deepest tree that 32-bit indices allow.
STACK_SIZE = 128


class BoxTree:
    """Nested boxes over points in balanced order, the leaves first and the root last."""

    def __init__(self, points: Floats) -> None:
        self.points = points
        n, n_features = points.shape
        self.width = width = LEAF_SIZE if n_features < MANY_FEATURES else 4 * LEAF_SIZE
        padded = np.pad(points, ((0, -n % width), (0, 0)))
        self.leaves = np.ascontiguousarray(padded.reshape(-1, width, n_features).transpose(0, 2, 1))
        levels: list[Integers] = []
        size, below, above = width, 0, 0
        while not levels or len(levels[-1]) > 1:
            starts = np.arange(0, n, size)
            children = below + FAN_OUT * np.arange(len(starts))
            ends = np.minimum(starts + size, n), np.minimum(children + FAN_OUT, above)
            levels.append(np.column_stack([starts, ends[0], children, ends[1]]))
            size, below, above = size * FAN_OUT, above, above + len(starts)
        # For each box, the range of its points and the range of its children.
        self.ranges = np.concatenate(levels)

    def cheapest(
        self, potential: Floats, partners: Floats, queries: Floats, ceilings: Floats, k: int, n_threads: int
    ) -> tuple[csr_array, Floats]:
        """Mark each query's `k` best points, and return a lower bound on its value over all points.

        Only points under a query's ceiling count, and the bound is at most that ceiling. Under an
        infinite ceiling, a query may get as few as two thirds of `k`.
        """
        boxes, brackets = _bound(self.points, potential, partners, self.ranges)
        padded = np.r_[potential, np.full(-len(potential) % self.width, -np.inf)]
        found = np.full((len(queries), min(k, len(potential))), -1, np.int32)
        minima = ceilings.copy()
        tree = self.leaves, padded, boxes, brackets, self.ranges
        thread_map(
            lambda task: _search(*tree, queries[task], found[task], minima[task]),
            blocks(len(queries), TASK_SIZE),
            n_threads,
        )
        starts, columns, _ = Rows.marking(found)
        return csr_array((np.ones(len(columns), bool), columns, starts), (len(found), len(potential))), minima


@compiled()
def cheapest_in_table(
    costs: Floats, u: Floats, v: Floats, limit: float, k: int
) -> tuple[Indices, Floats, Floats]:
    """Return each row's `k` columns of least `costs - (u + v)` under the `limit`, padded with -1.

    Also return their costs, and the least such value, or the limit if there is none.
    """
    found, minima = np.full((len(costs), k), -1, np.int32), np.empty(len(costs))
    found_costs = np.zeros(found.shape)
    values, columns = np.empty(2 * k + LEAF_SIZE), np.empty(2 * k + LEAF_SIZE, np.intp)
    n_runs = (len(v) + LEAF_SIZE - 1) // LEAF_SIZE
    for row in range(len(costs)):
        ceiling, count = limit, 0
        for visit in range(n_runs):
            # In spatial order each run of columns could improve on the last, so a prime stride mixes them.
            first = np.uintp(visit * 1_000_003 % n_runs * LEAF_SIZE)
            last, hits = min(first + np.uintp(LEAF_SIZE), np.uintp(len(v))), 0
            for column in range(first, last):
                hits += costs[row, column] - (u[row] + v[column]) < ceiling
            for column in range(first, last if hits else first):
                value = costs[row, column] - (u[row] + v[column])
                values[np.uintp(count)], columns[np.uintp(count)] = value, column
                count += value < ceiling
            if count >= 2 * k:
                ceiling, count = _keep_least(values, columns, count, k), k
        if count > k:
            ceiling, count = _keep_least(values, columns, count, k), k
        for entry in range(count):
            found[row, entry], ceiling = columns[entry], min(ceiling, values[entry])
            found_costs[row, entry] = costs[row, columns[entry]]
        minima[row] = ceiling
    return found, found_costs, minima


@compiled()
def _bound(points: Floats, potential: Floats, partners: Floats, ranges: Integers) -> tuple[Floats, Floats]:
    """Return each box's c, 2w and p along each axis, and its least bracket."""
    n_features = points.shape[1]
    boxes, brackets = np.empty((len(ranges), n_features, 3)), np.empty(len(ranges))
    for box in range(len(ranges)):
        start, stop = ranges[box, 0], ranges[box, 1]
        for axis in range(n_features):
            low, high, total = np.inf, -np.inf, 0.0
            for point in range(start, stop):
                low, high = min(low, points[point, axis]), max(high, points[point, axis])
                total += partners[point, axis]
            centre = (low + high) / 2
            boxes[box, axis, 0] = centre
            boxes[box, axis, 1] = 2 * (1 + SAFETY) * max(high - centre, centre - low)
            boxes[box, axis, 2] = total / (stop - start)
        least_bracket = np.inf
        for point in range(start, stop):
            bracket, size = -potential[point], abs(potential[point])
            for axis in range(n_features):
                offset = points[point, axis] - boxes[box, axis, 0]
                term = offset * (offset - 2 * (boxes[box, axis, 2] - boxes[box, axis, 0]))
                bracket, size = bracket + term, size + abs(term)
            least_bracket = min(least_bracket, bracket - SAFETY * size)
        brackets[box] = least_bracket
    return boxes, brackets


@compiled()
def _keep_least(values: Floats, points: Integers, count: int, k: int) -> float:
    """Move the least `k` of `count` entries to the front, and return their greatest value.

    Counting ranks is quadratic, but free of branches, and several times faster than a heap here.
    """
    highest, room = -np.inf, 0
    for entry in range(count):
        rank, value = 0, values[entry]
        for other in range(count):
            rank += values[other] < value
        if (rank < k) & (value > highest):
            highest, room = value, k - rank
    kept = 0
    for entry in range(count):
        value = values[entry]
        tied = (value == highest) & (room > 0)
        values[kept], points[kept] = value, points[entry]
        kept, room = kept + ((value < highest) | tied), room - tied
    return highest


@compiled()
def _search(
    leaves: Floats,
    potential: Floats,
    boxes: Floats,
    brackets: Floats,
    ranges: Integers,
    queries: Floats,
    found: Indices,
    minima: Floats,
) -> None:
    """Write each query's best points under its ceiling to `found`, and their least value to `minima`.

    `minima` holds the ceilings on entry. An infinite one is guessed from the previous query, a neighbour, and
    raised if too few points are found.
    """
    (n_leaves, n_features, width), k = leaves.shape, found.shape[1]
    stack, bounds, row = np.empty(STACK_SIZE, np.intp), np.empty(STACK_SIZE), np.empty(width)
    values, points = np.empty(2 * k + width), np.empty(2 * k + width, np.intp)
    query, count, margin = 0, 0, np.inf
    while query < len(queries):
        ceiling = minima[query]
        guessed = ceiling == np.inf and margin < np.inf
        for entry in range(count if guessed else 0):
            value = margin - potential[points[entry]]
            for axis in range(n_features):
                offset = queries[query, axis] - leaves[points[entry] // width, axis, points[entry] % width]
                value += offset * offset
            ceiling = min(ceiling, value)
        stack[0], bounds[0], depth, count = len(brackets) - 1, -np.inf, 1, 0
        while depth:
            depth -= 1
            box = stack[depth]
            if bounds[depth] >= ceiling:
                continue
            if box >= n_leaves:
                best, least = depth, ceiling
                for child in range(np.uintp(ranges[box, 2]), np.uintp(ranges[box, 3])):
                    bound = brackets[child]
                    for axis in range(n_features):
                        offset = queries[query, axis] - boxes[child, axis, 0]
                        to_partner = abs(queries[query, axis] - boxes[child, axis, 2])
                        bound += (1 - SAFETY) * offset * offset - to_partner * boxes[child, axis, 1]
                    stack[depth], bounds[depth] = child, bound
                    best, least = depth if bound < least else best, min(least, bound)
                    depth += bound < ceiling
                if least < ceiling:
                    # The most promising child goes first, to bring the ceiling down early.
                    stack[best], stack[depth - 1] = stack[depth - 1], stack[best]
                    bounds[best], bounds[depth - 1] = bounds[depth - 1], bounds[best]
                continue
            for slot in range(width):
                row[slot] = -potential[np.uintp(box * width + slot)]
            for axis in range(n_features):
                coordinate = queries[query, axis]
                for slot in range(width):
                    offset = coordinate - leaves[box, axis, slot]
                    row[slot] += offset * offset
            hits = 0
            for slot in range(width):
                hits += row[slot] < ceiling
            for slot in range(width if hits else 0):
                values[np.uintp(count)], points[np.uintp(count)] = row[slot], box * width + slot
                count += row[slot] < ceiling
            if count >= 2 * k:
                ceiling, count = _keep_least(values, points, count, k), k
        if guessed and 3 * count < 2 * k:
            margin = 2 * margin if 4 * count >= k and margin > 0 else np.inf
            continue
        if count > k:
            ceiling, count = _keep_least(values, points, count, k), k
        least = ceiling
        for entry in range(count):
            found[query, entry], least = points[entry], min(least, values[entry])
        minima[query] = least
        margin = (ceiling - least) * k / max(count, 1)
        query += 1
