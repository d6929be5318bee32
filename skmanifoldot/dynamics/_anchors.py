"""Anchors as users pass them, placed at the rows of `X`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from skmanifoldot._groups import is_table, key_names
from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_sample, select_by_name
from skmanifoldot.delay._channels import ChannelScaler
from skmanifoldot.delay._placing import Keys, place
from skmanifoldot.delay._recording import Recording

_REMEDY = (
    "Give anchors the columns of `group` and `time`. Or, as cross-validation needs, give it one entry for "
    "each row of X, and NaN where nothing is known, as anchors.reindex(X.index) does."
)


def read_anchors(
    anchors: Any, X: Any, recording: Recording, group: Any, time: Hashable, names: list[str] | None
) -> Floats | None:
    """Return the mean of the anchors at each place of the recording of `X`, or NaN. None if all are blank."""
    ours, whole = (Keys(each, key_names(group), time) for each in (X, anchors))
    readings = anchors
    if is_table(anchors):
        readings = whole.frame.drop(key_names(group, time), strict=False).to_native()
    readings = readings if names is None else select_by_name(readings, names, "anchors", "target")
    readings = check_sample(readings, "anchors", ensure_all_finite="allow-nan")
    known, places = np.flatnonzero(~np.isnan(readings).all(axis=1)), recording.places
    if not len(known):
        return None
    theirs = Keys(_safe_indexing(anchors if is_table(anchors) else readings, known), ours.group, time)
    # With an entry for each row of X, position decides, unless the anchors have times and groups to go by.
    is_timed = recording.step and theirs.group == ours.group and theirs.times()
    if len(readings) != len(places) or (is_timed and (theirs.time or not theirs.has_labels_of(ours))):
        places = place(theirs, ours, places, "anchors", _REMEDY, reach=(recording.step or 0) / 2)
    elif whole.has_labels_of(ours) and not whole.index.equals(ours.index):
        raise ValueError(
            "anchors has the index of X in another order. Pass anchors.reindex(X.index) to match the rows by "
            "label, or anchors.to_numpy() to match them by position."
        )
    else:
        places = places[known]
    return pd.DataFrame(readings[known]).groupby(places).mean().reindex(range(len(recording.age))).to_numpy()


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
