"""Optimal transport of each column by its cumulative distribution."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from skmanifoldot._fitting import Sampling, fitting
from skmanifoldot._groups import plain_labels
from skmanifoldot._splits import Split
from skmanifoldot._typing import Floats, Mask
from skmanifoldot._validation import (
    Columns,
    check_generator,
    check_length,
    check_option,
    check_weights,
    require_y,
)
from skmanifoldot.transport._base import InvertibleTransport
from skmanifoldot.transport._monotone import rank_covariance
from skmanifoldot.transport._quantile_maps import QuantileMaps, SampleTable, read_table, threads_for


class CumulativeTransport1D(InvertibleTransport):
    """Give each column a chosen distribution, by the monotone map that moves it least.

    The map is the source's cumulative distribution, then the target's quantiles. A value goes to the middle
    of its own mass, `(rank - 0.5) / n` without ties. No row is left out of the map, and NaN passes through,
    even a whole column of it.

    Read more in the :doc:`guide </guide/cumulative>`.

    Parameters
    ----------
    target : {"uniform", "normal"}, array-like or SciPy distribution, default="uniform"
        The distribution that the output shall have. A sample has one column for each column of `X`, or
        one for all, and its NaNs are ignored; a frame that has `X`'s column names is matched by name, and a
        DataArray by its coordinate. A distribution may be continuous or discrete, and a list gives one
        to each column.
    source : {"uniform", "normal"}, array-like or SciPy distribution, default=None
        The distribution of the input, in the same forms. By default it is that of the training rows.
    increasing : bool or "auto", default=True
        The direction of the map. `"auto"` reads it, for each column, from the rank correlation with `y`.
    preserve : {"difference", "ratio"} or list, default=None
        Keep the change from `source` to the training rows, at each level `u` among those rows. This is
        quantile delta mapping, where `source` is a model's past and `target` the observed past. "difference"
        gives `x + Q_target(u) - Q_source(u)`. "ratio" gives `x * Q_target(u) / Q_source(u)`, whatever the
        model's unit, and limits the factor where the source is nearly dry. A list has one of these, or None,
        for each column. Fit on the period to correct: after a fit on rows of `source`, others are refused.
        Such a map need not be monotone, so `inverse_transform` goes by rank.
    out_of_bounds : {"auto", "clip", "extrapolate"}, default="auto"
        "clip" maps values beyond the source's range like its ends. "extrapolate" goes on along a straight
        line, with the slope of the map's outer tenth. "auto" starts on that line, but bends short of 0 if a
        target sample has one sign, and slows down if the target is a distribution. It stops at the edge of a
        support and at an atom, such as dry days. Except with "extrapolate", those two limit `preserve` too.
    bounds : (low, high) or list of them, default=None
        Limits that the data cannot show, such as `(0, 100)` for humidity. Results beyond them are set to
        them. A list has a pair, or None, for each column. `None` in a pair leaves that end open.
    ties : {"keep", "split"}, default="keep"
        "keep" gives equal values equal results, and an atom at an end of the target keeps the values that
        equal it. "split" spreads equal values over their range of levels at random, so that the result has
        the target's fraction of dry days. A tied row's result then depends on its batch.
    random_state : int, RandomState instance or None, default=0
        Seeds the splitting of ties. A fitted model gives the same rows the same results every time.
    n_jobs : int, default=None
        The number of threads. `None` is every core that the process may use.

    Attributes
    ----------
    cost_ : float
        The mean squared distance that the source moves, summed over the columns.
    increasing_ : ndarray of bool, shape (n_features,)
        The direction of each column's map.
    maps_ : sequence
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
        bounds: Any = None,
        ties: str = "keep",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.target = target
        self.source = source
        self.increasing = increasing
        self.preserve = preserve
        self.out_of_bounds = out_of_bounds
        self.bounds = bounds
        self.ties = ties
        self.random_state = random_state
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
        X = self._read(X, reset=True)
        self.maps_ = self._fit_maps(X, y, sample_weight, Columns.of(self), {})
        self.increasing_ = self.maps_.increasing[:, 0]
        return self

    @property
    def cost_(self) -> float:
        """The mean squared distance that the source moves, computed when it is first read."""
        return self.maps_.cost

    def _fit_maps(
        self, X: Floats, y: Any, weights: Any, columns: Columns, splits: dict[str, Split], labels: Any = None
    ) -> QuantileMaps:
        """Return the maps of all groups. `splits` divides those of "X" and the samples that have groups."""
        weights, split = check_weights(weights, len(X)), splits.get("X") or Split.whole(len(X))
        check_option(self.increasing, "increasing", (True, False, "auto"))
        check_option(self.out_of_bounds, "out_of_bounds", ("auto", "clip", "extrapolate"))
        check_option(self.ties, "ties", ("keep", "split"))
        bounds = None if self.bounds is None else _read_bounds(self.bounds, columns.count)
        seed = int(check_generator(self.random_state).integers(2**63)) if self.ties == "split" else None
        increasing = self._directions(X, y, weights, columns, split, labels)
        preserved = self._preserved(columns, increasing)

        n_threads = threads_for(X, self.n_jobs)
        tables = {
            name: read_table(getattr(self, name), name, columns, splits.get(name), n_threads)
            for name in (["target"] if self.source is None else ["target", "source"])
        }
        if self.source is None or any(preserved):
            tables["X"] = SampleTable.of(X, weights, split, n_threads)
        maps = QuantileMaps(tables, columns, increasing, preserved, self.out_of_bounds, bounds, seed, labels)
        return maps.checked(X, split.parts)

    def _forward(self, X: Floats) -> Floats:
        return self.maps_.move(X, n_jobs=self.n_jobs)

    def _backward(self, X: Floats) -> Floats:
        return self.maps_.move(X, backward=True, n_jobs=self.n_jobs)

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        return Sampling(sparse="y" if self.increasing == "auto" else None)

    def _preserved(self, columns: Columns, increasing: Mask) -> list[Any]:
        is_list = isinstance(self.preserve, list | tuple | np.ndarray)
        preserved = list(self.preserve) if is_list else [self.preserve] * columns.count
        _check_one_each(preserved, columns.count, "preserve")
        for preserve, rises in zip(preserved, np.all(increasing, axis=1).tolist(), strict=True):
            if preserve is not None:
                check_option(preserve, "preserve", ("difference", "ratio"))
                if self.source is None or not rises:
                    raise ValueError(
                        "preserve keeps the change from source to X under an increasing map. Pass the "
                        "model's past as source and the observed past as target, with increasing=True."
                    )
        return preserved

    def _directions(
        self, X: Floats, y: Any, weights: Floats, columns: Columns, split: Split, labels: Any
    ) -> Mask:
        increasing = np.full((columns.count, split.parts.count), bool(self.increasing))
        if self.increasing != "auto":
            return increasing
        require_y(y, "increasing='auto'", "Pass a few known values as y, with NaN for the other rows.")
        y = columns.match(y, "y", broadcast=True, allow_nan=True)
        check_length(y, len(X), "y")
        for group, column in np.ndindex(increasing.T.shape):
            rows = split.rows(group)
            values, known, masses = X[rows, column], y[rows, column], weights[rows]
            present = ~np.isnan(values) & (masses > 0)
            paired = present & ~np.isnan(known)
            if paired.any() and np.ptp(values[paired]) > 0 and np.ptp(known[paired]) > 0:
                covariance = rank_covariance(values[paired], known[paired], masses[paired])
                increasing[column, group] = covariance >= 0
            elif present.any() and np.ptp(values[present]) > 0:
                place = "" if labels is None else f" in the group {plain_labels(labels[[group]])[0]!r}"
                raise ValueError(
                    f"y does not show the direction of column {columns.label(column)}{place}. Give at least "
                    "two rows that differ in both X and y, or set increasing to True or False."
                )
        return increasing

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.increasing == "auto"
        return tags


def _check_one_each(entries: list[Any], n_columns: int, name: str) -> None:
    if len(entries) != n_columns:
        raise ValueError(
            f"{name} has {len(entries)} entries, but X has {n_columns} columns of readings. "
            "Pass one entry for all columns, or one for each."
        )


def _read_bounds(bounds: Any, n_columns: int) -> Floats:
    """Return the lower and the upper limit of each column."""
    if np.iterable(bounds) and any(map(np.iterable, bounds)):
        _check_one_each(list(bounds), n_columns, "bounds")
        return np.array([_read_pair(pair) for pair in bounds])
    is_open = np.iterable(bounds) and all(pair is None for pair in bounds)
    return np.tile(_read_pair(None if is_open else bounds), (n_columns, 1))


def _read_pair(pair: Any) -> tuple[float, float]:
    match [None, None] if pair is None else list(pair) if np.iterable(pair) else pair:
        case [Real() | None as low, Real() | None as high]:
            limits = -np.inf if low is None else float(low), np.inf if high is None else float(high)
            if limits[0] < limits[1]:
                return limits
    raise ValueError(
        "bounds must be a pair (low, high) with low < high and None for an open end, or a list with such a "
        f"pair for each column; got {pair!r}."
    )
