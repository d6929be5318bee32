"""The columns or index levels that label groups of rows, and a table split by them."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from skmanifoldot._splits import Partition, Split, Windows
from skmanifoldot._typing import Integers
from skmanifoldot._validation import labelled, plain_name, unmasked

# Labels such as 0.1 and 0.3 are half a window of 0.4 apart only up to rounding.
_WINDOW_SLACK = 1 + 1e-9


def key_names(group: Any, time: Hashable = None) -> list[Any]:
    """List the columns that `group` and `time` name."""
    if not isinstance(time, Hashable) or not isinstance(group, Hashable | list):
        raise ValueError(
            "group and time take the names of columns, not their values: one name for time, and one or "
            "a list for group. Put the values in X."
        )
    groups = list(group) if isinstance(group, list | tuple) else [group]
    return [name for name in [*groups, time] if name is not None]


def key_column(frame: nw.DataFrame[Any], name: Any, owner: str) -> nw.Series[Any]:
    """Return the column or index level of that name, which must be complete."""
    index = nw.maybe_get_index(frame)
    if name in frame.columns:
        column = frame.get_column(name)
    elif index is not None and name in index.names:
        column = nw.from_native(pd.Series(index.get_level_values(name), name=name), series_only=True)
    else:
        raise ValueError(
            f"group or time names {name!r}, which is not a column of {owner}. It has {frame.columns}."
        )
    if column.null_count() or (column.dtype.is_float() and not column.is_finite().all()):
        raise missing_keys(name)
    return column


def missing_keys(name: Any) -> ValueError:
    """Return the error for a column of times or group labels that lacks some."""
    return ValueError(f"{name!r} has missing or infinite values. Fill them in, or drop those rows.")


def number_groups(columns: list[nw.Series[Any]]) -> Integers | None:
    """Number the groups in the order of their labels, so that the order of the rows does not matter."""
    groups = None
    for column in columns:
        codes = _number_labels(column)
        groups = codes if groups is None else groups * (codes.max(initial=0) + 1) + codes
        if groups.max(initial=0) >= len(groups):
            groups = pd.factorize(groups, sort=True)[0]
    return groups


def _number_labels(column: nw.Series[Any]) -> Integers:
    """Give ascending labels ascending numbers below the number of rows. Close integers need no hashing."""
    if column.dtype.is_integer() and len(column) and int(column.max()) - int(column.min()) < len(column):
        codes = column.to_numpy().astype(np.int64, copy=False)
        return codes - codes.min()
    labels = column.to_native() if column.implementation.is_pandas() else column.to_numpy()
    return pd.factorize(labels, sort=True)[0]


def is_table(values: Any) -> bool:
    """Tell a frame or a series from an array."""
    return nw.dependencies.is_into_dataframe(values) or nw.dependencies.is_into_series(values)


class Groups:
    """A table, split by the labels in its columns or index levels `keys`.

    `labels` has a level for each key, or one level with a single label if there are no keys.
    """

    def __init__(self, table: Any, keys: list[Any], name: str) -> None:
        self.keys, self.name = keys, name
        self.whole = labelled(table, keys)
        frame = nw.from_native(self.whole, eager_only=True, pass_through=True)
        if nw.dependencies.is_polars_lazyframe(table):
            raise ValueError(f"{name} is a lazy frame. Collect it first.")
        if not isinstance(frame, nw.DataFrame):
            self.whole = check_array(unmasked(table), dtype=None, ensure_all_finite=False, input_name=name)
            frame = nw.from_native(pd.DataFrame(self.whole))
        self.n_rows, self.is_reading = len(frame), np.array([column not in keys for column in frame.columns])
        if not self.n_rows or not self.is_reading.any():
            raise ValueError(f"{name} needs at least one row, and a column of readings besides {keys}.")
        self.readings: Any = frame.drop([key for key in keys if key in frame.columns]).to_native()
        columns = [key_column(frame, key, name) for key in keys]
        codes = number_groups(columns)
        if codes is None:
            self.parts, self.labels = Partition.whole(self.n_rows), pd.MultiIndex.from_arrays([[None]])
            return
        self.parts = Partition.of(codes)
        examples = np.empty(self.parts.count, np.intp)
        examples[self.parts.codes] = np.arange(self.n_rows)
        self.labels = pd.MultiIndex.from_arrays([_as_labels(column[examples]) for column in columns])

    def split_alike(self, sample: Any, name: str) -> "Groups | None":
        """Split a frame by those of the keys that it has, in any letter case; None if it has none."""
        sample = sample.to_frame() if isinstance(sample, pd.Series) else sample
        frame = nw.from_native(sample, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return None
        index = nw.maybe_get_index(frame)
        names = [*frame.columns, *([] if index is None else index.names)]
        spellings = {plain_name(name): name for name in names}
        found = [key for key in self.keys if plain_name(key) in spellings]
        keys = [key if key in names else spellings[plain_name(key)] for key in found]
        return Groups(sample, keys, name) if keys else None

    def lacks(self, other: "Groups | None") -> list[Any]:
        """Return the keys that another table does not have."""
        theirs = set(map(plain_name, other.keys if other else []))
        return [key for key in self.keys if plain_name(key) not in theirs]

    def look_alikes(self, sample: Any, keys: list[Any]) -> list[Any]:
        """Return the levels of a sample's index that repeat the labels of these keys, under another name."""
        index = getattr(sample, "index", None)
        names = [name for name in getattr(index, "names", ()) if name and name not in self.keys]
        labels = [self.labels.levels[self.keys.index(key)] for key in keys]
        levels = (sample.index.get_level_values(name) for name in names)
        return [
            level.name
            for level in levels
            if level.has_duplicates and any(ours.isin(level).all() for ours in labels)
        ]

    def split_for(self, groups: "Groups", window: float | None = None, period: float | None = None) -> Split:
        """Give each of the `groups` the rows with its labels, or within half a `window` of its last label."""
        lacking = groups.lacks(self)
        wanted = _levels(groups.labels, [k for k, key in enumerate(groups.keys) if key not in lacking] or [0])
        if window is None or groups.keys[-1] in lacking:
            found = np.arange(len(wanted)) if groups is self else self.labels.get_indexer(wanted)
            return Split(self.parts, Windows(np.arange(self.parts.count), found.clip(0), found + 1))

        groups._check_positions()
        self._check_positions()
        reach = window / 2 * _WINDOW_SLACK
        if period is not None and 2 * reach >= period:
            # A window around the whole circle has each part once.
            reach, period = np.inf, None
        parts, ours, theirs = _lined_up(self.labels, wanted, period)
        starts = ours.searchsorted(theirs - complex(0, reach))
        stops = ours.searchsorted(theirs + complex(0, reach), "right")
        return Split(self.parts, Windows(parts, starts, stops))

    def nearest(self, labels: pd.MultiIndex, window: float, period: float | None) -> Integers:
        """Return the nearest of `labels` to each of this table's, or -1 if none is within half a `window`."""
        self._check_positions()
        parts, known, ours = _lined_up(labels, self.labels, period)
        sides = (known.searchsorted(ours) - np.array([[1], [0]])).clip(0, len(known) - 1)
        distances = np.where(known[sides].real == ours.real, abs(known[sides] - ours), np.inf)
        nearest = parts[np.choose(distances.argmin(axis=0), sides)]
        return np.where(distances.min(axis=0) <= window / 2 * _WINDOW_SLACK, nearest, -1)

    def _check_positions(self) -> None:
        positions = self.labels.levels[-1]
        if positions.dtype.kind not in "iuf":
            raise ValueError(
                f"window needs numbers in the last column of group, but {self.keys[-1]!r} in {self.name} has "
                f"labels such as {positions[0]!r}. Put a number last, such as the day of the year."
            )


def _lined_up(
    labels: pd.MultiIndex, others: pd.MultiIndex, period: float | None
) -> tuple[Integers, np.ndarray, np.ndarray]:
    """Return an ascending order of `labels`, their places in that order, and the places of the `others`.

    A place is a complex number, as those sort by their real part first. That numbers the leading levels, and
    the imaginary part is the last level. With a `period`, each label also comes one turn before and after.
    """
    positions = (each.get_level_values(-1).to_numpy(np.float64) for each in (labels, others))
    ours, theirs = (1j * (each if period is None else each % period) for each in positions)
    if labels.nlevels > 1:
        leading = [_levels(each, list(range(labels.nlevels - 1))) for each in (labels, others)]
        distinct = leading[0].unique()
        ours, theirs = ours + distinct.get_indexer(leading[0]), theirs + distinct.get_indexer(leading[1])
    if period is not None:
        ours = np.concatenate([ours + 1j * period * turn for turn in (-1, 0, 1)])
    order = np.argsort(ours, kind="stable")
    return order % len(labels), ours[order], theirs


def _as_labels(column: nw.Series[Any]) -> Any:
    is_number = column.dtype.is_integer() or column.dtype.is_float()
    return column.to_numpy() if is_number else pd.Index(column.to_list(), tupleize_cols=False)


def _levels(labels: pd.MultiIndex, levels: list[int]) -> pd.MultiIndex:
    return pd.MultiIndex([labels.levels[k] for k in levels], [labels.codes[k] for k in levels])


def plain_labels(labels: pd.MultiIndex) -> list[Hashable]:
    """Return labels as users write them: tuples only for several keys, and `None` for no key."""
    if labels.nlevels > 1:
        return labels.tolist()
    return labels.get_level_values(0).tolist() if len(labels.levels[0]) else [None]


def listed(labels: list[Hashable]) -> str:
    """Name the first few labels, for a message."""
    return ", ".join(map(repr, labels[:5])) + (f" and {len(labels) - 5:,} more" if len(labels) > 5 else "")
