"""Distributions of one variable behind one interface, whether SciPy's or a sample's.

A value's *level* is the mass below it, plus half its own. It travels with its complement, the mass
above, because a level near 1 has no digits left for the upper tail.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from skmanifoldot._typing import Floats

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
    """A SciPy distribution of one variable: classic or new style, continuous or discrete."""

    scipy: Any

    def _method(self, classic: str, new: str) -> Callable[[Floats], Floats]:
        return getattr(self.scipy, classic if hasattr(self.scipy, "ppf") else new)

    def levels(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the mass below each value and the mass above, with its own shared equally."""
        half_own = self.scipy.pmf(values) / 2 if hasattr(self.scipy, "pmf") else 0.0
        return self.scipy.cdf(values) - half_own, self._method("sf", "ccdf")(values) + half_own

    def quantiles(self, below: Floats, above: Floats | None = None) -> Floats:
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


class _Uniform(Distribution):
    def quantiles(self, below: Floats, above: Floats | None = None) -> Floats:
        return below.copy()


class _Normal(Distribution):
    def quantiles(self, below: Floats, above: Floats | None = None) -> Floats:
        tails = np.minimum(below, 1 - below if above is None else above)
        return np.copysign(special.ndtri(np.maximum(tails, _THINNEST_TAIL)), below - 0.5)


# These two have quantiles of their own, because SciPy's checks cost more than the rest of a transport.
_NAMED = {"uniform": _Uniform(stats.uniform()), "normal": _Normal(stats.norm())}


def _tail_quantiles(inverse: Callable[[Floats], Floats], tails: Floats) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        values = np.asarray(inverse(np.maximum(tails, _THINNEST_TAIL)), dtype=np.float64)
    unresolved = ~np.isfinite(values)
    if unresolved.any():
        values[unresolved] = inverse(np.maximum(tails[unresolved], _RESOLVED_TAIL))
    return values


@dataclass(frozen=True)
class Sample:
    """A sample's distribution: a broken line through ascending `values` and their `ranks` in (0, 1).

    A value that is listed twice is an atom, and holds all the levels between its two ranks.
    """

    values: Floats
    ranks: Floats

    @classmethod
    def keeping_atoms(cls, values: Floats) -> "Sample":
        """Give each row its own rank, so that the quantiles repeat a value as often as the sample does."""
        values = np.sort(values)
        inside_a_tie = np.zeros(len(values), dtype=bool)
        inside_a_tie[1:-1] = values[:-2] == values[2:]
        rows = np.flatnonzero(~inside_a_tie)
        return cls(values[rows], (rows + 0.5) / len(values))

    def levels(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the mass below each value and the mass above. Ascending values go fastest."""
        values = np.clip(values, self.values[0], self.values[-1])
        below = np.interp(values, self.values, self.ranks)
        atoms = np.flatnonzero(self.values[1:] == self.values[:-1])
        if len(atoms):
            nearest = atoms[np.searchsorted(self.values[atoms[:-1]], values)]
            middle = (self.ranks[nearest] + self.ranks[nearest + 1]) / 2
            below = np.where(self.values[nearest] == values, middle, below)
        return below, 1 - below

    def quantiles(self, below: Floats, above: Floats | None = None) -> Floats:
        """Return the value at each level. No sample has a tail so thin that it needs `above`."""
        return np.interp(below, self.ranks, self.values)

    def rows(self) -> Floats:
        """Return the ascending rows of a sample that has kept its atoms."""
        n_rows = round(0.5 / self.ranks[0])
        return self.quantiles((np.arange(n_rows) + 0.5) / n_rows)


Law = Distribution | Sample


def merge_ties(values: Floats, weights: Floats) -> tuple[Sample, Floats]:
    """Return the sample with each distinct value once, at the middle of its mass, and those masses.

    Its levels rise strictly and continuously, so they can be inverted. The weights must be positive.
    """
    if weights.min() == weights.max():
        values, weights = np.sort(values), np.ones(len(values))
    else:
        order = np.argsort(values)
        values, weights = values[order], weights[order]
    first = np.r_[True, values[1:] != values[:-1]]
    if not first.all():
        values, weights = values[first], np.add.reduceat(weights, np.flatnonzero(first))
    cumulative = np.cumsum(weights)
    return Sample(values, (cumulative - weights / 2) / cumulative[-1]), weights / cumulative[-1]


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
