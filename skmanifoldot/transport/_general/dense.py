"""Exact transport for any matrix of costs, by POT's network simplex."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from skmanifoldot._typing import Floats
from skmanifoldot.transport._plan import Plan

# POT's own 41 bytes, and the costs: stored, with any penalty, and reduced.
BYTES_PER_PAIR = 65
# The gap that counts as closed, as a share of the cost of a typical move.
_TOLERANCE = 1e-9
# Each round resolves about eight more digits of the costs.
_MAX_ROUNDS = 8
# Slack below this share of a pair's own cost is the rounding of that cost.
_ROUNDING = 1e-15
# A reduced cost below this share of the cost is a tie, and a flow below this share of a mass is none.
_TIE, _SLIVER = 1e-11, 1e-11
_OPTIMAL = 1
# Seconds between two signs of life.
_TICK = 0.5


def solve_dense(costs: Floats, a: Floats, b: Floats, verbose: bool = False) -> Plan:
    """Return the optimal plan for non-negative costs, however wide their range.

    The simplex resolves costs only relative to the largest. Where that leaves a gap, it runs again on
    the reduced costs, with those too large to matter cut down, so that the small ones get its digits.
    """
    reduced, ceiling = costs.copy(), costs.max()
    u, v = np.zeros(len(a)), np.zeros(len(b))
    for _ in range(_MAX_ROUNDS):
        coupling, du, dv = _simplex(reduced, ceiling or 1.0, a, b, verbose)
        rows, columns = coupling.nonzero()
        # Summed first, two huge potentials of opposite sign cancel without rounding.
        reduced -= du[:, None] + dv
        least = reduced.min(axis=1)
        reduced -= least[:, None]
        u, v = u + du + least, v + dv

        slack, moves = reduced[rows, columns], costs[rows, columns]
        gap = float(coupling.data @ slack)
        if coupling.data @ (slack - _ROUNDING * moves).clip(0) <= _TOLERANCE * _scale(costs, reduced, moves):
            return Plan(coupling, u, v, float(coupling.data @ moves), gap)
        # No cycle through a pair dearer than this can win back its price from the slack.
        ceiling = 2 * min(costs.shape) * slack.max()
    raise ValueError(
        "The costs span too many orders of magnitude to prove a plan optimal. Lower p, or drop wild rows."
    )


def _scale(costs: Floats, reduced: Floats, moves: Floats) -> float:
    """Return the cost of a typical move, or of a cheap change of plan if that is less.

    Far-apart samples make every move dear, while the choice between moves stays as fine as ever.
    """
    move = np.median(moves[moves > 0]) if moves.any() else np.inf
    rows = slice(None, None, len(costs) // 16 + 1)
    changes = reduced[rows][reduced[rows] > _TIE * (costs[rows] + move)]
    return float(min(move, np.quantile(changes, 0.1) if len(changes) else np.inf))


def _simplex(
    costs: Floats, ceiling: float, a: Floats, b: Floats, verbose: bool
) -> tuple[csr_array, Floats, Floats]:
    # POT imports torch and jax where they exist, so it waits for its first use.
    import ot

    scaled = np.minimum(costs, ceiling)
    scaled /= ceiling
    plan, log = _wait_for(
        lambda: ot.emd(a, b, scaled, numItermax=2**62, log=True, center_dual=False), verbose
    )
    if log["result_code"] != _OPTIMAL:
        raise RuntimeError(f"POT's exact solver did not finish: {log['warning']}")
    coupling = csr_array(plan)
    rows, columns = coupling.nonzero()
    coupling.data[coupling.data < _SLIVER * np.minimum(a[rows], b[columns])] = 0
    coupling.eliminate_zeros()
    # The bulk's potentials are kept small, or one wild row would take their digits.
    shift = np.median(log["u"])
    return coupling, (log["u"] - shift) * ceiling, (log["v"] + shift) * ceiling


def _wait_for(solve: Callable[[], Any], verbose: bool) -> Any:
    """Return `solve()`. POT is deaf to interrupts, so it runs on a thread that can be left behind."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(solve())
        except Exception as error:
            outcome.set_exception(error)

    # Unlike those of a pool, a daemon thread does not hold up the interpreter's exit.
    Thread(target=run, daemon=True).start()
    with tqdm(desc="Dense transport", bar_format="{desc}: {elapsed}", disable=not verbose) as bar:
        while not wait([outcome], _TICK).done:
            bar.refresh()
    return outcome.result()
