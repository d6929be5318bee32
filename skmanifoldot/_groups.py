"""The columns or index levels that label groups of rows, and a table split by them."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_array

from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import unmasked

# One row has no spread to match.
_FEWEST_ROWS = 2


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
        groups = codes if groups is None else pd.factorize(groups * len(codes) + codes, sort=True)[0]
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
    """A table, split by the labels in its columns or index levels `keys`."""

    def __init__(self, table: Any, keys: list[Any], name: str) -> None:
        self.keys, self.name = keys, name
        frame = nw.from_native(table, eager_only=True, pass_through=True)
        if nw.dependencies.is_polars_lazyframe(table):
            raise ValueError(f"{name} is a lazy frame. Collect it first.")
        self.whole = table
        if not isinstance(frame, nw.DataFrame):
            self.whole = check_array(unmasked(table), dtype=None, ensure_all_finite=False, input_name=name)
            frame = nw.from_native(pd.DataFrame(self.whole))
        self.n_rows, self.is_reading = len(frame), np.array([column not in keys for column in frame.columns])
        if not self.n_rows or not self.is_reading.any():
            raise ValueError(f"{name} needs at least one row, and a column of readings besides {keys}.")
        self.readings: Any = frame.drop([key for key in keys if key in frame.columns]).to_native()
        columns = [key_column(frame, key, name) for key in keys]
        codes = number_groups(columns)
        self.rows: dict[Hashable, Integers] = {None: np.arange(self.n_rows)}
        if codes is not None:
            order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
            starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
            labels = zip(*(column[order[starts]].to_list() for column in columns), strict=True)
            self.rows = dict(zip(map(_label, labels), np.split(order, starts[1:]), strict=True))

    def split_alike(self, sample: Any, name: str) -> "Groups | None":
        """Split a frame by those of the keys that it has, in any letter case; None if it has none."""
        sample = sample.to_frame() if isinstance(sample, pd.Series) and "weight" not in name else sample
        frame = nw.from_native(sample, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return None
        index, wanted = nw.maybe_get_index(frame), set(map(_plain, self.keys))
        names = dict.fromkeys([*frame.columns, *([] if index is None else index.names)])
        keys = [key for key in names if _plain(key) in wanted]
        return Groups(sample, keys, name) if keys else None

    def rows_like(self, other: "Groups", label: Any) -> Integers:
        """Return the rows that belong with a group of another table."""
        values = dict(zip(map(_plain, other.keys), label if len(other.keys) > 1 else [label], strict=True))
        own = _label(tuple(values[_plain(key)] for key in self.keys))
        if (count := len(self.rows.get(own, ()))) < _FEWEST_ROWS:
            raise ValueError(
                f"{self.name} has {count} rows of the group {own!r}, and needs at least {_FEWEST_ROWS}. Add "
                "some, with labels of the same type as in X, or drop the group from X."
            )
        return self.rows[own]

    def split_short(self, table: Any, name: str, time: Hashable) -> dict[Hashable, Any]:
        """Split a table that describes only some rows: by its own labels, or else by its index or `time`."""
        parts = self.split_alike(table, name)
        if parts is not None and len(parts.keys) == len(self.keys):
            place = [list(map(_plain, parts.keys)).index(_plain(key)) for key in self.keys]
            split = {
                tuple(label[k] for k in place) if len(place) > 1 else label: rows
                for label, rows in parts.rows.items()
            }
            if strays := [label for label in split if label not in self.rows]:
                raise ValueError(
                    f"{sum(len(split[label]) for label in strays)} of the {len(table)} rows of {name} are of "
                    f"groups that X lacks: {listed(strays)}. Label them as in X, or drop them."
                )
            return {label: _safe_indexing(parts.readings, rows) for label, rows in split.items()}
        if not self.keys:
            return {None: table}
        codes, labels = np.empty(self.n_rows, dtype=np.intp), list(self.rows)
        for code, rows in enumerate(self.rows.values()):
            codes[rows] = code
        theirs = _owners(self.whole, codes, table, name, time, f"Add the columns {self.keys} to {name}.")
        table = table if parts is None else parts.readings
        return {labels[code]: _safe_indexing(table, np.flatnonzero(theirs == code)) for code in set(theirs)}

    def padded(self, table: Any, name: str) -> Any:
        """Give a table that describes only some rows one for each, by its index, with NaN in the new ones."""
        remedy = f"Give {name} one row for each row of X, with NaN where nothing is known."
        rows = _owners(self.whole, np.arange(self.n_rows), table, name, None, remedy, nearest=False)
        parts = self.split_alike(table, name)
        return (table if parts is None else parts.readings).groupby(rows).mean().reindex(range(self.n_rows))

    def refuse_small(self, weights: Floats) -> None:
        """Refuse groups that have too few rows of positive weight to fit."""
        small = [label for label, rows in self.rows.items() if np.count_nonzero(weights[rows]) < _FEWEST_ROWS]
        if small and self.keys:
            raise ValueError(
                f"These groups have fewer than {_FEWEST_ROWS} rows of positive weight: {listed(small)}. "
                "Drop them, or merge them with others."
            )


def _owners(
    X: Any, owners: Integers, table: Any, name: str, time: Hashable, remedy: str, nearest: bool = True
) -> Integers:
    """Return the owner of the row of `X` that has the index label, or the `time`, of each row of `table`.

    Times go to the `nearest` row. Whether that is near enough is for the transport to say.
    """
    if time is not None and all(time in getattr(frame, "columns", ()) for frame in (X, table)):
        ours, theirs = pd.Index(X[time]), pd.Index(table[time])
    elif isinstance(X, pd.DataFrame) and isinstance(table, pd.DataFrame | pd.Series):
        ours, theirs = X.index, table.index
        nearest &= ours.dtype.kind in "fmM"
    else:
        raise ValueError(
            f"{name} has {len(table)} rows for {len(owners)} in X, and no index to go by. {remedy}"
        )
    if (getattr(ours, "tz", None) is None) != (getattr(theirs, "tz", None) is None):
        raise ValueError(f"Only one of X and {name} has a time zone. Give both one, with tz_localize.")
    span = pd.Series(owners, ours).groupby(level=list(range(ours.nlevels))).agg(["min", "max"])
    nearest &= is_numeric_dtype(ours) == is_numeric_dtype(theirs) and theirs.dtype.kind in "iufmM"
    found = span.index.get_indexer(theirs, method="nearest" if nearest else None)
    if n_lost := np.count_nonzero((found < 0) | pd.isna(theirs.to_numpy())):
        raise ValueError(
            f"{n_lost} of the {len(table)} rows of {name} fit no row of X. Give them the index labels or the "
            "times of their rows, or drop them."
        )
    lowest, highest = span.to_numpy().T
    is_shared = (lowest != highest)[found]
    if nearest:
        # Where groups take turns row by row, a time between two rows may be of either.
        changes = np.r_[True, lowest[1:] != lowest[:-1], True]
        is_shared |= changes[found] & changes[found + 1] & (span.index[found] != theirs)
    if n_shared := np.count_nonzero(is_shared):
        raise ValueError(f"{n_shared} of the {len(table)} rows of {name} fit several rows of X. {remedy}")
    return lowest[found]


def _label(values: tuple[Any, ...]) -> Hashable:
    return values if len(values) > 1 else values[0]


def _plain(key: Any) -> str:
    return str(key).strip().casefold()


def listed(labels: list[Hashable]) -> str:
    """Name the first few labels, for a message."""
    return ", ".join(map(repr, labels[:5])) + (f" and {len(labels) - 5:,} more" if len(labels) > 5 else "")
