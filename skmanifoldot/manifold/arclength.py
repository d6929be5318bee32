"""Position along a curve, as in sections 3.2 and 3.3 of Moosmüller et al. (2019)."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._fitting import fitting
from skmanifoldot._geometry.distinct import distinct_rows
from skmanifoldot._geometry.robust import centre_of, evenly_spaced
from skmanifoldot._lazy import rowwise
from skmanifoldot._parallel import thread_count
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_coordinates, check_option, check_rows, check_weights
from skmanifoldot.manifold._curves import Backbone, find_backbone, fit_curve
from skmanifoldot.manifold.dimension import intrinsic_dimension

# Fewer rows cannot show that they lie on a curve.
_MIN_ROWS = 10
# More rows than this hardly improve the curve.
_MAX_ROWS = 20_000
# A backbone this many cells long needs no test of dimension: on a surface it would miss too many rows.
_LONG_BACKBONE = 60
# Residuals above this fraction of the length mean a bad fit: such noise would count as a second dimension.
_MAX_RELATIVE_NOISE = 0.033
_NOT_ONE_CURVE = (
    "The rows do not follow a single curve: it branches, crosses itself or is sampled too thinly. "
    "Add delays to undo a crossing, fit the branches one by one, or use DiffusionMap."
)


class ArcLength(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Position along the open or closed curve that the rows lie on, in the units of the rows.

    A minimum spanning tree orders the rows, and a principal curve is fitted to them. An open curve
    starts at the end that is lower in the first column. A closed one starts where that column is lowest,
    and runs counterclockwise.

    Parameters
    ----------
    closed : bool or "auto", default="auto"
        Whether the curve is a loop. True joins the ends of an arc, and False cuts a loop at its widest gap.

    Attributes
    ----------
    length_ : float
        Length of the curve.
    closed_ : bool
        Whether it is a loop.
    noise_ : float
        Standard deviation of the rows around the curve, in the direction in which it is largest.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    References
    ----------
    Hastie and Stuetzle (1989). Principal curves. Journal of the American Statistical Association 84, 502.

    Moosmüller, Dietrich and Kevrekidis (2019). A geometric approach to the transport of discontinuous
    densities, sections 3.2 and 3.3. arXiv:1907.08260.

    Examples
    --------
    >>> import numpy as np
    >>> from skmanifoldot import ArcLength
    >>> angle = 2 * np.pi * np.random.default_rng(0).random(500)
    >>> model = ArcLength().fit(np.c_[np.cos(angle), np.sin(angle)])
    >>> model.closed_, round(model.length_, 3)
    (True, 6.283)
    >>> model.transform([[0, -1], [1, 0]]).round(1)
    array([[1.6],
           [3.1]])
    """

    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012
    _n_features_out = 1

    def __init__(self, closed: bool | str = "auto") -> None:
        self.closed = closed

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the curve.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows on or near one curve, in any order.
        y : ignored
            Accepted for pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row. An integer acts as that many copies.

        Returns
        -------
        self
        """
        check_option(self.closed, "closed", ("auto", True, False))
        X = check_rows(self, X, reset=True)
        weights = check_weights(sample_weight, len(X))
        rows, weights = _thinned(X, weights)
        self._origin = centre_of(rows)
        rows = rows - self._origin

        backbone = _require_backbone(rows)
        rows, weights = rows[backbone.order], weights[backbone.order]
        closed = backbone.may_close if self.closed == "auto" else bool(self.closed)
        curve, noise = fit_curve(rows, weights, backbone.arc, closed)
        if closed and self.closed == "auto" and curve.has_gap(rows):
            curve, noise = fit_curve(rows, weights, backbone.arc, closed=False)
        if noise > _MAX_RELATIVE_NOISE * curve.length or curve.touches_itself(noise):
            raise ValueError(_NOT_ONE_CURVE)

        self._curve, self.noise_ = curve, noise
        self.length_, self.closed_ = curve.length, curve.closed
        return self

    @rowwise
    def transform(self, X: Any) -> Floats:
        """Return the position of the point of the curve that is nearest to each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, on the curve or off it.

        Returns
        -------
        ndarray of shape (n_samples, 1)
            Values from 0 to `length_`.
        """
        check_is_fitted(self)
        # Beyond this many lengths away, squared distances no longer tell the vertices apart.
        far = 1e9 * self.length_
        rows = (check_rows(self, X, reset=False) - self._origin).clip(-far, far)
        return self._curve.locate(rows, thread_count(None)).clip(0, self.length_)[:, None]

    @rowwise
    def inverse_transform(self, X: Any) -> Floats:
        """Return the points of the curve at the given positions.

        Parameters
        ----------
        X : array-like of shape (n_samples, 1)
            Positions. They wrap around a closed curve, and stop at the ends of an open one.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        return self._curve.at(check_coordinates(X, 1)[:, 0]) + self._origin


def _thinned(X: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return enough of the distinct rows to fit a curve to, spread evenly, and their weights."""
    rows, weights, _ = distinct_rows(X, weights)
    if len(rows) < _MIN_ROWS:
        raise ValueError(
            f"X has {len(rows)} distinct rows of positive weight (n_samples={len(X)}). "
            f"Pass at least {_MIN_ROWS} to show a curve."
        )
    chosen = evenly_spaced(len(rows), _MAX_ROWS)
    return rows[chosen], weights[chosen]


def _is_smooth_path(rows: Floats, order: Integers) -> bool:
    """Tell whether the path visits every row and never bends by 45 degrees. Few rows then show a curve."""
    steps = np.diff(rows[order], axis=0)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return len(order) == len(rows) and bool(((steps[1:] * steps[:-1]).sum(axis=1) > 0.7).all())


def _require_backbone(rows: Floats) -> Backbone:
    backbone = find_backbone(rows)
    if backbone and (backbone.resolution >= _LONG_BACKBONE or _is_smooth_path(rows, backbone.order)):
        return backbone
    dimension = intrinsic_dimension(rows)
    if dimension > 1.5:
        raise ValueError(
            f"ArcLength needs a curve, but the rows have an intrinsic dimension of about {dimension:.1f}. "
            "Use DiffusionMap for a surface. For a curve, pass more rows or less noisy ones."
        )
    if backbone is None:
        raise ValueError(_NOT_ONE_CURVE)
    return backbone
