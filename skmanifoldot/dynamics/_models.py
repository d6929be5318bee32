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
# An anchor is wrong if the others miss it by this many standard errors, and by this fraction of the target's
# range. Smaller errors are usual on a narrow spike.
WRONG, GROSS = 5, 0.25
# A window of the source is extreme beyond this many deviations.
EXTREME = 2
# Fewer anchors, or stretches of them, are too few to check each other.
FEWEST_CHECKED = 5


class View(NamedTuple):
    """The features of a window that one model's kernels act on, and whether it adds a translation."""

    features: Function
    lags: Integers
    covariance: Covariance
    translates: bool
    log_prior: float


@dataclass(frozen=True)
class Model:
    """One process. Its arrays hold all anchors, and it is given some of them."""

    view: View
    features: Floats
    readings: Floats
    regressors: Regressors
    log_prior: float = 0.0
    """That of the view and of the variances."""

    def likeliest(self, rows: Integers) -> Self:
        """Return the model with the variances and width that these anchors make likeliest."""
        few, start = thin(rows, EVIDENCE_ANCHORS), self.view.covariance
        covariance, log = start.likeliest(
            start.centred([self.features[few]]),
            self.readings[few],
            np.ones(len(few)),
            REGRESSION,
            self._at(few),
        )
        model = replace(self, view=self.view._replace(covariance=covariance))
        return replace(model, log_prior=self.view.log_prior + log - model.evidence(rows).log)

    def evidence(self, rows: Integers) -> Evidence:
        """Return what these anchors tell of the model, prior included, and of the translations."""
        few, covariance = thin(rows, EVIDENCE_ANCHORS), self.view.covariance
        centred = covariance.centred([self.features[few]])
        matrix = covariance.between(centred, centred) + covariance.noise * np.eye(len(few))
        evidence = Evidence.of(matrix, self.readings[few], self._at(few))
        return evidence._replace(log=evidence.log + self.log_prior)

    def given(self, rows: Integers) -> "Posterior":
        """Condition the process on what the translations leave of these anchors."""
        evidence, covariance, values = self.evidence(rows), self.view.covariance, self.regressors.values
        gains = evidence.gains if self.view.translates else np.zeros(values.shape[::2])
        residuals = self.readings - (values @ gains[..., None])[..., 0].T
        centred, inducing = covariance.centred([self.features[rows]]), subsample(len(rows), INDUCING_ANCHORS)
        process = GaussianProcess.given(covariance, centred, residuals[rows], np.ones(len(rows)), inducing)
        return Posterior(self, evidence._replace(gains=gains), process, residuals)

    def _at(self, rows: Integers) -> Regressors | None:
        values = self.regressors.values
        return self.regressors._replace(values=values[:, rows]) if self.view.translates else None


class Posterior(NamedTuple):
    """A model, given some anchors."""

    model: Model
    evidence: Evidence
    process: GaussianProcess
    residuals: Floats

    def errors(self, rows: Integers) -> Floats:
        """Return by how much the model misses some anchors."""
        return self.residuals[rows] - self.process.predict([self.model.features[rows]])


class Anchors(NamedTuple):
    """The readings of some channels, and what may explain them."""

    readings: Floats
    spread: Floats
    """The target's standard deviations."""
    span: Floats
    """Its range, in multiples of those."""
    features: list[tuple[View, Floats]]
    translations: Floats
    """Shape (channels, anchors, candidates)."""
    chances: Floats
    """The prior probability of each translation."""

    @property
    def tolerance(self) -> Floats:
        """The error that is no sign of a mistake, in deviations. It grows where the source is extreme."""
        squares = np.max([view.covariance.centred([rows])[0].norms for view, rows in self.features], axis=0)
        return GROSS * np.outer((squares / EXTREME**2).clip(1), self.span)

    def near_a_translation(self, trusted: Mask) -> Mask:
        """Mark the anchors that the translation of least median error fits, given a gain and an offset.

        A process would bend to reach a wrong anchor, and so hide it. A line cannot.
        """
        readings, translations = (
            each - each[:, trusted].mean(axis=1, keepdims=True)
            for each in (self.readings.T[..., None], self.translations)
        )
        x, y = translations[:, trusted], readings[:, trusted]
        errors = np.abs(
            readings - translations * (y.mT @ x) / (np.square(x).sum(axis=1, keepdims=True) + 1e-300)
        )
        typical = np.median(errors[:, trusted], axis=1, keepdims=True)
        best = np.take_along_axis(errors, typical.argmin(axis=2, keepdims=True), axis=2)[..., 0]
        # The median error of a normal variable is 2/3 of its deviation.
        return (best <= np.maximum(1.5 * WRONG * typical.min(axis=2), self.tolerance.T * y.std(axis=1))).all(
            axis=0
        )


@dataclass(frozen=True)
class Average:
    """The probable models, given the `trusted` anchors. They work in multiples of `unit`."""

    anchors: Anchors
    trusted: Mask
    unit: Floats
    posteriors: list[Posterior]

    @classmethod
    def without_wrong_anchors(cls, anchors: Anchors, trusted: Mask) -> Self:
        """Fit the anchors that are above suspicion, and fit again while that changes which are trusted."""
        if (trusted & (is_near := anchors.near_a_translation(trusted))).sum() < 2 * FEWEST_CHECKED:
            return cls.of(anchors, trusted)
        trusted = trusted & is_near
        for _ in range(3):
            average = cls.of(anchors, trusted)
            if (trusted == (trusted := average._plausible())).all():
                break
        return average

    @classmethod
    def of(cls, anchors: Anchors, trusted: Mask) -> Self:
        """Standardise the anchors and the translations, and fit every model."""
        rows, (readings, spread, _, features, translations, chances) = np.flatnonzero(trusted), anchors
        # The target's spread counts as one more reading, so that even a single one has a scale.
        varies = np.ptp(readings[rows], axis=0) > 0
        ratio = np.where(varies, readings[rows].std(axis=0) / spread, 1e-3) ** (1 - 1 / len(rows))
        unit, mean, centres = ratio * spread, readings[rows].mean(axis=0), translations[:, rows].mean(axis=1)
        # Centring hides each translation's offset, so its prior is applied here.
        offsets = (mean[:, None] - centres) / (OFFSET_ERROR * spread[:, None])
        log_chances = log_softmax(np.log(chances + 1e-300) - 2 * np.log1p(np.square(offsets).mean(axis=0)))
        regressors = Regressors(
            (translations - centres[:, None]) / unit[:, None, None],
            np.log([[SAME_GAIN], [1 - SAME_GAIN]]) + log_chances,
            np.reshape([1.0, 0.0], (2, 1, 1)),
            np.square([np.full_like(ratio, GAIN_ERROR), ratio])[..., None],
        )
        models = [Model(*each, (readings - mean) / unit, regressors) for each in features]
        posteriors = [model.likeliest(rows).given(rows) for model in models]
        kept = np.flatnonzero(_chances(posteriors) > NEGLIGIBLE)
        return cls(anchors, trusted, unit, [posteriors[index] for index in kept])

    @cached_property
    def chances(self) -> Floats:
        """The probability of each model."""
        return _chances(self.posteriors)

    @cached_property
    def gains(self) -> Floats:
        """The posterior mean for each channel and translation, and 0 where the anchors rule that out."""
        gains = np.tensordot(self.chances, [each.evidence.gains for each in self.posteriors], 1)
        return np.where(np.abs(gains) > 1e-4 * np.abs(gains).max(), gains, 0)

    @property
    def offset(self) -> Floats:
        """What the translations and the processes are added to."""
        centres = self.anchors.translations[:, self.trusted].mean(axis=1)
        return self.anchors.readings[self.trusted].mean(axis=0) - (self.gains * centres).sum(axis=1)

    @property
    def translation_chances(self) -> Floats:
        """The probability of each translation, in the likeliest model that has one."""
        translating = [each.evidence for each in self.posteriors if each.model.view.translates]
        return max(translating, key=lambda each: each.log).chances if translating else self.anchors.chances

    def held_out_scores(self, times: Integers, reach: int) -> list[float]:
        """Return each channel's R², where no anchor is forecast from one that is within `reach` of it."""
        starts = [0]
        while (start := times.searchsorted(times[starts[-1]] + reach)) < len(times):
            starts.append(int(start))
        if len(starts) < FEWEST_CHECKED:
            return []
        folds = np.searchsorted(starts, np.arange(len(times)), side="right") % (2 * FEWEST_CHECKED)
        errors = np.zeros_like(readings := self.anchors.readings)
        for held_out in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            first, stop = times[held_out].searchsorted([times - reach + 1, times + reach])
            rows = np.flatnonzero(self.trusted & (first == stop))
            if not len(rows):
                return []
            posteriors = [each.model.given(rows) for each in self.posteriors]
            errors[held_out] = np.tensordot(
                _chances(posteriors), [each.errors(held_out) for each in posteriors], 1
            )
        truth, guesses = readings[self.trusted], (readings - self.unit * errors)[self.trusted]
        return list(r2_score(truth, guesses, multioutput="raw_values")[np.ptp(truth, axis=0) > 0])

    def _plausible(self) -> Mask:
        """Mark the anchors that the likeliest model forecasts from the others."""
        model, _, process, residuals = self.posteriors[self.chances.argmax()]
        means, variances = process.predict_with_variance([model.features])
        trusted, n_trusted = self.trusted, self.trusted.sum()
        means[trusted], variances[trusted] = process.left_out(
            [model.features[trusted]], residuals[trusted], np.ones(n_trusted)
        )
        squares = np.square(residuals - means) / variances[:, None]
        # A wrong anchor inflates the noise, so each error is measured by those of the others.
        others = (squares[trusted].sum(axis=0) - squares * trusted[:, None]) / (n_trusted - 1)
        return ((squares < WRONG**2 * others) | (np.abs(residuals - means) < self.anchors.tolerance)).all(
            axis=1
        )


def _chances(posteriors: list[Posterior]) -> Floats:
    return softmax([each.evidence.log for each in posteriors])
