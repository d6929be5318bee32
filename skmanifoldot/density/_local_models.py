"""Local models of the log density in a window of bins, and the choice among them.

Each model is a trend plus one shape. A bin that holds `count` rows has a width that is Gamma distributed
about `count / density`, which gives the likelihood. Singular shapes are compared with blurred ones, so a
narrow peak or a steep flank is told from a singularity wherever the sample resolves it.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.density import _thresholds as thresholds
from skmanifoldot.density._shapes import JUMP, POLE, shapes

# Least squares on the log widths shortlists this many shapes of each family for the exact likelihood.
_SHORTLIST = 4
# Fisher scoring starts from least squares, which is close for any shape that fits.
_SCORING_STEPS = 8
# A log ratio of widths that rules a shape out, and is still far from overflow.
_WORST_MISFIT = 50.0
# A parabola and two terms.
_PARAMETERS = 5


@dataclass(frozen=True)
class WindowFit:
    """The model chosen for a window. Its position is in bins, and its p-value is against the trend alone."""

    kind: int
    position: float
    at_end: bool
    deviance_saved: float
    n_terms: int
    p_value: float
    densities: Floats
    scores: Floats
    """What a row in each bin adds to the evidence: the shape's part of the log density, up to a constant."""


@dataclass(frozen=True)
class Models:
    """The shortlisted models of a window, with one entry or row each."""

    kinds: Integers
    positions: Floats
    at_end: Mask
    n_terms: Integers
    blurs: Floats
    gains: Floats
    log_spacings: Floats
    scores: Floats
    dispersion: float

    def choose(self, model: int | np.intp) -> WindowFit:
        """Test one model against the trend alone."""
        gain, n_terms = self.gains[model], self.n_terms[model]
        if self.dispersion < thresholds.CHANCE_DISPERSION:
            p_value = special.chdtrc(n_terms, gain)
        else:
            p_value = special.fdtrc(n_terms, self.scores.shape[1] - _PARAMETERS, gain / n_terms)
        shape = self.kinds[model], self.positions[model], self.at_end[model]
        return WindowFit(
            *shape,
            gain * self.dispersion,
            n_terms,
            p_value,
            np.exp(-self.log_spacings[model]),
            self.scores[model],
        )


@cache
def screening_filters(n_bins: int) -> tuple[Floats, Mask]:
    """Return unit filters that match the singular shapes and ignore a parabola, and which sit at an end."""
    candidates = shapes(n_bins)
    singular = candidates.kinds <= POLE
    trend = _trend(np.arange(n_bins, dtype=np.float64), np.ones(n_bins), even=False)
    return _unit_residuals(candidates.terms[0, singular], trend), candidates.at_end[singular]


def fit_models(counts: Floats, widths: Floats, *, even: bool = False) -> Models:
    """Fit the best few shapes of each family. The trend is a parabola: if `even`, one level at the start."""
    candidates = shapes(len(counts))
    log_spacings = np.log(widths / counts)
    root = np.sqrt(_weights(counts, log_spacings))
    trend = _trend(np.cumsum(widths) - widths / 2, root, even)
    second = _unit_residuals(candidates.terms[1] * root, trend)
    first = candidates.terms[0] * root
    first = _unit_residuals(first - second * np.vecdot(first, second)[:, None], trend)
    slopes = first @ (root * log_spacings)
    ranking = np.argsort(-(slopes**2 + (second @ (root * log_spacings)) ** 2), kind="stable")

    poles, two_terms = candidates.kinds == POLE, candidates.terms[1].any(axis=1)
    # A pole that points down is a thin tail or a zero of the density, which is smooth at any scale.
    blurs = np.where(poles & ~two_terms & (slopes > 0), np.inf, candidates.blurs)
    families = [
        candidates.kinds == JUMP,
        poles & (slopes < 0) & candidates.at_end,
        poles & (slopes < 0) & ~two_terms,
        poles & (slopes < 0) & two_terms,
        (blurs * counts.mean() >= thresholds.FEWEST_BLURRED_ROWS) & (blurs < thresholds.LOCAL_BLUR),
        blurs == thresholds.LOCAL_BLUR,
        np.isfinite(blurs) & (blurs > thresholds.LOCAL_BLUR),
        np.isinf(blurs) & candidates.at_end & (slopes > 0),
        np.isinf(blurs) & ~candidates.at_end,
    ]
    kept = np.concatenate([ranking[family[ranking]][:_SHORTLIST] for family in families])
    terms = np.stack([first[kept], second[kept]], axis=1)
    # The last model is the trend alone.
    deviances, fitted = _gamma_regression(log_spacings, root, trend, np.concatenate([terms, 0 * terms[:1]]))
    dispersion = max(1.0, deviances.min() / (len(counts) - _PARAMETERS))
    shape_parts = (fitted[-1] - fitted[:-1]) * root
    return Models(
        kinds=candidates.kinds[kept],
        positions=candidates.positions[kept],
        at_end=candidates.at_end[kept],
        n_terms=1 + two_terms[kept],
        blurs=blurs[kept],
        gains=np.maximum(deviances[-1] - deviances[:-1], 0) / dispersion,
        log_spacings=fitted[:-1],
        scores=_unit_residuals(shape_parts, trend) / root,
        dispersion=dispersion,
    )


def select_model(counts: Floats, widths: Floats, *, known_singular: bool = False) -> WindowFit | None:
    """Return the singular or locally smooth model that explains a window, if one does."""
    models = fit_models(counts, widths)
    gains, blurs = models.gains, models.blurs
    best = np.argmax(np.where(blurs == 0, gains - _penalties(models), -np.inf))
    if known_singular:
        return models.choose(best)
    local = np.argmax(np.where((blurs > 0) & (blurs <= thresholds.LOCAL_BLUR), gains, -np.inf))
    singular_gain = gains[blurs == 0].max() * (1 + thresholds.POLE_SCATTER / counts.mean())
    if gains[local] > singular_gain + thresholds.SMOOTH_LEAD:
        return models.choose(local)
    beats_smooth = _beats_smooth_at_end if models.at_end[best] else _beats_smooth_inside
    return models.choose(best) if beats_smooth(models, best) else None


def select_fold_model(counts: Floats, widths: Floats) -> WindowFit | None:
    """Return the downward step that explains bins of the root of the depth below a fold, if one does."""
    models = fit_models(counts, widths, even=True)
    best = np.argmax(np.where(models.kinds == JUMP, models.gains, -np.inf))
    fit, log_spacings = models.choose(best), models.log_spacings[best]
    edge = round(fit.position)
    rise = log_spacings[edge + 1] - log_spacings[edge - 2]
    is_fold = (
        models.gains[best] > thresholds.FOLD_GAIN
        and models.gains[best] - models.gains[np.isinf(models.blurs)].max() > thresholds.FOLD_LEAD
        and rise > thresholds.FOLD_RISE
        and log_spacings[-1] - log_spacings[0] - rise < thresholds.FOLD_TREND
    )
    return fit if is_fold else None


def _penalties(models: Models) -> Floats:
    """Return what each singular model pays for its freedom: infinity, for a one-sided pole with no peak."""
    penalties = np.select(
        [models.at_end | (models.kinds == JUMP), models.n_terms == 1],
        [0, thresholds.INNER_POLE_PENALTY],
        thresholds.ONE_SIDED_POLE_PENALTY,
    )
    offsets = np.array([-thresholds.MARGIN, -1, 0, thresholds.MARGIN - 1])
    for model in np.flatnonzero((models.kinds == POLE) & (models.n_terms == 2)):
        around = models.log_spacings[model, int(models.positions[model]) + offsets]
        if around[[0, 3]].min() - around[1:3].min() < thresholds.ONE_SIDED_RISE:
            penalties[model] = np.inf
    return penalties


def _beats_smooth_inside(models: Models, best: np.intp) -> bool:
    rivals = [models.blurs > thresholds.LOCAL_BLUR, models.blurs == thresholds.LOCAL_BLUR, models.blurs > 0]
    leads = thresholds.JUMP_LEADS if models.kinds[best] == JUMP else thresholds.POLE_LEADS
    return bool((models.gains[best] - models.gains >= np.select(rivals, leads, -np.inf)).all())


def _beats_smooth_at_end(models: Models, best: np.intp) -> bool:
    inward = models.log_spacings[best, :: 1 if models.positions[best] == 0 else -1]
    far_end = models.at_end & (models.positions != models.positions[best])
    # A shape with a thin tail at this end has the pole as a special case, so it is no rival.
    broad = np.isinf(models.blurs)
    rivals = [~broad & (models.blurs >= thresholds.LOCAL_BLUR), broad & far_end]
    needed = np.select(rivals, [thresholds.END_LEAD, thresholds.TAIL_LEAD], -np.inf)
    rises = inward[thresholds.MARGIN] - inward[0] >= thresholds.END_RISE
    return bool(rises and (models.gains[best] - models.gains >= needed).all())


def _weights(counts: Floats, log_spacings: Floats) -> Floats:
    """Return each bin's inverse variance, with an allowance where the density changes within the bin."""
    steps = np.diff(log_spacings)
    # An inner bin that differs from both neighbours may straddle the singularity. An outer bin that is wider
    # than its neighbour is in a tail, where its width depends on a few rows.
    changes = np.r_[max(-steps[0], 0), np.minimum(np.abs(steps[1:]), np.abs(steps[:-1])), max(steps[-1], 0)]
    return 1 / (1 / counts + (thresholds.BIN_ERROR * changes) ** 2)


def _trend(centres: Floats, root: Floats, even: bool) -> Floats:
    """Return orthonormal rows that span the weighted polynomials of degree two, or only the even ones."""
    scaled = (centres - (0 if even else centres[len(centres) // 2])) / (centres[-1] - centres[0])
    return np.linalg.qr(np.vander(scaled, 3)[:, :: 2 if even else 1] * root[:, None])[0].T


def _unit_residuals(terms: Floats, trend: Floats) -> Floats:
    residuals = terms - terms @ trend.T @ trend
    return residuals / np.sqrt(np.maximum(np.vecdot(residuals, residuals), np.finfo(float).tiny))[:, None]


def _gamma_regression(
    log_spacings: Floats, root: Floats, trend: Floats, terms: Floats
) -> tuple[Floats, Floats]:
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
