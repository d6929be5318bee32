"""A search of all pairs for the least `|x - y|² - v(y)`, the c-transform of v.

It finds the arcs of negative reduced cost, and certifies that a plan is optimal when there are none.

Near the optimum that quantity is almost flat in y, although its two terms are steep, so a box that
bounds each term alone prunes nothing. Each box here has an affine bound instead. With c its centre,
w its half-widths and p the mean of its points' *partners*, their barycentres under the plan,

    |x - y|² - v = |x - c|² - 2 (x - p)·(y - c) + [(y - c)·(y + c - 2p) - v]
                 ≥ |x - c|² - 2 |x - p|·w + the least bracket in the box.

That holds for any p. A good p only makes it tight.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.moments import centroids
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Indices, Integers
from skmanifoldot.transport._exact.tables import BRANCHING, SAFETY, Cheapest, Table, keep_least, listing
from skmanifoldot.transport._plan import SparseCoupling

# Points in a leaf and boxes in a box: wide enough for vector instructions and few mispredicted branches.
LEAF_SIZE, FAN_OUT = 32, 8
# From here on boxes prune little, and wider leaves are faster.
MANY_FEATURES = 8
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
    ) -> tuple[Indices, Floats]:
        """Return each query's `k` best points, padded with -1, and a lower bound on its value.

        Only points under a query's ceiling count, and the bound is at most that ceiling. Under an
        infinite ceiling, a query may get as few as two thirds of `k`.
        """
        boxes, brackets = _bound(self.points, potential, partners, self.ranges)
        padded = np.r_[potential, np.full(-len(potential) % self.width, -np.inf)]
        found, minima = np.full((len(queries), k), -1, np.int32), ceilings.copy()
        tree = self.leaves, padded, boxes, brackets, self.ranges
        thread_map(
            lambda task: _search(tree, queries[task], found[task], minima[task]),
            blocks(len(queries), TASK_SIZE),
            n_threads,
        )
        return found, minima


@dataclass(frozen=True)
class BoxedCosts:
    """The squared distances between the points of two trees, with the methods of a table."""

    source: BoxTree
    target: BoxTree
    n_threads: int

    def at(self, rows: Integers | Indices, columns: Integers | Indices) -> Floats:
        return paired_costs(self.source.points, self.target.points, rows, columns)

    def transposed(self) -> "BoxedCosts":
        return BoxedCosts(self.target, self.source, self.n_threads)

    def coarsened(self, mass: Floats) -> "BoxedCosts":
        centres = centroids(self.source.points, mass, np.arange(0, len(mass), BRANCHING))
        return BoxedCosts(BoxTree(centres), self.target, self.n_threads)

    def cheapest(self, u: Floats, v: Floats, ceiling: float, k: int, plan: SparseCoupling) -> Cheapest:
        X = self.source.points
        origins = plan.transposed().barycentres(X)[0]
        found, minima = self.target.cheapest(v, origins, X, u + ceiling, k, self.n_threads)
        rows = np.arange(len(X), dtype=np.int32).repeat(k)
        return listing(found, self.at(rows, found.ravel()), len(v)), minima - u


Costs = Table | BoxedCosts


@compiled(fastmath={"reassoc"})
def paired_costs(X: Floats, Y: Floats, rows: Integers, columns: Integers) -> Floats:
    """Return the squared distances between `X[rows]` and `Y[columns]`, without those copies."""
    costs = np.empty(len(rows))
    for pair in range(len(rows)):
        row, column, total = rows[pair], columns[pair], 0.0
        for axis in range(X.shape[1]):
            total += (X[row, axis] - Y[column, axis]) ** 2
        costs[pair] = total
    return costs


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
def _search(tree: tuple[Any, ...], queries: Floats, found: Indices, minima: Floats) -> None:
    """Write each query's best points under its ceiling to `found`, and their least value to `minima`.

    `minima` holds the ceilings on entry. An infinite one is guessed from the previous query, a neighbour, and
    raised if too few points are found.
    """
    leaves, potential, boxes, brackets, ranges = tree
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
                ceiling, count = keep_least(values, points, count, k), k
        if guessed and 3 * count < 2 * k:
            margin = 2 * margin if 4 * count >= k and margin > 0 else np.inf
            continue
        if count > k:
            ceiling, count = keep_least(values, points, count, k), k
        least = ceiling
        for entry in range(count):
            found[query, entry], least = points[entry], min(least, values[entry])
        minima[query] = least
        margin = (ceiling - least) * k / max(count, 1)
        query += 1
