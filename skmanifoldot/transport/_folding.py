"""A smooth, folded map onto a density with a jump: Moosmüller, Dietrich and Kevrekidis (2019), appendix A.

In levels of the source, it follows the target's quantiles up to the jump (T₁), climbs the rest of them at
the slope it arrived with (T₂), and comes back down to the jump (T₃).
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from scipy.interpolate import CubicHermiteSpline, PchipInterpolator

from skmanifoldot._typing import Floats, Integers
from skmanifoldot.density._binning import inner_atoms
from skmanifoldot.density._distributions import Law
from skmanifoldot.density._fold import crowded_ends, jump_below_pole
from skmanifoldot.density._samples import Samples
from skmanifoldot.density.singularities import find_singularities

# A one-sided density is read from at least this many distinct values.
_FEWEST_VALUES = 10
# The relative error of a parabola's end slope, fitted to the quantiles of k rows, is this over √k.
_SLOPE_NOISE = 2.4
# A window is unbiased if it is within this many standard errors of each narrower one (Lepski's rule).
_AGREEMENT = 3.5
# Fewer rows than this give a slope too noisy to check a wider window against.
_FEWEST_ROWS = 100
# Sets the widest window: a fifth of the mass at 25,000 rows.
_WIDEST = 1.5
# Enough blocks to measure the scatter of their widths to well within a factor of two.
_BLOCKS = 40
# A pole with less than this fraction of the rows beyond it is at an end, and those rows are outliers.
_OUTLIER_FRACTION = 0.005
# A density that falls by fewer standard errors than this may be level.
_CLEAR_FALL = 3.0


@dataclass(frozen=True)
class Step:
    """A density's limits on both sides of `location`."""

    location: float
    below: float
    above: float


@dataclass(frozen=True)
class FoldedMap:
    """The map, from the target's quantiles below and above its jump. `junction` and `fold` are levels."""

    source: Law
    target: Samples
    lower: CubicHermiteSpline
    upper: CubicHermiteSpline
    junction: float
    fold: float

    def forward(self, values: Floats, segments: Integers | None = None) -> Floats:
        """Map finite values of the source."""
        levels = self.source.levels(values, segments)[0]
        folded = np.interp(levels, [self.junction, self.fold, 1], [self.junction, 1, self.junction])
        return np.where(levels < self.junction, self.lower(levels), self.upper(folded))


def find_step(rows: Floats, name: str) -> Step | None:
    """Return the upward jump in the density of `rows`, if there is one. A series must be in time order."""
    found = find_singularities(rows)
    locations, is_jump = found["location"].to_numpy(), (found["kind"] == "jump").to_numpy()
    low, high = np.quantile(rows, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION])
    inner = found[is_jump | ((low < locations) & (locations < high))]
    if len(inner) > 1:
        listed = ", ".join(f"a {row.kind} at {row.location:g}" for row in inner.itertuples())
        raise ValueError(
            f"The density of {name} has several {'jumps' if is_jump.sum() > 1 else 'singularities'} "
            f"({listed}), and one fold explains only one jump and the pole at the top. Unfold histories with "
            "DelayEmbedder and DiffusionMap, use CumulativeTransport1D, or choose one location with `jump`."
        )
    if is_jump.any():
        return step_at(rows, float(locations[is_jump][0]), name)
    poles = crowded_ends(rows) if found.empty else list(locations)
    return _step_of_fold(rows, poles[0], name) if len(poles) == 1 and inner.empty else None


def step_at(rows: Floats, location: float, name: str) -> Step | None:
    """Return the upward jump at `location`, or `None` if the density is level there."""
    values, counts = np.unique(rows, return_counts=True)
    split = np.searchsorted(values, location)
    if min(split, len(values) - split) < _FEWEST_VALUES:
        raise ValueError(
            f"jump={location:g} leaves fewer than {_FEWEST_VALUES} distinct values of {name} on one side. "
            f"Choose a location well inside its range, {values[0]:g} to {values[-1]:g}, "
            "or pass a larger sample."
        )
    # An atom is no part of the density.
    counts[1:-1] = np.where(inner_atoms(counts), np.minimum(counts[:-2], counts[2:]), counts[1:-1])
    ranks = (np.cumsum(counts) - counts / 2) / len(rows)
    # The nearest value on each side is left out: in rounded readings, its rows may be from both.
    sides = slice(split - 2, None, -1), slice(split + 1, None)
    level = np.interp(location, values, ranks)
    (below, low_error), (above, high_error) = (
        _end_density(np.abs(values[side] - location), np.abs(ranks[side] - level), len(rows))
        for side in sides
    )
    step = Step(location, below, above)
    if np.log(below / above) > _CLEAR_FALL * np.hypot(low_error, high_error):
        raise _downward(step, name)
    return step if above > below else None


def _step_of_fold(rows: Floats, pole: float, name: str) -> Step | None:
    """Return the jump that goes with a pole at an end, in a sample too small for the full scan."""
    sign = 1 if pole > np.median(rows) else -1
    end = jump_below_pole(sign * rows, sign * pole)
    if end is None:
        return None
    location, far_side, pole_side = end
    if sign < 0:
        raise _downward(Step(-location, pole_side, far_side), name)
    return Step(location, far_side, pole_side)


def _downward(step: Step, name: str) -> ValueError:
    return ValueError(
        f"The density of {name} has a downward jump at {step.location:g}, from {step.below:.3g} to "
        f"{step.above:.3g}, but a fold at the top makes an upward one. Negate the target and the "
        "output, or use CumulativeTransport1D."
    )


def _end_density(distances: Floats, masses: Floats, n_rows: int) -> tuple[float, float]:
    """Return the density at distance zero and its relative error, from the widest window that is unbiased."""
    # A window that grows like n to the power 4/5 balances a parabola's bias against its noise.
    widest = min(len(masses), max(_FEWEST_VALUES, int(np.searchsorted(masses, _WIDEST * n_rows**-0.2))))
    sizes = widest >> np.arange(int(np.log2(widest / (_FEWEST_VALUES - 1))) + 1)
    sizes = sizes[(masses[sizes - 1] * n_rows >= _FEWEST_ROWS) | (sizes == widest)]
    slopes = np.array([Polynomial.fit(masses[:size], distances[:size], 2).deriv()(0) for size in sizes])
    errors = (
        _SLOPE_NOISE
        * _randomness(distances[:widest], masses[:widest], n_rows)
        / np.sqrt(masses[sizes - 1] * n_rows)
    )
    for window, slope in enumerate(slopes):
        if (np.abs(slopes - slope) < _AGREEMENT * errors * slope)[window:].all():
            return 1 / slope, errors[window]
    # Every parabola bends back at the jump: the density is very high there, and a secant is all there is.
    return masses[sizes[-1] - 1] / distances[sizes[-1] - 1], errors[-1]


def _randomness(distances: Floats, masses: Floats, n_rows: int) -> float:
    """Return 1 for random rows, and less for evenly placed ones, where a narrow window is exact."""
    widths = np.diff(np.interp(np.linspace(masses[0], masses[-1], _BLOCKS + 1), masses, distances))
    scatter = np.std(np.diff(np.log(widths))) / np.sqrt(2 * _BLOCKS / (masses[-1] * n_rows))
    return float(np.clip(2 * scatter, 1 / _BLOCKS, 1))


def fold_map(source: Law, rows: Floats, step: Step) -> FoldedMap:
    """Build the map onto a sample whose density steps up."""
    target = Samples.of(rows[:, None])
    junction = float(target.levels(np.array([step.location]))[0][0])
    lower = _smooth_quantiles(target, junction, 0.0, step.location, 1 / step.below)
    upper = _smooth_quantiles(target, junction, 1.0, step.location, 1 / step.above)
    # Equation (14), with the curves' own slopes so that the pieces meet exactly.
    ratio = min(1.0, float(upper(junction, 1) / lower(junction, 1)))
    return FoldedMap(source, target, lower, upper, junction, junction + (1 - junction) * ratio)


def _smooth_quantiles(
    target: Samples, junction: float, end: float, jump: float, slope: float
) -> CubicHermiteSpline:
    """Return a monotone C¹ curve through the quantiles from the jump, where it has `slope`, to one `end`.

    A sample's own quantiles have a corner at every row. The knots crowd toward the end, to follow a tail.
    """
    n_inside = abs(end - junction) * target.sizes[0]
    # With this many pieces, the curve's error in mass shrinks faster than the sample's own.
    n_pieces = int(np.ceil(n_inside**0.4))
    halvings = np.arange(1, np.log2(n_inside / n_pieces))
    fractions = np.r_[np.arange(n_pieces, 0, -1), 0.5**halvings, 0] / n_pieces
    levels = end + (junction - end) * fractions
    values = np.r_[jump, target.quantiles(levels[1:])]
    ascending = slice(None, None, 1 if end else -1)
    slopes = PchipInterpolator(levels[ascending], values[ascending])(levels, 1)
    # A cubic stays monotone up to three times its secant (Fritsch and Carlson).
    secant = (values[1] - values[0]) / (levels[1] - levels[0])
    slopes[0] = min(slope, 3 * secant) if secant > 0 else slope
    # The map turns at the top. A pole there makes this slope zero anyway; without one, it rounds a corner.
    slopes[-1] *= 1 - end
    return CubicHermiteSpline(levels[ascending], values[ascending], slopes[ascending])
