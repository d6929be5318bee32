"""Checks of rows, metadata and parameters. Each error names the cause and the remedy."""

from collections import Counter
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from skmanifoldot._typing import Floats


def check_rows(estimator: BaseEstimator, X: Any, *, reset: bool, **options: Any) -> Floats:
    """Return an estimator's input as C-ordered float64, and record or compare its columns.

    The result may be the caller's own array, so it is never written to. `options` go to `check_array`.
    """
    refuse_text_columns(X, "X")
    return validate_data(estimator, X, reset=reset, dtype=np.float64, order="C", **options)


def check_sample(sample: Any, name: str, **options: Any) -> Floats:
    """Return a sample that is not an estimator's `X` as float64 rows; a flat one becomes a column."""
    refuse_text_columns(sample, name)
    rows = check_array(sample, dtype=np.float64, order="C", ensure_2d=False, input_name=name, **options)
    return rows[:, None] if rows.ndim == 1 else rows


def refuse_text_columns(X: Any, name: str) -> None:
    """Name the columns of a frame that hold text, categories or dates instead of readings."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return
    not_readings = (nw.String, nw.Categorical, nw.Enum, nw.Date, nw.Datetime, nw.Duration, nw.Time)
    columns = [column for column, dtype in frame.schema.items() if dtype in not_readings]
    if columns:
        raise ValueError(
            f"{name} has columns that are not numeric: {columns}. Drop them or convert them to numbers; "
            "ids and times belong in DelayEmbedder's `group` and `time`."
        )


def select_by_name(sample: Any, names: list[str], name: str, owner: str = "X") -> Any:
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
            f"{name} has some of the column names of {owner}, but no single column for {unmatched}. "
            f"Give it the names of {owner}, or pass an array to match the columns by position."
        )
    return (
        table.select([match[0] for match in matches]).to_native()
        if isinstance(table, nw.DataFrame)
        else sample
    )


def check_length(values: Any, n_rows: int, name: str) -> None:
    """Refuse metadata that does not have one entry for each row."""
    shape = np.shape(values)
    if not shape or shape[0] != n_rows:
        raise ValueError(
            f"{name} has shape {shape}, but there are {n_rows} rows. Pass one entry for each row."
        )


def check_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> Floats:
    """Return one finite, non-negative float64 weight for each row; `None` gives ones."""
    if weights is None:
        return np.ones(n_rows)
    if not hasattr(weights, "shape"):
        weights = np.asarray(weights)
    check_length(weights, n_rows, name)
    weights = check_array(weights, dtype=np.float64, order="C", ensure_2d=False, input_name=name)
    if weights.ndim != 1:
        raise ValueError(f"{name} has shape {weights.shape}. Pass a flat array with one weight for each row.")
    if weights.min() < 0:
        raise ValueError(f"{name} has negative values. Give a row the weight 0 to leave it out.")
    if not weights.any():
        raise ValueError(f"All weights in {name} are zero. At least one row needs a positive weight.")
    return weights


def check_option(value: Any, name: str, options: Collection[Any]) -> None:
    """Refuse a parameter that is not one of a few strings or booleans."""
    if not (isinstance(value, str | bool | np.bool_) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_number(
    value: Any,
    name: str,
    *,
    integer: bool = False,
    at_least: float = -np.inf,
    above: float = -np.inf,
    at_most: float = np.inf,
    auto: bool = False,
) -> None:
    """Refuse a parameter that is not a finite number in range or, with `auto`, the string "auto"."""
    if auto and isinstance(value, str) and value == "auto":
        return
    number: Any = value
    is_number = isinstance(value, Integral if integer else Real) and not isinstance(value, bool)
    if is_number and np.isfinite(number) and at_least <= number <= at_most and number > above:
        return
    bounds = {">=": at_least, ">": above, "<=": at_most}
    limits = " and".join(f" {sign} {bound:g}" for sign, bound in bounds.items() if np.isfinite(bound))
    kind = ("'auto' or " if auto else "") + ("an integer" if integer else "a finite number")
    raise ValueError(f"{name} must be {kind}{limits}; got {value!r}.")
