"""Regression from few labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._geometry.gaussian_process import REGRESSION, GaussianProcess
from skmanifoldot._geometry.moments import deviation
from skmanifoldot._lazy import rowwise
from skmanifoldot._parallel import single_threaded_blas
from skmanifoldot._typing import Floats, Mask
from skmanifoldot._validation import check_length, check_numbers
from skmanifoldot.prediction._base import BaseFewLabels, Labelled
from skmanifoldot.prediction._features import N_COMPONENTS


class DiffusionRegressor(RegressorMixin, BaseFewLabels):
    """Predict a quantity from a few labels, on the manifold that all rows show.

    A diffusion map is fitted to all rows, and a Gaussian process to the labelled ones. The process sums
    linear and Gaussian kernels on the rows and on their diffusion coordinates, weighted by the evidence. So
    it is a line where a line fits, and loses little where there is no manifold. NaN in `y` marks an
    unlabelled row. Each output has its own process, and may have its own blanks.

    Read more in the :doc:`guide </guide/few_labels>`.

    Parameters
    ----------
    embedding : DiffusionMap or MahalanobisDiffusionMap, default=None
        Cloned and fitted to all rows. Its `diffusion_time` has no effect, and its `n_jobs` serves the process
        too. None is ``DiffusionMap(30)``, with fewer components under 90 distinct rows.

    Attributes
    ----------
    embedding_ : DiffusionMap or MahalanobisDiffusionMap
        The fitted clone, with ``diffusion_time=0``.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    See Also
    --------
    DiffusionClassifier : The same for classes.
    rows_to_label : Choose the rows to label.
    DelayTransport : Also uses a separate recording of the quantity.

    References
    ----------
    Belkin and Niyogi (2004). Semi-supervised learning on Riemannian manifolds. Machine Learning 56, 209.

    Rasmussen and Williams (2006). Gaussian Processes for Machine Learning. MIT Press.

    Examples
    --------
    The position along a Swiss roll, from 15 labels among 2000 rows:

    >>> import numpy as np
    >>> from sklearn.datasets import make_swiss_roll
    >>> from skmanifoldot import DiffusionRegressor
    >>> X, position = make_swiss_roll(2500, random_state=0)
    >>> y = np.where(np.arange(2000) < 15, position[:2000], np.nan)
    >>> DiffusionRegressor().fit(X[:2000], y).score(X[2000:], position[2000:]) > 0.98
    True
    """

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the posterior mean at each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows, old or new.
        return_std : bool, default=False
            Whether to return `std` too.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            In the form that `y` had in `fit`.
        std : ndarray of the same shape
            The standard deviation of a new label about that mean, noise included.
        """
        check_is_fitted(self)
        outputs, n_outputs = 0 if self._is_flat else slice(None), len(self._processes)
        if not return_std:
            return self._means(X)[:, outputs]
        both = self._means_and_deviations(X)
        return both[:, :n_outputs][:, outputs], both[:, n_outputs:][:, outputs]

    score = BaseFewLabels.score  # The mixin's would count the blanks.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @rowwise
    def _means(self, X: Any) -> Floats:
        return self._predict(self._new_views(X))

    @single_threaded_blas()
    def _predict(self, views: list[Any]) -> Floats:
        return np.hstack([process.predict(views, self._n_threads) for process in self._processes])

    @rowwise
    @single_threaded_blas()
    def _means_and_deviations(self, X: Any) -> Floats:
        views = self._new_views(X)
        moments = [process.predict_with_variance(views, self._n_threads) for process in self._processes]
        means, variances = zip(*moments, strict=True)
        return np.c_[np.hstack(means), np.sqrt(np.column_stack(variances) * self._inflations)]

    def _read_labels(self, y: Any, is_present: Mask) -> tuple[Mask, Floats]:
        check_length(y, len(is_present), "y")
        y = check_numbers(y, "y", ensure_all_finite="allow-nan")
        is_labelled = is_present & ~np.isnan(y.reshape(len(y), -1)).all(axis=1)
        return is_labelled, y[is_labelled]

    def _encode(self, labels: Floats) -> tuple[Floats, int]:
        self._is_flat, labels = labels.ndim == 1, labels.reshape(len(labels), -1)
        if len(scarce := np.flatnonzero((~np.isnan(labels)).sum(axis=0) < 2)):
            raise ValueError(
                f"The columns {scarce.tolist()} of y have under 2 labels. Add some, or drop them."
            )
        return labels, N_COMPONENTS

    def _learn(self, rows: Any, targets: Floats, weights: Floats, sample: Callable[[], Any]) -> None:
        views, fits = self._views(rows), []
        for column in targets.T:
            known = np.flatnonzero(~np.isnan(column))
            fits.append(
                self._fit_output(Labelled([view[known] for view in views], column[known], weights[known]))
            )
        self._processes, self._inflations = zip(*fits, strict=True)

    def _fit_output(self, labelled: Labelled) -> tuple[GaussianProcess, float]:
        """Return the process, and the factor that calibrates its variances."""
        process = labelled.fit(labelled.labels[:, None], REGRESSION, self._n_threads)
        if not process.unit:
            return process, 1.0
        means, variances = labelled.left_out(process, labelled.labels[:, None])
        errors = labelled.labels[labelled.checked] - means[:, 0]
        seen = np.average(errors**2 / variances, weights=labelled.weights[labelled.checked])
        # The kernels were fitted to these labels, so small errors prove nothing. And as in Student's t, a
        # variance from few labels is itself uncertain.
        return process, max(seen, 1.0) * (1 + 4 / len(labelled.labels))

    def _score(self, views: list[Any], labels: Floats, weights: Floats) -> float:
        labels, scores = labels.reshape(len(labels), -1), []
        if labels.shape[1] != len(self._processes):
            raise ValueError(f"y has {labels.shape[1]} columns. Pass the {len(self._processes)} of fit.")
        for truth, guess, process in zip(labels.T, self._predict(views).T, self._processes, strict=True):
            if (known := ~np.isnan(truth)).any():
                # One label has no spread of its own, and R² would be undefined on its fold.
                spread = deviation(truth[known, None], weights[known]) or process.unit
                error = np.average((truth - guess)[known] ** 2, weights=weights[known])
                scores.append(1 - error / spread**2 if spread else float(error == 0))
        return float(np.mean(scores))
