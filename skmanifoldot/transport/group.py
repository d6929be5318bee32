"""One transport for each group of rows."""

import warnings
from collections.abc import Hashable, Iterator
from copy import deepcopy
from time import perf_counter
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from skmanifoldot._fitting import Sampling, fitting
from skmanifoldot._groups import Groups, is_table, key_names, listed
from skmanifoldot._parallel import ProgressBar, thread_count
from skmanifoldot._typing import Floats
from skmanifoldot._validation import Columns, check_length, check_weights, unmasked
from skmanifoldot.transport._base import Transport, is_sample
from skmanifoldot.transport._monotone import read_targets
from skmanifoldot.transport._routing import take_rows
from skmanifoldot.transport.cumulative import CumulativeTransport1D

# The parameters of a transport that hold a sample.
_SAMPLES = ("target", "source", "target_weight")
# A group that takes fewer seconds than this spends them in Python, where threads only slow each other.
_THREADED_SECONDS = 0.005

# A group's label, its model, its rows and their metadata.
Job = tuple[Hashable, Any, Any, dict[str, Any]]


class GroupTransport(MetaEstimatorMixin, TransformerMixin, BaseEstimator):
    """Fit a clone of a transport to each group of rows: a site, a batch or a month.

    A `target` or `source` frame that has the group's columns is split by them too. Any other serves all
    groups, which carries every batch onto one reference.

    Parameters
    ----------
    transport : transformer
        Any transport of this package.
    group : column name or list of them
        The columns or index levels that label the groups; of an array, their positions. They are not part of
        the output. `None` makes all rows one group.
    n_jobs : int, default=None
        The number of joblib workers that share the groups: threads, unless `joblib.parallel_config` names
        another backend. `None` is every core that the process may use, or one if the groups are very quick.
    verbose : bool, default=False
        Show the progress through the groups.

    Attributes
    ----------
    transports_ : dict
        The fitted transport of each label. With several columns in `group`, a label is a tuple. Except for
        `DelayTransport`, they take arrays with the columns of `X`, less those of `group`.
    n_features_in_ : int
        The number of columns seen in `fit`, those of `group` included.
    feature_names_in_ : ndarray of str
        Their names, if `X` had names.

    Examples
    --------
    >>> import pandas as pd
    >>> from skmanifoldot import CumulativeTransport1D, GroupTransport
    >>> readings = pd.DataFrame({"site": ["a", "a", "b", "b"], "level": [1, 2, 70, 50]})
    >>> GroupTransport(CumulativeTransport1D(target=[0, 10]), "site").fit_transform(readings).ravel()
    array([ 0., 10., 10.,  0.])
    """

    def __init__(
        self, transport: Any, group: Any, *, n_jobs: int | None = None, verbose: bool = False
    ) -> None:
        self.transport = transport
        self.group = group
        self.n_jobs = n_jobs
        self.verbose = verbose

    @fitting
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the transport of each group.

        Parameters
        ----------
        X : data frame or array of shape (n_samples, n_features)
            The readings, and the columns of `group`.
        y : array-like, default=None
            Split with the rows, for a transport that uses it.
        sample_weight : array-like of shape (n_samples,), default=None
            The mass of each row.
        **params : dict
            Further arguments of the transport's `fit`, such as `anchors`, with one entry for each row. A
            shorter frame or series is split by its own columns of `group`, or else by its index or times.

        Returns
        -------
        self
        """
        groups = Groups(X, key_names(self.group), "X")
        validate_data(self, groups.whole, skip_check_array=True)
        self._is_reading, names = groups.is_reading, getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names[groups.is_reading])
        self._columns = Columns(int(groups.is_reading.sum()), names, type(self).__name__)
        metadata = self._metadata(groups, y, params | {"sample_weight": sample_weight})
        groups.refuse_small(check_weights(metadata.get("sample_weight"), groups.n_rows))
        self.transports_ = self._run("fit", self._fit_jobs(groups, metadata), len(groups.rows))
        return self

    def transform(self, X: Any) -> Floats:
        """Move each row by its group's transport.

        Parameters
        ----------
        X : data frame or array of shape (n_samples, n_features)
            Rows of groups that `fit` has seen.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            Their images, without the columns of `group`.
        """
        check_is_fitted(self)
        groups = Groups(X, key_names(self.group), "X")
        validate_data(self, groups.whole, skip_check_array=True, reset=False)
        return self._apply("transform", groups)

    @available_if(lambda self: hasattr(self.transport, "inverse_transform"))
    def inverse_transform(self, X: Any) -> Floats:
        """Move each row back by its group's transport.

        Parameters
        ----------
        X : data frame or array
            Output of `transform`, with the columns of `group` beside it.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The rows that they are the images of, without the columns of `group`.
        """
        check_is_fitted(self)
        return self._apply("inverse_transform", Groups(X, key_names(self.group), "X"))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the names of the transport's output."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return next(iter(self.transports_.values())).get_feature_names_out(names[self._is_reading])

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what the transport requests."""
        fit = MethodMapping().add(caller="fit", callee="fit")
        return MetadataRouter(owner=self).add(transport=self.transport, method_mapping=fit)

    def _apply(self, method: str, groups: Groups) -> Floats:
        if new := [label for label in groups.rows if label not in self.transports_]:
            raise ValueError(
                f"X has groups that fit did not see: {listed(new)}. Drop their rows, or fit with rows of "
                "every group. In a search, use folds that hold some of each, such as KFold(shuffle=True)."
            )
        readings = self._converted(groups.readings, "X")
        jobs: Iterator[Job] = (
            (label, self.transports_[label], take_rows(readings, rows), {})
            for label, rows in groups.rows.items()
        )
        stacked = np.concatenate(list(self._run(method, jobs, len(groups.rows)).values()))
        result = np.empty_like(stacked)
        result[np.concatenate(list(groups.rows.values()))] = stacked
        return result

    def _metadata(self, groups: Groups, y: Any, params: dict[str, Any]) -> dict[str, Any]:
        params = {name: value for name, value in params.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            params = dict(process_routing(self, "fit", **params).transport.fit)
        for name, value in (params if y is None else params | {"y": y}).items():
            if name != "sample_weight" and is_table(value) and len(value) != groups.n_rows:
                if not isinstance(self.transport, Transport):
                    params[name] = groups.split_short(value, name, getattr(self.transport, "time", None))
                    continue
                value = groups.padded(value, name)
            check_length(value, groups.n_rows, name)
            if name == "anchors" or (name == "y" and getattr(self.transport, "increasing", None) == "auto"):
                value = self._converted(value, name, broadcast=name == "y")
            params[name] = unmasked(value) if hasattr(value, "shape") else np.asarray(value)
        return params

    def _converted(self, table: Any, name: str, broadcast: bool = False) -> Any:
        """Return a table as an array with the columns of `X`, if the transport needs no more than that.

        Converting a frame would otherwise take most of a small group's time.
        """
        if not isinstance(self.transport, Transport):
            return table
        return self._columns.match(table, name, broadcast=broadcast, allow_nan=True)

    def _fit_jobs(self, groups: Groups, metadata: dict[str, Any]) -> Iterator[Job]:
        """Yield a clone for each group, with its part of each sample. A sample for all is not copied."""
        readings, given = self._converted(groups.readings, "X"), self.transport.get_params().items()
        samples = {name: value for name, value in given if name.rpartition("__")[2] in _SAMPLES}
        template, split = clone(self.transport).set_params(**dict.fromkeys(samples)), {}
        by_column = isinstance(template, Transport) and template._is_by_column
        for name, sample in samples.items():
            if name.endswith("weight") or sample is None or not is_sample(sample, self._columns.count):
                continue
            if parts := groups.split_alike(sample, name):
                split[name], sample = parts, parts.readings
            samples[name] = self._converted(sample, name, broadcast=by_column)
        if isinstance(template, CumulativeTransport1D) and "target" not in split:
            # Sorted once, and kept once.
            samples["target"] = read_targets(samples["target"], self._columns)

        for label, rows in groups.rows.items():
            own = samples.copy()
            for name, parts in split.items():
                their_rows, weight = parts.rows_like(groups, label), f"{name}_weight"
                own[name] = take_rows(samples[name], their_rows)
                if samples.get(weight) is not None:
                    own[weight] = check_weights(samples[weight], parts.n_rows, weight)[their_rows]
            model = clone(template).set_params(**own)
            passed = {
                name: value.get(label) if isinstance(value, dict) else take_rows(value, rows)
                for name, value in metadata.items()
            }
            yield label, model, take_rows(readings, rows), passed

    def _run(self, method: str, jobs: Iterator[Job], n_groups: int) -> dict[Hashable, Any]:
        """Call a method of each group's model. The first call runs alone, and shows how long one takes."""
        # The bar counts the jobs handed out, as not every backend of joblib returns results one by one.
        jobs = iter(ProgressBar(jobs, desc="Groups", total=n_groups, disable=not self.verbose))
        job, start = next(jobs), perf_counter()
        first = _call(method, *job)
        is_quick = self.n_jobs is None and perf_counter() - start < _THREADED_SECONDS
        workers = Parallel(1 if is_quick else thread_count(self.n_jobs), prefer="threads")
        # scikit-learn swaps the warning filters in each job, and threads that overlap restore the wrong ones.
        with warnings.catch_warnings():
            return dict([first, *workers(delayed(_call)(method, *job) for job in jobs)])

    def _sampling(self, arguments: dict[str, Any]) -> Sampling:
        # A sample of the rows would miss the small groups.
        return Sampling(np.inf)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.transport)
        tags.input_tags.allow_nan, tags.target_tags = inner.input_tags.allow_nan, deepcopy(inner.target_tags)
        return tags


def _call(method: str, label: Hashable, model: Any, X: Any, metadata: dict[str, Any]) -> tuple[Hashable, Any]:
    try:
        return label, getattr(model, method)(X, **metadata)
    except ValueError as error:
        raise ValueError(f"In the group {label!r}: {error}") from error
