"""Entropic transport by a damped Newton method on the target's potential, in linear memory.

Each row of the plan is a softmax over the targets, so the source's marginal always holds. Sinkhorn's
iteration mends the target's marginal in a number of sweeps over all pairs that grows like `1 / reg`.
Newton's takes a few dozen, and its Hessian, the Laplacian of the targets that share a source, is well
approximated from a few sampled entries of each row.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from tqdm import tqdm

from skmanifoldot._parallel import blocks, thread_map
from skmanifoldot._typing import Floats
from skmanifoldot.transport._general.costs import CostMatrix
from skmanifoldot.transport._general.softmax import sample_rows, softmax_rows

# The share of the mass that may end in the wrong place.
_TOLERANCE = 1e-7
# The ladder of blurs starts where the costs span this many of them, and sharpens by this ratio.
_FIRST_RUNG, _RUNG_RATIO = 30.0, 4.0
# A rung is close enough to start the next when Newton's step spans fewer logits than this.
_RUNG_STEP = 3.0
# At this damping, no logit moves by more than about 10 in a step.
_FIRST_DAMPING = 0.1
# The damping of a target that has its mass, beside one with the average shortfall.
_IDLE_DAMPING = 1e-3
# Where a target's mass is off by more than e to this power, Sinkhorn's step is better than Newton's.
_GROSS_MISMATCH = 1.5
# Entries sampled from a row of average mass. The Hessian is then good to about a fifth.
_SAMPLES = 32
# A step that spans fewer logits than this changes the Hessian by less than sampling does.
_SMALL_STEP = 0.2
# A gain in the dual below this is lost in rounding, and is judged by the slopes instead.
_RESOLVED_GAIN = 1e-11
# Runs of blocks that threads share out. Each holds one vector as long as the target.
_JOBS = 32
# Ten times what the hardest problem tried has needed on one rung.
_MAX_STEPS = 1000
_JITTER = np.random.default_rng(0).random(2**14)


@dataclass(frozen=True)
class Softmax:
    """How each source shares its mass: by the softmax of `logits - (costs - potential) / reg`."""

    costs: CostMatrix
    reg: float
    potential: Floats
    logits: Floats

    def sweep(self, term: Callable[[slice, Floats], Any], n_threads: int) -> tuple[Any, Floats, Floats]:
        """Return the sum of `term(rows, shares)` over blocks of rows, and the rows' normalisers."""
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
        """Return `job(shares)`, which has `width` columns, for all rows."""
        result = np.empty((self.costs.shape[0], width))

        def fill(rows: slice, shares: Floats) -> int:
            result[rows] = job(shares)
            return 0

        self.sweep(fill, n_threads)
        return result


@dataclass(frozen=True)
class EntropicPlan:
    """A softmax, and what a pass over all pairs tells about it."""

    softmax: Softmax
    least: Floats
    log_sums: Floats
    arrived: Floats  # The mass that reaches each target.
    sample: csr_array  # A sparse, unbiased estimate of the plan.


def solve_entropic(
    costs: CostMatrix, a: Floats, b: Floats, reg: float, n_threads: int, verbose: bool
) -> EntropicPlan:
    """Return the plan that minimises its cost plus `reg` times its entropy relative to `a` times `b`."""
    n_rungs = 1 + int(np.ceil(np.log(max(costs.extent() / (_FIRST_RUNG * reg), 1)) / np.log(_RUNG_RATIO)))
    potential = drift = np.zeros(len(b))
    with tqdm(desc="Entropic transport", unit=" sweeps") if verbose else nullcontext() as bar:
        for rung in range(n_rungs):
            blur = reg * _RUNG_RATIO ** (n_rungs - 1 - rung)
            # The potential is nearly linear in the blur, so the last two rungs predict the next.
            guess = Softmax(costs, blur, potential + drift / _RUNG_RATIO, np.log(b))
            plan = _newton(guess, a, b, rung == n_rungs - 1, n_threads, bar)
            found = guess.potential + blur * (plan.softmax.logits - guess.logits)
            found -= np.median(found)
            potential, drift = found, found - potential if rung else drift
    return plan


def _newton(
    guess: Softmax, a: Floats, b: Floats, is_last: bool, n_threads: int, bar: tqdm | None
) -> EntropicPlan:
    """Climb the concave dual `b @ logits - a @ log_sums`, with Levenberg and Marquardt's damping."""

    def moved(step: Floats) -> Softmax:
        return replace(guess, logits=plan.softmax.logits + step)

    plan, damping, rescaled = _measure(guess, a, None, n_threads), _FIRST_DAMPING, False
    for _ in range(_MAX_STEPS):
        shortfall, mismatch = b - plan.arrived, np.log(b / plan.arrived)
        error = np.abs(shortfall).sum()
        if bar is not None:
            bar.set_postfix(reg=guess.reg, misplaced=error, refresh=False)
            bar.update()
        if error <= _TOLERANCE:
            return plan
        gross = (np.abs(mismatch) > _GROSS_MISMATCH) & (np.abs(shortfall) > _TOLERANCE / len(b))
        rescaled = bool(gross.any()) and not rescaled
        if rescaled:
            plan = _measure(moved(mismatch), a, None, n_threads)
            continue

        # Targets that already have their mass are damped too, or they could drift without bound.
        step = _newton_step(plan, shortfall, damping * (np.abs(shortfall) + _IDLE_DAMPING * error * b))
        if not is_last and np.ptp(step) * max(damping / _FIRST_DAMPING, 1) < _RUNG_STEP:
            return replace(plan, softmax=moved(step))
        trial = _measure(moved(step), a, plan.sample if np.ptp(step) < _SMALL_STEP else None, n_threads)
        promised = shortfall @ step / 2
        if promised > _RESOLVED_GAIN:
            gain = b @ step - a @ (trial.log_sums - plan.log_sums)
        else:
            gain = promised + (b - trial.arrived) @ step / 2
        plan = trial if gain > 0 else plan
        damping *= 1 / 3 if gain > 0.7 * promised else 1 if gain > 0.25 * promised else 4
    raise ValueError(
        f"Entropic transport did not converge: {error:.1e} of the mass is still misplaced. "
        "Raise reg, or use reg=0 for the exact plan."
    )


def _newton_step(plan: EntropicPlan, shortfall: Floats, damping: Floats) -> Floats:
    """Solve with the sampled Hessian, whose columns are first scaled to the true marginal."""
    links, arrived = plan.sample.copy(), plan.arrived
    links.data *= arrived[links.indices] / links.sum(axis=0)[links.indices]
    links.data /= np.sqrt(np.repeat(links.sum(axis=1), np.diff(links.indptr)))
    transposed, shape = links.T, (len(arrived),) * 2
    total = arrived * (1 + 1e-13) + damping
    diagonal = total - np.bincount(links.indices, links.data**2, len(total))
    hessian = LinearOperator(shape, lambda x: total * x - transposed @ (links @ x), dtype=float)
    jacobi = LinearOperator(shape, lambda x: x / diagonal, dtype=float)
    # Every iterate of conjugate gradients climbs, and the sweep that follows judges the step.
    return cg(hessian, shortfall, rtol=0.05, maxiter=500, M=jacobi)[0]


def _measure(softmax: Softmax, a: Floats, sample: csr_array | None, n_threads: int) -> EntropicPlan:
    """Pass over all pairs, and sample the plan unless a `sample` is given."""
    n, m = softmax.costs.shape
    quota = np.minimum(_SAMPLES * np.maximum(a * max(n, m), 1), 2 * m).astype(np.intp)
    counts, drawn = np.empty(n, np.intp), {}

    def arrivals(rows: slice, shares: Floats) -> Floats:
        if sample is None:
            drawn[rows.start] = sample_rows(
                shares, a[rows], quota[rows], _JITTER, 37 * rows.start, counts[rows]
            )
        # BLAS would start threads of its own inside ours.
        return np.einsum("i,ij->j", a[rows], shares)

    arrived, least, log_sums = softmax.sweep(arrivals, n_threads)
    if sample is None:
        columns, entries = map(np.concatenate, zip(*(drawn[start] for start in sorted(drawn)), strict=True))
        sample = csr_array((entries, columns, np.r_[0, counts.cumsum()]), shape=(n, m))
    return EntropicPlan(softmax, least, log_sums, arrived, sample)
