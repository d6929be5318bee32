"""Lining up the columns of a second sample with those that an estimator was fitted on."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skmanifoldot._typing import Floats
from skmanifoldot._validation import check_sample, select_by_name


def check_matching_sample(
    estimator: BaseEstimator, sample: Any, name: str, *, broadcast: bool = False, **options: Any
) -> Floats:
    """Return `sample` as float64 rows whose columns are in the order of the estimator's `X`.

    A frame that shares any of `X`'s column names, in any letter case, must have them all, and is matched by
    name. It may have more columns. Anything else is matched by position. With `broadcast`, one column that
    has none of those names serves for all. `options` go to `check_array`.
    """
    n_columns = estimator.n_features_in_
    if hasattr(estimator, "feature_names_in_"):
        sample = select_by_name(sample, list(estimator.feature_names_in_), name)
    if sample is None or np.isscalar(sample):
        raise ValueError(f"{name} must be a sample, with one row for each point; got {sample!r}.")
    rows = check_sample(sample, name, **options)
    if rows.shape[1] != n_columns and not (broadcast and rows.shape[1] == 1):
        raise ValueError(
            f"{name} has {rows.shape[1]} features, but {type(estimator).__name__} is expecting {n_columns} "
            "features, as many as it was fitted on. Pass one column for each."
        )
    return np.broadcast_to(rows, (len(rows), n_columns)) if rows.shape[1] != n_columns else rows
