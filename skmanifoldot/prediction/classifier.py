"""Classification from few labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from skmanifoldot._geometry.gaussian_process import INDUCING_ROWS, GaussianProcess, Prior
from skmanifoldot._lazy import rowwise
from skmanifoldot._parallel import single_threaded_blas
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import check_length, check_y, is_lazy, unmasked
from skmanifoldot.prediction._base import BaseFewLabels, Labelled
from skmanifoldot.prediction._discriminants import discriminants
from skmanifoldot.prediction._features import views_of

# The prior's shapes. A few indicators say little about the kernels, so none is switched off. Those on the raw
# rows start lower, or one label of each of two rings would split both. And classes are seldom noisy.
_ROWS_SHAPE, _KERNEL_SHAPE, _NOISE_SHAPE = 0.3, 1.0, 0.3
# Enough coordinates to split each class into a few clusters.
_COMPONENTS_PER_CLASS = 3
# The softmax's sharpness is log-normal with this spread. Its median is 2 + 2 log(classes), as on real tables.
_SHARPNESS_SPREAD = 0.3
# Besides missing values. A column of names holds its -1 or NaN as text.
_BLANKS = -1, "-1", "nan", ""


class DiffusionClassifier(ClassifierMixin, BaseFewLabels):
    """Predict a class from a few labels, on the manifold that all rows show.

    A diffusion map is fitted to all rows, and a Gaussian process to the indicators of the labelled rows'
    classes. With fewer labels than columns, it also gets the directions that best separate the guessed
    classes of all rows. In `y`, -1 marks an unlabelled row, as in scikit-learn's semi-supervised estimators.
    So do NaN, None and empty text.

    Read more in the :doc:`guide </guide/few_labels>`.

    Parameters
    ----------
    embedding : DiffusionMap or MahalanobisDiffusionMap, default=None
        Cloned and fitted to all rows. Its `diffusion_time` has no effect, and its `n_jobs` serves the process
        too. None is a `DiffusionMap` with three components for each class, from 30 to 100, and at most one
        for three distinct rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes of the labelled rows, sorted.
    embedding_ : DiffusionMap or MahalanobisDiffusionMap
        The fitted clone, with ``diffusion_time=0``.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    See Also
    --------
    DiffusionRegressor : The same for quantities.
    rows_to_label : Choose the rows to label.

    References
    ----------
    Belkin and Niyogi (2004). Semi-supervised learning on Riemannian manifolds. Machine Learning 56, 209.

    Examples
    --------
    Handwritten digits, from the first 30 labels:

    >>> import numpy as np
    >>> from sklearn.datasets import load_digits
    >>> from skmanifoldot import DiffusionClassifier
    >>> X, digits = load_digits(return_X_y=True)
    >>> y = np.where(np.arange(len(X)) < 30, digits, -1)
    >>> DiffusionClassifier().fit(X, y).score(X[30:], digits[30:]) > 0.85
    True
    """

    def predict(self, X: Any) -> Any:
        """Return the likeliest class of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows, old or new.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        best = self.predict_proba(X).argmax(axis=1)
        return (
            best.map_blocks(self.classes_.take, meta=self.classes_[:0]) if is_lazy(X) else self.classes_[best]
        )

    @rowwise
    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class, calibrated on the labels by leaving out one at a time.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows, old or new.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        indicators = self._indicators(self._new_views(X))
        return softmax(self._sharpness * indicators, axis=1)

    score = BaseFewLabels.score  # The mixin's would count the blanks.

    def _read_labels(self, y: Any, is_present: Mask) -> tuple[Mask, Any]:
        y = unmasked(y) if is_lazy(y) else y
        # In a list of strings, NumPy would turn a missing label into the text "nan".
        entries = np.asarray(unmasked(y), dtype=None if hasattr(y, "shape") else object)
        check_length(entries, len(is_present), "y")
        flat = pd.Series(column_or_1d(entries, warn=True))
        if entries.dtype.kind == "u" and (wrapped := np.iinfo(entries.dtype).max) in entries:
            raise ValueError(
                f"y has {wrapped}, which is what -1 becomes in {entries.dtype}. Convert the labels with "
                "astype(int) before you mark the unlabelled rows."
            )
        is_labelled = is_present & ~(flat.isna() | flat.isin(_BLANKS)).to_numpy()
        return is_labelled, check_y(y if hasattr(y, "shape") else flat.infer_objects(), is_labelled).ravel()

    def _encode(self, labels: Any) -> tuple[Integers, int]:
        if type_of_target(labels, input_name="y", raise_unknown=True) == "continuous":
            raise ValueError("Unknown label type: y is continuous. Use DiffusionRegressor for quantities.")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"The labelled rows hold one class, {self.classes_.item()!r}. Label rows of another. If -1 "
                "is a class, rename it: here it marks an unlabelled row."
            )
        return codes, _COMPONENTS_PER_CLASS * len(self.classes_)

    def _learn(self, rows: Any, targets: Integers, weights: Floats, sample: Callable[[], Any]) -> None:
        self._discriminants: Floats | None = None
        labelled = Labelled(self._views(rows), targets, weights)
        codes, indicators = labelled.labels, np.eye(len(self.classes_))[labelled.labels]
        self._process = self._fit_process(labelled, indicators)
        left_out = labelled.left_out(self._process, indicators)[0]
        # Without its only label a class cannot be forecast, which says nothing about new rows.
        weights = labelled.weights * (np.bincount(codes)[codes] > 1)
        self._sharpness = _sharpness(left_out, codes[labelled.checked], weights[labelled.checked])

        # Fewer labels than columns cannot fix a direction by themselves. This comes after the calibration,
        # because each label shapes the directions, and could no longer be left out.
        if self.embedding_._has_rows and len(codes) < min(rows.shape[1], INDUCING_ROWS):
            some, mass = sample()
            self._discriminants = discriminants(self._views(some), mass, labelled.views, indicators)
            labelled.views.append(labelled.views[0] @ self._discriminants)
            self._process = self._fit_process(labelled, indicators)

    def _fit_process(self, labelled: Labelled, indicators: Floats) -> GaussianProcess:
        shapes = np.full(len(labelled.views), _KERNEL_SHAPE)
        shapes[0] = _ROWS_SHAPE if self.embedding_._has_rows else _KERNEL_SHAPE
        return labelled.fit(indicators, Prior(shapes, _NOISE_SHAPE), self._n_threads, labelled.labels)

    def _views(self, rows: Any) -> list[Any]:
        views = views_of(self.embedding_, rows, by_direction=True)
        return views if self._discriminants is None else [*views, rows @ self._discriminants]

    @single_threaded_blas()
    def _indicators(self, views: list[Any]) -> Floats:
        return self._process.predict(views, self._n_threads)

    def _score(self, views: list[Any], labels: Any, weights: Floats) -> float:
        guesses = self.classes_[self._indicators(views).argmax(axis=1)]
        return float(accuracy_score(labels, guesses, sample_weight=weights))


def _sharpness(indicators: Floats, codes: Integers, weights: Floats) -> float:
    """Return the likeliest factor by which a softmax turns forecast indicators into probabilities."""
    median = 2 + 2 * np.log(indicators.shape[1])

    def loss(log_factor: float) -> float:
        logs = log_softmax(median * np.exp(log_factor) * indicators, axis=1)
        # As in Laplace's rule, one more label of a random class keeps a faultless record from being certain.
        likelihood = weights @ logs[np.arange(len(codes)), codes] + logs.mean()
        return (log_factor / _SHARPNESS_SPREAD) ** 2 / 2 - likelihood

    return median * np.exp(minimize_scalar(loss, bounds=(-5, 5)).x)
