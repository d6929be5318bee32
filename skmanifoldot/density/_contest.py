"""Fits of a parabola plus one shape to the log density in a window of bins.

A bin that holds `count` rows has a width that is Gamma distributed about `count / density`, which gives
the likelihood.
"""

from functools import cache

import numpy as np

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.density._shapes import JUMP, LOCAL_BLUR, POLE, Shapes, shapes

# Next to a true pole, so few rows are spaced too wildly to show a blur.
_FEWEST_BLURRED_ROWS = 10
# The error of a shape in one bin, as a share of the change in log density across it.
_MIXING = 0.35
# Least squares on the log widths picks this many shapes of each kind for the exact likelihood.
_FINALISTS = 4
# Fisher scoring starts from least squares, which is close for any shape that can win.
_SCORING_STEPS = 8
# A log ratio of widths that rules a shape out, and is still far from overflow.
_WORST_MISFIT = 50.0


@cache
def screening_filters(n_bins: int) -> tuple[Floats, Mask]:
    """Return unit filters that match the singular shapes and ignore a parabola, and which sit at an end."""
    candidates = shapes(n_bins)
    singular = candidates.kinds <= POLE
    trend = _parabolas(np.arange(n_bins, dtype=np.float64), np.ones(n_bins))
    return _unit_residuals(candidates.terms[0, singular], trend), candidates.at_end[singular]


def contest(candidates: Shapes, counts: Floats, widths: Floats) -> tuple[Integers, Floats, Floats, Floats]:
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
        poles & (slopes < 0) & two_terms,
        (blurs * counts.mean() >= _FEWEST_BLURRED_ROWS) & (blurs < LOCAL_BLUR),
        blurs == LOCAL_BLUR,
        np.isfinite(blurs) & (blurs > LOCAL_BLUR),
        np.isinf(blurs) & candidates.at_end & (slopes > 0),
        np.isinf(blurs) & ~candidates.at_end,
    ]
    finalists = np.concatenate([ranking[sort[ranking]][:_FINALISTS] for sort in sorts])
    terms = np.stack([first[finalists], second[finalists]], axis=1)
    deviances, fitted = _fit(log_spacings, root, trend, np.concatenate([terms, 0 * terms[:1]]))
    return finalists, blurs[finalists], deviances, fitted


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
