"""Which shape explains a window of bins: a jump, a pole, or something steep but smooth?

Each singular shape competes with blurred ones, so a narrow peak or a steep flank is told from a
singularity wherever the sample resolves it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from skmanifoldot._typing import Floats, Mask
from skmanifoldot.density._contest import contest
from skmanifoldot.density._shapes import JUMP, LOCAL_BLUR, MARGIN, POLE, shapes

# Deviance that a pole gives up for its free position, and for a step of its own, against simpler shapes.
_INNER_POLE = 4.0
_ONE_SIDED_POLE = 11.0
# A pole on one side must top the log density `MARGIN` bins away by this much, or it is a slope by a jump.
_FOLD_RISE = 0.6
# Deviance by which a singular shape must lead the broad, the middling and the narrow smooth ones. The
# closer they imitate it, the less it can. examples/benchmarks/singularities.py shows what these values give.
_JUMP_LEADS = (9.0, 2.0, -6.0)
_POLE_LEADS = (9.0, 9.0, -4.0)
_END_LEAD = -4.0
# No parabola follows a heavy tail, and a pole at the other end mends that misfit as well as the tail's shape.
_TAIL_LEAD = 2.0
# A pole at an end must lift the log density this much over `MARGIN` bins, not merely mend the parabola.
_END_RISE = 0.3
# Deviance by which a local smooth shape must win, to rule out a singularity at all coarser scales too.
_VETO = 12.0
# The rows nearest a strong pole scatter more than the likelihood allows: by this share of its gain, over
# the rows in a bin.
_POLE_SCATTER = 0.3
# A parabola and two terms.
_PARAMETERS = 5
# Residual deviance per degree of freedom that chance stays under, in 39 of 40 full windows.
_CHANCE_DISPERSION = 1.4


@dataclass(frozen=True)
class Verdict:
    """The best shape for a window, its position in bins, and its p-value against the parabola alone."""

    kind: int
    position: float
    at_end: bool
    p_value: float
    densities: Floats


def judge(counts: Floats, widths: Floats, *, known_singular: bool = False) -> Verdict | None:
    """Return the singular or locally smooth shape that explains a window, if one does."""
    candidates = shapes(len(counts))
    finalists, blurs, deviances, log_spacings = contest(candidates, counts, widths)
    residual_freedom = len(counts) - _PARAMETERS
    dispersion = max(1.0, deviances.min() / residual_freedom)
    gains = np.maximum(deviances[-1] - deviances[:-1], 0) / dispersion
    n_terms = 1 + candidates.terms[1, finalists].any(axis=1)
    kinds, ends = candidates.kinds[finalists], candidates.at_end[finalists]
    positions = candidates.positions[finalists]

    handicaps = np.select([ends | (kinds == JUMP), n_terms == 1], [0, _INNER_POLE], _ONE_SIDED_POLE)
    for shape in np.flatnonzero((kinds == POLE) & (n_terms == 2)):
        around = log_spacings[shape, int(positions[shape]) + np.array([-MARGIN, -1, 0, MARGIN - 1])]
        if around[[0, 3]].min() - around[1:3].min() < _FOLD_RISE:
            handicaps[shape] = np.inf
    best = np.argmax(np.where(blurs == 0, gains - handicaps, -np.inf))
    if not known_singular:
        local = np.argmax(np.where((blurs > 0) & (blurs <= LOCAL_BLUR), gains, -np.inf))
        if gains[local] > gains[blurs == 0].max() * (1 + _POLE_SCATTER / counts.mean()) + _VETO:
            best = local
        elif ends[best]:
            inward = log_spacings[best, :: 1 if positions[best] == 0 else -1]
            far_end = ends & (positions != positions[best])
            if not _stands_at_end(gains[best] - gains, blurs, far_end, inward[MARGIN] - inward[0]):
                return None
        elif not _stands_inside(gains[best] - gains, blurs, kinds[best]):
            return None

    if dispersion < _CHANCE_DISPERSION:
        p_value = special.chdtrc(n_terms[best], gains[best])
    else:
        p_value = special.fdtrc(n_terms[best], residual_freedom, gains[best] / n_terms[best])
    return Verdict(kinds[best], positions[best], ends[best], p_value, np.exp(-log_spacings[best]))


def _stands_inside(leads: Floats, blurs: Floats, kind: int) -> bool:
    widths = [blurs > LOCAL_BLUR, blurs == LOCAL_BLUR, blurs > 0]
    return bool((leads >= np.select(widths, _JUMP_LEADS if kind == JUMP else _POLE_LEADS, -np.inf)).all())


def _stands_at_end(leads: Floats, blurs: Floats, far_end: Mask, rise: float) -> bool:
    # A shape with a thin tail at this end has the pole as a special case, so it is no rival.
    rivals = [np.isfinite(blurs) & (blurs >= LOCAL_BLUR), np.isinf(blurs) & far_end]
    return bool(rise >= _END_RISE and (leads >= np.select(rivals, [_END_LEAD, _TAIL_LEAD], -np.inf)).all())
