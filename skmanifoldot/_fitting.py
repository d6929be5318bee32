"""What every `fit` shares: a failure leaves the estimator unfitted, and a dask array is sampled."""

import inspect
from dataclasses import dataclass, field
from functools import wraps
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from skmanifoldot._lazy import Method, take_rows, with_known_chunks
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_length, check_mask, is_lazy, unmasked

# A million rows fix a quantile's level to 0.001. Fewer wide rows are taken, to stay within 160 MB.
SAMPLE_ROWS, SAMPLE_READINGS = 1_000_000, 20_000_000
# The rows on which an exact plan, and an entropic one, take seconds. The fitted model keeps them all.
PLAN_ROWS, ENTROPIC_PLAN_ROWS = 100_000, 20_000
# A series is sampled in stretches that are long enough for many cycles.
N_STRETCHES = 8
# A sample would miss the few rows that have a known value, such as anchors. They are added, up to this
# fraction of the sample, so that they do not distort it.
KNOWN_FRACTION = 0.001
# In a series, up to this many such rows are added.
MOST_KNOWN_IN_SERIES = 64
# Each comes with this fraction of a stretch on either side, so that it has a window.
CONTEXT_FRACTION = 1 / 64


@dataclass(frozen=True)
class Sampling:
    """How an estimator's `_sampling` asks for a dask array to be reduced."""

    n_rows: float = field(default_factory=lambda: SAMPLE_ROWS)
    n_stretches: int | None = None
    """If the rows are steps in time, the number of unbroken stretches that make up the sample."""
    sparse: str | None = None
    """The argument of `fit` that holds a few known values, and NaN elsewhere."""
    split: str | None = None
    """The argument of `fit` that divides the rows into two samples, which are drawn one by one."""


@dataclass(frozen=True)
class Stretches:
    """A sample of a series: its rows, and which unbroken stretch each lies in."""

    rows: Floats
    labels: Integers


def fitting(fit: Method) -> Method:
    """Wrap `fit(self, X, ...)`, whose other arguments each have one entry for each row."""
    signature = inspect.signature(fit)
    positional = list(signature.parameters)[1:]

    @wraps(fit)
    def atomic_fit(self: Any, *arguments: Any, **named: Any) -> Any:
        _forget(self)
        parameters = set(vars(self))
        try:
            given = dict(zip(positional, arguments, strict=False)) | named
            if is_lazy(given.get("X")):
                signature.bind(self, *arguments, **named)
                arguments, named = (), given | _sampled(self, given)
            return fit(self, *arguments, **named)
        except BaseException:
            _forget(self, set(vars(self)) - parameters)
            raise
        finally:
            self._learned = sorted(set(vars(self)) - parameters)

    return cast(Method, atomic_fit)


def _forget(estimator: Any, names: Any = None) -> None:
    for name in vars(estimator).pop("_learned", ()) if names is None else names:
        vars(estimator).pop(name, None)


def _sampled(estimator: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `X` and its metadata at the same sample of the rows."""
    arguments = {
        name: with_known_chunks(value) if is_lazy(value) else value
        for name, value in arguments.items()
        if value is not None
    }
    sampling: Sampling = estimator._sampling(arguments) if hasattr(estimator, "_sampling") else Sampling()
    n_rows, seed = len(arguments["X"]), getattr(estimator, "random_state", 0)
    for name, value in arguments.items():
        check_length(value, n_rows, name)
    size = min(sampling.n_rows, SAMPLE_READINGS // max(1, np.prod(arguments["X"].shape[1:])))
    size = n_rows if sampling.n_rows == np.inf else int(min(n_rows, size))
    rng = np.random.default_rng(int(seed) if isinstance(seed, Integral) else 0)

    # One draw from each of equal parts of the array, which covers sorted rows as evenly as shuffled ones.
    n_parts = size if size == n_rows else min(size, sampling.n_stretches or size)
    bounds, length = np.arange(n_parts + 1) * n_rows // max(n_parts, 1), size // max(n_parts, 1)
    starts = rng.integers(bounds[:-1], bounds[1:] - length, endpoint=True)
    rows = (starts[:, None] + np.arange(length)).ravel()
    if size < n_rows and sampling.sparse in arguments:
        known = _known_rows(arguments[sampling.sparse])
        context = int(CONTEXT_FRACTION * length)
        around = np.arange(-context, context + 1)
        at_most = MOST_KNOWN_IN_SERIES if sampling.n_stretches else max(1, int(KNOWN_FRACTION * size))
        known = rng.choice(known, min(len(known), at_most), replace=False)
        rows = np.union1d(rows, (known[:, None] + around).clip(0, n_rows - 1))
    if size < n_rows and sampling.split in arguments:
        marked = check_mask(arguments[sampling.split], n_rows, sampling.split)
        is_rare = marked if marked.mean() < 0.5 else ~marked
        rows = np.union1d(rows[~is_rare[rows]], rng.permutation(np.flatnonzero(is_rare))[:size])

    sample = {
        name: take_rows(value, rows) if is_lazy(value) else _safe_indexing(value, rows)
        for name, value in arguments.items()
    }
    if sampling.n_stretches and size < n_rows:
        sample["X"] = Stretches(sample["X"], np.cumsum(np.diff(rows, prepend=0) > 1))
    return sample


def _known_rows(values: Any) -> Integers:
    """Return the rows that hold a value, or none if there are more than `SAMPLE_ROWS`."""
    if is_lazy(values):
        missing = values.map_blocks(
            lambda block: pd.isna(unmasked(block)), meta=np.empty((0,) * values.ndim, bool)
        )
    else:
        missing = np.asarray(pd.isna(unmasked(values)))
    known = ~missing.all(axis=tuple(range(1, missing.ndim)))
    return np.asarray(np.flatnonzero(known)) if int(known.sum()) <= SAMPLE_ROWS else np.empty(0, np.intp)
