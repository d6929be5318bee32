"""Learning from labelled rows of one domain, to predict on another."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, check_is_fitted, has_fit_parameter

from skmanifoldot._composites import steps
from skmanifoldot._fitting import ENTROPIC_PLAN_ROWS, Sampling, fitting
from skmanifoldot._groups import key_names
from skmanifoldot._typing import Floats, Integers, Mask
from skmanifoldot._validation import (
    Columns,
    check_length,
    check_mask,
    check_rows,
    check_weights,
    check_y,
    require_y,
    unmasked,
)
from skmanifoldot.transport._base import is_sample
from skmanifoldot.transport._class_shares import (
    estimate_class_shares,
    given_shares,
    read_shares,
    thin_classes,
)
from skmanifoldot.transport._routing import at_rows, step_weights, take_rows, takes_weights, weights_for
from skmanifoldot.transport.group import GroupTransport
from skmanifoldot.transport.orthogonal import OrthogonalTransport

# A class that the target lacks keeps this much of its weight, so that the estimator still knows it.
_LEAST_FACTOR = 1e-6


def _estimator_has(method: str) -> Callable[["DomainAdapter"], bool]:
    return lambda adapter: hasattr(getattr(adapter, "estimator_", adapter.estimator), method)


class DomainAdapter(MetaEstimatorMixin, BaseEstimator):
    """Fit an estimator on source rows moved to the target domain, and predict on target rows as they are.

    The adapter is a classifier or a regressor as its `estimator` is.

    Parameters
    ----------
    transport : transformer
        Moves source rows to the target, such as a `GaussianTransport`. Its own `target` does not pass through
        the earlier steps of a pipeline; there, give the target to `fit` as `target_rows`. The columns that
        label the groups of a `GroupTransport` do not reach the estimator.
    estimator : estimator
        The classifier or regressor.
    class_shares : {"source", "auto"}, mapping or pandas Series, default="source"
        For a classifier, the shares of the classes in the target, to which the source is weighted. "source"
        keeps the source's, and a mapping from each label to its share gives them. "auto" estimates them. It
        assumes that the domains differ only by a gain and an offset in each column, and takes any other
        distortion for a change of shares.

    Attributes
    ----------
    transport_ : transformer
        The fitted transport.
    estimator_ : estimator
        The estimator, fitted on the transported source rows.
    classes_ : ndarray of shape (n_classes,)
        The labels, for a classifier.
    class_shares_ : ndarray of shape (n_classes,)
        The shares that were used, in the order of `classes_`, for a classifier of one output.
    n_features_in_ : int
        The number of columns seen in `fit`, less any that label groups.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had any.

    References
    ----------
    Courty, Flamary, Tuia and Rakotomamonjy (2017). Optimal transport for domain adaptation. IEEE Transactions
    on Pattern Analysis and Machine Intelligence 39, 1853.

    Redko, Courty, Flamary and Tuia (2019). Optimal transport for multi-source domain adaptation under target
    shift. AISTATS, Proceedings of Machine Learning Research 89, 849.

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

    def __init__(self, transport: Any, estimator: Any, *, class_shares: Any = "source") -> None:
        self.transport = transport
        self.estimator = estimator
        self.class_shares = class_shares

    @fitting
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        target_rows: Any = None,
        anchors: Any = None,
        **params: Any,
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
            Known images of source rows, for an `OrthogonalTransport`.
        **params : dict
            With metadata routing, whatever else the steps request, such as weights under an alias.

        Returns
        -------
        self : DomainAdapter
            The fitted adapter.
        """
        rows, table = self._read(X, reset=True)
        n_rows, routed = len(rows), process_routing(self, "fit", **params)
        is_target = check_mask(target_rows, n_rows, "target_rows")
        transport, for_transport = clone(self.transport), dict(routed.transport.fit)
        estimator, for_estimator = clone(self.estimator), dict(routed.estimator.fit)
        transport_weights, _ = step_weights(transport, "fit", for_transport, sample_weight)
        estimator_weights, wants_weights = step_weights(estimator, "fit", for_estimator, sample_weight)
        transport_weights = check_weights(transport_weights, n_rows)
        estimator_weights = check_weights(estimator_weights, n_rows)
        is_source = ~is_target & (transport_weights + estimator_weights > 0)
        target = is_target & (transport_weights > 0)
        if not is_source.any() or (target_rows is not None and not target.any()):
            raise ValueError(
                "target_rows must mark some rows of positive weight as target, and leave some as source."
            )
        require_y(y, "DomainAdapter", "Call fit(X, y).")
        y, source = check_y(y, is_source), np.flatnonzero(is_source)

        if target_rows is not None:
            sample = (
                _target_by_group(table, keys, target, is_source) if (keys := self._keys) else rows[target]
            )
            _set_target(_inner(transport), sample, transport_weights[target])
        if anchors is not None:
            for_transport["anchors"] = self._read_anchors(anchors, n_rows)
        like, weights = take_rows(table, source), transport_weights[source]
        metadata = at_rows(for_transport, source, n_rows)
        labels, factors = self._class_factors(transport, like, y, weights, metadata)
        moved = transport.fit_transform(like, y, **metadata, **weights_for(transport, weights, factors))

        kept = np.ones(len(source), dtype=bool)
        if not (wants_weights and takes_weights(estimator)):
            # An estimator that cannot weight the classes gets fewer rows of the target's rarer ones.
            kept, factors = thin_classes(labels, factors), np.ones(len(source))
        metadata = at_rows(for_estimator, source[kept], n_rows)
        metadata |= weights_for(estimator, estimator_weights[source[kept]], factors[kept])
        estimator.fit(self._as_frame_like(X, np.asarray(moved)[kept]), y[kept], **metadata)
        self.transport_, self.estimator_ = transport, estimator
        return self

    @property
    def classes_(self) -> Any:
        """The labels of a classifier."""
        return self.estimator_.classes_

    def predict(self, X: Any) -> Any:
        """Predict for rows of the target domain."""
        return self._call_estimator("predict", X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, for rows of the target domain."""
        return self._call_estimator("predict_proba", X)

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Any:
        """Return the log probability of each class, for rows of the target domain."""
        return self._call_estimator("predict_log_proba", X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Return the estimator's decision function, for rows of the target domain."""
        return self._call_estimator("decision_function", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Return the estimator's score on labelled rows of the target domain."""
        return self._call_estimator("score", X, **self._score_arguments(y, sample_weight, params))

    def score_source(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Return the estimator's score on held-out rows of the source, which are transported first.

        This needs no labels in the target. It shows whether the classes stay apart under the transport,
        but not whether they land on the right part of the target.
        """
        check_is_fitted(self)
        moved = self.transport_.transform(self._read(X, reset=False)[1])
        arguments = self._score_arguments(y, sample_weight, params)
        return self.estimator_.score(self._as_frame_like(X, np.asarray(moved)), **arguments)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what the adapter and its two steps request."""
        fit = MethodMapping().add(caller="fit", callee="fit")
        fit_and_score = MethodMapping().add(caller="fit", callee="fit").add(caller="score", callee="score")
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(transport=self.transport, method_mapping=fit)
        return router.add(estimator=self.estimator, method_mapping=fit_and_score)

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        return Sampling(ENTROPIC_PLAN_ROWS, sparse="anchors", split="target_rows")

    def _call_estimator(self, method: str, X: Any, **arguments: Any) -> Any:
        check_is_fitted(self)
        rows = self._as_frame_like(X, self._read(X, reset=False)[0])
        return getattr(self.estimator_, method)(rows, **arguments)

    @property
    def _keys(self) -> list[Any]:
        """The columns that label the transport's groups."""
        first = steps(self.transport)[0]
        return key_names(first.group) if isinstance(first, GroupTransport) else []

    def _read(self, X: Any, reset: bool) -> tuple[Floats, Any]:
        """Return the readings, and the table for the transport, which also has the labels of groups."""
        if not (keys := self._keys):
            rows = check_rows(self, X, reset=reset)
            return rows, self._as_frame_like(X, rows)
        if not nw.dependencies.is_into_dataframe(X):
            X = pd.DataFrame(check_array(unmasked(X), dtype=None, ensure_all_finite=False))
        readings = nw.from_native(X, eager_only=True).drop(keys, strict=False).to_native()
        return check_rows(self, readings, reset=reset), X

    def _as_frame_like(self, X: Any, rows: Floats) -> Any:
        """Return `rows` as the kind of frame that `X` is, since inner steps may pick columns by name."""
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The transport turns {self.n_features_in_} columns into {rows.shape[1]}. "
                "Put the steps that change the columns before the DomainAdapter."
            )
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not (hasattr(self, "feature_names_in_") and isinstance(frame, nw.DataFrame)):
            return rows
        return nw.from_numpy(rows, list(self.feature_names_in_), backend=frame.implementation).to_native()

    def _read_anchors(self, anchors: Any, n_rows: int) -> Floats:
        if not has_fit_parameter(transport := _inner(self.transport), "anchors"):
            raise ValueError(f"{type(transport).__name__} takes no anchors. Use OrthogonalTransport.")
        check_length(anchors, n_rows, "anchors")
        return Columns.of(self).match(anchors, "anchors", allow_nan=True)

    def _class_factors(
        self, transport: Any, X: Any, y: Any, weights: Floats, metadata: dict[str, Any]
    ) -> tuple[Integers, Floats]:
        """Set `class_shares_`. Return each source row's class, and the factor that gives it that share."""
        given = given_shares(self.class_shares)
        if not (is_classifier(self) and type_of_target(y, input_name="y") in ("binary", "multiclass")):
            if given is not None:
                raise ValueError("class_shares needs a classifier, and one label for each row. Leave it out.")
            return np.zeros(len(y), np.intp), np.ones(len(y))
        classes, labels = np.unique(y.ravel(), return_inverse=True)
        self.class_shares_ = own = np.bincount(labels, weights) / weights.sum()
        if given is not None:
            self.class_shares_ = read_shares(given, classes.tolist())
        elif self.class_shares == "auto" and self._keys:
            raise ValueError(
                'class_shares="auto" needs one source, and not groups. Give the shares, or "source".'
            )
        elif self.class_shares == "auto" and own.all() and (sample := self._target_sample(transport)):
            aligned = _aligned(transport, X, y, weights, metadata)
            self.class_shares_ = estimate_class_shares(aligned, labels, weights, *sample)
        factors = np.divide(self.class_shares_, own, out=np.ones(len(own)), where=own > 0)
        return labels, factors.clip(_LEAST_FACTOR)[labels]

    def _target_sample(self, transport: Any) -> tuple[Floats, Floats] | None:
        """Return the complete rows of the transport's target and their weights, if it is a sample."""
        target = getattr(transport, "target", None)
        if target is None or not is_sample(target, self.n_features_in_):
            return None
        rows = Columns.of(self).match(target, "target", broadcast=True, allow_nan=True)
        weights = check_weights(getattr(transport, "target_weight", None), len(rows), "target_weight")
        complete = (weights > 0) & ~np.isnan(rows).any(axis=1)
        # One column that serves for all says nothing about how they vary together.
        is_joint = rows.shape[1] == 1 or rows.strides[1] > 0
        return (rows[complete], weights[complete]) if is_joint and complete.any() else None

    def _score_arguments(self, y: Any, sample_weight: Any, params: dict[str, Any]) -> dict[str, Any]:
        check_is_fitted(self)
        arguments = {"y": unmasked(y), **process_routing(self, "score", **params).estimator.score}
        if (weights := step_weights(self.estimator_, "score", arguments, sample_weight)[0]) is not None:
            arguments["sample_weight"] = unmasked(weights)
        return arguments

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.estimator))
        tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags


def _aligned(transport: Any, X: Any, y: Any, weights: Floats, metadata: dict[str, Floats]) -> Floats:
    """Apply any rotation or reflection of the transport, which the estimate of shares cannot undo."""
    rotates = isinstance(transport, OrthogonalTransport)
    if not rotates and getattr(transport, "increasing", True) is True:
        return np.asarray(X)
    first = clone(transport).fit(X, y, sample_weight=weights, **metadata)
    return np.asarray(first.transform(X)) if rotates else np.asarray(X) * np.where(first.increasing_, 1, -1)


def _inner(transport: Any) -> Any:
    """Return the transport that holds the target."""
    return transport.transport if isinstance(transport, GroupTransport) else transport


def _target_by_group(table: Any, keys: list[Any], is_target: Mask, is_source: Mask) -> Any:
    """Return the target's rows, less the keys in which it shares no label with the source, as a new site."""
    if isinstance(table, pd.DataFrame):
        table = table.reset_index([key for key in keys if key not in table and key in table.index.names])
    source, target = (
        nw.from_native(take_rows(table, np.flatnonzero(rows))) for rows in (is_source, is_target)
    )
    present = [key for key in keys if key in target.columns]
    new = [key for key in present if set(target.get_column(key)).isdisjoint(source.get_column(key))]
    return target.drop(new).to_native()


def _set_target(transport: Any, target: Any, weights: Floats) -> None:
    parameters, is_weighted = transport.get_params(deep=False), bool(np.ptp(weights))
    if "target" not in parameters:
        raise ValueError(
            f"target_rows needs a transport with a `target`, and {type(transport).__name__} has none. "
            "Pass a single transport, and put any other steps before the DomainAdapter."
        )
    if "target_weight" in parameters:
        transport.set_params(target_weight=weights if is_weighted else None)
    elif is_weighted:
        raise ValueError(
            f"{type(transport).__name__} cannot weight its target. Give the target rows equal weights."
        )
    transport.set_params(target=target)
