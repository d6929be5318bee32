"""Distributions of one variable behind one interface, whether SciPy's or a sample's.

A value's *level* is the mass below it, plus half its own. It travels with its complement, the mass
above, because a level near 1 has no digits left for the upper tail.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

from skmanifoldot._typing import Floats, Mask
from skmanifoldot.density._samples import Samples

# Levels stop here, 11 standard deviations out on a normal, so that no value maps to infinity.
_THINNEST_TAIL = 1e-30
# Some SciPy quantiles are computed from `1 - tail`, and resolve no tail thinner than this.
_RESOLVED_TAIL = 2.0**-53
# Normal scores at which a distribution is averaged: dense in the bulk, and far into both tails.
_SCORES = np.linspace(-7.5, 7.5, 6001)
# This many quantiles stand in for a distribution where a sample is needed, and show a jump of a fifth.
_STAND_IN_ROWS = 50_000


@dataclass(frozen=True)
class Distribution:
    """A SciPy distribution of one variable: classic or new style, continuous or discrete.

    It has the methods of `Samples`, and is the same in every segment.
    """

    scipy: Any

    def _method(self, classic: str, new: str) -> Callable[[Floats], Floats]:
        return getattr(self.scipy, classic if hasattr(self.scipy, "ppf") else new)

    @cached_property
    def ends(self) -> Floats:
        """The edges of the support."""
        return np.array(self.scipy.support(), dtype=np.float64).reshape(1, 2)

    @cached_property
    def atoms(self) -> Mask:
        """Whether the distribution is discrete, for each end."""
        # Of SciPy's newer distributions the continuous ones have a mass function too, which is 0.
        is_discrete = hasattr(self.scipy, "pmf") and self.scipy.pmf(self.quantiles(np.full(1, 0.5)))[0] > 0
        return np.full((1, 2), is_discrete)

    @property
    def closed(self) -> Mask:
        """Whether a straight line past each end would give values that the distribution cannot have."""
        return self.atoms | np.isfinite(self.ends)

    def levels(self, values: Floats, segments: Any = None, draws: Any = None) -> tuple[Floats, Floats]:
        """Return the mass below each value and the mass above. `draws` divide its own, by default equally."""
        own = self.scipy.pmf(values) if hasattr(self.scipy, "pmf") else 0.0
        upper = own * (0.5 if draws is None else 1 - draws)
        return self.scipy.cdf(values) - upper, self._method("sf", "ccdf")(values) + upper

    def quantiles(self, below: Floats, above: Floats | None = None, segments: Any = None) -> Floats:
        """Return the finite value at each level; `above` is `1 - below`, where it is known more exactly."""
        above = 1 - below if above is None else above
        values = np.empty(below.shape)
        lower = below <= 0.5
        values[lower] = _tail_quantiles(self._method("ppf", "icdf"), below[lower])
        values[~lower] = _tail_quantiles(self._method("isf", "iccdf"), above[~lower])
        return values

    def nodes(self) -> tuple[Floats, Floats]:
        """Return ascending values, and weights that average a function of them over the distribution."""
        weights = stats.norm.pdf(_SCORES)
        return self.quantiles(stats.norm.cdf(_SCORES), stats.norm.sf(_SCORES)), weights / weights.sum()

    def rows(self) -> Floats:
        """Return an ascending sample of the distribution, without noise."""
        return self.quantiles((np.arange(_STAND_IN_ROWS) + 0.5) / _STAND_IN_ROWS)


# These two have quantiles of their own, because SciPy's checks cost more than the rest of a transport.
class _Uniform(Distribution):
    def quantiles(self, below: Floats, above: Floats | None = None, segments: Any = None) -> Floats:
        return below.copy()


class _Normal(Distribution):
    def quantiles(self, below: Floats, above: Floats | None = None, segments: Any = None) -> Floats:
        tails = np.minimum(below, 1 - below if above is None else above)
        return np.copysign(special.ndtri(np.maximum(tails, _THINNEST_TAIL)), below - 0.5)


Law = Distribution | Samples
_NAMED = {"uniform": _Uniform(stats.uniform()), "normal": _Normal(stats.norm())}


def _tail_quantiles(inverse: Callable[[Floats], Floats], tails: Floats) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        values = np.asarray(inverse(np.maximum(tails, _THINNEST_TAIL)), dtype=np.float64)
    unresolved = ~np.isfinite(values)
    if unresolved.any():
        values[unresolved] = inverse(np.maximum(tails[unresolved], _RESOLVED_TAIL))
    return values


def read_distribution(given: Any, name: str) -> Distribution | None:
    """Return the distribution that a name or a SciPy object stands for, and `None` for anything else."""
    if isinstance(given, str):
        if given not in _NAMED:
            raise ValueError(
                f"{name} must be 'uniform', 'normal', a sample or a SciPy distribution; got {given!r}."
            )
        return _NAMED[given]
    # The type is asked, since a data frame has an attribute for each of its columns.
    if not any(hasattr(type(given), method) for method in ("cdf", "rvs", "pdf")):
        return None
    if not hasattr(given, "support"):
        raise ValueError(
            f"{name} is a {type(given).__name__}, which has no quantiles. "
            "Pass a SciPy distribution of one variable, or a sample drawn from this one."
        )
    try:
        ends = np.asarray(given.support(), dtype=np.float64)
    except TypeError as error:
        raise ValueError(f"{name} lacks its parameters. Give them, as in scipy.stats.gamma(2).") from error
    if ends.size != 2:
        raise ValueError(
            f"{name} has arrays as parameters. Pass a list with one distribution for each column."
        )
    if np.isnan(ends).any():
        raise ValueError(f"{name} has parameters that SciPy does not allow, such as a negative scale.")
    return Distribution(given)


def read_distributions(given: Any, n_columns: int, name: str) -> list[Distribution] | None:
    """Return a distribution for each column, from one for all or a list of them; `None` for a sample."""
    is_list = isinstance(given, list | tuple)
    first = read_distribution(given[0] if is_list and given else given, name)
    if first is None or not is_list:
        return None if first is None else [first] * n_columns
    found = [law for item in given if (law := read_distribution(item, name))]
    if not len(found) == len(given) == n_columns:
        raise ValueError(
            f"{name} lists {len(found)} distributions among {len(given)} items, but X has {n_columns} "
            "columns. Pass one distribution for all columns, or one for each."
        )
    return found
