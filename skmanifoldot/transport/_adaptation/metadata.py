"""Reading what an adapter is told about its rows: which are the target, their labels, and class shares."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing, assert_all_finite

from skmanifoldot._typing import Floats, Mask
from skmanifoldot._validation import check_length, check_number, check_weights, unmasked


def read_target_rows(target_rows: Any, n_rows: int) -> Mask:
    """Return the mask of the target's rows; `None` marks none."""
    if target_rows is None:
        return np.zeros(n_rows, dtype=bool)
    check_length(target_rows, n_rows, "target_rows")
    mask = np.asarray(unmasked(target_rows))
    if mask.ndim != 1 or not set(mask.tolist()) <= {False, True}:
        raise ValueError(
            "target_rows must be a flat mask: True for a target row, and False for a source row."
        )
    return mask.astype(bool)


def read_y(y: Any, labelled: Mask) -> Any:
    """Return `y` at the `labelled` rows, where it must not be missing."""
    if y is None:
        raise ValueError("DomainAdapter requires y to be passed, but the target y is None.")
    is_table = nw.dependencies.is_into_series(y) or nw.dependencies.is_into_dataframe(y)
    y = y if is_table else np.asanyarray(y)
    check_length(y, len(labelled), "y")
    # Converted with the blanks of the other rows, whole numbers would turn into floats or objects.
    y = np.asarray(unmasked(_safe_indexing(y, np.flatnonzero(labelled))))
    if pd.isna(y).any():
        raise ValueError("y contains NaN, or is masked or missing, on rows that need it. Drop those rows.")
    y = np.array(y.tolist()) if y.dtype == object and not labelled.all() else y
    assert_all_finite(y, input_name="y")
    return y


def given_shares(class_shares: Any) -> dict[Any, Any] | None:
    """Return the shares that the parameter `class_shares` states, or None if it names a rule."""
    if isinstance(class_shares, Mapping | pd.Series):
        return dict(class_shares.items())
    if isinstance(class_shares, str) and class_shares in ("auto", "source"):
        return None
    raise ValueError(
        "class_shares must be 'auto', 'source' or a mapping from each label to its share; "
        f"got {class_shares!r}."
    )


def read_shares(shares: dict[Any, Any], classes: list[Any]) -> Floats:
    """Return the shares of the `classes`, in that order, with the sum 1."""
    if set(shares) != set(classes):
        raise ValueError(
            f"class_shares has the labels {list(shares)}, but needs a share for each of {classes}."
        )
    for label in classes:
        check_number(shares[label], f"class_shares[{label!r}]", at_least=0)
    values = check_weights([shares[label] for label in classes], len(classes), "class_shares")
    return values / values.sum()
