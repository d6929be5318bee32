"""The linear transport that matches a target's mean and covariance."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._fitting import fitting
from skmanifoldot._typing import Floats
from skmanifoldot._validation import Columns, check_number, check_rows, check_weights
from skmanifoldot.transport._base import InvertibleTransport, read_target
from skmanifoldot.transport._gaussian import Moments, fit_gaussian_map

# Points drawn from a distribution given as the target. At low discrepancy, they fix its moments closely.
_DRAWS = 4096


class GaussianTransport(InvertibleTransport):
    """Give the rows a target's mean and covariance, by the linear map that moves them least.

    This is the optimal transport between two Gaussians, and between any two distributions that differ by
    a shift and a symmetric, positive stretch. It needs far fewer rows than `WassersteinTransport`,
    so it is the one to try first in many columns. Every row counts in the moments.

    Parameters
    ----------
    target : array-like of shape (n_targets, n_features)
        The sample to match, or anything else that `WassersteinTransport` takes as `target`.
    target_weight : array-like of shape (n_targets,), default=None
        The mass of each row of a sample given as `target`.
    shrinkage : "auto" or float in [0, 1], default="auto"
        How much of the difference between the samples' correlations is put down to chance. 1 only shifts
        and rescales each column. "auto" estimates that, and likewise shrinks the columns' scale factors
        toward a common one, most of all where a variance rests on a single row. 0 is the textbook formula.
        Any other value leaves unstretched the directions that are too thin for so few rows to measure.

    Attributes
    ----------
    matrix_ : ndarray of shape (n_features, n_features)
        The linear part of the map.
    shift_ : ndarray of shape (n_features,)
        The shift in that map.
    shrinkage_ : float
        The shrinkage that was used, as a mean over the directions.
    target_ : ndarray of shape (n_targets, n_features)
        The target's rows.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had any.

    See Also
    --------
    WassersteinTransport : Matches the whole distribution.
    OrthogonalTransport : A rigid motion onto the target.

    References
    ----------
    Peyré and Cuturi (2019). Computational optimal transport, remark 2.31. Foundations and Trends in Machine
    Learning 11, 355.

    Examples
    --------
    >>> from skmanifoldot import GaussianTransport
    >>> model = GaussianTransport(target=[[32], [50], [68]]).fit([[0], [10], [20]])
    >>> model.transform([[100]]).round(6)
    array([[212.]])
    """

    def __init__(self, target: Any, *, target_weight: Any = None, shrinkage: float | str = "auto") -> None:
        self.target = target
        self.target_weight = target_weight
        self.shrinkage = shrinkage

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the map from the rows of `X` to the target.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The source sample.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The mass of each row.

        Returns
        -------
        self : GaussianTransport
            The fitted transport.
        """
        check_number(self.shrinkage, "shrinkage", at_least=0, at_most=1, auto=True)
        X = check_rows(self, X, reset=True)
        source = Moments.of(X, check_weights(sample_weight, len(X)))
        self.target_ = read_target(self.target, self.target_weight, Columns.of(self), _DRAWS, random_state=0)
        target_weight = check_weights(self.target_weight, len(self.target_), "target_weight")
        target = Moments.of(self.target_, target_weight)

        shrinkage = None if isinstance(self.shrinkage, str) else self.shrinkage
        self._map = fit_gaussian_map(source, target, shrinkage)
        self.shrinkage_ = self._map.shrinkage
        self.shift_ = self._map(np.zeros((1, X.shape[1])))[0]
        return self

    @property
    def matrix_(self) -> Floats:
        """The symmetric, positive definite matrix in `X @ matrix_ + shift_`, computed on each access."""
        check_is_fitted(self)
        return self._map.linear(np.eye(self.n_features_in_))

    def _forward(self, X: Floats) -> Floats:
        return self._map(X)

    def _backward(self, X: Floats) -> Floats:
        return self._map.inverse()(X)
