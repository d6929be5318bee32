"""The density of a function of a random variable."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.differentiate import derivative
from scipy.optimize.elementwise import find_root

from skmanifoldot._parallel import blocks
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.density._distributions import Distribution, read_distribution

Map = Callable[[Floats], Floats]

# Levels at which the map must be finite. They avoid round numbers, where a map is most often singular.
_BULK = (np.arange(200) + np.sqrt(0.5)) / 201
# A cell counts as straight when the map leaves its chord by less than this fraction of its rise.
_BEND = 0.05
# Where each cell is probed. The fractions are irrational, so that no periodic map meets its chord at both.
_PROBES = np.array([3 - np.sqrt(5), np.sqrt(2)]) / 2
# Each fold takes about a hundred nodes, so this allows for some ten thousand folds.
_MOST_NODES = 2_000_000
# The first step of a numerical derivative, as a fraction of the source's interquartile range.
_LONG_STEP = 0.01
# Tails are light if all but 1e-13 of the mass lies within this many interquartile ranges.
_LIGHT_TAILS = 100
# Light tails are followed for this many times that span: on a normal, to where the density underflows.
_TAIL_REACH = 2
_PREIMAGES_PER_BLOCK = 100_000
# A map's own rounding error, relative to its values.
_ROUNDING = 16 * np.finfo(float).eps


def pushforward_density(T: Map, source: Any, y: ArrayLike) -> Floats:
    """Evaluate the density of `T(x)`, where `x` has the distribution `source`.

    This is equation (6) of Moosmüller et al.: the sum of `f(x) / |T'(x)|` over all `x` that `T` maps to
    `y`. `T` may fold any number of times.

    Parameters
    ----------
    T : callable
        A smooth function of one variable that works on arrays, element by element.
    source : {"uniform", "normal"} or SciPy distribution
        A continuous distribution of one variable.
    y : array-like
        Where to evaluate the density.

    Returns
    -------
    ndarray
        The density, in the shape of `y`: infinite at the value of a fold, and NaN where `y` is.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, equation (6). arXiv:1907.08260.

    Examples
    --------
    >>> from skmanifoldot import pushforward_density
    >>> from skmanifoldot.datasets import fold
    >>> pushforward_density(fold, "uniform", [0.4999, 0.5001, 1, 2]).round(3)
    array([0.333, 1.   ,   inf, 0.   ])
    """
    if not callable(T):
        raise ValueError(f"T must be a function of one variable; got {T!r}.")
    law = _read_source(source)
    wanted = np.asarray(y, dtype=np.float64)
    order = np.argsort(wanted, axis=None)
    heights = wanted.ravel()[order]

    nodes, images, noise = _straight_cells(T, law)
    density = np.zeros(len(heights))
    turns = _turns(images)
    for block in blocks(len(heights), max(1, _PREIMAGES_PER_BLOCK // (len(turns) + 1))):
        hits, cells = _crossings(images, turns, heights[block])
        terms = _preimage_densities(T, law, heights[block][hits], nodes[cells], nodes[cells + 1])
        density[block] = np.bincount(hits, terms, minlength=block.stop - block.start)
    for turn in turns[law.scipy.pdf(nodes[turns]) > 0]:
        blur = noise + _ROUNDING * abs(images[turn])
        density[slice(*np.searchsorted(heights, images[turn] + np.array([-blur, blur])))] = np.inf

    result = np.empty(wanted.shape)
    result.flat[order] = np.where(np.isnan(heights), np.nan, density)
    return result[()]


def _read_source(source: Any) -> Distribution:
    law = read_distribution(source, "source")
    if law is None or not hasattr(law.scipy, "pdf") or np.isinf(law.scipy.pdf(law.quantiles(_BULK))).all():
        raise ValueError(
            "source must have a density: pass 'uniform', 'normal' or a continuous SciPy distribution. "
            "For a sample, scipy.stats.rv_histogram(numpy.histogram(sample)) is one."
        )
    return law


def _spread(law: Distribution) -> float:
    return float(np.ptp(law.quantiles(np.array([0.25, 0.75]))))


def _straight_cells(T: Map, law: Distribution) -> tuple[Floats, Floats, float]:
    """Return nodes between which `T` is nearly straight, their images, and the rounding error in those.

    No cell with a fold is straight, so the splitting also finds each fold, to the last digit of its value.
    """
    noise = _ROUNDING * float(np.median(np.abs(_evaluate(T, law.quantiles(_BULK)))))
    nodes = law.nodes()[0]
    # A light tail is followed much further. A heavy one would take in too many folds of a periodic map.
    reach = np.ptp(nodes) * np.linspace(0, _TAIL_REACH, 100)
    tails = np.r_[nodes[0] - reach, nodes[-1] + reach]
    if np.ptp(nodes) < _LIGHT_TAILS * _spread(law):
        nodes = np.r_[nodes, tails[law.scipy.pdf(tails) > 0]]
    nodes = np.union1d(nodes, law.ends[np.isfinite(law.ends)])
    with np.errstate(all="ignore"):
        images = np.asarray(T(nodes), dtype=np.float64)
    # A map such as the logarithm is infinite at an end of the support, and others overflow in a far tail.
    nodes, images = nodes[np.isfinite(images)], images[np.isfinite(images)]

    found, n_nodes = [np.stack([nodes, images])], len(nodes)
    cells = np.stack([found[0][:, :-1], found[0][:, 1:]], axis=-1)
    while cells.size:
        probes, chords = cells[..., :1] + np.diff(cells) * _PROBES
        values = _evaluate(T, probes)
        allowed = _BEND * np.abs(np.diff(cells[1])) + noise + _ROUNDING * np.abs(values)
        divisible = (cells[0, :, 0] < probes[:, 0]) & (probes[:, 1] < cells[0, :, 1])
        bent = (np.abs(values - chords) > allowed).any(axis=1) & divisible
        new = np.stack([probes[bent], values[bent]])
        found.append(new.reshape(2, -1))
        n_nodes += new[0].size
        if n_nodes > _MOST_NODES:
            raise ValueError(
                f"T is still not resolved by {_MOST_NODES:,} points: it is noisy, or folds too often. "
                "Pass a smooth float64 function, or truncate the source's tails."
            )
        split = np.concatenate([cells[:, bent, :1], new, cells[:, bent, 1:]], axis=-1)
        cells = np.stack([split[..., :-1], split[..., 1:]], axis=-1).reshape(2, -1, 2)
    nodes, images = np.concatenate(found, axis=1)
    nodes, first = np.unique(nodes, return_index=True)
    if np.ptp(images) == 0:
        raise ValueError("T is constant on the source, so its image is an atom and has no density.")
    return nodes, images[first], noise


def _evaluate(T: Map, x: Floats) -> Floats:
    values = np.asarray(T(x.ravel()), dtype=np.float64)
    if values.shape != (x.size,):
        raise ValueError(f"T returned shape {values.shape} for {x.size} points. Return one value for each.")
    if not np.isfinite(values).all():
        raise ValueError(
            f"T is not finite at x = {x.ravel()[~np.isfinite(values)][0]:g}. "
            "Pass a source that lies where T is defined."
        )
    return values.reshape(x.shape)


def _turns(images: Floats) -> Integers:
    """Return the nodes at which the images stop rising and fall, or the reverse."""
    moving = np.flatnonzero(np.diff(images))
    rising = images[moving + 1] > images[moving]
    return moving[1:][rising[1:] != rising[:-1]]


def _crossings(images: Floats, turns: Integers, heights: Floats) -> tuple[Integers, Integers]:
    """Return which of the ascending `heights` each monotone branch passes, and in which cells."""
    hits, cells = [], []
    for first, last in pairwise([0, *turns, len(images) - 1]):
        branch = np.arange(first, last + 1)[:: 1 if images[first] <= images[last] else -1]
        lowest, highest = images[branch[[0, -1]]]
        hits.append(np.arange(np.searchsorted(heights, lowest), np.searchsorted(heights, highest, "right")))
        above = np.searchsorted(images[branch], heights[hits[-1]]).clip(1, len(branch) - 1)
        cells.append(np.minimum(branch[above - 1], branch[above]))
    return np.concatenate(hits), np.concatenate(cells)


def _preimage_densities(T: Map, law: Distribution, heights: Floats, low: Floats, high: Floats) -> Floats:
    """Return `f(x) / |T'(x)|` at the `x` between `low` and `high` that maps to each height."""
    x = find_root(lambda x, height: _evaluate(T, x) - height, (low, high), args=(heights,)).x
    start, stop = law.scipy.support()

    def differentiate(x: Floats, step: Floats) -> Any:
        # T need not be defined outside the support, so differences at its ends look inward.
        inward = (x - step < start).astype(int) - (x + step > stop)
        return derivative(lambda x: _evaluate(T, x), x, initial_step=step, step_direction=inward)

    # A long step keeps rounding errors small. Where it fails, the map bends on the scale of its cell.
    slopes = differentiate(x, np.maximum(high - low, _LONG_STEP * _spread(law)))
    failed = ~slopes.success
    slopes.df[failed] = differentiate(x[failed], (high - low)[failed]).df
    mass = law.scipy.pdf(x)
    with np.errstate(divide="ignore"):
        return np.divide(mass, np.abs(slopes.df), out=np.zeros(len(x)), where=mass > 0)
