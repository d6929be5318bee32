"""Models of anchors, averaged by their evidence.

Each is a Gaussian process on one view of the source's windows. Some add ``gain * translation(t - shift)``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.metrics import r2_score

from skmanifoldot._geometry.gaussian_process import (
    REGRESSION,
    Covariance,
    Evidence,
    GaussianProcess,
    Regressors,
)
from skmanifoldot._geometry.robust import subsample, thin
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.dynamics._basis import Function

# Anchors that weigh the models, and those that span a process. More add little but time.
EVIDENCE_ANCHORS, INDUCING_ANCHORS = 100, 256
# Prior: the gain is N(1, 0.15²) with probability 0.8. Otherwise it is of any size and sign.
GAIN_ERROR, SAME_GAIN = 0.15, 0.8
# Prior: the offset has Student's t distribution with 3 degrees of freedom, and this width in deviations.
OFFSET_ERROR = 0.3
# A model with less probability is left out, so that it does not lengthen the window.
NEGLIGIBLE = 0.02
# An anchor is wrong if the others miss it by this many standard errors, and by more than its tolerance.
WRONG = 5
# Fewer anchors, or stretches of them, are too few to check each other.
FEWEST_CHECKED = 5


class View(NamedTuple):
    """The features of a window that one model's kernels act on, and whether it adds a translation."""

    features: Function
    lags: Integers
    covariance: Covariance
    translates: bool
    log_prior: float
    at_anchors: Floats = np.empty(0)


class Model(NamedTuple):
    """One process, given some anchors. The `residuals` are what the translations leave of all anchors."""

    view: View
    log: float
    """Of the evidence times the prior."""
    chances: Floats
    """Of each translation."""
    gains: Floats
    process: GaussianProcess
    residuals: Floats


@dataclass(frozen=True)
class Average:
    """The probable models of some channels, given the `trusted` anchors. They work in multiples of `unit`."""

    readings: Floats
    trusted: Mask
    spread: Floats
    """The target's standard deviations."""
    tolerance: Floats
    """For each reading, the error that is no sign of a mistake, in deviations."""
    views: list[View]
    translations: Floats
    """Shape (channels, anchors, candidates)."""
    prior_chances: Floats
    """Of each translation."""

    def without_wrong_anchors(self) -> Self:
        """Fit the anchors that are above suspicion, and fit again while that changes which are trusted."""
        if (trusted := self.trusted & self._near_a_translation()).sum() < 2 * FEWEST_CHECKED:
            return self
        for _ in range(3):
            average = replace(self, trusted=trusted)
            if (trusted == (trusted := average._plausible())).all():
                break
        return average

    @cached_property
    def unit(self) -> Floats:
        """The anchors' deviation. The target's counts as one more reading, so even one has a scale."""
        readings = self.readings[self.trusted]
        ratio = np.where(np.ptp(readings, axis=0) > 0, readings.std(axis=0) / self.spread, 1e-3)
        return self.spread * ratio ** (1 - 1 / len(readings))

    @cached_property
    def models(self) -> list[Model]:
        """Those that are not negligible, each with its likeliest variances and width."""
        models = [self._given(view, np.flatnonzero(self.trusted), tune=True) for view in self.views]
        return [models[index] for index in np.flatnonzero(model_chances(models) > NEGLIGIBLE)]

    def gains_and_offset(self) -> tuple[Floats, Floats]:
        """Return the posterior gain for each channel and translation, and what all terms are added to."""
        gains = np.tensordot(model_chances(self.models), [each.gains for each in self.models], 1)
        # A translation that the anchors rule out need not be computed.
        gains[np.abs(gains) < 1e-4 * np.abs(gains).max()] = 0
        levels = self.readings - np.einsum("cak,ck->ac", self.translations, gains)
        return gains, levels[self.trusted].mean(axis=0)

    def translation_chances(self) -> Floats:
        """Return the probability of each translation, in the likeliest model that has one."""
        translating = [each for each in self.models if each.view.translates]
        return max(translating, key=lambda each: each.log).chances if translating else self.prior_chances

    def held_out_scores(self, times: Integers, reach: int) -> list[float]:
        """Return each channel's R², where no anchor is forecast from one that is within `reach` of it."""
        starts = [0]
        while (start := times.searchsorted(times[starts[-1]] + reach)) < len(times):
            starts.append(int(start))
        if len(starts) < FEWEST_CHECKED:
            return []
        folds = np.searchsorted(starts, np.arange(len(times)), side="right") % (2 * FEWEST_CHECKED)
        errors = np.zeros_like(self.readings)
        for held in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            first, stop = times[held].searchsorted([times - reach + 1, times + reach])
            if not len(rows := np.flatnonzero(self.trusted & (first == stop))):
                return []
            models = [self._given(each.view, rows) for each in self.models]
            for chance, (view, *_, process, residuals) in zip(model_chances(models), models, strict=True):
                errors[held] += chance * (residuals[held] - process.predict([view.at_anchors[held]]))
        truth, guesses = self.readings[self.trusted], (self.readings - self.unit * errors)[self.trusted]
        return list(r2_score(truth, guesses, multioutput="raw_values")[np.ptp(truth, axis=0) > 0])

    @cached_property
    def _standardised(self) -> tuple[Floats, Regressors]:
        mean = self.readings[self.trusted].mean(axis=0)
        centres = self.translations[:, self.trusted].mean(axis=1)
        # Centring hides each translation's offset, so its prior is applied here.
        offsets = np.square((mean[:, None] - centres) / (OFFSET_ERROR * self.spread[:, None])).mean(axis=0)
        logs = log_softmax(np.log(self.prior_chances + 1e-300) - 2 * np.log1p(offsets))
        return (self.readings - mean) / self.unit, Regressors(
            (self.translations - centres[:, None]) / self.unit[:, None, None],
            np.log([[SAME_GAIN], [1 - SAME_GAIN]]) + logs,
            np.reshape([1.0, 0.0], (2, 1, 1)),
            np.square([np.full_like(self.unit, GAIN_ERROR), self.unit / self.spread])[..., None],
        )

    def _given(self, view: View, rows: Integers, tune: bool = False) -> Model:
        """Condition a model on the anchors at `rows`. With `tune`, they set its variances and width too."""
        few, (y, translations) = thin(rows, EVIDENCE_ANCHORS), self._standardised
        regressors = translations._replace(values=translations.values[:, few]) if view.translates else None
        covariance, centred = view.covariance, view.covariance.centred([view.at_anchors[few]])
        if tune:
            covariance = covariance.likeliest(centred, y[few], np.ones(len(few)), REGRESSION, regressors)
        matrix = covariance.between(centred, centred) + covariance.noise * np.eye(len(few))
        log, _, chances, gains = Evidence.of(matrix, y[few], regressors)
        gains = gains if view.translates else np.zeros(translations.values.shape[::2])
        residuals = y - np.einsum("cak,ck->ac", translations.values, gains)
        centred = covariance.centred([view.at_anchors[rows]])
        inducing = subsample(len(rows), INDUCING_ANCHORS)
        process = GaussianProcess.given(covariance, centred, residuals[rows], np.ones(len(rows)), inducing)
        log += view.log_prior + covariance.log_prior
        return Model(view._replace(covariance=covariance), log, chances, gains, process, residuals)

    def _near_a_translation(self) -> Mask:
        """Mark the anchors that the translation of least median error fits, given a gain and an offset.

        A process would bend to reach a wrong anchor, and so hide it. A line cannot.
        """
        y, x = self._standardised[0].T[..., None], self._standardised[1].values
        known = x[:, self.trusted]
        gains = y[:, self.trusted].mT @ known / (np.square(known).sum(axis=1, keepdims=True) + 1e-300)
        errors = np.abs(y - gains * x)
        typical = np.median(errors[:, self.trusted], axis=1)
        best = errors[np.arange(len(errors)), :, typical.argmin(axis=1)].T
        # The median error of a normal variable is 2/3 of its deviation.
        return (best <= np.maximum(1.5 * WRONG * typical.min(axis=1), self.tolerance)).all(axis=1)

    def _plausible(self) -> Mask:
        """Mark the anchors that the likeliest model forecasts from the others."""
        view, *_, process, residuals = max(self.models, key=lambda each: each.log)
        means, variances = process.predict_with_variance([view.at_anchors])
        trusted, n_trusted = self.trusted, self.trusted.sum()
        means[trusted], variances[trusted] = process.left_out(
            [view.at_anchors[trusted]], residuals[trusted], np.ones(n_trusted)
        )
        errors = np.abs(residuals - means)
        squares = errors**2 / variances[:, None]
        # A wrong anchor inflates the noise, so each error is measured by those of the others.
        others = (squares[trusted].sum(axis=0) - squares * trusted[:, None]) / (n_trusted - 1)
        return ((squares < WRONG**2 * others) | (errors < self.tolerance)).all(axis=1)


def model_chances(models: list[Model]) -> Floats:
    """Return the probability of each model."""
    return softmax([each.log for each in models])
