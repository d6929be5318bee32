"""Optimal transport of each column by its cumulative distribution."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from skmanifoldot._fitting import Sampling, fitting
from skmanifoldot._parallel import thread_count, thread_map
from skmanifoldot._typing import Floats, Mask
from skmanifoldot._validation import Columns, check_length, check_option, check_weights, require_y
from skmanifoldot.density._distributions import Law
from skmanifoldot.transport._base import InvertibleTransport
from skmanifoldot.transport._monotone import (
    DeltaMap,
    MonotoneMap,
    map_columns,
    moving_cost,
    rank_covariance,
    read_sources,
    read_targets,
)

# Rounding leaves a model's rain negative by less than this share of a heavy fall.
_NEGLIGIBLE = 0.01
# With fewer rows than this, a column takes less time than handing it to a thread.
_THREADED_ROWS = 20_000


class CumulativeTransport1D(InvertibleTransport):
    """Give each column a chosen distribution, by the monotone map that moves it least.

    The map is the source's cumulative distribution, then the target's quantiles. A value goes to the middle
    of its own mass, `(rank - 0.5) / n` without ties. No row is left out of the map, and NaN passes through.

    Read more in the :doc:`guide </guide/cumulative>`.

    Parameters
    ----------
    target : {"uniform", "normal"}, array-like or SciPy distribution, default="uniform"
        The distribution that the output shall have. A sample has one column for each column of `X`, or
        one for all, and its NaNs are ignored; a frame that has `X`'s column names is matched by name.
        A distribution may be continuous or discrete, and a list gives one to each column.
    source : {"uniform", "normal"}, array-like or SciPy distribution, default=None
        The distribution of the input, in the same forms. By default it is that of the training rows.
    increasing : bool or "auto", default=True
        The direction of the map. `"auto"` reads it, for each column, from the rank correlation with `y`.
    preserve : {"difference", "ratio"} or list, default=None
        Keep the change from `source` to the training rows, at each level `u` among those rows. This is
        quantile delta mapping, where `source` is a model's past and `target` the observed past. "difference"
        gives `x + Q_target(u) - Q_source(u)`. "ratio" gives `x * Q_target(u) / Q_source(u)`, but no more than
        the larger of `2 * Q_target(u)` and `5 * x`. A list has one of these, or None, for each column.
        Such a map need not be monotone, so `inverse_transform` goes by rank.
    out_of_bounds : {"auto", "clip", "extrapolate"}, default="auto"
        "clip" maps values beyond the source's range like its ends. "extrapolate" goes on along a straight
        line, with the slope of the map's outer tenth. So does "auto", except past an end that the target
        cannot cross: the edge of a distribution's support, or an atom such as dry days.
    n_jobs : int, default=None
        The number of threads. `None` is every core that the process may use.

    Attributes
    ----------
    cost_ : float
        The mean squared distance that the source moves, summed over the columns.
    increasing_ : ndarray of bool, shape (n_features,)
        The direction of each column's map.
    maps_ : list
        The map of each column, with its `source` and `target`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if `X` had names.

    See Also
    --------
    WassersteinTransport : Moves all columns together.
    GroupTransport : One map for each site, batch or season.
    FoldedTransport1D : A smooth map onto a density with a jump.
    sklearn.preprocessing.QuantileTransformer : Uniform or normal scores from a subsample's quantiles.

    References
    ----------
    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, equation (5). arXiv:1907.08260.

    Cannon, Sobie and Murdock (2015). Bias correction of GCM precipitation by quantile mapping: how well do
    methods preserve changes in quantiles and extremes? Journal of Climate 28, 6938.

    Examples
    --------
    >>> from skmanifoldot import CumulativeTransport1D
    >>> CumulativeTransport1D().fit_transform([[7], [1], [300], [20]]).ravel()
    array([0.375, 0.125, 0.875, 0.625])
    >>> model = CumulativeTransport1D(target=[10, 20, 40]).fit([[1], [2], [3]])
    >>> model.transform([[2.5]])
    array([[30.]])
    """

    _is_by_column = True

    def __init__(
        self,
        target: Any = "uniform",
        *,
        source: Any = None,
        increasing: bool | str = True,
        preserve: Any = None,
        out_of_bounds: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.target = target
        self.source = source
        self.increasing = increasing
        self.preserve = preserve
        self.out_of_bounds = out_of_bounds
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the map of each column.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows from the source or, with `preserve`, of the period to correct. NaNs are ignored.
        y : array-like of shape (n_samples,) or (n_samples, n_features), default=None
            Used by `increasing="auto"` alone: values that the output should rise with, NaN where unknown.
        sample_weight : array-like of shape (n_samples,), default=None
            The mass of each row.

        Returns
        -------
        self
        """
        check_option(self.increasing, "increasing", (True, False, "auto"))
        check_option(self.out_of_bounds, "out_of_bounds", ("auto", "clip", "extrapolate"))
        X = self._read(X, reset=True)
        weights = check_weights(sample_weight, len(X))

        columns, n_threads = Columns.of(self), self._threads(X)
        self.increasing_ = self._directions(X, y, weights, columns)
        preserved = self._preserved(columns)
        targets = read_targets(self.target, columns, n_threads)
        sources = read_sources(self.source, X, weights, columns, n_threads) if None in preserved else []
        if any(preserved):
            pasts = read_targets(self.source, columns, n_threads, "source")
            periods = read_sources(None, X, weights, columns, n_threads)

        def fit_column(column: int) -> tuple[Any, float]:
            transport: MonotoneMap | DeltaMap
            target, preserve = targets[column], preserved[column]
            law, values, masses = (periods if preserve else sources)[column]
            if preserve == "ratio":
                _refuse_negative({"X": law, "source": pasts[column], "target": target}, columns.label(column))
            if preserve:
                transport = DeltaMap(pasts[column], target, law, preserve, self.out_of_bounds)
            else:
                transport = MonotoneMap(law, target, self.increasing_[column], self.out_of_bounds)
            return transport, moving_cost(transport.forward, values, masses)

        maps, costs = zip(*thread_map(fit_column, range(columns.count), n_threads), strict=True)
        self.maps_, self.cost_ = list(maps), sum(costs)
        return self

    def _forward(self, X: Floats) -> Floats:
        return map_columns([transport.forward for transport in self.maps_], X, self._threads(X))

    def _backward(self, X: Floats) -> Floats:
        return map_columns([transport.backward for transport in self.maps_], X, self._threads(X))

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        return Sampling(sparse="y" if self.increasing == "auto" else None)

    def _threads(self, X: Floats) -> int:
        return 1 if self.n_jobs is None and len(X) < _THREADED_ROWS else thread_count(self.n_jobs)

    def _preserved(self, columns: Columns) -> list[Any]:
        is_list = isinstance(self.preserve, list | tuple | np.ndarray)
        preserved = list(self.preserve) if is_list else [self.preserve] * columns.count
        if len(preserved) != columns.count:
            raise ValueError(
                f"preserve has {len(preserved)} entries, but X has {columns.count} columns of readings. "
                "Pass one entry for all columns, or one for each."
            )
        for preserve, increasing in zip(preserved, self.increasing_, strict=True):
            if preserve is not None:
                check_option(preserve, "preserve", ("difference", "ratio"))
                if self.source is None or not increasing:
                    raise ValueError(
                        "preserve keeps the change from source to X under an increasing map. Pass the "
                        "model's past as source and the observed past as target, with increasing=True."
                    )
        return preserved

    def _directions(self, X: Floats, y: Any, weights: Floats, columns: Columns) -> Mask:
        if self.increasing != "auto":
            return np.full(X.shape[1], self.increasing)
        require_y(y, "increasing='auto'", "Pass a few known values as y, with NaN for the other rows.")
        y = columns.match(y, "y", broadcast=True, allow_nan=True)
        check_length(y, len(X), "y")
        increasing = np.ones(X.shape[1], dtype=bool)
        for column, (values, known) in enumerate(zip(X.T, y.T, strict=True)):
            present = ~np.isnan(values) & (weights > 0)
            paired = present & ~np.isnan(known)
            if paired.any() and np.ptp(values[paired]) > 0 and np.ptp(known[paired]) > 0:
                increasing[column] = rank_covariance(values[paired], known[paired], weights[paired]) >= 0
            elif present.any() and np.ptp(values[present]) > 0:
                raise ValueError(
                    f"y does not show the direction of column {columns.label(column)}. Give at least "
                    "two rows that differ in both X and y, or set increasing to True or False."
                )
        return increasing

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.increasing == "auto"
        return tags


def _refuse_negative(laws: dict[str, Law], column: str) -> None:
    for name, law in laws.items():
        low, high = law.quantiles(np.array([0.01, 0.999]))
        if low < -_NEGLIGIBLE * abs(high):
            raise ValueError(
                f"preserve='ratio' is for amounts, but {name} has negative values in column {column}. "
                "Use 'difference' there, or replace any code for missing readings with NaN."
            )
