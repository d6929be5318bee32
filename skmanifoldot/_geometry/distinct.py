"""Merging equal rows, by sorting them so that they lie side by side."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from skmanifoldot._geometry.partition import build_tree
from skmanifoldot._geometry.robust import evenly_spaced
from skmanifoldot._typing import Floats, Integers, Mask

# Columns that nearly always tell wide rows apart, and put them in a rough spatial order.
_KEY_COLUMNS = 16
# Masses are capped at this many times the median.
_MASS_CAP = 3.0


@dataclass(frozen=True)
class DistinctRows:
    """The distinct rows of positive weight, in an order that does not depend on the caller's."""

    rows: Integers  # The first row of X for each.
    labels: Integers  # For each row of X, its place in `rows`, or -1.
    weights: Floats
    is_thinned: bool = False

    @classmethod
    def from_order(cls, order: Integers, is_new: Mask, weights: Floats) -> Self:
        """Merge the equal rows, which are next to each other in `order`."""
        labels, firsts = np.full(len(weights), -1), np.flatnonzero(is_new)
        labels[order] = np.cumsum(is_new) - 1
        if len(firsts) == len(order):
            return cls(order, labels, weights[order])
        return cls(np.minimum.reduceat(order, firsts), labels, np.add.reduceat(weights[order], firsts))

    @classmethod
    def in_spatial_order(cls, X: Floats, weights: Floats, n_threads: int = 1) -> Self:
        """Sort dense rows by nested cells, in a few of many columns if those tell them apart."""
        present, n_columns = np.flatnonzero(weights), X.shape[1]
        rows = X if len(present) == len(X) else X[present]
        is_wide = n_columns > 2 * _KEY_COLUMNS
        tree = build_tree(rows[:, :: n_columns // _KEY_COLUMNS] if is_wide else rows, 0.0, n_threads)
        if is_wide:
            ties = np.flatnonzero(tree.split_size == 0)
            if rows_differ(rows[tree.order[ties]], rows[tree.order[ties - 1]]).any():
                tree = build_tree(rows, 0.0, n_threads)
        return cls.from_order(present[tree.order], tree.split_size > 0, weights)

    @classmethod
    def by_projection(cls, X: Any, weights: Floats, limit: float = np.inf) -> "DistinctRows":
        """Sort rows by their `projection`, which is faster and serves sparse ones. Keep about `limit`."""
        keys, order = projection(X), np.flatnonzero(weights)
        order = order[np.argsort(keys[order])]
        is_new = np.r_[True, np.diff(keys[order]) != 0]
        ties = np.flatnonzero(~is_new)
        is_new[ties] = rows_differ(X[order[ties]], X[order[ties - 1]])
        distinct = cls.from_order(order, is_new, weights)
        if len(distinct) <= limit:
            return distinct
        # Up to 100 rows far out are added, so that thinning hides no outlier or rare group.
        offsets = np.abs(keys[distinct.rows] - np.median(keys[order]))
        far = offsets > max(10 * np.median(offsets), np.quantile(offsets, 1 - 100 / max(100, len(offsets))))
        return distinct[np.union1d(evenly_spaced(len(distinct), int(limit)), np.flatnonzero(far))]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Integers) -> "DistinctRows":
        places = np.full(len(self) + 1, -1)
        places[chosen] = np.arange(len(chosen))
        return DistinctRows(
            self.rows[chosen], places[self.labels], self.weights[chosen], len(chosen) < len(self)
        )

    @cached_property
    def mass(self) -> Floats:
        return self.weights / self.weights.sum()

    @cached_property
    def capped_mass(self) -> Floats:
        """The masses without the excess of atoms, such as the dry days of a rain gauge.

        Automatic kernels judge a manifold's shape by these. Dividing by a kernel's density cannot even out an
        atom, and only takes the weight from the rows around it. Negligible weights do not count toward the
        median.
        """
        mass = self.mass
        if mass.max() <= _MASS_CAP * mass.min():
            return mass
        counted = mass[mass > 1e-3 * np.quantile(mass, 0.95, method="lower")]
        capped = np.minimum(mass, _MASS_CAP * np.median(counted))
        return capped / capped.sum()


def distinct_rows(
    X: Floats, weights: Floats | None = None, n_threads: int = 1
) -> tuple[Floats, Floats, Integers]:
    """Return the distinct rows in spatial order, their summed weights, and each row's place among them.

    A row of weight 0 is left out, and has the place -1.
    """
    distinct = DistinctRows.in_spatial_order(X, np.ones(len(X)) if weights is None else weights, n_threads)
    return X.take(distinct.rows, axis=0), distinct.weights, distinct.labels


def projection(X: Any) -> Floats:
    """Return a number for each row, dense or sparse, that other rows hardly ever share."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    if issparse(X):
        return X @ direction
    # Unlike BLAS, einsum rounds a row the same way wherever it stands, if it need not convert it.
    parts = np.array_split(X, 1 + X.size // 2**17)
    return np.concatenate([np.einsum("nd,d->n", part.astype(float, copy=False), direction) for part in parts])


def rows_differ(rows: Any, others: Any) -> Mask:
    """Compare corresponding rows, dense or sparse."""
    return (rows != others).sum(axis=1) > 0
