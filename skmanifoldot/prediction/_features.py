"""The diffusion map of all rows, and the views of a row that it gives the Gaussian process."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import normalize
from sklearn.utils.validation import has_fit_parameter

from skmanifoldot._geometry.distinct import DistinctRows
from skmanifoldot._geometry.robust import thin
from skmanifoldot._lazy import take_rows
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_numbers, is_lazy
from skmanifoldot.manifold._base import BaseDiffusionMap
from skmanifoldot.manifold.diffusion_map import DiffusionMap

# Coordinates of the default embedding. With 20 labels, anything from 6 to 40 predicts about as well.
N_COMPONENTS = 30
# Beyond this many, the eigenvectors cost more time than they gain in accuracy.
_MOST_COMPONENTS = 100
# A small sample gets a coordinate for so many distinct rows.
_ROWS_PER_COMPONENT = 3
# This many rows stand for all in self-training, and in the choice of rows to label. Their table takes 32 MB.
SAMPLED_ROWS = 2000
# This fraction of the mean of 1 - eigenvalue is added to each, or separate clusters would get all the weight.
_LEAST_RATE = 0.01


def rows_at(X: Any, positions: Integers) -> Any:
    """Return the rows at some ascending positions of a validated array, or of a dask array."""
    if is_lazy(X):
        return check_numbers(take_rows(X, positions), "X", ensure_min_samples=0)
    return X if len(positions) == X.shape[0] else X[positions]


def sample_of(X: Any, weights: Floats) -> tuple[Any, Floats]:
    """Return some distinct rows that stand for all, and their weights."""
    some = thin(np.flatnonzero(weights), SAMPLED_ROWS)
    rows = rows_at(X, some)
    distinct = DistinctRows.by_projection(rows, weights[some])
    return rows[distinct.rows], distinct.weights


def default_embedding(n_components: int, n_distinct: int) -> DiffusionMap:
    """Return a diffusion map with about `n_components`, or as many as its distinct rows support."""
    wanted = np.clip(n_components, N_COMPONENTS, _MOST_COMPONENTS)
    return DiffusionMap(int(np.clip(n_distinct // _ROWS_PER_COMPONENT, 1, wanted)))


def fit_embedding(embedding: Any, X: Any, metadata: dict[str, Any]) -> BaseDiffusionMap:
    """Fit a clone whose coordinates all have unit variance."""
    if not isinstance(embedding, BaseDiffusionMap):
        raise ValueError(
            f"embedding must be a DiffusionMap, a MahalanobisDiffusionMap or None; got {embedding!r}. "
            "Put other steps before this one, in a Pipeline."
        )
    given = {name: value for name, value in metadata.items() if value is not None}
    if unused := [name for name in given if not has_fit_parameter(embedding, name)]:
        raise ValueError(
            f"{type(embedding).__name__} takes no {' or '.join(unused)}. "
            "Leave that out, or pass embedding=MahalanobisDiffusionMap(30)."
        )
    return clone(embedding).set_params(diffusion_time=0).set_output(transform="default").fit(X, **given)


def views_of(embedding: Any, rows: Any, *, by_direction: bool = False) -> list[Any]:
    """Return the rows, and their coordinates over 1 - eigenvalue and over its root.

    `by_direction` scales each row's coordinates to unit length. Within a cluster, the length says how far
    the row is from the other clusters, and only the direction says which one it is in.
    """
    views: list[Floats] = [embedding.transform(rows)]
    if getattr(embedding, "coordinates", None) != "isometric":
        rates = (1 - embedding.eigenvalues_).clip(1e-12)
        views = [views[0] / (rates + _LEAST_RATE * rates.mean()) ** power for power in (1, 0.5)]
        views = [normalize(view) for view in views] if by_direction else views
    return [rows, *views] if embedding._has_rows else views
