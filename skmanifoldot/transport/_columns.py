"""Lining up the columns of a second sample with those that an estimator was fitted on."""

from collections import Counter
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

    A frame that shares any of `X`'s column names, in any letter case, must have them all, and is matched by
    name. It may have more columns. Anything else is matched by position. With `broadcast`, one column that
    has none of those names serves for all. `options` go to `check_array`.
    """
    n_columns = estimator.n_features_in_
    if hasattr(estimator, "feature_names_in_"):
        sample = _by_name(sample, list(estimator.feature_names_in_), name)
    if sample is None or np.isscalar(sample):
        raise ValueError(f"{name} must be a sample, with one row for each point; got {sample!r}.")
    rows = check_sample(sample, name, **options)
    if rows.shape[1] != n_columns and not (broadcast and rows.shape[1] == 1):
        raise ValueError(
            f"{name} has {rows.shape[1]} features, but {type(estimator).__name__} is expecting {n_columns} "
            "features, as many as it was fitted on. Pass one column for each."
        )
    return np.broadcast_to(rows, (len(rows), n_columns)) if rows.shape[1] != n_columns else rows


def _by_name(sample: Any, names: list[str], name: str) -> Any:
    """Return the columns of a frame or series that have these `names`, or the sample if it has none."""
    table = nw.from_native(sample, eager_only=True, pass_through=True, allow_series=True)
    if not isinstance(table, nw.DataFrame | nw.Series):
        return sample
    theirs, exact = table.columns if isinstance(table, nw.DataFrame) else [table.name], set(names)
    spellings: dict[str, list[str]] = {}
    for column in theirs:
        # A column that has one of the names exactly stands for no other.
        if column not in exact:
            spellings.setdefault(str(column).strip().casefold(), []).append(column)
    exact &= set(theirs)
    matches = [[ours] if ours in exact else spellings.get(ours.strip().casefold(), []) for ours in names]
    if not any(matches):
        return sample
    counts = Counter(column for match in matches for column in match)
    unmatched = [
        ours
        for ours, match in zip(names, matches, strict=True)
        if [counts[column] for column in match] != [1]
    ]
    if unmatched:
        raise ValueError(
            f"{name} has some of the column names of X, but no single column for {unmatched}. "
            "Give it the names of X, or pass an array to match the columns by position."
        )
    return (
        table.select([match[0] for match in matches]).to_native()
        if isinstance(table, nw.DataFrame)
        else sample
    )
