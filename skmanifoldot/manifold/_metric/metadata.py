"""Checks of the labels, covariances and Jacobians that describe the noise."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from skmanifoldot._typing import Floats, Integers
from skmanifoldot._validation import check_length


def check_labels(labels: Any, n_rows: int, name: str) -> Integers:
    """Return labels of any type as 0, 1, 2, ... in order of appearance."""
    labels = np.asarray(labels)
    check_length(labels, n_rows, name)
    if labels.size != n_rows:
        raise ValueError(f"{name} has shape {labels.shape}. Pass a flat array with one label for each row.")
    codes = pd.factorize(labels.ravel())[0]
    if codes.min() < 0:
        raise ValueError(f"{name} has missing labels. Label those rows, or drop them.")
    return codes


def check_covariances(covariances: Any, X: Floats) -> Floats:
    """Return one finite float64 matrix for each row of `X`."""
    covariances, expected = np.asarray(covariances), (*X.shape, X.shape[1])
    if covariances.shape != expected:
        raise ValueError(
            f"covariances has shape {covariances.shape}, but X needs {expected}: one matrix for each row, in "
            "the columns that reach this step. If an earlier step changes the columns, pass bursts instead."
        )
    return check_array(covariances, dtype=np.float64, allow_nd=True, input_name="covariances")


def evaluate_jacobian(jacobian: Callable[[Floats], Any], X: Floats) -> Floats:
    """Return a finite matrix for each row, from a function of all rows or of one."""
    try:
        matrices = np.asarray(jacobian(X.copy()), dtype=float)
    except (IndexError, TypeError, ValueError):
        # A function of one row fails on many. If it fails on one too, that error is the one to see.
        matrices = np.empty(0)
    if matrices.ndim != 3 or matrices.shape[::2] != X.shape:
        shape, matrices = matrices.shape, np.array([np.atleast_2d(jacobian(row)) for row in X.copy()])
        if matrices.ndim != 3 or matrices.shape[::2] != X.shape:
            raise ValueError(
                f"jacobian returned shape {shape} for rows of shape {X.shape}. "
                f"Return ({len(X)}, n_hidden, {X.shape[1]})."
            )
    return check_array(matrices, dtype=np.float64, allow_nd=True, input_name="jacobian")
