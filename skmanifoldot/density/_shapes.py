"""Which shape explains a window of bins: a jump, a pole, or something steep but smooth?

The log density is a parabola plus one shape. A bin that holds `count` rows has a width that is Gamma
distributed about `count / density`, which gives the likelihood. Each singular shape competes with blurred
ones, so a narrow peak or a steep flank is told from a singularity wherever the sample resolves it.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from skmanifoldot._typing import Floats, Integers, Mask

JUMP, POLE, SMOOTH = range(3)
# A jump needs this many bins on each side, or it could not be told from one odd bin.
MARGIN = 4
# A pole may lie this many bins behind the edge where it seems to be: its own bin is often mixed or dropped.
_POLE_OFFSETS = (0.0, 0.25, 0.6)
# Half-widths of the smooth shapes, in bins. Local ones would pass for singular in coarser bins.
_BLURS = (1.5, 3.0, 6.0, 12.0)
_LOCAL_BLUR = 6.0
# Next to a true pole, so few rows are spaced too wildly to show a blur.
_FEWEST_BLURRED_ROWS = 10
# Deviance that a pole gives up for its free position, and for a step of its own, against simpler shapes.
_INNER_POLE = 4.0
_ONE_SIDED_POLE = 11.0
# A fold's pole has the exponent 1 in these terms. Below this, a slope beside a jump is likelier.
_WEAKEST_FOLD = 0.4
# Deviance by which a singular shape must lead the broad, the middling and the narrow smooth ones. The
# closer they imitate it, the less it can. examples/benchmarks/singularities.py shows what these values give.
_JUMP_LEADS = (9.0, 2.0, -8.0)
_POLE_LEADS = (9.0, 9.0, -4.0)
_END_LEAD = -4.0
# A pole at an end must lift the log density this much over `MARGIN` bins, not merely mend the parabola.
_END_RISE = 0.3
# Deviance by which a local smooth shape must win, to rule out a singularity at all coarser scales too.
_VETO = 12.0
# The rows nearest a strong pole scatter more than the likelihood allows: by this share of its gain, over
# the rows in a bin.
_POLE_SCATTER = 0.3
# The error of a shape in one bin, as a share of the change in log density across it.
_MIXING = 0.35
# A parabola and two terms.
_PARAMETERS = 5
# Least squares on the log widths picks this many shapes of each kind for the exact likelihood.
_FINALISTS = 4
# Fisher scoring starts from least squares, and has settled the deviance to about 0.01 by then.
_SCORING_STEPS = 8
# A log ratio of widths that rules a shape out, and is still far from overflow.
_WORST_MISFIT = 50.0
# Residual deviance per degree of freedom that chance stays under, in 39 of 40 full windows.
_CHANCE_DISPERSION = 1.4


@dataclass(frozen=True)
class Shapes:
    """Every shape for one size of window. Each is a pair of terms; the second may be zero."""

    terms: Floats
    kinds: Integers
    positions: Floats
    blurs: Floats
    at_end: Mask


@dataclass(frozen=True)
class Verdict:
    """The best shape for a window, its position in bins, and its p-value against the parabola alone."""

    kind: int
    position: float
    at_end: bool
    p_value: float
    densities: Floats


@cache
def shapes(n_bins: int) -> Shapes:
    """Return the shapes that compete in a window of `n_bins` bins."""
    edges, none = np.arange(n_bins + 1.0), np.zeros(n_bins)
    centres = edges[1:] - 0.5
    middle = centres - n_bins / 2
    found = [
        (middle**3, middle**4, SMOOTH, n_bins / 2, np.inf),
        (np.log(centres), np.log(centres[::-1]), SMOOTH, n_bins / 2, np.inf),
    ]
    for position in np.arange(MARGIN, n_bins - MARGIN + 0.5, 0.5):
        found.append((np.clip(edges[1:] - position, 0, 1), none, JUMP, position, 0))
    for position in centres:
        found.append((_peak(edges - position, 0), none, POLE, position, 0))
    for position in edges:
        away = centres - position
        at_end = position in (0, n_bins)
        for offset in _POLE_OFFSETS:
            peak = _peak(edges - position, offset)
            found.append((peak, none, POLE, position, 0))
            if MARGIN <= position <= n_bins - MARGIN:
                found += [(peak * side, 1.0 * side, POLE, position, 0) for side in (away < 0, away > 0)]
        if MARGIN <= position <= n_bins - MARGIN:
            found.append((np.abs(away), none, SMOOTH, position, np.inf))
        for blur in (blur for blur in _BLURS if at_end or position % np.ceil(blur / 3) == 0):
            for bump in (np.log1p((away / blur) ** 2), np.exp(-((away / blur) ** 2) / 2)):
                found.append((bump, np.tanh(away / blur), SMOOTH, position, blur))
            if at_end:
                found.append((np.log(np.abs(away) + blur), none, SMOOTH, position, blur))
    first, second, kinds, positions, blurs = map(np.array, zip(*found, strict=True))
    return Shapes(np.stack([first, second]), kinds, positions, blurs, positions % n_bins == 0)


def _peak(edges: Floats, offset: float) -> Floats:
    """Return the mean of `-log(|t| + offset)` between each two edges, up to a constant."""
    distances = np.abs(edges) + offset
    return -np.diff(np.sign(edges) * (special.xlogy(distances, distances) - special.xlogy(offset, offset)))


@cache
def screening_filters(n_bins: int) -> tuple[Floats, Mask]:
    """Return unit filters that match the singular shapes and ignore a parabola, and which sit at an end."""
    candidates = shapes(n_bins)
    singular = candidates.kinds <= POLE
    trend = _parabolas(np.arange(n_bins, dtype=np.float64), np.ones(n_bins))
    return _unit_residuals(candidates.terms[0, singular], trend), candidates.at_end[singular]


def judge(counts: Floats, widths: Floats, *, known_singular: bool = False) -> Verdict | None:
    """Return the singular or locally smooth shape that explains a window, if one does."""
    candidates = shapes(len(counts))
    finalists, blurs, deviances, log_spacings = _contest(candidates, counts, widths)
    residual_freedom = len(counts) - _PARAMETERS
    dispersion = max(1.0, deviances.min() / residual_freedom)
    gains = np.maximum(deviances[-1] - deviances[:-1], 0) / dispersion
    n_terms = 1 + candidates.terms[1, finalists].any(axis=1)
    kinds, positions, ends = (
        candidates.kinds[finalists],
        candidates.positions[finalists],
        candidates.at_end[finalists],
    )

    handicaps = np.select([ends | (kinds == JUMP), n_terms == 1], [0, _INNER_POLE], _ONE_SIDED_POLE)
    best = np.argmax(np.where(blurs == 0, gains - handicaps, -np.inf))
    if not known_singular:
        local = np.argmax(np.where((blurs > 0) & (blurs <= _LOCAL_BLUR), gains, -np.inf))
        if gains[local] > gains[blurs == 0].max() * (1 + _POLE_SCATTER / counts.mean()) + _VETO:
            best = local
        elif ends[best]:
            inward = log_spacings[best, :: 1 if positions[best] == 0 else -1]
            if not _stands_at_end(gains[best] - gains, blurs, inward[MARGIN] - inward[0]):
                return None
        elif not _stands_inside(gains[best] - gains, blurs, kinds[best]):
            return None

    if dispersion < _CHANCE_DISPERSION:
        p_value = special.chdtrc(n_terms[best], gains[best])
    else:
        p_value = special.fdtrc(n_terms[best], residual_freedom, gains[best] / n_terms[best])
    return Verdict(kinds[best], positions[best], ends[best], p_value, np.exp(-log_spacings[best]))


def _stands_inside(leads: Floats, blurs: Floats, kind: int) -> bool:
    widths = [blurs > _LOCAL_BLUR, blurs == _LOCAL_BLUR, blurs > 0]
    return bool((leads >= np.select(widths, _JUMP_LEADS if kind == JUMP else _POLE_LEADS, -np.inf)).all())


def _stands_at_end(leads: Floats, blurs: Floats, rise: float) -> bool:
    # The shape for two thin tails has a pole at an end as a special case, so it is no rival to one.
    rivals = (blurs >= _LOCAL_BLUR) & np.isfinite(blurs)
    return bool(rise >= _END_RISE and leads[rivals].min() >= _END_LEAD)


def _contest(candidates: Shapes, counts: Floats, widths: Floats) -> tuple[Integers, Floats, Floats, Floats]:
    """Return the best few shapes of each sort, with their blurs, deviances and fitted log spacings.

    The last deviance is that of the parabola alone.
    """
    log_spacings = np.log(widths / counts)
    root = np.sqrt(_weights(counts, log_spacings))
    trend = _parabolas(np.cumsum(widths) - widths / 2, root)
    second = _unit_residuals(candidates.terms[1] * root, trend)
    first = candidates.terms[0] * root
    first = _unit_residuals(first - second * np.vecdot(first, second)[:, None], trend)
    slopes = first @ (root * log_spacings)
    ranking = np.argsort(-(slopes**2 + (second @ (root * log_spacings)) ** 2), kind="stable")

    poles, two_terms = candidates.kinds == POLE, candidates.terms[1].any(axis=1)
    # A pole that points down is a thin tail or a zero of the density, and harmless at any scale.
    blurs = np.where(poles & ~two_terms & (slopes > 0), np.inf, candidates.blurs)
    sorts = [
        candidates.kinds == JUMP,
        poles & (slopes < 0) & candidates.at_end,
        poles & (slopes < 0) & ~two_terms,
        poles & two_terms & (-slopes > _WEAKEST_FOLD * np.vecdot(first, candidates.terms[0] * root)),
        (blurs * counts.mean() >= _FEWEST_BLURRED_ROWS) & (blurs < _LOCAL_BLUR),
        blurs == _LOCAL_BLUR,
        np.isfinite(blurs) & (blurs > _LOCAL_BLUR),
        np.isinf(blurs),
    ]
    finalists = np.concatenate([ranking[sort[ranking]][:_FINALISTS] for sort in sorts])
    terms = np.stack([first[finalists], second[finalists]], axis=1)
    return (
        finalists,
        blurs[finalists],
        *_fit(log_spacings, root, trend, np.concatenate([terms, 0 * terms[:1]])),
    )


def _weights(counts: Floats, log_spacings: Floats) -> Floats:
    """Return each bin's inverse variance, with an allowance where the density changes within the bin."""
    steps = np.diff(log_spacings)
    # An inner bin that differs from both neighbours may straddle the singularity. An outer bin that is wider
    # than its neighbour is in a tail, where its width hangs on a few rows.
    changes = np.r_[max(-steps[0], 0), np.minimum(np.abs(steps[1:]), np.abs(steps[:-1])), max(steps[-1], 0)]
    return 1 / (1 / counts + (_MIXING * changes) ** 2)


def _parabolas(centres: Floats, root: Floats) -> Floats:
    """Return orthonormal rows that span the weighted polynomials of degree two."""
    scaled = (centres - centres[len(centres) // 2]) / (centres[-1] - centres[0])
    return np.linalg.qr(np.vander(scaled, 3) * root[:, None])[0].T


def _unit_residuals(terms: Floats, trend: Floats) -> Floats:
    residuals = terms - terms @ trend.T @ trend
    return residuals / np.sqrt(np.maximum(np.vecdot(residuals, residuals), np.finfo(float).tiny))[:, None]


def _fit(log_spacings: Floats, root: Floats, trend: Floats, terms: Floats) -> tuple[Floats, Floats]:
    """Return the deviance and the fitted log spacings of a Gamma regression on each pair of `terms`.

    Its Fisher weights are constant, so each step projects onto the same orthonormal rows.
    """
    bases = np.concatenate([np.broadcast_to(trend, (len(terms), *trend.shape)), terms], axis=1)

    def project(values: Floats) -> Floats:
        return (np.vecdot(bases, (root * values)[..., None, :])[:, None] @ bases)[:, 0] / root

    fitted = project(log_spacings)
    for _ in range(_SCORING_STEPS):
        step = project(np.expm1(np.minimum(log_spacings - fitted, _WORST_MISFIT)))
        # One very wide bin would throw a full step far past the optimum.
        fitted += step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True))
    misfit = np.minimum(log_spacings - fitted, _WORST_MISFIT)
    return 2 * (np.expm1(misfit) - misfit) @ root**2, fitted
