"""Dask arrays: methods that stay lazy on them, and reading a few of their rows."""

import sys
from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skmanifoldot._typing import Integers
from skmanifoldot._validation import is_lazy, unmasked

Method = TypeVar("Method", bound=Callable[..., Any])


def rowwise(method: Method) -> Method:
    """Mark `method(self, X)` as treating each row alone, so that a dask array goes block by block."""
    return _blockwise(method, lambda estimator: 0)


def causal(method: Method) -> Method:
    """Like `rowwise`, for a method in which a row also needs the `self._reach` rows before it."""
    return _blockwise(method, lambda estimator: estimator._reach)


def take_rows(X: Any, rows: Integers) -> Any:
    """Compute the ascending `rows` of a dask array. Each block is reduced to its rows where it is read."""
    if (origin := getattr(X, "_row_by_row", None)) and origin[0] == X.name:
        _, source, function = origin
        # `X` is the lazy result of a row-wise method, so only these rows of its input need transforming.
        return function(take_rows(source, rows))
    dask, bounds = sys.modules["dask"], np.cumsum([0, *X.chunks[0]])
    parts = zip(
        _whole_rows(X).to_delayed().ravel(),
        bounds,
        np.split(rows, rows.searchsorted(bounds[1:-1])),
        strict=False,
    )
    jobs = [
        dask.delayed(_take)(block, (part - start).astype(np.uint32))
        for block, start, part in parts
        if len(part)
    ]
    return np.concatenate(dask.compute(*jobs)) if jobs else np.empty((0, *X.shape[1:]))


def with_known_chunks(X: Any) -> Any:
    """Return a dask array whose blocks have known sizes, which takes a pass over it after a filter."""
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def _blockwise(method: Method, reach_of: Callable[[Any], int]) -> Method:
    @wraps(method)
    def lazy_on_dask(self: Any, X: Any) -> Any:
        if not is_lazy(X):
            return method(self, X)
        check_is_fitted(self)
        # A later fit replaces the attributes and alters none, so a shallow copy is a snapshot of the model.
        model, reach = copy(self), reach_of(self)
        # A few rows show the shape of the result, and a wrong number of columns fails now. Their entries
        # differ, as some metrics are undefined for a constant row.
        probe = 1.0 + np.indices((reach + 1, *X.shape[1:])).sum(axis=0)
        # A map of single columns may refuse made-up values, but always lets NaN pass.
        probe *= np.nan if getattr(model, "_is_by_column", False) else 1
        row_shape = np.shape(method(model, probe))[1:]
        blocks, sizes, halo = _whole_rows(X), X.chunks[0], 0
        if reach:
            # One row more than the reach, so that even the first block holds a whole window.
            blocks = with_known_chunks(blocks)
            halo = min(reach + 1, len(blocks))
            blocks = sys.modules["dask.array"].overlap.overlap(blocks, {0: (halo, 0)}, "none")
            sizes = (blocks.chunks[0][0], *(size - halo for size in blocks.chunks[0][1:]))
        result = blocks.map_blocks(
            _apply_to_block,
            sys.modules["dask"].delayed(model),
            method.__name__,
            row_shape,
            halo,
            drop_axis=list(range(1 + len(row_shape), X.ndim)),
            chunks=(sizes, *row_shape),
            meta=np.empty((0, *row_shape)),
        )
        if not reach:
            result._row_by_row = (
                result.name,
                X.copy(),
                partial(_apply_to_block, estimator=model, name=method.__name__, row_shape=row_shape),
            )
        return result

    return cast(Method, lazy_on_dask)


def _whole_rows(X: Any) -> Any:
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


def _take(block: Any, rows: Integers) -> Any:
    return unmasked(block[rows])


def _apply_to_block(
    block: Any, estimator: Any, name: str, row_shape: tuple[int, ...], halo: int = 0, block_id: Any = (0,)
) -> Any:
    if not len(block):
        return np.empty((0, *row_shape))
    return np.asarray(getattr(estimator, name)(block))[halo if block_id[0] else 0 :]
