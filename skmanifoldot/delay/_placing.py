"""Placing a table that describes only some rows of `X`, such as anchors, at those rows."""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skmanifoldot._groups import key_column
from skmanifoldot._typing import Floats, Integers
from skmanifoldot.delay._clock import SECOND, Times
from skmanifoldot.delay._frames import frame_times


class Keys:
    """What tells the rows of a frame, a series or an array apart: its index, and the keys that it has."""

    def __init__(self, table: Any, group: Sequence[Any] = (), time: Hashable = None) -> None:
        frame = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
        self.frame = frame.to_frame() if isinstance(frame, nw.Series) else frame
        self.index: Any = table.index if isinstance(table, pd.DataFrame | pd.Series) else None
        names = [*getattr(self.frame, "columns", ()), *getattr(self.index, "names", ())]
        self.group, self.time = [key for key in group if key in names], time if time in names else None

    def times(self) -> Times | None:
        """Read the column of times, or else an index of them."""
        return (
            frame_times(self.frame, self.group, self.time) if isinstance(self.frame, nw.DataFrame) else None
        )

    def has_labels_of(self, X: "Keys") -> bool:
        """Tell whether each index label is that of one row of `X`."""
        is_indexed = self.index is not None and X.index is not None
        return is_indexed and X.index.is_unique and self.index.isin(X.index).all()


def place(table: Keys, X: Keys, owners: Integers, name: str, remedy: str, reach: Any = None) -> Integers:
    """Return the owner of the row of `X` that each row of the table describes.

    That row has its index label, or else the nearest time within `reach`. It is of its group, if it has one.
    """
    if table.has_labels_of(X) and (table.time is None or table.time in table.index.names):
        return owners[X.index.get_indexer(table.index)]
    positions, tolerance = _on_one_axis(table, X, name, remedy, reach)
    both = pd.DataFrame({"at": positions, "group": 0})
    for key in table.group:
        labels = [pd.Series(key_column(each.frame, key, "X").to_numpy()) for each in (X, table)]
        codes, distinct = pd.factorize(pd.concat(labels))
        both["group"] = both["group"] * len(distinct) + codes
    rows = both[: len(owners)].assign(owner=owners).drop_duplicates().sort_values("at")
    rows = rows.assign(row_at=rows["at"], is_shared=rows.duplicated(["at", "group"], keep=False))
    # Where owners take turns row by row, a time between two rows may be of either, unless `reach` tells.
    rows["takes_turns"] = (reach is None) & (rows["owner"].diff() != 0) & (rows["owner"].diff(-1) != 0)
    wanted = both[len(owners) :].reset_index().sort_values("at")
    found = pd.merge_asof(wanted, rows, on="at", by="group", direction="nearest", tolerance=tolerance)
    if n_lost := found["owner"].isna().sum():
        raise ValueError(
            f"{n_lost} of the {len(found)} rows of {name} fit no row of X, by their index or within half a "
            f"step of their times. Correct those, or drop them. {remedy}"
        )
    if n_shared := (found["is_shared"] | found["takes_turns"] & (found["at"] != found["row_at"])).sum():
        raise ValueError(f"{n_shared} of the {len(found)} rows of {name} fit several rows of X. {remedy}")
    return found.sort_values("index")["owner"].to_numpy(np.intp)


def _on_one_axis(table: Keys, X: Keys, name: str, remedy: str, reach: Any) -> tuple[Floats, float | None]:
    """Return the rows of `X` and then of the table as numbers, and how near two must be to match."""
    if not ((theirs := table.times()) and (ours := X.times())):
        if X.index is None or table.index is None:
            raise ValueError(
                f"{name} has other rows than X, and no index tells which. If an earlier pipeline step "
                f"dropped the index of X, call set_output(transform='pandas'). {remedy}"
            )
        return 1.0 * pd.factorize(X.index.append(table.index))[0], 0
    if not (ours := ours.unpack_dates()).are_numbers:
        theirs = theirs.unpack_dates()
    if ours.kind != theirs.kind:
        raise ValueError(
            f"The times of X are {ours.kind}, and those of {name} are {theirs.kind}. Convert one to the "
            "other's kind; tz_localize gives a time zone."
        )
    instants, unit = np.concatenate([ours.instants, theirs.instants]), 1 if ours.are_numbers else SECOND
    return (instants - instants.min()) / unit, reach and reach / unit
