"""Row-wise methods that stay lazy on dask arrays."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

Method = TypeVar("Method", bound=Callable[..., Any])


def rowwise(method: Method) -> Method:
    """Mark `method(self, X)` as treating each row alone, so that a dask array goes block by block."""

    @wraps(method)
    def lazy_on_dask(self: Any, X: Any) -> Any:
        # Whoever holds a dask array has imported dask, so this package never needs to.
        dask_array = sys.modules.get("dask.array")
        if dask_array is None or not isinstance(X, dask_array.Array):
            return method(self, X)
        check_is_fitted(self)
        # One row shows the shape of the result, and a wrong number of columns fails now. Its entries
        # differ, as some metrics are undefined for a constant row.
        row_shape = np.shape(method(self, 1.0 + np.indices((1, *X.shape[1:])).sum(axis=0)))[1:]
        X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
        return X.map_blocks(
            _apply_to_block,
            sys.modules["dask"].delayed(self),
            method.__name__,
            row_shape,
            drop_axis=list(range(1 + len(row_shape), X.ndim)),
            chunks=(X.chunks[0], *row_shape),
            meta=np.empty((0, *row_shape)),
        )

    return cast(Method, lazy_on_dask)


def _apply_to_block(block: Any, estimator: Any, name: str, row_shape: tuple[int, ...]) -> Any:
    return np.asarray(getattr(estimator, name)(block)) if len(block) else np.empty((0, *row_shape))
