"""Lining up the columns of a second sample with those that an estimator was fitted on."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator

from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_sample


def check_matching_sample(
    estimator: BaseEstimator, sample: Any, name: str, *, broadcast: bool = False, **options: Any
) -> Floats:
    """Return `sample` as float64 rows whose columns are in the order of the estimator's `X`.

    A frame that has all of `X`'s column names is matched by name, and may have more columns. Anything
    else is matched by position. With `broadcast`, one column serves for all. `options` go to `check_array`.
    """
    n_columns = estimator.n_features_in_
    names = list(getattr(estimator, "feature_names_in_", []))
    frame = nw.from_native(sample, eager_only=True, pass_through=True)
    if names and isinstance(frame, nw.DataFrame):
        missing = [column for column in names if column not in frame.columns]
        if not missing:
            sample = frame.select(names).to_native()
        elif any(
            theirs in names and theirs != ours for theirs, ours in zip(frame.columns, names, strict=False)
        ):
            raise ValueError(
                f"{name} shares some column names with X, in other places, but lacks {missing}. "
                "Give it the names of X, or pass an array to match the columns by position."
            )
    if sample is None or np.isscalar(sample):
        raise ValueError(f"{name} must be a sample, with one row for each point; got {sample!r}.")
    rows = check_sample(sample, name, **options)
    if rows.shape[1] != n_columns and not (broadcast and rows.shape[1] == 1):
        raise ValueError(
            f"{name} has {rows.shape[1]} features, but {type(estimator).__name__} is expecting {n_columns} "
            "features, as many as it was fitted on. Pass one column for each."
        )
    return np.broadcast_to(rows, (len(rows), n_columns)) if rows.shape[1] != n_columns else rows
