"""The ground metric of a transport: tables of distances, and a *chart* in which they are Euclidean."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import iadd

import numpy as np
from scipy.spatial.distance import cdist

from skmanifoldot._compiled import compiled
from skmanifoldot._geometry.distances import squared_distances
from skmanifoldot._geometry.metrics import ANGULAR, BATCH_DEPENDENT, Metric, fix_scales, polar
from skmanifoldot._typing import Floats
from skmanifoldot.transport._plan import Measure

# Each of these metrics is the squared Euclidean distance in the chart, to this power.
_EXPONENTS = {"euclidean": 0.5, "sqeuclidean": 1.0} | dict.fromkeys(BATCH_DEPENDENT, 0.5)
_EXPONENTS |= dict.fromkeys(ANGULAR, 1.0)
# These depend only on the difference of two rows.
_NORMS = ("cityblock", "chebyshev", "minkowski")
# SciPy computes these one pair at a time, which is several times slower than a row at a time.
_ORDERS = {"cityblock": 1.0, "chebyshev": np.inf}
# In fewer columns than this, or up to this many terms in all, differences are faster than a matrix product.
_NARROW, _FEW_TERMS = 8, 2**18
# Targets that are compared with all rows before the next ones are, so that they stay in the cache.
_RUN = 256


@dataclass(frozen=True)
class GroundMetric:
    """A resolved metric, and the power `p` that makes it a cost. That is also the order of "minkowski"."""

    metric: Metric
    p: float
    # For a metric that standardises the rows: a centre, the factors or the matrix, and their inverse.
    scaling: tuple[Floats, Floats, Floats] | None = None

    @classmethod
    def of(cls, metric: Metric, p: float, source: Measure, target: Measure) -> "GroundMetric":
        """Fix what SciPy would estimate anew from each batch, from both samples."""
        if metric == "minkowski":
            metric = {1.0: "cityblock", 2.0: "euclidean"}.get(p, metric)
        if metric not in BATCH_DEPENDENT:
            return cls(metric, p)
        points, mass = np.r_[source.points, target.points], np.r_[source.mass, target.mass]
        return cls(metric, p, fix_scales(metric, points, mass))

    @property
    def is_euclidean(self) -> bool:
        """Whether neighbours are the Euclidean ones in the chart."""
        return self.metric == "geodesic" or (isinstance(self.metric, str) and self.metric in _EXPONENTS)

    @property
    def is_quadratic(self) -> bool:
        """Whether the cost is the squared Euclidean distance in the chart."""
        return self.is_euclidean and _EXPONENTS.get(str(self.metric), 0) * self.p == 1

    @property
    def is_flat(self) -> bool:
        """Whether straight lines in the chart are geodesics, so that a linear map there makes sense."""
        return self.metric != "geodesic" and (self.is_euclidean or self.metric in _NORMS)

    def chart(self, rows: Floats) -> Floats:
        """Return the coordinates that `distances` and `costs` take."""
        if self.scaling is not None:
            return _times(rows - self.scaling[0], self.scaling[1])
        return polar(self.metric, rows)[0]

    def unchart(self, like: Floats) -> "partial[Floats]":
        """Return the linear map from steps in the chart to steps among the rows `like`."""
        if self.scaling is not None:
            return partial(_times, factor=self.scaling[2])
        return partial(_times, factor=np.median(polar(self.metric, like)[1]))

    def distances(self, X: Floats, Y: Floats) -> Floats:
        """Return the table of distances under a metric that is not Euclidean."""
        if self.metric in _ORDERS:
            return self._checked(_norms_of_differences(X, Y, _ORDERS[str(self.metric)], False), self.p)
        if self.metric == "minkowski":
            return self.costs(X, Y) ** (1 / self.p)
        # SciPy takes a function that has the name of one of its metrics for that metric.
        metric = partial(self.metric) if callable(self.metric) else self.metric
        table = cdist(X, Y, metric)
        if metric == "jensenshannon":
            # Between nearly equal rows, SciPy takes the root of a divergence that has rounded to below 0.
            table[np.isnan(table)] = 0
        return self._checked(table, self.p)

    def uses_products(self, X: Floats, Y: Floats) -> bool:
        """Tell whether `costs` takes a matrix product, where a pair's rounding depends on other rows."""
        return self.is_euclidean and X.shape[1] >= _NARROW and X.size * len(Y) > _FEW_TERMS

    def costs(self, X: Floats, Y: Floats, allow_products: bool = True) -> Floats:
        """Return the table of costs."""
        if self.is_euclidean:
            power = _EXPONENTS[str(self.metric)] * self.p
            if allow_products and self.uses_products(X, Y):
                table = self._checked(squared_distances(X, Y), power)
            else:
                # The compiled root is three times as fast as NumPy's.
                is_rooted, power = (True, 1.0) if power == 0.5 else (False, power)
                table = self._checked(_norms_of_differences(X, Y, 2.0, is_rooted), power)
        elif self.metric == "minkowski":
            # SciPy's powers are several times slower, and it would take a root only for us to undo it.
            with np.errstate(over="ignore"):
                terms = (np.abs(x[:, None] - y) ** self.p for x, y in zip(X.T, Y.T, strict=True))
                return self._checked(reduce(iadd, terms), 1)
        else:
            table, power = self.distances(X, Y), self.p
        if power != 1:
            table **= power
        return table

    def _checked(self, table: Floats, power: float) -> Floats:
        if not (table.min() >= 0 and table.max() < 1e300 ** min(1 / power, 1)):
            raise ValueError(
                f"metric={self.metric!r} with p={self.p:g} gives costs that are negative, undefined or so "
                "large that they overflow. Rescale the data, drop such rows, or choose another metric or p."
            )
        return table


@compiled()
def _norms_of_differences(X: Floats, Y: Floats, order: float, is_rooted: bool) -> Floats:
    """Return the table of norms of order 1, 2 or infinity. Order 2 gives squares, unless `is_rooted`."""
    table, axes = np.empty((len(X), len(Y))), np.empty((X.shape[1], _RUN))
    for first in range(0, len(Y), _RUN):
        size = min(_RUN, len(Y) - first)
        for column in range(size):
            for axis in range(len(axes)):
                axes[axis, column] = Y[first + column, axis]
        for row in range(len(X)):
            norms = table[row, first : first + size]
            norms[:] = 0
            for axis in range(len(axes)):
                coordinate = X[row, axis]
                for column in range(size):
                    step = abs(coordinate - axes[axis, column])
                    term = step * step if order == 2 else step
                    norms[column] = max(norms[column], term) if order > 2 else norms[column] + term
            for column in range(size if is_rooted else 0):
                norms[column] = np.sqrt(norms[column])
    return table


def _times(rows: Floats, factor: Floats | float) -> Floats:
    return rows @ factor if np.ndim(factor) == 2 else rows * factor
