"""One transport for each group of rows."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from skmanifoldot._fitting import Sampling, fitting
from skmanifoldot._groups import Groups, is_table, key_names, listed, plain_labels
from skmanifoldot._parallel import ProgressBar, thread_count
from skmanifoldot._splits import Partition, Split
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import (
    Columns,
    check_length,
    check_number,
    check_sample,
    check_weights,
    labelled,
    select_by_name,
    unmasked,
)
from skmanifoldot.transport._base import Transport, is_sample
from skmanifoldot.transport._quantile_maps import QuantileMaps, SampleTable
from skmanifoldot.transport._routing import padded, place_short, take_rows
from skmanifoldot.transport.cumulative import CumulativeTransport1D

# The parameters of a transport that hold a sample.
_SAMPLES = ("target", "source", "target_weight")
# One row has no spread to match.
_FEWEST_ROWS = 2
# A group that takes fewer seconds than this spends them in Python, where threads only slow each other.
_THREADED_SECONDS = 0.005

# A group's label, its model, its rows and their metadata.
Job = tuple[Hashable, Any, Any, dict[str, Any]]


class GroupTransport(MetaEstimatorMixin, TransformerMixin, BaseEstimator):
    """Fit a clone of a transport to each group of rows: a site, a batch or a month.

    A `target` or `source` frame that has the group's columns is split by them too. An array, or a frame of
    the readings alone, serves all groups, which carries every batch onto one reference.

    Read more in the :doc:`guide </guide/groups>`.

    Parameters
    ----------
    transport : transformer
        Any transport of this package.
    group : column name or list of them
        The columns or index levels that label the groups; of an array, their positions; of a DataArray,
        coordinates of its rows, such as "time.month". They are not part of the output. `None` makes all rows
        one group.
    window : float, default=None
        The width of a moving window over the last column of `group`, which must be a number. Each label's
        transport is then fitted on the rows, of `X` and of the samples, within half a window of it. A
        label that `fit` did not see, such as day 366, takes the nearest one within that distance.
    period : float, default=None
        The length of the circle that the window moves around, such as 365 for days of the year.
    n_jobs : int, default=None
        The number of joblib workers that share the groups: threads, unless `joblib.parallel_config` names
        another backend. `None` is every core that the process may use, or one if the groups are very quick.
        `CumulativeTransport1D` handles all groups at once, always on threads.
    verbose : bool, default=False
        Show the progress through the groups.

    Attributes
    ----------
    transports_ : mapping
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
        self,
        transport: Any,
        group: Any,
        *,
        window: float | None = None,
        period: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.transport = transport
        self.group = group
        self.window = window
        self.period = period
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
        self._check_window()
        groups = Groups(X, key_names(self.group), "X")
        validate_data(self, groups.whole, skip_check_array=True)
        self._is_reading, names = groups.is_reading, getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names[groups.is_reading])
        self._columns = Columns(int(groups.is_reading.sum()), names, type(self).__name__)
        metadata = self._metadata(groups, y, params | {"sample_weight": sample_weight})
        readings = self._converted(groups.readings, "X")
        weights = check_weights(metadata.get("sample_weight"), groups.n_rows)
        samples, splits = self._samples(groups)
        splits["X"], self._labels = groups.split_for(groups, self.window, self.period), groups.labels
        if groups.keys:
            _refuse_small(groups, splits, readings, weights)

        self.transports_: Mapping[Hashable, Any]
        if type(self.transport) is CumulativeTransport1D:
            self.transports_ = self._fit_quantiles(readings, samples, splits, metadata)
        else:
            jobs = self._fit_jobs(readings, samples, splits, metadata)
            self.transports_ = self._run("fit", jobs, groups.parts.count)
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
        if isinstance(self.transports_, _QuantileTransports):
            return names[self._is_reading]
        return next(iter(self.transports_.values())).get_feature_names_out(names[self._is_reading])

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what the transport requests."""
        fit = MethodMapping().add(caller="fit", callee="fit")
        return MetadataRouter(owner=self).add(transport=self.transport, method_mapping=fit)

    def _check_window(self) -> None:
        for name, value in {"window": self.window, "period": self.period}.items():
            if value is not None:
                check_number(value, name, above=0)
        if (self.window is None and self.period is not None) or (self.window and not key_names(self.group)):
            raise ValueError("period needs a window, and window needs a column in group to move along.")

    def _assign(self, groups: Groups) -> tuple[Partition, Integers]:
        """Return the rows of each fitted group that `X` has, and the numbers of those groups."""
        found = self._labels.get_indexer(groups.labels)
        if (found >= 0).all():
            return groups.parts, found
        if self.window is not None:
            found = np.where(found < 0, groups.nearest(self._labels, self.window, self.period), found)
        if (found < 0).any():
            raise ValueError(
                f"X has groups that fit did not see: {listed(plain_labels(groups.labels[found < 0]))}. Drop "
                "their rows, or fit with rows of every group. In a search, use folds that hold some of each, "
                "such as KFold(shuffle=True)."
            )
        return Partition.of(found[groups.parts.codes]), np.unique(found)

    def _apply(self, method: str, groups: Groups) -> Floats:
        parts, found = self._assign(groups)
        readings = self._converted(groups.readings, "X")
        if isinstance(self.transports_, _QuantileTransports):
            maps, progress = self.transports_.maps, "Groups" if self.verbose else None
            return maps.move(
                readings, method == "inverse_transform", self._quantile_jobs, parts, found, progress
            )
        jobs: Iterator[Job] = (
            (label, self.transports_[label], take_rows(readings, parts.rows(part)), {})
            for part, label in enumerate(plain_labels(self._labels[found]))
        )
        stacked = np.concatenate(list(self._run(method, jobs, parts.count).values()))
        result = np.empty_like(stacked)
        result[parts.order] = stacked
        return result

    def _metadata(self, groups: Groups, y: Any, params: dict[str, Any]) -> dict[str, Any]:
        """Return each argument with an entry for each row, or as a short table and its rows' groups."""
        params = {name: value for name, value in params.items() if value is not None}
        if get_config()["enable_metadata_routing"]:
            params = dict(process_routing(self, "fit", **params).transport.fit)
        for name, value in (params if y is None else params | {"y": y}).items():
            is_short = name != "sample_weight" and is_table(value) and len(value) != groups.n_rows
            if is_short and not isinstance(self.transport, Transport):
                params[name] = place_short(groups, value, name, getattr(self.transport, "time", None))
                continue
            if name == "anchors" or (name == "y" and getattr(self.transport, "increasing", None) == "auto"):
                value = self._converted(padded(groups, value, name) if is_short else value, name, name == "y")
            check_length(value, groups.n_rows, name)
            params[name] = unmasked(value) if hasattr(value, "shape") else np.asarray(value)
        return params

    def _converted(self, table: Any, name: str, broadcast: bool = False) -> Any:
        """Return a table as an array with the columns of `X`, if the transport needs no more than that.

        Converting a frame would otherwise take most of a small group's time.
        """
        if not isinstance(self.transport, Transport):
            return table
        return self._columns.match(table, name, broadcast=broadcast, allow_nan=True)

    def _samples(self, groups: Groups) -> tuple[dict[str, Any], dict[str, Split]]:
        """Return the transport's samples without their labels, and how those that have labels are split."""
        parameters = self.transport.get_params()
        samples = {
            name: value if name.endswith("weight") else labelled(value, groups.keys)
            for name, value in parameters.items()
            if name.rpartition("__")[2] in _SAMPLES
        }
        tables = {
            name: groups.split_alike(sample, name)
            for name, sample in samples.items()
            if not name.endswith("weight") and sample is not None and is_sample(sample, self._columns.count)
        }
        splits = {}
        for name, table in tables.items():
            path = name.rpartition("__")[0]
            step = parameters.get(path, self.transport)
            sample = samples[name] if table is None else table.readings
            if isinstance(step, Transport) and is_table(sample) and groups.lacks(table):
                self._refuse_renamed(groups, sample, name, groups.lacks(table))
                if isinstance(step, CumulativeTransport1D) and any(np.ravel(step.preserve)):
                    pasts = [past for key, past in tables.items() if key.rpartition("__")[0] == path]
                    _refuse_unlike(name, groups.lacks(table), map(groups.lacks, pasts))
            if table is not None:
                splits[name] = table.split_for(groups, self.window, self.period)
            samples[name] = self._converted(sample, name, broadcast=getattr(step, "_is_by_column", False))
            if path and isinstance(step, CumulativeTransport1D) and not is_table(sample):
                # The copies of a step in a pipeline would each sort the array, and keep it.
                samples[name] = SampleTable.of(check_sample(sample, name, ensure_all_finite="allow-nan"))
        return samples, splits

    def _refuse_renamed(self, groups: Groups, sample: Any, name: str, lacking: list[Any]) -> None:
        """Refuse a frame that lacks columns of `group`, if it may have them under other names."""
        others = groups.look_alikes(sample, lacking)
        if self._columns.names is not None and nw.dependencies.is_into_dataframe(sample):
            used = set(select_by_name(sample, self._columns.names, name).columns)
            others += [column for column in sample.columns if column not in used]
        if others:
            raise ValueError(
                f"{name} lacks the columns {lacking} of group, and has others that X lacks: "
                f"{listed(others)}. Rename them as in X to split it, or drop them to let it serve all."
            )

    @property
    def _quantile_jobs(self) -> int | None:
        return self.transport.n_jobs if self.n_jobs is None else self.n_jobs

    def _fit_quantiles(
        self, readings: Floats, samples: dict[str, Any], splits: dict[str, Split], metadata: dict[str, Any]
    ) -> "_QuantileTransports":
        """Fit the quantile maps of all groups at once."""
        if unknown := sorted(metadata.keys() - {"y", "sample_weight"}):
            raise TypeError(f"CumulativeTransport1D.fit takes no {unknown}. Leave them out.")
        transport = copy(self.transport).set_params(**samples, n_jobs=self._quantile_jobs)
        y, weights = metadata.get("y"), metadata.get("sample_weight")
        labels = self._labels if key_names(self.group) else None
        maps = transport._fit_maps(readings, y, weights, self._columns, splits, labels)
        # The samples are neither copied by `clone`, nor kept a second time as arrays.
        template = clone(copy(self.transport).set_params(**dict.fromkeys(samples)))
        template.set_params(**{name: getattr(self.transport, name) for name in samples.keys() - splits})
        return _QuantileTransports(template, maps, self._labels)

    def _fit_jobs(
        self, readings: Any, samples: dict[str, Any], splits: dict[str, Split], metadata: dict[str, Any]
    ) -> Iterator[Job]:
        """Yield a clone for each group, with its part of each sample. A sample for all is not copied."""
        template, split = clone(self.transport).set_params(**dict.fromkeys(samples)), splits.pop("X")
        for name, (parts, _) in list(splits.items()):
            if samples.get(weight := f"{name}_weight") is not None:
                samples[weight] = check_weights(samples[weight], len(parts.codes), weight)
                splits[weight] = splits[name]
        for group, label in enumerate(plain_labels(self._labels)):
            own = {name: take_rows(samples[name], theirs.rows(group)) for name, theirs in splits.items()}
            rows, passed = split.rows(group), {}
            for name, value in metadata.items():
                if not isinstance(value, tuple):
                    passed[name] = take_rows(value, rows)
                elif len(few := np.flatnonzero(np.isin(value[1], split.parts.codes[rows]))):
                    passed[name] = take_rows(value[0], few)
            yield label, clone(template).set_params(**samples | own), take_rows(readings, rows), passed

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


@dataclass(frozen=True, repr=False, eq=False)
class _QuantileTransports(Mapping[Hashable, CumulativeTransport1D]):
    """The quantile maps of all groups. The estimator of one is built when it is asked for."""

    template: CumulativeTransport1D
    maps: QuantileMaps
    labels: pd.MultiIndex

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._numbers)

    def __contains__(self, label: object) -> bool:
        return label in self._numbers

    def __getitem__(self, label: Hashable) -> CumulativeTransport1D:
        maps, model = self.maps.of_group(self._numbers[label]), copy(self.template)
        for name, table in maps.tables.items():
            # The template lacks the samples that are split. The group's part of those is in its maps.
            if isinstance(table, SampleTable) and name != "X" and getattr(model, name) is None:
                setattr(model, name, table.rows())
        model.maps_, model.increasing_, model.n_features_in_ = maps, maps.increasing[:, 0], len(maps)
        return model

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {label: number for number, label in enumerate(plain_labels(self.labels))}


def _refuse_unlike(name: str, lacking: list[Any], others_lack: Iterable[list[Any]]) -> None:
    if needed := [key for theirs in others_lack for key in lacking if key not in theirs]:
        raise ValueError(
            f"{name} lacks the columns {needed}, by which the other sample is split, so preserve would "
            "mistake their differences for a trend. Add them, or pass an array to serve all groups."
        )


def _refuse_small(groups: Groups, splits: dict[str, Split], readings: Any, weights: Floats) -> None:
    """Refuse a table that has too few rows for a group. A group without any values in `X` needs none."""
    for name, (parts, windows) in splits.items():
        sizes = np.bincount(parts.codes, weights > 0) if name == "X" and not weights.all() else parts.sizes
        is_small = windows.total(sizes) < _FEWEST_ROWS
        if is_small.any() and isinstance(readings, np.ndarray):
            is_small &= np.bincount(groups.parts.codes, ~np.isnan(readings).all(axis=1)) > 0
        if is_small.any():
            raise ValueError(
                f"{name} has fewer than {_FEWEST_ROWS} rows {'of positive weight ' * (name == 'X')}in these "
                f"groups: {listed(plain_labels(groups.labels[is_small]))}. Drop them from X, merge them with "
                "others, or add rows with labels of the same type."
            )


def _call(method: str, label: Hashable, model: Any, X: Any, metadata: dict[str, Any]) -> tuple[Hashable, Any]:
    try:
        return label, getattr(model, method)(X, **metadata)
    except ValueError as error:
        raise ValueError(f"In the group {label!r}: {error}") from error
