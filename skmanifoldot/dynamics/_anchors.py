"""Anchors as users pass them, placed at the rows of `X`."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from skmanifoldot._groups import is_table, key_column, key_names
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_sample, select_by_name
from skmanifoldot.delay._channels import ChannelScaler
from skmanifoldot.delay._clock import Times
from skmanifoldot.delay._frames import split_frame
from skmanifoldot.delay._recording import Recording

_PAD = "one entry for each row of X, and NaN where nothing is known, as anchors.reindex(X.index) does"


def read_anchors(
    anchors: Any, X: Any, recording: Recording, group: Any, time: Hashable, names: list[str] | None
) -> Floats:
    """Return the mean of the anchors at each place of the recording of `X`, and NaN where there is none."""
    keys, readings = key_names(group, time), anchors
    if is_table(anchors):
        table = nw.from_native(anchors, eager_only=True, allow_series=True)
        table = table.to_frame() if isinstance(table, nw.Series) else table
        anchors, readings = table.to_native(), table.drop(keys, strict=False).to_native()
        readings = readings if names is None else select_by_name(readings, names, "anchors", "target")
        keys = [key for key in keys if key in [*table.columns, *getattr(_index(anchors), "names", ())]]
    readings = check_sample(readings, "anchors", ensure_all_finite="allow-nan")
    known = np.flatnonzero(~np.isnan(readings).all(axis=1))
    is_full, rows = len(readings) == len(recording.places), known
    if is_table(anchors) and len(known):
        own_group, own_time = [key for key in keys if key != time], time if time in keys else None
        few = _safe_indexing(anchors, known)
        times = split_frame(few, "anchors", own_group, own_time)[3] if recording.step else None
        # Without their groups, times may fit several rows, and positions cannot.
        if times and (own_group == key_names(group) or not is_full) and (own_time or not _has_labels(X, few)):
            rows = _nearest_rows(
                few, times, X, split_frame(X, "X", group, time)[3], own_group, recording.step
            )
        else:
            rows = _labelled_rows(_index(anchors), known, _index(X), is_full)
    elif not is_full and len(known):
        raise ValueError(f"anchors has {len(readings)} rows, and X {len(recording.places)}. Give it {_PAD}.")
    if n_lost := np.count_nonzero(rows < 0):
        raise ValueError(
            f"{n_lost} of the {len(rows)} anchors fit no row of X, by their index or within half a step of "
            f"their times. Correct those, or drop them. For cross-validation, give anchors {_PAD}."
        )
    means = pd.DataFrame(readings[known]).groupby(recording.places[rows]).mean()
    return means.reindex(range(len(recording.age))).to_numpy()


def _index(table: Any) -> pd.Index | None:
    return table.index if isinstance(table, pd.DataFrame) else None


def _has_labels(X: Any, anchors: Any) -> bool:
    """Tell whether each index label of the anchors is that of one row of `X`."""
    ours, theirs = _index(X), _index(anchors)
    return ours is not None and theirs is not None and ours.is_unique and bool(theirs.isin(ours).all())


def _labelled_rows(
    theirs: pd.Index | None, known: Integers, ours: pd.Index | None, is_full: bool
) -> Integers:
    """Return the row of each `known` anchor by its label, or -1. With all rows, position decides."""
    if is_full:
        if (
            ours is None
            or theirs is None
            or ours.equals(theirs)
            or not ours.is_unique
            or not theirs.isin(ours).all()
        ):
            return known
        raise ValueError(
            "anchors has the index of X in another order. Pass anchors.reindex(X.index) to match the rows by "
            "label, or anchors.to_numpy() to match them by position."
        )
    if ours is None or theirs is None or not ours.is_unique:
        raise ValueError(
            "anchors has other rows than X, and no index tells which. If an earlier pipeline step dropped "
            "the index of X, call set_output(transform='pandas'). Otherwise add the columns of `group` and "
            f"`time` to anchors, or give it {_PAD}."
        )
    return ours.get_indexer(theirs[known])


def _nearest_rows(anchors: Any, theirs: Times, X: Any, ours: Any, group: list[Any], step: Any) -> Integers:
    """Return the row of its group that is within half a `step` of each anchor, or -1."""
    if isinstance(step, pd.Timedelta):
        ours, theirs = ours.unpack_dates(), theirs.unpack_dates()
    if ours.kind != theirs.kind:
        raise ValueError(
            f"The times of X are {ours.kind}, and those of anchors are {theirs.kind}. Convert one to the "
            "other's kind; tz_localize gives a time zone."
        )
    instants, n_rows = np.concatenate([ours.instants, theirs.instants]), len(ours.instants)
    both = pd.DataFrame({"steps": (instants - instants.min()) / step, "group": 0}).reset_index(names="row")
    for key in group:
        labels = [key_column(nw.from_native(each), key, "X").to_numpy() for each in (X, anchors)]
        codes, distinct = pd.factorize(pd.concat(map(pd.Series, labels)))
        both["group"] = both["group"] * len(distinct) + codes
    rows, wanted = both[:n_rows].sort_values("steps"), both[n_rows:].sort_values("steps")
    rows["is_repeated"] = rows.duplicated(["group", "steps"], keep=False)
    found = pd.merge_asof(wanted, rows, on="steps", by="group", direction="nearest", tolerance=0.5)
    if n_shared := found["is_repeated"].eq(True).sum():
        raise ValueError(
            f"{n_shared} of the {len(found)} anchors fit several rows of X. Give them the columns of `group`."
        )
    return found.sort_values("row_x")["row_y"].fillna(-1).to_numpy(np.intp)


def refuse_codes(known: Floats, target: ChannelScaler) -> None:
    """Refuse anchors that seem to mark the unknown readings with a number, such as -999."""
    anchors, span = pd.DataFrame(known), np.where(target.varies, target.high - target.low, np.inf)
    middle, counts = anchors.median().to_numpy(), anchors.count().to_numpy()
    is_repeated = (known == middle).sum(axis=0) > np.maximum(counts / 2, 2)
    if (is_code := is_repeated & ((middle < target.low - span) | (middle > target.high + span))).any():
        raise ValueError(
            f"Most anchors are {middle[is_code][0]:g}, far outside the range of the target. Pass NaN at the "
            "rows where the target's reading is not known."
        )
