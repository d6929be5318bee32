"""What the regressor and the classifier share: everything but the reading of labels and of predictions."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._fitting import SAMPLE_READINGS, fitting
from skmanifoldot._geometry.distinct import DistinctRows, projection
from skmanifoldot._geometry.gaussian_process import GaussianProcess, Prior
from skmanifoldot._geometry.robust import evenly_spaced, thin
from skmanifoldot._lazy import with_known_chunks
from skmanifoldot._parallel import single_threaded_blas, thread_count
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_rows, check_weights, is_lazy, require_y, warn_user
from skmanifoldot.manifold._base import BaseDiffusionMap
from skmanifoldot.manifold.diffusion_map import DiffusionMap
from skmanifoldot.prediction._features import (
    N_COMPONENTS,
    default_embedding,
    fit_embedding,
    rows_at,
    sample_of,
    views_of,
)

# The leave-one-out forecasts of this many labels calibrate the intervals and the probabilities.
CALIBRATION_ROWS = 2000


class BaseFewLabels(BaseEstimator):
    """A subclass reads `y`, fits processes to the labelled rows, and scores their predictions."""

    __metadata_request__fit = dict.fromkeys(
        ("sample_weight", "bursts", "covariances", "trajectories", "times"), True
    )

    def __init__(self, embedding: BaseDiffusionMap | None = None) -> None:
        self.embedding = embedding

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        bursts: Any = None,
        covariances: Any = None,
        trajectories: Any = None,
        times: Any = None,
    ) -> Self:
        """Learn the manifold from all rows, and the function on it from the labelled ones.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            All rows, labelled or not.
        y : array-like of shape (n_samples,) or, for regression, (n_samples, n_outputs)
            Labels, with a blank at each unlabelled row.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row. An integer acts as that many copies.
        bursts, covariances, trajectories, times : array-like, default=None
            For an `embedding` that is a `MahalanobisDiffusionMap`, as in its `fit`.

        Returns
        -------
        self
        """
        metadata = {
            "sample_weight": sample_weight,
            "bursts": bursts,
            "covariances": covariances,
            "trajectories": trajectories,
            "times": times,
        }
        return self._fit(X, y, metadata)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², or the accuracy of a classifier, over the labelled rows alone.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows.
        y : array-like
            Labels and blanks, as in `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.

        Returns
        -------
        float
            Without any label it is 0, with a warning, so that such a fold leaves a search's ranking as it is.
        """
        check_is_fitted(self)
        X = self._check(X, reset=False)
        weights = check_weights(sample_weight, X.shape[0])
        labelled, labels = self._labels(X, y, weights)
        if not len(labelled):
            warn_user(
                "y has no label among these rows, so the score is 0 whatever the model. In a search this "
                "lowers every candidate's mean alike. Use folds that all hold labels."
            )
            return 0.0
        return self._score(self._views(rows_at(X, labelled)), labels, weights[labelled])

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those of an `embedding` that is None go to a ``DiffusionMap(30)``."""
        if params.get("embedding", self.embedding) is None and any("__" in name for name in params):
            params["embedding"] = DiffusionMap(N_COMPONENTS)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.embedding or DiffusionMap()).input_tags
        return tags

    @fitting
    def _fit(self, rows: Any, y: Any, metadata: dict[str, Any]) -> Self:
        """The rows are not called X, so a dask array is not sampled here: that would miss the labels."""
        X = self._check(rows, reset=True)
        weights = check_weights(metadata["sample_weight"], X.shape[0])
        labelled, labels = self._labels(X, y, weights)
        if len(labelled) < 2:
            raise ValueError(
                f"y has {len(labelled)} labels of positive weight (n_samples={X.shape[0]}), and needs at "
                "least 2. In a search, use folds whose training rows all hold labels."
            )
        targets, n_components = self._encode(labels)
        sample = cache(lambda: sample_of(X, weights))
        embedding = self.embedding or default_embedding(n_components, len(sample()[1]))
        self.embedding_ = fit_embedding(embedding, X, metadata)
        self._learn(rows_at(X, labelled), targets, weights[labelled], sample)
        return self

    def _check(self, X: Any, *, reset: bool) -> Any:
        """Validate `X`. Of a dask array only the shape is checked, since few of its rows may be needed."""
        if not is_lazy(X):
            X = check_rows(self, X, reset=reset, accept_sparse="csr")
            return csr_array(X) if issparse(X) else X
        check_rows(self, np.zeros((1, *X.shape[1:])), reset=reset)
        return with_known_chunks(X)

    def _labels(self, X: Any, y: Any, weights: Floats) -> tuple[Integers, Any]:
        """Return the positions of the labelled rows, and their labels. A dask array gives a sample."""
        require_y(y, type(self).__name__, "Pass one entry for each row, with blanks at the unlabelled ones.")
        is_labelled, labels = self._read_labels(y, weights > 0)
        labelled = np.flatnonzero(is_labelled)
        kept = thin(np.arange(len(labelled)), SAMPLE_READINGS // X.shape[1]) if is_lazy(X) else slice(None)
        return labelled[kept], labels[kept]

    def _views(self, rows: Any) -> list[Any]:
        return views_of(self.embedding_, rows)

    def _new_views(self, X: Any) -> list[Any]:
        check_is_fitted(self)
        return self._views(self._check(X, reset=False))

    @property
    def _n_threads(self) -> int:
        return thread_count(self.embedding_.n_jobs)

    def _read_labels(self, y: Any, is_present: Mask) -> tuple[Mask, Any]:
        """Return which of the present rows have a label, and those labels."""
        raise NotImplementedError

    def _encode(self, labels: Any) -> tuple[Any, int]:
        """Return the labels as numbers, and how many coordinates they call for."""
        raise NotImplementedError

    def _learn(self, rows: Any, targets: Any, weights: Floats, sample: Callable[[], Any]) -> None:
        """Fit the labelled rows. `sample` draws rows that stand for all, and their weights."""
        raise NotImplementedError

    def _score(self, views: list[Any], labels: Any, weights: Floats) -> float:
        raise NotImplementedError


class Labelled:
    """Labelled rows, with equal ones merged, in an order that does not depend on the caller's."""

    def __init__(self, views: list[Any], labels: Any, weights: Floats) -> None:
        # Sorted by label, evenly spaced rows hold the extremes and every large class.
        keys = np.c_[labels, projection(views[0])]
        order = np.lexsort(keys.T[::-1])
        distinct = DistinctRows.from_order(
            order, np.r_[True, np.diff(keys[order], axis=0).any(axis=1)], weights
        )
        self.views, self.labels = [view[distinct.rows] for view in views], labels[distinct.rows]
        self.weights = distinct.weights / distinct.weights.mean()
        self.checked = evenly_spaced(len(distinct), CALIBRATION_ROWS)

    @single_threaded_blas()
    def fit(self, y: Floats, prior: Prior, n_threads: int, strata: Integers | None = None) -> GaussianProcess:
        return GaussianProcess.fit(self.views, y, self.weights, prior, strata, n_threads)

    @single_threaded_blas()
    def left_out(self, process: GaussianProcess, y: Floats) -> tuple[Floats, Floats]:
        """Return the leave-one-out means and variances at the `checked` rows."""
        some = self.checked
        return process.left_out([view[some] for view in self.views], y[some], self.weights[some])
