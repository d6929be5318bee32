"""Entropic transport by a damped Newton method on the target's potential, in linear memory.

Each row of the plan is a softmax over the targets, so the source's marginal always holds. Sinkhorn's
iteration fits the target's marginal in a number of sweeps over all pairs that grows like `1 / reg`.
Newton's takes a few dozen, and its Hessian, the Laplacian of the targets that share a source, is well
approximated from a few sampled entries of each row.

An unbalanced plan is the same softmax between marginals that depend on the potentials. They are kept at
total mass 1, and the true total follows in closed form at the end, so that it cannot underflow on the way.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import logsumexp

from skmanifoldot._parallel import ProgressBar
from skmanifoldot._typing import Floats
from skmanifoldot.transport._costs import CostMatrix
from skmanifoldot.transport._plan import Plan
from skmanifoldot.transport._softmax import GibbsCoupling, Softmax, sample_rows

# The fraction of the mass that may end in the wrong place.
_TOLERANCE = 1e-7
# ε-scaling starts where the costs span `_FIRST_STAGE` times the regularisation, and each stage divides the
# regularisation by `_STAGE_RATIO`.
_FIRST_STAGE, _STAGE_RATIO = 30.0, 4.0
# A stage is close enough to start the next when Newton's step spans fewer logits than this.
_STAGE_STEP = 3.0
# At this damping, no logit moves by more than about 10 in a step.
_FIRST_DAMPING = 0.1
# The damping of a target whose marginal is met, relative to that of one with the average shortfall.
_BASE_DAMPING = 1e-3
# Where a target's mass is off by more than e to this power, Sinkhorn's step is better than Newton's.
_GROSS_MISMATCH = 1.5
# Entries sampled from a row of average mass. The Hessian is then good to about a fifth.
_SAMPLES = 32
# A step that spans fewer logits than this changes the Hessian by less than sampling does.
_SMALL_STEP = 0.2
# A gain in the dual below this is lost in rounding, and is judged by the slopes instead.
_RESOLVED_GAIN = 1e-11
# Ten times what the hardest problem tried has needed on one stage.
_MAX_STEPS = 1000
# The least mass that an unbalanced plan gives a point, so that its products with weights stay normal numbers.
_LEAST_LOG_MASS = -200.0
_JITTER = np.random.default_rng(0).random(2**14)


@dataclass(frozen=True)
class Marginals:
    """Two sets of masses, and the weight of a plan's KL divergence from them: infinite if they are fixed."""

    a: Floats
    b: Floats
    kl_weight: float = np.inf

    @property
    def are_fixed(self) -> bool:
        return self.kl_weight == np.inf

    def log_sent(self, softmax: Softmax, least: Floats, log_sums: Floats) -> Floats:
        """Return the logarithm of what each source sends, up to a common factor, given the normalisers."""
        soft_least = softmax.costs.source_offset + least - softmax.reg * log_sums
        return np.log(self.a) - soft_least / (self.kl_weight + softmax.reg)

    def log_wanted(self, softmax: Softmax) -> Floats:
        """Return the logarithm of what each target should receive, up to a common factor."""
        potential = softmax.potential + softmax.reg * (softmax.logits - np.log(self.b))
        return np.log(self.b) - (potential + softmax.costs.target_offset) / self.kl_weight


@dataclass(frozen=True)
class _Iterate:
    """A softmax, and what a pass over all pairs tells about it. Each set of masses sums to 1."""

    softmax: Softmax
    least: Floats
    log_sums: Floats
    sent: Floats
    wanted: Floats
    arrived: Floats
    sample: csr_array  # A sparse, unbiased estimate of the plan.

    def dual(self, marginals: Marginals) -> tuple[Floats, Floats, float, float]:
        """Return the two potentials for the true costs, the plan's total mass, and the duality gap."""
        softmax, reg, kl_weight = self.softmax, self.softmax.reg, marginals.kl_weight
        u = self.least - reg * self.log_sums
        v = softmax.potential + reg * (softmax.logits - np.log(marginals.b))
        gap = abs(float((self.arrived - self.wanted) @ v))
        u, v = u + softmax.costs.source_offset, v + softmax.costs.target_offset
        if marginals.are_fixed:
            return u, v, 1.0, gap
        # Each side's total mass is an exponential of the soft mean of its potential.
        u_mean = -_soft_mean(marginals.a, -u, 1 / (kl_weight + reg))
        v_mean = -_soft_mean(marginals.b, -v, 1 / kl_weight)
        # Moved from one potential to the other, this makes both totals equal.
        fraction = kl_weight / (kl_weight + reg)
        shift = (fraction * u_mean - v_mean) / (1 + fraction)
        mass = float(np.exp(-(v_mean + shift) / kl_weight))
        excess = self.arrived / self.wanted - 1
        divergence = max(float(self.arrived @ np.log(self.arrived / self.wanted) - self.wanted @ excess), 0.0)
        return fraction * (u - shift), v + shift, mass, kl_weight * mass * divergence


def solve_entropic(
    costs: CostMatrix, marginals: Marginals, reg: float, n_threads: int, verbose: bool
) -> Plan:
    """Return the plan that minimises its cost, plus `reg` times its relative entropy and any KL terms."""
    extent = costs.extent()
    if not marginals.are_fixed:
        # The offsets cancel in a balanced plan. Here they decide which points lose mass.
        extent += np.ptp(costs.source_offset) + np.ptp(costs.target_offset)
    n_stages = 1 + int(np.ceil(np.log(max(extent / (_FIRST_STAGE * reg), 1)) / np.log(_STAGE_RATIO)))
    potential = drift = np.zeros(len(marginals.b))
    with ProgressBar(desc="Entropic transport", unit=" sweeps", disable=not verbose) as bar:
        for stage in range(n_stages):
            stage_reg = reg * _STAGE_RATIO ** (n_stages - 1 - stage)
            # The potential is nearly linear in the regularisation, so two stages predict the next.
            guess = Softmax(costs, stage_reg, potential + drift / _STAGE_RATIO, np.log(marginals.b))
            # A KL weight that falls with it lets the masses change as gradually as the weights.
            stage_marginals = replace(marginals, kl_weight=marginals.kl_weight * (stage_reg / reg))
            plan = _newton(guess, stage_marginals, stage == n_stages - 1, n_threads, bar)
            found = guess.potential + stage_reg * (plan.softmax.logits - guess.logits)
            found -= np.median(found)
            potential, drift = found, found - potential if stage else drift
    return _finished(plan, marginals, n_threads)


def _finished(plan: _Iterate, marginals: Marginals, n_threads: int) -> Plan:
    """Add the cost, the potentials and the way back to the last iterate."""
    softmax, costs = plan.softmax, plan.softmax.costs

    def moving_cost(rows: slice, weights: Floats) -> float:
        return plan.sent[rows] @ np.einsum("ij,ij->i", weights, costs.plain(rows))

    cost = float(softmax.sweep(moving_cost, n_threads)[0]) + costs.offset(plan.sent, plan.arrived)
    u, v, mass, gap = plan.dual(marginals)
    logits = marginals.log_sent(softmax, plan.least, plan.log_sums) - plan.log_sums
    reverse = CostMatrix(costs.between, costs.target, costs.source)
    backward = Softmax(reverse, softmax.reg, plan.least, logits - logits.max())
    return Plan(GibbsCoupling(softmax, backward, mass, plan.sent, plan.arrived), u, v, cost, gap)


def _newton(
    guess: Softmax, marginals: Marginals, is_last: bool, n_threads: int, bar: ProgressBar
) -> _Iterate:
    """Maximise the concave dual, with Levenberg-Marquardt damping.

    For fixed marginals it is `b @ logits - a @ log_sums`. Otherwise each of these is a `_soft_mean`.
    """
    # The change in the logarithm of a target's mass, and of a source's, for each logit.
    target_elasticity = guess.reg / marginals.kl_weight
    source_elasticity = target_elasticity / (1 + target_elasticity)

    def moved(step: Floats) -> Softmax:
        return replace(guess, logits=plan.softmax.logits + step)

    plan, damping, rescaled = _evaluate(guess, marginals, None, n_threads), _FIRST_DAMPING, False
    for _ in range(_MAX_STEPS):
        b = plan.wanted
        shortfall, mismatch = b - plan.arrived, np.log(b / plan.arrived)
        error = np.abs(shortfall).sum()
        bar.set_postfix(reg=guess.reg, misplaced=error, refresh=False)
        bar.update()
        if error <= _TOLERANCE:
            return plan
        gross = (np.abs(mismatch) > _GROSS_MISMATCH) & (np.abs(shortfall) > _TOLERANCE / len(b))
        rescaled = bool(gross.any()) and not rescaled
        if rescaled:
            if not marginals.are_fixed:
                # Taken in logarithms, as the floor on the masses would cap the step next to an outlier.
                log_wanted = marginals.log_wanted(plan.softmax)
                mismatch = (1 - source_elasticity) * (log_wanted - log_wanted.max() - np.log(plan.arrived))
            plan = _evaluate(moved(mismatch), marginals, None, n_threads)
            continue

        # Targets that already have their mass are damped too, or they could drift without bound.
        ridge = damping * (np.abs(shortfall) + _BASE_DAMPING * error * b)
        step = _newton_step(plan, shortfall, ridge + target_elasticity * b, 1 - source_elasticity)
        if not is_last and np.ptp(step) * max(damping / _FIRST_DAMPING, 1) < _STAGE_STEP:
            return replace(plan, softmax=moved(step))
        sample = plan.sample if np.ptp(step) < _SMALL_STEP else None
        trial = _evaluate(moved(step), marginals, sample, n_threads)
        predicted = shortfall @ step / 2
        if predicted > _RESOLVED_GAIN:
            rise = trial.log_sums - plan.log_sums
            gain = -_soft_mean(b, -step, target_elasticity) - _soft_mean(plan.sent, rise, source_elasticity)
        else:
            gain = float(predicted + (trial.wanted - trial.arrived) @ step / 2)
        plan = trial if gain > 0 else plan
        damping *= 1 / 3 if gain > 0.7 * predicted else 1 if gain > 0.25 * predicted else 4
    raise ValueError(
        f"Entropic transport did not converge: {error:.1e} of the mass is still misplaced. "
        + ("Raise reg, or use reg=0 for the exact plan." if marginals.are_fixed else "Raise reg or reg_mass.")
    )


def _soft_mean(mass: Floats, values: Floats, rate: float) -> float:
    """Return `log(mass @ exp(rate * values)) / rate`, which at the rate 0 is the mean."""
    mean = float(mass @ values)
    if rate == 0:
        return mean
    exponents = rate * (values - mean)
    if exponents.max() > 1:
        return mean + float(logsumexp(exponents + np.log(mass))) / rate
    return mean + float(np.log1p(mass @ np.expm1(exponents))) / rate


def _normalised(log_mass: Floats) -> Floats:
    mass = np.exp(np.maximum(log_mass - log_mass.max(), _LEAST_LOG_MASS))
    return mass / mass.sum()


def _newton_step(plan: _Iterate, shortfall: Floats, damping: Floats, coupling: float) -> Floats:
    """Solve with the sampled Hessian, whose columns are first scaled to the true marginal."""
    links, arrived = plan.sample.copy(), plan.arrived
    links.data *= arrived[links.indices] / links.sum(axis=0)[links.indices]
    links.data /= np.sqrt(np.repeat(links.sum(axis=1) / coupling, np.diff(links.indptr)))
    transposed, shape = links.T, (len(arrived),) * 2
    total = arrived * (1 + 1e-13) + damping
    diagonal = total - np.bincount(links.indices, links.data**2, len(total))
    hessian = LinearOperator(shape, lambda x: total * x - transposed @ (links @ x), dtype=float)
    jacobi = LinearOperator(shape, lambda x: x / diagonal, dtype=float)
    # Every iterate of conjugate gradients is an ascent direction, so it need not converge.
    return cg(hessian, shortfall, rtol=0.05, maxiter=500, M=jacobi)[0]


def _evaluate(softmax: Softmax, marginals: Marginals, sample: csr_array | None, n_threads: int) -> _Iterate:
    """Pass over all pairs, and sample the plan unless a `sample` is given."""
    n, m = softmax.costs.shape
    sent, wanted = marginals.a, marginals.b
    if not marginals.are_fixed:
        # What a source sends depends on the normalisers of all sources, which takes a pass of its own.
        normalisers = softmax.sweep(lambda rows, weights: 0, n_threads)[1:]
        sent = _normalised(marginals.log_sent(softmax, *normalisers))
        wanted = _normalised(marginals.log_wanted(softmax))
    quota = np.minimum(_SAMPLES * np.maximum(sent * max(n, m), 1), 2 * m).astype(np.intp)
    counts, drawn = np.empty(n, np.intp), {}

    def arrivals(rows: slice, weights: Floats) -> Floats:
        if sample is None:
            drawn[rows.start] = sample_rows(
                weights, sent[rows], quota[rows], _JITTER, 37 * rows.start, counts[rows]
            )
        # BLAS would start threads of its own inside ours.
        return np.einsum("i,ij->j", sent[rows], weights)

    arrived, least, log_sums = softmax.sweep(arrivals, n_threads)
    if sample is None:
        columns, entries = map(np.concatenate, zip(*(drawn[start] for start in sorted(drawn)), strict=True))
        sample = csr_array((entries, columns, np.r_[0, counts.cumsum()]), shape=(n, m))
    return _Iterate(softmax, least, log_sums, sent, wanted, arrived, sample)
