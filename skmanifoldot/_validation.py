"""The checks that all input passes. Each error names the cause and the remedy."""

import sys
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from threading import RLock
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, assert_all_finite, check_random_state
from sklearn.utils.validation import check_array, validate_data

from skmanifoldot._memory import check_memory
from skmanifoldot._typing import Floats, Integers, Mask

_TIMES = nw.Date, nw.Datetime, nw.Duration, nw.Time
# `check_array` swaps the process's warning filters, and calls that overlap would leave its own filter behind.
_filter_lock = RLock()
# The frames between a user and a warning: those of pipelines and decorators too.
_LIBRARIES = {"skmanifoldot", "sklearn", "joblib", "contextlib"}


def is_lazy(values: Any) -> bool:
    """Tell a dask array. Whoever holds one has imported dask, so this package never needs to."""
    return isinstance(values, getattr(sys.modules.get("dask.array"), "Array", ()))


def unmasked(values: Any) -> Any:
    """Return `values` with NaN for masked entries, or NaT among times. NumPy would use what they hide."""
    if is_lazy(values):
        check_memory(np.nan_to_num(values.nbytes), "Loading this dask array", "Pass a sample of its rows.")
        values = values.compute()
    if isinstance(values, list | tuple) and np.ma.MaskedArray in set(map(type, values)):
        values = np.ma.array(values)
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    if values.dtype.kind in "mM":
        return values.filled(values.dtype.type("NaT"))
    return np.ma.filled(values.astype(np.float64 if values.dtype.kind in "biuf" else object), np.nan)


def labelled(values: Any, keys: Collection[Any] = ()) -> Any:
    """Return a DataArray of two dimensions as a frame, with the coordinate of its columns as their names.

    Those `keys` that are coordinates of its rows, such as "site" or "time.month", become further columns.
    A flat one becomes a frame only if it has such keys.
    """
    is_data_array = isinstance(values, getattr(sys.modules.get("xarray"), "DataArray", ()))
    if not is_data_array or values.ndim not in (1, 2) or any(isinstance(key, Integral) for key in keys):
        return values
    along_rows = [name for name, labels in values.coords.items() if labels.dims == values.dims[:1]]
    labels = {key: values[key].to_numpy() for key in keys if str(key).partition(".")[0] in along_rows}
    if along_rows and (lacking := [key for key in keys if "." in str(key) and key not in labels]):
        raise ValueError(
            f"group names {lacking}, but the rows of a DataArray have the coordinates {along_rows}. Rename "
            "them, or pass the values of a sample that serves all groups."
        )
    if values.ndim == 1:
        return pd.DataFrame({str(values.name): values.to_numpy()} | labels) if labels else values
    coordinate = values.indexes.get(values.dims[1], ())
    names = list(map(_spelled, coordinate))
    if len(set(names)) < len(names):
        # Single precision does not tell all coordinates apart.
        names = list(map(str, coordinate))
    if len(set(names)) < values.shape[1]:
        if not labels:
            return values
        names = list(map(str, range(values.shape[1])))
    return pd.DataFrame(values.to_numpy(), columns=names, copy=False).assign(**labels)


def _spelled(label: Any) -> str:
    """Spell a coordinate alike whether it is stored as an integer, or in single or double precision."""
    if isinstance(label, tuple):
        return ", ".join(map(_spelled, label))
    if isinstance(label, float | np.floating):
        return str(int(label)) if float(label).is_integer() else str(np.float32(label))
    return str(label)


def _clean(values: Any, ndims: tuple[int, ...], options: dict[str, Any]) -> Floats | None:
    """Return an array or frame of float64 that is sure to pass `check_array`, which is slow to say so."""
    if type(values) is pd.DataFrame and set(values.dtypes) == {np.dtype(np.float64)}:
        values = values.to_numpy()
    if (
        type(values) is not np.ndarray
        or values.dtype != np.float64
        or values.ndim not in ndims
        or not values.size
    ):
        return None
    allows_nan = options.get("ensure_all_finite") == "allow-nan"
    is_valid = not np.isinf(values).any() if allows_nan else np.isfinite(values).all()
    is_plain = options.keys() <= {"ensure_all_finite", "accept_sparse", "allow_nd"}
    return np.ascontiguousarray(values) if is_valid and is_plain else None


def check_rows(
    estimator: BaseEstimator, X: Any, *, reset: bool, keeps_single: bool = False, **options: Any
) -> Floats:
    """Return an estimator's input as C-ordered float64, and record or compare its columns.

    The result may be the caller's own array, so it is never written to. `options` go to `check_array`.
    With `keeps_single`, float32 is not converted.
    """
    X = _readings(X, "X")
    if (rows := _clean(X, (2,), options)) is not None:
        has_names = isinstance(X, pd.DataFrame) or hasattr(estimator, "feature_names_in_")
        if reset and not has_names:
            estimator.n_features_in_ = rows.shape[1]
        elif has_names or rows.shape[1] != getattr(estimator, "n_features_in_", None):
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        return rows
    dtypes = [np.float64, np.float32] if keeps_single else np.float64
    with _filter_lock:
        return validate_data(estimator, X, reset=reset, dtype=dtypes, order="C", **options)


def check_sample(sample: Any, name: str, **options: Any) -> Floats:
    """Return a sample that is not an estimator's `X` as float64 rows; a flat one becomes a column."""
    rows = check_numbers(sample, name, **options)
    return rows[:, None] if rows.ndim == 1 else rows


def check_column(values: Any, name: str) -> Floats:
    """Return the one column of a sample, which may hold NaN."""
    rows = check_sample(values, name, ensure_all_finite="allow-nan")
    if rows.shape[1] != 1:
        raise ValueError(f"{name} has {rows.shape[1]} columns. Pass one column at a time.")
    return rows[:, 0]


def check_coordinates(X: Any, n_columns: int, **options: Any) -> Floats:
    """Return the input of an `inverse_transform`, which has the columns of `transform`'s output."""
    X = check_sample(X, "X", **options)
    if X.shape[1] != n_columns:
        raise ValueError(f"X has {X.shape[1]} columns. Pass the {n_columns} that transform returns.")
    return X


def check_numbers(values: Any, name: str, **options: Any) -> Floats:
    """Return data of any shape as C-ordered float64. `options` go to `check_array`."""
    values = _readings(values, name)
    if (clean := _clean(values, (1, 2), options)) is not None:
        return clean
    with _filter_lock:
        return check_array(values, dtype=np.float64, order="C", ensure_2d=False, input_name=name, **options)


def _readings(values: Any, name: str) -> Any:
    """The gate that all data passes: whatever marks a missing reading becomes NaN, and text is refused."""
    values = unmasked(labelled(values))
    if isinstance(values, pd.DataFrame) and all(dtype.kind in "biuf" for dtype in set(values.dtypes)):
        return values
    if not isinstance(values, np.ndarray):
        table = nw.from_native(values, eager_only=True, pass_through=True, allow_series=True)
        if isinstance(table, nw.DataFrame):
            _refuse_text_columns(table, name)
            has_objects = isinstance(values, pd.DataFrame) and nw.Object in table.schema.values()
            return values.mask(values.isna(), np.nan) if has_objects else values
        if isinstance(table, nw.Series):
            values = table.to_numpy() if table.dtype in _TIMES or table.dtype == nw.Object else values
    if getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M"):
        return np.where(np.isnat(values), np.nan, values.astype(np.int64))
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.where(pd.isna(values), np.nan, values)
    return values


def _refuse_text_columns(frame: nw.DataFrame[Any], name: str) -> None:
    not_readings = (nw.String, nw.Categorical, nw.Enum, *_TIMES)
    if columns := [column for column, dtype in frame.schema.items() if dtype in not_readings]:
        raise ValueError(
            f"{name} has columns that are not numeric: {columns}. Drop them or convert them to numbers; "
            "ids and times belong in DelayEmbedder's `group` and `time`."
        )


def select_by_name(sample: Any, names: list[str], name: str, owner: str = "X") -> Any:
    """Return the columns of a frame or series that have these `names`, or the sample if it has none."""
    sample = labelled(sample)
    table = nw.from_native(sample, eager_only=True, pass_through=True, allow_series=True)
    if not isinstance(table, nw.DataFrame | nw.Series):
        return sample
    theirs = table.columns if isinstance(table, nw.DataFrame) else [table.name]
    if theirs == names:
        return sample
    exact = set(theirs)
    spellings: dict[str, list[str]] = {}
    # A column that has one of the names exactly stands for no other.
    for column in exact.difference(names):
        spellings.setdefault(plain_name(column), []).append(column)
    matches = [[ours] if ours in exact else spellings.get(plain_name(ours), []) for ours in names]
    if not any(matches):
        return sample
    uses = Counter(column for match in matches for column in match)
    is_single = [len(match) == 1 and uses[match[0]] == 1 for match in matches]
    if unmatched := [ours for ours, single in zip(names, is_single, strict=True) if not single]:
        raise ValueError(
            f"{name} has some of the column names of {owner}, but no single column for {unmatched}. "
            f"Give it the names of {owner}, or pass an array to match the columns by position."
        )
    return table.select(list(uses)).to_native() if isinstance(table, nw.DataFrame) else sample


def plain_name(name: Any) -> str:
    """Spell a column's name alike in any letter case."""
    return str(name).strip().casefold()


@dataclass(frozen=True)
class Columns:
    """The number of columns of `X`, their names if it had any, and the estimator to name in a message."""

    count: int
    names: list[str] | None
    owner: str

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """Return the columns that `check_rows` recorded on an estimator."""
        names = getattr(estimator, "feature_names_in_", None)
        return cls(estimator.n_features_in_, None if names is None else list(names), type(estimator).__name__)

    def match(self, sample: Any, name: str, *, broadcast: bool = False, allow_nan: bool = False) -> Floats:
        """Return `sample` as float64 rows with these columns, in this order.

        A frame that shares any of the names, in any letter case, must have them all, and is matched by name.
        It may have more columns. Anything else is matched by position. With `broadcast`, one column that has
        none of the names serves for all.
        """
        if self.names is not None:
            sample = select_by_name(sample, self.names, name)
        if sample is None or np.isscalar(sample):
            raise ValueError(f"{name} must be a sample, with one row for each point; got {sample!r}.")
        rows = check_sample(sample, name, ensure_all_finite="allow-nan" if allow_nan else True)
        if rows.shape[1] == self.count:
            return rows
        if broadcast and rows.shape[1] == 1:
            return np.broadcast_to(rows, (len(rows), self.count))
        raise ValueError(
            f"{name} has {rows.shape[1]} features, but {self.owner} is expecting {self.count} "
            "features, as many as it was fitted on. Pass one column for each."
        )

    def label(self, column: int) -> str:
        """Name a column for a message."""
        return repr(column if self.names is None else self.names[column])


def check_length(values: Any, n_rows: int, name: str) -> None:
    """Refuse metadata that does not have one entry for each row."""
    shape = values.shape if hasattr(values, "shape") else np.asarray(values).shape
    if not shape or shape[0] != n_rows:
        raise ValueError(
            f"{name} has shape {shape}, but there are {n_rows} rows. Pass one entry for each row."
        )


def check_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> Floats:
    """Return one finite, non-negative float64 weight for each row; `None` gives ones."""
    if weights is None:
        return np.ones(n_rows)
    check_length(weights, n_rows, name)
    weights = check_numbers(weights, name)
    if weights.ndim != 1:
        raise ValueError(f"{name} has shape {weights.shape}. Pass a flat array with one weight for each row.")
    if weights.min() < 0:
        raise ValueError(f"{name} has negative values. Give a row the weight 0 to leave it out.")
    if not weights.any():
        raise ValueError(f"All weights in {name} are zero. At least one row needs a positive weight.")
    return weights


def check_labels(labels: Any, n_rows: int, name: str, *, sort: bool = False) -> Integers:
    """Return labels of any type as 0, 1, 2, ..., in order of appearance or, with `sort`, in their own."""
    # In a list of strings, NumPy would turn a missing label into the text "nan".
    labels = np.asarray(unmasked(labels), dtype=None if hasattr(labels, "shape") else object)
    check_length(labels, n_rows, name)
    if labels.size != n_rows:
        raise ValueError(f"{name} has shape {labels.shape}. Pass a flat array with one label for each row.")
    codes = pd.factorize(labels.ravel(), sort=sort)[0]
    if codes.min() < 0:
        raise ValueError(f"{name} has missing labels. Label those rows, or drop them.")
    return codes


def check_mask(mask: Any, n_rows: int, name: str) -> Mask:
    """Return one Boolean for each row; `None` marks none."""
    if mask is None:
        return np.zeros(n_rows, dtype=bool)
    check_length(mask, n_rows, name)
    mask = np.asarray(unmasked(mask))
    if mask.ndim != 1 or not (mask.dtype == bool or set(mask.tolist()) <= {False, True}):
        raise ValueError(f"{name} must be a flat mask: True for each row that it marks, and False elsewhere.")
    return mask.astype(bool)


def require_y(y: Any, owner: str, remedy: str) -> None:
    """Refuse a missing `y`, in the words that scikit-learn's checks look for."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None. {remedy}")


def check_y(y: Any, labelled: Mask) -> Any:
    """Return `y` at the `labelled` rows, where it must not be missing."""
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


def check_covariances(covariances: Any, X: Floats) -> Floats:
    """Return one finite float64 matrix for each row of `X`."""
    covariances, expected = np.asarray(unmasked(covariances)), (*X.shape, X.shape[1])
    if covariances.shape != expected:
        raise ValueError(
            f"covariances has shape {covariances.shape}, but X needs {expected}: one matrix for each row, in "
            "the columns that reach this step. If an earlier step changes the columns, pass bursts instead."
        )
    return check_numbers(covariances, "covariances", allow_nd=True)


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


def check_generator(random_state: Any) -> np.random.Generator:
    """Return a NumPy generator for any `random_state` that scikit-learn takes."""
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def warn_user(message: str) -> None:
    """Warn at the line that called into this package, however deep the warning arises."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)
