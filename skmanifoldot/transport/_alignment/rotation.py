"""The search of the orthogonal group for the map that fits two samples best, and for others as good."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import polar
from scipy.stats import ortho_group

from skmanifoldot._typing import Floats
from skmanifoldot.transport._alignment.moments import MomentFit, WeightedPoints, choose_degree

# All mirror images are tried for this many axes; skewness decides the rest. The best few are refined.
_MIRRORED_AXES, _BEST_MIRRORS = 10, 4
# Divided by the dimension, the number of random starts. They serve shapes without distinct axes, and seldom
# find anything in many dimensions.
_RANDOM_STARTS = 60
# The most steps and the least relative gain of a descent: from each start, and at last from the best map.
_ROUGH, _FINE = (25, 3e-3), (300, 1e-8)
# Two starts are the same if their images of the rows differ by less than this fraction of the radius.
_SAME_START = 0.1
# Two results are the same within this many standard errors of the samples' means, ...
_SAME_ANSWER_ERRORS = 10.0
# ... always within the first of these fractions of the radius, and never beyond the second.
_ALWAYS_SAME, _NEVER_SAME = 0.15, 0.5
# The misfits of equally good maps differ by about 2 √dof. A map is ruled out at 3 times that, plus an
# allowance for the long tail of a chi-square with few degrees of freedom.
_MARGIN, _TAIL_MARGIN = 6.0, 15.0
# Anchors rule a map out when it misses them by this many more squared standard errors.
ANCHOR_MARGIN = 25.0


@dataclass(frozen=True)
class _Trial:
    rotation: Floats
    moments: Floats
    residuals: Floats
    shape_misfit: float
    anchor_misfit: float

    @property
    def misfit(self) -> float:
        return self.shape_misfit + self.anchor_misfit


class _Search:
    """Levenberg-Marquardt descents from many starts. Every map tried is kept, to judge the ambiguity."""

    def __init__(self, fit: MomentFit, variances: Floats, points: Floats, images: Floats) -> None:
        self.fit, self.variances, self.points, self.images = fit, variances, points, images
        self.started: list[Floats] = []
        self.trials: list[_Trial] = []
        n_columns = points.shape[1]
        first, second = np.triu_indices(n_columns, 1)
        self.generators = np.zeros((len(first), n_columns, n_columns))
        self.generators[np.arange(len(first)), first, second] = 1
        self.generators -= self.generators.transpose(0, 2, 1).copy()

    def attempt(self, rotation: Floats) -> _Trial:
        moments = self.fit.rotated(rotation)
        shape, anchors = self.fit.residuals(moments), (self.points @ rotation - self.images).ravel()
        self.trials.append(
            _Trial(rotation, moments, np.r_[shape, anchors], float(shape @ shape), float(anchors @ anchors))
        )
        return self.trials[-1]

    def descend(self, rotation: Floats, max_steps: int, least_gain: float) -> _Trial:
        best, damping = self.attempt(rotation), 1e-3
        for _ in range(max_steps if len(self.generators) else 0):
            anchor_slopes = (self.points @ best.rotation @ self.generators).reshape(
                len(self.generators), self.points.size
            )
            slopes = np.vstack([self.fit.slopes(best.moments), anchor_slopes.T])
            curvature, gradient = slopes.T @ slopes, slopes.T @ best.residuals
            # A flat direction is damped by the misfit, which keeps its angle under a radian or so.
            scaling = np.diag(curvature.diagonal() + 1e-9 * curvature.max() + best.misfit + 1e-12)
            for _ in range(8):
                angles = np.linalg.solve(curvature + damping * scaling, -gradient)
                update = np.eye(len(rotation)) + np.tensordot(angles, self.generators, 1)
                trial = self.attempt(polar(best.rotation @ update)[0])
                if trial.misfit < best.misfit:
                    break
                damping *= 8
            if trial.misfit >= (1 - least_gain) * best.misfit:
                return min(best, trial, key=lambda found: found.misfit)
            best, damping = trial, max(damping / 4, 1e-6)
        return best

    def best_of(self, starts: list[Floats], swaps: list[Floats]) -> _Trial:
        """Descend from each start, then from the best map after each swap, and last finely from the best."""
        found = [self.descend(start, *_ROUGH) for start in self._unseen(starts)]
        best = min(found, key=lambda trial: trial.misfit).rotation
        found += [self.descend(start, *_ROUGH) for start in self._unseen([best @ swap for swap in swaps])]
        return self.descend(min(found, key=lambda trial: trial.misfit).rotation, *_FINE)

    def distance(self, first: Floats, second: Floats) -> float:
        """Return the root mean square distance between the rows' images under two maps."""
        return float(np.sqrt(self.variances @ ((first - second) ** 2).sum(axis=1)))

    def _unseen(self, starts: list[Floats]) -> Iterator[Floats]:
        for start in starts:
            # Move the start to agree with the anchors, in the directions that they determine.
            start = polar(self.points.T @ self.images + ANCHOR_MARGIN / 4 * start)[0]
            if all(self.distance(start, other) > _SAME_START for other in self.started):
                self.started.append(start)
                yield start


def find_rotation(
    source: WeightedPoints, target: WeightedPoints, points: Floats, images: Floats
) -> tuple[Floats, float, float]:
    """Return the orthogonal `R` that fits the source best to the target, its margin and the overdispersion.

    The margin is how much worse the best clearly different map fits, over the most that noise could explain.
    The overdispersion is the misfit of the shapes, over what sampling alone would give.
    The samples are centred, of radius 1 and on their principal axes. `points @ R - images` are the errors
    at the anchors, in standard errors.
    """
    (X, a, n), (Y, b, m) = source, target
    degree, variances = choose_degree(X.shape[1], min(n, m)), a @ X**2
    fit = MomentFit.between(source, target, degree)
    target_frames = _frames(Y, b)

    search = _Search(fit, variances, points, images)
    best = search.best_of(_starts(fit, _frames(X, a), target_frames), _swaps(target_frames))
    overdispersion = best.shape_misfit / fit.dof

    same_answer = np.clip(_SAME_ANSWER_ERRORS * np.sqrt(1 / n + 1 / m), _ALWAYS_SAME, _NEVER_SAME)
    rivals = [
        trial for trial in search.trials if search.distance(trial.rotation, best.rotation) > same_answer
    ]
    margins = np.maximum(
        _margins([trial.shape_misfit for trial in rivals], best.shape_misfit, fit.dof),
        [(trial.anchor_misfit - best.anchor_misfit) / ANCHOR_MARGIN for trial in rivals],
    )
    # A plain difference in variance or skewness can hide in the noise of hundreds of higher moments.
    for lower in range(2, min(4, degree)):
        if len(close := np.flatnonzero(margins <= 1)):
            fit = MomentFit.between(source, target, lower)
            misfits = [fit.misfit(rivals[rival].rotation) for rival in close]
            margins[close] = np.maximum(margins[close], _margins(misfits, fit.misfit(best.rotation), fit.dof))
    return best.rotation, float(margins.clip(0).min(initial=np.inf)), overdispersion


def _margins(misfits: list[float], best: float, dof: float) -> Floats:
    """Return the excess of each misfit over the best, in units of what an equally good map could have."""
    # Whatever the best map leaves unexplained is noise too. Copies of one sample have next to none.
    noise = max(_MARGIN * np.sqrt(dof) + _TAIL_MARGIN, 2 * best - dof)
    return (np.array(misfits) - best) / min(noise, 1e4 * best + 1e-6)


def _starts(fit: MomentFit, source_frames: list[Floats], target_frames: list[Floats]) -> list[Floats]:
    """Return maps that lay the source's axes on the target's, and some random ones."""
    n_columns = len(source_frames[0])
    mirrored = min(n_columns, _MIRRORED_AXES)
    signs = np.ones((2**mirrored, n_columns))
    signs[:, :mirrored] = list(product([1, -1], repeat=mirrored))
    # A central symmetry mirrors all axes at once.
    signs = np.r_[signs, -signs[:1]] if n_columns > mirrored else signs

    starts: list[Floats] = []
    for source_axes, target_axes in zip(source_frames, target_frames, strict=True):
        starts.extend(sorted((source_axes * signs[:, None]) @ target_axes.T, key=fit.misfit)[:_BEST_MIRRORS])
    if n_columns > 1:
        starts.extend(ortho_group.rvs(n_columns, max(_RANDOM_STARTS // n_columns, 2), random_state=0))
    return starts


def _swaps(frames: list[Floats]) -> list[Floats]:
    """Return the mirrors that exchange two consecutive axes. They find the rival if two columns are alike."""
    normals = np.concatenate([np.diff(axes.T, axis=0) for axes in frames])
    return [np.eye(len(normal)) - np.outer(normal, normal) for normal in normals]


def _frames(points: Floats, mass: Floats) -> list[Floats]:
    """Return the axes of the sample's variance and of its skewness, each pointing to its longer tail."""
    # Damped, the far rows of a heavy tail do not decide the axes.
    mass = mass / (1 + (points**2).sum(axis=1)) ** 1.5
    skewness = np.stack([(points.T * (mass * column)) @ points for column in points.T])
    flat = skewness.reshape(len(skewness), -1)
    frames = np.eye(len(flat)), np.linalg.eigh(flat @ flat.T)[1]
    return [
        axes * np.copysign(1, np.einsum("ijk,ia,ja,ka->a", skewness, axes, axes, axes)) for axes in frames
    ]
