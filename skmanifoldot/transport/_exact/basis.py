"""The spanning tree of the network simplex, the pivot that changes it, and the order of the pivots.

Sources are numbered first, then targets, then a root. The root is a target without mass. Each component of
the plan is joined to it by an *empty* arc, one without flow, whose cost is a guess at its potential: that is
how a warm start keeps its potentials. Empty arcs always lead towards the root, which rules out cycling
(Cunningham's strongly feasible trees).

A node's potential is u for a source and -v for a target, so an arc in the tree costs their difference.

Late in a solve, each pivot makes another possible close by. Scanning all arcs for it would cost more than the
pivot, so `descend` keeps a queue of the sources near the arcs that last entered and left the tree.
"""

import numpy as np
from numpy.typing import NDArray

from skmanifoldot._compiled import compiled
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._exact.tour import (
    CUTS,
    Records,
    is_small_subtree,
    join,
    move_large_subtree,
    move_small_subtree,
    node_potential,
    rebuild_runs,
)

Nodes = NDArray[np.uint32]
# The tree, its tour and the runs of that, room for two paths up the tree, and one state.
Basis = tuple[Records, Records, Records, Nodes, Records]

# `flow` and `cost` belong to the arc to the parent; `down` and `up` are that arc's stops on the tour.
NODE = np.dtype(
    [("parent", "u4"), ("down", "u4"), ("up", "u4"), ("seen", "u4"), ("flow", "f8"), ("cost", "f8")]
)
# `clock` rises with each pivot, and marks in `seen` the nodes visited on the way up the tree.
STATE = np.dtype([(name, "i8") for name in ("n_sources", "run_length", "n_runs", "clock")])

# A pivot must save this fraction of the costs on its cycle: two units of rounding, below which it may save
# nothing.
LEAST_GAIN = 2.0**-51
# Some arcs of one source, from `start` to the next group's. A last group only marks the end.
GROUP = np.dtype([("source", "u4"), ("start", "u4"), ("queued", "u4")])
# The groups, each source's first one, and the heads and costs of the arcs.
Groups = tuple[Records, Nodes, Nodes, Floats]
# A pass queues every group, and `settled` is 1 until it meets a pivot. The queue is a ring.
PROGRESS = np.dtype([(name, "i8") for name in ("pivots", "front", "waiting", "left_in_pass", "settled")])

# An arc is tried when its reduced cost is negative by this fraction of the potentials: 16 units of rounding.
TOLERANCE = 2.0**-48
# Past this fraction the gain is no artefact of rounding, and needs no check round the cycle.
CLEAR_GAIN = 2.0**-40
# Visits in a pass, for each group.
# Longer passes optimise one region before its neighbours have settled.
PASS_LENGTH = 2
# Pivots between two returns to Python, where an interrupt is noticed: about a second at a million rows.
PIVOTS_PER_CALL = 10_000


@compiled()
def build_basis(
    tree: Records, tour: Records, ends: Nodes, flows: Floats, costs: Floats, anchors: Integers, guess: Floats
) -> None:
    """Span the arcs (`ends[2k]`, `ends[2k + 1]`), and zero in `flows` those that the tree takes.

    Each component is joined to the root by the first of its sources in `anchors`, at that source's `guess`.
    """
    root = len(tree) - 1
    first, following = np.empty(root, np.intp), np.empty(len(ends), np.intp)
    queue = np.empty(root, np.intp)
    for node in range(root):
        first[node], tree[node].parent = -1, node
    for end in range(len(ends)):
        # An empty arc can only be followed from its target down to its source.
        if end % 2 or flows[end // 2] > 0:
            following[end], first[ends[end]] = first[ends[end]], end
    tree[root].parent = root
    tour[3 * root].next = tour[3 * root].previous = 3 * root
    done = size = 0
    for anchor in anchors:
        if tree[anchor].parent == anchor:
            tree[anchor].parent, tree[anchor].cost = root, guess[anchor]
            queue[size] = anchor
            size += 1
        while done < size:
            node = queue[done]
            done += 1
            above, own = np.uint32(3 * tree[node].parent), np.uint32(3 * node)
            down, up = np.uint32(own + 1), np.uint32(own + 2)
            tree[node].down, tree[node].up = down, up
            join(tour, up, tour[above].next)
            join(tour, above, down)
            join(tour, down, own)
            join(tour, own, up)
            end = first[node]
            while end >= 0:
                child, arc = ends[end ^ 1], end // 2
                if tree[child].parent == child:
                    tree[child].parent, tree[child].flow, tree[child].cost = node, flows[arc], costs[arc]
                    flows[arc] = 0.0
                    queue[size] = child
                    size += 1
                end = following[end]


@compiled()
def recompute_potentials(basis: Basis) -> None:
    """Compute every potential from the arcs' costs, which removes the rounding that pivots accumulate."""
    tree, tour, runs, paths, states = basis
    root, state = len(tree) - 1, states[0]
    for node in range(root):
        tree[node].seen = 0
    tree[root].seen = state.clock = 1
    for start in range(root):
        node, depth = start, 0
        while not tree[node].seen:
            tree[node].seen, paths[0, depth] = 1, node
            node, depth = tree[node].parent, depth + 1
        value = tour[3 * node].potential
        while depth:
            depth -= 1
            node = paths[0, depth]
            value += tree[node].cost if node < state.n_sources else -tree[node].cost
            tour[3 * node].potential = value
    state.n_runs = rebuild_runs(tour, runs, state.run_length)


@compiled()
def _trace_cycle(tree: Records, paths: Nodes, clock: int, source: int, target: int) -> int:
    """Climb from both ends of an arc into the two rows of `paths`, and return the node where they meet."""
    step = 0
    paths[0, 0], paths[1, 0] = source, target
    while True:
        for side in range(2):
            node = paths[side, step]
            if tree[node].seen == clock + 1 - side:
                return node
            tree[node].seen, paths[side, step + 1] = clock + side, tree[node].parent
        step += 1


@compiled()
def _climb_to(tree: Records, paths: Nodes, side: np.intp, apex: int) -> tuple[int, float, float]:
    """Return the number of arcs on one side of the cycle, and their costs' alternating and plain sums."""
    length, sign, gain, size = 0, 1.0, 0.0, 0.0
    while paths[side, length] != apex:
        cost = tree[paths[side, length]].cost
        length, sign, gain, size = length + 1, -sign, gain + sign * cost, size + abs(cost)
    return length, gain, size


@compiled()
def pivot(basis: Basis, source: int, target: int, cost: float, carried: float) -> int:
    """Send flow round the cycle of an arc outside the tree. Return the leaving arc's source, or -1 for none.

    The arc may already carry the flow `carried`. Then the cycle is always cancelled, in whichever
    direction does not raise the cost. Where the arc gains flow, the even steps of both paths lose it.
    """
    tree, tour, runs, paths, states = basis
    state = states[0]
    state.clock += 2
    apex = _trace_cycle(tree, paths, state.clock, source, target)
    n_left, left_gain, left_size = _climb_to(tree, paths, np.intp(0), apex)
    n_right, right_gain, right_size = _climb_to(tree, paths, np.intp(1), apex)
    lengths, gain = (n_left, n_right), left_gain + right_gain - cost
    if carried == 0 and gain <= LEAST_GAIN * (left_size + right_size):
        return -1

    # Of the arcs that empty first, the last one met from the apex leaves. The tree then stays
    # strongly feasible.
    back = 0 if gain > 0 else 1
    amount, side, position = carried if back else np.inf, -1, 0
    for path in (back, 1 - back):
        for step in range(back, lengths[path], 2):
            flow = tree[paths[path, step]].flow
            if flow < amount or (flow == amount and path != back):
                amount, side, position = flow, path, step
    change = -amount if back else amount
    for path in range(2):
        for step in range(lengths[path] if amount else 0):
            tree[paths[path, step]].flow += change if step % 2 else -change
    if side < 0:
        return -1

    leaving_source = min(paths[side, position], paths[side, position + 1])
    inner, outer, shift = (target, source, gain) if side else (source, target, -gain)
    down, up = tree[paths[side, position]].down, tree[paths[side, position]].up
    if is_small_subtree(tour, down, up, outer, 2 * state.run_length):
        move_small_subtree(tour, runs, down, up, inner, outer, shift)
    else:
        state.n_runs = move_large_subtree(tour, runs, state.n_runs, down, up, inner, outer, shift)
    # The path from the new arc to the old one is reversed.
    parent, flow = outer, carried + change
    for step in range(position + 1):
        node = tree[paths[side, step]]
        node.parent, parent = parent, paths[side, step]
        node.flow, flow = flow, node.flow
        node.cost, cost = cost, node.cost
        node.down, node.up, down, up = down, up, node.up, node.down
    if state.n_runs + CUTS > len(runs):
        recompute_potentials(basis)
    return leaving_source


@compiled()
def descend(basis: Basis, arcs: Groups, queue: Nodes, progresses: Records) -> bool:
    """Pivot on the best arc of each group. Return true after a pass with no pivot, or false to pause."""
    (tree, tour, runs, _, states), (groups, first_group, heads, costs) = basis, arcs
    progress, n_groups, small_subtree_stops = progresses[0], len(queue), 2 * states[0].run_length
    pause = progress.pivots + PIVOTS_PER_CALL
    while progress.pivots < pause:
        if progress.waiting == 0 or progress.left_in_pass == 0:
            if progress.settled:
                return True
            for group in range(n_groups):
                queue[group], groups[group].queued = group, 1
            progress.front, progress.waiting = 0, n_groups
            progress.left_in_pass, progress.settled = PASS_LENGTH * n_groups, 1
        group = queue[progress.front]
        progress.front = progress.front + 1 if progress.front + 1 < n_groups else 0
        progress.waiting -= 1
        progress.left_in_pass -= 1
        groups[group].queued = 0

        least, best = np.inf, groups[group].start
        for arc in range(groups[group].start, groups[group + 1].start):
            # A tolerance for each arc, or the rounding of a huge cost would hide a true gain.
            value = (1 + TOLERANCE) * costs[arc] + node_potential(tour, runs, heads[arc])
            if value < least:
                least, best = value, arc
        if least == np.inf:
            continue
        source, target, cost = groups[group].source, heads[best], costs[best]
        own = node_potential(tour, runs, source)
        gain, size, node = own - (cost + node_potential(tour, runs, target)), abs(own) + cost, tree[source]
        if gain <= TOLERANCE * size:
            continue
        if (
            node.flow == 0
            and gain > CLEAR_GAIN * size
            and is_small_subtree(tour, node.down, node.up, target, small_subtree_stops)
        ):
            # With equal weights most pivots are degenerate: they swap two empty arcs, and need no cycle.
            move_small_subtree(tour, runs, node.down, node.up, source, target, -gain)
            node.parent, node.cost, leaving_source = target, cost, source
        else:
            leaving_source = pivot(basis, source, target, cost, 0.0)
            if leaving_source < 0:
                continue
        progress.pivots += 1
        progress.settled = 0
        for end in range(1 if leaving_source == source else 2):
            centre = first_group[leaving_source] if end else group
            _enqueue(groups, queue, progresses, centre)
            for arc in range(groups[centre].start, groups[centre + 1].start):
                _enqueue(groups, queue, progresses, first_group[tree[heads[arc]].parent])
    return False


@compiled()
def _enqueue(groups: Records, queue: Nodes, progresses: Records, group: int) -> None:
    if not groups[group].queued:
        back = progresses[0].front + progresses[0].waiting
        queue[back if back < len(queue) else back - len(queue)], groups[group].queued = group, 1
        progresses[0].waiting += 1
