"""Reading the `source` and `target` of a transport that works column by column."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skmanifoldot._typing import Floats, Mask
from skmanifoldot.density._distributions import Law, Sample, merge_ties, read_distributions
from skmanifoldot.transport._columns import check_matching_sample


def read_targets(estimator: BaseEstimator) -> list[Law]:
    """Return the target of each column."""
    distributions = read_distributions(estimator.target, estimator.n_features_in_, "target")
    if distributions is not None:
        return list(distributions)
    rows = _read_sample(estimator, estimator.target, "target")
    present = _present(estimator, ~np.isnan(rows), "target")
    return [Sample.keeping_atoms(values[kept]) for values, kept in zip(rows.T, present.T, strict=True)]


def read_sources(estimator: BaseEstimator, X: Floats, weights: Floats) -> list[tuple[Law, Floats, Floats]]:
    """Return the source of each column, with ascending values and their masses to average a cost over."""
    name = "X"
    if estimator.source is not None:
        distributions = read_distributions(estimator.source, estimator.n_features_in_, "source")
        if distributions is not None:
            return [(law, *law.nodes()) for law in distributions]
        name, X = "source", _read_sample(estimator, estimator.source, "source")
        weights = np.ones(len(X))
    present = _present(estimator, ~np.isnan(X) & (weights > 0)[:, None], name)
    merged = (merge_ties(values[kept], weights[kept]) for values, kept in zip(X.T, present.T, strict=True))
    return [(law, law.values, masses) for law, masses in merged]


def column_name(estimator: BaseEstimator, column: int) -> str:
    """Name a column for a message."""
    return repr(estimator.feature_names_in_[column] if hasattr(estimator, "feature_names_in_") else column)


def _read_sample(estimator: BaseEstimator, sample: Any, name: str) -> Floats:
    return check_matching_sample(estimator, sample, name, broadcast=True, ensure_all_finite="allow-nan")


def _present(estimator: BaseEstimator, present: Mask, name: str) -> Mask:
    for column, kept in enumerate(present.T):
        if not kept.any():
            raise ValueError(
                f"{name} has no values in column {column_name(estimator, column)}: each is NaN or has "
                "zero weight. Drop the column, or pass rows that have it."
            )
    return present
