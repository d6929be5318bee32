"""Learning from labelled rows of one domain, to predict on another."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from skmanifoldot._typing import Floats, Mask
from skmanifoldot._validation import check_length, check_rows, check_weights
from skmanifoldot.transport._columns import check_matching_sample
from skmanifoldot.transport._domain import Domains


def _estimator_has(method: str) -> Callable[["DomainAdapter"], bool]:
    return lambda adapter: hasattr(getattr(adapter, "estimator_", adapter.estimator), method)


class DomainAdapter(MetaEstimatorMixin, BaseEstimator):
    """Fit an estimator on source rows moved to the target domain, and predict on target rows as they are.

    The adapter is a classifier or a regressor as its `estimator` is.

    Parameters
    ----------
    transport : transformer
        Moves source rows to the target: a :class:`WassersteinTransport`, :class:`OrthogonalTransport` or
        :class:`CumulativeTransport1D`. Its own `target` does not pass through the earlier steps of a
        pipeline; there, give the target to `fit` as `target_rows`.
    estimator : estimator
        The classifier or regressor.

    Attributes
    ----------
    transport_ : transformer
        The fitted transport.
    estimator_ : estimator
        The estimator, fitted on the transported source rows.
    classes_ : ndarray of shape (n_classes,)
        The labels, for a classifier.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had any.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from skmanifoldot import DomainAdapter, WassersteinTransport
    >>> celsius, labels = [[2], [5], [28], [31]], ["cold", "cold", "warm", "warm"]
    >>> fahrenheit = [[34], [43], [80], [90]]
    >>> model = DomainAdapter(WassersteinTransport(target=fahrenheit), KNeighborsClassifier(1))
    >>> model.fit(celsius, labels).predict([[38], [85]]).tolist()
    ['cold', 'warm']
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True, "target_rows": True, "anchors": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def __init__(self, transport: Any, estimator: Any) -> None:
        self.transport = transport
        self.estimator = estimator

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, target_rows: Any = None, anchors: Any = None
    ) -> Self:
        """Transport the source rows to the target, and fit the estimator on them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The source rows, and any target rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            What to predict. It is ignored on target rows, and may be missing there.
        sample_weight : array-like of shape (n_samples,), default=None
            The mass of each row, for both the transport and the estimator.
        target_rows : array-like of bool of shape (n_samples,), default=None
            Marks the rows of `X` that are the target. They replace the transport's own `target`.
        anchors : array-like of shape (n_samples, n_features), default=None
            Known images of source rows, for an :class:`OrthogonalTransport`.

        Returns
        -------
        self : DomainAdapter
            The fitted adapter.
        """
        rows = check_rows(self, X, reset=True)
        weights = check_weights(sample_weight, len(rows))
        is_target = _read_mask(target_rows, len(rows))
        source, target = ~is_target & (weights > 0), is_target & (weights > 0)
        if not source.any() or (target_rows is not None and not target.any()):
            raise ValueError(
                "target_rows must mark some rows of positive weight as target, and leave some as source."
            )
        y = _source_values(y, source)

        transport = clone(self.transport)
        if target_rows is not None:
            _aim(transport, rows[target], weights[target])
        metadata = self._weights_for(transport, weights[source])
        if anchors is not None:
            metadata["anchors"] = self._read_anchors(anchors, len(rows))[source]
        moved = np.asarray(transport.fit_transform(self._like(X, rows[source]), y, **metadata))

        estimator = clone(self.estimator)
        estimator.fit(self._like(X, moved), y, **self._weights_for(estimator, weights[source]))
        self.transport_, self.estimator_ = transport, estimator
        self._domains = Domains.of(rows[source], getattr(transport, "target_", moved))
        return self

    @property
    def classes_(self) -> Any:
        """The labels of a classifier."""
        return self.estimator_.classes_

    def predict(self, X: Any) -> Any:
        """Predict for rows of the target domain."""
        return self._ask("predict", X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, for rows of the target domain."""
        return self._ask("predict_proba", X)

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Any:
        """Return the log probability of each class, for rows of the target domain."""
        return self._ask("predict_log_proba", X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Return the estimator's decision function, for rows of the target domain."""
        return self._ask("decision_function", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the estimator's score on labelled rows of the target domain."""
        return self._ask("score", X, y=y, **_given(sample_weight))

    def score_source(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the estimator's score on held-out rows of the source, which are transported first.

        This needs no labels in the target. It shows whether the classes stay apart under the transport,
        but not whether they land on the right part of the target.
        """
        check_is_fitted(self)
        moved = self.transport_.transform(self._like(X, check_rows(self, X, reset=False)))
        return self.estimator_.score(self._like(X, np.asarray(moved)), y, **_given(sample_weight))

    def _ask(self, method: str, X: Any, **arguments: Any) -> Any:
        check_is_fitted(self)
        rows = check_rows(self, X, reset=False)
        if self._domains.is_foreign(rows):
            warnings.warn(
                "These rows do not look like the target, but DomainAdapter predicts on rows as they are. "
                "If they are source rows, use score_source, or transport_.transform first. If earlier "
                "pipeline steps changed them, the target must take those steps too: pass it in X, "
                "with fit(X, y, target_rows=mask).",
                stacklevel=3,
            )
        return getattr(self.estimator_, method)(self._like(X, rows), **arguments)

    def _like(self, X: Any, rows: Floats) -> Any:
        """Return `rows` as the kind of frame that `X` is, since inner steps may pick columns by name."""
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not (hasattr(self, "feature_names_in_") and isinstance(frame, nw.DataFrame)):
            return rows
        return nw.from_numpy(rows, list(self.feature_names_in_), backend=frame.implementation).to_native()

    def _read_anchors(self, anchors: Any, n_rows: int) -> Floats:
        if not has_fit_parameter(self.transport, "anchors"):
            raise ValueError(f"{type(self.transport).__name__} takes no anchors. Use OrthogonalTransport.")
        check_length(anchors, n_rows, "anchors")
        return check_matching_sample(self, anchors, "anchors", ensure_all_finite="allow-nan")

    @staticmethod
    def _weights_for(step: Any, weights: Floats) -> dict[str, Floats]:
        if (weights == 1).all():
            return {}
        if has_fit_parameter(step, "sample_weight") or (
            get_config()["enable_metadata_routing"]
            and get_routing_for_object(step).consumes("fit", ["sample_weight"])
        ):
            return {"sample_weight": weights}
        if np.ptp(weights):
            warnings.warn(
                f"{type(step).__name__} takes no sample_weight, so it counts all source rows alike. "
                "To reach the steps of a pipeline, enable metadata routing and request the weights there.",
                stacklevel=3,
            )
        return {}

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.estimator))
        tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags


def _given(sample_weight: Any) -> dict[str, Any]:
    return {} if sample_weight is None else {"sample_weight": sample_weight}


def _read_mask(target_rows: Any, n_rows: int) -> Mask:
    if target_rows is None:
        return np.zeros(n_rows, dtype=bool)
    check_length(target_rows, n_rows, "target_rows")
    mask = np.asarray(target_rows)
    if mask.ndim != 1 or not set(mask.tolist()) <= {False, True}:
        raise ValueError(
            "target_rows must be a flat mask: True for a target row, and False for a source row."
        )
    return mask.astype(bool)


def _source_values(y: Any, source: Mask) -> Any:
    if y is None:
        raise ValueError("DomainAdapter requires y to be passed, but the target y is None.")
    y = np.asarray(y)
    check_length(y, len(source), "y")
    # Blanks on the target rows may have turned numbers into objects.
    return np.array(y[source].tolist()) if y.dtype == object and not source.all() else y[source]


def _aim(transport: Any, target: Floats, weights: Floats) -> None:
    """Make these rows the transport's target."""
    is_weighted = bool(np.ptp(weights))
    if "target_weight" in transport.get_params():
        transport.set_params(target_weight=weights if is_weighted else None)
    elif is_weighted:
        raise ValueError(
            f"{type(transport).__name__} cannot weight its target. Give the target rows equal weights."
        )
    transport.set_params(target=target)
