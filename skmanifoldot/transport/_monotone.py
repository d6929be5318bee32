"""Maps of one variable that carry each value to the same level of another distribution.

One object holds a map for each segment of its distributions, and takes the segment of each value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, ndtri

from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot.density._distributions import Law
from skmanifoldot.density._samples import Samples, in_first

# Extrapolation follows the secant over the outer tenth of the mass. The last two rows alone would be noise.
_SECANT_LEVELS = np.array([0, 0.1, 0.9, 1])
# The places among those of the two ends, and of the point inside each.
_SECANT_POINTS = np.array([[0, 3], [1, 2]])
# Scores follow the secant for this many deviations beyond the range, which the target's draws rarely pass.
_STRAIGHT_DEVIATIONS = 2.0
# A deviation is measured at most this far out, where all of SciPy's quantiles are resolved.
_FARTHEST_SCORE = 6.0
# The slow growth beyond is inverted up to 1e100 deviations, short of an overflow.
_SLOWEST = np.log1p(np.log1p(1e100))
# Where the model's past is nearly dry, the ratio divides by nearly 0. So a result is at most the larger of
# these multiples of the target's quantile, and of the value itself in the target's unit.
_MOST_CHANGE, _MOST_BIAS = 2.0, 5.0
# Rounding noise lies between these fractions of the largest amount. The first is also a floor in any unit,
# for a sample that has nothing but noise.
LEAST_NOISE, _MOST_NOISE = 1e-12, 1e-6


@dataclass(frozen=True)
class MonotoneMap:
    """Carries each value of `source` to the value of `target` at the same level, or the opposite one.

    This is equation (5) of Moosmüller, Dietrich and Kevrekidis (2019).
    """

    source: Law
    target: Law
    increasing: Mask
    out_of_bounds: str
    splits_ties: bool
    keeps_sign: bool = True
    """Whether a sample of one sign holds the results on its side of 0."""

    def forward(self, values: Floats, segments: Integers, draws: Floats | None = None) -> Floats:
        """Map finite values of the source. `draws` place them within their ties."""
        moved = self._carry(values, segments, self.source, self.target, draws)
        if self.out_of_bounds == "clip":
            return moved
        rows, inputs, outputs = _beyond(values, segments, self._secants)
        if len(rows):
            line = _along(values[rows], inputs, outputs)
            moved[rows] = self._bend(line, outputs, segments[rows]) if self.out_of_bounds == "auto" else line
        return moved

    def backward(self, values: Floats, segments: Integers) -> Floats:
        """Map finite values of the target back."""
        moved = self._carry(values, segments, self.target, self.source)
        if self.out_of_bounds == "clip":
            return moved
        secants = np.where(self.source.closed.T & (self.out_of_bounds == "auto"), np.nan, self._secants[::-1])
        # A falling map has its lowest output at the upper end.
        secants = np.where(self.increasing, secants, secants[:, :, ::-1])
        rows, outputs, inputs = _beyond(values, segments, secants)
        if self.out_of_bounds == "extrapolate":
            moved[rows] = _along(values[rows], outputs, inputs)
        elif len(rows):
            line = _along(self._bend(values[rows], outputs, segments[rows], undo=True), outputs, inputs)
            moved[rows] = np.where(self._signs(self.source, segments[rows]) * line < 0, 0, line)
        return moved

    def _carry(
        self, values: Floats, segments: Integers, origin: Law, destination: Law, draws: Floats | None = None
    ) -> Floats:
        below, above = origin.levels(values, segments, draws)
        if not self.increasing.all():
            below, above = np.where(self.increasing[segments], (below, above), (above, below))
        moved = destination.quantiles(below, above, segments)
        if not self.splits_ties:
            _keep_shared_atoms(values, moved, segments, self.source, self.target, self.increasing)
        return moved

    @cached_property
    def _secants(self) -> Floats:
        """Inputs and outputs by point (the end, one inside it), side and map. NaN where the map stops."""
        segments = np.repeat(np.arange(len(self.increasing)), 4)
        draws = np.tile([0, 0.5, 0.5, 1], len(self.increasing))
        levels = np.tile(_SECANT_LEVELS, (len(self.increasing), 1))
        if sample := next((law for law in (self.source, self.target) if isinstance(law, Samples)), None):
            ends = sample.levels(np.repeat(sample.ends, 2), segments, draws)[0].reshape(-1, 4)
            levels = ends[:, :1] + (ends[:, 3:] - ends[:, :1]) * levels
        inputs = self.source.quantiles(levels.ravel(), None, segments)
        outputs = self._carry(inputs, segments, self.source, self.target, draws if self.splits_ties else None)
        secants = np.array([points.reshape(-1, 4).T[_SECANT_POINTS] for points in (inputs, outputs)])
        if self.out_of_bounds == "auto":
            closed = self.target.closed.T
            return np.where(np.where(self.increasing, closed, closed[::-1]), np.nan, secants)
        return secants

    def _bend(self, values: Floats, secants: Floats, segments: Integers, undo: bool = False) -> Floats:
        """Hold back values on the straight line beyond the range, or `undo` that."""
        end, inner = secants
        if not isinstance(self.target, Samples):
            # A deviation is the step that adds 1 to the normal score, so it is long in a heavy tail.
            below, above = self.target.levels(end)
            scores = np.sign(end - inner) * np.minimum(-ndtri(np.minimum(below, above)), _FARTHEST_SCORE)
            steps = np.array([scores, scores + _STRAIGHT_DEVIATIONS * np.sign(end - inner)])
            near, far = self.target.quantiles(ndtr(steps), ndtr(-steps))
            return _slowed(values, end + far - near, (far - near) / _STRAIGHT_DEVIATIONS, undo)
        signs, has_zero = self._signs(self.target, segments), (self.target.ends[segments] == 0).any(axis=1)
        values = np.where(has_zero & (signs * values < 0), 0, values)
        is_low = ~has_zero & (signs * values < signs * end / 2) & (signs * end < signs * inner)
        values[is_low] = _decayed(values[is_low], end[is_low], inner[is_low], undo)
        return values

    def _signs(self, law: Law, segments: Integers) -> Floats:
        """Return 1 or -1 where a sample has that sign throughout, and else 0."""
        low, high = np.broadcast_to(law.ends, (len(self.increasing), 2))[segments].T
        return ((low >= 0) * 1.0 - (high <= 0)) * self.keeps_sign


def _beyond(values: Floats, segments: Integers, secants: Floats) -> tuple[Integers, Floats, Floats]:
    """Return the values that lie past the end of a secant, with that secant's starts and their images."""
    low, high = secants[0, 0]
    rows = np.flatnonzero((values < low[segments]) | (values > high[segments]))
    starts, images = secants[:, :, np.where(values[rows] > high[segments[rows]], 1, 0), segments[rows]]
    has_slope = starts[0] != starts[1]
    return rows[has_slope], starts[:, has_slope], images[:, has_slope]


def _along(values: Floats, starts: Floats, images: Floats) -> Floats:
    return images[0] + (images[0] - images[1]) / (starts[0] - starts[1]) * (values - starts[0])


def _slowed(values: Floats, knee: Floats, deviation: Floats, undo: bool) -> Floats:
    """Past the knee, grow like the logarithm of a logarithm, so that a heavy tail has moderate scores."""
    excess = np.divide(values - knee, deviation, out=np.zeros(len(values)), where=deviation != 0).clip(0)
    slowed = np.expm1(np.expm1(np.minimum(excess, _SLOWEST))) if undo else np.log1p(np.log1p(excess))
    return np.where(excess > 0, knee + deviation * slowed, values)


def _decayed(values: Floats, end: Floats, inner: Floats, undo: bool) -> Floats:
    """From half way to 0, fall by the secant's factor in place of its difference, and so never get there."""
    knee, factor = end / 2, np.maximum(end / inner, np.finfo(float).tiny)
    if not undo:
        return knee * factor ** ((values - knee) / (end - inner))
    # Nothing maps to 0 or beyond. Such values count as the least positive number, which keeps their order.
    return knee + (end - inner) * np.log(np.maximum(values / knee, np.finfo(float).tiny)) / np.log(factor)


def _keep_shared_atoms(
    values: Floats, moved: Floats, segments: Integers, source: Law, target: Law, increasing: Mask
) -> None:
    """Leave a value in its place if the source ends there and the target has an atom there."""
    ends = source.ends
    if isinstance(source, Samples):
        # Rounding can leave a few of its rows just beyond the atom.
        slack = _MOST_NOISE * (ends[:, 1:] - ends[:, :1]) * [1, -1]
        ends = target.ends.clip(np.minimum(ends, ends + slack), np.maximum(ends, ends + slack))
    shared = (ends == target.ends) & increasing[:, None]
    if shared.any():
        ends = np.where(shared & target.atoms, target.ends, np.nan)
        low, high = ends[:, 0][segments], ends[:, 1][segments]
        np.copyto(moved, low, where=values <= low)
        np.copyto(moved, high, where=values >= high)


@dataclass(frozen=True)
class DeltaMap:
    """Quantile delta mapping of the values of a `period`: Cannon, Sobie and Murdock (2015)."""

    source: Law
    target: Law
    period: Samples
    factors: Floats | None
    """For ratios, the target's amount on a wet day over the source's. `None` preserves differences."""
    out_of_bounds: str
    splits_ties: bool

    def forward(self, values: Floats, segments: Integers, draws: Floats | None = None) -> Floats:
        """Give each value the target's quantile at its level, and its own change from the source's."""
        if self.out_of_bounds == "clip":
            values = values.clip(*self.period.ends[segments].T)
        levels = self.period.levels(values, segments, draws)
        modelled, observed = (law.quantiles(*levels, segments) for law in (self.source, self.target))
        if self.factors is None:
            moved = observed + (values - modelled)
        else:
            moved = self._scale(values, modelled, observed, self.factors[segments], segments)
        if self.out_of_bounds == "extrapolate":
            return moved
        if not self.splits_ties:
            _keep_shared_atoms(values, moved, segments, self.period, self.target, np.ones(1, dtype=bool))
        return moved.clip(*self._limits[:, segments]) if self.target.closed.any() else moved

    def backward(self, values: Floats, segments: Integers) -> Floats:
        """Return the period's values at the ranks that these have among its images."""
        moved = self._by_rank.backward(values, segments)
        return moved if self.factors is None else moved.clip(0)

    def _scale(
        self, values: Floats, modelled: Floats, observed: Floats, factors: Floats, segments: Integers
    ) -> Floats:
        values, modelled, observed = (
            amounts * (amounts > (noise(law)[segments] if isinstance(law, Samples) else 0)) + 0.0
            for amounts, law in ((values, self.period), (modelled, self.source), (observed, self.target))
        )
        if isinstance(self.source, Samples):
            # Noise of one sign does not show its size. It must not pass for rain on a day observed as dry.
            past, own = (_MOST_NOISE * law.ends[:, 1] for law in (self.source, self.period))
            modelled[(observed == 0) & (modelled < past[segments]) & (values > own[segments])] = 0
        change = np.divide(values, modelled, out=np.zeros(len(values)), where=modelled > 0)
        limit = np.maximum(_MOST_CHANGE * observed, _MOST_BIAS * factors * values)
        # Where the model's past is dry there is no ratio, and its new rain comes on top of the observed.
        added = (observed + factors * values) * (self.splits_ties | (values > 0))
        return np.where(modelled > 0, np.minimum(observed * change, limit), added)

    @cached_property
    def _limits(self) -> Floats:
        ends = self.target.ends
        # A constant target, such as an ice-free month, is a limit only on the side away from the model.
        is_outside = (ends - self.period.ends.mean(axis=1, keepdims=True)) * [-1, 1] >= 0
        closed = self.target.closed & (is_outside | (ends[:, :1] != ends[:, 1:]))
        return np.where(closed, ends, [-np.inf, np.inf]).T

    @cached_property
    def _by_rank(self) -> MonotoneMap:
        each = np.ones_like(self.period.sizes)
        images = self.period.pooled(each, partial(evenly, self))
        return MonotoneMap(
            self.period, images, each > 0, self.out_of_bounds, self.splits_ties, keeps_sign=False
        )


def noise(amounts: Samples) -> Floats:
    """Return the amount in each segment up to which a value is a rounded 0. Negative ones show its size."""
    low, high = amounts.ends.T
    return np.clip(-2 * low, LEAST_NOISE * abs(high), np.maximum(_MOST_NOISE * high, LEAST_NOISE))


def evenly(maps: MonotoneMap | DeltaMap, values: Floats, segments: Integers) -> Floats:
    """Map ascending values, and cover every split tie evenly, by the multiples of the golden ratio."""
    draws = np.arange(len(values)) * (5**0.5 - 1) / 2 % 1 if maps.splits_ties else None
    return maps.forward(values, segments, draws)


def moving_cost(
    forward: Callable[..., Floats], law: Law, low: float = -np.inf, high: float = np.inf
) -> float:
    """Return the mean squared distance that a map moves a distribution, to within some bounds."""
    values, masses = law.nodes()
    return float(masses @ (forward(values, in_first(values)).clip(low, high) - values) ** 2)


def rank_covariance(x: Floats, y: Floats, weights: Floats) -> float:
    """Return the weighted covariance of the levels of `x` and `y`, which has the sign of Spearman's ρ."""
    products = weights.copy()
    for values in (x, y):
        ranks = np.unique(values, return_inverse=True)[1]
        masses = np.bincount(ranks, weights) / weights.sum()
        products *= (masses.cumsum() - masses / 2 - 0.5)[ranks]
    return float(products.sum() / weights.sum())
