"""Choosing the rows to label."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from skmanifoldot._geometry.gaussian_process import INDUCING_ROWS, Covariance
from skmanifoldot._geometry.robust import thin
from skmanifoldot._lazy import with_known_chunks
from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_number, check_sample, check_weights, is_lazy
from skmanifoldot.manifold._base import BaseDiffusionMap
from skmanifoldot.prediction._features import (
    SAMPLED_ROWS,
    default_embedding,
    fit_embedding,
    rows_at,
    sample_of,
    views_of,
)

# The noise that a label is taken to have, of a prior variance of about 1. More draws the choice to outliers.
_NOISE = 0.003
# A row's variance counts up to this multiple of the median, or a glitch would outweigh all ordinary rows.
_MOST_VARIANCE = 1.5


def rows_to_label(
    X: Any, n_rows: int, *, labelled: Any = None, embedding: BaseDiffusionMap | None = None, **metadata: Any
) -> Integers:
    """Return the positions of the rows that are best labelled first, the most useful one first.

    Each lowers the variance of the predictors' Gaussian process the most, on average over the rows, given the
    ones before it. That variance does not depend on the labels, so none is needed.

    Read more in the :doc:`guide </guide/few_labels>`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows as the predictor will get them, such as the windows of a `DelayEmbedder`.
    n_rows : int
        How many to choose. The first thousand are chosen among 2000 random rows, and any more at random.
    labelled : array-like of positions, or mask of shape (n_samples,), default=None
        Rows that have a label already. The new ones fill the gaps between them.
    embedding : DiffusionMap or MahalanobisDiffusionMap, default=None
        None is a `DiffusionMap` with a component for each label, from 30 to 100.
    **metadata
        For the embedding's `fit`. A row whose `sample_weight` is 0 is not chosen.

    Returns
    -------
    ndarray of shape (n_rows,)

    See Also
    --------
    DiffusionRegressor, DiffusionClassifier : Predict from these labels.

    References
    ----------
    Cohn, Ghahramani and Jordan (1996). Active learning with statistical models. Journal of Artificial
    Intelligence Research 4, 129.

    Examples
    --------
    One row of each cluster, however unequal their sizes:

    >>> from sklearn.datasets import make_blobs
    >>> from skmanifoldot import rows_to_label
    >>> X, cluster = make_blobs([600, 300, 100], centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    >>> sorted(cluster[rows_to_label(X, 3)].tolist())
    [0, 1, 2]
    """
    check_number(n_rows, "n_rows", integer=True, at_least=1)
    X = with_known_chunks(X) if is_lazy(X) else check_sample(X, "X", accept_sparse="csr")
    X = csr_array(X) if issparse(X) else X
    weights, given = (
        check_weights(metadata.get("sample_weight"), X.shape[0]),
        _positions(labelled, X.shape[0]),
    )
    present = np.flatnonzero(weights)
    free = np.setdiff1d(present, given, assume_unique=True)
    if n_rows > len(free):
        raise ValueError(f"X has {len(free)} unlabelled rows of positive weight. Lower n_rows to that.")
    embedding = embedding or default_embedding(n_rows + len(given), len(sample_of(X, weights)[1]))

    given = thin(given, INDUCING_ROWS)
    some = np.union1d(thin(free, SAMPLED_ROWS), given)
    views = views_of(fit_embedding(embedding, X, metadata), rows_at(X, some), by_direction=True)
    mass = weights[some] * ~np.isin(some, given)
    chosen = some[_most_informative(views, mass, min(n_rows, INDUCING_ROWS, len(some) - len(given)))]
    others = np.setdiff1d(free, chosen, assume_unique=True)
    return np.r_[chosen, np.random.default_rng(0).choice(others, n_rows - len(chosen), replace=False)]


def _positions(labelled: Any, n_samples: int) -> Integers:
    try:
        return np.unique(
            np.arange(n_samples)[[] if labelled is None or not len(labelled) else np.asarray(labelled)]
        )
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"labelled must be positions among the {n_samples} rows, or a mask of them."
        ) from error


def _most_informative(views: list[Any], mass: Floats, n_rows: int) -> Integers:
    """Take, one by one, the row whose label lowers the mean variance the most. Rows of no mass are given."""
    covariance = Covariance.even(views, mass)
    rows, given = covariance.centred(views), np.flatnonzero(mass == 0)
    table = covariance.between(rows, rows)
    mass = mass * np.minimum(1, _MOST_VARIANCE * np.median(table.diagonal()) / table.diagonal())
    # The posterior covariance is table - factor' factor. `squares` are its rows' sums of squares, by mass.
    factor, variances, squares = np.zeros((len(given) + n_rows, len(mass))), table.diagonal(), table**2 @ mass
    taken: list[int] = []
    for step in range(len(factor)):
        gains = squares / (variances + _NOISE)
        gains[taken] = -np.inf
        taken.append(row := int(given[step] if step < len(given) else gains.argmax()))
        earlier = factor[:step]
        factor[step] = new = (table[row] - earlier[:, row] @ earlier) / np.sqrt(variances[row] + _NOISE)
        overlaps = table @ (mass * new) - (earlier @ (mass * new)) @ earlier
        squares, variances = squares - new * (2 * overlaps - new * (mass @ new**2)), variances - new**2
    return np.array(taken[len(given) :])
