"""An entropic coupling as a softmax of each row's costs, and the compiled passes over a block of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.gaussian import exp
from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.transport._costs import CostMatrix

# Logits are clipped here, which keeps the products of weights and masses clear of slow subnormal numbers.
_LEAST_LOGIT = -200.0
# The lowest sampling threshold, as a fraction of a row's mass. Smaller entries are within the tolerance.
_WEAKEST_LINK = 1e-10
# Sampling passes over this many weights at once where no draw falls among them.
_STRIDE = 32
_MAGNITUDE_BITS = 2**63 - 1
# Runs of blocks that threads share out. Each holds one vector as long as the target.
_JOBS = 32


@dataclass(frozen=True)
class Softmax:
    """How each source shares its mass: by the softmax of `logits - (costs - potential) / reg`."""

    costs: CostMatrix
    reg: float
    potential: Floats
    logits: Floats

    def sweep(self, term: Callable[[slice, Floats], Any], n_threads: int) -> tuple[Any, Floats, Floats]:
        """Return the sum of `term(rows, weights)` over blocks of rows, and the rows' normalisers."""
        row_blocks = self.costs.blocks()
        least, log_sums = np.empty((2, self.costs.shape[0]))

        def one_block(rows: slice) -> Any:
            block = self.costs[rows]
            softmax_rows(block, self.potential, self.logits, self.reg, least[rows], log_sums[rows])
            return term(rows, block)

        jobs = blocks(len(row_blocks), max(len(row_blocks) // _JOBS, 4))
        sums = thread_map(lambda job: sum(map(one_block, row_blocks[job])), jobs, n_threads)
        return sum(sums), least, log_sums

    def collect(self, job: Callable[[Floats], Floats], width: int, n_threads: int) -> Floats:
        """Return `job(weights)`, which has `width` columns, for all rows."""
        result = np.empty((self.costs.shape[0], width))

        def fill(rows: slice, weights: Floats) -> int:
            result[rows] = job(weights)
            return 0

        self.sweep(fill, n_threads)
        return result


@dataclass(frozen=True)
class GibbsCoupling:
    """An entropic coupling. It is never stored: each use computes its rows again, a block at a time."""

    forward: Softmax
    backward: Softmax  # How each target shares its mass among the sources, without any class penalty.
    mass: float  # The total, which is 1 unless the plan is unbalanced.
    sent: Floats  # The fraction of that total that each source sends.
    arrived: Floats

    def __matmul__(self, values: Any) -> Floats:
        means = self.forward.collect(lambda weights: weights @ values, values.shape[1], n_threads=1)
        means *= self.mass * self.sent[:, None]
        return means

    def arrivals(self, values: Any, n_threads: int) -> Floats:
        """Return `values.T @ coupling / mass`, for `values` with one row for each source."""
        weighted = diags_array(self.sent) @ values
        return self.forward.sweep(lambda rows, weights: weighted[rows].T @ weights, n_threads)[0]

    def without_table(self) -> "GibbsCoupling":
        """Return the same coupling, but keep no table of the costs of all pairs."""
        return replace(self, forward=replace(self.forward, costs=replace(self.forward.costs, stored=None)))


@compiled(fastmath={"nnan", "nsz", "contract"})
def softmax_rows(
    block: Floats, potential: Floats, logits: Floats, reg: float, least: Floats, log_sums: Floats
) -> None:
    """Turn the costs in `block` into `exp(logits - (costs - potential - least) / reg - log_sums)`.

    `least` is filled so that the smallest bracket in each row is zero, and `log_sums` so that the row sums
    to 1. Huge costs cancel in the bracket, and leave the logits all their digits.
    """
    sharpness = 1 / reg
    for row in range(len(block)):
        values = block[row]
        for column in range(len(values)):
            values[column] = potential[column] - values[column]
        best = _largest(values)
        for column in range(len(values)):
            values[column] = logits[column] + sharpness * (values[column] - best)
        top = _largest(values)
        least[row], log_sums[row] = -best, top + np.log(_normalise(values, top))


@compiled()
def _largest(values: Floats) -> float:
    # A maximum of integers is vectorised, unlike one of floats. Flipping the magnitude bits of the negative
    # floats puts all their bit patterns in order.
    bits, top = values.view(np.int64), -_MAGNITUDE_BITS
    for place in range(len(bits)):
        top = max(top, bits[place] ^ (bits[place] >> 63 & _MAGNITUDE_BITS))
    return np.int64(top ^ (top >> 63 & _MAGNITUDE_BITS)).view(np.float64)


@compiled(fastmath={"nnan", "nsz", "reassoc", "contract"})
def _normalise(values: Floats, top: float) -> float:
    total = 0.0
    for place in range(len(values)):
        logit = values[place] - top
        values[place] = exp(logit if logit > _LEAST_LOGIT else _LEAST_LOGIT)
        total += values[place]
    scale = 1 / total
    for place in range(len(values)):
        values[place] *= scale
    return total


@compiled(fastmath={"nnan", "nsz", "reassoc"})
def sample_rows(
    weights: Floats, mass: Floats, quota: Integers, jitter: Floats, draw: int, counts: Integers
) -> tuple[Integers, Floats]:
    """Return the columns and masses of about `quota` entries of each row, and fill their `counts`.

    Shares above a threshold are kept as they are. Of the rest, one is drawn from each threshold's worth
    of mass, so that a concentrated row keeps its small entries and a diffuse one its shape. `jitter` holds
    uniform random numbers, which are used from `draw` on.
    """
    room = 0
    for row in range(len(weights)):
        room += quota[row] + 2
    columns, entries = np.empty(room, np.intp), np.empty(room)
    count = 0
    for row in range(len(weights)):
        share, start = weights[row], count
        threshold, lower = np.inf, 1 / quota[row]
        while lower < 0.7 * threshold:
            threshold, capped = lower, 0.0
            for column in range(len(share)):
                capped += share[column] if share[column] < threshold else threshold
            lower = max(capped / quota[row], _WEAKEST_LINK)

        draw = (draw + 1) % len(jitter)
        until_draw = threshold * jitter[draw]
        for first in range(0, len(share), _STRIDE):
            last, passed = min(first + _STRIDE, len(share)), 0.0
            for column in range(first, last):
                passed += share[np.uintp(column)]
            if passed < min(until_draw, threshold):
                until_draw -= passed
                continue
            for column in range(first, last):
                kept = share[column]
                if kept < threshold:
                    until_draw -= kept
                    if until_draw >= 0:
                        continue
                    kept = 0.0
                    while until_draw < 0:
                        kept += threshold
                        until_draw += threshold * (1 - jitter[draw])
                        draw = (draw + 1) % len(jitter)
                        until_draw += threshold * jitter[draw]
                columns[count], entries[count] = column, mass[row] * kept
                count += 1
        counts[row] = count - start
    return columns[:count], entries[:count]
